// SPDX-License-Identifier: MIT
/* Blocks that are placed with no system call, and all that must still hold for them. */
#include "leasing.h"

#define TRACING	"/sys/kernel/tracing/"

static void mixed_work(void *stream)
{
	uint64_t sizes[] = { 100, 5000, 512, 70000 };
	struct dmp_block blocks[ARRAY_SIZE(sizes)];

	for (int round = 0; round < 50; round++) {
		void *pointer = dmp_malloc(stream, 3000);
		int64_t point = dmp_submit(stream);

		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			CHECK(!dmp_alloc(stream, sizes[i], 0, &blocks[i]));
		CHECK(!dmp_free_batch(stream, blocks, ARRAY_SIZE(blocks), NULL));
		CHECK(!dmp_complete(stream, point));
		CHECK(!dmp_alloc_batch(stream, sizes, ARRAY_SIZE(sizes), 0, NULL, blocks));
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			CHECK(!dmp_free(stream, &blocks[i]));
		CHECK(pointer && !dmp_free_pointer(stream, pointer));
	}
}

TEST(a_lease_takes_no_system_call_and_no_shared_lock)
{
	struct client client = leasing_client(system_region(4 * MIB));
	unsigned long calls;
	int tries = 0;

	if (!is_coherent(&client))
		skip("each new block is synced here");
	/* Idle memory is looked at every few seconds, which may cost a call. */
	do {
		mixed_work(client.stream);
		calls = ioctls_made;
		mixed_work(client.stream);
	} while (ioctls_made != calls && ++tries < 3);
	CHECK_EQ(ioctls_made, calls);
	CHECK_EQ(mutexes_locked_by(mixed_work, client.stream), 0);
}

TEST(a_leased_handle_works_in_every_ioctl)
{
	struct client client = leasing_client(system_region(4 * MIB));
	struct dmp_stream *other = stream_add(&client);
	struct devmempool_sync_range range = { .length = PAGE, .direction = DMP_TO_DEVICE };
	struct dmp_block block = take_leased(&client, PAGE);
	struct devmempool_query query = MUST(client.fd, QUERY, .handle = block.handle);
	int fd = client.fd;

	CHECK_EQ(query.out_block.address, block.dev);
	CHECK_EQ(query.out_block.offset, block.offset);
	CHECK_EQ(query.out_requested, PAGE);
	CHECK_EQ(query.out_stream, dmp_stream_id(client.stream));
	drop(block);
	CHECK_ERR(TRY(fd, QUERY, .handle = block.handle), ENOENT);

	range.handle = take_leased(&client, PAGE).handle;
	MUST(fd, SYNC, .ranges = PTR(&range), .count = 1, .range_size = sizeof(range));
	range.length++;
	CHECK_ERR(TRY(fd, SYNC, .ranges = PTR(&range), .count = 1, .range_size = sizeof(range)),
		  ERANGE);
	MUST(fd, REF, .handle = take_leased(&client, PAGE).handle);
	MUST(fd, USE, .handle = take_leased(&client, PAGE).handle, .stream = dmp_stream_id(other));
	MUST(fd, PROMOTE, .handle = take_leased(&client, PAGE).handle);
	MUST(fd, RESIZE, .handle = take_leased(&client, PAGE).handle, .length = 512);
	block_free(fd, take_leased(&client, PAGE).handle);
	CHECK_OK(dmp_set_setting(client.stream, DMP_SETTING_UNIT, PAGE));
	MUST(fd, EXPORT, .handle = take_leased(&client, PAGE).handle);
	CHECK_EQ(stream_figures(whole_client(&client)).blocks, 6);
}

TEST(a_leased_block_with_a_reference_is_not_used_again)
{
	struct client client = leasing_client(device_region(MIB));
	struct dmp_block block = take_leased(&client, PAGE), next;

	MUST(client.fd, REF, .handle = block.handle);
	drop(block);
	next = TAKE(client.stream, PAGE);
	CHECK(!overlap(&block, &next));
}

