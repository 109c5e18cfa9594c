/* SPDX-License-Identifier: GPL-2.0 */
/* A pool of spans, and the policy that chooses among them. */
#ifndef _DEVMEMPOOL_POOL_H
#define _DEVMEMPOOL_POOL_H

#include <linux/atomic.h>
#include <linux/math.h>

#include "pool/spanset.h"

/*
 * The one allocator behind the region, every L1 and every L2.
 *
 * A pool holds what it got from its parent. Each byte of that is idle, occupied
 * by one of the pool's own blocks, or held by a child. Only idle spans are
 * linked to the pool: the others are counted and no more, so a span moves from
 * pool to pool with its node, and the cost of an operation depends on the
 * number of holes, not on the number of blocks.
 *
 * A pool knows addresses and lengths, has no lock, and never calls its parent:
 * whoever holds both locks moves spans between the two.
 */

/**
 * struct dmp_settings - how a pool behaves; U64_MAX turns a bound off
 * @unit: blocks are multiples of this power of two, and aligned to it
 * @limit: the most that the pool may hold
 * @keep_idle: idle bytes beyond this go to the parent
 * @layer_spans: idle spans beyond this many in a layer go to the parent
 * @direct_from: a freed span of this length or more goes to the parent
 * @fixed: the pool neither grows nor shrinks
 */
struct dmp_settings {
	u64 unit;
	u64 limit;
	u64 keep_idle;
	u64 layer_spans;
	u64 direct_from;
	bool fixed;
};

/**
 * struct dmp_watermark - a figure and its peak
 * @now: the figure
 * @peak: the most that it has been
 */
struct dmp_watermark {
	u64 now;
	u64 peak;
};

/**
 * struct dmp_pool - a pool
 * @idle: its idle spans
 * @settings: its settings
 * @held: bytes got from the parent and not given back
 * @occupied: bytes in its own blocks
 * @requested: bytes that its live blocks asked for
 * @allocations: blocks allocated
 * @frees: blocks freed
 * @recycles: spans given to the parent
 * @failures: allocations refused
 * @layers: the layers of @idle
 * @occupied_layers: occupied spans, counted by layer
 */
struct dmp_pool {
	struct dmp_spanset idle;
	struct dmp_settings settings;
	struct dmp_watermark held;
	struct dmp_watermark occupied;
	struct dmp_watermark requested;
	u64 allocations;
	u64 frees;
	u64 recycles;
	u64 failures;
	struct dmp_layers layers;
	struct dmp_count occupied_layers[DMP_LAYERS];
};

/* A negative @delta wraps to the right result. */
static inline void dmp_watermark_add(struct dmp_watermark *mark, u64 delta)
{
	mark->now += delta;
	if (mark->now > mark->peak)
		mark->peak = mark->now;
}

static inline u64 dmp_pool_idle(const struct dmp_pool *pool)
{
	return pool->idle.count.bytes;
}

/* What is left of @limit once @used is taken. */
static inline u64 dmp_room(u64 limit, u64 used)
{
	return limit - min(limit, used);
}

/* Whether the pool may take @len more bytes from its parent. */
static inline bool dmp_pool_may_grow(const struct dmp_pool *pool, u64 len)
{
	return !pool->settings.fixed && len <= dmp_room(pool->settings.limit, pool->held.now);
}

/* Half of dmp_pool_occupy(), for a caller that raises the watermark once for many spans. */
static inline void dmp_pool_count_occupied(struct dmp_pool *pool, u64 len)
{
	dmp_count_add(&pool->occupied_layers[dmp_layer_of(len)], len);
}

/* Counts a span of @len bytes, which the pool holds and is not idle, as occupied. */
static inline void dmp_pool_occupy(struct dmp_pool *pool, u64 len)
{
	dmp_pool_count_occupied(pool, len);
	dmp_watermark_add(&pool->occupied, len);
}

static inline void dmp_pool_vacate(struct dmp_pool *pool, u64 len)
{
	dmp_count_sub(&pool->occupied_layers[dmp_layer_of(len)], len);
	pool->occupied.now -= len;
}

/* Idle bytes beyond what the pool is to keep. */
static inline u64 dmp_pool_surplus(const struct dmp_pool *pool, u64 keep)
{
	return pool->settings.fixed ? 0 : dmp_room(dmp_pool_idle(pool), keep);
}

/**
 * dmp_pool_rejects() - whether a span that has just become idle must go to the parent
 * @pool: the pool
 * @idle: the idle span that it has become part of
 * @len: its own length
 *
 * Return: true if the settings say so.
 */
static inline bool dmp_pool_rejects(const struct dmp_pool *pool, const struct dmp_span *idle,
				    u64 len)
{
	const struct dmp_settings *settings = &pool->settings;

	if (likely(len < settings->direct_from && pool->idle.count.spans <= settings->layer_spans))
		return false;
	return !settings->fixed &&
	       (len >= settings->direct_from ||
		pool->layers.layer[dmp_layer_of(idle->len)].count.spans > settings->layer_spans);
}

