// SPDX-License-Identifier: GPL-2.0
/* The placement policy. It only chooses: nothing here changes a pool. */
#include <linux/math.h>

#include <devmempool/place.h>

/* A cached span up to this part of the region may be split without asking L1 for a better one. */
#define SMALL_SPAN_SHIFT	10

/* The best fit, however loose. */
struct dmp_span *dmp_place_best(const struct dmp_spanset *idle, const struct dmp_shape *shape)
{
	return dmp_spanset_fit(idle, shape->len, shape->align);
}

/**
 * dmp_place_cached() - find a span that a stream may use without looking further
 * @cache: the stream's idle or pending spans
 * @shape: the request
 *
 * A stream sees only its own holes. Splitting a large one when L1 has a better
 * fit costs packing, so it takes only a span that it will use up, or a small one.
 *
 * Return: the span, or NULL.
 */
struct dmp_span *dmp_place_cached(const struct dmp_spanset *cache, const struct dmp_shape *shape)
{
	struct dmp_span *span = dmp_place_best(cache, shape);

	if (span && span->len > shape->batch && span->len > shape->region_size >> SMALL_SPAN_SHIFT)
		return NULL;
	return span;
}

/* Where in [start, end), which has room, the request goes. */
u64 dmp_place_within(u64 start, u64 end, const struct dmp_shape *shape)
{
	return round_up(start, shape->align);
}

static bool place_around(const struct dmp_span *span, const struct dmp_spanset *l1,
			 const struct dmp_shape *shape, u64 *start)
{
	const struct dmp_span *below, *above;
	u64 from, to;

	if (!span)
		return false;
	below = span->start ? dmp_spanset_at(l1, span->start - 1) : NULL;
	above = dmp_spanset_at(l1, dmp_span_end(span));
	from = (below ?: span)->start;
	to = dmp_span_end(above ?: span);
	if (!dmp_range_fits(from, to, shape->len, shape->align))
		return false;
	*start = dmp_place_within(from, to, shape);
	return true;
}

/**
 * dmp_place_growth() - choose where an L1 grows
 * @region: the region's idle spans
 * @l1: the idle spans of L1, which count where they touch one of the region's
 * @shape: the request
 * @start: where it goes
 *
 * Return: false if no place was found.
 */
bool dmp_place_growth(const struct dmp_spanset *region, const struct dmp_spanset *l1,
		      const struct dmp_shape *shape, u64 *start)
{
	return place_around(dmp_place_best(region, shape), l1, shape, start) ||
	       place_around(dmp_layers_largest(region->layers), l1, shape, start);
}
