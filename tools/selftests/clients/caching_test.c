// SPDX-License-Identifier: MIT
/* What pools keep and give back: settings, recycling and fixed pools. */
#include "client.h"

#define SIZE	MIB

static void set(struct dmp_stream *stream, enum dmp_setting setting, uint64_t value)
{
	uint64_t read_back;

	CHECK_OK(dmp_set_setting(stream, setting, value));
	CHECK_OK(dmp_get_setting(stream, setting, &read_back));
	CHECK_EQ(read_back, value);
}

/* Leaves eight idle spans of @size, each between two live blocks. */
static void make_holes(struct dmp_stream *stream, uint64_t size)
{
	struct dmp_block blocks[17];

	for (int i = 0; i < 17; i++)
		blocks[i] = TAKE(stream, size);
	for (int i = 1; i < 17; i += 2)
		drop(blocks[i]);
}

TEST(a_warm_stream_does_not_visit_its_client)
{
	struct client a = client_start(system_region(SIZE));
	uint64_t misses;

	drop(TAKE(a.stream, 4 * KIB));
	misses = stream_figures(a.stream).l2_misses;
	CHECK_EQ(misses, 1);
	for (int i = 0; i < 100; i++)
		finish(a.stream, drop_pending(a.stream, TAKE(a.stream, 4 * KIB)));
	CHECK_EQ(stream_figures(a.stream).l2_misses, misses);
}

/* Leaves the cache with a hole of just the right size, which lies between clean pages. */
static void check_history_is_forgotten(const struct client *a)
{
	struct dmp_block blocks[40];

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		blocks[i] = TAKE(a->stream, PAGE);
	drop(blocks[0]);
	drop(blocks[2]);
	CHECK_OK(dmp_recycle(whole_client(a), 0));
	drop(blocks[1]);
	for (size_t i = 3; i < ARRAY_SIZE(blocks); i++)
		drop(blocks[i]);
	CHECK_EQ(TAKE(a->stream, PAGE).dev, blocks[0].dev);
}

TEST(a_client_with_no_block_places_as_a_new_one_does)
{
	struct client a = client_start(device_region(256 * PAGE));

	check_history_is_forgotten(&a);
}

TEST(so_does_one_with_a_second_stream_and_no_lease)
{
	struct client a;

	CHECK_SYS(setenv("DEVMEMPOOL_LEASE", "never", 1));
	a = client_start(device_region(256 * PAGE));
	stream_add(&a);
	check_history_is_forgotten(&a);
}

TEST(blocks_are_multiples_of_the_unit_and_aligned_to_it)
{
	struct client a = client_start(device_region(4 * GIB));

	CHECK_EQ(TAKE(a.stream, 1).length, 512);
	for (uint64_t unit = MUST(a.fd, INFO).out_min_unit; unit <= GIB; unit *= 4) {
		struct dmp_block block;

		set(a.stream, DMP_SETTING_UNIT, unit);
		block = TAKE(a.stream, unit + 1);
		CHECK_EQ(block.length, 2 * unit);
		CHECK_EQ(block.dev % unit, 0);
		drop(block);
	}
}

TEST(a_new_stream_starts_with_its_clients_unit)
{
	struct client a = client_start(device_region(SIZE));

	set(whole_client(&a), DMP_SETTING_UNIT, 64 * KIB);
	CHECK_EQ(TAKE(stream_add(&a), 1).length, 64 * KIB);
	CHECK_EQ(TAKE(a.stream, 1).length, 512);
}

TEST(a_stream_keeps_no_more_idle_bytes_than_it_may)
{
	struct client a = client_start(device_region(SIZE));

	set(a.stream, DMP_SETTING_KEEP_IDLE, 3 * PAGE);
	make_holes(a.stream, PAGE);
	CHECK_EQ(stream_figures(a.stream).idle_bytes, 3 * PAGE);
	CHECK_EQ(stream_figures(whole_client(&a)).idle_bytes, 8 * PAGE);
}

TEST(a_client_keeps_no_more_idle_bytes_than_it_may)
{
	struct client a = client_start(device_region(SIZE));

	set(whole_client(&a), DMP_SETTING_KEEP_IDLE, 3 * PAGE);
	make_holes(whole_client(&a), PAGE);
	CHECK_EQ(stream_figures(whole_client(&a)).idle_bytes, 3 * PAGE);
}