TEST(a_double_or_foreign_free_of_a_leased_block_is_an_error)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node), other = client_start(node);
	struct dmp_block block = take_leased(&client, PAGE), theirs = take_leased(&other, PAGE);

	CHECK_ERR(dmp_free(client.stream, &theirs), ENOENT);
	CHECK_ERR(try_free(client.fd, theirs.handle), ENOENT);
	drop(block);
	CHECK_EQ(take_leased(&client, PAGE).dev, block.dev);
	CHECK_ERR(dmp_free(client.stream, &block), ENOENT);
	CHECK_ERR(try_free(client.fd, block.handle), ENOENT);
	CHECK_EQ(stream_figures(client.stream).blocks, 1);
}

static void check_reports(uint64_t fixed)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);
	uint64_t id = client_id(&client);
	struct devmempool_range_entry ranges[4];
	struct devmempool_figures seen;
	struct dmp_block live, pending;
	int observer = observer_open(node);

	if (fixed)
		CHECK_OK(dmp_fix(client.stream, fixed, 0));
	CHECK_OK(dmp_set_label(client.stream, "weights"));
	warm(client.stream, 50000);
	live = TAKE(client.stream, 1000);
	pending = TAKE(client.stream, 2048);
	drop_pending(client.stream, pending);

	seen = MUST(observer, STATS, .client = id).out_figures;
	CHECK_EQ(seen.blocks, 1);
	CHECK_EQ(seen.requested, 1000);
	CHECK_EQ(seen.bytes[DEVMEMPOOL_STATE_LIVE], 1024);
	CHECK_EQ(seen.bytes[DEVMEMPOOL_STATE_PENDING], 2048);
	CHECK_EQ(seen.bytes[DEVMEMPOOL_STATE_FIXED], fixed ? fixed - 3072 : 0);
	CHECK_EQ(seen.allocations, 5);
	CHECK_EQ(seen.frees, 4);
	CHECK_EQ(seen.peak_requested, 50000);
	CHECK_EQ(LIST(observer, BLOCKS, ranges, .client = id), 2);
	for (int i = 0; i < 2; i++) {
		bool is_live = ranges[i].state == DEVMEMPOOL_STATE_LIVE;

		CHECK_EQ(ranges[i].handle, is_live ? live.handle : pending.handle);
		CHECK_EQ(ranges[i].address, is_live ? live.dev : pending.dev);
		CHECK_CONTAINS(ranges[i].label, "weights");
	}
}

TEST(reports_see_leased_blocks)
{
	check_reports(0);
}

TEST(reports_see_the_leased_blocks_of_a_fixed_stream)
{
	check_reports(256 * KIB);
}

TEST(a_recorder_hears_of_every_block_of_a_stream_with_a_lease)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);
	struct dmp_block before = take_leased(&client, PAGE), after;
	struct devmempool_event events[8];
	int observer = observer_open(node);

	warm(client.stream, PAGE);
	MUST(observer, RECORD);
	after = TAKE(client.stream, 100);
	drop(before);
	drop(after);
	CHECK_EQ(LIST(observer, EVENTS, events, OF_REGION), 3);
	CHECK(events[0].type == DEVMEMPOOL_EVENT_ALLOC && events[0].handle == after.handle);
	CHECK(events[1].type == DEVMEMPOOL_EVENT_FREE && events[1].handle == before.handle);
	CHECK(events[2].type == DEVMEMPOOL_EVENT_FREE && events[2].handle == after.handle);
}

TEST(the_tracepoints_see_every_block_of_a_stream_with_a_lease)
{
	struct client client = leasing_client(device_region(MIB));
	struct dmp_block before = take_leased(&client, PAGE), after;
	char wanted[64], *text;

	shell("mountpoint -q " TRACING " || mount -t tracefs none " TRACING);
	if (access(TRACING "events/devmempool", F_OK))
		skip("this kernel has no tracing");
	warm(client.stream, PAGE);
	CHECK_OK(write_text(TRACING "events/devmempool/enable", "1"));
	after = TAKE(client.stream, 100);
	drop(before);
	CHECK_OK(write_text(TRACING "events/devmempool/enable", "0"));
	text = read_text(TRACING "trace");
	snprintf(wanted, sizeof(wanted), "handle=%#llx address", (long long)after.handle);
	CHECK_CONTAINS(text, wanted);
	snprintf(wanted, sizeof(wanted), "handle=%#llx length", (long long)before.handle);
	CHECK_CONTAINS(text, wanted);
	take_leased(&client, PAGE);
}

