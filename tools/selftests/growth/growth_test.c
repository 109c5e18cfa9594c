// SPDX-License-Identifier: MIT
/* Regions that grow and shrink. The tests called host_* need a guest of 1 GiB; cma_*, cma=64M. */
#include "client.h"

#define LEAST	(4 * MIB)
#define MOST	(48 * MIB)

static const char *growing_region(uint32_t backing)
{
	return REGION(.backing = backing, .length = LEAST, .max_length = MOST);
}

static struct client growing_client(void)
{
	return client_start(growing_region(DEVMEMPOOL_BACKING_SYSTEM));
}

static uint64_t present(int fd)
{
	return MUST(fd, INFO).out_present_size;
}

static uint64_t after_reclaim(int fd)
{
	MUST(fd, RECLAIM);
	return present(fd);
}

/* Calls every shrinker, as memory pressure does. */
static void press(void)
{
	CHECK_OK(write_text("/proc/sys/vm/drop_caches", "2"));
}

static struct dmp_block filled(struct dmp_block block, uint8_t value)
{
	memset(block.cpu, value, block.size);
	return block;
}

static void check_grows_and_shrinks(const char *node)
{
	struct client client = client_start(node);
	struct dmp_info info;

	CHECK_OK(dmp_get_info(client.pool, &info));
	CHECK(info.capabilities & DMP_CAP_GROWS);
	CHECK_EQ(info.size, MOST);
	CHECK_EQ(info.least_size, LEAST);
	CHECK_EQ(info.present_size, LEAST);
	for (int round = 0; round < 2; round++) {
		struct dmp_block block = TAKE(client.stream, 12 * MIB);

		CHECK_FILLED(block.cpu, block.size, 0);
		filled(block, 0xa5);
		CHECK_EQ(after_reclaim(client.fd), LEAST + 12 * MIB);
		CHECK_EQ(REGION_BYTES(client.fd, ABSENT), MOST - LEAST - 12 * MIB);
		drop(block);
		CHECK_EQ(shell("devmempoolctl recycle --region %s >/dev/null", node), 0);
		CHECK_EQ(present(client.fd), LEAST);
		CHECK(gives_sigbus(block.cpu));
	}
}

TEST(grows_for_a_block_and_shrinks_on_recycle)
{
	check_grows_and_shrinks(growing_region(DEVMEMPOOL_BACKING_SYSTEM));
}

TEST(cma_grows_and_shrinks)
{
	check_grows_and_shrinks(growing_region(DEVMEMPOOL_BACKING_CMA));
}

TEST(cma_says_when_its_area_is_used_up)
{
	struct client client = client_start(REGION(.backing = DEVMEMPOOL_BACKING_CMA,
						   .length = LEAST, .max_length = GIB));

	CHECK_ERR(TRY_TAKE(client.stream, memory_figure("CmaTotal")), ENOSPC);
	CHECK_CONTAINS(dmp_last_error(), "the host has no such memory");
	TAKE(client.stream, 2 * LEAST);
}

