// SPDX-License-Identifier: MIT
/* Each option that a lease serves takes no system call, and holds whatever becomes of its block. */
#include "leasing.h"

#define REGION_PAGES	64
/* The region has room for only one such block, which does not end with a page or a unit. */
#define SIZE		(37 * PAGE - 700)
#define SLOTS		3

/* A way to use a block. In each, just one point keeps its memory once it is freed. */
struct way {
	unsigned int flags;
	struct dmp_options options;
	bool windowed;
	bool reuses;		/* it takes pending memory, and inherits that point */
	bool referenced;	/* one of its earlier references is dropped at that point */
	bool used;		/* the point is another stream's, named by dmp_use() */
	bool freed_elsewhere;	/* or by the free */
	bool unordered;
	bool overtakes;		/* the point completes before an earlier one */
	bool overtaken;		/* or after a later one, for which the free waits too */
};

enum fate {
	STAYS, ADOPTED, DRAINED_LIVE, DRAINED_PENDING, WANTED_BACK, CRASH_LIVE, CRASH_PENDING, FATES
};

struct scene {
	const struct way *way;
	const char *node;
	struct client client, neighbour;
	struct dmp_stream *other, *busy;
	struct dmp_block block;
	uint64_t point, earlier;
};

static struct scene set_scene(const struct way *way)
{
	struct scene scene = { .way = way, .node = system_region(REGION_PAGES * PAGE) };

	scene.client = leasing_client(scene.node);
	scene.neighbour = client_start(scene.node);
	scene.other = scene.client.stream;
	scene.client.stream = dmp_stream_create_with(scene.client.pool,
						     way->unordered ? DMP_STREAM_UNORDERED : 0);
	scene.busy = way->used || way->freed_elsewhere ? scene.other : scene.client.stream;
	warm(scene.client.stream, REGION_PAGES * PAGE);
	return scene;
}

/* Allocates the block, and gives the device work on it. */
static void begin(struct scene *scene)
{
	struct dmp_stream *stream = scene->client.stream;
	struct dmp_block *block = &scene->block, spoiler = { 0 };
	const struct way *way = scene->way;

	/* Without this, the block would be aligned by luck. */
	if (way->options.alignment)
		spoiler = TAKE(stream, 512);
	if (way->reuses)
		scene->point = drop_pending(stream, TAKE(stream, SIZE + PAGE));
	if (way->windowed)
		CHECK_OK(dmp_alloc_windowed(stream, SIZE / SLOTS, SLOTS, 0, NULL, block));
	else
		*block = TAKE(stream, SIZE, way->flags, way->options);
	if (way->options.alignment)
		drop(spoiler);
	CHECK(block->handle & DEVMEMPOOL_LEASED_HANDLE);
	CHECK_EQ(block->dev % (way->options.alignment ?: 512), 0);
	if (way->flags & DMP_ZERO)
		CHECK_FILLED(block->cpu, block->length, 0);
	if (way->flags & DMP_EXPORTABLE) {
		CHECK_EQ((block->dev | block->length) % PAGE, 0);
		CHECK_FILLED((char *)block->cpu + SIZE, block->length - SIZE, 0);
	}
	memset(block->cpu, OURS, block->length);

	if (way->overtakes)
		scene->earlier = next_point(stream);
	if (!way->reuses)
		scene->point = next_point(scene->busy);
	if (way->used)
		CHECK_OK(dmp_use(scene->other, block));
	if (way->referenced) {
		CHECK_OK(dmp_ref(block));
		CHECK_OK(dmp_ref(block));
		CHECK_OK(dmp_free_at(stream, block, scene->point));
	}
}

static void end(struct scene *scene)
{
	struct dmp_stream *stream = scene->client.stream;
	const struct way *way = scene->way;
	uint64_t later = way->overtaken ? next_point(stream) : 0;

	if (way->referenced)
		CHECK_OK(dmp_free_at(stream, &scene->block, 0));
	if (way->referenced || way->reuses)
		CHECK_OK(dmp_free_at(stream, &scene->block, 0));
	else if (way->unordered && !way->overtaken)
		CHECK_OK(dmp_free_at(stream, &scene->block, scene->point));
	else if (way->options.session)
		CHECK_EQ(dmp_session_free(scene->client.pool, way->options.session), 1);
	else
		CHECK_OK(dmp_free(way->freed_elsewhere ? scene->other : stream, &scene->block));
	if (later)
		finish(stream, later);
}

static unsigned long calls_for_a_block(struct scene *scene)
{
	start_counting(&scene->client);
	begin(scene);
	end(scene);
	finish(scene->busy, scene->point);
	if (scene->earlier)
		finish(scene->busy, scene->earlier);
	return stop_counting();
}

static void check_adopted(const struct scene *scene)
{
	const struct dmp_block *block = &scene->block;
	struct devmempool_query query = MUST(scene->client.fd, QUERY, .handle = block->handle);
	const struct way *way = scene->way;

	CHECK_EQ(query.out_stream, dmp_stream_id(scene->client.stream));
	CHECK_EQ(query.out_block.address, block->dev);
	CHECK_EQ(query.out_block.length, block->length);
	CHECK_EQ(query.out_block.kind, way->windowed ? DMP_KIND_WINDOWED : DMP_KIND_PLAIN);
	CHECK_EQ(query.out_slots, way->windowed ? SLOTS : 0);
	CHECK_EQ(query.out_requested, way->windowed ? SIZE / SLOTS * SLOTS : SIZE);
	CHECK_EQ(query.out_session, way->options.session);
	CHECK_EQ(query.out_references, 1 + way->referenced);
	CHECK(!strcmp(query.out_label, way->options.label ?: ""));
	if (way->flags & DMP_EXPORTABLE)
		CHECK_SYS(close(CHECK_OK(dmp_export(block, 0))));
}

