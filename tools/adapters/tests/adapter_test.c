// SPDX-License-Identifier: MIT
/* What every adapter shares, with no runtime. */
#include <pthread.h>
#include <sys/resource.h>

#include "rig.h"

#define BLOCKS	64
#define MANY	1500
#define MAX_MAP_COUNT	"/proc/sys/vm/max_map_count"

static char *filled(size_t size, int byte)
{
	char *block = dmp_adapter_alloc("test", size, 0);

	CHECK(block);
	return memset(block, byte, size);
}

TEST(blocks_have_labels_and_addresses)
{
	char *first = filled(5000, 1), *other = dmp_adapter_alloc("other", 0, 0);
	uint64_t dev;

	check_in_pool(first, "test");
	check_in_pool(first + 4999, "test");
	check_in_pool(other, "other");
	CHECK_OK(dmp_adapter_sync(first + 1000, 4000, DMP_TO_DEVICE));
	CHECK_ERR(dmp_adapter_sync(first + 1000, MIB, DMP_TO_DEVICE), ERANGE);
	CHECK_ERR(dmp_adapter_address(first + 5000, &dev), ENOENT);
	CHECK_ERR(dmp_adapter_address(&dev, &dev), ENOENT);
	CHECK(!dmp_adapter_free(&dev) && !dmp_adapter_free(first + 1) && !dmp_adapter_free(NULL));
	CHECK(dmp_adapter_free(first) && dmp_adapter_free(other) && !dmp_adapter_free(first));
	CHECK_EQ(adapter_figures().blocks, 0);
}

TEST(realloc_keeps_the_bytes_and_a_failure_keeps_the_block)
{
	char *block = filled(1000, 7);

	for (size_t size = 2000; size < MIB; size *= 3) {
		filled(100, 0);
		block = dmp_adapter_realloc("test", block, size);
		check_in_pool(block + size - 1, "test");
	}
	CHECK(!dmp_adapter_realloc("test", block, GIB));
	block = dmp_adapter_realloc("test", block, 600);
	CHECK_FILLED(block, 600, 7);
}

/* Blocks share pages and leave gaps. Each side then overwrites and frees them all. */
TEST(fork_gives_a_child_its_own_copy)
{
	uint64_t seed = test_seed(), dev;
	int *steps = steps_create();
	size_t sizes[BLOCKS];
	char *blocks[BLOCKS];
	pid_t child, grandchild;

	for (int i = 0; i < BLOCKS; i++) {
		char *gap = filled(1 + random_below(&seed, 8 * KIB), 0);

		sizes[i] = 1 + random_below(&seed, i % 4 ? KIB : 40 * KIB);
		blocks[i] = filled(sizes[i], i + 1);
		dmp_adapter_free(gap);
	}
	IN_CHILD(child) {
		char *own = filled(3000, 0xdd);

		check_in_pool(own, "test");
		CHECK_ERR(dmp_adapter_address(blocks[0], &dev), ECHILD);
		for (int i = 0; i < BLOCKS; i += 2)
			memset(blocks[i], 0xcc, sizes[i]);
		step_reach(steps, 1);
		step_await(steps, 2);
		IN_CHILD(grandchild) {
			CHECK_FILLED(own, 3000, 0xdd);
			CHECK_FILLED(blocks[1], sizes[1], 2);
			*own = *blocks[1] = 0;
		}
		child_join(grandchild);
		CHECK_FILLED(own, 3000, 0xdd);
		blocks[1] = dmp_adapter_realloc("test", blocks[1], sizes[1]);
		check_in_pool(blocks[1], "test");
		for (int i = 0; i < BLOCKS; i++) {
			CHECK_FILLED(blocks[i], sizes[i], i % 2 ? i + 1 : 0xcc);
			CHECK(dmp_adapter_free(blocks[i]));
		}
	}
	step_await(steps, 1);
	for (int i = 0; i < BLOCKS; i++) {
		CHECK_FILLED(blocks[i], sizes[i], i + 1);
		memset(blocks[i], 0xee, sizes[i]);
		CHECK(dmp_adapter_free(blocks[i]));
	}
	step_reach(steps, 2);
	child_join(child);
	CHECK_EQ(adapter_figures().blocks, 0);
}

