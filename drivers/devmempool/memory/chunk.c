// SPDX-License-Identifier: GPL-2.0
/* Taking a chunk of memory from a backing, and giving it back. */
#include <linux/slab.h>
#include <linux/sort.h>

#include "compat.h"
#include "memory/memory.h"

/* A long table is no reason to start the OOM killer. */
#define TABLE_GFP	(GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)

/* Records a run that a backing has taken. If this fails, the run is still the caller's. */
int dmp_chunk_add(struct dmp_chunk *chunk, u64 phys, u64 len)
{
	size_t count = chunk->nr_runs;

	/* The array doubles whenever its length reaches a power of two. */
	if (!(count & (count - 1))) {
		struct dmp_phys_run *runs = kvcalloc(count * 2 + 1, sizeof(*runs), TABLE_GFP);

		if (!runs)
			return -ENOMEM;
		if (count)
			memcpy(runs, chunk->runs, count * sizeof(*runs));
		kvfree(chunk->runs);
		chunk->runs = runs;
	}
	chunk->runs[chunk->nr_runs++] = (struct dmp_phys_run){
		.extent = { .address = phys, .length = len },
		.phys = phys,
	};
	return 0;
}

static int take_addresses(struct dmp_chunk *chunk, struct dmp_config *config, u64 end)
{
	if (config->args.base + chunk->size > end)
		return dmp_config_fail(config, -EINVAL,
				       "the range passes the DMA mask of %u bits: lower base or size, or raise dma_bits",
				       chunk->memory->dma.bits);
	return dmp_chunk_add(chunk, config->args.base, chunk->size);
}

static const struct dmp_backing dmp_backing_device = {
	.capabilities = DEVMEMPOOL_CAP_COHERENT,
	.take = take_addresses,
};

static const struct dmp_backing *const backings[] = {
	[DEVMEMPOOL_BACKING_SYSTEM] = &dmp_backing_system,
	[DEVMEMPOOL_BACKING_CMA] = &dmp_backing_cma,
	[DEVMEMPOOL_BACKING_RESERVED] = &dmp_backing_reserved,
	[DEVMEMPOOL_BACKING_DEVICE] = &dmp_backing_device,
};

static int compare_phys(const void *a, const void *b)
{
	const struct dmp_phys_run *x = a, *y = b;

	return (x->phys > y->phys) - (x->phys < y->phys);
}

/* Sorts the physical runs, and joins those that touch. Returns the length of the longest. */
static u64 arrange_runs(struct dmp_chunk *chunk)
{
	struct dmp_phys_run *last = chunk->runs;
	u64 longest;
	size_t i;

	sort(chunk->runs, chunk->nr_runs, sizeof(*last), compare_phys, NULL);
	longest = last->extent.length;
	for (i = 1; i < chunk->nr_runs; i++) {
		if (chunk->runs[i].phys == last->phys + last->extent.length)
			last->extent.length += chunk->runs[i].extent.length;
		else
			*++last = chunk->runs[i];
		longest = max(longest, last->extent.length);
	}
	chunk->nr_runs = last - chunk->runs + 1;
	return longest;
}

/* Gives a chunk the segments that sorted @runs make for the device, with offsets from 0. */
int dmp_chunk_find_segments(struct dmp_chunk *chunk, const struct dmp_phys_run *runs, size_t count)
{
	struct devmempool_extent *last = NULL;
	u64 offset = 0;
	size_t i;

	chunk->segments = kvcalloc(count, sizeof(*last), TABLE_GFP);
	if (!chunk->segments)
		return -ENOMEM;
	for (i = 0; i < count; i++) {
		const struct devmempool_extent *extent = &runs[i].extent;

		if (!last || extent->address != last->address + last->length) {
			last = &chunk->segments[chunk->nr_segments++];
			last->address = extent->address;
			last->offset = offset;
		}
		last->length += extent->length;
		offset += extent->length;
		chunk->largest_segment = max(chunk->largest_segment, last->length);
	}
	return 0;
}

/* Sets the memory type of the kernel's own mapping, where the CPU wants all to agree. */
static int set_memory_type(const struct dmp_memory *memory, u64 phys, u64 len, bool write_combined)
{
	if (!len || !memory->has_pages || !dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED))
		return 0;
	return dmp_set_memory_type(phys, len, write_combined);
}

/* Lets go of some of a chunk's pages, and gives them back if the backing takes any part. */
void dmp_memory_put_pages(const struct dmp_memory *memory, u64 phys, u64 len)
{
	set_memory_type(memory, phys, len, false);
	if (memory->backing->put)
		memory->backing->put(phys, len);
}

static int check_largest_segment(struct dmp_config *config, u64 largest)
{
	if (largest >= config->args.min_segment)
		return 0;
	return dmp_config_fail(config, -ENOMEM,
			       "the largest segment to be had is %lluK: lower min_segment, load earlier after boot, or use backing cma or reserved",
			       largest >> 10);
}

/*
 * Gets the chunk's size from the backing. Whoever drives the device can read every page that is
 * mapped, in a segment or not, so all are zeroed here. Call dmp_chunk_release() even after an error.
 */
