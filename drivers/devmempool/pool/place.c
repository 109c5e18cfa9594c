// SPDX-License-Identifier: GPL-2.0
/* Finding the hole for a request, in logarithmic time. */
#include <linux/bits.h>

#include "pool/place.h"

/* Holes that are long enough and yet have no place, to try before skipping to longer ones. */
#define TRIES	8

/* Narrows @hole to a part outside the range to avoid. Returns whether that part has a place. */
bool dmp_place_narrow(struct dmp_range *hole, const struct dmp_fit *fit)
{
	struct dmp_range below = { hole->start, fit->avoid.start };

	if (unlikely(fit->avoid.end > hole->start && fit->avoid.start < hole->end)) {
		if (dmp_fits(below, fit))
			hole->end = below.end;
		else
			hole->start = fit->avoid.end;
	}
	return dmp_fits(*hole, fit);
}

/**
 * dmp_place_find() - find the best fit, but for the middle
 * @set: a set with layers
 * @fit: the request
 * @middle: spans that touch this are passed over
 * @hole: takes the part of the span that has a place
 *
 * Return: the span, or NULL. One that fits only by the luck of its address may be missed.
 */
struct dmp_span *dmp_place_find(const struct dmp_spanset *set, const struct dmp_fit *fit,
				struct dmp_range middle, struct dmp_range *hole)
{
	struct dmp_span *span = dmp_layers_at_least(set->layers, fit->len);
	unsigned int tries;

	for (tries = 1; span && tries < 2 * TRIES; tries++) {
		*hole = dmp_span_range(span);
		if (!dmp_span_touches(span, middle) && dmp_place_narrow(hole, fit))
			return span;
		if (tries != TRIES)
			span = set->count.spans > 1 ? dmp_layers_next(set->layers, span) : NULL;
		else
			span = dmp_layers_at_least(set->layers,
						   max(span->len, fit->len + fit->align - 2) + 1);
	}
	return NULL;
}

/**
 * dmp_place_cached() - place a request in a stream's cache, if that is where the rule puts it
 * @cache: the stream's idle spans
 * @fit: the request
 * @start: takes the place
 *
 * Return: the span that has the place; or NULL if L1 may have a better one.
 */
struct dmp_span *dmp_place_cached(const struct dmp_spanset *cache, const struct dmp_fit *fit,
				  u64 *start)
{
	const struct dmp_hints *hints = fit->hints;
	struct dmp_range middle = dmp_peek(hints->middle), hole;
	struct dmp_span *span = dmp_place_find(cache, fit, middle, &hole);
	u64 rivals = READ_ONCE(hints->roomy) ? 0 : dmp_peek(hints->holes);

	if (span && unlikely(span->len > dmp_peek(hints->shared)) && span->len != fit->len)
		return NULL;
	if (unlikely(rivals))
		rivals &= GENMASK_ULL(span ? dmp_layer_of(span->len) : DMP_LAYERS - 1,
				      dmp_layer_of(fit->len));
	if (span) {
		*start = span->len == fit->len ? span->start : dmp_place_within(hole, fit);
		return !rivals || span->len == fit->len ? span : NULL;
	}
	hole = middle;
	if (dmp_peek(hints->shared) != U64_MAX || !dmp_spanset_extend(cache, &hole) || !dmp_place_narrow(&hole, fit))
		return NULL;
	*start = dmp_place_within(hole, fit);
	span = dmp_spanset_covering(cache, *start, *start + fit->len);
	/* If the cache has all of the middle, only the region can say which part is to stay that. */
	if (span && span->len != fit->len && (rivals || middle.start == middle.end))
		return NULL;
	return span;
}