TEST(a_lowered_limit_ends_a_lease)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);

	take_leased(&client, 16 * PAGE);
	warm(client.stream, 16 * PAGE);
	MUST(observer_open(node), LIMIT, .uid = 0, .limit = 8 * PAGE);
	CHECK_ERR(TRY_TAKE(client.stream, PAGE), EDQUOT);
}

TEST(a_crash_sets_aside_the_leased_blocks_that_work_could_touch)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);
	int observer = observer_open(node);

	set_grace_ms(ENDLESS_GRACE_MS);
	CHECK_OK(dmp_set_setting(client.stream, DMP_SETTING_UNIT, PAGE));
	warm(client.stream, MIB / 2);
	take_leased(&client, 2 * PAGE);
	drop_pending(client.stream, take_leased(&client, 3 * PAGE));
	dmp_close(client.pool);
	CHECK_EQ(REGION_BYTES(observer, ASIDE), 5 * PAGE);
	CHECK_EQ(region_figures(observer).leaked, 1);
}

TEST(pending_memory_stays_so_when_a_lease_ends)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node), other = client_start(node);
	uint64_t point = drop_pending(client.stream, take_leased(&client, MIB));

	CHECK_ERR(TRY_TAKE(other.stream, PAGE), EAGAIN);
	finish(client.stream, point);
	TAKE(other.stream, MIB);
}

TEST(the_blocks_of_a_table_of_many_pages_are_all_distinct)
{
	enum { COUNT = 20000 };
	struct client client = leasing_client(device_region(GIB));
	struct dmp_block *blocks = shared_memory(COUNT * sizeof(*blocks));
	bool *used = shared_memory(GIB / 512);

	for (int i = 0; i < COUNT; i++) {
		blocks[i] = TAKE(client.stream, 512);
		CHECK(!used[blocks[i].offset / 512]);
		used[blocks[i].offset / 512] = true;
	}
	CHECK_EQ(stream_figures(client.stream).blocks, COUNT);
	CHECK_OK(dmp_free_batch(client.stream, blocks, COUNT, NULL));
	CHECK_EQ(stream_figures(client.stream).occupied_bytes, 0);
}

/* Seeded work, with reports made and single blocks taken from the lease at random moments. */
TEST(leased_blocks_never_overlap_and_the_figures_add_up)
{
	enum { SEATS = 64, UNITS = 4 * MIB / 512 };
	struct client client = leasing_client(system_region(4 * MIB));
	uint64_t random = test_seed(), submitted = 0, completed = 0, requested = 0, peak = 0, made = 0;
	static uint64_t busy_until[UNITS];
	struct dmp_block seats[SEATS] = { 0 };

	for (int step = 0; step < 20000; step++) {
		struct dmp_block *block = &seats[random_below(&random, SEATS)];
		uint64_t lot = random_below(&random, 400), until = UINT64_MAX;

		if (lot < 2) {
			struct dmp_figures figures = stream_figures(client.stream);

			CHECK_EQ(figures.requested, requested);
			CHECK_EQ(figures.peak_requested, peak);
			CHECK_EQ(figures.allocations, made);
		} else if (lot < 6 && block->size) {
			CHECK_EQ(MUST(client.fd, QUERY, .handle = block->handle).out_block.address,
				 block->dev);
		} else if (lot < 60) {
			submitted = next_point(client.stream);
		} else if (lot < 120 || submitted > completed + 4) {
			completed += random_below(&random, submitted - completed + 1);
			finish(client.stream, completed);
		}
		if (block->size) {
			until = random_below(&random, 4) ? submitted : random_below(&random, submitted + 1);
			CHECK_OK(dmp_free_at(client.stream, block, until));
			requested -= block->size;
			block->size = 0;
		} else {
			*block = TAKE(client.stream, 1 + random_below(&random, 64 << lot % 10));
			requested += block->size;
			peak = requested > peak ? requested : peak;
			made++;
		}
		for (uint64_t at = block->offset; at < block->offset + block->length; at += 512) {
			CHECK(!block->size || busy_until[at / 512] <= completed);
			busy_until[at / 512] = until;
		}
	}
}

