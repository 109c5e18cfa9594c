// SPDX-License-Identifier: GPL-2.0
/* A request that nearby memory cannot serve: the steps that it takes, from the cheapest. */
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "alloc/alloc.h"
#include "compat.h"

/* The most streams to visit before growing. Any others are visited only when memory is short. */
#define SIBLINGS	16
/* The most neighbours to take from one at a time, before all are drained. */
#define RICHEST		4
/* How often to choose again when the chosen range has been taken meanwhile. */
#define MAX_ROUNDS	32
/* How often to give the host idle memory for no more of other memory. */
#define MAX_TRADES	2

static int start(struct dmp_alloc_ctx *ctx)
{
	struct dmp_shortage *shortage;

	if (ctx->shortage)
		return 0;
	shortage = kzalloc(sizeof(*shortage), GFP_KERNEL_ACCOUNT);
	if (!shortage)
		return -ENOMEM;
	dmp_survey_init(&shortage->survey, ctx->client->region, ctx->client, ctx->stream);
	dmp_spanset_init(&shortage->plan, NULL);
	shortage->plan.spares = shortage->survey.holes.spans.spares;
	shortage->waiter.payer = &ctx->client->l1.payer;
	ctx->shortage = shortage;
	return 0;
}

/* Counts the request in @account, which may be NULL, and no other. The region is locked. */
static void count_in(struct dmp_shortage *shortage, struct dmp_account *account)
{
	if (account)
		WRITE_ONCE(account->shortages, account->shortages + 1);
	if (shortage->drained)
		dmp_account_end_shortage(shortage->drained);
	shortage->drained = account;
}

static void end_attempt(struct dmp_alloc_ctx *ctx)
{
	if (!ctx->shortage->drained)
		return;
	dmp_region_lock(ctx->client->region);
	count_in(ctx->shortage, NULL);
	dmp_region_unlock(ctx->client->region);
}

/* Follows dmp_shortage_serve(), before any slow work: the request must hold up nobody then. */
void dmp_shortage_end(struct dmp_alloc_ctx *ctx)
{
	struct dmp_shortage *shortage = ctx->shortage;

	if (!shortage)
		return;
	end_attempt(ctx);
	if (dmp_alloc_is_waiting(ctx)) {
		dmp_waiter_leave(&ctx->client->region->waiters, &shortage->waiter);
		dmp_disarm(ctx->stream, shortage->waiter.need.scope);
	}
	dmp_spanset_empty(&shortage->plan);
	dmp_survey_fini(&shortage->survey);
	kfree(shortage);
	ctx->shortage = NULL;
}

/* Moves what is idle or complete in the request's stream, and some of its siblings, to L1. */
static int drain_nearby(struct dmp_alloc_ctx *ctx)
{
	struct dmp_client *client = ctx->client;
	u32 first = READ_ONCE(client->sweep_from) ?: 1, index = first;
	unsigned int left = SIBLINGS;
	int err = 0;

	if (!ctx->for_lease && (dmp_stream_needs_drain(ctx->stream) || READ_ONCE(ctx->stream->lease.head)))
		err = dmp_stream_drain(ctx->stream, false, 0);
	if (dmp_stream_is_fixed(ctx->stream) || !dmp_stream_has_siblings(ctx->stream))
		return err;
	/* Indices have no gaps. Stream 0 keeps nothing. */
	do {
		struct dmp_stream *stream = xa_load(&client->streams, index);

		index = stream ? index + 1 : 1;
		if (!err && stream && stream != ctx->stream && dmp_stream_needs_drain(stream))
			err = dmp_stream_drain(stream, false, 0);
	} while (index != first && left--);
	WRITE_ONCE(client->sweep_from, index);
	return err;
}

/* Drains the clients that have the pages after a block that can grow only in place. */
static int drain_owners(struct dmp_alloc_ctx *ctx)
{
	struct dmp_range run = { .end = ctx->at };
	struct dmp_client *owner;
	int err = 0;

	while (!err) {
		run = (struct dmp_range){ run.end, ctx->at + ctx->total };
		owner = dmp_client_owning(ctx->client->region, &run);
		if (!owner)
			break;
		if (owner == ctx->client || !dmp_client_is_fixed(owner))
			err = dmp_client_drain(owner, owner != ctx->client);
		dmp_client_put(owner);
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
	}
	return err;
}

