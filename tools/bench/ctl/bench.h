/* SPDX-License-Identifier: MIT */
#ifndef BENCH_H
#define BENCH_H

#include <devmempool.h>

#include "cli/library.h"
#include "cli/report.h"

/* Each part adds its figures to the report. */
void bench_warm(void);
void bench_batch(void);
void bench_zeroed(void);
void bench_threads(void);
void bench_scale(void);

struct client {
	struct dmp_pool *pool;
	struct dmp_stream *stream;
	struct dmp_info info;
};

/* For the calls that return a negative errno. */
static inline void must(int64_t result)
{
	must_succeed(result >= 0);
}

struct dmp_stream *stream_create(struct dmp_pool *pool);
/* Returns once the region has zeroed what earlier clients gave back, so that it is quiet. */
struct client client_open(const char *region, unsigned int flags);
/* Whether a block of this size can be had now. */
bool client_can_have(const struct client *client, u64 size);

u64 now_ns(void);
/* The nanoseconds that @work takes for each of @rounds, once warm and at its least disturbed. */
double best_ns(void (*work)(void *context, u64 rounds), void *context);

/* The same for a buffer of the first of these dma-buf heaps; not a number if none can be had. */
double heap_ns(const char * const *names, u64 size, bool touch);
extern const char * const system_heap[], * const cma_heap[];

void touch_pages(void *start, u64 size);

#endif
