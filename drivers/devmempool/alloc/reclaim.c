// SPDX-License-Identifier: GPL-2.0
/* Choosing idle memory within the limits, taking it from whoever has it, or saying why not. */
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "alloc/alloc.h"
#include "compat.h"

/* The most streams to visit before growing. Any others are visited only when memory is short. */
#define SIBLINGS	16
#define GROWER_PATIENCE	(HZ / 20)

/* Gives @ctx its struct dmp_reclaim, if it has none yet. */
int dmp_reclaim_start(struct dmp_alloc_ctx *ctx)
{
	struct dmp_reclaim *reclaim;

	if (ctx->reclaim)
		return 0;
	reclaim = kzalloc(sizeof(*reclaim), GFP_KERNEL_ACCOUNT);
	if (!reclaim)
		return -ENOMEM;
	dmp_holes_init(&reclaim->holes, ctx->client->region);
	dmp_spanset_init(&reclaim->plan, NULL);
	reclaim->waiter.client = ctx->client->who.client;
	reclaim->waiter.payer = &ctx->client->l1.payer;
	ctx->reclaim = reclaim;
	return 0;
}

void dmp_reclaim_end(struct dmp_alloc_ctx *ctx)
{
	dmp_holes_fini(&ctx->reclaim->holes);
	dmp_spanset_clear(&ctx->reclaim->plan);
	kfree(ctx->reclaim);
}

static atomic_t *kin_shortages(struct dmp_client *client)
{
	const struct dmp_account *family = READ_ONCE(client->l1.payer.family);
	struct dmp_account *uid = client->l1.payer.uid;

	if (!family)
		return &uid->shortages;
	if (dmp_peek(uid->limit) != U64_MAX)
		return &client->region->shortages;
	return dmp_family_shortages(&client->region->accounts, family);
}

static atomic_t *shortages(const struct dmp_alloc_ctx *ctx, enum devmempool_bound scope)
{
	if (dmp_bound_is_shared(scope))
		return &ctx->client->region->shortages;
	if (scope == DEVMEMPOOL_BOUND_UID)
		return ctx->kin_shortages;
	return &ctx->client->shortages;
}

/* Drains a scope. Until the attempt ends nothing is lent there, or it could hide again. */
int dmp_reclaim_drain(struct dmp_alloc_ctx *ctx, enum devmempool_bound scope)
{
	if (!(ctx->drained & BIT(scope))) {
		ctx->drained |= BIT(scope);
		if (scope == DEVMEMPOOL_BOUND_UID)
			ctx->kin_shortages = kin_shortages(ctx->client);
		atomic_inc(shortages(ctx, scope));
		/* Pairs with dmp_stream_locked(): we visit a stream that is lending, or it sees this. */
		smp_mb__after_atomic();
	}
	return dmp_drain(ctx->stream, scope);
}

/* Ends an attempt. The stream may be locked. */
void dmp_reclaim_undrain(struct dmp_alloc_ctx *ctx)
{
	for (; ctx->drained; ctx->drained &= ctx->drained - 1)
		atomic_dec(shortages(ctx, __ffs(ctx->drained)));
}

/* Moves what is idle or complete in some of the client's other streams to L1. */
void dmp_reclaim_siblings(struct dmp_client *client, const struct dmp_stream *self)
{
	u32 first = READ_ONCE(client->sweep_from) ?: 1, index = first;
	unsigned int left = SIBLINGS;

	/* Indices have no gaps. Stream 0 keeps nothing. */
	do {
		struct dmp_stream *stream = xa_load(&client->streams, index);

		index = stream ? index + 1 : 1;
		if (stream && stream != self && dmp_stream_needs_drain(stream)) {
			dmp_stream_visit(stream, false);
			dmp_l2_recycle(stream, 0);
			dmp_stream_leave(stream);
		}
	} while (index != first && left--);
	WRITE_ONCE(client->sweep_from, index);
}

static int make_clean(const struct dmp_client *self, struct dmp_client *owner, u64 start, u64 end)
{
	u64 bytes = 0;
	int err = owner == self ? 0 : dmp_l1_revoke_range(&owner->l1, true, start, end, &bytes);

	return err ?: dmp_l1_scrub(&owner->l1, start, end);
}

