// SPDX-License-Identifier: GPL-2.0
/* Growing L1 from the region, lending from it, and revoking its idle pages. */
#include <linux/mm.h>
#include <linux/sched/signal.h>

#include <devmempool/l1.h>
#include <devmempool/limits.h>
#include <devmempool/trace.h>
#include <devmempool/work.h>

/* Applying keep_idle must not walk every hole each time. */
#define UNLOCK_PATIENCE	16

/* Makes an empty L1. Its account is set when the client enters the region. */
void dmp_l1_init(struct dmp_l1 *l1, struct dmp_region *region, u64 client, work_func_t work)
{
	const struct devmempool_extent *segment = region->memory.segments;

	while (segment->length != region->memory.largest_segment)
		segment++;
	dmp_site_init(&l1->site, segment->address, segment->address + segment->length,
		      region->memory.size);
	l1->region = region;
	l1->client = client;
	INIT_DELAYED_WORK(&l1->work, work);
	mutex_init(&l1->scrub_lock);
	mutex_init(&l1->lock);
	dmp_spanset_init(&l1->holdings, NULL);
	dmp_spanset_init(&l1->fixtures, NULL);
	dmp_spanset_init(&l1->revoked, NULL);
	dmp_spanset_init(&l1->pinned, NULL);
	dmp_spanset_init(&l1->windows, NULL);
	dmp_pool_init(&l1->pool, max_t(u64, DMP_DEFAULT_UNIT, region->min_unit));
}

