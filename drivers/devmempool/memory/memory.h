/* SPDX-License-Identifier: GPL-2.0 */
/* The memory behind a region: how it is asked for, where it comes from, and its device. */
#ifndef _DEVMEMPOOL_MEMORY_H
#define _DEVMEMPOOL_MEMORY_H

#include <linux/compiler.h>
#include <linux/completion.h>
#include <linux/device.h>
#include <linux/devmempool.h>
#include <linux/mm.h>
#include <linux/notifier.h>
#include <linux/refcount.h>
#include <linux/rwsem.h>
#include <linux/scatterlist.h>
#include <linux/sizes.h>

#include "pool/spanset.h"

struct device;
struct iommu_domain;

/**
 * struct dmp_config - a request for a region
 * @args: the request; its out_error takes the cause of a failure
 * @dev: a device that is being probed, which stands for @args.device; or NULL
 * @vouched: the device tree says that the reserved range is ours
 * @has_pages: and does not keep the kernel from mapping it
 */
struct dmp_config {
	struct devmempool_region_create args;
	struct device *dev;
	bool vouched;
	bool has_pages;
};

#define DMP_REGION_FLAGS	(DEVMEMPOOL_REGION_WRITE_COMBINED | DEVMEMPOOL_REGION_NUMA_NODE | \
				 DEVMEMPOOL_REGION_GRACE | DEVMEMPOOL_REGION_MULTI_TENANT | \
				 DEVMEMPOOL_REGION_AS_IF_PAGED)

__printf(3, 4) int dmp_config_fail(struct dmp_config *config, int err, const char *format, ...);
void dmp_config_set_text(char *field, size_t size, const char *text);
int dmp_config_check(struct dmp_config *config);

/*
 * The memory behind a region: which physical pages it is, at which device
 * addresses, and what the kernel can do to it. It starts as one chunk, in which
 * offsets rise with device addresses. What it grows by is kept in tracts.
 *
 * Paged memory has more device addresses than pages. Its segments are those
 * addresses and never change, and all its pages are in tracts.
 */

struct dmp_backing;
struct dmp_config;

/**
 * struct dmp_phys_run - a run that is contiguous both physically and for the device
 * @extent: its device address and length
 * @phys: its physical address
 */
struct dmp_phys_run {
	struct devmempool_extent extent;
	u64 phys;
};

/**
 * struct dmp_dma_user - something that is mapped for a region's device
 * @node: in the device's users
 * @unmap: called once, when the user leaves or the device goes away
 */
struct dmp_dma_user {
	struct list_head node;
	void (*unmap)(struct dmp_dma_user *user);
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
 * @borrowers: how many calls share that loan
 * @lent_mask: the mask that @dev has meanwhile
 * @own_mask: the mask that it had before
 * @examined: the state of @bound and its driver has been read; under the lock of @bound
 * @translated: an IOMMU stood between @dev and memory when the region was made
 * @piecemeal: that gives the entries of a scatterlist addresses that need not follow each other
 * @direct: the DMA API gives @dev all memory within its reach as it lies
 * @snoops_resources: see dmp_device_snoops_resources()
 * @flushes_lazily: @domain frees addresses some time after they are unmapped
 * @phys_end: @dev reaches all memory below this physical address without bouncing
 * @highest: the highest address that @dev can have in @domain
 * @domain: the IOMMU's, if memory can be paged in it. A removal frees it, so follow it under @lock
 * @needs_sync: the kernel's cached view of the memory is not coherent with @dev
 * @gone: @bound is going or has gone, and nothing new is mapped for it
 * @unmapped: the region has been cut off from it. Until then its caches are still maintained
 * @users: struct dmp_dma_user; all that is mapped for @dev
 * @users_lock: guards @users among the readers of @lock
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
	unsigned int borrowers;
	u64 lent_mask;
	u64 own_mask;
	bool examined;
	bool translated;
	bool piecemeal;
	bool direct;
	bool snoops_resources;
	bool flushes_lazily;
	u64 phys_end;
	u64 highest;
	struct iommu_domain *domain;
	bool needs_sync;
	bool gone;
	bool unmapped;
	struct list_head users;
	spinlock_t users_lock; /* inside lock */
	struct notifier_block notifier;
	dr_release_t on_release;
	struct completion released;
	char name[DEVMEMPOOL_DEVICE_SIZE];
};

