// SPDX-License-Identifier: GPL-2.0
/* Moving spans into, within and out of a pool, and choosing where a block goes. */
#include <linux/limits.h>
#include <linux/math.h>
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

/* Counts in a span from outside that is occupied from the start. */
void dmp_pool_adopt(struct dmp_pool *pool, u64 len)
{
	dmp_watermark_add(&pool->held, len);
	dmp_pool_occupy(pool, len);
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
 * dmp_pool_free() - make an occupied span idle; never fails and never allocates
 * @pool: the pool
 * @span: the span
 *
 * Return: the idle span that it has become part of.
 */
struct dmp_span *dmp_pool_free(struct dmp_pool *pool, struct dmp_span *span)
{
	dmp_pool_vacate(pool, span->len);
	return dmp_spanset_add(&pool->idle, span);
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

/* Parts of the region, as shifts of its size. */
#define SMALL_SPAN_SHIFT	12
#define LARGE_BLOCK_SHIFT	5
/* While clients hold no more than this part, speed matters more than packing. */
#define ROOMY_SHIFT		3

void dmp_hints_init(struct dmp_hints *hints, u64 start, u64 end, u64 region_size)
{
	*hints = (struct dmp_hints){
		.start = start,
		.end = end,
		.region_size = region_size,
		.small_span = region_size >> SMALL_SPAN_SHIFT,
		.large_block = U64_MAX,
	};
}

static u64 idle_at(const struct dmp_spanset *region, u64 address)
{
	const struct dmp_span *span = dmp_spanset_at(region, address);

	return span ? span->len : 0;
}

/* All the client's streams read the hints, so their cache line is written only for a change. */
static void set_hint(u64 *hint, u64 value)
{
	if (*hint != value)
		WRITE_ONCE(*hint, value);
}

/**
 * dmp_hints_update() - bring the hints up to date, as their client is about to grow
 * @hints: the hints
 * @region: the region's idle spans, under its lock
 * @held: the bytes that the client holds
 * @len: the bytes that it is about to place
 */
void dmp_hints_update(struct dmp_hints *hints, const struct dmp_spanset *region, u64 held, u64 len)
{
	u64 size = hints->region_size, taken = size - region->count.bytes;
	bool roomy = len <= dmp_room(size >> ROOMY_SHIFT, taken);

	if (!held)
		WRITE_ONCE(hints->from_top,
			   idle_at(region, hints->end - 1) > idle_at(region, hints->start));
	set_hint(&hints->small_span, roomy ? U64_MAX : size >> SMALL_SPAN_SHIFT);
	set_hint(&hints->large_block, taken <= held ? size >> LARGE_BLOCK_SHIFT : U64_MAX);
}

/* Whether a client that holds @held bytes should grow by @len rather than empty any cache. */
bool dmp_hints_roomy(const struct dmp_hints *hints, u64 held, u64 len)
{
	return READ_ONCE(hints->small_span) == U64_MAX &&
	       len <= dmp_room(hints->region_size >> ROOMY_SHIFT, held);
}

/* Where in [start, end), which has room, the request goes. */
u64 dmp_place_within(u64 start, u64 end, const struct dmp_fit *fit)
{
	const struct dmp_hints *hints = fit->hints;
	bool at_top = READ_ONCE(hints->from_top);

	/* Twice the middle of the span, against twice the middle of the region. */
	if (fit->len >= READ_ONCE(hints->large_block))
		at_top = start + end > hints->start + hints->end;
	return at_top ? round_down(end - fit->len, fit->align) : round_up(start, fit->align);
}

static bool place_around(const struct dmp_span *span, const struct dmp_spanset *l1,
			 const struct dmp_fit *fit, u64 *start)
{
	const struct dmp_span *below, *above;
	u64 from, to;

	if (!span)
		return false;
	below = span->start ? dmp_spanset_at(l1, span->start - 1) : NULL;
	above = dmp_spanset_at(l1, dmp_span_end(span));
	from = (below ?: span)->start;
	to = dmp_span_end(above ?: span);
	if (!dmp_range_fits(from, to, fit->len, fit->align))
		return false;
	*start = dmp_place_within(from, to, fit);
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
	return place_around(dmp_place_best(region, fit), l1, fit, start) ||
	       place_around(dmp_layers_largest(region->layers), l1, fit, start);
}
