/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A block's way from its last reference to idle memory. It waits for its
 * dma-bufs, then for the other streams that use it, then for its own. None of
 * that needs memory, and all of it needs the stream's lock.
 */
#ifndef _DEVMEMPOOL_PENDING_H
#define _DEVMEMPOOL_PENDING_H

#include <devmempool/stream.h>

#define dmp_pending_for_each(block, root)						\
	for (block = dmp_keyed_entry(dmp_keyed_first(root), struct dmp_block, awaits); block; \
	     block = dmp_keyed_entry(dmp_keyed_next(&block->awaits), struct dmp_block, awaits))

/* A record to build a block in, on no list; or an ERR_PTR(). */
static inline struct dmp_block *dmp_block_new(struct dmp_stream *stream)
{
	struct dmp_block *block = dmp_stock_take(&stream->stock, &stream->commons->handles);

	if (IS_ERR(block))
		return block;
	WRITE_ONCE(block->stream, stream);
	block->state = DMP_BLOCK_BUILDING;
	block->stamp = 0;
	return block;
}

void dmp_block_record(struct dmp_stream *stream, const struct dmp_block *block,
		      enum devmempool_event_type type);
void dmp_block_put(struct dmp_stream *stream, struct dmp_block *block, u64 stamp);
void dmp_block_discard(struct dmp_stream *stream, struct dmp_block *block);
void dmp_block_give_up(struct dmp_stream *stream, struct dmp_block *block);
void dmp_block_unexport(struct dmp_stream *stream, struct dmp_block *block);
u64 dmp_stream_free_blocks(struct dmp_stream *stream);
void dmp_block_transfer(struct dmp_block *block, struct dmp_stream *from, struct dmp_stream *to);

void dmp_pending_retire(struct dmp_stream *stream);
void dmp_pending_retire_shared(struct dmp_stream *stream);
void dmp_pending_transfer(struct dmp_stream *from, struct dmp_stream *to);
int dmp_pending_split(struct dmp_stream *stream, u64 address);
u64 dmp_pending_take(struct dmp_stream *stream, struct dmp_span *span);

#endif /* _DEVMEMPOOL_PENDING_H */