/**
 * struct dmp_chunk - memory that is taken from a backing, and mapped for the device, in one go
 * @size: its bytes
 * @cookie: the backing's own
 * @runs: its physical runs
 * @nr_runs: how many; 0 once tracts own its pages
 * @segments: its segments
 * @nr_segments: how many
 * @largest_segment: the length of the longest
 * @memory: what it is part of; NULL while it is not taken
 * @sgt: its mapping, unless its physical runs are mapped one by one
 * @user: its entry with the device
 * @tracts: if it was grown by, the tracts that lie in it
 */
struct dmp_chunk {
	u64 size;
	u64 cookie;
	struct dmp_phys_run *runs;
	size_t nr_runs;
	struct devmempool_extent *segments;
	size_t nr_segments;
	u64 largest_segment;
	struct dmp_memory *memory;
	struct sg_table sgt;
	struct dmp_dma_user user;
	refcount_t tracts;
};

/**
 * struct dmp_tract - pages that are contiguous physically, for the device and in offsets
 * @addresses: its device addresses
 * @offsets: its offsets, unless the memory is paged
 * @phys: its physical address
 * @chunk: what maps it, unless the memory is paged
 */
struct dmp_tract {
	struct dmp_span addresses;
	struct dmp_span offsets;
	u64 phys;
	struct dmp_chunk *chunk;
};

/**
 * struct dmp_tracts - a region's tracts
 * @lock: guards them; innermost
 * @by_address: their addresses
 * @by_offset: their offsets
 */
struct dmp_tracts {
	spinlock_t lock;
	struct dmp_spanset by_address;
	struct dmp_spanset by_offset;
};

/**
 * struct dmp_iova - device addresses that are reserved behind an IOMMU
 * @range: the addresses
 * @memory: whose device they are for
 * @mapped: the bytes of them that have pages
 * @sgt: what the DMA API takes them to be
 * @user: their entry with the device
 */
struct dmp_iova {
	struct dmp_range range;
	struct dmp_memory *memory;
	atomic64_t mapped;
	struct sg_table sgt;
	struct dmp_dma_user user;
};

/**
 * struct dmp_paging - what paged memory has
 * @blank: zeroed pages, for reserving addresses
 * @blank_order: their order
 * @count: how many of @iovas are in use
 * @iovas: the addresses of its segments
 */
struct dmp_paging {
	struct page *blank;
	unsigned int blank_order;
	unsigned int count;
	struct dmp_iova iovas[16];
};

/**
 * struct dmp_memory - a region's memory; all but @tracts and @dma is constant once it is made
 * @backing: where it comes from
 * @size: every offset is below this. It is more than @capacity if the memory grows or is paged
 * @capacity: its bytes; or if it grows, the most that it can have
 * @capabilities: enum devmempool_capability bits, but for DEVMEMPOOL_CAP_GONE
 * @flags: the enum devmempool_region_flags that it was made with
 * @numa_node: the node that it was asked from, or NUMA_NO_NODE
 * @has_pages: it has struct pages that the kernel can map
 * @divisible: its tracts own their pages, so any page of one can go back to the host
 * @vaddr: the kernel's mapping, where it has no pages
 * @largest_segment: the most contiguous bytes that it can ever have
 * @paging: NULL unless it is paged
 * @base: the chunk that it starts with, at offset 0
 * @tracts: the pages that can leave their addresses
 * @dma: its device
 */
struct dmp_memory {
	const struct dmp_backing *backing;
	u64 size;
	u64 capacity;
	u64 capabilities;
	u32 flags;
	int numa_node;
	bool has_pages;
	bool divisible;
	void *vaddr;
	u64 largest_segment;
	struct dmp_paging *paging;
	struct dmp_chunk base;
	struct dmp_tracts tracts;
	struct dmp_dma dma;
};

