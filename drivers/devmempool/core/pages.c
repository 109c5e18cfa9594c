// SPDX-License-Identifier: GPL-2.0
/* A client's pages: getting them from the region, mapping, revoking and scrubbing them. */
#include <linux/mm.h>
#include <linux/sched/signal.h>

#include "compat.h"
#include "core/cache.h"

/* Applying keep_idle must not walk every hole each time. */
#define TRIM_MAX_SCAN	16

/* Makes an empty L1. Its account is set when the client enters the region. */
void dmp_l1_init(struct dmp_l1 *l1, struct dmp_region *region, u64 client, work_func_t work)
{
	const struct devmempool_extent *segment = region->memory.segments;

	while (segment->length != region->memory.largest_segment)
		segment++;
	dmp_hints_init(&l1->hints, segment->address, segment->address + segment->length,
		       region->memory.size);
	l1->region = region;
	l1->client = client;
	INIT_DELAYED_WORK(&l1->work, work);
	mutex_init(&l1->scrub_lock);
	mutex_init(&l1->lock);
	dmp_spanset_init(&l1->owned, NULL);
	dmp_spanset_init(&l1->fixed_ranges, NULL);
	dmp_spanset_init(&l1->revoked, NULL);
	dmp_spanset_init(&l1->pinned, NULL);
	dmp_spanset_init(&l1->mmap_ranges, NULL);
	dmp_pool_init(&l1->pool, max_t(u64, DMP_DEFAULT_UNIT, region->min_unit));
}

