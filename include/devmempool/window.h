/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A client's file offsets. The region comes first, then the shared pages, then
 * the windows: a window shows the extents of one block as one CPU range. All
 * stay below 2^44, which a 32-bit mmap() can still name.
 */
#ifndef _DEVMEMPOOL_WINDOW_H
#define _DEVMEMPOOL_WINDOW_H

#include <devmempool/extents.h>
#include <devmempool/l1.h>
#include <devmempool/limits.h>

#define DMP_WINDOWS_END		(1ULL << 44)
#define DMP_WINDOWS_START	(DMP_WINDOWS_END - DMP_MAX_RESERVE)

/* Index 0, which is stream 0's, gives the region's page. */
static inline u64 dmp_shared_page_offset(unsigned int stream_index)
{
	return DEVMEMPOOL_REGION_PAGE_OFFSET + ((u64)stream_index << PAGE_SHIFT);
}

struct dmp_span *dmp_window_open(struct dmp_l1 *l1, struct dmp_extents *extents, u64 len);
void dmp_window_close(struct dmp_l1 *l1, struct dmp_span *window);
u64 dmp_l1_resolve(struct dmp_l1 *l1, u64 offset, u64 *address);

#endif /* _DEVMEMPOOL_WINDOW_H */
