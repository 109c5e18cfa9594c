// SPDX-License-Identifier: GPL-2.0
/* A client's L1: locking and counting it, and moving memory between it, its streams and the map. */
#include <trace/events/devmempool.h>

#include "region/l1.h"

/* The part of the region, as a shift of its size, that may be in use while it is roomy. */
#define ROOMY_SHIFT		3
/* How often a hole may change between L1's spans and others before we stop following it. */
#define HOLE_TURNS		8
/* A region stays crowded until this many times its size has been asked for. */
#define CROWDED_FOR		2
#define FEW_SPANS		24

/* Makes an empty L1. Its payer is set when the client enters the region. */
void dmp_l1_init(struct dmp_l1 *l1, struct dmp_region *region, u64 client, work_func_t work,
		 work_func_t expiry)
{
	l1->region = region;
	l1->client = client;
	l1->hints.centre = region->arena.start + dmp_range_len(region->arena) / 2;
	l1->hints.middle = DMP_NO_MIDDLE;
	l1->hints.shared = U64_MAX;
	INIT_DELAYED_WORK(&l1->work, work);
	INIT_DELAYED_WORK(&l1->expiry, expiry);
	rt_mutex_init(&l1->scrub_lock);
	rt_mutex_init(&l1->fixed_lock);
	rt_mutex_init(&l1->mapping.lock);
	dmp_spanset_init(&l1->mapping.ranges, NULL);
	dmp_pool_init(&l1->pool, max_t(u64, DMP_DEFAULT_UNIT, region->min_unit));
	l1->pool.idle.spares = &region->map.spare_spans;
	dmp_spanset_init(&l1->withheld, NULL);
	l1->withheld.spares = &region->map.spare_spans;
}

/* Its work has been cancelled. */
void dmp_l1_fini(struct dmp_l1 *l1)
{
	WARN_ON_ONCE(dmp_owner_bytes(&l1->owner) || l1->owner.ceded || l1->idle_pages ||
		     memchr_inv(l1->share.bytes, 0, sizeof(l1->share.bytes)) ||
		     l1->mapping.ranges.count.spans || l1->withheld.count.spans);
	dmp_spanset_clear(&l1->mapping.ranges);
	dmp_pool_fini(&l1->pool);
}

/* Locks it as it is now. A client is fixed at most once, and unfixed only at its end. */
static int lock(struct dmp_l1 *l1, bool stocked)
{
	for (;;) {
		if (dmp_l1_is_fixed(l1)) {
			rt_mutex_lock(&l1->fixed_lock);
			if (l1->pool.settings.fixed)
				return 0;
			rt_mutex_unlock(&l1->fixed_lock);
		}
		if (!stocked)
			dmp_region_lock(l1->region);
		else if (dmp_region_lock_stocked(l1->region))
			return -ENOMEM;
		if (likely(!l1->pool.settings.fixed))
			return 0;
		dmp_region_unlock(l1->region);
	}
}

void dmp_l1_lock(struct dmp_l1 *l1)
{
	lock(l1, false);
}

/* Locks it with the spare nodes for one change; or gives -ENOMEM. Not under another's lock. */
int dmp_l1_lock_stocked(struct dmp_l1 *l1)
{
	return lock(l1, true);
}

static void assert_locked(const struct dmp_l1 *l1)
{
	lockdep_assert_held(l1->pool.settings.fixed ? &l1->fixed_lock : &l1->region->lock);
}

static void count_pools(const struct dmp_l1 *l1, u64 *bytes)
{
	memcpy(bytes, l1->in_streams, sizeof(l1->in_streams));
	bytes[l1->pool.settings.fixed ? DEVMEMPOOL_STATE_FIXED : DEVMEMPOOL_STATE_CACHED] +=
		dmp_pool_idle(&l1->pool);
}

static bool is_charged_less(struct rb_node *a, const struct rb_node *b)
{
	return rb_entry(a, struct dmp_share, by_charge)->charged.now <
	       rb_entry(b, struct dmp_share, by_charge)->charged.now;
}

static bool is_alone(const struct dmp_l1 *l1)
{
	return l1->region->map.runs.count.bytes == l1->share.charged.now;
}

