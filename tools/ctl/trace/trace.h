/* SPDX-License-Identifier: MIT */
#ifndef CTL_TRACE_H
#define CTL_TRACE_H

#include "trace/lines.h"

#define TRACE_MAX_BYTES		(512ULL << 20)
#define TRACE_MAX_EVENTS	(1U << 25)
#define TRACE_MAX_STREAMS	(1U << 16)

/* Blocks and streams are numbered from 0 as they first appear, whatever the file calls them. */
struct trace_event {
	u32 block;
	u32 stream;
	u32 line;
	bool is_free;
};

struct trace_block {
	u64 size;
	u32 stream;
	u32 line;
};

struct trace {
	const char *name;
	const char *format;
	struct trace_event *events;
	size_t event_count;
	struct trace_block *blocks;
	size_t block_count;
	u32 stream_count;
	u64 live_bytes;		/* at the end */
	u64 peak_bytes;
	u64 largest_block;
};

/* Adds block number trace->block_count. False if the live bytes no longer fit in 63 bits. */
bool trace_add_allocation(struct trace *trace, u64 size, u32 stream, u32 line);
void trace_add_free(struct trace *trace, u32 block, u32 stream, u32 line);
void trace_release(struct trace *trace);

/* Reads an event trace or a CSV file of lifetimes. After a failure there is nothing to release. */
bool trace_read(struct trace *trace, const char *path, char error[LINES_ERROR_SIZE]);

#endif
