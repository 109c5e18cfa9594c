// SPDX-License-Identifier: MIT
#include "shim.h"

static struct dmp_block arena_on(struct dmp_stream *stream, uint64_t backing_size)
{
	struct dmp_block arena;

	CHECK_OK(dmp_alloc_arena(stream, backing_size, 0, NULL, &arena));
	return arena;
}

static struct dmp_view item_of(const struct dmp_block *arena, uint64_t size)
{
	struct dmp_view item;

	CHECK_OK(dmp_arena_take(arena, size, 0, &item));
	CHECK_EQ(item.dev % DMP_ITEM_ALIGNMENT, 0);
	return item;
}

static struct dmp_arena_figures figures_of(const struct dmp_block *arena)
{
	struct dmp_arena_figures figures;

	CHECK_OK(dmp_get_arena_figures(arena, &figures));
	return figures;
}

TEST(the_first_backing_block_with_room_wins)
{
	struct client client = client_start(DEFAULT_NODE);
	uint64_t seed = test_seed(), start[400], taken[400], length[400], held = 0, dev;
	struct dmp_block arena, found;
	size_t backings = 0, i;

	/* Items are aligned even where blocks are not. */
	dmp_set_setting(client.stream, DMP_SETTING_UNIT, 128);
	TAKE(client.stream, 1);
	arena = arena_on(client.stream, 4000);
	for (int count = 0; count < 400; count++) {
		uint64_t size = 1 + random_below(&seed, count % 16 ? 3000 : 12000);
		uint64_t rounded = (size + 511) / 512 * 512;
		struct dmp_view item = item_of(&arena, size);

		for (i = 0; i < backings && length[i] - taken[i] < rounded;)
			i++;
		if (i == backings) {
			start[i] = held;
			taken[i] = 0;
			length[i] = (rounded + 4095) / 4096 * 4096;
			held += length[backings++];
		}
		CHECK_EQ(item.offset, start[i] + taken[i]);
		taken[i] += rounded;
		CHECK_FILLED(item.cpu, size, 0);
		memset(item.cpu, 0xff, size);
		CHECK_OK(dmp_sync_view(&item, DMP_TO_DEVICE));
		if (count < 200)
			continue;
		CHECK_OK(dmp_lookup(client.pool, (char *)item.cpu + size - 1, &found, &dev));
		CHECK(found.handle == arena.handle && dev == item.dev + size - 1);
	}
	CHECK_EQ(figures_of(&arena).held, held);
	CHECK_EQ(figures_of(&arena).backing_blocks, backings);
	CHECK_EQ(dmp_get_extents(&arena, NULL, 0), backings);
}

TEST(a_release_is_in_stream_order_and_items_are_zeroed_again)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block arena = arena_on(client.stream, 8192);
	struct dmp_view item = item_of(&arena, 100), again;
	struct dmp_arena_figures figures = figures_of(&arena);
	uint64_t point = next_point(client.stream);

	CHECK(figures.items == 1 && figures.requested == 100 && figures.occupied == 512);
	CHECK_ERR(dmp_lookup(client.pool, (char *)item.cpu + 512, NULL, NULL), ENOENT);
	CHECK_FAILS(dmp_free_pointer(client.stream, item.cpu), EINVAL, "all at once");
	memset(item.cpu, 1, 100);
	CHECK_OK(dmp_arena_release(&arena));
	CHECK_EQ(STREAM_BYTES(client.stream, PENDING), 8192);
	CHECK_ERR(dmp_lookup(client.pool, item.cpu, NULL, NULL), ENOENT);
	figures = figures_of(&arena);
	CHECK(!figures.items && !figures.held);
	CHECK(figures.peak_held == 8192 && figures.releases == 1);
	CHECK_NE(item_of(&arena, 100).dev, item.dev);

	finish(client.stream, point);
	CHECK_OK(dmp_promote(&arena));
	CHECK_OK(dmp_stream_destroy(client.stream));
	for (int round = 0; round < 4; round++) {
		CHECK_OK(dmp_arena_release(&arena));
		again = item_of(&arena, 8192);
		CHECK_FILLED(again.cpu, 8192, 0);
		memset(again.cpu, 1, 8192);
	}
}

