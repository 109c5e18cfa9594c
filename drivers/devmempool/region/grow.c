// SPDX-License-Identifier: GPL-2.0
/*
 * Taking memory from the host, and giving it back. The region's file offsets are all there from
 * the start, so a client's one mapping never changes, and new memory takes any that are vacant.
 */
#include <linux/math64.h>
#include <linux/sched/signal.h>

#include "region/grow.h"

/* How long a grower waits for memory that is leaving, since nothing boosts whoever sends it. */
#define RETURN_PATIENCE	(HZ / 4)
/* The pages that a new tract may have to leave out; see memory/tract.c. */
#define GUARDS		(2 * PAGE_SIZE)
/* A region grows ahead of need by at most this part, as a shift, of a block or of its growth. */
#define AHEAD_SHIFT	3
#define LONGEST_STEP	SZ_64M

/* The last span that starts below @address, or NULL. */
static const struct dmp_span *span_below(const struct dmp_spanset *set, u64 address)
{
	const struct dmp_span *span = dmp_spanset_from(set, address);

	if (span && span->start < address)
		return span;
	return rb_entry_safe(span ? rb_prev(&span->by_start) : rb_last(&set->by_start),
			     struct dmp_span, by_start);
}

/* The next idle run, cut short where the walk stands; empty if it is not worth having. */
static struct dmp_range next_run(struct dmp_region *region, struct dmp_harvest *harvest)
{
	const struct dmp_spanset *runs = &region->map.runs;
	const struct dmp_span *span;
	struct dmp_range run = {};

	dmp_region_lock(region);
	span = span_below(harvest->set, harvest->below);
	if (span)
		run = (struct dmp_range){ span->start, min(dmp_span_end(span), harvest->below) };
	if (span && span->len < harvest->shortest &&
	    (dmp_spanset_at(runs, span->start - 1) || dmp_spanset_at(runs, dmp_span_end(span))))
		run.end = run.start;
	dmp_region_unlock(region);
	return run;
}

/* The walk's next pages: at most @most bytes, if they can be had in part. Empty at its end. */
struct dmp_range dmp_harvest_next(struct dmp_region *region, struct dmp_harvest *harvest, u64 most)
{
	struct dmp_memory *memory = &region->memory;

	while (harvest->below && !fatal_signal_pending(current)) {
		struct dmp_range run = next_run(region, harvest);

		for (unsigned int i = 0; i < ARRAY_SIZE(harvest->keep); i++) {
			struct dmp_range keep = dmp_pages_around(harvest->keep[i]);

			if (!dmp_range_len(dmp_range_clip(run, keep)))
				continue;
			if (run.end > keep.end)
				run.start = keep.end;
			else
				run.end = keep.start;
		}
		if (memory->divisible || memory->paging)
			run.start = max(run.start, round_down(dmp_room(run.end, most), PAGE_SIZE));
		harvest->below = min(run.start, run.end);
		if (dmp_range_len(run) && (memory->paging || dmp_memory_may_return(memory, run)))
			return run;
		cond_resched();
	}
	return (struct dmp_range){};
}

/* Puts new, clean pages in the map, which is stocked. */
void dmp_region_add(struct dmp_region *region, struct dmp_range pages)
{
	lockdep_assert_held(&region->lock);
	dmp_map_add(&region->map, pages);
	region->growth.additions++;
	/* From now on no layout is the one that a lone client must come back to. */
	region->arena.start += dmp_range_len(region->arena) / 2;
	region->arena.end = region->arena.start;
	dmp_waiters_offer(region, NULL, dmp_range_len(pages));
}

/* Takes the first clean pages of @range out of the map, if they may go, and moves @range on. */
static struct dmp_range detach(struct dmp_region *region, struct dmp_range *range, bool *held_up)
{
	const struct dmp_span *clean = dmp_spanset_from(&region->map.clean, range->start);
	struct dmp_range pages = clean ? dmp_range_clip(dmp_span_range(clean), *range) : *range;

	range->start = pages.end;
	if (!clean || !dmp_range_len(pages) || region->growth.ended)
		return (struct dmp_range){};
	pages.start = max(pages.start, dmp_room(pages.end, dmp_region_grown(region)));
	if (!dmp_range_len(pages) || !dmp_memory_may_return(&region->memory, pages))
		return (struct dmp_range){};
	/* The device may still have a second way to these pages. */
	if (atomic_read(&region->unstitching) && !READ_ONCE(region->memory.dma.unmapped)) {
		*held_up = true;
		return (struct dmp_range){};
	}
	dmp_map_remove(&region->map, pages);
	region->growth.leaving += dmp_range_len(pages);
	dmp_map_book(&region->map, 1);
	return pages;
}

/* Says that @len bytes are no longer leaving. That is @news to a grower, unless it sent them. */
void dmp_growth_arrive(struct dmp_region *region, u64 len, bool news)
{
	lockdep_assert_held(&region->lock);
	region->growth.returns += news;
	region->growth.leaving -= len;
	wake_up(&region->growth.returned);
}

