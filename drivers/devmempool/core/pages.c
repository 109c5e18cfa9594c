// SPDX-License-Identifier: GPL-2.0
/* A client's pages: getting them from the region, mapping, revoking and scrubbing them. */
#include <linux/bitmap.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>

#include "compat.h"
#include "core/cache.h"

/* Applying keep_idle must not walk every hole each time. */
#define TRIM_MAX_SCAN	16
/* What one revocation, one growth or one step of scrubbing may need, and what is kept in stock. */
#define STEP_NODES	(2 * DMP_CUT_NODES + DMP_REGION_NODES)
#define STOCK_NODES	(3 * STEP_NODES)
/* The most that dmp_l1_revoke_range() looks at, and unmaps, before it lets go of the lock. */
#define REVOKE_SPANS	16
#define REVOKE_BYTES	(16 * DMP_STEP_BYTES)

/* Makes an empty L1. Its payer is set when the client enters the region. */
void dmp_l1_init(struct dmp_l1 *l1, struct dmp_region *region, u64 client, work_func_t work,
		 work_func_t expiry)
{
	const struct dmp_chunk *base = &region->memory.base;
	const struct devmempool_extent *segment = base->segments;

	while (segment->length != base->largest_segment)
		segment++;
	dmp_hints_init(&l1->hints, segment->address, segment->address + segment->length, base->size);
	l1->region = region;
	l1->client = client;
	INIT_DELAYED_WORK(&l1->work, work);
	INIT_DELAYED_WORK(&l1->expiry, expiry);
	INIT_LIST_HEAD(&l1->stale);
	rt_mutex_init(&l1->scrub_lock);
	rt_mutex_init(&l1->lock);
	dmp_spanset_init(&l1->spares, NULL);
	dmp_spanset_init(&l1->owned, NULL);
	dmp_spanset_init(&l1->fixed_ranges, NULL);
	dmp_spanset_init(&l1->revoked, NULL);
	dmp_spanset_init(&l1->pinned, NULL);
	dmp_spanset_init(&l1->mmap_ranges, NULL);
	dmp_pool_init(&l1->pool, max_t(u64, DMP_DEFAULT_UNIT, region->min_unit));
}

/* Its work has been cancelled. */
void dmp_l1_fini(struct dmp_l1 *l1)
{
	WARN_ON_ONCE(l1->charged.now || l1->pool.held.now || l1->idle_pages ||
		     l1->owned.count.spans || l1->revoked.count.spans || l1->pinned.count.spans ||
		     l1->fixed_ranges.count.spans || l1->mmap_ranges.count.spans ||
		     !list_empty(&l1->stale));
	dmp_spanset_clear(&l1->spares);
	dmp_spanset_clear(&l1->owned);
	dmp_spanset_clear(&l1->fixed_ranges);
	dmp_spanset_clear(&l1->revoked);
	dmp_spanset_clear(&l1->pinned);
	dmp_spanset_clear(&l1->mmap_ranges);
	dmp_pool_fini(&l1->pool);
}

void dmp_l1_kick(struct dmp_l1 *l1)
{
	mod_delayed_work(dmp_workqueue, &l1->work, 0);
}

/*
 * Makes sure of the nodes for one step. Allocating can stall for as long as the
 * caller's cgroup is at its limit, so it is done neither under the region's
 * lock nor by a visitor, who gets -ENOMEM and calls dmp_l1_restock().
 */
int dmp_l1_stock(struct dmp_l1 *l1)
{
	lockdep_assert_held(&l1->lock);
	if (likely(l1->spares.nr_spares >= 2 * STEP_NODES))
		return 0;
	dmp_spanset_move_spares(&l1->spares, &l1->pool.idle,
				min_t(unsigned int, STOCK_NODES,
				      l1->spares.nr_spares + l1->pool.idle.nr_spares));
	if (!l1->visited)
		dmp_spanset_reserve(&l1->spares, STOCK_NODES);
	return l1->spares.nr_spares >= STEP_NODES ? 0 : -ENOMEM;
}

int dmp_l1_restock(struct dmp_l1 *l1)
{
	struct dmp_spanset nodes;
	int err;

	dmp_spanset_init(&nodes, NULL);
	err = fatal_signal_pending(current) ? -EINTR : dmp_spanset_reserve(&nodes, STOCK_NODES);
	if (!err) {
		dmp_l1_lock_as(l1, true);
		dmp_spanset_move_spares(&l1->spares, &nodes, STOCK_NODES);
		dmp_l1_unlock(l1);
	}
	dmp_spanset_clear(&nodes);
	return err;
}

