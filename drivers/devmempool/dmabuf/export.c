// SPDX-License-Identifier: GPL-2.0
/*
 * The exporter. A dma-buf keeps its block's memory, and so its client and the
 * charge, but never the client's file. It maps by PFN, so no pin can outlive it.
 */
#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "compat.h"
#include "client/l2.h"
#include "dmabuf/dmabuf.h"

struct dmp_export {
	struct dmp_keeper keeper;
	struct dmp_memory *memory;
	struct devmempool_extent *extents;
	u32 count;
	u64 len;
	char label[DEVMEMPOOL_LABEL_SIZE];
	bool read_only;
	pid_t exporter;
	struct dmp_attachments *attachments;
};

struct device_mapping {
	struct list_head node;
	struct device *dev;
	enum dma_data_direction direction;
	bool has_pages;
	/* It is mapped in an IOMMU. */
	bool translated;
	/* The device sees the memory itself, and not the CPU's caches. */
	bool past_caches;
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
static int map_pages(struct device_mapping *mapping)
{
	int err = dma_map_sgtable(mapping->dev, &mapping->sgt, mapping->direction,
				  DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN);

	if (err)
		return err == -ENOMEM && mapping->translated ? -EADDRNOTAVAIL : err;
	mapping->past_caches = !dev_is_dma_coherent(mapping->dev) && !bounces(mapping);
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
	/* On some CPUs a sync for DMA_FROM_DEVICE discards what has been written, either way. */
	mapping->direction = direction == DMA_TO_DEVICE ? DMA_TO_DEVICE : DMA_BIDIRECTIONAL;
	mapping->has_pages = export->memory->has_pages;
	mapping->translated = dmp_device_is_translated(dev);
	err = dmp_dma_build_table(export->memory, export->extents, export->count, dev,
				  max_segment(dev), &mapping->sgt);
	if (err)
		goto free_record;
	if (mapping->has_pages)
		err = map_pages(mapping);
	else
		err = map_resources(export->memory, mapping);
	if (err)
		goto free_table;
	mutex_lock(&export->attachments->lock);
	list_add(&mapping->node, &export->attachments->mappings);
	mutex_unlock(&export->attachments->lock);
	return &mapping->sgt;

free_table:
	sg_free_table(&mapping->sgt);
free_record:
	kfree(mapping);
	return ERR_PTR(err);
}

#ifdef CONFIG_ARM64
/*
 * Writes back and drops the CPU's lines of the buffer, each in one step. The DMA API can only do
 * one and then the other, which would discard what the owner writes in between.
 */
static bool flush_caches(const struct dmp_export *export)
{
	u32 line = 4U << (read_sanitised_ftr_reg(SYS_CTR_EL0) >> CTR_EL0_DminLine_SHIFT & 0xf), i;
	u64 done, len;

	if (!export->memory->has_pages)
		return false;
	mb(); /* The device's writes, and the caller's, come first. */
	for (i = 0; i < export->count; i++) {
		for (done = 0; done < export->extents[i].length; done += len) {
			char *at, *end;

			len = min(export->extents[i].length - done, DMP_STEP_BYTES);
			at = phys_to_virt(dmp_memory_phys(export->memory,
							  export->extents[i].address + done, &len));
			for (end = at + len; at < end; at += line)
				asm volatile("dc civac, %0" : : "r" (at) : "memory");
			cond_resched();
		}
	}
	mb(); /* The lines are gone before the caller reads. */
	return true;
}
#else
static bool flush_caches(const struct dmp_export *export)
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
	if (flush_caches(export))
		return;
	dma_sync_sgtable_for_device(mapping->dev, &mapping->sgt, mapping->direction);
	dma_sync_sgtable_for_cpu(mapping->dev, &mapping->sgt, mapping->direction);
}

static void export_unmap(struct dma_buf_attachment *attachment, struct sg_table *sgt,
			 enum dma_data_direction direction)
{
	struct device_mapping *mapping = container_of(sgt, struct device_mapping, sgt);
	struct dmp_export *export = attachment->dmabuf->priv;

