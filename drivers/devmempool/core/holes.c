// SPDX-License-Identifier: GPL-2.0
/*
 * Looking holes up. The index has only whole pages that are idle now. A hole is
 * longer than that where it goes on into the asker's own part-pages, or into
 * memory that is pending. So a few spans are looked up, or copied from the streams
 * that have any pending, and each is extended to the whole hole that it lies in.
 */
#include <linux/math64.h>
#include <linux/sched/signal.h>

#include "core/cache.h"
#include "core/index.h"

/* The most spans that are copied under another client's lock, and from all other clients. */
#define MAX_COPIED	1024
#define MAX_FOREIGN	32768
/* The most spans that are tried only to make the figure for the largest hole exact. */
#define MAX_NEAR_TIES	128
/* How many of the longest spans to list, if ranges are left out of them. */
#define AVOIDED_TIES	4

void dmp_holes_init(struct dmp_holes *holes, struct dmp_region *region)
{
	holes->region = region;
	dmp_spanset_init(&holes->own, NULL);
	dmp_spanset_init(&holes->foreign, NULL);
	dmp_spanset_init(&holes->spans, &holes->layers);
}

void dmp_holes_fini(struct dmp_holes *holes)
{
	dmp_spanset_clear(&holes->own);
	dmp_spanset_clear(&holes->foreign);
	dmp_spanset_clear(&holes->spans);
}

static void lock_sets(struct dmp_holes *holes)
{
	if (holes->l1)
		dmp_l1_lock(holes->l1);
	if (holes->query.pages)
		dmp_region_lock(holes->region);
}

static void unlock_sets(struct dmp_holes *holes)
{
	if (holes->query.pages)
		dmp_region_unlock(holes->region);
	if (holes->l1)
		dmp_l1_unlock(holes->l1);
}

/* Lists the hole that @range, which may be empty, lies in. The sets are locked; this unlocks them. */
static void add_and_unlock(struct dmp_holes *holes, struct dmp_range range)
{
	const struct dmp_spanset *pages = holes->query.pages;
	struct dmp_range piece;
	unsigned int turns = 8;

	do {
		if (pages)
			dmp_spanset_extend(pages, &range);
	} while (holes->l1 && dmp_spanset_extend(&holes->l1->pool.idle, &range) && pages &&
		 --turns);
	unlock_sets(holes);
	dmp_for_each_piece(&piece, holes->query.fit.avoid, range.start, range.end)
		holes->err = holes->err ?:
			     dmp_spanset_add_range(&holes->spans, piece.start, piece.end);
	if (fatal_signal_pending(current))
		holes->err = -EINTR;
	cond_resched();
}

static void add(struct dmp_holes *holes, u64 start, u64 end)
{
	lock_sets(holes);
	add_and_unlock(holes, (struct dmp_range){ start, end });
}

/* The hole at @address, or NULL. */
const struct dmp_span *dmp_holes_at(struct dmp_holes *holes, u64 address)
{
	add(holes, address, address);
	return dmp_spanset_at(&holes->spans, address);
}

/* Copies a span of a stream that is locked. Returns whether there is room for more. */
static bool copy_span(struct dmp_holes *holes, const struct dmp_stream *stream,
		      const struct dmp_span *span, unsigned int *room)
{
	struct dmp_range range = { span->start, dmp_span_end(span) };

	if (!*room) {
		holes->incomplete = true;
		return false;
	}
	if (holes->query.stream && stream->client == holes->query.stream->client) {
		holes->err = holes->err ?: dmp_spanset_add_range(&holes->own, range.start,
								 range.end);
		cond_resched();
		return !holes->err;
	}
	/* Its first and last pages count if their owner has the rest of them idle. */
	if (!IS_ALIGNED(range.start | range.end, PAGE_SIZE)) {
		dmp_spanset_extend(&stream->client->l1.pool.idle, &range);
		range.start = max(range.start, round_down(span->start, PAGE_SIZE));
		range.end = min(range.end, round_up(dmp_span_end(span), PAGE_SIZE));
	}
	dmp_spanset_add_range(&holes->foreign, range.start, range.end);
	--*room;
	return true;
}

