// SPDX-License-Identifier: GPL-2.0
/* A region's chunks: translating their addresses, and zeroing, syncing and probing their pages. */
#include <linux/bsearch.h>
#include <linux/dma-mapping.h>
#include <linux/highmem.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include <devmempool/limits.h>
#include <devmempool/memory.h>

/* Records a run that a backing has taken. If this fails, the run is still the caller's. */
int dmp_memory_add(struct dmp_memory *memory, u64 phys, u64 len)
{
	size_t count = memory->nr_chunks;

	/* The array doubles whenever its length reaches a power of two. */
	if (!(count & (count - 1))) {
		struct dmp_chunk *chunks = kvcalloc(count * 2 + 1, sizeof(*chunks), GFP_KERNEL);

		if (!chunks)
			return -ENOMEM;
		if (count)
			memcpy(chunks, memory->chunks, count * sizeof(*chunks));
		kvfree(memory->chunks);
		memory->chunks = chunks;
	}
	memory->chunks[memory->nr_chunks++] = (struct dmp_chunk){
		.extent = { .address = phys, .length = len },
		.phys = phys,
	};
	return 0;
}

static int compare_with_run(u64 key, u64 start, u64 len)
{
	return key < start ? -1 : key - start >= len;
}

/* Serves chunks too, which start with their extent. */
static int compare_address(const void *key, const void *element)
{
	const struct devmempool_extent *extent = element;

	return compare_with_run(*(const u64 *)key, extent->address, extent->length);
}

static int compare_offset(const void *key, const void *element)
{
	const struct devmempool_extent *extent = element;

	return compare_with_run(*(const u64 *)key, extent->offset, extent->length);
}

u64 dmp_memory_search_offset(const struct dmp_memory *memory, u64 address)
{
	const struct devmempool_extent *segment;

	segment = bsearch(&address, memory->segments, memory->nr_segments, sizeof(*segment),
			  compare_address);
	return segment->offset + (address - segment->address);
}

/* The device address of an offset that lies in the memory. */
u64 dmp_memory_address(const struct dmp_memory *memory, u64 offset)
{
	const struct devmempool_extent *segment;

	segment = bsearch(&offset, memory->segments, memory->nr_segments, sizeof(*segment),
			  compare_offset);
	return segment->address + (offset - segment->offset);
}

/**
 * dmp_memory_phys() - translate a device address
 * @memory: memory that the CPU can reach
 * @address: a device address in it
 * @len: the length of a range from there; shortened to what is physically contiguous
 *
 * Return: the physical address.
 */
u64 dmp_memory_phys(const struct dmp_memory *memory, u64 address, u64 *len)
{
	const struct dmp_chunk *chunk;
	u64 skip;

	chunk = __inline_bsearch(&address, memory->chunks, memory->nr_chunks, sizeof(*chunk),
				 compare_address);
	skip = address - chunk->extent.address;
	*len = min(*len, chunk->extent.length - skip);
	return chunk->phys + skip;
}

static void zero_pages(u64 phys, size_t len)
{
	while (len) {
		size_t offset = offset_in_page(phys), step = min_t(size_t, len, PAGE_SIZE - offset);
		void *vaddr = kmap_local_page(pfn_to_page(PHYS_PFN(phys)));

		if (step == PAGE_SIZE)
			clear_page(vaddr);
		else
			memset(vaddr + offset, 0, step);
		kunmap_local(vaddr);
		phys += step;
		len -= step;
	}
}

/* The range is physically contiguous, as the DMA API assumes behind an IOMMU. */
static void sync_run(struct dmp_dma *dma, u64 address, size_t len,
		     enum devmempool_direction direction)
{
	down_read(&dma->lock);
	if (!dma->gone && direction == DEVMEMPOOL_SYNC_TO_DEVICE)
		dma_sync_single_for_device(dma->dev, address, len, DMA_TO_DEVICE);
	else if (!dma->gone)
		dma_sync_single_for_cpu(dma->dev, address, len, DMA_FROM_DEVICE);
	up_read(&dma->lock);
}

static int walk_in_steps(struct dmp_memory *memory, u64 address, u64 len, bool zero,
			 enum devmempool_direction direction)
{
	while (len) {
		u64 step = min(len, DMP_STEP_BYTES);
		u64 phys = dmp_memory_phys(memory, address, &step);

		if (zero && memory->has_pages)
			zero_pages(phys, step);
		else if (zero)
			memset(memory->vaddr + dmp_memory_offset(memory, address), 0, step);
		if (memory->dma.needs_sync)
			sync_run(&memory->dma, address, step, direction);
		address += step;
		len -= step;
		if (len && fatal_signal_pending(current))
			return -EINTR;
		if (len)
			cond_resched();
	}
	return 0;
}

/* Zeroes a range and makes the zeroes visible to the device. Fails only on a fatal signal. */
int dmp_memory_zero(struct dmp_memory *memory, u64 address, u64 len)
{
	int err = walk_in_steps(memory, address, len, true, DEVMEMPOOL_SYNC_TO_DEVICE);

	/* Drains write-combining buffers before the range is handed on. */
	wmb();
	return err;
}

/* Syncs what userspace did through its own mapping. Fails only on a fatal signal. */
int dmp_memory_sync(struct dmp_memory *memory, u64 address, u64 len,
		    enum devmempool_direction direction)
{
	if (dmp_memory_can(memory, DEVMEMPOOL_CAP_COHERENT))
		return 0;
	return walk_in_steps(memory, address, len, false, direction);
}

/**
 * dmp_memory_pin_run() - find how far pages are all pinned, or all free of pins
 * @memory: the memory
 * @address: the first of some whole pages that no process maps
 * @len: their length
 * @pinned: which of the two the first page is
 *
 * Counts references, since vmsplice and older O_DIRECT take plain ones, which
 * do not show as pins. With no page table entry left, no new one can be taken.
 *
 * Return: the length of the run, at least a page.
 */
u64 dmp_memory_pin_run(const struct dmp_memory *memory, u64 address, u64 len, bool *pinned)
{
	unsigned long pfn;
	u64 run;

	*pinned = false;
	if (!dmp_memory_can(memory, DEVMEMPOOL_CAP_PINNABLE))
		return len;
	pfn = PHYS_PFN(dmp_memory_phys(memory, address, &len));
	*pinned = page_count(pfn_to_page(pfn)) > 1;
	for (run = PAGE_SIZE; run < len; run += PAGE_SIZE)
		if ((page_count(pfn_to_page(++pfn)) > 1) != *pinned)
			break;
	/* Pairs with the release of the last pin: its writes land before our zeroes. */
	smp_mb();
	return run;
}

/* Every mapping of a region has the same memory type, so that no two alias. */
pgprot_t dmp_memory_prot(const struct dmp_memory *memory, pgprot_t prot)
{
	return dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED) ?
	       pgprot_writecombine(prot) : prot;
}
