// SPDX-License-Identifier: GPL-2.0
/* Visiting every pool in turn, and copying what could be had from it. */
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include <devmempool/l2.h>
#include <devmempool/pending.h>
#include <devmempool/survey.h>

/* The most spans to copy from one pool, and from all other clients together. */
#define MAX_SPANS	32768
#define MAX_TRIES	3

struct dmp_survey *dmp_survey_new(struct dmp_client *client, struct dmp_stream *stream, bool reuse)
{
	struct dmp_survey *survey = kzalloc(sizeof(*survey), GFP_KERNEL_ACCOUNT);

	if (survey) {
		survey->client = client;
		survey->stream = stream;
		survey->reuse = reuse;
		dmp_spanset_init(&survey->spans, &survey->layers);
	}
	return survey;
}

void dmp_survey_delete(struct dmp_survey *survey)
{
	dmp_spanset_clear(&survey->spans);
	kfree(survey);
}

/* Adds a range to @to, unless that has @most spans already. Returns whether to go on. */
static bool copy_range(struct dmp_survey *survey, struct dmp_spanset *to, u64 most, u64 start,
		       u64 end)
{
	if (to->tally.spans >= most) {
		survey->incomplete = true;
		return false;
	}
	if (unlikely(need_resched()))
		cond_resched();
	survey->err = survey->err ?: dmp_spanset_add_range(to, start, end);
	return !survey->err;
}

/* Copies the spans of @least bytes or more, longest first if it can. Returns all their bytes. */
static u64 copy_set(struct dmp_survey *survey, struct dmp_spanset *to,
		    const struct dmp_spanset *from, u64 least)
{
	const struct dmp_span *span;
	u64 most = to->tally.spans + MAX_SPANS;

	span = from->layers ? dmp_layers_largest(from->layers) : dmp_spanset_first(from);
	while (span && span->len >= least &&
	       copy_range(survey, to, most, span->start, dmp_span_end(span)))
		span = from->layers ? dmp_layers_prev(from->layers, span) : dmp_spanset_next(span);
	return from->tally.bytes;
}

static void copy_blocks(struct dmp_survey *survey, struct dmp_spanset *to,
			const struct rb_root *blocks)
{
	const struct dmp_block *block;
	u32 i;

	dmp_pending_for_each(block, blocks) {
		for (i = 0; i < dmp_block_nr_spans(block); i++) {
			const struct dmp_span *span = dmp_block_span(block, i);

			if (!copy_range(survey, to, MAX_SPANS, span->start, dmp_span_end(span)))
				return;
		}
	}
}

static u64 copy_pending(struct dmp_survey *survey, struct dmp_spanset *to,
			const struct dmp_stream *stream)
{
	const struct dmp_pending *pending = &stream->pending;

	if (survey->horizon == DMP_LATER) {
		copy_blocks(survey, to, &pending->own);
		copy_blocks(survey, to, &pending->shared);
		return pending->own_bytes + pending->shared_bytes;
	}
	if (survey->horizon == DMP_SOON &&
	    dmp_timeline_moved_since(&stream->timeline, survey->since)) {
		copy_blocks(survey, to, &pending->own);
		return pending->own_bytes;
	}
	if (survey->reuse && stream == survey->stream)
		return copy_set(survey, to, &pending->spans, 0);
	return 0;
}

/* @spare is the part of @used that the survey found. */
static void note_limit(struct dmp_survey *survey, enum devmempool_bound bound, u64 limit, u64 used,
		       u64 spare)
{
	u64 room = dmp_room(limit, dmp_room(used, spare));

	if (limit != U64_MAX && room < survey->quota.room)
		survey->quota = (struct dmp_quota){ bound, limit, used, room };
}

static u64 visit_stream(struct dmp_survey *survey, struct dmp_spanset *to,
			struct dmp_stream *stream)
{
	const struct dmp_pool *pool = &stream->pool;
	u64 bytes;

	if (!dmp_stream_lock_live(stream))
		return 0;
	dmp_l2_recycle(stream, 0);
	bytes = copy_pending(survey, to, stream);
	if (stream == survey->stream) {
		bytes += copy_set(survey, to, &pool->idle, 0);
		note_limit(survey, DEVMEMPOOL_BOUND_STREAM,
			   pool->settings.fixed ? pool->held.now : pool->settings.limit,
			   pool->held.now, bytes);
	}
	dmp_stream_unlock(stream);
	return bytes;
}

static u64 visit_streams(struct dmp_survey *survey, struct dmp_spanset *to,
			 struct dmp_client *client)
{
	struct dmp_stream *stream;
	unsigned long index;
	u64 bytes = 0;

	/* A fixed stream has nothing for anyone else, and is spared the wait for its lock. */
	xa_for_each(&client->streams, index, stream)
		if (!dmp_stream_is_fixed(stream))
			bytes += visit_stream(survey, to, stream);
	return bytes;
}

static u64 copy_revoked(struct dmp_survey *survey, struct dmp_spanset *to, const struct dmp_l1 *l1)
{
	const struct dmp_span *span = l1->scrubbing;

	if (span)
		copy_range(survey, to, U64_MAX, span->start, dmp_span_end(span));
	return copy_set(survey, to, &l1->revoked, 0) + (span ? span->len : 0);
}

