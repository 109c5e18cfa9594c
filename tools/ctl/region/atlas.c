// SPDX-License-Identifier: MIT
/*
 * Lays the module's tables over each other: segments, then ranges, then blocks. They are read one
 * by one while the region changes, so any two entries may overlap.
 */
#include <stdlib.h>

#include "region/atlas.h"

enum sheet { SHEET_RANGES, SHEET_FREED, SHEET_LIVE, SHEETS };

static void add(struct pieces *pieces, const struct piece *like, u64 start, u64 end)
{
	if (start < end)
		*APPEND(pieces->items, pieces->count) =
			(struct piece){ start, end, like->range, like->client };
}

static int by_start(const void *left, const void *right)
{
	return compare_u64(((const struct piece *)left)->start,
			   ((const struct piece *)right)->start);
}

static void sort(struct pieces *pieces)
{
	if (pieces->count)
		qsort(pieces->items, pieces->count, sizeof(*pieces->items), by_start);
}

/* The result covers just what @under does. Both arguments are used up. */
static struct pieces overlay(struct pieces under, struct pieces over)
{
	struct pieces result = { 0 };
	size_t next = 0;

	sort(&over);
	for (size_t i = 0; i < under.count; i++) {
		const struct piece *base = &under.items[i];
		u64 at = base->start;

		for (; next < over.count && over.items[next].start < base->end; next++) {
			const struct piece *top = &over.items[next];

			add(&result, base, at, top->start);
			add(&result, top, max_u64(at, top->start), min_u64(top->end, base->end));
			at = max_u64(at, top->end);
			if (top->end > base->end)
				break;
		}
		add(&result, base, at, base->end);
	}
	free(under.items);
	free(over.items);
	return result;
}

static void read_table(struct atlas *atlas, const struct observer *observer,
		       enum devmempool_table table, const struct devmempool_client_entry *client,
		       struct pieces sheets[SHEETS])
{
	struct devmempool_range_entry *ranges;
	size_t count =
		observer_list(observer, table, client ? client->owner.client : 0, 0, &ranges);

	*APPEND(atlas->tables, atlas->table_count) = ranges;
	for (const struct devmempool_range_entry *range = ranges; range < ranges + count; range++) {
		struct piece piece = { .range = range, .client = client };
		bool live = range->state == DEVMEMPOOL_STATE_LIVE;
		struct pieces *sheet = &sheets[SHEET_RANGES];

		if (table == DEVMEMPOOL_LIST_BLOCKS && range->kind == DEVMEMPOOL_KIND_IMPORTED)
			sheet = &atlas->imports;
		else if (table == DEVMEMPOOL_LIST_BLOCKS)
			sheet = &sheets[live ? SHEET_LIVE : SHEET_FREED];
		add(sheet, &piece, range->address, range->address + range->length);
	}
}

struct atlas atlas_read(const struct observer *observer)
{
	struct pieces sheets[SHEETS] = { 0 };
	struct devmempool_extent *segments;
	size_t count = observer_list(observer, DEVMEMPOOL_LIST_SEGMENTS, 0, 0, &segments);
	struct atlas atlas = { 0 };

	for (size_t i = 0; i < count; i++)
		add(&atlas.pieces, &(struct piece){ 0 }, segments[i].address,
		    segments[i].address + segments[i].length);
	free(segments);
	sort(&atlas.pieces);
	atlas.client_count = observer_list(observer, DEVMEMPOOL_LIST_CLIENTS, 0, 0, &atlas.clients);
	read_table(&atlas, observer, DEVMEMPOOL_LIST_RANGES, NULL, sheets);
	for (size_t i = 0; i < atlas.client_count; i++) {
		read_table(&atlas, observer, DEVMEMPOOL_LIST_RANGES, &atlas.clients[i], sheets);
		read_table(&atlas, observer, DEVMEMPOOL_LIST_BLOCKS, &atlas.clients[i], sheets);
	}
	for (enum sheet sheet = 0; sheet < SHEETS; sheet++)
		atlas.pieces = overlay(atlas.pieces, sheets[sheet]);
	return atlas;
}

void atlas_release(struct atlas *atlas)
{
	while (atlas->table_count)
		free(atlas->tables[--atlas->table_count]);
	free(atlas->tables);
	free(atlas->clients);
	free(atlas->pieces.items);
	free(atlas->imports.items);
}
