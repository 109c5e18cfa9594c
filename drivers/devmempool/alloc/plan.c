// SPDX-License-Identifier: GPL-2.0
/*
 * Planning a whole request on a copy of the holes that matter to it, with no lock held.
 *
 * The same search answers three questions: where the blocks go now, where they could go soon,
 * and whether they would fit were all work complete. So a reason for failure always agrees with
 * what a later attempt finds.
 */
#include <linux/math64.h>
#include <linux/sched/signal.h>

#include "alloc/alloc.h"

/* The most holes that are priced for each block of a batch. */
#define PRICED_HOLES	256
/* The most places that are priced for any block, beside the ends of holes. */
#define PRICED_INNER	64

/**
 * struct planner - a plan that is being made
 * @ctx: the request
 * @holes: the holes, less what has been planned
 * @later: pending memory counts as idle
 * @room: the bytes of whole pages that the limits still allow
 * @bytes: what the stream's limit still allows
 * @rest: the most that the blocks after this one could cost
 */
struct planner {
	struct dmp_alloc_ctx *ctx;
	struct dmp_holes *holes;
	bool later;
	s64 room;
	s64 bytes;
	u64 rest;
};

/* Whether a limit leaves no room for @bytes, even with all that the client pays for anyway. */
static bool is_short(const struct dmp_outlook *outlook, const struct dmp_quota *quota, u64 bytes)
{
	return quota->bound && (quota->room < 0 || quota->room + outlook->slack < bytes);
}

static void find_room(struct planner *planner)
{
	struct dmp_alloc_ctx *ctx = planner->ctx;
	bool later = planner->later;
	enum dmp_basis basis = later ? DMP_IN_USE_LATER : DMP_IN_USE;
	const struct dmp_survey *survey = &ctx->shortage->survey;
	struct dmp_outlook *outlook = &ctx->shortage->outlook;
	struct dmp_quota own = { .bound = DEVMEMPOOL_BOUND_STREAM };
	const struct dmp_pool *pool = &ctx->stream->pool;
	struct dmp_region *region = ctx->client->region;
	struct dmp_l1 *l1 = &ctx->client->l1;
	s64 pages = DMP_ANY_ROOM;

	*outlook = (struct dmp_outlook){ .bytes = survey->bytes };
	outlook->limit = (struct dmp_quota){ .limit = U64_MAX, .room = DMP_ANY_ROOM };
	outlook->share = outlook->limit;
	if (!dmp_stream_is_apart(ctx->stream)) {
		dmp_region_lock(region);
		outlook->limit = dmp_payer_limit(&l1->payer, basis);
		outlook->share = dmp_payer_share(&region->accounts, &l1->payer, basis);
		outlook->slack = dmp_room(dmp_l1_fragments(l1) + survey->own.count.bytes,
					  later ? l1->share.due : 0);
		dmp_region_unlock(region);
		pages = min(outlook->limit.room, outlook->share.room);
	} else if (!dmp_stream_is_fixed(ctx->stream)) {
		own.used = dmp_peek(dmp_l1_mappable(l1));
		outlook->limit = (struct dmp_quota){
			DEVMEMPOOL_BOUND_CLIENT, own.used, own.used, survey->bytes,
		};
	}
	own.used = dmp_peek(pool->held.now);
	own.limit = dmp_stream_is_fixed(ctx->stream) ? own.used : dmp_peek(pool->settings.limit);
	own.room = dmp_signed_room(own.limit, dmp_room(own.used, survey->own_stream));
	outlook->available = pages < 0 ? 0 : min_t(u64, survey->bytes, pages + outlook->slack);
	outlook->available = min_t(u64, outlook->available, max(own.room, 0LL));
	/* A stream's limit counts bytes, so it gains nothing from the slack. */
	if (own.limit != U64_MAX && own.room <= outlook->limit.room + (s64)outlook->slack &&
	    (own.room < 0 || own.room < ctx->total)) {
		outlook->limit = own;
		outlook->slack = 0;
	}
	planner->room = pages;
	planner->bytes = own.room;
	/* Pending memory gives room under that limit only to a block that lies in it. */
	if (!later && own.limit != U64_MAX && !dmp_stream_is_fixed(ctx->stream))
		planner->bytes -= min(dmp_alloc_reusable(ctx), survey->own_stream);
}

