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

/* Joins the runs that touch for the device, and gives them offsets from 0. */
static int find_segments(struct dmp_chunk *chunk)
{
	struct devmempool_extent *last = NULL;
	u64 offset = 0;
	size_t i;

	chunk->segments = kvcalloc(chunk->nr_runs, sizeof(*last), TABLE_GFP);
	if (!chunk->segments)
		return -ENOMEM;
	for (i = 0; i < chunk->nr_runs; i++) {
		const struct devmempool_extent *extent = &chunk->runs[i].extent;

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
static int set_memory_type(const struct dmp_chunk *chunk, bool write_combined)
{
	const struct dmp_memory *memory = chunk->memory;
	size_t i;
	int err = 0;

	if (!memory->has_pages || !dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED))
		return 0;
	for (i = 0; i < chunk->nr_runs && !err; i++)
		err = dmp_set_memory_type(chunk->runs[i].phys, chunk->runs[i].extent.length,
					  write_combined);
	return err;
}

static int check_largest_segment(struct dmp_config *config, u64 largest)
{
	if (largest >= config->args.min_segment)
		return 0;
	return dmp_config_fail(config, -ENOMEM,
			       "the largest segment to be had is %lluK: lower min_segment, load earlier after boot, or use backing cma or reserved",
			       largest >> 10);
}

/**
 * dmp_chunk_take() - get memory from the backing, zero it, and map it for the device
 * @memory: what it is to be part of
 * @chunk: zeroed but for its size
 * @config: the request, checked
 *
 * Whoever drives the device can read every page that is mapped, in a segment or not.
 * So all are zeroed first.
 *
 * Return: 0 or a negative errno. Call dmp_chunk_release() in both cases.
 */
int dmp_chunk_take(struct dmp_memory *memory, struct dmp_chunk *chunk, struct dmp_config *config)
{
	u64 longest;
	int err;

	chunk->memory = memory;
	dmp_dma_user_init(&chunk->user, NULL);
	err = memory->backing->take(chunk, config, dmp_dma_phys_end(&memory->dma));
	if (!err && chunk == &memory->base)
		err = dmp_dma_check(memory, config);
	if (err)
		return err;
	longest = arrange_runs(chunk);
	/* Only an IOMMU joins runs. With none, memory that will not do need not be zeroed. */
	if (!memory->dma.translated)
		err = check_largest_segment(config, longest);
	if (!err && dmp_memory_can(memory, DEVMEMPOOL_CAP_CPU))
		err = dmp_chunk_prepare(chunk, true);
	if (err)
		return err;
	if (set_memory_type(chunk, true))
		return dmp_config_fail(config, -EOPNOTSUPP,
				       "this memory cannot be write-combined: drop write_combined");
	err = dmp_dma_map(chunk, config);
	if (!err && memory->dma.needs_sync)
		err = dmp_chunk_prepare(chunk, false);
	return err ?: find_segments(chunk) ?: check_largest_segment(config, chunk->largest_segment);
}

/* Unmaps it and gives it back, if it has been taken. Its segments are left to the caller. */
void dmp_chunk_release(struct dmp_memory *memory, struct dmp_chunk *chunk)
{
	if (!chunk->memory)
		return;
	dmp_dma_remove_user(&memory->dma, &chunk->user);
	set_memory_type(chunk, false);
	if (memory->backing->release)
		memory->backing->release(chunk);
	kvfree(chunk->runs);
	chunk->runs = NULL;
	chunk->memory = NULL;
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
	int err;

	memory->size = config->args.length;
	memory->backing = backings[config->args.backing];
	memory->capabilities |= memory->backing->capabilities;
	memory->has_pages = config->args.backing <= DEVMEMPOOL_BACKING_CMA;
	if (config->args.flags & DEVMEMPOOL_REGION_WRITE_COMBINED)
		memory->capabilities |= DEVMEMPOOL_CAP_WRITE_COMBINED;
	memory->base.size = memory->size;
	err = dmp_chunk_take(memory, &memory->base, config);
	memory->largest_segment = memory->base.largest_segment;
	/* Making a region has one errno for every shortage, and the cause in words. */
	return err == -EADDRNOTAVAIL ? -ENOMEM : err;
}

/* Gives back that chunk and the device. The segments stay, for reports. */
void dmp_backing_release(struct dmp_memory *memory)
{
	dmp_dma_cut_off(memory);
	dmp_chunk_release(memory, &memory->base);
	dmp_dma_unbind(&memory->dma);
}
