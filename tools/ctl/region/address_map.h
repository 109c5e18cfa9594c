/* SPDX-License-Identifier: MIT */
#ifndef CTL_ADDRESS_MAP_H
#define CTL_ADDRESS_MAP_H

#include "region/names.h"
#include "region/node.h"

/* A run of addresses with one state and one owner. */
struct piece {
	u64 start;
	u64 end;
	const struct devmempool_range_entry *range;	/* NULL if the caller may not see it */
	const struct devmempool_client_entry *client;	/* or NULL */
};

struct pieces {
	struct piece *items;
	size_t count;
};

/* The state and owner of every byte of a region. */
struct address_map {
	struct pieces pieces;	/* by address; they cover the segments exactly */
	struct pieces imports;	/* extents of imported blocks, which may lie anywhere */
	struct devmempool_client_entry *clients;
	size_t client_count;
	void **tables;		/* the module's entries, which the pieces point into */
	size_t table_count;
};

struct address_map address_map_read(const struct region_node *node);
void address_map_release(struct address_map *map);

static inline u32 piece_state(const struct piece *piece)
{
	return piece->range ? piece->range->state : STATE_HIDDEN;
}

static inline const struct devmempool_owner *piece_owner(const struct piece *piece)
{
	static const struct devmempool_owner nobody;

	return piece->client ? &piece->client->owner : &nobody;
}

#endif
