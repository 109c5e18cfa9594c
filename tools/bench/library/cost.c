// SPDX-License-Identifier: MIT
/*
 * Usage: trace_cost TRACE DIVISOR LEAST_NS BACKING WAY:BYTES...
 *
 * What a block of a trace costs through the shared library, once warm. Each WAY gets a
 * new region of BYTES, on the backing "device" or "system", and is timed for one pass or
 * LEAST_NS, whichever is longer. Sizes are divided by DIVISOR. Prints a line of JSON.
 */
#include <devmempool.h>
#include <err.h>
#include <fcntl.h>
#include <linux/devmempool.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cost.h"

#define REGION	"trace-cost"
#define LAG	8

#define MUST(ok) ({ if (__builtin_expect(!(ok), 0)) errx(2, "%s: %s", #ok, dmp_last_error()); })

struct player {
	struct dmp_stream *stream;
	struct dmp_block *blocks;
	void **pointers;
};

static uint64_t system_calls;

/* These two stand in for the C library's, in the shared library too. */
int ioctl(int fd, unsigned long command, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, command);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	system_calls++;
	return syscall(SYS_ioctl, fd, command, argument);
}

void *mmap64(void *at, size_t length, int access, int flags, int fd, off_t offset)
{
	system_calls++;
	return (void *)syscall(SYS_mmap, at, length, access, flags, fd, offset);
}

static void play_plain(void *context, const struct trace *trace)
{
	const struct player player = *(struct player *)context;

	for (const struct event *at = trace->events, *end = at + trace->count; at < end; at++)
		if (at->size)
			MUST(!dmp_alloc(player.stream, at->size, 0, &player.blocks[at->seat]));
		else
			MUST(!dmp_free(player.stream, &player.blocks[at->seat]));
}

static void play_lagging(void *context, const struct trace *trace)
{
	const struct player player = *(struct player *)context;
	int64_t point = 0;

	for (const struct event *at = trace->events, *end = at + trace->count; at < end; at++) {
		if (at->size) {
			MUST(!dmp_alloc(player.stream, at->size, 0, &player.blocks[at->seat]));
			continue;
		}
		point = dmp_submit(player.stream);
		MUST(!dmp_free(player.stream, &player.blocks[at->seat]));
		MUST(point <= LAG || !dmp_complete(player.stream, point - LAG));
	}
	MUST(!dmp_complete(player.stream, point));
}

static void play_pointers(void *context, const struct trace *trace)
{
	const struct player player = *(struct player *)context;

	for (const struct event *at = trace->events, *end = at + trace->count; at < end; at++)
		if (at->size)
			MUST(player.pointers[at->seat] = dmp_malloc(player.stream, at->size));
		else
			MUST(!dmp_free_pointer(player.stream, player.pointers[at->seat]));
}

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

static void *room_for(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	if (!memory)
		err(2, "calloc");
	return memory;
}

/* The plain format, as devmempoolctl convert writes it: no comments, and IDs that count up. */
static struct trace read_trace(const char *path, uint64_t divisor)
{
	FILE *file = fopen(path, "r");
	uint32_t *seat_of, *vacant, nr_vacant = 0, blocks = 0;
	struct trace trace = { 0 };
	char line[128], *rest;
	size_t most;

	if (!file || fseek(file, 0, SEEK_END))
		err(2, "%s", path);
	most = ftell(file) / strlen("a 0 1 0\n");
	rewind(file);
	trace.events = room_for(2 * most, sizeof(*trace.events));
	seat_of = room_for(most, sizeof(*seat_of));
	vacant = room_for(most, sizeof(*vacant));
	while (fgets(line, sizeof(line), file)) {
		struct event *event = &trace.events[trace.count++];
		uint64_t id = strtoull(line + 1, &rest, 10);

		if (line[0] == 'a' && id == blocks) {
			event->size = (strtoull(rest, NULL, 10) + divisor - 1) / divisor ?: 1;
			event->seat = nr_vacant ? vacant[--nr_vacant] : trace.seats++;
			seat_of[blocks++] = event->seat + 1;
		} else if (line[0] == 'f' && id < blocks && seat_of[id]) {
			event->seat = seat_of[id] - 1;
			vacant[nr_vacant++] = event->seat;
			seat_of[id] = 0;
		} else {
			errx(2, "%s: line %zu is not as convert writes it", path, trace.count);
		}
	}
	for (uint32_t id = 0; id < blocks; id++)
		if (seat_of[id])
			trace.events[trace.count++].seat = seat_of[id] - 1;
	return trace;
}

static void make_region(int control, const char *backing, uint64_t size)
{
	struct devmempool_region_create arg = { .size = sizeof(arg), .length = size, .name = REGION };

	if (strcmp(backing, "system"))
		arg.backing = DEVMEMPOOL_BACKING_DEVICE;
	else
		arg.min_segment = size;
	if (ioctl(control, DEVMEMPOOL_IOC_REGION_CREATE, &arg))
		err(2, "cannot make a region: %s", arg.out_error);
}

static void end_region(int control)
{
	struct devmempool_region_destroy arg = { .size = sizeof(arg), .name = REGION };

	if (ioctl(control, DEVMEMPOOL_IOC_REGION_DESTROY, &arg))
		err(2, "cannot destroy the region");
}

static void time_passes(const struct way *way, void *context, const struct trace *trace,
			uint64_t least_ns)
{
	uint64_t start, calls, events = 0, ns = 0;

	way->play(context, trace);
	calls = system_calls;
	start = dmp_deadline(0);
	for (uint64_t passes = 1; !events || ns < least_ns; passes *= 2) {
		for (uint64_t i = 0; i < passes; i++)
			way->play(context, trace);
		events += passes * trace->count;
		ns = dmp_deadline(0) - start;
	}
	printf("\"%s\": {\"ns\": %.1f, \"calls\": %.6f}, ", way->name, 2.0 * ns / events,
	       (double)(system_calls - calls) / events);
}

int main(int argc, char **argv)
{
	int control = open("/dev/devmempool-control", O_RDWR);
	struct dmp_info info = { 0 };
	struct player player;
	struct trace trace;
	uint64_t least_ns;

	if (argc < 6)
		errx(2, "usage: trace_cost TRACE DIVISOR LEAST_NS BACKING WAY:BYTES...");
	trace = read_trace(argv[1], strtoull(argv[2], NULL, 10) ?: 1);
	least_ns = strtoull(argv[3], NULL, 10);
	player.blocks = room_for(trace.seats, sizeof(*player.blocks));
	player.pointers = room_for(trace.seats, sizeof(*player.pointers));
	printf("{");
	for (int i = 5; i < argc; i++) {
		const char *name = strsep(&argv[i], ":");
		uint64_t size = strtoull(argv[i] ?: "", NULL, 10);
		const struct way *way = ways;
		struct dmp_pool *pool;

		while (strcmp(way->name, name) || !way->play)
			if (++way == ways + sizeof(ways) / sizeof(*ways))
				errx(2, "there is no way called %s", name);
		if (way->play == vma_play) {
			time_passes(way, vma_open(&trace, size), &trace, least_ns);
			continue;
		}
		make_region(control, argv[4], size);
		MUST(pool = dmp_open_with(REGION, way->open_flags));
		MUST(player.stream = dmp_stream_create(pool));
		MUST(!dmp_get_info(pool, &info));
		time_passes(way, &player, &trace, least_ns);
		dmp_close(pool);
		end_region(control);
	}
	printf("\"coherent\": %s}\n", info.capabilities & DMP_CAP_COHERENT ? "true" : "false");
	return 0;
}
