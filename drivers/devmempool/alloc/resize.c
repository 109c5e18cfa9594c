// SPDX-License-Identifier: GPL-2.0
/*
 * Growing and shrinking in place. The difference is a block of its own for a
 * moment: one that is built and then merged in, or split off and then freed.
 */
#include <linux/sched/signal.h>

#include "alloc/alloc.h"

/* The longest pause between two looks at a tail that work may still use. */
#define LONGEST_PAUSE	(HZ / 50)

static int copy_uses(struct dmp_block *to, const struct dmp_block *from)
{
	const struct dmp_block_ext *ext = from->ext;
	int err = 0;
	u32 i;

	for (i = 0; ext && i < ext->nr_uses && !err; i++)
		err = dmp_block_add_use(to, ext->uses[i].timeline, ext->uses[i].stream);
	return err;
}

/* Moves what follows the first @len bytes to @tail, and unmaps it from the block's own range. */
static int split_extents(struct dmp_stream *stream, struct dmp_block *block, u64 len,
			 struct dmp_block *tail)
{
	struct dmp_extents *extents = &block->ext->extents;
	const struct dmp_extent *first = dmp_extents_find(extents, len);
	const struct dmp_span *mmap_range = block->ext->mmap_range;
	u32 keep = first - extents->at, i;
	struct dmp_mapping *mapping = &stream->client->l1.mapping;

	if (dmp_block_spread(tail, extents->count - keep) ||
	    dmp_spares_reserve(stream->pool.idle.spares, 1))
		return -ENOMEM;
	rt_mutex_lock(&mapping->lock);
	if (first->skip < len) {
		dmp_extents_append(&tail->ext->extents,
				   dmp_pool_split(&stream->pool, first->span, len - first->skip));
		keep++;
	}
	for (i = keep; i < extents->count; i++)
		dmp_extents_append(&tail->ext->extents, extents->at[i].span);
	extents->count = keep;
	if (mmap_range)
		dmp_mapping_clear(mapping, mmap_range->start + len, mmap_range->len - len);
	rt_mutex_unlock(&mapping->lock);
	return 0;
}

static int shrink(struct dmp_stream *stream, struct dmp_block *block, u64 len)
{
	struct dmp_stitch *stitch = block->ext ? block->ext->stitch : NULL, *branch = NULL;
	struct dmp_block *tail = dmp_block_new(stream);
	int err;

	if (IS_ERR(tail))
		return PTR_ERR(tail);
	if (stitch)
		branch = dmp_stitch_branch(stitch, len);
	err = PTR_ERR_OR_ZERO(branch) ?: copy_uses(tail, block);
	if (!err && block->span) {
		tail->span = dmp_pool_split(&stream->pool, block->span, len);
		err = tail->span ? 0 : -ENOMEM;
	} else if (!err) {
		err = split_extents(stream, block, len, tail);
	}
	/* The tail keeps its device addresses until work has finished with it. */
	if (!err && branch) {
		branch->len = stitch->len - len;
		stitch->len = len;
		tail->ext->stitch = branch;
	} else if (!IS_ERR_OR_NULL(branch)) {
		dmp_stitch_join(stitch, branch);
	}
	if (err && tail->ext)
		tail->ext->nr_uses = 0;
	if (!err)
		tail->stamp = dmp_timeline_submitted(&stream->timeline);
	dmp_block_discard(stream, tail);
	return err;
}

/* The extents of @added that cannot continue the last one of @block. */
static u32 new_extents(const struct dmp_block *block, const struct dmp_block *added)
{
	u32 count = dmp_block_nr_spans(block);

	if (!count || block->kind == DEVMEMPOOL_KIND_ARENA ||
	    dmp_span_end(dmp_block_span(block, count - 1)) != dmp_block_span(added, 0)->start)
		return dmp_block_nr_spans(added);
	return dmp_block_nr_spans(added) - 1;
}

