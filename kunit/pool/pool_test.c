// SPDX-License-Identifier: GPL-2.0
/* The pool alone: merging, searching, recycling and each setting. The twin checks the figures. */
#include <linux/sizes.h>

#include "twin.h"

#define UNIT	512ULL
#define BASE	(5ULL << 40)

static struct twin *pool_of(struct kunit *test, u64 len)
{
	struct twin *twin = twin_create(test, UNIT);

	twin_grow(twin, BASE, len);
	return twin;
}

#define ROW_BLOCKS	6
#define ROW_ORDERS	720

/**
 * struct row - blocks that fill a pool
 * @name: what is special about it
 * @base: the first address
 * @lens: the blocks' lengths
 * @gaps: bit n is set if a segment ends after block n
 */
struct row {
	const char *name;
	u64 base;
	u64 lens[ROW_BLOCKS];
	unsigned int gaps;
};

static const struct row rows[] = {
	{ "equal, from address 0", 0, { 512, 512, 512, 512, 512, 512 } },
	{ "around the layers' bounds", BASE, { 64, 448, 256, 768, 1472, 64 } },
	{ "three segments", BASE, { 512, 1024, 512, 4096, 512, 512 }, BIT(1) | BIT(4) },
	{ "across 4 GiB", SZ_4G - 1024, { 512, 512, SZ_4G, 512, SZ_4G - 512, SZ_1T } },
	{ "up to the last address", DMP_ADDRESS_END - 3 * SZ_1T,
	  { SZ_1T, SZ_1T - 1024, 512, 512, SZ_1T - 512, 512 } },
};

KUNIT_ARRAY_PARAM_DESC(row, rows, name);

static void every_free_order(struct kunit *test)
{
	const struct row *row = test->param_value;
	struct twin *twin = twin_create(test, 64);
	u64 starts[ROW_BLOCKS], left[ROW_BLOCKS], next = row->base;
	unsigned int order, digits, i;

	for (i = 0; i < ROW_BLOCKS; i++) {
		starts[i] = next;
		twin_grow(twin, next, row->lens[i]);
		next += row->lens[i] + (row->gaps & BIT(i) ? 64 : 0);
	}
	for (order = 0; order < ROW_ORDERS; order++) {
		for (i = 0; i < ROW_BLOCKS; i++) {
			CHECK(twin_take(twin, starts[i], row->lens[i]));
			left[i] = starts[i];
		}
		CHECK_EQ(dmp_pool_idle(&twin->pool), 0);
		/* Read in the factorial base, each number names another permutation. */
		for (digits = order, i = ROW_BLOCKS; i; digits /= i--) {
			twin_free(twin, left[digits % i]);
			left[digits % i] = left[i - 1];
		}
		CHECK_EQ(twin->pool.idle.count.spans, 1 + hweight32(row->gaps));
	}
}

static void layers_cover_every_length(struct kunit *test)
{
	unsigned int i;

	CHECK_EQ(dmp_layer_min_len(0), 1);
	for (i = 1; i < DMP_LAYERS; i++) {
		u64 len = dmp_layer_min_len(i);

		CHECK_EQ(twin_layer_of(len), i);
		CHECK_EQ(dmp_layer_of(len), i);
		CHECK_EQ(dmp_layer_of(len - 1), i - 1);
	}
	CHECK_EQ(dmp_layer_of(DMP_ADDRESS_END), DMP_LAYERS - 1);
}

static void pieces_merge_when_they_touch(struct kunit *test)
{
	struct twin *twin = pool_of(test, SZ_4K);

	twin_grow(twin, BASE + SZ_8K, SZ_4K);
	CHECK(!twin_find(twin, SZ_4K + UNIT, UNIT));
	twin_grow(twin, BASE + SZ_4K, SZ_4K);
	CHECK_EQ(dmp_spanset_largest(&twin->pool.idle), 3 * SZ_4K);
}

