// SPDX-License-Identifier: GPL-2.0
/*
 * Waiting for memory by capturing a range, and keeping out of others' captures.
 *
 * A request goes elsewhere while anything else fits. If nothing does, it uses the
 * captured range all the same, unless that is firm: all of it is idle, or pending
 * on streams that are moving. Live blocks are never waited out in that way, since
 * refusing their owner might keep them live for ever.
 */
#include "alloc/alloc.h"

/* Some gains wake nobody, and a capture may be stuck; so a waiter also looks again by itself. */
#define FIRST_LOOK_NS	(100 * NSEC_PER_MSEC)
#define LAST_LOOK_NS	NSEC_PER_SEC

/* Keeps the request out of the ranges that earlier waiters have captured. */
void dmp_capture_avoid(struct dmp_alloc_ctx *ctx)
{
	struct dmp_waiters *waiters = &ctx->client->region->waiters;
	const struct dmp_avoid *avoid;

	ctx->fit.avoid = NULL;
	if (likely(!READ_ONCE(waiters->captured.count)) || dmp_stream_is_apart(ctx->stream))
		return;
	dmp_waiters_captures(waiters, ctx->reclaim ? &ctx->reclaim->waiter : NULL,
			     dmp_peek(ctx->stream->pending.own_bytes), &ctx->firm, &ctx->captured);
	avoid = dmp_peek(dmp_stream_is_exempt(ctx->stream)) ? &ctx->firm : &ctx->captured;
	ctx->fit.avoid = avoid->count ? avoid : NULL;
}

/* Looks up the holes that there will be once the streams that are moving have completed. */
static int find_soon(struct dmp_alloc_ctx *ctx, const struct dmp_fit *fit, u64 granule)
{
	return dmp_holes_find(&ctx->reclaim->holes, &(struct dmp_hole_query){
		.stream = ctx->stream,
		.viewer = ctx->client,
		.pages = &ctx->client->region->index,
		.sources = DMP_MOVING,
		.fit = *fit,
		.granule = granule,
		.max_extents = max(ctx->max_extents, 1U),
		.stitched = ctx->stitch,
	});
}

static bool is_one_hole(struct dmp_holes *holes, const struct dmp_range *range)
{
	const struct dmp_span *hole = dmp_holes_at(holes, range->start);

	return hole && range->end <= dmp_span_end(hole);
}

static bool is_listed(const struct dmp_avoid *avoid, const struct dmp_range *range)
{
	unsigned int i;

	for (i = 0; i < avoid->count; i++)
		if (avoid->at[i].start == range->start && avoid->at[i].end == range->end)
			return true;
	return false;
}

/* Lets a request that fits nowhere else into the captures that are not firm, or gives -ENOSPC. */
int dmp_capture_intrude(struct dmp_alloc_ctx *ctx)
{
	bool opened = false;
	unsigned int i;
	int err;

	if (ctx->fit.avoid != &ctx->captured)
		return -ENOSPC;
	/* A client at its limit looks at no other, so for it only a capture that is ready is firm. */
	err = ctx->scope ? 0 : find_soon(ctx, &(struct dmp_fit){}, 0);
	for (i = 0; !err && i < ctx->captured.count; i++) {
		const struct dmp_range *range = &ctx->captured.at[i];

		if (is_listed(&ctx->firm, range))
			continue;
		if (!ctx->scope && is_one_hole(&ctx->reclaim->holes, range))
			ctx->firm.at[ctx->firm.count++] = *range;
		else
			opened = true;
	}
	ctx->fit.avoid = ctx->firm.count ? &ctx->firm : NULL;
	return err ?: (opened ? 0 : -ENOSPC);
}

/* Captures the range that the request is about to reclaim, after others have beaten it to one. */
void dmp_capture_plan(struct dmp_alloc_ctx *ctx)
{
	const struct dmp_span *range = dmp_spanset_first(&ctx->reclaim->plan);
	struct dmp_waiter *waiter = &ctx->reclaim->waiter;

	if (ctx->scope || ctx->reclaim->plan.count.spans != 1)
		return;
	dmp_waiter_update(&ctx->client->region->waiters, waiter, &(struct dmp_waiter){
		.bound = waiter->bound,
		.need = waiter->need,
		.capture = { range->start, dmp_span_end(range) },
		.ready = true,
	});
}

/* The idle run at @address, or else the next one; empty if there is none. */
static struct dmp_range idle_from(struct dmp_region *region, u64 address)
{
	struct dmp_range run = { DMP_ADDRESS_END, DMP_ADDRESS_END };
	const struct dmp_span *span;