static u64 copy_set(struct dmp_holes *holes, const struct dmp_stream *stream,
		    const struct dmp_spanset *set, unsigned int *room)
{
	const struct dmp_span *span = dmp_spanset_first(set);

	while (span && copy_span(holes, stream, span, room))
		span = dmp_spanset_next(span);
	return set->count.bytes;
}

static void copy_blocks(struct dmp_holes *holes, const struct dmp_stream *stream,
			const struct rb_root *blocks, unsigned int *room)
{
	unsigned int empty = stream->visited ? MAX_COPIED : UINT_MAX;
	const struct dmp_block *block;
	u32 i;

	dmp_pending_for_each(block, blocks) {
		if (!dmp_block_nr_spans(block) && !empty--)
			return;
		for (i = 0; i < dmp_block_nr_spans(block); i++)
			if (!copy_span(holes, stream, dmp_block_span(block, i), room))
				return;
	}
}

/* Returns the bytes that count, copied or not. */
static u64 copy_sources(struct dmp_holes *holes, const struct dmp_stream *stream,
			unsigned int *room)
{
	const struct dmp_pending *pending = &stream->pending;
	const struct dmp_l1 *l1 = &stream->client->l1;
	unsigned int sources = holes->query.sources;
	bool is_asker = stream == holes->query.stream;
	u64 bytes = 0;

	/* Stream 0 stands for a client in quarantine. */
	if (READ_ONCE(l1->quarantine)) {
		if (stream->index || !(sources & DMP_PENDING) ||
		    l1->quarantine != DEVMEMPOOL_STATE_ASIDE)
			return 0;
		return copy_set(holes, stream, &l1->owned, room);
	}
	if (sources & DMP_CACHED || is_asker)
		bytes += copy_set(holes, stream, &stream->pool.idle, room);
	if (sources & DMP_PENDING) {
		copy_blocks(holes, stream, &pending->shared, room);
		bytes += pending->shared_bytes;
	}
	if (sources & DMP_PENDING ||
	    (sources & DMP_MOVING && dmp_timeline_is_moving(&stream->timeline))) {
		copy_blocks(holes, stream, &pending->own, room);
		bytes += pending->own_bytes;
	} else if (sources & DMP_REUSABLE && is_asker) {
		bytes += copy_set(holes, stream, &pending->spans, room);
	}
	return bytes;
}

/* How many spans another client's stream may have to copy. Needs no lock. */
static unsigned int spans_to_copy(const struct dmp_holes *holes, const struct dmp_stream *stream)
{
	const struct dmp_l1 *l1 = &stream->client->l1;
	u64 spans = 0;

	if (READ_ONCE(l1->quarantine))
		return stream->index ? 0 : min_t(u64, dmp_peek(l1->owned.count.spans), MAX_COPIED);
	if (holes->query.sources & DMP_CACHED)
		spans += dmp_peek(stream->pool.idle.count.spans);
	if (holes->query.sources & (DMP_MOVING | DMP_PENDING))
		spans += dmp_peek(stream->pending.nr_spans);
	return min_t(u64, spans, MAX_COPIED);
}

static void copy_stream(struct dmp_holes *holes, struct dmp_stream *stream)
{
	const struct dmp_stream *asker = holes->query.stream;
	bool own = asker && stream->client == asker->client;
	unsigned int room = own ? UINT_MAX : spans_to_copy(holes, stream);
	bool visitor = stream->client != holes->query.viewer;
	struct dmp_l1 *l1 = &stream->client->l1;
	u64 bytes;

	if (!room || holes->err)
		return;
	if (!own && holes->foreign.count.spans > MAX_FOREIGN)
		room = 0;
	/* The nodes come first, since nothing is allocated under another client's lock. */
	if (!own)
		holes->err = dmp_spanset_reserve(&holes->foreign, room);
	if (holes->err)
		return;
	dmp_stream_visit(stream, visitor);
	if (!own)
		dmp_l1_lock_as(l1, visitor);
	bytes = copy_sources(holes, stream, &room);
	if (!own)
		dmp_l1_unlock(l1);
	dmp_stream_leave(stream);

	holes->bytes += bytes;
	if (asker && dmp_stream_is_kin(asker, stream))
		holes->found.kin += bytes;
	holes->found.client += own ? bytes : 0;
	holes->found.stream += stream == asker ? bytes : 0;
}

