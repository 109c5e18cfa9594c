// SPDX-License-Identifier: GPL-2.0
/* The slow path. Each step gives a block that is being built, NULL to go on, or an ERR_PTR(). */
#include "alloc/alloc.h"

/* How often to choose again when the chosen range has been taken meanwhile. */
#define MAX_ROUNDS	32
/* How often to make room under a limit. What it gives up may be what it has just taken. */
#define MAX_SHEDS	3
/* How often to grow the region for one block. Others may take what it has grown by. */
#define MAX_GROWTHS	8

/* Borrows what is neither idle in L2 nor among the spans of @reusable, which may be NULL. */
static int borrow_gaps(struct dmp_stream *stream, const struct dmp_spanset *reusable, u64 start,
		       u64 end, enum devmempool_bound *met)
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
			err = dmp_l2_borrow(stream, start, gap_end - start, met);
		start = resume;
	}
	return err;
}

/**
 * claim_span() - allocate a range, from wherever its pieces are idle or clean
 * @stream: the stream, locked
 * @start: the range's first address
 * @len: its length
 * @stamp: NULL; or, to reuse the stream's pending memory too, the new block's
 *	stamp, which is raised to that memory's
 * @met: after -EDQUOT, takes the limit that was met
 *
 * All that can fail comes before any pending memory is touched.
 *
 * Return: the span, occupied; or an ERR_PTR() as from dmp_l1_take_at(), or of -EMFILE.
 */
static struct dmp_span *claim_span(struct dmp_stream *stream, u64 start, u64 len, u64 *stamp,
				   enum devmempool_bound *met)
{
	struct dmp_spanset *reusable = stamp ? &stream->pending.spans : NULL;
	struct dmp_pool *pool = &stream->pool;
	u64 end = start + len;
	struct dmp_span *span;
	int err;

	lockdep_assert_held(&stream->lock);
	err = borrow_gaps(stream, reusable, start, end, met);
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

/* Gives @block the result of a search for a span, or discards it. */
static struct dmp_block *finish(struct dmp_stream *stream, struct dmp_block *block,
				struct dmp_span *span)
{
	if (IS_ERR_OR_NULL(span)) {
		dmp_block_discard(stream, block);
		return ERR_CAST(span);
	}
	block->span = span;
	return block;
}

/* Gives NULL if the range is not idle; or if a limit is in the way, which @met then takes. */
static struct dmp_span *claim_for(struct dmp_alloc_ctx *ctx, struct dmp_block *block, u64 start,
				  u64 len, enum devmempool_bound *met)
{
	enum devmempool_bound bound = DEVMEMPOOL_BOUND_NONE;
	struct dmp_span *span;

	span = claim_span(ctx->stream, start, len, ctx->reuse ? &block->stamp : NULL, &bound);
	if (met)
		*met = span == ERR_PTR(-EDQUOT) ? bound : DEVMEMPOOL_BOUND_NONE;
	return span == ERR_PTR(-EBUSY) || span == ERR_PTR(-EDQUOT) ? NULL : span;
}

static struct dmp_block *claim(struct dmp_alloc_ctx *ctx, u64 start, enum devmempool_bound *met)
{
	struct dmp_block *block = dmp_block_new(ctx->stream);

	if (IS_ERR(block))
		return block;
	return finish(ctx->stream, block, claim_for(ctx, block, start, ctx->fit.len, met));
}

/* Takes the best fit among the stream's idle or pending spans; with @tight, only a close one. */
static struct dmp_block *claim_in(struct dmp_alloc_ctx *ctx, const struct dmp_spanset *set,
				  bool tight)
{
	const struct dmp_span *span;
	struct dmp_range hole;

	span = set->count.spans ? dmp_place_find(set, &ctx->fit, &hole) : NULL;
	if (!span || (tight && !dmp_place_is_tight(span, &ctx->fit)))
		return NULL;
	return claim(ctx, dmp_place_within(hole.start, hole.end, &ctx->fit), NULL);
}

static struct dmp_block *claim_plan(struct dmp_alloc_ctx *ctx, enum devmempool_bound *met)
{
	const struct dmp_spanset *plan = &ctx->reclaim->plan;
	const struct dmp_span *range = dmp_spanset_first(plan);
	struct dmp_block *block;

