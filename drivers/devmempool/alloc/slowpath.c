// SPDX-License-Identifier: GPL-2.0
/* The slow path. Here -ESTALE means "not found in this step", and -EDQUOT "refused". */
#include <linux/slab.h>

#include "alloc/alloc.h"
#include "stats/stats.h"

/* Borrows what is neither idle in L2 nor among the spans of @reusable, which may be NULL. */
static int borrow_gaps(struct dmp_stream *stream, const struct dmp_spanset *reusable, u64 start,
		       u64 end)
{
	int err = 0;

	while (!err && start < end) {
		const struct dmp_span *next = dmp_spanset_from(&stream->pool.idle, start), *other;
		u64 gap_end, resume;

		other = reusable ? dmp_spanset_from(reusable, start) : NULL;
		if (!next || (other && other->start < next->start))
			next = other;
		gap_end = next ? min(next->start, end) : end;
		resume = next ? dmp_span_end(next) : end;
		if (gap_end > start)
			err = dmp_l2_borrow(stream, start, gap_end - start);
		start = resume;
	}
	return err;
}

/**
 * dmp_stream_claim() - allocate a range
 * @stream: the stream, locked
 * @start: the range's first address
 * @len: its length
 * @stamp: NULL; or, to reuse the stream's pending memory too, the new block's
 *	stamp, which is raised to that memory's
 *
 * Return: the span, occupied; or an ERR_PTR() as from dmp_l1_take(), or of -EMFILE.
 */
static struct dmp_span *dmp_stream_claim(struct dmp_stream *stream, u64 start, u64 len, u64 *stamp)
{
	struct dmp_spanset *reusable = stamp ? &stream->pending.spans : NULL;
	struct dmp_pool *pool = &stream->pool;
	u64 end = start + len;
	struct dmp_span *span;
	int err;

	lockdep_assert_held(&stream->lock);
	err = borrow_gaps(stream, reusable, start, end);
	if (!err && reusable)
		err = dmp_pending_split(stream, start) ?: dmp_pending_split(stream, end);
	err = err ?: dmp_spanset_reserve(&pool->idle, DMP_CUT_NODES);
	if (err) {
		dmp_l2_trim(stream);
		return ERR_PTR(err);
	}
	while (reusable && (span = dmp_spanset_from(reusable, start)) && span->start < end) {
		u64 inherited = dmp_pending_take(stream, span);

		*stamp = max(*stamp, inherited);
	}
	return dmp_pool_take(pool, dmp_spanset_at(&pool->idle, start), start, len);
}

static int error_for(struct dmp_fail_reason *shortage, const struct dmp_scan *later, u64 bytes,
		     bool over_limit, bool fits)
{
	/* Limits count whole pages, so one can be met although the bytes would fit under it. */
	if (later->quota.room < bytes || (over_limit && later->quota.room < later->share.room)) {
		shortage->quota = later->quota;
		return -EDQUOT;
	}
	if (later->bytes < bytes)
		return -ENOSPC;
	if (later->share.room < bytes || (over_limit && later->share.bound)) {
		shortage->quota = later->share;
		return -ENOSPC;
	}
	return fits ? -EAGAIN : -ENOBUFS;
}

/**
 * dmp_explain_failure() - find the reason
 * @shortage: takes it
 * @scan: a scan of now; becomes one of later
 * @ctx: the block that could not be had; the rest of its batch counts too
 * @over_limit: a limit or a guarantee refused the last attempt
 *
 * Return: 0, or an error from dmp_scan_take().
 */
static int dmp_explain_failure(struct dmp_fail_reason *shortage, struct dmp_scan *scan,
			       const struct dmp_alloc_ctx *ctx, bool over_limit)
{
	const struct dmp_memory *memory = &scan->client->region->memory;
	u64 bytes = ctx->fit.batch, bytes_now = scan->bytes;
	struct dmp_spanset plan;
	bool gains, fits;
	int err;

	*shortage = (struct dmp_fail_reason){
		.available = dmp_scan_available(scan),
		.largest = dmp_scan_largest(scan),
	};
	if (scan->quota.room < bytes)
		shortage->quota = scan->quota;
	err = dmp_scan_take(scan, DMP_LATER);
	if (err)
		return err;
	shortage->available_later = dmp_scan_available(scan);
	shortage->largest_later = dmp_scan_largest(scan);

	dmp_spanset_init(&plan, NULL);
	err = dmp_scan_plan(scan, ctx, &plan);
	dmp_spanset_clear(&plan);
	if (err == -ENOMEM)
		return err;
	gains = scan->bytes > bytes_now;
	fits = !err || (scan->incomplete && gains);
	shortage->reason = -error_for(shortage, scan, bytes, over_limit && !gains, fits);
	shortage->never_fits = bytes > min(memory->size, scan->quota.limit) ||
			     (!ctx->granule && ctx->fit.len > memory->largest_segment);
	return 0;
}

