// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing what to lend. The library gives back its holes that border on idle pages, so the block
 * that it has no room for is placed as any other would be. It then gets that place with the hole
 * around it, and the rest of the cache. The middle is never lent whole: the lease's open holes
 * stand for its ends, so that the library can follow the rule of pool/place.h.
 */
#include <linux/math64.h>
#include <linux/sizes.h>

#include "alloc/alloc.h"

/* A lease that grows takes this part of its size ahead of need, within these bounds. */
#define STEP_SHIFT	4
#define SHORTEST_STEP	SZ_64K
#define LONGEST_STEP	SZ_2M
/* Beside others it doubles instead, up to this part of the region, to keep its blocks together. */
#define TERRITORY_SHIFT	6
/* Of what is idle in L1 it takes no more than it has, or this, so that the rest can grow old. */
#define LEAST_STOCK	SZ_1M
#define STOCKED_SPANS	16

/* Whether a request that has drained the client is still looking for memory. */
static bool is_short(struct dmp_l1 *l1)
{
	const struct dmp_account *account;
	unsigned int shortages = 0;

	if (dmp_l1_is_fixed(l1))
		return READ_ONCE(l1->payer.own.shortages);
	dmp_region_lock(l1->region);
	dmp_for_each_account(account, &l1->payer)
		shortages |= account->shortages;
	dmp_region_unlock(l1->region);
	return shortages;
}

static bool may_lend(struct dmp_stream *stream)
{
	if (READ_ONCE(stream->region->waiters.watchers) || atomic_read(&stream->drainers))
		return false;
	if (stream->pool.settings.fixed)
		return stream->busy == 1;
	return !READ_ONCE(stream->armed) && dmp_l2_keeps_all(stream) && !dmp_stream_over_limit(stream) &&
	       !dmp_l1_is_crowded(&stream->client->l1);
}

/* Puts in the cache a @place for the block that is asked for. Returns 0, -ENOSPC or another errno. */
static int make_room(struct dmp_alloc_ctx *ctx, const struct devmempool_lease *args,
		     struct dmp_range *place)
{
	struct dmp_block *block;
	LIST_HEAD(built);
	u64 len;
	int err;

	if (!dmp_round_up(args->length, ctx->step, &len))
		return -ENOSPC;
	dmp_alloc_set_len(ctx, len);
	ctx->fit.align = max(ctx->fit.align, args->alignment);
	err = dmp_alloc_slowpath(ctx, &built);
	if (err)
		return err;
	block = list_first_entry(&built, struct dmp_block, node);
	*place = dmp_span_range(block->span);
	dmp_block_discard(ctx->stream, block);
	return 0;
}

/* Moves a range to the cache, if all of it is idle in L1 or clean. L1 is locked, but not throughout. */
static bool borrow(struct dmp_stream *stream, u64 start, u64 end)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_claim claim;

	if (start >= end)
		return false;
	/* Or which holes a lone client gets would depend on how many spare nodes there happen to be. */
	if (!l1->pool.settings.fixed && !dmp_map_is_stocked(&stream->region->map)) {
		if (dmp_stream_has_company(stream))
			return false;
		dmp_l2_unlock_l1(stream);
		if (dmp_l2_lock_l1(stream)) {
			dmp_l1_lock(l1);
			return false;
		}
	}
	if (dmp_l1_take_at(l1, (struct dmp_range){ start, end }, DMP_REACH_CLEAN, &claim))
		return false;
	dmp_pool_grow(&stream->pool, claim.span);
	return true;
}

/* Borrows beside @at what is idle in L1, or @ahead bytes if that is more; and at most @most. */
static void borrow_beside(struct dmp_stream *stream, u64 at, bool down, u64 ahead, u64 most)
{
	const struct dmp_span *idle = dmp_spanset_at(&stream->client->l1.pool.idle, at - down);
	u64 own = !idle ? 0 : min(most, down ? at - idle->start : dmp_span_end(idle) - at);

	ahead = min(ahead, most);
	if (ahead <= own || !borrow(stream, down ? at - ahead : at, down ? at : at + ahead))
		borrow(stream, down ? at - own : at, down ? at : at + own);
}

/* How many clean bytes to take beside a block of @len, ahead of need. */
static u64 step_ahead(const struct dmp_stream *stream, u64 len)
{
	u64 lent = stream->lease.ranges.count.bytes, step = min_t(u64, lent >> STEP_SHIFT, LONGEST_STEP);
	const struct dmp_region *region = stream->region;
	const struct dmp_l1 *l1 = &stream->client->l1;

	if (l1->pool.settings.fixed)
		return 0;
	if (l1->hints.in_streams == U64_MAX && len < region->map.present >> DMP_SHARED_SHIFT)
		step = min3(l1->share.charged.now, region->map.present >> TERRITORY_SHIFT,
			    div_u64(region->map.clean.count.bytes, 2 * region->nr_clients));
	return step < SHORTEST_STEP ? 0 : round_down(step, PAGE_SIZE);
}