/**
 * dmp_reclaim_range() - make clean the pages of a range that others have idle
 * @region: the region
 * @self: the client that wants them, and keeps those that it has; or NULL
 * @start: the range's first address
 * @end: its end
 * @drain: drain each owner first
 *
 * Others lose nothing more than that, so clients that have room settle down.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_reclaim_range(struct dmp_region *region, const struct dmp_client *self, u64 start, u64 end,
		      bool drain)
{
	struct dmp_range run = { .end = round_down(start, PAGE_SIZE) };
	struct dmp_client *owner;
	u64 pinned;
	int err = 0;

	end = round_up(end, PAGE_SIZE);
	while (!err && run.end < end) {
		run = (struct dmp_range){ run.end, end };
		owner = dmp_client_owning(region, &run);
		if (!owner)
			break;
		if (drain && (owner == self || !dmp_client_is_fixed(owner)))
			err = dmp_client_drain(owner, owner != self);
		pinned = dmp_peek(owner->l1.pinned.count.bytes);
		err = err ?: make_clean(self, owner, run.start, run.end);
		/* Pins show only once pages are unmapped, and more of its pages may have them. */
		if (!err && dmp_peek(owner->l1.pinned.count.bytes) > pinned)
			err = make_clean(self, owner, 0, DMP_ADDRESS_END) ?:
			      dmp_l1_sync(&owner->l1, owner != self, 0);
		dmp_client_put(owner);
	}
	return err;
}

/* Looks whether pins have ended, if that could be enough. Returns -ENOSPC if none has. */
int dmp_reclaim_pins(struct dmp_alloc_ctx *ctx)
{
	struct dmp_region *region = ctx->client->region;
	u64 pinned = dmp_peek(region->bytes[DEVMEMPOOL_STATE_PINNED]);
	struct dmp_client *client;
	int err = 0;

	if (!pinned || ctx->scope || ctx->reclaim->holes.bytes + pinned < ctx->fit.batch)
		return -ENOSPC;
	dmp_for_each_client(client, region)
		err = err ?: dmp_l1_scrub_pinned(&client->l1);
	return err ?: (dmp_peek(region->bytes[DEVMEMPOOL_STATE_PINNED]) < pinned ? 0 : -ENOSPC);
}

/* Makes a client's idle pages clean, if that gives room under @bound, and counts them in @freed. */
static int shed(struct dmp_alloc_ctx *ctx, struct dmp_client *client, enum devmempool_bound bound,
		u64 *freed)
{
	struct dmp_l1 *l1 = &client->l1;
	u64 idle, bytes = 0;

	dmp_region_lock(client->region);
	idle = l1->payer.reclaimable;
	if (idle && bound == DEVMEMPOOL_BOUND_GUARANTEES && dmp_payer_is_covered(&l1->payer))
		idle = 0;
	if (idle && bound == DEVMEMPOOL_BOUND_UID &&
	    !dmp_payer_is_in(&l1->payer, dmp_payer_tightest(&ctx->client->l1.payer)))
		idle = 0;
	dmp_region_unlock(client->region);
	*freed += idle;
	return idle ? dmp_client_recycle(client, client != ctx->client, 0, &bytes) : 0;
}

/* Nothing tells of a cgroup's removal, so whoever a guarantee is in the way of looks. */
static void prune_accounts(struct dmp_region *region)
{
	lockdep_assert_held(&region->lock);
	if (region->accounts.unmet && time_after64(get_jiffies_64(), region->accounts.pruned_at))
		dmp_accounts_prune(&region->accounts);
}

static bool has_lapsed(struct dmp_region *region)
{
	bool lapsed;
	u64 before;

	dmp_region_lock(region);
	before = region->accounts.guaranteed;
	prune_accounts(region);
	lapsed = region->accounts.guaranteed < before;
	dmp_region_unlock(region);
	return lapsed;
}

/**
 * dmp_reclaim_for_limit() - uncharge idle pages, which count against a limit until they are clean
 * @ctx: the request
 * @bound: the limit
 * @bytes: how many are enough; the caller's own go first
 *
 * Return: 0, -ENOSPC if there were none, -ENOMEM or -EINTR.
 */
int dmp_reclaim_for_limit(struct dmp_alloc_ctx *ctx, enum devmempool_bound bound, u64 bytes)
{
	struct dmp_client *client;
	u64 freed = 0;
	int err;

	if (bound == DEVMEMPOOL_BOUND_STREAM)
		return -ENOSPC;
	if (bound == DEVMEMPOOL_BOUND_GUARANTEES && has_lapsed(ctx->client->region))
		return 0;
	err = dmp_reclaim_drain(ctx, bound) ?: shed(ctx, ctx->client, bound, &freed);
	if (!err && freed < bytes && bound != DEVMEMPOOL_BOUND_CLIENT)
		dmp_for_each_client(client, ctx->client->region)
			if (!err && freed < bytes && client != ctx->client)
				err = shed(ctx, client, bound, &freed);
	return err ?: (freed ? 0 : -ENOSPC);
}