/* The least that memory grows by, and the shortest hole among blocks that is worth giving back. */
static inline u64 dmp_memory_granule(const struct dmp_memory *memory)
{
	return clamp_t(u64, BIT_ULL(fls64(memory->capacity) - 1) / 32, PAGE_SIZE, SZ_2M);
}

static inline bool dmp_memory_grows(const struct dmp_memory *memory)
{
	return memory->capabilities & DEVMEMPOOL_CAP_GROWS;
}

/* Whether memory comes to addresses and leaves them. */
static inline bool dmp_memory_changes(const struct dmp_memory *memory)
{
	return memory->capabilities & (DEVMEMPOOL_CAP_GROWS | DEVMEMPOOL_CAP_PAGED);
}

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
	u64 offset = address - memory->base.segments[0].address;

	if (likely(offset < memory->base.segments[0].length))
		return offset;
	return dmp_memory_search_offset(memory, address);
}

const struct devmempool_extent *dmp_chunk_segment_at(const struct dmp_chunk *chunk, u64 address);
bool dmp_memory_segment(const struct dmp_memory *memory, u64 offset,
			struct devmempool_extent *segment);

/* Visits the segments, by rising offset. Grown ones may come and go meanwhile. */
#define dmp_for_each_segment(segment, memory)						\
	for (*(segment) = (struct devmempool_extent){};					\
	     dmp_memory_segment(memory, (segment)->offset + (segment)->length, segment);)

u64 dmp_memory_address(const struct dmp_memory *memory, u64 offset);
u64 dmp_memory_phys(const struct dmp_memory *memory, u64 address, u64 *len);
int dmp_memory_access(const struct dmp_memory *memory, u64 address, void *buf, int len, bool write);
void dmp_memory_write_back(const struct dmp_memory *memory, u64 phys, u64 len);
int dmp_memory_zero(struct dmp_memory *memory, u64 address, u64 len);
int dmp_memory_sync(struct dmp_memory *memory, u64 address, u64 len,
		    enum devmempool_direction direction);
u64 dmp_memory_pin_run(const struct dmp_memory *memory, u64 address, u64 len, bool *pinned);
pgprot_t dmp_memory_prot(const struct dmp_memory *memory, pgprot_t prot);
void *dmp_memory_vmap(const struct dmp_memory *memory, const struct devmempool_extent *extents,
		      u32 count);
void dmp_memory_vunmap(const struct dmp_memory *memory, void *vaddr);

/* Whether dmp_memory_vmap() can do @count extents. */
static inline bool dmp_memory_can_vmap(const struct dmp_memory *memory, u32 count)
{
	return memory->has_pages ? count : memory->vaddr && count == 1;
}

/**
 * struct dmp_backing - one source of memory
 * @capabilities: what its memory can do
 * @take: gets the chunk's size in bytes below the physical address @end, by dmp_chunk_add()
 * @release: undoes @take, also one that failed part of the way; or NULL
 * @put: in place of @release, gives back any pages that @take got; or NULL
 */
struct dmp_backing {
	u64 capabilities;
	int (*take)(struct dmp_chunk *chunk, struct dmp_config *config, u64 end);
	void (*release)(struct dmp_chunk *chunk);
	void (*put)(u64 phys, u64 len);
};

extern const struct dmp_backing dmp_backing_system;
extern const struct dmp_backing dmp_backing_cma;
extern const struct dmp_backing dmp_backing_reserved;

int dmp_chunk_add(struct dmp_chunk *chunk, u64 phys, u64 len);
int dmp_chunk_prepare(const struct dmp_chunk *chunk, bool zero);
int dmp_chunk_take_more(struct dmp_memory *memory, struct dmp_chunk *chunk, u64 len, u64 least);
int dmp_chunk_map(struct dmp_chunk *chunk);
int dmp_chunk_find_segments(struct dmp_chunk *chunk, const struct dmp_phys_run *runs, size_t count);
void dmp_memory_put_pages(const struct dmp_memory *memory, u64 phys, u64 len);
void dmp_chunk_release(struct dmp_memory *memory, struct dmp_chunk *chunk);
int dmp_backing_take(struct dmp_memory *memory, struct dmp_config *config);
void dmp_backing_release(struct dmp_memory *memory);