/**
 * dmp_plan_wait() - say what a waiter is waiting for
 * @shortage: why it must wait
 * @scan: its scan, which this may take again
 * @ctx: the request
 * @since: when it began to wait, in jiffies; 0 if it has yet to
 * @cond: the result
 *
 * Return: 0, or an error from dmp_scan_take().
 */
static int dmp_plan_wait(const struct dmp_fail_reason *shortage, struct dmp_scan *scan,
			 const struct dmp_alloc_ctx *ctx, u64 since, struct dmp_wait_cond *cond)
{
	const struct dmp_span *range;
	struct dmp_spanset plan;
	int err;

	*cond = (struct dmp_wait_cond){
		.shortfall = max(dmp_room(ctx->fit.batch, shortage->available), 1ULL),
		.apart = shortage->reason == EDQUOT || dmp_stream_is_fixed(scan->stream) ||
			 dmp_client_is_fixed(scan->client),
	};
	if (shortage->reason != EAGAIN || cond->apart || !since)
		return 0;
	scan->since = since;
	err = dmp_scan_take(scan, DMP_SOON);
	if (err || dmp_scan_available(scan) < ctx->fit.batch)
		return err;
	dmp_spanset_init(&plan, NULL);
	if (!dmp_scan_plan(scan, ctx, &plan)) {
		cond->start = dmp_spanset_first(&plan)->start;
		dmp_spanset_for_each(range, &plan)
			cond->end = dmp_span_end(range);
	}
	dmp_spanset_clear(&plan);
	return 0;
}

/* Some gains, such as the end of a pin, wake nobody. */
#define MAX_SLEEP_NS	NSEC_PER_SEC

struct dmp_wait {
	struct dmp_waiter waiter;
	struct dmp_wait_cond cond;
	u64 since;
};

/*
 * A stream that always has work queued never lets its memory come free all at
 * once. So while a waiter lacks only what such streams have pending, they get no
 * more. A stream that is stuck keeps nobody waiting in this way.
 */
static bool stands_in_the_way(const struct dmp_stream *stream, const struct dmp_wait_cond *cond)
{
	const struct dmp_pending *pending = &stream->pending;
	const struct dmp_span *span = dmp_spanset_from(&pending->spans, cond->start);

	if (!cond->end || !dmp_timeline_moved_since(&stream->timeline, 0))
		return false;
	return (span && span->start < cond->end) || pending->own_bytes > pending->spans.count.bytes;
}

/* Lets earlier waiters try first, with the stream unlocked meanwhile. */
void dmp_alloc_give_way(struct dmp_alloc_ctx *ctx)
{
	struct dmp_stream *stream = ctx->stream;
	struct dmp_wait_cond first;

	if (stream->pool.settings.fixed || dmp_client_is_fixed(ctx->client))
		return;
	dmp_stream_unlock(stream);
	dmp_waiter_give_way(&stream->region->waiters, ctx->wait ? &ctx->wait->waiter : NULL,
			    &first);
	dmp_stream_lock_stale(stream);
	ctx->held_back = stands_in_the_way(stream, &first);
}

/**
 * dmp_alloc_wait_or_fail() - decide between waiting and failing; call with no lock held
 * @ctx: the request
 * @scan: a scan of now
 * @over_limit: a limit or a guarantee refused the last attempt
 *
 * Return: the reason as a negative errno, -ENOMEM or -EINTR.
 */
