// SPDX-License-Identifier: MIT
/* The strip, and how it looks in a terminal. */
#include <stdlib.h>

#include "cli/size.h"
#include "cli/text.h"
#include "region/figures.h"
#include "region/strip.h"

static const char state_glyphs[] = ".#px-fzPah???????";
static const char client_letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

_Static_assert(sizeof(state_glyphs) == STATE_HIDDEN + 2, "a glyph for each state");

struct strip strip_make(const struct devmempool_info *region, const struct atlas *atlas,
			size_t columns, size_t rows)
{
	struct strip strip = {
		.region = region,
		.atlas = atlas,
		.cell_bytes = (region->out_region_size - 1) / (columns * rows) + 1,
		.columns = columns,
	};
	u64 room = 0, best = 0;

	for (size_t i = 0; i < atlas->pieces.count; i++) {
		const struct piece *piece = &atlas->pieces.items[i];
		u32 state = min_u64(piece_state(piece), STATE_HIDDEN);

		strip.has_state[state] = true;
		for (u64 at = piece->start, part; at < piece->end; at += part, room -= part) {
			if (!room) {
				*APPEND(strip.cells, strip.count) = (struct cell){ at, piece };
				room = strip.cell_bytes;
				best = 0;
			}
			part = min_u64(room, piece->end - at);
			if (state != DEVMEMPOOL_STATE_IDLE && part > best) {
				strip.cells[strip.count - 1].piece = piece;
				best = part;
			}
		}
	}
	return strip;
}

void strip_release(struct strip *strip)
{
	free(strip->cells);
}

static char letter_of(const struct strip *strip, const struct devmempool_client_entry *client)
{
	size_t index = client ? client - strip->atlas->clients : 0;

	return !client ? ' ' : index < sizeof(client_letters) - 1 ? client_letters[index] : '*';
}

/* The terminal's own six colours, which suit its background. 39 is none. */
static int colour_of(const struct strip *strip, const struct devmempool_client_entry *client)
{
	return client ? 31 + (client - strip->atlas->clients + 1) % 6 : 39;
}

static void print_cells(const struct strip *strip, FILE *out, size_t first, bool owners,
			bool colour)
{
	size_t end = min_u64(first + strip->columns, strip->count);
	int current = 39;

	while (owners && !strip->cells[end - 1].piece->client)
		end--;
	for (size_t i = first; i < end; i++) {
		const struct piece *piece = strip->cells[i].piece;

		if (colour && current != colour_of(strip, piece->client)) {
			current = colour_of(strip, piece->client);
			fprintf(out, "\033[%dm", current);
		}
		fputc(owners ? letter_of(strip, piece->client) :
			       state_glyphs[min_u64(piece_state(piece), STATE_HIDDEN)], out);
	}
	fputs(current == 39 ? "\n" : "\033[39m\n", out);
}

static void print_legend(const struct strip *strip, FILE *out, bool colour)
{
	const char *gap = "\n";

	for (u32 state = 0; state <= STATE_HIDDEN; state++) {
		if (!strip->has_state[state])
			continue;
		fprintf(out, "%s%c %s", gap, state_glyphs[state], state_name(state));
		gap = "   ";
	}
	fputc('\n', out);
	for (size_t i = 0; i < strip->atlas->client_count; i++) {
		const struct devmempool_client_entry *client = &strip->atlas->clients[i];
		char *who;

		if (!client->figures.held)
			continue;
		if (colour)
			fprintf(out, "\033[%dm", colour_of(strip, client));
		fprintf(out, "%c%s ", letter_of(strip, client), colour ? "\033[39m" : "");
		who = describe_owner(&client->owner);
		text_write(out, who, TEXT_TERMINAL);
		fprintf(out, ": %s\n", human_size(client->figures.held));
		free(who);
	}
}

void strip_print(const struct strip *strip, FILE *out, bool colour)
{
	int width = snprintf(NULL, 0, "0x%llx", strip->cells[strip->count - 1].address);

	fprintf(out, "Region %s: %s; a cell is %s\n\n", strip->region->out_name,
		human_size(strip->region->out_region_size), human_size(strip->cell_bytes));
	for (size_t first = 0; first < strip->count; first += strip->columns) {
		bool owned = false;

		for (size_t i = first; i < min_u64(first + strip->columns, strip->count); i++)
			owned |= !!strip->cells[i].piece->client;
		fprintf(out, "0x%0*llx ", width - 2, strip->cells[first].address);
		print_cells(strip, out, first, false, colour);
		if (!owned)
			continue;
		fprintf(out, "%*s ", width, "");
		print_cells(strip, out, first, true, colour);
	}
	print_legend(strip, out, colour);
}
