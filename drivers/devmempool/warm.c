// SPDX-License-Identifier: GPL-2.0
/* All that could fail is settled first, so that each block is published as it is made. */
#include <devmempool/l2.h>
#include <devmempool/request.h>
#include <devmempool/ring.h>
#include <devmempool/warm.h>

/* Lengths up to this can be rounded and added up with no check for overflow. */
#define LONGEST	BIT_ULL(48)

static bool is_plain(const struct dmp_request *request)
{
	const struct devmempool_alloc *args = &request->args;

	return !((args->flags & ~(DEVMEMPOOL_ALLOC_DEVICE_ONLY | DEVMEMPOOL_ALLOC_SCATTER)) |
		 args->alignment | args->session | args->kind | args->slots | args->reserve |
		 args->granule | args->max_extents | args->reserved) && !request->label;
}

/* The rounded lengths together, or 0 if one needs a closer look. @asked takes them unrounded. */
static __always_inline u64 add_up(const struct dmp_request *request, u32 count, u64 unit,
				  u64 *asked)
{
	u64 total = 0, bits = 0;

	if (request->lengths && request->args.length)
		return 0;
	for (*asked = 0; count--;) {
		u64 length = dmp_request_length(request, count);

		bits |= length - 1;
		*asked += length;
		total += round_up(length, unit);
	}
	return likely(bits < LONGEST) ? total : 0;
}

static __always_inline void begin(struct dmp_stream *stream, struct dmp_block *block,
				  const struct dmp_span *span, u64 length,
				  struct devmempool_block *out)
{
	block->stamp = 0;
	block->requested = length;
	block->whole_pages = false;
	out->handle = block->handle;
	dmp_span_describe(span, &stream->region->memory, out);
	out->kind = DEVMEMPOOL_KIND_PLAIN;
	dmp_block_begin(stream, block, out);
}

/* Makes a block of @span, from a record in stock. The caller raises the gauges. */
static __always_inline void publish(struct dmp_stream *stream, struct dmp_span *span, u64 length,
				    struct devmempool_block *out)
{
	struct dmp_block *block = dmp_stock_pop(&stream->stock);

	dmp_pool_count_occupied(&stream->pool, span->len);
	WRITE_ONCE(block->stream, stream);
	block->span = span;
	list_add_tail(&block->node, &stream->blocks);
	begin(stream, block, span, length, out);
}

static __always_inline bool carve(struct dmp_stream *stream, const struct dmp_request *request,
				  u32 count, struct devmempool_block *out)
{
	struct dmp_spanset *cache = &stream->pool.idle;
	u64 unit = stream->pool.settings.unit, asked, total = add_up(request, count, unit, &asked);
	struct dmp_shape shape = {
		.len = total, .align = unit, .batch = total, .site = &stream->commons->l1.site,
	};
	struct dmp_span *rest = likely(total) ? dmp_place_cached(cache, &shape) : NULL;
	u64 start;
	u32 i;

	if (unlikely(!rest || !dmp_stock_has(&stream->stock, count) ||
		     dmp_spanset_reserve(cache, DMP_CUT_NODES + count - 1)))
		return false;
	start = dmp_place_in(rest, &shape);
	rest = dmp_spanset_cut(cache, rest, start, total);
	for (i = 0; i < count - 1; i++) {
		u64 length = dmp_request_length(request, i), len = round_up(length, unit);

		publish(stream, dmp_spanset_new_node(cache, start, len), length, out++);
		start += len;
	}
	rest->len -= start - rest->start;
	rest->start = start;
	publish(stream, rest, dmp_request_length(request, i), out);
	dmp_gauge_add(&stream->pool.occupied, total);
	dmp_gauge_add(&stream->pool.requested, asked);
	stream->nr_blocks += count;
	stream->pool.allocations += count;
	return true;
}

static noinline bool carve_one(struct dmp_stream *stream, const struct dmp_request *request,
			       struct devmempool_block *out)
{
	return carve(stream, request, 1, out);
}

static noinline bool carve_many(struct dmp_stream *stream, const struct dmp_request *request,
				struct devmempool_block *out)
{
	return carve(stream, request, request->args.count, out);
}

/*
 * If the next entry of the ring frees a span that would be an exact fit in the
 * cache, the new block takes over that span and its record, and no tree changes.
 */
static __always_inline bool hand_over(struct dmp_stream *stream, u64 length,
				      struct devmempool_block *out)
{
	const struct devmempool_ring_entry *entry = &stream->timeline.page->ring[stream->head];
	u64 handle = READ_ONCE(entry->handle), point = READ_ONCE(entry->point);
	struct dmp_block *block = dmp_stock_find(&stream->stock, &stream->commons->handles, handle);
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
	    !stream->stock.serials || stream->timeline.detached)
		return false;

	dmp_block_announce_end(stream, block, max(block->stamp, point));
	dmp_ring_advance(stream, dmp_ring_next(stream->head));
	pool->frees++;
	pool->allocations++;
	dmp_gauge_add(&pool->requested, length - block->requested);
	dmp_stock_rename(&stream->stock, block);
	begin(stream, block, span, length, out);
	return true;
}

/**
 * dmp_warm_alloc() - refresh a stream, and serve a request from its cache if that is simple
 * @stream: its stream, locked
 * @request: the request, which may be wrong in any way but its count
 * @out: takes a description of each block
 *
 * Return: true if it was served; false to leave all of it to the ladder.
 */
bool dmp_warm_alloc(struct dmp_stream *stream, const struct dmp_request *request,
		    struct devmempool_block *out)
{
	const struct dmp_region *region = stream->region;
	u32 tail = dmp_ring_look(stream);

	if (unlikely(!is_plain(request) || dmp_waiters_any(&region->waiters) ||
		     dmp_stream_over_limit(stream) ||
		     !dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_COHERENT))) {
		if (tail != stream->head)
			dmp_ring_read(stream, tail);
		return false;
	}
	if (tail == dmp_ring_next(stream->head) && request->args.count == 1 && !request->lengths &&
	    hand_over(stream, request->args.length, out))
		return true;
	if (tail != stream->head)
		dmp_ring_read(stream, tail);
	if (request->args.count == 1)
		return carve_one(stream, request, out);
	return carve_many(stream, request, out);
}
