// SPDX-License-Identifier: GPL-2.0
/*
 * The exporter. A dma-buf keeps its block's memory, and so its client and the
 * charge, but never the client's file. It maps by PFN, so no pin can outlive it.
 */
#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "compat.h"
#include "client/copy.h"
#include "client/l2.h"
#include "dmabuf/dmabuf.h"

struct dmp_export {
	struct dmp_keeper keeper;
	struct dmp_memory *memory;
	struct devmempool_extent *extents;
	u32 count;
	/* Where it starts among @attachments: a pool at its address, and a block at 0. */
	u64 start;
	u64 len;
	char label[DEVMEMPOOL_LABEL_SIZE];
	bool read_only;
	pid_t exporter;
	struct dmp_attachments *attachments;
	/* Set if the block is a file's copy. */
	struct dmp_copy_user *user;
};

struct device_mapping {
	struct list_head node;
	struct device *dev;
	struct dmp_range range;
	enum dma_data_direction direction;
	bool has_pages;
	/* It is mapped in an IOMMU. */
	bool translated;
	/* The device sees the memory itself, and not the CPU's caches. */
	bool past_caches;
	/* It, or the region, needs syncs. Only then is it listed, so most syncs wait for no importer. */
	bool listed;
	/* It outlasts its attachment, until dmp_export_free_addresses(). */
	bool kept;
	struct sg_table sgt;
};

static void unmap_resources(struct device_mapping *mapping, unsigned int count)
{
	struct scatterlist *sg;
	unsigned int i;

	if (!mapping->translated)
		return;
	for_each_sg(mapping->sgt.sgl, sg, count, i)
		dma_unmap_resource(mapping->dev, sg_dma_address(sg), sg->length, mapping->direction,
				   DMA_ATTR_SKIP_CPU_SYNC);
}

/* With no IOMMU, dma_map_resource() would ignore the bus's offset, and warn if out of reach. */
static dma_addr_t map_resource(struct device_mapping *mapping, phys_addr_t phys, size_t len)
{
	struct device *dev = mapping->dev;
	dma_addr_t address;

	if (mapping->translated) {
		address = dma_map_resource(dev, phys, len, mapping->direction,
					   DMA_ATTR_SKIP_CPU_SYNC);
		return dma_mapping_error(dev, address) ? DMA_MAPPING_ERROR : address;
	}
	return dmp_device_reaches(dev, phys, len) ? phys_to_dma(dev, phys) : DMA_MAPPING_ERROR;
}

static int map_resources(const struct dmp_memory *memory, struct device_mapping *mapping)
{
	struct scatterlist *sg;
	unsigned int i;

	if (!dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED) &&
	    !dmp_device_snoops_resources(mapping->dev))
		return -EOPNOTSUPP;
	for_each_sgtable_sg(&mapping->sgt, sg, i) {
		sg_dma_address(sg) = map_resource(mapping, sg_dma_address(sg), sg->length);
		sg_dma_len(sg) = sg->length;
		if (sg_dma_address(sg) == DMA_MAPPING_ERROR) {
			unmap_resources(mapping, i);
			return mapping->translated ? -EADDRNOTAVAIL : -EIO;
		}
	}
	return 0;
}

/* Whether the DMA API has given the device a copy of any part. An IOMMU maps whole pages as is. */
static bool bounces(const struct device_mapping *mapping)
{
	struct scatterlist *sg;
	unsigned int i;

	if (mapping->translated)
		return false;
	for_each_sgtable_sg(&mapping->sgt, sg, i)
		if (sg_dma_address(sg) != phys_to_dma(mapping->dev, sg_phys(sg)))
			return true;
	return false;
}

/* The sync is a call of its own: that is how to tell the DMA API that mappings may overlap. */
static int map_pages(const struct dmp_export *export, struct device_mapping *mapping)
{
	int err = dma_map_sgtable(mapping->dev, &mapping->sgt, mapping->direction,
				  DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN);
	bool bounced;

	if (err)
		return err == -ENOMEM && mapping->translated ? -EADDRNOTAVAIL : err;
	bounced = bounces(mapping);
	mapping->past_caches = !dev_is_dma_coherent(mapping->dev) && !bounced;
	mapping->listed = mapping->past_caches || bounced || export->memory->dma.needs_sync;
	/* Whenever that copy came back, it would overwrite all of the pool's other blocks. */
	if (dmp_block_is_whole(export->keeper.block) && bounced && mapping->direction != DMA_TO_DEVICE) {
		dma_unmap_sgtable(mapping->dev, &mapping->sgt, mapping->direction,
				  DMA_ATTR_SKIP_CPU_SYNC);
		return -EIO;
	}
	dma_sync_sgtable_for_device(mapping->dev, &mapping->sgt, mapping->direction);
	return 0;
}

