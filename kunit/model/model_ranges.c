// SPDX-License-Identifier: GPL-2.0
/* Sets of ranges, as plain arrays. */
#include <linux/sort.h>

#include "model.h"

void model_ranges_add(struct model *model, struct model_ranges *set, struct model_range range)
{
	struct kunit *test = model->test;

	CHECK(set->count < ARRAY_SIZE(set->at));
	if (range.len)
		set->at[set->count++] = range;
}

static int compare_starts(const void *a, const void *b)
{
	const struct model_range *x = a, *y = b;

	return (x->start > y->start) - (x->start < y->start);
}

/* Sorts the ranges, and joins those that touch or overlap. */
void model_ranges_merge(struct model_ranges *set)
{
	struct model_range *range, *last = set->at;

	if (!set->count)
		return;
	sort(set->at, set->count, sizeof(*set->at), compare_starts, NULL);
	model_for_each_range(range, set) {
		if (range->start > model_end(last))
			*++last = *range;
		else
			last->len = max(last->len, model_end(range) - last->start);
	}
	set->count = last + 1 - set->at;
}

u64 model_ranges_bytes(const struct model_ranges *set)
{
	const struct model_range *range;
	u64 bytes = 0;

	model_for_each_range(range, set)
		bytes += range->len;
	return bytes;
}

u64 model_ranges_longest(const struct model_ranges *set)
{
	const struct model_range *range;
	u64 longest = 0;

	model_for_each_range(range, set)
		longest = max(longest, range->len);
	return longest;
}

/* Whether one range of the set has all of @range. */
bool model_ranges_cover(const struct model_ranges *set, struct model_range range)
{
	const struct model_range *outer;

	model_for_each_range(outer, set)
		if (model_contains(outer, &range))
			return true;
	return !range.len;
}
