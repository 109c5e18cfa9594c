// SPDX-License-Identifier: GPL-2.0
/* Copying what streams have pending or cached, to see which holes it would make. */
#include <linux/sched/signal.h>

#include "client/drain.h"

/* The most spans that are copied under another client's lock, and from all other clients. */
#define MAX_COPIED	1024
#define MAX_FOREIGN	32768

void dmp_survey_init(struct dmp_survey *survey, struct dmp_region *region,
		     const struct dmp_client *viewer, struct dmp_stream *stream)
{
	survey->stream = stream;
	survey->viewer = viewer;
	survey->holes.region = region;
	dmp_spanset_init(&survey->own, NULL);
	dmp_spanset_init(&survey->foreign, NULL);
	dmp_spanset_init(&survey->holes.spans, &survey->holes.layers);
}

void dmp_survey_fini(struct dmp_survey *survey)
{
	dmp_spanset_clear(&survey->own);
	dmp_spanset_clear(&survey->foreign);
	dmp_spanset_clear(&survey->holes.spans);
}

/**
 * struct copy - the state of copying from one locked stream
 * @survey: the survey
 * @to: where its spans go
 * @room: how many more may be copied
 * @bytes: the bytes that count, copied or not
 */
struct copy {
	struct dmp_survey *survey;
	struct dmp_spanset *to;
	unsigned int room;
	u64 bytes;
};

/* Returns whether to go on. */
static bool copy_span(struct copy *copy, const struct dmp_span *span)
{
	int *err = &copy->survey->holes.err;

	if (!copy->room) {
		copy->survey->incomplete = true;
		return false;
	}
	copy->room--;
	if (span)
		*err = *err ?: dmp_spanset_add_range(copy->to, span->start, dmp_span_end(span));
	if (copy->to == &copy->survey->own)
		cond_resched();
	return !*err;
}

static void copy_set(struct copy *copy, const struct dmp_spanset *set)
{
	const struct dmp_span *span = dmp_spanset_first(set);

	while (span && copy_span(copy, span))
		span = dmp_spanset_next(span);
	copy->bytes += set->count.bytes;
}

static void copy_blocks(struct copy *copy, const struct rb_root *blocks, u64 bytes)
{
	const struct dmp_block *block;

	copy->bytes += bytes;
	dmp_pending_for_each(block, blocks) {
		u32 count = dmp_block_nr_spans(block), i = 0;

		/* A block with no memory takes time too. */
		do {
			if (!copy_span(copy, count ? dmp_block_span(block, i) : NULL))
				return;
		} while (++i < count);
	}
}

static void copy_sources(struct copy *copy, const struct dmp_stream *stream)
{
	const struct dmp_pending *pending = &stream->pending;
	unsigned int sources = copy->survey->sources;
	bool is_asker = stream == copy->survey->stream;

	if (sources & DMP_CACHED || is_asker)
		copy_set(copy, &stream->pool.idle);
	if (sources & DMP_PENDING)
		copy_blocks(copy, &pending->shared, pending->shared_bytes);
	if (sources & DMP_PENDING ||
	    (sources & DMP_MOVING && dmp_timeline_is_moving(&stream->timeline)))
		copy_blocks(copy, &pending->own, pending->own_bytes);
	else if (sources & DMP_REUSABLE && is_asker)
		copy_set(copy, &pending->spans);
}

/* Stream 0 stands for a client in quarantine, all of whose pages come back if any do. */
static void copy_quarantined(struct copy *copy, struct dmp_stream *stream)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_span pages = {};

	if (stream->index || !(copy->survey->sources & DMP_PENDING) ||
	    READ_ONCE(l1->quarantine) != DEVMEMPOOL_STATE_ASIDE)
		return;
	copy->bytes = dmp_peek(dmp_l1_mappable(l1));
	do {
		const struct dmp_run *run;

		dmp_region_lock(l1->region);
		run = dmp_owner_from(&l1->owner, DMP_RUN_MAPPABLE, dmp_span_end(&pages));
		pages = run ? run->span : (struct dmp_span){};
		dmp_region_unlock(l1->region);
	} while (pages.len && copy_span(copy, &pages));
}

