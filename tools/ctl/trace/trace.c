// SPDX-License-Identifier: MIT
/* A trace in memory. */
#include <stdlib.h>

#include "trace/trace.h"

bool trace_add_allocation(struct trace *trace, u64 size, u32 stream, u32 line)
{
	if (size > INT64_MAX - trace->live_bytes)
		return false;
	*APPEND(trace->events, trace->event_count) =
		(struct trace_event){ trace->block_count, stream, line, false };
	*APPEND(trace->blocks, trace->block_count) = (struct trace_block){ size, stream, line };
	trace->live_bytes += size;
	trace->peak_bytes = max_u64(trace->peak_bytes, trace->live_bytes);
	trace->largest_block = max_u64(trace->largest_block, size);
	return true;
}

void trace_add_free(struct trace *trace, u32 block, u32 stream, u32 line)
{
	*APPEND(trace->events, trace->event_count) =
		(struct trace_event){ block, stream, line, true };
	trace->live_bytes -= trace->blocks[block].size;
}

void trace_release(struct trace *trace)
{
	free(trace->events);
	free(trace->blocks);
	*trace = (struct trace){ 0 };
}