static bool is_in_scope(const struct dmp_hole_query *query, const struct dmp_stream *stream)
{
	const struct dmp_stream *asker = query->stream;

	if (stream == asker || dmp_stream_is_fixed(stream))
		return false;
	if (asker && stream->client == asker->client)
		return true;
	if (query->scope == DEVMEMPOOL_BOUND_CLIENT || dmp_client_is_fixed(stream->client))
		return false;
	return query->scope != DEVMEMPOOL_BOUND_UID || dmp_stream_is_kin(asker, stream);
}

static void copy_streams(struct dmp_holes *holes)
{
	const struct dmp_hole_query *query = &holes->query;
	struct dmp_region *region = holes->region;
	struct dmp_stream *stream = NULL;

	if (query->stream)
		copy_stream(holes, query->stream);
	if (query->scope == DEVMEMPOOL_BOUND_STREAM || !(query->sources & ~DMP_REUSABLE))
		return;
	while (!holes->err) {
		bool wanted;

		dmp_region_lock(region);
		stream = dmp_next_unsettled(region, stream);
		wanted = stream && is_in_scope(query, stream) &&
			 kref_get_unless_zero(&stream->client->kref);
		dmp_region_unlock(region);
		if (!stream)
			break;
		if (wanted) {
			copy_stream(holes, stream);
			dmp_client_put(stream->client);
		}
		cond_resched();
	}
}

/* Lists the holes that the streams' memory lies in, and adds up all the bytes that count. */
static void add_sources(struct dmp_holes *holes)
{
	const struct dmp_spanset *pages = holes->query.pages;
	const struct dmp_span *span;
	struct dmp_l1 *l1 = holes->l1;
	u64 whole = 0;

	copy_streams(holes);
	dmp_spanset_for_each(span, &holes->own)
		add(holes, span->start, dmp_span_end(span));
	dmp_spanset_for_each(span, &holes->foreign) {
		u64 start = round_up(span->start, PAGE_SIZE);
		u64 len = dmp_whole_pages(span->start, dmp_span_end(span));

		if (len)
			add(holes, start, start + len);
		whole += len;
	}
	if (!holes->incomplete)
		holes->bytes = holes->found.client + whole;

	lock_sets(holes);
	holes->bytes += pages ? pages->count.bytes : 0;
	if (l1 && pages == &holes->region->index)
		holes->bytes += dmp_l1_fragments(l1);
	else if (l1)
		holes->bytes += dmp_pool_idle(&l1->pool);
	unlock_sets(holes);
}

/* Lists the best fit in @set. Misses none, and lets go of the locks between a few tries. */
static void add_best(struct dmp_holes *holes, const struct dmp_spanset *set,
		     const struct dmp_fit *fit)
{
	u64 len = fit->len, start = 0;
	struct dmp_range hole;
	int err;

	lock_sets(holes);
	err = dmp_place_find(set, fit, &hole) ? 0 : -EAGAIN;
	while (err == -EAGAIN && !fatal_signal_pending(current)) {
		err = dmp_place_search(set, fit, &len, &start, &hole);
		if (err == -EAGAIN) {
			unlock_sets(holes);
			cond_resched();
			lock_sets(holes);
		}
	}
	if (err)
		unlock_sets(holes);
	else
		add_and_unlock(holes, hole);
}

static void add_best_fits(struct dmp_holes *holes, const struct dmp_fit *fit)
{
	if (holes->l1)
		add_best(holes, &holes->l1->pool.idle, fit);
	if (holes->query.pages)
		add_best(holes, holes->query.pages, fit);
}