/* The module syncs by range, when memory changes hands. */
#define DMP_MAP_ATTRS	(DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN)

static inline void dmp_dma_user_init(struct dmp_dma_user *user,
				     void (*unmap)(struct dmp_dma_user *user))
{
	INIT_LIST_HEAD(&user->node);
	user->unmap = unmap;
}

/* device.c */
int dmp_dma_bind(struct dmp_memory *memory, struct dmp_config *config, notifier_fn_t on_event);
void dmp_dma_unbind(struct dmp_dma *dma);
void dmp_dma_follow_driver(struct dmp_dma *dma, unsigned long action);
bool dmp_dma_event_ends(const struct dmp_dma *dma, unsigned long action);
bool dmp_device_is_translated(struct device *dev);
bool dmp_device_is_direct(struct device *dev);
bool dmp_device_reaches(struct device *dev, u64 phys, u64 len);
u64 dmp_dma_phys(const struct dmp_dma *dma, u64 address);
bool dmp_device_snoops_resources(struct device *dev);
int dmp_dma_borrow(struct dmp_dma *dma);
void dmp_dma_return(struct dmp_dma *dma);

/* dma.c */
int dmp_dma_check(struct dmp_memory *memory, struct dmp_config *config);
int dmp_dma_map(struct dmp_chunk *chunk);
int dmp_dma_explain(const struct dmp_chunk *chunk, struct dmp_config *config, int err);
void dmp_runs_sort(struct dmp_phys_run *runs, size_t count);
void dmp_dma_add_user(struct dmp_dma *dma, struct dmp_dma_user *user);
void dmp_dma_remove_user(struct dmp_dma *dma, struct dmp_dma_user *user);
void dmp_dma_cut_off(struct dmp_memory *memory);
bool dmp_dma_hear(struct dmp_memory *memory, unsigned long action);
int dmp_dma_build_table(const struct dmp_memory *memory, const struct devmempool_extent *extents,
			size_t count, struct device *dev, unsigned int max_segment,
			struct sg_table *sgt);

/* tract.c */
struct dmp_tract *dmp_tract_new(void);
struct dmp_tract *dmp_tract_at(struct dmp_memory *memory, u64 address);
struct dmp_tract *dmp_tract_carve(struct dmp_memory *memory, struct dmp_chunk *taken, u64 most);
void dmp_tract_publish(struct dmp_memory *memory, struct dmp_tract *tract, u64 offset);
void dmp_tract_delete(struct dmp_memory *memory, struct dmp_tract *tract, bool put);
int dmp_tracts_isolate(struct dmp_memory *memory, struct dmp_range range);
void dmp_tracts_drop(struct dmp_memory *memory, struct dmp_range range, bool put);
void dmp_tracts_shift(struct dmp_memory *memory, struct dmp_range range, u64 to);
bool dmp_memory_may_return(struct dmp_memory *memory, struct dmp_range range);
int dmp_memory_return(struct dmp_memory *memory, struct dmp_range range);

/* iova.c */
int dmp_iova_reserve(struct dmp_iova *iova, struct dmp_memory *memory, u64 len);
void dmp_iova_release(struct dmp_iova *iova);
int dmp_iova_map(struct dmp_iova *iova, struct dmp_range range, u64 phys);
void dmp_iova_unmap(struct dmp_iova *iova, struct dmp_range range);

/* paging.c */
bool dmp_paging_is_possible(const struct dmp_memory *memory);
int dmp_paging_start(struct dmp_memory *memory, struct dmp_config *config);
void dmp_paging_end(struct dmp_memory *memory);
int dmp_paging_fill(struct dmp_memory *memory, struct dmp_range range);
void dmp_paging_empty(struct dmp_memory *memory, struct dmp_range range, bool put);
int dmp_paging_move(struct dmp_memory *memory, struct dmp_range from, u64 to);

#endif /* _DEVMEMPOOL_MEMORY_H */