TEST(a_bad_max_size_is_refused_with_the_cause)
{
	const struct {
		struct devmempool_region_create arg;
		int error;
		const char *cause;
	} cases[] = {
		{ ARG(REGION_CREATE, .length = MOST, .max_length = LEAST), EINVAL, "less than size" },
		{ ARG(REGION_CREATE, .length = LEAST, .max_length = UINT64_MAX), EOVERFLOW,
		  "max_size is too large" },
		{ ARG(REGION_CREATE, .length = LEAST, .max_length = MOST, .base = DEVICE_BASE,
		      .backing = DEVMEMPOOL_BACKING_DEVICE), EINVAL, "cannot grow" },
		{ ARG(REGION_CREATE, .length = LEAST, .max_length = MOST, .base = GIB / 2,
		      .backing = DEVMEMPOOL_BACKING_RESERVED), EINVAL, "cannot grow" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct devmempool_region_create arg = cases[i].arg;
		const char *node;

		context("case %zu", i);
		CHECK_ERR(region_try_create(&arg, &node), cases[i].error);
		CHECK_CONTAINS(arg.out_error, cases[i].cause);
	}
}

TEST(it_stops_at_max_size_and_live_blocks_never_move)
{
	struct client client = growing_client();
	struct dmp_block blocks[MOST / MIB];
	size_t count = take_all(client.stream, MIB, blocks, ARRAY_SIZE(blocks));
	struct dmp_extent extent;

	CHECK_EQ(dmp_last_failure()->code, ENOSPC);
	CHECK(!strstr(dmp_last_error(), "host"));
	CHECK_EQ(count, ARRAY_SIZE(blocks));
	for (size_t i = 0; i < count; i++) {
		filled(blocks[i], i);
		if (i % 16)
			drop(blocks[i]);
	}
	CHECK_LE(after_reclaim(client.fd), LEAST + 3 * 4 * MIB);
	filled(TAKE(client.stream, 8 * MIB), 0xff);
	filled(TAKE(client.stream, 24 * MIB, DMP_SCATTER), 0xfe);
	for (size_t i = 0; i < count; i += 16) {
		CHECK_FILLED(blocks[i].cpu, MIB, i);
		CHECK_EQ(dmp_get_extents(&blocks[i], &extent, 1), 1);
		CHECK_EQ(extent.dev, blocks[i].dev);
	}
}

TEST(idle_memory_makes_way_for_a_longer_block)
{
	struct client client = growing_client();
	struct dmp_block blocks[MOST / MIB];

	for (size_t i = take_all(client.stream, MIB, blocks, ARRAY_SIZE(blocks)); i--;)
		drop(blocks[i]);
	TAKE(client.stream, MOST - LEAST);
}

/* Leaves one page live at the start of 32 MiB of grown memory. */
static struct dmp_block page_after_a_spike(const struct client *client)
{
	struct dmp_block block = TAKE(client->stream, 32 * MIB);

	CHECK_OK(dmp_resize(&block, PAGE, 0, 0));
	return filled(block, 0xa5);
}

TEST(a_small_block_keeps_only_its_own_page)
{
	struct client client = growing_client();
	struct dmp_block small = page_after_a_spike(&client);

	CHECK_EQ(after_reclaim(client.fd), LEAST + PAGE);
	CHECK_FILLED(small.cpu, PAGE, 0xa5);
}

TEST(a_small_block_is_not_in_the_way_of_a_large_one)
{
	struct client client = growing_client();
	struct dmp_block small = page_after_a_spike(&client);

	filled(TAKE(client.stream, MOST - LEAST - PAGE), 1);
	CHECK_FILLED(small.cpu, PAGE, 0xa5);
}

TEST(it_takes_only_what_a_scattered_block_lacks)
{
	struct client client = client_start(REGION(.length = 16 * MIB, .max_length = 64 * MIB));

	TAKE(client.stream, 18 * MIB, DMP_SCATTER);
	CHECK_LE(present(client.fd), 22 * MIB);
}

TEST(a_tensor_that_lengthens_costs_at_most_twice_what_is_live)
{
	struct client client = client_start(REGION(.length = MIB, .max_length = 256 * MIB));
	struct dmp_block old = TAKE(client.stream, 4 * MIB);

	for (uint64_t size = old.size + 64 * KIB; size < 8 * MIB; size += 64 * KIB) {
		struct dmp_block new = TAKE(client.stream, size);

		CHECK_LE(present(client.fd), 2 * (old.size + new.size));
		drop(old);
		old = new;
	}
}

TEST(pressure_takes_what_a_client_has_cached)
{
	struct client client = growing_client();

	/* A client in steady use keeps its cache from ageing. */
	EVENTUALLY((drop(TAKE(client.stream, 2 * LEAST)), press(), sleep_ms(500),
		    present(client.fd) == LEAST));
}

TEST(slow_it_shrinks_by_itself)
{
	struct client client = growing_client();
	struct dmp_block kept = filled(TAKE(client.stream, 2 * LEAST), 1);

	drop(filled(TAKE(client.stream, 3 * LEAST), 2));
	CHECK_EQ(present(client.fd), 6 * LEAST);
	EVENTUALLY(present(client.fd) == 3 * LEAST);
	CHECK_FILLED(kept.cpu, kept.size, 1);
}

/* So many grown bytes outlast every way of shrinking. */
static void check_keeps(int fd, uint64_t bytes)
{
	press();
	sleep_ms(400);
	CHECK_EQ(after_reclaim(fd), LEAST + bytes);
}

static void check_kept(int fd)
{
	check_keeps(fd, 2 * LEAST);
}

TEST(what_work_can_reach_is_kept)
{
	struct client client = growing_client();
	struct dmp_block block = filled(TAKE(client.stream, 2 * LEAST), 0xa5);
	uint64_t point = drop_pending(client.stream, block);

	check_kept(client.fd);
	CHECK_FILLED(block.cpu, block.size, 0xa5);
	finish(client.stream, point);
	CHECK_EQ(after_reclaim(client.fd), LEAST);
}

TEST(what_a_dead_clients_work_can_reach_is_kept)
{
	const char *node = growing_region(DEVMEMPOOL_BACKING_SYSTEM);
	struct client client = client_start(node);
	int fd = client_open(node);

	CHECK_OK(dmp_hold(client.pool, true));
	drop_pending(client.stream, TAKE(client.stream, 2 * LEAST));
	dmp_close(client.pool);
	EVENTUALLY(REGION_BYTES(fd, HELD));
	check_kept(fd);
	MUST(fd, RELEASE);
	EVENTUALLY(after_reclaim(fd) == LEAST);
}

TEST(what_a_pin_can_reach_is_kept)
{
	struct client client = growing_client();
	struct dmp_block block = filled(TAKE(client.stream, 2 * LEAST), 0xa5);
	int pin = pin_page((char *)block.cpu + LEAST);
	uint8_t page[PAGE];

	drop(block);
	check_keeps(client.fd, PAGE);
	CHECK_EQ(read(pin, page, PAGE), PAGE);
	CHECK_FILLED(page, PAGE, 0xa5);
	EVENTUALLY(after_reclaim(client.fd) == LEAST);
}

TEST(what_a_dma_buf_can_reach_is_kept)
{
	struct client client = growing_client();
	struct dmp_block block = filled(TAKE(client.stream, 2 * LEAST, DMP_EXPORTABLE), 0xa5);
	int dmabuf = CHECK_OK(dmp_export(&block, 0));
	void *memory;

	drop(block);
	check_kept(client.fd);
	memory = map_range(dmabuf, 0, block.size);
	CHECK_FILLED(memory, block.size, 0xa5);
	CHECK_SYS(munmap(memory, block.size));
	close(dmabuf);
	EVENTUALLY(after_reclaim(client.fd) == LEAST);
}

static uint64_t oom_kills(void)
{
	const char *line = strstr(read_text("/proc/vmstat"), "oom_kill ");

	CHECK(line);
	return strtoull(strchr(line, ' '), NULL, 10);
}

static void need_small_host(void)
{
	if (memory_figure("MemTotal") > GIB || memory_figure("MemAvailable") < 730 * MIB)
		skip("it needs an idle guest of 1 GiB");
}

static void use_ordinary_memory(uint64_t size)
{
	pid_t pid;

	IN_CHILD(pid) {
		char *memory = malloc(size);

		CHECK(memory);
		for (uint64_t at = 0; at < size; at += PAGE)
			CHECK_OK(try_write(memory + at, 1));
	}
	child_join(pid);
}

static void check_takes_turns(uint64_t size)
{
	size_t count = 400 * MIB / size;
	uint64_t kills = oom_kills();
	struct dmp_block blocks[count];
	struct client client;

	need_small_host();
	client = client_start(REGION(.length = 16 * MIB, .max_length = 512 * MIB));
	for (int round = 0; round < 2; round++) {
		context("round %d", round);
		for (size_t i = 0; i < count; i++) {
			if (dmp_alloc(client.stream, size, DMP_PREFAULT, &blocks[i]))
				FAIL("%s", dmp_last_error());
			memset(blocks[i].cpu, i, PAGE);
		}
		CHECK_LT(memory_figure("MemAvailable"), 700 * MIB);
		for (size_t i = 0; i < count; i++) {
			CHECK_FILLED(blocks[i].cpu, PAGE, i);
			drop(blocks[i]);
		}
		if (!round)
			use_ordinary_memory(700 * MIB);
	}
	CHECK_EQ(oom_kills(), kills);
}

TEST(host_takes_turns_with_one_block)
{
	check_takes_turns(400 * MIB);
}

TEST(host_takes_turns_with_many_blocks)
{
	check_takes_turns(MIB);
}

/* Takes blocks until the host has no more, and checks the reason. */
static void exhaust_host(const char *node, uint64_t size)
{
	struct client client = client_start(node);
	struct dmp_block first = filled(TAKE(client.stream, MIB), 0xa5);
	static struct devmempool_failure_entry failures[64];
	int err;

	while (!(err = TRY_TAKE(client.stream, size, DMP_SCATTER)))
		;
	CHECK(err == -ENOSPC || err == -ENOBUFS);
	CHECK_CONTAINS(dmp_last_error(), "the host has no such memory");
	CHECK_GT(LIST(client.fd, FAILURES, failures, OF_REGION), 0);
	CHECK_EQ(failures[0].bound, DEVMEMPOOL_BOUND_HOST);
	CHECK_FILLED(first.cpu, MIB, 0xa5);
}

TEST(host_with_no_more_says_so_and_kills_nobody)
{
	const char *node = REGION(.length = LEAST, .max_length = 4 * GIB);
	uint64_t kills = oom_kills();

	need_small_host();
	exhaust_host(node, 8 * MIB);
	CHECK_GT(present(client_open(node)), 600 * MIB);
	CHECK_EQ(oom_kills(), kills);
}

/* Each request alone would fit, and all start together. */
TEST(host_survives_several_who_grow_at_once)
{
	const char *node = REGION(.length = LEAST, .max_length = 4 * GIB);
	int *steps = steps_create(), fd = client_open(node);
	uint64_t kills = oom_kills();
	pid_t pids[4];

	need_small_host();
	for (size_t i = 0; i < ARRAY_SIZE(pids); i++) {
		IN_CHILD(pids[i]) {
			struct client client = client_start(node);
			int err;

			step_await(steps, 1);
			err = TRY_TAKE(client.stream, 400 * MIB, DMP_SCATTER);
			CHECK(!err || err == -ENOSPC || err == -ENOBUFS);
			__atomic_add_fetch(steps, 1, __ATOMIC_RELEASE);
			step_await(steps, 2 + ARRAY_SIZE(pids));
		}
	}
	step_reach(steps, 1);
	step_await(steps, 1 + ARRAY_SIZE(pids));
	note("it grew to %llu MiB", present(fd) / MIB);
	CHECK_GT(present(fd), 400 * MIB);
	use_ordinary_memory(8 * MIB);
	step_reach(steps, 2 + ARRAY_SIZE(pids));
	for (size_t i = 0; i < ARRAY_SIZE(pids); i++)
		child_join(pids[i]);
	CHECK_EQ(oom_kills(), kills);
}

static uint64_t pages_freed_by_the_host(void)
{
	FILE *counts = fopen("/proc/vmstat", "r");
	unsigned long long count = 0;
	char line[80];

	CHECK(counts);
	while (fgets(line, sizeof(line), counts) && sscanf(line, "pgfree %llu", &count) != 1)
		;
	fclose(counts);
	if (!count)
		skip("this kernel does not count the pages that it frees");
	return count;
}

/* Each try takes memory from the host, finds it too high and gives it back. */
TEST(a_waiter_for_addresses_that_the_host_does_not_give_tries_only_now_and_then)
{
	struct client client = growing_client();
	uint64_t before = pages_freed_by_the_host();

	CHECK(TRY_TAKE(client.stream, PAGE, 0, { .highest = MIB - 1, .deadline = now() + SECOND }) < 0);
	CHECK_LT((pages_freed_by_the_host() - before) * PAGE, MOST);
}

/* The holes and the room to grow add up to enough, but only two of the blocks have a place. */
TEST(a_batch_that_growth_cannot_serve_does_not_go_on_trading_memory_with_the_host)
{
	const uint64_t sizes[3] = { 15 * MIB, 15 * MIB, 15 * MIB };
	struct client client = growing_client();
	struct dmp_block blocks[64];
	uint64_t before;

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		blocks[i] = TAKE(client.stream, LEAST / ARRAY_SIZE(blocks));
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i += 2)
		drop(blocks[i]);
	before = pages_freed_by_the_host();
	CHECK(dmp_alloc_batch(client.stream, sizes, ARRAY_SIZE(sizes), 0,
			      &(struct dmp_options){ .deadline = now() + SECOND / 2 }, blocks) < 0);
	CHECK_LT((pages_freed_by_the_host() - before) * PAGE, 20 * MOST);
}