/* Returns the bytes that the client could give. Only whole pages pass between clients. */
static u64 visit_other(struct dmp_survey *survey, struct dmp_client *client)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	bool gives = !dmp_client_is_fixed(client) && !READ_ONCE(l1->aside);
	const struct dmp_span *span;
	struct dmp_spanset found;
	u64 bytes = 0;

	dmp_spanset_init(&found, NULL);
	if (gives)
		visit_streams(survey, &found, client);
	mutex_lock(&l1->lock);
	if (l1->aside == DEVMEMPOOL_STATE_ASIDE && survey->horizon == DMP_LATER)
		copy_set(survey, &found, &l1->holdings, 0);
	else if (gives)
		copy_set(survey, &found, &l1->pool.idle, found.tally.spans ? 0 : PAGE_SIZE);
	copy_revoked(survey, &found, l1);
	mutex_unlock(&l1->lock);

	dmp_spanset_for_each(span, &found) {
		u64 start = round_up(span->start, PAGE_SIZE);
		u64 end = round_down(dmp_span_end(span), PAGE_SIZE);

		if (start < end) {
			copy_range(survey, &survey->spans, MAX_SPANS, start, end);
			bytes += end - start;
		}
	}
	dmp_spanset_clear(&found);
	return bytes;
}

static void visit_others(struct dmp_survey *survey)
{
	const struct dmp_identity *who = &survey->client->commons.who;
	struct dmp_client *client;

	dmp_for_each_client(client, survey->client->region) {
		u64 bytes;

		survey->err = survey->err ?: dmp_l1_scrub_pinned(dmp_client_l1(client));
		if (client == survey->client || survey->err)
			continue;
		bytes = visit_other(survey, client);
		survey->bytes += bytes;
		if (uid_eq(client->commons.who.uid, who->uid))
			survey->own_bytes += bytes;
	}
}

static void visit_self(struct dmp_survey *survey)
{
	struct dmp_l1 *l1 = dmp_client_l1(survey->client);
	bool fixed = dmp_client_is_fixed(survey->client);
	const struct dmp_span *span;
	struct dmp_spanset found;
	u64 bytes, held;

	dmp_spanset_init(&found, NULL);
	bytes = visit_streams(survey, &found, survey->client);
	dmp_spanset_for_each(span, &found)
		copy_range(survey, &survey->spans, U64_MAX, span->start, dmp_span_end(span));
	dmp_spanset_clear(&found);

	mutex_lock(&l1->lock);
	bytes += copy_set(survey, &survey->spans, &l1->pool.idle, 0);
	if (!fixed)
		bytes += copy_revoked(survey, &survey->spans, l1);
	held = fixed ? l1->holdings.tally.bytes : l1->charged.now;
	note_limit(survey, DEVMEMPOOL_BOUND_CLIENT, fixed ? held : l1->pool.settings.limit, held,
		   bytes);
	mutex_unlock(&l1->lock);
	survey->bytes += bytes;
	survey->own_bytes += bytes;
}

/* Last, because scrubbing moves pages here from the clients. */
static void visit_region(struct dmp_survey *survey)
{
	const struct dmp_account *account = dmp_client_l1(survey->client)->account;
	struct dmp_region *region = survey->client->region;
	u64 others, own;

	/* Brings the nodes along: a cgroup at its limit must not stall with the region locked. */
	survey->err = survey->err ?:
		      dmp_spanset_reserve(&survey->spans,
					  min_t(u64, READ_ONCE(region->pool.idle.tally.spans), MAX_SPANS));
	mutex_lock(&region->lock);
	survey->bytes += copy_set(survey, &survey->spans, &region->pool.idle, 0);
	note_limit(survey, DEVMEMPOOL_BOUND_UID, account->limit, account->charged,
		   survey->own_bytes);
	own = dmp_account_unmet(account);
	others = region->accounts.unmet - own;
	if (others)
		survey->share = (struct dmp_quota){
			.bound = DEVMEMPOOL_BOUND_GUARANTEES,
			.limit = region->memory.size - others,
			.used = region->lent.now,
			.room = max(dmp_room(account->guarantee,
					     dmp_room(account->charged, survey->own_bytes)),
				    dmp_room(survey->bytes, others)),
		};
	mutex_unlock(&region->lock);
}

static int visit_all(struct dmp_survey *survey)
{
	static const struct dmp_quota none = { .limit = U64_MAX, .room = U64_MAX };

	dmp_spanset_clear(&survey->spans);
	survey->incomplete = false;
	survey->bytes = 0;
	survey->own_bytes = 0;
	survey->quota = none;
	survey->share = none;
	if (dmp_stream_is_fixed(survey->stream)) {
		survey->bytes = visit_stream(survey, &survey->spans, survey->stream);
	} else if (dmp_client_is_fixed(survey->client)) {
		visit_self(survey);
	} else {
		visit_others(survey);
		visit_self(survey);
		visit_region(survey);
	}
	/* What moved while we looked was counted twice, but copied once. */
	if (!survey->incomplete)
		survey->bytes = survey->spans.tally.bytes;
	return fatal_signal_pending(current) ? -EINTR : survey->err;
}

/**
 * dmp_survey_take() - make the survey afresh
 * @survey: the survey
 * @horizon: what counts
 *
 * On the way, every stream's cache goes to its client's L1.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_survey_take(struct dmp_survey *survey, enum dmp_horizon horizon)
{
	const struct dmp_region *region = survey->client->region;
	unsigned int tries = MAX_TRIES;
	unsigned long nr_loans;
	int err;

	survey->horizon = horizon;
	/* Pages that the region lends meanwhile, to a client that has been visited, are missed. */
	do {
		nr_loans = READ_ONCE(region->nr_loans);
		err = visit_all(survey);
	} while (!err && nr_loans != READ_ONCE(region->nr_loans) && --tries);
	return err;
}