	dmp_region_lock(region);
	span = dmp_spanset_from(&region->index, address);
	if (span)
		run = (struct dmp_range){ span->start, dmp_span_end(span) };
	dmp_region_unlock(region);
	return run;
}

/* The idle bytes of the run at @address that lie in [start, end). */
static u64 idle_within(struct dmp_region *region, u64 address, u64 start, u64 end)
{
	struct dmp_range run = idle_from(region, address);

	return run.start > address ? 0 : dmp_room(min(run.end, end), max(run.start, start));
}

/* Takes the end of @hole that leaves others more room meanwhile. */
static u64 choose_end(struct dmp_region *region, const struct dmp_span *hole,
		      const struct dmp_fit *fit)
{
	u64 end = dmp_span_end(hole), low = dmp_place_lowest(hole->start, fit);
	u64 high = dmp_place_highest(end, fit);

	return idle_within(region, hole->start, hole->start, high) >
	       idle_within(region, end - 1, low + fit->len, end) ? high : low;
}

/* The first place for @fit from @start up, going round; it may begin as early as @least. */
static struct dmp_range next_place(const struct dmp_memory *memory, const struct dmp_fit *fit,
				   u64 start, u64 least)
{
	struct devmempool_extent segment;
	struct dmp_range first = {}, next = {};

	dmp_for_each_segment(&segment, memory) {
		u64 end = segment.address + segment.length, at;

		if (!dmp_fits(segment.address, end, fit))
			continue;
		at = dmp_place_lowest(segment.address, fit);
		if (!first.end || at < first.start)
			first = (struct dmp_range){ at, at + fit->len };
		if (end <= start || !dmp_fits(max(segment.address, least), end, fit))
			continue;
		at = min(dmp_place_lowest(max(segment.address, start), fit),
			 dmp_place_highest(end, fit));
		if (!next.end || at < next.start)
			next = (struct dmp_range){ at, at + fit->len };
	}
	return next.end ? next : first;
}

/*
 * Chooses a range that live blocks are in. Nothing says how long those will last, so it
 * starts at the largest hole, and moves past a block that has outlasted a whole sleep.
 */
static struct dmp_range choose_live(struct dmp_alloc_ctx *ctx, const struct dmp_fit *fit,
				    struct dmp_range capture, u64 largest_hole)
{
	struct dmp_region *region = ctx->client->region;
	struct dmp_reclaim *reclaim = ctx->reclaim;
	struct dmp_range idle;
	u64 blocker = reclaim->blocker;

	if (capture.end - capture.start != fit->len) {
		capture = next_place(&region->memory, fit, largest_hole, 0);
	} else if (reclaim->timed_out && blocker < capture.end) {
		idle = idle_from(region, capture.start);
		if (blocker == (idle.start <= capture.start ? idle.end : capture.start))
			capture = next_place(&region->memory, fit,
					     min(idle_from(region, blocker).start,
						 blocker + fit->len),
					     blocker + 1);
	}
	idle = idle_from(region, capture.start);
	reclaim->blocker = idle.start <= capture.start ? idle.end : capture.start;
	return capture;
}

/* Extents may lie anywhere, so all between them is captured, firmly only against busy streams. */
static int choose_extents(struct dmp_alloc_ctx *ctx, struct dmp_waiter *model)
{
	struct dmp_reclaim *reclaim = ctx->reclaim;
	const struct dmp_span *range;
	int err;

	err = find_soon(ctx, &ctx->fit, ctx->granule) ?:
	      dmp_holes_plan(&reclaim->holes, &reclaim->plan);
	if (err || reclaim->holes.bytes < ctx->total)
		return err == -ENOSPC ? 0 : err;
	model->capture.start = dmp_spanset_first(&reclaim->plan)->start;
	dmp_spanset_for_each(range, &reclaim->plan)
		model->capture.end = dmp_span_end(range);
	model->spread = true;
	return 0;
}

static int choose_capture(struct dmp_alloc_ctx *ctx, struct dmp_waiter *model)
{
	struct dmp_reclaim *reclaim = ctx->reclaim;
	const struct dmp_span *hole = dmp_layers_largest(&reclaim->holes.layers);
	struct dmp_range capture = dmp_peek(reclaim->waiter.capture);
	u64 largest_hole = hole ? hole->start : 0;
	struct dmp_fit fit = model->fit;
	int err;

	if (fit.len && reclaim->why.reason == EAGAIN) {
		dmp_capture_avoid(ctx);
		fit.avoid = ctx->fit.avoid;
		err = find_soon(ctx, &fit, 0);
		if (err)
			return err;
		if (capture.end - capture.start == fit.len &&
		    is_one_hole(&reclaim->holes, &capture)) {
			model->capture = capture;
			return 0;
		}
		hole = dmp_place_any(&reclaim->holes.spans, &fit);
		if (hole) {
			model->capture.start = choose_end(ctx->client->region, hole, &fit);
			model->capture.end = model->capture.start + fit.len;
			return 0;
		}
	}
	err = ctx->granule && reclaim->why.reason == EAGAIN ? choose_extents(ctx, model) : 0;
	if (!err && !model->spread && fit.len)
		model->capture = choose_live(ctx, &fit, capture, largest_hole);
	return err;
}

