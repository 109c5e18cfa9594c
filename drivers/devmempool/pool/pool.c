// SPDX-License-Identifier: GPL-2.0
/* Moving spans into, within and out of a pool, and choosing where a block goes. */
#include <linux/errno.h>
#include <linux/limits.h>
#include <linux/math.h>
#include <linux/sched.h>
#include <linux/string.h>

#include "pool/pool.h"

void dmp_pool_init(struct dmp_pool *pool, u64 unit)
{
	memset(pool, 0, sizeof(*pool));
	dmp_spanset_init(&pool->idle, &pool->layers);
	pool->settings = (struct dmp_settings){
		.unit = unit,
		.limit = U64_MAX,
		.keep_idle = U64_MAX,
		.layer_spans = U64_MAX,
		.direct_from = U64_MAX,
	};
}

/* Warns unless all that the pool gave out has come back. */
void dmp_pool_fini(struct dmp_pool *pool)
{
	WARN_ON_ONCE(pool->occupied.now || pool->held.now != dmp_pool_idle(pool));
	dmp_spanset_clear(&pool->idle);
}

/* Adds a piece from the parent to the idle spans. */
void dmp_pool_grow(struct dmp_pool *pool, struct dmp_span *span)
{
	dmp_watermark_add(&pool->held, span->len);
	dmp_spanset_add(&pool->idle, span);
}

/* Counts out an occupied span that moves to another pool. */
void dmp_pool_disown(struct dmp_pool *pool, u64 len)
{
	pool->held.now -= len;
	dmp_pool_vacate(pool, len);
}

/**
 * dmp_pool_take() - allocate a range of an idle span
 * @pool: the pool
 * @idle: the idle span
 * @start: the range's first address
 * @len: its length
 *
 * Return: the occupied span, or NULL if there is no memory for a node.
 */
struct dmp_span *dmp_pool_take(struct dmp_pool *pool, struct dmp_span *idle, u64 start, u64 len)
{
	struct dmp_span *span = dmp_spanset_cut(&pool->idle, idle, start, len);

	if (span)
		dmp_pool_occupy(pool, len);
	return span;
}

/**
 * dmp_pool_split() - split an occupied span in two
 * @pool: the pool
 * @span: the span, which keeps its first @len bytes
 * @len: more than 0, less than its length
 *
 * Return: the rest, also occupied; or NULL if there is no memory for a node.
 */
struct dmp_span *dmp_pool_split(struct dmp_pool *pool, struct dmp_span *span, u64 len)
{
	struct dmp_span *rest;

	rest = dmp_spanset_new_node(&pool->idle, span->start + len, span->len - len);
	if (!rest)
		return NULL;
	dmp_pool_vacate(pool, span->len);
	span->len = len;
	dmp_pool_occupy(pool, span->len);
	dmp_pool_occupy(pool, rest->len);
	return rest;
}

/* Makes the occupied span @next, which follows the occupied @span, part of it. */
void dmp_pool_join(struct dmp_pool *pool, struct dmp_span *span, struct dmp_span *next)
{
	dmp_pool_vacate(pool, span->len);
	dmp_pool_vacate(pool, next->len);
	span->len += next->len;
	dmp_pool_occupy(pool, span->len);
	dmp_spanset_keep_node(&pool->idle, next);
}

/**
 * dmp_pool_recycle() - give up a range of an idle span
 * @pool: the pool
 * @idle: the idle span
 * @start: the range's first address
 * @len: its length
 *
 * Return: the span for the parent, or NULL if there is no memory for a node.
 * A whole span needs none.
 */
struct dmp_span *dmp_pool_recycle(struct dmp_pool *pool, struct dmp_span *idle, u64 start, u64 len)
{
	struct dmp_span *span = dmp_spanset_cut(&pool->idle, idle, start, len);

	if (span) {
		pool->held.now -= len;
		pool->recycles++;
	}
	return span;
}

#define SEARCH_TRIES		16

/* Parts of the region, as shifts of its size. */
#define SMALL_SPAN_SHIFT	12
#define LARGE_BLOCK_SHIFT	7
/* While clients hold no more than this part, speed matters more than packing. */
#define ROOMY_SHIFT		3
/* A region stays crowded until requests for this many times its size have missed. */
#define CROWDED_FOR		16

void dmp_hints_init(struct dmp_hints *hints, u64 start, u64 end, u64 region_size)
{
	*hints = (struct dmp_hints){
		.start = start,
		.end = end,
		.region_size = region_size,
		.small_span = region_size >> SMALL_SPAN_SHIFT,
	};
}

