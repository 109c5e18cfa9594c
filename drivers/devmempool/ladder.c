// SPDX-License-Identifier: GPL-2.0
/* The rungs that find memory. Here -ESTALE means "not on this rung", and -EDQUOT "refused". */
#include <devmempool/claim.h>
#include <devmempool/l2.h>
#include <devmempool/ladder.h>
#include <devmempool/reclaim.h>

/* After this many plans have been overtaken, everyone's idle memory is taken back. */
#define GENTLE_ROUNDS	3
#define MAX_ROUNDS	32

static bool is_miss(const struct dmp_block *block)
{
	return block == ERR_PTR(-ESTALE) || block == ERR_PTR(-EDQUOT);
}

static struct dmp_block *finish(struct dmp_stream *stream, struct dmp_block *block,
				struct dmp_span *span)
{
	if (IS_ERR(span)) {
		dmp_block_discard(stream, block);
		return ERR_CAST(span);
	}
	block->span = span;
	return block;
}

static struct dmp_block *claim(struct dmp_stream *stream, const struct dmp_need *need, u64 start)
{
	struct dmp_block *block = dmp_block_new(stream);

	if (IS_ERR(block))
		return block;
	return finish(stream, block, dmp_stream_claim(stream, start, need->shape.len,
						      need->reuse ? &block->stamp : NULL));
}

static struct dmp_block *claim_in(struct dmp_stream *stream, const struct dmp_need *need,
				  const struct dmp_span *span)
{
	return span ? claim(stream, need, dmp_place_in(span, &need->shape)) : ERR_PTR(-ESTALE);
}

static struct dmp_block *claim_plan(struct dmp_stream *stream, const struct dmp_need *need,
				    const struct dmp_spanset *plan)
{
	const struct dmp_span *range = dmp_spanset_first(plan);
	struct dmp_block *block;

	if (plan->tally.spans == 1 && range->len == need->shape.len)
		return claim(stream, need, range->start);
	block = dmp_block_new(stream);
	if (IS_ERR(block))
		return block;
	if (dmp_block_spread(block, plan->tally.spans))
		return finish(stream, block, ERR_PTR(-ENOMEM));
	for (; range; range = dmp_spanset_next(range)) {
		struct dmp_span *span = dmp_stream_claim(stream, range->start, range->len,
							 need->reuse ? &block->stamp : NULL);

		if (IS_ERR(span))
			return finish(stream, block, span);
		dmp_extents_append(&block->detail->extents, span);
		cond_resched();
	}
	return block;
}

static struct dmp_block *refill(struct dmp_stream *stream, const struct dmp_need *need,
				enum dmp_reach reach)
{
	struct dmp_block *block = dmp_block_new(stream);

	if (IS_ERR(block))
		return block;
	return finish(stream, block, dmp_l2_refill(stream, &need->shape, reach));
}

/* Streams that took from each other at every miss would never get warm. */
static struct dmp_block *extend(struct dmp_stream *stream, const struct dmp_need *need)
{
	const struct dmp_l1 *l1 = &stream->commons->l1;
	struct dmp_block *block;

	/* Only a hint for placement, so a stale figure does no harm. */
	if (!dmp_site_is_roomy(&l1->site, data_race(l1->pool.held.now), need->shape.len))
		return ERR_PTR(-ESTALE);
	block = dmp_block_new(stream);
	if (IS_ERR(block))
		return block;
	return finish(stream, block, dmp_l2_extend(stream, &need->shape));
}

/* The rungs that leave other clients alone. */
static struct dmp_block *take_nearby(struct dmp_ladder *ladder, const struct dmp_need *need)
{
	struct dmp_client *client = ladder->client;
	struct dmp_stream *stream = ladder->stream;
	const struct dmp_spanset *pending = &stream->pending.spans;
	bool siblings = READ_ONCE(client->nr_streams) > (stream != client->root);
	bool reuse = need->reuse && pending->tally.spans;
	struct dmp_block *block = ERR_PTR(-ESTALE);

	if (reuse)
		block = claim_in(stream, need, dmp_place_cached(pending, &need->shape));
	if (!is_miss(block))
		return block;
	if (stream->pool.settings.fixed) {
		block = claim_in(stream, need, dmp_place_best(&stream->pool.idle, &need->shape));
		if (is_miss(block) && reuse)
			block = claim_in(stream, need, dmp_place_best(pending, &need->shape));
		return block;
	}

	ladder->missed = true;
	block = extend(stream, need);
	if (!is_miss(block))
		return block;
	if (siblings) {
		block = refill(stream, need, DMP_TIGHT_FIT);
		if (!is_miss(block))
			return block;
		dmp_stream_unlock(stream);
		dmp_reclaim_siblings(client, stream);
		mutex_lock(&stream->lock);
	}
	if (reuse) {
		block = refill(stream, need, DMP_BEST_FIT);
		if (is_miss(block))
			block = claim_in(stream, need, dmp_place_best(pending, &need->shape));
		if (!is_miss(block))
			return block;
	}
	return refill(stream, need, DMP_GROW);
}

static bool takes_from_others(const struct dmp_ladder *ladder)
{
	return !dmp_stream_is_fixed(ladder->stream) && !dmp_client_is_fixed(ladder->client);
}

/* Called with no lock held, like the next function. */
static struct dmp_block *carry_out(struct dmp_ladder *ladder, const struct dmp_need *need,
				   const struct dmp_spanset *plan)
{
	int err = takes_from_others(ladder) ? dmp_reclaim_ranges(ladder->client, plan) : 0;
	struct dmp_block *block;

	if (err)
		return ERR_PTR(err);
	mutex_lock(&ladder->stream->lock);
	block = claim_plan(ladder->stream, need, plan);
	dmp_stream_unlock(ladder->stream);
	return block;
}