/* Counts in a span from outside that is occupied from the start. */
static inline void dmp_pool_adopt(struct dmp_pool *pool, u64 len)
{
	dmp_watermark_add(&pool->held, len);
	dmp_pool_occupy(pool, len);
}

/**
 * dmp_pool_free() - make an occupied span idle; never fails and never allocates
 * @pool: the pool
 * @span: the span
 *
 * Return: the idle span that it has become part of.
 */
static inline struct dmp_span *dmp_pool_free(struct dmp_pool *pool, struct dmp_span *span)
{
	dmp_pool_vacate(pool, span->len);
	return dmp_spanset_add(&pool->idle, span);
}

void dmp_pool_init(struct dmp_pool *pool, u64 unit);
void dmp_pool_fini(struct dmp_pool *pool);
void dmp_pool_grow(struct dmp_pool *pool, struct dmp_span *span);
void dmp_pool_disown(struct dmp_pool *pool, u64 len);
struct dmp_span *dmp_pool_take(struct dmp_pool *pool, struct dmp_span *idle, u64 start, u64 len);
struct dmp_span *dmp_pool_split(struct dmp_pool *pool, struct dmp_span *span, u64 len);
void dmp_pool_join(struct dmp_pool *pool, struct dmp_span *span, struct dmp_span *next);
struct dmp_span *dmp_pool_recycle(struct dmp_pool *pool, struct dmp_span *idle, u64 start, u64 len);

/*
 * The placement policy: which idle span serves a request, and which part of it.
 *
 * - The shortest span with room serves it: the client's own first, then clean pages.
 * - A pool sees only its own holes, so it splits a span without looking further
 *   only if the span is small, or most of the region is unused.
 * - A hole that borders on clean pages is used last, since it may yet be part of a
 *   large one.
 * - A large block goes to the side of its hole that is nearer to an end of the
 *   region, which keeps the middle open. Small ones lie in a row. Two clients take
 *   an end each.
 * - Three or more clients cannot each keep their holes together. So while they are
 *   growing, or the region is too small for all their peaks, it is crowded, and a
 *   block takes the nearer side of the best fit, whoever had it last. That costs zeroing.
 */

/**
 * struct dmp_hints - what a client's placement knows of the region
 * @start: the first address of the region's largest segment
 * @end: the end of that segment
 * @region_size: the present size of the region, which is what makes a span large or small
 * @small_span: a pool may split a span up to this length without looking further
 * @peak: the most that the client has occupied lately
 * @alone: no other client holds anything
 * @crowded: the region is crowded
 * @from_top: unless one of those decides, blocks go to the top of their spans
 *
 * All but the first two change as the client grows, and are read with no lock.
 * They are hints: any value, even a torn one, gives a valid place.
 */
struct dmp_hints {
	u64 start;
	u64 end;
	u64 region_size;
	u64 small_span;
	atomic64_t peak;
	bool alone;
	bool crowded;
	bool from_top;
};

/**
 * struct dmp_crowd - what placement knows of all a region's clients
 * @holders: how many hold a noticeable part of it
 * @peaks: their peaks, added up
 * @heat: it is crowded until this many more bytes have missed their caches
 */
struct dmp_crowd {
	unsigned int holders;
	atomic64_t peaks;
	atomic64_t heat;
};

/* Whether it has enough holders to be crowded at times. */
static inline bool dmp_crowd_is_many(const struct dmp_crowd *crowd)
{
	return READ_ONCE(crowd->holders) >= 3;
}

#define DMP_MAX_AVOIDED	8

/**
 * struct dmp_avoid - ranges that a request must stay out of; they may overlap
 * @count: how many
 * @at: the ranges
 */
struct dmp_avoid {
	unsigned int count;
	struct dmp_range at[DMP_MAX_AVOIDED];
};

bool dmp_avoid_next_piece(const struct dmp_avoid *avoid, struct dmp_range *piece, u64 end);

/* Visits the parts of [from, to) that lie outside @avoid, which may be NULL. */
#define dmp_for_each_piece(piece, avoid, from, to)				\
	for ((piece)->start = (from); dmp_avoid_next_piece(avoid, piece, to);	\
	     (piece)->start = (piece)->end)

/* @avoid may be changing, in which case the answer is only a hint. */
static inline bool dmp_avoid_overlaps(const struct dmp_avoid *avoid, u64 start, u64 end)
{
	unsigned int i = READ_ONCE(avoid->count);

	while (unlikely(i--))
		if (dmp_peek(avoid->at[i].start < end && start < avoid->at[i].end))
			return true;
	return false;
}

/**
 * struct dmp_fit - the span that a request needs
 * @len: its length
 * @align: its alignment
 * @batch: @len, and the lengths of the blocks that follow it in its batch
 * @hints: its client's
 * @avoid: where it may not go, or NULL
 * @boundary: it crosses no multiple of this power of two, which is at least @len; or 0
 * @end: it lies below this; or 0
 */