/* Adds to @bytes, by enum devmempool_state, all that is not held by a stream. */
void dmp_l1_add_states(const struct dmp_l1 *l1, u64 *bytes)
{
	lockdep_assert_held(&l1->lock);
	if (l1->quarantine)
		bytes[l1->quarantine] += l1->owned.count.bytes;
	else if (l1->pool.settings.fixed)
		bytes[DEVMEMPOOL_STATE_FIXED] += dmp_pool_idle(&l1->pool);
	else
		bytes[DEVMEMPOOL_STATE_CACHED] += dmp_pool_idle(&l1->pool);
	bytes[DEVMEMPOOL_STATE_SCRUBBING] += dmp_l1_scrubbing(l1);
	bytes[DEVMEMPOOL_STATE_PINNED] += l1->pinned.count.bytes;
}

/**
 * dmp_l1_over_limit() - whether a client holds more than a limit, lowered since, allows
 * @l1: its L1
 * @flag: takes the answer, under the lock, so that an older answer cannot overwrite it
 *
 * Return: the limit, or DEVMEMPOOL_BOUND_NONE.
 */
enum devmempool_bound dmp_l1_over_limit(struct dmp_l1 *l1, bool *flag)
{
	enum devmempool_bound bound = DEVMEMPOOL_BOUND_NONE;
	struct dmp_region *region = l1->region;
	const struct dmp_account *account;

	dmp_l1_lock_as(l1, true);
	dmp_region_lock(region);
	/* One that holds nothing has no cache to check, and may have given up its account. */
	if (l1->charged.now && !l1->pool.settings.fixed) {
		account = dmp_payer_tightest(&l1->payer);
		if (l1->charged.now > l1->pool.settings.limit)
			bound = DEVMEMPOOL_BOUND_CLIENT;
		else if (account->charged > account->limit)
			bound = DEVMEMPOOL_BOUND_UID;
		else if (!dmp_payer_is_covered(&l1->payer) &&
			 region->accounts.unmet > region->memory.size - region->charged.now)
			bound = DEVMEMPOOL_BOUND_GUARANTEES;
	}
	WRITE_ONCE(*flag, bound);
	dmp_region_unlock(region);
	dmp_l1_unlock(l1);
	return bound;
}

void dmp_l1_set_quarantine(struct dmp_l1 *l1, enum devmempool_state state)
{
	dmp_l1_lock(l1);
	WRITE_ONCE(l1->quarantine, state);
	dmp_l1_note_change(l1, 0, 0);
	dmp_l1_unlock(l1);
	dmp_l1_sync(l1, false, 0);
}

/* Clears a range of file offsets in every process. Faults need the lock, so none refills it. */
void dmp_l1_unmap(struct dmp_l1 *l1, u64 offset, u64 len)
{
	lockdep_assert_held(&l1->lock);
	/* By page, since on many 32-bit kernels unmap_mapping_range() cuts its offset to a long. */
	if (l1->mapping && len)
		unmap_mapping_pages(l1->mapping, PFN_DOWN(offset), PFN_UP(len), true);
}

static bool holds_less(struct rb_node *a, const struct rb_node *b)
{
	return rb_entry(a, struct dmp_l1, by_charge)->charged.now <
	       rb_entry(b, struct dmp_l1, by_charge)->charged.now;
}

/* Needs the region's lock too. A negative @delta wraps to the right result. */
static void add_charge(struct dmp_l1 *l1, u64 delta)
{
	struct dmp_crowd *crowd = &l1->region->crowd;
	bool was_holder = l1->is_holder;

	if (l1->charged.now)
		rb_erase(&l1->by_charge, &l1->region->holders);
	dmp_watermark_add(&l1->charged, delta);
	l1->is_holder = dmp_hints_is_holder(&l1->hints, l1->charged.now);
	WRITE_ONCE(crowd->holders, crowd->holders - was_holder + l1->is_holder);
	if (l1->charged.now)
		rb_add(&l1->by_charge, &l1->region->holders, holds_less);
}

/* Hands the region a span that is in none of the sets, and that anyone may have. */
static void put_pages(struct dmp_l1 *l1, struct dmp_span *span)
{
	struct dmp_region *region = l1->region;

	dmp_region_lock(region);
	dmp_uncharge(&region->accounts, &l1->payer, span->len);
	add_charge(l1, -span->len);
	dmp_region_put_pages(region, span, &l1->spares);
	dmp_l1_sync_states(l1);
	dmp_waiters_offer(&region->waiters, &region->index, 0);
	dmp_region_unlock(region);
}

