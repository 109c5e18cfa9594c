/* SPDX-License-Identifier: MIT */
#ifndef CTL_IDMAP_H
#define CTL_IDMAP_H

#include "cli/util.h"

#define IDMAP_NONE	UINT32_MAX

/* A hash table from any 64-bit key to an index. Starts out zeroed. */
struct idmap {
	struct idmap_entry *entries;
};

/* These two return @key's index, or IDMAP_NONE if it has none. */
u32 idmap_find(const struct idmap *map, u64 key);
u32 idmap_remove(struct idmap *map, u64 key);
/* @key must not be in the map. */
void idmap_add(struct idmap *map, u64 key, u32 index);
void idmap_release(struct idmap *map);

#endif
