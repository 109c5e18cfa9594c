// SPDX-License-Identifier: MIT
/* The calls for drivers that the example does not make, by way of caller/. */
#include "caller/caller.h"
#include "client.h"
#include "rig.h"

#define NAME	"called"

static int caller;

#define TRY_CALLER(command, ...) \
	negative_errno(ioctl(caller, CALLER_##command, &(struct caller_args){ __VA_ARGS__ }))
#define CALLER(command, ...) ({						\
	struct caller_args args_ = { __VA_ARGS__ };			\
	CHECK_SYS(ioctl(caller, CALLER_##command, &args_));		\
	args_.result;							\
})

static const char *start(void)
{
	const char *node;

	driver_unload("edu_jobs");
	driver_load("caller");
	caller = CHECK_SYS(open("/dev/caller", O_RDWR));
	node = region_create(BOUND(.name = NAME, .length = MIB, .min_segment = MIB));
	CALLER(REGION_GET, .name = NAME, .bound = true);
	return node;
}

TEST(caller_gets_only_a_region_of_its_device)
{
	start();
	CHECK_ERR(try_destroy(NAME), EBUSY);
	CALLER(REGION_PUT);
	destroy(NAME);
	CHECK_ERR(TRY_CALLER(REGION_GET, .name = NAME), ENOENT);
	CHECK_ERR(TRY_CALLER(REGION_GET, .name = DEVMEMPOOL_DEFAULT_REGION, .bound = true), EINVAL);
	CALLER(REGION_GET, .name = DEVMEMPOOL_DEFAULT_REGION);
}

TEST(caller_shares_a_block_of_its_own_with_the_device)
{
	int fd = client_open(start());
	uint64_t ring = CALLER(ALLOC, .length = 3 * PAGE, .alignment = 64 * KIB, .name = "ring");
	uint8_t bytes[2000];

	CHECK_EQ(ring % (64 * KIB), 0);
	CALLER(READ, .bytes = PTR(bytes), .length = sizeof(bytes));
	CHECK_FILLED(bytes, sizeof(bytes), 0);
	fill_pattern(bytes, sizeof(bytes), 1);
	CALLER(WRITE, .bytes = PTR(bytes), .offset = PAGE - 7, .length = sizeof(bytes));
	device_reads(fd, ring + PAGE - 7, sizeof(bytes), 1);
	device_writes(fd, ring + 2 * PAGE, sizeof(bytes), 2);
	CALLER(READ, .bytes = PTR(bytes), .offset = 2 * PAGE, .length = sizeof(bytes));
	check_pattern(bytes, sizeof(bytes), 2);

	CHECK_ERR(TRY_CALLER(READ, .bytes = PTR(bytes), .offset = 3 * PAGE, .length = 1), ERANGE);
	CHECK_ERR(TRY_CALLER(READ, .bytes = PTR(bytes), .offset = UINT64_MAX, .length = 2), ERANGE);
	CHECK_ERR(TRY_CALLER(ALLOC, .length = 0), EINVAL);
	CHECK_ERR(TRY_CALLER(ALLOC, .length = PAGE, .alignment = 3), EINVAL);
	CHECK_ERR(TRY_CALLER(ALLOC, .length = 2 * MIB), ENOSPC);
	CHECK_EQ(REGION_BYTES(fd, LIVE), 3 * PAGE);
	CALLER(PUT);
	EVENTUALLY(REGION_BYTES(fd, LIVE) == 0);
}

TEST(caller_gives_its_block_back_to_the_very_next_request)
{
	struct client client = client_start(start());

	for (int round = 0; round < 20; round++) {
		CALLER(ALLOC, .length = MIB);
		CHECK_ERR(TRY_TAKE(client.stream, MIB), ENOSPC);
		CALLER(PUT);
		drop(TAKE(client.stream, MIB));
	}
}

TEST(caller_reference_keeps_the_memory_the_region_and_the_module)
{
	const char *node = start();
	struct client client = client_start(node);
	struct dmp_block block = TAKE(client.stream, PAGE);
	uint8_t bytes[2000];

	fill_pattern(block.cpu, sizeof(bytes), 1);
	CHECK_OK(dmp_sync(&block, 0, PAGE, DMP_TO_DEVICE));
	CHECK_EQ(CALLER(GET, .fd = client.fd, .handle = block.handle), block.dev);
	dmp_close(client.pool);
	CALLER(RESET);
	CALLER(REGION_PUT);

	client = client_start(node);
	CHECK(TRY_TAKE(client.stream, MIB) < 0);
	dmp_close(client.pool);
	CHECK_ERR(try_destroy(NAME), EBUSY);
	CHECK_ERR(module_unload(), EWOULDBLOCK);
	CALLER(READ, .bytes = PTR(bytes), .length = sizeof(bytes));
	check_pattern(bytes, sizeof(bytes), 1);
	CALLER(PUT);
	destroy(NAME);
}

TEST(caller_reference_keeps_a_block_from_changing)
{
	struct client client = client_start(start());
	struct dmp_block plain = TAKE(client.stream, 2 * PAGE), grown, arena;
	struct dmp_view item;

	CALLER(GET, .fd = client.fd, .handle = plain.handle);
	CHECK_ERR(dmp_resize(&plain, PAGE, 0, 0), EBUSY);

	CHECK_OK(dmp_alloc_expandable(client.stream, PAGE, MIB, 0, NULL, &grown));
	CALLER(GET, .fd = client.fd, .handle = grown.handle);
	CHECK_ERR(dmp_resize(&grown, 0, 0, 0), EBUSY);
	/* The reference to this one has been dropped. */
	CHECK_OK(dmp_resize(&plain, PAGE, 0, 0));

	CHECK_OK(dmp_alloc_arena(client.stream, PAGE, 0, NULL, &arena));
	CHECK_OK(dmp_arena_take(&arena, 512, 0, &item));
	CHECK_EQ(CALLER(GET, .fd = client.fd, .handle = arena.handle), item.dev);
	CHECK_ERR(dmp_arena_release(&arena), EBUSY);
	CALLER(PUT);
	CHECK_OK(dmp_arena_release(&arena));
}

TEST(caller_reset_releases_held_memory)
{
	const char *node = start();
	struct client client = client_start(node);
	int fd = observer_open(node);

	CHECK_OK(dmp_hold(client.pool, true));
	drop_pending(client.stream, TAKE(client.stream, MIB));
	CHECK_EQ(CALLER(RESET), 0);
	dmp_close(client.pool);
	EVENTUALLY(REGION_BYTES(fd, HELD) == MIB);
	CHECK_EQ(CALLER(RESET), MIB);
	check_region_whole(node);
}