/* The calls that it takes to go on using 50 blocks of a lease, after @event. */
static unsigned long calls_after(void (*event)(const char *node, const struct client *client))
{
	const char *node = system_region(2 * MIB);
	struct client client = leasing_client(node);
	struct dmp_block blocks[50];

	warm(client.stream, 2 * MIB);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		blocks[i] = TAKE(client.stream, 1024, 0, { .label = "kept", .session = 1 });
		memset(blocks[i].cpu, OURS, 1024);
	}
	event(node, &client);
	start_counting(&client);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		CHECK_FILLED(blocks[i].cpu, 1024, OURS);
		/* This would be an ioctl for a block that the module had adopted. */
		CHECK_OK(dmp_ref(&blocks[i]));
		drop(blocks[i]);
		drop(blocks[i]);
		TAKE(client.stream, 1024);
	}
	return stop_counting();
}

static void make_every_report(const char *node, const struct client *client)
{
	static struct devmempool_range_entry ranges[128];
	struct devmempool_session_entry sessions[2];
	struct devmempool_stream_entry streams[4];
	struct devmempool_client_entry clients[4];
	struct devmempool_layer_entry layers[128];
	struct devmempool_label_entry labels[2];
	uint64_t id = client_id(client);
	int observer = observer_open(node);

	CHECK_EQ(region_figures(observer).blocks, 50);
	CHECK_EQ(MUST(observer, STATS, .client = id).out_figures.blocks, 50);
	CHECK_EQ(stream_figures(client->stream).blocks, 50);
	CHECK_EQ(LIST(observer, BLOCKS, ranges, .client = id), 50);
	CHECK_GT(LIST(observer, RANGES, ranges, .client = id), 0);
	CHECK_EQ(LIST(observer, CLIENTS, clients, OF_REGION), 1);
	CHECK_GT(LIST(observer, STREAMS, streams, .client = id), 0);
	CHECK_GT(LIST(observer, LAYERS, layers, .client = id), 0);
	CHECK_EQ(LIST(observer, SESSIONS, sessions, .client = id), 1);
	CHECK_EQ(LIST(observer, LABELS, labels, .client = id), 1);
	CHECK_CONTAINS(read_text("/proc/self/fdinfo/%d", client->fd), "devmempool-blocks:\t50\n");
}

TEST(a_report_leaves_a_lease_alone)
{
	CHECK_CALLS(calls_after(make_every_report), 0);
}

static void take_zeroed(const char *node, const struct client *client)
{
	(void)node;
	CHECK_FILLED(TAKE(client->stream, MIB, DMP_ZERO).cpu, MIB, 0);
}

TEST(a_zeroed_block_leaves_a_lease_alone)
{
	CHECK_CALLS(calls_after(take_zeroed), 0);
}

static void take_as_neighbour(const char *node, const struct client *client)
{
	(void)client;
	memset(TAKE(client_start(node).stream, MIB).cpu, THEIRS, MIB);
}

TEST(a_neighbour_that_takes_idle_pages_costs_a_lease_one_call)
{
	CHECK_CALLS(calls_after(take_as_neighbour), 1);
}