/* Gives the host the clean pages of a range, and returns their bytes. */
static u64 return_range(struct dmp_region *region, struct dmp_range range, struct dmp_harvest *harvest)
{
	struct dmp_memory *memory = &region->memory;
	u64 bytes = 0;

	while (range.start < range.end && !dmp_region_lock_stocked(region)) {
		struct dmp_range pages = detach(region, &range, &harvest->held_up);
		u64 len = dmp_range_len(pages), vacated;
		int err;

		dmp_region_unlock(region);
		if (!len) {
			cond_resched();
			continue;
		}
		vacated = memory->paging ? pages.start : dmp_memory_offset(memory, pages.start);
		err = dmp_memory_return(memory, pages);
		dmp_region_lock(region);
		if (err)
			dmp_region_add(region, pages);
		else
			dmp_spanset_add_range(&region->map.vacant, vacated, vacated + len);
		dmp_map_book(&region->map, -1);
		dmp_growth_arrive(region, len, !harvest->trades);
		dmp_region_unlock(region);
		bytes += err ? 0 : len;
		/* Not while pages are leaving, since a grower may be waiting for those. */
		cond_resched();
	}
	return bytes;
}

/**
 * dmp_region_give_back() - give idle memory back to the host
 * @region: any region
 * @harvest: which memory; that in the index is made clean first
 * @enough: stop after this many bytes
 *
 * Return: the bytes given back.
 */
u64 dmp_region_give_back(struct dmp_region *region, struct dmp_harvest *harvest, u64 enough)
{
	u64 bytes = 0, grown;

	if (!dmp_region_grown(region) || !down_read_trylock(&region->growth.returning))
		return 0;
	while (bytes < enough && (grown = dmp_region_grown(region))) {
		struct dmp_range pages = dmp_harvest_next(region, harvest, min(enough - bytes, grown));

		if (!dmp_range_len(pages))
			break;
		if (harvest->set == &region->map.index && dmp_region_clean(region, pages))
			harvest->held_up = true;
		bytes += return_range(region, pages, harvest);
	}
	up_read(&region->growth.returning);
	return bytes;
}

/* Waits for those who are giving memory back, and lets nobody start. */
void dmp_growth_end(struct dmp_region *region)
{
	down_write(&region->growth.returning);
	region->growth.ended = true;
	up_write(&region->growth.returning);
}

/* The bytes that may be added. Those that are leaving come back if their return fails. */
u64 dmp_growth_room(struct dmp_region *region)
{
	u64 room;

	dmp_region_lock(region);
	room = dmp_room(dmp_region_absent(region), region->growth.leaving);
	dmp_region_unlock(region);
	return room;
}

/*
 * Memory on its way back is neither the region's nor the host's, and may have caused a refusal.
 * Waits until there is none, and returns whether the growth's count of returns has moved @since.
 */
bool dmp_growth_await_returns(struct dmp_region *region, unsigned int since)
{
	struct dmp_growth *growth = &region->growth;
	bool moved;

	lockdep_assert_held(&growth->lock);
	if (wait_event_killable_timeout(growth->returned, !dmp_peek(growth->leaving),
					RETURN_PATIENCE) <= 0)
		return false;
	dmp_region_lock(region);
	moved = growth->returns != since;
	dmp_region_unlock(region);
	return moved;
}

/* Counts a request for @total bytes. Returns what the region should have at most, if it can. */
u64 dmp_growth_budget(struct dmp_region *region, u64 total)
{
	struct dmp_growth *growth = &region->growth;
	u64 budget;

	lockdep_assert_held(&growth->lock);
	dmp_region_lock(region);
	growth->demand = max(growth->demand,
			     region->map.present - region->map.index.count.bytes + total);
	budget = round_down(2 * growth->demand, PAGE_SIZE);
	dmp_region_unlock(region);
	return min(max(budget, region->memory.base.size + 2 * dmp_memory_granule(&region->memory)),
		   region->memory.capacity);
}

/* What to grow by for @want bytes: enough for that to lengthen a little, or for more such blocks. */
u64 dmp_growth_step(const struct dmp_region *region, u64 want)
{
	u64 granule = dmp_memory_granule(&region->memory);
	u64 step = clamp_t(u64, dmp_region_grown(region) >> AHEAD_SHIFT, granule, LONGEST_STEP);

	/* CMA aligns a run to its length, so the guards would double the room that a granule takes. */
	if (!region->memory.backing->put)
		step += granule - GUARDS;
	want = round_up(want, clamp_t(u64, BIT_ULL(fls64(want) - 1) >> AHEAD_SHIFT, PAGE_SIZE,
				      granule));
	return want * max(div64_u64(step, want), 1ULL);
}

