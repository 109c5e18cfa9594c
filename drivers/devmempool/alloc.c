// SPDX-License-Identifier: GPL-2.0
/* Building the blocks of a request, and publishing all of them or none. */
#include <devmempool/ladder.h>
#include <devmempool/request.h>
#include <devmempool/warm.h>
#include <devmempool/window.h>

static int give_names(struct dmp_stream *stream, struct dmp_block *block, const char *label,
		      u64 session)
{
	struct dmp_detail *detail = dmp_block_detail(block);

	if (!detail)
		return -ENOMEM;
	strscpy(detail->label, label ?: "", sizeof(detail->label));
	return session ? dmp_session_prepare(&stream->commons->sessions, &detail->member, session) : 0;
}

static int give_window(struct dmp_stream *stream, struct dmp_detail *detail)
{
	struct dmp_span *window;

	if (!dmp_memory_can(&stream->region->memory, DEVMEMPOOL_CAP_CPU))
		return 0;
	window = dmp_window_open(&stream->commons->l1, &detail->extents, dmp_detail_reach(detail));
	if (IS_ERR(window))
		return PTR_ERR(window);
	detail->window = window;
	return 0;
}

/* Gives a block, which has its memory, all that a plain one does without. */
static int give_detail(struct dmp_stream *stream, struct dmp_block *block,
		       const struct dmp_request *request, const struct dmp_layout *layout)
{
	const struct devmempool_alloc *args = &request->args;
	struct dmp_detail *detail;
	int err;

	err = give_names(stream, block, request->label, args->session);
	if (err)
		return err;
	detail = block->detail;
	detail->slots = args->slots;
	detail->granule = layout->need.granule ?: layout->step;
	detail->align = layout->need.shape.align;
	detail->max_extents = layout->need.max_extents;
	block->kind = args->kind;
	switch (args->kind) {
	case DEVMEMPOOL_KIND_ARENA:
		return dmp_block_spread(block, 0);
	case DEVMEMPOOL_KIND_EXPANDABLE:
		detail->reserve = args->reserve;
		return dmp_block_spread(block, 0) ?: give_window(stream, detail);
	default:
		if (block->span)
			return 0;
		block->kind = DEVMEMPOOL_KIND_SCATTERED;
		detail->reserve = dmp_block_len(block);
		return give_window(stream, detail);
	}
}

static void discard_all(struct dmp_stream *stream, struct list_head *built)
{
	struct dmp_block *block, *next;

	list_for_each_entry_safe(block, next, built, node)
		dmp_block_discard(stream, block);
	INIT_LIST_HEAD(built);
}

static __always_inline int build(struct dmp_ladder *ladder, const struct dmp_request *request,
				 struct dmp_layout *layout, struct list_head *built)
{
	const struct devmempool_alloc *args = &request->args;
	bool detailed = args->kind || args->session || request->label;
	struct dmp_shape *shape = &layout->need.shape;
	u64 length = 0;
	int err = 0;
	u32 i;

	shape->batch = layout->total;
	for (i = 0; i < args->count && !err; i++) {
		struct dmp_block *block;

		if (!i || request->lengths) {
			length = dmp_request_length(request, i);
			dmp_layout_len(layout, length, &shape->len);
		}
		block = likely(length) ? dmp_ladder_take(ladder, &layout->need) :
					 dmp_block_new(ladder->stream);
		if (IS_ERR(block))
			return PTR_ERR(block);
		shape->batch -= shape->len;
		list_add_tail(&block->node, built);
		block->requested = length * layout->slots;
		block->whole_pages = args->flags & DEVMEMPOOL_ALLOC_EXPORTABLE;
		if (unlikely(detailed || !block->span))
			err = give_detail(ladder->stream, block, request, layout);
	}
	return err;
}

static __always_inline void publish(struct dmp_stream *stream, struct list_head *built,
				    struct devmempool_block *out)
{
	struct dmp_region *region = stream->region;
	u64 requested = 0, count = 0;
	struct dmp_block *block;

	list_for_each_entry(block, built, node) {
		requested += block->requested;
		dmp_block_describe(block, &region->memory, out);
		if (unlikely(block->detail))
			dmp_session_update(&stream->commons->sessions, &block->detail->member,
					   block->handle, out->length);
		dmp_block_begin(stream, block, out);
		out++;
		count++;
	}
	list_splice_tail(built, &stream->blocks);
	stream->nr_blocks += count;
	stream->pool.allocations += count;
	dmp_gauge_add(&stream->pool.requested, requested);
}

