// SPDX-License-Identifier: GPL-2.0
/*
 * A grown chunk's whole life. The region's file offsets run up to its greatest size from the
 * start, so a client's one mapping never changes, and a chunk takes any that are vacant.
 *
 * Spans merge by device address, so segments that touch there must touch in offsets too.
 * A chunk therefore gets two pages more than it serves, and leaves one out where it touches.
 */
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "region/region.h"

#define GUARDS		(2 * PAGE_SIZE)
/* A region grows by this part of its greatest size at a time, within these bounds. */
#define STEP_SHIFT	5
#define SHORTEST_STEP	SZ_4M
#define LONGEST_STEP	SZ_256M

static u64 choose_length(const struct dmp_memory *memory, u64 gap, u64 want)
{
	u64 step = clamp_t(u64, memory->size >> STEP_SHIFT, SHORTEST_STEP, LONGEST_STEP);

	/* Near the end, leaves room for another who grows at the same time. */
	step = min(step, max_t(u64, gap / 2, SZ_1M));
	/* A multiple, since more requests of this size are likely. */
	return min(gap, want * max(div64_u64(step, want), 1ULL));
}

/* Gives @grown the first vacant offsets with room for @want, or else the most, if that is @least. */
static int reserve_offsets(struct dmp_memory *memory, struct dmp_grown *grown, u64 least, u64 want)
{
	struct dmp_growth *growth = memory->growth;
	u64 start = memory->base.size, most = 0;
	const struct dmp_span *next;
	int err = -ENOSPC;

	spin_lock(&growth->lock);
	for (next = dmp_spanset_first(&growth->by_offset); most < want;
	     next = dmp_spanset_next(next)) {
		u64 gap = (next ? next->start : memory->size) - start;

		if (gap > most) {
			most = gap;
			grown->offsets.start = start;
		}
		if (!next)
			break;
		start = dmp_span_end(next);
		if (!container_of(next, struct dmp_grown, offsets)->ready)
			err = -EAGAIN;
	}
	if (most >= least && growth->by_offset.count.spans < DMP_MAX_CHUNKS) {
		grown->offsets.len = choose_length(memory, most, want);
		dmp_spanset_insert(&growth->by_offset, &grown->offsets);
		err = 0;
	}
	spin_unlock(&growth->lock);
	return err;
}

/* Trims the chunk's segments to the offsets that it has, and lets them be looked up. */
static int publish(struct dmp_memory *memory, struct dmp_grown *grown)
{
	struct dmp_growth *growth = memory->growth;
	struct dmp_chunk *chunk = &grown->chunk;
	u64 left = grown->offsets.len, largest = dmp_room(chunk->largest_segment, GUARDS);
	size_t count = 0, i;

	grown->addresses = kvcalloc(chunk->nr_segments, sizeof(*grown->addresses), GFP_KERNEL);
	if (!grown->addresses)
		return -ENOMEM;
	spin_lock(&growth->lock);
	for (i = 0; i < chunk->nr_segments; i++) {
		struct devmempool_extent segment = chunk->segments[i];
		u64 end = segment.address + segment.length;

		/* Shorter segments that come first must leave offsets for the longest. */
		if (segment.length == chunk->largest_segment)
			largest = 0;
		segment.address += dmp_memory_has(memory, segment.address - 1) ? PAGE_SIZE : 0;
		end -= dmp_memory_has(memory, end) ? PAGE_SIZE : 0;
		segment.length = min(dmp_room(end, segment.address), dmp_room(left, largest));
		if (!segment.length)
			continue;
		segment.offset = dmp_span_end(&grown->offsets) - left;
		left -= segment.length;
		grown->addresses[count] = (struct dmp_span){
			.start = segment.address, .len = segment.length, .owner = grown,
		};
		dmp_spanset_insert(&growth->by_address, &grown->addresses[count]);
		chunk->segments[count++] = segment;
	}
	chunk->nr_segments = count;
	grown->published = true;
	spin_unlock(&growth->lock);
	return count ? 0 : -ENOMEM;
}

static void free_grown(struct dmp_memory *memory, struct dmp_grown *grown)
{
	struct dmp_growth *growth = memory->growth;
	size_t i;

	spin_lock(&growth->lock);
	dmp_spanset_remove(&growth->by_offset, &grown->offsets);
	for (i = 0; grown->published && i < grown->chunk.nr_segments; i++)
		dmp_spanset_remove(&growth->by_address, &grown->addresses[i]);
	spin_unlock(&growth->lock);
	dmp_chunk_release(memory, &grown->chunk);
	kvfree(grown->chunk.segments);
	kvfree(grown->addresses);
	kfree(grown);
}

/* Takes @len bytes from the host, or with no luck leaves the chunk empty. */
static noinline_for_stack int take(struct dmp_memory *memory, struct dmp_chunk *chunk, u64 least,
				   u64 len)
{
	struct dmp_config config = {
		.args = { .flags = memory->growth->flags, .min_segment = least + GUARDS },
	};
	int err;

	chunk->size = len + GUARDS;
	err = dmp_chunk_take(memory, chunk, &config);
	if (err) {
		dmp_chunk_release(memory, chunk);
		kvfree(chunk->segments);
		*chunk = (struct dmp_chunk){};
	}
	return err;
}

