// SPDX-License-Identifier: GPL-2.0
/* What a client may see at each file offset, and the ranges of those that show one block each. */
#include <linux/sched.h>

#include "client/client.h"

static bool find_gap(const struct dmp_spanset *mmap_ranges, u64 *start, u64 len)
{
	const struct dmp_span *next = dmp_spanset_from(mmap_ranges, *start);

	for (; next && next->start < *start + len; next = dmp_spanset_next(next)) {
		*start = dmp_span_end(next);
		cond_resched();
	}
	/* mmap() wants the number of the page after the last to fit in a long too. */
	return len <= DMP_MMAP_RANGES_END - *start && PFN_DOWN(*start + len) <= ULONG_MAX;
}

static struct dmp_span *place_mmap_range(struct dmp_mapping *mapping, struct dmp_extents *extents,
					 u64 len)
{
	/* Offsets go round, so that a stale mapping keeps giving SIGBUS for as long as it can. */
	u64 start = max(mapping->next_offset, DMP_MMAP_RANGES_START);
	struct dmp_span *mmap_range;

	if (!find_gap(&mapping->ranges, &start, len)) {
		start = DMP_MMAP_RANGES_START;
		if (!find_gap(&mapping->ranges, &start, len))
			return ERR_PTR(-EMFILE);
	}
	mmap_range = dmp_spares_get(mapping->ranges.spares, start, len);
	if (!mmap_range)
		return ERR_PTR(-ENOMEM);
	mmap_range->owner = extents;
	dmp_spanset_insert(&mapping->ranges, mmap_range);
	mapping->next_offset = start + len;
	return mmap_range;
}

/**
 * dmp_mmap_range_create() - give a block a range of file offsets
 * @mapping: its client's, not locked
 * @extents: whole pages; from now on they change only under the client's lock
 * @len: the length of the range
 *
 * Return: the range, or an ERR_PTR().
 */
struct dmp_span *dmp_mmap_range_create(struct dmp_mapping *mapping, struct dmp_extents *extents,
					 u64 len)
{
	struct dmp_span *mmap_range;

	if (len > DMP_MAX_RESERVE)
		return ERR_PTR(-EMFILE);
	rt_mutex_lock(&mapping->lock);
	mmap_range = place_mmap_range(mapping, extents, len);
	rt_mutex_unlock(&mapping->lock);
	return mmap_range;
}

void dmp_mmap_range_destroy(struct dmp_mapping *mapping, struct dmp_span *mmap_range)
{
	rt_mutex_lock(&mapping->lock);
	dmp_spanset_remove(&mapping->ranges, mmap_range);
	dmp_mapping_clear(mapping, mmap_range->start, mmap_range->len);
	dmp_spares_keep(mapping->ranges.spares, mmap_range);
	rt_mutex_unlock(&mapping->lock);
}

static bool resolve_in_region(struct dmp_l1 *l1, u64 address, u64 *len)
{
	struct dmp_range piece = { .start = address };
	const struct dmp_run *run;
	bool sees;

	dmp_region_lock(l1->region);
	run = dmp_map_piece(&l1->region->map, &piece, DMP_ADDRESS_END);
	sees = run && run->owner == &l1->owner &&
	       (run->state == DMP_RUN_MAPPABLE || run->state == DMP_RUN_FIXED);
	dmp_region_unlock(l1->region);
	*len = dmp_range_len(piece);
	return sees;
}

/**
 * dmp_l1_resolve() - find what a client may see at a file offset
 * @l1: its L1. Its mapping is locked until the pages are inserted, so whoever revokes them
 *	meanwhile unmaps them afterwards
 * @offset: a page-aligned offset in the region or in an mmap range
 * @address: takes the device address
 * @len: takes how many bytes from there the answer holds for
 *
 * Return: whether it may see them.
 */
bool dmp_l1_resolve(struct dmp_l1 *l1, u64 offset, u64 *address, u64 *len)
{
	const struct dmp_memory *memory = &l1->region->memory;
	struct devmempool_extent segment;
	const struct dmp_extent *extent;
	const struct dmp_span *span;
	bool sees;

	lockdep_assert_held(&l1->mapping.lock);
	*len = PAGE_SIZE;
	if (offset < memory->size) {
		if (!dmp_memory_segment(memory, offset, &segment) || segment.offset > offset)
			return false;
		*address = segment.address + (offset - segment.offset);
		sees = resolve_in_region(l1, *address, len);
		*len = min(*len, segment.offset + segment.length - offset);
		/* The segment may have gone meanwhile, and another have come at its addresses. */
		return sees && dmp_memory_offset(memory, *address) == offset;
	}
	span = dmp_spanset_at(&l1->mapping.ranges, offset);
	extent = span ? dmp_extents_find(span->owner, offset - span->start) : NULL;
	if (!extent)
		return false;
	*address = extent->span->start + (offset - span->start - extent->skip);
	*len = dmp_span_end(extent->span) - *address;
	return true;
}
