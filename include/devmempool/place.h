/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The placement policy: which idle span serves a request, and which part of it.
 *
 * - The shortest span with room serves it.
 * - A pool sees only its own holes, so it splits a span without looking further
 *   only if the span is small.
 * - But while most of the region is unused, each stream keeps to its own cache.
 * - A client fills spans from its own end of the region, and the next client
 *   takes the other end, so that the holes of each can merge.
 * - A client that is alone puts a large block at the side of its span that is
 *   nearer to an end of the region, which keeps the middle open.
 */
#ifndef _DEVMEMPOOL_PLACE_H
#define _DEVMEMPOOL_PLACE_H

#include <devmempool/pool.h>

/**
 * struct dmp_site - what a client's placement knows of the region
 * @start: the first address of the region's largest segment
 * @end: the end of that segment
 * @region_size: the size of the region, which is what makes a span large or small
 * @small_span: a pool may split a span up to this length without looking further
 * @large_block: a block of this length or more goes to the nearer end
 * @from_top: other blocks go to the top of their spans
 *
 * The last three change in dmp_site_review(), and are read with no lock. They
 * are hints: any value, even a torn one, gives a valid place.
 */
struct dmp_site {
	u64 start;
	u64 end;
	u64 region_size;
	u64 small_span;
	u64 large_block;
	bool from_top;
};

/**
 * struct dmp_shape - the span that a request needs
 * @len: its length
 * @align: its alignment
 * @batch: @len, and the lengths of the blocks that follow it in its batch
 * @site: its client's
 */
struct dmp_shape {
	u64 len;
	u64 align;
	u64 batch;
	const struct dmp_site *site;
};

void dmp_site_init(struct dmp_site *site, u64 start, u64 end, u64 region_size);
void dmp_site_review(struct dmp_site *site, const struct dmp_spanset *region, u64 held, u64 len);
bool dmp_site_is_roomy(const struct dmp_site *site, u64 held, u64 len);

u64 dmp_place_within(u64 start, u64 end, const struct dmp_shape *shape);
bool dmp_place_growth(const struct dmp_spanset *region, const struct dmp_spanset *l1,
		      const struct dmp_shape *shape, u64 *start);

/* The best fit, however loose. */
static inline struct dmp_span *dmp_place_best(const struct dmp_spanset *idle,
					      const struct dmp_shape *shape)
{
	return dmp_spanset_fit(idle, shape->len, shape->align);
}

/**
 * dmp_place_cached() - find a span that may be used without looking further
 * @cache: a stream's idle or pending spans; or L1's, before it has swept its streams
 * @shape: the request
 *
 * Return: the best fit, if it is small or the request will use it up; else NULL.
 */
static inline struct dmp_span *dmp_place_cached(const struct dmp_spanset *cache,
						const struct dmp_shape *shape)
{
	struct dmp_span *span = dmp_place_best(cache, shape);

	if (span && span->len > shape->batch && span->len > READ_ONCE(shape->site->small_span))
		return NULL;
	return span;
}

/* Where in @span, which has room, the request goes. */
static inline u64 dmp_place_in(const struct dmp_span *span, const struct dmp_shape *shape)
{
	if (span->len == shape->len)
		return span->start;
	return dmp_place_within(span->start, dmp_span_end(span), shape);
}

#endif /* _DEVMEMPOOL_PLACE_H */