/* Lists the longest span of @set that comes before @at, and moves @at to it. Returns its length. */
static u64 add_next_longest(struct dmp_holes *holes, const struct dmp_spanset *set,
			    struct dmp_range *at)
{
	const struct dmp_span *span;

	lock_sets(holes);
	span = at->end ? dmp_layers_from(set->layers, at->end - at->start, at->start) : NULL;
	span = span ? dmp_layers_prev(set->layers, span) : dmp_layers_largest(set->layers);
	if (!span || holes->err) {
		unlock_sets(holes);
		return 0;
	}
	*at = (struct dmp_range){ span->start, dmp_span_end(span) };
	add_and_unlock(holes, *at);
	return at->end - at->start;
}

/* Lists the holes at the ends of the asker's own runs of pages. */
static void add_own_edges(struct dmp_holes *holes)
{
	struct dmp_range run = {};

	while (!holes->err) {
		const struct dmp_span *span;

		dmp_l1_lock(holes->l1);
		span = dmp_spanset_from(&holes->l1->owned, run.end);
		if (span)
			run = (struct dmp_range){ span->start, dmp_span_end(span) };
		dmp_l1_unlock(holes->l1);
		if (!span)
			break;
		add(holes, run.start, run.start);
		add(holes, run.end, run.end);
	}
}

/*
 * A span that is less than two pages short may fit, or be the largest, once the asker's
 * part-pages at its ends are added. Those lie at the ends of the asker's runs of pages,
 * so either those spans or those runs are tried, whichever are fewer.
 */
static void add_near_misses(struct dmp_holes *holes)
{
	const struct dmp_spanset *pages = holes->query.pages;
	u64 want = holes->query.fit.len, runs, left, len;
	struct dmp_range at = {};

	if (!pages || !holes->l1 || !dmp_peek(dmp_l1_fragments(holes->l1)))
		return;
	runs = dmp_peek(holes->l1->owned.count.spans);
	len = add_next_longest(holes, pages, &at);
	left = len + 2 * PAGE_SIZE > want ? runs : min_t(u64, runs, MAX_NEAR_TIES);
	want = min(want, len);
	for (runs -= left; len && len + 2 * PAGE_SIZE > want; left--) {
		if (!left) {
			if (!runs)
				add_own_edges(holes);
			break;
		}
		len = add_next_longest(holes, pages, &at);
	}
}

/* Where an extent may lie. */
static struct dmp_fit extent_fit(const struct dmp_hole_query *query)
{
	struct dmp_fit fit = query->fit;

	if (query->stitched) {
		fit.align = 0;
		fit.boundary = 0;
		fit.end = 0;
	}
	fit.align = max_t(u64, fit.align, PAGE_SIZE);
	return fit;
}

/* The bytes of [start, end) that could be an extent. */
static u64 extent_in(const struct dmp_hole_query *query, u64 *start, u64 end)
{
	struct dmp_fit fit = extent_fit(query);

	*start = round_up(*start, fit.align);
	end = min_not_zero(end, fit.end);
	if (fit.boundary)
		end = min(end, round_up(*start + 1, fit.boundary));
	return div64_u64(dmp_room(end, *start), query->granule) * query->granule;
}

/* Lists the longest spans of @set, until they would be enough as extents. */
static void add_extents(struct dmp_holes *holes, const struct dmp_spanset *set)
{
	const struct dmp_hole_query *query = &holes->query;
	u32 count = query->max_extents + (query->fit.avoid ? AVOIDED_TIES : 0);
	struct dmp_range at = {}, piece;
	u64 bytes = 0;

	while (count && bytes < query->fit.len &&
	       add_next_longest(holes, set, &at) >= query->granule) {
		u64 before = bytes;

		dmp_for_each_piece(&piece, query->fit.avoid, at.start, at.end) {
			u64 start = piece.start;

			bytes += extent_in(query, &start, piece.end);
		}
		count -= bytes > before;
	}
}

static void add_longest(struct dmp_holes *holes, const struct dmp_spanset *set)
{
	unsigned int count = holes->query.fit.avoid ? AVOIDED_TIES : 1;
	struct dmp_range at = {};

	while (count-- && add_next_longest(holes, set, &at))
		;
}

