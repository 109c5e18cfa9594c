// SPDX-License-Identifier: MIT
/* Threads of one client, each on its own stream. */
#include <pthread.h>
#include <string.h>

#include "bench.h"
#include "mixed.h"
#include "region/node.h"

#define MOST_THREADS	4
#define WARMING_STEPS	8
#define STEPS		2000

struct worker {
	pthread_t thread;
	pthread_barrier_t *warm;
	struct dmp_stream *stream;
	u64 misses;
	u64 start_ns;
	u64 end_ns;
};

static u64 misses_of(struct dmp_stream *stream)
{
	struct dmp_figures figures;

	must(dmp_get_figures(stream, &figures));
	return figures.l2_misses;
}

static void steps(struct dmp_stream *stream, int count)
{
	while (count--)
		must_succeed(mixed_step(stream));
}

static void *work(void *context)
{
	struct worker *worker = context;
	u64 before;

	pthread_barrier_wait(worker->warm);
	before = misses_of(worker->stream);
	worker->start_ns = now_ns();
	steps(worker->stream, STEPS);
	worker->end_ns = now_ns();
	worker->misses = misses_of(worker->stream) - before;
	return NULL;
}

static void run(unsigned int count)
{
	u64 misses = 0, start_ns = ~0ULL, end_ns = 0, blocks = count * STEPS * MIXED_BLOCKS;
	struct client client = client_open(region_choice(), 0);
	struct worker workers[MOST_THREADS];
	pthread_barrier_t warm;

	pthread_barrier_init(&warm, NULL, count);
	for (unsigned int i = 0; i < count; i++)
		workers[i] = (struct worker){ .warm = &warm, .stream = stream_create(client.pool) };
	for (unsigned int i = 0; i < count * WARMING_STEPS; i++)
		steps(workers[i % count].stream, 1);
	for (unsigned int i = 0; i < count; i++) {
		int error = pthread_create(&workers[i].thread, NULL, work, &workers[i]);

		if (error)
			die(EXIT_REFUSED, "cannot start a thread: %s", strerror(error));
	}
	for (unsigned int i = 0; i < count; i++) {
		pthread_join(workers[i].thread, NULL);
		misses += workers[i].misses;
		start_ns = min_u64(start_ns, workers[i].start_ns);
		end_ns = max_u64(end_ns, workers[i].end_ns);
	}
	pthread_barrier_destroy(&warm);
	dmp_close(client.pool);

	report_row();
	report_count("threads", "Threads", count);
	report_count("blocks", "Blocks", blocks);
	report_real("ns", "Elapsed ns for each", ratio(end_ns - start_ns, blocks), 0, "");
	report_count("l2_misses", "Took the region's lock", misses);
	report_close();
}

void bench_threads(void)
{
	report_table("threads", "Threads on separate streams of one client, mixed sizes, warm");
	for (unsigned int count = 1; count <= MOST_THREADS; count *= 2)
		run(count);
	report_close();
}
