// SPDX-License-Identifier: MIT
/* Pairs of operations that must be safe in any order, run against each other on several CPUs. */
#include <pthread.h>
#include <sched.h>

#include "client.h"
#include "common/mark.h"
#include "fence.h"

#define MINE		0x11
#define THEIRS		0x22
#define MAX_RACERS	8

/* Each test has a process to itself. */
static const char *node;
static int fd, rival;
static uint8_t *base, *rival_base;
static uint64_t size, contested;
static struct dmp_stream *doomed;
static bool finished;
static __thread uint64_t random_state;

#define LOAD(variable)		__atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value)	__atomic_store_n(&(variable), value, __ATOMIC_RELEASE)

static uint64_t below(uint64_t bound)
{
	return random_below(&random_state, bound);
}

/* Shifts the racers against each other. */
static void dawdle(void)
{
	for (uint64_t turns = below(1 << below(16)); turns; turns--)
		__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

typedef void lap_function(void);

struct racer {
	lap_function *lap;
	uint64_t seed;
	pthread_t thread;
};

static void *run_laps(void *arg)
{
	struct racer *racer = arg;

	random_state = racer->seed;
	while (!LOAD(finished)) {
		racer->lap();
		sched_yield();
	}
	return NULL;
}

/* Runs the first function @laps times, and each of the others for as long. */
#define RACE(laps, ...) do {						\
	lap_function *functions_[MAX_RACERS + 1] = { __VA_ARGS__ };	\
	race(laps, functions_);						\
} while (0)

static void race(unsigned int laps, lap_function **functions)
{
	struct racer racers[MAX_RACERS];
	int count;

	random_state = test_seed();
	for (count = 1; functions[count]; count++) {
		racers[count] = (struct racer){ functions[count], random_next(&random_state), 0 };
		CHECK_EQ(pthread_create(&racers[count].thread, NULL, run_laps, &racers[count]), 0);
	}
	while (laps-- && !verdict->failed)
		functions[0]();
	STORE(finished, true);
	while (--count)
		pthread_join(racers[count].thread, NULL);
}

static void open_both(const char *region)
{
	node = region;
	fd = client_open_as(node, ALICE);
	rival = client_open_as(node, BOB);
	size = MUST(fd, INFO).out_region_size;
	base = map_region(fd);
	rival_base = map_region(rival);
}

static bool ran_short(int result)
{
	if (result != -EAGAIN && result != -ENOBUFS && result != -ENOSPC)
		CHECK_OK(result);
	return result;
}

/* Takes whatever has just come back to the region, and minds that it is its own. */
static void rival_takes_a_page(void)
{
	struct devmempool_block block;
	int result = TRY_ALLOC(rival, &block, .length = PAGE, .alignment = PAGE);

	if (result == -ENODEV || ran_short(result))
		return;
	mark_check_own(rival_base + block.offset, PAGE, THEIRS);
	mark_fill(rival_base + block.offset, PAGE, THEIRS, 1);
	dawdle();
	mark_check(rival_base + block.offset, PAGE, THEIRS, 1);
	block_free(rival, block.handle);
	MUST(rival, RECYCLE);
}

static uint8_t *target;

static void fault_on_the_target(void)
{
	uint8_t *page = target + below(size / PAGE) * PAGE;

	if (below(2))
		mark_probe(page, MINE);
	else
		try_write(page, MINE);
	if (!below(8))
		madvise(target, size, MADV_DONTNEED);
}

/* Once the pages have gone back, no fault that was under way may have refilled them. */
static void check_target_revoked(void)
{
	MUST(fd, RECYCLE);
	for (uint64_t at = 0; at < size; at += PAGE)
		CHECK_EQ(try_read(target + at), -SIGBUS);
}

static void hold_and_free(void)
{
	struct devmempool_block block;
	int result = TRY_ALLOC(fd, &block, .length = (1 + below(3)) * PAGE);

	if (ran_short(result))
		return;
	dawdle();
	block_free(fd, block.handle);
	check_target_revoked();
}

static void race_free_against_fault(const char *region)
{
	open_both(region);
	target = base;
	RACE(300, hold_and_free, fault_on_the_target, fault_on_the_target, rival_takes_a_page);
}

