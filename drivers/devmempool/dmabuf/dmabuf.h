/* SPDX-License-Identifier: GPL-2.0 */
/* Blocks as dma-bufs, and dma-bufs as blocks. */
#ifndef _DEVMEMPOOL_DMABUF_H
#define _DEVMEMPOOL_DMABUF_H

#include "client/copy.h"

struct dma_buf *dmp_block_export(struct dmp_client *client, u64 handle, bool read_only,
				 int file_flags);
struct dma_buf *dmp_stream_export(struct dmp_client *client, u64 id, bool read_only, int file_flags);
struct dma_buf *dmp_copy_export(struct dmp_copy_user *user);
int dmp_export_sync(struct dmp_client *client, struct dmp_attachments *own,
		    const struct devmempool_sync_range *range);
int dmp_export_sync_range(struct dma_buf *dmabuf, u64 offset, u64 len,
			  enum devmempool_direction direction, bool may_discard);
bool dmp_dmabuf_is_ours(const struct dma_buf *dmabuf);
const struct dmp_keeper *dmp_export_keeper(const struct dma_buf *dmabuf);
void dmp_export_stop_syncs(struct dma_buf *dmabuf, struct sg_table *sgt);
void dmp_export_keep_addresses(struct sg_table *sgt);
void dmp_export_free_addresses(struct sg_table *sgt);

int dmp_dmabuf_sync(struct dmp_client *client, const struct devmempool_sync_range *range);
void dmp_imports_withdraw(struct dmp_client *client);
int dmp_block_accept(struct dmp_client *client, struct devmempool_accept *args);
int dmp_block_import(struct dmp_client *client, struct devmempool_import *args, const char *label,
		     struct dma_buf *dmabuf);

struct dma_buf *dmp_file_export(struct dmp_client *client, struct file *file,
				struct devmempool_load *args);

#endif /* _DEVMEMPOOL_DMABUF_H */
