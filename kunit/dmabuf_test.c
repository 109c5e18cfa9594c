// SPDX-License-Identifier: GPL-2.0
/* Exportable and imported blocks. */
#include "memory/memory.h"

#include "support/foreign.h"
#include "support/rig.h"

#define EXPORTABLE	DEVMEMPOOL_ALLOC_EXPORTABLE

static void exportable_owns_whole_pages(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	struct devmempool_block block = ALLOC(rig, .length = 1);

	CHECK_EQ(PTR_ERR(dmp_block_export(rig->client, block.handle, false, O_RDWR)), -EINVAL);
	block = ALLOC(rig, .length = 1, .flags = EXPORTABLE);
	CHECK(PAGE_ALIGNED(block.address));
	CHECK_EQ(rig_export(rig, rig->client, block.handle)->size, PAGE_SIZE);
	CHECK_EQ(rig_resize(rig, &block, 2 * PAGE_SIZE, 0), -EBUSY);
}

static void exported_memory_waits_for_the_last_dmabuf(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	struct devmempool_block block = ALLOC(rig, .length = SZ_1M, .flags = EXPORTABLE);
	struct dma_buf *first = rig_export(rig, rig->client, block.handle);
	struct dma_buf *last = rig_export(rig, rig->client, block.handle);

	rig_fill(rig, block.address, SZ_1M, 0xaa);
	rig_free(rig, &block);
	rig_put_dmabuf(rig, first);
	CHECK_EQ(TRY_ALLOC(rig, .length = 1, .flags = DEVMEMPOOL_ALLOC_DEVICE_ONLY), -ENOSPC);
	dmp_client_end(rig->client);
	rig->client = rig_open(rig, 0);
	rig->stream = DEVMEMPOOL_CLIENT_STREAM;
	CHECK_EQ(TRY_ALLOC(rig, .length = 1), -ENOSPC);
	CHECK(rig_is_filled(rig, block.address, SZ_1M, 0xaa));
	rig_put_dmabuf(rig, last);
	CHECK(rig_is_filled(rig, ALLOC(rig, .length = SZ_1M).address, SZ_1M, 0));
}

static void vmap_shows_the_extents_in_order(struct kunit *test)
{
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, 4 * PAGE_SIZE);
	struct devmempool_block block;
	struct devmempool_extent *extents;
	struct dma_buf *dmabuf;
	struct iosys_map map;
	u64 handles[4];
	unsigned int i;

	for (i = 0; i < 4; i++) {
		block = ALLOC(rig, .length = PAGE_SIZE);
		handles[block.offset / PAGE_SIZE] = block.handle;
	}
	CHECK_EQ(dmp_block_free(rig->client, handles[0], NULL), 0);
	CHECK_EQ(dmp_block_free(rig->client, handles[2], NULL), 0);
	block = ALLOC(rig, .kind = DEVMEMPOOL_KIND_EXPANDABLE, .length = 2 * PAGE_SIZE,
		      .reserve = SZ_1M, .flags = EXPORTABLE);
	extents = rig_extents(rig, &block);
	dmabuf = rig_export(rig, rig->client, block.handle);
	CHECK_EQ(dma_buf_vmap_unlocked(dmabuf, &map), 0);
	memset(map.vaddr, 1, PAGE_SIZE);
	memset(map.vaddr + PAGE_SIZE, 2, PAGE_SIZE);
	dma_buf_vunmap_unlocked(dmabuf, &map);
	CHECK(rig_is_filled(rig, extents[0].address, PAGE_SIZE, 1));
	CHECK(rig_is_filled(rig, extents[1].address, PAGE_SIZE, 2));
}

static void imported_has_extents_and_is_freed_in_stream_order(struct kunit *test)
{
	struct foreign_buffer *buffer = foreign_buffer_create(test);
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	struct devmempool_import args = { .stream = rig->stream };
	struct devmempool_extent *extents;
	u64 point = rig_submit(rig);

	CHECK_EQ(dmp_block_import(rig->client, &args, NULL, buffer->dmabuf), 0);
	CHECK_EQ(args.out_block.length, FOREIGN_PAGES * PAGE_SIZE);
	CHECK_EQ(args.out_block.extents, 2);
	extents = rig_extents(rig, &args.out_block);
	CHECK_EQ(extents[0].address, FOREIGN_ADDRESS);
	CHECK_EQ(extents[0].length, 2 * PAGE_SIZE);
	CHECK_EQ(extents[1].address, FOREIGN_ADDRESS + 3 * PAGE_SIZE);

	rig_free(rig, &args.out_block);
	CHECK_EQ(rig_bytes(rig, DEVMEMPOOL_STATE_IDLE), SZ_1M);
	CHECK_EQ(buffer->mappings, 1);
	rig_complete(rig, point);
	rig_settle();
	CHECK_EQ(buffer->mappings, 0);
}

