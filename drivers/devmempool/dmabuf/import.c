// SPDX-License-Identifier: GPL-2.0
/* Attaching and mapping another driver's dma-buf, or one of ours. */
#include <linux/dma-mapping.h>
#include <linux/slab.h>

#include "compat.h"
#include "core/cache.h"
#include "dmabuf/dmabuf.h"

static void unmap_import(struct dmp_dma_user *user)
{
	struct dmp_import *import = container_of(user, struct dmp_import, user);

	dma_buf_unmap_attachment_unlocked(import->attachment, import->sgt, import->direction);
	dma_buf_detach(import->dmabuf, import->attachment);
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
		return PTR_ERR(import->sgt);
	}
	err = read_extents(import, dma);
	if (err) {
		unmap_import(&import->user);
		return err;
	}
	dmp_dma_add_user(dma, &import->user);
	return 0;
}

static void free_import(struct work_struct *work)
{
	struct dmp_import *import = container_of(work, struct dmp_import, release);

	dmp_dma_remove_user(&import->region->memory.dma, &import->user);
	dma_buf_put(import->dmabuf);
	dmp_region_put(import->region);
	kvfree(import->extents);
	kfree(import);
}

/* Call with no lock held. Takes a reference of its own. Returns the import or an ERR_PTR(). */
static struct dmp_import *create_import(struct dmp_region *region, struct dma_buf *dmabuf,
					bool read_only)
{
	struct dmp_dma *dma = &region->memory.dma;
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
	INIT_WORK(&import->release, free_import);

	/* Only for reading: the exporter may wait for fences, and must not hold up others' syncs. */
	down_read(&dma->lock);
	err = dma->gone ? -ENODEV : dmp_dma_borrow(dma);
	if (!err) {
		err = map_import(import, dma);
		dmp_dma_return(dma);
	}
	up_read(&dma->lock);
	if (!err)
		return import;
	free_import(&import->release);
	if (err != -ENOMEM && err != -ENODEV && err != -EMFILE)
		err = dmp_import_errno(err);
	return ERR_PTR(err);
}

static int publish_import(struct dmp_stream *stream, struct devmempool_import *args,
			  const char *label, struct dmp_import *import)
{
	struct dmp_block *block = dmp_block_new(stream);
	int err;

	if (IS_ERR(block))
		return PTR_ERR(block);
	err = dmp_block_set_names(stream, block, label, args->session);
	if (err) {
		dmp_block_discard(stream, block);
		return err;
	}
	block->kind = DEVMEMPOOL_KIND_IMPORTED;
	block->ext->import = import;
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
		dmp_import_release(import);
	return err;
}
