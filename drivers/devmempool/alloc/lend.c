// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing what to lend. Userspace gives back its holes that border on idle pages, so the block
 * that it has no room for is placed as any other would be. It then gets that place with the hole
 * around it, and the rest of the cache. The middle is never lent whole: the lease's open holes
 * stand for its ends, so that userspace can follow the rule of pool/place.h.
 */
#include <linux/math64.h>
#include <linux/sizes.h>

#include "alloc/alloc.h"

#define MOST_ENTRIES	1024U
/* A lease that grows takes this part of its size ahead of need, within these bounds. */
#define STEP_SHIFT	4
#define SHORTEST_STEP	SZ_64K
#define LONGEST_STEP	SZ_2M
/* Beside others it doubles instead, up to this part of the region, to keep its blocks together. */
#define TERRITORY_SHIFT	6
/* A lease ends before the count in an entry's state can wrap. */
#define MOST_SERIALS	BIT(31 - DEVMEMPOOL_LEASE_STATE_BITS)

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

static bool may_lend(const struct dmp_stream *stream, const struct devmempool_lease *args)
{
	const struct dmp_lease *lease = &stream->lease;

	if (!(args->flags & DEVMEMPOOL_LEASE_NEW) &&
	    (!lease->active || lease->ending || lease->serials > MOST_SERIALS))
		return false;
	if (stream->timeline.unordered || READ_ONCE(stream->armed) ||
	    READ_ONCE(stream->region->waiters.watchers) || atomic_read(&stream->drainers))
		return false;
	if (stream->pool.settings.fixed)
		return stream->busy == 1;
	return dmp_l2_keeps_all(stream) && !dmp_stream_over_limit(stream) &&
	       !dmp_l1_is_crowded(&stream->client->l1);
}

/* Puts in the cache a @place for a block of @length. Returns 0, -ENOSPC or another errno. */
static int make_room(struct dmp_alloc_ctx *ctx, u64 length, struct dmp_range *place)
{
	struct dmp_block *block;
	LIST_HEAD(built);
	u64 len;
	int err;

	if (!dmp_round_up(length, ctx->step, &len))
		return -ENOSPC;
	dmp_alloc_set_len(ctx, len);
	err = dmp_alloc_slowpath(ctx, &built);
	if (err)
		return err;
	block = list_first_entry(&built, struct dmp_block, node);
	*place = dmp_span_range(block->span);
	dmp_block_discard(ctx->stream, block);
	return 0;
}

/* Moves a range to the cache, if all of it is idle in L1, which is locked, or clean. */
static bool borrow(struct dmp_stream *stream, u64 start, u64 end)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_claim claim;

	if (start >= end || (!l1->pool.settings.fixed && !dmp_map_is_stocked(&stream->region->map)) ||
	    dmp_l1_take_at(l1, (struct dmp_range){ start, end }, DMP_REACH_CLEAN, &claim))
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

/* Adds to the cache, from L1, what will spare userspace its next calls. @place may be empty. */
static void stock_cache(struct dmp_stream *stream, struct dmp_range place)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	const struct dmp_spanset *clean = l1->pool.settings.fixed ? NULL : &stream->region->map.clean;
	u64 step = step_ahead(stream, dmp_range_len(place));
	struct dmp_range middle = dmp_l1_middle(l1), hole = dmp_l1_hole(l1, clean, place);
	u64 half = round_down(dmp_room(dmp_range_len(middle), PAGE_SIZE) / 2, PAGE_SIZE);
	bool below = place.start == middle.end, above = place.end == middle.start;
	struct dmp_span *idle, *next;

	if (place.end) {
		borrow_beside(stream, place.start, true, step, below ? half : place.start - hole.start);
		borrow_beside(stream, place.end, false, step, above ? half : hole.end - place.end);
	}
	if (dmp_stream_has_siblings(stream))
		return;
	if (place.end && !above)
		borrow_beside(stream, middle.start, false, 0, half);
	if (place.end && !below)
		borrow_beside(stream, middle.end, true, 0, half);
	middle = dmp_l1_middle(l1);
	for (idle = dmp_spanset_first(&l1->pool.idle);
	     idle && stream->pool.idle.count.spans < DEVMEMPOOL_LEASE_RANGES; idle = next) {
		next = dmp_spanset_next(idle);
		if (dmp_span_touches(idle, middle))
			continue;
		if (!borrow(stream, idle->start, dmp_span_end(idle)))
			break;
		stream->partial = true;
	}
}

static int lend(struct dmp_stream *stream, struct dmp_span *idle, u64 start, u64 end,
		struct devmempool_lease *args)
{
	args->ranges[args->out_lent++] = (struct devmempool_lease_range){
		.address = start,
		.length = end - start,
		.out_offset = dmp_memory_offset(&stream->region->memory, start),
	};
	return dmp_lease_lend(stream, idle, start, end - start);
}

static bool is_captured(const struct dmp_stream *stream, const struct dmp_span *span)
{
	return dmp_range_len(dmp_range_clip(dmp_span_range(span), dmp_stream_avoids(stream, NULL)));
}

/* Lends @place, which may be empty, with its hole; and then other spans of the cache. */
static int lend_cache(struct dmp_stream *stream, struct dmp_range place,
		      struct devmempool_lease *args)
{
	struct dmp_spanset *cache = &stream->pool.idle;
	struct dmp_span *idle, *next;
	int err = 0;

	if (place.end) {
		idle = dmp_spanset_covering(cache, place.start, place.end);
		if (!idle)
			return -ENOSPC;
		if (!is_captured(stream, idle))
			place = dmp_span_range(idle);
		err = lend(stream, idle, place.start, place.end, args);
	}
	for (idle = dmp_spanset_first(cache);
	     idle && !err && args->out_lent < DEVMEMPOOL_LEASE_RANGES; idle = next) {
		next = dmp_spanset_next(idle);
		if (!is_captured(stream, idle))
			err = lend(stream, idle, idle->start, dmp_span_end(idle), args);
	}
	return err;
}

