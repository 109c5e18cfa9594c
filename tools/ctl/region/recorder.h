/* SPDX-License-Identifier: MIT */
#ifndef CTL_RECORDER_H
#define CTL_RECORDER_H

#include <stdio.h>

#include "region/node.h"
#include "trace/idmap.h"

/* Turns the module's events into a trace that is always valid, whatever was lost. */
struct recorder {
	const struct region_node *node;
	FILE *out;
	struct idmap live;		/* from a client's handle to an index of @blocks */
	struct idmap streams;
	struct recorded *blocks;
	size_t block_count;
	u32 vacant;
	u32 stream_count;

	u64 allocations;
	u64 frees;
	u64 earlier;			/* allocations that were there at the start */
	u64 lost;
	u64 requested;
	u64 peak_requested;
};

/* The caller sets the first two fields. @pid is 0 for every client that the caller may see. */
void recorder_start(struct recorder *recorder, u32 pid, u32 capacity);
/* Writes what has happened since the last call. Returns whether anything has. */
bool recorder_drain(struct recorder *recorder);
void recorder_release(struct recorder *recorder);

#endif
