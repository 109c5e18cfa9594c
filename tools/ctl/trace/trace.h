/* SPDX-License-Identifier: MIT */
#ifndef CTL_TRACE_H
#define CTL_TRACE_H

#include "trace/lines.h"

#define TRACE_VERSION		1
#define TRACE_SIGNATURE		"devmempool-trace"
#define TRACE_DEVICE_SIZE	32
#define TRACE_MAX_BYTES		(1ULL << 30)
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
	const char *place;	/* what a line number counts: "line", or "entry" */
	char device[TRACE_DEVICE_SIZE];	/* whose events were taken from a PyTorch file */
	struct trace_event *events;
	size_t event_count;
	struct trace_block *blocks;
	size_t block_count;
	u32 stream_count;
	u64 live_bytes;		/* at the end */
	u64 peak_bytes;
	u64 largest_block;
	/* A PyTorch file is a window on a run, so not everything in it has its pair. */
	u64 dropped_frees;
	u64 added_frees;
};

/* Adds block number trace->block_count. False if the live bytes no longer fit in 63 bits. */
bool trace_add_allocation(struct trace *trace, u64 size, u32 stream, u32 line);
void trace_add_free(struct trace *trace, u32 block, u32 stream, u32 line);
void trace_release(struct trace *trace);

/*
 * Traces that run at once take turns so that they end together. Given how many events of each
 * are done, returns whose turn it is, or @count after the last.
 */
size_t trace_next_turn(const struct trace *traces, const size_t *done, size_t count);
/* Makes one trace of those turns. False if it would be past a limit. Release it either way. */
bool trace_merge(struct trace *merged, const struct trace *traces, size_t count);

/*
 * Reads a file of any format. @device picks one from a PyTorch file, and may be NULL. After a
 * failure there is nothing to release.
 */
bool trace_read(struct trace *trace, const char *path, const char *device,
		char error[LINES_ERROR_SIZE]);

#endif
