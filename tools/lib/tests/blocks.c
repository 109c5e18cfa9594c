// SPDX-License-Identifier: MIT
/* Plain blocks, and what every kind shares. */
#include "shim.h"

static struct dmp_details details_of(const struct dmp_block *block)
{
	struct dmp_details details;

	CHECK_OK(dmp_get_details(block, &details));
	return details;
}

TEST(a_block_is_described_whole)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block block;
	uint8_t *bytes;

	TAKE(client.stream, 1);
	memset(&block, 0xff, sizeof(block));
	CHECK_OK(dmp_alloc(client.stream, 700, 0, &block));
	CHECK(block.pool == client.pool);
	CHECK(block.size == 700 && block.length == 1024);
	CHECK(block.kind == DMP_KIND_PLAIN && block.extents == 1 && !block.stride && !block.slots);
	CHECK_FILLED(block.reserved, sizeof(block.reserved), 0);
	CHECK_EQ(block.dev, MUST(client.fd, QUERY, .handle = block.handle).out_block.address);
	memset(block.cpu, 9, 700);
	bytes = map_range(client.fd, block.offset - block.offset % PAGE, 2 * PAGE);
	CHECK_FILLED(bytes + block.offset % PAGE, 700, 9);
}

TEST(a_failed_allocation_leaves_its_result_alone)
{
	struct client client = client_start(system_region(MIB));
	struct dmp_block blocks[2], before[2];

	memset(blocks, 0xff, sizeof(blocks));
	memset(before, 0xff, sizeof(before));
	CHECK_ERR(dmp_alloc(client.stream, 2 * MIB, 0, blocks), ENOSPC);
	CHECK_ERR(dmp_alloc_batch(client.stream, (uint64_t[]){ MIB, MIB }, 2, 0, NULL, blocks),
		  ENOSPC);
	CHECK(!memcmp(blocks, before, sizeof(blocks)));
}

TEST(options_reach_the_module)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block block = TAKE(client.stream, 1, 0,
				      { .alignment = 64 * KIB, .label = "weights", .session = 5 });
	struct dmp_details details = details_of(&block);

	CHECK_EQ(block.dev % (64 * KIB), 0);
	CHECK(!strcmp(details.label, "weights"));
	CHECK(details.session == 5 && details.references == 1 && details.length == 512);
	CHECK_EQ(details.stream, dmp_stream_id(client.stream));
}

TEST(a_bad_request_gets_a_sentence)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_stream *stream = client.stream;
	struct dmp_block block;

	CHECK_FAILS(dmp_alloc(stream, 0, 0, &block), EINVAL, "size must be at least 1");
	CHECK_FAILS(dmp_alloc(stream, UINT64_MAX, 0, &block), EOVERFLOW, "overflows");
	CHECK_FAILS(dmp_alloc(stream, 1, 1 << 20, &block), EOPNOTSUPP, "0x100000 are unknown");
	CHECK_FAILS(TRY_TAKE(stream, 1, 0, { .alignment = 48 }), EINVAL, "power of two");
	CHECK_FAILS(TRY_TAKE(stream, 1, 0, { .granule = PAGE }), EINVAL, "only an expandable");
	CHECK_FAILS(TRY_TAKE(stream, 1, 0, { .max_extents = 2 }), EINVAL, "max_extents");
	CHECK_FAILS(TRY_TAKE(stream, 1, 0, { .reserved2[0] = 1 }), EOPNOTSUPP, "reserved");
	CHECK_EQ(dmp_last_failure()->reason, DMP_REASON_NONE);
	CHECK_EQ(stream_figures(stream).allocations, 0);
}

