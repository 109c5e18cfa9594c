// SPDX-License-Identifier: GPL-2.0
/* Scanning for idle memory, choosing victim ranges, and taking them back. */
#include <linux/math64.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "alloc/alloc.h"

/* The most streams to visit before growing. Any others are visited only when memory is short. */
#define SIBLINGS	16

/* Moves what is idle or complete in some of the client's other streams to L1. */
void dmp_reclaim_siblings(struct dmp_client *client, const struct dmp_stream *self)
{
	u32 first = READ_ONCE(client->sweep_from) ?: 1, index = first;
	unsigned int left = SIBLINGS;

	/* Indices have no gaps. Stream 0 keeps nothing. */
	do {
		struct dmp_stream *stream = xa_load(&client->streams, index);

		index = stream ? index + 1 : 1;
		if (stream && stream != self && !dmp_stream_is_fixed(stream) &&
		    dmp_stream_lock_live(stream)) {
			dmp_l2_recycle(stream, 0);
			dmp_stream_unlock(stream);
		}
	} while (index != first && left--);
	WRITE_ONCE(client->sweep_from, index);
}

/* Likewise for every stream of the clients that hold a page of [start, end), and of no others. */
void dmp_reclaim_sweep_holders(struct dmp_region *region, u64 start, u64 end)
{
	struct dmp_client *client;

	dmp_for_each_client(client, region) {
		struct dmp_l1 *l1 = &client->l1;
		const struct dmp_span *held;
		bool holds;

		dmp_l1_lock(l1);
		held = dmp_spanset_from(&l1->owned, start);
		holds = held && held->start < end;
		dmp_l1_unlock(l1);
		if (holds)
			dmp_client_sweep(client);
	}
}

static int reclaim_ranges_of(struct dmp_l1 *l1, const struct dmp_spanset *ranges, bool revoke)
{
	const struct dmp_span *range;
	bool to_scrub;
	int err = 0;

	dmp_l1_lock(l1);
	if (revoke && dmp_spanset_largest(&l1->pool.idle) >= PAGE_SIZE)
		dmp_spanset_for_each(range, ranges)
			err = err ?: dmp_l1_revoke_range(l1, round_down(range->start, PAGE_SIZE),
							 round_up(dmp_span_end(range), PAGE_SIZE));
	to_scrub = l1->revoked.count.spans || l1->scrubbing;
	dmp_l1_unlock(l1);
	if (to_scrub)
		dmp_spanset_for_each(range, ranges)
			err = err ?: dmp_l1_scrub(l1, round_down(range->start, PAGE_SIZE),
						  round_up(dmp_span_end(range), PAGE_SIZE));
	return err;
}

/**
 * dmp_reclaim_ranges() - bring to the region the pages of some ranges that are idle elsewhere
 * @self: the client that wants them, and keeps those that it has
 * @ranges: the ranges
 *
 * Others lose nothing more than that, so clients that have room settle down.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_reclaim_ranges(struct dmp_client *self, const struct dmp_spanset *ranges)
{
	struct dmp_client *client;
	int err = 0;

	dmp_for_each_client(client, self->region)
		err = err ?: reclaim_ranges_of(&client->l1, ranges, client != self);
	return err;
}

int dmp_reclaim_all(struct dmp_region *region)
{
	struct dmp_client *client;
	u64 bytes = 0;
	int err = 0;

	dmp_for_each_client(client, region)
		err = err ?: dmp_client_recycle(client, 0, &bytes);
	return err;
}

/* The most spans to copy from one pool, and from all other clients together. */
#define MAX_SPANS	32768
#define MAX_TRIES	3

struct dmp_scan *dmp_scan_new(struct dmp_client *client, struct dmp_stream *stream, bool reuse)
{
	struct dmp_scan *scan = kzalloc(sizeof(*scan), GFP_KERNEL_ACCOUNT);

	if (scan) {
		scan->client = client;
		scan->stream = stream;
		scan->reuse = reuse;
		dmp_spanset_init(&scan->spans, &scan->layers);
	}
	return scan;
}

void dmp_scan_delete(struct dmp_scan *scan)
{
	dmp_spanset_clear(&scan->spans);
	kfree(scan);
}