/* Any of its streams may have been using it, as with its own pages. */
static void a_dead_clients_import_outlasts_the_work_of_every_stream(struct kunit *test)
{
	struct foreign_buffer *buffer = foreign_buffer_create(test);
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_1M);
	struct devmempool_import args = { .stream = DEVMEMPOOL_CLIENT_STREAM };
	u64 bytes = 0;

	CHECK_EQ(dmp_block_import(rig->client, &args, NULL, buffer->dmabuf), 0);
	rig_submit(rig);
	dmp_client_end(rig->client);
	rig_settle();
	CHECK_EQ(buffer->mappings, 1);
	CHECK(dmp_client_release(rig->client, &bytes));
	rig_settle();
	CHECK_EQ(buffer->mappings, 0);
}

static int import(struct rig *rig, struct dma_buf *dmabuf)
{
	struct devmempool_import args = { .stream = rig->stream };

	return dmp_block_import(rig->client, &args, NULL, dmabuf);
}

static void an_exporters_errno_becomes_one_of_ours(struct kunit *test)
{
	struct foreign_buffer *buffer = foreign_buffer_create(test);
	struct rig *rig = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_64K);

	buffer->error = -ERESTARTSYS;
	CHECK_EQ(import(rig, buffer->dmabuf), -EINTR);
	buffer->error = -ENOSPC;
	CHECK_EQ(import(rig, buffer->dmabuf), -EOPNOTSUPP);
}

static void a_slow_exporter_holds_up_no_other_import(struct kunit *test)
{
	struct foreign_buffer *buffer = foreign_buffer_create(test);
	struct rig *slow = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_64K);
	struct rig *other = rig_create(test, DEVMEMPOOL_BACKING_SYSTEM, SZ_64K);

	CHECK_EQ(dmp_dma_borrow(&slow->region->memory.dma), 0);
	KUNIT_EXPECT_EQ(test, import(other, buffer->dmabuf), 0);
	KUNIT_EXPECT_EQ(test, import(slow, buffer->dmabuf), 0);
	dmp_dma_return(&slow->region->memory.dma);
	CHECK_EQ(import(slow, buffer->dmabuf), 0);
}

/* The cells of a multi-function device do. */
static void devices_that_share_a_mask_borrow_it_in_turn(struct kunit *test)
{
	struct dmp_dma *a = &rig_create(test, DEVMEMPOOL_BACKING_SYSTEM,
					SZ_64K)->region->memory.dma;
	struct dmp_dma *b = &rig_create(test, DEVMEMPOOL_BACKING_SYSTEM,
					SZ_64K)->region->memory.dma;
	u64 *own = b->dev->dma_mask;
	int err;

	CHECK_EQ(dmp_dma_borrow(a), 0);
	b->dev->dma_mask = a->dev->dma_mask;
	err = WHEN_KILLED(dmp_dma_borrow(b));
	if (!err)
		dmp_dma_return(b);
	b->dev->dma_mask = own;
	dmp_dma_return(a);
	CHECK_EQ(err, -EINTR);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(exportable_owns_whole_pages),
	KUNIT_CASE(exported_memory_waits_for_the_last_dmabuf),
	KUNIT_CASE(vmap_shows_the_extents_in_order),
	KUNIT_CASE(imported_has_extents_and_is_freed_in_stream_order),
	KUNIT_CASE(a_dead_clients_import_outlasts_the_work_of_every_stream),
	KUNIT_CASE(an_exporters_errno_becomes_one_of_ours),
	KUNIT_CASE(a_slow_exporter_holds_up_no_other_import),
	KUNIT_CASE(devices_that_share_a_mask_borrow_it_in_turn),
	{}
};

static struct kunit_suite suite = { .name = "dmp_dmabuf", .test_cases = cases };

kunit_test_suite(suite);