static int dmp_alloc_wait_or_fail(struct dmp_alloc_ctx *ctx, struct dmp_scan *scan, bool over_limit)
{
	u64 client = ctx->client->who.client, stream = dmp_stream_id(ctx->stream);
	struct dmp_fail_reason shortage;
	int err;

	err = dmp_explain_failure(&shortage, scan, ctx, over_limit);
	if (err)
		return err;
	ctx->largest = shortage.largest;
	if (shortage.never_fits || !dmp_deadline_left(ctx->deadline, 1)) {
		trace_dmp_fail(client, stream, ctx->fit.len, shortage.reason, shortage.largest);
		dmp_failure_record(ctx->stream, &ctx->fit, ctx->flags, ctx->label ?: "", &shortage,
				   &scan->spans);
		return -shortage.reason;
	}
	if (!ctx->wait) {
		ctx->wait = kzalloc(sizeof(*ctx->wait), GFP_KERNEL_ACCOUNT);
		if (!ctx->wait)
			return -ENOMEM;
		trace_dmp_wait(client, stream, ctx->fit.len, shortage.reason, shortage.largest);
	}
	err = dmp_plan_wait(&shortage, scan, ctx, ctx->wait->since, &ctx->wait->cond);
	ctx->again = !err;
	return err ?: -shortage.reason;
}

/* The slow part of dmp_alloc_retry(). The first time it only joins the queue. */
int dmp_alloc_wait(struct dmp_alloc_ctx *ctx)
{
	struct dmp_region *region = ctx->client->region;
	struct dmp_wait *wait = ctx->wait;
	int err = 0;

	ctx->again = false;
	ctx->retrying = true;
	dmp_stream_unlock(ctx->stream);
	if (wait->waiter.task) {
		err = dmp_waiter_sleep(&region->waiters, &wait->waiter, &wait->cond,
				       dmp_deadline_left(ctx->deadline, MAX_SLEEP_NS));
	} else {
		wait->since = get_jiffies_64();
		dmp_waiter_join(&region->waiters, &wait->waiter, &wait->cond);
		dmp_region_listen(region, 1);
	}
	dmp_stream_lock(ctx->stream);
	if (err || dmp_region_gone(region))
		return err ?: -ENODEV;
	dmp_alloc_give_way(ctx);
	return 0;
}

void dmp_alloc_stop_waiting(struct dmp_alloc_ctx *ctx)
{
	struct dmp_region *region = ctx->client->region;

	if (ctx->wait->waiter.task) {
		dmp_waiter_leave(&region->waiters, &ctx->wait->waiter);
		dmp_region_listen(region, -1);
	}
	kfree(ctx->wait);
}

/* After this many plans have been overtaken, everyone's idle memory is taken back. */
#define GENTLE_ROUNDS	3
#define MAX_ROUNDS	32

static bool is_miss(const struct dmp_block *block)
{
	return block == ERR_PTR(-ESTALE) || block == ERR_PTR(-EDQUOT);
}

static struct dmp_block *finish(struct dmp_stream *stream, struct dmp_block *block,
				struct dmp_span *span)
{
	if (IS_ERR(span)) {
		dmp_block_discard(stream, block);
		return ERR_CAST(span);
	}
	block->span = span;
	return block;
}

static struct dmp_block *claim(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
			       u64 start)
{
	struct dmp_block *block = dmp_block_new(stream);

	if (IS_ERR(block))
		return block;
	return finish(stream, block, dmp_stream_claim(stream, start, ctx->fit.len,
						      ctx->reuse ? &block->stamp : NULL));
}

static struct dmp_block *claim_in(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
				  const struct dmp_span *span)
{
	return span ? claim(stream, ctx, dmp_place_in(span, &ctx->fit)) : ERR_PTR(-ESTALE);
}

static struct dmp_block *claim_plan(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
				    const struct dmp_spanset *plan)
{
	const struct dmp_span *range = dmp_spanset_first(plan);
	struct dmp_block *block;

	if (plan->count.spans == 1 && range->len == ctx->fit.len)
		return claim(stream, ctx, range->start);
	block = dmp_block_new(stream);
	if (IS_ERR(block))
		return block;
	if (dmp_block_spread(block, plan->count.spans))
		return finish(stream, block, ERR_PTR(-ENOMEM));
	for (; range; range = dmp_spanset_next(range)) {
		struct dmp_span *span = dmp_stream_claim(stream, range->start, range->len,
							 ctx->reuse ? &block->stamp : NULL);

		if (IS_ERR(span))
			return finish(stream, block, span);
		dmp_extents_append(&block->ext->extents, span);
		cond_resched();
	}
	return block;
}

