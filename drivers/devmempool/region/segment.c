// SPDX-License-Identifier: GPL-2.0
/* A region's memory: taking it from a backing, translating addresses, zeroing and syncing. */
#include <linux/bsearch.h>
#include <linux/dma-mapping.h>
#include <linux/highmem.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/vmalloc.h>

#include "compat.h"
#include "limits.h"
#include "region/memory.h"

/* Records a run that a backing has taken. If this fails, the run is still the caller's. */
int dmp_memory_add(struct dmp_memory *memory, u64 phys, u64 len)
{
	size_t count = memory->nr_runs;

	/* The array doubles whenever its length reaches a power of two. */
	if (!(count & (count - 1))) {
		struct dmp_phys_run *runs = kvcalloc(count * 2 + 1, sizeof(*runs), GFP_KERNEL);

		if (!runs)
			return -ENOMEM;
		if (count)
			memcpy(runs, memory->runs, count * sizeof(*runs));
		kvfree(memory->runs);
		memory->runs = runs;
	}
	memory->runs[memory->nr_runs++] = (struct dmp_phys_run){
		.extent = { .address = phys, .length = len },
		.phys = phys,
	};
	return 0;
}

static int compare_with_run(u64 key, u64 start, u64 len)
{
	return key < start ? -1 : key - start >= len;
}

/* Serves physical runs too, which start with their extent. */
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
	const struct dmp_phys_run *run;
	u64 skip;

	run = __inline_bsearch(&address, memory->runs, memory->nr_runs, sizeof(*run),
			       compare_address);
	skip = address - run->extent.address;
	*len = min(*len, run->extent.length - skip);
	return run->phys + skip;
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

/* Maps extents side by side for the kernel; several must be whole pages. Returns NULL on failure. */
void *dmp_memory_vmap(const struct dmp_memory *memory, const struct devmempool_extent *extents,
		      u32 count)
{
	u64 lead = offset_in_page(extents->address), total = lead, address, len;
	struct page **pages, **page;
	void *vaddr;
	u32 i;

	if (!memory->has_pages)
		return memory->vaddr + extents->offset;
	for (i = 0; i < count; i++)
		total += extents[i].length;
	if (PFN_UP(total) > UINT_MAX)
		return NULL;
	pages = kvmalloc_array(PFN_UP(total), sizeof(*pages), GFP_KERNEL | __GFP_NOWARN);
	if (!pages)
		return NULL;
	for (page = pages; count--; extents++) {
		for (address = round_down(extents->address, PAGE_SIZE);
		     address < extents->address + extents->length; address += PAGE_SIZE) {
			len = PAGE_SIZE;
			*page++ = pfn_to_page(PHYS_PFN(dmp_memory_phys(memory, address, &len)));
		}
	}
	vaddr = vmap(pages, page - pages, VM_MAP, dmp_memory_prot(memory, PAGE_KERNEL));
	kvfree(pages);
	return vaddr ? vaddr + lead : NULL;
}

void dmp_memory_vunmap(const struct dmp_memory *memory, void *vaddr)
{
	if (memory->has_pages)
		vunmap(vaddr - offset_in_page(vaddr));
}

/**
 * dmp_memory_access() - read or write for a debugger
 * @memory: memory that the CPU can reach
 * @address: a device address in it
 * @buf: a kernel buffer
 * @len: how many bytes; it stops at the end of the page
 * @write: copy from @buf
 *
 * Return: how many were copied, or -ENOMEM.
 */
int dmp_memory_access(const struct dmp_memory *memory, u64 address, void *buf, int len, bool write)
{
	const struct devmempool_extent extent = {
		.address = address,
		.length = min_t(u64, len, PAGE_SIZE - offset_in_page(address)),
		.offset = dmp_memory_offset(memory, address),
	};
	/* The kernel's own mapping may be of another memory type than the process's. */
	void *vaddr = dmp_memory_vmap(memory, &extent, 1);

	if (!vaddr)
		return -ENOMEM;
	if (write)
		memcpy(vaddr, buf, extent.length);
	else
		memcpy(buf, vaddr, extent.length);
	/* Drains write-combining buffers, as the page may change hands next. */
	wmb();
	dmp_memory_vunmap(memory, vaddr);
	return extent.length;
}

