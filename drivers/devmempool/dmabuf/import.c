// SPDX-License-Identifier: GPL-2.0
/* Attaching and mapping another driver's dma-buf, or one of ours. */
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/slab.h>

#include "compat.h"
#include "client/grant.h"
#include "client/l2.h"
#include "dmabuf/dmabuf.h"

static void detach(struct dmp_import *import)
{
	dma_buf_unmap_attachment_unlocked(import->attachment, import->sgt, import->direction);
	dma_buf_detach(import->dmabuf, import->attachment);
}

/* The DMA API frees addresses only along with a mapping, so they get one of the zero page. */
static void refill(struct dmp_import *import)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(import->region->memory.dma.dev);
	struct scatterlist sg;
	struct sg_table zero = { .sgl = &sg, .orig_nents = 1 };
	u64 at;

	sg_init_table(&sg, 1);
	sg_set_page(&sg, ZERO_PAGE(0), PAGE_SIZE, 0);
	for (at = 0; domain && at < import->withdrawn; at += PAGE_SIZE) {
		iommu_map_sgtable(domain, import->extents->address + at, &zero, IOMMU_READ);
		cond_resched();
	}
}

static void unmap_import(struct dmp_dma_user *user)
{
	struct dmp_import *import = container_of(user, struct dmp_import, user);

	if (import->withdrawn)
		refill(import);
	if (import->dmabuf)
		detach(import);
	else
		dmp_export_free_addresses(import->original);
}

/*
 * Takes an import out of the IOMMU, so that a late transfer faults. Its addresses stay taken,
 * or the next import would get them and that transfer too. Only our own exporter can let go of
 * a buffer and leave them so; another one keeps its attachment.
 */
static void withdraw(struct dmp_import *import)
{
	struct dmp_dma *dma = &import->region->memory.dma;
	u64 address = import->extents->address;
	struct dma_buf *done = NULL;

	if (import->count != 1 || !IS_ALIGNED(address | import->len, PAGE_SIZE))
		return;
	down_read(&dma->lock);
	if (!dma->gone && !dma->piecemeal && dmp_dma_phys(dma, address)) {
		if (import->original)
			dmp_export_stop_syncs(import->dmabuf, import->original);
		import->withdrawn = iommu_unmap(iommu_get_domain_for_dev(dma->dev), address,
						import->len);
	}
	if (import->withdrawn == import->len && import->original) {
		dmp_export_keep_addresses(import->original);
		detach(import);
		swap(done, import->dmabuf);
	}
	up_read(&dma->lock);
	if (done)
		dmp_dmabuf_put_now(done);
}

/* Takes from an ended client what it need not keep of an import, if the block has one. */
static void loosen_import(struct dmp_block *block)
{
	struct dmp_stream *stream = dmp_block_lock_stream(block);
	struct dmp_import *import;
	bool withdraws;

	if (!stream)
		return;
	import = block->ext ? block->ext->import : NULL;
	/* A driver, or a slice, may be using it. */
	withdraws = import && import->sgt && !block->ext->exports &&
		    stream->region->memory.dma.translated;
	if (withdraws && dmp_dmabuf_is_ours(import->dmabuf) && import->count == 1)
		import->inode = NULL;
	dmp_stream_unlock(stream);
	if (import && import->grantee)
		dmp_grantee_close(import->grantee);
	if (withdraws)
		withdraw(import);
}

/*
 * A client that has ended with work in flight need not hold the grants that it could only read,
 * nor behind an IOMMU, others' buffers.
 */
void dmp_imports_withdraw(struct dmp_client *client)
{
	struct dmp_handles *handles = &client->handles;
	u32 slot;

	if (!READ_ONCE(client->has_imports) || !READ_ONCE(client->l1.quarantine))
		return;
	/* Keeps each import from being destroyed meanwhile. */
	rt_mutex_lock(&client->imports.lock);
	for (slot = 0; slot < handles->nr_pages * DMP_PAGE_SLOTS; slot++) {
		struct dmp_block *block = dmp_handles_find(handles, slot);

		/* Only a hint, which spares most blocks the lock. An ended client makes no import. */
		if (block && data_race(block->kind) == DEVMEMPOOL_KIND_IMPORTED)
			loosen_import(block);
		cond_resched();
	}
	rt_mutex_unlock(&client->imports.lock);
}

/* Whether the device was given a copy, which nothing would keep in step with the buffer. */
static bool is_copy(const struct dmp_dma *dma, u64 address)
{
	if (dmp_is_bounce_buffer(dma->dev, dmp_dma_phys(dma, address)))
		return true;
	/* Under Xen an address does not lead to its page, but a coherent device syncs only copies. */
	return !dma->needs_sync && !dma->translated && dma_need_sync(dma->dev, address);
}