/* Adds a range to @to, unless that has @most spans already. Returns whether to go on. */
static bool copy_range(struct dmp_scan *scan, struct dmp_spanset *to, u64 most, u64 start,
		       u64 end)
{
	if (to->count.spans >= most) {
		scan->incomplete = true;
		return false;
	}
	if (unlikely(need_resched()))
		cond_resched();
	scan->err = scan->err ?: dmp_spanset_add_range(to, start, end);
	return !scan->err;
}

/* Copies the spans of @least bytes or more, longest first if it can. Returns all their bytes. */
static u64 copy_set(struct dmp_scan *scan, struct dmp_spanset *to,
		    const struct dmp_spanset *from, u64 least)
{
	const struct dmp_span *span;
	u64 most = to->count.spans + MAX_SPANS;

	span = from->layers ? dmp_layers_largest(from->layers) : dmp_spanset_first(from);
	while (span && span->len >= least &&
	       copy_range(scan, to, most, span->start, dmp_span_end(span)))
		span = from->layers ? dmp_layers_prev(from->layers, span) : dmp_spanset_next(span);
	return from->count.bytes;
}

static void copy_blocks(struct dmp_scan *scan, struct dmp_spanset *to,
			const struct rb_root *blocks)
{
	const struct dmp_block *block;
	u32 i;

	dmp_pending_for_each(block, blocks) {
		for (i = 0; i < dmp_block_nr_spans(block); i++) {
			const struct dmp_span *span = dmp_block_span(block, i);

			if (!copy_range(scan, to, MAX_SPANS, span->start, dmp_span_end(span)))
				return;
		}
	}
}

static u64 copy_pending(struct dmp_scan *scan, struct dmp_spanset *to,
			const struct dmp_stream *stream)
{
	const struct dmp_pending *pending = &stream->pending;

	if (scan->mode == DMP_LATER) {
		copy_blocks(scan, to, &pending->own);
		copy_blocks(scan, to, &pending->shared);
		return pending->own_bytes + pending->shared_bytes;
	}
	if (scan->mode == DMP_SOON &&
	    dmp_timeline_moved_since(&stream->timeline, scan->since)) {
		copy_blocks(scan, to, &pending->own);
		return pending->own_bytes;
	}
	if (scan->reuse && stream == scan->stream)
		return copy_set(scan, to, &pending->spans, 0);
	return 0;
}

/* @spare is the part of @used that the scan found. */
static void note_limit(struct dmp_scan *scan, enum devmempool_bound bound, u64 limit, u64 used,
		       u64 spare)
{
	u64 room = dmp_room(limit, dmp_room(used, spare));

	if (limit != U64_MAX && room < scan->quota.room)
		scan->quota = (struct dmp_quota){ bound, limit, used, room };
}

static u64 visit_stream(struct dmp_scan *scan, struct dmp_spanset *to,
			struct dmp_stream *stream)
{
	const struct dmp_pool *pool = &stream->pool;
	u64 bytes;

	if (!dmp_stream_lock_live(stream))
		return 0;
	dmp_l2_recycle(stream, 0);
	bytes = copy_pending(scan, to, stream);
	if (stream == scan->stream) {
		bytes += copy_set(scan, to, &pool->idle, 0);
		note_limit(scan, DEVMEMPOOL_BOUND_STREAM,
			   pool->settings.fixed ? pool->held.now : pool->settings.limit,
			   pool->held.now, bytes);
	}
	dmp_stream_unlock(stream);
	return bytes;
}

static u64 visit_streams(struct dmp_scan *scan, struct dmp_spanset *to,
			 struct dmp_client *client)
{
	struct dmp_stream *stream;
	unsigned long index;
	u64 bytes = 0;

	/* A fixed stream has nothing for anyone else, and is spared the wait for its lock. */
	xa_for_each(&client->streams, index, stream)
		if (!dmp_stream_is_fixed(stream))
			bytes += visit_stream(scan, to, stream);
	return bytes;
}

static u64 copy_revoked(struct dmp_scan *scan, struct dmp_spanset *to, const struct dmp_l1 *l1)
{
	const struct dmp_span *span = l1->scrubbing;

	if (span)
		copy_range(scan, to, U64_MAX, span->start, dmp_span_end(span));
	return copy_set(scan, to, &l1->revoked, 0) + (span ? span->len : 0);
}