/* Two clients have an end each, and need not share one best fit. The tree is balanced. */
static bool has_three_holders(const struct dmp_region *region)
{
	const struct rb_node *top = region->holders.rb_node;

	return top && top->rb_left && top->rb_right;
}

static void hint_at_holes(struct dmp_l1 *l1);

/* Tells a client that others have just left the region to it. */
static void hint_at_solitude(struct dmp_region *region)
{
	struct rb_node *node = region->holders.rb_node;
	struct dmp_l1 *l1 = rb_entry_safe(node, struct dmp_l1, share.by_charge);

	if (!node || node->rb_left || node->rb_right || dmp_l1_is_fixed(l1))
		return;
	hint_at_holes(l1);
	WRITE_ONCE(l1->hints.large, region->map.present >> DMP_LARGE_SHIFT);
}

static void count_charge(struct dmp_l1 *l1)
{
	u64 charged = dmp_owner_bytes(&l1->owner), in_use;
	struct dmp_region *region = l1->region;
	struct dmp_share *share = &l1->share;

	if (charged != share->charged.now) {
		if (share->charged.now)
			rb_erase(&share->by_charge, &region->holders);
		dmp_watermark_add(&share->charged, charged - share->charged.now);
		if (charged) {
			rb_add(&share->by_charge, &region->holders, is_charged_less);
		} else {
			region->demand -= share->demand;
			share->demand = 0;
			if (!has_three_holders(region))
				region->crowded_for = 0;
			hint_at_solitude(region);
		}
		region->peak_charged = max(region->peak_charged, region->map.runs.count.bytes);
	}
	in_use = charged - l1->idle_pages - l1->owner.count[DMP_RUN_REVOKED].bytes;
	if (!(share->bytes[DEVMEMPOOL_STATE_PENDING] | share->bytes[DEVMEMPOOL_STATE_ASIDE] |
	      share->in_pools[DEVMEMPOOL_STATE_CACHED]))
		share->due = 0;
	dmp_payer_set(&l1->payer, DMP_IN_USE, in_use);
	dmp_payer_set(&l1->payer, DMP_CHARGED, charged);
	dmp_payer_set(&l1->payer, DMP_IN_USE_LATER, dmp_room(in_use, share->due));
}

/*
 * Follows every change to a client's runs, pool or streams' sums, before the region is unlocked.
 * All figures of states and charges come from here, and waiters hear here of what is newly idle.
 */
void dmp_l1_recount(struct dmp_l1 *l1)
{
	struct dmp_region *region = l1->region;
	struct dmp_share *share = &l1->share;
	u64 bytes[DMP_STATES] = {}, gain = l1->gain;
	unsigned int state;

	lockdep_assert_held(&region->lock);
	if (!l1->pool.settings.fixed)
		count_pools(l1, share->in_pools);
	for (state = 0; state < DMP_STATES; state++)
		bytes[l1->quarantine ?: state] += share->in_pools[state];
	bytes[DEVMEMPOOL_STATE_SCRUBBING] = l1->owner.count[DMP_RUN_REVOKED].bytes;
	bytes[DEVMEMPOOL_STATE_PINNED] = l1->owner.count[DMP_RUN_PINNED].bytes;
	for (state = 0; state < DMP_STATES; state++) {
		region->bytes[state] += bytes[state] - share->bytes[state];
		share->bytes[state] = bytes[state];
	}
	count_charge(l1);
	l1->gain = 0;
	if (unlikely(READ_ONCE(region->waiters.sleepers)) && gain)
		dmp_waiters_offer(region, &l1->payer, gain);
}

/* Does that for a fixed client, which never takes the region's lock for it. No lock is held. */
void dmp_l1_count(struct dmp_l1 *l1)
{
	u64 bytes[DMP_STATES];

	if (!dmp_l1_is_fixed(l1))
		return;
	dmp_l1_lock(l1);
	count_pools(l1, bytes);
	dmp_l1_unlock(l1);
	dmp_region_lock(l1->region);
	memcpy(l1->share.in_pools, bytes, sizeof(bytes));
	dmp_l1_recount(l1);
	dmp_region_unlock(l1->region);
}

/* Extends @range over the idle bytes of @l1 and the @pages that touch it. Either may be NULL. */
struct dmp_range dmp_l1_hole(const struct dmp_l1 *l1, const struct dmp_spanset *pages,
			     struct dmp_range range)
{
	unsigned int turns = HOLE_TURNS;