TEST(null_is_refused_and_not_followed)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block block = TAKE(client.stream, 1), zeroed = { 0 };

	CHECK_FAILS(dmp_alloc(NULL, 1, 0, &zeroed), EINVAL, "the stream is NULL");
	CHECK_FAILS(dmp_alloc(client.stream, 1, 0, NULL), EINVAL, "the result is NULL");
	CHECK_FAILS(dmp_free(client.stream, NULL), EINVAL, "the block is NULL");
	CHECK_FAILS(dmp_submit(NULL), EINVAL, "stream");
	CHECK_NULL(dmp_stream_create(NULL), EINVAL, "the pool is NULL");
	CHECK_ERR(dmp_alloc_batch(client.stream, NULL, 1, 0, NULL, &zeroed), EINVAL);
	CHECK_ERR(dmp_free_at(client.stream, NULL, 0), EINVAL);
	CHECK_ERR(dmp_free_batch(NULL, NULL, 1, NULL), EINVAL);
	CHECK_ERR(dmp_free_pointer(NULL, block.cpu), EINVAL);
	CHECK_ERR(dmp_get_details(&block, NULL), EINVAL);
	CHECK_ERR(dmp_get_figures(client.stream, NULL), EINVAL);
	CHECK_ERR(dmp_sync_view(NULL, DMP_TO_DEVICE), EINVAL);
	CHECK_ERR(dmp_resize(NULL, 1, 0, 0), EINVAL);
	CHECK_ERR(dmp_free(NULL, &zeroed), ENOENT);
	CHECK_ERR(dmp_free_at(NULL, &zeroed, 0), ENOENT);
	CHECK_ERR(dmp_ref(&zeroed), ENOENT);
	CHECK_OK(dmp_stream_destroy(NULL));
	CHECK(!dmp_stream_pool(NULL) && !dmp_stream_id(NULL));
}

static void check_shortage(int result, unsigned int reason, const char *name, uint64_t largest)
{
	CHECK_EQ(dmp_last_failure()->code, -result);
	CHECK_EQ(dmp_last_failure()->reason, reason);
	CHECK_EQ(dmp_last_failure()->largest, largest);
	CHECK(!strcmp(dmp_reason_name(reason), name));
	CHECK_CONTAINS(dmp_last_error(), name);
}

TEST(each_shortage_has_its_reason_and_the_largest_span)
{
	struct client client = client_start(device_region(4 * MIB));
	struct dmp_stream *stream = client.stream, *limited = stream_add(&client);
	struct dmp_block blocks[4], block;

	CHECK_OK(dmp_set_setting(limited, DMP_SETTING_LIMIT, MIB));
	check_shortage(TRY_TAKE(limited, 2 * MIB), DMP_REASON_OVER_LIMIT, "over the limit", MIB);
	for (int i = 0; i < 4; i++) {
		block = TAKE(stream, MIB);
		blocks[block.offset / MIB] = block;
	}
	check_shortage(dmp_alloc(stream, MIB, 0, &block), DMP_REASON_FULL, "full", 0);
	drop(blocks[0]);
	drop(blocks[2]);
	check_shortage(TRY_TAKE(stream, 2 * MIB), DMP_REASON_FRAGMENTED, "fragmented", MIB);
	CHECK_CONTAINS(dmp_last_error(), "cannot allocate 2 MiB");
	drop_pending(stream, blocks[1]);
	check_shortage(TRY_TAKE(stream_add(&client), 2 * MIB), DMP_REASON_NOT_NOW, "not now", MIB);
	CHECK(!strcmp(dmp_reason_name(99), "none"));
}

TEST(a_stale_or_foreign_block_is_refused_at_once)
{
	struct client client = client_start(DEFAULT_NODE), other = client_start(DEFAULT_NODE);
	struct dmp_block stale = TAKE(client.stream, 512), foreign = TAKE(other.stream, 512);

	drop(stale);
	/* The new block may well have the old one's slot. */
	TAKE(client.stream, 512);
	CHECK_FAILS(dmp_free(client.stream, &stale), ENOENT, "has been freed");
	CHECK_ERR(dmp_free_at(client.stream, &stale, 0), ENOENT);
	CHECK_ERR(dmp_ref(&stale), ENOENT);
	CHECK_ERR(dmp_promote(&stale), ENOENT);
	CHECK_ERR(dmp_resize(&stale, 1, 0, 0), ENOENT);
	CHECK_ERR(dmp_sync(&stale, 0, 1, DMP_TO_DEVICE), ENOENT);
	CHECK_ERR(dmp_prefault(&stale, 0, 1), ENOENT);
	CHECK_ERR(dmp_export(&stale, 0), ENOENT);
	CHECK_FAILS(dmp_free(client.stream, &foreign), ENOENT, "another pool");
	CHECK_ERR(dmp_use(client.stream, &foreign), ENOENT);
	stale.handle = UINT64_MAX;
	CHECK_ERR(dmp_free(NULL, &stale), ENOENT);
	CHECK_EQ(stream_figures(client.stream).blocks, 1);
	CHECK_EQ(stream_figures(other.stream).blocks, 1);
}

