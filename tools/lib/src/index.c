// SPDX-License-Identifier: MIT
/*
 * From a pointer to its block. A program that never asks pays nothing: the
 * first lookup builds the index from the records. A range that cannot join it
 * for lack of memory leaves it incomplete, and the next miss builds it again.
 */
#include <search.h>

#include "record.h"

/* Ranges never overlap, so a range of one byte equals the range that it lies in. */
static int compare_ranges(const void *left, const void *right)
{
	const struct cpu_range *a = left, *b = right;
	uintptr_t a_start = (uintptr_t)a->start, b_start = (uintptr_t)b->start;

	if (a_start < b_start)
		return b_start - a_start < a->length ? 0 : -1;
	return a_start - b_start < b->length ? 0 : 1;
}

void dmpi_index_add(struct dmp_pool *pool, struct cpu_range *range)
{
	if (!pool->indexing || !range->start || range->indexed)
		return;
	range->indexed = tsearch(range, &pool->index, compare_ranges);
	pool->index_complete &= range->indexed;
}

void dmpi_index_remove(struct dmp_pool *pool, struct cpu_range *range)
{
	if (range->indexed)
		tdelete(range, &pool->index, compare_ranges);
	range->indexed = false;
}

static void index_block(struct dmp_pool *pool, uint64_t handle)
{
	struct tracked *tracked;
	int err = dmpi_track(pool, handle, &tracked);

	if (err == -ENOMEM)
		pool->index_complete = false;
	if (err)
		return;
	for (struct cpu_range *range = &tracked->range; range; range = range->next)
		dmpi_index_add(pool, range);
}

void dmpi_index_new_block(struct dmp_pool *pool, uint64_t handle)
{
	pthread_mutex_lock(&pool->lock);
	index_block(pool, handle);
	pthread_mutex_unlock(&pool->lock);
}

static void build_index(struct dmp_pool *pool)
{
	/* Either the scan sees a block that is being allocated, or its thread sees this flag. */
	store_ordered(&pool->indexing, true);
	pool->index_complete = true;
	for (uint32_t chunk = 0; chunk < RECORD_CHUNKS; chunk++) {
		struct record *records = load_ordered(&pool->records[chunk]);

		for (uint32_t i = 0; records && i < RECORDS_PER_CHUNK; i++) {
			uint64_t tag = load_ordered(&records[i].tag);
			uint32_t slot = chunk << RECORD_CHUNK_BITS | i;

			if (tag)
				index_block(pool, (tag & ~TAG_BITS) | slot);
		}
	}
}

/* An expandable block keeps its pointer even when it is empty. */
static bool names_its_block(struct cpu_range *range, size_t offset)
{
	return offset < load_relaxed(&range->in_use) ||
	       (!offset && range->owner->block.kind == DMP_KIND_EXPANDABLE);
}

int dmpi_index_find(struct dmp_pool *pool, const void *pointer, struct cpu_range **range)
{
	struct cpu_range byte = { .start = (char *)pointer, .length = 1 };
	struct cpu_range **found = tfind(&byte, &pool->index, compare_ranges);

	if (!found && !pool->index_complete && has_pointers(pool)) {
		build_index(pool);
		found = tfind(&byte, &pool->index, compare_ranges);
		if (!found && !pool->index_complete)
			return failed(dmpi_fail_call(-ENOMEM, "cannot index the pool's blocks"));
	}
	if (!found || !names_its_block(*found, byte.start - (*found)->start))
		return failed(dmpi_fail(ENOENT, "%p lies in no live block of this pool", pointer));
	*range = *found;
	return 0;
}
