// SPDX-License-Identifier: MIT
/*
 * Usage: option_cost BYTES ROUNDS WAY...
 *
 * Prints, as JSON, the instructions (under -icount) and system calls for a round of each WAY: as a
 * rule, to allocate and free a block of BYTES. Each has a new region, and as many rounds to warm up.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rig.h"

#define REGION_SIZE	(128 * MIB)
#define SLOTS		4
#define KEPT_BLOCKS	1000
#define BACKING_SIZE	(64 * KIB)
#define ITEM_SIZE	512

struct way {
	const char *name;
	void (*round)(void);
	void (*prepare)(void);
	unsigned int flags;
	unsigned int open_flags;
	struct dmp_options options;
};

static const struct way *way;
static struct dmp_stream *stream, *other;
static struct dmp_block block;
static uint64_t size;
static char *ordinary;

static void plain(void)
{
	MUST(!dmp_alloc(stream, size, way->flags, &block));
	MUST(!dmp_free(stream, &block));
}

static void with_options(void)
{
	MUST(!dmp_alloc_with(stream, size, 0, &way->options, &block));
	MUST(!dmp_free(stream, &block));
}

static void windowed(void)
{
	MUST(!dmp_alloc_windowed(stream, size / SLOTS, SLOTS, 0, NULL, &block));
	MUST(!dmp_free(stream, &block));
}

static void referenced(void)
{
	MUST(!dmp_alloc(stream, size, 0, &block));
	MUST(!dmp_ref(&block));
	MUST(!dmp_free(stream, &block));
	MUST(!dmp_free(stream, &block));
}

static void used(void)
{
	MUST(!dmp_alloc(stream, size, 0, &block));
	MUST(!dmp_use(other, &block));
	MUST(!dmp_free(stream, &block));
}

static void freed_elsewhere(void)
{
	MUST(!dmp_alloc(stream, size, 0, &block));
	MUST(!dmp_free(other, &block));
}

static void lagging(void)
{
	int64_t point;

	MUST(!dmp_alloc(stream, size, way->flags, &block));
	point = dmp_submit(stream);
	MUST(!dmp_free(stream, &block));
	MUST(point <= LAG || !dmp_complete(stream, point - LAG));
}

static void at_point(void)
{
	int64_t point;

	MUST(!dmp_alloc(stream, size, 0, &block));
	point = dmp_submit(stream);
	MUST(!dmp_free_at(stream, &block, point));
	MUST(!dmp_complete(stream, point));
}

/* Keeps the compiler from dropping the stores, or writing them in line. */
static void clear(void *memory, size_t length)
{
	__asm__ volatile("" : "+r"(length));
	memset(memory, 0, length);
	__asm__ volatile("" : : "r"(memory) : "memory");
}

static void cleared(void)
{
	MUST(!dmp_alloc(stream, size, 0, &block));
	clear(block.cpu, size);
	MUST(!dmp_free(stream, &block));
}

/* This and bumped() make BYTES of items. */
static void from_arena(void)
{
	struct dmp_view item;

	for (uint64_t left = size / ITEM_SIZE; left; left--)
		MUST(!dmp_arena_take(&block, ITEM_SIZE, 0, &item));
	MUST(!dmp_arena_release(&block));
}

static void bumped(void)
{
	for (char *next = ordinary, *end = next + size; next < end; next += ITEM_SIZE)
		clear(next, ITEM_SIZE);
}

static void add_stream(void)
{
	MUST(other = dmp_stream_create(dmp_stream_pool(stream)));
}

static void make_unordered(void)
{
	MUST(stream = dmp_stream_create_with(dmp_stream_pool(stream), DMP_STREAM_UNORDERED));
}

static void look_inside(void)
{
	uint64_t dev;

	for (int i = 0; i < KEPT_BLOCKS; i++)
		MUST(!dmp_alloc(stream, 4 * KIB, 0, &block));
	MUST(!dmp_lookup(block.pool, (char *)block.cpu + 1, NULL, &dev));
}

static void make_arena(void)
{
	MUST(!dmp_alloc_arena(stream, BACKING_SIZE, 0, NULL, &block));
}

static const struct way ways[] = {
	{ .name = "plain", .round = plain },
	{ .name = "label", .round = with_options, .options.label = "weights" },
	{ .name = "page_aligned", .round = with_options, .options.alignment = 4 * KIB },
	{ .name = "huge_aligned", .round = with_options, .options.alignment = 2 * MIB },
	{ .name = "session", .round = with_options, .options.session = 1 },
	{ .name = "exportable", .round = plain, .flags = DMP_EXPORTABLE },
	{ .name = "device_only", .round = plain, .flags = DMP_DEVICE_ONLY },
	{ .name = "unmapped", .round = plain, .open_flags = DMP_OPEN_NO_MAP },
	{ .name = "lagging", .round = lagging },
	{ .name = "device_only_lagging", .round = lagging, .flags = DMP_DEVICE_ONLY },
	{ .name = "windowed", .round = windowed },
	{ .name = "ref", .round = referenced },
	{ .name = "use", .round = used, .prepare = add_stream },
	{ .name = "other_stream", .round = freed_elsewhere, .prepare = add_stream },
	{ .name = "ordered", .round = at_point },
	{ .name = "unordered", .round = at_point, .prepare = make_unordered },
	{ .name = "lookup", .round = plain, .prepare = look_inside },
	{ .name = "zero", .round = plain, .flags = DMP_ZERO },
	{ .name = "memset", .round = cleared },
	{ .name = "arena", .round = from_arena, .prepare = make_arena },
	{ .name = "bump", .round = bumped },
};

static void count(uint64_t rounds)
{
	uint64_t ns, calls;

	for (int pass = 0; pass < 2; pass++) {
		calls = system_calls;
		ns = now();
		for (uint64_t i = 0; i < rounds; i++)
			way->round();
		ns = now() - ns;
	}
	printf("\"%s\": {\"ns\": %.1f, \"calls\": %.6f}, ", way->name, (double)ns / rounds,
	       (double)(system_calls - calls) / rounds);
	MUST(!dmp_complete(stream, dmp_submit(stream)));
}

int main(int argc, char **argv)
{
	bool coherent = false;

	if (argc < 4)
		errx(2, "usage: option_cost BYTES ROUNDS WAY...");
	size = strtoull(argv[1], NULL, 10);
	ordinary = room_for(size, 1);
	printf("{");
	for (int i = 3; i < argc; i++) {
		way = ways;
		while (strcmp(way->name, argv[i]))
			if (++way == ways + ARRAY_SIZE(ways))
				errx(2, "there is no way called %s", argv[i]);
		stream = rig_open("option-cost", true, REGION_SIZE, way->open_flags);
		coherent = is_coherent(stream);
		/* Or the kernel's work in the background would be counted. */
		usleep(300000);
		if (way->prepare)
			way->prepare();
		count(strtoull(argv[2], NULL, 10) ?: 1);
		rig_close(stream);
	}
	printf("\"coherent\": %s}\n", coherent ? "true" : "false");
	return 0;
}