TEST(a_refused_item_changes_nothing)
{
	struct client client = client_start(system_region(MIB));
	struct dmp_block arena, plain = TAKE(client.stream, 1);
	struct dmp_options options = { .max_extents = 2 };
	struct dmp_view item;

	CHECK_FAILS(dmp_alloc_arena(client.stream, 0, 0, NULL, &arena), EINVAL, "at least 1");
	CHECK_ERR(dmp_alloc_arena(client.stream, UINT64_MAX, 0, NULL, &arena), EOVERFLOW);
	CHECK_ERR(dmp_alloc_arena(client.stream, 1, DMP_SCATTER, NULL, &arena), EOPNOTSUPP);
	CHECK_OK(dmp_alloc_arena(client.stream, 1024, DMP_PREFAULT, &options, &arena));
	item_of(&arena, 512);
	CHECK_FAILS(dmp_arena_take(&arena, 0, 0, &item), EINVAL, "at least 1");
	CHECK_ERR(dmp_arena_take(&arena, UINT64_MAX, 0, &item), EOVERFLOW);
	CHECK_ERR(dmp_arena_take(&arena, UINT64_MAX - 511, 0, &item), EOVERFLOW);
	CHECK_FAILS(dmp_arena_take(&arena, 2 * MIB, 0, &item), ENOSPC, "full");
	CHECK_FAILS(dmp_arena_take(&plain, 1, 0, &item), EINVAL, "not an arena");
	item_of(&arena, 1024);
	CHECK_FAILS(dmp_arena_take(&arena, 1024, 0, &item), EMFILE, "as many backing blocks");
	CHECK_EQ(item_of(&arena, 512).offset, 512);
	CHECK_EQ(figures_of(&arena).items, 3);
}

static void take_the_rest(void *arena)
{
	for (int i = 1; i < 2048; i++)
		item_of(arena, 64);
}

TEST(an_item_costs_no_system_call)
{
	struct dmp_block arena = arena_on(client_start(DEFAULT_NODE).stream, MIB);

	item_of(&arena, 64);
	without_system_calls(take_the_rest, &arena);
	CHECK_EQ(figures_of(&arena).held, figures_of(&arena).occupied);
}

TEST(a_million_items_are_one_block_to_the_module)
{
	struct client client = client_start(device_region(GIB));
	struct dmp_block arena = arena_on(client.stream, 4 * MIB);
	struct dmp_view item;

	ioctls_made = 0;
	for (int i = 0; i < 1 << 20; i++)
		if (dmp_arena_take(&arena, 64, 0, &item))
			FAIL("%s", dmp_last_error());
	CHECK_EQ(ioctls_made, 128);
	CHECK_EQ(stream_figures(client.stream).blocks, 1);
	CHECK_LE(stream_figures(client.stream).occupied_spans, 128);
}

static struct dmp_stream *stream;
static struct dmp_block arena;
static pid_t grower;

static void grow_or_watch(unsigned int number)
{
	struct dmp_view item;

	if (number) {
		__atomic_store_n(&grower, gettid(), __ATOMIC_RELEASE);
		CHECK_OK(dmp_arena_take(&arena, 512 * KIB, DMP_FOREVER, &item));
		return;
	}
	EVENTUALLY(__atomic_load_n(&grower, __ATOMIC_ACQUIRE));
	wait_until_in_ioctl(grower);
	item_of(&arena, 512);
	CHECK_ERR(dmp_arena_take(&arena, 512 * KIB, 0, &item), EAGAIN);
	CHECK_ERR(dmp_arena_take(&arena, 512 * KIB, dmp_deadline(5 * MS), &item), EAGAIN);
	CHECK_FAILS(dmp_arena_release(&arena), EBUSY, "a thread waits");
	finish(stream, 1);
}

TEST(a_taker_that_waits_for_memory_holds_up_no_other)
{
	stream = client_start(system_region(MIB)).stream;
	arena = arena_on(stream, 512 * KIB);
	item_of(&arena, 512);
	drop_pending(stream, TAKE(stream, 512 * KIB));
	in_threads(2, grow_or_watch);
	CHECK_EQ(figures_of(&arena).items, 3);
}

/* More than there are gates, so that some share one. */
TEST(many_arenas_keep_their_items_apart)
{
	struct dmp_stream *own = client_start(DEFAULT_NODE).stream;
	struct dmp_block arenas[100];
	uint64_t first[ARRAY_SIZE(arenas)];
	struct dmp_view item;

	for (size_t i = 0; i < ARRAY_SIZE(arenas); i++) {
		arenas[i] = arena_on(own, 4 * KIB);
		first[i] = item_of(&arenas[i], 1).dev;
	}
	for (size_t i = 0; i < ARRAY_SIZE(arenas); i++) {
		item = item_of(&arenas[i], 1);
		CHECK(item.handle == arenas[i].handle && item.dev == first[i] + 512);
		CHECK_OK(dmp_free(own, &arenas[i]));
		CHECK_ERR(dmp_arena_take(&arenas[i], 1, 0, &item), ENOENT);
	}
}

static void take_or_free(unsigned int number)
{
	struct dmp_view item;
	int err;

	if (!number) {
		EVENTUALLY(figures_of(&arena).items);
		CHECK_OK(dmp_free(NULL, &arena));
		return;
	}
	do
		err = dmp_arena_take(&arena, 1, 0, &item);
	while (!err);
	CHECK_EQ(err, -ENOENT);
}

TEST(an_arena_may_be_freed_while_threads_take_items)
{
	stream = client_start(device_region(1024 * GIB)).stream;
	for (int round = 0; round < 20; round++) {
		arena = arena_on(stream, 64 * MIB);
		in_threads(3, take_or_free);
	}
	CHECK_EQ(stream_figures(stream).blocks, 0);
}
