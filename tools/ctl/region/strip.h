/* SPDX-License-Identifier: MIT */
#ifndef CTL_STRIP_H
#define CTL_STRIP_H

#include <stdio.h>

#include "region/atlas.h"

/* A region with its segments end to end, cut into equal cells. */
struct strip {
	const struct devmempool_info *region;
	const struct atlas *atlas;
	u64 cell_bytes;
	struct cell {
		u64 address;
		/* Its largest that is not idle, as a small block is what splits a hole. */
		const struct piece *piece;
	} *cells;
	size_t count;
	size_t columns;
	bool has_state[STATE_HIDDEN + 1];
};

struct strip strip_make(const struct devmempool_info *region, const struct atlas *atlas,
			size_t columns, size_t rows);
void strip_release(struct strip *strip);

void strip_print(const struct strip *strip, FILE *out, bool colour);
void strip_draw_svg(const struct strip *strip, FILE *out);

#endif
