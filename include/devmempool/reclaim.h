/* SPDX-License-Identifier: GPL-2.0 */
/* Taking idle memory back from other pools. Everything here is called with no lock held. */
#ifndef _DEVMEMPOOL_RECLAIM_H
#define _DEVMEMPOOL_RECLAIM_H

#include <devmempool/client.h>

void dmp_reclaim_siblings(struct dmp_client *client, const struct dmp_stream *self);
void dmp_reclaim_sweep_holders(struct dmp_region *region, u64 start, u64 end);
int dmp_reclaim_ranges(struct dmp_client *self, const struct dmp_spanset *ranges);
int dmp_reclaim_client(struct dmp_client *client, u64 keep, u64 *bytes);
int dmp_reclaim_all(struct dmp_region *region);

#endif /* _DEVMEMPOOL_RECLAIM_H */