/* Revokes the whole pages that lie both in @idle and in [start, end). */
static int revoke(struct dmp_l1 *l1, struct dmp_span *idle, u64 start, u64 end)
{
	struct dmp_memory *memory = &l1->region->memory;
	struct dmp_span *span;

	start = round_up(max(start, idle->start), PAGE_SIZE);
	end = round_down(min(end, dmp_span_end(idle)), PAGE_SIZE);
	if (start >= end || !dmp_l1_gives(l1))
		return 0;
	if (dmp_l1_stock(l1))
		return -ENOMEM;
	dmp_spanset_move_spares(&l1->pool.idle, &l1->spares, DMP_CUT_NODES);
	dmp_spanset_move_spares(&l1->owned, &l1->spares, 1);
	span = dmp_pool_recycle(&l1->pool, idle, start, end - start);
	dmp_spanset_remove_range(&l1->owned, start, end);
	l1->idle_pages -= span->len;
	trace_dmp_recycle(l1->client, DEVMEMPOOL_CLIENT_STREAM, start, span->len);
	if (!dmp_memory_can(memory, DEVMEMPOOL_CAP_CPU)) {
		put_pages(l1, span);
		return 0;
	}
	dmp_l1_unmap(l1, dmp_memory_offset(memory, start), span->len);
	dmp_spanset_add(&l1->revoked, span);
	dmp_l1_note_change(l1, start, end);
	dmp_l1_kick(l1);
	return 0;
}

/* A revocation visits all the client's mappings, which may be thousands. */
static bool must_stop_revoking(const struct dmp_l1 *l1)
{
	return l1->mapping && fatal_signal_pending(current);
}

/* Revokes some idle pages from the start of @range, and moves that past them. */
static int revoke_some(struct dmp_l1 *l1, struct dmp_range *range)
{
	bool maps = dmp_memory_can(&l1->region->memory, DEVMEMPOOL_CAP_CPU);
	unsigned int left;

	for (left = REVOKE_SPANS; left && range->start < range->end; left--) {
		struct dmp_span *idle = dmp_spanset_from(&l1->pool.idle, range->start);
		u64 end;

		if (!idle || !l1->idle_pages || !dmp_l1_gives(l1)) {
			range->start = range->end;
			break;
		}
		if (must_stop_revoking(l1))
			return -EINTR;
		range->start = max(range->start, idle->start);
		end = min(range->end, dmp_span_end(idle));
		if (maps && dmp_room(end, range->start) > REVOKE_BYTES) {
			end = round_down(range->start, PAGE_SIZE) + REVOKE_BYTES;
			left = 1;
		}
		if (revoke(l1, idle, range->start, end))
			return -ENOMEM;
		range->start = end;
	}
	return 0;
}

/**
 * dmp_l1_revoke_range() - revoke the idle whole pages of a range, a few at a time
 * @l1: their owner
 * @visitor: the caller is another client
 * @start: the range's first address
 * @end: its end
 * @bytes: gains the bytes that were revoked
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_l1_revoke_range(struct dmp_l1 *l1, bool visitor, u64 start, u64 end, u64 *bytes)
{
	struct dmp_range range = { start, end };
	int err = 0;

	while (!err && range.start < range.end) {
		dmp_l1_lock_as(l1, visitor);
		*bytes += l1->owned.count.bytes;
		err = revoke_some(l1, &range);
		*bytes -= l1->owned.count.bytes;
		dmp_l1_unlock(l1);
		if (err == -ENOMEM && visitor)
			err = dmp_l1_restock(l1);
		cond_resched();
	}
	return err;
}

/* Gives up after @max_scan spans: those that straddle two pages, or for a visitor any. */
static int revoke_longest(struct dmp_l1 *l1, u64 keep, u64 max_scan)
{
	struct dmp_span *idle = dmp_layers_largest(&l1->pool.layers), *next;
	u64 surplus;
	int err = 0;

	lockdep_assert_held(&l1->lock);
	if (!dmp_l1_gives(l1))
		return 0;
	for (; !err && max_scan && idle && idle->len >= PAGE_SIZE; idle = next) {
		u64 end = round_down(dmp_span_end(idle), PAGE_SIZE);

		surplus = round_up(dmp_pool_surplus(&l1->pool, keep), PAGE_SIZE);
		if (!surplus)
			break;
		next = dmp_layers_prev(&l1->pool.layers, idle);
		max_scan -= l1->visited || end - idle->start < PAGE_SIZE;
		err = revoke(l1, idle, dmp_room(end, surplus), end);
		if (!l1->visited)
			cond_resched();
		if (!err && must_stop_revoking(l1))
			err = -EINTR;
	}
	return err;
}