/* Not the DMA API's default of 64 KiB: importers that set none may insist on a single entry. */
static unsigned int max_segment(const struct device *dev)
{
	return dev->dma_parms && dev->dma_parms->max_segment_size ?
	       dev->dma_parms->max_segment_size : UINT_MAX;
}

static struct sg_table *export_map(struct dma_buf_attachment *attachment,
				   enum dma_data_direction direction)
{
	struct dmp_export *export = attachment->dmabuf->priv;
	struct device *dev = attachment->dev;
	struct device_mapping *mapping;
	int err;

	if (export->read_only && direction != DMA_TO_DEVICE)
		return ERR_PTR(-EPERM);
	mapping = kzalloc(sizeof(*mapping), GFP_KERNEL_ACCOUNT);
	if (!mapping)
		return ERR_PTR(-ENOMEM);
	mapping->dev = dev;
	mapping->range = (struct dmp_range){ export->start, export->start + export->len };
	/* On some CPUs a sync for DMA_FROM_DEVICE discards what has been written, either way. */
	mapping->direction = direction == DMA_TO_DEVICE ? DMA_TO_DEVICE : DMA_BIDIRECTIONAL;
	mapping->has_pages = export->memory->has_pages;
	mapping->translated = dmp_device_is_translated(dev);
	err = dmp_dma_build_table(export->memory, export->extents, export->count, dev,
				  max_segment(dev), &mapping->sgt);
	if (err)
		goto free_record;
	if (mapping->has_pages)
		err = map_pages(export, mapping);
	else
		err = map_resources(export->memory, mapping);
	if (err)
		goto free_table;
	if (mapping->listed) {
		rt_mutex_lock(&export->attachments->lock);
		list_add(&mapping->node, &export->attachments->mappings);
		rt_mutex_unlock(&export->attachments->lock);
	}
	attachment->priv = &mapping->sgt;
	return &mapping->sgt;

free_table:
	sg_free_table(&mapping->sgt);
free_record:
	kfree(mapping);
	return ERR_PTR(err);
}

#ifdef CONFIG_ARM64
/*
 * Writes back and drops the CPU's lines of bytes [offset, end), each in one step. The DMA API can
 * only do one and then the other, which would discard what the owner writes in between.
 */
static bool flush_caches(const struct dmp_export *export, u64 offset, u64 end)
{
	u32 line = 4U << (read_sanitised_ftr_reg(SYS_CTR_EL0) >> CTR_EL0_DminLine_SHIFT & 0xf);
	u64 address, len;
	char *at, *stop;

	if (!export->memory->has_pages)
		return false;
	mb(); /* The device's writes, and the caller's, come first. */
	for (offset = round_down(offset, line); offset < end; offset += len) {
		len = min(end - offset, DMP_STEP_BYTES);
		address = dmp_block_locate(export->keeper.block, offset, &len);
		at = phys_to_virt(dmp_memory_phys(export->memory, address, &len));
		for (stop = at + len; at < stop; at += line)
			asm volatile("dc civac, %0" : : "r" (at) : "memory");
		cond_resched();
	}
	mb(); /* The lines are gone before the caller reads. */
	return true;
}
#else
static bool flush_caches(const struct dmp_export *export, u64 offset, u64 end)
{
	return false;
}
#endif

static void free_mapping(struct device_mapping *mapping, unsigned long attrs)
{
	if (mapping->has_pages)
		dma_unmap_sgtable(mapping->dev, &mapping->sgt, mapping->direction, attrs);
	else
		unmap_resources(mapping, mapping->sgt.orig_nents);
	sg_free_table(&mapping->sgt);
	kfree(mapping);
}

