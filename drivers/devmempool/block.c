// SPDX-License-Identifier: GPL-2.0
/* A block's detail, and the views of its memory. */
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include <devmempool/block.h>
#include <devmempool/limits.h>

/* The block's detail, made if need be; or NULL if there is no memory. */
struct dmp_detail *dmp_block_detail(struct dmp_block *block)
{
	if (!block->detail)
		block->detail = kzalloc(sizeof(*block->detail), GFP_KERNEL_ACCOUNT);
	return block->detail;
}

/* It has no span, window or session left. */
void dmp_detail_free(struct dmp_detail *detail)
{
	if (detail->import)
		dmp_import_release(detail->import);
	kvfree(detail->extents.at);
	kfree(detail->uses);
	kfree(detail);
}

/* Makes the block keep its spans as extents, with room for @more. */
int dmp_block_spread(struct dmp_block *block, u32 more)
{
	struct dmp_detail *detail = dmp_block_detail(block);

	if (!detail || dmp_extents_reserve(&detail->extents, more + !!block->span))
		return -ENOMEM;
	if (block->span)
		dmp_extents_append(&detail->extents, block->span);
	block->span = NULL;
	return 0;
}

struct devmempool_extent dmp_block_extent(const struct dmp_block *block,
					  const struct dmp_memory *memory, u32 index)
{
	const struct dmp_span *span;

	if (block->kind == DEVMEMPOOL_KIND_IMPORTED)
		return block->detail->import->extents[index];
	span = dmp_block_span(block, index);
	return (struct devmempool_extent){
		.address = span->start,
		.length = span->len,
		.offset = dmp_memory_offset(memory, span->start),
	};
}

/* The slow part of dmp_block_describe(). */
void dmp_block_describe_extents(const struct dmp_block *block, const struct dmp_memory *memory,
				struct devmempool_block *out)
{
	const struct dmp_detail *detail = block->detail;
	bool is_arena = block->kind == DEVMEMPOOL_KIND_ARENA;
	struct devmempool_extent extent = {};

	out->extents = dmp_block_nr_extents(block);
	if (out->extents)
		extent = dmp_block_extent(block, memory, is_arena ? out->extents - 1 : 0);
	out->address = extent.address;
	out->length = detail->import ? detail->import->len : dmp_block_len(block);
	if (is_arena)
		out->offset = extent.offset;
	else
		out->offset = detail->window ? detail->window->start : 0;
}

/* Makes the block's free wait for the stream @stream, which has @timeline. */
int dmp_block_add_use(struct dmp_block *block, struct dmp_timeline *timeline, u64 stream)
{
	struct dmp_detail *detail = dmp_block_detail(block);
	struct dmp_use *use = NULL, *uses;
	u32 i;

	if (!detail)
		return -ENOMEM;
	for (i = 0; i < detail->nr_uses; i++) {
		if (detail->uses[i].stream == stream)
			return 0;
		/* The entry of a stream that has been destroyed is free again. */
		if (dmp_timeline_id(detail->uses[i].timeline) != detail->uses[i].stream)
			use = &detail->uses[i];
	}
	if (!use) {
		if (detail->nr_uses == DMP_MAX_USES)
			return -EMFILE;
		uses = krealloc_array(detail->uses, detail->nr_uses + 1, sizeof(*uses),
				      GFP_KERNEL_ACCOUNT);
		if (!uses)
			return -ENOMEM;
		detail->uses = uses;
		use = &uses[detail->nr_uses++];
	}
	*use = (struct dmp_use){ .timeline = timeline, .stream = stream };
	WRITE_ONCE(timeline->awaited, true);
	return 0;
}

/**
 * dmp_block_cleanse() - make new memory fit to hand out; call with no lock held
 * @block: a block that is being built
 * @memory: the region's memory
 * @zero: zero it; no queued work may be using it
 *
 * Where the device is not coherent, the last user's dirty cache lines are
 * written back now, or they could land on what the device writes later.
 *
 * Return: 0, or -EINTR after a fatal signal.
 */
int dmp_block_cleanse(const struct dmp_block *block, struct dmp_memory *memory, bool zero)
{
	int err = 0;
	u32 i;

	for (i = 0; i < dmp_block_nr_spans(block) && !err; i++) {
		const struct dmp_span *span = dmp_block_span(block, i);

		if (fatal_signal_pending(current))
			return -EINTR;
		if (zero)
			err = dmp_memory_zero(memory, span->start, span->len);
		else
			err = dmp_memory_sync(memory, span->start, span->len,
					      DEVMEMPOOL_SYNC_TO_DEVICE);
		cond_resched();
	}
	return err;
}
