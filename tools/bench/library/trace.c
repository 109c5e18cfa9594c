// SPDX-License-Identifier: MIT
/* Reading a trace, and playing it through the library. */
#include <stdlib.h>
#include <string.h>

#include "rig.h"
#include "trace.h"

struct player {
	struct dmp_stream *stream;
	struct dmp_block *blocks;
	void **pointers;
};

void *player_open(const struct trace *trace, struct dmp_stream *stream)
{
	struct player *player = room_for(1, sizeof(*player));

	player->stream = stream;
	player->blocks = room_for(trace->seats, sizeof(*player->blocks));
	player->pointers = room_for(trace->seats, sizeof(*player->pointers));
	return player;
}

void play_plain(void *context, const struct trace *trace)
{
	const struct player player = *(struct player *)context;

	for (const struct event *at = trace->events, *end = at + trace->count; at < end; at++)
		if (at->size)
			MUST(!dmp_alloc(player.stream, at->size, 0, &player.blocks[at->seat]));
		else
			MUST(!dmp_free(player.stream, &player.blocks[at->seat]));
}

void play_lagging(void *context, const struct trace *trace)
{
	const struct player player = *(struct player *)context;
	int64_t point = 0;

	for (const struct event *at = trace->events, *end = at + trace->count; at < end; at++) {
		if (at->size) {
			MUST(!dmp_alloc(player.stream, at->size, 0, &player.blocks[at->seat]));
			continue;
		}
		point = dmp_submit(player.stream);
		MUST(!dmp_free(player.stream, &player.blocks[at->seat]));
		MUST(point <= LAG || !dmp_complete(player.stream, point - LAG));
	}
	MUST(!dmp_complete(player.stream, point));
}

void play_pointers(void *context, const struct trace *trace)
{
	const struct player player = *(struct player *)context;

	for (const struct event *at = trace->events, *end = at + trace->count; at < end; at++)
		if (at->size)
			MUST(player.pointers[at->seat] = dmp_malloc(player.stream, at->size));
		else
			MUST(!dmp_free_pointer(player.stream, player.pointers[at->seat]));
}

/* The plain format, as devmempoolctl convert writes it: no comments, and IDs that count up. */
struct trace read_trace(const char *path, uint64_t divisor)
{
	FILE *file = fopen(path, "r");
	uint32_t *seat_of, *vacant, nr_vacant = 0, blocks = 0;
	struct trace trace = { 0 };
	char line[128], *rest;
	size_t most;

	if (!file || fseek(file, 0, SEEK_END))
		err(2, "%s", path);
	most = ftell(file) / strlen("a 0 1 0\n");
	rewind(file);
	trace.events = room_for(2 * most, sizeof(*trace.events));
	seat_of = room_for(most, sizeof(*seat_of));
	vacant = room_for(most, sizeof(*vacant));
	while (fgets(line, sizeof(line), file)) {
		struct event *event = &trace.events[trace.count++];
		uint64_t id = strtoull(line + 1, &rest, 10);

		if (line[0] == 'a' && id == blocks) {
			event->size = (strtoull(rest, NULL, 10) + divisor - 1) / divisor ?: 1;
			event->seat = nr_vacant ? vacant[--nr_vacant] : trace.seats++;
			seat_of[blocks++] = event->seat + 1;
		} else if (line[0] == 'f' && id < blocks && seat_of[id]) {
			event->seat = seat_of[id] - 1;
			vacant[nr_vacant++] = event->seat;
			seat_of[id] = 0;
		} else {
			errx(2, "%s: line %zu is not as convert writes it", path, trace.count);
		}
	}
	for (uint32_t id = 0; id < blocks; id++)
		if (seat_of[id])
			trace.events[trace.count++].seat = seat_of[id] - 1;
	return trace;
}