/**
 * struct room - what the limits leave to one stream
 * @quota: the tightest limit on the stream, its client or its accounts
 * @share: the limit that others' guarantees set
 * @own: the part of that room which lies in pages that the client must keep anyway
 */
struct room {
	struct dmp_quota quota;
	struct dmp_quota share;
	u64 own;
};

/* @spare is the part of @used that could be had again. Returns whether this is the tightest. */
static bool note_limit(struct room *room, enum devmempool_bound bound, u64 limit, u64 used,
		       u64 spare)
{
	u64 left = dmp_room(limit, dmp_room(used, spare));

	if (limit == U64_MAX || left >= room->quota.room)
		return false;
	room->quota = (struct dmp_quota){ bound, limit, used, left };
	return true;
}

/* @found could be had from streams, and @bytes in all. */
static void find_room(const struct dmp_alloc_ctx *ctx, const struct dmp_found *found, u64 bytes,
		      struct room *room)
{
	static const struct dmp_quota none = { .limit = U64_MAX, .room = U64_MAX };
	const struct dmp_pool *pool = &ctx->stream->pool;
	struct dmp_region *region = ctx->client->region;
	u64 held = dmp_peek(pool->held.now), guaranteed = 0, spare, others;
	struct dmp_l1 *l1 = &ctx->client->l1;
	const struct dmp_account *account;

	*room = (struct room){ none, none, found->client };
	if (dmp_stream_is_fixed(ctx->stream)) {
		note_limit(room, DEVMEMPOOL_BOUND_STREAM, held, held, found->stream);
		return;
	}
	note_limit(room, DEVMEMPOOL_BOUND_STREAM, READ_ONCE(pool->settings.limit), held,
		   found->stream);
	dmp_l1_lock(l1);
	spare = found->client + dmp_pool_idle(&l1->pool);
	room->own += dmp_l1_fragments(l1);
	if (l1->pool.settings.fixed) {
		held = l1->owned.count.bytes;
		note_limit(room, DEVMEMPOOL_BOUND_CLIENT, held, held, spare);
		dmp_l1_unlock(l1);
		return;
	}
	note_limit(room, DEVMEMPOOL_BOUND_CLIENT, l1->pool.settings.limit, l1->charged.now,
		   spare + dmp_l1_scrubbing(l1));
	dmp_region_lock(region);
	dmp_l1_sync_states(l1);
	prune_accounts(region);
	dmp_for_each_account(account, &l1->payer) {
		spare = found->kin + account->reclaimable + dmp_l1_fragments(l1);
		if (note_limit(room, DEVMEMPOOL_BOUND_UID, account->limit, account->charged, spare))
			room->quota.cgroup = dmp_cgroup_ino(account->cgroup);
		guaranteed = max(guaranteed,
				 dmp_room(account->guarantee, dmp_room(account->charged, spare)));
	}
	others = dmp_payer_must_leave(&region->accounts, &l1->payer);
	if (others)
		room->share = (struct dmp_quota){
			.bound = DEVMEMPOOL_BOUND_GUARANTEES,
			.limit = region->memory.size - others,
			.used = region->charged.now,
			.room = max(guaranteed, dmp_room(bytes + dmp_region_absent(region), others)),
		};
	dmp_region_unlock(region);
	dmp_l1_unlock(l1);
}

/* Keeps the request to the pages that its client has, since @bound allows it no more. */
void dmp_reclaim_confine(struct dmp_alloc_ctx *ctx, enum devmempool_bound bound)
{
	ctx->met = bound;
	if (!dmp_bound_is_shared(bound))
		ctx->scope = max(ctx->scope, bound);
}

/**
 * dmp_reclaim_check_limits() - test a request that may be near a limit
 * @ctx: the request
 *
 * It drains only the streams that count against that limit, and narrows the
 * request's scope to them if no memory from elsewhere could help.
 *
 * Return: 0, -ENOSPC if there is no room, -ENOMEM or -EINTR.
 */
