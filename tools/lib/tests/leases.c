// SPDX-License-Identifier: MIT
/* Blocks that are placed with no system call, and all that must still hold for them. */
#include <sys/ptrace.h>

#include "shim.h"

#define TRACING	"/sys/kernel/tracing/"
#define OURS	0x5a
#define THEIRS	0xc3

static struct client leasing_client(const char *node)
{
	if (!uses_shared_page() || maps_each_block())
		skip("this pool has no leases");
	CHECK_SYS(setenv("DEVMEMPOOL_LEASE", "always", 1));
	return client_start(node);
}

/* Leaves the stream a lease with a hole of @size. */
static void warm(struct dmp_stream *stream, uint64_t size)
{
	for (int i = 0; i < 3; i++)
		drop(TAKE(stream, size));
}

static bool is_coherent(const struct client *client)
{
	return MUST(client->fd, INFO).out_capabilities & DEVMEMPOOL_CAP_COHERENT;
}

/* A block that the module has not been told of. Where caches are not coherent, it is synced. */
static struct dmp_block take_leased(const struct client *client, uint64_t size)
{
	unsigned long calls = !is_coherent(client);
	struct dmp_block block;

	warm(client->stream, size);
	calls += ioctls_made;
	block = TAKE(client->stream, size);
	CHECK_EQ(ioctls_made, calls);
	return block;
}

static void mixed_work(void *stream)
{
	uint64_t sizes[] = { 100, 5000, 512, 70000 };
	struct dmp_block blocks[ARRAY_SIZE(sizes)];

	for (int round = 0; round < 50; round++) {
		void *pointer = dmp_malloc(stream, 3000);
		int64_t point = dmp_submit(stream);

		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			CHECK(!dmp_alloc(stream, sizes[i], 0, &blocks[i]));
		CHECK(!dmp_free_batch(stream, blocks, ARRAY_SIZE(blocks), NULL));
		CHECK(!dmp_complete(stream, point));
		CHECK(!dmp_alloc_batch(stream, sizes, ARRAY_SIZE(sizes), 0, NULL, blocks));
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			CHECK(!dmp_free(stream, &blocks[i]));
		CHECK(pointer && !dmp_free_pointer(stream, pointer));
	}
}

TEST(a_lease_takes_no_system_call_and_no_shared_lock)
{
	struct client client = leasing_client(system_region(4 * MIB));
	unsigned long calls;
	int tries = 0;

	if (!is_coherent(&client))
		skip("each new block is synced here");
	/* Idle memory is looked at every few seconds, which ends a lease. */
	do {
		mixed_work(client.stream);
		calls = ioctls_made;
		mixed_work(client.stream);
	} while (ioctls_made != calls && ++tries < 3);
	CHECK_EQ(ioctls_made, calls);
	CHECK_EQ(mutexes_locked_by(mixed_work, client.stream), 0);
}

TEST(a_leased_handle_works_in_every_ioctl)
{
	struct client client = leasing_client(system_region(4 * MIB));
	struct dmp_stream *other = stream_add(&client);
	struct devmempool_sync_range range = { .length = PAGE, .direction = DMP_TO_DEVICE };
	struct dmp_block block = take_leased(&client, PAGE);
	struct devmempool_query query = MUST(client.fd, QUERY, .handle = block.handle);
	int fd = client.fd;

	CHECK_EQ(query.out_block.address, block.dev);
	CHECK_EQ(query.out_block.offset, block.offset);
	CHECK_EQ(query.out_requested, PAGE);
	CHECK_EQ(query.out_stream, dmp_stream_id(client.stream));
	drop(block);
	CHECK_ERR(TRY(fd, QUERY, .handle = block.handle), ENOENT);

	range.handle = take_leased(&client, PAGE).handle;
	MUST(fd, SYNC, .ranges = PTR(&range), .count = 1, .range_size = sizeof(range));
	range.length++;
	CHECK_ERR(TRY(fd, SYNC, .ranges = PTR(&range), .count = 1, .range_size = sizeof(range)),
		  ERANGE);
	MUST(fd, REF, .handle = take_leased(&client, PAGE).handle);
	MUST(fd, USE, .handle = take_leased(&client, PAGE).handle, .stream = dmp_stream_id(other));
	MUST(fd, PROMOTE, .handle = take_leased(&client, PAGE).handle);
	MUST(fd, RESIZE, .handle = take_leased(&client, PAGE).handle, .length = 512);
	block_free(fd, take_leased(&client, PAGE).handle);
	CHECK_OK(dmp_set_setting(client.stream, DMP_SETTING_UNIT, PAGE));
	MUST(fd, EXPORT, .handle = take_leased(&client, PAGE).handle);
	CHECK_EQ(stream_figures(whole_client(&client)).blocks, 6);
}

