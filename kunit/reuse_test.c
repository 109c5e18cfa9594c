// SPDX-License-Identifier: GPL-2.0
/* An allocation that follows one free on the shared page, and may get its memory. */
#include <linux/sched/mm.h>

#include "client/drain.h"
#include "support/rig.h"

static int set_up(struct kunit *test)
{
	test->priv = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	return 0;
}

static struct dmp_stream *stream_of(struct rig *rig)
{
	return dmp_client_peek_stream(rig->client, rig->stream);
}

static void free_by_page(struct rig *rig, u64 handle, u64 point)
{
	struct devmempool_stream_page *page = stream_of(rig)->timeline.page;

	page->ring[page->tail] = (struct devmempool_ring_entry){ handle, point };
	page->tail = (page->tail + 1) % DEVMEMPOOL_RING_ENTRIES;
}

static void each_block_is_new_and_counted(struct kunit *test)
{
	struct rig *rig = test->priv;
	const struct dmp_stream *stream = stream_of(rig);
	struct devmempool_block block = ALLOC(rig, .length = SZ_4K), old;

	/* Round the ring, and past the end of a run of serial numbers. */
	for (unsigned int i = 1; i <= 2000; i++) {
		old = block;
		free_by_page(rig, old.handle, 0);
		block = ALLOC(rig, .length = SZ_4K - i % 512);
		CHECK_EQ(block.address, old.address);
		CHECK_EQ(block.offset, old.offset);
		CHECK_EQ(block.length, SZ_4K);
		CHECK_EQ(stream->timeline.page->head, stream->timeline.page->tail);
		CHECK_EQ(dmp_block_free(rig->client, old.handle, NULL), -ENOENT);
		CHECK_EQ(stream->pool.requested.now, SZ_4K - i % 512);
		CHECK_EQ(stream->pool.frees, i);
		CHECK_EQ(stream->pool.allocations, i + 1);
		CHECK_EQ(stream->nr_blocks, 1);
	}
	CHECK_EQ(stream->rejected, 0);
}

static void memory_in_use_is_not_taken_over(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block block = ALLOC(rig, .length = SZ_1M);
	u64 point = rig_submit(rig);

	free_by_page(rig, block.handle, point);
	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_1M), -EAGAIN);

	block = ALLOC(rig, .length = SZ_1M, .flags = DEVMEMPOOL_ALLOC_DEVICE_ONLY);
	free_by_page(rig, block.handle, 0);
	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_1M), -EAGAIN);
	rig_complete(rig, point);

	block = ALLOC(rig, .length = SZ_1M);
	CHECK_EQ(dmp_block_ref(rig->client, block.handle), 0);
	free_by_page(rig, block.handle, 0);
	CHECK(TRY_ALLOC(rig, .length = SZ_1M));
	free_by_page(rig, block.handle + BIT_ULL(DEVMEMPOOL_HANDLE_SLOT_BITS), 0);
	CHECK(TRY_ALLOC(rig, .length = SZ_1M));
	CHECK_EQ(stream_of(rig)->rejected, 1);
}

static void bad_length_is_refused_and_the_free_counts(struct kunit *test)
{
	struct rig *rig = test->priv;

	free_by_page(rig, ALLOC(rig, .length = 1).handle, 0);
	CHECK_EQ(TRY_ALLOC(rig, .length = 0), -EINVAL);
	free_by_page(rig, ALLOC(rig, .length = 1).handle, 0);
	CHECK_EQ(TRY_ALLOC(rig, .length = U64_MAX), -EOVERFLOW);
	CHECK_EQ(stream_of(rig)->nr_blocks, 0);
}

static void freed_span_still_merges_first(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block low = ALLOC(rig, .length = 512), high = ALLOC(rig, .length = 512);

	CHECK_EQ(high.address, low.address + 512);
	rig_free(rig, &low);
	free_by_page(rig, high.handle, 0);
	CHECK_EQ(ALLOC(rig, .length = 512).address, low.address);
}

static void set_limit(struct kunit *test, struct dmp_client *client, u64 stream, u64 limit)
{
	struct devmempool_configure args = {
		.flags = DEVMEMPOOL_SET_LIMIT, .stream = stream, .limit = limit,
	};

	CHECK_EQ(dmp_stream_configure(client, &args), 0);
}

