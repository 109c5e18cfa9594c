/* SPDX-License-Identifier: GPL-2.0 */
/* Blocks as dma-bufs, and dma-bufs as blocks. */
#ifndef _DEVMEMPOOL_DMABUF_H
#define _DEVMEMPOOL_DMABUF_H

#include "core/core.h"

struct dma_buf *dmp_block_export(struct dmp_client *client, u64 handle, bool read_only,
				 int file_flags);
int dmp_block_import(struct dmp_client *client, struct devmempool_import *args, const char *label,
		     struct dma_buf *dmabuf);

#endif /* _DEVMEMPOOL_DMABUF_H */
