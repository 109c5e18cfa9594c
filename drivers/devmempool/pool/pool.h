/* SPDX-License-Identifier: GPL-2.0 */
/* A pool of spans. */
#ifndef _DEVMEMPOOL_POOL_H
#define _DEVMEMPOOL_POOL_H

#include "pool/spanset.h"

/*
 * The one allocator behind every L1 and every L2.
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

/* Whether the pool may take @len more bytes from its parent. */
static inline bool dmp_pool_may_grow(const struct dmp_pool *pool, u64 len)
{
	return !pool->settings.fixed && len <= dmp_room(pool->settings.limit, pool->held.now);
}

/* Counts a span of @len bytes, which the pool holds and is not idle, as occupied. */
static inline void dmp_pool_occupy(struct dmp_pool *pool, u64 len)
{
	dmp_count_add(&pool->occupied_layers[dmp_layer_of(len)], len);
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

#endif /* _DEVMEMPOOL_POOL_H */
