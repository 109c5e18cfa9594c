/* SPDX-License-Identifier: GPL-2.0 */
/* Allocating blocks of every kind, and changing their sizes. */
#ifndef _DEVMEMPOOL_ALLOC_H
#define _DEVMEMPOOL_ALLOC_H

#include <devmempool/client.h>

/**
 * struct dmp_request - a request for blocks, in kernel memory
 * @args: as from userspace; its pointers are not used, and out_largest is set
 * @lengths: the lengths, if they differ; or NULL
 * @label: the label; or NULL
 */
struct dmp_request {
	struct devmempool_alloc args;
	const u64 *lengths;
	const char *label;
};

int dmp_alloc(struct dmp_client *client, struct dmp_request *request, struct devmempool_block *out);
int dmp_alloc_imported(struct dmp_client *client, struct devmempool_import *args, const char *label,
		       struct dma_buf *dmabuf);
void dmp_alloc_undo(struct dmp_client *client, const struct devmempool_block *blocks, u32 count);
void dmp_alloc_count_failure(struct dmp_client *client, u64 stream_id);

/* resize.c */
int dmp_resize(struct dmp_client *client, struct devmempool_resize *args);

/* fix.c */
int dmp_fix(struct dmp_client *client, struct devmempool_fix *args);

#endif /* _DEVMEMPOOL_ALLOC_H */
