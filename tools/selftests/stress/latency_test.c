// SPDX-License-Identifier: MIT
/*
 * No call holds a CPU for long or ignores SIGKILL, however large its block. On
 * one CPU of a kernel that does not preempt, a real-time watcher counts how many
 * instructions it is kept waiting while a child makes the call.
 */
#include <sched.h>

#include "common/icount.h"

#define HUGE		GIB
#define MANY		1000000
/* A few milliseconds. Zeroing HUGE in one go takes more than ten times as many. */
#define MOST_DELAY	(10 * MS)

static const char *node;
static int fd;
static struct devmempool_block block;
static uint64_t stream;

struct progress {
	bool started, finished;
};

static pid_t start(struct progress *progress, void (*prepare)(void), void (*call)(void))
{
	pid_t pid;

	need_icount();
	CHECK_SYS(sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 1 }));
	IN_CHILD(pid) {
		fd = client_open(node);
		if (prepare)
			prepare();
		__atomic_store_n(&progress->started, true, __ATOMIC_RELEASE);
		call();
		__atomic_store_n(&progress->finished, true, __ATOMIC_RELEASE);
		pause();
	}
	while (!__atomic_load_n(&progress->started, __ATOMIC_ACQUIRE) && !verdict->failed)
		sleep_ms(1);
	return pid;
}

static uint64_t longest_delay;

static void nap(void)
{
	uint64_t due = now() + MS, delay;

	sleep_ms(1);
	delay = now() - due;
	if (delay > longest_delay)
		longest_delay = delay;
}

/* Through the call, the client's end, and the work that this leaves in the background. */
static void check_yields(void (*prepare)(void), void (*call)(void))
{
	struct progress *progress = shared_memory(sizeof(*progress));
	pid_t pid = start(progress, prepare, call);
	int observer = observer_open(node);
	uint64_t in_the_call;

	while (!__atomic_load_n(&progress->finished, __ATOMIC_ACQUIRE) && !verdict->failed)
		nap();
	in_the_call = longest_delay;
	longest_delay = 0;
	CHECK_SYS(kill(pid, SIGKILL));
	while (!waitpid(pid, NULL, WNOHANG))
		nap();
	while (region_figures(observer).held)
		nap();
	note("kept waiting for %llu instructions by the call, and %llu by the client's end",
	     (unsigned long long)in_the_call, (unsigned long long)longest_delay);
	CHECK_LE(in_the_call, MOST_DELAY);
	CHECK_LE(longest_delay, MOST_DELAY);
}

static void check_dies(void (*prepare)(void), void (*call)(void))
{
	struct progress *progress = shared_memory(sizeof(*progress));
	pid_t pid = start(progress, prepare, call);
	uint64_t killed, delay;

	sleep_ms(3);
	CHECK(!progress->finished);
	killed = now();
	child_kill(pid);
	delay = now() - killed;
	note("dead %llu instructions after SIGKILL", (unsigned long long)delay);
	/* It shares the CPU with the worker that zeroes what it held. */
	CHECK_LE(delay, 4 * MOST_DELAY);
	check_region_whole(node);
}

static void huge_region(void)
{
	need_icount();
	node = REGION(.length = HUGE);
}

static void allocate_huge(void)
{
	block = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE, .length = HUGE, .reserve = HUGE,
		      .flags = DEVMEMPOOL_ALLOC_DEVICE_ONLY, .deadline = FOREVER);
}

/* Memory that comes fresh from the region need not be zeroed again. */
static void cache_huge(void)
{
	allocate_huge();
	block_free(fd, block.handle);
}

static void allocate_zeroed(void)
{
	ALLOC(fd, .length = HUGE, .flags = DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_SCATTER,
	      .deadline = FOREVER);
}

TEST(zeroing_a_huge_block)
{
	huge_region();
	check_dies(cache_huge, allocate_zeroed);
	check_yields(cache_huge, allocate_zeroed);
}

static void take_from_another_client(void)
{
	fd = client_open(node);
	allocate_huge();
}

TEST(taking_a_huge_block_from_another_client)
{
	huge_region();
	check_dies(cache_huge, take_from_another_client);
	check_yields(cache_huge, take_from_another_client);
}

static void touch_and_revoke(void)
{
	uint8_t *memory = map_range(fd, block.offset, HUGE);

	for (uint64_t at = 0; at < HUGE; at += PAGE)
		memory[at] = 1;
	block_free(fd, block.handle);
	MUST(fd, RECYCLE);
}

TEST(revoking_a_huge_mapping)
{
	huge_region();
	check_yields(allocate_huge, touch_and_revoke);
}

/* Every other page is idle, and revoking each of them visits every mapping. */
static void map_often_and_make_holes(uint32_t holes)
{
	struct devmempool_block *blocks = shared_memory(2 * holes * sizeof(*blocks));

	MUST(fd, ALLOC, .stream = stream, .length = PAGE, .alignment = PAGE, .blocks = PTR(blocks),
	     .count = 2 * holes, .block_size = sizeof(*blocks));
	for (size_t i = 0; i < holes; i++)
		block_free(fd, blocks[2 * i].handle);
	for (int i = 0; i < 1000; i++)
		map_region(fd);
}