/* The narrowest account whose limit leaves the request no page, or too few; or else the root. */
static struct dmp_account *binding_account(const struct dmp_alloc_ctx *ctx)
{
	struct dmp_l1 *l1 = &ctx->client->l1;
	u64 slack = dmp_l1_fragments(l1) + dmp_alloc_reusable(ctx);
	struct dmp_account *account;

	if (l1->pool.settings.fixed)
		return &l1->payer.own;
	dmp_for_each_account(account, &l1->payer) {
		u64 room = round_down(dmp_room(account->limit, account->bytes[DMP_IN_USE]), PAGE_SIZE);

		if (account->kind == DEVMEMPOOL_BOUND_GUARANTEES || !room ||
		    room < dmp_room(ctx->total, slack))
			break;
	}
	return account;
}

/*
 * Sets the request's scope, and drains it unless it is the whole region. So a request that meets
 * a limit touches only those who count against that. Until the attempt ends nothing is lent in
 * the scope, or it could hide again.
 */
static int choose_scope(struct dmp_alloc_ctx *ctx)
{
	const struct dmp_pool *pool = &ctx->stream->pool;
	struct dmp_region *region = ctx->client->region;
	struct dmp_shortage *shortage = ctx->shortage;
	int err = 0;

	shortage->scope = NULL;
	if (dmp_peek(pool->settings.fixed ||
		     dmp_room(pool->occupied.now, dmp_alloc_reusable(ctx)) + ctx->total >
		     pool->settings.limit))
		return 0;
	for (unsigned int left = MAX_ROUNDS; left && !err; left--) {
		const struct dmp_account *drained = shortage->scope;

		dmp_region_lock(region);
		count_in(shortage, binding_account(ctx));
		dmp_region_unlock(region);
		shortage->scope = shortage->drained;
		if (shortage->scope == drained || dmp_alloc_reaches_all(ctx))
			break;
		if (shortage->scope == &ctx->client->l1.payer.own)
			err = dmp_client_drain(ctx->client, false);
		else
			err = dmp_drain(region, ctx->client, shortage->scope);
	}
	return err;
}

/* How many of a client's idle bytes to make clean, for the request to have room for @pages. */
static u64 to_shed(struct dmp_alloc_ctx *ctx, struct dmp_client *client, u64 pages, bool any)
{
	struct dmp_region *region = client->region;
	const struct dmp_payer *payer = &client->l1.payer;
	struct dmp_quota quota;
	bool helps;

	dmp_region_lock(region);
	quota = dmp_payer_quota(&region->accounts, &ctx->client->l1.payer, DMP_CHARGED);
	/* Pages that a guarantee covers would only be reserved again. */
	helps = quota.room < (s64)pages && payer->uid && dmp_payer_is_in(payer, quota.account) &&
		payer->own.bytes[DMP_CHARGED] > payer->own.bytes[DMP_IN_USE] &&
		(any || quota.bound != DEVMEMPOOL_BOUND_GUARANTEES ||
		 dmp_payer_guaranteed(payer, DMP_CHARGED) < 0);
	/* Within a guarantee the room is never negative, however far the others are over. */
	if (quota.bound == DEVMEMPOOL_BOUND_GUARANTEES)
		quota.room = min(quota.room, dmp_signed_room(quota.account->limit,
							     quota.account->below[DMP_CHARGED]));
	dmp_region_unlock(region);
	return helps ? pages - quota.room : 0;
}

static int shed_client(struct dmp_alloc_ctx *ctx, struct dmp_client *client, u64 pages, bool any)
{
	u64 excess = to_shed(ctx, client, pages, any), bytes = 0;
	struct dmp_l1 *l1 = &client->l1;

	if (!excess)
		return 0;
	return dmp_l1_revoke_down_to(l1, dmp_room(dmp_peek(dmp_pool_idle(&l1->pool)), excess),
				     &bytes) ?: dmp_l1_scrub(l1);
}

/* The limit that leaves the request no room for @pages on @basis, or DEVMEMPOOL_BOUND_NONE. */
static enum devmempool_bound bound_met(struct dmp_alloc_ctx *ctx, enum dmp_basis basis, u64 pages)
{
	struct dmp_region *region = ctx->client->region;
	struct dmp_quota quota;

	dmp_region_lock(region);
	quota = dmp_payer_quota(&region->accounts, &ctx->client->l1.payer, basis);
	dmp_region_unlock(region);
	return quota.room < (s64)pages ? quota.bound : DEVMEMPOOL_BOUND_NONE;
}