TEST(free_against_fault)
{
	race_free_against_fault(system_region(4 * PAGE));
}

TEST(free_against_fault_by_frame_number)
{
	race_free_against_fault(REGION(.length = 4 * PAGE, .backing = DEVMEMPOOL_BACKING_CMA));
}

static void grow_and_shrink(void)
{
	int result = TRY(fd, RESIZE, .handle = contested, .length = (1 + below(3)) * PAGE);

	if (ran_short(result))
		return;
	dawdle();
	MUST(fd, RESIZE, .handle = contested);
	check_target_revoked();
}

TEST(shrink_against_fault)
{
	struct devmempool_block block;

	open_both(system_region(4 * PAGE));
	block = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE, .reserve = size);
	contested = block.handle;
	target = map_range(fd, block.offset, size);
	RACE(300, grow_and_shrink, fault_on_the_target, fault_on_the_target, rival_takes_a_page);
}

/* Three of these never leave the region without a hole for one more, so none may fail. */
static void allocate_a_share(void)
{
	static __thread uint64_t stream;
	static __thread uint8_t *mapping;
	static __thread int own;
	struct devmempool_block block;

	if (!own) {
		own = client_open(node);
		mapping = map_region(own);
		stream = stream_create(own);
	}
	block = ALLOC(own, .stream = stream * below(2), .length = 1 + below(size / 8));
	mark_check_own(mapping + block.offset, block.length, own);
	mark_fill(mapping + block.offset, block.length, own, 1);
	dawdle();
	mark_check(mapping + block.offset, block.length, own, 1);
	block_free(own, block.handle);
}

static void reclaim_everything(void)
{
	MUST(rival, RECLAIM);
	dawdle();
}

TEST(reclaim_against_allocate)
{
	open_both(system_region(32 * PAGE));
	RACE(1000, allocate_a_share, allocate_a_share, allocate_a_share, reclaim_everything);
}

/* Putting another descriptor in their place ends the dma-buf, and signals the fence. */
static int latest_dmabuf, latest_fence_source;

/* The descriptor stays open throughout, but is another client's after each lap. */
static void replace_the_client(void)
{
	int next = client_open(node);

	STORE(contested, MUST(next, INFO).out_client);
	CHECK_SYS(dup2(next, fd));
	close(next);
	sleep_ms(below(20));
}

/* Any of these may find its names gone. */
static void use_the_client(void)
{
	struct devmempool_stream_create stream = MUST(fd, STREAM_CREATE);
	struct devmempool_block block = {};
	struct devmempool_export export;
	struct fence fence = fence_create();
	uint8_t *mapping = map_region(fd);

	(void)TRY_ALLOC(fd, &block, .stream = stream.out_stream, .length = PAGE, .session = 1,
			.flags = DEVMEMPOOL_ALLOC_EXPORTABLE, .deadline = now() + 2 * MS);
	try_write(mapping + block.offset, MINE);
	export = ARG(EXPORT, .handle = block.handle);
	if (!CALL(fd, EXPORT, &export)) {
		(void)TRY(fd, IMPORT, .fd = export.out_fd);
		CHECK_SYS(dup2(export.out_fd, latest_dmabuf));
		close(export.out_fd);
	}
	(void)TRY(fd, SUBMIT, .stream = stream.out_stream);
	(void)TRY(fd, FENCE, .stream = stream.out_stream, .point = 1, .fd = fence.fd);
	(void)TRY(fd, WATCH, .stream = stream.out_stream, .point = 1);
	poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 1);
	try_free(fd, block.handle);
	CHECK_SYS(dup2(fence.source, latest_fence_source));
	close(fence.source);
	close(fence.fd);
	CHECK_SYS(munmap(mapping, size));
}

static void look_at_the_client(void)
{
	struct devmempool_range_entry ranges[8];
	uint64_t client = LOAD(contested);
	int result = TRY(rival, STATS, .client = client);

	CHECK(!result || result == -ENOENT);
	(void)TRY(rival, LIST, .client = client, .table = below(DEVMEMPOOL_LIST_ACCOUNTS),
		  .entries = PTR(ranges), .entry_size = sizeof(*ranges),
		  .capacity = ARRAY_SIZE(ranges));
	region_figures(rival);
	(void)TRY(rival, RECLAIM, .client = client);
	if (!below(4))
		MUST(rival, RELEASE);
}