/* Returns the bytes that the client could give. Only whole pages pass between clients. */
static u64 visit_other(struct dmp_scan *scan, struct dmp_client *client)
{
	struct dmp_l1 *l1 = &client->l1;
	bool gives = !dmp_client_is_fixed(client) && !READ_ONCE(l1->quarantine);
	const struct dmp_span *span;
	struct dmp_spanset found;
	u64 bytes = 0;

	dmp_spanset_init(&found, NULL);
	if (gives)
		visit_streams(scan, &found, client);
	dmp_l1_lock(l1);
	if (l1->quarantine == DEVMEMPOOL_STATE_ASIDE && scan->mode == DMP_LATER)
		copy_set(scan, &found, &l1->owned, 0);
	else if (gives)
		copy_set(scan, &found, &l1->pool.idle, found.count.spans ? 0 : PAGE_SIZE);
	copy_revoked(scan, &found, l1);
	dmp_l1_unlock(l1);

	dmp_spanset_for_each(span, &found) {
		u64 start = round_up(span->start, PAGE_SIZE);
		u64 end = round_down(dmp_span_end(span), PAGE_SIZE);

		if (start < end) {
			copy_range(scan, &scan->spans, MAX_SPANS, start, end);
			bytes += end - start;
		}
	}
	dmp_spanset_clear(&found);
	return bytes;
}

static void visit_others(struct dmp_scan *scan)
{
	const struct dmp_identity *who = &scan->client->who;
	struct dmp_client *client;

	dmp_for_each_client(client, scan->client->region) {
		u64 bytes;

		scan->err = scan->err ?: dmp_l1_scrub_pinned(&client->l1);
		if (client == scan->client || scan->err)
			continue;
		bytes = visit_other(scan, client);
		scan->bytes += bytes;
		if (uid_eq(client->who.uid, who->uid))
			scan->own_bytes += bytes;
	}
}

static void visit_self(struct dmp_scan *scan)
{
	struct dmp_l1 *l1 = &scan->client->l1;
	bool fixed = dmp_client_is_fixed(scan->client);
	const struct dmp_span *span;
	struct dmp_spanset found;
	u64 bytes, held;

	dmp_spanset_init(&found, NULL);
	bytes = visit_streams(scan, &found, scan->client);
	dmp_spanset_for_each(span, &found)
		copy_range(scan, &scan->spans, U64_MAX, span->start, dmp_span_end(span));
	dmp_spanset_clear(&found);

	dmp_l1_lock(l1);
	bytes += copy_set(scan, &scan->spans, &l1->pool.idle, 0);
	if (!fixed)
		bytes += copy_revoked(scan, &scan->spans, l1);
	held = fixed ? l1->owned.count.bytes : l1->charged.now;
	note_limit(scan, DEVMEMPOOL_BOUND_CLIENT, fixed ? held : l1->pool.settings.limit, held,
		   bytes);
	dmp_l1_unlock(l1);
	scan->bytes += bytes;
	scan->own_bytes += bytes;
}

/* Last, because scrubbing moves pages here from the clients. */
static void visit_region(struct dmp_scan *scan)
{
	const struct dmp_account *account = scan->client->l1.account;
	struct dmp_region *region = scan->client->region;
	u64 others, own;

	/* Brings the nodes along: a cgroup at its limit must not stall with the region locked. */
	scan->err = scan->err ?:
		      dmp_spanset_reserve(&scan->spans,
					  min_t(u64, READ_ONCE(region->pool.idle.count.spans),
						MAX_SPANS));
	dmp_region_lock(region);
	scan->bytes += copy_set(scan, &scan->spans, &region->pool.idle, 0);
	note_limit(scan, DEVMEMPOOL_BOUND_UID, account->limit, account->charged,
		   scan->own_bytes);
	own = dmp_account_unmet(account);
	others = region->accounts.unmet - own;
	if (others)
		scan->share = (struct dmp_quota){
			.bound = DEVMEMPOOL_BOUND_GUARANTEES,
			.limit = region->memory.size - others,
			.used = region->charged.now,
			.room = max(dmp_room(account->guarantee,
					     dmp_room(account->charged, scan->own_bytes)),
				    dmp_room(scan->bytes, others)),
		};
	dmp_region_unlock(region);
}

