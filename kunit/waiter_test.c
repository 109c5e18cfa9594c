// SPDX-License-Identifier: GPL-2.0
/* What wakes a waiter, and what its capture keeps from others. The waiters here never run. */
#include "support/rig.h"

#define SIZE	SZ_1M

static int set_up(struct kunit *test)
{
	test->priv = rig_create(test, DEVMEMPOOL_BACKING_DEVICE, SIZE);
	return 0;
}

static void leave(void *data)
{
	struct dmp_waiter *waiter = data;

	dmp_waiter_leave(&container_of(waiter->need.fit.hints, struct dmp_l1, hints)->region->waiters,
			 waiter);
}

/* Queues another client's wait for @len bytes, which has captured @captured from the start. */
static struct dmp_waiter *add_waiter(struct kunit *test, u64 len, u64 captured)
{
	struct dmp_waiter *waiter = kunit_kzalloc(test, sizeof(*waiter), GFP_KERNEL);
	struct rig *rig = test->priv;
	u64 start = rig->region->memory.base.segments->address;

	CHECK(waiter);
	waiter->payer = &rig_open(rig, 0)->l1.payer;
	dmp_waiter_update(&rig->region->waiters, waiter, &(struct dmp_need){
		.scope = &rig->region->accounts.root,
		.total = len,
		.min_bytes = len,
		.min_span = len,
		.fit = { len, PAGE_SIZE, &rig->client->l1.hints },
	}, &(struct dmp_capture){ { start, start + captured }, captured ? waiter : NULL }, false);
	CHECK_EQ(kunit_add_action_or_reset(test, leave, waiter), 0);
	dmp_arm(rig->client->root, waiter->need.scope);
	return waiter;
}

static void only_a_free_that_is_enough_wakes_a_waiter(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block large = ALLOC(rig, .length = SIZE - SZ_4K);
	struct devmempool_block small = ALLOC(rig, .length = SZ_4K);
	struct dmp_waiter *waiter = add_waiter(test, SIZE / 2, 0);

	rig_free(rig, &small);
	CHECK(!waiter->woken && waiter->poked);
	dmp_arm(rig->client->root, waiter->need.scope);
	rig_free(rig, &large);
	CHECK(waiter->woken);
}

static void what_wakes_a_waiter_is_kept_for_it(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block all = ALLOC(rig, .length = SIZE);
	struct dmp_waiter *waiter = add_waiter(test, SIZE / 2, 0);

	rig_free(rig, &all);
	ALLOC(rig, .length = SIZE / 2);
	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_4K), -EAGAIN);
	kunit_release_action(test, leave, waiter);
	ALLOC(rig, .length = SIZE / 2);
}

/* It may have looked while the batch had the block. */
static void an_undone_attempt_wakes_a_waiter(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct dmp_alloc_ctx request = {
		.args = { .stream = rig->stream, .length = SIZE / 2 - SZ_4K, .count = 2 },
	};
	struct devmempool_block blocks[2];
	struct dmp_waiter *waiter;

	ALLOC(rig, .length = SZ_16K);
	waiter = add_waiter(test, SIZE / 2, 0);
	CHECK_EQ(dmp_block_alloc(rig->client, &request, blocks), -ENOSPC);
	CHECK(waiter->woken);
}

static void others_keep_out_of_a_capture_while_they_can(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block live = ALLOC(rig, .length = SZ_4K);
	u64 middle = live.address + SIZE / 2;

	CHECK_EQ(live.offset, 0);
	add_waiter(test, SIZE, SIZE / 2);
	for (unsigned int i = 0; i < 8; i++)
		CHECK(ALLOC(rig, .length = SIZE / 16).address >= middle);
	CHECK(ALLOC(rig, .length = SIZE / 16).address < middle);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(only_a_free_that_is_enough_wakes_a_waiter),
	KUNIT_CASE(what_wakes_a_waiter_is_kept_for_it),
	KUNIT_CASE(an_undone_attempt_wakes_a_waiter),
	KUNIT_CASE(others_keep_out_of_a_capture_while_they_can),
	{}
};

static struct kunit_suite suite = { .name = "dmp_waiter", .init = set_up, .test_cases = cases };

kunit_test_suite(suite);