/* Puts the chunk's memory in the map. @spares has two nodes for each segment. */
static void fill_map(struct dmp_region *region, struct dmp_grown *grown, struct dmp_spares *spares)
{
	struct dmp_growth *growth = region->memory.growth;
	u64 bytes = 0;
	size_t i;

	for (i = 0; i < grown->chunk.nr_segments; i++) {
		dmp_region_lock(region);
		dmp_spares_push(&region->map.spare_spans, dmp_spares_pop(spares));
		dmp_spares_push(&region->map.spare_spans, dmp_spares_pop(spares));
		dmp_map_add(&region->map, dmp_span_range(&grown->addresses[i]));
		dmp_region_unlock(region);
		bytes += grown->addresses[i].len;
	}
	spin_lock(&growth->lock);
	dmp_spanset_remove(&growth->by_offset, &grown->offsets);
	grown->offsets.len = bytes;
	dmp_spanset_insert(&growth->by_offset, &grown->offsets);
	grown->ready = true;
	spin_unlock(&growth->lock);

	dmp_region_lock(region);
	dmp_waiters_offer(region, NULL, bytes);
	dmp_region_unlock(region);
}

/**
 * dmp_region_grow() - take more memory from the host; call as a client, with no lock held
 * @region: a region that can grow
 * @least: the bytes that must come in one segment; whole pages
 * @want: the bytes that would do, which are at least as many
 *
 * Return: 0; -ENOSPC if it has no room to grow that far, or -EAGAIN if others are growing into
 * that room; -ENOMEM if the host has nothing to give, or -EADDRNOTAVAIL if the IOMMU has no
 * addresses left; -EINTR or -ENODEV.
 */
int dmp_region_grow(struct dmp_region *region, u64 least, u64 want)
{
	struct dmp_grown *grown = kzalloc(sizeof(*grown), GFP_KERNEL | __GFP_RETRY_MAYFAIL);
	struct dmp_memory *memory = &region->memory;
	struct dmp_spares spares = {};
	int err;

	err = grown ? reserve_offsets(memory, grown, least, want) : -ENOMEM;
	if (err) {
		kfree(grown);
		return err;
	}
	err = take(memory, &grown->chunk, least, grown->offsets.len);
	if (err && grown->offsets.len > want && !fatal_signal_pending(current))
		err = take(memory, &grown->chunk, least, want);
	err = err ?: publish(memory, grown) ?: dmp_spares_reserve(&spares, 2 * grown->chunk.nr_segments);
	if (err)
		free_grown(memory, grown);
	else
		fill_map(region, grown, &spares);
	dmp_spares_trim(&spares, 0);
	if (!err || err == -ENODEV || err == -EADDRNOTAVAIL)
		return err;
	return fatal_signal_pending(current) ? -EINTR : -ENOMEM;
}

/* The first chunk in use from @offset up, or NULL. It stays while the shrinking lock is held. */
struct dmp_grown *dmp_grown_from(struct dmp_memory *memory, u64 offset)
{
	struct dmp_growth *growth = memory->growth;
	struct dmp_span *span;

	lockdep_assert_held(&growth->shrinking);
	spin_lock(&growth->lock);
	span = dmp_spanset_from(&growth->by_offset, offset);
	while (span && !container_of(span, struct dmp_grown, offsets)->ready)
		span = dmp_spanset_next(span);
	spin_unlock(&growth->lock);
	return span ? container_of(span, struct dmp_grown, offsets) : NULL;
}

/* Whether all of a chunk is in @set, which is the region's index or its clean pages. */
bool dmp_grown_is_in(const struct dmp_grown *grown, const struct dmp_spanset *set)
{
	size_t i;

	for (i = 0; i < grown->chunk.nr_segments; i++) {
		const struct dmp_span *span = dmp_spanset_at(set, grown->addresses[i].start);

		if (!span || span->len != grown->addresses[i].len)
			return false;
	}
	return true;
}

/* Gives a chunk back to the host, if all of it is clean. Returns its bytes, or 0. */
u64 dmp_region_give_back(struct dmp_region *region, struct dmp_grown *grown)
{
	u64 bytes = grown->offsets.len;
	bool clean;
	size_t i;

	lockdep_assert_held(&region->memory.growth->shrinking);
	dmp_region_lock(region);
	clean = dmp_grown_is_in(grown, &region->map.clean) &&
		(!atomic_read(&region->unstitching) || dmp_region_gone(region));
	for (i = 0; clean && i < grown->chunk.nr_segments; i++)
		dmp_map_remove(&region->map, dmp_span_range(&grown->addresses[i]));
	dmp_region_unlock(region);
	if (!clean)
		return 0;
	free_grown(&region->memory, grown);
	return bytes;
}

/* Lets memory that has its first chunk grow to @size. Returns 0 or -ENOMEM. */
int dmp_growth_init(struct dmp_memory *memory, u64 size, u32 flags)
{
	struct dmp_growth *growth = kzalloc(sizeof(*growth), GFP_KERNEL);

	if (!growth)
		return -ENOMEM;
	growth->flags = flags;
	mutex_init(&growth->shrinking);
	spin_lock_init(&growth->lock);
	dmp_spanset_init(&growth->by_offset, NULL);
	dmp_spanset_init(&growth->by_address, NULL);
	memory->growth = growth;
	memory->capabilities |= DEVMEMPOOL_CAP_GROWS;
	memory->largest_segment = max(memory->largest_segment, size - memory->size);
	memory->size = size;
	return 0;
}

/* Gives back every grown chunk of a region that has no client, and will get none. */
void dmp_growth_end(struct dmp_region *region)
{
	struct dmp_growth *growth = region->memory.growth;
	struct dmp_grown *grown;

	if (!growth)
		return;
	mutex_lock(&growth->shrinking);
	while ((grown = dmp_grown_from(&region->memory, 0)))
		if (WARN_ON_ONCE(!dmp_region_give_back(region, grown)))
			break;
	mutex_unlock(&growth->shrinking);
}
