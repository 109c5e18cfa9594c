// SPDX-License-Identifier: MIT
/*
 * Usage: trace_time TRACE BYTES
 *
 * Prints, as JSON, the time for a block of a trace through the shared library, and through VMA if
 * that is linked in. Each has a region of BYTES. They take turns, so that a busy host slows all
 * alike, and the best turn of each counts.
 */
#include <stdlib.h>
#include <string.h>
#include <x86intrin.h>

#include "rig.h"
#include "trace.h"

#define TURNS		24
/* A short trace is played several times in a turn. */
#define TURN_EVENTS	50000

struct runner {
	const char *name;
	void (*play)(void *context, const struct trace *trace);
	void *context;
	uint64_t best_ticks;
	uint64_t calls;
};

/*
 * A branch predictor learns a trace that is repeated. So change each size by up to a quarter, and
 * let each event slip behind the next with even odds, but never behind one of its own seat.
 */
static void perturb(struct event *events, size_t count, uint64_t *seed)
{
	for (struct event *at = events; at < events + count; at++)
		if (at->size)
			at->size = at->size * (768 + random_below(seed, 513)) / 1024 ?: 1;
	for (struct event *at = events; at + 1 < events + count; at++) {
		struct event first = at[0];

		if (first.seat != at[1].seat && random_below(seed, 2)) {
			at[0] = at[1];
			at[1] = first;
		}
	}
}

/* Reads the CPU's counter, since under UML the clock is a system call of 70 microseconds. */
static void take_turn(struct runner *runner, const struct trace *trace, const struct trace *turn,
		      size_t times)
{
	uint64_t calls, ticks;

	/* The last runner has filled the caches with its own records. */
	runner->play(runner->context, trace);
	calls = system_calls;
	ticks = __rdtsc();
	while (times--)
		runner->play(runner->context, turn);
	ticks = __rdtsc() - ticks;
	runner->calls += system_calls - calls;
	if (ticks < runner->best_ticks)
		runner->best_ticks = ticks;
}

static void race(struct runner *runners, size_t count, const struct trace *trace, bool perturbed)
{
	size_t passes = (TURN_EVENTS + trace->count - 1) / trace->count;
	struct trace changed = { .count = passes * trace->count, .seats = trace->seats };
	uint64_t seed = 1, ns = now(), ticks = __rdtsc();
	double ns_per_tick;

	changed.events = room_for(changed.count, sizeof(*changed.events));
	for (size_t i = 0; i < count; i++) {
		runners[i].best_ticks = UINT64_MAX;
		runners[i].calls = 0;
	}
	for (size_t turn = 0; turn < TURNS; turn++) {
		for (size_t pass = 0; perturbed && pass < passes; pass++) {
			struct event *events = changed.events + pass * trace->count;

			memcpy(events, trace->events, trace->count * sizeof(*events));
			perturb(events, trace->count, &seed);
		}
		for (size_t i = 0; i < count; i++)
			take_turn(&runners[(turn + i) % count], trace, perturbed ? &changed : trace,
				  perturbed ? 1 : passes);
	}
	ns_per_tick = (double)(now() - ns) / (__rdtsc() - ticks);
	for (size_t i = 0; i < count; i++)
		printf("%s\"%s\": {\"ns\": %.2f, \"calls\": %.6f}", i ? ", " : "", runners[i].name,
		       2 * ns_per_tick * runners[i].best_ticks / changed.count,
		       (double)runners[i].calls / TURNS / changed.count);
	free(changed.events);
}

int main(int argc, char **argv)
{
	struct runner runners[] = {
		{ .name = "plain", .play = play_plain },
		{ .name = "lagging", .play = play_lagging },
		{ .name = "vma", .play = vma_play },
	};
	size_t count = ARRAY_SIZE(runners) - !vma_play;
	struct dmp_stream *streams[2];
	struct trace trace;
	uint64_t size;

	if (argc != 3)
		errx(2, "usage: trace_time TRACE BYTES");
	trace = read_trace(argv[1], 1);
	size = strtoull(argv[2], NULL, 10);
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		streams[i] = rig_open(runners[i].name, false, size, 0);
		runners[i].context = player_open(&trace, streams[i]);
	}
	if (vma_open)
		runners[2].context = vma_open(&trace, size);
	printf("{\"repeated\": {");
	race(runners, count, &trace, false);
	printf("}, \"perturbed\": {");
	race(runners, count, &trace, true);
	puts("}}");
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		rig_close(streams[i]);
	return 0;
}
