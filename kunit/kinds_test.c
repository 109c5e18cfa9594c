// SPDX-License-Identifier: GPL-2.0
/* The contiguous kinds of block, arenas, sessions and fixed pools. */
#include "support/rig.h"

#define PENDING		DEVMEMPOOL_STATE_PENDING
#define LIVE		DEVMEMPOOL_STATE_LIVE
#define WINDOWED	DEVMEMPOOL_KIND_WINDOWED
#define ARENA		DEVMEMPOOL_KIND_ARENA

static int set_up(struct kunit *test)
{
	test->priv = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	return 0;
}

static void plain_is_rounded_aligned_and_zeroed(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block block = ALLOC(rig, .length = SZ_1M);

	rig_fill(rig, block.address, block.length, 0xaa);
	rig_free(rig, &block);
	CHECK_EQ(ALLOC(rig, .length = 1).length, 512);
	block = ALLOC(rig, .length = 513, .alignment = SZ_64K, .flags = DEVMEMPOOL_ALLOC_ZERO);
	CHECK_EQ(block.length, 1024);
	CHECK(IS_ALIGNED(block.address, SZ_64K));
	CHECK(rig_is_filled(rig, block.address, block.length, 0));
	CHECK_EQ(TRY_ALLOC(rig, .length = 0), -EINVAL);
	CHECK_EQ(TRY_ALLOC(rig, .length = U64_MAX), -EOVERFLOW);
	CHECK_EQ(TRY_ALLOC(rig, .length = 1, .alignment = 768), -EINVAL);
}

static void plain_is_reused_early_only_by_its_device(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block block = ALLOC(rig, .length = SZ_1M);
	u32 device_only = DEVMEMPOOL_ALLOC_DEVICE_ONLY;
	u64 own = rig->stream, point = rig_submit(rig), zero = 0;

	rig_free(rig, &block);
	CHECK_EQ(TRY_ALLOC(rig, .length = 1), -EAGAIN);
	CHECK_EQ(TRY_ALLOC(rig, .length = 1, .flags = device_only | DEVMEMPOOL_ALLOC_ZERO),
		 -EAGAIN);
	rig->stream = rig_stream(rig, rig->client);
	CHECK_EQ(TRY_ALLOC(rig, .length = 1, .flags = device_only), -EAGAIN);
	rig->stream = own;

	/* The new block inherits the stamp, whatever it is freed with. */
	block = ALLOC(rig, .length = SZ_1M, .flags = device_only);
	CHECK_EQ(dmp_block_free(rig->client, block.handle, &zero), 0);
	CHECK_EQ(TRY_ALLOC(rig, .length = 1), -EAGAIN);
	rig_complete(rig, point);
	ALLOC(rig, .length = SZ_1M);
}

static void plain_resizes_in_place(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block block = ALLOC(rig, .length = SZ_1M);
	u64 address = block.address, point = rig_submit(rig);

	CHECK_EQ(rig_resize(rig, &block, SZ_4K, 0), 0);
	CHECK_EQ(rig_bytes(rig, PENDING), SZ_1M - SZ_4K);
	CHECK_EQ(rig_resize(rig, &block, SZ_8K, 0), -ENOBUFS);
	rig_complete(rig, point);
	CHECK_EQ(rig_resize(rig, &block, SZ_8K, 0), 0);
	CHECK_EQ(block.address, address);
	CHECK_EQ(block.length, SZ_8K);
}

static void windowed_has_aligned_slots_and_is_freed_as_one(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block block;
	struct devmempool_query query = {};

	block = ALLOC(rig, .kind = WINDOWED, .length = 5000, .slots = 3, .alignment = SZ_2K);
	CHECK_EQ(block.length, 3 * 6144);
	CHECK(IS_ALIGNED(block.address, SZ_2K));
	query.handle = block.handle;
	CHECK_EQ(dmp_block_query(rig->client, &query, NULL), 0);
	CHECK_EQ(query.out_slots, 3);
	CHECK_EQ(query.out_requested, 15000);
	CHECK_EQ(rig_resize(rig, &block, SZ_64K, 0), -EINVAL);
	rig_submit(rig);
	rig_free(rig, &block);
	CHECK_EQ(rig_bytes(rig, PENDING), block.length);
}

