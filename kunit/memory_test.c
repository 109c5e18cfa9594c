// SPDX-License-Identifier: GPL-2.0
/* Translating addresses in memory of several segments, which a fresh guest seldom gives. */
#include <linux/sizes.h>

#include "memory/memory.h"

#include "support/check.h"

/* The second and third physical runs touch for the device, but not physically. */
static struct dmp_phys_run runs[] = {
	{ { .address = SZ_1M, .length = SZ_64K, .offset = 0 }, SZ_16M },
	{ { .address = SZ_4G, .length = SZ_64K, .offset = SZ_64K }, SZ_32M },
	{ { .address = SZ_4G + SZ_64K, .length = SZ_128K, .offset = SZ_128K }, SZ_64M },
	{ { .address = SZ_1T, .length = SZ_64K, .offset = SZ_256K }, SZ_8G },
};

static struct devmempool_extent segments[] = {
	{ .address = SZ_1M, .length = SZ_64K, .offset = 0 },
	{ .address = SZ_4G, .length = SZ_64K + SZ_128K, .offset = SZ_64K },
	{ .address = SZ_1T, .length = SZ_64K, .offset = SZ_256K },
};

static const struct dmp_memory memory = {
	.base = {
		.size = SZ_256K + SZ_64K,
		.runs = runs,
		.nr_runs = ARRAY_SIZE(runs),
		.segments = segments,
		.nr_segments = ARRAY_SIZE(segments),
	},
};

static void check_byte(struct kunit *test, const struct dmp_phys_run *run, u64 skip)
{
	u64 address = run->extent.address + skip, offset = run->extent.offset + skip;
	u64 len = U64_MAX;

	CHECK_EQ(dmp_memory_offset(&memory, address), offset);
	CHECK_EQ(dmp_memory_address(&memory, offset), address);
	CHECK_EQ(dmp_memory_phys(&memory, address, &len), run->phys + skip);
	CHECK_EQ(len, run->extent.length - skip);
}

static void both_ends_of_every_chunk_translate(struct kunit *test)
{
	size_t i;

	for (i = 0; i < ARRAY_SIZE(runs); i++) {
		check_byte(test, &runs[i], 0);
		check_byte(test, &runs[i], runs[i].extent.length - 1);
	}
}

static struct kunit_case cases[] = {
	KUNIT_CASE(both_ends_of_every_chunk_translate),
	{}
};

static struct kunit_suite suite = { .name = "dmp_memory", .test_cases = cases };

kunit_test_suite(suite);