TEST(a_lone_idle_page_goes_back_from_among_many_longer_holes)
{
	struct client a = client_start(system_region(MIB));
	struct dmp_stream *root = whole_client(&a);
	struct dmp_block page = TAKE(root, PAGE), holes[40];
	uint64_t held;

	for (size_t i = 0; i < ARRAY_SIZE(holes); i++) {
		TAKE(root, 512, 0, { .alignment = PAGE });
		holes[i] = TAKE(root, 2 * PAGE - 1024);
		TAKE(root, 512);
	}
	for (size_t i = 0; i < ARRAY_SIZE(holes); i++)
		drop(holes[i]);
	CHECK_OK(dmp_set_setting(root, DMP_SETTING_KEEP_IDLE, 0));
	held = stream_figures(root).bytes[DMP_STATE_CACHED];
	CHECK_EQ(held, ARRAY_SIZE(holes) * holes[0].length);
	drop(page);
	CHECK_EQ(STREAM_BYTES(root, CACHED), held);
}

TEST(a_block_that_cannot_grow_leaves_other_clients_caches_alone)
{
	const char *node = system_region(MIB);
	struct client a = client_start(node), b = client_start(node);
	struct dmp_block blocks[] = { TAKE(a.stream, PAGE), TAKE(a.stream, PAGE) };

	drop(TAKE(b.stream, PAGE));
	CHECK_ERR(dmp_resize(&blocks[blocks[1].dev < blocks[0].dev], 2 * PAGE, 0, 0), ENOBUFS);
	CHECK_EQ(STREAM_BYTES(b.stream, CACHED), PAGE);
}

TEST(a_layer_keeps_no_more_idle_spans_than_it_may)
{
	struct client a = client_start(device_region(SIZE));

	set(a.stream, DMP_SETTING_LAYER_SPANS, 2);
	make_holes(a.stream, PAGE);
	CHECK_EQ(stream_figures(a.stream).idle_spans, 2);
}

TEST(a_large_block_goes_straight_to_the_parent)
{
	struct client a = client_start(device_region(SIZE));
	struct dmp_block large, small;

	set(a.stream, DMP_SETTING_DIRECT_FROM, 2 * PAGE);
	large = TAKE(a.stream, 2 * PAGE);
	small = TAKE(a.stream, PAGE);
	drop(large);
	drop(small);
	CHECK_EQ(stream_figures(a.stream).held, PAGE);
}

TEST(settings_never_give_up_pending_memory)
{
	const char *node = system_region(SIZE);
	struct client a = client_start(node), b = client_start(node);

	for (int i = 0; i < 2; i++) {
		set(i ? a.stream : whole_client(&a), DMP_SETTING_KEEP_IDLE, 0);
		set(i ? a.stream : whole_client(&a), DMP_SETTING_DIRECT_FROM, 1);
	}
	drop_pending(a.stream, TAKE(a.stream, SIZE));
	CHECK_ERR(TRY_TAKE(b.stream, PAGE), EAGAIN);
	finish(a.stream, 1);
	EVENTUALLY(stream_figures(whole_client(&a)).held == 0);
}

TEST(recycling_goes_down_to_the_bytes_to_keep)
{
	struct client a = client_start(device_region(SIZE));

	make_holes(a.stream, PAGE);
	CHECK_EQ(dmp_recycle(a.stream, 5 * PAGE), 3 * PAGE);
	CHECK_EQ(stream_figures(a.stream).idle_bytes, 5 * PAGE);
	CHECK_EQ(region_figures(a.fd).held, 17 * PAGE);

	CHECK_EQ(dmp_recycle(whole_client(&a), 2 * PAGE), 6 * PAGE);
	CHECK_EQ(stream_figures(whole_client(&a)).idle_bytes, 2 * PAGE);
	EVENTUALLY(region_figures(a.fd).held == 11 * PAGE);
	CHECK_EQ(dmp_recycle(whole_client(&a), 2 * PAGE), 0);
}

TEST(recycling_splits_a_span_to_keep_what_was_asked)
{
	struct client a = client_start(device_region(SIZE));

	drop(TAKE(a.stream, SIZE));
	CHECK_EQ(dmp_recycle(a.stream, SIZE / 2), SIZE / 2);
	CHECK_EQ(dmp_recycle(whole_client(&a), SIZE / 4), SIZE / 4 * 3);
}

TEST(a_user_reclaims_only_from_its_own_clients)
{
	const char *node = device_region(SIZE);
	struct client alice = client_start_as(node, ALICE), bob = client_start_as(node, BOB);
	uint64_t bobs_id = client_id(&bob);
	pid_t user;

	drop(TAKE(alice.stream, SIZE / 4));
	drop(TAKE(bob.stream, SIZE / 2));
	IN_CHILD(user) {
		become_user(ALICE);
		CHECK_ERR(TRY(observer_open(node), RECLAIM, .client = bobs_id), EPERM);
		CHECK_EQ(MUST(observer_open(node), RECLAIM).out_bytes, SIZE / 4);
	}
	child_join(user);
	CHECK_EQ(MUST(alice.fd, RECLAIM, .client = bobs_id).out_bytes, SIZE / 2);
}

