/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a client can do with a stream, by its id. Each function does the ioctl
 * of its name, and is called with no lock held.
 */
#ifndef _DEVMEMPOOL_STREAMS_H
#define _DEVMEMPOOL_STREAMS_H

#include <devmempool/client.h>

int dmp_stream_create(struct dmp_client *client, struct devmempool_stream_create *args);
int dmp_stream_destroy(struct dmp_client *client, struct devmempool_stream_destroy *args);
int dmp_configure(struct dmp_client *client, struct devmempool_configure *args);
int dmp_recycle(struct dmp_client *client, struct devmempool_recycle *args);

/* points.c */
int dmp_submit(struct dmp_client *client, struct devmempool_point *args);
int dmp_complete(struct dmp_client *client, struct devmempool_point *args);
int dmp_wait(struct dmp_client *client, struct devmempool_point *args);
int dmp_watch(struct dmp_client *client, struct devmempool_point *args);
int dmp_fence(struct dmp_client *client, u64 stream_id, u64 point, struct dma_fence *fence);
bool dmp_watch_is_ready(struct dmp_client *client);

#endif /* _DEVMEMPOOL_STREAMS_H */