/* Moves the memory of @added to the end of @block. */
static int merge(struct dmp_stream *stream, struct dmp_block *block, struct dmp_block *added)
{
	u32 count = dmp_block_nr_spans(added), more = new_extents(block, added), i;
	u32 had = dmp_block_nr_spans(block);
	struct dmp_mapping *mapping = &stream->client->l1.mapping;
	int err = 0;

	if (had + more > (block->span ? 1 : block->ext->max_extents))
		return -EBUSY;
	rt_mutex_lock(&mapping->lock);
	if (more)
		err = dmp_extents_reserve(&block->ext->extents, more);
	if (!err && more < count)
		dmp_pool_join(&stream->pool, dmp_block_span(block, had - 1),
			      dmp_block_span(added, 0));
	for (i = count - more; i < count && !err; i++)
		dmp_extents_append(&block->ext->extents, dmp_block_span(added, i));
	rt_mutex_unlock(&mapping->lock);
	if (err)
		return err;
	block->stamp = max(block->stamp, added->stamp);
	added->stamp = 0;
	added->span = NULL;
	if (added->ext)
		added->ext->extents.count = 0;
	if (added->ext && added->ext->stitch) {
		dmp_stitch_join(block->ext->stitch, added->ext->stitch);
		added->ext->stitch = NULL;
	}
	return 0;
}

/* Sets @ctx up for @more bytes. */
static void plan_growth(struct dmp_alloc_ctx *ctx, const struct dmp_block *block, u64 more)
{
	const struct dmp_block_ext *ext = block->ext;
	u32 count = dmp_block_nr_spans(block);

	dmp_alloc_set_len(ctx, more);
	ctx->fit.align = 1;
	ctx->max_extents = 0;
	ctx->fit.end = ext ? ext->end : 0;
	ctx->reuse &= !block->whole_pages;
	if (block->kind != DEVMEMPOOL_KIND_PLAIN) {
		ctx->fit.align = ext->align;
		ctx->max_extents = ext->max_extents - count;
	}
	if (block->kind == DEVMEMPOOL_KIND_EXPANDABLE)
		ctx->granule = ext->granule;
	if (block->kind == DEVMEMPOOL_KIND_EXPANDABLE && !ext->stitch)
		ctx->headroom = dmp_room(ext->reserve, dmp_block_len(block) + more);
	if (count && block->kind != DEVMEMPOOL_KIND_ARENA)
		ctx->at = dmp_span_end(dmp_block_span(block, count - 1));
}

/* The stream was unlocked meanwhile, so anything may have happened to the block. */
static int check_unchanged(const struct dmp_stream *stream, const struct dmp_block *block,
			   u64 handle, u64 len)
{
	const struct dmp_stream *now = READ_ONCE(block->stream);

	if (now != stream)
		return now ? -EBUSY : -ENOENT;
	if (block->handle != handle || block->state != DMP_BLOCK_LIVE)
		return -ENOENT;
	return dmp_block_len(block) != len || dmp_block_is_exported(block) ? -EBUSY : 0;
}

/* Waits until the addresses after a stitched block are free. Unlocks its stream meanwhile. */
static int await_addresses(struct dmp_alloc_ctx *ctx, struct dmp_block *block, u64 handle, u64 len)
{
	struct dmp_region *region = ctx->client->region;
	unsigned long pause = 1;
	int err = 0;

	for (bool first = true; !err; first = false) {
		dmp_stream_refresh(ctx->stream);
		err = check_unchanged(ctx->stream, block, handle, len);
		if (err || dmp_stitch_may_grow(block->ext->stitch))
			break;
		if (!first && !dmp_deadline_left(ctx->deadline, 1))
			return -EAGAIN;
		dmp_stream_leave(ctx->stream);
		/* A tail that is idle only has to be unmapped. */
		dmp_stitch_flush(region);
		if (!first)
			schedule_timeout_interruptible(pause);
		pause = min_t(unsigned long, 2 * pause, LONGEST_PAUSE);
		err = (first ? fatal_signal_pending(current) : signal_pending(current)) ? -EINTR : 0;
		dmp_stream_lock_stale(ctx->stream);
	}
	return err;
}

/* Shows the device @added right after @block, at addresses that no other growth can now have. */
static int stitch_on(struct dmp_alloc_ctx *ctx, struct dmp_block *block, struct dmp_block *added)
{
	struct dmp_stitch *branch;

	if (!dmp_stitch_may_grow(block->ext->stitch))
		return -EBUSY;
	if (dmp_block_len(block) + ctx->total > ctx->client->region->memory.capacity)
		return -ENOSPC;
	if (dmp_block_spread(added, 0))
		return -ENOMEM;
	branch = dmp_stitch_branch(block->ext->stitch, dmp_block_len(block));
	if (IS_ERR(branch))
		return PTR_ERR(branch);
	added->ext->stitch = branch;
	return dmp_alloc_stitch(ctx, added);
}