static struct dmp_block *refill(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx,
				enum dmp_reach reach)
{
	struct dmp_block *block = dmp_block_new(stream);

	if (IS_ERR(block))
		return block;
	return finish(stream, block, dmp_l2_refill(stream, &ctx->fit, reach));
}

/* Streams that took from each other at every miss would never get warm. */
static struct dmp_block *extend(struct dmp_stream *stream, const struct dmp_alloc_ctx *ctx)
{
	const struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_block *block;

	/* Only a hint for placement, so a stale figure does no harm. */
	if (!dmp_hints_roomy(&l1->hints, data_race(l1->pool.held.now), ctx->fit.len))
		return ERR_PTR(-ESTALE);
	block = dmp_block_new(stream);
	if (IS_ERR(block))
		return block;
	return finish(stream, block, dmp_l2_extend(stream, &ctx->fit));
}

/* The rungs that leave other clients alone. */
static struct dmp_block *take_nearby(struct dmp_alloc_ctx *ctx)
{
	struct dmp_client *client = ctx->client;
	struct dmp_stream *stream = ctx->stream;
	const struct dmp_spanset *pending = &stream->pending.spans;
	bool siblings = READ_ONCE(client->nr_streams) > (stream != client->root);
	bool reuse = ctx->reuse && pending->count.spans;
	struct dmp_block *block = ERR_PTR(-ESTALE);

	if (reuse)
		block = claim_in(stream, ctx, dmp_place_cached(pending, &ctx->fit));
	if (!is_miss(block))
		return block;
	if (stream->pool.settings.fixed) {
		block = claim_in(stream, ctx, dmp_place_best(&stream->pool.idle, &ctx->fit));
		if (is_miss(block) && reuse)
			block = claim_in(stream, ctx, dmp_place_best(pending, &ctx->fit));
		return block;
	}

	ctx->missed = true;
	block = extend(stream, ctx);
	if (!is_miss(block))
		return block;
	if (siblings) {
		block = refill(stream, ctx, DMP_TIGHT_FIT);
		if (!is_miss(block))
			return block;
		dmp_stream_unlock(stream);
		dmp_reclaim_siblings(client, stream);
		dmp_stream_lock_stale(stream);
	}
	if (reuse) {
		block = refill(stream, ctx, DMP_BEST_FIT);
		if (is_miss(block))
			block = claim_in(stream, ctx, dmp_place_best(pending, &ctx->fit));
		if (!is_miss(block))
			return block;
	}
	return refill(stream, ctx, DMP_GROW);
}

static bool takes_from_others(const struct dmp_alloc_ctx *ctx)
{
	return !dmp_stream_is_fixed(ctx->stream) && !dmp_client_is_fixed(ctx->client);
}

/* Called with no lock held, like the next function. */
static struct dmp_block *carry_out(struct dmp_alloc_ctx *ctx,
				   const struct dmp_spanset *plan)
{
	int err = takes_from_others(ctx) ? dmp_reclaim_ranges(ctx->client, plan) : 0;
	struct dmp_block *block;

	if (err)
		return ERR_PTR(err);
	dmp_stream_lock_stale(ctx->stream);
	block = claim_plan(ctx->stream, ctx, plan);
	dmp_stream_unlock(ctx->stream);
	return block;
}

static struct dmp_block *take_anywhere(struct dmp_alloc_ctx *ctx,
				       struct dmp_scan *scan, struct dmp_spanset *plan)
{
	bool stripped = !takes_from_others(ctx), over_limit = false;
	struct dmp_block *block;
	unsigned int round;
	int err;

	for (round = 1; ; round++) {
		err = dmp_scan_take(scan, DMP_NOW);
		if (err)
			return ERR_PTR(err);
		if (ctx->held_back || round > MAX_ROUNDS)
			break;
		err = dmp_scan_plan(scan, ctx, plan);
		block = err ? ERR_PTR(err) : carry_out(ctx, plan);
		if (!is_miss(block))
			return block;
		/* A limit counts idle pages too, and a scan can overlook some. */
		over_limit = block == ERR_PTR(-EDQUOT);
		if (!stripped &&
		    (over_limit || (err ? scan->incomplete : round >= GENTLE_ROUNDS))) {
			stripped = true;
			err = dmp_reclaim_all(ctx->client->region);
			if (err)
				return ERR_PTR(err);
		} else if (err || over_limit) {
			break;
		}
	}
	return ERR_PTR(dmp_alloc_wait_or_fail(ctx, scan, over_limit));
}