static struct dmp_block *take_anywhere(struct dmp_ladder *ladder, const struct dmp_need *need,
				       struct dmp_survey *survey, struct dmp_spanset *plan)
{
	bool stripped = !takes_from_others(ladder), denied = false;
	struct dmp_block *block;
	unsigned int round;
	int err;

	for (round = 1; ; round++) {
		err = dmp_survey_take(survey, DMP_NOW);
		if (err)
			return ERR_PTR(err);
		if (ladder->held_back || round > MAX_ROUNDS)
			break;
		err = dmp_survey_plan(survey, need, plan);
		block = err ? ERR_PTR(err) : carry_out(ladder, need, plan);
		if (!is_miss(block))
			return block;
		/* A limit counts idle pages too, and a survey can overlook some. */
		denied = block == ERR_PTR(-EDQUOT);
		if (!stripped && (denied || (err ? survey->incomplete : round >= GENTLE_ROUNDS))) {
			stripped = true;
			err = dmp_reclaim_all(ladder->client->region);
			if (err)
				return ERR_PTR(err);
		} else if (err || denied) {
			break;
		}
	}
	return ERR_PTR(dmp_ladder_fall(ladder, survey, need, denied));
}

/* Gives up the idle memory of a client that is over a limit, which may bring it back under. */
static int shed(struct dmp_ladder *ladder)
{
	u64 bytes = 0;
	int err;

	if (!dmp_stream_over_limit(ladder->stream) || !READ_ONCE(ladder->client->commons.over_limit))
		return 0;
	dmp_stream_unlock(ladder->stream);
	err = dmp_reclaim_client(ladder->client, 0, &bytes);
	dmp_client_review_limits(ladder->client);
	mutex_lock(&ladder->stream->lock);
	return err;
}

/* The slow part of dmp_ladder_take(). */
struct dmp_block *dmp_ladder_climb(struct dmp_ladder *ladder, const struct dmp_need *need)
{
	/* A waiting batch that took pages and gave them back would wake itself, again and again. */
	bool look_first = ladder->retrying && need->shape.batch > need->shape.len;
	struct dmp_stream *stream = ladder->stream;
	struct dmp_survey *survey;
	struct dmp_spanset plan;
	struct dmp_block *block;
	int err = shed(ladder);

	lockdep_assert_held(&stream->lock);
	if (err)
		return ERR_PTR(err);
	ladder->retrying = false;
	if (!look_first && !ladder->held_back && need->max_extents &&
	    !dmp_stream_over_limit(stream) &&
	    need->shape.len <= need->shape.site->region_size) {
		block = take_nearby(ladder, need);
		if (!is_miss(block))
			return block;
	}
	survey = dmp_survey_new(ladder->client, stream, need->reuse);
	if (!survey)
		return ERR_PTR(-ENOMEM);
	dmp_stream_unlock(stream);
	dmp_spanset_init(&plan, NULL);
	block = take_anywhere(ladder, need, survey, &plan);
	dmp_spanset_clear(&plan);
	dmp_survey_delete(survey);
	mutex_lock(&stream->lock);
	return block;
}

/**
 * dmp_ladder_take_at() - like dmp_ladder_take(), for one span at a given address
 * @ladder: the climb
 * @need: what is needed
 * @start: where
 * @reclaim: look in other streams' and clients' caches too
 *
 * Return: the block; or an ERR_PTR(), of -ESTALE if the range is not idle. That is no shortage.
 */
struct dmp_block *dmp_ladder_take_at(struct dmp_ladder *ladder, const struct dmp_need *need,
				     u64 start, bool reclaim)
{
	struct dmp_stream *stream = ladder->stream;
	struct dmp_spanset plan;
	struct dmp_block *block;
	int err = shed(ladder);

	if (err || dmp_stream_over_limit(stream))
		return ERR_PTR(err ?: -EDQUOT);
	if (ladder->held_back || need->shape.len > need->shape.site->region_size ||
	    start + need->shape.len > DMP_ADDRESS_END)
		return ERR_PTR(-ESTALE);
	ladder->missed |= !stream->pool.settings.fixed;
	dmp_l2_recycle(stream, 0);
	block = claim(stream, need, start);
	if (block != ERR_PTR(-ESTALE) || !reclaim || stream->pool.settings.fixed)
		return block;

	dmp_spanset_init(&plan, NULL);
	if (dmp_spanset_add_range(&plan, start, start + need->shape.len))
		return ERR_PTR(-ENOMEM);
	dmp_stream_unlock(stream);
	if (takes_from_others(ladder))
		dmp_reclaim_sweep_holders(ladder->client->region, start, start + need->shape.len);
	else
		dmp_client_sweep(ladder->client);
	block = carry_out(ladder, need, &plan);
	dmp_spanset_clear(&plan);
	mutex_lock(&stream->lock);
	return block;
}

/* Zeroes or syncs some blocks that are being built, with the stream unlocked meanwhile. */
int dmp_ladder_cleanse(struct dmp_ladder *ladder, struct list_head *blocks)
{
	const struct dmp_block *block;
	int err = 0;

	dmp_stream_unlock(ladder->stream);
	list_for_each_entry(block, blocks, node)
		err = err ?: dmp_block_cleanse(block, &ladder->client->region->memory,
					       ladder->flags & DEVMEMPOOL_ALLOC_ZERO);
	mutex_lock(&ladder->stream->lock);
	return err;
}