static int grow(struct dmp_alloc_ctx *ctx, struct dmp_block *block)
{
	u64 handle = block->handle, len = dmp_block_len(block);
	bool stitched = block->ext && block->ext->stitch;
	struct dmp_stream *stream = ctx->stream;
	struct dmp_block *added;
	LIST_HEAD(built);
	int err;

	if (block->kind == DEVMEMPOOL_KIND_PLAIN) {
		struct dmp_fit whole = { .boundary = block->ext ? block->ext->boundary : 0 };

		whole.len = len + ctx->total;
		if (dmp_fit_crosses(&whole, block->span->start))
			return -ENOBUFS;
		ctx->in_place = true;
	}
	err = stitched ? await_addresses(ctx, block, handle, len) : 0;
	err = err ?: dmp_alloc_slowpath(ctx, &built);
	stream->pool.failures += dmp_is_fail_reason(err) && !ctx->in_place;
	if (err)
		return err;
	added = list_first_entry(&built, struct dmp_block, node);
	err = dmp_alloc_prepare(ctx, &built) ?: check_unchanged(stream, block, handle, len);
	if (!err && stitched)
		err = stitch_on(ctx, block, added) ?: check_unchanged(stream, block, handle, len);
	err = err ?: merge(stream, block, added);
	dmp_block_discard(stream, added);
	return err;
}

/* The bytes that are to back the block. */
static int new_len(const struct dmp_block *block, u64 length, u64 *len)
{
	const struct dmp_block_ext *ext = block->ext;
	u64 now = dmp_block_len(block), step;

	switch (block->kind) {
	case DEVMEMPOOL_KIND_PLAIN:
		if (!length)
			return -EINVAL;
		step = max_t(u64, block->stream->pool.settings.unit,
			     block->whole_pages ? PAGE_SIZE : 0);
		break;
	case DEVMEMPOOL_KIND_ARENA:
		if (length && length < now)
			return -EINVAL;
		if (length > now && ext->extents.count == ext->max_extents)
			return -EMFILE;
		step = ext->granule;
		break;
	case DEVMEMPOOL_KIND_EXPANDABLE:
		if (length > ext->reserve)
			return -ERANGE;
		step = ext->granule;
		break;
	default:
		return -EINVAL;
	}
	if (dmp_block_is_exported(block))
		return -EBUSY;
	return dmp_round_up(length, step, len) ? 0 : -EOVERFLOW;
}

static void update(struct dmp_stream *stream, struct dmp_block *block,
		   struct devmempool_resize *args)
{
	dmp_watermark_add(&stream->pool.requested, args->length - block->requested);
	block->padding_clear &= block->requested == args->length;
	block->requested = args->length;
	dmp_block_describe(block, &stream->region->memory, &args->out_block);
	args->out_block.address += dmp_block_shift(stream, block);
	if (block->ext)
		dmp_block_count(stream, block, args->out_block.length);
	dmp_block_event(stream, block, DEVMEMPOOL_EVENT_RESIZE);
}

static int resize_up(struct dmp_block *block, u64 len,
		     struct devmempool_resize *args)
{
	char label[DEVMEMPOOL_LABEL_SIZE];
	struct dmp_alloc_ctx ctx = { .args.kind = block->kind, .label = label };
	int err;

	/* The block may be freed while its stream is unlocked. */
	strscpy(label, dmp_block_label(block), sizeof(label));
	dmp_alloc_init(&ctx, block->stream, block->kind, args->flags, args->deadline);
	plan_growth(&ctx, block, len - dmp_block_len(block));
	err = grow(&ctx, block);
	if (!err)
		update(ctx.stream, block, args);
	args->out_largest = ctx.args.out_largest;
	dmp_alloc_end(&ctx);
	return err;
}

/* Does DEVMEMPOOL_IOC_RESIZE. Call with no lock held. */
int dmp_block_resize(struct dmp_client *client, struct devmempool_resize *args)
{
	struct dmp_stream *stream;
	struct dmp_block *block;
	u64 len;
	int err;

	if (args->flags & DEVMEMPOOL_ALLOC_ZERO &&
	    !dmp_memory_can(&client->region->memory, DEVMEMPOOL_CAP_CPU))
		return -EOPNOTSUPP;
	block = dmp_block_lock(client, args->handle);
	if (!block)
		return -ENOENT;
	stream = block->stream;
	err = new_len(block, args->length, &len);
	if (!err && len > dmp_block_len(block)) {
		if (!dmp_region_gone(client->region))
			return resize_up(block, len, args);
		err = -ENODEV;
	}
	if (!err && len < dmp_block_len(block))
		err = shrink(stream, block, len);
	if (!err)
		update(stream, block, args);
	dmp_stream_unlock(stream);
	return err;
}
