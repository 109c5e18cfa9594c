// SPDX-License-Identifier: MIT
/* Windowed, expandable, scattered, exported and imported blocks, and sessions. */
#include "shim.h"

TEST(slots_rotate_at_an_aligned_stride)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_options options = { .alignment = 2048 };
	struct dmp_block block, found, plain = TAKE(client.stream, 1);
	struct dmp_view slot;

	CHECK_OK(dmp_alloc_windowed(client.stream, 2500, 3, 0, &options, &block));
	CHECK(block.size == 2500 && block.stride == 4096 && block.slots == 3);
	for (uint64_t frame = 0; frame < 7; frame++) {
		CHECK_OK(dmp_slot(&block, frame, &slot));
		CHECK_EQ(slot.dev, block.dev + frame % 3 * 4096);
		CHECK_EQ(PTR(slot.cpu), PTR(block.cpu) + slot.offset);
		CHECK_EQ(slot.size, 2500);
		CHECK_OK(dmp_sync_view(&slot, DMP_TO_DEVICE));
	}
	CHECK_OK(dmp_lookup(client.pool, slot.cpu, &found, NULL));
	CHECK(!memcmp(&found, &block, sizeof(block)));
	CHECK_FAILS(dmp_resize(&block, 1, 0, 0), EINVAL, "only plain and expandable");
	CHECK_NULL(dmp_realloc(client.stream, block.cpu, 1), EINVAL, "windowed");
	drop(block);

	CHECK_ERR(dmp_slot(&block, 0, &slot), ENOENT);
	CHECK_FAILS(dmp_slot(&plain, 0, &slot), EINVAL, "only a windowed block");
	CHECK_FAILS(dmp_alloc_windowed(client.stream, 1, 0, 0, NULL, &block), EINVAL, "one slot");
	CHECK_FAILS(dmp_alloc_windowed(client.stream, 1ULL << 62, 8, 0, NULL, &block), EOVERFLOW,
		    "8 slots");
}

/* Every extent's ends are where a lookup says they are. Returns how many extents there are. */
static int check_extents(const struct dmp_block *block)
{
	struct dmp_extent extents[64];
	int count = CHECK_OK(dmp_get_extents(block, extents, ARRAY_SIZE(extents)));
	uint64_t offset = 0, dev;

	CHECK_EQ(count, block->extents);
	CHECK_EQ(count, dmp_get_extents(block, NULL, 0));
	CHECK_FAILS(dmp_get_extents(block, extents, count - 1), EMSGSIZE, "room for");
	CHECK_OK(dmp_get_extents(block, extents, count));
	CHECK_EQ(extents[0].dev, block->dev);
	for (int i = 0; i < count; i++) {
		CHECK_EQ(extents[i].offset, offset);
		CHECK_OK(dmp_lookup(block->pool, (char *)block->cpu + offset, NULL, &dev));
		CHECK_EQ(dev, extents[i].dev);
		offset += extents[i].length;
		CHECK_OK(dmp_lookup(block->pool, (char *)block->cpu + offset - 1, NULL, &dev));
		CHECK_EQ(dev, extents[i].dev + extents[i].length - 1);
	}
	CHECK_EQ(offset, block->length);
	return count;
}

/* Leaves every other 64 KiB of a 1 MiB region idle. */
static struct client client_with_holes(void)
{
	struct client client = client_start(system_region(MIB));
	struct dmp_block blocks[16];

	for (int i = 0; i < 16; i++)
		blocks[i] = TAKE(client.stream, 64 * KIB);
	for (int i = 0; i < 16; i++)
		if (blocks[i].offset / (64 * KIB) % 2)
			drop(blocks[i]);
	return client;
}