void dmp_l1_fini(struct dmp_l1 *l1)
{
	cancel_delayed_work_sync(&l1->work);
	WARN_ON_ONCE(l1->charged.now || l1->pool.held.now || l1->owned.count.spans ||
		     l1->revoked.count.spans || l1->pinned.count.spans ||
		     l1->fixed_ranges.count.spans || l1->mmap_ranges.count.spans);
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

/* Clears a range of file offsets in every process. Faults need the lock, so none refills it. */
void dmp_l1_unmap(struct dmp_l1 *l1, u64 offset, u64 len)
{
	lockdep_assert_held(&l1->lock);
	/* By page, since on many 32-bit kernels unmap_mapping_range() cuts its offset to a long. */
	if (l1->mapping && len)
		unmap_mapping_pages(l1->mapping, PFN_DOWN(offset), PFN_UP(len), true);
}

/* Hands the region a span that is in none of the sets, and that anyone may have. */
static void dmp_l1_put_pages(struct dmp_l1 *l1, struct dmp_span *span)
{
	lockdep_assert_held(&l1->lock);
	l1->charged.now -= span->len;
	dmp_region_put_pages(l1->region, l1->account, span);
}

/* Revokes the whole pages that lie both in @idle and in [start, end). */
static int revoke(struct dmp_l1 *l1, struct dmp_span *idle, u64 start, u64 end)
{
	struct dmp_memory *memory = &l1->region->memory;
	struct dmp_span *held, *span;

	start = round_up(max(start, idle->start), PAGE_SIZE);
	end = round_down(min(end, dmp_span_end(idle)), PAGE_SIZE);
	if (start >= end || l1->quarantine || l1->pool.settings.fixed)
		return 0;
	held = dmp_spanset_at(&l1->owned, start);
	if (held->len != end - start && dmp_spanset_reserve(&l1->owned, DMP_CUT_NODES))
		return -ENOMEM;
	span = dmp_pool_recycle(&l1->pool, idle, start, end - start);
	if (!span)
		return -ENOMEM;
	dmp_spanset_keep_node(&l1->owned, dmp_spanset_cut(&l1->owned, held, start, span->len));
	trace_dmp_recycle(l1->client, DEVMEMPOOL_CLIENT_STREAM, start, span->len);
	if (!dmp_memory_can(memory, DEVMEMPOOL_CAP_CPU)) {
		dmp_l1_put_pages(l1, span);
		return 0;
	}
	dmp_l1_unmap(l1, dmp_memory_offset(memory, start), span->len);
	dmp_spanset_add(&l1->revoked, span);
	dmp_l1_kick(l1);
	return 0;
}

/* A revocation visits all the client's mappings, which may be thousands. */
static bool must_stop_revoking(const struct dmp_l1 *l1)
{
	return l1->mapping && fatal_signal_pending(current);
}

/* Between two revocations. */
static int resched_killable(const struct dmp_l1 *l1)
{
	cond_resched();
	return must_stop_revoking(l1) ? -EINTR : 0;
}

/* Revokes the idle whole pages of [start, end). Returns 0, -ENOMEM, or -EINTR if killed. */
int dmp_l1_revoke_range(struct dmp_l1 *l1, u64 start, u64 end)
{
	struct dmp_span *idle;
	int err = 0;

	lockdep_assert_held(&l1->lock);
	while (!err && (idle = dmp_spanset_from(&l1->pool.idle, start)) && idle->start < end) {
		u64 next = dmp_span_end(idle);

		err = revoke(l1, idle, start, end) ?: resched_killable(l1);
		start = next;
	}
	return err;
}

/* Gives up after @max_scan spans that are long enough for a page, but straddle two. */
static int revoke_longest(struct dmp_l1 *l1, u64 keep, u64 max_scan)
{
	struct dmp_span *idle = dmp_layers_largest(&l1->pool.layers), *next;
	u64 surplus;
	int err = 0;

	lockdep_assert_held(&l1->lock);
	if (l1->quarantine || l1->pool.settings.fixed)
		return 0;
	for (; !err && max_scan && idle && idle->len >= PAGE_SIZE; idle = next) {
		u64 end = round_down(dmp_span_end(idle), PAGE_SIZE);

		surplus = round_up(dmp_pool_surplus(&l1->pool, keep), PAGE_SIZE);
		if (!surplus)
			break;
		next = dmp_layers_prev(&l1->pool.layers, idle);
		max_scan -= end - idle->start < PAGE_SIZE;
		err = revoke(l1, idle, dmp_room(end, surplus), end) ?: resched_killable(l1);
	}
	return err;
}

/* Revokes pages, from the longest spans first, until @keep idle bytes or no whole page is left. */
int dmp_l1_revoke_down_to(struct dmp_l1 *l1, u64 keep)
{
	lockdep_assert_held(&l1->lock);
	return revoke_longest(l1, keep, U64_MAX);
}

/* Unlocks, after applying keep_idle. If that finds no memory for a node, the pages stay. */
void dmp_l1_trim_unlock(struct dmp_l1 *l1)
{
	if (unlikely(dmp_pool_idle(&l1->pool) > l1->pool.settings.keep_idle))
		revoke_longest(l1, l1->pool.settings.keep_idle, TRIM_MAX_SCAN);
	dmp_l1_unlock(l1);
}

/* Whether @idle is over keep_idle, and so short that unlocking might give up before it. */
static bool may_be_overlooked(const struct dmp_l1 *l1, const struct dmp_span *idle)
{
	return dmp_pool_idle(&l1->pool) > l1->pool.settings.keep_idle && idle->len < 2 * PAGE_SIZE;
}

/* Takes back a span that no work touches. Never fails. */
void dmp_l1_put(struct dmp_l1 *l1, struct dmp_span *span)
{
	u64 start = span->start, len = span->len;
	struct dmp_span *idle = dmp_spanset_add(&l1->pool.idle, span);

	lockdep_assert_held(&l1->lock);
	if (likely(!dmp_pool_rejects(&l1->pool, idle, len) && !may_be_overlooked(l1, idle)))
		return;
	if (must_stop_revoking(l1))
		return;
	if (len >= l1->pool.settings.direct_from)
		revoke(l1, idle, round_down(start, PAGE_SIZE), round_up(start + len, PAGE_SIZE));
	else
		revoke(l1, idle, 0, U64_MAX);
}

/* Allocates nodes first: a caller whose cgroup is at its limit would stall with the lock held. */
static int lock_region(struct dmp_l1 *l1)
{
	struct dmp_spanset *idle = &l1->region->pool.idle;

	if (dmp_spanset_reserve(&l1->owned, DMP_CUT_NODES + 1))
		return -ENOMEM;
	dmp_region_lock(l1->region);
	while (idle->nr_spares < DMP_CUT_NODES)
		dmp_spanset_keep_node(idle, dmp_spanset_new_node(&l1->owned, 0, 0));
	return 0;
}

static int take_pages(struct dmp_l1 *l1, u64 start, u64 len)
{
	struct dmp_span *span;

	if (len > dmp_room(l1->pool.settings.limit, l1->charged.now))
		return -EDQUOT;
	if (dmp_spanset_reserve(&l1->owned, 1))
		return -ENOMEM;
	span = dmp_region_get_pages(l1->region, l1->account, start, len);
	if (IS_ERR(span))
		return PTR_ERR(span);
	dmp_spanset_add(&l1->owned, dmp_spanset_new_node(&l1->owned, start, len));
	dmp_pool_grow(&l1->pool, span);
	dmp_watermark_add(&l1->charged, len);
	trace_dmp_grow(l1->client, DEVMEMPOOL_CLIENT_STREAM, start, len);
	return 0;
}

/* Makes [start, end) idle here, by taking from the locked region the pages that it lacks. */
static int cover(struct dmp_l1 *l1, u64 start, u64 end)
{
	int err = 0;

	while (!err && start < end) {
		const struct dmp_span *idle = dmp_spanset_from(&l1->pool.idle, start);
		u64 next = idle ? min(idle->start, end) : end;

		if (next <= start) {
			start = dmp_span_end(idle);
			continue;
		}
		start = round_down(start, PAGE_SIZE);
		err = take_pages(l1, start, round_up(next, PAGE_SIZE) - start);
		start = next;
	}
	return err;
}

static struct dmp_span *get_span(struct dmp_l1 *l1, struct dmp_span *idle, u64 start, u64 len)
{
	return dmp_spanset_cut(&l1->pool.idle, idle, start, len) ?: ERR_PTR(-ENOMEM);
}

/**
 * dmp_l1_take() - take the best fit, for a stream
 * @l1: the pool
 * @fit: the request
 * @reach: how far to go
 *
 * Return: the span, or an ERR_PTR() as from dmp_region_get_pages().
 */
struct dmp_span *dmp_l1_take(struct dmp_l1 *l1, const struct dmp_fit *fit, enum dmp_reach reach)
{
	struct dmp_span *idle = reach == DMP_TIGHT_FIT ? dmp_place_cached(&l1->pool.idle, fit) :
							 dmp_place_best(&l1->pool.idle, fit);
	struct dmp_region *region = l1->region;
	int err = -ESTALE;
	u64 start;

	lockdep_assert_held(&l1->lock);
	if (idle)
		return get_span(l1, idle, dmp_place_in(idle, fit), fit->len);
	if (reach != DMP_GROW || l1->pool.settings.fixed)
		return ERR_PTR(-ESTALE);
	if (lock_region(l1))
		return ERR_PTR(-ENOMEM);
	dmp_hints_update(&l1->hints, &region->pool.idle, l1->pool.held.now, fit->len);
	if (dmp_place_growth(&region->pool.idle, &l1->pool.idle, fit, &start))
		err = cover(l1, start, start + fit->len);
	dmp_region_unlock(region);
	if (err)
		return ERR_PTR(err);
	return get_span(l1, dmp_spanset_at(&l1->pool.idle, start), start, fit->len);
}

/* Like dmp_l1_take(), for one range that is idle here or in the region. */
struct dmp_span *dmp_l1_take_at(struct dmp_l1 *l1, u64 start, u64 len)
{
	struct dmp_span *idle = dmp_spanset_at(&l1->pool.idle, start);
	int err;

	lockdep_assert_held(&l1->lock);
	if (idle && len <= dmp_span_end(idle) - start)
		return get_span(l1, idle, start, len);
	if (l1->pool.settings.fixed)
		return ERR_PTR(-ESTALE);
	if (lock_region(l1))
		return ERR_PTR(-ENOMEM);
	err = cover(l1, start, start + len);
	dmp_region_unlock(l1->region);
	return err ? ERR_PTR(err) : get_span(l1, dmp_spanset_at(&l1->pool.idle, start), start, len);
}

/*
 * The last steps from one client to the next: revoked pages that are free of
 * pins are zeroed, and go back to the region. A worker does this in the
 * background, and so does anyone who needs the pages sooner.
 */

/*
 * Looks at the next run of @set in [*at, end), and moves *at past it. A pinned
 * run moves to the pinned set; any other becomes the one that is being scrubbed.
 */
static int pick_run(struct dmp_l1 *l1, struct dmp_spanset *set, u64 *at, u64 end)
{
	struct dmp_span *span = dmp_spanset_from(set, *at);
	bool pinned = false;
	u64 start, len;

	if (!span || span->start >= end) {
		*at = end;
		return 0;
	}
	start = max(*at, span->start);
	len = min(min(end, dmp_span_end(span)) - start, DMP_STEP_BYTES);
	if (!READ_ONCE(l1->region->unloading))
		len = dmp_memory_pin_run(&l1->region->memory, start, len, &pinned);
	*at = start + len;
	if (pinned && set == &l1->pinned)
		return 0;
	span = dmp_spanset_cut(set, span, start, len);
	if (!span)
		return -ENOMEM;
	if (pinned)
		dmp_spanset_add(&l1->pinned, span);
	else
		l1->scrubbing = span;
	return 0;
}

static int scrub_step(struct dmp_l1 *l1, struct dmp_spanset *set, u64 *at, u64 end)
{
	struct dmp_span *span;
	u64 len;
	int err;

	lockdep_assert_held(&l1->scrub_lock);
	dmp_l1_lock(l1);
	err = pick_run(l1, set, at, end);
	span = l1->scrubbing;
	dmp_l1_unlock(l1);
	if (!span)
		return err;

	len = span->len;
	if (!READ_ONCE(l1->region->unloading))
		err = dmp_memory_zero(&l1->region->memory, span->start, len);

	dmp_l1_lock(l1);
	l1->scrubbing = NULL;
	if (err) {
		dmp_spanset_add(&l1->revoked, span);
		dmp_l1_kick(l1);
	} else {
		l1->zeroed += len;
		dmp_l1_put_pages(l1, span);
	}
	dmp_l1_unlock(l1);
	/* No scan counts pinned pages. */
	if (set == &l1->pinned)
		dmp_waiters_notify(&l1->region->waiters, len);
	return err;
}

static int scrub_set(struct dmp_l1 *l1, struct dmp_spanset *set, u64 start, u64 end)
{
	int err = 0;

	while (!err && start < end) {
		if (fatal_signal_pending(current) || mutex_lock_killable(&l1->scrub_lock))
			return -EINTR;
		err = scrub_step(l1, set, &start, end);
		mutex_unlock(&l1->scrub_lock);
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
	return scrub_set(l1, &l1->revoked, start, end);
}

/* Likewise for the pages whose pins have ended. Nothing tells of that, so we look. */
int dmp_l1_scrub_pinned(struct dmp_l1 *l1)
{
	if (RB_EMPTY_ROOT(&l1->pinned.by_start))
		return 0;
	return scrub_set(l1, &l1->pinned, 0, U64_MAX);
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
