// SPDX-License-Identifier: MIT
#include <time.h>

#include "bench.h"

/* Long enough to hide the clock's cost, short enough that some stretch meets no interrupt. */
#define STRETCH_NS	1000000
#define STRETCHES	7

u64 now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static u64 time_once(void (*work)(void *context, u64 rounds), void *context, u64 rounds)
{
	u64 start = now_ns();

	work(context, rounds);
	return now_ns() - start;
}

double best_ns(void (*work)(void *context, u64 rounds), void *context)
{
	u64 rounds = 1, best = ~0ULL;

	work(context, 2);
	while (time_once(work, context, rounds) < STRETCH_NS / 2)
		rounds *= 2;
	for (int i = 0; i < STRETCHES; i++)
		best = min_u64(best, time_once(work, context, rounds));
	return ratio(best, rounds);
}
