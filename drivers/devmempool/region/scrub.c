// SPDX-License-Identifier: GPL-2.0
/*
 * A page's way from one client to the next. Revoking or claiming it only changes the map, which
 * stops new faults. Scrubbing then unmaps it, makes sure that it has no pin, and zeroes it. A
 * worker scrubs what has been revoked, and so does anyone who needs those pages sooner.
 */
#include <linux/bitmap.h>
#include <linux/iopoll.h>
#include <linux/sched/signal.h>
#include <trace/events/devmempool.h>

#include "region/grow.h"

/* The most spans that are looked at each time the region is locked. */
#define STEP_SPANS	16
/* How long relief for the host tries a lock. */
#define RELIEF_PATIENCE_US	(10 * USEC_PER_MSEC)

/* Revokes pages that lie in one of L1's spans, if there are any. The map is stocked. */
void dmp_l1_revoke(struct dmp_l1 *l1, struct dmp_range pages)
{
	struct dmp_region *region = l1->region;

	lockdep_assert_held(&region->lock);
	if (!dmp_range_len(pages))
		return;
	dmp_spanset_remove_range(&l1->pool.idle, pages.start, pages.end);
	l1->idle_pages -= dmp_range_len(pages);
	l1->pool.recycles++;
	region->recycles++;
	trace_dmp_recycle(l1->client, DEVMEMPOOL_CLIENT_STREAM, pages.start, dmp_range_len(pages));
	if (!dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_CPU)) {
		dmp_map_set(&region->map, pages, NULL, 0, NULL);
		return;
	}
	dmp_map_set(&region->map, pages, &l1->owner, DMP_RUN_REVOKED, NULL);
	dmp_l1_kick(l1);
}

/* Keeps pages that have just become idle in L1 from everyone, until they have moved. */
void dmp_l1_set_aside(struct dmp_l1 *l1, struct dmp_range pages)
{
	struct dmp_map *map = &l1->region->map;

	lockdep_assert_held(&l1->region->lock);
	if (!dmp_range_len(pages))
		return;
	dmp_spanset_remove_range(&l1->pool.idle, pages.start, pages.end);
	dmp_spanset_remove_range(&map->index, pages.start, pages.end);
	l1->idle_pages -= dmp_range_len(pages);
	dmp_map_set(map, pages, &l1->owner, DMP_RUN_PINNED, NULL);
	dmp_l1_kick(l1);
}

/*
 * Revokes from a few spans, the longest first, while more than @keep bytes are idle. It starts
 * before @after, unless that is empty, and moves that on. Returns whether there may be more to do.
 */
static bool revoke_longest(struct dmp_l1 *l1, u64 keep, struct dmp_range *after)
{
	const struct dmp_layers *layers = &l1->pool.layers;
	unsigned int left;

	for (left = STEP_SPANS; left && dmp_map_is_stocked(&l1->region->map); left--) {
		u64 surplus = round_up(dmp_pool_surplus(&l1->pool, keep), PAGE_SIZE);
		struct dmp_span *idle = dmp_layers_before(layers, *after);
		struct dmp_range pages;

		if (!surplus || !l1->idle_pages || !idle || idle->len < PAGE_SIZE)
			return false;
		*after = dmp_span_range(idle);
		pages = dmp_pages_within(*after);
		pages.start = max(pages.start, dmp_room(pages.end, surplus));
		dmp_l1_revoke(l1, pages);
	}
	return true;
}

/* Applies keep_idle, with L1 locked. What there are no nodes for is left to the client's work. */
void dmp_l1_trim(struct dmp_l1 *l1)
{
	if (revoke_longest(l1, l1->pool.settings.keep_idle, &(struct dmp_range){}))
		dmp_l1_kick(l1);
}

/* Revokes until @keep idle bytes or no whole page is left, and adds that to @bytes; or -ENOMEM. */
int dmp_l1_revoke_down_to(struct dmp_l1 *l1, u64 keep, u64 *bytes)
{
	struct dmp_range after = {};
	bool more = true;

	while (more && dmp_peek(l1->idle_pages && dmp_pool_surplus(&l1->pool, keep))) {
		if (dmp_l1_lock_stocked(l1))
			return -ENOMEM;
		*bytes += l1->idle_pages;
		more = !l1->pool.settings.fixed && revoke_longest(l1, keep, &after);
		*bytes -= l1->idle_pages;
		dmp_l1_unlock(l1);
		cond_resched();
	}
	return 0;
}

static unsigned int zone_shift(const struct dmp_memory *memory)
{
	return max_t(int, fls64(memory->size - 1) - ilog2(DMP_AGE_ZONES), PAGE_SHIFT);
}

