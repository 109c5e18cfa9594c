// SPDX-License-Identifier: GPL-2.0
/*
 * Tracts: the record of memory that can leave its addresses, which is all of a paged region and
 * what any other has grown by.
 *
 * Outside a paged region each tract is a segment. Spans merge by device address, so segments that
 * touch there would have to touch in offsets too. A new tract leaves out a page where it touches.
 */
#include <linux/slab.h>

#include "memory/memory.h"

#define tract_of(span, member)	container_of(span, struct dmp_tract, member)

struct dmp_tract *dmp_tract_new(void)
{
	return kzalloc(sizeof(struct dmp_tract), GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
}

/* The tract at a device address, or NULL. */
struct dmp_tract *dmp_tract_at(struct dmp_memory *memory, u64 address)
{
	struct dmp_span *span = dmp_spanset_at(&memory->tracts.by_address, address);

	lockdep_assert_held(&memory->tracts.lock);
	return span ? tract_of(span, addresses) : NULL;
}

static void insert(struct dmp_memory *memory, struct dmp_tract *tract)
{
	dmp_spanset_insert(&memory->tracts.by_address, &tract->addresses);
	tract->offsets.len = tract->addresses.len;
	if (!memory->paging)
		dmp_spanset_insert(&memory->tracts.by_offset, &tract->offsets);
}

static void erase(struct dmp_memory *memory, struct dmp_tract *tract)
{
	dmp_spanset_remove(&memory->tracts.by_address, &tract->addresses);
	if (!memory->paging)
		dmp_spanset_remove(&memory->tracts.by_offset, &tract->offsets);
}

/* Lets a new tract be looked up. In paged memory its address gives its offset. */
void dmp_tract_publish(struct dmp_memory *memory, struct dmp_tract *tract, u64 offset)
{
	tract->offsets.start = offset;
	spin_lock(&memory->tracts.lock);
	insert(memory, tract);
	spin_unlock(&memory->tracts.lock);
}

/* Ends a tract that cannot be looked up; with @put, its pages go back to the backing. */
void dmp_tract_delete(struct dmp_memory *memory, struct dmp_tract *tract, bool put)
{
	if (put && memory->divisible)
		dmp_memory_put_pages(memory, tract->phys, tract->addresses.len);
	if (tract->chunk && refcount_dec_and_test(&tract->chunk->tracts)) {
		dmp_chunk_release(memory, tract->chunk);
		kfree(tract->chunk);
	}
	kfree(tract);
}

static bool is_taken(struct dmp_memory *memory, u64 address)
{
	bool taken;

	spin_lock(&memory->tracts.lock);
	taken = dmp_chunk_segment_at(&memory->base, address) || dmp_tract_at(memory, address);
	spin_unlock(&memory->tracts.lock);
	return taken;
}

/* Gives a tract up to @most bytes of its mapped chunk, which touch no other memory. */
static void trim(struct dmp_memory *memory, struct dmp_tract *tract, u64 most)
{
	const struct dmp_phys_run *run = tract->chunk->runs;
	u64 start = run->extent.address, all = run->extent.length;
	u64 lead = is_taken(memory, start - 1) ? PAGE_SIZE : 0;
	u64 len = min(most, dmp_room(all, lead + (is_taken(memory, start + all) ? PAGE_SIZE : 0)));

	tract->addresses.start = start + lead;
	tract->addresses.len = len;
	tract->phys = run->phys + lead;
	if (!memory->divisible)
		return;
	/* The chunk is now only a mapping, which lasts until its last tract has gone. */
	tract->chunk->nr_runs = 0;
	dmp_memory_put_pages(memory, run->phys, lead);
	dmp_memory_put_pages(memory, tract->phys + len, all - lead - len);
}

/**
 * dmp_tract_carve() - map one run of new memory for a device that is not paged
 * @memory: the memory, which nobody else is adding to
 * @taken: from dmp_chunk_take_more(); loses its last run, unless there is no memory to record that
 * @most: the most bytes that are wanted
 *
 * Return: a tract, perhaps of length 0, to publish or delete; or an ERR_PTR().
 */
struct dmp_tract *dmp_tract_carve(struct dmp_memory *memory, struct dmp_chunk *taken, u64 most)
{
	const struct dmp_phys_run *run = &taken->runs[taken->nr_runs - 1];
	struct dmp_chunk *chunk = kzalloc(sizeof(*chunk), GFP_KERNEL | __GFP_RETRY_MAYFAIL);
	struct dmp_tract *tract = dmp_tract_new();
	int err = -ENOMEM;

