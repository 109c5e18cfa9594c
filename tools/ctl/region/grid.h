/* SPDX-License-Identifier: MIT */
#ifndef CTL_GRID_H
#define CTL_GRID_H

#include <stdio.h>

#include "region/address_map.h"

/* What `map` draws: a region with its segments end to end, cut into rows of equal cells. */
struct grid {
	const struct devmempool_info *region;
	const struct address_map *map;
	u64 cell_bytes;
	struct cell {
		u64 address;
		/* The largest piece in use, if any: a small block in a large hole must show. */
		const struct piece *piece;
	} *cells;
	size_t count;
	size_t columns;
	bool has_state[STATE_HIDDEN + 1];
};

struct grid grid_make(const struct devmempool_info *region, const struct address_map *map,
		      size_t columns, size_t rows);
void grid_release(struct grid *grid);

void grid_print(const struct grid *grid, FILE *out, bool colour);
void grid_draw_svg(const struct grid *grid, FILE *out);

#endif
