// SPDX-License-Identifier: GPL-2.0
/* Choosing, from a survey, the ranges that are to serve a block. */
#include <linux/math64.h>

#include <devmempool/survey.h>

static int add_to_plan(struct dmp_spanset *plan, u64 start, u64 len)
{
	struct dmp_span *range = dmp_spanset_new_node(plan, start, len);

	if (!range)
		return -ENOMEM;
	dmp_spanset_insert(plan, range);
	return 0;
}

static int plan_best_fit(const struct dmp_survey *survey, const struct dmp_shape *shape,
			 struct dmp_spanset *plan)
{
	const struct dmp_span *span = dmp_spanset_fit_any(&survey->spans, shape->len, shape->align);

	return span ? add_to_plan(plan, dmp_place_in(span, shape), shape->len) : -ESTALE;
}

/* The longest spans give the fewest extents; the best fit for what remains spares the next one. */
static int plan_extents(const struct dmp_survey *survey, const struct dmp_need *need,
			struct dmp_spanset *plan)
{
	const struct dmp_span *span = dmp_layers_largest(&survey->layers);
	struct dmp_shape rest = need->shape;
	int err = 0;

	rest.len = DIV64_U64_ROUND_UP(rest.len, need->granule) * need->granule;
	rest.align = max_t(u64, rest.align, PAGE_SIZE);
	for (; !err && span && span->len >= need->granule && plan->tally.spans < need->max_extents;
	     span = dmp_layers_prev(&survey->layers, span)) {
		u64 start = round_up(span->start, rest.align);
		u64 len = div64_u64(dmp_room(dmp_span_end(span), start), need->granule) *
			  need->granule;

		if (len >= rest.len)
			return plan_best_fit(survey, &rest, plan);
		if (len)
			err = add_to_plan(plan, start, len);
		rest.len -= len;
		cond_resched();
	}
	return err ?: -ESTALE;
}

/**
 * dmp_survey_plan() - choose ranges
 * @survey: what could be had
 * @need: what is needed; nothing serves a block whose batch cannot be had
 * @plan: a set with no layers; takes the ranges, unmerged, in place of what it had
 *
 * Return: 0, -ESTALE if nothing would serve, or -ENOMEM.
 */
int dmp_survey_plan(const struct dmp_survey *survey, const struct dmp_need *need,
		    struct dmp_spanset *plan)
{
	int err;

	dmp_spanset_clear(plan);
	if (!need->max_extents || need->shape.batch > dmp_survey_available(survey))
		return -ESTALE;
	err = plan_best_fit(survey, &need->shape, plan);
	if (err == -ESTALE && need->granule)
		err = plan_extents(survey, need, plan);
	return err;
}

/* The largest plain block that could be had. */
u64 dmp_survey_largest(const struct dmp_survey *survey)
{
	const struct dmp_span *span = dmp_layers_largest(&survey->layers);
	u64 unit = READ_ONCE(survey->stream->pool.settings.unit);
	u64 len = span ? dmp_room(dmp_span_end(span), round_up(span->start, unit)) : 0;

	return round_down(min(len, dmp_survey_available(survey)), unit);
}