/* Whether its idle pages cost anything: they count against a process, or could go to the host. */
static bool ages(const struct dmp_l1 *l1)
{
	return dmp_memory_can(&l1->region->memory, DEVMEMPOOL_CAP_CPU) &&
	       (READ_ONCE(l1->mapping.space) || dmp_memory_grows(&l1->region->memory));
}

/* Says that @range has just become idle, so that dmp_l1_expire() leaves it for now. */
void dmp_l1_mark_young(struct dmp_l1 *l1, struct dmp_range range)
{
	const struct dmp_memory *memory = &l1->region->memory;
	unsigned int shift = zone_shift(memory), first;
	u64 offset;

	if (!ages(l1))
		return;
	offset = dmp_memory_offset(memory, range.start);
	first = offset >> shift;
	bitmap_set(l1->freed_in[0], first, ((offset + dmp_range_len(range) - 1) >> shift) - first + 1);
}

/* Revokes the client's idle pages in @range, a few spans at a time. */
static void revoke_range(struct dmp_l1 *l1, struct dmp_range range)
{
	while (range.start < range.end && dmp_peek(l1->idle_pages) && !dmp_l1_lock_stocked(l1)) {
		unsigned int left = STEP_SPANS;

		do {
			struct dmp_span *idle = dmp_spanset_from(&l1->pool.idle, range.start);
			struct dmp_range part = idle ? dmp_range_clip(dmp_span_range(idle), range) :
						       range;

			range.start = part.end;
			if (idle && l1->idle_pages)
				dmp_l1_revoke(l1, dmp_pages_within(part));
		} while (--left && range.start < range.end && l1->idle_pages &&
			 dmp_map_is_stocked(&l1->region->map));
		dmp_l1_unlock(l1);
		cond_resched();
	}
}

static void revoke_offsets(struct dmp_l1 *l1, u64 start, u64 end)
{
	struct devmempool_extent segment;

	while (dmp_peek(l1->idle_pages) && dmp_memory_segment(&l1->region->memory, start, &segment) &&
	       max(start, segment.offset) < end) {
		revoke_range(l1, (struct dmp_range){
			segment.address + dmp_room(start, segment.offset),
			segment.address + min(segment.length, end - segment.offset) });
		start = segment.offset + segment.length;
	}
}

/* Revokes the idle pages of zones that have gained none for two periods. */
void dmp_l1_expire(struct dmp_l1 *l1)
{
	const struct dmp_memory *memory = &l1->region->memory;
	unsigned int shift = zone_shift(memory), first, end;
	unsigned int zones = ((memory->size - 1) >> shift) + 1;
	DECLARE_BITMAP(young, DMP_AGE_ZONES);

	if (!ages(l1) || dmp_l1_is_fixed(l1))
		return;
	dmp_region_lock(l1->region);
	bitmap_or(young, l1->freed_in[0], l1->freed_in[1], DMP_AGE_ZONES);
	bitmap_copy(l1->freed_in[1], l1->freed_in[0], DMP_AGE_ZONES);
	bitmap_zero(l1->freed_in[0], DMP_AGE_ZONES);
	if (l1->share.charged.now)
		queue_delayed_work(dmp_workqueue, &l1->expiry, DMP_AGE_PERIOD);
	dmp_region_unlock(l1->region);

	for_each_clear_bitrange(first, end, young, zones)
		revoke_offsets(l1, (u64)first << shift, (u64)end << shift);
}

/* The client that may have a run's pages mapped, if they are to be scrubbed; or NULL. */
static struct dmp_l1 *last_user(const struct dmp_run *run)
{
	if (!run || run->state == DMP_RUN_MAPPABLE || run->state == DMP_RUN_FIXED)
		return NULL;
	return dmp_owner_l1(run->last ?: run->owner);
}

/* Relief for the host runs as reclaim does, and the holder may be waiting for that. */
static int lock_for_scrubbing(struct rt_mutex *lock)
{
	bool locked;

	if (likely(!(current->flags & PF_MEMALLOC)))
		return rt_mutex_lock_killable(lock);
	read_poll_timeout(rt_mutex_trylock, locked, locked, USEC_PER_MSEC, RELIEF_PATIENCE_US, false,
			  lock);
	return locked ? 0 : -EINTR;
}

