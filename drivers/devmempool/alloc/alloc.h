/* SPDX-License-Identifier: GPL-2.0 */
/* Finding memory for blocks. */
#ifndef _DEVMEMPOOL_ALLOC_H
#define _DEVMEMPOOL_ALLOC_H

#include "core/cache.h"
#include "stats/stats.h"

/**
 * struct dmp_alloc_ctx - a request for memory, from its ioctl to its blocks
 * @args: as from userspace; its pointers are not used, and out_largest is set
 * @lengths: the lengths, if they differ; or NULL
 * @label: the label; or NULL
 * @client: who asks
 * @stream: on which stream
 * @flags: enum devmempool_alloc_flags, with those that the kind of block implies
 * @deadline: until when it may wait
 * @step: a length, or a slot of one, is rounded up to a multiple of this
 * @slots: how many slots a block has; 1 unless it is windowed
 * @total: the rounded lengths, added up; U64_MAX if that overflows
 * @fit: the span that would best serve the block in hand
 * @granule: extents that are multiples of this would serve too; 0 if none would
 * @max_extents: the most extents that would; with 0, not even one span can serve
 * @reuse: the stream's own pending memory would serve
 * @missed: it has gone beyond the stream's cache
 * @held_back: an earlier waiter needs the stream's pending memory
 * @again: it is to wait and try again
 * @retrying: it has waited, and has yet to try again
 * @largest: after a failure, the largest span that could be had
 * @wait: its place in the region's queue, once it has had to wait
 *
 * The fast path reads only the first three fields. dmp_alloc_init() sets the rest.
 */
struct dmp_alloc_ctx {
	struct devmempool_alloc args;
	const u64 *lengths;
	const char *label;

	struct_group(slow,
		struct dmp_client *client;
		struct dmp_stream *stream;
		u32 flags;
		u64 deadline;
		u64 step;
		u32 slots;
		u64 total;
		struct dmp_fit fit;
		u64 granule;
		u32 max_extents;
		bool reuse;
		bool missed;
		bool held_back;
		bool again;
		bool retrying;
		u64 largest;
		struct dmp_wait *wait;
	);
};

void dmp_alloc_init(struct dmp_alloc_ctx *ctx, struct dmp_stream *stream, u32 kind, u32 flags,
		    u64 deadline);
int dmp_block_alloc(struct dmp_client *client, struct dmp_alloc_ctx *ctx,
		    struct devmempool_block *out);
void dmp_alloc_undo(struct dmp_client *client, const struct devmempool_block *blocks, u32 count);
void dmp_alloc_count_failure(struct dmp_client *client, u64 stream_id);

int dmp_block_resize(struct dmp_client *client, struct devmempool_resize *args);

int dmp_stream_fix(struct dmp_client *client, struct devmempool_fix *args);

/*
 * A scan is a copy of all the memory that one stream could have, whoever
 * holds it, merged as if nobody did. It is the slow path's last resort: from it
 * comes either a plan of what to take back, or the reason for a failure.
 * Everything here is called with no lock held.
 */

/**
 * enum dmp_scan_mode - when the memory of a scan could be had
 * @DMP_NOW: at once
 * @DMP_SOON: once the streams that are making progress have completed their work
 * @DMP_LATER: once all work has completed and every grace period has ended
 */
enum dmp_scan_mode {
	DMP_NOW,
	DMP_SOON,
	DMP_LATER,
};

/**
 * struct dmp_scan - a scan
 * @client: who asks
 * @stream: on which stream
 * @reuse: the stream's own pending memory counts
 * @mode: what else does
 * @since: for DMP_SOON, progress counts after this time in jiffies
 * @incomplete: there were too many spans to copy, so @spans lacks some
 * @err: 0, -ENOMEM or -EINTR
 * @bytes: all that could be had, were there no limit; copied or not
 * @own_bytes: the part of that which is charged to the client's uid
 * @quota: the tightest limit on the stream, its client or its uid
 * @share: the limit that others' guarantees set
 * @spans: the memory
 * @layers: the layers of @spans
 */
struct dmp_scan {
	struct dmp_client *client;
	struct dmp_stream *stream;
	bool reuse;
	enum dmp_scan_mode mode;
	u64 since;
	bool incomplete;
	int err;
	u64 bytes;
	u64 own_bytes;
	struct dmp_quota quota;
	struct dmp_quota share;
	struct dmp_spanset spans;
	struct dmp_layers layers;
};

/* The bytes that could be had, in spans of any size. */
static inline u64 dmp_scan_available(const struct dmp_scan *scan)
{
	return min3(scan->bytes, scan->quota.room, scan->share.room);
}

struct dmp_scan *dmp_scan_new(struct dmp_client *client, struct dmp_stream *stream, bool reuse);
void dmp_scan_delete(struct dmp_scan *scan);
int dmp_scan_take(struct dmp_scan *scan, enum dmp_scan_mode mode);

int dmp_scan_plan(const struct dmp_scan *scan, const struct dmp_alloc_ctx *ctx,
		  struct dmp_spanset *plan);
u64 dmp_scan_largest(const struct dmp_scan *scan);

static inline bool dmp_is_fail_reason(int err)
{
	return err == -EAGAIN || err == -ENOBUFS || err == -EDQUOT || err == -ENOSPC;
}