/* Revokes pages, from the longest spans first, until @keep idle bytes or no whole page is left. */
int dmp_l1_revoke_down_to(struct dmp_l1 *l1, u64 keep)
{
	return revoke_longest(l1, keep, U64_MAX);
}

/* Unlocks, after applying keep_idle. What a visitor cannot do is left to the client's work. */
void dmp_l1_trim_unlock(struct dmp_l1 *l1)
{
	u64 keep = l1->pool.settings.keep_idle;

	if (unlikely(dmp_pool_surplus(&l1->pool, keep))) {
		revoke_longest(l1, keep, TRIM_MAX_SCAN);
		if (l1->visited && l1->idle_pages && dmp_pool_surplus(&l1->pool, keep))
			dmp_l1_kick(l1);
	}
	dmp_l1_unlock(l1);
}

static unsigned int zone_shift(const struct dmp_memory *memory)
{
	return max_t(int, fls64(memory->size - 1) - ilog2(DMP_AGE_ZONES), PAGE_SHIFT);
}

/* Says that [start, end) has just become idle, so that dmp_l1_expire() leaves it for now. */
static void mark_young(struct dmp_l1 *l1, u64 start, u64 end)
{
	const struct dmp_memory *memory = &l1->region->memory;
	u64 offset = dmp_memory_offset(memory, start);
	unsigned int shift = zone_shift(memory), first = offset >> shift;

	bitmap_set(l1->freed_in[0], first, ((offset + (end - start) - 1) >> shift) - first + 1);
}

static void revoke_offsets(struct dmp_l1 *l1, u64 start, u64 end, u64 *bytes)
{
	struct devmempool_extent segment;

	while (dmp_peek(l1->idle_pages) && dmp_memory_segment(&l1->region->memory, start, &segment) &&
	       max(start, segment.offset) < end) {
		dmp_l1_revoke_range(l1, true, segment.address + dmp_room(start, segment.offset),
				    segment.address + min(segment.length, end - segment.offset), bytes);
		start = segment.offset + segment.length;
	}
}

/* Revokes the idle pages of zones that have gained none for two periods. Returns their bytes. */
u64 dmp_l1_expire(struct dmp_l1 *l1)
{
	const struct dmp_memory *memory = &l1->region->memory;
	unsigned int shift = zone_shift(memory), first, end;
	unsigned int zones = ((memory->size - 1) >> shift) + 1;
	DECLARE_BITMAP(young, DMP_AGE_ZONES);
	u64 bytes = 0;

	dmp_l1_lock(l1);
	bitmap_or(young, l1->freed_in[0], l1->freed_in[1], DMP_AGE_ZONES);
	bitmap_copy(l1->freed_in[1], l1->freed_in[0], DMP_AGE_ZONES);
	bitmap_zero(l1->freed_in[0], DMP_AGE_ZONES);
	if (l1->owned.count.spans && !l1->pool.settings.fixed && dmp_l1_ages(l1))
		queue_delayed_work(dmp_workqueue, &l1->expiry, DMP_AGE_PERIOD);
	dmp_l1_unlock(l1);

	for_each_clear_bitrange(first, end, young, zones)
		revoke_offsets(l1, (u64)first << shift, (u64)end << shift, &bytes);
	return bytes;
}

/* The whole pages of an idle span that [start, end), which is part of it, has a byte of. */
static u64 pages_touched(const struct dmp_span *idle, u64 start, u64 end)
{
	return dmp_whole_pages(max(idle->start, round_down(start, PAGE_SIZE)),
			       min(dmp_span_end(idle), round_up(end, PAGE_SIZE)));
}

/* Whether @idle is over keep_idle, and so short that unlocking might give up before it. */
static bool may_be_overlooked(const struct dmp_l1 *l1, const struct dmp_span *idle)
{
	return dmp_pool_idle(&l1->pool) > l1->pool.settings.keep_idle && idle->len < 2 * PAGE_SIZE;
}

