// SPDX-License-Identifier: GPL-2.0
/* Moving spans into, within and out of a pool. */
#include <linux/limits.h>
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

	rest = dmp_spares_get(pool->idle.spares, span->start + len, span->len - len);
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
	dmp_spares_keep(pool->idle.spares, next);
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