void dmp_l1_fini(struct dmp_l1 *l1)
{
	cancel_delayed_work_sync(&l1->work);
	dmp_spanset_clear(&l1->holdings);
	dmp_spanset_clear(&l1->fixtures);
	dmp_spanset_clear(&l1->revoked);
	dmp_spanset_clear(&l1->pinned);
	dmp_spanset_clear(&l1->windows);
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
void dmp_l1_give_back(struct dmp_l1 *l1, struct dmp_span *span)
{
	lockdep_assert_held(&l1->lock);
	l1->charged.now -= span->len;
	dmp_region_take_back(l1->region, l1->account, span);
}

/* Revokes the whole pages that lie both in @idle and in [start, end). */
static int revoke(struct dmp_l1 *l1, struct dmp_span *idle, u64 start, u64 end)
{
	struct dmp_memory *memory = &l1->region->memory;
	struct dmp_span *held, *span;

	start = round_up(max(start, idle->start), PAGE_SIZE);
	end = round_down(min(end, dmp_span_end(idle)), PAGE_SIZE);
	if (start >= end || l1->aside || l1->pool.settings.fixed)
		return 0;
	held = dmp_spanset_at(&l1->holdings, start);
	if (held->len != end - start && dmp_spanset_reserve(&l1->holdings, DMP_CUT_NODES))
		return -ENOMEM;
	span = dmp_pool_recycle(&l1->pool, idle, start, end - start);
	if (!span)
		return -ENOMEM;
	dmp_spanset_keep_node(&l1->holdings, dmp_spanset_cut(&l1->holdings, held, start, span->len));
	trace_dmp_recycle(l1->client, DEVMEMPOOL_CLIENT_STREAM, start, span->len);
	if (!dmp_memory_can(memory, DEVMEMPOOL_CAP_CPU)) {
		dmp_l1_give_back(l1, span);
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
static int take_breath(const struct dmp_l1 *l1)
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

		err = revoke(l1, idle, start, end) ?: take_breath(l1);
		start = next;
	}
	return err;
}

/* Gives up after @patience spans that are long enough for a page, but straddle two. */
static int revoke_longest(struct dmp_l1 *l1, u64 keep, u64 patience)
{
	struct dmp_span *idle = dmp_layers_largest(&l1->pool.layers), *next;
	u64 surplus;
	int err = 0;

	lockdep_assert_held(&l1->lock);
	if (l1->aside || l1->pool.settings.fixed)
		return 0;
	for (; !err && patience && idle && idle->len >= PAGE_SIZE; idle = next) {
		u64 end = round_down(dmp_span_end(idle), PAGE_SIZE);

		surplus = round_up(dmp_pool_surplus(&l1->pool, keep), PAGE_SIZE);
		if (!surplus)
			break;
		next = dmp_layers_prev(&l1->pool.layers, idle);
		patience -= end - idle->start < PAGE_SIZE;
		err = revoke(l1, idle, dmp_room(end, surplus), end) ?: take_breath(l1);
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
void dmp_l1_unlock(struct dmp_l1 *l1)
{
	if (unlikely(dmp_pool_idle(&l1->pool) > l1->pool.settings.keep_idle))
		revoke_longest(l1, l1->pool.settings.keep_idle, UNLOCK_PATIENCE);
	mutex_unlock(&l1->lock);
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

/* Brings the nodes along: a cgroup at its limit must not stall with the region locked. */
static int lock_region(struct dmp_l1 *l1)
{
	struct dmp_spanset *idle = &l1->region->pool.idle;

	if (dmp_spanset_reserve(&l1->holdings, DMP_CUT_NODES + 1))
		return -ENOMEM;
	mutex_lock(&l1->region->lock);
	while (idle->nr_spares < DMP_CUT_NODES)
		dmp_spanset_keep_node(idle, dmp_spanset_new_node(&l1->holdings, 0, 0));
	return 0;
}

static int take_pages(struct dmp_l1 *l1, u64 start, u64 len)
{
	struct dmp_span *span;

	if (len > dmp_room(l1->pool.settings.limit, l1->charged.now))
		return -EDQUOT;
	if (dmp_spanset_reserve(&l1->holdings, 1))
		return -ENOMEM;
	span = dmp_region_lend(l1->region, l1->account, start, len);
	if (IS_ERR(span))
		return PTR_ERR(span);
	dmp_spanset_add(&l1->holdings, dmp_spanset_new_node(&l1->holdings, start, len));
	dmp_pool_grow(&l1->pool, span);
	dmp_gauge_add(&l1->charged, len);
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

static struct dmp_span *lend(struct dmp_l1 *l1, struct dmp_span *idle, u64 start, u64 len)
{
	return dmp_spanset_cut(&l1->pool.idle, idle, start, len) ?: ERR_PTR(-ENOMEM);
}

/**
 * dmp_l1_take() - lend the best fit
 * @l1: the pool
 * @shape: the request
 * @reach: how far to go
 *
 * Return: the span, or an ERR_PTR() as from dmp_region_lend().
 */
struct dmp_span *dmp_l1_take(struct dmp_l1 *l1, const struct dmp_shape *shape, enum dmp_reach reach)
{
	struct dmp_span *idle = reach == DMP_TIGHT_FIT ? dmp_place_cached(&l1->pool.idle, shape) :
							 dmp_place_best(&l1->pool.idle, shape);
	struct dmp_region *region = l1->region;
	int err = -ESTALE;
	u64 start;

	lockdep_assert_held(&l1->lock);
	if (idle)
		return lend(l1, idle, dmp_place_in(idle, shape), shape->len);
	if (reach != DMP_GROW || l1->pool.settings.fixed)
		return ERR_PTR(-ESTALE);
	if (lock_region(l1))
		return ERR_PTR(-ENOMEM);
	dmp_site_review(&l1->site, &region->pool.idle, l1->pool.held.now, shape->len);
	if (dmp_place_growth(&region->pool.idle, &l1->pool.idle, shape, &start))
		err = cover(l1, start, start + shape->len);
	mutex_unlock(&region->lock);
	if (err)
		return ERR_PTR(err);
	return lend(l1, dmp_spanset_at(&l1->pool.idle, start), start, shape->len);
}

/* Like dmp_l1_take(), for one range that is idle here or in the region. */
struct dmp_span *dmp_l1_take_at(struct dmp_l1 *l1, u64 start, u64 len)
{
	struct dmp_span *idle = dmp_spanset_at(&l1->pool.idle, start);
	int err;

	lockdep_assert_held(&l1->lock);
	if (idle && len <= dmp_span_end(idle) - start)
		return lend(l1, idle, start, len);
	if (l1->pool.settings.fixed)
		return ERR_PTR(-ESTALE);
	if (lock_region(l1))
		return ERR_PTR(-ENOMEM);
	err = cover(l1, start, start + len);
	mutex_unlock(&l1->region->lock);
	return err ? ERR_PTR(err) : lend(l1, dmp_spanset_at(&l1->pool.idle, start), start, len);
}