int dmp_reclaim_check_limits(struct dmp_alloc_ctx *ctx)
{
	enum devmempool_bound drained = DEVMEMPOOL_BOUND_NONE, bound;
	struct room room;
	int err;

	for (;;) {
		u64 reusable = ctx->reuse ? dmp_peek(ctx->stream->pending.spans.count.bytes) : 0;
		bool has_page;

		find_room(ctx, &(struct dmp_found){ reusable, reusable, reusable }, 0, &room);
		bound = room.quota.bound;
		has_page = bound == DEVMEMPOOL_BOUND_STREAM || room.quota.room >= room.own + PAGE_SIZE;
		if (room.quota.room >= ctx->total && has_page)
			break;
		if (bound <= drained) {
			dmp_reclaim_confine(ctx, bound);
			if (room.quota.room < ctx->total)
				return -ENOSPC;
			break;
		}
		err = dmp_reclaim_drain(ctx, bound);
		if (err)
			return err;
		drained = bound;
	}
	if (!READ_ONCE(ctx->client->over_limit))
		return 0;
	/* Lowering a limit takes nothing, so its client may still have idle pages beyond it. */
	for (drained = DEVMEMPOOL_BOUND_NONE; (bound = dmp_client_review_limits(ctx->client));) {
		err = bound > drained ? dmp_reclaim_for_limit(ctx, bound, U64_MAX) : -ENOSPC;
		if (err) {
			dmp_reclaim_confine(ctx, bound);
			return err;
		}
		drained = bound;
	}
	return 0;
}

/* What could be had now. */
static struct dmp_hole_query query_of(const struct dmp_alloc_ctx *ctx)
{
	return (struct dmp_hole_query){
		.stream = ctx->stream,
		.viewer = ctx->client,
		.pages = ctx->scope ? NULL : &ctx->client->region->index,
		.scope = ctx->scope,
		.sources = ctx->reuse ? DMP_REUSABLE : 0,
		.fit = ctx->fit,
		.granule = ctx->granule,
		.max_extents = ctx->max_extents,
		.stitched = ctx->stitch,
	};
}

/* Returns the bytes that could be had under the limits, in spans of any size. */
static u64 find_available(struct dmp_alloc_ctx *ctx, struct room *room)
{
	const struct dmp_holes *holes = &ctx->reclaim->holes;

	find_room(ctx, &holes->found, holes->bytes, room);
	return min3(holes->bytes, room->quota.room, room->share.room);
}

/* Chooses the ranges for the block in hand. Returns 0, -ENOSPC, -ENOMEM or -EINTR. */
int dmp_reclaim_plan(struct dmp_alloc_ctx *ctx)
{
	struct dmp_reclaim *reclaim = ctx->reclaim;
	unsigned int passes = 2;
	struct room room;
	int err;

	dmp_capture_avoid(ctx);
	do {
		struct dmp_hole_query query = query_of(ctx);

		if (ctx->met)
			query.pages = NULL;
		err = dmp_holes_find(&reclaim->holes, &query);
		/* Nothing is taken for a block whose batch cannot be had. */
		if (err || find_available(ctx, &room) < ctx->fit.batch)
			return err ?: -ENOSPC;
		err = dmp_holes_plan(&reclaim->holes, &reclaim->plan);
	} while (err == -ENOSPC && --passes && !(err = dmp_capture_intrude(ctx)));
	return err;
}

/* Grows the region for a request that dmp_reclaim_plan() has just refused; or gives -ENOSPC. */
int dmp_reclaim_grow(struct dmp_alloc_ctx *ctx)
{
	struct dmp_region *region = ctx->client->region;
	const struct dmp_fit *fit = &ctx->fit;
	u64 slack = fit->boundary ? fit->len : 0, least, want;
	struct room room;
	int err;

	if (ctx->scope || ctx->met || !ctx->max_extents)
		return -ENOSPC;
	find_available(ctx, &room);
	slack += dmp_room(fit->align, PAGE_SIZE);
	least = round_up(min_not_zero(ctx->granule, fit->len) + slack, PAGE_SIZE);
	want = round_up(fit->batch + slack, PAGE_SIZE);
	if (min3(ctx->reclaim->holes.bytes + dmp_region_absent(region), room.quota.room,
		 room.share.room) < fit->batch ||
	    least > region->memory.size - region->memory.base.size)
		return -ENOSPC;
	err = dmp_region_grow(region, least, want);
	/* Idle chunks that are each too small may make room for one that is not. */
	if ((err == -ENOSPC || err == -ENOMEM) && !fit->end &&
	    dmp_region_shrink(region, DMP_SHRINK_IDLE, U64_MAX))
		err = dmp_region_grow(region, least, want);
	if (!err)
		dmp_shrinker_kick(region);
	ctx->growth = err;
	/* Another is growing into the last of the room, and may leave enough. It is not waited out. */
	if (err == -EAGAIN) {
		schedule_timeout_killable(GROWER_PATIENCE);
		return fatal_signal_pending(current) ? -EINTR : 0;
	}
	return !err || err == -EINTR || err == -ENODEV ? err : -ENOSPC;
}