/* Copies a lease's holes where they are: the first few, and then each that is the longest so far. */
static void copy_leased(struct copy *copy, struct dmp_stream *stream)
{
	struct dmp_survey *survey = copy->survey;
	struct dmp_leased leased = { stream, .locked = true };
	unsigned int few = copy->room / 4;
	u64 longest = 0;

	do {
		unsigned int left = DMP_VISIT_SPANS / 4;

		if (fatal_signal_pending(current))
			survey->holes.err = -EINTR;
		survey->holes.err = survey->holes.err ?: dmp_spares_reserve(copy->to->spares, left);
		if (survey->holes.err)
			return;
		dmp_stream_visit(stream, stream->client != survey->viewer, false);
		leased.last_page = leased.next_page + DMP_VISIT_PAGES;
		while (left && dmp_leased_next(&leased)) {
			const struct dmp_span *lent;

			if ((!few && dmp_range_len(leased.range) <= longest) || !dmp_leased_is_idle(&leased))
				continue;
			/* Part of it may have been taken with no mark. */
			for (lent = dmp_spanset_from(&stream->lease.ranges, leased.range.start);
			     left && lent && lent->start < leased.range.end; lent = dmp_spanset_next(lent)) {
				struct dmp_range part = dmp_range_clip(leased.range, dmp_span_range(lent));
				struct dmp_span span = { part.start, dmp_range_len(part) };

				left--;
				if (!copy_span(copy, &span))
					break;
				few -= !!few;
				longest = max(longest, span.len);
				copy->bytes += span.len;
			}
		}
		dmp_stream_leave(stream);
		cond_resched();
	} while (copy->room && (leased.page || !dmp_leased_is_last(&leased)));
}

/* Returns the bytes that count, copied or not. */
static u64 copy_stream(struct dmp_survey *survey, struct dmp_stream *stream, struct dmp_spanset *to)
{
	struct copy copy = { survey, to, to == &survey->own ? UINT_MAX : MAX_COPIED };
	const struct dmp_pending *pending = &stream->pending;
	u64 spans = 0;

	if (to != &survey->own && survey->holes.spans.count.spans + to->count.spans > MAX_FOREIGN)
		copy.room = 0;
	if (READ_ONCE(stream->client->l1.quarantine)) {
		copy_quarantined(&copy, stream);
		return copy.bytes;
	}
	if (survey->sources & DMP_CACHED && READ_ONCE(stream->lease.head))
		copy_leased(&copy, stream);
	if (survey->sources & DMP_CACHED || stream == survey->stream)
		spans += dmp_peek(stream->pool.idle.count.spans);
	if (survey->sources & ~DMP_CACHED)
		spans += dmp_peek(pending->nr_spans);
	if (!spans && stream != survey->stream &&
	    !(survey->sources & DMP_CACHED && dmp_stream_needs_drain(stream)))
		return copy.bytes;
	/* The nodes come first, since nothing is allocated under another client's lock. */
	if (to != &survey->own) {
		copy.room = min_t(u64, copy.room, spans + DMP_VISIT_SPANS);
		survey->holes.err = survey->holes.err ?: dmp_spares_reserve(to->spares, copy.room);
	}
	if (survey->holes.err)
		return 0;
	dmp_stream_visit(stream, stream->client != survey->viewer, false);
	copy_sources(&copy, stream);
	dmp_stream_leave(stream);
	return copy.bytes;
}

/* Adds to @spans, which a client's streams have, the rest of their pages that its L1 has. */
static void add_fragments(struct dmp_survey *survey, struct dmp_l1 *l1, struct dmp_spanset *spans)
{
	const struct dmp_span *span;
	struct dmp_range range = {};

	while (!survey->holes.err && (span = dmp_spanset_from(spans, range.end))) {
		range = dmp_span_range(span);
		if (IS_ALIGNED(range.start | range.end, PAGE_SIZE))
			continue;
		dmp_region_lock(l1->region);
		if (!l1->pool.settings.fixed)
			range = dmp_range_clip(dmp_l1_hole(l1, NULL, range), dmp_pages_around(range));
		dmp_region_unlock(l1->region);
		survey->holes.err = dmp_spanset_add_range(spans, range.start, range.end);
		cond_resched();
	}
}