/* Takes back a span that no work touches. Never fails. */
void dmp_l1_put(struct dmp_l1 *l1, struct dmp_span *span)
{
	u64 start = span->start, len = span->len, end = start + len;
	struct dmp_span *idle = dmp_spanset_add(&l1->pool.idle, span);
	u64 pages = pages_touched(idle, start, end);

	lockdep_assert_held(&l1->lock);
	l1->idle_pages += pages;
	dmp_l1_note_change(l1, start, pages ? end : start);
	if (pages && dmp_l1_ages(l1))
		mark_young(l1, start, end);
	if (likely(!dmp_pool_rejects(&l1->pool, idle, len) && !may_be_overlooked(l1, idle)))
		return;
	if (must_stop_revoking(l1))
		return;
	if (len >= l1->pool.settings.direct_from)
		revoke(l1, idle, round_down(start, PAGE_SIZE), round_up(end, PAGE_SIZE));
	else
		revoke(l1, idle, 0, U64_MAX);
}

/* With the region locked too. Returns 0, -EBUSY if they are not all clean, or -EDQUOT. */
static int get_pages(struct dmp_l1 *l1, u64 start, u64 len, enum devmempool_bound *met)
{
	struct dmp_region *region = l1->region;
	struct dmp_span *span = dmp_spanset_at(&region->pool.idle, start);

	if (!span || len > dmp_span_end(span) - start)
		return -EBUSY;
	*met = dmp_try_charge(&region->accounts, &l1->payer,
			      dmp_room(l1->pool.settings.limit, l1->charged.now),
			      region->memory.size - region->charged.now, len);
	if (*met)
		return -EDQUOT;
	add_charge(l1, len);
	dmp_pool_grow(&l1->pool, dmp_region_get_pages(region, span, start, len, l1, &l1->spares));
	dmp_spanset_add(&l1->owned, dmp_spanset_new_node(&l1->spares, start, len));
	l1->idle_pages += len;
	dmp_l1_sync_states(l1);
	trace_dmp_grow(l1->client, DEVMEMPOOL_CLIENT_STREAM, start, len);
	if (dmp_l1_ages(l1)) {
		mark_young(l1, start, start + len);
		queue_delayed_work(dmp_workqueue, &l1->expiry, DMP_AGE_PERIOD);
	}
	return 0;
}

/* Takes from the locked region the first run of @range that is not idle here, and moves past it. */
static int fill_gap(struct dmp_l1 *l1, struct dmp_range *range, enum devmempool_bound *met)
{
	const struct dmp_span *idle = dmp_spanset_from(&l1->pool.idle, range->start);
	u64 start;

	if (idle && idle->start <= range->start) {
		range->start = dmp_span_end(idle);
		idle = dmp_spanset_next(idle);
	}
	if (range->start >= range->end)
		return 0;
	start = round_down(range->start, PAGE_SIZE);
	range->start = idle ? min(idle->start, range->end) : range->end;
	return get_pages(l1, start, round_up(range->start, PAGE_SIZE) - start, met);
}

static __always_inline struct dmp_span *take(struct dmp_l1 *l1, struct dmp_span *idle, u64 start,
					     u64 len)
{
	u64 pages = pages_touched(idle, start, start + len);
	struct dmp_span *span = dmp_spanset_cut(&l1->pool.idle, idle, start, len);

	if (!span)
		return ERR_PTR(-ENOMEM);
	l1->idle_pages -= pages;
	dmp_l1_note_change(l1, start, pages ? start + len : start);
	return span;
}

/* Chooses clean pages, which may continue an idle span, and takes them. Returns whether it did. */
static bool grow(struct dmp_l1 *l1, const struct dmp_fit *fit, u64 *start)
{
	struct dmp_region *region = l1->region;
	enum devmempool_bound met;
	bool grown;

	dmp_region_lock(region);
	dmp_hints_update(&l1->hints, &region->pool, l1->pool.held.now, fit->len);
	grown = dmp_place_growth(&region->pool.idle, &l1->pool.idle, fit, start) &&
		!fill_gap(l1, &(struct dmp_range){ *start, *start + fit->len }, &met);
	dmp_region_unlock(region);
	return grown;
}