static void recycles_from_the_middle_of_a_piece_in_use(struct kunit *test)
{
	struct twin *twin = pool_of(test, SZ_64K);

	CHECK(twin_take(twin, BASE, UNIT));
	CHECK(twin_take(twin, BASE + SZ_64K - UNIT, UNIT));
	CHECK(twin_recycle(twin, BASE + SZ_4K, SZ_32K));
	twin_free(twin, BASE);
	twin_free(twin, BASE + SZ_64K - UNIT);
	CHECK_EQ(twin->pool.idle.count.spans, 2);
	CHECK_EQ(twin->pool.held.now, SZ_32K);
	CHECK_EQ(twin->pool.held.peak, SZ_64K);
}

static void finds_the_best_fit(struct kunit *test)
{
	static const u64 holes[] = { 9 * UNIT, 11 * UNIT, 2 * UNIT, 9 * UNIT, SZ_1M };
	struct twin *twin = twin_create(test, UNIT);
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(holes); i++)
		twin_grow(twin, i * SZ_1T, holes[i]);
	CHECK_EQ(twin_find(twin, UNIT, UNIT)->start, 2 * SZ_1T);
	CHECK_EQ(twin_find(twin, 9 * UNIT, UNIT)->start, 0);
	CHECK_EQ(twin_find(twin, 10 * UNIT, UNIT)->start, SZ_1T);
	CHECK_EQ(twin_find(twin, 12 * UNIT, UNIT)->start, 4 * SZ_1T);
	CHECK(!twin_find(twin, SZ_1M + UNIT, UNIT));
}

static void finds_an_aligned_span_among_many_that_are_not(struct kunit *test)
{
	struct twin *twin = twin_create(test, UNIT);
	unsigned int i;

	for (i = 0; i < 100; i++)
		twin_grow(twin, i * SZ_1M + UNIT, SZ_4K);
	CHECK(!twin_find(twin, SZ_4K, SZ_4K));
	twin_grow(twin, SZ_2G + UNIT, SZ_8K);
	CHECK_EQ(twin_find(twin, SZ_4K, SZ_4K)->start, SZ_2G + UNIT);
	CHECK(!twin_find(twin, UNIT, DMP_ADDRESS_END));
	CHECK(!twin_find(twin, U64_MAX, UNIT));
}

static void overlapping_ranges_become_one(struct kunit *test)
{
	struct dmp_spanset set;

	dmp_spanset_init(&set, NULL);
	CHECK_EQ(dmp_spanset_add_range(&set, 5, 5), 0);
	CHECK_EQ(set.count.spans, 0);
	CHECK_EQ(dmp_spanset_add_range(&set, 10, 20), 0);
	CHECK_EQ(dmp_spanset_add_range(&set, 30, 40), 0);
	CHECK_EQ(dmp_spanset_add_range(&set, 50, 60), 0);
	CHECK_EQ(dmp_spanset_add_range(&set, 12, 18), 0);
	CHECK_EQ(set.count.bytes, 30);
	CHECK_EQ(dmp_spanset_add_range(&set, 15, 50), 0);
	CHECK_EQ(set.count.spans, 1);
	CHECK_EQ(set.count.bytes, 50);
	dmp_spanset_clear(&set);
}

static void no_memory_for_a_node_changes_nothing(struct kunit *test)
{
	struct twin *twin = pool_of(test, SZ_64K);

	fail_allocation(1);
	CHECK(!twin_take(twin, BASE + SZ_4K, SZ_4K));
	fail_allocation(1);
	CHECK(!twin_recycle(twin, BASE + SZ_4K, SZ_4K));
	fail_allocation(1);
	CHECK(twin_take(twin, BASE, SZ_64K));
	CHECK(!twin_split(twin, BASE, SZ_4K));
	twin_free(twin, BASE);
	fail_allocation(1);
	CHECK(twin_recycle(twin, BASE, SZ_64K));
	CHECK(!allocation_failed());
}

/* Frees a span, and says whether the settings send it to the parent. */
static bool rejects_on_free(struct twin *twin, u64 start)
{
	u64 len = twin_piece_at(twin, start)->len;

	return dmp_pool_rejects(&twin->pool, twin_free(twin, start), len);
}