	if (plan->count.spans == 1 && range->len == ctx->fit.len &&
	    dmp_fits(range->start, dmp_span_end(range), &ctx->fit))
		return claim(ctx, range->start, met);
	block = dmp_block_new(ctx->stream);
	if (IS_ERR(block))
		return block;
	if (dmp_block_spread(block, plan->count.spans))
		return finish(ctx->stream, block, ERR_PTR(-ENOMEM));
	for (; range; range = dmp_spanset_next(range)) {
		struct dmp_span *span = claim_for(ctx, block, range->start, range->len, met);

		if (IS_ERR_OR_NULL(span))
			return finish(ctx->stream, block, span);
		dmp_extents_append(&block->ext->extents, span);
		cond_resched();
	}
	return block;
}

/* Continues a block. Only one that has no other way to grow takes from others' caches for that. */
static struct dmp_block *take_in_place(struct dmp_alloc_ctx *ctx, enum devmempool_bound *met)
{
	struct dmp_stream *stream = ctx->stream;
	u64 end = ctx->at + ctx->fit.len;
	struct dmp_block *block;
	int err;

	if (!ctx->at || ctx->fit.len > ctx->client->region->memory.size || end > DMP_ADDRESS_END ||
	    end > (ctx->fit.end ?: U64_MAX))
		return NULL;
	if (ctx->fit.avoid &&
	    dmp_avoid_overlaps(ctx->max_extents ? ctx->fit.avoid : &ctx->firm, ctx->at, end))
		return NULL;
	ctx->missed |= !stream->pool.settings.fixed;
	if (dmp_spanset_overlaps(&stream->lease.ranges, ctx->at, end))
		dmp_lease_recall(stream);
	dmp_l2_recycle(stream, 0);
	block = claim(ctx, ctx->at, met);
	if (block || *met || ctx->max_extents || stream->pool.settings.fixed)
		return block;
	dmp_stream_unlock(stream);
	if (ctx->scope)
		err = dmp_client_drain(ctx->client, false);
	else
		err = dmp_reclaim_range(stream->region, ctx->client, ctx->at, end, true);
	dmp_stream_lock_stale(stream);
	return err ? ERR_PTR(err) : claim(ctx, ctx->at, met);
}

static struct dmp_block *take_from_stream(struct dmp_alloc_ctx *ctx)
{
	struct dmp_stream *stream = ctx->stream;
	struct dmp_block *block;

	block = claim_in(ctx, &stream->pool.idle, true);
	if (!block && ctx->reuse)
		block = claim_in(ctx, &stream->pending.spans, true);
	if (block || !stream->pool.settings.fixed)
		return block;
	block = claim_in(ctx, &stream->pool.idle, false);
	return block || !ctx->reuse ? block : claim_in(ctx, &stream->pending.spans, false);
}

/* Takes from L1; with @keep false, after emptying the stream's cache into it. */
static struct dmp_block *refill(struct dmp_alloc_ctx *ctx, enum dmp_reach reach, bool keep)
{
	struct dmp_stream *stream = ctx->stream;
	struct dmp_block *block = dmp_block_new(stream);

	if (IS_ERR(block))
		return block;
	return finish(stream, block, dmp_l2_refill(stream, &ctx->fit, reach, keep));
}

/* Whether to take the best fit in the index, rather than the client's own pages or clean ones. */
static bool is_crowded(struct dmp_alloc_ctx *ctx)
{
	const struct dmp_stream *stream = ctx->stream;
	struct dmp_hints *hints = &ctx->client->l1.hints;
	struct dmp_region *region = stream->region;
	u64 unsampled = dmp_stream_occupied(stream) - stream->sampled_occupied;
	bool tight = dmp_hints_tight(hints, atomic64_read(&region->usage.occupied.now) + unsampled);

	if (ctx->scope ||
	    !dmp_hints_crowded(hints, &region->crowd, dmp_client_occupied(stream), tight,
			       ctx->fit.len) || ctx->near_limit)
		return false;
	/* A cache may hide the only span that is in one piece, or clear of the captures. */
	ctx->undrained = !tight && !ctx->granule && !ctx->fit.avoid;
	return true;
}

static struct dmp_block *take_from_client(struct dmp_alloc_ctx *ctx)
{
	struct dmp_client *client = ctx->client;
	struct dmp_stream *stream = ctx->stream;
	struct dmp_block *block = NULL;
	bool crowded;

