// SPDX-License-Identifier: MIT
/*
 * For the plugin to watch: two threads of one client, each on its own CPU. First
 * they have a stream each, with leases and without; then, to show that the plugin
 * sees sharing, one for both.
 */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include "../ctl/mixed.h"
#include "marks.h"

#define THREADS		2
#define WARMING_STEPS	8

struct worker {
	pthread_t thread;
	int cpu;
	struct dmp_stream *stream;
};

static volatile char *marks;
static pthread_barrier_t turn;

static void steps(struct dmp_stream *stream, int count)
{
	while (count--)
		if (!mixed_step(stream))
			errx(1, "%s", dmp_last_error());
}

/* One thread runs at a time, so that no result depends on timing. */
static void *work(void *context)
{
	const struct worker *worker = context;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(worker->cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot move to CPU %d", worker->cpu);
	for (int i = 0; i < THREADS * WARMING_STEPS; i++) {
		if (i % THREADS == worker->cpu)
			steps(worker->stream, 1);
		pthread_barrier_wait(&turn);
	}
	for (int i = 0; i < THREADS; i++) {
		if (i == worker->cpu) {
			marks[MARK_START] = 1;
			steps(worker->stream, MARKED_STEPS);
			marks[MARK_STOP] = 1;
		}
		pthread_barrier_wait(&turn);
	}
	return NULL;
}

static void run(bool separate, unsigned int flags)
{
	struct dmp_pool *pool = dmp_open_with(NULL, flags);
	struct worker workers[THREADS];

	if (!pool)
		errx(1, "%s", dmp_last_error());
	for (int i = 0; i < THREADS; i++) {
		workers[i].cpu = i;
		workers[i].stream = separate || !i ? dmp_stream_create(pool) : workers[0].stream;
		if (!workers[i].stream)
			errx(1, "%s", dmp_last_error());
	}
	for (int i = 0; i < THREADS; i++) {
		errno = pthread_create(&workers[i].thread, NULL, work, &workers[i]);
		if (errno)
			err(1, "cannot start a thread");
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(workers[i].thread, NULL);
	marks[MARK_REPORT] = 1;
	dmp_close(pool);
}

int main(void)
{
	marks = mmap((void *)MARKS_ADDRESS, MARKS, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_POPULATE, -1, 0);
	if (marks == MAP_FAILED)
		err(1, "cannot map the marks");
	pthread_barrier_init(&turn, NULL, THREADS);
	run(true, 0);
	run(true, DMP_OPEN_NO_LEASE);
	run(false, DMP_OPEN_NO_LEASE);
	return 0;
}