/* Drops the lines that the CPU may have fetched while the device of @mapping was writing. */
static void drop_stale_lines(const struct dmp_export *export, struct device_mapping *mapping)
{
	if (flush_caches(export, 0, export->len))
		return;
	dma_sync_sgtable_for_device(mapping->dev, &mapping->sgt, mapping->direction);
	dma_sync_sgtable_for_cpu(mapping->dev, &mapping->sgt, mapping->direction);
}

/* Ends the syncs of a mapping of one of our dma-bufs. A sync needs the IOMMU to find its pages. */
void dmp_export_stop_syncs(struct dma_buf *dmabuf, struct sg_table *sgt)
{
	struct device_mapping *mapping = container_of(sgt, struct device_mapping, sgt);
	struct dmp_export *export = dmabuf->priv;

	if (!mapping->listed)
		return;
	rt_mutex_lock(&export->attachments->lock);
	list_del_init(&mapping->node);
	rt_mutex_unlock(&export->attachments->lock);
}

static void export_unmap(struct dma_buf_attachment *attachment, struct sg_table *sgt,
			 enum dma_data_direction direction)
{
	struct device_mapping *mapping = container_of(sgt, struct device_mapping, sgt);
	struct dmp_export *export = attachment->dmabuf->priv;

	dmp_export_stop_syncs(attachment->dmabuf, sgt);
	/* In any other region, the next sync for the CPU drops them with no mapping's help. */
	if (mapping->past_caches && mapping->direction != DMA_TO_DEVICE &&
	    !export->memory->dma.needs_sync)
		drop_stale_lines(export, mapping);
	/* An importer may unmap long after its device has finished, while the owner is writing. */
	if (!mapping->kept)
		free_mapping(mapping, mapping->past_caches ? DMA_ATTR_SKIP_CPU_SYNC : 0);
}

/* Makes a mapping of one of our dma-bufs keep its device addresses when it is unmapped. */
void dmp_export_keep_addresses(struct sg_table *sgt)
{
	container_of(sgt, struct device_mapping, sgt)->kept = true;
}

void dmp_export_free_addresses(struct sg_table *sgt)
{
	free_mapping(container_of(sgt, struct device_mapping, sgt), DMA_ATTR_SKIP_CPU_SYNC);
}

/* Syncs what it has of [offset, end) in physically contiguous pieces, as the DMA API needs. */
static void sync_part(struct device_mapping *mapping, u64 offset, u64 end, bool for_cpu)
{
	struct scatterlist *sg, *segment = mapping->sgt.sgl;
	u64 at = mapping->range.start, segment_at = at;
	unsigned int i;

	for_each_sgtable_sg(&mapping->sgt, sg, i) {
		u64 from = max(at, offset), to = min(at + sg->length, end);
		dma_addr_t address;

		/* An IOMMU joins entries, and our tables give it no cause to pad them. */
		if (at - segment_at >= sg_dma_len(segment)) {
			segment_at = at;
			segment = sg_next(segment);
		}
		address = sg_dma_address(segment) + (from - segment_at);
		if (from < to && for_cpu)
			dma_sync_single_for_cpu(mapping->dev, address, to - from, mapping->direction);
		else if (from < to)
			dma_sync_single_for_device(mapping->dev, address, to - from,
						   mapping->direction);
		at += sg->length;
		if (at >= end)
			break;
		cond_resched();
	}
}

/**
 * enum sync_kind - what sync_importers() does for each mapping
 * @SYNC_FOR_DEVICE: gives it to its device
 * @SYNC_FOR_CPU: gives it to the CPU, which has written nothing there
 * @SYNC_CLEAN_FOR_CPU: the same, having written back what the CPU may have written
 */
enum sync_kind {
	SYNC_FOR_DEVICE,
	SYNC_FOR_CPU,
	SYNC_CLEAN_FOR_CPU,
};

/* The CPU's caches are the same for every device, so they are @done after the first. */
static int sync_importers(struct dmp_attachments *attachments, u64 offset, u64 len,
			  enum sync_kind kind, bool done)
{
	struct dmp_range range = { offset, offset + len };
	struct device_mapping *mapping;
	int err = 0;

