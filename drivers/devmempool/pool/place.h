/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Placement: which hole serves a request, and which part of it. Every level follows one
 * rule, and so does the library in a lease:
 *
 * - The shortest hole with room serves, and the lowest of that length.
 * - The middle comes last. At first that is the whole region. Blocks eat into it from its
 *   ends, and holes that come to touch it join it again.
 * - A large block goes to the side of its hole that is nearer to an end of the region.
 *   Small ones lie in a row, and two clients take an end each.
 *
 * The rule looks only at where blocks are, and not at which level has a hole cached. So a job
 * is placed in the same way each time that it runs in an empty region.
 */
#ifndef _DEVMEMPOOL_PLACE_H
#define _DEVMEMPOOL_PLACE_H

#include <linux/math.h>

#include "pool/spanset.h"

/**
 * struct dmp_hints - what a client's streams know of the levels above them
 * @centre: the address halfway through the region's largest segment
 * @large: the length from which a block goes to the side of its hole away from @centre
 * @shared: in a crowded region, a longer hole may serve another client better; else U64_MAX
 * @middle: the part of the middle that no stream has. It may be empty, and still has a place
 * @holes: the layers in which L1 may have a hole other than the middle
 * @in_streams: the bytes that its streams have; U64_MAX if another client has any page
 * @from_top: shorter blocks go to the top of their holes
 * @roomy: so little of the region is in use that speed matters more than packing
 *
 * They are read with no lock. Any value, even a torn one, gives a valid place.
 */
struct dmp_hints {
	u64 centre;
	u64 large;
	u64 shared;
	struct dmp_range middle;
	u64 holes;
	u64 in_streams;
	bool from_top;
	bool roomy;
};

/* A block is large from this part of the region, as a shift of its size. */
#define DMP_LARGE_SHIFT	7
/* Blocks and holes below this part matter little to how clients pack together. */
#define DMP_SHARED_SHIFT 10
/* A middle that no hole touches. */
#define DMP_NO_MIDDLE	((struct dmp_range){ U64_MAX, U64_MAX })

/**
 * struct dmp_fit - the span that a request needs
 * @len: its length
 * @align: its alignment
 * @hints: its client's
 * @boundary: it crosses no multiple of this power of two, which is at least @len; or 0
 * @end: it lies below this; or 0
 * @avoid: it lies outside this range, which is all zeros if there is none
 */
struct dmp_fit {
	u64 len;
	u64 align;
	const struct dmp_hints *hints;
	u64 boundary;
	u64 end;
	struct dmp_range avoid;
};

static inline bool dmp_span_touches(const struct dmp_span *span, struct dmp_range range)
{
	return span->start <= range.end && range.start <= dmp_span_end(span);
}

/* Whether only some addresses will ever do, beside those that the alignment leaves. */
static inline bool dmp_fit_is_confined(const struct dmp_fit *fit)
{
	return unlikely(fit->boundary | fit->end);
}

static inline bool dmp_fit_crosses(const struct dmp_fit *fit, u64 start)
{
	return unlikely(fit->boundary) && (start ^ (start + fit->len - 1)) >= fit->boundary;
}

/* The lowest place from @start up. */
static inline u64 dmp_place_lowest(u64 start, const struct dmp_fit *fit)
{
	start = round_up(start, fit->align);
	return dmp_fit_crosses(fit, start) ? round_up(start, fit->boundary) : start;
}

/* The highest place below @end, if there is any. */
static inline u64 dmp_place_highest(u64 end, const struct dmp_fit *fit)
{
	u64 start = round_down(min_not_zero(end, fit->end) - fit->len, fit->align);

	if (dmp_fit_crosses(fit, start))
		start = round_down(round_up(start, fit->boundary) - fit->len, fit->align);
	return start;
}

/* Whether @hole has a place, in the range to avoid or not. */
static inline bool dmp_fits(struct dmp_range hole, const struct dmp_fit *fit)
{
	if (unlikely(fit->end))
		hole.end = min(hole.end, fit->end);
	return dmp_room(hole.end, dmp_place_lowest(hole.start, fit)) >= fit->len;
}

/* Where in @hole, which has a place, the request goes. */
static inline u64 dmp_place_within(struct dmp_range hole, const struct dmp_fit *fit)
{
	const struct dmp_hints *hints = fit->hints;
	bool at_top = READ_ONCE(hints->from_top);

	if (fit->len >= dmp_peek(hints->large))
		at_top = hole.start + (hole.end - hole.start) / 2 > hints->centre;
	return at_top ? dmp_place_highest(hole.end, fit) : dmp_place_lowest(hole.start, fit);
}

/* An address in what stays the middle, once @taken has gone from that @hole. */
static inline u64 dmp_place_middle(struct dmp_range hole, struct dmp_range taken)
{
	if (hole.end - taken.end > taken.start - hole.start)
		return taken.end + (hole.end - taken.end) / 2;
	return taken.start - (taken.start - hole.start) / 2;
}

bool dmp_place_narrow(struct dmp_range *hole, const struct dmp_fit *fit);
struct dmp_span *dmp_place_find(const struct dmp_spanset *set, const struct dmp_fit *fit,
				struct dmp_range middle, struct dmp_range *hole);
struct dmp_span *dmp_place_cached(const struct dmp_spanset *cache, const struct dmp_fit *fit,
				  u64 *start);

#endif /* _DEVMEMPOOL_PLACE_H */