static void windowed_refuses_bad_slots(struct kunit *test)
{
	struct rig *rig = test->priv;

	CHECK_EQ(TRY_ALLOC(rig, .kind = WINDOWED, .length = 512), -EINVAL);
	CHECK_EQ(TRY_ALLOC(rig, .length = 512, .slots = 2), -EINVAL);
	CHECK_EQ(TRY_ALLOC(rig, .kind = WINDOWED, .length = BIT_ULL(62), .slots = 4), -EOVERFLOW);
	CHECK_EQ(rig_bytes(rig, DEVMEMPOOL_STATE_IDLE), SZ_1M);
}

static void arena_grows_by_backing_blocks(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block arena = ALLOC(rig, .kind = ARENA, .max_extents = 2);
	struct devmempool_extent *extents;

	CHECK_EQ(arena.extents, 0);
	CHECK_EQ(rig_resize(rig, &arena, SZ_4K, 0), 0);
	CHECK_EQ(rig_resize(rig, &arena, SZ_4K + SZ_16K, 0), 0);
	CHECK_EQ(arena.extents, 2);
	extents = rig_extents(rig, &arena);
	CHECK_EQ(extents[0].length, SZ_4K);
	CHECK_EQ(extents[1].length, SZ_16K);
	CHECK_EQ(arena.address, extents[1].address);
	CHECK_EQ(rig_resize(rig, &arena, SZ_32K, 0), -EMFILE);
	CHECK_EQ(rig_resize(rig, &arena, SZ_4K, 0), -EINVAL);
}

static void arena_is_released_in_order_and_zeroed_again(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block arena = ALLOC(rig, .kind = ARENA, .length = SZ_1M);
	u64 address = arena.address, point = rig_submit(rig);

	rig_fill(rig, address, SZ_1M, 0xaa);
	CHECK_EQ(rig_resize(rig, &arena, 0, 0), 0);
	CHECK_EQ(rig_resize(rig, &arena, SZ_4K, DEVMEMPOOL_ALLOC_DEVICE_ONLY), -EAGAIN);
	CHECK(rig_is_filled(rig, address, SZ_1M, 0xaa));
	rig_complete(rig, point);
	CHECK_EQ(rig_resize(rig, &arena, SZ_1M, 0), 0);
	CHECK(rig_is_filled(rig, address, SZ_1M, 0));
}

/* Returns how many blocks it had, or an errno. */
static s64 free_session(struct dmp_client *client, u64 session, u32 flags)
{
	struct devmempool_session_free args = { .flags = flags, .session = session };
	int err = dmp_client_free_session(client, &args);

	return err ?: (s64)args.out_blocks;
}

static void session_frees_its_own_blocks_only(struct kunit *test)
{
	struct rig *rig = test->priv;

	ALLOC(rig, .length = SZ_4K, .session = U64_MAX);
	ALLOC(rig, .length = SZ_8K, .session = 7);
	ALLOC(rig, .length = SZ_16K);
	rig->stream = rig_stream(rig, rig->client);
	ALLOC(rig, .length = SZ_32K, .session = 7, .kind = ARENA);

	CHECK_EQ(free_session(rig_open(rig, 0), 7, 0), -ENOENT);
	CHECK_EQ(free_session(rig->client, 6, 0), -ENOENT);
	CHECK_EQ(free_session(rig->client, 7, 0), 2);
	CHECK_EQ(rig_bytes(rig, LIVE), SZ_4K + SZ_16K);
	CHECK_EQ(free_session(rig->client, 7, 0), -ENOENT);
	CHECK_EQ(free_session(rig->client, 0, DEVMEMPOOL_SESSION_ALL), 1);
	CHECK_EQ(rig_bytes(rig, LIVE), SZ_16K);
}

static void session_respects_work_references_and_exports(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block block;

	ALLOC(rig, .length = SZ_4K, .session = 1);
	CHECK_EQ(dmp_block_ref(rig->client, ALLOC(rig, .length = SZ_8K, .session = 1).handle), 0);
	block = ALLOC(rig, .length = SZ_16K, .session = 1, .flags = DEVMEMPOOL_ALLOC_EXPORTABLE);
	rig_export(rig, rig->client, block.handle);
	rig_submit(rig);
	CHECK_EQ(free_session(rig->client, 1, 0), 3);
	CHECK_EQ(rig_bytes(rig, PENDING), SZ_4K);
	CHECK_EQ(rig_bytes(rig, LIVE), SZ_8K);
	CHECK_EQ(rig_bytes(rig, DEVMEMPOOL_STATE_EXPORTED), SZ_16K);
}

