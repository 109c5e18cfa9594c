// SPDX-License-Identifier: GPL-2.0
/* A second mapping of some of a region's pages, in which an IOMMU shows them side by side. */
#include <linux/dma-mapping.h>
#include <linux/slab.h>
#include <linux/wait_bit.h>

#include "region/region.h"

static void unmap_stitch(struct dmp_dma_user *user)
{
	struct dmp_stitch *stitch = container_of(user, struct dmp_stitch, user);

	dmp_dma_unmap_table(&stitch->region->memory.dma, &stitch->sgt);
}

static void free_stitch(struct work_struct *work)
{
	struct dmp_stitch *stitch = container_of(work, struct dmp_stitch, release);

	dmp_dma_remove_user(&stitch->region->memory.dma, &stitch->user);
	if (atomic_dec_and_test(&stitch->region->unstitching))
		wake_up_var(&stitch->region->unstitching);
	sg_free_table(&stitch->sgt);
	dmp_region_put(stitch->region);
	kfree(stitch);
}

/* Whether the mapping is one run of @len bytes, within the device's reach and as @fit asks. */
static bool is_usable(const struct dmp_stitch *stitch, const struct dmp_fit *fit, u64 len)
{
	struct dmp_fit whole = *fit;
	u64 end = stitch->address;
	struct scatterlist *sg;
	int i;

	for_each_sgtable_dma_sg(&stitch->sgt, sg, i) {
		if (sg_dma_address(sg) != end)
			return false;
		end += sg_dma_len(sg);
	}
	whole.len = len;
	return end - stitch->address == len &&
	       end - 1 <= DMA_BIT_MASK(stitch->region->memory.dma.bits) &&
	       dmp_fits((struct dmp_range){ stitch->address, end }, &whole);
}

static int map_stitch(struct dmp_stitch *stitch, const struct devmempool_extent *pieces, u32 count)
{
	struct dmp_memory *memory = &stitch->region->memory;
	struct dmp_dma *dma = &memory->dma;
	int err;

	down_read(&dma->lock);
	err = dma->gone ? -ENODEV :
	      dmp_dma_build_table(memory, pieces, count, dma->dev, dma_get_max_seg_size(dma->dev),
				  &stitch->sgt) ?: dmp_dma_borrow(dma);
	if (!err) {
		if (dma_map_sgtable(dma->dev, &stitch->sgt, DMA_BIDIRECTIONAL, DMP_MAP_ATTRS))
			err = -EADDRNOTAVAIL;
		else
			dmp_dma_add_user(dma, &stitch->user);
		dmp_dma_return(dma);
	}
	up_read(&dma->lock);
	return err;
}

/**
 * dmp_stitch_create() - map pieces side by side; call with no lock held
 * @region: a region with DEVMEMPOOL_CAP_STITCH
 * @pieces: whole pages of it
 * @count: how many
 * @fit: where the result may lie; its length is not read
 *
 * Return: the stitch; or the ERR_PTR() of -EADDRNOTAVAIL, -ENODEV, -ENOMEM or -EINTR.
 */
struct dmp_stitch *dmp_stitch_create(struct dmp_region *region,
				     const struct devmempool_extent *pieces, u32 count,
				     const struct dmp_fit *fit)
{
	struct dmp_stitch *stitch = kzalloc(sizeof(*stitch), GFP_KERNEL_ACCOUNT);
	u64 len = 0;
	u32 i;
	int err;

	if (!stitch)
		return ERR_PTR(-ENOMEM);
	for (i = 0; i < count; i++)
		len += pieces[i].length;
	stitch->region = dmp_region_get(region);
	dmp_dma_user_init(&stitch->user, unmap_stitch);
	INIT_WORK(&stitch->release, free_stitch);
	err = map_stitch(stitch, pieces, count);
	if (!err) {
		stitch->address = sg_dma_address(stitch->sgt.sgl);
		if (is_usable(stitch, fit, len))
			return stitch;
	}
	atomic_inc(&region->unstitching);
	free_stitch(&stitch->release);
	return ERR_PTR(err ?: -EADDRNOTAVAIL);
}