TEST(a_leased_block_with_a_reference_is_not_used_again)
{
	struct client client = leasing_client(device_region(MIB));
	struct dmp_block block = take_leased(&client, PAGE), next;

	MUST(client.fd, REF, .handle = block.handle);
	drop(block);
	next = TAKE(client.stream, PAGE);
	CHECK(!overlap(&block, &next));
}

TEST(a_double_or_foreign_free_of_a_leased_block_is_an_error)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node), other = client_start(node);
	struct dmp_block block = take_leased(&client, PAGE), theirs = take_leased(&other, PAGE);

	CHECK_ERR(dmp_free(client.stream, &theirs), ENOENT);
	CHECK_ERR(try_free(client.fd, theirs.handle), ENOENT);
	drop(block);
	CHECK_EQ(take_leased(&client, PAGE).dev, block.dev);
	CHECK_ERR(dmp_free(client.stream, &block), ENOENT);
	CHECK_ERR(try_free(client.fd, block.handle), ENOENT);
	CHECK_EQ(stream_figures(client.stream).blocks, 1);
}

static void check_reports(uint64_t fixed)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);
	uint64_t id = client_id(&client);
	struct devmempool_range_entry ranges[4];
	struct devmempool_figures seen;
	struct dmp_block live, pending;
	int observer = observer_open(node);

	if (fixed)
		CHECK_OK(dmp_fix(client.stream, fixed, 0));
	CHECK_OK(dmp_set_label(client.stream, "weights"));
	warm(client.stream, 50000);
	live = TAKE(client.stream, 1000);
	pending = TAKE(client.stream, 2048);
	drop_pending(client.stream, pending);

	seen = MUST(observer, STATS, .client = id).out_figures;
	CHECK_EQ(seen.blocks, 1);
	CHECK_EQ(seen.requested, 1000);
	CHECK_EQ(seen.bytes[DEVMEMPOOL_STATE_LIVE], 1024);
	CHECK_EQ(seen.bytes[DEVMEMPOOL_STATE_PENDING], 2048);
	CHECK_EQ(seen.bytes[DEVMEMPOOL_STATE_FIXED], fixed ? fixed - 3072 : 0);
	CHECK_EQ(seen.allocations, 5);
	CHECK_EQ(seen.frees, 4);
	CHECK_EQ(seen.peak_requested, 50000);
	CHECK_EQ(LIST(observer, BLOCKS, ranges, .client = id), 2);
	for (int i = 0; i < 2; i++) {
		bool is_live = ranges[i].state == DEVMEMPOOL_STATE_LIVE;

		CHECK_EQ(ranges[i].handle, is_live ? live.handle : pending.handle);
		CHECK_EQ(ranges[i].address, is_live ? live.dev : pending.dev);
		CHECK_CONTAINS(ranges[i].label, "weights");
	}
}

TEST(reports_see_leased_blocks)
{
	check_reports(0);
}

TEST(reports_see_the_leased_blocks_of_a_fixed_stream)
{
	check_reports(256 * KIB);
}

TEST(a_recorder_hears_of_every_block_of_a_stream_with_a_lease)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);
	struct dmp_block before = take_leased(&client, PAGE), after;
	struct devmempool_event events[8];
	int observer = observer_open(node);

	warm(client.stream, PAGE);
	MUST(observer, RECORD);
	after = TAKE(client.stream, 100);
	drop(before);
	drop(after);
	CHECK_EQ(LIST(observer, EVENTS, events, OF_REGION), 3);
	CHECK(events[0].type == DEVMEMPOOL_EVENT_ALLOC && events[0].handle == after.handle);
	CHECK(events[1].type == DEVMEMPOOL_EVENT_FREE && events[1].handle == before.handle);
	CHECK(events[2].type == DEVMEMPOOL_EVENT_FREE && events[2].handle == after.handle);
}

TEST(the_tracepoints_see_every_block_of_a_stream_with_a_lease)
{
	struct client client = leasing_client(device_region(MIB));
	struct dmp_block before = take_leased(&client, PAGE), after;
	char wanted[64], *text;

	shell("mountpoint -q " TRACING " || mount -t tracefs none " TRACING);
	if (access(TRACING "events/devmempool", F_OK))
		skip("this kernel has no tracing");
	warm(client.stream, PAGE);
	CHECK_OK(write_text(TRACING "events/devmempool/enable", "1"));
	after = TAKE(client.stream, 100);
	drop(before);
	CHECK_OK(write_text(TRACING "events/devmempool/enable", "0"));
	text = read_text(TRACING "trace");
	snprintf(wanted, sizeof(wanted), "handle=%#llx address", (long long)after.handle);
	CHECK_CONTAINS(text, wanted);
	snprintf(wanted, sizeof(wanted), "handle=%#llx length", (long long)before.handle);
	CHECK_CONTAINS(text, wanted);
	take_leased(&client, PAGE);
}

