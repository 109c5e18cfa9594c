// SPDX-License-Identifier: GPL-2.0
/* From two surveys, of now and of later, to one of the four reasons. */
#include <devmempool/shortage.h>

static int error_for(struct dmp_shortage *shortage, const struct dmp_survey *later, u64 bytes,
		     bool denied, bool fits)
{
	/* Limits count whole pages, so one can be met although the bytes would fit under it. */
	if (later->quota.room < bytes || (denied && later->quota.room < later->share.room)) {
		shortage->quota = later->quota;
		return -EDQUOT;
	}
	if (later->bytes < bytes)
		return -ENOSPC;
	if (later->share.room < bytes || (denied && later->share.bound)) {
		shortage->quota = later->share;
		return -ENOSPC;
	}
	return fits ? -EAGAIN : -ENOBUFS;
}

/**
 * dmp_shortage_explain() - find the reason
 * @shortage: takes it
 * @survey: a survey of now; becomes one of later
 * @need: the block that could not be had; the rest of its batch counts too
 * @denied: a limit or a guarantee refused the last attempt
 *
 * Return: 0, or an error from dmp_survey_take().
 */
int dmp_shortage_explain(struct dmp_shortage *shortage, struct dmp_survey *survey,
			 const struct dmp_need *need, bool denied)
{
	const struct dmp_memory *memory = &survey->client->region->memory;
	u64 bytes = need->shape.batch, bytes_now = survey->bytes;
	struct dmp_spanset plan;
	bool gains, fits;
	int err;

	*shortage = (struct dmp_shortage){
		.available = dmp_survey_available(survey),
		.largest = dmp_survey_largest(survey),
	};
	if (survey->quota.room < bytes)
		shortage->quota = survey->quota;
	err = dmp_survey_take(survey, DMP_LATER);
	if (err)
		return err;
	shortage->available_later = dmp_survey_available(survey);
	shortage->largest_later = dmp_survey_largest(survey);

	dmp_spanset_init(&plan, NULL);
	err = dmp_survey_plan(survey, need, &plan);
	dmp_spanset_clear(&plan);
	if (err == -ENOMEM)
		return err;
	gains = survey->bytes > bytes_now;
	fits = !err || (survey->incomplete && gains);
	shortage->reason = -error_for(shortage, survey, bytes, denied && !gains, fits);
	shortage->hopeless = bytes > min(memory->size, survey->quota.limit) ||
			     (!need->granule && need->shape.len > memory->largest_segment);
	return 0;
}

/**
 * dmp_shortage_wish() - say what a waiter is waiting for
 * @shortage: why it must wait
 * @survey: its survey, which this may take again
 * @need: its need
 * @since: when it began to wait, in jiffies; 0 if it has yet to
 * @wish: the result
 *
 * Return: 0, or an error from dmp_survey_take().
 */
int dmp_shortage_wish(const struct dmp_shortage *shortage, struct dmp_survey *survey,
		      const struct dmp_need *need, u64 since, struct dmp_wish *wish)
{
	const struct dmp_span *range;
	struct dmp_spanset plan;
	int err;

	*wish = (struct dmp_wish){
		.shortfall = max(dmp_room(need->shape.batch, shortage->available), 1ULL),
		.apart = shortage->reason == EDQUOT || dmp_stream_is_fixed(survey->stream) ||
			 dmp_client_is_fixed(survey->client),
	};
	if (shortage->reason != EAGAIN || wish->apart || !since)
		return 0;
	survey->since = since;
	err = dmp_survey_take(survey, DMP_SOON);
	if (err || dmp_survey_available(survey) < need->shape.batch)
		return err;
	dmp_spanset_init(&plan, NULL);
	if (!dmp_survey_plan(survey, need, &plan)) {
		wish->start = dmp_spanset_first(&plan)->start;
		dmp_spanset_for_each(range, &plan)
			wish->end = dmp_span_end(range);
	}
	dmp_spanset_clear(&plan);
	return 0;
}