/* Copies the holes that one client's @spans would make. They are part of @bytes, or all. */
static void add_client(struct dmp_survey *survey, struct dmp_client *client,
		       struct dmp_spanset *spans, u64 bytes)
{
	bool own = spans == &survey->own, later = survey->sources & DMP_PENDING;
	u64 pages = dmp_room(bytes, spans->count.bytes);
	const struct dmp_span *span;

	if (own && dmp_stream_is_apart(survey->stream))
		later = false;
	if (!own || later)
		add_fragments(survey, &client->l1, spans);
	dmp_spanset_for_each(span, spans) {
		struct dmp_range whole = dmp_pages_within(dmp_span_range(span));

		if (own || dmp_range_len(whole))
			dmp_holes_add(&survey->holes, own ? dmp_span_range(span) : whole);
		pages += dmp_range_len(whole);
	}
	survey->bytes += own ? bytes : pages;
	if (!later || survey->holes.err || pages == dmp_peek(client->l1.share.due))
		return;
	dmp_region_lock(client->region);
	client->l1.share.due = pages;
	dmp_l1_recount(&client->l1);
	dmp_region_unlock(client->region);
}

/* Returns the bytes that were found in the asker's other streams. */
static u64 copy_scope(struct dmp_survey *survey, const struct dmp_account *scope)
{
	struct dmp_client *client = NULL;
	struct dmp_stream *stream = NULL;
	u64 own = 0, bytes = 0;
	unsigned long index;

	if (survey->stream && scope == &survey->stream->client->l1.payer.own) {
		xa_for_each(&survey->stream->client->streams, index, stream)
			if (stream != survey->stream && !dmp_stream_is_fixed(stream))
				own += copy_stream(survey, stream, &survey->own);
		return own;
	}
	do {
		stream = dmp_next_active(survey->holes.region, scope, stream);
		if (client && (!stream || stream->client != client)) {
			add_client(survey, client, &survey->foreign, bytes);
			dmp_spanset_empty(&survey->foreign);
			dmp_client_put(client);
			client = NULL;
			bytes = 0;
		}
		if (!stream || stream == survey->stream)
			continue;
		if (survey->stream && stream->client == survey->stream->client) {
			own += copy_stream(survey, stream, &survey->own);
			continue;
		}
		if (!client) {
			client = stream->client;
			kref_get(&client->kref);
		}
		bytes += copy_stream(survey, stream, &survey->foreign);
	} while (stream);
	return own;
}

/**
 * dmp_survey_take() - copy the holes that some of the streams' memory would make
 * @survey: takes them, in place of what it had
 * @scope: whose streams to look into, beside the asker's; or NULL. Drain it first, or glance
 * @sources: enum dmp_sources
 *
 * With DMP_PENDING, each client's pages that are in use later are worked out afresh.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_survey_take(struct dmp_survey *survey, const struct dmp_account *scope,
		    unsigned int sources)
{
	struct dmp_stream *stream = survey->stream;
	u64 own;

	dmp_holes_start(&survey->holes,
			stream && !dmp_stream_is_fixed(stream) ? &stream->client->l1 : NULL,
			!stream || !dmp_stream_is_apart(stream));
	dmp_spanset_empty(&survey->own);
	survey->sources = sources;
	survey->incomplete = false;
	survey->bytes = 0;
	survey->own_stream = stream ? copy_stream(survey, stream, &survey->own) : 0;
	own = survey->own_stream;
	if (scope && sources & ~DMP_REUSABLE)
		own += copy_scope(survey, scope);
	if (stream)
		add_client(survey, stream->client, &survey->own, own);
	survey->bytes += dmp_holes_idle_bytes(&survey->holes);
	return survey->holes.err;
}
