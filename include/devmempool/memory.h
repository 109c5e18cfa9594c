/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The memory behind a region: which physical pages it is, at which device
 * addresses, and what the kernel can do to it. Offsets run through the chunks
 * in order, and device addresses rise with them.
 */
#ifndef _DEVMEMPOOL_MEMORY_H
#define _DEVMEMPOOL_MEMORY_H

#include <linux/completion.h>
#include <linux/device.h>
#include <linux/devmempool.h>
#include <linux/mm.h>
#include <linux/notifier.h>
#include <linux/rwsem.h>
#include <linux/scatterlist.h>

struct dmp_backing;
struct dmp_config;

/**
 * struct dmp_chunk - a run that is contiguous both physically and for the device
 * @extent: its device address, length and offset
 * @phys: its physical address
 */
struct dmp_chunk {
	struct devmempool_extent extent;
	u64 phys;
};

/**
 * struct dmp_dma - the device that does a region's DMA
 * @lock: read to use @dev for DMA, written to cut the region off from it
 * @dev: what the DMA API is given: @twin, else @bound, else @own; NULL if the CPU has no access
 * @bound: the bound device, or NULL
 * @twin: a device of ours that is like @bound but for a wider mask, or NULL
 * @own: a device of ours, which stands in where none is bound and takes memory from CMA
 * @bits: the device reaches this many address bits
 * @mask_in_use: a driver may map with the mask of @dev, so we must not write it; under @lock
 * @loan: during dmp_dma_borrow(), its place among those who have borrowed a device
 * @lent_mask: the mask that @dev has meanwhile
 * @own_mask: the mask that it had before
 * @translated: an IOMMU stood between @dev and memory when the region was made
 * @needs_sync: the kernel's cached view of the memory is not coherent with @dev
 * @gone: @bound is going or has gone, and nothing new is mapped for it
 * @sgt: the mapping of the region, unless its chunks are mapped one by one
 * @mapped: the region is mapped for @dev
 * @imports: struct dmp_dma_user; dma-bufs mapped for @dev
 * @imports_lock: guards @imports among the readers of @lock
 * @notifier: tells of the end of @bound; in use if its call is set
 * @on_release: if set, we have added a managed resource with this function to @bound
 * @released: that function has run
 * @name: the bound device as BUS/NAME, or empty
 */
struct dmp_dma {
	struct rw_semaphore lock;
	struct device *dev;
	struct device *bound;
	struct platform_device *twin;
	struct platform_device *own;
	unsigned int bits;
	bool mask_in_use;
	struct list_head loan;
	u64 lent_mask;
	u64 own_mask;
	bool translated;
	bool needs_sync;
	bool gone;
	struct sg_table sgt;
	bool mapped;
	struct list_head imports;
	spinlock_t imports_lock; /* inside lock */
	struct notifier_block notifier;
	dr_release_t on_release;
	struct completion released;
	char name[DEVMEMPOOL_DEVICE_SIZE];
};

/**
 * struct dmp_memory - a region's memory; all but @dma is constant once it is made
 * @backing: where it came from; NULL before it is taken and after it is given back
 * @size: its bytes
 * @capabilities: enum devmempool_capability bits, but for DEVMEMPOOL_CAP_GONE
 * @numa_node: the node that it was asked from, or NUMA_NO_NODE
 * @has_pages: it has struct pages that the kernel can map
 * @vaddr: the kernel's mapping, where it has no pages
 * @cookie: the backing's own
 * @chunks: its chunks
 * @nr_chunks: how many
 * @segments: its segments
 * @nr_segments: how many
 * @largest_segment: the length of the longest
 * @dma: its device
 */
struct dmp_memory {
	const struct dmp_backing *backing;
	u64 size;
	u64 capabilities;
	int numa_node;
	bool has_pages;
	void *vaddr;
	u64 cookie;
	struct dmp_chunk *chunks;
	size_t nr_chunks;
	struct devmempool_extent *segments;
	size_t nr_segments;
	u64 largest_segment;
	struct dmp_dma dma;
};

static inline bool dmp_memory_can(const struct dmp_memory *memory, u64 capability)
{
	return memory->capabilities & capability;
}

static inline bool dmp_memory_gone(const struct dmp_memory *memory)
{
	return READ_ONCE(memory->dma.gone);
}

u64 dmp_memory_search_offset(const struct dmp_memory *memory, u64 address);

/* The offset of a device address that lies in the memory. */
static inline u64 dmp_memory_offset(const struct dmp_memory *memory, u64 address)
{
	u64 offset = address - memory->segments[0].address;

	if (likely(offset < memory->segments[0].length))
		return offset;
	return dmp_memory_search_offset(memory, address);
}

int dmp_memory_add(struct dmp_memory *memory, u64 phys, u64 len);
u64 dmp_memory_address(const struct dmp_memory *memory, u64 offset);
u64 dmp_memory_phys(const struct dmp_memory *memory, u64 address, u64 *len);
int dmp_memory_zero(struct dmp_memory *memory, u64 address, u64 len);
int dmp_memory_sync(struct dmp_memory *memory, u64 address, u64 len,
		    enum devmempool_direction direction);
u64 dmp_memory_pin_run(const struct dmp_memory *memory, u64 address, u64 len, bool *pinned);
pgprot_t dmp_memory_prot(const struct dmp_memory *memory, pgprot_t prot);

#endif /* _DEVMEMPOOL_MEMORY_H */
