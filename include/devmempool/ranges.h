/* SPDX-License-Identifier: GPL-2.0 */
/* Saying what a run of device addresses is doing, for reports. */
#ifndef _DEVMEMPOOL_RANGES_H
#define _DEVMEMPOOL_RANGES_H

#include <devmempool/client.h>

bool dmp_record_is_block(const struct dmp_block *block);
void dmp_block_range(const struct dmp_block *block, u32 index, struct devmempool_range_entry *entry);
bool dmp_client_range(struct dmp_client *client, u64 address, struct devmempool_range_entry *entry);

#endif /* _DEVMEMPOOL_RANGES_H */
