// SPDX-License-Identifier: MIT
/* A real-time program: it calls mlockall(), as a user whose RLIMIT_MEMLOCK is the usual 8 MiB. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "shim.h"

#define LIMIT	(8 * MIB)

static const char *become_limited_user(void)
{
	const char *node = REGION(.length = 8 * LIMIT);

	CHECK_SYS(chmod(node, 0666));
	CHECK_SYS(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ LIMIT, LIMIT }));
	become_user(ALICE);
	return node;
}

static uint64_t locked_bytes(void)
{
	char *status = read_text("/proc/self/status");
	uint64_t bytes = strtoull(strstr(status, "VmLck:") + strlen("VmLck:"), NULL, 10) * KIB;

	free(status);
	return bytes;
}

static void leave_room(uint64_t bytes)
{
	CHECK_SYS(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ locked_bytes() + bytes, LIMIT }));
}

/* Each page has its own mark, which must be found at the page's offset in the node. */
static void check_every_page(const struct dmp_block *block)
{
	for (uint64_t at = 0; at < block->length; at += PAGE)
		*(uint64_t *)((char *)block->cpu + at) = at + 1;
	for (uint64_t at = 0; at < block->length; at += 61 * PAGE) {
		uint64_t *page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, dmp_fd(block->pool),
				      block->offset + at);

		CHECK(page != MAP_FAILED);
		CHECK_EQ(*page, at + 1);
		munmap(page, PAGE);
	}
}

TEST(a_program_that_locks_first_gets_blocks_larger_than_its_limit)
{
	const char *node = become_limited_user();
	struct dmp_block block, arena;
	struct client client;
	struct dmp_view item;
	unsigned int mappings;

	CHECK_SYS(mlockall(MCL_CURRENT | MCL_FUTURE));
	client = client_start(node);
	/* This may map the leases' table. */
	drop(TAKE(client.stream, PAGE));
	mappings = node_mappings();
	block = TAKE(client.stream, PAGE, DMP_ZERO);
	CHECK_FILLED(block.cpu, PAGE, 0);
	/* The region is mapped already, so an allocation costs what it does in any program. */
	CHECK_EQ(node_mappings(), mappings + maps_each_block());

	block = TAKE(client.stream, 2 * LIMIT, DMP_SCATTER | DMP_PREFAULT);
	check_every_page(&block);
	drop(block);
	CHECK_OK(dmp_alloc_expandable(client.stream, 2 * LIMIT, 32 * LIMIT, 0, NULL, &block));
	check_every_page(&block);
	CHECK_OK(dmp_alloc_arena(client.stream, PAGE, 0, NULL, &arena));
	CHECK_OK(dmp_arena_take(&arena, 1, 0, &item));
	CHECK_LT(locked_bytes(), LIMIT);
	dmp_close(client.pool);
	CHECK_EQ(node_mappings(), 0);
}

TEST(a_program_that_maps_each_block_can_lock_later)
{
	const char *node = become_limited_user();
	struct dmp_pool *pool = dmp_open_with(node, DMP_OPEN_MAP_BLOCKS);
	struct dmp_block block = TAKE(dmp_client_stream(pool), PAGE, DMP_ZERO);

	CHECK_SYS(mlockall(MCL_CURRENT | MCL_FUTURE));
	CHECK_FILLED(block.cpu, PAGE, 0);
	block = TAKE(dmp_client_stream(pool), 2 * LIMIT, DMP_SCATTER);
	check_every_page(&block);
	CHECK_NULL(dmp_open_with(node, DMP_OPEN_MAP_BLOCKS | DMP_OPEN_NO_MAP), EINVAL, "not both");
}

TEST(a_spent_limit_on_locked_memory_is_named)
{
	const char *node = become_limited_user();
	struct dmp_stream *stream;
	struct dmp_block block;

	CHECK_SYS(mlockall(MCL_CURRENT | MCL_FUTURE));
	stream = client_start(node).stream;
	/* First the library's table of blocks has no room, and then a block's own mapping. */
	for (unsigned int blocks = 0; blocks < 2; blocks++) {
		leave_room(0);
		CHECK_FAILS(dmp_alloc_expandable(stream, PAGE, MIB, 0, NULL, &block), ENOMEM,
			    "RLIMIT_MEMLOCK");
		leave_room(MIB);
		CHECK_EQ(stream_figures(stream).blocks, blocks);
		CHECK_OK(dmp_alloc_expandable(stream, PAGE, MIB, 0, NULL, &block));
	}
}