	mutex_lock(&export->attachments->lock);
	list_del(&mapping->node);
	mutex_unlock(&export->attachments->lock);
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

/* Syncs bytes [offset, end) in physically contiguous pieces, as the DMA API needs of a part. */
static void sync_part(struct device_mapping *mapping, u64 offset, u64 end, bool for_cpu)
{
	struct scatterlist *sg, *segment = mapping->sgt.sgl;
	u64 at = 0, segment_at = 0;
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
 * @SYNC_COPIES_FOR_CPU: the same, if the CPU's caches are not all that stands in between
 */
enum sync_kind {
	SYNC_FOR_DEVICE,
	SYNC_FOR_CPU,
	SYNC_CLEAN_FOR_CPU,
	SYNC_COPIES_FOR_CPU,
};

static int sync_importers(struct dmp_attachments *attachments, u64 offset, u64 end,
			  enum sync_kind kind)
{
	struct device_mapping *mapping;
	int err = 0;

	if (mutex_lock_killable(&attachments->lock))
		return -EINTR;
	list_for_each_entry(mapping, &attachments->mappings, node) {
		if (fatal_signal_pending(current)) {
			err = -EINTR;
			break;
		}
		if (!mapping->has_pages || (kind == SYNC_COPIES_FOR_CPU && mapping->past_caches))
			continue;
		if (kind == SYNC_FOR_DEVICE || (kind == SYNC_CLEAN_FOR_CPU && mapping->past_caches))
			sync_part(mapping, offset, end, false);
		if (kind != SYNC_FOR_DEVICE)
			sync_part(mapping, offset, end, true);
		cond_resched();
	}
	mutex_unlock(&attachments->lock);
	return err;
}

/* Follows dmp_block_sync() of @range, for the devices that have mapped the block's dma-bufs. */
int dmp_export_sync(struct dmp_client *client, const struct devmempool_sync_range *range)
{
	struct dmp_attachments *attachments = NULL;
	struct dmp_block *block;
	int err;

	block = READ_ONCE(client->has_exported) ? dmp_block_lock_as_is(client, range->handle) : NULL;
	if (!block)
		return 0;
	if (dmp_block_is_live_on(block, block->stream, range->handle) && block->ext)
		attachments = block->ext->attachments;
	if (attachments)
		kref_get(&attachments->kref);
	dmp_stream_unlock(block->stream);
	if (!attachments)
		return 0;
	err = sync_importers(attachments, range->offset, range->offset + range->length,
			     range->direction == DEVMEMPOOL_SYNC_TO_DEVICE ? SYNC_FOR_DEVICE :
									     SYNC_FOR_CPU);
	dmp_attachments_put(attachments);
	return err;
}

/* The region's own device reaches the buffer with no attachment. */
static int sync_owner(const struct dmp_export *export, enum devmempool_direction direction)
{
	int err = 0;
	u32 i;

	for (i = 0; i < export->count && !err; i++)
		err = dmp_memory_sync(export->memory, export->extents[i].address,
				      export->extents[i].length, direction);
	return err;
}

/* Whether a device can have written the buffer without the CPU's caches knowing. */
static bool may_be_stale(const struct dmp_export *export)
{
	bool stale = !dmp_memory_can(export->memory, DEVMEMPOOL_CAP_COHERENT);
	const struct device_mapping *mapping;

	mutex_lock(&export->attachments->lock);
	list_for_each_entry(mapping, &export->attachments->mappings, node)
		stale |= mapping->past_caches && mapping->direction != DMA_TO_DEVICE;
	mutex_unlock(&export->attachments->lock);
	return stale;
}

static int export_begin_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	struct dmp_export *export = dmabuf->priv;
	struct dmp_attachments *attachments = export->attachments;

	if (direction == DMA_TO_DEVICE)
		return 0;
	if (!may_be_stale(export) || flush_caches(export))
		return sync_importers(attachments, 0, export->len, SYNC_COPIES_FOR_CPU);
	/* Cleaned first, or a reader would discard what the owner has written and not synced. */
	return sync_owner(export, DEVMEMPOOL_SYNC_TO_DEVICE) ?:
	       sync_owner(export, DEVMEMPOOL_SYNC_FROM_DEVICE) ?:
	       sync_importers(attachments, 0, export->len, SYNC_CLEAN_FOR_CPU);
}

static int export_end_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	struct dmp_export *export = dmabuf->priv;

