// SPDX-License-Identifier: GPL-2.0
/* The fast path: plain blocks from the stream's own cache, under no lock but the stream's. */
#include "alloc/alloc.h"

/* Lengths up to this can be rounded and added up with no check for overflow. */
#define LONGEST	BIT_ULL(48)

static __always_inline bool is_plain(const struct dmp_alloc_ctx *ctx)
{
	const struct devmempool_alloc *args = &ctx->args;

	if (args->flags & ~(DEVMEMPOOL_ALLOC_DEVICE_ONLY | DEVMEMPOOL_ALLOC_SCATTER))
		return false;
	/* The shortest request has none of the other fields. */
	return likely(args->size == DEVMEMPOOL_ALLOC_SIZE_MIN) ||
	       (!(args->alignment | args->session | args->kind | args->slots | args->reserve |
		  args->granule | args->max_extents | args->reserved | args->boundary |
		  args->highest) && !ctx->label);
}

/* The rounded lengths together, or 0 if one needs a closer look. */
static __always_inline u64 add_up(const struct dmp_alloc_ctx *ctx, u32 count, u64 unit)
{
	u64 total = 0, bits = 0;

	if (ctx->lengths && ctx->args.length)
		return 0;
	while (count--) {
		u64 length = dmp_alloc_length(ctx, count);

		bits |= length - 1;
		total += round_up(length, unit);
	}
	return likely(bits < LONGEST) ? total : 0;
}

/* Makes a block of @span, with a cached handle. The caller counts the span as occupied. */
static __always_inline void publish(struct dmp_stream *stream, struct dmp_span *span, u64 length,
				    struct devmempool_block *out)
{
	struct dmp_block *block = dmp_handle_cache_pop(&stream->handle_cache);

	WRITE_ONCE(block->stream, stream);
	block->span = span;
	block->stamp = 0;
	block->requested = length;
	block->whole_pages = false;
	dmp_block_publish(stream, block, out);
}

static __always_inline bool serve(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
				  u32 count, struct devmempool_block *out)
{
	struct dmp_spanset *cache = &stream->pool.idle;
	u64 unit = stream->pool.settings.unit, total = add_up(ctx, count, unit), start;
	struct dmp_fit fit = {
		.len = total,
		.align = unit,
		.hints = &stream->client->l1.hints,
		.avoid = dmp_stream_avoids(stream, NULL),
	};
	struct dmp_span *rest;
	u32 i;

	if (unlikely(!total || !is_plain(ctx) || dmp_stream_over_limit(stream) ||
		     !dmp_memory_can(&stream->region->memory, DEVMEMPOOL_CAP_COHERENT)))
		return false;
	rest = dmp_l2_find(stream, &fit, &start);
	if (unlikely(!rest || !dmp_handle_cache_has(&stream->handle_cache, count) ||
		     dmp_spares_reserve(cache->spares, DMP_CUT_NODES + count - 1)))
		return false;
	rest = dmp_spanset_cut(cache, rest, start, total);
	for (i = 0; i < count - 1; i++) {
		u64 length = dmp_alloc_length(ctx, i), len = round_up(length, unit);

		dmp_pool_count_occupied(&stream->pool, len);
		publish(stream, dmp_spares_get(cache->spares, start, len), length, out++);
		start += len;
	}
	rest->len -= start - rest->start;
	rest->start = start;
	dmp_pool_count_occupied(&stream->pool, rest->len);
	publish(stream, rest, dmp_alloc_length(ctx, i), out);
	dmp_watermark_add(&stream->pool.occupied, total);
	dmp_stream_unlock(stream);
	return true;
}

static noinline bool serve_batch(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
				 struct devmempool_block *out)
{
	return serve(stream, ctx, ctx->args.count, out);
}

/**
 * dmp_alloc_fastpath() - serve a request from one span, if that is simple
 * @stream: its stream, locked and refreshed
 * @ctx: the request, which may be wrong in any way but its count
 * @out: takes a description of each block
 *
 * Return: true if it was served, and the stream is unlocked; false to leave all of it to the slow path.
 */
bool dmp_alloc_fastpath(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
			struct devmempool_block *out)
{
	return likely(ctx->args.count == 1) ? serve(stream, ctx, 1, out) :
					      serve_batch(stream, ctx, out);
}