/* Adds to the cache up to @most bytes of L1's holes, so that the library can find the best fit. */
static void stock_holes(struct dmp_stream *stream, u64 most)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_range middle = dmp_l1_middle(l1), hole = {};
	unsigned int steps = 2 * STOCKED_SPANS;
	struct dmp_span *idle;

	while (stream->pool.idle.count.spans < STOCKED_SPANS && steps-- &&
	       (idle = dmp_spanset_from(&l1->pool.idle, hole.end))) {
		hole = dmp_span_range(idle);
		if (dmp_span_touches(idle, middle))
			continue;
		if (dmp_range_len(hole) > most || !borrow(stream, hole.start, hole.end))
			break;
		most -= dmp_range_len(hole);
		stream->partial = true;
	}
}

/* Adds to the cache, from L1, what will spare the library its next calls: about @most bytes. */
static void stock_cache(struct dmp_stream *stream, struct dmp_range place, u64 most)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	const struct dmp_spanset *clean = l1->pool.settings.fixed ? NULL : &stream->region->map.clean;
	u64 step = step_ahead(stream, dmp_range_len(place)), reach = max(step, most);
	struct dmp_range middle = dmp_l1_middle(l1), hole = dmp_l1_hole(l1, clean, place);
	u64 half = min(round_down(dmp_room(dmp_range_len(middle), PAGE_SIZE) / 2, PAGE_SIZE), reach);
	bool below = place.start == middle.end, above = place.end == middle.start;

	borrow_beside(stream, place.start, true, step,
		      below ? half : min(place.start - hole.start, reach));
	borrow_beside(stream, place.end, false, step, above ? half : min(hole.end - place.end, reach));
	if (dmp_stream_has_siblings(stream))
		return;
	if (!above)
		borrow_beside(stream, middle.start, false, 0, half);
	if (!below)
		borrow_beside(stream, middle.end, true, 0, half);
	stock_holes(stream, most);
}

/* Of what neighbours took from the lease and did not need, gets back up to half. */
static void restore_cache(struct dmp_stream *stream)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	u64 left = stream->lease.lost / 2;
	unsigned int steps = STOCKED_SPANS;
	struct dmp_span *idle;

	for (u64 at = 0; steps-- && (idle = dmp_spanset_from(&l1->pool.idle, at));) {
		u64 len = round_down(min(idle->len, left), PAGE_SIZE), start = idle->start;

		at = dmp_span_end(idle);
		if (READ_ONCE(l1->hints.from_top))
			start += idle->len - len;
		if (len && !borrow(stream, start, start + len))
			break;
		left -= len;
		stream->partial = true;
	}
}

/* Offers the whole units of @range, which lies in the cache's span @idle. */
static int offer(struct dmp_stream *stream, struct dmp_span *idle, struct dmp_range range)
{
	struct dmp_lease *lease = &stream->lease;
	struct devmempool_node *node = &lease->head->offers[lease->offers];
	u64 unit = stream->pool.settings.unit;
	u64 start = round_up(range.start, unit), end = round_down(range.end, unit);
	struct dmp_span *span;

	if (start >= end)
		return 0;
	span = dmp_spanset_cut(&stream->pool.idle, idle, start, end - start);
	if (!span)
		return -ENOMEM;
	dmp_spanset_add(&lease->ranges, span);
	lease->drained = false;
	lease->offers++;
	*node = (struct devmempool_node){
		.tag = 1, .start = start, .end = end,
		.to_offset = dmp_memory_offset(&stream->region->memory, start) - start,
	};
	return 0;
}

static bool is_captured(const struct dmp_stream *stream, const struct dmp_span *span)
{
	return dmp_range_len(dmp_range_clip(dmp_span_range(span), dmp_stream_avoids(stream, NULL)));
}

/* Offers @place, which may be empty, with its hole; and then other spans of the cache. */
static int offer_cache(struct dmp_stream *stream, struct dmp_range place)
{
	struct dmp_spanset *cache = &stream->pool.idle;
	struct dmp_span *idle, *next;
	int err = 0;

	idle = place.end ? dmp_spanset_covering(cache, place.start, place.end) : NULL;
	if (idle)
		err = offer(stream, idle, is_captured(stream, idle) ? place : dmp_span_range(idle));
	for (idle = dmp_spanset_first(cache);
	     idle && !err && stream->lease.offers < DEVMEMPOOL_LEASE_OFFERS; idle = next) {
		next = dmp_spanset_next(idle);
		if (!is_captured(stream, idle))
			err = offer(stream, idle, dmp_span_range(idle));
	}
	return err;
}