	if (stream->pool.settings.fixed)
		return NULL;
	ctx->missed = true;
	crowded = is_crowded(ctx);
	/* Streams that took from each other at every miss would never get warm. */
	if (dmp_hints_roomy(ctx->fit.hints, dmp_peek(client->l1.pool.held.now), ctx->fit.len))
		block = refill(ctx, DMP_GROW, true);
	if (!block && !ctx->for_lease)
		dmp_lease_recall(stream);
	if (!block && READ_ONCE(client->nr_streams) > (stream != client->root)) {
		block = refill(ctx, DMP_TIGHT_FIT, false);
		if (block)
			return block;
		dmp_stream_unlock(stream);
		dmp_reclaim_siblings(client, stream);
		dmp_stream_lock_stale(stream);
	}
	if (block || crowded)
		return block ?: refill(ctx, DMP_FRAGMENT, false);
	if (ctx->reuse && stream->pending.spans.count.spans)
		block = refill(ctx, DMP_BEST_FIT, false) ?:
			claim_in(ctx, &stream->pending.spans, false);
	return block ?: refill(ctx, DMP_GROW, false);
}

/* The region lacked @absent bytes before the plan that has failed. */
static int grow_and_plan(struct dmp_alloc_ctx *ctx, u64 absent)
{
	/* New memory lies where the kernel chooses, so one try shows whether that is low enough. */
	unsigned int growths = ctx->fit.end ? 1 : MAX_GROWTHS;
	struct dmp_region *region = ctx->client->region;
	int err = -ENOSPC;

	while (err == -ENOSPC && growths--) {
		/* If another has grown it since, that may be enough. */
		err = dmp_region_absent(region) < absent ? 0 : dmp_reclaim_grow(ctx);
		/* Or has just used up the room. */
		if (err && (err != -ENOSPC || dmp_region_absent(region) >= absent))
			return err;
		absent = dmp_region_absent(region);
		err = dmp_reclaim_plan(ctx);
	}
	if (err == -ENOSPC && ctx->fit.end)
		dmp_region_shrink(region, DMP_SHRINK_CLEAN, U64_MAX);
	return err;
}

/* Chooses ranges, and makes those of their pages clean that are not the client's own. */
static int choose_and_reclaim(struct dmp_alloc_ctx *ctx, bool contended)
{
	u64 absent = dmp_region_absent(ctx->client->region);
	const struct dmp_span *range;
	int err = -ENOSPC;

	if (ctx->undrained)
		err = dmp_sync_stale(ctx->client->region, ctx->client) ?: dmp_reclaim_plan(ctx);
	ctx->undrained = false;
	if (err == -ENOSPC)
		err = dmp_reclaim_drain(ctx, ctx->scope) ?: dmp_reclaim_plan(ctx);
	if (err == -ENOSPC)
		err = dmp_reclaim_pins(ctx) ?: dmp_reclaim_plan(ctx);
	if (err == -ENOSPC && ctx->client->region->memory.growth)
		err = grow_and_plan(ctx, absent);
	if (err || ctx->scope)
		return err;
	if (contended)
		dmp_capture_plan(ctx);
	dmp_spanset_for_each(range, &ctx->reclaim->plan)
		err = err ?: dmp_reclaim_range(ctx->client->region, ctx->client, range->start,
					       dmp_span_end(range), false);
	return err;
}

/* What a waiter takes and gives back must wake neither itself nor another like it. */
static void forget_gain(struct dmp_alloc_ctx *ctx, u64 before)
{
	if (dmp_alloc_is_waiting(ctx))
		ctx->stream->gain = before;
}

/* Gives the ERR_PTR() of -ENOSPC if nothing would serve. */
static struct dmp_block *take_from_index(struct dmp_alloc_ctx *ctx)
{
	enum devmempool_bound met = DEVMEMPOOL_BOUND_NONE;
	struct dmp_block *block = NULL;
	unsigned int round, sheds = 0;
	u64 gain;
	int err;

