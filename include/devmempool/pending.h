/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A block's way from its last reference to idle memory. It waits for its
 * dma-bufs, then for the other streams that use it, then for its own. None of
 * that needs memory, and all of it needs the stream's lock.
 */
#ifndef _DEVMEMPOOL_PENDING_H
#define _DEVMEMPOOL_PENDING_H

#include <devmempool/stream.h>
#include <devmempool/trace.h>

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

/* Returns to the stock a plain record, whose memory has gone elsewhere. */
static inline void dmp_block_delete(struct dmp_stream *stream, struct dmp_block *block)
{
	block->span = NULL;
	block->state = DMP_BLOCK_UNUSED;
	WRITE_ONCE(block->stream, NULL);
	dmp_stock_put(&stream->stock, &stream->commons->handles, block);
}

void dmp_block_record(struct dmp_stream *stream, const struct dmp_block *block,
		      enum devmempool_event_type type);

/* Makes a block live, and tells those who watch. The caller lists and counts it. */
static __always_inline void dmp_block_begin(struct dmp_stream *stream, struct dmp_block *block,
					    const struct devmempool_block *description)
{
	block->state = DMP_BLOCK_LIVE;
	block->references = 1;
	if (unlikely(dmp_recorders_any(&stream->region->recorders)))
		dmp_block_record(stream, block, DEVMEMPOOL_EVENT_ALLOC);
	if (trace_dmp_alloc_enabled())
		trace_dmp_alloc(stream->commons->who.client, dmp_stream_id(stream), block->handle,
				description->address, description->length);
}

static __always_inline void dmp_block_announce_end(struct dmp_stream *stream,
						   const struct dmp_block *block, u64 stamp)
{
	if (trace_dmp_free_enabled())
		trace_dmp_free(stream->commons->who.client, dmp_stream_id(stream), block->handle,
			       block->requested, stamp);
	if (unlikely(dmp_recorders_any(&stream->region->recorders)))
		dmp_block_record(stream, block, DEVMEMPOOL_EVENT_FREE);
}

/* Takes a block that has lost its last reference off the stream's list and figures. */
static __always_inline void dmp_block_end(struct dmp_stream *stream, struct dmp_block *block,
					  u64 stamp)
{
	dmp_block_announce_end(stream, block, stamp);
	__list_del_entry(&block->node);
	stream->nr_blocks--;
	stream->pool.frees++;
	stream->pool.requested.now -= block->requested;
}

/* The most that waiters gain from some spans: a few bytes may complete a page on either side. */
static inline u64 dmp_idle_gain(u64 bytes, u64 spans)
{
	return bytes + 2 * PAGE_SIZE * spans;
}

void dmp_block_put(struct dmp_stream *stream, struct dmp_block *block, u64 stamp);
void dmp_block_discard(struct dmp_stream *stream, struct dmp_block *block);
void dmp_block_give_up(struct dmp_stream *stream, struct dmp_block *block);
void dmp_block_unexport(struct dmp_stream *stream, struct dmp_block *block);
u64 dmp_stream_free_blocks(struct dmp_stream *stream, bool spare_imports);
void dmp_block_transfer(struct dmp_block *block, struct dmp_stream *from, struct dmp_stream *to);

void dmp_pending_retire(struct dmp_stream *stream);
void dmp_pending_retire_some_shared(struct dmp_stream *stream);
void dmp_pending_retire_shared(struct dmp_stream *stream);
void dmp_pending_transfer(struct dmp_stream *from, struct dmp_stream *to);
int dmp_pending_split(struct dmp_stream *stream, u64 address);
u64 dmp_pending_take(struct dmp_stream *stream, struct dmp_span *span);

#endif /* _DEVMEMPOOL_PENDING_H */