/* Says what the index must have before the request is worth trying again. */
static void describe_need(const struct dmp_alloc_ctx *ctx, struct dmp_waiter *model)
{
	u64 reusable = ctx->reuse ? dmp_peek(ctx->stream->pending.spans.count.bytes) : 0;
	u64 fragments = dmp_peek(dmp_l1_fragments(&ctx->client->l1));
	u64 len = ctx->total, gaps = 0;

	/* The blocks of a batch are each aligned, which may leave gaps. */
	if (ctx->fit.align > ctx->step &&
	    check_mul_overflow(ctx->fit.align - ctx->step, (u64)ctx->args.count - 1, &gaps))
		gaps = U64_MAX;
	len = round_up(len + min(gaps, ctx->client->region->memory.size), PAGE_SIZE);
	model->total = ctx->total;
	model->min_bytes = dmp_room(ctx->total, reusable + fragments);
	model->min_span = dmp_room(ctx->granule ?: ctx->longest,
				   reusable + min_t(u64, fragments, 2 * PAGE_SIZE));
	if (model->bound || !ctx->max_extents || len > ctx->client->region->memory.largest_segment)
		return;
	model->fit = (struct dmp_fit){
		.len = len,
		.align = max_t(u64, ctx->fit.align, PAGE_SIZE),
		.batch = len,
		.hints = ctx->fit.hints,
		.boundary = len <= ctx->fit.boundary ? ctx->fit.boundary : 0,
		.end = ctx->fit.end,
	};
}

/**
 * dmp_capture_wait() - wait until a request that has failed is worth trying again
 * @ctx: the request, with the reason
 *
 * The first time it only joins the queue and arms the streams, and the attempt
 * that follows finds whatever was freed before that.
 *
 * Return: 0, -ENOMEM, -EINTR or -ENODEV.
 */
int dmp_capture_wait(struct dmp_alloc_ctx *ctx)
{
	struct dmp_region *region = ctx->client->region;
	struct dmp_reclaim *reclaim = ctx->reclaim;
	struct dmp_waiter *waiter = &reclaim->waiter;
	struct dmp_waiter model = { .sleeps = true, .bound = ctx->scope };
	bool armed, moved;
	int err;

	if (!ctx->scope && (ctx->met || reclaim->why.quota.bound))
		model.bound = DEVMEMPOOL_BOUND_GUARANTEES;
	describe_need(ctx, &model);
	err = model.bound ? 0 : choose_capture(ctx, &model);
	if (err)
		return err;
	armed = waiter->sleeps && waiter->bound == model.bound;
	moved = reclaim->timed_out && model.capture.start != dmp_peek(waiter->capture.start);
	dmp_waiter_update(&region->waiters, waiter, &model);
	/* The new range may have been lent since the last drain, so then it tries again at once. */
	if (armed && !moved) {
		reclaim->look_ns = reclaim->look_ns ?: FIRST_LOOK_NS;
		err = dmp_waiter_sleep(&region->waiters, waiter,
				       dmp_deadline_left(ctx->deadline, reclaim->look_ns));
	} else if (!armed) {
		dmp_arm(ctx->stream, model.bound);
	}
	reclaim->timed_out = err == -ETIMEDOUT;
	if (reclaim->timed_out)
		reclaim->look_ns = min_t(u64, 2 * reclaim->look_ns, LAST_LOOK_NS);
	if (err == -EINTR)
		return err;
	return dmp_region_gone(region) ? -ENODEV : 0;
}

/* Leaves the queue, if the request is in it, and lets the next waiter have what was captured. */
void dmp_capture_end(struct dmp_alloc_ctx *ctx)
{
	struct dmp_waiter *waiter = &ctx->reclaim->waiter;
	struct dmp_region *region = ctx->client->region;

	if (!waiter->task)
		return;
	dmp_waiter_leave(&region->waiters, waiter);
	if (dmp_stream_is_apart(ctx->stream))
		return;
	if (dmp_waiters_any(&region->waiters))
		dmp_l1_sync(&ctx->client->l1, false, 1);
	if (waiter->sleeps && (dmp_bound_is_shared(waiter->bound) ||
			       waiter->bound == DEVMEMPOOL_BOUND_UID))
		dmp_disarm(region);
}