	if (list_empty(&attachments->mappings))
		return 0;
	if (rt_mutex_lock_killable(&attachments->lock))
		return -EINTR;
	list_for_each_entry(mapping, &attachments->mappings, node) {
		u64 common = dmp_range_len(dmp_range_clip(range, mapping->range));

		if (fatal_signal_pending(current)) {
			err = -EINTR;
			break;
		}
		if (!common || (done && mapping->past_caches))
			continue;
		if (kind == SYNC_FOR_DEVICE || (kind == SYNC_CLEAN_FOR_CPU && mapping->past_caches))
			sync_part(mapping, range.start, range.end, false);
		if (kind != SYNC_FOR_DEVICE)
			sync_part(mapping, range.start, range.end, true);
		done |= mapping->past_caches && common == len &&
			(kind == SYNC_FOR_DEVICE || mapping->direction != DMA_TO_DEVICE);
		cond_resched();
	}
	rt_mutex_unlock(&attachments->lock);
	return err;
}

/* Whether a sync for the region's own device maintains the CPU's caches. */
static bool syncs_caches(const struct dmp_memory *memory)
{
	return !dmp_memory_can(memory, DEVMEMPOOL_CAP_COHERENT) && !READ_ONCE(memory->dma.unmapped);
}

/* Syncs a block for the devices that have mapped its own dma-bufs, @own, or those of its pool. */
int dmp_export_sync(struct dmp_client *client, struct dmp_attachments *own,
		    const struct devmempool_sync_range *range)
{
	enum sync_kind kind = range->direction == DEVMEMPOOL_SYNC_TO_DEVICE ? SYNC_FOR_DEVICE :
									      SYNC_FOR_CPU;
	struct dmp_attachments *pools = READ_ONCE(client->pool_mappings);
	u64 offset = range->offset, end = offset + range->length, address, len;
	bool done = syncs_caches(&client->region->memory);
	int err = own ? sync_importers(own, offset, range->length, kind, done) : 0;

	for (; pools && offset < end && !err; offset += len) {
		len = end - offset;
		if (!dmp_block_find(client, range->handle, offset, &address, &len))
			break;
		err = sync_importers(pools, address, len, kind, done);
	}
	return err;
}

/* The region's own device reaches the buffer with no attachment. */
static int sync_owner(const struct dmp_export *export, u64 offset, u64 end,
		      enum devmempool_direction direction)
{
	const struct dmp_block *block = export->keeper.block;
	int err = 0;

	while (offset < end && !err) {
		err = dmp_block_sync_step(block, export->memory, block->span, &offset, end, direction);
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
	}
	return err;
}

/* Whether a device can have written the buffer without the CPU's caches knowing. */
static bool may_be_stale(const struct dmp_export *export)
{
	bool stale = !dmp_memory_can(export->memory, DEVMEMPOOL_CAP_COHERENT);
	const struct device_mapping *mapping;

	rt_mutex_lock(&export->attachments->lock);
	list_for_each_entry(mapping, &export->attachments->mappings, node)
		stale |= mapping->past_caches && mapping->direction != DMA_TO_DEVICE;
	rt_mutex_unlock(&export->attachments->lock);
	return stale;
}

/*
 * Syncs bytes of one of our dma-bufs for every device that reaches them. @may_discard says that the
 * caller may write them, or has been granted them. Returns 0, -EINTR or -EOPNOTSUPP.
 */
int dmp_export_sync_range(struct dma_buf *dmabuf, u64 offset, u64 len,
			  enum devmempool_direction direction, bool may_discard)
{
	const struct dmp_export *export = dmabuf->priv;
	struct dmp_attachments *attachments = export->attachments;
	u64 start = export->start + offset, end = offset + len;
	bool done = syncs_caches(export->memory);

	if (direction == DEVMEMPOOL_SYNC_TO_DEVICE)
		return sync_importers(attachments, start, len, SYNC_FOR_DEVICE, done) ?:
		       sync_owner(export, offset, end, direction);
	if (!may_be_stale(export) || flush_caches(export, offset, end))
		return sync_importers(attachments, start, len, SYNC_FOR_CPU, true);
	/* A pool is written all the time, and what comes between the next two steps is lost. */
	if (dmp_block_is_whole(export->keeper.block) && !may_discard)
		return -EOPNOTSUPP;
	/* Cleaned first, or a reader would discard what the owner has written and not synced. */
	return sync_owner(export, offset, end, DEVMEMPOOL_SYNC_TO_DEVICE) ?:
	       sync_owner(export, offset, end, direction) ?:
	       sync_importers(attachments, start, len, SYNC_CLEAN_FOR_CPU, done);
}