static u64 idle_at(const struct dmp_spanset *region, u64 address)
{
	const struct dmp_span *span = dmp_spanset_at(region, address);

	return span ? span->len : 0;
}

/* All the client's streams read the hints, so their cache line is written only for a change. */
#define set_hint(hint, value) do {			\
	typeof(hint) value_ = (value);			\
							\
	if (dmp_peek(hint) != value_)			\
		WRITE_ONCE(hint, value_);		\
} while (0)

/**
 * dmp_hints_update() - bring the hints up to date, as their client is about to grow
 * @hints: the hints
 * @region: the region's pool, under its lock
 * @held: the bytes that the client holds
 * @len: the bytes that it is about to place
 */
void dmp_hints_update(struct dmp_hints *hints, const struct dmp_pool *region, u64 held, u64 len)
{
	u64 size = region->held.now, taken = size - dmp_pool_idle(region);
	bool roomy = len <= dmp_room(size >> ROOMY_SHIFT, taken);

	if (!held)
		WRITE_ONCE(hints->from_top, idle_at(&region->idle, hints->end - 1) >
					    idle_at(&region->idle, hints->start));
	set_hint(hints->region_size, size);
	set_hint(hints->small_span, roomy ? U64_MAX : size >> SMALL_SPAN_SHIFT);
	set_hint(hints->alone, taken <= held);
}

/* Whether a client that holds @held bytes should grow by @len rather than empty any cache. */
bool dmp_hints_roomy(const struct dmp_hints *hints, u64 held, u64 len)
{
	return READ_ONCE(hints->small_span) == U64_MAX &&
	       len <= dmp_room(hints->region_size >> ROOMY_SHIFT, held);
}

void dmp_hints_set_peak(struct dmp_hints *hints, struct dmp_crowd *crowd, u64 peak)
{
	atomic64_add(peak - atomic64_xchg(&hints->peak, peak), &crowd->peaks);
}

/**
 * dmp_hints_crowded() - count a request that has missed its stream's cache; needs no lock
 * @hints: its client's
 * @crowd: its region's
 * @occupied: the bytes in the client's blocks
 * @tight: as from dmp_hints_tight()
 * @len: the request's length
 *
 * Waiting until clients are forced to take from each other would be too late: by
 * then their long-lived blocks lie all over the region.
 *
 * Return: whether the region is crowded.
 */
bool dmp_hints_crowded(struct dmp_hints *hints, struct dmp_crowd *crowd, u64 occupied, bool tight,
		       u64 len)
{
	bool grows = occupied + len > atomic64_read(&hints->peak), crowded = false;
	u64 size = hints->region_size, peaks;

	if (grows)
		dmp_hints_set_peak(hints, crowd, occupied + len);
	if (dmp_crowd_is_many(crowd)) {
		peaks = atomic64_read(&crowd->peaks);
		if ((grows && 3 * peaks > size) || (tight && peaks > size))
			atomic64_set(&crowd->heat, CROWDED_FOR * size);
		crowded = atomic64_read(&crowd->heat) > 0;
		if (crowded)
			atomic64_sub(len, &crowd->heat);
	}
	set_hint(hints->crowded, crowded);
	return crowded;
}

/* The length from which a block goes to the side of its hole that is nearer to an end. */
u64 dmp_hints_large(const struct dmp_hints *hints)
{
	if (READ_ONCE(hints->crowded))
		return 0;
	return READ_ONCE(hints->alone) ? hints->region_size >> LARGE_BLOCK_SHIFT : U64_MAX;
}

/* Where in [start, end), which has room, the request goes. */
u64 dmp_place_within(u64 start, u64 end, const struct dmp_fit *fit)
{
	const struct dmp_hints *hints = fit->hints;
	bool at_top = READ_ONCE(hints->from_top);

	/* Twice the middle of the span, against twice the middle of the region. */
	if (fit->len >= dmp_hints_large(hints))
		at_top = start + end > hints->start + hints->end;
	return at_top ? dmp_place_highest(end, fit) : dmp_place_lowest(start, fit);
}

