// SPDX-License-Identifier: GPL-2.0
/* Translating addresses in memory of several segments, which a fresh guest seldom gives; and tracts. */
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

static struct dmp_memory growing;
static unsigned int nr_puts;

static void add_tract(u64 address, u64 len)
{
	struct dmp_tract *tract = dmp_tract_new();

	if (!tract)
		return;
	tract->addresses.start = address;
	tract->addresses.len = len;
	tract->phys = address;
	dmp_tract_publish(&growing, tract, 0);
}

/* The host gives the first pages that it gets back straight to a request that is growing. */
static void put_and_grow(u64 phys, u64 len)
{
	if (!nr_puts++)
		add_tract(phys, len);
}

static void a_return_spares_the_tract_that_has_come_at_its_addresses(struct kunit *test)
{
	static const struct dmp_backing backing = { .put = put_and_grow };
	const struct dmp_range range = { SZ_1M, SZ_1M + PAGE_SIZE };

	growing = (struct dmp_memory){ .backing = &backing, .divisible = true };
	nr_puts = 0;
	spin_lock_init(&growing.tracts.lock);
	dmp_spanset_init(&growing.tracts.by_address, NULL);
	dmp_spanset_init(&growing.tracts.by_offset, NULL);
	add_tract(range.start, PAGE_SIZE);
	CHECK_EQ(dmp_memory_return(&growing, range), 0);
	CHECK_EQ(nr_puts, 1);
	CHECK(dmp_memory_may_return(&growing, range));
	CHECK_EQ(dmp_memory_return(&growing, range), 0);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(a_return_spares_the_tract_that_has_come_at_its_addresses),
	KUNIT_CASE(both_ends_of_every_chunk_translate),
	{}
};

static struct kunit_suite suite = { .name = "dmp_memory", .test_cases = cases };

kunit_test_suite(suite);
