// SPDX-License-Identifier: GPL-2.0
/* The kinds of block that are made of extents: expandable and scattered. */
#include "support/rig.h"

#define EXPANDABLE	DEVMEMPOOL_KIND_EXPANDABLE
#define SCATTER		DEVMEMPOOL_ALLOC_SCATTER
#define PIECES		64

/* Half of it is idle, in no span of more than 1 MiB. */
static struct rig *chequered_region(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_DEVICE, PIECES * SZ_1M);
	u64 handles[PIECES];
	unsigned int i;

	for (i = 0; i < PIECES; i++) {
		struct devmempool_block block = ALLOC(rig, .length = SZ_1M);

		handles[block.offset / SZ_1M] = block.handle;
	}
	for (i = 0; i < PIECES; i += 2)
		CHECK_EQ(dmp_block_free(rig->client, handles[i], NULL), 0);
	return rig;
}

static void scattered_serves_what_plain_cannot(struct kunit *test)
{
	struct rig *rig = chequered_region(test);
	struct devmempool_extent *extents;
	struct devmempool_block block;
	unsigned int i;

	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_16M), -ENOBUFS);
	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_16M, .flags = SCATTER, .max_extents = 15), -ENOBUFS);
	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_32M + 1, .flags = SCATTER), -ENOSPC);
	block = ALLOC(rig, .length = SZ_16M, .flags = SCATTER);
	CHECK_EQ(block.kind, DEVMEMPOOL_KIND_SCATTERED);
	CHECK_EQ(block.extents, 16);
	extents = rig_extents(rig, &block);
	for (i = 0; i < block.extents; i++) {
		CHECK_EQ(extents[i].length, SZ_1M);
		CHECK_EQ(extents[i].offset % SZ_2M, 0);
	}
	CHECK_EQ(rig_resize(rig, &block, SZ_1M, 0), -EINVAL);
}

static void scattered_is_contiguous_when_it_can_be(struct kunit *test)
{
	struct rig *rig = chequered_region(test);

	CHECK_EQ(ALLOC(rig, .length = SZ_1M, .flags = SCATTER).kind, DEVMEMPOOL_KIND_PLAIN);
}

static void scattered_is_freed_in_stream_order(struct kunit *test)
{
	struct rig *rig = chequered_region(test);
	struct devmempool_block block = ALLOC(rig, .length = SZ_32M, .flags = SCATTER);
	struct rig other = *rig;
	u64 point = rig_submit(rig);

	other.stream = rig_stream(rig, rig->client);
	rig_free(rig, &block);
	CHECK_EQ(TRY_ALLOC(&other, .length = 1), -EAGAIN);
	rig_complete(rig, point);
	ALLOC(&other, .length = SZ_32M, .flags = SCATTER);
}

static void too_small_a_buffer_gets_the_count(struct kunit *test)
{
	struct rig *rig = chequered_region(test);
	struct devmempool_query query = { .capacity = 2 };
	struct devmempool_extent *extents;

	query.handle = ALLOC(rig, .length = 3 * SZ_1M, .flags = SCATTER).handle;
	CHECK_EQ(dmp_block_query(rig->client, &query, &extents), -EMSGSIZE);
	CHECK_EQ(query.out_block.extents, 3);
}

static void expandable_keeps_its_extents_and_contents(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	struct devmempool_block block = ALLOC(rig, .kind = EXPANDABLE, .reserve = SZ_1M);
	u64 pages[100], offset = block.offset, at;
	struct devmempool_extent *extent;
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(pages); i++) {
		CHECK_EQ(rig_resize(rig, &block, (i + 1) * PAGE_SIZE, 0), 0);
		CHECK_EQ(block.offset, offset);
		extent = rig_extents(rig, &block) + block.extents - 1;
		pages[i] = extent->address + extent->length - PAGE_SIZE;
		rig_fill(rig, pages[i], PAGE_SIZE, i + 1);
		if (i % 3 == 0)
			ALLOC(rig, .length = PAGE_SIZE);
	}
	for (i = 0, extent = rig_extents(rig, &block); i < ARRAY_SIZE(pages); extent++) {
		for (at = 0; at < extent->length; at += PAGE_SIZE, i++) {
			CHECK_EQ(extent->address + at, pages[i]);
			CHECK(rig_is_filled(rig, pages[i], PAGE_SIZE, i + 1));
		}
	}
}

static void expandable_grows_by_its_granule_within_its_bounds(struct kunit *test)
{
	struct rig *rig = chequered_region(test);
	struct devmempool_block block;

	block = ALLOC(rig, .kind = EXPANDABLE, .length = 1, .reserve = SZ_8M, .granule = SZ_1M,
		      .max_extents = 3);
	CHECK_EQ(block.length, SZ_1M);
	CHECK_EQ(rig_resize(rig, &block, SZ_8M + 1, 0), -ERANGE);
	CHECK_EQ(rig_resize(rig, &block, SZ_4M, 0), -ENOBUFS);
	CHECK_EQ(rig_resize(rig, &block, SZ_2M + 1, 0), 0);
	CHECK_EQ(block.length, 3 * SZ_1M);
	CHECK_EQ(block.extents, 3);
	CHECK_EQ(rig_resize(rig, &block, SZ_4M, 0), -ENOBUFS);
	CHECK_EQ(TRY_ALLOC(rig, .kind = EXPANDABLE, .length = 1), -EINVAL);
	CHECK_EQ(TRY_ALLOC(rig, .kind = EXPANDABLE, .reserve = SZ_1M, .granule = 512), -EINVAL);
	CHECK_EQ(TRY_ALLOC(rig, .kind = EXPANDABLE, .length = 2, .reserve = 1), -ERANGE);
}

static void expandable_shrinks_like_a_free(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	struct devmempool_block block;
	u64 point = rig_submit(rig);

	block = ALLOC(rig, .kind = EXPANDABLE, .length = SZ_1M, .reserve = SZ_1M);
	CHECK_EQ(rig_resize(rig, &block, PAGE_SIZE, 0), 0);
	CHECK_EQ(rig_bytes(rig, DEVMEMPOOL_STATE_PENDING), SZ_1M - PAGE_SIZE);
	CHECK_EQ(rig_resize(rig, &block, SZ_1M, 0), -EAGAIN);
	rig_complete(rig, point);
	CHECK_EQ(rig_resize(rig, &block, SZ_1M, 0), 0);
	CHECK_EQ(block.extents, 1);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(scattered_serves_what_plain_cannot),
	KUNIT_CASE(scattered_is_contiguous_when_it_can_be),
	KUNIT_CASE(scattered_is_freed_in_stream_order),
	KUNIT_CASE(too_small_a_buffer_gets_the_count),
	KUNIT_CASE(expandable_keeps_its_extents_and_contents),
	KUNIT_CASE(expandable_grows_by_its_granule_within_its_bounds),
	KUNIT_CASE(expandable_shrinks_like_a_free),
	{}
};

static struct kunit_suite suite = { .name = "dmp_extents", .test_cases = cases };

kunit_test_suite(suite);
