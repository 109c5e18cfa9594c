// SPDX-License-Identifier: MIT
/* Turns the events of one trace into calls of the library. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/library.h"
#include "replay/player.h"

#define NO_SEAT	UINT32_MAX

struct lane {
	struct dmp_stream *stream;
	u64 completed;
};

struct seat {
	struct dmp_block block;
	struct claim *claims;
	u32 next_vacant;
};

struct late_point {
	struct lane *lane;
	u64 point;
	u64 due;
};

void player_open(struct player *player)
{
	const struct trace *trace = player->trace;
	u64 lanes;

	player->pool = dmp_open(player->plan->region);
	must_succeed(player->pool && !dmp_get_info(player->pool, &player->info));
	if (__builtin_mul_overflow(player->plan->streams, trace->stream_count, &lanes) ||
	    lanes > player->info.max_streams)
		die(EXIT_BAD_INPUT,
		    "%s: %u stream%s, times --streams %llu, is past the limit of %u",
		    trace->name, trace->stream_count, plural(trace->stream_count),
		    player->plan->streams, player->info.max_streams);
	if (player->plan->max_extents > player->info.max_extents)
		die(EXIT_BAD_INPUT, "--max-extents %llu is past the limit of %u",
		    player->plan->max_extents, player->info.max_extents);
	player->options.max_extents = player->plan->max_extents;
	player->lanes = must_calloc(lanes, sizeof(*player->lanes));
	for (; player->lane_count < lanes; player->lane_count++) {
		player->lanes[player->lane_count].stream = dmp_stream_create(player->pool);
		must_succeed(player->lanes[player->lane_count].stream);
	}
	player->vacant = NO_SEAT;
	player->seat_of = must_calloc(trace->block_count, sizeof(*player->seat_of));
	for (size_t i = 0; i < trace->block_count; i++)
		player->seat_of[i] = NO_SEAT;
	player->late_size = min_u64(player->plan->lag, trace->block_count) + 1;
	player->late = must_calloc(player->late_size, sizeof(*player->late));
}

void player_close(struct player *player)
{
	dmp_close(player->pool);
	free(player->lanes);
	free(player->seats);
	free(player->seat_of);
	free(player->late);
}

static bool fail(struct player *player, const struct trace_event *event, enum exit_status status,
		 int error, const char *text)
{
	struct replay_result *result = player->result;

	/* Never hide a fault behind a lesser failure. */
	if (result->status >= status)
		return false;
	result->status = status;
	result->failure = (struct replay_failure){
		.trace = player->trace,
		.line = event->line,
		.size = player->trace->blocks[event->block].size,
		.error = error,
		.largest = error ? dmp_last_failure()->largest : 0,
	};
	snprintf(result->failure.text, sizeof(result->failure.text), "%s", text);
	return false;
}

/* With --streams N, each stream of the trace has N lanes, and its blocks take them in turn. */
static struct lane *lane_of(const struct player *player, const struct trace_event *event)
{
	u32 spread = player->plan->streams;

	return &player->lanes[event->stream * spread + event->block % spread];
}

static void complete_oldest(struct player *player)
{
	const struct late_point *late = &player->late[player->late_head];

	must_succeed(!dmp_complete(late->lane->stream, late->point));
	late->lane->completed = late->point;
	player->late_head = (player->late_head + 1) % player->late_size;
	player->late_count--;
}

static u64 submit(struct player *player, struct lane *lane)
{
	int64_t point = dmp_submit(lane->stream);

	must_succeed(point > 0);
	player->late[(player->late_head + player->late_count++) % player->late_size] =
		(struct late_point){
			.lane = lane,
			.point = point,
			.due = player->steps + min_u64(player->plan->lag, INT64_MAX),
		};
	return point;
}

static struct seat *vacant_seat(struct player *player)
{
	if (player->vacant == NO_SEAT) {
		player->vacant = player->seat_count;
		APPEND(player->seats, player->seat_count)->next_vacant = NO_SEAT;
	}
	return &player->seats[player->vacant];
}

static void count_allocation(struct player *player, const struct trace_event *event,
			     const struct dmp_block *block)
{
	u64 size = player->trace->blocks[event->block].size;
	struct replay_result *result = player->result;

	result->placement = scramble(result->placement + block->dev + 1);
	player->all->total += size;
	result->peak_total = max_u64(result->peak_total, player->all->total);
	if (trace_is_preexisting(player->trace, event->block))
		return;
	player->requested += size;
	player->all->requested += size;
	player->client->peak_requested = max_u64(player->client->peak_requested, player->requested);
	result->peak_requested = max_u64(result->peak_requested, player->all->requested);
	result->allocations++;
	result->scattered += block->kind == DMP_KIND_SCATTERED;
	result->extents += block->extents;
	result->most_extents = max_u64(result->most_extents, block->extents);
}

static void touch_pages(const struct dmp_block *block, u32 page_size)
{
	volatile char *bytes = block->cpu;

	for (u64 at = 0; at < block->size; at += page_size)
		bytes[at] = 1;
	bytes[block->size - 1] = 1;
}