static int visit_all(struct dmp_scan *scan)
{
	static const struct dmp_quota none = { .limit = U64_MAX, .room = U64_MAX };

	dmp_spanset_clear(&scan->spans);
	scan->incomplete = false;
	scan->bytes = 0;
	scan->own_bytes = 0;
	scan->quota = none;
	scan->share = none;
	if (dmp_stream_is_fixed(scan->stream)) {
		scan->bytes = visit_stream(scan, &scan->spans, scan->stream);
	} else if (dmp_client_is_fixed(scan->client)) {
		visit_self(scan);
	} else {
		visit_others(scan);
		visit_self(scan);
		visit_region(scan);
	}
	/* What moved while we looked was counted twice, but copied once. */
	if (!scan->incomplete)
		scan->bytes = scan->spans.count.bytes;
	return fatal_signal_pending(current) ? -EINTR : scan->err;
}

/**
 * dmp_scan_take() - make the scan afresh
 * @scan: the scan
 * @mode: what counts
 *
 * On the way, every stream's cache goes to its client's L1.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_scan_take(struct dmp_scan *scan, enum dmp_scan_mode mode)
{
	const struct dmp_region *region = scan->client->region;
	unsigned int tries = MAX_TRIES;
	unsigned long nr_loans;
	int err;

	scan->mode = mode;
	/* Pages that the region lends meanwhile, to a client that has been visited, are missed. */
	do {
		nr_loans = READ_ONCE(region->nr_loans);
		err = visit_all(scan);
	} while (!err && nr_loans != READ_ONCE(region->nr_loans) && --tries);
	return err;
}

static int add_to_plan(struct dmp_spanset *plan, u64 start, u64 len)
{
	struct dmp_span *range = dmp_spanset_new_node(plan, start, len);

	if (!range)
		return -ENOMEM;
	dmp_spanset_insert(plan, range);
	return 0;
}

static int plan_best_fit(const struct dmp_scan *scan, const struct dmp_fit *fit,
			 struct dmp_spanset *plan)
{
	const struct dmp_span *span = dmp_spanset_fit_any(&scan->spans, fit->len, fit->align);

	return span ? add_to_plan(plan, dmp_place_in(span, fit), fit->len) : -ESTALE;
}

/* The longest spans give the fewest extents; the best fit for what remains spares the next one. */
static int plan_extents(const struct dmp_scan *scan, const struct dmp_alloc_ctx *ctx,
			struct dmp_spanset *plan)
{
	const struct dmp_span *span = dmp_layers_largest(&scan->layers);
	struct dmp_fit rest = ctx->fit;
	int err = 0;

	rest.len = DIV64_U64_ROUND_UP(rest.len, ctx->granule) * ctx->granule;
	rest.align = max_t(u64, rest.align, PAGE_SIZE);
	for (; !err && span && span->len >= ctx->granule && plan->count.spans < ctx->max_extents;
	     span = dmp_layers_prev(&scan->layers, span)) {
		u64 start = round_up(span->start, rest.align);
		u64 len = div64_u64(dmp_room(dmp_span_end(span), start), ctx->granule) *
			  ctx->granule;

		if (len >= rest.len)
			return plan_best_fit(scan, &rest, plan);
		if (len)
			err = add_to_plan(plan, start, len);
		rest.len -= len;
		cond_resched();
	}
	return err ?: -ESTALE;
}

/**
 * dmp_scan_plan() - choose ranges
 * @scan: what could be had
 * @ctx: what is needed; nothing serves a block whose batch cannot be had
 * @plan: a set with no layers; takes the ranges, unmerged, in place of what it had
 *
 * Return: 0, -ESTALE if nothing would serve, or -ENOMEM.
 */
int dmp_scan_plan(const struct dmp_scan *scan, const struct dmp_alloc_ctx *ctx,
		  struct dmp_spanset *plan)
{
	int err;

	dmp_spanset_clear(plan);
	if (!ctx->max_extents || ctx->fit.batch > dmp_scan_available(scan))
		return -ESTALE;
	err = plan_best_fit(scan, &ctx->fit, plan);
	if (err == -ESTALE && ctx->granule)
		err = plan_extents(scan, ctx, plan);
	return err;
}

/* The largest plain block that could be had. */
u64 dmp_scan_largest(const struct dmp_scan *scan)
{
	const struct dmp_span *span = dmp_layers_largest(&scan->layers);
	u64 unit = READ_ONCE(scan->stream->pool.settings.unit);
	u64 len = span ? dmp_room(dmp_span_end(span), round_up(span->start, unit)) : 0;

	return round_down(min(len, dmp_scan_available(scan)), unit);
}