static struct dmp_stream *fix_half(struct client *client, bool whole)
{
	context("a fixed %s", whole ? "client" : "stream");
	CHECK_OK(dmp_fix(whole ? whole_client(client) : client->stream, SIZE / 2, 0));
	return client->stream;
}

TEST(a_fixed_pool_never_grows)
{
	for (int whole = 0; whole < 2; whole++) {
		struct client a = client_start(system_region(SIZE));
		struct dmp_stream *stream = fix_half(&a, whole);

		TAKE(stream, SIZE / 2);
		CHECK_ERR(TRY_TAKE(stream, 1), EDQUOT);
		CHECK_EQ(region_figures(a.fd).held, SIZE / 2);
	}
}

TEST(a_fixed_pool_loses_nothing)
{
	for (int whole = 0; whole < 2; whole++) {
		const char *node = system_region(SIZE);
		struct client a = client_start(node), b = client_start(node);
		struct dmp_stream *stream = fix_half(&a, whole);

		set(stream, DMP_SETTING_KEEP_IDLE, 0);
		set(whole_client(&a), DMP_SETTING_KEEP_IDLE, 0);
		drop(TAKE(stream, SIZE / 2));
		CHECK_EQ(dmp_recycle(whole_client(&a), 0), 0);
		CHECK_EQ(MUST(b.fd, RECLAIM).out_bytes, 0);
		CHECK_ERR(TRY_TAKE(b.stream, SIZE / 2 + 1), ENOSPC);
		CHECK_ERR(TRY_TAKE(stream_add(&a), SIZE / 2 + 1), whole ? EDQUOT : ENOSPC);
		/* Only its own client reads the frees on a fixed stream's page. */
		CHECK_EQ(REGION_BYTES(a.fd, FIXED), SIZE / 2);
		CHECK_EQ(REGION_BYTES(b.fd, FIXED), SIZE / 2);
	}
}

TEST(a_fixed_pool_neither_faults_nor_zeroes_nor_yields_to_a_waiter)
{
	for (int whole = 0; whole < 2; whole++) {
		const char *node = system_region(SIZE);
		struct client a = client_start(node);
		struct dmp_stream *stream = fix_half(&a, whole);
		struct waiter *waiter = wait_for_memory(client_start(node).stream, SIZE);
		uint64_t faults = figures(a.fd, 0).faults;

		for (uint64_t size = 512; size <= SIZE / 2; size *= 2) {
			struct dmp_block block = TAKE(stream, size);

			memset(block.cpu, 0xa1, size);
			finish(stream, drop_pending(stream, block));
		}
		CHECK_EQ(figures(a.fd, 0).faults, faults);
		CHECK_EQ(region_figures(a.fd).zeroed, 0);
		check_waiting(waiter);
	}
}

TEST(a_fixed_pool_keeps_stream_order)
{
	for (int whole = 0; whole < 2; whole++) {
		struct client a = client_start(system_region(SIZE));
		struct dmp_stream *stream = fix_half(&a, whole);
		uint64_t point = drop_pending(stream, TAKE(stream, SIZE / 2));
		struct waiter *waiter;

		CHECK_ERR(TRY_TAKE(stream, 512), EAGAIN);
		waiter = wait_for_memory(stream, SIZE / 2);
		finish(stream, point);
		check_woken(waiter);
	}
}

TEST(a_fixed_stream_keeps_its_blocks_until_it_ends)
{
	struct client a = client_start(system_region(SIZE));
	struct dmp_block block = TAKE(fix_half(&a, false), 512);

	CHECK_ERR(dmp_promote(&block), EBUSY);
	CHECK_OK(dmp_stream_destroy(a.stream));
	TAKE(whole_client(&a), SIZE);
}

TEST(only_an_empty_pool_can_be_fixed_and_only_once)
{
	for (int whole = 0; whole < 2; whole++) {
		struct client a = client_start(system_region(SIZE));
		struct dmp_stream *pool = whole ? whole_client(&a) : a.stream;
		struct dmp_block block = TAKE(a.stream, 512);

		CHECK_ERR(dmp_fix(pool, PAGE, 0), EBUSY);
		drop(block);
		CHECK_ERR(dmp_fix(pool, SIZE + 1, 0), ENOSPC);
		fix_half(&a, whole);
		CHECK_ERR(dmp_fix(pool, PAGE, 0), EBUSY);
		CHECK_EQ(stream_figures(pool).bytes[DMP_STATE_FIXED], SIZE / 2);
	}
}