struct dmp_fit {
	u64 len;
	u64 align;
	u64 batch;
	const struct dmp_hints *hints;
	const struct dmp_avoid *avoid;
	u64 boundary;
	u64 end;
};

/* Whether only some addresses will do, beside those that the alignment leaves. */
static inline bool dmp_fit_is_confined(const struct dmp_fit *fit)
{
	return unlikely(fit->boundary | fit->end);
}

static inline bool dmp_fit_crosses(const struct dmp_fit *fit, u64 start)
{
	return unlikely(fit->boundary) && (start ^ (start + fit->len - 1)) >= fit->boundary;
}

/* The lowest place from @start up. */
static inline u64 dmp_place_lowest(u64 start, const struct dmp_fit *fit)
{
	start = round_up(start, fit->align);
	return dmp_fit_crosses(fit, start) ? round_up(start, fit->boundary) : start;
}

/* The highest place below @end, if there is any. */
static inline u64 dmp_place_highest(u64 end, const struct dmp_fit *fit)
{
	u64 start = round_down(min_not_zero(end, fit->end) - fit->len, fit->align);

	if (dmp_fit_crosses(fit, start))
		start = round_down(round_up(start, fit->boundary) - fit->len, fit->align);
	return start;
}

/* Whether [start, end) has a place. */
static inline bool dmp_fits(u64 start, u64 end, const struct dmp_fit *fit)
{
	if (!dmp_fit_is_confined(fit))
		return dmp_range_fits(start, end, fit->len, fit->align);
	return end && dmp_range_fits(dmp_place_lowest(start, fit), min_not_zero(end, fit->end),
				     fit->len, 1);
}

void dmp_hints_init(struct dmp_hints *hints, u64 start, u64 end, u64 region_size);
void dmp_hints_update(struct dmp_hints *hints, const struct dmp_pool *region, u64 held, u64 len);
bool dmp_hints_roomy(const struct dmp_hints *hints, u64 held, u64 len);

void dmp_hints_set_peak(struct dmp_hints *hints, struct dmp_crowd *crowd, u64 peak);
bool dmp_hints_crowded(struct dmp_hints *hints, struct dmp_crowd *crowd, u64 occupied, bool tight,
		       u64 len);

/* Whether a client that holds @held bytes counts among a crowd's holders. */
static inline bool dmp_hints_is_holder(const struct dmp_hints *hints, u64 held)
{
	return held > hints->region_size / 64;
}

/* Whether so much of the region is occupied that what streams have cached matters to a fit. */
static inline bool dmp_hints_tight(const struct dmp_hints *hints, u64 occupied)
{
	return occupied > hints->region_size / 16 * 9;
}

u64 dmp_hints_large(const struct dmp_hints *hints);
u64 dmp_place_within(u64 start, u64 end, const struct dmp_fit *fit);
int dmp_place_search(const struct dmp_spanset *set, const struct dmp_fit *fit, u64 *len, u64 *start,
		     struct dmp_range *hole);
struct dmp_span *dmp_place_find(const struct dmp_spanset *set, const struct dmp_fit *fit,
				struct dmp_range *hole);
struct dmp_span *dmp_place_any(const struct dmp_spanset *set, const struct dmp_fit *fit);
bool dmp_place_growth(const struct dmp_spanset *region, const struct dmp_spanset *l1,
		      const struct dmp_fit *fit, u64 *start);

/* The best fit, however loose, by length and alignment alone. */
static inline struct dmp_span *dmp_place_best(const struct dmp_spanset *idle,
					      const struct dmp_fit *fit)
{
	return dmp_spanset_fit(idle, fit->len, fit->align);
}

/* Whether a span is small, or the request will use it up: then no other is likely to be better. */
static inline bool dmp_place_is_tight(const struct dmp_span *span, const struct dmp_fit *fit)
{
	return span->len <= fit->batch || span->len <= READ_ONCE(fit->hints->small_span);
}

/**
 * dmp_place_cached() - find a span that may be used without looking further
 * @cache: a stream's idle or pending spans; or L1's, before it has swept its streams
 * @fit: the request
 *
 * Return: the best fit, if it is small or the request will use it up; else NULL.
 */
static inline struct dmp_span *dmp_place_cached(const struct dmp_spanset *cache,
						const struct dmp_fit *fit)
{
	struct dmp_span *span = dmp_place_best(cache, fit);

	return span && dmp_place_is_tight(span, fit) ? span : NULL;
}

/* Where in @span, which has room, the request goes. */
static inline u64 dmp_place_in(const struct dmp_span *span, const struct dmp_fit *fit)
{
	if (span->len == fit->len)
		return span->start;
	return dmp_place_within(span->start, dmp_span_end(span), fit);
}

#endif /* _DEVMEMPOOL_POOL_H */