	do {
		if (pages)
			dmp_spanset_extend(pages, &range);
	} while (l1 && dmp_spanset_extend(&l1->pool.idle, &range) && pages && --turns);
	return range;
}

static struct dmp_range middle_of(const struct dmp_l1 *l1, const struct dmp_spanset *pages)
{
	u64 address = l1->region->map.middle;

	return dmp_l1_hole(l1, pages, (struct dmp_range){ address, address });
}

/* The part of the middle that no stream has. */
struct dmp_range dmp_l1_middle(const struct dmp_l1 *l1)
{
	return l1->pool.settings.fixed ? DMP_NO_MIDDLE : middle_of(l1, &l1->region->map.index);
}

/* All the client's streams read the hints, so their cache line is written only for a change. */
#define set_hint(hint, value) do {			\
	typeof(hint) value_ = (value);			\
							\
	if ((hint) != value_)				\
		WRITE_ONCE(hint, value_);		\
} while (0)

static u64 len_at(const struct dmp_spanset *set, u64 address)
{
	const struct dmp_span *span = dmp_spanset_at(set, address);

	return span ? span->len : 0;
}

/* Whether so little of the region would be in use, with @len more, that packing does not matter. */
bool dmp_l1_is_roomy(const struct dmp_l1 *l1, u64 len)
{
	const struct dmp_region *region = l1->region;

	return !l1->pool.settings.fixed &&
	       region->accounts.root.bytes[DMP_IN_USE] + len <= region->map.present >> ROOMY_SHIFT;
}

/**
 * dmp_l1_note_demand() - count a request that has missed its stream's cache, and been served
 * @l1: the pool, locked
 * @occupied: the bytes in its client's other blocks
 * @len: the request's length
 *
 * In a crowded region every block takes the best fit among all clients' holes, which costs
 * draining and zeroing. So that is only while the clients' peaks are rising to fill the region, or
 * cannot all fit. By the time it is full, their long-lived blocks would lie all over it.
 */
void dmp_l1_note_demand(struct dmp_l1 *l1, u64 occupied, u64 len)
{
	struct dmp_region *region = l1->region;
	u64 size = region->map.present, rise = dmp_room(occupied + len, l1->share.demand);
	bool tight = atomic64_read(&region->usage.occupied.now) > size / 4 * 3;

	if (l1->pool.settings.fixed)
		return;
	l1->share.demand += rise;
	region->demand += rise;
	region->crowded_for = dmp_room(region->crowded_for, len);
	if (has_three_holders(region) && len >= size >> DMP_SHARED_SHIFT &&
	    ((rise && region->demand > size / 4 * 3) || (tight && region->demand > size)))
		region->crowded_for = CROWDED_FOR * size;
}

/* The layers of L1's spans, but for those in the middle unless there are too many to tell. */
static u64 layers_beside(const struct dmp_l1 *l1, struct dmp_range middle)
{
	const struct dmp_spanset *idle = &l1->pool.idle;
	const struct dmp_span *span;
	u64 layers = 0;

	if (idle->count.spans > FEW_SPANS)
		return l1->pool.layers.filled;
	dmp_spanset_for_each(span, idle)
		if (!dmp_span_touches(span, middle))
			layers |= BIT_ULL(dmp_layer_of(span->len));
	return layers;
}

static void hint_at_holes(struct dmp_l1 *l1)
{
	u64 shared = l1->region->map.present >> DMP_SHARED_SHIFT;
	struct dmp_range middle = dmp_l1_middle(l1);

	set_hint(l1->hints.shared, dmp_l1_is_crowded(l1) ? shared : U64_MAX);
	set_hint(l1->hints.middle.start, middle.start);
	set_hint(l1->hints.middle.end, middle.end);
	set_hint(l1->hints.holes, layers_beside(l1, middle));
	set_hint(l1->hints.in_streams,
		 is_alone(l1) ? dmp_l1_mappable(l1) - dmp_pool_idle(&l1->pool) : U64_MAX);
	set_hint(l1->hints.roomy, dmp_l1_is_roomy(l1, 0));
}