/* The neighbour takes every page that it can: most of the others, and none of the block's. */
static void check_kept(const struct scene *scene)
{
	struct dmp_block loot[REGION_PAGES];
	size_t count = take_all(scene->neighbour.stream, PAGE, loot, ARRAY_SIZE(loot));

	CHECK_GE(count, REGION_PAGES - SIZE / PAGE - 3);
	while (count--) {
		CHECK(!overlap(&loot[count], &scene->block));
		drop(loot[count]);
	}
}

static void check_crash(const struct scene *scene)
{
	dmp_close(scene->client.pool);
	CHECK_GE(REGION_BYTES(scene->neighbour.fd, ASIDE), scene->block.length);
	check_kept(scene);
}

static void check_fate(const struct way *way, enum fate fate)
{
	struct scene scene = set_scene(way);
	struct dmp_stream *stream = scene.client.stream;

	context("fate %d", fate);
	begin(&scene);
	if (fate == CRASH_LIVE)
		return check_crash(&scene);
	if (fate == DRAINED_LIVE)
		check_kept(&scene);
	if (fate == ADOPTED || fate == DRAINED_LIVE)
		check_adopted(&scene);
	CHECK_FILLED(scene.block.cpu, scene.block.length, OURS);

	end(&scene);
	if (fate == CRASH_PENDING)
		return check_crash(&scene);
	CHECK_ERR(try_free(scene.client.fd, scene.block.handle), ENOENT);
	CHECK_GE(STREAM_BYTES(stream, PENDING), scene.block.length);
	if (fate == WANTED_BACK)
		CHECK_ERR(TRY_TAKE(stream, SIZE), EAGAIN);
	else if (fate != STAYS)
		check_kept(&scene);

	finish(scene.busy, scene.point);
	CHECK_EQ(stream_figures(stream).occupied_bytes, 0);
	TAKE(fate == STAYS || fate == WANTED_BACK ? stream : scene.neighbour.stream, REGION_PAGES * PAGE);
}

static void check_way(const struct way *way)
{
	struct scene scene = set_scene(way);

	set_grace_ms(ENDLESS_GRACE_MS);
	/* The first block may need a page of the table, and leaves data for the next to clear. */
	calls_for_a_block(&scene);
	/* Two points that swap places take a call each. */
	CHECK_CALLS(calls_for_a_block(&scene), way->overtakes || way->overtaken ? 2 : 0);
	for (enum fate fate = 0; fate < FATES; fate++)
		check_fate(way, fate);
}

TEST(a_lease_serves_a_label)
{
	check_way(&(struct way){ .options.label = "weights" });
}

TEST(a_lease_serves_an_alignment)
{
	check_way(&(struct way){ .options.alignment = 4 * PAGE });
}

TEST(a_lease_serves_a_session)
{
	check_way(&(struct way){ .options.session = 7 });
}

TEST(a_lease_serves_a_zeroed_block)
{
	check_way(&(struct way){ .flags = DMP_ZERO });
}

TEST(a_lease_serves_an_exportable_block)
{
	check_way(&(struct way){ .flags = DMP_EXPORTABLE });
}

TEST(a_lease_serves_pending_memory_to_the_device)
{
	check_way(&(struct way){ .flags = DMP_DEVICE_ONLY, .reuses = true });
}

TEST(a_lease_serves_a_windowed_block)
{
	check_way(&(struct way){ .windowed = true });
}

TEST(a_lease_serves_references)
{
	check_way(&(struct way){ .referenced = true });
}

TEST(a_lease_serves_a_use_by_another_stream)
{
	check_way(&(struct way){ .used = true });
}

TEST(a_lease_serves_a_free_on_another_stream)
{
	check_way(&(struct way){ .freed_elsewhere = true });
}

TEST(a_lease_serves_an_unordered_stream)
{
	check_way(&(struct way){ .unordered = true });
}

TEST(a_lease_serves_a_point_that_completes_early)
{
	check_way(&(struct way){ .unordered = true, .overtakes = true });
}

TEST(a_lease_serves_a_point_that_completes_late)
{
	check_way(&(struct way){ .unordered = true, .overtaken = true });
}

TEST(a_lease_serves_alignments_in_any_hole_and_loses_none_of_it)
{
	struct client client = leasing_client(device_region(16 * MIB));
	struct dmp_block blocks[64] = { 0 };
	uint64_t random = test_seed();

	for (int step = 0; step < 1000; step++) {
		struct dmp_block *block = &blocks[random_below(&random, ARRAY_SIZE(blocks))];
		uint64_t alignment = 512ULL << random_below(&random, 8);

		if (block->size)
			drop(*block);
		*block = TAKE(client.stream, 1 + random_below(&random, 20000), 0, { .alignment = alignment });
		CHECK(block->handle & DEVMEMPOOL_LEASED_HANDLE);
		CHECK_EQ(block->dev % alignment, 0);
		for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
			CHECK(&blocks[i] == block || !blocks[i].size || !overlap(&blocks[i], block));
	}
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		if (blocks[i].size)
			drop(blocks[i]);
	TAKE(client.stream, 16 * MIB);
}