static void make_holes_in_l1(void)
{
	map_often_and_make_holes(2000);
}

static void recycle(void)
{
	MUST(fd, RECYCLE, .stream = stream);
}

TEST(revoking_from_a_thousand_mappings)
{
	node = REGION(.length = 16 * MIB);
	check_dies(make_holes_in_l1, recycle);
}

/* L1 revokes each span that it is handed. Fewer, as closing wakes the worker for each block. */
static void make_holes_in_a_stream(void)
{
	stream = stream_create(fd);
	map_often_and_make_holes(1000);
	MUST(fd, CONFIGURE, .flags = DEVMEMPOOL_SET_DIRECT_FROM, .direct_from = PAGE);
}

TEST(revoking_a_streams_cache_from_a_thousand_mappings)
{
	node = REGION(.length = 16 * MIB);
	check_dies(make_holes_in_a_stream, recycle);
}

static void export_and_import(void)
{
	int dmabuf = MUST(fd, EXPORT, .handle = block.handle).out_fd;

	CHECK_EQ(try_read(map_range(dmabuf, 0, HUGE)), 0);
	MUST(fd, IMPORT, .fd = dmabuf);
}

TEST(sharing_a_huge_block)
{
	huge_region();
	check_yields(allocate_huge, export_and_import);
}

static void create_region(void)
{
	MUST(CHECK_SYS(open(CONTROL_NODE, O_RDWR)), REGION_CREATE, .name = "huge", .length = HUGE);
}

static void create_and_destroy_region(void)
{
	create_region();
	MUST(CHECK_SYS(open(CONTROL_NODE, O_RDWR)), REGION_DESTROY, .name = "huge");
}

TEST(creating_a_huge_region)
{
	node = device_region(MIB);
	check_dies(NULL, create_region);
	CHECK_SYS_ERR(access(DEFAULT_NODE "-huge", F_OK), ENOENT);
	check_yields(NULL, create_and_destroy_region);
}

TEST(a_region_that_is_killed_half_made_gives_its_pages_back)
{
	struct progress *progress = shared_memory(sizeof(*progress));
	uint64_t before, taken;
	pid_t pid;

	node = device_region(MIB);
	before = memory_figure("MemFree");
	pid = start(progress, NULL, create_region);
	EVENTUALLY(memory_figure("MemFree") < before - HUGE / 4);
	taken = before - memory_figure("MemFree");
	child_kill(pid);
	CHECK_LT(taken, HUGE / 2);
	/* Some wait in the CPU's own lists, which MemFree leaves out. */
	CHECK_GT(memory_figure("MemFree"), before - HUGE / 8);
}

static uint64_t handles[MANY];

static void allocate_many(void)
{
	static struct devmempool_block blocks[4000];

	stream = stream_create(fd);
	for (size_t done = 0; done < MANY; done += ARRAY_SIZE(blocks)) {
		MUST(fd, ALLOC, .stream = stream, .length = 512, .session = 1, .blocks = PTR(blocks),
		     .count = ARRAY_SIZE(blocks), .block_size = sizeof(*blocks));
		for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
			handles[done + i] = blocks[i].handle;
	}
}

static void free_the_session_and_complete(void)
{
	uint64_t point = submit(fd, stream);

	MUST(fd, SESSION_FREE, .session = 1);
	complete(fd, stream, point);
	MUST(fd, RECYCLE);
}

TEST(freeing_a_million_blocks_at_once)
{
	node = device_region(GIB);
	check_yields(allocate_many, free_the_session_and_complete);
}

static void destroy_the_stream(void)
{
	MUST(fd, STREAM_DESTROY, .stream = stream);
}

TEST(destroying_a_stream_of_a_million_blocks)
{
	node = device_region(GIB);
	check_yields(allocate_many, destroy_the_stream);
}

static void make_many_holes(void)
{
	allocate_many();
	for (size_t i = 0; i < MANY; i += 2)
		block_free(fd, handles[i]);
}

/* Each looks at every hole, if anything does. */
static void search_the_holes(void)
{
	CHECK(TRY_ALLOC(fd, &block, .stream = stream, .length = 512, .alignment = 2 * DEVICE_BASE) < 0);
	CHECK(TRY_ALLOC(fd, &block, .stream = stream, .length = GIB - MIB) < 0);
	CHECK(TRY_ALLOC(fd, &block, .length = GIB - MIB, .flags = DEVMEMPOOL_ALLOC_SCATTER) < 0);
	MUST(fd, RECYCLE);
	region_figures(fd);
}

TEST(failing_among_half_a_million_holes)
{
	node = device_region(GIB);
	check_yields(make_many_holes, search_the_holes);
}