static int export_begin_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	return direction == DMA_TO_DEVICE ? 0 :
	       dmp_export_sync_range(dmabuf, 0, dmabuf->size, DEVMEMPOOL_SYNC_FROM_DEVICE, false);
}

static int export_end_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	return direction == DMA_FROM_DEVICE ? 0 :
	       dmp_export_sync_range(dmabuf, 0, dmabuf->size, DEVMEMPOOL_SYNC_TO_DEVICE, false);
}

/* For ptrace, which cannot follow a mapping by PFN. */
static int export_access(struct vm_area_struct *vma, unsigned long at, void *buf, int len, int write)
{
	const struct dmp_export *export = vma->vm_private_data;
	u64 offset = ((u64)vma->vm_pgoff << PAGE_SHIFT) + (at - vma->vm_start);
	u64 run = PAGE_SIZE;

	if (offset >= export->len || (write && !(vma->vm_flags & VM_WRITE)))
		return -EACCES;
	return dmp_memory_access(export->memory,
				 dmp_block_locate(export->keeper.block, offset, &run),
				 buf, len, write);
}

/* Maps all of the aligned window that the fault lies in. */
static vm_fault_t export_fault(struct vm_fault *vmf)
{
	unsigned long window = round_down(vmf->address, DMP_FAULT_AROUND), at;
	struct vm_area_struct *vma = vmf->vma;
	const struct dmp_export *export = vma->vm_private_data;
	vm_fault_t result = VM_FAULT_NOPAGE;

	for (at = max(window, vma->vm_start);
	     at < vma->vm_end && at - window < DMP_FAULT_AROUND && result == VM_FAULT_NOPAGE;
	     at += PAGE_SIZE) {
		u64 offset = (u64)linear_page_index(vma, at) << PAGE_SHIFT, len = PAGE_SIZE;

		if (offset >= export->len)
			return VM_FAULT_SIGBUS;
		offset = dmp_block_locate(export->keeper.block, offset, &len);
		result = vmf_insert_pfn(vma, at, PHYS_PFN(dmp_memory_phys(export->memory, offset, &len)));
	}
	return result;
}

static const struct vm_operations_struct export_vm_ops = { .access = export_access };
static const struct vm_operations_struct lazy_vm_ops = {
	.access = export_access,
	.fault = export_fault,
};

/* The dma-buf core has checked the range. */
static int export_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	const struct dmp_export *export = dmabuf->priv;
	u64 offset = (u64)vma->vm_pgoff << PAGE_SHIFT;
	unsigned long at;
	int err = 0;
	u64 len;

	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	if (export->read_only && vma->vm_flags & VM_WRITE)
		return -EACCES;
	vm_flags_mod(vma, 0, export->read_only ? VM_MAYWRITE : 0);
	vma->vm_page_prot = dmp_memory_prot(export->memory, vm_get_page_prot(vma->vm_flags));
	if (vma->vm_flags & VM_WRITE)
		vma->vm_page_prot = dmp_prot_dirty(vma->vm_page_prot);
	vma->vm_ops = &export_vm_ops;
	vma->vm_private_data = dmabuf->priv;
	/* A model is large, and it is mostly the device that reads it. */
	if (export->user) {
		vm_flags_mod(vma, VM_PFNMAP | VM_IO | VM_DONTEXPAND | VM_DONTDUMP, 0);
		vma->vm_ops = &lazy_vm_ops;
		return 0;
	}
	for (at = vma->vm_start; at < vma->vm_end && !err; at += len, offset += len) {
		u64 address, phys;

		len = min_t(u64, vma->vm_end - at, DMP_STEP_BYTES);
		address = dmp_block_locate(export->keeper.block, offset, &len);
		phys = dmp_memory_phys(export->memory, address, &len);
		err = remap_pfn_range(vma, at, PHYS_PFN(phys), len, vma->vm_page_prot);
		cond_resched();
	}
	return err;
}

static int export_vmap(struct dma_buf *dmabuf, struct iosys_map *map)
{
	const struct dmp_export *export = dmabuf->priv;
	void *vaddr = dmp_memory_vmap(export->memory, export->extents, export->count);

	if (!vaddr)
		return -ENOMEM;
	iosys_map_set_vaddr(map, vaddr);
	return 0;
}