	for (round = 0; !block && round < MAX_ROUNDS; round++) {
		dmp_stream_unlock(ctx->stream);
		err = dmp_reclaim_start(ctx);
		if (!err && met) {
			err = sheds++ < MAX_SHEDS ? dmp_reclaim_for_limit(ctx, met, ctx->fit.len) :
						    -ENOSPC;
			/* It can have no more pages, but those that it has may still serve. */
			if (err == -ENOSPC && !ctx->met) {
				dmp_reclaim_confine(ctx, met);
				err = 0;
			}
		}
		err = err ?: choose_and_reclaim(ctx, round && !met);
		dmp_stream_lock_stale(ctx->stream);
		gain = ctx->stream->gain;
		block = err ? ERR_PTR(err) : claim_plan(ctx, &met);
		forget_gain(ctx, gain);
	}
	return block ?: ERR_PTR(-ENOSPC);
}

/* Whether the longest block, or one granule of it, could lie anywhere in an empty region. */
static bool has_any_place(const struct dmp_alloc_ctx *ctx)
{
	const struct dmp_memory *memory = &ctx->client->region->memory;
	struct devmempool_extent segment;
	struct dmp_fit fit = ctx->fit;

	fit.len = min_not_zero(ctx->granule, ctx->longest);
	dmp_for_each_segment(&segment, memory)
		if (dmp_fits(segment.address, segment.address + segment.length, &fit))
			return true;
	return memory->growth;
}

/* The least limit of the client's accounts; or with @charged, the least that one leaves. */
static u64 accounts_allow(struct dmp_client *client, bool charged)
{
	const struct dmp_payer *payer = &client->l1.payer;
	const struct dmp_account *account = payer->uid;
	u64 least = dmp_peek(dmp_room(account->limit, charged ? account->charged : 0));

	if (likely(!READ_ONCE(payer->family)))
		return least;
	dmp_region_lock(client->region);
	dmp_for_each_account(account, payer)
		least = min(least, dmp_room(account->limit, charged ? account->charged : 0));
	dmp_region_unlock(client->region);
	return least;
}

static bool never_fits(const struct dmp_alloc_ctx *ctx)
{
	const struct dmp_memory *memory = &ctx->client->region->memory;
	const struct dmp_pool *pool = &ctx->stream->pool;
	const struct dmp_l1 *l1 = &ctx->client->l1;
	u64 most;

	if (pool->settings.fixed)
		most = pool->held.now;
	else if (dmp_client_is_fixed(ctx->client))
		most = min(dmp_peek(l1->owned.count.bytes), pool->settings.limit);
	else
		most = min(dmp_peek(min3(pool->settings.limit, l1->pool.settings.limit, memory->size)),
			   accounts_allow(ctx->client, false));
	if (ctx->total > most || (!ctx->granule && ctx->longest > memory->largest_segment))
		return true;
	return dmp_fit_is_confined(&ctx->fit) && ctx->longest && !has_any_place(ctx);
}

/* Only a glance. Every page is charged under the locks, whatever this says. */
static bool is_near_limit(const struct dmp_alloc_ctx *ctx)
{
	const struct dmp_pool *pool = &ctx->stream->pool;
	const struct dmp_l1 *l1 = &ctx->client->l1;
	u64 pages = ctx->total + PAGE_SIZE;

	if (pool->settings.fixed)
		return false;
	if (pool->occupied.now + ctx->total > pool->settings.limit ||
	    READ_ONCE(ctx->client->over_limit))
		return true;
	return !dmp_client_is_fixed(ctx->client) &&
	       (dmp_peek(l1->charged.now + pages > l1->pool.settings.limit) ||
		pages > accounts_allow(ctx->client, true));
}

/* Whether one span of the stream's cache serves it all, so that it needs no room under a limit. */
static bool is_cached(const struct dmp_alloc_ctx *ctx)
{
	const struct dmp_pool *pool = &ctx->stream->pool;
	struct dmp_fit fit = ctx->fit;
	const struct dmp_span *span;
	struct dmp_range hole;

	if (ctx->at || !ctx->max_extents || !pool->idle.count.spans ||
	    (ctx->args.count > 1 && dmp_fit_is_confined(&fit)) ||
	    pool->occupied.now + ctx->total > pool->settings.limit ||
	    dmp_stream_over_limit(ctx->stream))
		return false;
	fit.len = ctx->total;
	span = dmp_place_find(&pool->idle, &fit, &hole);
	return span && dmp_place_is_tight(span, &fit);
}

/* Starts an attempt. Returns 0, -ENOSPC if the request cannot be served now, -ENOMEM or -EINTR. */
static int check_limits(struct dmp_alloc_ctx *ctx, bool never)
{
	struct dmp_stream *stream = ctx->stream;
	int err;

	ctx->growth = 0;
	ctx->met = DEVMEMPOOL_BOUND_NONE;
	ctx->scope = DEVMEMPOOL_BOUND_NONE;
	if (stream->pool.settings.fixed)
		ctx->scope = DEVMEMPOOL_BOUND_STREAM;
	else if (never || dmp_client_is_fixed(ctx->client))
		ctx->scope = DEVMEMPOOL_BOUND_CLIENT;
	ctx->fit.len = ctx->longest;
	ctx->fit.batch = ctx->total;
	dmp_capture_avoid(ctx);
	if (never)
		return -ENOSPC;
	dmp_stream_enlist(stream);
	ctx->near_limit = ctx->total && is_near_limit(ctx);
	if (likely(!ctx->near_limit) || is_cached(ctx))
		return 0;
	dmp_stream_unlock(stream);
	err = dmp_reclaim_check_limits(ctx);
	dmp_stream_lock_stale(stream);
	return err;
}

static struct dmp_block *take_block(struct dmp_alloc_ctx *ctx, u32 index)
{
	enum devmempool_bound met = DEVMEMPOOL_BOUND_NONE;
	struct dmp_block *block;