void dmp_l1_unlock(struct dmp_l1 *l1)
{
	if (l1->pool.settings.fixed) {
		set_hint(l1->hints.holes, l1->pool.layers.filled);
		rt_mutex_unlock(&l1->fixed_lock);
		return;
	}
	if (unlikely(dmp_pool_surplus(&l1->pool, l1->pool.settings.keep_idle)))
		dmp_l1_trim(l1);
	dmp_l1_recount(l1);
	hint_at_holes(l1);
	dmp_region_unlock(l1->region);
}

/* The whole pages of an idle span that @range, which is part of it, has a byte of. */
static struct dmp_range pages_touched(const struct dmp_span *idle, struct dmp_range range)
{
	return dmp_range_clip(dmp_pages_within(dmp_span_range(idle)), dmp_pages_around(range));
}

/* Returns the idle span that @span has become part of. */
static struct dmp_span *add_idle(struct dmp_l1 *l1, struct dmp_span *span)
{
	struct dmp_range range = dmp_span_range(span), pages;
	struct dmp_span *idle;

	l1->in_streams[DEVMEMPOOL_STATE_LIVE] -= span->len;
	idle = dmp_spanset_add(&l1->pool.idle, span);
	pages = pages_touched(idle, range);
	if (dmp_range_len(pages) && !l1->pool.settings.fixed) {
		dmp_spanset_add_range(&l1->region->map.index, pages.start, pages.end);
		l1->idle_pages += dmp_range_len(pages);
		dmp_l1_mark_young(l1, pages);
	}
	return idle;
}

/* Takes back a span that no work touches, and that counts as live; see dmp_l1_can_put(). */
void dmp_l1_put(struct dmp_l1 *l1, struct dmp_span *span)
{
	struct dmp_range range = dmp_span_range(span);
	const struct dmp_pool *pool = &l1->pool;
	u64 len = span->len;

	assert_locked(l1);
	span = add_idle(l1, span);
	if (pool->settings.fixed)
		return;
	if (unlikely(l1->cut_off)) {
		dmp_l1_set_aside(l1, pages_touched(span, range));
		return;
	}
	l1->gain += len;
	/* dmp_l1_trim() may give up before it comes to so short a span. */
	if (likely(!dmp_pool_rejects(pool, span, len) &&
		   (dmp_pool_idle(pool) <= pool->settings.keep_idle || span->len >= 2 * PAGE_SIZE)))
		return;
	if (len < pool->settings.direct_from)
		range = dmp_span_range(span);
	if (dmp_map_is_stocked(&l1->region->map))
		dmp_l1_revoke(l1, pages_touched(span, range));
}

/* Gives L1 back what a claim has beyond @range, which lies in it. */
void dmp_claim_shrink(struct dmp_l1 *l1, struct dmp_claim *claim, struct dmp_range range)
{
	struct dmp_range had = dmp_span_range(claim->span);
	struct dmp_spares *spares = l1->pool.idle.spares;

	claim->span->start = range.start;
	claim->span->len = dmp_range_len(range);
	if (had.start < range.start)
		add_idle(l1, dmp_spares_get(spares, had.start, range.start - had.start));
	if (range.end < had.end)
		add_idle(l1, dmp_spares_get(spares, range.end, had.end - range.end));
}

/* Whether the limits let it use @pages more, of which @new are not charged to it yet. */
static bool may_use(struct dmp_l1 *l1, u64 pages, u64 new)
{
	struct dmp_accounts *accounts = &l1->region->accounts;

	if (likely(!accounts->nr_set && l1->payer.own.limit == U64_MAX))
		return true;
	count_charge(l1);
	return dmp_payer_quota(accounts, &l1->payer, DMP_IN_USE).room >= (s64)pages &&
	       dmp_payer_quota(accounts, &l1->payer, DMP_CHARGED).room >= (s64)new;
}

/* Keeps the middle's address in what is left of that hole, once @range has gone from it. */
static void move_middle(struct dmp_l1 *l1, struct dmp_range range)
{
	struct dmp_map *map = &l1->region->map;
	struct dmp_range hole;

	if (map->middle < round_down(range.start, PAGE_SIZE) ||
	    map->middle > round_up(range.end, PAGE_SIZE))
		return;
	hole = dmp_l1_hole(l1, &map->index, range);
	if (map->middle >= hole.start && map->middle <= hole.end)
		map->middle = dmp_place_middle(hole, range);
}