/* Gives up the idle memory of a client that is over a limit, which may bring it back under. */
static int shed(struct dmp_alloc_ctx *ctx)
{
	u64 bytes = 0;
	int err;

	if (!dmp_stream_over_limit(ctx->stream) || !READ_ONCE(ctx->client->over_limit))
		return 0;
	dmp_stream_unlock(ctx->stream);
	err = dmp_client_recycle(ctx->client, 0, &bytes);
	dmp_client_review_limits(ctx->client);
	dmp_stream_lock_stale(ctx->stream);
	return err;
}

/* The slow part of dmp_alloc_take(). */
struct dmp_block *dmp_alloc_slowpath(struct dmp_alloc_ctx *ctx)
{
	/* A waiting batch that took pages and gave them back would wake itself, again and again. */
	bool look_first = ctx->retrying && ctx->fit.batch > ctx->fit.len;
	struct dmp_stream *stream = ctx->stream;
	struct dmp_scan *scan;
	struct dmp_spanset plan;
	struct dmp_block *block;
	int err = shed(ctx);

	lockdep_assert_held(&stream->lock);
	if (err)
		return ERR_PTR(err);
	ctx->retrying = false;
	if (!look_first && !ctx->held_back && ctx->max_extents &&
	    !dmp_stream_over_limit(stream) &&
	    ctx->fit.len <= ctx->fit.hints->region_size) {
		block = take_nearby(ctx);
		if (!is_miss(block))
			return block;
	}
	scan = dmp_scan_new(ctx->client, stream, ctx->reuse);
	if (!scan)
		return ERR_PTR(-ENOMEM);
	dmp_stream_unlock(stream);
	dmp_spanset_init(&plan, NULL);
	block = take_anywhere(ctx, scan, &plan);
	dmp_spanset_clear(&plan);
	dmp_scan_delete(scan);
	dmp_stream_lock_stale(stream);
	return block;
}

/**
 * dmp_alloc_take_at() - like dmp_alloc_take(), for one span at a given address
 * @ctx: the request
 * @start: where
 * @reclaim: look in other streams' and clients' caches too
 *
 * Return: the block; or an ERR_PTR(), of -ESTALE if the range is not idle. That is no shortage.
 */
struct dmp_block *dmp_alloc_take_at(struct dmp_alloc_ctx *ctx,
				    u64 start, bool reclaim)
{
	struct dmp_stream *stream = ctx->stream;
	struct dmp_spanset plan;
	struct dmp_block *block;
	int err = shed(ctx);

	if (err || dmp_stream_over_limit(stream))
		return ERR_PTR(err ?: -EDQUOT);
	if (ctx->held_back || ctx->fit.len > ctx->fit.hints->region_size ||
	    start + ctx->fit.len > DMP_ADDRESS_END)
		return ERR_PTR(-ESTALE);
	ctx->missed |= !stream->pool.settings.fixed;
	dmp_l2_recycle(stream, 0);
	block = claim(stream, ctx, start);
	if (block != ERR_PTR(-ESTALE) || !reclaim || stream->pool.settings.fixed)
		return block;

	dmp_spanset_init(&plan, NULL);
	if (dmp_spanset_add_range(&plan, start, start + ctx->fit.len))
		return ERR_PTR(-ENOMEM);
	dmp_stream_unlock(stream);
	if (takes_from_others(ctx))
		dmp_reclaim_sweep_holders(ctx->client->region, start, start + ctx->fit.len);
	else
		dmp_client_sweep(ctx->client);
	block = carry_out(ctx, &plan);
	dmp_spanset_clear(&plan);
	dmp_stream_lock_stale(stream);
	return block;
}

/* Zeroes or syncs some blocks that are being built, with the stream unlocked meanwhile. */
int dmp_alloc_prepare(struct dmp_alloc_ctx *ctx, struct list_head *blocks)
{
	const struct dmp_block *block;
	int err = 0;

	dmp_stream_unlock(ctx->stream);
	list_for_each_entry(block, blocks, node)
		err = err ?: dmp_block_prepare(block, &ctx->client->region->memory,
					       ctx->flags & DEVMEMPOOL_ALLOC_ZERO);
	dmp_stream_lock_stale(ctx->stream);
	return err;
}