static bool borders_on_clean(struct dmp_l1 *l1, const struct dmp_span *idle)
{
	const struct dmp_spanset *clean = &l1->region->pool.idle;
	u64 end = dmp_span_end(idle);
	const struct dmp_span *run;
	bool borders;

	if (!IS_ALIGNED(idle->start, PAGE_SIZE) && !IS_ALIGNED(end, PAGE_SIZE))
		return false;
	run = dmp_spanset_at(&l1->owned, idle->start);
	if (run->start != idle->start && dmp_span_end(run) != end)
		return false;
	dmp_region_lock(l1->region);
	borders = dmp_spanset_at(clean, end) || dmp_spanset_at(clean, idle->start - 1);
	dmp_region_unlock(l1->region);
	return borders;
}

/* The best fit @idle, or one of the next few, if it does not border on clean pages; or NULL. */
static struct dmp_span *enclosed_fit(struct dmp_l1 *l1, struct dmp_span *idle,
				     const struct dmp_fit *fit)
{
	unsigned int tries = 3;

	for (; idle && tries--; idle = dmp_layers_next(&l1->pool.layers, idle))
		if (dmp_fits(idle->start, dmp_span_end(idle), fit) && !borders_on_clean(l1, idle))
			return idle;
	return NULL;
}

static bool is_within_reach(const struct dmp_span *idle, const struct dmp_fit *fit,
			    enum dmp_reach reach)
{
	if (reach == DMP_FRAGMENT)
		return !dmp_whole_pages(idle->start, dmp_span_end(idle));
	return reach != DMP_TIGHT_FIT || dmp_place_is_tight(idle, fit);
}

/**
 * dmp_l1_take() - take the best fit, for a stream
 * @l1: the pool
 * @fit: the request
 * @reach: how far to go
 *
 * Return: the span, NULL if there is none to be had, or the ERR_PTR() of -ENOMEM.
 */
struct dmp_span *dmp_l1_take(struct dmp_l1 *l1, const struct dmp_fit *fit, enum dmp_reach reach)
{
	struct dmp_range hole;
	struct dmp_span *idle = dmp_place_find(&l1->pool.idle, fit, &hole);
	u64 start;

	lockdep_assert_held(&l1->lock);
	if (reach == DMP_GROW && !l1->pool.settings.fixed && !(idle && fit->avoid)) {
		struct dmp_span *enclosed = enclosed_fit(l1, idle, fit);

		if (enclosed)
			return take(l1, enclosed, dmp_place_in(enclosed, fit), fit->len);
		if (dmp_l1_stock(l1))
			return ERR_PTR(-ENOMEM);
		if (grow(l1, fit, &start))
			return take(l1, dmp_spanset_at(&l1->pool.idle, start), start, fit->len);
	}
	if (!idle || !is_within_reach(idle, fit, reach))
		return NULL;
	return take(l1, idle, dmp_place_within(hole.start, hole.end, fit), fit->len);
}

/**
 * dmp_l1_take_at() - take a range that is idle here, or clean
 * @l1: the pool
 * @start: the range's first address
 * @len: its length
 * @met: after -EDQUOT, takes the limit that was met
 *
 * Return: the span; or the ERR_PTR() of -EBUSY if part of it is neither, -EDQUOT or -ENOMEM.
 */
struct dmp_span *dmp_l1_take_at(struct dmp_l1 *l1, u64 start, u64 len, enum devmempool_bound *met)
{
	struct dmp_range range = { start, start + len };

	lockdep_assert_held(&l1->lock);
	for (;;) {
		struct dmp_span *idle = dmp_spanset_at(&l1->pool.idle, start);
		int err;

		if (idle && range.end <= dmp_span_end(idle))
			return take(l1, idle, start, len);
		if (l1->pool.settings.fixed)
			return ERR_PTR(-EBUSY);
		if (dmp_l1_stock(l1))
			return ERR_PTR(-ENOMEM);
		dmp_region_lock(l1->region);
		err = fill_gap(l1, &range, met);
		dmp_region_unlock(l1->region);
		if (err)
			return ERR_PTR(err);
	}
}

/* Of the clean pages at @address, how many bytes to take ahead of need: fewer as they run out. */
static u64 clean_step(const struct dmp_region *region, u64 address, u64 step)
{
	const struct dmp_span *clean = dmp_spanset_at(&region->pool.idle, address);

	return clean ? round_down(min(step, clean->len / 32), PAGE_SIZE) : 0;
}

