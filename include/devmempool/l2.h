/* SPDX-License-Identifier: GPL-2.0 */
/* Moving spans between a stream's L2 and its client's L1. All of it needs the stream's lock. */
#ifndef _DEVMEMPOOL_L2_H
#define _DEVMEMPOOL_L2_H

#include <devmempool/stream.h>

void dmp_l2_sample(struct dmp_stream *stream);
u64 dmp_l2_recycle(struct dmp_stream *stream, u64 keep);
void dmp_l2_trim(struct dmp_stream *stream);
void dmp_l2_free_slow(struct dmp_stream *stream, struct dmp_span *span);
struct dmp_span *dmp_l2_refill(struct dmp_stream *stream, const struct dmp_shape *shape,
			       enum dmp_reach reach);
struct dmp_span *dmp_l2_extend(struct dmp_stream *stream, const struct dmp_shape *shape);
int dmp_l2_borrow(struct dmp_stream *stream, u64 start, u64 len);
void dmp_l2_unfix(struct dmp_stream *stream);

/* Whether no setting bounds the cache, as is the default. */
static inline bool dmp_l2_keeps_all(const struct dmp_stream *stream)
{
	const struct dmp_settings *settings = &stream->pool.settings;

	return (settings->limit & settings->keep_idle & settings->layer_spans &
		settings->direct_from) == U64_MAX;
}

/* Takes back an occupied span that no work touches. Never fails. */
static inline void dmp_l2_free(struct dmp_stream *stream, struct dmp_span *span)
{
	if (likely(dmp_l2_keeps_all(stream)))
		dmp_pool_free(&stream->pool, span);
	else
		dmp_l2_free_slow(stream, span);
}

#endif /* _DEVMEMPOOL_L2_H */
