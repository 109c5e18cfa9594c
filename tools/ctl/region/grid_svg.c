// SPDX-License-Identifier: MIT
/* The grid as a picture: the hue is the owner, and the height of a bar is its state. */
#include <stdlib.h>

#include "cli/size.h"
#include "cli/text.h"
#include "region/figures.h"
#include "region/grid.h"

#define MARGIN		16
#define LEFT		150
#define TOP		44
#define WIDTH		1024
#define BAR		32
#define ROW		(BAR + 8)
#define LEGEND_ROW	20

/* A state's bar: how much of the row it fills, in percent, and how strong it is. */
static const struct {
	int height;
	int opacity;
} looks[STATE_HIDDEN + 1] = {
	[DEVMEMPOOL_STATE_IDLE] = { 100, 12 }, [DEVMEMPOOL_STATE_LIVE] = { 100, 100 },
	[DEVMEMPOOL_STATE_PENDING] = { 60, 65 }, [DEVMEMPOOL_STATE_EXPORTED] = { 80, 50 },
	[DEVMEMPOOL_STATE_CACHED] = { 100, 35 }, [DEVMEMPOOL_STATE_FIXED] = { 60, 30 },
	[DEVMEMPOOL_STATE_SCRUBBING] = { 20, 35 }, [DEVMEMPOOL_STATE_PINNED] = { 20, 100 },
	[DEVMEMPOOL_STATE_ASIDE] = { 40, 50 }, [DEVMEMPOOL_STATE_HELD] = { 40, 100 },
	[STATE_HIDDEN] = { 100, 60 },
};

static const char *colour_of(const struct grid *grid,
			     const struct devmempool_client_entry *client)
{
	static const char * const colours[] = {
		"#1f6fb2", "#e07b00", "#1b9e5a", "#c8323c",
		"#8456c4", "#00a0b0", "#d0509c", "#8c6d1f",
	};

	return client ? colours[(client - grid->map->clients) % ARRAY_SIZE(colours)] : "#555555";
}

/* The caller closes the <rect>. */
static void begin_bar(FILE *out, double x, int y, double width, int height, const char *colour,
		      u32 state)
{
	int filled;

	if (state > STATE_HIDDEN || !looks[state].height)
		state = STATE_HIDDEN;
	filled = height * looks[state].height / 100;
	fprintf(out, "<rect x=\"%.2f\" y=\"%d\" width=\"%.2f\" height=\"%d\" fill=\"%s\" ", x,
		y + height - filled, width, filled, colour);
	fprintf(out, "fill-opacity=\"%.2f\">", looks[state].opacity / 100.0);
}

static void write_owner(FILE *out, const struct devmempool_client_entry *client)
{
	char *who = describe_owner(&client->owner);

	text_write(out, who, TEXT_XML);
	free(who);
}

static void write_tooltip(FILE *out, const struct piece *piece)
{
	fprintf(out, "<title>0x%llx, %s, %s", piece->start, human_size(piece->end - piece->start),
		state_name(piece_state(piece)));
	if (piece->range && *piece->range->label) {
		fputs(": ", out);
		text_write(out, piece->range->label, TEXT_XML);
	}
	if (piece->client) {
		fputs("; ", out);
		write_owner(out, piece->client);
	}
	fputs("</title>", out);
}

static void draw_cells(const struct grid *grid, FILE *out)
{
	double cell_width = (double)WIDTH / grid->columns;

	for (size_t first = 0, end; first < grid->count; first = end) {
		const struct piece *piece = grid->cells[first].piece;
		size_t column = first % grid->columns;
		int y = TOP + first / grid->columns * ROW;
		double width;

		for (end = first + 1; end < grid->count && end % grid->columns; end++)
			if (grid->cells[end].piece != piece)
				break;
		if (!column)
			fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">0x%llx</text>\n",
				LEFT - 8, y + BAR / 2 + 4, grid->cells[first].address);
		width = (end - first) * cell_width;
		/* Where there is room, a thin gap separates one block from the next. */
		begin_bar(out, LEFT + column * cell_width, y, width > 4 ? width - 0.5 : width, BAR,
			  colour_of(grid, piece->client), piece_state(piece));
		write_tooltip(out, piece);
		fputs("</rect>\n", out);
	}
}

/* The caller writes the label and closes the <text>. */
static void begin_key(FILE *out, int x, int y, const char *colour, u32 state)
{
	begin_bar(out, x, y, 14, 14, colour, state);
	fprintf(out, "</rect><text x=\"%d\" y=\"%d\">", x + 20, y + 12);
}

static void draw_legend(const struct grid *grid, FILE *out, int y)
{
	int x = LEFT;

	for (u32 state = 0; state <= STATE_HIDDEN; state++) {
		if (!grid->has_state[state])
			continue;
		begin_key(out, x, y, colour_of(grid, NULL), state);
		fprintf(out, "%s</text>\n", state_name(state));
		x += 94;
	}
	for (size_t i = 0; i < grid->map->client_count; i++) {
		const struct devmempool_client_entry *client = &grid->map->clients[i];

		y += LEGEND_ROW;
		begin_key(out, LEFT, y, colour_of(grid, client), DEVMEMPOOL_STATE_LIVE);
		write_owner(out, client);
		fprintf(out, ": %s</text>\n", human_size(client->figures.held));
	}
}

void grid_draw_svg(const struct grid *grid, FILE *out)
{
	int legend = TOP + ((grid->count - 1) / grid->columns + 1) * ROW + 8;
	int height = legend + (grid->map->client_count + 1) * LEGEND_ROW + MARGIN;
	char *size = describe_size(grid->region);

	fprintf(out, "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" %s>\n",
		LEFT + WIDTH + MARGIN, height, "font-family=\"monospace\" font-size=\"12\"");
	fputs("<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n", out);
	fprintf(out, "<text x=\"%d\" y=\"26\" font-size=\"15\">Region %s: %s</text>\n", LEFT,
		grid->region->out_name, size);
	free(size);
	draw_cells(grid, out);
	draw_legend(grid, out, legend);
	fputs("</svg>\n", out);
}
