/* SPDX-License-Identifier: GPL-2.0 */
/* A stream: a timeline, a second-level pool, and the blocks that came from it. */
#ifndef _DEVMEMPOOL_STREAM_H
#define _DEVMEMPOOL_STREAM_H

#include <devmempool/handle.h>
#include <devmempool/l1.h>

/* The low bits of a stream's id are its index in its client; the rest are never used again. */
#define DMP_STREAM_INDEX_BITS	16

/**
 * struct dmp_commons - the part of a client that its streams use
 * @who: who opened it
 * @over_limit: a limit has fallen below what it holds, so its caches may not serve it
 * @handles: its block records
 * @sessions: its sessions
 * @pollers: those who poll its descriptor
 * @demand: of all its streams
 * @l1: its first-level pool
 */
struct dmp_commons {
	struct dmp_identity who;
	bool over_limit;
	struct dmp_handles handles;
	struct dmp_sessions sessions ____cacheline_aligned_in_smp;
	wait_queue_head_t pollers;
	struct dmp_demand demand;
	struct dmp_l1 l1;
};

/**
 * struct dmp_pending - a stream's freed blocks whose memory cannot be reused yet
 * @own: those that wait only for the stream itself, as a backlog
 * @shared: those that wait for another stream, by that stream and then by point
 * @exported: those that wait for a dma-buf
 * @own_bytes: the bytes of @own
 * @shared_bytes: the bytes of @shared
 * @exported_bytes: the bytes of @exported
 * @next_awaited: the id of the stream from which @shared is to be looked at next
 * @spans: the spans of the contiguous blocks of @own, unmerged
 * @layers: the layers of @spans
 */
struct dmp_pending {
	struct rb_root own;
	struct rb_root shared;
	struct list_head exported;
	u64 own_bytes;
	u64 shared_bytes;
	u64 exported_bytes;
	u64 next_awaited;
	struct dmp_spanset spans;
	struct dmp_layers layers;
};

/**
 * struct dmp_stream - a stream; the struct lasts as long as its client, and is used again
 * @commons: its client's
 * @region: its client's
 * @index: its index in its client
 * @unused_node: its place among the client's destroyed streams
 * @lock: guards what follows
 * @busy: threads that are allocating on it, and may have dropped @lock
 * @head: the next entry of the shared page's ring
 * @rejected: entries that named no live block
 * @blocks: its live blocks
 * @nr_blocks: how many
 * @l2_misses: allocations that went beyond L2
 * @sampled_requested: what it has added to its client's and region's demand
 * @sampled_occupied: likewise
 * @fixture: while its pool is fixed, its entry among the fixtures of L1
 * @stock: records and serial numbers in hand
 * @timeline: its timeline, with its id
 * @pool: its L2; freed blocks stay occupied until they can be reused
 * @pending: those blocks
 */
struct dmp_stream {
	struct dmp_commons *commons;
	struct dmp_region *region;
	u32 index;
	struct list_head unused_node;

	struct mutex lock;
	unsigned int busy;
	u32 head;
	u32 rejected;
	struct list_head blocks;
	u64 nr_blocks;
	u64 l2_misses;
	u64 sampled_requested;
	u64 sampled_occupied;
	struct dmp_span *fixture;
	struct dmp_stock stock;
	struct dmp_timeline timeline;
	struct dmp_pool pool;
	struct dmp_pending pending;
};

static inline u64 dmp_stream_id(const struct dmp_stream *stream)
{
	return dmp_timeline_id(&stream->timeline);
}

static inline bool dmp_stream_is_fixed(const struct dmp_stream *stream)
{
	return READ_ONCE(stream->pool.settings.fixed);
}

/* Whether each request must be checked against the limits, even one that a cache could serve. */
static inline bool dmp_stream_over_limit(const struct dmp_stream *stream)
{
	const struct dmp_pool *pool = &stream->pool;

	return unlikely(READ_ONCE(stream->commons->over_limit) ||
			pool->held.now > pool->settings.limit) && !pool->settings.fixed;
}

static inline void dmp_stream_unlock(struct dmp_stream *stream)
{
	mutex_unlock(&stream->lock);
}

static inline bool dmp_block_is_live_on(const struct dmp_block *block,
					const struct dmp_stream *stream, u64 handle)
{
	/* Only while the record is this stream's does its lock keep the other fields still. */
	return block && READ_ONCE(block->stream) == stream && block->handle == handle &&
	       block->state == DMP_BLOCK_LIVE;
}

struct dmp_stream *dmp_stream_new(struct dmp_commons *commons);
void dmp_stream_start(struct dmp_stream *stream, u64 id, u64 unit);
void dmp_stream_delete(struct dmp_stream *stream);
void dmp_stream_progress(struct dmp_stream *stream);
void dmp_stream_refresh(struct dmp_stream *stream);
void dmp_stream_complete(struct dmp_stream *stream, u64 point);
void dmp_stream_lock(struct dmp_stream *stream);
bool dmp_stream_lock_live(struct dmp_stream *stream);
struct dmp_stream *dmp_block_lock_stream(struct dmp_block *block);
struct dmp_block *dmp_block_lock(struct dmp_commons *commons, u64 handle);

#endif /* _DEVMEMPOOL_STREAM_H */
