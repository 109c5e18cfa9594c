// SPDX-License-Identifier: MIT
#include "shim.h"

TEST(a_child_shares_the_bytes_and_can_change_nothing_else)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block block = TAKE(client.stream, 100, DMP_ZERO, { .session = 1 }), other;
	struct dmp_block plain = TAKE(client.stream, 100);
	uint64_t point = next_point(client.stream), submitted, completed;
	pid_t child;

	IN_CHILD(child) {
		memset(block.cpu, 7, 100);
		CHECK_FAILS(dmp_alloc(client.stream, 1, 0, &other), ECHILD, "before a fork");
		CHECK_ERR(dmp_free(client.stream, &plain), ECHILD);
		CHECK_ERR(dmp_free_at(NULL, &plain, 0), ECHILD);
		CHECK_ERR(dmp_free_batch(NULL, &plain, 1, NULL), ECHILD);
		CHECK_ERR(dmp_free_pointer(client.stream, plain.cpu), ECHILD);
		CHECK_ERR(dmp_session_free_all(client.pool), ECHILD);
		CHECK_ERR(dmp_submit(client.stream), ECHILD);
		CHECK_ERR(dmp_complete(client.stream, point), ECHILD);
		CHECK_ERR(dmp_sync(&plain, 0, 1, DMP_TO_DEVICE), ECHILD);
		CHECK_ERR(dmp_stream_destroy(client.stream), ECHILD);
		CHECK_ERR(dmp_fd(client.pool), ECHILD);
		CHECK_NULL(dmp_stream_create(client.pool), ECHILD, "open one of its own");
		dmp_close(client.pool);
		CHECK_EQ(node_mappings(), 0);
		drop(TAKE(client_start(DEFAULT_NODE).stream, 100));
	}
	child_join(child);

	CHECK_FILLED(block.cpu, 100, 7);
	CHECK_OK(dmp_get_timeline(client.stream, &submitted, &completed));
	CHECK(submitted == point && !completed);
	CHECK_EQ(stream_figures(client.stream).blocks, 2);
	finish(client.stream, point);
	drop(block);
	drop(plain);
}

static struct client busy;
static bool stop;

static void churn_or_fork(unsigned int number)
{
	struct dmp_block arena;
	struct dmp_view item;
	pid_t child;

	while (number && !__atomic_load_n(&stop, __ATOMIC_RELAXED)) {
		CHECK_OK(dmp_alloc_arena(busy.stream, 512, 0, NULL, &arena));
		for (int i = 0; i < 5; i++)
			CHECK_OK(dmp_arena_take(&arena, 512, 0, &item));
		CHECK_OK(dmp_free_pointer(busy.stream, dmp_malloc(busy.stream, 100)));
		drop(arena);
	}
	for (int i = 0; !number && i < 15; i++) {
		IN_CHILD(child) {
			dmp_close(busy.pool);
			CHECK_EQ(node_mappings(), 0);
		}
		child_join(child);
	}
	__atomic_store_n(&stop, true, __ATOMIC_RELAXED);
}

TEST(a_child_can_close_a_pool_that_other_threads_were_using)
{
	busy = client_start(DEFAULT_NODE);
	in_threads(3, churn_or_fork);
}