/* Narrows @pages to the first that are all pinned or all not, and zeroes them if they are not. */
static int wipe(struct dmp_l1 *l1, struct dmp_range *pages, bool *pinned)
{
	struct dmp_memory *memory = &l1->region->memory;
	u64 len = dmp_range_len(*pages);

	if (READ_ONCE(l1->region->unloading))
		return 0;
	if (lock_for_scrubbing(&l1->mapping.lock))
		return -EINTR;
	dmp_mapping_clear(&l1->mapping, dmp_memory_offset(memory, pages->start), len);
	rt_mutex_unlock(&l1->mapping.lock);
	len = dmp_memory_pin_run(memory, pages->start, len, pinned);
	pages->end = pages->start + len;
	return *pinned ? 0 : dmp_memory_zero(memory, pages->start, len);
}

/* Records what wipe() found. Others may have claimed some of the pages meanwhile. */
static void settle(struct dmp_l1 *l1, struct dmp_range pages, bool pinned)
{
	struct dmp_map *map = &l1->region->map;
	struct dmp_range piece;
	struct dmp_run *run;

	dmp_for_each_piece(run, &piece, map, pages) {
		if (pinned && run->state == DMP_RUN_REVOKED) {
			dmp_spanset_remove_range(&map->index, piece.start, piece.end);
			dmp_map_set(map, piece, run->owner, DMP_RUN_PINNED, NULL);
			/* Only its worker looks again, and that may have come and gone. */
			if (current_work() != &l1->work.work)
				dmp_l1_kick(l1);
		} else if (!pinned && run->state == DMP_RUN_CLAIMED) {
			dmp_map_set(map, piece, run->owner, DMP_RUN_MAPPABLE, NULL);
		} else if (!pinned) {
			if (run->state == DMP_RUN_PINNED) {
				dmp_spanset_add_range(&map->index, piece.start, piece.end);
				l1->gain += dmp_range_len(piece);
			}
			dmp_map_set(map, piece, NULL, 0, NULL);
		}
	}
	l1->share.zeroed += pinned ? 0 : dmp_range_len(pages);
	dmp_l1_recount(l1);
}

static void stop_scrubbing(struct dmp_l1 *l1)
{
	lockdep_assert_held(&l1->region->lock);
	if (!--l1->scrubbers && l1->ended && current_work() != &l1->work.work)
		dmp_l1_kick(l1);
}

/**
 * scrub_step() - scrub the first pages of a range, unless someone else has by then
 * @l1: their last user
 * @range: starts in a run that is to be scrubbed; moved past the pages that have been looked at
 *
 * The region is locked and stocked, is unlocked meanwhile, and is locked again at the end.
 *
 * Return: 0, -EBUSY if they are pinned, or -EINTR after a fatal signal.
 */
static int scrub_step(struct dmp_l1 *l1, struct dmp_range *range)
{
	struct dmp_range pages = { .start = range->start };
	struct dmp_region *region = l1->region;
	const struct dmp_run *run;
	bool pinned = false;
	int err;

	l1->scrubbers++;
	dmp_map_book(&region->map, 1);
	dmp_region_unlock(region);
	err = fatal_signal_pending(current) ? -EINTR : lock_for_scrubbing(&l1->scrub_lock);
	dmp_region_lock(region);
	if (err)
		goto out;
	/* Only the holder of that lock makes its pages clean or mappable. */
	run = dmp_map_piece(&region->map, &pages, min(range->end, range->start + DMP_STEP_BYTES));
	if (last_user(run) == l1 && l1->cut_off && run->state == DMP_RUN_PINNED) {
		dmp_region_unlock(region);
		pages.end = pages.start + dmp_memory_pin_run(&region->memory, pages.start,
							     dmp_range_len(pages), &pinned);
		pinned = pinned || !dmp_l1_relocate(l1, &pages);
		dmp_region_lock(region);
		range->start = pages.end;
	} else if (last_user(run) == l1) {
		dmp_region_unlock(region);
		err = wipe(l1, &pages, &pinned);
		dmp_region_lock(region);
		if (!err)
			settle(l1, pages, pinned);
		range->start = pages.end;
	}
	rt_mutex_unlock(&l1->scrub_lock);
out:
	dmp_map_book(&region->map, -1);
	stop_scrubbing(l1);
	return err ?: (pinned ? -EBUSY : 0);
}

static int scrub_runs(struct dmp_l1 *l1, enum dmp_run_state state)
{
	struct dmp_range range = { 0, DMP_ADDRESS_END };
	int err = 0;

	while (range.start < range.end && dmp_peek(l1->owner.count[state].bytes) && err != -EINTR) {
		const struct dmp_run *run;

		if (dmp_region_lock_stocked(l1->region))
			return -ENOMEM;
		run = dmp_owner_from(&l1->owner, state, range.start);
		range.start = run ? max(range.start, run->span.start) : range.end;
		err = run ? scrub_step(l1, &range) : 0;
		dmp_region_unlock(l1->region);
		cond_resched();
	}
	return err == -EINTR ? err : 0;
}

