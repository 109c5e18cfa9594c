// SPDX-License-Identifier: MIT
/*
 * What an object costs must not depend on how many there are. Each test builds
 * a population of the usual size and one of ten times that, and compares them
 * in instructions and in bytes of kernel memory.
 */
#include <sched.h>
#include <sys/resource.h>

#include "common/icount.h"

#define OPERATIONS	20000
/* Room for a tree that is a few levels deeper; a walk would give 1000%. */
#define MOST_PERCENT	150

/* Per object, but for @use, which is per operation among them. */
struct costs {
	uint64_t make, use, close, memory;
};

/* A block, and where it came from. */
struct object {
	int fd;
	uint64_t stream;
	uint64_t handle;
};

static const char *node;
static uint64_t random_state;

static uint64_t kernel_memory(void)
{
	return memory_figure("MemTotal") - memory_figure("MemFree");
}

/* Free pages that wait in a CPU's own lists, megabytes of them, are not in MemFree. */
static uint64_t waiting_memory(void)
{
	FILE *zones = fopen("/proc/zoneinfo", "r");
	unsigned long long pages, sum = 0;
	char line[200];

	CHECK(zones);
	while (fgets(line, sizeof(line), zones))
		if (sscanf(line, " count: %llu", &pages) == 1)
			sum += pages;
	fclose(zones);
	return sum * PAGE;
}

static uint64_t settled_kernel_memory(void)
{
	sleep_ms(2000);
	return kernel_memory() - waiting_memory();
}

static void allocate(struct object *object)
{
	object->handle = ALLOC(object->fd, .stream = object->stream,
			       .length = 512 << random_below(&random_state, 8)).handle;
}

static void make_block(struct object *object, int shared)
{
	*object = (struct object){ .fd = shared };
	allocate(object);
}

static void make_stream(struct object *object, int shared)
{
	*object = (struct object){ .fd = shared, .stream = stream_create(shared) };
	allocate(object);
}

/* Stream 0 gets a freed block that waits for a new stream, which never completes. */
static void make_awaited_stream(struct object *object, int shared)
{
	make_stream(object, shared);
	submit(shared, object->stream);
	MUST(shared, PROMOTE, .handle = object->handle);
	block_free(shared, object->handle);
	make_block(object, shared);
}

static void make_client(struct object *object, int shared)
{
	(void)shared;
	make_stream(object, client_open(node));
}

static void use(struct object *object)
{
	uint64_t point = submit(object->fd, object->stream);

	block_free(object->fd, object->handle);
	allocate(object);
	complete(object->fd, object->stream, point);
}

/* Never sleeps, so that the clock counts the module's workers and no idle time. */
static void close_all(int observer, int first)
{
	closefrom(first);
	do {
		sched_yield();
	} while (region_figures(observer).held);
}

static struct costs measure(void (*make)(struct object *object, int shared), unsigned int count)
{
	struct object *objects = shared_memory(count * sizeof(*objects));
	int observer = observer_open(node), shared = client_open(node);
	uint64_t memory, start;
	struct costs costs;

	memset(objects, 0, count * sizeof(*objects));
	memory = settled_kernel_memory();
	start = now();
	for (unsigned int i = 0; i < count; i++)
		make(&objects[i], shared);
	costs.make = (now() - start) / count;
	costs.memory = (settled_kernel_memory() - memory) / count;

	/* The same number of turns for each, so that their caches are equally warm. */
	for (unsigned int i = 0; count < OPERATIONS && i < 16 * count; i++)
		use(&objects[i % count]);
	start = now();
	for (int i = 0; i < OPERATIONS; i++)
		use(&objects[random_below(&random_state, count)]);
	costs.use = (now() - start) / OPERATIONS;

	start = now();
	close_all(observer, shared);
	costs.close = (now() - start) / count;
	note("%7u: %llu instructions to make one, %llu to use, %llu to close; %llu bytes", count,
	     (unsigned long long)costs.make, (unsigned long long)costs.use,
	     (unsigned long long)costs.close, (unsigned long long)costs.memory);
	CHECK_SYS(munmap(objects, count * sizeof(*objects)));
	return costs;
}

static void compare(void (*make)(struct object *object, int shared), unsigned int most)
{
	struct costs usual, tenfold;

	need_icount();
	CHECK_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4096, 4096 }));
	CHECK_SYS(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){}));
	/* Or closing with work in flight would count the wait. */
	set_grace_ms(0);
	random_state = 1;
	node = device_region(1024 * GIB);
	usual = measure(make, most / 10);
	tenfold = measure(make, most);
	CHECK_LE(100 * tenfold.make / usual.make, MOST_PERCENT);
	CHECK_LE(100 * tenfold.use / usual.use, MOST_PERCENT);
	CHECK_LE(100 * tenfold.close / usual.close, MOST_PERCENT);
	CHECK_LE(100 * tenfold.memory / usual.memory, MOST_PERCENT);
}

TEST(a_thousand_clients)
{
	compare(make_client, 1000);
}

TEST(four_thousand_streams)
{
	compare(make_stream, 4096);
}

TEST(four_thousand_streams_that_one_waits_for)
{
	compare(make_awaited_stream, 4096);
}

TEST(a_million_blocks)
{
	compare(make_block, 1000000);
}
