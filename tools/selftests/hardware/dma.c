// SPDX-License-Identifier: MIT
/* Transfers and cache sync, on whichever set-up $SETUP names. */
#include <sys/resource.h>

#include "client.h"
#include "rig.h"

TEST(dma_round_trip)
{
	check_round_trip(setup_region());
}

TEST(dma_reaches_both_ends_of_the_largest_segment)
{
	int fd = client_open(setup_region());
	uint64_t length = MUST(fd, INFO).out_largest_segment;
	struct devmempool_block block = ALLOC(fd, .length = length);
	uint8_t *memory = map_part(fd, block.offset, length);

	CHECK_FILLED(memory, length, 0);
	fill_pattern(memory, 2000, 1);
	TO_DEVICE(fd, block, 0, length);
	CHECK_OK(edu_copy(engine(), block.address + length - 2000, block.address, 2000));
	FROM_DEVICE(fd, block, 0, length);
	check_pattern(memory + length - 2000, 2000, 1);
	CHECK_FILLED(memory + 2000, length - 4000, 0);
}

TEST(dma_ping_pong_sync)
{
	const uint64_t half = 2048;
	int fd = client_open(setup_region());
	struct devmempool_block block = ALLOC(fd, .length = 2 * half);
	struct devmempool_block source = ALLOC(fd, .length = half);
	uint8_t *base = map_region(fd), *memory = base + block.offset;

	fill_pattern(base + source.offset, half, 1);
	TO_DEVICE(fd, source, 0, half);
	CHECK_OK(edu_transfer(engine(), EDU_FROM_MEMORY, source.address, half));
	for (unsigned int turn = 0; turn < 2; turn++) {
		uint64_t devices = turn * half, ours = half - devices;

		TO_DEVICE(fd, block, devices, half);
		CHECK_OK(edu_start(engine(), EDU_TO_MEMORY, block.address + devices, half));
		fill_pattern(memory + ours, half, 2 + turn);
		CHECK_OK(edu_wait(engine()));
		FROM_DEVICE(fd, block, devices, half);
		check_pattern(memory + devices, half, 1);
		check_pattern(memory + ours, half, 2 + turn);
	}
}

TEST(dma_sync_takes_any_bytes_of_a_block_and_no_others)
{
	int fd = client_open(setup_region());
	struct devmempool_block block = ALLOC(fd, .length = 3 * PAGE);
	uint8_t *memory = map_part(fd, block.offset, block.length);
	const uint64_t end = block.length;
	const uint64_t good[][2] = { { 0, 1 }, { 1, 1 }, { 63, 2 }, { PAGE - 1, PAGE + 2 },
				     { end - 1, 1 }, { 0, end } };
	const uint64_t bad[][2] = { { 0, end + 1 }, { end, 1 }, { end - 1, 2 }, { 1, UINT64_MAX },
				    { UINT64_MAX, 2 }, { 4 * GIB, 1 }, { 0, 4 * GIB + 1 } };

	fill_pattern(memory, end, 1);
	TO_DEVICE(fd, block, 0, end);
	for (uint32_t way = DEVMEMPOOL_SYNC_TO_DEVICE; way <= DEVMEMPOOL_SYNC_FROM_DEVICE; way++) {
		for (size_t i = 0; i < ARRAY_SIZE(good); i++)
			CHECK_OK(try_sync(fd, block.handle, good[i][0], good[i][1], way));
		for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
			CHECK_ERR(try_sync(fd, block.handle, bad[i][0], bad[i][1], way), ERANGE);
	}
	CHECK_ERR(try_sync(fd, block.handle, 0, 1, 0), EINVAL);
	CHECK_ERR(try_sync(fd, block.handle, 0, 1, 3), EINVAL);
	check_pattern(memory, end, 1);
}