/* Scrubs its revoked pages, and those whose pins have ended. Returns 0, -ENOMEM or -EINTR. */
int dmp_l1_scrub(struct dmp_l1 *l1)
{
	return scrub_runs(l1, DMP_RUN_PINNED) ?: scrub_runs(l1, DMP_RUN_REVOKED);
}

/* Makes clean the pages of a range that are in the index. Returns 0, -ENOMEM or -EINTR. */
int dmp_region_clean(struct dmp_region *region, struct dmp_range pages)
{
	struct dmp_map *map = &region->map;
	int err = 0;

	while (pages.start < pages.end && err != -EINTR) {
		const struct dmp_span *idle;
		struct dmp_range piece;
		struct dmp_run *run;

		if (dmp_region_lock_stocked(region))
			return -ENOMEM;
		idle = dmp_spanset_from(&map->index, pages.start);
		piece = idle ? dmp_range_clip(dmp_span_range(idle), pages) : (struct dmp_range){};
		run = dmp_range_len(piece) ? dmp_map_piece(map, &piece, piece.end) : NULL;
		if (run && run->state == DMP_RUN_MAPPABLE) {
			struct dmp_l1 *l1 = dmp_owner_l1(run->owner);

			dmp_l1_revoke(l1, piece);
			dmp_l1_recount(l1);
		} else if (run) {
			err = scrub_step(last_user(run), &piece);
			pages.start = piece.start;
		} else {
			pages.start = dmp_range_len(piece) ? piece.end : pages.end;
		}
		dmp_region_unlock(region);
		cond_resched();
	}
	return err == -EINTR ? err : 0;
}

/* Puts all a claim's pages back in the index. Those that were the claimant's are zeroed too. */
static void abandon(struct dmp_l1 *l1, struct dmp_claim *claim)
{
	struct dmp_map *map = &l1->region->map;
	struct dmp_range piece;
	struct dmp_run *run;

	dmp_claim_shrink(l1, claim, claim->pages);
	l1->in_streams[DEVMEMPOOL_STATE_LIVE] -= claim->span->len;
	l1->gain += claim->span->len;
	dmp_spanset_add(&map->index, claim->span);
	dmp_for_each_piece(run, &piece, map, claim->pages) {
		struct dmp_l1 *last = last_user(run) ?: l1;

		dmp_map_set(map, piece, &last->owner, DMP_RUN_REVOKED, NULL);
		if (last != l1)
			dmp_l1_recount(last);
		dmp_l1_kick(last);
	}
}

/**
 * dmp_claim_finish() - scrub the pages of a dirty claim, or else give all of it up
 * @l1: the claimant, with no lock held
 * @claim: the claim
 *
 * Return: 0; -EBUSY if some of its pages are pinned, which have now left the index; -ENOMEM;
 * or -EINTR after a fatal signal.
 */
int dmp_claim_finish(struct dmp_l1 *l1, struct dmp_claim *claim)
{
	struct dmp_region *region = l1->region;
	struct dmp_range left = claim->pages;
	struct dmp_l1 *last = NULL;
	u64 bytes = 0;
	int err;

	for (;;) {
		const struct dmp_run *run;

		err = dmp_region_lock_stocked(region);
		if (err) {
			dmp_region_lock(region);
			break;
		}
		run = dmp_owner_from(&l1->owner, DMP_RUN_CLAIMED, left.start);
		if (!run || run->span.start >= left.end)
			break;
		left.start = run->span.start;
		last = last_user(run);
		err = scrub_step(last, &left);
		if (err)
			break;
		dmp_region_unlock(region);
		cond_resched();
	}
	if (err)
		abandon(l1, claim);
	else
		dmp_claim_shrink(l1, claim, claim->range);
	dmp_map_book(&region->map, -1);
	if (err != -EBUSY) {
		dmp_l1_unlock(l1);
		return err;
	}
	/* Pins show only once pages are unmapped, and more of that client's pages may have them. */
	last->scrubbers++;
	dmp_l1_unlock(l1);
	err = dmp_l1_revoke_down_to(last, 0, &bytes) ?: scrub_runs(last, DMP_RUN_REVOKED);
	dmp_region_lock(region);
	stop_scrubbing(last);
	dmp_region_unlock(region);
	return err ?: -EBUSY;
}
