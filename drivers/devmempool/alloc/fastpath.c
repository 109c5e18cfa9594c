// SPDX-License-Identifier: GPL-2.0
/* The fast path: plain blocks from the stream's own cache, under no lock but the stream's. */
#include "alloc/alloc.h"

/* Lengths up to this can be rounded and added up with no check for overflow. */
#define LONGEST	BIT_ULL(48)

static bool is_plain(const struct dmp_alloc_ctx *ctx)
{
	const struct devmempool_alloc *args = &ctx->args;

	return !((args->flags & ~(DEVMEMPOOL_ALLOC_DEVICE_ONLY | DEVMEMPOOL_ALLOC_SCATTER)) |
		 args->alignment | args->session | args->kind | args->slots | args->reserve |
		 args->granule | args->max_extents | args->reserved | args->boundary |
		 args->highest) && !ctx->label;
}

/* The rounded lengths together, or 0 if one needs a closer look. */
static u64 add_up(const struct dmp_alloc_ctx *ctx, u64 unit)
{
	u32 count = ctx->args.count;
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

/* Makes a block of @span, with a cached handle. The caller adds up the occupied bytes. */
static __always_inline void publish(struct dmp_stream *stream, struct dmp_span *span, u64 length,
				    struct devmempool_block *out)
{
	struct dmp_block *block = dmp_handle_cache_pop(&stream->handle_cache);

	dmp_pool_count_occupied(&stream->pool, span->len);
	WRITE_ONCE(block->stream, stream);
	block->span = span;
	block->stamp = 0;
	block->requested = length;
	block->whole_pages = false;
	dmp_block_publish(stream, block, out);
}

/**
 * dmp_alloc_fastpath() - serve a request from one span of its stream's cache, if that is simple
 * @stream: its stream, locked and refreshed
 * @ctx: the request, which may be wrong in any way but its count
 * @out: takes a description of each block
 *
 * Return: true if it was served; false to leave all of it to the slow path.
 */
bool dmp_alloc_fastpath(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
			struct devmempool_block *out)
{
	struct dmp_spanset *cache = &stream->pool.idle;
	u64 unit = stream->pool.settings.unit, total = add_up(ctx, unit), start;
	struct dmp_fit fit = {
		.len = total, .align = unit, .batch = total, .hints = &stream->client->l1.hints,
	};
	u32 count = ctx->args.count, i;
	struct dmp_span *rest;

	if (unlikely(!total || !is_plain(ctx) || dmp_stream_over_limit(stream) ||
		     !dmp_memory_can(&stream->region->memory, DEVMEMPOOL_CAP_COHERENT)))
		return false;
	rest = dmp_place_cached(cache, &fit);
	if (unlikely(!rest || dmp_stream_avoids(stream, rest) ||
		     !dmp_handle_cache_has(&stream->handle_cache, count) ||
		     dmp_spanset_reserve(cache, DMP_CUT_NODES + count - 1)))
		return false;
	start = dmp_place_in(rest, &fit);
	rest = dmp_spanset_cut(cache, rest, start, total);
	for (i = 0; i < count - 1; i++) {
		u64 length = dmp_alloc_length(ctx, i), len = round_up(length, unit);

		publish(stream, dmp_spanset_new_node(cache, start, len), length, out++);
		start += len;
	}
	rest->len -= start - rest->start;
	rest->start = start;
	publish(stream, rest, dmp_alloc_length(ctx, i), out);
	dmp_watermark_add(&stream->pool.occupied, total);
	return true;
}