	dmp_alloc_round_len(ctx, dmp_alloc_length(ctx, index), &ctx->fit.len);
	if (!ctx->fit.len)
		return dmp_block_new(ctx->stream);
	/* What a lease has pending can be reused only once the module has it. */
	if (ctx->reuse)
		dmp_lease_recall(ctx->stream);
	block = take_in_place(ctx, &met);
	/* A waiting batch sees first that all of it is there, or each attempt would move pages. */
	if (!block && ctx->max_extents &&
	    (index || ctx->args.count == 1 || !dmp_alloc_is_waiting(ctx)))
		block = take_from_stream(ctx) ?: take_from_client(ctx);
	return block ?: take_from_index(ctx);
}

/* Ends blocks that are being built. */
void dmp_alloc_discard(struct dmp_stream *stream, struct list_head *built)
{
	struct dmp_block *block, *next;

	list_for_each_entry_safe(block, next, built, node)
		dmp_block_discard(stream, block);
	INIT_LIST_HEAD(built);
}

/* Gives back what an attempt took. */
static void undo(struct dmp_alloc_ctx *ctx, struct list_head *built)
{
	u64 gain = ctx->stream->gain;

	dmp_alloc_discard(ctx->stream, built);
	forget_gain(ctx, gain);
}

static int explain(struct dmp_alloc_ctx *ctx, bool never)
{
	int err;

	dmp_stream_unlock(ctx->stream);
	err = dmp_reclaim_start(ctx) ?: dmp_reclaim_explain(ctx, never);
	dmp_stream_lock_stale(ctx->stream);
	return err;
}

static int wait(struct dmp_alloc_ctx *ctx)
{
	const struct dmp_fail_reason *why = &ctx->reclaim->why;
	int err;

	if (!dmp_alloc_is_waiting(ctx))
		trace_dmp_wait(ctx->client->who.client, dmp_stream_id(ctx->stream), ctx->fit.len,
			       why->reason, why->largest);
	dmp_stream_leave(ctx->stream);
	dmp_reclaim_undrain(ctx);
	err = dmp_capture_wait(ctx);
	dmp_stream_lock(ctx->stream);
	return err;
}

static int fail(struct dmp_alloc_ctx *ctx)
{
	struct dmp_reclaim *reclaim = ctx->reclaim;
	const struct dmp_fail_reason *why = &reclaim->why;
	char label[DEVMEMPOOL_LABEL_SIZE];

	trace_dmp_fail(ctx->client->who.client, dmp_stream_id(ctx->stream), ctx->fit.len,
		       why->reason, why->largest);
	ctx->args.out_largest = why->largest;
	ctx->args.out_bound = dmp_quota_bound(&why->quota);
	strscpy(label, ctx->label && *ctx->label ? ctx->label : ctx->stream->label, sizeof(label));
	dmp_stream_leave(ctx->stream);
	if (ctx->scope && ctx->scope != DEVMEMPOOL_BOUND_CLIENT)
		dmp_poll(ctx->client->region);
	dmp_failure_record(ctx->stream, &ctx->fit, ctx->flags, label, why, &reclaim->holes);
	dmp_stream_lock_stale(ctx->stream);
	return -why->reason;
}

/**
 * dmp_alloc_slowpath() - find memory for every block of a request, or for none
 * @ctx: the request. Its stream is locked, is unlocked at times, and is locked again at the end
 * @built: takes the blocks, which are still being built
 *
 * Sizes that can never fit, and limits, are tested first, so that a request which
 * is bound to fail touches no other client. Then each block takes the first of:
 *
 * 1. the memory that follows it, if it is growing;
 * 2. its stream's cache, or that stream's pending memory if only the device will use it;
 * 3. its client's L1, with the caches of its streams, and then clean pages;
 * 4. the best fit in the index, once every cache has been drained into that. Only the
 *    pages that it needs are taken from other clients, unmapped and zeroed;
 * 5. memory from the host, if the region may grow.
 *
 * Every step keeps out of the ranges that earlier waiters have captured, and the fourth
 * enters them if it must and may. If a block finds nothing, the index and the
 * pending spans give the reason, and the earlier blocks are given back. With time
 * left, the request captures a range, sleeps until that or another is ready, and
 * starts again.
 *
 * Return: 0; -EAGAIN, -ENOBUFS, -EDQUOT or -ENOSPC as the ABI means them; or another errno.
 */
int dmp_alloc_slowpath(struct dmp_alloc_ctx *ctx, struct list_head *built)
{
	struct dmp_block *block;
	bool never;
	u32 i;
	int err;

	lockdep_assert_held(&ctx->stream->lock);
	for (;;) {
		never = never_fits(ctx);
		err = check_limits(ctx, never);
		for (i = 0; !err && i < ctx->args.count; i++) {
			block = take_block(ctx, i);
			err = PTR_ERR_OR_ZERO(block);
			if (err)
				break;
			list_add_tail(&block->node, built);
			ctx->fit.batch -= ctx->fit.len;
		}
		if (likely(!err))
			break;
		if (err == -ENOSPC)
			err = explain(ctx, never);
		undo(ctx, built);
		if (err)
			return err;
		if (never || !dmp_deadline_left(ctx->deadline, 1))
			return fail(ctx);
		err = wait(ctx);
		if (err)
			return err;
	}

	block = list_last_entry(built, struct dmp_block, node);
	if (block->span && dmp_stream_avoids(ctx->stream, block->span) &&
	    !(ctx->reclaim && ctx->reclaim->waiter.task))
		dmp_stream_intruded(ctx->stream);
	return 0;
}

/* Takes one block by steps 2 and 3 alone. Gives NULL if they do not serve it, or an ERR_PTR(). */
struct dmp_block *dmp_alloc_nearby(struct dmp_alloc_ctx *ctx)
{
	int err = check_limits(ctx, never_fits(ctx));

	if (err)
		return err == -ENOSPC ? NULL : ERR_PTR(err);
	return take_from_stream(ctx) ?: take_from_client(ctx);
}

/* Grows a plain block, which never waits. Gives a block, or an ERR_PTR() as RESIZE would. */
struct dmp_block *dmp_alloc_in_place(struct dmp_alloc_ctx *ctx)
{
	enum devmempool_bound met = DEVMEMPOOL_BOUND_NONE;
	struct dmp_block *block;
	int err;

	/* Whatever its limit, it gets ENOBUFS if there is no such memory. */
	if (ctx->total > ctx->client->region->memory.size)
		return ERR_PTR(-ENOBUFS);
	err = check_limits(ctx, false);
	if (err == -ENOSPC)
		err = -EDQUOT;
	if (err)
		return ERR_PTR(err);
	block = take_in_place(ctx, &met);
	return block ?: ERR_PTR(met ? -EDQUOT : -ENOBUFS);
}