TEST(reports_show_the_label_and_session_of_a_leased_block)
{
	const char *node = device_region(MIB);
	struct client client = leasing_client(node);
	struct devmempool_session_entry sessions[2];
	struct devmempool_label_entry labels[3];
	struct devmempool_range_entry ranges[3];
	uint64_t id = client_id(&client);
	int observer = observer_open(node);
	struct dmp_block noted;

	CHECK_OK(dmp_set_label(client.stream, "others"));
	noted = TAKE(client.stream, 2048, 0, { .label = "weights", .session = 7 });
	CHECK(noted.handle & TAKE(client.stream, 512).handle & DEVMEMPOOL_LEASED_HANDLE);

	CHECK_EQ(LIST(observer, BLOCKS, ranges, .client = id), 2);
	for (int i = 0; i < 2; i++) {
		CHECK(!strcmp(ranges[i].label, ranges[i].handle == noted.handle ? "weights" : "others"));
		CHECK_EQ(ranges[i].session, ranges[i].handle == noted.handle ? 7 : 0);
	}
	CHECK_EQ(LIST(observer, LABELS, labels, .client = id), 2);
	CHECK(!strcmp(labels[0].label, "weights") && labels[0].blocks == 1 && labels[0].bytes == 2048);
	CHECK(!strcmp(labels[1].label, "others") && labels[1].blocks == 1 && labels[1].bytes == 512);
	CHECK_EQ(LIST(observer, SESSIONS, sessions, .client = id), 1);
	CHECK(sessions[0].session == 7 && sessions[0].blocks == 1 && sessions[0].bytes == 2048);

	drop(noted);
	CHECK_EQ(LIST(observer, LABELS, labels, .client = id), 1);
	CHECK_EQ(LIST(observer, SESSIONS, sessions, .client = id), 0);
}

static bool logs_a_leak(const char *node, int log)
{
	struct client client = leasing_client(node);

	CHECK(TAKE(client.stream, 1000, 0, { .label = "forgotten", .session = 7 }).handle &
	      DEVMEMPOOL_LEASED_HANDLE);
	dmp_close(client.pool);
	return strstr(kernel_log_read(log),
		      "leaked 1 blocks of 1000 bytes: \"forgotten\" (1 blocks, 1000 bytes)");
}

TEST(the_log_names_the_label_of_a_leased_block_that_leaks)
{
	const char *node = device_region(MIB);
	int log = kernel_log_open();

	/* The line is rate-limited, and other tests leak too. */
	EVENTUALLY(logs_a_leak(node, log));
}

TEST(a_promoted_block_outlives_its_lease_and_keeps_its_handle)
{
	enum { COUNT = 150, EVERY = 3 };
	struct client client = leasing_client(system_region(MIB));
	struct dmp_block old[COUNT], new[2 * COUNT], found;

	for (int i = 0; i < COUNT; i++) {
		old[i] = TAKE(client.stream, 512);
		CHECK(old[i].handle & DEVMEMPOOL_LEASED_HANDLE);
		memset(old[i].cpu, OURS, 512);
		if (i % EVERY == 0)
			CHECK_OK(dmp_promote(&old[i]));
	}
	CHECK_OK(dmp_stream_destroy(client.stream));
	client.stream = stream_add(&client);
	/* Labels too need room in the table. */
	for (int i = 0; i < 2 * COUNT; i++) {
		new[i] = TAKE(client.stream, 512, 0, { .label = i % 2 ? "new" : NULL });
		memset(new[i].cpu, THEIRS, 512);
	}
	/* The new lease has the same pages of the table. */
	CHECK(new[0].handle & DEVMEMPOOL_LEASED_HANDLE);
	CHECK_LT(DEVMEMPOOL_HANDLE_SLOT(new[0].handle), DEVMEMPOOL_HANDLE_SLOT(old[COUNT - 1].handle));

	for (int i = 0; i < COUNT; i++) {
		context("block %d", i);
		if (i % EVERY == 0) {
			CHECK_EQ(MUST(client.fd, QUERY, .handle = old[i].handle).out_block.address, old[i].dev);
			CHECK_OK(dmp_lookup(client.pool, old[i].cpu, &found, NULL));
			CHECK_EQ(found.handle, old[i].handle);
			CHECK_FILLED(old[i].cpu, 512, OURS);
			drop(old[i]);
		}
		CHECK_ERR(dmp_free(NULL, &old[i]), ENOENT);
		CHECK_ERR(TRY(client.fd, QUERY, .handle = old[i].handle), ENOENT);
	}
	CHECK_EQ(stream_figures(whole_client(&client)).blocks, 2 * COUNT);
	for (int i = 0; i < 2 * COUNT; i++)
		CHECK_EQ(MUST(client.fd, QUERY, .handle = new[i].handle).out_block.address, new[i].dev);
	CHECK_OK(dmp_free_batch(client.stream, new, 2 * COUNT, NULL));
	CHECK_EQ(stream_figures(whole_client(&client)).occupied_bytes, 0);
}

