// SPDX-License-Identifier: MIT
/* A trace in memory. */
#include <stdlib.h>

#include "trace/trace.h"

static bool add_block(struct trace *trace, u64 size, u32 stream, u32 line)
{
	u64 total = trace->live_bytes + trace->preexisting.live_bytes;

	if (size > INT64_MAX - total)
		return false;
	*APPEND(trace->events, trace->event_count) =
		(struct trace_event){ trace->block_count, stream, line, false };
	*APPEND(trace->blocks, trace->block_count) = (struct trace_block){ size, stream, line };
	trace->peak_total = max_u64(trace->peak_total, total + size);
	return true;
}

bool trace_add_allocation(struct trace *trace, u64 size, u32 stream, u32 line)
{
	if (!add_block(trace, size, stream, line))
		return false;
	trace->live_bytes += size;
	trace->peak_bytes = max_u64(trace->peak_bytes, trace->live_bytes);
	trace->largest_block = max_u64(trace->largest_block, size);
	return true;
}

bool trace_add_preexisting(struct trace *trace, u64 size, u32 line)
{
	if (!add_block(trace, size, 0, line))
		return false;
	trace->preexisting.blocks++;
	trace->preexisting.bytes += size;
	trace->preexisting.live_bytes += size;
	return true;
}

void trace_add_free(struct trace *trace, u32 block, u32 stream, u32 line)
{
	*APPEND(trace->events, trace->event_count) =
		(struct trace_event){ block, stream, line, true };
	if (trace_is_preexisting(trace, block)) {
		trace->preexisting.live_bytes -= trace->blocks[block].size;
		trace->preexisting.frees++;
	} else {
		trace->live_bytes -= trace->blocks[block].size;
	}
}

void trace_release(struct trace *trace)
{
	while (trace->warning_count)
		free(trace->warnings[--trace->warning_count]);
	free(trace->warnings);
	free(trace->events);
	free(trace->blocks);
	*trace = (struct trace){ 0 };
}

size_t trace_next_turn(const struct trace *traces, const size_t *done, size_t count)
{
	u64 least_done = 0, least_length = 0;
	size_t turn = count;

	for (size_t i = 0; i < count; i++) {
		size_t start = traces[i].preexisting.blocks;
		u64 length = traces[i].event_count - start;

		if (done[i] < start)
			return i;
		if (done[i] == traces[i].event_count)
			continue;
		if (turn == count || (done[i] - start) * least_length < least_done * length) {
			turn = i;
			least_done = done[i] - start;
			least_length = length;
		}
	}
	return turn;
}

bool trace_merge(struct trace *merged, const struct trace *traces, size_t count)
{
	size_t *done = must_calloc(count, sizeof(*done));
	u32 **renumbered = must_calloc(count, sizeof(*renumbered));
	bool fits = true;
	size_t turn;

	*merged = (struct trace){ .name = "merged traces", .format = "events", .place = "event" };
	for (size_t i = 0; i < count; i++) {
		renumbered[i] = must_calloc(traces[i].block_count, sizeof(**renumbered));
		merged->stream_count = max_u64(merged->stream_count, traces[i].stream_count);
	}
	while (fits && (turn = trace_next_turn(traces, done, count)) < count) {
		const struct trace_event *event = &traces[turn].events[done[turn]++];
		u32 *block = &renumbered[turn][event->block], line = merged->event_count + 1;
		u64 size = traces[turn].blocks[event->block].size;

		if (event->is_free) {
			trace_add_free(merged, *block, event->stream, line);
			continue;
		}
		*block = merged->block_count;
		fits = line <= TRACE_MAX_EVENTS &&
		       (trace_is_preexisting(&traces[turn], event->block) ?
			trace_add_preexisting(merged, size, line) :
			trace_add_allocation(merged, size, event->stream, line));
	}
	while (count)
		free(renumbered[--count]);
	free(renumbered);
	free(done);
	return fits;
}
