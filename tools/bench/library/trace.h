/* SPDX-License-Identifier: MIT */
#ifndef TRACE_H
#define TRACE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An allocation, or with no size a free. Seats are used again, so that few cache lines are. */
struct event {
	uint64_t size;
	uint32_t seat;
};

/* It frees every block that it allocates. */
struct trace {
	struct event *events;
	size_t count;
	uint32_t seats;
};

struct dmp_stream;

struct trace read_trace(const char *path, uint64_t divisor);

/* Gives the context of the three that follow. */
void *player_open(const struct trace *trace, struct dmp_stream *stream);
void play_plain(void *context, const struct trace *trace);
void play_lagging(void *context, const struct trace *trace);
void play_pointers(void *context, const struct trace *trace);

/* vma.cpp, if it is linked in. */
__attribute__((__weak__)) void *vma_open(const struct trace *trace, uint64_t size);
__attribute__((__weak__)) void vma_play(void *context, const struct trace *trace);

#ifdef __cplusplus
}
#endif

#endif