TEST(an_expandable_block_keeps_its_pointer)
{
	struct client client = client_with_holes();
	struct dmp_block block, before;
	char *start;

	CHECK_OK(dmp_alloc_expandable(client.stream, 0, 2 * MIB, 0, NULL, &block));
	start = block.cpu;
	CHECK(gives_sigbus(start));
	for (int step = 0; step < 6; step++) {
		CHECK_OK(dmp_resize(&block, (step + 1) * 64 * KIB, 0, 0));
		memset(start + step * 64 * KIB, step, 64 * KIB);
		CHECK_EQ(check_extents(&block), step + 1);
	}
	before = block;
	CHECK_FAILS(dmp_resize(&block, 3 * MIB, 0, 0), ERANGE, "reservation");
	CHECK_FAILS(dmp_resize(&block, MIB, 0, 0), ENOSPC, "full");
	CHECK_ERR(dmp_resize(&block, MIB, DMP_SCATTER, 0), EOPNOTSUPP);
	CHECK(!memcmp(&block, &before, sizeof(block)));

	CHECK_OK(dmp_resize(&block, 128 * KIB, 0, 0));
	CHECK(block.cpu == start && block.size == 128 * KIB);
	CHECK_FILLED(start + 64 * KIB, 64 * KIB, 1);
	CHECK_EQ(check_extents(&block), 2);
	CHECK_ERR(dmp_lookup(client.pool, start + 128 * KIB, NULL, NULL), ENOENT);
	CHECK_ERR(dmp_sync(&before, 0, before.length, DMP_TO_DEVICE), ERANGE);
	drop(block);
	CHECK_EQ(try_read(start), -SIGSEGV);
}

TEST(a_scattered_block_has_one_pointer)
{
	struct client client = client_with_holes();
	unsigned int mappings;
	struct dmp_block block;
	char *moved;

	/* That is often enough for a lease to start, which maps its table. */
	for (int i = 0; i < 20; i++)
		CHECK_ERR(dmp_alloc(client.stream, 256 * KIB, 0, &block), ENOBUFS);
	mappings = node_mappings();
	CHECK_OK(dmp_alloc(client.stream, 256 * KIB, DMP_SCATTER, &block));
	CHECK_EQ(block.kind, DMP_KIND_SCATTERED);
	CHECK_EQ(check_extents(&block), 4);
	memset(block.cpu, 5, 256 * KIB);
	moved = dmp_realloc(client.stream, block.cpu, 1000);
	CHECK(moved);
	CHECK_FILLED(moved, 1000, 5);
	CHECK_OK(dmp_free_pointer(client.stream, moved));
	CHECK_EQ(node_mappings(), mappings);
}

TEST(an_empty_expandable_block_is_known_by_its_pointer)
{
	struct dmp_stream *stream = client_start(DEFAULT_NODE).stream;
	struct dmp_block block;
	uint64_t dev;

	CHECK_OK(dmp_alloc_expandable(stream, 0, MIB, 0, NULL, &block));
	CHECK_ERR(dmp_lookup(block.pool, block.cpu, NULL, &dev), ENOENT);
	CHECK_ERR(dmp_lookup(block.pool, (char *)block.cpu + 1, NULL, NULL), ENOENT);
	CHECK(dmp_realloc(stream, block.cpu, PAGE) == block.cpu);
	CHECK_OK(dmp_resize(&block, 0, 0, 0));
	CHECK_OK(dmp_free_pointer(stream, block.cpu));
	CHECK_EQ(stream_figures(stream).blocks, 0);
}