TEST(a_lowered_limit_ends_a_lease)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);

	take_leased(&client, 16 * PAGE);
	warm(client.stream, 16 * PAGE);
	MUST(observer_open(node), LIMIT, .uid = 0, .limit = 8 * PAGE);
	CHECK_ERR(TRY_TAKE(client.stream, PAGE), EDQUOT);
}

TEST(a_crash_sets_aside_the_leased_blocks_that_work_could_touch)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);
	int observer = observer_open(node);

	set_grace_ms(ENDLESS_GRACE_MS);
	CHECK_OK(dmp_set_setting(client.stream, DMP_SETTING_UNIT, PAGE));
	warm(client.stream, MIB / 2);
	take_leased(&client, 2 * PAGE);
	drop_pending(client.stream, take_leased(&client, 3 * PAGE));
	dmp_close(client.pool);
	CHECK_EQ(REGION_BYTES(observer, ASIDE), 5 * PAGE);
	CHECK_EQ(region_figures(observer).leaked, 1);
}

TEST(pending_memory_stays_so_when_a_lease_ends)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node), other = client_start(node);
	uint64_t point = drop_pending(client.stream, take_leased(&client, MIB));

	CHECK_ERR(TRY_TAKE(other.stream, PAGE), EAGAIN);
	finish(client.stream, point);
	TAKE(other.stream, MIB);
}

TEST(more_blocks_than_a_table_holds_are_all_distinct)
{
	enum { COUNT = 20000 };
	struct client client = leasing_client(device_region(GIB));
	struct dmp_block *blocks = shared_memory(COUNT * sizeof(*blocks));
	bool *used = shared_memory(GIB / 512);

	for (int i = 0; i < COUNT; i++) {
		blocks[i] = TAKE(client.stream, 512);
		CHECK(!used[blocks[i].offset / 512]);
		used[blocks[i].offset / 512] = true;
	}
	CHECK_EQ(stream_figures(client.stream).blocks, COUNT);
	CHECK_OK(dmp_free_batch(client.stream, blocks, COUNT, NULL));
	CHECK_EQ(stream_figures(client.stream).occupied_bytes, 0);
}

/* Seeded work, with the lease ended and single blocks taken from it at random moments. */
TEST(leased_blocks_never_overlap_and_the_figures_add_up)
{
	enum { SEATS = 64, UNITS = 4 * MIB / 512 };
	struct client client = leasing_client(system_region(4 * MIB));
	uint64_t random = test_seed(), submitted = 0, completed = 0, requested = 0, peak = 0, made = 0;
	static uint64_t busy_until[UNITS];
	struct dmp_block seats[SEATS] = { 0 };

	for (int step = 0; step < 20000; step++) {
		struct dmp_block *block = &seats[random_below(&random, SEATS)];
		uint64_t lot = random_below(&random, 400), until = UINT64_MAX;

		if (lot < 2) {
			struct dmp_figures figures = stream_figures(client.stream);

			CHECK_EQ(figures.requested, requested);
			CHECK_EQ(figures.peak_requested, peak);
			CHECK_EQ(figures.allocations, made);
		} else if (lot < 6 && block->size) {
			CHECK_EQ(MUST(client.fd, QUERY, .handle = block->handle).out_block.address,
				 block->dev);
		} else if (lot < 60) {
			submitted = next_point(client.stream);
		} else if (lot < 120 || submitted > completed + 4) {
			completed += random_below(&random, submitted - completed + 1);
			finish(client.stream, completed);
		}
		if (block->size) {
			until = random_below(&random, 4) ? submitted : random_below(&random, submitted + 1);
			CHECK_OK(dmp_free_at(client.stream, block, until));
			requested -= block->size;
			block->size = 0;
		} else {
			*block = TAKE(client.stream, 1 + random_below(&random, 64 << lot % 10));
			requested += block->size;
			peak = requested > peak ? requested : peak;
			made++;
		}
		for (uint64_t at = block->offset; at < block->offset + block->length; at += 512) {
			CHECK(!block->size || busy_until[at / 512] <= completed);
			busy_until[at / 512] = until;
		}
	}
}

/* Stopping at every instruction. */

#define STEPPED_PAGES	16

enum stepped_call { ALLOCATE, FREE, FREE_IN_FLIGHT, RETIRE_AND_ALLOCATE };

struct stepped {
	bool returned;
	bool in_use;
	struct dmp_block kept, block;
};

