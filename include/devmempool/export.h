/* SPDX-License-Identifier: GPL-2.0 */
/* Blocks as dma-bufs. */
#ifndef _DEVMEMPOOL_EXPORT_H
#define _DEVMEMPOOL_EXPORT_H

#include <devmempool/client.h>

struct dma_buf *dmp_export(struct dmp_client *client, u64 handle, bool read_only, int file_flags);

#endif /* _DEVMEMPOOL_EXPORT_H */
