// SPDX-License-Identifier: GPL-2.0
/*
 * Waiting for memory by capturing a range, and keeping out of others' captures.
 *
 * A request goes elsewhere while anything else fits. If nothing does, it uses the
 * captured range all the same, unless that is firm: all of it is idle, or pending
 * on streams that are moving. Live blocks are never waited out in that way, since
 * refusing their owner might keep them live for ever.
 */
#include <linux/sched/signal.h>

#include "alloc/alloc.h"

/* Some gains wake nobody, and a capture may be stuck; so a waiter also looks again by itself. */
#define FIRST_LOOK_NS	(100 * NSEC_PER_MSEC)
#define LAST_LOOK_NS	NSEC_PER_SEC
/* It arms streams again at once this often; then after a time that doubles from a millisecond. */
#define EAGER_POKES	3

static bool is_one_hole(struct dmp_holes *holes, struct dmp_range range)
{
	const struct dmp_span *hole = dmp_holes_at(holes, range.start);

	return hole && range.end <= dmp_span_end(hole);
}

static bool is_guaranteed(const struct dmp_alloc_ctx *ctx)
{
	struct dmp_l1 *l1 = &ctx->client->l1;
	bool guaranteed;
	s64 room;

	dmp_region_lock(l1->region);
	room = dmp_payer_guaranteed(&l1->payer, DMP_IN_USE);
	guaranteed = room >= 0 && round_down(room, PAGE_SIZE) + dmp_l1_fragments(l1) +
				  dmp_alloc_reusable(ctx) >= ctx->total;
	dmp_region_unlock(l1->region);
	return guaranteed;
}

/* Lets a request that fits nowhere else into the captured range, or gives -ENOSPC. */
int dmp_capture_intrude(struct dmp_alloc_ctx *ctx)
{
	struct dmp_capture capture = dmp_peek(ctx->client->region->waiters.capture);
	struct dmp_shortage *shortage = ctx->shortage;
	int err;

	if (capture.waiter && capture.waiter != &shortage->waiter && !is_guaranteed(ctx)) {
		if (capture.grade == DMP_CAPTURED_READY ||
		    (capture.grade == DMP_CAPTURED_SPREAD && dmp_peek(ctx->stream->pending.own_bytes)))
			return -ENOSPC;
		/* A client at its limit looks at no other, so it cannot tell what lies there. */
		if (dmp_alloc_reaches_all(ctx)) {
			err = dmp_survey_take(&shortage->survey, shortage->scope, DMP_MOVING);
			if (err || is_one_hole(&shortage->survey.holes, capture.range))
				return err ?: -ENOSPC;
		}
	}
	ctx->fit.avoid = (struct dmp_range){};
	return 0;
}

/* The idle run at @address, or else the next one; empty if there is none. */
static struct dmp_range idle_from(struct dmp_region *region, u64 address)
{
	struct dmp_range run = { DMP_ADDRESS_END, DMP_ADDRESS_END };
	const struct dmp_span *span;

	dmp_region_lock(region);
	span = dmp_spanset_from(&region->map.index, address);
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

		if (!dmp_fits((struct dmp_range){ segment.address, end }, fit))
			continue;
		at = dmp_place_lowest(segment.address, fit);
		if (!first.end || at < first.start)
			first = (struct dmp_range){ at, at + fit->len };
		if (end <= start ||
		    !dmp_fits((struct dmp_range){ max(segment.address, least), end }, fit))
			continue;
		at = min(dmp_place_lowest(max(segment.address, start), fit),
			 dmp_place_highest(end, fit));
		if (!next.end || at < next.start)
			next = (struct dmp_range){ at, at + fit->len };
	}
	return next.end ? next : first;
}

static u64 first_busy(struct dmp_region *region, u64 address)
{
	struct dmp_range idle = idle_from(region, address);

	return idle.start <= address ? idle.end : address;
}

/*
 * Chooses a range that live blocks are in. Nothing says how long those will last, so it starts
 * at @start, and moves past a block that was in the way at the last look and still is at this one.
 */