/* Lists the runs, joining those that touch. */
static int read_extents(struct dmp_import *import, const struct dmp_dma *dma)
{
	struct devmempool_extent *last = NULL;
	struct scatterlist *sg;
	int i;

	import->extents = kvcalloc(min_t(u32, import->sgt->nents, DMP_MAX_EXTENTS), sizeof(*last),
				   GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!import->extents)
		return -ENOMEM;
	for_each_sgtable_dma_sg(import->sgt, sg, i) {
		u64 address = sg_dma_address(sg), len = sg_dma_len(sg);

		if (!len)
			continue;
		if (address + len - 1 > DMA_BIT_MASK(dma->bits) || is_copy(dma, address))
			return -EOPNOTSUPP;
		if (!last || address != last->address + last->length) {
			if (import->count == DMP_MAX_EXTENTS)
				return -EMFILE;
			last = &import->extents[import->count++];
			last->address = address;
		}
		last->length += len;
		import->len += len;
	}
	return import->count ? 0 : -EOPNOTSUPP;
}

static int map_import(struct dmp_import *import, struct dmp_dma *dma)
{
	int err;

	import->attachment = dma_buf_attach(import->dmabuf, dma->dev);
	if (IS_ERR(import->attachment))
		return PTR_ERR(import->attachment);
	import->sgt = dma_buf_map_attachment_unlocked(import->attachment, import->direction);
	if (IS_ERR(import->sgt)) {
		dma_buf_detach(import->dmabuf, import->attachment);
		/* Other exporters pass on what the DMA API says when an IOMMU has no room. */
		if (import->sgt == ERR_PTR(-ENOMEM) && dma->translated &&
		    !dmp_dmabuf_is_ours(import->dmabuf))
			return -EADDRNOTAVAIL;
		return PTR_ERR(import->sgt);
	}
	if (dmp_dmabuf_is_ours(import->dmabuf))
		import->original = import->attachment->priv;
	err = read_extents(import, dma);
	if (err) {
		detach(import);
		return err;
	}
	dmp_dma_add_user(dma, &import->user);
	return 0;
}

static int map_for_device(struct dmp_import *import, struct dmp_dma *dma)
{
	int err;

	/* Only for reading: the exporter may wait for fences, and must not hold up others' syncs. */
	down_read(&dma->lock);
	err = dma->gone ? -ENODEV : dmp_dma_borrow(dma);
	if (!err) {
		err = map_import(import, dma);
		dmp_dma_return(dma);
	}
	up_read(&dma->lock);
	return err;
}

/* The region's device reaches the region's own blocks already. Returns 0 or -ENOMEM. */
static int use_own_addresses(struct dmp_import *import, const struct dmp_block *block)
{
	import->count = dmp_block_nr_extents(block);
	import->len = dmp_block_len(block);
	import->extents = kvcalloc(import->count, sizeof(*import->extents),
				   GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	for (u32 i = 0; import->extents && i < import->count; i++) {
		import->extents[i] = dmp_block_extent(block, &import->region->memory, i);
		import->extents[i].offset = 0;
	}
	return import->extents ? 0 : -ENOMEM;
}

/* Call with no lock held. Takes a reference of its own. Returns the import or an ERR_PTR(). */
static struct dmp_import *create_import(struct dmp_region *region, struct dma_buf *dmabuf,
					bool read_only)
{
	const struct dmp_keeper *keeper = dmp_export_keeper(dmabuf);
	struct dmp_import *import;
	int err;

	if (!dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_CPU))
		return ERR_PTR(-EOPNOTSUPP);
	if (!read_only && !(dmabuf->file->f_mode & FMODE_WRITE))
		return ERR_PTR(-EBADF);
	import = kzalloc(sizeof(*import), GFP_KERNEL_ACCOUNT);
	if (!import)
		return ERR_PTR(-ENOMEM);
	get_dma_buf(dmabuf);
	import->dmabuf = dmabuf;
	import->region = dmp_region_get(region);
	import->direction = read_only ? DMA_TO_DEVICE : DMA_BIDIRECTIONAL;
	dmp_dma_user_init(&import->user, unmap_import);

	if (keeper && keeper->client->region == region)
		err = use_own_addresses(import, keeper->block);
	else
		err = map_for_device(import, &region->memory.dma);
	if (!err)
		return import;
	dmp_import_destroy(import);
	if (err != -ENOMEM && err != -ENODEV && err != -EMFILE && err != -EADDRNOTAVAIL)
		err = dmp_import_errno(err);
	return ERR_PTR(err);
}