TEST(a_block_lives_until_its_last_reference)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block block = TAKE(client.stream, 512);

	CHECK_OK(dmp_ref(&block));
	CHECK_OK(dmp_ref(&block));
	drop(block);
	CHECK_EQ(details_of(&block).references, 2);
	drop(block);
	CHECK_OK(try_write(block.cpu, 1));
	drop(block);
	CHECK_ERR(dmp_free(NULL, &block), ENOENT);
	CHECK_EQ(stream_figures(client.stream).blocks, 0);
}

TEST(a_batch_is_all_or_nothing_and_is_freed_until_one_fails)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block blocks[300];
	uint64_t sizes[300];
	size_t freed;

	for (size_t i = 0; i < 300; i++)
		sizes[i] = 1 + 7 * i;
	CHECK_OK(dmp_alloc_batch(client.stream, sizes, 300, 0, NULL, blocks));
	for (size_t i = 0; i < 300; i++)
		memset(blocks[i].cpu, i, sizes[i]);
	for (size_t i = 0; i < 300; i++) {
		CHECK_FILLED(blocks[i].cpu, sizes[i], i);
		CHECK_EQ(blocks[i].size, sizes[i]);
		CHECK_EQ(MUST(client.fd, QUERY, .handle = blocks[i].handle).out_requested,
			 sizes[i]);
	}
	CHECK_OK(dmp_promote(&blocks[70]));
	drop(blocks[280]);
	CHECK_ERR(dmp_free_batch(NULL, blocks, 300, &freed), ENOENT);
	CHECK_EQ(freed, 280);
	CHECK_EQ(stream_figures(whole_client(&client)).blocks, 19);
	CHECK_OK(dmp_free_batch(client.stream, blocks + 281, 19, NULL));

	CHECK_FAILS(dmp_alloc_batch(client.stream, sizes, 0, 0, NULL, blocks), EINVAL, "not 0");
	CHECK_ERR(dmp_alloc_batch(client.stream, sizes, SIZE_MAX, 0, NULL, blocks), EMFILE);
	sizes[200] = 0;
	CHECK_FAILS(dmp_alloc_batch(client.stream, sizes, 300, 0, NULL, blocks), EINVAL,
		    "at least 1");
	CHECK_EQ(stream_figures(whole_client(&client)).blocks, 0);
}

TEST(records_grow_with_the_blocks)
{
	static struct dmp_block blocks[10000];
	struct client client = client_start(device_region(GIB));

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		CHECK_OK(dmp_alloc(client.stream, 512, 0, &blocks[i]));
	/* Many times what the shared page has room for. */
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		drop(blocks[i]);
	CHECK_EQ(stream_figures(client.stream).frees, ARRAY_SIZE(blocks));
}

static uint64_t faults_touching(struct client *client, char *start, size_t length)
{
	uint64_t before = stream_figures(whole_client(client)).faults;

	for (size_t at = 0; at < length; at += PAGE)
		CHECK_OK(try_write(start + at, 1));
	return stream_figures(whole_client(client)).faults - before;
}

TEST(prefaulted_memory_takes_no_fault)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_stream *fixed = stream_add(&client);
	struct dmp_block block = TAKE(client.stream, MIB);

	CHECK_GT(faults_touching(&client, block.cpu, MIB), 0);
	CHECK_EQ(faults_touching(&client, TAKE(client.stream, MIB, DMP_PREFAULT).cpu, MIB), 0);

	CHECK_OK(dmp_alloc_expandable(client.stream, MIB, 4 * MIB, 0, NULL, &block));
	CHECK_OK(dmp_prefault(&block, 1, MIB - 1));
	CHECK_FAILS(dmp_prefault(&block, 1, MIB), ERANGE, "of a block of 1 MiB");
	CHECK_OK(dmp_resize(&block, 2 * MIB, DMP_PREFAULT, 0));
	CHECK_EQ(faults_touching(&client, block.cpu, 2 * MIB), 0);

	CHECK_OK(dmp_fix(fixed, MIB, 0));
	CHECK_FAILS(dmp_fix(fixed, MIB, 0), EBUSY, "fixed already");
	block = TAKE(fixed, MIB);
	CHECK_FAILS(dmp_promote(&block), EBUSY, "fixed stream");
	if (!maps_each_block())
		CHECK_EQ(faults_touching(&client, block.cpu, MIB), 0);
}