/* Widens @range by the idle spans that touch it, and then by up to @step bytes of clean pages. */
struct dmp_range dmp_l1_widen(struct dmp_l1 *l1, struct dmp_range range, u64 step)
{
	dmp_l1_lock(l1);
	dmp_spanset_extend(&l1->pool.idle, &range);
	if (step >= PAGE_SIZE && !l1->pool.settings.fixed) {
		dmp_region_lock(l1->region);
		range.start -= clean_step(l1->region, range.start - 1, step);
		range.end += clean_step(l1->region, range.end, step);
		dmp_region_unlock(l1->region);
	}
	dmp_l1_unlock(l1);
	return range;
}

/*
 * The last steps from one client to the next: revoked pages that are free of
 * pins are zeroed, and go back to the region. A worker does this in the
 * background, and so does anyone who needs the pages sooner.
 */

/*
 * Looks at the next run of @set in @range, and moves the range's start past it. A
 * pinned run moves to the pinned set; any other becomes the one that is being
 * scrubbed, and @nodes takes what giving it to the region will need.
 */
static int pick_run(struct dmp_l1 *l1, struct dmp_spanset *set, struct dmp_range *range,
		    struct dmp_spanset *nodes)
{
	struct dmp_span *span = dmp_spanset_from(set, range->start);
	bool pinned = false;
	u64 start, len;

	if (!span || span->start >= range->end) {
		range->start = range->end;
		return 0;
	}
	if (dmp_l1_stock(l1))
		return -ENOMEM;
	start = max(range->start, span->start);
	len = min(min(range->end, dmp_span_end(span)) - start, DMP_STEP_BYTES);
	if (!READ_ONCE(l1->region->unloading))
		len = dmp_memory_pin_run(&l1->region->memory, start, len, &pinned);
	range->start = start + len;
	if (pinned && set == &l1->pinned)
		return 0;
	if (len != span->len)
		dmp_spanset_move_spares(set, &l1->spares, DMP_CUT_NODES);
	span = dmp_spanset_cut(set, span, start, len);
	if (pinned) {
		dmp_spanset_add(&l1->pinned, span);
		dmp_l1_note_change(l1, start, start + len);
	} else {
		l1->scrubbing = span;
		dmp_spanset_move_spares(nodes, &l1->spares, DMP_REGION_NODES);
	}
	return 0;
}

/* Even the owner locks as a visitor: a host that is out of memory may be waiting for this step. */
static int scrub_step(struct dmp_l1 *l1, struct dmp_spanset *set, struct dmp_range *range)
{
	struct dmp_spanset nodes;
	struct dmp_span *span;
	struct dmp_range run;
	int err;

	lockdep_assert_held(&l1->scrub_lock);
	dmp_spanset_init(&nodes, NULL);
	dmp_l1_lock_as(l1, true);
	err = pick_run(l1, set, range, &nodes);
	span = l1->scrubbing;
	dmp_l1_unlock(l1);
	if (!span)
		return err;

	run = (struct dmp_range){ span->start, dmp_span_end(span) };
	if (!READ_ONCE(l1->region->unloading))
		err = dmp_memory_zero(&l1->region->memory, span->start, span->len);

	dmp_l1_lock_as(l1, true);
	dmp_spanset_move_spares(&l1->spares, &nodes, l1->spares.nr_spares + nodes.nr_spares);
	l1->scrubbing = NULL;
	if (err) {
		dmp_spanset_add(&l1->revoked, span);
		dmp_l1_note_change(l1, run.start, run.end);
		dmp_l1_kick(l1);
	} else {
		l1->zeroed += span->len;
		put_pages(l1, span);
	}
	dmp_l1_unlock(l1);
	return err;
}

static int scrub_set(struct dmp_l1 *l1, struct dmp_spanset *set, u64 start, u64 end)
{
	struct dmp_range range = { start, end };
	int err = 0;

	while (!err && range.start < range.end) {
		if (fatal_signal_pending(current) || rt_mutex_lock_killable(&l1->scrub_lock))
			return -EINTR;
		err = scrub_step(l1, set, &range);
		rt_mutex_unlock(&l1->scrub_lock);
		if (err == -ENOMEM)
			err = dmp_l1_restock(l1);
		cond_resched();
	}
	return err;
}