/* Idle pages are charged until they are clean, so cleans some to make room for @pages more. */
static int shed(struct dmp_alloc_ctx *ctx, u64 pages)
{
	struct dmp_region *region = ctx->client->region;
	struct dmp_client *client;
	int err = 0;

	if (bound_met(ctx, DMP_IN_USE, pages))
		return -ENOSPC;
	if (bound_met(ctx, DMP_CHARGED, pages) != DEVMEMPOOL_BOUND_CLIENT)
		err = dmp_region_clean(region, ctx->claim.pages);
	err = err ?: shed_client(ctx, ctx->client, pages, false);
	for (int any = 0; any < 2 && !err && bound_met(ctx, DMP_CHARGED, pages); any++)
		dmp_for_each_client(client, region)
			err = err ?: shed_client(ctx, client, pages, any);
	return err;
}

/* Whether trying without one might take pages only to give them back. */
static bool needs_plan(const struct dmp_alloc_ctx *ctx)
{
	const struct dmp_l1 *l1 = &ctx->client->l1;

	/* That would wake a waiter at once. */
	if (dmp_alloc_is_waiting(ctx))
		return ctx->args.count > 1 || ctx->at;
	return ctx->args.count > 1 &&
	       ctx->total > dmp_peek(l1->region->map.clean.count.bytes + dmp_pool_idle(&l1->pool)) +
			    dmp_alloc_reusable(ctx);
}

/* Builds the blocks, by a plan or not, and clears what is in the way. Gives -ENOSPC to go on. */
static int take(struct dmp_alloc_ctx *ctx, bool planned)
{
	struct dmp_stream *stream = ctx->stream;
	int err = -EBUSY;

	if (!planned && needs_plan(ctx))
		return -ENOSPC;
	for (unsigned int left = MAX_ROUNDS; left && err == -EBUSY; left--) {
		u64 reusable = dmp_alloc_reusable(ctx);

		err = planned ? dmp_plan(ctx, 0) : 0;
		if (err)
			break;
		dmp_stream_lock_stale(stream);
		if (planned || ctx->for_lease)
			dmp_l2_recycle(stream, 0);
		err = planned ? dmp_build_planned(ctx) : dmp_build_directly(ctx);
		/* What it has given back must not count against a limit. */
		if (err && !ctx->for_lease)
			dmp_l2_recycle(stream, 0);
		dmp_stream_leave(stream);
		if (err == -EDQUOT)
			err = shed(ctx, planned ? ctx->shortage->outlook.cost :
						  dmp_range_len(ctx->claim.pages)) ?: -EBUSY;
		else if (err == -E2BIG)
			err = dmp_region_clean(stream->region, ctx->claim.pages) ?: -EBUSY;
		else if (err == -EBUSY && !planned && ctx->args.count > 1)
			break;
		/* What was given back beside pending memory is pending too, so the plan's cost is stale. */
		if (err == -ENOSPC && dmp_alloc_reusable(ctx) > reusable)
			err = -EBUSY;
	}
	return err == -EBUSY ? -ENOSPC : err;
}

static int take_either_way(struct dmp_alloc_ctx *ctx)
{
	int err = take(ctx, false);

	return err == -ENOSPC && !ctx->in_place ? take(ctx, true) : err;
}

/* Looks whether pins have ended, if that could be enough. Returns -ENOSPC if none has. */
static int look_at_pins(struct dmp_alloc_ctx *ctx)
{
	struct dmp_region *region = ctx->client->region;
	struct dmp_client *client;
	u64 pinned, idle;
	int err = 0;

	/* A worker may have freed some since the plan was made. */
	dmp_region_lock(region);
	pinned = region->bytes[DEVMEMPOOL_STATE_PINNED];
	idle = max(ctx->shortage->outlook.bytes, region->map.index.count.bytes);
	dmp_region_unlock(region);
	if (!pinned || idle + pinned + dmp_region_absent(region) < ctx->total)
		return -ENOSPC;
	dmp_for_each_client(client, region)
		if (!err && dmp_peek(client->l1.owner.count[DMP_RUN_PINNED].bytes))
			err = dmp_l1_scrub(&client->l1);
	return err ?: (dmp_peek(region->bytes[DEVMEMPOOL_STATE_PINNED]) < pinned ? 0 : -ENOSPC);
}