/* Empties a set, and keeps some nodes for the next query. */
static void empty(struct dmp_spanset *set)
{
	struct dmp_span *span;

	while ((span = dmp_spanset_first(set))) {
		dmp_spanset_remove(set, span);
		dmp_spanset_keep_node(set, span);
		cond_resched();
	}
}

/**
 * dmp_holes_find() - list the best fit and the largest hole; or if none fits, enough for extents
 * @holes: takes them, in place of what it had
 * @query: the query
 *
 * Drain the scope first, or poll.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_holes_find(struct dmp_holes *holes, const struct dmp_hole_query *query)
{
	const struct dmp_fit *fit = &holes->query.fit;
	struct dmp_stream *stream = query->stream;

	empty(&holes->own);
	empty(&holes->foreign);
	empty(&holes->spans);
	holes->query = *query;
	holes->l1 = stream && !dmp_stream_is_fixed(stream) ? &stream->client->l1 : NULL;
	holes->err = 0;
	holes->incomplete = false;
	holes->bytes = 0;
	holes->found = (struct dmp_found){};

	add_sources(holes);
	if (fit->len)
		add_best_fits(holes, fit);
	if (holes->l1)
		add_longest(holes, &holes->l1->pool.idle);
	if (query->pages)
		add_longest(holes, query->pages);
	if (!fit->len || dmp_place_any(&holes->spans, fit))
		return holes->err;
	add_near_misses(holes);
	if (query->granule && (query->pages || holes->l1))
		add_extents(holes, query->pages ?: &holes->l1->pool.idle);
	return holes->err;
}

static int add_to_plan(struct dmp_spanset *plan, u64 start, u64 len)
{
	struct dmp_span *range = dmp_spanset_new_node(plan, start, len);

	if (!range)
		return -ENOMEM;
	dmp_spanset_insert(plan, range);
	return 0;
}

static int plan_best_fit(const struct dmp_holes *holes, const struct dmp_fit *fit,
			 struct dmp_spanset *plan)
{
	const struct dmp_span *span = dmp_place_any(&holes->spans, fit);

	return span ? add_to_plan(plan, dmp_place_in(span, fit), fit->len) : -ENOSPC;
}

/* The longest holes give the fewest extents; the best fit for what remains spares the next one. */
static int plan_extents(struct dmp_holes *holes, struct dmp_spanset *plan)
{
	const struct dmp_span *span = dmp_layers_largest(&holes->layers);
	const struct dmp_hole_query *query = &holes->query;
	struct dmp_fit rest = extent_fit(query);
	int err = 0;

	rest.len = DIV64_U64_ROUND_UP(rest.len, query->granule) * query->granule;
	for (; !err && span && span->len >= query->granule &&
	     plan->count.spans < query->max_extents;
	     span = dmp_layers_prev(&holes->layers, span)) {
		u64 start = span->start, len = extent_in(query, &start, dmp_span_end(span));

		if (len >= rest.len) {
			add_best_fits(holes, &rest);
			return holes->err ?: plan_best_fit(holes, &rest, plan);
		}
		if (len)
			err = add_to_plan(plan, start, len);
		rest.len -= len;
		cond_resched();
	}
	return err ?: -ENOSPC;
}

/**
 * dmp_holes_plan() - choose the ranges that are to serve a query
 * @holes: what dmp_holes_find() found
 * @plan: a set with no layers; takes the ranges, unmerged, in place of what it had
 *
 * Return: 0, -ENOSPC if nothing would serve, -ENOMEM or -EINTR.
 */
int dmp_holes_plan(struct dmp_holes *holes, struct dmp_spanset *plan)
{
	const struct dmp_hole_query *query = &holes->query;
	int err;

	empty(plan);
	if (!query->max_extents)
		return -ENOSPC;
	err = plan_best_fit(holes, &query->fit, plan);
	return err == -ENOSPC && query->granule ? plan_extents(holes, plan) : err;
}