TEST(close_against_everything)
{
	set_grace_ms(5);
	open_both(system_region(16 * PAGE));
	latest_dmabuf = observer_open(node);
	latest_fence_source = observer_open(node);
	RACE(200, replace_the_client, use_the_client, use_the_client, look_at_the_client,
	     rival_takes_a_page);
}

static void offer_and_free(void)
{
	struct devmempool_block block;
	int result = TRY_ALLOC(fd, &block, .length = PAGE, .flags = DEVMEMPOOL_ALLOC_EXPORTABLE);

	if (ran_short(result))
		return;
	mark_fill(base + block.offset, PAGE, MINE, block.handle >> DEVMEMPOOL_HANDLE_SLOT_BITS);
	STORE(contested, block.handle);
	dawdle();
	block_free(fd, block.handle);
	MUST(fd, RECYCLE);
}

static void export_the_offer(void)
{
	struct devmempool_export arg = ARG(EXPORT, .handle = LOAD(contested));
	int result = CALL(fd, EXPORT, &arg);
	uint8_t *memory;

	if (result == -ENOENT)
		return;
	CHECK_OK(result);
	memory = map_range(arg.out_fd, 0, PAGE);
	close(arg.out_fd);
	dawdle();
	mark_check(memory, PAGE, MINE, arg.handle >> DEVMEMPOOL_HANDLE_SLOT_BITS);
	CHECK_SYS(munmap(memory, PAGE));
}

TEST(export_against_free)
{
	open_both(system_region(4 * PAGE));
	RACE(1000, offer_and_free, export_the_offer, export_the_offer, rival_takes_a_page);
}

static void create_and_destroy(void)
{
	uint64_t stream = stream_create(fd);
	int result;

	submit(fd, stream);
	STORE(contested, stream);
	dawdle();
	complete(fd, stream, 1);
	do {
		result = TRY(fd, STREAM_DESTROY, .stream = stream);
	} while (result == -EBUSY && !sched_yield());
	CHECK_OK(result);
}

/* A lost wake-up hangs it. */
static void wait_on_the_stream(void)
{
	uint64_t stream = LOAD(contested);
	int result = stream ? TRY(fd, WAIT, .stream = stream, .point = 1, .deadline = FOREVER) : 0;

	CHECK(!result || result == -ENOENT);
}

static void allocate_on_the_stream(void)
{
	uint64_t stream = LOAD(contested);
	struct devmempool_block block;
	int result = TRY_ALLOC(fd, &block, .stream = stream, .length = size, .deadline = now() + MS);

	if (result == -ENOENT || ran_short(result))
		return;
	result = try_free(fd, block.handle);
	CHECK(!result || result == -ENOENT);
}

static void use_on_the_stream(void)
{
	struct devmempool_block block = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE, .reserve = PAGE);
	int result = TRY(fd, USE, .handle = block.handle, .stream = LOAD(contested));

	CHECK(!result || result == -ENOENT);
	block_free(fd, block.handle);
}

TEST(destroy_against_wait)
{
	open_both(system_region(4 * PAGE));
	RACE(500, create_and_destroy, wait_on_the_stream, wait_on_the_stream, allocate_on_the_stream,
	     use_on_the_stream);
}

/* The window is too short for the scheduler to find, so each racer has a CPU if there are two. */
static void run_on(int cpu)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	sched_setaffinity(0, sizeof(one), &one);
}

static void submit_and_complete(void)
{
	struct dmp_stream *stream = LOAD(doomed);

	run_on(1);
	for (int i = 0; stream && i < 1000; i++) {
		int64_t point = dmp_submit(stream);

		dawdle();
		dmp_complete(stream, point);
		dawdle();
	}
}

