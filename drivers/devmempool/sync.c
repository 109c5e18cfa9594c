// SPDX-License-Identifier: GPL-2.0
/* Cache maintenance on a range of a block, a step at a time so that its stream is not held up. */
#include <linux/dma-buf.h>
#include <linux/sched/signal.h>

#include <devmempool/limits.h>
#include <devmempool/live.h>

/* Unlocks the block's stream first: the exporter may wait for fences. */
static int sync_import(struct dmp_block *block, enum devmempool_direction direction)
{
	struct dma_buf *dmabuf = block->detail->import->dmabuf;
	enum dma_data_direction way = direction == DEVMEMPOOL_SYNC_TO_DEVICE ?
				      DMA_TO_DEVICE : DMA_FROM_DEVICE;
	int err;

	get_dma_buf(dmabuf);
	dmp_stream_unlock(block->stream);
	/* Exporters want the two in pairs; the direction says which of them has work to do. */
	err = dma_buf_begin_cpu_access(dmabuf, way) ?: dma_buf_end_cpu_access(dmabuf, way);
	dma_buf_put(dmabuf);
	return dmp_import_errno(err);
}

/* Syncs the start of what is left, and moves *offset past it. */
static int sync_step(const struct dmp_block *block, struct dmp_memory *memory, u64 *offset, u64 end,
		     enum devmempool_direction direction)
{
	const struct dmp_span *span = block->span;
	u64 skip = *offset, len;

	if (*offset == end || dmp_memory_can(memory, DEVMEMPOOL_CAP_COHERENT)) {
		*offset = end;
		return 0;
	}
	if (!span) {
		const struct dmp_extent *extent = dmp_extents_find(&block->detail->extents, skip);

		span = extent->span;
		skip -= extent->skip;
	}
	len = min3(end - *offset, span->len - skip, DMP_STEP_BYTES);
	*offset += len;
	return dmp_memory_sync(memory, span->start + skip, len, direction);
}

int dmp_sync(struct dmp_client *client, const struct devmempool_sync_range *range)
{
	u64 offset = range->offset, end;
	int err;

	if (range->reserved)
		return -EOPNOTSUPP;
	if (range->direction != DEVMEMPOOL_SYNC_TO_DEVICE &&
	    range->direction != DEVMEMPOOL_SYNC_FROM_DEVICE)
		return -EINVAL;
	if (check_add_overflow(offset, range->length, &end))
		return -ERANGE;
	do {
		struct dmp_block *block = dmp_block_lock(&client->commons, range->handle);
		const struct dmp_import *import;

		if (!block)
			return -ENOENT;
		import = block->detail ? block->detail->import : NULL;
		if (import && end <= import->len) {
			err = sync_import(block, range->direction);
			offset = end;
		} else {
			err = end > dmp_block_len(block) ? -ERANGE :
			      sync_step(block, &client->region->memory, &offset, end,
					range->direction);
			dmp_stream_unlock(block->stream);
		}
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
	} while (!err && offset < end);
	return err;
}