/* Takes a range that lies in one of L1's own spans. */
static int take_own(struct dmp_l1 *l1, struct dmp_span *idle, struct dmp_claim *claim)
{
	struct dmp_range range = claim->range, pages = pages_touched(idle, range);

	claim->pages = pages;
	if (!l1->pool.settings.fixed) {
		if (!may_use(l1, dmp_range_len(pages), 0))
			return -EDQUOT;
		move_middle(l1, range);
		dmp_spanset_remove_range(&l1->region->map.index, pages.start, pages.end);
		l1->idle_pages -= dmp_range_len(pages);
	}
	claim->span = dmp_spanset_cut(&l1->pool.idle, idle, range.start, dmp_range_len(range));
	if (!claim->span)
		return -ENOMEM;
	l1->in_streams[DEVMEMPOOL_STATE_LIVE] += claim->span->len;
	return 0;
}

/* Finds the pages that a claim needs from the index. Returns whether all of it is idle. */
static bool find_pages(const struct dmp_l1 *l1, struct dmp_claim *claim)
{
	const struct dmp_spanset *index = &l1->region->map.index, *idle = &l1->pool.idle;
	struct dmp_range range = claim->range, pages = dmp_pages_around(range);

	if (dmp_spanset_covering(idle, range.start, round_up(range.start + 1, PAGE_SIZE)) &&
	    !dmp_spanset_at(index, pages.start))
		pages.start += PAGE_SIZE;
	if (dmp_spanset_covering(idle, pages.end - PAGE_SIZE, range.end) &&
	    !dmp_spanset_at(index, pages.end - 1))
		pages.end -= PAGE_SIZE;
	claim->pages = pages;
	return pages.start < pages.end && dmp_spanset_covering(index, pages.start, pages.end);
}

static bool is_mappable_by(const struct dmp_run *run, const struct dmp_l1 *l1)
{
	return run && run->owner == &l1->owner && run->state == DMP_RUN_MAPPABLE;
}

/* Changes nothing. Errors are as from dmp_l1_take_at(). */
static int test_claim(struct dmp_l1 *l1, const struct dmp_claim *claim, enum dmp_reach reach)
{
	u64 len = dmp_range_len(claim->pages), new = len;
	unsigned int pieces = 0;
	struct dmp_range piece;
	struct dmp_run *run;

	dmp_for_each_piece(run, &piece, &l1->region->map, claim->pages) {
		if (is_mappable_by(run, l1))
			new -= dmp_range_len(piece);
		else if (run && reach != DMP_REACH_INDEX)
			return -EBUSY;
		if (++pieces > DMP_CHANGE_RUNS)
			break;
	}
	if (!may_use(l1, len, new))
		return -EDQUOT;
	return pieces > DMP_CHANGE_RUNS ? -E2BIG : 0;
}

/* Makes @piece, of a claim's pages, the client's. @run has it, or else it is clean. */
static void claim_piece(struct dmp_l1 *l1, struct dmp_claim *claim, const struct dmp_run *run,
			struct dmp_range piece)
{
	struct dmp_l1 *last = run ? dmp_owner_l1(run->owner) : NULL;
	struct dmp_region *region = l1->region;

	if (run && run->state == DMP_RUN_MAPPABLE) {
		dmp_spanset_remove_range(&last->pool.idle, piece.start, piece.end);
		last->idle_pages -= dmp_range_len(piece);
		if (last == l1)
			return;
		last->pool.recycles++;
		trace_dmp_recycle(last->client, DEVMEMPOOL_CLIENT_STREAM, piece.start,
				  dmp_range_len(piece));
	}
	if (last && dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_CPU)) {
		dmp_map_set(&region->map, piece, &l1->owner, DMP_RUN_CLAIMED, &last->owner);
		claim->dirty = true;
	} else {
		dmp_map_set(&region->map, piece, &l1->owner, DMP_RUN_MAPPABLE, NULL);
	}
	trace_dmp_grow(l1->client, DEVMEMPOOL_CLIENT_STREAM, piece.start, dmp_range_len(piece));
	if (last && last != l1) {
		region->recycles++;
		dmp_l1_recount(last);
	}
}