static struct dmp_range choose_live(struct dmp_alloc_ctx *ctx, const struct dmp_fit *fit,
				    struct dmp_range range, u64 start, bool looks)
{
	struct dmp_region *region = ctx->client->region;
	u64 blocker = ctx->shortage->blocker;

	if (dmp_range_len(range) != fit->len)
		range = next_place(&region->memory, fit, start, 0);
	else if (!looks)
		return range;
	else if (blocker < range.end && blocker == first_busy(region, range.start))
		range = next_place(&region->memory, fit,
				   min(idle_from(region, blocker).start, blocker + fit->len),
				   blocker + 1);
	ctx->shortage->blocker = first_busy(region, range.start);
	return range;
}

/* Chooses a range that will be idle once the streams that are moving have completed. */
static int choose_soon(struct dmp_alloc_ctx *ctx, const struct dmp_fit *fit,
		       struct dmp_capture *capture)
{
	struct dmp_shortage *shortage = ctx->shortage;
	struct dmp_holes *holes = &shortage->survey.holes;
	const struct dmp_span *span;
	struct dmp_range hole;
	int err = dmp_survey_take(&shortage->survey, shortage->scope, DMP_MOVING);

	if (err)
		return err;
	capture->grade = DMP_CAPTURED_SOON;
	if (fit->len && dmp_range_len(capture->range) == fit->len &&
	    is_one_hole(holes, capture->range))
		return 0;
	if (fit->len)
		dmp_holes_add_best(holes, fit);
	span = fit->len ? dmp_place_find(&holes->spans, fit, DMP_NO_MIDDLE, &hole) : NULL;
	if (span) {
		capture->range.start = choose_end(ctx->client->region, span, fit);
		capture->range.end = capture->range.start + fit->len;
		return holes->err;
	}
	/* Pieces may lie anywhere, so all between them is captured, firmly only against busy streams. */
	err = ctx->granule || ctx->args.count > 1 ? dmp_plan(ctx, DMP_MOVING) : -ENOSPC;
	if (err)
		return err;
	capture->grade = DMP_CAPTURED_SPREAD;
	capture->range.start = dmp_spanset_first(&shortage->plan)->start;
	dmp_spanset_for_each(span, &shortage->plan)
		capture->range.end = dmp_span_end(span);
	return 0;
}

/* Changes @capture, which is the waiter's own or nothing, to what it would capture now. */
static int choose_capture(struct dmp_alloc_ctx *ctx, const struct dmp_fit *fit,
			  struct dmp_capture *capture, bool looks)
{
	struct dmp_shortage *shortage = ctx->shortage;
	const struct dmp_span *hole = dmp_layers_largest(&shortage->survey.holes.layers);
	const struct dmp_span *planned = dmp_spanset_first(&shortage->plan);
	u64 start = planned ? planned->start : hole ? hole->start : 0;
	int err = shortage->why.reason == EAGAIN ? choose_soon(ctx, fit, capture) : -ENOSPC;

	if (err == -ENOSPC) {
		capture->grade = DMP_CAPTURED_LIVE;
		capture->range = fit->len ? choose_live(ctx, fit, capture->range, start, looks) :
					    (struct dmp_range){};
	}
	capture->waiter = capture->range.end ? &shortage->waiter : NULL;
	return err == -ENOSPC ? 0 : err;
}

