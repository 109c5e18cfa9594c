// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "trace/idmap.h"

struct idmap_slot {
	u64 key;
	u32 index;
	bool used;
};

static struct idmap_slot *probe(const struct idmap *map, u64 key)
{
	size_t at = scramble(key + map->salt) & (map->capacity - 1);

	while (map->slots[at].used && map->slots[at].key != key)
		at = (at + 1) & (map->capacity - 1);
	return &map->slots[at];
}

/* Keys whose index has gone back to IDMAP_NONE are dropped here. */
static void rebuild(struct idmap *map)
{
	struct idmap old = *map;

	map->count = 0;
	for (size_t i = 0; i < old.capacity; i++)
		map->count += old.slots[i].used && old.slots[i].index != IDMAP_NONE;
	for (map->capacity = 256; map->capacity < 3 * map->count;)
		map->capacity *= 2;
	map->slots = must_calloc(map->capacity, sizeof(*map->slots));
	/* Unknown to a file's author, who could otherwise choose keys that all collide. */
	map->salt = old.salt ?: scramble(monotonic_seconds() * 1e9);
	for (size_t i = 0; i < old.capacity; i++)
		if (old.slots[i].used && old.slots[i].index != IDMAP_NONE)
			*probe(map, old.slots[i].key) = old.slots[i];
	free(old.slots);
}

u32 *idmap_at(struct idmap *map, u64 key)
{
	struct idmap_slot *slot;

	if (map->count >= map->capacity / 2)
		rebuild(map);
	slot = probe(map, key);
	if (!slot->used) {
		*slot = (struct idmap_slot){ .key = key, .index = IDMAP_NONE, .used = true };
		map->count++;
	}
	return &slot->index;
}

void idmap_release(struct idmap *map)
{
	free(map->slots);
	*map = (struct idmap){ 0 };
}