/* Options take the library's slower path, so they are passed only if there are any. */
static const struct dmp_options *options_of(const struct player *player)
{
	return player->options.max_extents ? &player->options : NULL;
}

static int allocate(const struct player *player, struct dmp_stream *stream, u64 size,
		    unsigned int flags, struct dmp_block *block)
{
	if (options_of(player))
		return dmp_alloc_with(stream, size, flags, options_of(player), block);
	return dmp_alloc(stream, size, flags, block);
}

static void start_batch(struct player *player, const struct trace_event *event, unsigned int flags)
{
	const struct trace *trace = player->trace;
	struct lane *lane = lane_of(player, event);
	const struct trace_event *end = trace->events + trace->event_count;
	uint64_t sizes[BATCH_BLOCKS];
	size_t count = 0;

	if (trace_is_preexisting(trace, event->block))
		end = trace->events + trace->preexisting.blocks;
	for (; count < BATCH_BLOCKS && event < end && !event->is_free &&
	       lane_of(player, event) == lane; event++)
		sizes[count++] = trace->blocks[event->block].size ?: 1;
	player->batch_next = 0;
	player->batch_count = count;
	player->batch_served = count > 1 &&
			       !dmp_alloc_batch(lane->stream, sizes, count, flags,
						options_of(player), player->batch);
}

/* Returns 0 or a positive errno. */
static int obtain(struct player *player, const struct trace_event *event, struct dmp_block *block)
{
	u64 size = player->trace->blocks[event->block].size ?: 1;
	unsigned int flags = player->plan->scatter ? DMP_SCATTER : 0;
	struct dmp_stream *stream = lane_of(player, event)->stream;
	int error;

	if (player->plan->batch) {
		if (player->batch_next == player->batch_count)
			start_batch(player, event, flags);
		*block = player->batch[player->batch_next++];
		if (player->batch_served)
			return 0;
	}
	while ((error = -allocate(player, stream, size, flags, block)) == EAGAIN &&
	       player->plan->wait && player->late_count) {
		complete_oldest(player);
		player->result->waits++;
	}
	return error;
}

static bool play_allocation(struct player *player, const struct trace_event *event)
{
	struct lane *lane = lane_of(player, event);
	struct seat *seat = vacant_seat(player);
	struct origin origin = { player->trace, event->line };
	int error = obtain(player, event, &seat->block);
	const char *fault;

	if (error)
		return fail(player, event, EXIT_NEGATIVE, error, dmp_last_error());
	player->seat_of[event->block] = player->vacant;
	player->vacant = seat->next_vacant;
	count_allocation(player, event, &seat->block);
	if (player->plan->touch && seat->block.cpu)
		touch_pages(&seat->block, player->info.page_size);
	if (!player->verifier)
		return true;
	/* Where the CPU cannot reach, every allocation is device-only. */
	fault = verify_allocation(player->verifier, &seat->block, origin,
				  player->info.capabilities & DMP_CAP_CPU ? NULL : &lane->completed,
				  &seat->claims);
	player->result->checked_contents |= !!seat->block.cpu;
	return !fault || fail(player, event, EXIT_UNSOUND, 0, fault);
}

static bool play_free(struct player *player, const struct trace_event *event, bool late)
{
	u32 index = player->seat_of[event->block];
	struct seat *seat = &player->seats[index];
	struct lane *lane = lane_of(player, event);
	u64 point = late ? submit(player, lane) : 0;
	const char *fault = NULL;
	u64 size = player->trace->blocks[event->block].size;

	if (player->verifier)
		fault = verify_free(player->verifier, &seat->block, &seat->claims, &lane->completed,
				    point);
	must_succeed(!dmp_free(lane->stream, &seat->block));
	player->all->total -= size;
	if (!trace_is_preexisting(player->trace, event->block)) {
		player->requested -= size;
		player->all->requested -= size;
	}
	player->seat_of[event->block] = NO_SEAT;
	seat->next_vacant = player->vacant;
	player->vacant = index;
	return !fault || fail(player, event, EXIT_UNSOUND, 0, fault);
}

bool player_step(struct player *player, const struct trace_event *event)
{
	if (!(event->is_free ? play_free(player, event, player->plan->lag) :
			       play_allocation(player, event)))
		return false;
	while (player->late_count && player->late[player->late_head].due <= player->steps)
		complete_oldest(player);
	player->steps++;
	player->client->events += !trace_is_preexisting(player->trace, event->block);
	return true;
}

bool player_rewind(struct player *player)
{
	const struct trace *trace = player->trace;
	bool sound = true;

	while (player->late_count)
		complete_oldest(player);
	while (player->batch_served && player->batch_next < player->batch_count)
		must_succeed(!dmp_free(NULL, &player->batch[player->batch_next++]));
	for (u32 block = 0; block < trace->block_count; block++) {
		const struct trace_event event = {
			block, trace->blocks[block].stream, trace->blocks[block].line, true
		};

		if (player->seat_of[block] != NO_SEAT)
			sound &= play_free(player, &event, false);
	}
	return sound;
}
