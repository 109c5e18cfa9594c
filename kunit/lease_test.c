// SPDX-License-Identifier: GPL-2.0
/* A lease whose holder has stopped in the middle of a free, so that nothing can be marked. */
#include "client/lease.h"
#include "support/rig.h"

#define BLOCKS	2

static struct dmp_stream *stream_of(struct rig *rig)
{
	return dmp_client_peek_stream(rig->client, rig->stream);
}

/* Places BLOCKS live blocks of a page each, and takes the lease's lock. Returns their nodes. */
static struct devmempool_node *stop_in_call(struct rig *rig)
{
	struct devmempool_lease args = {
		.stream = rig->stream,
		.version = DEVMEMPOOL_LEASE_VERSION,
		.length = BLOCKS * PAGE_SIZE,
		.table_bytes = DEVMEMPOOL_TABLE_BYTES,
		.pages = 1,
	};
	struct devmempool_node *nodes, *hole;
	struct kunit *test = rig->test;
	struct dmp_table_page *page;

	CHECK_EQ(dmp_stream_lend(rig->client, &args), 0);
	CHECK(args.out_open);
	nodes = dmp_table_link(stream_of(rig), args.out_nodes, &page);
	hole = stream_of(rig)->lease.head->offers;
	for (unsigned int i = 0; i < BLOCKS; i++, hole->start += PAGE_SIZE)
		nodes[i] = (struct devmempool_node){
			.tag = DEVMEMPOOL_LEASED_HANDLE | BIT_ULL(DEVMEMPOOL_HANDLE_SLOT_BITS) |
			       dmp_node_slot(page, &nodes[i]),
			.start = hole->start,
			.end = hole->start + PAGE_SIZE,
		};
	stream_of(rig)->lease.head->lock = 1;
	return nodes;
}

/* The rest of the call that had stopped. */
static void finish_free(struct rig *rig, struct devmempool_node *node)
{
	struct kunit *test = rig->test;

	if (node->taken == DEVMEMPOOL_TAKEN_BLOCK)
		CHECK_EQ(dmp_block_free(rig->client, node->tag, NULL), 0);
	else
		node->tag = 1;
	stream_of(rig)->lease.head->lock = 2;
}

static void free_that_a_setting_overtakes_obeys_it(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_DEVICE, SZ_1M);
	struct devmempool_configure args = { .flags = DEVMEMPOOL_SET_KEEP_IDLE, .stream = rig->stream };
	struct devmempool_node *nodes = stop_in_call(rig);
	struct devmempool_stream_entry entry;

	CHECK_EQ(dmp_stream_configure(rig->client, &args), 0);
	finish_free(rig, nodes);
	dmp_stream_stats(stream_of(rig), NULL, &entry);
	CHECK_EQ(entry.figures.idle_bytes, 0);
	CHECK_EQ(entry.figures.bytes[DEVMEMPOOL_STATE_LIVE], PAGE_SIZE);
}

static void pending_block_taken_with_no_mark_counts_once(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_DEVICE, SZ_1M);
	struct devmempool_recycle args = { .stream = rig->stream };
	struct devmempool_node *nodes = stop_in_call(rig);
	struct devmempool_stream_entry entry;

	nodes[1].stamp = rig_submit(rig);
	nodes[1].tag &= ~DEVMEMPOOL_LEASED_HANDLE;
	CHECK_EQ(dmp_stream_recycle(rig->client, &args), 0);
	CHECK(!nodes[1].taken);
	finish_free(rig, nodes);
	dmp_stream_stats(stream_of(rig), NULL, &entry);
	CHECK_EQ(entry.figures.bytes[DEVMEMPOOL_STATE_PENDING], PAGE_SIZE);
	CHECK_EQ(entry.figures.bytes[DEVMEMPOOL_STATE_CACHED], PAGE_SIZE);
}

static void hole_that_is_partly_taken_counts_in_the_largest(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_DEVICE, SZ_1M);
	struct devmempool_recycle args = { .stream = rig->stream };
	struct devmempool_node *nodes = stop_in_call(rig);
	struct devmempool_figures figures;

	nodes[1].tag = 1;
	CHECK_EQ(dmp_stream_recycle(rig->client, &args), 0);
	finish_free(rig, nodes);
	nodes[0].end = nodes[1].end;
	nodes[1].tag = 0;
	CHECK_EQ(dmp_region_stats(rig->region, NULL, &figures), 0);
	CHECK_EQ(figures.largest_idle, SZ_1M);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(free_that_a_setting_overtakes_obeys_it),
	KUNIT_CASE(pending_block_taken_with_no_mark_counts_once),
	KUNIT_CASE(hole_that_is_partly_taken_counts_in_the_largest),
	{}
};

static struct kunit_suite suite = { .name = "dmp_lease", .test_cases = cases };

kunit_test_suite(suite);
