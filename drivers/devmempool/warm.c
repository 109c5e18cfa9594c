// SPDX-License-Identifier: GPL-2.0
/* All that could fail is settled first, so that each block is published as it is made. */
#include <devmempool/pending.h>
#include <devmempool/request.h>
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

/* The rounded lengths together; or 0 if one of them needs a closer look. */
static __always_inline u64 add_up(const struct dmp_request *request, u32 count, u64 unit)
{
	u64 total = 0;

	if (request->lengths && request->args.length)
		return 0;
	while (count--) {
		u64 length = dmp_request_length(request, count);

		if (unlikely(length - 1 >= LONGEST))
			return 0;
		total += round_up(length, unit);
	}
	return total;
}

/* Makes a block of @span, from a record in stock. */
static __always_inline void publish(struct dmp_stream *stream, struct dmp_span *span, u64 length,
				    struct devmempool_block *out)
{
	struct dmp_block *block = dmp_stock_pop(&stream->stock);

	dmp_pool_occupy(&stream->pool, span->len);
	WRITE_ONCE(block->stream, stream);
	block->stamp = 0;
	block->requested = length;
	block->whole_pages = false;
	list_add_tail(&block->node, &stream->blocks);
	dmp_gauge_add(&stream->pool.requested, length);
	block->span = span;
	dmp_block_describe(block, &stream->region->memory, out);
	dmp_block_begin(stream, block, out);
}

static __always_inline bool carve(struct dmp_stream *stream, const struct dmp_request *request,
				  u32 count, struct devmempool_block *out)
{
	struct dmp_spanset *cache = &stream->pool.idle;
	u64 unit = stream->pool.settings.unit, total = add_up(request, count, unit);
	struct dmp_shape shape = {
		.len = total, .align = unit, .batch = total, .site = &stream->commons->l1.site,
	};
	struct dmp_span *rest = likely(total) ? dmp_place_cached(cache, &shape) : NULL;
	u32 i;

	if (unlikely(!rest || !dmp_stock_has(&stream->stock, count) ||
		     dmp_spanset_reserve(cache, DMP_CUT_NODES + count - 1)))
		return false;
	rest = dmp_spanset_cut(cache, rest, dmp_place_in(rest, &shape), total);
	for (i = 0; i < count - 1; i++) {
		u64 length = dmp_request_length(request, i), len = round_up(length, unit);

		publish(stream, dmp_spanset_new_node(cache, rest->start, len), length, out++);
		rest->start += len;
		rest->len -= len;
	}
	publish(stream, rest, dmp_request_length(request, i), out);
	stream->nr_blocks += count;
	stream->pool.allocations += count;
	return true;
}

static noinline bool carve_many(struct dmp_stream *stream, const struct dmp_request *request,
				struct devmempool_block *out)
{
	return carve(stream, request, request->args.count, out);
}

/**
 * dmp_warm_alloc() - serve a request from the stream's cache, if that is simple
 * @stream: its stream, locked
 * @request: the request, which may be wrong in any way but its count
 * @out: takes a description of each block
 *
 * Return: true if it was served; false, with no figure changed, to leave it to the ladder.
 */
bool dmp_warm_alloc(struct dmp_stream *stream, const struct dmp_request *request,
		    struct devmempool_block *out)
{
	const struct dmp_region *region = stream->region;

	lockdep_assert_held(&stream->lock);
	if (unlikely(!is_plain(request) || dmp_waiters_any(&region->waiters) ||
		     !dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_COHERENT)))
		return false;
	if (request->args.count == 1)
		return carve(stream, request, 1, out);
	return carve_many(stream, request, out);
}