static int fix(struct rig *rig, u64 stream, u64 length)
{
	return dmp_stream_fix(rig->client,
			      &(struct devmempool_fix){ .stream = stream, .length = length });
}

static void check_fixed(struct rig *rig, u64 stream)
{
	struct kunit *test = rig->test;
	struct devmempool_block block;
	struct rig rival = *rig;

	block = ALLOC(rig, .length = 1);
	CHECK_EQ(fix(rig, stream, SZ_64K), -EBUSY);
	rig_free(rig, &block);
	CHECK_EQ(fix(rig, stream, SZ_64K - 1), 0);
	CHECK_EQ(fix(rig, stream, SZ_64K), -EBUSY);
	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_64K + 1), -EDQUOT);
	CHECK_EQ(dmp_stream_recycle(rig->client, &(struct devmempool_recycle){}), 0);

	rival.client = rig_open(rig, 0);
	rival.stream = DEVMEMPOOL_CLIENT_STREAM;
	while (!TRY_ALLOC(&rival, .length = SZ_16K))
		;
	CHECK_EQ(rig_bytes(rig, DEVMEMPOOL_STATE_FIXED), SZ_64K);
	CHECK_EQ(rig_bytes(rig, LIVE), SZ_1M - SZ_64K);
	ALLOC(rig, .length = SZ_64K);
}

static void fixed_stream_neither_grows_nor_loses_memory(struct kunit *test)
{
	struct rig *rig = test->priv;

	check_fixed(rig, rig->stream);
}

static void fixed_client_neither_grows_nor_loses_memory(struct kunit *test)
{
	check_fixed(test->priv, DEVMEMPOOL_CLIENT_STREAM);
}

static void promoted_block_outlives_its_stream(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_stream_destroy destroy = { .stream = rig->stream };
	struct devmempool_block block = ALLOC(rig, .length = SZ_4K);
	struct devmempool_query query = { .handle = block.handle };

	ALLOC(rig, .length = SZ_8K);
	CHECK_EQ(dmp_block_promote(rig->client, block.handle), 0);
	CHECK_EQ(dmp_client_remove_stream(rig->client, &destroy), 0);
	CHECK_EQ(destroy.out_blocks, 1);
	CHECK_EQ(dmp_block_query(rig->client, &query, NULL), 0);
	CHECK_EQ(query.out_stream, DEVMEMPOOL_CLIENT_STREAM);
	CHECK_EQ(query.out_block.address, block.address);
	CHECK_EQ(rig_bytes(rig, LIVE), SZ_4K);
}

/* The stream's sums were last published while it had that memory cached. */
static void promotion_leaves_the_sums_exact(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block block = ALLOC(rig, .length = SZ_4K);

	rig_free(rig, &block);
	CHECK_EQ(rig_bytes(rig, DEVMEMPOOL_STATE_CACHED), SZ_4K);
	CHECK_EQ(dmp_block_promote(rig->client, ALLOC(rig, .length = SZ_4K).handle), 0);
	dmp_client_end(rig->client);
	CHECK_EQ(rig_bytes(rig, DEVMEMPOOL_STATE_CACHED), 0);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(plain_is_rounded_aligned_and_zeroed),
	KUNIT_CASE(plain_is_reused_early_only_by_its_device),
	KUNIT_CASE(plain_resizes_in_place),
	KUNIT_CASE(windowed_has_aligned_slots_and_is_freed_as_one),
	KUNIT_CASE(windowed_refuses_bad_slots),
	KUNIT_CASE(arena_grows_by_backing_blocks),
	KUNIT_CASE(arena_is_released_in_order_and_zeroed_again),
	KUNIT_CASE(session_frees_its_own_blocks_only),
	KUNIT_CASE(session_respects_work_references_and_exports),
	KUNIT_CASE(fixed_stream_neither_grows_nor_loses_memory),
	KUNIT_CASE(fixed_client_neither_grows_nor_loses_memory),
	KUNIT_CASE(promoted_block_outlives_its_stream),
	KUNIT_CASE(promotion_leaves_the_sums_exact),
	{}
};

static struct kunit_suite suite = { .name = "dmp_kinds", .init = set_up, .test_cases = cases };

kunit_test_suite(suite);
