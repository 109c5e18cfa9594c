/* SPDX-License-Identifier: MIT */
#ifndef CTL_ATLAS_H
#define CTL_ATLAS_H

#include "region/names.h"
#include "region/observer.h"

struct piece {
	u64 start;
	u64 end;
	const struct devmempool_range_entry *range;	/* what it is part of; NULL if hidden */
	const struct devmempool_client_entry *client;	/* or NULL */
};

struct pieces {
	struct piece *items;
	size_t count;
};

/* Every byte of a region, and whose it is. */
struct atlas {
	struct pieces pieces;	/* by address; they cover the segments exactly */
	struct pieces imports;	/* extents of imported blocks, which may lie anywhere */
	struct devmempool_client_entry *clients;
	size_t client_count;
	void **tables;
	size_t table_count;
};

struct atlas atlas_read(const struct observer *observer);
void atlas_release(struct atlas *atlas);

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
