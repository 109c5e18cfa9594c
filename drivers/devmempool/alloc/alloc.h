/* SPDX-License-Identifier: GPL-2.0 */
/* Finding memory for blocks. */
#ifndef _DEVMEMPOOL_ALLOC_H
#define _DEVMEMPOOL_ALLOC_H

#include "client/drain.h"
#include "region/grow.h"
#include "report/report.h"

#define DMP_ALLOC_FLAGS	(DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_DEVICE_ONLY | \
			 DEVMEMPOOL_ALLOC_SCATTER | DEVMEMPOOL_ALLOC_EXPORTABLE)

/**
 * struct dmp_want - one block of a request
 * @len: its rounded length
 * @index: its place in the request
 * @nr_extents: how many extents the plan has for it; 0 for one span
 * @block: the block, while it is being built; or NULL
 */
struct dmp_want {
	u64 len;
	u32 index;
	u32 nr_extents;
	struct dmp_block *block;
};

/**
 * struct dmp_outlook - what a request could have, now or once all work is complete
 * @limit: the tightest limit on its stream, its client or its accounts
 * @share: the limit that others' guarantees set
 * @slack: idle bytes in pages that its client pays for anyway, and so beyond those limits' room
 * @bytes: the bytes of all holes
 * @available: those of them that the limits allow
 * @largest: the largest plain block that could be had
 * @cost: the bytes of the pages that the plan would bring into use
 * @dear: there was a place for it, but no room under the limits for that place's pages
 */
struct dmp_outlook {
	struct dmp_quota limit;
	struct dmp_quota share;
	u64 slack;
	u64 bytes;
	u64 available;
	u64 largest;
	u64 cost;
	bool dear;
};

/**
 * struct dmp_shortage - what a request needs only once the map cannot serve it as it is
 * @scope: whose streams could help it, as in client/drain.h; NULL for its own alone
 * @drained: the account whose shortages count it, or NULL
 * @growth: why the region did not grow for it, as from dmp_region_grow(); or 0
 * @last_growth: the same for the last attempt that tried to
 * @grew_in_vain: that attempt got or moved memory, and yet was not served
 * @owes_growth: so this attempt did not try, and is not the one that @look_at or the deadline calls for
 * @survey: the holes that it has last looked at
 * @plan: the ranges that it has chosen from those, each with its struct dmp_want as the owner
 * @outlook: the figures of that plan
 * @why: why its last attempt failed
 * @waiter: its place in the region's queue
 * @look_ns: how long it gives a capture, and sleeps with no news
 * @look_at: when that time is next over
 * @pokes: how often it has had to arm streams again
 * @blocker: the first address of its capture that was not idle, when that time began
 */
struct dmp_shortage {
	const struct dmp_account *scope;
	struct dmp_account *drained;
	int growth;
	int last_growth;
	bool grew_in_vain;
	bool owes_growth;
	struct dmp_survey survey;
	struct dmp_spanset plan;
	struct dmp_outlook outlook;
	struct dmp_fail_reason why;
	struct dmp_waiter waiter;
	u64 look_ns;
	u64 look_at;
	unsigned int pokes;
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
 * @headroom: how far an expandable block may yet grow after this request; or 0
 * @reuse: the stream's own pending memory would serve
 * @missed: it has gone beyond the stream's cache
 * @for_lease: the memory is to be lent, so it goes no further than the richest neighbours
 * @in_place: it grows a plain block, and so neither plans nor waits
 * @stitch: the extents of a block are to be shown to the device as one
 * @wants: its blocks, longest first, so that their order in the request changes nothing
 * @only: what @wants points to if there is one
 * @claim: the last memory that it took from L1, or was refused
 * @shortage: the rest, or NULL
 *
 * The caller sets the first three fields, and dmp_alloc_init() the rest.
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
		u64 headroom;
		bool reuse;
		bool missed;
		bool for_lease;
		bool in_place;
		bool stitch;
		struct dmp_want *wants;
		struct dmp_want only;
		struct dmp_claim claim;
		struct dmp_shortage *shortage;
	);
};

#define dmp_for_each_want(want, ctx) \
	for ((want) = (ctx)->wants; (want) < (ctx)->wants + (ctx)->args.count; (want)++)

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
	return ctx->shortage && ctx->shortage->waiter.turn;
}

/* Whether every client's memory could help it, since no limit stands in its way. */
static inline bool dmp_alloc_reaches_all(const struct dmp_alloc_ctx *ctx)
{
	return ctx->shortage->scope == &ctx->client->region->accounts.root;
}

/* The bytes of its stream's pending memory that would serve it. */
static inline u64 dmp_alloc_reusable(const struct dmp_alloc_ctx *ctx)
{
	return ctx->reuse ? dmp_peek(ctx->stream->pending.spans.count.bytes) : 0;
}

/* alloc.c */
void dmp_alloc_init(struct dmp_alloc_ctx *ctx, struct dmp_stream *stream, u32 kind, u32 flags,
		    u64 deadline);
int dmp_alloc_prepare(struct dmp_alloc_ctx *ctx, struct list_head *blocks);
int dmp_alloc_stitch(struct dmp_alloc_ctx *ctx, struct dmp_block *block);
void dmp_alloc_end(struct dmp_alloc_ctx *ctx);
int dmp_block_alloc(struct dmp_client *client, struct dmp_alloc_ctx *ctx,
		    struct devmempool_block *out);
void dmp_alloc_undo(struct dmp_client *client, const struct devmempool_block *blocks, u32 count);
void dmp_alloc_count_failure(struct dmp_client *client, u64 stream_id);
int dmp_stream_fix(struct dmp_client *client, struct devmempool_fix *args);

/* resize.c */
int dmp_block_resize(struct dmp_client *client, struct devmempool_resize *args);

/* lend.c */
int dmp_stream_lend(struct dmp_client *client, struct devmempool_lease *args);

/* build.c; these need the stream's lock, and may drop it meanwhile */
bool dmp_alloc_never_fits(const struct dmp_alloc_ctx *ctx);
int dmp_alloc_slowpath(struct dmp_alloc_ctx *ctx, struct list_head *built);
int dmp_build_directly(struct dmp_alloc_ctx *ctx);
int dmp_build_planned(struct dmp_alloc_ctx *ctx);

/* The rest is called with the stream unlocked. */

/* supply.c */
int dmp_supply(struct dmp_alloc_ctx *ctx, unsigned int round);

/* shortage.c */
int dmp_shortage_serve(struct dmp_alloc_ctx *ctx, bool never_fits);
void dmp_shortage_end(struct dmp_alloc_ctx *ctx);

/* plan.c */
int dmp_plan(struct dmp_alloc_ctx *ctx, unsigned int sources);
int dmp_plan_explain(struct dmp_alloc_ctx *ctx, bool never_fits);

/* capture.c */
int dmp_capture_intrude(struct dmp_alloc_ctx *ctx);
int dmp_capture_wait(struct dmp_alloc_ctx *ctx);

/* shrink.c */
void dmp_region_shrink(struct dmp_region *region);
int dmp_shrinker_start(struct dmp_region *region);
void dmp_shrinker_kick(struct dmp_region *region);
void dmp_shrinker_stop(struct dmp_region *region);

#endif /* _DEVMEMPOOL_ALLOC_H */