static void mark_open_ends(struct dmp_l1 *l1, struct devmempool_lease *args)
{
	struct devmempool_lease_range *lent;

	dmp_region_lock(l1->region);
	for (lent = args->ranges; lent < args->ranges + args->out_lent; lent++) {
		struct dmp_range range = { lent->address, lent->address + lent->length };
		struct dmp_range hole = dmp_l1_hole(l1, &l1->region->map.index, range);

		lent->out_flags = (hole.start < range.start ? DEVMEMPOOL_LEASE_OPEN_BELOW : 0) |
				  (hole.end > range.end ? DEVMEMPOOL_LEASE_OPEN_ABOVE : 0);
	}
	dmp_region_unlock(l1->region);
}

/* Starts the lease if need be, and adds to it. The stream stays locked. */
static int extend_lease(struct dmp_alloc_ctx *ctx, struct dmp_range place,
			struct devmempool_lease *args)
{
	const struct dmp_hints *hints = ctx->fit.hints;
	struct dmp_stream *stream = ctx->stream;
	struct dmp_lease *lease = &stream->lease;
	int err;

	if (args->flags & DEVMEMPOOL_LEASE_NEW) {
		dmp_lease_recall(stream);
		dmp_lease_start(stream);
	}
	err = dmp_lease_add_entries(stream, min(args->entries, MOST_ENTRIES));
	if (err || !lease->entries)
		return err ?: -ENOSPC;
	if (!stream->pool.settings.fixed && !dmp_l2_lock_l1(stream)) {
		stock_cache(stream, place);
		dmp_l2_unlock_l1(stream);
	}
	err = lend_cache(stream, place, args);
	if (err)
		return err;
	if (args->out_lent && !dmp_stream_is_apart(stream))
		mark_open_ends(&stream->client->l1, args);
	if (args->out_lent < DEVMEMPOOL_LEASE_RANGES)
		args->ranges[args->out_lent] = (struct devmempool_lease_range){
			dmp_peek(hints->middle.start), dmp_peek(dmp_range_len(hints->middle)),
		};
	args->out_from_top = READ_ONCE(hints->from_top);
	lease->serials += args->serials;
	args->out_serial = args->serials ?
			   dmp_handles_lend_serials(&stream->client->handles, args->serials) : 0;
	args->out_entries = lease->entries;
	args->out_table_offset = DMP_TABLES_START + (u64)stream->index * DMP_TABLE_BYTES;
	args->out_unit = stream->pool.settings.unit;
	args->out_large = dmp_stream_has_siblings(stream) ? U64_MAX : dmp_peek(hints->large) ?: U64_MAX;
	args->out_shift = dmp_stream_shift(stream);
	args->out_middle = hints->centre;
	return 0;
}

/* Returns -ENOSPC if it will not lend. */
static int try_lend(struct dmp_alloc_ctx *ctx, struct devmempool_lease *args)
{
	struct devmempool_lease_range *range, *end = args->ranges + args->returned;
	struct dmp_stream *stream = ctx->stream;
	struct dmp_range place = {};
	int err = 0;

	if (!may_lend(stream, args))
		return -ENOSPC;
	for (range = args->ranges; range < end; range++) {
		err = dmp_lease_take_back(stream, range->address, range->length);
		if (err == -ENOMEM)
			return err;
	}
	/* They must join the middle, and only L1 can tell which part of that is to stay unlent. */
	if (args->length && args->returned && !dmp_stream_has_siblings(stream))
		dmp_l2_recycle(stream, 0);
	err = args->length ? make_room(ctx, args->length, &place) : 0;
	/* That may have unlocked the stream. */
	if (err || !may_lend(stream, args) || stream->pool.settings.unit != ctx->fit.align ||
	    (!stream->pool.settings.fixed && is_short(&ctx->client->l1)))
		return err ?: -ENOSPC;
	return extend_lease(ctx, place, args);
}

static int check_args(const struct devmempool_lease *args)
{
	unsigned int i;

	for (i = 0; i < DEVMEMPOOL_LEASE_RANGES; i++)
		if (args->ranges[i].reserved)
			return -EOPNOTSUPP;
	if (args->stream == DEVMEMPOOL_CLIENT_STREAM || args->returned > DEVMEMPOOL_LEASE_RANGES ||
	    args->serials > DMP_MAX_SERIALS)
		return -EINVAL;
	return 0;
}

/* Does DEVMEMPOOL_IOC_LEASE. Call with no lock held. */
int dmp_stream_lend(struct dmp_client *client, struct devmempool_lease *args)
{
	struct dmp_alloc_ctx ctx = {};
	struct dmp_stream *stream;
	int err = check_args(args);

	if (err)
		return err;
	stream = dmp_client_lock_stream(client, args->stream);
	if (!stream)
		return -ENOENT;
	if (args->flags & DEVMEMPOOL_LEASE_NEW)
		dmp_lease_recall(stream);
	args->out_lent = 0;
	dmp_alloc_init(&ctx, stream, DEVMEMPOOL_KIND_PLAIN, 0, 0);
	ctx.reuse = false;
	ctx.for_lease = true;
	dmp_stream_enlist(stream);
	err = try_lend(&ctx, args);
	if (err) {
		dmp_lease_recall(stream);
		args->out_lent = 0;
		args->out_entries = 0;
		/* The ALLOC that follows counts its own. */
		ctx.missed = false;
	}
	dmp_alloc_end(&ctx);
	return err == -ENOSPC || err == -EMFILE ? 0 : err;
}