/**
 * dmp_l1_take_at() - take a range that is idle in L1 or in the index
 * @l1: the pool, locked and stocked
 * @range: the range
 * @reach: unless this is DMP_REACH_INDEX, pages that are not its own must be clean
 * @claim: takes the memory, which counts as live in @l1's streams
 *
 * Return: 0; or with nothing changed, -EBUSY if part of it cannot be had, -EDQUOT at a limit,
 * -E2BIG if it has too many runs to be claimed at once, -ENOSPC if it is an older waiter's, or
 * -ENOMEM.
 */
int dmp_l1_take_at(struct dmp_l1 *l1, struct dmp_range range, enum dmp_reach reach,
		   struct dmp_claim *claim)
{
	struct dmp_span *idle = dmp_spanset_covering(&l1->pool.idle, range.start, range.end);
	struct dmp_map *map = &l1->region->map;
	struct dmp_range piece, all;
	struct dmp_run *run;
	int err;

	assert_locked(l1);
	*claim = (struct dmp_claim){ .range = range };
	if (!l1->pool.settings.fixed && dmp_waiters_come_first(&l1->region->waiters, range) &&
	    dmp_payer_guaranteed(&l1->payer, DMP_IN_USE) < (s64)PAGE_SIZE)
		return -ENOSPC;
	if (idle)
		return take_own(l1, idle, claim);
	if (l1->pool.settings.fixed || !find_pages(l1, claim))
		return -EBUSY;
	err = test_claim(l1, claim, reach);
	if (err)
		return err;

	move_middle(l1, range);
	dmp_spanset_remove_range(&map->index, claim->pages.start, claim->pages.end);
	dmp_for_each_piece(run, &piece, map, claim->pages)
		claim_piece(l1, claim, run, piece);
	all.start = min(range.start, claim->pages.start);
	all.end = max(range.end, claim->pages.end);
	dmp_spanset_remove_range(&l1->pool.idle, all.start, all.end);
	claim->span = dmp_spares_get(&map->spare_spans, all.start, dmp_range_len(all));
	l1->in_streams[DEVMEMPOOL_STATE_LIVE] += claim->span->len;
	if (claim->dirty)
		dmp_map_book(map, 1);
	else
		dmp_claim_shrink(l1, claim, range);
	if (dmp_memory_can(&l1->region->memory, DEVMEMPOOL_CAP_CPU))
		queue_delayed_work(dmp_workqueue, &l1->expiry, DMP_AGE_PERIOD);
	return 0;
}

static void hint_at_sides(struct dmp_l1 *l1, bool crowded)
{
	const struct dmp_region *region = l1->region;
	const struct dmp_spanset *clean = &region->map.clean;
	u64 large = crowded ? 0 : U64_MAX;

	if (is_alone(l1)) {
		large = region->map.present >> DMP_LARGE_SHIFT;
		if (l1->share.charged.now == l1->idle_pages)
			set_hint(l1->hints.from_top, false);
	} else if (!l1->share.charged.now) {
		set_hint(l1->hints.from_top, len_at(clean, region->arena.end - 1) >
					     len_at(clean, region->arena.start));
	}
	set_hint(l1->hints.large, large);
}

static bool is_better(struct dmp_range a, struct dmp_range b)
{
	return dmp_range_len(a) < dmp_range_len(b) ||
	       (dmp_range_len(a) == dmp_range_len(b) && a.start < b.start);
}

/* Applies the rule of pool/place.h to L1 and @pages together. Returns whether it found a hole. */
static bool choose(const struct dmp_l1 *l1, const struct dmp_spanset *pages,
		   const struct dmp_fit *fit, struct dmp_range *hole)
{
	struct dmp_range middle = middle_of(l1, pages), other;
	bool found = dmp_place_find(&l1->pool.idle, fit, middle, hole);

	/* Beside other clients, its own holes come first, which keeps its pages together. */
	if (found && pages != &l1->region->map.index)
		return true;
	if (found)
		*hole = dmp_l1_hole(l1, pages, *hole);
	if (dmp_place_find(pages, fit, middle, &other)) {
		other = dmp_l1_hole(l1, pages, other);
		if (!found || is_better(other, *hole))
			*hole = other;
	} else if (!found) {
		*hole = middle;
	}
	return dmp_place_narrow(hole, fit);
}

