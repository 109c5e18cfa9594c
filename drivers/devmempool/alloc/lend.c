// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing what to lend. Userspace gives back its holes that border on clean pages,
 * so the block that it has no room for is placed as any other would be. It then gets
 * the whole hole around that place, those holes again, and the rest of the cache.
 */
#include <linux/sizes.h>

#include "alloc/alloc.h"

#define MOST_ENTRIES	1024U
/* A lease that grows takes this part of its size ahead of need, within these bounds. */
#define STEP_SHIFT	4
#define SHORTEST_STEP	SZ_64K
#define LONGEST_STEP	SZ_2M
/* A lease ends before the count in an entry's state can wrap. */
#define MOST_SERIALS	BIT(31 - DEVMEMPOOL_LEASE_STATE_BITS)

static bool may_lend(const struct dmp_stream *stream, const struct devmempool_lease *args)
{
	const struct dmp_lease *lease = &stream->lease;
	const struct dmp_client *client = stream->client;
	const struct dmp_account *family = READ_ONCE(client->l1.payer.family);
	struct dmp_region *region = stream->region;

	if (!(args->flags & DEVMEMPOOL_LEASE_NEW) &&
	    (!lease->active || lease->ending || lease->serials > MOST_SERIALS))
		return false;
	if (stream->timeline.unordered || READ_ONCE(stream->armed) ||
	    READ_ONCE(region->waiters.watchers))
		return false;
	if (stream->pool.settings.fixed)
		return stream->busy == 1;
	if (!dmp_l2_keeps_all(stream) || dmp_stream_over_limit(stream) ||
	    atomic_read(&client->shortages))
		return false;
	if (dmp_client_is_fixed(client))
		return true;
	return !atomic_read(&client->l1.payer.uid->shortages) && !atomic_read(&region->shortages) &&
	       !(family && atomic_read(dmp_family_shortages(&region->accounts, family)));
}

/* Moves a range to the cache, if all of it is idle in L1 or clean. */
static void borrow(struct dmp_stream *stream, u64 start, u64 end)
{
	enum devmempool_bound met;

	if (start < end && !dmp_spanset_overlaps(&stream->pool.idle, start, end))
		dmp_l2_borrow(stream, start, end - start, &met);
}

/* Puts in the cache a @place for a block of @length. Returns 0, -ENOSPC or another errno. */
static int make_room(struct dmp_alloc_ctx *ctx, u64 length, struct dmp_range *place)
{
	struct dmp_stream *stream = ctx->stream;
	struct dmp_range hole, wider;
	struct dmp_block *block;
	u64 len, step;

	if (!dmp_round_up(length, ctx->step, &len))
		return -ENOSPC;
	dmp_alloc_set_len(ctx, len);
	block = dmp_alloc_nearby(ctx);
	if (IS_ERR_OR_NULL(block))
		return PTR_ERR(block) ?: -ENOSPC;
	*place = (struct dmp_range){ block->span->start, dmp_span_end(block->span) };
	dmp_block_discard(stream, block);
	if (!ctx->missed || ctx->fit.avoid)
		return 0;
	/* In a crowd, every block takes the best fit among all clients' holes. */
	if (READ_ONCE(ctx->fit.hints->crowded))
		return -ENOSPC;
	hole = *place;
	dmp_spanset_extend(&stream->pool.idle, &hole);
	step = min_t(u64, stream->lease.ranges.count.bytes >> STEP_SHIFT, LONGEST_STEP);
	wider = dmp_l1_widen(&ctx->client->l1, hole,
			     ctx->near_limit || step < SHORTEST_STEP ? 0 : step);
	borrow(stream, wider.start, hole.start);
	borrow(stream, hole.end, wider.end);
	return 0;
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

/* Lends @place, which may be empty, with its hole; and then other spans of the cache. */
static int lend_cache(struct dmp_stream *stream, struct dmp_range place,
		      struct devmempool_lease *args)
{
	struct dmp_spanset *cache = &stream->pool.idle;
	struct dmp_span *idle, *next;
	int err = 0;

	if (place.end) {
		idle = dmp_spanset_at(cache, place.start);
		if (!idle || dmp_span_end(idle) < place.end)
			return -ENOSPC;
		if (!dmp_stream_avoids(stream, idle))
			dmp_spanset_extend(cache, &place);
		err = lend(stream, idle, place.start, place.end, args);
	}
	for (idle = dmp_spanset_first(cache);
	     idle && !err && args->out_lent < DEVMEMPOOL_LEASE_RANGES; idle = next) {
		next = dmp_spanset_next(idle);
		if (!dmp_stream_avoids(stream, idle))
			err = lend(stream, idle, idle->start, dmp_span_end(idle), args);
	}
	return err;
}

static void mark_open_ends(struct dmp_region *region, struct devmempool_lease *args)
{
	struct devmempool_lease_range *range;

	dmp_region_lock(region);
	for (range = args->ranges; range < args->ranges + args->out_lent; range++) {
		if (dmp_spanset_at(&region->pool.idle, range->address - 1))
			range->out_flags |= DEVMEMPOOL_LEASE_OPEN_BELOW;
		if (dmp_spanset_at(&region->pool.idle, range->address + range->length))
			range->out_flags |= DEVMEMPOOL_LEASE_OPEN_ABOVE;
	}
	dmp_region_unlock(region);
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
	err = lend_cache(stream, place, args);
	if (err)
		return err;
	if (args->out_lent && !dmp_stream_is_apart(stream) && !ctx->near_limit)
		mark_open_ends(stream->region, args);
	args->out_from_top = READ_ONCE(hints->from_top);
	lease->serials += args->serials;
	args->out_serial = args->serials ?
			   dmp_handles_lend_serials(&stream->client->handles, args->serials) : 0;
	args->out_entries = lease->entries;
	args->out_table_offset = DMP_TABLES_START + (u64)stream->index * DMP_TABLE_BYTES;
	args->out_unit = stream->pool.settings.unit;
	args->out_large = dmp_hints_large(hints);
	args->out_shift = dmp_stream_shift(stream);
	args->out_middle = hints->start + (hints->end - hints->start) / 2;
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
		if (err)
			range->length = 0;
	}
	err = args->length ? make_room(ctx, args->length, &place) : 0;
	/* That may have unlocked the stream. */
	if (err || !may_lend(stream, args) || stream->pool.settings.unit != ctx->fit.align)
		return err ?: -ENOSPC;
	for (range = args->ranges; range < end && ctx->missed; range++)
		borrow(stream, range->address, range->address + range->length);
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