/**
 * dmp_l1_scrub() - scrub the revoked pages of a range; call with no lock held
 * @l1: their owner
 * @start: the range's first address, page-aligned
 * @end: its end, page-aligned or U64_MAX
 *
 * Also waits for a step that someone else has begun.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_l1_scrub(struct dmp_l1 *l1, u64 start, u64 end)
{
	if (!dmp_memory_can(&l1->region->memory, DEVMEMPOOL_CAP_CPU))
		return 0;
	return scrub_set(l1, &l1->revoked, start, end);
}

/* Likewise for the pages whose pins have ended. Nothing tells of that, so we look. */
int dmp_l1_scrub_pinned(struct dmp_l1 *l1)
{
	u64 before = dmp_peek(l1->pinned.count.bytes), gain;
	int err;

	if (!before)
		return 0;
	err = scrub_set(l1, &l1->pinned, 0, U64_MAX);
	gain = dmp_room(before, dmp_peek(l1->pinned.count.bytes));
	if (gain) {
		dmp_waiters_wake_own(&l1->region->waiters, l1->client, &l1->payer);
		dmp_l1_sync(l1, true, gain);
	}
	return err;
}

static bool find_gap(const struct dmp_spanset *mmap_ranges, u64 *start, u64 len)
{
	const struct dmp_span *next = dmp_spanset_from(mmap_ranges, *start);

	for (; next && next->start < *start + len; next = dmp_spanset_next(next)) {
		*start = dmp_span_end(next);
		cond_resched();
	}
	/* mmap() wants the number of the page after the last to fit in a long too. */
	return len <= DMP_MMAP_RANGES_END - *start && PFN_DOWN(*start + len) <= ULONG_MAX;
}

static struct dmp_span *place_mmap_range(struct dmp_l1 *l1, struct dmp_extents *extents, u64 len)
{
	/* Offsets go round, so that a stale mapping keeps giving SIGBUS for as long as it can. */
	u64 start = max(l1->next_offset, DMP_MMAP_RANGES_START);
	struct dmp_span *mmap_range;

	if (!find_gap(&l1->mmap_ranges, &start, len)) {
		start = DMP_MMAP_RANGES_START;
		if (!find_gap(&l1->mmap_ranges, &start, len))
			return ERR_PTR(-EMFILE);
	}
	mmap_range = dmp_spanset_new_node(&l1->mmap_ranges, start, len);
	if (!mmap_range)
		return ERR_PTR(-ENOMEM);
	mmap_range->owner = extents;
	dmp_spanset_insert(&l1->mmap_ranges, mmap_range);
	l1->next_offset = start + len;
	return mmap_range;
}

/**
 * dmp_mmap_range_create() - give a block a range of file offsets
 * @l1: its client's L1, not locked
 * @extents: whole pages; from now on they change only under the client's lock
 * @len: the length of the range
 *
 * Return: the range, or an ERR_PTR().
 */
struct dmp_span *dmp_mmap_range_create(struct dmp_l1 *l1, struct dmp_extents *extents, u64 len)
{
	struct dmp_span *mmap_range;

	if (len > DMP_MAX_RESERVE)
		return ERR_PTR(-EMFILE);
	dmp_l1_lock(l1);
	mmap_range = place_mmap_range(l1, extents, len);
	dmp_l1_unlock(l1);
	return mmap_range;
}

void dmp_mmap_range_destroy(struct dmp_l1 *l1, struct dmp_span *mmap_range)
{
	dmp_l1_lock(l1);
	dmp_spanset_remove(&l1->mmap_ranges, mmap_range);
	dmp_l1_unmap(l1, mmap_range->start, mmap_range->len);
	dmp_spanset_keep_node(&l1->mmap_ranges, mmap_range);
	dmp_l1_unlock(l1);
}

/**
 * dmp_l1_resolve() - find what a client may see at a file offset
 * @l1: its L1, locked until the pages are mapped
 * @offset: a page-aligned offset in the region or in an mmap range
 * @address: takes the device address
 *
 * Return: how many bytes from there it may see; 0 for none.
 */
u64 dmp_l1_resolve(struct dmp_l1 *l1, u64 offset, u64 *address)
{
	const struct dmp_extent *extent;
	const struct dmp_span *span;

	lockdep_assert_held(&l1->lock);
	if (offset < l1->region->memory.size) {
		*address = dmp_memory_address(&l1->region->memory, offset);
		span = dmp_spanset_at(&l1->owned, *address);
		return span ? dmp_span_end(span) - *address : 0;
	}
	span = dmp_spanset_at(&l1->mmap_ranges, offset);
	extent = span ? dmp_extents_find(span->owner, offset - span->start) : NULL;
	if (!extent)
		return 0;
	*address = extent->span->start + (offset - span->start - extent->skip);
	return dmp_span_end(extent->span) - *address;
}