static void default_settings_bound_nothing(struct kunit *test)
{
	struct twin *twin = pool_of(test, SZ_1T);

	CHECK_EQ(twin->pool.settings.unit, UNIT);
	CHECK(dmp_pool_may_grow(&twin->pool, DMP_ADDRESS_END));
	CHECK(twin_take(twin, BASE, SZ_1T));
	CHECK(!rejects_on_free(twin, BASE));
	CHECK_EQ(dmp_pool_surplus(&twin->pool, twin->pool.settings.keep_idle), 0);
}

static void limit_bounds_what_is_held(struct kunit *test)
{
	struct dmp_pool *pool = &pool_of(test, SZ_4G)->pool;

	pool->settings.limit = SZ_8G;
	CHECK(dmp_pool_may_grow(pool, SZ_4G));
	CHECK(!dmp_pool_may_grow(pool, SZ_4G + 1));
	CHECK(!dmp_pool_may_grow(pool, U64_MAX));
	pool->settings.limit = SZ_1G;
	CHECK(!dmp_pool_may_grow(pool, UNIT));
}

static void keep_idle_counts_idle_bytes_only(struct kunit *test)
{
	struct twin *twin = pool_of(test, SZ_64K);

	CHECK(twin_take(twin, BASE, SZ_32K));
	CHECK_EQ(dmp_pool_surplus(&twin->pool, 0), SZ_32K);
	CHECK_EQ(dmp_pool_surplus(&twin->pool, SZ_32K - UNIT), UNIT);
	CHECK_EQ(dmp_pool_surplus(&twin->pool, SZ_32K + UNIT), 0);
}

static void layer_spans_counts_each_layer_apart(struct kunit *test)
{
	static const u64 lens[] = { UNIT, UNIT, SZ_4K, SZ_4K, UNIT };
	struct twin *twin = twin_create(test, UNIT);
	unsigned int i;

	twin->pool.settings.layer_spans = 2;
	for (i = 0; i < ARRAY_SIZE(lens); i++) {
		twin_adopt(twin, i * SZ_1M, lens[i]);
		CHECK_EQ(rejects_on_free(twin, i * SZ_1M), i == 4);
	}
}

static void direct_from_goes_by_the_length_before_merging(struct kunit *test)
{
	struct twin *twin = pool_of(test, SZ_1M);

	twin->pool.settings.direct_from = SZ_8K;
	CHECK(twin_take(twin, BASE, SZ_8K - UNIT));
	CHECK(!rejects_on_free(twin, BASE));
	CHECK(twin_take(twin, BASE, SZ_8K));
	CHECK(rejects_on_free(twin, BASE));
}

static void fixed_overrides_the_other_settings(struct kunit *test)
{
	struct twin *twin = pool_of(test, SZ_1M);

	twin->pool.settings.fixed = true;
	twin->pool.settings.direct_from = 0;
	twin->pool.settings.layer_spans = 0;
	CHECK(!dmp_pool_may_grow(&twin->pool, UNIT));
	CHECK(twin_take(twin, BASE, SZ_8K));
	CHECK(!rejects_on_free(twin, BASE));
	CHECK_EQ(dmp_pool_surplus(&twin->pool, 0), 0);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(every_free_order, row_gen_params),
	KUNIT_CASE(layers_cover_every_length),
	KUNIT_CASE(pieces_merge_when_they_touch),
	KUNIT_CASE(recycles_from_the_middle_of_a_piece_in_use),
	KUNIT_CASE(finds_the_best_fit),
	KUNIT_CASE(finds_an_aligned_span_among_many_that_are_not),
	KUNIT_CASE(overlapping_ranges_become_one),
	KUNIT_CASE(no_memory_for_a_node_changes_nothing),
	KUNIT_CASE(default_settings_bound_nothing),
	KUNIT_CASE(limit_bounds_what_is_held),
	KUNIT_CASE(keep_idle_counts_idle_bytes_only),
	KUNIT_CASE(layer_spans_counts_each_layer_apart),
	KUNIT_CASE(direct_from_goes_by_the_length_before_merging),
	KUNIT_CASE(fixed_overrides_the_other_settings),
	{}
};

static struct kunit_suite suite = { .name = "dmp_pool", .test_cases = cases };

kunit_test_suite(suite);