/* Nothing tells of a cgroup's removal, so whoever a guarantee may be in the way of looks. */
static int look_at_guarantees(struct dmp_alloc_ctx *ctx)
{
	const struct dmp_quota *share = &ctx->shortage->outlook.share;
	struct dmp_region *region = ctx->client->region;
	s64 room;

	if (!share->bound)
		return -ENOSPC;
	dmp_region_lock(region);
	if (time_after64(get_jiffies_64(), region->accounts.pruned_at))
		dmp_accounts_prune(&region->accounts);
	room = dmp_payer_share(&region->accounts, &ctx->client->l1.payer, DMP_IN_USE).room;
	dmp_region_unlock(region);
	return room > share->room ? 0 : -ENOSPC;
}

/* Grows or pages the region for a request that has been refused since the growth's turn @turn. */
static int supply_and_take(struct dmp_alloc_ctx *ctx, int turn)
{
	struct dmp_region *region = ctx->client->region;
	struct dmp_growth *growth = &region->growth;
	/* New memory lies where the kernel chooses, so one try shows whether that is low enough. */
	bool by_luck = ctx->fit.end && !region->memory.paging;
	unsigned int round = 0, trades = 0, additions;
	int err = -ENOSPC;

	/* New memory wakes every waiter, this one too, which must not try the same again at once. */
	if (ctx->shortage->grew_in_vain && ktime_get_ns() < ctx->shortage->look_at &&
	    dmp_deadline_left(ctx->deadline, 1)) {
		ctx->shortage->growth = ctx->shortage->last_growth;
		ctx->shortage->owes_growth = true;
		return -ENOSPC;
	}
	if (rt_mutex_lock_killable(&growth->lock))
		return -EINTR;
	/* What another has brought may be enough. It may also have been moving idle pages. */
	if (atomic_fetch_inc(&growth->turns) != turn)
		err = take(ctx, !ctx->in_place);
	additions = dmp_peek(growth->additions);
	/* Others may take what has come, since they need not have this lock. */
	for (unsigned int left = MAX_ROUNDS; err == -ENOSPC && left; left--) {
		unsigned int returns = dmp_peek(growth->returns);
		u64 present = dmp_peek(region->map.present);
		int refusal = dmp_supply(ctx, round);

		ctx->shortage->growth = refusal;
		ctx->shortage->last_growth = refusal;
		if (refusal == -EINTR || refusal == -ENODEV)
			err = refusal;
		/* Even a refusal may have changed the holes, which the reason is worked out from. */
		else if (!refusal || dmp_peek(region->map.present) != present)
			err = take(ctx, !ctx->in_place);
		if (refusal) {
			if (err != -ENOSPC || !dmp_growth_await_returns(region, returns))
				break;
			err = take(ctx, !ctx->in_place);
			continue;
		}
		round++;
		trades += !region->memory.paging && dmp_peek(region->map.present) <= present;
		if (by_luck || trades == MAX_TRADES)
			break;
	}
	ctx->shortage->grew_in_vain = dmp_peek(growth->additions) != additions;
	if (err == -ENOSPC && by_luck) {
		dmp_region_shrink(region);
		err = take(ctx, true);
	}
	atomic_inc(&growth->turns);
	rt_mutex_unlock(&growth->lock);
	dmp_shrinker_kick(region);
	return err;
}

/* Another client's stream that has most cached, but under *below, with a reference; or NULL. */
static struct dmp_stream *find_richest(struct dmp_alloc_ctx *ctx, u64 *below)
{
	struct dmp_region *region = ctx->client->region;
	struct dmp_stream *stream, *richest = NULL;
	u64 most = ctx->total - 1;

	dmp_for_each_active(stream, region, &region->accounts.root) {
		u64 idle = dmp_peek(dmp_pool_idle(&stream->pool) + stream->lease.ranges.count.bytes -
				    dmp_lease_occupied(stream));

		if (idle <= most || idle >= *below || stream->client == ctx->client)
			continue;
		kref_get(&stream->client->kref);
		if (richest)
			dmp_client_put(richest->client);
		richest = stream;
		most = idle;
	}
	*below = most;
	return richest;
}

/* Drains the few streams of others that have most cached, of a lease only holes that could do. */
static int take_from_richest(struct dmp_alloc_ctx *ctx)
{
	struct dmp_stream *stream;
	u64 below = U64_MAX;
	int err = -ENOSPC;

	dmp_glance(ctx->client->region);
	for (int left = RICHEST; err == -ENOSPC && left && (stream = find_richest(ctx, &below)); left--) {
		err = dmp_stream_drain(stream, true, round_up(ctx->longest, PAGE_SIZE));
		/* Where streams have no lease, to drain them all costs little more. */
		left = READ_ONCE(stream->lease.head) ? left : 1;
		dmp_client_put(stream->client);
		err = err ?: take(ctx, false);
	}
	return err;
}