TEST(dma_sync_takes_several_ranges_in_a_call)
{
	int fd = client_open(setup_region());
	struct devmempool_block from = ALLOC(fd, .length = PAGE), to = ALLOC(fd, .length = PAGE);
	struct devmempool_sync_range ranges[] = {
		{ from.handle, 3, 1000, DEVMEMPOOL_SYNC_TO_DEVICE, 0 },
		{ from.handle, 1003, 1000, DEVMEMPOOL_SYNC_TO_DEVICE, 0 },
		{ to.handle, 7, 2000, DEVMEMPOOL_SYNC_TO_DEVICE, 0 },
	};
	struct devmempool_sync sync = ARG(SYNC, .ranges = PTR(ranges), .count = ARRAY_SIZE(ranges),
					  .range_size = sizeof(*ranges));
	uint8_t *base = map_region(fd);

	fill_pattern(base + from.offset + 3, 2000, 1);
	CHECK_OK(CALL(fd, SYNC, &sync));
	CHECK_OK(edu_copy(engine(), to.address + 7, from.address + 3, 2000));
	ranges[2].direction = DEVMEMPOOL_SYNC_FROM_DEVICE;
	CHECK_OK(CALL(fd, SYNC, &sync));
	check_pattern(base + to.offset + 7, 2000, 1);

	ranges[2].length = PAGE;
	CHECK_ERR(CALL(fd, SYNC, &sync), ERANGE);
}

TEST(dma_blocks_share_no_cache_line)
{
	int fd = client_open(setup_region());
	uint64_t unit = MUST(fd, INFO).out_min_unit;
	long line = sysconf(_SC_LEVEL1_DCACHE_LINESIZE);

	if (line <= 0)
		line = 64;
	CHECK_ERR(TRY(fd, CONFIGURE, .flags = DEVMEMPOOL_SET_UNIT, .unit = unit / 2), EINVAL);
	MUST(fd, CONFIGURE, .flags = DEVMEMPOOL_SET_UNIT, .unit = unit);
	for (uint64_t length = 1; length < 300; length += 7) {
		struct devmempool_block block = ALLOC(fd, .length = length);

		CHECK_EQ(block.address % line, 0);
		CHECK_EQ(block.length % line, 0);
	}
}

TEST(dma_next_client_and_its_device_see_zeroes)
{
	const char *node = setup_region();
	int fd = client_open(node);
	uint64_t length = MUST(fd, INFO).out_largest_segment;
	struct devmempool_block block = ALLOC(fd, .length = length);
	uint8_t *memory = map_part(fd, block.offset, length);

	memset(memory, 0xa5, length);
	block_free(fd, block.handle);
	MUST(fd, RECYCLE);
	CHECK(gives_sigbus(memory));
	check_region_whole(node);

	fd = client_open(node);
	block = ALLOC(fd, .length = length);
	memory = map_part(fd, block.offset, length);
	CHECK_FILLED(memory, length, 0);
	memset(memory, 0xff, 1024);
	TO_DEVICE(fd, block, 0, 1024);
	CHECK_OK(edu_copy(engine(), block.address, block.address + length - 1024, 1024));
	FROM_DEVICE(fd, block, 0, 1024);
	CHECK_FILLED(memory, 1024, 0);
}

/* Memory that is mapped by PFN has no count of references to keep a mapped page from moving. */
TEST(dma_next_client_is_out_of_reach_of_a_shrunk_block)
{
	const char *node = setup_region();
	struct client a = client_start(node), b = client_start(node);
	struct dmp_block old, taken;

	CHECK_OK(dmp_alloc_expandable(a.stream, SETUP_SIZE, SETUP_SIZE, 0, NULL, &old));
	memset(old.cpu, 0xa1, SETUP_SIZE);
	CHECK_OK(dmp_resize(&old, PAGE, 0, 0));
	taken = TAKE(b.stream, SETUP_SIZE - PAGE, DMP_SCATTER);
	memset(taken.cpu, 0xb2, SETUP_SIZE - PAGE);
	for (uint64_t at = PAGE; at < SETUP_SIZE; at += 64 * PAGE)
		CHECK_EQ(try_read(old.cpu + at), -SIGBUS);
}