static struct dmp_fit extent_fit(const struct dmp_alloc_ctx *ctx, u64 len)
{
	struct dmp_fit fit = ctx->fit;

	fit.len = len;
	fit.align = max_t(u64, fit.align, PAGE_SIZE);
	return fit;
}

/* Copies enough holes that the request fits in them if it fits at all. */
static void copy_holes(struct planner *planner, bool tight)
{
	struct dmp_alloc_ctx *ctx = planner->ctx;
	struct dmp_holes *holes = planner->holes;
	u64 count = ctx->args.count, enough = ctx->total + count * ctx->granule;
	struct dmp_fit fit = ctx->fit, extent = extent_fit(ctx, ctx->granule);
	const struct dmp_want *want;

	fit.len = 0;
	dmp_for_each_want(want, ctx) {
		if (!want->len || want->len == fit.len)
			continue;
		fit.len = want->len;
		dmp_holes_add_best(holes, &fit);
		/* The longest block and the shortest bound what the others could use. */
		if (want != ctx->wants && want->len != ctx->wants[count - 1].len)
			continue;
		dmp_holes_add_longest(holes, false, &fit, count, U64_MAX);
		dmp_holes_add_longest(holes, true, &fit, tight ? U64_MAX : count, U64_MAX);
	}
	for (int own = 0; ctx->granule && own < 2; own++)
		dmp_holes_add_longest(holes, own, &extent, count * ctx->max_extents, enough);
	dmp_holes_add_edges(holes, fit.len);
	if (ctx->at)
		dmp_holes_at(holes, ctx->at);
}

/* The bytes that @range would add to what the stream holds. */
static s64 growth(const struct planner *planner, struct dmp_range range)
{
	const struct dmp_alloc_ctx *ctx = planner->ctx;

	if (planner->later || !ctx->reuse || planner->bytes > DMP_ANY_ROOM / 2 ||
	    dmp_stream_is_fixed(ctx->stream))
		return dmp_range_len(range);
	return dmp_range_len(range) - dmp_spanset_bytes_in(&ctx->shortage->survey.own, range);
}

/* The bytes of the pages that @range, in @hole, would bring into use. */
static s64 price(const struct planner *planner, const struct dmp_span *hole, struct dmp_range range)
{
	struct dmp_range pages = dmp_range_clip(dmp_pages_within(dmp_span_range(hole)),
						dmp_pages_around(range));
	struct dmp_region *region = planner->holes->region;
	u64 bytes = dmp_range_len(pages);

	if (growth(planner, range) > planner->bytes)
		return S64_MAX;
	/* Pending memory that is reused has been paid for. */
	if (planner->later || !bytes || planner->room > DMP_ANY_ROOM / 2 ||
	    !dmp_spanset_overlaps(&planner->ctx->shortage->survey.own, pages.start, pages.end))
		return bytes;
	return dmp_region_bytes_in(region, &region->map.index, pages);
}

static int reserve(struct planner *planner, struct dmp_want *want, struct dmp_span *hole, u64 start,
		   u64 len)
{
	s64 cost = price(planner, hole, (struct dmp_range){ start, start + len });
	struct dmp_shortage *shortage = planner->ctx->shortage;
	struct dmp_span *range;

	if (cost > planner->room) {
		shortage->outlook.dear = true;
		return -ENOSPC;
	}
	range = dmp_spanset_cut(&planner->holes->spans, hole, start, len);
	if (!range)
		return -ENOMEM;
	planner->room -= cost;
	planner->bytes -= growth(planner, dmp_span_range(range));
	shortage->outlook.cost += cost;
	dmp_spanset_insert(&shortage->plan, range);
	range->owner = want;
	return 0;
}

/**
 * struct choice - the cheapest place for a block so far
 * @fit: the block
 * @hole: the hole that has the place, or NULL
 * @start: the place
 * @cost: its price
 * @inner: how many more places may be priced, beside the ends of holes
 */
struct choice {
	const struct dmp_fit *fit;
	struct dmp_span *hole;
	u64 start;
	s64 cost;
	unsigned int inner;
};