/* Only in a paged region can memory be brought to follow a block. */
static int take_in_place(struct dmp_alloc_ctx *ctx, int turn)
{
	struct dmp_region *region = ctx->client->region;
	int err = drain_owners(ctx) ?: take(ctx, false);
	bool vacant;

	if (err != -ENOSPC || !region->memory.paging)
		return err;
	dmp_region_lock(region);
	/* Addresses whose pages are coming or going are in no set. */
	vacant = dmp_spanset_overlaps(&region->map.vacant, ctx->at, ctx->at + ctx->total) ||
		 region->growth.leaving || turn & 1 || atomic_read(&region->growth.turns) != turn;
	dmp_region_unlock(region);
	if (!vacant)
		return err;
	return dmp_drain(region, ctx->client, &region->accounts.root) ?: supply_and_take(ctx, turn);
}

/* The steps for a request that no limit confines to some clients. */
static int take_from_all(struct dmp_alloc_ctx *ctx, bool drained)
{
	struct dmp_region *region = ctx->client->region;
	int turn = atomic_read(&region->growth.turns);
	int err = -ENOSPC;

	if (ctx->in_place)
		return take_in_place(ctx, turn);
	if (!drained)
		err = take_from_richest(ctx);
	if (err == -ENOSPC)
		err = dmp_drain_active(region, ctx->client, &region->accounts.root) ?:
		      take_either_way(ctx);
	if (err == -ENOSPC)
		err = look_at_guarantees(ctx) ?: take(ctx, true);
	if (err == -ENOSPC)
		err = look_at_pins(ctx) ?: take(ctx, true);
	WRITE_ONCE(ctx->shortage->waiter.attempting, false);
	if (err == -ENOSPC && dmp_memory_changes(&region->memory))
		err = supply_and_take(ctx, turn);
	return err;
}

/* Whether no limit stands in the way of a single block that could go anywhere. */
static bool is_unbound(struct dmp_alloc_ctx *ctx)
{
	struct dmp_region *region = ctx->client->region;
	bool unbound;

	if (dmp_stream_is_apart(ctx->stream) || ctx->in_place || ctx->args.count > 1 ||
	    dmp_peek(ctx->stream->pool.occupied.now + ctx->total > ctx->stream->pool.settings.limit))
		return false;
	dmp_region_lock(region);
	unbound = binding_account(ctx) == &region->accounts.root;
	dmp_region_unlock(region);
	return unbound;
}

/* Returns 0, -ENOSPC if the request cannot be served now, or another errno. */
static int attempt(struct dmp_alloc_ctx *ctx)
{
	struct dmp_region *region = ctx->client->region;
	bool crowded = dmp_l1_is_crowded(&ctx->client->l1) && is_unbound(ctx);
	int err = 0;

	ctx->fit.avoid = dmp_stream_avoids(ctx->stream, ctx->shortage ? &ctx->shortage->waiter : NULL);
	if (crowded)
		err = ctx->for_lease ? -ENOSPC : dmp_drain(region, ctx->client, &region->accounts.root);
	err = err ?: drain_nearby(ctx) ?: take(ctx, false);
	if (err == -ENOSPC && ctx->for_lease && !crowded && is_unbound(ctx))
		return take_from_richest(ctx);
	if (err != -ENOSPC || ctx->for_lease)
		return err;
	err = start(ctx) ?: choose_scope(ctx);
	if (err)
		return err;
	ctx->shortage->growth = 0;
	ctx->shortage->owes_growth = false;
	err = dmp_alloc_reaches_all(ctx) ? take_from_all(ctx, crowded) : take_either_way(ctx);
	/* From here on, it may make memory idle and not look again. */
	WRITE_ONCE(ctx->shortage->waiter.attempting, false);
	if (err != -ENOSPC || !ctx->fit.avoid.end)
		return err;
	err = dmp_capture_intrude(ctx);
	if (!err && region->memory.paging && dmp_alloc_reaches_all(ctx))
		err = take_from_all(ctx, true);
	else if (!err)
		err = take_either_way(ctx);
	if (!err && !dmp_alloc_is_waiting(ctx))
		WRITE_ONCE(ctx->stream->excused, true);
	return err;
}