static int take_addresses(struct dmp_memory *memory, struct dmp_config *config, u64 end)
{
	if (config->args.base + memory->size > end)
		return dmp_config_fail(config, -EINVAL,
				       "the range passes the DMA mask of %u bits: lower base or size, or raise dma_bits",
				       memory->dma.bits);
	return dmp_memory_add(memory, config->args.base, memory->size);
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

/* Sorts the physical runs, joins those that touch, and gives them their offsets. */
static void arrange_runs(struct dmp_memory *memory)
{
	struct dmp_phys_run *last = memory->runs;
	size_t i;

	sort(memory->runs, memory->nr_runs, sizeof(*last), compare_phys, NULL);
	for (i = 1; i < memory->nr_runs; i++) {
		struct dmp_phys_run run = memory->runs[i];

		if (run.phys == last->phys + last->extent.length) {
			last->extent.length += run.extent.length;
			continue;
		}
		run.extent.offset = last->extent.offset + last->extent.length;
		*++last = run;
	}
	memory->nr_runs = last - memory->runs + 1;
}

static int find_segments(struct dmp_memory *memory)
{
	struct devmempool_extent *last = NULL;
	size_t i;

	memory->segments = kvcalloc(memory->nr_runs, sizeof(*last), GFP_KERNEL);
	if (!memory->segments)
		return -ENOMEM;
	for (i = 0; i < memory->nr_runs; i++) {
		const struct devmempool_extent *extent = &memory->runs[i].extent;

		if (last && extent->address == last->address + last->length) {
			last->length += extent->length;
		} else {
			last = &memory->segments[memory->nr_segments++];
			*last = *extent;
		}
		memory->largest_segment = max(memory->largest_segment, last->length);
	}
	return 0;
}

/* Sets the memory type of the kernel's own mapping, where the CPU wants all to agree. */
static int set_memory_type(struct dmp_memory *memory, bool write_combined)
{
	size_t i;
	int err = 0;

	if (!memory->has_pages || !dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED))
		return 0;
	for (i = 0; i < memory->nr_runs && !err; i++)
		err = dmp_set_memory_type(memory->runs[i].phys, memory->runs[i].extent.length,
					  write_combined);
	return err;
}

static int make_usable(struct dmp_memory *memory, struct dmp_config *config)
{
	size_t i;
	int err;

	if (set_memory_type(memory, true))
		return dmp_config_fail(config, -EOPNOTSUPP,
				       "this memory cannot be write-combined: drop write_combined");
	err = dmp_dma_map(memory, config) ?: find_segments(memory);
	if (err)
		return err;
	if (memory->largest_segment < config->args.min_segment)
		return dmp_config_fail(config, -ENOMEM,
				       "the largest segment to be had is %lluK: lower min_segment, load earlier after boot, or use backing cma or reserved",
				       memory->largest_segment >> 10);
	if (!dmp_memory_can(memory, DEVMEMPOOL_CAP_CPU))
		return 0;
	for (i = 0; i < memory->nr_segments && !err; i++)
		err = dmp_memory_zero(memory, memory->segments[i].address,
				      memory->segments[i].length);
	return err;
}

/**
 * dmp_backing_take() - make a region's memory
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
	if (config->args.flags & DEVMEMPOOL_REGION_WRITE_COMBINED)
		memory->capabilities |= DEVMEMPOOL_CAP_WRITE_COMBINED;
	err = memory->backing->take(memory, config, dmp_dma_phys_end(&memory->dma));
	if (err)
		return err;
	arrange_runs(memory);
	return make_usable(memory, config);
}

/* Gives back the memory and the device. The segments stay, for reports. */
void dmp_backing_release(struct dmp_memory *memory)
{
	dmp_dma_cut_off(memory);
	set_memory_type(memory, false);
	if (memory->backing && memory->backing->release)
		memory->backing->release(memory);
	memory->backing = NULL;
	kvfree(memory->runs);
	memory->runs = NULL;
	dmp_dma_unbind(&memory->dma);
}
