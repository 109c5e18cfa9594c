// SPDX-License-Identifier: GPL-2.0
/* What counts as a gain for a waiter. */
#include <linux/sched/task.h>

#include "support/rig.h"

/* The bytes credited to @task in the queue, when a batch takes one block and has to give it up. */
static u64 credit_for_a_failed_batch(struct kunit *test, struct task_struct *task)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	struct dmp_alloc_ctx request = { .args = { .stream = rig->stream, .length = SZ_512K + SZ_4K,
						 .count = 2 } };
	const struct dmp_wait_cond cond = { .shortfall = 1, .apart = true };
	struct devmempool_block blocks[2];
	struct dmp_waiter waiter;

	dmp_waiter_join(&rig->region->waiters, &waiter, &cond);
	waiter.task = task;
	KUNIT_EXPECT_EQ(test, dmp_block_alloc(rig->client, &request, blocks), -ENOSPC);
	dmp_waiter_leave(&rig->region->waiters, &waiter);
	return waiter.freed;
}

/* It may have looked while the batch had the block. */
static void an_undone_attempt_counts_for_a_waiter(struct kunit *test)
{
	CHECK(credit_for_a_failed_batch(test, &init_task) >= SZ_512K);
}

static void a_waiters_own_undone_attempt_does_not(struct kunit *test)
{
	CHECK_EQ(credit_for_a_failed_batch(test, current), 0);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(an_undone_attempt_counts_for_a_waiter),
	KUNIT_CASE(a_waiters_own_undone_attempt_does_not),
	{}
};

static struct kunit_suite suite = { .name = "dmp_waiter", .test_cases = cases };

kunit_test_suite(suite);