static void limit_that_was_passed_once_does_not_forbid_pending_memory(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block block = ALLOC(rig, .length = SZ_256K);
	u64 stream = rig->stream;
	struct devmempool_block other;

	rig->stream = rig_stream(rig, rig->client);
	other = ALLOC(rig, .length = SZ_256K);
	free_by_page(rig, other.handle, rig_submit(rig));
	set_limit(test, rig->client, rig->stream, SZ_128K);
	set_limit(test, rig->client, DEVMEMPOOL_CLIENT_STREAM, 3 * SZ_128K);
	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_4K, .flags = DEVMEMPOOL_ALLOC_DEVICE_ONLY), -EDQUOT);

	swap(rig->stream, stream);
	rig_free(rig, &block);
	swap(rig->stream, stream);
	CHECK_EQ(TRY_ALLOC(rig, .length = SZ_4K, .flags = DEVMEMPOOL_ALLOC_DEVICE_ONLY), 0);
}

static void pending_memory_amid_a_hole_is_paid_for(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block ends[] = { ALLOC(rig, .length = SZ_16K), ALLOC(rig, .length = SZ_16K) };
	struct devmempool_block block = ALLOC(rig, .length = SZ_16K);

	CHECK(block.offset >= SZ_16K && block.offset <= SZ_1M - SZ_32K);
	rig_free(rig, &ends[0]);
	rig_free(rig, &ends[1]);
	free_by_page(rig, block.handle, rig_submit(rig));
	set_limit(test, rig->client, DEVMEMPOOL_CLIENT_STREAM, 3 * SZ_8K);
	CHECK_EQ(TRY_ALLOC(rig, .length = 3 * SZ_8K, .flags = DEVMEMPOOL_ALLOC_DEVICE_ONLY), 0);
}

static void pending_bytes_amid_a_page_are_paid_for(struct kunit *test)
{
	struct rig *rig = test->priv;
	struct devmempool_block ends[] = { ALLOC(rig, .length = SZ_1K), ALLOC(rig, .length = SZ_1K) };
	struct devmempool_block block = ALLOC(rig, .length = SZ_1K);

	CHECK(!PAGE_ALIGNED(block.offset));
	rig_free(rig, &ends[0]);
	rig_free(rig, &ends[1]);
	free_by_page(rig, block.handle, rig_submit(rig));
	set_limit(test, rig->client, rig->stream, block.length + 512);
	CHECK_EQ(TRY_ALLOC(rig, .length = block.length + 512, .flags = DEVMEMPOOL_ALLOC_DEVICE_ONLY), 0);
}

static void check_relief_passes(struct kunit *test, struct rt_mutex *lock, u64 handle)
{
	struct dmp_stream *stream = stream_of(test->priv);
	unsigned int flags;

	free_by_page(test->priv, handle, 0);
	rt_mutex_lock(lock);
	flags = memalloc_noreclaim_save();
	dmp_stream_drain(stream, true, 0);
	memalloc_noreclaim_restore(flags);
	rt_mutex_unlock(lock);
	CHECK_EQ(stream->nr_blocks, 1);
	CHECK(dmp_stream_needs_drain(stream));
	CHECK_EQ(dmp_stream_drain(stream, true, 0), 0);
	CHECK_EQ(stream->nr_blocks, 0);
}

static void relief_for_the_host_waits_for_no_lock_to_read_a_free(struct kunit *test)
{
	struct rig *rig = test->priv;

	check_relief_passes(test, &rig->client->sessions.lock,
			    ALLOC(rig, .length = SZ_4K, .session = 1).handle);
	check_relief_passes(test, &rig->client->l1.mapping.lock,
			    ALLOC(rig, .length = SZ_4K, .kind = DEVMEMPOOL_KIND_EXPANDABLE,
				  .reserve = SZ_64K).handle);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(each_block_is_new_and_counted),
	KUNIT_CASE(memory_in_use_is_not_taken_over),
	KUNIT_CASE(bad_length_is_refused_and_the_free_counts),
	KUNIT_CASE(freed_span_still_merges_first),
	KUNIT_CASE(limit_that_was_passed_once_does_not_forbid_pending_memory),
	KUNIT_CASE(pending_memory_amid_a_hole_is_paid_for),
	KUNIT_CASE(pending_bytes_amid_a_page_are_paid_for),
	KUNIT_CASE(relief_for_the_host_waits_for_no_lock_to_read_a_free),
	{}
};

static struct kunit_suite suite = { .name = "dmp_reuse", .init = set_up, .test_cases = cases };

kunit_test_suite(suite);