/**
 * dmp_l1_take() - choose a place for a request, and take it
 * @l1: the pool, locked and stocked
 * @fit: the request
 * @reach: how far to go
 * @claim: takes the memory, or after -E2BIG or -EDQUOT its range
 *
 * Return: -ENOSPC if it found no place, and otherwise as from dmp_l1_take_at().
 */
int dmp_l1_take(struct dmp_l1 *l1, const struct dmp_fit *fit, enum dmp_reach reach,
		struct dmp_claim *claim)
{
	struct dmp_map *map = &l1->region->map;
	const struct dmp_span *span;
	struct dmp_range hole;

	if (l1->pool.settings.fixed || reach == DMP_REACH_CLOSE) {
		span = dmp_place_find(&l1->pool.idle, fit, dmp_l1_middle(l1), &hole);
		if (!span ||
		    (reach == DMP_REACH_CLOSE && dmp_layer_of(span->len) != dmp_layer_of(fit->len)))
			return -ENOSPC;
	} else {
		bool shares = reach == DMP_REACH_INDEX;

		hint_at_sides(l1, shares);
		if (!choose(l1, shares || is_alone(l1) ? &map->index : &map->clean, fit, &hole))
			return -ENOSPC;
	}
	hole.start = dmp_place_within(hole, fit);
	hole.end = hole.start + fit->len;
	return dmp_l1_take_at(l1, hole, reach, claim);
}

/**
 * dmp_l1_fix() - make a client a fixed pool; call with no lock held but stream 0's
 * @l1: its L1
 * @range: the whole pages of a block that stream 0 is building
 *
 * Return: 0, -EBUSY if the client may touch any other page, or -ENOMEM.
 */
int dmp_l1_fix(struct dmp_l1 *l1, struct dmp_range range)
{
	int err = -EBUSY;

	rt_mutex_lock(&l1->fixed_lock);
	dmp_region_lock(l1->region);
	if (!l1->pool.settings.fixed && !l1->owner.count[DMP_RUN_CLAIMED].bytes &&
	    dmp_l1_mappable(l1) == dmp_range_len(range)) {
		dmp_map_set(&l1->region->map, range, &l1->owner, DMP_RUN_FIXED, NULL);
		l1->pool.idle.spares = &l1->pool.idle.own_spares;
		WRITE_ONCE(l1->pool.settings.fixed, true);
		l1->hints.middle = DMP_NO_MIDDLE;
		l1->hints.in_streams = U64_MAX;
		l1->hints.shared = U64_MAX;
		WRITE_ONCE(l1->hints.roomy, false);
		err = 0;
	}
	dmp_region_unlock(l1->region);
	rt_mutex_unlock(&l1->fixed_lock);
	return err;
}

/**
 * dmp_l1_unfix() - let an ended client that is fixed give its memory back, a step at a time
 * @l1: its L1, not locked
 *
 * Its idle spans are not in the index, so they must leave it and be put back afterwards.
 *
 * Return: one of those, which counts as live in its streams; or NULL once it is not fixed.
 */
struct dmp_span *dmp_l1_unfix(struct dmp_l1 *l1)
{
	struct dmp_map *map = &l1->region->map;
	const struct dmp_run *run;
	struct dmp_span *span;

	rt_mutex_lock(&l1->fixed_lock);
	span = l1->pool.settings.fixed ? dmp_spanset_first(&l1->pool.idle) : NULL;
	if (span) {
		dmp_spanset_remove(&l1->pool.idle, span);
		l1->in_streams[DEVMEMPOOL_STATE_LIVE] += span->len;
	} else if (l1->pool.settings.fixed) {
		dmp_region_lock(l1->region);
		run = dmp_owner_from(&l1->owner, DMP_RUN_FIXED, 0);
		dmp_map_set(map, dmp_span_range(&run->span), &l1->owner, DMP_RUN_MAPPABLE, NULL);
		l1->pool.idle.spares = &map->spare_spans;
		WRITE_ONCE(l1->pool.settings.fixed, false);
		dmp_l1_unlock(l1);
	}
	rt_mutex_unlock(&l1->fixed_lock);
	return span;
}
