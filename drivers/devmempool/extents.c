// SPDX-License-Identifier: GPL-2.0
/* Growing and searching a list of extents. */
#include <linux/bsearch.h>
#include <linux/slab.h>

#include <devmempool/extents.h>

/* Makes room for @more extents. Callers keep the count within DMP_MAX_EXTENTS. */
int dmp_extents_reserve(struct dmp_extents *extents, u32 more)
{
	u32 room = max(extents->count + more, 2 * extents->room);
	struct dmp_extent *at;

	if (extents->count + more <= extents->room)
		return 0;
	at = kvmalloc_array(room, sizeof(*at), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!at)
		return -ENOMEM;
	if (extents->count)
		memcpy(at, extents->at, extents->count * sizeof(*at));
	kvfree(extents->at);
	extents->at = at;
	extents->room = room;
	return 0;
}

static int compare_offset(const void *key, const void *element)
{
	const struct dmp_extent *extent = element;
	u64 offset = *(const u64 *)key;

	return offset < extent->skip ? -1 : offset - extent->skip >= extent->span->len;
}

/* The extent that has byte @offset of the block, or NULL. */
const struct dmp_extent *dmp_extents_find(const struct dmp_extents *extents, u64 offset)
{
	return bsearch(&offset, extents->at, extents->count, sizeof(*extents->at), compare_offset);
}