TEST(an_export_can_be_imported)
{
	struct client client = client_start(DEFAULT_NODE), other = client_start(DEFAULT_NODE);
	struct dmp_block block = TAKE(client.stream, 100, DMP_EXPORTABLE), imported;
	struct dmp_block small = TAKE(client.stream, 100);
	struct dmp_options options = { .session = 4, .label = "frame" };
	int dmabuf = CHECK_OK(dmp_export(&block, DMP_READ_ONLY));
	struct dmp_extent extent;

	CHECK_FAILS(dmp_export(&small, 0), EINVAL, "DMP_EXPORTABLE");
	CHECK_FAILS(dmp_resize(&block, 200, 0, 0), EBUSY, "exported");
	CHECK_FAILS(dmp_import(other.stream, client.fd, 0, NULL, &imported), EBADF,
		    "not a dma-buf");
	CHECK_FAILS(dmp_import(other.stream, dmabuf, 0, NULL, &imported), EBADF, "DMP_READ_ONLY");
	CHECK_FAILS(dmp_import(other.stream, dmabuf, DMP_READ_ONLY,
			       &(struct dmp_options){ .deadline = DMP_FOREVER }, &imported),
		    EINVAL, "only a label and a session");
	CHECK_OK(dmp_import(other.stream, dmabuf, DMP_READ_ONLY, &options, &imported));
	CHECK(imported.kind == DMP_KIND_IMPORTED && !imported.cpu && imported.size == PAGE);
	CHECK_EQ(dmp_get_extents(&imported, &extent, 1), 1);
	CHECK_EQ(extent.dev, block.dev);
	ioctls_made = 0;
	CHECK_OK(dmp_sync(&imported, 0, PAGE, DMP_TO_DEVICE));
	CHECK_EQ(ioctls_made, 1);

	close(dmabuf);
	drop(block);
	CHECK_EQ(STREAM_BYTES(client.stream, EXPORTED), PAGE);
	drop(imported);
	EVENTUALLY(!STREAM_BYTES(client.stream, EXPORTED));
}

TEST(a_session_ends_its_blocks_of_every_kind)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_options options = { .session = UINT64_MAX };
	struct dmp_block plain = TAKE(client.stream, 512, 0, options), growing, arena;
	struct dmp_block kept = TAKE(stream_add(&client), 512, 0, options);
	struct dmp_block second = TAKE(client.stream, 512, 0, { .session = 2 });
	struct dmp_block none = TAKE(client.stream, 512);
	struct dmp_session_figures figures;
	struct dmp_view item;

	CHECK_OK(dmp_alloc_expandable(client.stream, PAGE, MIB, 0, &options, &growing));
	CHECK_OK(dmp_alloc_arena(client.stream, 1024, 0, &options, &arena));
	CHECK_OK(dmp_arena_take(&arena, 1, 0, &item));
	CHECK_OK(dmp_ref(&kept));
	drop(TAKE(client.stream, 512, 0, options));
	CHECK_OK(dmp_get_session_figures(client.pool, UINT64_MAX, &figures));
	CHECK(figures.blocks == 4 && figures.bytes == 2048 + PAGE);
	CHECK_ERR(dmp_get_session_figures(client.pool, 1, &figures), ENOENT);
	CHECK_ERR(dmp_session_free(client.pool, 0), ENOENT);

	CHECK_EQ(dmp_session_free(client.pool, UINT64_MAX), 4);
	CHECK_FAILS(dmp_session_free(client.pool, UINT64_MAX), ENOENT, "no session");
	CHECK_EQ(try_read(growing.cpu), -SIGSEGV);
	CHECK_ERR(dmp_free(NULL, &plain), ENOENT);
	CHECK_ERR(dmp_arena_take(&arena, 1, 0, &item), ENOENT);
	CHECK_EQ(dmp_session_free_all(client.pool), 1);
	CHECK_EQ(dmp_session_free_all(client.pool), 0);
	CHECK_ERR(dmp_free(NULL, &second), ENOENT);
	drop(kept);
	drop(none);
	CHECK_EQ(stream_figures(whole_client(&client)).blocks, 0);
}

static struct dmp_pool *racing_pool;

static int free_session_at_once(unsigned int command, void *arg, int result)
{
	(void)arg;
	if (command == DEVMEMPOOL_IOC_ALLOC)
		CHECK_EQ(dmp_session_free(racing_pool, 1), 1);
	return result;
}

TEST(a_block_whose_session_ends_before_its_call_returns_is_not_kept)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block block;

	racing_pool = client.pool;
	after_ioctl = free_session_at_once;
	/* No lease serves a block with a boundary. */
	block = TAKE(client.stream, 512, 0, { .session = 1, .boundary = PAGE });
	CHECK_ERR(dmp_free(NULL, &block), ENOENT);
}