/* Ending a leased block that another stream uses has the module look at the page again. */
static void destroy_a_leased_stream(void)
{
	struct client client = client_start(node);
	struct dmp_stream *other = stream_add(&client);
	uint64_t point = next_point(other);

	run_on(0);
	ALLOC(client.fd, .stream = dmp_stream_id(client.stream), .length = PAGE);
	for (int i = 0; i < 3; i++)
		drop(TAKE(client.stream, 32 * KIB));
	for (int i = 0; i < 50; i++) {
		struct dmp_block block = TAKE(client.stream, 512);

		CHECK_OK(dmp_use(other, &block));
	}
	STORE(doomed, client.stream);
	sleep_ms(20);
	/* By the ioctl, so that the library goes on writing to the stream's page. */
	while (TRY(client.fd, STREAM_DESTROY, .stream = dmp_stream_id(client.stream)) == -EBUSY)
		dawdle();
	STORE(doomed, NULL);
	finish(other, point);
	CHECK_EQ(REGION_BYTES(client.fd, PENDING), 0);
}

TEST(destroy_against_submit)
{
	node = system_region(4 * MIB);
	CHECK_SYS(setenv("DEVMEMPOOL_LEASE", "always", 1));
	RACE(30, destroy_a_leased_stream, submit_and_complete);
}

static void use_the_device(void)
{
	struct devmempool_import import = ARG(IMPORT, .fd = latest_dmabuf);
	int result = CALL(fd, IMPORT, &import);
	struct devmempool_sync_range range = { .handle = import.out_block.handle, .length = PAGE,
					       .direction = DEVMEMPOOL_SYNC_TO_DEVICE };

	if (result == -ENODEV)
		return;
	CHECK_OK(result);
	result = TRY(fd, SYNC, .ranges = PTR(&range), .count = 1, .range_size = sizeof(range));
	CHECK(!result || result == -ENODEV);
	block_free(fd, range.handle);
}

static void open_the_node(void)
{
	int other = negative_errno(open(node, O_RDWR));

	CHECK(other >= 0 || other == -ENODEV || other == -ENOENT);
	close(other);
}

static void remove_the_device(void)
{
	char path[100];

	sleep_ms(50 + below(100));
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/remove", getenv("DEVMEMPOOL_EDU"));
	CHECK_OK(write_text(path, "1"));
	CHECK_OK(write_text("/sys/bus/pci/rescan", "1"));
}

TEST(device_removal_against_use)
{
	for (int round = 0; round < 4; round++) {
		struct devmempool_region_create arg = ARG(REGION_CREATE, .length = 16 * PAGE);
		struct devmempool_block kept, refused;

		snprintf(arg.device, sizeof(arg.device), "pci/%s", getenv("DEVMEMPOOL_EDU"));
		open_both(region_create(arg));
		kept = ALLOC(fd, .length = PAGE, .flags = DEVMEMPOOL_ALLOC_EXPORTABLE);
		mark_fill(base + kept.offset, PAGE, MINE, 1);
		latest_dmabuf = MUST(fd, EXPORT, .handle = kept.handle).out_fd;
		finished = false;
		RACE(1, remove_the_device, use_the_device, use_the_device, rival_takes_a_page,
		     open_the_node);
		CHECK_ERR(TRY_ALLOC(fd, &refused, .length = PAGE), ENODEV);
		mark_check(base + kept.offset, PAGE, MINE, 1);
	}
}

static void create_and_destroy_the_region(void)
{
	struct devmempool_region_destroy destroy = ARG(REGION_DESTROY, .name = "raced");
	int result;

	MUST(fd, REGION_CREATE, .name = "raced", .length = PAGE);
	dawdle();
	do {
		result = CALL(fd, REGION_DESTROY, &destroy);
	} while (result == -EBUSY && !sched_yield());
	CHECK_OK(result);
}

static void visit_the_region(void)
{
	int visitor = open(node, below(2) ? O_RDWR : O_RDONLY);
	struct devmempool_block block;

	if (visitor >= 0) {
		(void)TRY_ALLOC(visitor, &block, .length = 512);
		dawdle();
		(void)TRY(visitor, STATS, OF_REGION);
		close(visitor);
	}
	sleep_ms(below(20));
}

TEST(region_destruction_against_open)
{
	node = DEFAULT_NODE "-raced";
	fd = CHECK_SYS(open(CONTROL_NODE, O_RDWR));
	RACE(20, create_and_destroy_the_region, visit_the_region, visit_the_region);
}