static void export_vunmap(struct dma_buf *dmabuf, struct iosys_map *map)
{
	const struct dmp_export *export = dmabuf->priv;

	dmp_memory_vunmap(export->memory, map->vaddr);
}

static void end_export(struct dmp_export *export)
{
	kvfree(export->extents);
	dmp_attachments_put(export->attachments);
	/* A fixed stream must not wait for an importer that is short of CPU. */
	if (dmp_stream_is_fixed(READ_ONCE(export->keeper.block->stream)) &&
	    task_tgid_nr(current) != export->exporter)
		dmp_keeper_end_later(&export->keeper);
	else
		dmp_keeper_end(&export->keeper);
}

static void export_release(struct dma_buf *dmabuf)
{
	struct dmp_export *export = dmabuf->priv;
	struct dmp_copy_user *user = export->user;

	end_export(export);
	if (user)
		dmp_copy_leave(user);
}

#define COMMON_OPS					\
	.map_dma_buf = export_map,			\
	.unmap_dma_buf = export_unmap,			\
	.begin_cpu_access = export_begin_cpu_access,	\
	.end_cpu_access = export_end_cpu_access,	\
	.mmap = export_mmap,				\
	.release = export_release

static const struct dma_buf_ops ops_without_vmap = { COMMON_OPS };
static const struct dma_buf_ops ops_with_vmap = {
	COMMON_OPS,
	.vmap = export_vmap,
	.vunmap = export_vunmap,
};

bool dmp_dmabuf_is_ours(const struct dma_buf *dmabuf)
{
	return dmabuf->ops == &ops_with_vmap || dmabuf->ops == &ops_without_vmap;
}

/* What keeps the block of one of our dma-bufs; NULL for any other. */
const struct dmp_keeper *dmp_export_keeper(const struct dma_buf *dmabuf)
{
	const struct dmp_export *export = dmabuf->priv;

	return dmp_dmabuf_is_ours(dmabuf) ? &export->keeper : NULL;
}

/*
 * The core warns of a vmap that fails, so one that would is not offered. An
 * importer cannot say that it only reads, and would oops on a read-only page.
 */
static bool can_vmap(const struct dmp_export *export)
{
	return !export->read_only && dmp_memory_can_vmap(export->memory, export->count);
}

/* Makes *@at if there is none, and returns a reference; or NULL if there is no memory. */
static struct dmp_attachments *get_attachments(struct dmp_attachments **at)
{
	struct dmp_attachments *attachments;

	if (!READ_ONCE(*at)) {
		attachments = kzalloc(sizeof(*attachments), GFP_KERNEL_ACCOUNT);
		if (!attachments)
			return NULL;
		kref_init(&attachments->kref);
		rt_mutex_init(&attachments->lock);
		INIT_LIST_HEAD(&attachments->mappings);
		/* Two streams may export their pools at once. */
		if (cmpxchg(at, NULL, attachments))
			kfree(attachments);
	}
	attachments = READ_ONCE(*at);
	kref_get(&attachments->kref);
	return attachments;
}

static bool needs_padding_cleared(const struct dmp_block *block)
{
	return !block->padding_clear && block->requested != dmp_block_len(block);
}

static int hold_block(struct dmp_export *export, struct dmp_block *block)
{
	bool is_pool = dmp_block_is_whole(block);

	export->len = dmp_block_len(block);
	if (block->kind == DEVMEMPOOL_KIND_ARENA || !export->len ||
	    !IS_ALIGNED(export->len | dmp_block_span(block, 0)->start, PAGE_SIZE))
		return -EINVAL;
	if (export->len > SIZE_MAX)
		return -EOVERFLOW;
	if (needs_padding_cleared(block) &&
	    !dmp_timeline_has_passed(&block->stream->timeline, block->stamp))
		return -EBUSY;
	export->extents = dmp_block_copy_spans(block, &block->stream->region->memory);
	if (!export->extents || !dmp_block_get_ext(block))
		return -ENOMEM;
	export->count = dmp_block_nr_spans(block);
	strscpy(export->label, dmp_block_label(block), sizeof(export->label));
	export->start = is_pool ? block->span->start : 0;
	export->attachments = get_attachments(is_pool ? &block->stream->client->pool_mappings :
							&block->ext->attachments);
	return export->attachments ? dmp_keeper_start(&export->keeper, block) : -ENOMEM;
}