/* Says what the index must have before the request is worth trying again. */
static void describe_need(const struct dmp_alloc_ctx *ctx, struct dmp_need *need)
{
	const struct dmp_memory *memory = &ctx->client->region->memory;
	const struct dmp_outlook *outlook = &ctx->shortage->outlook;
	u64 fragments = dmp_peek(dmp_l1_fragments(&ctx->client->l1));
	u64 reusable = dmp_alloc_reusable(ctx), len = ctx->total, gaps = 0;

	/* The blocks of a batch are each aligned, which may leave gaps. */
	if (!IS_ALIGNED(ctx->step, ctx->fit.align) &&
	    check_mul_overflow(ctx->fit.align, (u64)ctx->args.count - 1, &gaps))
		gaps = U64_MAX;
	len = round_up(len + min(gaps, memory->size), PAGE_SIZE);
	*need = (struct dmp_need){
		.scope = ctx->shortage->scope,
		.total = ctx->total,
		.min_bytes = dmp_room(ctx->total, reusable + fragments),
		.min_span = dmp_room(ctx->granule ?: ctx->longest,
				     reusable + min_t(u64, fragments, 2 * PAGE_SIZE)),
	};
	if (memory->paging && !dmp_stream_is_apart(ctx->stream))
		need->min_span = 0;
	/* With enough bytes but no span, nobody can tell which bytes would do. */
	if (ctx->shortage->why.reason != EAGAIN)
		need->lacking = dmp_room(ctx->total, ctx->shortage->why.available_later) ?: ctx->total;
	/* A waiter that could not be charged for a range has no claim to one. */
	if (!dmp_alloc_reaches_all(ctx) || !ctx->max_extents || len > memory->largest_segment ||
	    outlook->share.room < (s64)need->min_bytes)
		return;
	need->fit = (struct dmp_fit){
		.len = len,
		.align = max_t(u64, ctx->fit.align, PAGE_SIZE),
		.hints = ctx->fit.hints,
		.boundary = len <= ctx->fit.boundary ? ctx->fit.boundary : 0,
		.end = ctx->fit.end,
	};
}

static int sleep(struct dmp_alloc_ctx *ctx, u64 now)
{
	struct dmp_shortage *shortage = ctx->shortage;
	u64 quiet = dmp_deadline_left(ctx->deadline, dmp_room(shortage->look_at, now)), poked = 0;

	if (shortage->pokes >= EAGER_POKES)
		poked = NSEC_PER_MSEC << min(shortage->pokes - EAGER_POKES, 10U);
	return dmp_waiter_sleep(&shortage->waiter, now + quiet, now + min(quiet, poked));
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
	struct dmp_waiters *waiters = &ctx->client->region->waiters;
	struct dmp_capture had = dmp_peek(waiters->capture), capture = {};
	struct dmp_shortage *shortage = ctx->shortage;
	struct dmp_waiter *waiter = &shortage->waiter;
	bool arms = !waiter->turn || waiter->need.scope != shortage->scope, moved;
	u64 now = ktime_get_ns();
	bool looks = now >= shortage->look_at && !shortage->owes_growth;
	struct dmp_need need;
	int err = 0;

	if (looks) {
		shortage->look_ns = clamp_t(u64, 2 * shortage->look_ns, FIRST_LOOK_NS, LAST_LOOK_NS);
		shortage->look_at = now + shortage->look_ns;
	}
	describe_need(ctx, &need);
	if (had.waiter == waiter)
		capture = had;
	if (need.fit.len || (ctx->granule && dmp_alloc_reaches_all(ctx)))
		err = choose_capture(ctx, &need.fit, &capture, looks);
	else
		capture = (struct dmp_capture){};
	if (err)
		return err;
	moved = looks && had.waiter == waiter && capture.range.start != had.range.start;
	dmp_waiter_update(waiters, waiter, &need, &capture,
			  moved && capture.grade == DMP_CAPTURED_LIVE);
	/* A new range may have been lent since the last drain, so then it tries again at once. */
	arms |= moved || (had.waiter != waiter && READ_ONCE(waiters->capture.waiter) == waiter);
	err = arms ? 0 : sleep(ctx, now);
	/* That also ends the excuses of streams that have entered the capture. */
	if (arms || err == -ETIMEDOUT || READ_ONCE(waiter->poked)) {
		shortage->pokes += !arms && READ_ONCE(waiter->poked);
		WRITE_ONCE(waiter->poked, false);
		dmp_arm(ctx->stream, shortage->scope);
	}
	if (signal_pending(current))
		return -EINTR;
	return dmp_region_gone(ctx->client->region) ? -ENODEV : 0;
}
