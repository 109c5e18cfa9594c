/* SPDX-License-Identifier: GPL-2.0 */
/* The tables of DEVMEMPOOL_IOC_LIST, in kernel memory. */
#ifndef _DEVMEMPOOL_REPORT_H
#define _DEVMEMPOOL_REPORT_H

#include <devmempool/client.h>

/**
 * struct dmp_listing - part of a table
 * @region: the region
 * @viewer: who asks
 * @recorder: the descriptor's recorder, or NULL
 * @client: the client that is asked about, or NULL for the region
 * @stream: the stream that is asked about, or 0
 * @cursor: where to start; moved on
 * @entries: zeroed room for @capacity entries
 * @capacity: how many
 * @count: how many have been written
 * @more: there may be more
 */
struct dmp_listing {
	struct dmp_region *region;
	struct dmp_viewer viewer;
	struct dmp_recorder *recorder;
	struct dmp_client *client;
	u64 stream;
	u64 cursor;
	void *entries;
	u32 capacity;
	u32 count;
	bool more;
};

/**
 * struct dmp_table - one table
 * @entry_size: the size of an entry
 * @of_region: lists it for the region, or is NULL
 * @of_client: lists it for a client, or is NULL
 */
struct dmp_table {
	size_t entry_size;
	int (*of_region)(struct dmp_listing *listing);
	int (*of_client)(struct dmp_listing *listing);
};

const struct dmp_table *dmp_table_find(u32 table);

#endif /* _DEVMEMPOOL_REPORT_H */