static struct dmp_block contested[1000];
static int contest_results[2][ARRAY_SIZE(contested)];
static pthread_barrier_t contest_start;

static void free_contested(unsigned int thread)
{
	for (size_t i = 0; i < ARRAY_SIZE(contested); i++) {
		if (i % 50 == 0)
			pthread_barrier_wait(&contest_start);
		contest_results[thread][i] = dmp_free(NULL, &contested[i]);
	}
}

TEST(of_two_threads_that_free_a_leased_block_one_gets_an_error)
{
	struct client client = leasing_client(device_region(MIB));

	for (size_t i = 0; i < ARRAY_SIZE(contested); i++)
		contested[i] = TAKE(client.stream, 512, 0, { .label = i % 2 ? "noted" : NULL });
	CHECK_OK(-pthread_barrier_init(&contest_start, NULL, 2));
	in_threads(2, free_contested);
	for (size_t i = 0; i < ARRAY_SIZE(contested); i++)
		CHECK_ERR(contest_results[0][i] + contest_results[1][i], ENOENT);
	CHECK_EQ(stream_figures(client.stream).frees, ARRAY_SIZE(contested));
	TAKE(client.stream, MIB);
}

struct looked_up {
	struct dmp_pool *pool;
	uint64_t random;
	struct dmp_block blocks[100];
};

static void look_up_all(void *data)
{
	struct looked_up *all = data;

	for (struct dmp_block *block = all->blocks; block < all->blocks + ARRAY_SIZE(all->blocks); block++) {
		uint64_t offsets[] = { block->size - 1, random_below(&all->random, block->size), 0 }, dev;
		struct dmp_block found;

		for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
			CHECK_OK(dmp_lookup(all->pool, (char *)block->cpu + offsets[i], &found, &dev));
			CHECK_EQ(found.handle, block->handle);
			CHECK_EQ(found.size, block->size);
			CHECK_EQ(dev, block->dev + offsets[i]);
		}
	}
}

static void check_lookups(uint64_t unit)
{
	struct client client = leasing_client(system_region(4 * MIB));
	struct looked_up all = { .pool = client.pool, .random = test_seed() };

	if (MUST(client.fd, INFO).out_min_unit > unit)
		skip("this region's cache lines are longer");
	CHECK_OK(dmp_set_setting(client.stream, DMP_SETTING_UNIT, unit));
	for (int round = 0; round < 10; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(all.blocks); i++) {
			struct dmp_block *block = &all.blocks[i];

			if (round && random_below(&all.random, 2))
				continue;
			if (round)
				drop(*block);
			*block = TAKE(client.stream, 1 + random_below(&all.random, 64 << i % 12));
		}
		/* The first lookup builds the index. */
		if (!round)
			look_up_all(&all);
		CHECK_EQ(mutexes_locked_by(look_up_all, &all), 0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(all.blocks); i++) {
		drop(all.blocks[i]);
		CHECK_ERR(dmp_lookup(client.pool, (char *)all.blocks[i].cpu + all.blocks[i].size / 2, NULL,
				     NULL), ENOENT);
	}
}

TEST(any_byte_of_a_leased_block_is_found_with_no_lock)
{
	check_lookups(512);
}

TEST(any_byte_of_a_leased_block_is_found_with_a_unit_of_64)
{
	check_lookups(64);
}

TEST(an_unordered_stream_with_a_lease_refuses_a_second_completion)
{
	struct client client = leasing_client(device_region(MIB));
	uint64_t point;

	client.stream = dmp_stream_create_with(client.pool, DMP_STREAM_UNORDERED);
	point = drop_pending(client.stream, take_leased(&client, PAGE));
	finish(client.stream, point);
	CHECK_ERR(dmp_complete(client.stream, point), EALREADY);
}