/* Chooses vacant offsets for a tract. A huge entry needs them in step with its physical address. */
static int take_offsets(struct dmp_region *region, const struct dmp_tract *tract, u64 *offset)
{
	const struct dmp_layers *layers = &region->map.vacant_layers;
	u64 len = tract->addresses.len, huge = rounddown_pow_of_two(PMD_SIZE), lead = 0;
	const struct dmp_span *vacant = NULL;

	if (len >= huge && !dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_PINNABLE))
		vacant = dmp_layers_at_least(layers, len + huge - PAGE_SIZE);
	if (vacant)
		lead = (tract->phys - region->memory.base.runs->phys - vacant->start) & (huge - 1);
	else
		vacant = dmp_layers_at_least(layers, len);
	if (!vacant)
		return -ENOSPC;
	*offset = vacant->start + lead;
	return dmp_spanset_remove_range(&region->map.vacant, *offset, *offset + len);
}

/* Adds up to @left bytes of the last run that @taken has, and counts them off. */
static int add_run(struct dmp_region *region, struct dmp_chunk *taken, u64 *left)
{
	struct dmp_memory *memory = &region->memory;
	struct dmp_tract *tract = dmp_tract_carve(memory, taken, *left);
	u64 offset;
	int err;

	if (IS_ERR(tract))
		return PTR_ERR(tract);
	err = tract->addresses.len ? dmp_region_lock_stocked(region) : -ENOMEM;
	if (!err) {
		struct dmp_range pages = dmp_span_range(&tract->addresses);

		err = take_offsets(region, tract, &offset);
		if (!err) {
			*left -= dmp_range_len(pages);
			dmp_tract_publish(memory, tract, offset);
			/* The middle is used last, so the newest memory is the first to drain. */
			region->map.middle = pages.start + dmp_range_len(pages) / 2;
			dmp_region_add(region, pages);
		}
		dmp_region_unlock(region);
	}
	if (err)
		dmp_tract_delete(memory, tract, true);
	return err;
}

/* Adds up to @len bytes, of which @least are one segment. Shorter runs would be of no use. */
static int add_segments(struct dmp_region *region, u64 least, u64 len)
{
	struct dmp_chunk taken;
	u64 left = len;
	int err = dmp_chunk_take_more(&region->memory, &taken, len + GUARDS, least + GUARDS);

	for (size_t i = taken.nr_runs; !err && left >= least && i--;) {
		if (taken.runs[i].extent.length < least + GUARDS)
			continue;
		swap(taken.runs[i], taken.runs[taken.nr_runs - 1]);
		err = add_run(region, &taken, &left);
	}
	dmp_chunk_release(&region->memory, &taken);
	return left < len ? 0 : err;
}

static int add(struct dmp_region *region, u64 least, u64 len)
{
	int err;

	len = min(len, dmp_growth_room(region));
	if (len < least)
		return -ENOSPC;
	if (region->memory.paging)
		return dmp_region_fill(region, (struct dmp_range){ 0, DMP_ADDRESS_END }, len);
	err = add_segments(region, least, len);
	if (err && fatal_signal_pending(current))
		return -EINTR;
	return !err || err == -ENOSPC || err == -ENODEV || err == -EADDRNOTAVAIL ? err : -ENOMEM;
}

static u64 trade(struct dmp_region *region, u64 shortest, u64 enough)
{
	struct dmp_harvest idle = DMP_HARVEST(&region->map.index, shortest);

	idle.trades = true;
	return dmp_region_give_back(region, &idle, enough);
}

/**
 * dmp_region_grow() - take more memory from the host
 * @region: a region that can grow
 * @total: the bytes of the request that this is for
 * @least: the bytes that must come in one segment; whole pages
 * @want: the bytes that would do, which are at least as many
 *
 * If @want is all of the request, no idle memory is of use to it. Then the host gets back what
 * of that is beyond the region's budget, or is in the way.
 *
 * Return: 0; -ENOSPC if it has no room to grow that far; -ENOMEM if the host has nothing to give,
 * or -EADDRNOTAVAIL if the IOMMU has no addresses left; -EINTR or -ENODEV.
 */
int dmp_region_grow(struct dmp_region *region, u64 total, u64 least, u64 want)
{
	u64 budget = dmp_growth_budget(region, total), len = dmp_growth_step(region, want);
	bool trades = want >= total && !region->memory.paging;
	int err;

	len = min(len, max(dmp_region_absent(region), want));
	if (trades) {
		trade(region, dmp_memory_granule(&region->memory),
		      dmp_room(dmp_peek(region->map.present) + len, budget));
		trade(region, 0, dmp_room(want, dmp_region_absent(region)));
	}
	err = add(region, least, len);
	if (err && err != -EINTR && len > want)
		err = add(region, least, want);
	if (err && err != -EINTR && err != -ENODEV && trades && trade(region, 0, U64_MAX))
		err = add(region, least, want);
	return err;
}
