/* SPDX-License-Identifier: GPL-2.0 */
/* The spans of a block that has several, in the block's order. */
#ifndef _DEVMEMPOOL_EXTENTS_H
#define _DEVMEMPOOL_EXTENTS_H

#include <devmempool/span.h>

/**
 * struct dmp_extent - one of them
 * @span: the span
 * @skip: the bytes of the block that come before it
 */
struct dmp_extent {
	struct dmp_span *span;
	u64 skip;
};

/**
 * struct dmp_extents - all of them
 * @at: the extents
 * @count: how many
 * @room: how many @at has room for
 */
struct dmp_extents {
	struct dmp_extent *at;
	u32 count;
	u32 room;
};

static inline struct dmp_span *dmp_extents_last(const struct dmp_extents *extents)
{
	return extents->count ? extents->at[extents->count - 1].span : NULL;
}

static inline u64 dmp_extents_len(const struct dmp_extents *extents)
{
	const struct dmp_span *last = dmp_extents_last(extents);

	return last ? extents->at[extents->count - 1].skip + last->len : 0;
}

/* Needs room: see dmp_extents_reserve(). */
static inline void dmp_extents_append(struct dmp_extents *extents, struct dmp_span *span)
{
	extents->at[extents->count] = (struct dmp_extent){ span, dmp_extents_len(extents) };
	extents->count++;
}

int dmp_extents_reserve(struct dmp_extents *extents, u32 more);
const struct dmp_extent *dmp_extents_find(const struct dmp_extents *extents, u64 offset);

#endif /* _DEVMEMPOOL_EXTENTS_H */