/* As RESIZE says it of a plain block. Whatever its limit, that gets ENOBUFS in a region too small. */
static int explain_in_place(struct dmp_alloc_ctx *ctx)
{
	const struct dmp_pool *pool = &ctx->stream->pool;
	u64 pages = dmp_range_len(dmp_pages_within((struct dmp_range){
		ctx->at, round_up(ctx->at + ctx->total, PAGE_SIZE) }));

	if (ctx->total > ctx->client->region->memory.capacity || dmp_stream_is_fixed(ctx->stream))
		return -ENOBUFS;
	if (dmp_peek(pool->occupied.now + ctx->total > pool->settings.limit))
		return -EDQUOT;
	return !dmp_client_is_fixed(ctx->client) && bound_met(ctx, DMP_IN_USE, pages) ? -EDQUOT :
											-ENOBUFS;
}

static int fail(struct dmp_alloc_ctx *ctx)
{
	const struct dmp_fail_reason *why = &ctx->shortage->why;
	char label[DEVMEMPOOL_LABEL_SIZE];

	trace_dmp_fail(ctx->client->who.client, dmp_stream_id(ctx->stream), ctx->longest,
		       why->reason, why->largest);
	ctx->args.out_largest = why->largest;
	ctx->args.out_bound = why->quota.bound;
	ctx->fit.len = ctx->longest;
	/* A stream's label may change meanwhile, but always ends. */
	dmp_peek(strscpy(label, ctx->label && *ctx->label ? ctx->label : ctx->stream->label,
			 sizeof(label)));
	if (!dmp_alloc_reaches_all(ctx) && !dmp_stream_is_apart(ctx->stream))
		dmp_glance(ctx->client->region);
	dmp_failure_record(ctx->stream, &ctx->fit, ctx->flags, label, why,
			   &ctx->shortage->survey.holes);
	return -why->reason;
}

/* Only looks, so that a request which is bound to fail changes nothing outside a fixed pool. */
static int refuse(struct dmp_alloc_ctx *ctx)
{
	/* Or the largest span would leave out the pending memory of a lease. */
	int err = start(ctx) ?: dmp_stream_is_apart(ctx->stream) ? drain_nearby(ctx) : 0;

	if (err)
		return err;
	if (!dmp_stream_is_fixed(ctx->stream))
		ctx->shortage->scope = &ctx->client->l1.payer.own;
	err = dmp_plan(ctx, DMP_CACHED);
	return err && err != -ENOSPC ? err : dmp_plan_explain(ctx, true) ?: fail(ctx);
}

/**
 * dmp_shortage_serve() - build a request's blocks from whatever can be had, or say why not
 * @ctx: the request
 * @never_fits: no amount of waiting would help
 *
 * An attempt stops at the first of these steps after which the request fits:
 *
 * 1. its client's caches go to L1, or in a crowded region all caches, and it may claim other
 *    clients' pages from the index;
 * 2. the richest neighbours' caches go to the index, and then every cache in its scope;
 * 3. it plans, which finds the holes that no single set shows, and extents;
 * 4. it looks for guarantees and pins that have ended, and grows or pages the region;
 * 5. it enters the range that a waiter has captured, if it may.
 *
 * With time left, it then sleeps until another attempt is worth making.
 *
 * Return: as from dmp_alloc_slowpath().
 */
int dmp_shortage_serve(struct dmp_alloc_ctx *ctx, bool never_fits)
{
	bool late;
	int err;

	for (;;) {
		err = never_fits ? -ENOSPC : attempt(ctx);
		if (err != -ENOSPC || ctx->for_lease)
			return err;
		if (ctx->in_place)
			return explain_in_place(ctx);
		if (never_fits)
			return refuse(ctx);
		err = dmp_plan_explain(ctx, false);
		late = !dmp_deadline_left(ctx->deadline, 1);
		if (!err && late && ctx->shortage->owes_growth) {
			end_attempt(ctx);
			continue;
		}
		if (err || late)
			return err ?: fail(ctx);
		if (!dmp_alloc_is_waiting(ctx))
			trace_dmp_wait(ctx->client->who.client, dmp_stream_id(ctx->stream),
				       ctx->longest, ctx->shortage->why.reason,
				       ctx->shortage->why.largest);
		end_attempt(ctx);
		err = dmp_capture_wait(ctx);
		if (err)
			return err;
		if (READ_ONCE(ctx->client->superseded))
			return -ESTALE;
		WRITE_ONCE(ctx->shortage->waiter.attempting, true);
		/* A limit may have been lowered meanwhile. */
		never_fits = dmp_alloc_never_fits(ctx);
	}
}
