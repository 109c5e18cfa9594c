// SPDX-License-Identifier: MIT
/* The strip as a picture: the hue is the owner, and the height of a bar is its state. */
#include <stdlib.h>

#include "cli/size.h"
#include "cli/text.h"
#include "region/figures.h"
#include "region/strip.h"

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

static const char *colour_of(const struct strip *strip,
			     const struct devmempool_client_entry *client)
{
	static const char * const colours[] = {
		"#1f6fb2", "#e07b00", "#1b9e5a", "#c8323c",
		"#8456c4", "#00a0b0", "#d0509c", "#8c6d1f",
	};

	return client ? colours[(client - strip->atlas->clients) % ARRAY_SIZE(colours)] : "#555555";
}

/* Leaves the element open. */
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

static void draw_cells(const struct strip *strip, FILE *out)
{
	double cell_width = (double)WIDTH / strip->columns;

	for (size_t first = 0, end; first < strip->count; first = end) {
		const struct piece *piece = strip->cells[first].piece;
		size_t column = first % strip->columns;
		int y = TOP + first / strip->columns * ROW;
		double width;

		for (end = first + 1; end < strip->count && end % strip->columns; end++)
			if (strip->cells[end].piece != piece)
				break;
		if (!column)
			fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">0x%llx</text>\n",
				LEFT - 8, y + BAR / 2 + 4, strip->cells[first].address);
		width = (end - first) * cell_width;
		/* Where there is room, a hairline parts one block from the next. */
		begin_bar(out, LEFT + column * cell_width, y, width > 4 ? width - 0.5 : width, BAR,
			  colour_of(strip, piece->client), piece_state(piece));
		write_tooltip(out, piece);
		fputs("</rect>\n", out);
	}
}

/* Leaves the text open. */
static void begin_key(FILE *out, int x, int y, const char *colour, u32 state)
{
	begin_bar(out, x, y, 14, 14, colour, state);
	fprintf(out, "</rect><text x=\"%d\" y=\"%d\">", x + 20, y + 12);
}

static void draw_legend(const struct strip *strip, FILE *out, int y)
{
	int x = LEFT;

	for (u32 state = 0; state <= STATE_HIDDEN; state++) {
		if (!strip->has_state[state])
			continue;
		begin_key(out, x, y, colour_of(strip, NULL), state);
		fprintf(out, "%s</text>\n", state_name(state));
		x += 94;
	}
	for (size_t i = 0; i < strip->atlas->client_count; i++) {
		const struct devmempool_client_entry *client = &strip->atlas->clients[i];

		y += LEGEND_ROW;
		begin_key(out, LEFT, y, colour_of(strip, client), DEVMEMPOOL_STATE_LIVE);
		write_owner(out, client);
		fprintf(out, ": %s</text>\n", human_size(client->figures.held));
	}
}

void strip_draw_svg(const struct strip *strip, FILE *out)
{
	int legend = TOP + ((strip->count - 1) / strip->columns + 1) * ROW + 8;
	int height = legend + (strip->atlas->client_count + 1) * LEGEND_ROW + MARGIN;

	fprintf(out, "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" %s>\n",
		LEFT + WIDTH + MARGIN, height, "font-family=\"monospace\" font-size=\"12\"");
	fputs("<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n", out);
	fprintf(out, "<text x=\"%d\" y=\"26\" font-size=\"15\">Region %s: %s</text>\n", LEFT,
		strip->region->out_name, human_size(strip->region->out_region_size));
	draw_cells(strip, out);
	draw_legend(strip, out, legend);
	fputs("</svg>\n", out);
}