/* Prices a place. Returns whether the choice is now cheap enough, whatever later blocks cost. */
static bool consider(const struct planner *planner, struct choice *choice, struct dmp_span *hole,
		     u64 start)
{
	s64 cost = price(planner, hole, (struct dmp_range){ start, start + choice->fit->len });

	if (cost < choice->cost) {
		choice->cost = cost;
		choice->hole = hole;
		choice->start = start;
	}
	return !choice->cost || choice->cost <= planner->room - (s64)planner->rest;
}

/* Likewise for a hole: its ends, and where pending memory starts in it, since that is paid for. */
static bool consider_hole(const struct planner *planner, struct choice *choice, struct dmp_span *hole)
{
	const struct dmp_spanset *own = &planner->ctx->shortage->survey.own;
	struct dmp_range range = dmp_span_range(hole);
	const struct dmp_fit *fit = choice->fit;
	u64 last = dmp_place_lowest(range.start, fit), highest = dmp_place_highest(range.end, fit);

	if (consider(planner, choice, hole, dmp_place_within(range, fit)) ||
	    consider(planner, choice, hole, last) || consider(planner, choice, hole, highest))
		return true;
	if (planner->later || !planner->ctx->reuse)
		return false;
	for (const struct dmp_span *paid = dmp_spanset_from(own, range.start);
	     paid && paid->start < range.end && !fatal_signal_pending(current);
	     paid = dmp_spanset_from(own, max(dmp_span_end(paid), last))) {
		/* Limits count its first page, or only its bytes; and the block may have to be aligned. */
		u64 from[] = { round_down(paid->start, max_t(u64, fit->align, PAGE_SIZE)), paid->start };

		for (int i = 0; i < ARRAY_SIZE(from); i++) {
			u64 start = dmp_place_lowest(from[i], fit);

			if (start >= highest || !choice->inner)
				return false;
			if (start <= last)
				continue;
			last = start;
			choice->inner--;
			if (consider(planner, choice, hole, start))
				return true;
		}
		cond_resched();
	}
	return false;
}

/* Plans the best fit; or if that may leave too little room under the limits, the cheapest. */
static int plan_span(struct planner *planner, struct dmp_want *want, const struct dmp_fit *fit)
{
	unsigned int left = planner->ctx->args.count > 1 ? PRICED_HOLES : UINT_MAX;
	struct choice choice = { fit, .cost = S64_MAX, .inner = PRICED_INNER };
	const struct dmp_layers *layers = &planner->holes->layers;

	for (struct dmp_span *hole = dmp_layers_at_least(layers, fit->len); hole && left;
	     hole = dmp_layers_next(layers, hole)) {
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
		if (!dmp_fits(dmp_span_range(hole), fit))
			continue;
		if (consider_hole(planner, &choice, hole))
			break;
		left--;
	}
	return choice.hole ? reserve(planner, want, choice.hole, choice.start, fit->len) : -ENOSPC;
}

/* The longest holes give the fewest extents; the best fit for what remains spares the next one. */
static int plan_extents(struct planner *planner, struct dmp_want *want)
{
	const struct dmp_alloc_ctx *ctx = planner->ctx;
	u64 granule = ctx->granule, len = DIV64_U64_ROUND_UP(want->len, granule) * granule;
	struct dmp_fit rest = extent_fit(ctx, len);
	struct dmp_range at = {};
	struct dmp_span *hole;
	int err = 0;

	while (!err && want->nr_extents < ctx->max_extents &&
	       (hole = dmp_layers_before(&planner->holes->layers, at)) && hole->len >= granule) {
		u64 start = round_up(hole->start, rest.align), end;

		at = dmp_span_range(hole);
		end = min_not_zero(at.end, rest.end);
		if (rest.boundary)
			end = min(end, round_up(start + 1, rest.boundary));
		len = div64_u64(dmp_room(end, start), granule) * granule;
		want->nr_extents += !!len;
		if (len >= rest.len)
			return plan_span(planner, want, &rest);
		if (len)
			err = reserve(planner, want, hole, start, len);
		rest.len -= len;
		cond_resched();
	}
	return err ?: -ENOSPC;
}

