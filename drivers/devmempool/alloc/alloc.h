/* SPDX-License-Identifier: GPL-2.0 */
/* Finding memory for blocks. */
#ifndef _DEVMEMPOOL_ALLOC_H
#define _DEVMEMPOOL_ALLOC_H

#include "core/cache.h"
#include "core/index.h"
#include "stats/stats.h"

#define DMP_ALLOC_FLAGS	(DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_DEVICE_ONLY | \
			 DEVMEMPOOL_ALLOC_SCATTER | DEVMEMPOOL_ALLOC_EXPORTABLE)

/**
 * struct dmp_reclaim - what a request needs only once its own client cannot serve it
 * @holes: the answer to its last look at the index
 * @plan: the ranges that it has chosen from those
 * @why: why its last attempt failed
 * @waiter: its place in the region's queue
 * @look_ns: how long it sleeps before it looks again by itself
 * @timed_out: its last sleep ended in that way
 * @blocker: the first address of its capture that was not idle, when it last looked
 */
struct dmp_reclaim {
	struct dmp_holes holes;
	struct dmp_spanset plan;
	struct dmp_fail_reason why;
	struct dmp_waiter waiter;
	u64 look_ns;
	bool timed_out;
	u64 blocker;
};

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
 * @longest: the longest of them
 * @fit: the span that would best serve the block in hand
 * @granule: extents that are multiples of this would serve too; 0 if none would
 * @max_extents: the most extents that would; with 0, not even one span can serve
 * @at: the address to try first, for a block that grows; or 0
 * @reuse: the stream's own pending memory would serve
 * @scope: whose memory it may drain; see core/index.h
 * @met: the limit that keeps it from taking any more pages, or DEVMEMPOOL_BOUND_NONE
 * @near_limit: it might meet a limit
 * @missed: it has gone beyond the stream's cache
 * @undrained: it is to try the index before it drains anyone
 * @for_lease: the memory is to be lent
 * @stitch: the extents of a block are to be shown to the device as one
 * @drained: bit n is set if it has drained the scope n in this attempt
 * @kin_shortages: if it has drained its kin, the count that says so
 * @growth: why the region did not grow for it, as from dmp_region_grow(); or 0
 * @reclaim: the rest, or NULL
 * @captured: the captures of earlier waiters; set only if there are any
 * @firm: those of them that it may not use even if nothing else fits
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
		u64 longest;
		struct dmp_fit fit;
		u64 granule;
		u32 max_extents;
		u64 at;
		bool reuse;
		enum devmempool_bound scope;
		enum devmempool_bound met;
		bool near_limit;
		bool missed;
		bool undrained;
		bool for_lease;
		bool stitch;
		u8 drained;
		atomic_t *kin_shortages;
		int growth;
		struct dmp_reclaim *reclaim;
	);
	struct dmp_avoid captured;
	struct dmp_avoid firm;
};

static inline bool dmp_is_fail_reason(int err)
{
	return err == -EAGAIN || err == -ENOBUFS || err == -EDQUOT || err == -ENOSPC;
}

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

/* Whether an allocation with these flags may have its stream's pending memory. */
static inline bool dmp_may_reuse(const struct dmp_region *region, u32 flags)
{
	if (flags & (DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_EXPORTABLE))
		return false;
	return flags & DEVMEMPOOL_ALLOC_DEVICE_ONLY ||
	       !dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_CPU);
}

/* Makes @ctx a request for one run of @len bytes, already rounded. */
static inline void dmp_alloc_set_len(struct dmp_alloc_ctx *ctx, u64 len)
{
	ctx->args.count = 1;
	ctx->args.length = len;
	ctx->step = 1;
	ctx->total = len;
	ctx->longest = len;
}

static inline bool dmp_alloc_is_waiting(const struct dmp_alloc_ctx *ctx)
{
	return ctx->reclaim && ctx->reclaim->waiter.sleeps;
}

/* alloc.c */
void dmp_alloc_init(struct dmp_alloc_ctx *ctx, struct dmp_stream *stream, u32 kind, u32 flags,
		    u64 deadline);
int dmp_alloc_prepare(struct dmp_alloc_ctx *ctx, struct list_head *blocks);
void dmp_alloc_end(struct dmp_alloc_ctx *ctx);
int dmp_alloc_build(struct dmp_stream *stream, struct dmp_alloc_ctx *ctx,
		    struct devmempool_block *out);