TEST(a_child_gets_more_scattered_blocks_than_it_may_have_mappings)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *blocks[MANY], *gaps[MANY], *allowed = read_text(MAX_MAP_COUNT);
	pid_t child;
	int status;

	for (int i = 0; i < MANY; i++) {
		blocks[i] = filled(page, i % 255 + 1);
		gaps[i] = filled((1 + i % 3) * page, 0);
	}
	for (int i = 0; i < MANY; i++)
		dmp_adapter_free(gaps[i]);
	CHECK_OK(write_text(MAX_MAP_COUNT, "600"));
	IN_CHILD(child) {
		for (int i = 0; i < MANY; i++) {
			CHECK_FILLED(blocks[i], page, i % 255 + 1);
			CHECK(dmp_adapter_free(blocks[i]));
		}
	}
	CHECK_SYS(waitpid(child, &status, 0));
	CHECK_OK(write_text(MAX_MAP_COUNT, allowed));
	CHECK_EQ(status, 0);
}

/* With no room to map the region whole, the library maps each block by itself. */
TEST(a_child_keeps_what_else_lies_between_the_blocks)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *blocks[MANY], *others[MANY];
	struct rlimit usual, little;
	int between = 0;
	pid_t child;

	CHECK_SYS(getrlimit(RLIMIT_AS, &usual));
	little = usual;
	little.rlim_cur = atol(read_text("/proc/self/statm")) * page + 8 * MIB;
	CHECK_SYS(setrlimit(RLIMIT_AS, &little));
	CHECK(dmp_adapter_stream());
	CHECK_SYS(setrlimit(RLIMIT_AS, &usual));
	for (int i = 0; i < MANY; i++) {
		blocks[i] = filled(page, 1);
		others[i] = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				 -1, 0);
		memset(others[i], 2, page);
		between += i && (blocks[i] < others[i - 1]) == (others[i - 1] < blocks[i - 1]);
	}
	CHECK_GE(between, MANY / 2);
	IN_CHILD(child) {
		for (int i = 0; i < MANY; i++) {
			CHECK_FILLED(blocks[i], page, 1);
			CHECK_FILLED(others[i], page, 2);
		}
	}
	child_join(child);
}

TEST(a_child_does_not_keep_its_parents_memory)
{
	int *steps = steps_create();
	pid_t parent, child;

	IN_CHILD(parent) {
		char *block = filled(MIB, 5);

		IN_CHILD(child) {
			step_await(steps, 1);
			CHECK_FILLED(block, MIB, 5);
			step_reach(steps, 2);
		}
	}
	child_join(parent);
	check_region_whole(DEFAULT_NODE);
	step_reach(steps, 1);
	step_await(steps, 2);
}

static void *churn(void *stop)
{
	while (!__atomic_load_n((bool *)stop, __ATOMIC_RELAXED))
		dmp_adapter_free(filled(5000, 1));
	return NULL;
}

TEST(fork_is_safe_while_another_thread_allocates)
{
	char *block = filled(100, 9);
	bool stop = false;
	pthread_t thread;
	pid_t child;

	CHECK_EQ(pthread_create(&thread, NULL, churn, &stop), 0);
	for (int i = 0; i < 10; i++) {
		sleep_ms(2);
		IN_CHILD(child) {
			CHECK_FILLED(block, 100, 9);
			CHECK(dmp_adapter_free(filled(100, 1)));
		}
		child_join(child);
	}
	__atomic_store_n(&stop, true, __ATOMIC_RELAXED);
	pthread_join(thread, NULL);
}

TEST(with_no_memory_for_the_copy_a_child_is_told_and_faults)
{
	/* This limit counts private memory, and not the pool. */
	struct rlimit little = { MIB, MIB }, no_core = { 0, 0 };
	char *block = filled(2 * MIB, 3);
	pid_t child;
	int status;

	CHECK_SYS(setrlimit(RLIMIT_DATA, &little));
	CHECK_SYS(setrlimit(RLIMIT_CORE, &no_core));
	stderr_collect();
	IN_CHILD(child)
		*(volatile char *)block = 4;
	CHECK_SYS(waitpid(child, &status, 0));
	CHECK_EQ(stderr_count("no memory to copy"), 1);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
	CHECK_FILLED(block, 2 * MIB, 3);
}

TEST(no_module_is_said_once)
{
	hide_module();
	stderr_collect();
	for (int i = 0; i < 3; i++)
		CHECK(!dmp_adapter_alloc("test", 1, 0) && errno == ENODEV);
	CHECK_EQ(stderr_count("module is not loaded"), 1);
}
