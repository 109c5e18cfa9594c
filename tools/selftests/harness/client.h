/* SPDX-License-Identifier: MIT */
/* Clients through the library. Helpers that return no error fail the test instead. */
#ifndef HARNESS_CLIENT_H
#define HARNESS_CLIENT_H

#include <devmempool.h>
#include <pthread.h>

#include "harness.h"

/* A pool with one stream. */
struct client {
	struct dmp_pool *pool;
	struct dmp_stream *stream;
	int fd;
};

struct client client_start(const char *node);
/* One that is charged to @uid. The caller stays root. */
struct client client_start_as(const char *node, uid_t uid);
struct dmp_stream *stream_add(const struct client *client);
struct dmp_stream *whole_client(const struct client *client);
uint64_t client_id(const struct client *client);

/* Flags are optional, and so are fields of struct dmp_options after them. */
struct request {
	unsigned int flags;
	struct dmp_options options;
};

int try_take(struct dmp_stream *stream, uint64_t size, struct request request,
	     struct dmp_block *block);
/* TAKE(stream, 512), TAKE(stream, 512, DMP_ZERO), TAKE(stream, 512, 0, { .session = 1 }) */
#define TAKE(stream, size, ...) ({							\
	struct dmp_block taken_;							\
	check_result(__FILE__, __LINE__, "TAKE " #stream ", " #size,			\
		     try_take(stream, size, (struct request){ __VA_ARGS__ }, &taken_), 0);	\
	taken_;										\
})
#define TRY_TAKE(stream, size, ...) \
	try_take(stream, size, (struct request){ __VA_ARGS__ }, &(struct dmp_block){ 0 })

void drop(struct dmp_block block);
/* Submits a point, frees the block at it, and returns the point. */
uint64_t drop_pending(struct dmp_stream *stream, struct dmp_block block);
uint64_t next_point(struct dmp_stream *stream);
void finish(struct dmp_stream *stream, uint64_t point);
/* Takes blocks of @size until there are none, sorts them by address, and returns their count. */
size_t take_all(struct dmp_stream *stream, uint64_t size, struct dmp_block *blocks, size_t room);
/* Fills the region with blocks of @size, and frees all but each @period'th by address. */
void leave_holes(struct dmp_stream *stream, uint64_t size, unsigned int period);
/* Whether two contiguous blocks share a device address. */
bool overlap(const struct dmp_block *a, const struct dmp_block *b);

struct dmp_figures stream_figures(struct dmp_stream *stream);
#define STREAM_BYTES(stream, state)	(stream_figures(stream).bytes[DMP_STATE_##state])

/* A thread that waits in the module, with no deadline. */
struct waiter {
	pthread_t thread;
	pid_t id;
	struct dmp_stream *stream;
	uint64_t size, point;
	struct dmp_block block;
	int result;
	bool done;
};

/* Both return once the thread is asleep. */
struct waiter *wait_for_memory(struct dmp_stream *stream, uint64_t size);
struct waiter *wait_for_point(struct dmp_stream *stream, uint64_t point);
bool waiter_done(struct waiter *waiter);
void check_waiting(struct waiter *waiter);
/* Sends a signal that has a handler. */
void waiter_interrupt(struct waiter *waiter);
/* The result of its call. Makes no call to the module, which might wake it. */
int waiter_join(struct waiter *waiter);
/*
 * The caller's last call must have woken it, and it must succeed. A waiter for
 * memory also looks again by itself now and then, so its success alone shows little.
 */
void check_woken(struct waiter *waiter);

#endif