static int plan_want(struct planner *planner, struct dmp_want *want)
{
	const struct dmp_alloc_ctx *ctx = planner->ctx;
	struct dmp_fit fit = ctx->fit;
	struct dmp_span *hole;
	int err;

	hole = dmp_spanset_covering(&planner->holes->spans, ctx->at, ctx->at + want->len);
	if (ctx->at && hole && ctx->at + want->len <= (fit.end ?: U64_MAX))
		return reserve(planner, want, hole, ctx->at, want->len);
	if (!ctx->max_extents)
		return -ENOSPC;
	fit.len = want->len;
	err = plan_span(planner, want, &fit);
	return err == -ENOSPC && ctx->granule ? plan_extents(planner, want) : err;
}

/* The most that a block's pages could cost. */
static u64 dearest(const struct dmp_want *want)
{
	return want->len ? round_up(want->len, PAGE_SIZE) + PAGE_SIZE : 0;
}

static void find_largest(struct dmp_alloc_ctx *ctx, s64 room, s64 bytes)
{
	const struct dmp_span *hole = dmp_layers_largest(&ctx->shortage->survey.holes.layers);
	struct dmp_outlook *outlook = &ctx->shortage->outlook;
	u64 unit = dmp_peek(ctx->stream->pool.settings.unit), start, len;

	if (!hole || room < 0 || bytes < 0)
		return;
	start = round_up(hole->start, unit);
	len = min_t(u64, dmp_room(dmp_span_end(hole), start),
		    room + dmp_room(round_up(hole->start, PAGE_SIZE), start));
	outlook->largest = round_down(min3(len, outlook->available, (u64)bytes), unit);
}

/**
 * dmp_plan() - choose the ranges for all blocks of a request, the longest block first
 * @ctx: the request; its shortage takes the plan and the outlook
 * @sources: enum dmp_sources. With DMP_PENDING, the capture is not avoided
 *
 * Return: 0; -ENOSPC if nothing would serve, and then the survey has its holes whole again;
 * -ENOMEM or -EINTR.
 */
int dmp_plan(struct dmp_alloc_ctx *ctx, unsigned int sources)
{
	struct dmp_shortage *shortage = ctx->shortage;
	struct planner planner = { ctx, &shortage->survey.holes, sources & DMP_PENDING };
	struct dmp_spanset *holes = &planner.holes->spans;
	struct dmp_want *want;
	struct dmp_span *range;
	int err;

	if (planner.later)
		ctx->fit.avoid = (struct dmp_range){};
	dmp_spanset_empty(&shortage->plan);
	err = dmp_survey_take(&shortage->survey, shortage->scope,
			      sources | (ctx->reuse ? DMP_REUSABLE : 0));
	if (err)
		return err;
	find_room(&planner);
	dmp_for_each_want(want, ctx) {
		want->nr_extents = 0;
		planner.rest += dearest(want);
	}
	if (shortage->outlook.available < ctx->total) {
		err = -ENOSPC;
		for (int own = 0; own < 2; own++)
			dmp_holes_add_longest(planner.holes, own, &ctx->fit, 0, 0);
		dmp_holes_add_edges(planner.holes, U64_MAX);
	} else {
		copy_holes(&planner, planner.room < (s64)planner.rest);
	}
	err = planner.holes->err ?:
	      dmp_spanset_remove_range(holes, ctx->fit.avoid.start, ctx->fit.avoid.end) ?: err;
	find_largest(ctx, planner.room, planner.bytes);
	dmp_for_each_want(want, ctx) {
		planner.rest -= dearest(want);
		if (!err && want->len)
			err = plan_want(&planner, want);
	}
	while (err && (range = dmp_spanset_first(&shortage->plan))) {
		dmp_spanset_remove(&shortage->plan, range);
		dmp_spanset_add(holes, range);
	}
	return err;
}