/* Nothing that this reads changes while the block is kept, even if it is freed. */
static int clear_padding(struct dmp_export *export)
{
	struct dmp_block *block = export->keeper.block;
	int err = dmp_block_clear_padding(block, export->memory);
	struct dmp_stream *stream = dmp_block_lock_stream(block);

	block->padding_clear |= !err;
	dmp_stream_unlock(stream);
	return err;
}

static struct dmp_export *start_export(struct dmp_block *block, bool read_only)
{
	struct dmp_export *export = kzalloc(sizeof(*export), GFP_KERNEL_ACCOUNT);
	struct dmp_client *client = block->stream->client;
	bool padded = needs_padding_cleared(block);
	int err = export ? hold_block(export, block) : -ENOMEM;

	dmp_stream_unlock(block->stream);
	if (err) {
		if (export)
			kvfree(export->extents);
		kfree(export);
		return ERR_PTR(err);
	}
	export->memory = &client->region->memory;
	export->read_only = read_only;
	export->exporter = task_tgid_nr(current);
	WRITE_ONCE(client->has_dmabufs, true);
	err = padded ? clear_padding(export) : 0;
	if (!err)
		return export;
	end_export(export);
	return ERR_PTR(err);
}

/* Does dmp_block_export() for a block whose stream is locked, and unlocks that. */
static struct dma_buf *export_and_unlock(struct dmp_block *block, bool read_only, int file_flags)
{
	struct dmp_export *export = start_export(block, read_only);
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;

	if (IS_ERR(export))
		return ERR_CAST(export);
	info.ops = can_vmap(export) ? &ops_with_vmap : &ops_without_vmap;
	info.size = export->len;
	info.flags = file_flags;
	info.priv = export;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf)) {
		end_export(export);
		return dmabuf;
	}
	/* An exported block keeps its extension. */
	WRITE_ONCE(export->keeper.block->ext->dmabuf, file_inode(dmabuf->file)->i_ino);
	if (*export->label)
		dmp_dma_buf_set_name(dmabuf, export->label);
	return dmabuf;
}

/**
 * dmp_block_export() - make a dma-buf of a block; call with no lock held
 * @client: its client
 * @handle: the block
 * @read_only: neither a device nor the CPU may write through the dma-buf
 * @file_flags: the access mode of its file
 *
 * Return: the dma-buf, or an ERR_PTR().
 */
struct dma_buf *dmp_block_export(struct dmp_client *client, u64 handle, bool read_only,
				 int file_flags)
{
	struct dmp_block *block;

	if (!dmp_memory_can(&client->region->memory, DEVMEMPOOL_CAP_CPU))
		return ERR_PTR(-EOPNOTSUPP);
	block = dmp_block_lock(client, handle);
	return block ? export_and_unlock(block, read_only, file_flags) : ERR_PTR(-ENOENT);
}

/* The same for all of the fixed pool of a stream; or with stream 0, of the client. */
struct dma_buf *dmp_stream_export(struct dmp_client *client, u64 id, bool read_only, int file_flags)
{
	struct dmp_stream *stream;
	struct dmp_block *whole;

	if (!dmp_memory_can(&client->region->memory, DEVMEMPOOL_CAP_CPU))
		return ERR_PTR(-EOPNOTSUPP);
	stream = dmp_client_lock_stream(client, id);
	if (!stream)
		return ERR_PTR(-ENOENT);
	whole = dmp_stream_whole(stream);
	if (!IS_ERR(whole))
		return export_and_unlock(whole, read_only, file_flags);
	dmp_stream_unlock(stream);
	return ERR_CAST(whole);
}

/* The same, read-only, for the copy that @user keeps. Takes over @user, even if it fails. */
struct dma_buf *dmp_copy_export(struct dmp_copy_user *user)
{
	struct dma_buf *dmabuf;

	dmp_block_lock_stream(user->keeper->block);
	dmabuf = export_and_unlock(user->keeper->block, true, O_RDONLY);
	if (IS_ERR(dmabuf))
		dmp_copy_leave(user);
	else
		((struct dmp_export *)dmabuf->priv)->user = user;
	return dmabuf;
}