static int mock_incoherence(unsigned int command, void *arg, int result)
{
	if (command == DEVMEMPOOL_IOC_INFO)
		((struct devmempool_info *)arg)->out_capabilities &= ~DEVMEMPOOL_CAP_COHERENT;
	return result;
}

static int mock_coherence(unsigned int command, void *arg, int result)
{
	if (command == DEVMEMPOOL_IOC_INFO)
		((struct devmempool_info *)arg)->out_capabilities |= DEVMEMPOOL_CAP_COHERENT;
	return result;
}

static unsigned long ioctls_syncing(void)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block block = TAKE(client.stream, 1024);
	struct dmp_range ranges[] = {
		{ block.handle, 0, 100, DMP_TO_DEVICE, 0 },
		{ block.handle, 513, 511, DMP_FROM_DEVICE, 0 },
	};

	ioctls_made = 0;
	CHECK_OK(dmp_sync(&block, 3, 1021, DMP_TO_DEVICE));
	CHECK_OK(dmp_sync(&block, 1024, 0, DMP_TO_DEVICE));
	CHECK_OK(dmp_sync_ranges(client.pool, ranges, 2));
	CHECK_OK(dmp_sync_ranges(client.pool, NULL, 0));
	CHECK_FAILS(dmp_sync(&block, 3, 1022, DMP_TO_DEVICE), ERANGE, "of a block of 1 KiB");
	CHECK_ERR(dmp_sync(&block, 2, UINT64_MAX, DMP_TO_DEVICE), ERANGE);
	CHECK_FAILS(dmp_sync(&block, 0, 1, 3), EINVAL, "direction");
	ranges[1].reserved = 1;
	CHECK_ERR(dmp_sync_ranges(client.pool, ranges, 2), EOPNOTSUPP);
	return ioctls_made;
}

TEST(a_sync_enters_the_kernel_only_where_the_region_is_not_coherent)
{
	after_ioctl = mock_coherence;
	CHECK_EQ(ioctls_syncing(), 0);
	after_ioctl = mock_incoherence;
	CHECK_EQ(ioctls_syncing(), 3);
}

static void check_label(struct dmp_stream *stream, const char *given, const char *kept)
{
	struct dmp_block block = TAKE(stream, 1, 0, { .label = given });
	struct dmp_details details = details_of(&block);

	context("%s", details.label);
	CHECK(!strcmp(details.label, kept));
}

TEST(a_long_label_keeps_its_end)
{
	struct dmp_stream *stream = client_start(DEFAULT_NODE).stream;

	check_label(stream, "a label of just thirty-one byte", "a label of just thirty-one byte");
	check_label(stream, "model.layers.10.self_attn.q_proj.weight",
		    "~ers.10.self_attn.q_proj.weight");
	check_label(stream, "a\303\251 then twenty-nine more bytes.", "~ then twenty-nine more bytes.");
}

TEST(a_stream_labels_the_blocks_that_have_no_label)
{
	struct dmp_stream *stream = client_start(DEFAULT_NODE).stream;
	struct dmp_block old = TAKE(stream, 1);

	CHECK_OK(dmp_set_label(stream, "kv-cache"));
	check_label(stream, NULL, "kv-cache");
	check_label(stream, "weights", "weights");
	CHECK_OK(dmp_promote(&old));
	CHECK_OK(dmp_set_label(stream, NULL));
	check_label(stream, NULL, "");
	CHECK(!strcmp(details_of(&old).label, "kv-cache"));
}

TEST(a_label_is_the_name_of_its_dma_buf)
{
	struct dmp_stream *stream = client_start(DEFAULT_NODE).stream;
	struct dmp_block block = TAKE(stream, 1, DMP_EXPORTABLE, { .label = "frame" });

	CHECK_CONTAINS(read_text("/proc/self/fdinfo/%d", (int)CHECK_OK(dmp_export(&block, 0))),
		       "\nname:\tframe\n");
}
