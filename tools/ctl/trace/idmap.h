/* SPDX-License-Identifier: MIT */
#ifndef CTL_IDMAP_H
#define CTL_IDMAP_H

#include "cli/util.h"

#define IDMAP_NONE	UINT32_MAX

/* A hash table from any 64-bit key to an index. Starts out zeroed. */
struct idmap {
	struct idmap_slot *slots;
	size_t capacity;
	size_t count;
	u64 salt;
};

/* Where @key's index is kept, until the next call. It is IDMAP_NONE for a new key. */
u32 *idmap_at(struct idmap *map, u64 key);
void idmap_release(struct idmap *map);

#endif
