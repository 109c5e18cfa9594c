/* SPDX-License-Identifier: GPL-2.0 */
/* The placement policy: which idle span serves a request, and which part of it. */
#ifndef _DEVMEMPOOL_PLACE_H
#define _DEVMEMPOOL_PLACE_H

#include <devmempool/pool.h>

/**
 * struct dmp_shape - the span that a request needs
 * @len: its length
 * @align: its alignment
 * @batch: @len, and the lengths of the blocks that follow it in its batch
 * @region_size: the size of the region, which is what makes a span large or small
 */
struct dmp_shape {
	u64 len;
	u64 align;
	u64 batch;
	u64 region_size;
};

struct dmp_span *dmp_place_cached(const struct dmp_spanset *cache, const struct dmp_shape *shape);
struct dmp_span *dmp_place_best(const struct dmp_spanset *idle, const struct dmp_shape *shape);
u64 dmp_place_within(u64 start, u64 end, const struct dmp_shape *shape);
bool dmp_place_growth(const struct dmp_spanset *region, const struct dmp_spanset *l1,
		      const struct dmp_shape *shape, u64 *start);

/* Where in @span, which has room, the request goes. */
static inline u64 dmp_place_in(const struct dmp_span *span, const struct dmp_shape *shape)
{
	if (span->len == shape->len)
		return span->start;
	return dmp_place_within(span->start, dmp_span_end(span), shape);
}

#endif /* _DEVMEMPOOL_PLACE_H */