static void stop(void)
{
	CHECK_SYS(kill(getpid(), SIGSTOP));
}

static void check_not_theirs(const struct dmp_block *block)
{
	CHECK(!memchr(block->cpu, THEIRS, block->length));
	memset(block->cpu, OURS, block->length);
}

/* Stops before the call and after it, over and over. */
static void be_stepped(const char *node, enum stepped_call call, volatile struct stepped *shared)
{
	struct client client = leasing_client(node);
	struct dmp_block block, kept;
	uint64_t point = 0;
	int err;

	CHECK_OK(dmp_set_setting(client.stream, DMP_SETTING_UNIT, PAGE));
	CHECK_SYS(ptrace(PTRACE_TRACEME, 0, 0, 0));
	for (;;) {
		warm(client.stream, STEPPED_PAGES * PAGE);
		kept = TAKE(client.stream, PAGE);
		check_not_theirs(&kept);
		if (call != ALLOCATE) {
			block = TAKE(client.stream, 2 * PAGE);
			check_not_theirs(&block);
			point = call == FREE ? point : next_point(client.stream);
		}
		if (call == RETIRE_AND_ALLOCATE) {
			drop(block);
			finish(client.stream, point);
		}
		shared->returned = false;
		__asm__ __volatile__("" : : : "memory");
		stop();
		if (call == FREE || call == FREE_IN_FLIGHT)
			err = dmp_free(client.stream, &block);
		else
			err = dmp_alloc(client.stream, 2 * PAGE, 0, &block);
		shared->returned = true;
		CHECK_OK(err);
		shared->in_use = call != FREE;
		*(struct dmp_block *)&shared->kept = kept;
		*(struct dmp_block *)&shared->block = block;
		CHECK_FILLED(kept.cpu, PAGE, OURS);
		if (call != FREE)
			check_not_theirs(&block);
		stop();
		if (call == ALLOCATE || call == RETIRE_AND_ALLOCATE)
			drop(block);
		drop(kept);
		finish(client.stream, point);
	}
}

static void resume(pid_t child, enum __ptrace_request how, int expected)
{
	int status;

	CHECK_SYS(ptrace(how, child, 0, 0));
	CHECK_SYS(waitpid(child, &status, 0));
	CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == expected);
}

static void steal_at_every_step(enum stepped_call call)
{
	const char *node = system_region(STEPPED_PAGES * PAGE);
	struct stepped *shared = shared_memory(sizeof(*shared));
	struct client thief = leasing_client(node);
	struct dmp_block loot[STEPPED_PAGES + 1];
	unsigned int steps = 0;
	bool last = false;
	pid_t child;

#ifdef __arm__
	skip("this CPU cannot single-step");
#endif
	IN_CHILD(child)
		be_stepped(node, call, shared);
	CHECK_SYS(waitpid(child, NULL, 0));
	for (; !last; steps++) {
		size_t count;

		context("stopped after %u instructions", steps);
		for (unsigned int i = 0; i < steps && !shared->returned; i++)
			resume(child, PTRACE_SINGLESTEP, SIGTRAP);
		last = shared->returned;
		count = take_all(thief.stream, PAGE, loot, ARRAY_SIZE(loot));
		CHECK_GE(count, STEPPED_PAGES - 3);
		for (size_t i = 0; i < count; i++) {
			CHECK(!memchr(loot[i].cpu, OURS, PAGE));
			memset(loot[i].cpu, THEIRS, PAGE);
		}
		/* Room for the block, if the lease has not given it one. */
		drop(loot[--count]);
		drop(loot[--count]);
		resume(child, PTRACE_CONT, SIGSTOP);
		while (count--) {
			CHECK(!overlap(&loot[count], &shared->kept));
			CHECK(!shared->in_use || !overlap(&loot[count], &shared->block));
			CHECK_FILLED(loot[count].cpu, PAGE, THEIRS);
			drop(loot[count]);
		}
		resume(child, PTRACE_CONT, SIGSTOP);
	}
	note("stopped at each of %u instructions", steps);
	CHECK_GT(steps, 50);
	child_kill(child);
}

TEST_TIMEOUT(stepped_allocation_hides_and_loses_nothing, 900)
{
	steal_at_every_step(ALLOCATE);
}

TEST_TIMEOUT(stepped_free_hides_and_loses_nothing, 900)
{
	steal_at_every_step(FREE);
}

TEST_TIMEOUT(stepped_free_in_flight_hides_and_loses_nothing, 900)
{
	steal_at_every_step(FREE_IN_FLIGHT);
}

TEST_TIMEOUT(stepped_reuse_of_pending_memory_hides_and_loses_nothing, 900)
{
	steal_at_every_step(RETIRE_AND_ALLOCATE);
}