/* Corrects the reason of a request that the region had room to grow for. */
static void explain_growth(struct dmp_alloc_ctx *ctx)
{
	const struct dmp_region *region = ctx->client->region;
	struct dmp_shortage *shortage = ctx->shortage;

	if (region->memory.paging && !ctx->granule && ctx->longest > region->memory.largest_segment)
		shortage->growth = -EADDRNOTAVAIL;
	if (shortage->growth != -ENOMEM && shortage->growth != -EADDRNOTAVAIL)
		return;
	shortage->why.reason = shortage->outlook.bytes < ctx->total ? ENOSPC : ENOBUFS;
	shortage->why.quota = (struct dmp_quota){
		shortage->growth == -ENOMEM ? DEVMEMPOOL_BOUND_HOST : DEVMEMPOOL_BOUND_IOMMU,
		region->memory.capacity, dmp_peek(region->map.present),
	};
}

/* Whether idle pages serve the request wherever they lie. */
static bool is_paged(const struct dmp_alloc_ctx *ctx)
{
	return ctx->client->region->memory.paging && dmp_alloc_reaches_all(ctx) && ctx->max_extents &&
	       !dmp_stream_is_apart(ctx->stream) && ctx->shortage->growth != -EADDRNOTAVAIL;
}

/* The bytes beyond the idle ones that the host and the limits may allow the request. */
static u64 growable(const struct dmp_alloc_ctx *ctx)
{
	const struct dmp_outlook *outlook = &ctx->shortage->outlook;

	if (ctx->shortage->growth == -ENOMEM ||
	    min(outlook->limit.room, outlook->share.room) < (s64)ctx->total)
		return 0;
	return dmp_region_absent(ctx->client->region);
}

/**
 * dmp_plan_explain() - find why a request cannot be had
 * @ctx: the request, for which dmp_plan() has just been called
 * @never_fits: no amount of waiting would help
 *
 * Return: 0, -ENOMEM or -EINTR.
 */
int dmp_plan_explain(struct dmp_alloc_ctx *ctx, bool never_fits)
{
	struct dmp_shortage *shortage = ctx->shortage;
	const struct dmp_outlook *outlook = &shortage->outlook;
	/* Other clients were left alone, so nothing is known of their memory. */
	bool unseen = !dmp_alloc_reaches_all(ctx) && !dmp_stream_is_apart(ctx->stream), fits, dear;
	struct dmp_region *region = ctx->client->region;
	struct dmp_fail_reason *why = &shortage->why;
	u64 need = ctx->total, bytes = outlook->bytes;
	int err;

	*why = (struct dmp_fail_reason){
		.kind = ctx->args.kind, .available = outlook->available, .largest = outlook->largest,
	};
	if (is_paged(ctx) && outlook->available < need)
		why->largest = max(why->largest,
				   round_down(dmp_room(why->available, outlook->slack), PAGE_SIZE));
	if (is_short(outlook, &outlook->limit, need))
		why->quota = outlook->limit;
	err = dmp_plan(ctx, DMP_PENDING | DMP_CACHED);
	if (err && err != -ENOSPC)
		return err;
	why->available_later = outlook->available;
	why->largest_later = outlook->largest;
	fits = !err || (shortage->survey.incomplete && outlook->bytes > bytes &&
			outlook->available >= need);
	/* Pending memory counts among the bytes of a request that may reuse it, but cannot move. */
	if (is_paged(ctx) && outlook->bytes + dmp_alloc_reusable(ctx) > bytes)
		fits |= outlook->available + growable(ctx) >= need;
	/* Limits count whole pages, so one can be met although the bytes would fit under it. */
	dear = outlook->dear || (unseen && !never_fits && outlook->limit.room < (s64)need);

	if (fits && !never_fits) {
		why->reason = EAGAIN;
	} else if (is_short(outlook, &outlook->limit, need) ||
		   (dear && outlook->limit.room <= outlook->share.room)) {
		why->quota = outlook->limit;
		why->reason = EDQUOT;
	} else if (unseen && !never_fits) {
		why->reason = EAGAIN;
	} else if (outlook->bytes + dmp_region_absent(region) < need) {
		why->reason = ENOSPC;
	} else if ((is_short(outlook, &outlook->share, need) && !unseen) || dear) {
		why->quota = outlook->share;
		why->reason = ENOSPC;
	} else {
		why->reason = ENOBUFS;
		explain_growth(ctx);
	}
	return 0;
}
