/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a client can do with a live block, by its handle. Each function does the
 * ioctl of its name, and is called with no lock held.
 */
#ifndef _DEVMEMPOOL_LIVE_H
#define _DEVMEMPOOL_LIVE_H

#include <devmempool/client.h>

int dmp_free(struct dmp_client *client, u64 handle, const u64 *point);
int dmp_ref(struct dmp_client *client, u64 handle);
int dmp_use(struct dmp_client *client, u64 handle, u64 stream_id);
int dmp_promote(struct dmp_client *client, u64 handle);
int dmp_session_free(struct dmp_client *client, struct devmempool_session_free *args);
int dmp_query(struct dmp_client *client, struct devmempool_query *args,
	      struct devmempool_extent **extents);
struct devmempool_extent *dmp_block_copy_extents(const struct dmp_block *block);

/* sync.c */
int dmp_sync(struct dmp_client *client, const struct devmempool_sync_range *range);

#endif /* _DEVMEMPOOL_LIVE_H */
