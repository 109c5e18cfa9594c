// SPDX-License-Identifier: GPL-2.0
/* The planner's search is exact: it finds a place that the quick search gives up on. */
#include "support/rig.h"

#define GROUPS		64
#define GROUP_PAGES	16
#define GROUP_SIZE	(GROUP_PAGES * PAGE_SIZE)
#define LUCKY		37

/*
 * Each group of pages has a hole. Only that of group LUCKY, of three pages, includes the
 * group's aligned start. The others have two or four, so neither end of the order by size is near.
 */
static bool is_hole(unsigned int group, unsigned int page)
{
	if (group == LUCKY)
		return page < 3;
	return page >= 1 && page < (group % 2 ? 3 : 5);
}

static struct rig *riddled_region(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_DEVICE, GROUPS * GROUP_SIZE);
	u64 *handles = kunit_kcalloc(test, GROUPS * GROUP_PAGES, sizeof(*handles), GFP_KERNEL);
	unsigned int i;

	KUNIT_ASSERT_NOT_NULL(test, handles);
	for (i = 0; i < GROUPS * GROUP_PAGES; i++) {
		struct devmempool_block block = ALLOC(rig, .length = PAGE_SIZE);

		CHECK_EQ(block.address % GROUP_SIZE, block.offset % GROUP_SIZE);
		handles[block.offset >> PAGE_SHIFT] = block.handle;
	}
	for (i = 0; i < GROUPS * GROUP_PAGES; i++)
		if (is_hole(i / GROUP_PAGES, i % GROUP_PAGES))
			CHECK_EQ(dmp_block_free(rig->client, handles[i], NULL), 0);
	return rig;
}

static void the_only_aligned_place_is_found(struct kunit *test)
{
	struct rig *rig = riddled_region(test);

	CHECK_EQ(TRY_ALLOC(rig, .length = 3 * PAGE_SIZE + 1, .alignment = GROUP_SIZE), -ENOBUFS);
	CHECK_EQ(ALLOC(rig, .length = 2 * PAGE_SIZE, .alignment = GROUP_SIZE).offset,
		 LUCKY * GROUP_SIZE);
	CHECK_EQ(TRY_ALLOC(rig, .length = 2 * PAGE_SIZE, .alignment = GROUP_SIZE), -ENOBUFS);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(the_only_aligned_place_is_found),
	{}
};

static struct kunit_suite suite = { .name = "dmp_plan", .test_cases = cases };

kunit_test_suite(suite);