#define DMP_ALLOC_FLAGS	(DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_DEVICE_ONLY | \
			 DEVMEMPOOL_ALLOC_SCATTER | DEVMEMPOOL_ALLOC_EXPORTABLE)

static inline u64 dmp_alloc_length(const struct dmp_alloc_ctx *ctx, u32 index)
{
	return ctx->lengths ? ctx->lengths[index] : ctx->args.length;
}

/* The bytes that back a block of @length, or false if they overflow. */
static inline bool dmp_alloc_round_len(const struct dmp_alloc_ctx *ctx, u64 length, u64 *len)
{
	return dmp_round_up(length, ctx->step, len) &&
	       !check_mul_overflow(*len, (u64)ctx->slots, len);
}

bool dmp_alloc_fastpath(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
			struct devmempool_block *out);

void dmp_reclaim_siblings(struct dmp_client *client, const struct dmp_stream *self);
void dmp_reclaim_sweep_holders(struct dmp_region *region, u64 start, u64 end);
int dmp_reclaim_ranges(struct dmp_client *self, const struct dmp_spanset *ranges);
int dmp_reclaim_all(struct dmp_region *region);

/*
 * The steps of the slow path, each dearer than the last:
 *
 * 1. the stream's own cache, or its own pending memory if the device alone will use it;
 * 2. L1, once the stream's cache and then its siblings' have been emptied into it,
 *    which is left out while most of the region is unused;
 * 3. the region's idle pages;
 * 4. a scan of all idle memory, and taking back just what serves;
 * 5. waiting, if the caller allows it;
 * 6. a failure, with its reason.
 *
 * A caller locks the stream, then:
 *
 *	dmp_alloc_begin(&ladder);
 *	do
 *		err = take every block, or discard them all;
 *	while (dmp_alloc_retry(&ladder, &err));
 *	dmp_alloc_end(&ladder);
 *
 * The stream's lock is dropped for steps 2, 4 and 5, but the stream stays.
 */

void dmp_alloc_give_way(struct dmp_alloc_ctx *ctx);
int dmp_alloc_wait(struct dmp_alloc_ctx *ctx);
void dmp_alloc_stop_waiting(struct dmp_alloc_ctx *ctx);
struct dmp_block *dmp_alloc_slowpath(struct dmp_alloc_ctx *ctx);
struct dmp_block *dmp_alloc_take_at(struct dmp_alloc_ctx *ctx,
				    u64 start, bool reclaim);
int dmp_alloc_prepare(struct dmp_alloc_ctx *ctx, struct list_head *blocks);

static inline void dmp_alloc_begin(struct dmp_alloc_ctx *ctx)
{
	lockdep_assert_held(&ctx->stream->lock);
	ctx->stream->busy++;
	if (unlikely(dmp_waiters_any(&ctx->client->region->waiters)))
		dmp_alloc_give_way(ctx);
}

/* Whether an allocation with these flags may have its stream's pending memory. */
static inline bool dmp_may_reuse(const struct dmp_region *region, u32 flags)
{
	if (flags & (DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_EXPORTABLE))
		return false;
	return flags & DEVMEMPOOL_ALLOC_DEVICE_ONLY ||
	       !dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_CPU);
}

/* A block that is being built, with the memory that @ctx asks for; or an ERR_PTR(). */
static inline struct dmp_block *dmp_alloc_take(struct dmp_alloc_ctx *ctx)
{
	struct dmp_stream *stream = ctx->stream;
	struct dmp_span *idle = dmp_place_cached(&stream->pool.idle, &ctx->fit);
	struct dmp_block *block;

	if (unlikely(!idle || ctx->held_back || !ctx->max_extents ||
		dmp_stream_over_limit(stream)))
		return dmp_alloc_slowpath(ctx);
	block = dmp_block_new(stream);
	if (IS_ERR(block))
		return block;
	block->span = dmp_pool_take(&stream->pool, idle, dmp_place_in(idle, &ctx->fit),
				    ctx->fit.len);
	if (likely(block->span))
		return block;
	dmp_block_discard(stream, block);
	return ERR_PTR(-ENOMEM);
}

/* Whether the blocks need dmp_alloc_prepare(). */
static inline bool dmp_alloc_must_prepare(const struct dmp_alloc_ctx *ctx)
{
	return ctx->flags & DEVMEMPOOL_ALLOC_ZERO ||
	       !dmp_memory_can(&ctx->client->region->memory, DEVMEMPOOL_CAP_COHERENT);
}

/* After an attempt that ended with *@err: waits and returns true, or leaves the final result. */
static inline bool dmp_alloc_retry(struct dmp_alloc_ctx *ctx, int *err)
{
	if (likely(!ctx->again))
		return false;
	*err = dmp_alloc_wait(ctx);
	return !*err;
}

/* Unlocks the stream. */
static inline void dmp_alloc_end(struct dmp_alloc_ctx *ctx)
{
	struct dmp_stream *stream = ctx->stream;

	stream->busy--;
	if (unlikely(ctx->missed)) {
		stream->l2_misses++;
		dmp_l2_sample(stream);
	}
	dmp_stream_unlock(stream);
	if (unlikely(ctx->wait))
		dmp_alloc_stop_waiting(ctx);
}

#endif /* _DEVMEMPOOL_ALLOC_H */