/*
 * Emulation has no caches, so time would say nothing. A read is slow if it
 * faults, which this counts, or if it is uncached, which memtype.c looks at.
 */
TEST(dma_slow_reads_neither_faults_nor_needs_alignment)
{
	struct __attribute__((__packed__)) unaligned { uint64_t value; };
	int fd = client_open(setup_region());
	struct devmempool_block block = ALLOC(fd, .length = MIB);
	uint8_t *memory = map_part(fd, block.offset, MIB), *copy = malloc(MIB);
	uint64_t faults, value;

	fill_pattern(memory, MIB, 1);
	faults = figures(fd, 0).faults;
	memcpy(copy, memory, MIB);
	check_pattern(copy, MIB, 1);
	for (size_t at = PAGE - 9; at <= PAGE; at++) {
		memcpy(&value, copy + at, sizeof(value));
		CHECK_EQ(((volatile struct unaligned *)(memory + at))->value, value);
	}
	/* On arm64 this uses DC ZVA, which faults on device memory. */
	memset(memory + 1, 0, MIB - 2);
	CHECK_FILLED(memory + 1, MIB - 2, 0);
	CHECK_EQ(figures(fd, 0).faults, faults);
}

/* The kernel's count: the module never hears of a fault that only marks a page dirty. */
static long faults_writing(volatile uint8_t *memory, size_t length)
{
	struct rusage before, after;

	CHECK_SYS(getrusage(RUSAGE_THREAD, &before));
	for (size_t at = 0; at < length; at += PAGE)
		memory[at] = 1;
	CHECK_SYS(getrusage(RUSAGE_THREAD, &after));
	return after.ru_minflt - before.ru_minflt;
}

TEST(dma_prefaulted_memory_is_written_without_a_fault)
{
	struct client client = client_start(setup_region());
	struct dmp_stream *fixed = stream_add(&client);
	struct dmp_block block = TAKE(client.stream, MIB);

	/* This also brings in the test's own code and stack. */
	CHECK_GT(faults_writing(block.cpu, MIB), 0);
	CHECK_OK(dmp_fix(fixed, MIB, 0));
	CHECK_EQ(faults_writing(TAKE(fixed, MIB).cpu, MIB), 0);

	CHECK_OK(dmp_alloc_expandable(client.stream, MIB, MIB, 0, NULL, &block));
	CHECK_OK(dmp_prefault(&block, 0, MIB));
	CHECK_EQ(faults_writing(block.cpu, MIB), 0);
}

TEST(dma_prefaulting_by_touch_takes_as_few_faults_backwards)
{
	int fd = client_open(setup_region());
	uint8_t *memory = map_part(fd, ALLOC(fd, .length = MIB, .alignment = PAGE).offset, MIB);

	for (size_t at = MIB; at; at -= PAGE)
		((volatile uint8_t *)memory)[at - 1] = 1;
	/* One for each 32 pages, and one more if the block starts between two of those. */
	CHECK_LE(figures(fd, 0).faults, MIB / PAGE / 32 + 1);
}

TEST(dma_prefaulted_memory_still_obeys_mprotect)
{
	int fd = client_open(setup_region());
	uint8_t *memory = map_range(fd, ALLOC(fd, .length = MIB, .alignment = PAGE).offset, MIB);

	CHECK_OK(try_write(memory, 1));
	CHECK_SYS(mprotect(memory, MIB, PROT_READ));
	/* A page that was mapped while it was writable, and one that is mapped only now. */
	CHECK_EQ(try_write(memory, 2), -SIGSEGV);
	CHECK_OK(try_read(memory + MIB - 1));
	CHECK_EQ(try_write(memory + MIB - 1, 2), -SIGSEGV);
}
