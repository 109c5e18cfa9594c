// SPDX-License-Identifier: MIT
/*
 * Usage: trace_cost TRACE DIVISOR BACKING WAY:BYTES...
 *
 * Prints, as JSON, the instructions for a block of a trace through the shared library, in a second
 * pass under -icount. Each WAY gets a new region of BYTES, on the backing "device" or "system".
 * Sizes are divided by DIVISOR.
 */
#include <stdlib.h>
#include <string.h>

#include "rig.h"
#include "trace.h"

static const struct way {
	const char *name;
	void (*play)(void *context, const struct trace *trace);
	unsigned int open_flags;
} ways[] = {
	{ "plain", play_plain, 0 },
	{ "tight", play_plain, 0 },
	{ "lagging", play_lagging, 0 },
	{ "pointers", play_pointers, 0 },
	{ "no_lease", play_plain, DMP_OPEN_NO_LEASE },
	{ "ioctls", play_plain, DMP_OPEN_NO_SHARED_PAGE },
	{ "vma", vma_play, 0 },
};

static void count(const struct way *way, void *context, const struct trace *trace)
{
	uint64_t start, calls, ns;

	way->play(context, trace);
	calls = system_calls;
	start = now();
	way->play(context, trace);
	ns = now() - start;
	printf("\"%s\": {\"ns\": %.1f, \"calls\": %.6f}, ", way->name, 2.0 * ns / trace->count,
	       (double)(system_calls - calls) / trace->count);
}

int main(int argc, char **argv)
{
	bool coherent = false;
	struct trace trace;

	if (argc < 5)
		errx(2, "usage: trace_cost TRACE DIVISOR BACKING WAY:BYTES...");
	trace = read_trace(argv[1], strtoull(argv[2], NULL, 10) ?: 1);
	printf("{");
	for (int i = 4; i < argc; i++) {
		const char *name = strsep(&argv[i], ":");
		uint64_t size = strtoull(argv[i] ?: "", NULL, 10);
		const struct way *way = ways;
		struct dmp_stream *stream;

		while (strcmp(way->name, name) || !way->play)
			if (++way == ways + ARRAY_SIZE(ways))
				errx(2, "there is no way called %s", name);
		if (way->play == vma_play) {
			count(way, vma_open(&trace, size), &trace);
			continue;
		}
		stream = rig_open("trace-cost", !strcmp(argv[3], "system"), size, way->open_flags);
		coherent = is_coherent(stream);
		count(way, player_open(&trace, stream), &trace);
		rig_close(stream);
	}
	printf("\"coherent\": %s}\n", coherent ? "true" : "false");
	return 0;
}