/* Moves @piece to the first addresses from its start that are not avoided, short of @end. */
bool dmp_avoid_next_piece(const struct dmp_avoid *avoid, struct dmp_range *piece, u64 end)
{
	unsigned int i = 0;

	piece->end = end;
	while (avoid && i < avoid->count) {
		const struct dmp_range *range = &avoid->at[i++];

		if (range->start > piece->start) {
			piece->end = min(piece->end, range->start);
		} else if (range->end > piece->start) {
			*piece = (struct dmp_range){ range->end, end };
			i = 0;
		}
	}
	return piece->start < end;
}

static bool has_room(u64 start, u64 end, const struct dmp_fit *fit, struct dmp_range *hole)
{
	dmp_for_each_piece(hole, fit->avoid, start, end)
		if (dmp_fits(hole->start, hole->end, fit))
			return true;
	return false;
}

/**
 * dmp_place_search() - look at a few spans, in order of length, for one with room
 * @set: a set with layers
 * @fit: the request
 * @len: the length to go on from; at first, that of the request
 * @start: the address to go on from among spans of that length; at first, 0
 * @hole: takes the part of the span that has room
 *
 * Return: 0, -ENOENT if no span has room, or -EAGAIN if there are more to look at.
 */
int dmp_place_search(const struct dmp_spanset *set, const struct dmp_fit *fit, u64 *len, u64 *start,
		     struct dmp_range *hole)
{
	unsigned int tries;

	for (tries = 0; tries < SEARCH_TRIES; tries++) {
		const struct dmp_span *span = dmp_layers_from(set->layers, *len, *start);

		if (!span)
			return -ENOENT;
		if (has_room(span->start, dmp_span_end(span), fit, hole))
			return 0;
		/* Skips the other spans of this length that lie in the same avoided range. */
		*len = span->len;
		*start = hole->start - span->len + 1;
	}
	return -EAGAIN;
}

static noinline struct dmp_span *find_constrained(const struct dmp_spanset *set,
						  const struct dmp_fit *fit, struct dmp_range *hole)
{
	u64 len = fit->len, start = 0;
	struct dmp_span *span;

	if (!dmp_place_search(set, fit, &len, &start, hole))
		return dmp_spanset_at(set, hole->start);
	span = dmp_layers_largest(set->layers);
	return has_room(span->start, dmp_span_end(span), fit, hole) ? span : NULL;
}

/* The best fit, or NULL, and in @hole its part with room. Misses some of dmp_place_search(). */
struct dmp_span *dmp_place_find(const struct dmp_spanset *set, const struct dmp_fit *fit,
				struct dmp_range *hole)
{
	struct dmp_span *span = dmp_place_best(set, fit);

	if (!span)
		return NULL;
	if (unlikely(fit->avoid || dmp_fit_is_confined(fit)))
		return find_constrained(set, fit, hole);
	*hole = (struct dmp_range){ span->start, dmp_span_end(span) };
	return span;
}

/* The last resort before a failure: misses nothing, and may try every span. It avoids no range. */
struct dmp_span *dmp_place_any(const struct dmp_spanset *set, const struct dmp_fit *fit)
{
	struct dmp_span *span = dmp_layers_at_least(set->layers, fit->len);

	while (span && !dmp_fits(span->start, dmp_span_end(span), fit)) {
		span = dmp_layers_next(set->layers, span);
		cond_resched();
	}
	return span;
}

static bool place_around(u64 from, u64 to, const struct dmp_spanset *l1, const struct dmp_fit *fit,
			 u64 *start)
{
	const struct dmp_span *below = from ? dmp_spanset_at(l1, from - 1) : NULL;
	const struct dmp_span *above = dmp_spanset_at(l1, to);
	struct dmp_range hole;

	if (!has_room(below ? below->start : from, above ? dmp_span_end(above) : to, fit, &hole))
		return false;
	*start = dmp_place_within(hole.start, hole.end, fit);
	return true;
}

/**
 * dmp_place_growth() - choose where an L1 grows
 * @region: the region's idle spans
 * @l1: the idle spans of L1, which count where they touch one of the region's
 * @fit: the request
 * @start: where it goes
 *
 * Return: false if no place was found.
 */
bool dmp_place_growth(const struct dmp_spanset *region, const struct dmp_spanset *l1,
		      const struct dmp_fit *fit, u64 *start)
{
	const struct dmp_span *largest = dmp_layers_largest(region->layers);
	struct dmp_range hole;

	if (dmp_place_find(region, fit, &hole))
		return place_around(hole.start, hole.end, l1, fit, start);
	return largest && place_around(largest->start, dmp_span_end(largest), l1, fit, start);
}