	if (chunk && tract && !dmp_chunk_add(chunk, run->phys, run->extent.length)) {
		taken->nr_runs--;
		chunk->memory = memory;
		chunk->size = run->extent.length;
		chunk->cookie = taken->cookie;
		refcount_set(&chunk->tracts, 1);
		dmp_dma_user_init(&chunk->user, NULL);
		err = dmp_chunk_map(chunk);
		if (!err) {
			tract->chunk = chunk;
			trim(memory, tract, most);
			return tract;
		}
		dmp_chunk_release(memory, chunk);
	}
	kfree(chunk);
	kfree(tract);
	return ERR_PTR(err == -EIO && memory->dma.translated ? -EADDRNOTAVAIL : err);
}

static int split(struct dmp_memory *memory, u64 address)
{
	struct dmp_tract *tail = dmp_tract_new(), *tract;

	spin_lock(&memory->tracts.lock);
	tract = dmp_tract_at(memory, address);
	if (tract && tract->addresses.start == address)
		tract = NULL;
	if (tract && tail) {
		u64 keep = address - tract->addresses.start;

		erase(memory, tract);
		*tail = *tract;
		tract->addresses.len = keep;
		tail->addresses.start += keep;
		tail->addresses.len -= keep;
		tail->offsets.start += keep;
		tail->phys += keep;
		if (tail->chunk)
			refcount_inc(&tail->chunk->tracts);
		insert(memory, tract);
		insert(memory, tail);
	}
	spin_unlock(&memory->tracts.lock);
	if (tract)
		return tail ? 0 : -ENOMEM;
	kfree(tail);
	return 0;
}

/* Makes @range a whole number of tracts. Returns 0 or -ENOMEM. */
int dmp_tracts_isolate(struct dmp_memory *memory, struct dmp_range range)
{
	return split(memory, range.start) ?: split(memory, range.end);
}

/* Takes the first tract in @range out of the sets, if there is one. */
static struct dmp_tract *take_first(struct dmp_memory *memory, struct dmp_range range)
{
	struct dmp_tract *tract = NULL;
	struct dmp_span *span;

	cond_resched();
	spin_lock(&memory->tracts.lock);
	span = dmp_spanset_from(&memory->tracts.by_address, range.start);
	if (span && span->start < range.end) {
		tract = tract_of(span, addresses);
		erase(memory, tract);
	}
	spin_unlock(&memory->tracts.lock);
	return tract;
}

/* Deletes the tracts of an isolated range. */
void dmp_tracts_drop(struct dmp_memory *memory, struct dmp_range range, bool put)
{
	struct dmp_tract *tract;

	while (range.start < range.end && (tract = take_first(memory, range))) {
		/* Unless the memory is paged, a new tract may come at addresses whose pages have gone. */
		range.start = dmp_span_end(&tract->addresses);
		dmp_tract_delete(memory, tract, put);
	}
}

/* Records that the pages of an isolated range now start at @to. */
void dmp_tracts_shift(struct dmp_memory *memory, struct dmp_range range, u64 to)
{
	struct dmp_tract *tract;

	while ((tract = take_first(memory, range))) {
		tract->addresses.start += to - range.start;
		dmp_tract_publish(memory, tract, 0);
	}
}

/* Whether @range, which is part of one segment, could go back to the host by itself. */
bool dmp_memory_may_return(struct dmp_memory *memory, struct dmp_range range)
{
	const struct dmp_tract *tract;
	bool may;

	spin_lock(&memory->tracts.lock);
	tract = dmp_tract_at(memory, range.start);
	may = tract && (memory->divisible || tract->addresses.len == dmp_range_len(range));
	spin_unlock(&memory->tracts.lock);
	return may;
}

/* Gives such a range back, which nobody may use meanwhile. Returns 0, or -ENOMEM and keeps it. */
int dmp_memory_return(struct dmp_memory *memory, struct dmp_range range)
{
	int err = dmp_tracts_isolate(memory, range);

	if (!err && memory->paging)
		dmp_paging_empty(memory, range, true);
	else if (!err)
		dmp_tracts_drop(memory, range, true);
	return err;
}