void dmp_alloc_undo(struct dmp_client *client, const struct devmempool_block *blocks, u32 count);
void dmp_alloc_count_failure(struct dmp_client *client, u64 stream_id);
int dmp_stream_fix(struct dmp_client *client, struct devmempool_fix *args);

/* resize.c */
int dmp_block_resize(struct dmp_client *client, struct devmempool_resize *args);

/* lend.c */
int dmp_stream_lend(struct dmp_client *client, struct devmempool_lease *args);

/* fastpath.c */
bool dmp_alloc_fastpath(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
			struct devmempool_block *out);

/**
 * dmp_block_alloc() - allocate blocks, all of them or none; call with no lock held
 * @client: the client
 * @ctx: what it asks for; the count is from 1 to DMP_MAX_BATCH
 * @out: takes a description of each block
 *
 * Return: 0 or a negative errno, as DEVMEMPOOL_IOC_ALLOC does. The caller counts a failure.
 */
static __always_inline int dmp_block_alloc(struct dmp_client *client, struct dmp_alloc_ctx *ctx,
					   struct devmempool_block *out)
{
	struct dmp_stream *stream;

	if (unlikely(dmp_region_gone(client->region)))
		return -ENODEV;
	stream = dmp_client_lock_stream(client, ctx->args.stream);
	if (unlikely(!stream))
		return -ENOENT;
	return likely(dmp_alloc_fastpath(stream, ctx, out)) ? 0 : dmp_alloc_build(stream, ctx, out);
}

/* slowpath.c */
int dmp_alloc_slowpath(struct dmp_alloc_ctx *ctx, struct list_head *built);
struct dmp_block *dmp_alloc_nearby(struct dmp_alloc_ctx *ctx);
struct dmp_block *dmp_alloc_in_place(struct dmp_alloc_ctx *ctx);
void dmp_alloc_discard(struct dmp_stream *stream, struct list_head *built);

/* The rest is called with the stream unlocked. */

/* reclaim.c */
int dmp_reclaim_start(struct dmp_alloc_ctx *ctx);
void dmp_reclaim_end(struct dmp_alloc_ctx *ctx);
int dmp_reclaim_drain(struct dmp_alloc_ctx *ctx, enum devmempool_bound scope);
void dmp_reclaim_undrain(struct dmp_alloc_ctx *ctx);
void dmp_reclaim_siblings(struct dmp_client *client, const struct dmp_stream *self);
int dmp_reclaim_range(struct dmp_region *region, const struct dmp_client *self, u64 start, u64 end,
		      bool drain);
int dmp_reclaim_plan(struct dmp_alloc_ctx *ctx);
int dmp_reclaim_pins(struct dmp_alloc_ctx *ctx);
int dmp_reclaim_grow(struct dmp_alloc_ctx *ctx);
int dmp_reclaim_for_limit(struct dmp_alloc_ctx *ctx, enum devmempool_bound bound, u64 bytes);
void dmp_reclaim_confine(struct dmp_alloc_ctx *ctx, enum devmempool_bound bound);
int dmp_reclaim_check_limits(struct dmp_alloc_ctx *ctx);
int dmp_reclaim_explain(struct dmp_alloc_ctx *ctx, bool never_fits);

/**
 * enum dmp_shrink - which grown chunks to give back
 * @DMP_SHRINK_OLD: those that are clean, and were at the last such call
 * @DMP_SHRINK_CLEAN: those that are clean
 * @DMP_SHRINK_IDLE: those too that clients have cached
 */
enum dmp_shrink {
	DMP_SHRINK_OLD,
	DMP_SHRINK_CLEAN,
	DMP_SHRINK_IDLE,
};

/* shrink.c */
u64 dmp_region_shrink(struct dmp_region *region, enum dmp_shrink how, u64 enough);
int dmp_shrinker_start(struct dmp_region *region);
void dmp_shrinker_kick(struct dmp_region *region);
void dmp_shrinker_stop(struct dmp_region *region);

/* capture.c */
void dmp_capture_avoid(struct dmp_alloc_ctx *ctx);
int dmp_capture_intrude(struct dmp_alloc_ctx *ctx);
void dmp_capture_plan(struct dmp_alloc_ctx *ctx);
int dmp_capture_wait(struct dmp_alloc_ctx *ctx);
void dmp_capture_end(struct dmp_alloc_ctx *ctx);

#endif /* _DEVMEMPOOL_ALLOC_H */
