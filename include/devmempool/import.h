/* SPDX-License-Identifier: GPL-2.0 */
/* A dma-buf, mapped for a region's device. */
#ifndef _DEVMEMPOOL_IMPORT_H
#define _DEVMEMPOOL_IMPORT_H

#include <linux/dma-direction.h>
#include <linux/workqueue.h>

#include <devmempool/dma.h>
#include <devmempool/region.h>

struct dma_buf;

/**
 * struct dmp_import - an imported dma-buf
 * @dmabuf: the dma-buf
 * @extents: its runs of device addresses
 * @count: how many
 * @len: their bytes
 * @region: the region
 * @user: its entry with the region's device
 * @attachment: its attachment to that device
 * @sgt: its mapping
 * @direction: of that mapping
 * @release: ends it, away from our locks
 */
struct dmp_import {
	struct dma_buf *dmabuf;
	struct devmempool_extent *extents;
	u32 count;
	u64 len;
	struct dmp_region *region;
	struct dmp_dma_user user;
	struct dma_buf_attachment *attachment;
	struct sg_table *sgt;
	enum dma_data_direction direction;
	struct work_struct release;
};

struct dmp_import *dmp_import_create(struct dmp_region *region, struct dma_buf *dmabuf,
				     bool read_only);
int dmp_import_errno(int err);
void dmp_import_release(struct dmp_import *import);

#endif /* _DEVMEMPOOL_IMPORT_H */