static int take(struct dmp_memory *memory, struct dmp_chunk *chunk, struct dmp_config *config)
{
	bool first = chunk == &memory->base;
	u64 longest;
	int err;

	chunk->memory = memory;
	dmp_dma_user_init(&chunk->user, NULL);
	err = memory->backing->take(chunk, config, memory->dma.phys_end);
	if (!err && first)
		err = dmp_dma_check(memory, config);
	if (err)
		return err;
	longest = arrange_runs(chunk);
	/* Memory that will not do need not be zeroed. An IOMMU may join the first chunk's runs. */
	if (!first || !memory->dma.translated)
		err = check_largest_segment(config, longest);
	if (!err && dmp_memory_can(memory, DEVMEMPOOL_CAP_CPU))
		err = dmp_chunk_prepare(chunk, true);
	for (size_t i = 0; !err && i < chunk->nr_runs; i++)
		if (set_memory_type(memory, chunk->runs[i].phys, chunk->runs[i].extent.length, true))
			err = dmp_config_fail(config, -EOPNOTSUPP,
					      "this memory cannot be write-combined: drop write_combined");
	return err;
}

/**
 * dmp_chunk_take_more() - get zeroed memory to grow by, which is not mapped yet
 * @memory: what it is to be part of
 * @chunk: takes the memory
 * @len: its bytes
 * @least: those of its longest physical run
 *
 * Return: 0 or a negative errno. Call dmp_chunk_release() in both cases.
 */
noinline_for_stack int dmp_chunk_take_more(struct dmp_memory *memory, struct dmp_chunk *chunk,
					   u64 len, u64 least)
{
	struct dmp_config config = { .args = { .flags = memory->flags, .min_segment = least } };

	*chunk = (struct dmp_chunk){ .size = len };
	return take(memory, chunk, &config);
}

/* Maps a chunk for the device. Errors are as dmp_dma_explain() takes them. */
int dmp_chunk_map(struct dmp_chunk *chunk)
{
	const struct dmp_dma *dma = &chunk->memory->dma;
	int err = dmp_dma_map(chunk);

	/* Behind an IOMMU it has been written back already, before the device could reach it. */
	if (!err && dma->needs_sync && !dma->translated)
		err = dmp_chunk_prepare(chunk, false);
	return err;
}

/* Unmaps it and gives it back, if it has been taken. Its segments are left to the caller. */
void dmp_chunk_release(struct dmp_memory *memory, struct dmp_chunk *chunk)
{
	if (!chunk->memory)
		return;
	dmp_dma_remove_user(&memory->dma, &chunk->user);
	for (size_t i = 0; i < chunk->nr_runs; i++)
		dmp_memory_put_pages(memory, chunk->runs[i].phys, chunk->runs[i].extent.length);
	if (memory->backing->release)
		memory->backing->release(chunk);
	kvfree(chunk->runs);
	chunk->runs = NULL;
	chunk->memory = NULL;
}

static int map_base(struct dmp_memory *memory, struct dmp_config *config)
{
	struct dmp_chunk *base = &memory->base;
	int err = dmp_chunk_map(base);

	if (err)
		return dmp_dma_explain(base, config, err);
	if (dmp_memory_grows(memory)) {
		/* With offsets to spare, a block that stays keeps no longer one from having some. */
		memory->size = min(2 * memory->capacity, DEVMEMPOOL_REGION_PAGE_OFFSET);
		memory->largest_segment = memory->capacity - base->size;
		/* A mapping that an IOMMU has made can only be undone as a whole. */
		memory->divisible = memory->backing->put && memory->dma.direct;
	}
	return dmp_chunk_find_segments(base, base->runs, base->nr_runs);
}

/**
 * dmp_backing_take() - give a region's memory its first chunk
 * @memory: zeroed but for its bound device, see dmp_dma_bind()
 * @config: the request, checked
 *
 * Return: 0 or a negative errno. Call dmp_backing_release() in both cases.
 */
int dmp_backing_take(struct dmp_memory *memory, struct dmp_config *config)
{
	const struct devmempool_region_create *args = &config->args;
	int err;

	memory->size = args->length;
	memory->capacity = max(args->length, args->max_length);
	memory->flags = args->flags;
	memory->backing = backings[args->backing];
	memory->capabilities |= memory->backing->capabilities;
	memory->has_pages = args->backing <= DEVMEMPOOL_BACKING_CMA;
	if (args->flags & DEVMEMPOOL_REGION_WRITE_COMBINED)
		memory->capabilities |= DEVMEMPOOL_CAP_WRITE_COMBINED;
	if (args->max_length > args->length)
		memory->capabilities |= DEVMEMPOOL_CAP_GROWS;
	memory->base.size = args->length;
	err = take(memory, &memory->base, config);
	if (!err && dmp_paging_is_possible(memory))
		err = dmp_paging_start(memory, config);
	else if (!err)
		err = map_base(memory, config);
	err = err ?: check_largest_segment(config, memory->base.largest_segment);
	memory->largest_segment = clamp(memory->base.largest_segment, memory->largest_segment,
					memory->capacity);
	/* Making a region has one errno for every shortage, and the cause in words. */
	return err == -EADDRNOTAVAIL ? -ENOMEM : err;
}

/* Gives back all the memory, and the device. The first chunk's segments stay, for reports. */
void dmp_backing_release(struct dmp_memory *memory)
{
	dmp_dma_cut_off(memory);
	dmp_tracts_drop(memory, (struct dmp_range){ 0, DMP_ADDRESS_END }, true);
	dmp_paging_end(memory);
	dmp_chunk_release(memory, &memory->base);
	dmp_dma_unbind(&memory->dma);
}