/* The offers are shared, so they may say anything by now. */
static void mark_open_ends(struct dmp_l1 *l1, struct dmp_lease *lease)
{
	dmp_region_lock(l1->region);
	for (u32 i = 0; i < lease->offers; i++) {
		struct devmempool_node *node = &lease->head->offers[i];
		struct dmp_range range = { READ_ONCE(node->start), READ_ONCE(node->end) }, hole;

		if (range.start >= range.end ||
		    !dmp_spanset_covering(&lease->ranges, range.start, range.end))
			continue;
		hole = dmp_l1_hole(l1, &l1->region->map.index, range);
		node->open_start = hole.start < range.start;
		node->open_end = hole.end > range.end;
	}
	dmp_region_unlock(l1->region);
}

static void give_hints(struct dmp_stream *stream, struct devmempool_lease *args)
{
	const struct dmp_hints *hints = &stream->client->l1.hints;

	args->out_offers = stream->lease.offers;
	args->out_unused_start = dmp_peek(hints->middle.start);
	args->out_unused_end = dmp_peek(hints->middle.end);
	args->out_from_top = READ_ONCE(hints->from_top);
	args->out_unit = stream->pool.settings.unit;
	args->out_large = dmp_stream_has_siblings(stream) ? U64_MAX : dmp_peek(hints->large) ?: U64_MAX;
	args->out_shift = dmp_stream_shift(stream);
	args->out_centre = hints->centre;
}

/* May leave the lease closed with no error. The stream is unlocked only to make room. */
static int try_lend(struct dmp_alloc_ctx *ctx, struct devmempool_lease *args)
{
	struct dmp_stream *stream = ctx->stream;
	struct dmp_lease *lease = &stream->lease;
	u64 most = round_up(max_t(u64, lease->ranges.count.bytes, LEAST_STOCK), PAGE_SIZE);
	struct dmp_range place = {};
	int err = dmp_lease_park(stream, args);
	bool restores, alone;

	if (err || !may_lend(stream))
		return err;
	if (args->flags & DEVMEMPOOL_LEASE_AFRESH && !stream->pool.settings.fixed &&
	    dmp_l2_is_stale(stream))
		err = dmp_lease_drain(stream, 0);
	if (err)
		return err;
	/* Open holes must join the middle, and only L1 can tell which part of that is to stay unlent. */
	if (dmp_l2_is_stale(stream) ||
	    (args->length && args->returned[0] && !dmp_stream_has_siblings(stream)))
		dmp_l2_recycle(stream, 0);
	err = args->length ? make_room(ctx, args, &place) : 0;
	if (err && !dmp_is_fail_reason(err) && err != -EMFILE)
		return err;
	/* The ALLOC that follows counts its own. */
	ctx->missed &= !err;
	if (!may_lend(stream) || (!stream->pool.settings.fixed && is_short(&ctx->client->l1)) ||
	    dmp_lease_start(stream, args->table_bytes) || lease->offers)
		return 0;
	restores = !place.end && lease->lost >= LEAST_STOCK && dmp_stream_has_company(stream) &&
		   !dmp_stream_has_siblings(stream);
	alone = !dmp_stream_has_siblings(stream) && !dmp_stream_has_company(stream);
	if ((place.end || restores || alone) && !stream->pool.settings.fixed && !dmp_l2_lock_l1(stream)) {
		if (place.end)
			stock_cache(stream, place, most);
		else if (restores)
			restore_cache(stream);
		else
			stock_holes(stream, max(most, lease->lost));
		dmp_l2_unlock_l1(stream);
	}
	err = offer_cache(stream, place);
	if (err)
		return err;
	/* An open hole on the wrong side of the middle would cost the library a call for each block. */
	if (lease->offers && !restores && !dmp_stream_is_apart(stream))
		mark_open_ends(&stream->client->l1, lease);
	give_hints(stream, args);
	dmp_lease_open(stream, args);
	return 0;
}

/* Does DEVMEMPOOL_IOC_LEASE. Call with no lock held. */
int dmp_stream_lend(struct dmp_client *client, struct devmempool_lease *args)
{
	struct dmp_alloc_ctx ctx = {};
	struct dmp_stream *stream;
	int err;

	if (args->version != DEVMEMPOOL_LEASE_VERSION)
		return -EPROTO;
	if (args->stream == DEVMEMPOOL_CLIENT_STREAM || args->alignment & (args->alignment - 1))
		return -EINVAL;
	stream = dmp_client_peek_stream(client, args->stream);
	if (stream)
		dmp_lease_throttle(stream);
	stream = dmp_client_lock_stream(client, args->stream);
	if (!stream)
		return -ENOENT;
	memset_startat(args, 0, out_open);
	dmp_alloc_init(&ctx, stream, DEVMEMPOOL_KIND_PLAIN, 0, 0);
	ctx.reuse = false;
	ctx.for_lease = true;
	dmp_stream_enlist(stream);
	err = try_lend(&ctx, args);
	args->out_head = stream->lease.head ? stream->lease.head_offset : U32_MAX;
	dmp_alloc_end(&ctx);
	return err;
}
