/* SPDX-License-Identifier: GPL-2.0 */
/* Taking a region's memory from one of the backings, and giving it back. */
#ifndef _DEVMEMPOOL_BACKING_H
#define _DEVMEMPOOL_BACKING_H

#include <devmempool/config.h>
#include <devmempool/memory.h>

/**
 * struct dmp_backing - one source of memory
 * @capabilities: what its memory can do
 * @take: gets the memory's size in bytes below the physical address @end, by dmp_memory_add()
 * @give_back: undoes @take, also one that failed part of the way
 */
struct dmp_backing {
	u64 capabilities;
	int (*take)(struct dmp_memory *memory, struct dmp_config *config, u64 end);
	void (*give_back)(struct dmp_memory *memory);
};

extern const struct dmp_backing dmp_backing_system;
extern const struct dmp_backing dmp_backing_cma;
extern const struct dmp_backing dmp_backing_reserved;

int dmp_backing_take(struct dmp_memory *memory, struct dmp_config *config);
void dmp_backing_give_back(struct dmp_memory *memory);

#endif /* _DEVMEMPOOL_BACKING_H */