static int publish_import(struct dmp_stream *stream, struct devmempool_import *args,
			  const char *label, struct dmp_import *import)
{
	const struct dmp_keeper *keeper = dmp_export_keeper(import->dmabuf);
	struct dmp_block *block = dmp_block_new(stream);
	int err;

	if (IS_ERR(block))
		return PTR_ERR(block);
	err = dmp_block_set_names(stream, block, label, args->session);
	if (!err && keeper && dmp_block_is_whole(keeper->block) && !import->is_slice)
		err = dmp_grantee_start(import, block, keeper);
	if (err) {
		dmp_block_discard(stream, block);
		return err;
	}
	block->kind = DEVMEMPOOL_KIND_IMPORTED;
	block->ext->import = import;
	WRITE_ONCE(stream->client->l1.maps_apart, true);
	block->ext->dmabuf = file_inode(import->dmabuf->file)->i_ino;
	import->inode = &(keeper ? keeper->block : block)->ext->dmabuf;
	WRITE_ONCE(stream->client->has_dmabufs, true);
	WRITE_ONCE(stream->client->has_imports, true);
	/* It takes nothing from the region. */
	block->requested = 0;
	dmp_block_publish(stream, block, &args->out_block);
	return 0;
}

/* Makes a block of @dmabuf, as DEVMEMPOOL_IOC_IMPORT does. Call with no lock held. */
int dmp_block_import(struct dmp_client *client, struct devmempool_import *args, const char *label,
		     struct dma_buf *dmabuf)
{
	struct dmp_import *import;
	struct dmp_stream *stream;
	int err = -ENOENT;

	import = create_import(client->region, dmabuf,
			       args->flags & DEVMEMPOOL_DMABUF_READ_ONLY);
	if (IS_ERR(import))
		return PTR_ERR(import);
	stream = dmp_client_lock_stream(client, args->stream);
	if (stream) {
		err = publish_import(stream, args, label, import);
		dmp_stream_unlock(stream);
	}
	if (err)
		dmp_import_destroy(import);
	return err;
}

/* Does DEVMEMPOOL_IOC_ACCEPT. Call with no lock held. */
int dmp_block_accept(struct dmp_client *client, struct devmempool_accept *args)
{
	struct dmp_block *attachment = dmp_block_lock(client, args->attachment);
	struct devmempool_import result = {};
	struct dmp_stream *stream;
	struct dmp_slice *slice;
	int err = -ENOENT;

	if (!attachment)
		return err;
	stream = attachment->stream;
	slice = dmp_slice_create(attachment, args->grant, &args->out_requested);
	if (IS_ERR(slice)) {
		dmp_stream_unlock(stream);
		return PTR_ERR(slice);
	}
	if (dmp_stream_id(stream) != args->stream) {
		dmp_stream_unlock(stream);
		stream = dmp_client_lock_stream(client, args->stream);
	}
	if (stream) {
		err = publish_import(stream, &result, NULL, &slice->import);
		dmp_stream_unlock(stream);
	}
	if (err) {
		dmp_slice_disown(slice);
		dmp_slice_end(slice);
	}
	args->out_block = result.out_block;
	return err;
}

/* Unlocks the block's stream first: the exporter may wait for fences. */
static int sync_import(struct dmp_block *block, const struct devmempool_sync_range *range)
{
	enum dma_data_direction way = range->direction == DEVMEMPOOL_SYNC_TO_DEVICE ?
				      DMA_TO_DEVICE : DMA_FROM_DEVICE;
	struct dmp_import *import = block->ext->import;
	bool may_discard = import->is_slice || import->direction != DMA_TO_DEVICE;
	u64 offset = import->offset + range->offset;
	struct dma_buf *dmabuf = import->dmabuf;
	int err;

	if (import->is_slice && dmp_slice_is_revoked(dmp_import_slice(import))) {
		dmp_stream_unlock(block->stream);
		return -ESTALE;
	}
	get_dma_buf(dmabuf);
	dmp_stream_unlock(block->stream);
	/* Other exporters want the two in pairs; the direction says which of them has work to do. */
	if (dmp_dmabuf_is_ours(dmabuf))
		err = dmp_export_sync_range(dmabuf, offset, range->length, range->direction, may_discard);
	else
		err = dma_buf_begin_cpu_access(dmabuf, way) ?: dma_buf_end_cpu_access(dmabuf, way);
	dma_buf_put(dmabuf);
	return dmp_import_errno(err);
}

/* Follows dmp_block_sync() of @range, for an import, or for the importers of a block or its pool. */
int dmp_dmabuf_sync(struct dmp_client *client, const struct devmempool_sync_range *range)
{
	struct dmp_attachments *attachments = NULL;
	struct dmp_block *block;
	int err;

	if (!READ_ONCE(client->has_dmabufs))
		return 0;
	block = dmp_block_lock_as_is(client, range->handle);
	if (block && dmp_block_is_live_on(block, block->stream, range->handle) && block->ext) {
		if (block->ext->import)
			return sync_import(block, range);
		attachments = block->ext->attachments;
	}
	if (attachments)
		kref_get(&attachments->kref);
	if (block)
		dmp_stream_unlock(block->stream);
	err = dmp_export_sync(client, attachments, range);
	dmp_attachments_put(attachments);
	return err;
}
