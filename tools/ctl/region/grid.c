// SPDX-License-Identifier: MIT
/* Cuts a region into cells, and prints them in a terminal. */
#include <stdlib.h>

#include "cli/size.h"
#include "cli/text.h"
#include "region/figures.h"
#include "region/grid.h"

static const char state_glyphs[] = ".#px-fzPah???????";
static const char client_letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

_Static_assert(sizeof(state_glyphs) == STATE_HIDDEN + 2, "a glyph for each state");

struct grid grid_make(const struct devmempool_info *region, const struct address_map *map,
		      size_t columns, size_t rows)
{
	struct grid grid = {
		.region = region,
		.map = map,
		.columns = columns,
	};
	u64 room = 0, best = 0, bytes = 0;

	/* Not the region's size: one that grows has only some of that, and it changes. */
	for (size_t i = 0; i < map->pieces.count; i++)
		bytes += map->pieces.items[i].end - map->pieces.items[i].start;
	grid.cell_bytes = (bytes - 1) / (columns * rows) + 1;
	for (size_t i = 0; i < map->pieces.count; i++) {
		const struct piece *piece = &map->pieces.items[i];
		u32 state = min_u64(piece_state(piece), STATE_HIDDEN);

		grid.has_state[state] = true;
		for (u64 at = piece->start, part; at < piece->end; at += part, room -= part) {
			if (!room) {
				*APPEND(grid.cells, grid.count) = (struct cell){ at, piece };
				room = grid.cell_bytes;
				best = 0;
			}
			part = min_u64(room, piece->end - at);
			if (state != DEVMEMPOOL_STATE_IDLE && part > best) {
				grid.cells[grid.count - 1].piece = piece;
				best = part;
			}
		}
	}
	return grid;
}

void grid_release(struct grid *grid)
{
	free(grid->cells);
}

static char letter_of(const struct grid *grid, const struct devmempool_client_entry *client)
{
	size_t index = client ? client - grid->map->clients : 0;

	return !client ? ' ' : index < sizeof(client_letters) - 1 ? client_letters[index] : '*';
}

/* An ANSI colour code: 31 to 36, which the terminal matches to its background, or 39 for none. */
static int colour_of(const struct grid *grid, const struct devmempool_client_entry *client)
{
	return client ? 31 + (client - grid->map->clients + 1) % 6 : 39;
}

static void print_cells(const struct grid *grid, FILE *out, size_t first, bool owners,
			bool colour)
{
	size_t end = min_u64(first + grid->columns, grid->count);
	int current = 39;

	while (owners && !grid->cells[end - 1].piece->client)
		end--;
	for (size_t i = first; i < end; i++) {
		const struct piece *piece = grid->cells[i].piece;

		if (colour && current != colour_of(grid, piece->client)) {
			current = colour_of(grid, piece->client);
			fprintf(out, "\033[%dm", current);
		}
		fputc(owners ? letter_of(grid, piece->client) :
			       state_glyphs[min_u64(piece_state(piece), STATE_HIDDEN)], out);
	}
	fputs(current == 39 ? "\n" : "\033[39m\n", out);
}

static void print_legend(const struct grid *grid, FILE *out, bool colour)
{
	const char *gap = "\n";

	for (u32 state = 0; state <= STATE_HIDDEN; state++) {
		if (!grid->has_state[state])
			continue;
		fprintf(out, "%s%c %s", gap, state_glyphs[state], state_name(state));
		gap = "   ";
	}
	fputc('\n', out);
	for (size_t i = 0; i < grid->map->client_count; i++) {
		const struct devmempool_client_entry *client = &grid->map->clients[i];
		char *who;

		if (!client->figures.held)
			continue;
		if (colour)
			fprintf(out, "\033[%dm", colour_of(grid, client));
		fprintf(out, "%c%s ", letter_of(grid, client), colour ? "\033[39m" : "");
		who = describe_owner(&client->owner);
		text_write(out, who, TEXT_TERMINAL);
		fprintf(out, ": %s\n", human_size(client->figures.held));
		free(who);
	}
}

void grid_print(const struct grid *grid, FILE *out, bool colour)
{
	int width = snprintf(NULL, 0, "0x%llx", grid->cells[grid->count - 1].address);
	char *size = describe_size(grid->region);

	fprintf(out, "Region %s: %s; a cell is %s\n\n", grid->region->out_name, size,
		human_size(grid->cell_bytes));
	free(size);
	for (size_t first = 0; first < grid->count; first += grid->columns) {
		bool owned = false;

		for (size_t i = first; i < min_u64(first + grid->columns, grid->count); i++)
			owned |= !!grid->cells[i].piece->client;
		fprintf(out, "0x%0*llx ", width - 2, grid->cells[first].address);
		print_cells(grid, out, first, false, colour);
		if (!owned)
			continue;
		fprintf(out, "%*s ", width, "");
		print_cells(grid, out, first, true, colour);
	}
	print_legend(grid, out, colour);
}
