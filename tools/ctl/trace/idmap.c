// SPDX-License-Identifier: MIT
/* uthash, for 64-bit keys. */
#include <stdlib.h>

#include "cli/message.h"
#include "trace/idmap.h"

/* Unknown to a file's author, who could otherwise choose keys that all collide. */
static u64 salt;

static u32 hash_key(const u64 *key, size_t length __always_unused)
{
	return scramble(*key + salt);
}

#define HASH_FUNCTION(key, length, hash)	((hash) = hash_key(key, length))
#define uthash_fatal(message)			die(EXIT_REFUSED, "%s", message)
#include <uthash.h>

struct idmap_entry {
	u64 key;
	u32 index;
	UT_hash_handle hh;
};

static struct idmap_entry *find_entry(const struct idmap *map, u64 key)
{
	struct idmap_entry *entry;

	HASH_FIND(hh, map->entries, &key, sizeof(key), entry);
	return entry;
}

u32 idmap_find(const struct idmap *map, u64 key)
{
	const struct idmap_entry *entry = find_entry(map, key);

	return entry ? entry->index : IDMAP_NONE;
}

u32 idmap_remove(struct idmap *map, u64 key)
{
	struct idmap_entry *entry = find_entry(map, key);
	u32 index;

	if (!entry)
		return IDMAP_NONE;
	index = entry->index;
	HASH_DEL(map->entries, entry);
	free(entry);
	return index;
}

void idmap_add(struct idmap *map, u64 key, u32 index)
{
	struct idmap_entry *entry = must_resize(NULL, 1, sizeof(*entry));

	salt = salt ?: scramble(monotonic_seconds() * 1e9);
	entry->key = key;
	entry->index = index;
	HASH_ADD(hh, map->entries, key, sizeof(key), entry);
}

void idmap_release(struct idmap *map)
{
	struct idmap_entry *entry = map->entries, *next;

	HASH_CLEAR(hh, map->entries);
	for (; entry; entry = next) {
		next = entry->hh.next;
		free(entry);
	}
}
