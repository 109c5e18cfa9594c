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
		 args->granule | args->max_extents | args->reserved) && !ctx->label;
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

static __always_inline void begin(struct dmp_stream *stream, struct dmp_block *block, u64 length,
				  struct devmempool_block *out)
{
	block->stamp = 0;
	block->requested = length;
	block->whole_pages = false;
	dmp_block_publish(stream, block, out);
}

/* Makes a block of @span, with a cached handle. The caller adds up the occupied bytes. */
static __always_inline void publish(struct dmp_stream *stream, struct dmp_span *span, u64 length,
				    struct devmempool_block *out)
{
	struct dmp_block *block = dmp_handle_cache_pop(&stream->handle_cache);

	dmp_pool_count_occupied(&stream->pool, span->len);
	WRITE_ONCE(block->stream, stream);
	block->span = span;
	begin(stream, block, length, out);
}

static __always_inline bool carve(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
				  u32 count, struct devmempool_block *out)
{
	struct dmp_spanset *cache = &stream->pool.idle;
	u64 unit = stream->pool.settings.unit, total = add_up(ctx, count, unit);
	struct dmp_fit fit = {
		.len = total, .align = unit, .batch = total, .hints = &stream->client->l1.hints,
	};
	struct dmp_span *rest = likely(total) ? dmp_place_cached(cache, &fit) : NULL;
	u64 start;
	u32 i;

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

static noinline bool carve_one(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
			       struct devmempool_block *out)
{
	return carve(stream, ctx, 1, out);
}

static noinline bool carve_many(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
				struct devmempool_block *out)
{
	return carve(stream, ctx, ctx->args.count, out);
}

/*
 * If the next entry of the ring frees a span that would be an exact fit in the
 * cache, the new block takes over that span and its struct, and no tree changes.
 */
static __always_inline bool hand_over(struct dmp_stream *stream, u64 length,
				      struct devmempool_block *out)
{
	const struct devmempool_ring_entry *entry = &stream->timeline.page->ring[stream->head];
	u64 handle = READ_ONCE(entry->handle), point = READ_ONCE(entry->point);
	struct dmp_block *block = dmp_handle_cache_find(&stream->handle_cache,
							&stream->client->handles, handle);
	struct dmp_pool *pool = &stream->pool;
	u64 unit = pool->settings.unit;
	const struct dmp_span *span;

	if (!dmp_block_is_live_on(block, stream, handle) ||
	    !dmp_block_is_idle_at_once(stream, block, point))
		return false;
	span = block->span;
	/* No span is empty, so this also turns away a length of 0, or one that wraps. */
	if (span->len != round_up(length, unit) || !IS_ALIGNED(span->start, unit) ||
	    dmp_spanset_touches(&pool->idle, span) || !dmp_l2_keeps_all(stream) ||
	    !stream->handle_cache.serials || stream->timeline.detached ||
	    dmp_stream_avoids(stream, span))
		return false;

	dmp_block_retire(stream, block, max(block->stamp, point));
	dmp_ring_advance(stream, dmp_ring_next(stream->head));
	dmp_handle_cache_rename(&stream->handle_cache, block);
	begin(stream, block, length, out);
	return true;
}

/**
 * dmp_alloc_fastpath() - refresh a stream, and serve a request from its cache if that is simple
 * @stream: its stream, locked
 * @ctx: the request, which may be wrong in any way but its count
 * @out: takes a description of each block
 *
 * Return: true if it was served; false to leave all of it to the slow path.
 */
bool dmp_alloc_fastpath(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
			struct devmempool_block *out)
{
	const struct dmp_region *region = stream->region;
	u32 tail = dmp_ring_look(stream);

	if (unlikely(!is_plain(ctx) || dmp_stream_over_limit(stream) ||
		     !dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_COHERENT))) {
		if (tail != stream->head)
			dmp_ring_read(stream, tail);
		return false;
	}
	if (tail == dmp_ring_next(stream->head) && ctx->args.count == 1 && !ctx->lengths &&
	    hand_over(stream, ctx->args.length, out))
		return true;
	if (tail != stream->head)
		dmp_ring_read(stream, tail);
	if (ctx->args.count == 1)
		return carve_one(stream, ctx, out);
	return carve_many(stream, ctx, out);
}