	if (direction == DMA_FROM_DEVICE)
		return 0;
	return sync_importers(export->attachments, 0, export->len, SYNC_FOR_DEVICE) ?:
	       sync_owner(export, DEVMEMPOOL_SYNC_TO_DEVICE);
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

static const struct vm_operations_struct export_vm_ops = { .access = export_access };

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
	end_export(dmabuf->priv);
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

/* Where the block of one of our dma-bufs has the number of its last one; NULL for any other. */
const unsigned long *dmp_export_last_inode(const struct dma_buf *dmabuf)
{
	const struct dmp_export *export = dmabuf->priv;

	return dmp_dmabuf_is_ours(dmabuf) ? &export->keeper.block->ext->dmabuf : NULL;
}

/*
 * The core warns of a vmap that fails, so one that would is not offered. An
 * importer cannot say that it only reads, and would oops on a read-only page.
 */
static bool can_vmap(const struct dmp_export *export)
{
	return !export->read_only && dmp_memory_can_vmap(export->memory, export->count);
}

/* Returns 0 or -ENOMEM. */
static int add_attachments(struct dmp_block *block)
{
	struct dmp_block_ext *ext = dmp_block_get_ext(block);

	if (!ext || ext->attachments)
		return ext ? 0 : -ENOMEM;
	ext->attachments = kzalloc(sizeof(*ext->attachments), GFP_KERNEL_ACCOUNT);
	if (!ext->attachments)
		return -ENOMEM;
	kref_init(&ext->attachments->kref);
	mutex_init(&ext->attachments->lock);
	INIT_LIST_HEAD(&ext->attachments->mappings);
	return 0;
}

static bool needs_padding_cleared(const struct dmp_block *block)
{
	return !block->padding_clear && block->requested != dmp_block_len(block);
}

static int hold_block(struct dmp_export *export, struct dmp_block *block)
{
	int err;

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
	if (!export->extents)
		return -ENOMEM;
	export->count = dmp_block_nr_spans(block);
	strscpy(export->label, dmp_block_label(block), sizeof(export->label));
	err = add_attachments(block) ?: dmp_keeper_start(&export->keeper, block);
	if (err)
		return err;
	export->attachments = block->ext->attachments;
	kref_get(&export->attachments->kref);
	return 0;
}

/* Nothing that this reads changes while the block is kept, even if it is freed. */
static int clear_padding(struct dmp_export *export)
{
	struct dmp_block *block = export->keeper.block;
	int err = dmp_block_clear_padding(block, export->memory);
	struct dmp_stream *stream = dmp_block_lock_stream(block);

	block->padding_clear = !err;
	dmp_stream_unlock(stream);
	return err;
}

static struct dmp_export *start_export(struct dmp_client *client, u64 handle, bool read_only)
{
	struct dmp_export *export = kzalloc(sizeof(*export), GFP_KERNEL_ACCOUNT);
	struct dmp_block *block;
	bool padded = false;
	int err = -ENOENT;

	if (!export)
		return ERR_PTR(-ENOMEM);
	block = dmp_block_lock(client, handle);
	if (block) {
		padded = needs_padding_cleared(block);
		err = hold_block(export, block);
		dmp_stream_unlock(block->stream);
	}
	if (err) {
		kvfree(export->extents);
		kfree(export);
		return ERR_PTR(err);
	}
	export->memory = &client->region->memory;
	export->read_only = read_only;
	export->exporter = task_tgid_nr(current);
	WRITE_ONCE(client->has_exported, true);
	err = padded ? clear_padding(export) : 0;
	if (!err)
		return export;
	end_export(export);
	return ERR_PTR(err);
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
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dmp_export *export;
	struct dma_buf *dmabuf;

	if (!dmp_memory_can(&client->region->memory, DEVMEMPOOL_CAP_CPU))
		return ERR_PTR(-EOPNOTSUPP);
	export = start_export(client, handle, read_only);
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