/* Unlocks the stream. */
static noinline int alloc_by_ladder(struct dmp_client *client, struct dmp_stream *stream,
				    struct dmp_request *request, struct devmempool_block *out)
{
	struct devmempool_alloc *args = &request->args;
	struct dmp_ladder ladder = {
		.client = client,
		.stream = stream,
		.deadline = args->deadline,
		.label = request->label ?: "",
		.flags = dmp_ladder_flags(client->region, args->kind, args->flags),
	};
	struct dmp_layout layout;
	LIST_HEAD(built);
	int err;

	err = dmp_request_lay_out(request, stream, &layout);
	if (unlikely(err)) {
		dmp_stream_unlock(stream);
		return err;
	}

	dmp_ladder_begin(&ladder);
	do {
		err = build(&ladder, request, &layout, &built);
		if (unlikely(!err && dmp_ladder_must_cleanse(&ladder)))
			err = dmp_ladder_cleanse(&ladder, &built);
		if (unlikely(err))
			discard_all(stream, &built);
	} while (dmp_ladder_retry(&ladder, &err));
	if (likely(!err))
		publish(stream, &built, out);
	dmp_ladder_end(&ladder);
	args->out_largest = ladder.largest;
	return err;
}

/**
 * dmp_alloc() - allocate blocks, all of them or none; call with no lock held
 * @client: the client
 * @request: what it asks for; the count is from 1 to DMP_MAX_BATCH
 * @out: takes a description of each block
 *
 * Return: 0 or a negative errno, as DEVMEMPOOL_IOC_ALLOC does. The caller counts a failure.
 */
int dmp_alloc(struct dmp_client *client, struct dmp_request *request, struct devmempool_block *out)
{
	struct dmp_stream *stream;

	if (unlikely(dmp_region_gone(client->region)))
		return -ENODEV;
	stream = dmp_client_lock_stale(client, request->args.stream);
	if (unlikely(!stream))
		return -ENOENT;
	if (unlikely(!dmp_warm_alloc(stream, request, out)))
		return alloc_by_ladder(client, stream, request, out);
	dmp_stream_unlock(stream);
	return 0;
}

static int publish_import(struct dmp_stream *stream, struct devmempool_import *args,
			  const char *label, struct dmp_import *import)
{
	struct dmp_block *block = dmp_block_new(stream);
	LIST_HEAD(built);
	int err;

	if (IS_ERR(block))
		return PTR_ERR(block);
	err = give_names(stream, block, label, args->session);
	if (err) {
		dmp_block_discard(stream, block);
		return err;
	}
	block->kind = DEVMEMPOOL_KIND_IMPORTED;
	block->detail->import = import;
	/* It takes nothing from the region. */
	block->requested = 0;
	list_add(&block->node, &built);
	publish(stream, &built, &args->out_block);
	return 0;
}

/* Makes a block of @dmabuf, as DEVMEMPOOL_IOC_IMPORT does. Call with no lock held. */
int dmp_alloc_imported(struct dmp_client *client, struct devmempool_import *args, const char *label,
		       struct dma_buf *dmabuf)
{
	struct dmp_import *import;
	struct dmp_stream *stream;
	int err = -ENOENT;

	import = dmp_import_create(client->region, dmabuf,
				   args->flags & DEVMEMPOOL_DMABUF_READ_ONLY);
	if (IS_ERR(import))
		return PTR_ERR(import);
	stream = dmp_client_lock_stream(client, args->stream);
	if (stream) {
		err = publish_import(stream, args, label, import);
		dmp_stream_unlock(stream);
	}
	if (err)
		dmp_import_release(import);
	return err;
}

/* Takes back blocks that userspace could not be told of. */
void dmp_alloc_undo(struct dmp_client *client, const struct devmempool_block *blocks, u32 count)
{
	while (count--) {
		struct dmp_block *block = dmp_block_lock(&client->commons, blocks[count].handle);
		struct dmp_stream *stream;

		if (!block)
			continue;
		stream = block->stream;
		/* Another thread may have guessed the handle, and made the block its own. */
		if (block->references == 1 && stream->pool.allocations) {
			dmp_block_put(stream, block, 0);
			stream->pool.allocations--;
			stream->pool.frees--;
		}
		dmp_stream_unlock(stream);
	}
}

/* Counts a refusal against the stream that was named, or against stream 0 if there is none. */
void dmp_alloc_count_failure(struct dmp_client *client, u64 stream_id)
{
	struct dmp_stream *stream = dmp_client_lock_stream(client, stream_id) ?:
				    dmp_client_lock_stream(client, DEVMEMPOOL_CLIENT_STREAM);

	stream->pool.failures++;
	dmp_stream_unlock(stream);
}