/* Corrects the reason of a request that the region had room to grow for. */
static void explain_growth(struct dmp_alloc_ctx *ctx, u64 bytes)
{
	const struct dmp_region *region = ctx->client->region;
	struct dmp_fail_reason *why = &ctx->reclaim->why;
	u64 absent = dmp_region_absent(region);

	if (ctx->growth == -EAGAIN)
		why->reason = EAGAIN;
	if (ctx->growth != -ENOMEM)
		return;
	why->reason = bytes < ctx->fit.batch ? ENOSPC : ENOBUFS;
	why->quota = (struct dmp_quota){
		DEVMEMPOOL_BOUND_HOST, region->memory.size, region->memory.size - absent,
	};
}

/* The largest plain block that could be had. */
static u64 largest_block(const struct dmp_alloc_ctx *ctx, u64 available)
{
	const struct dmp_span *span = dmp_layers_largest(&ctx->reclaim->holes.layers);
	u64 unit = READ_ONCE(ctx->stream->pool.settings.unit);
	u64 len = span ? dmp_room(dmp_span_end(span), round_up(span->start, unit)) : 0;

	return round_down(min(len, available), unit);
}

/**
 * dmp_reclaim_explain() - find why the block in hand, with the rest of its batch, cannot be had
 * @ctx: the request
 * @never_fits: no amount of waiting would help
 *
 * Afterwards its holes are those that there would be, were all work complete.
 *
 * Return: 0, -ENOMEM or -EINTR.
 */
int dmp_reclaim_explain(struct dmp_alloc_ctx *ctx, bool never_fits)
{
	/* Other clients were left alone, so the index may be stale, and nothing of theirs counts. */
	bool unseen = ctx->scope && !dmp_stream_is_apart(ctx->stream), plain, gains, stuck;
	struct dmp_region *region = ctx->client->region;
	struct dmp_fail_reason *why = &ctx->reclaim->why;
	struct dmp_holes *holes = &ctx->reclaim->holes;
	struct dmp_hole_query query = query_of(ctx);
	u64 need = ctx->fit.batch, bytes;
	struct room room;
	int err;

	if (unseen)
		query.pages = &region->pool.idle;
	if (never_fits)
		query.sources |= DMP_CACHED;
	if (ctx->scope == DEVMEMPOOL_BOUND_CLIENT)
		dmp_poll(region);
	/* With no limit or capture in the way, the look that found nothing has just asked this. */
	plain = !ctx->scope && !ctx->met && !query.fit.avoid && !holes->query.fit.avoid &&
		holes->query.sources == query.sources;
	err = plain ? 0 : dmp_holes_find(holes, &query);
	if (err)
		return err;
	*why = (struct dmp_fail_reason){ .available = find_available(ctx, &room) };
	why->largest = largest_block(ctx, why->available);
	if (room.quota.room < need)
		why->quota = room.quota;
	bytes = unseen ? holes->found.kin : holes->bytes;

	/* What has completed since the drain lies in a cache by now, or in a stale L1. */
	query.sources |= DMP_PENDING | DMP_CACHED;
	query.fit.avoid = NULL;
	if (!plain || !RB_EMPTY_ROOT(&region->unsettled))
		err = dmp_holes_find(holes, &query);
	if (!err && !ctx->scope && dmp_peek(region->nr_stale))
		err = dmp_sync_stale(region, ctx->client) ?: dmp_holes_find(holes, &query);
	err = err ?: dmp_holes_plan(holes, &ctx->reclaim->plan);
	if (err && err != -ENOSPC)
		return err;
	why->available_later = find_available(ctx, &room);
	why->largest_later = largest_block(ctx, why->available_later);
	gains = (unseen ? holes->found.kin : holes->bytes) > bytes;
	/* Limits count whole pages, so one can be met although the bytes would fit under it. */
	stuck = ctx->met && !gains && !dmp_stream_is_apart(ctx->stream);
	bytes = unseen ? dmp_peek(region->index.count.bytes) : holes->bytes;

	if (room.quota.room < need || (stuck && ctx->met != DEVMEMPOOL_BOUND_GUARANTEES)) {
		why->quota = room.quota;
		why->reason = EDQUOT;
	} else if (unseen && !never_fits) {
		why->reason = EAGAIN;
	} else if (bytes + dmp_region_absent(region) < need || need > region->memory.size) {
		why->reason = ENOSPC;
	} else if ((room.share.room < need && !unseen) || stuck) {
		why->quota = room.share;
		why->reason = ENOSPC;
	} else if (!never_fits && (!err || (holes->incomplete && gains)) && bytes >= need) {
		why->reason = EAGAIN;
	} else {
		why->reason = ENOBUFS;
		explain_growth(ctx, bytes);
	}
	return 0;
}
