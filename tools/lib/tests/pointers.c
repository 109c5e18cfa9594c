// SPDX-License-Identifier: MIT
#include "shim.h"

static struct dmp_block block_at(struct client *client, const void *pointer)
{
	struct dmp_block block;

	CHECK_OK(dmp_lookup(client->pool, pointer, &block, NULL));
	return block;
}

TEST(any_byte_of_a_live_block_is_found)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block blocks[40], found;
	uint64_t dev;

	/* Half come before the index is built, and half after. */
	for (int i = 0; i < 40; i++) {
		if (i == 20)
			CHECK_FAILS(dmp_lookup(client.pool, &dev, NULL, NULL), ENOENT,
				    "no live block");
		CHECK_OK(dmp_alloc(client.stream, 1 + 300 * i, 0, &blocks[i]));
	}
	for (int i = 0; i < 40; i += 2)
		drop(blocks[i]);
	for (int i = 0; i < 40; i++) {
		char *last = (char *)blocks[i].cpu + blocks[i].length - 1;

		if (i % 2 == 0) {
			CHECK_ERR(dmp_lookup(client.pool, blocks[i].cpu, NULL, NULL), ENOENT);
			CHECK_ERR(dmp_lookup(client.pool, last, NULL, NULL), ENOENT);
			continue;
		}
		CHECK_OK(dmp_lookup(client.pool, last, &found, &dev));
		CHECK(!memcmp(&found, &blocks[i], sizeof(found)));
		CHECK_EQ(dev, found.dev + found.length - 1);
		CHECK_EQ(block_at(&client, found.cpu).handle, found.handle);
		CHECK_OK(dmp_sync_pointer(client.pool, last, 1, DMP_TO_DEVICE));
		CHECK_ERR(dmp_sync_pointer(client.pool, last, 2, DMP_TO_DEVICE), ERANGE);
	}
	CHECK_ERR(dmp_lookup(client.pool, NULL, NULL, NULL), ENOENT);
}

TEST(only_a_blocks_first_byte_frees_it)
{
	struct client client = client_start(DEFAULT_NODE);
	char *pointer = dmp_malloc(client.stream, 0);

	CHECK(pointer);
	CHECK_FAILS(dmp_free_pointer(client.stream, pointer + 8), EINVAL, "8 bytes into it");
	CHECK_ERR(dmp_free_pointer(client.stream, &client), ENOENT);
	CHECK_ERR(dmp_free_pointer(client_start(DEFAULT_NODE).stream, pointer), ENOENT);
	CHECK_OK(dmp_free_pointer(client.stream, NULL));
	next_point(client.stream);
	CHECK_OK(dmp_free_pointer(client.stream, pointer));
	CHECK_EQ(STREAM_BYTES(client.stream, PENDING), 512);
	CHECK_ERR(dmp_free_pointer(client.stream, pointer), ENOENT);
}

TEST(calloc_zeroes_and_aligned_alloc_aligns)
{
	struct client client = client_start(DEFAULT_NODE);
	char *pointer;

	for (int round = 0; round < 3; round++) {
		pointer = dmp_calloc(client.stream, 30, 100);
		CHECK_FILLED(pointer, 3000, 0);
		memset(pointer, 1, 3000);
		CHECK_OK(dmp_free_pointer(client.stream, pointer));
	}
	CHECK_NULL(dmp_calloc(client.stream, SIZE_MAX / 2, 3), EOVERFLOW, "overflows");
	CHECK(dmp_malloc(client.stream, 1));
	pointer = dmp_aligned_alloc(client.stream, 256 * KIB, 1);
	CHECK_EQ(PTR(pointer) % PAGE, 0);
	CHECK_EQ(block_at(&client, pointer).dev % (256 * KIB), 0);
	CHECK_NULL(dmp_aligned_alloc(client.stream, 3, 1), EINVAL, "power of two");
}

TEST(realloc_stays_in_place_where_the_neighbour_is_idle)
{
	struct client client = client_start(DEFAULT_NODE);
	char *pointer = dmp_realloc(client.stream, NULL, 64 * KIB);

	memset(pointer, 4, 1000);
	CHECK(dmp_realloc(client.stream, pointer, 1000) == pointer);
	CHECK_ERR(dmp_lookup(client.pool, pointer + 1024, NULL, NULL), ENOENT);
	CHECK(dmp_realloc(client.stream, pointer, 32 * KIB) == pointer);
	CHECK_EQ(block_at(&client, pointer + 32 * KIB - 1).size, 32 * KIB);
	CHECK_OK(try_write(pointer + 32 * KIB - 1, 1));
	CHECK_FILLED(pointer, 1000, 4);
	CHECK(dmp_realloc(client.stream, pointer, 0) == pointer);
	CHECK_EQ(stream_figures(client.stream).allocations, 1);
}

TEST(realloc_moves_a_block_with_its_label_and_session)
{
	struct client client = client_start(system_region(MIB));
	struct dmp_options options = { .label = "tensor", .session = 3 };
	struct dmp_block blocks[4], block;
	struct dmp_details details;
	char *moved;

	for (int i = 0; i < 4; i++) {
		block = TAKE(client.stream, 256 * KIB, 0, options);
		blocks[block.offset / (256 * KIB)] = block;
	}
	memset(blocks[0].cpu, 6, 256 * KIB);
	CHECK_FAILS(dmp_resize(&blocks[0], 512 * KIB, 0, 0), ENOBUFS,
		    "what follows it is not idle");
	CHECK_NULL(dmp_realloc(client.stream, blocks[0].cpu, 512 * KIB), ENOSPC, "full");

	drop(blocks[2]);
	drop(blocks[3]);
	next_point(client.stream);
	moved = dmp_realloc(client.stream, blocks[0].cpu, 512 * KIB);
	CHECK(moved && moved != blocks[0].cpu);
	CHECK_EQ(dmp_last_failure()->code, ENOSPC);
	CHECK_FILLED(moved, 256 * KIB, 6);
	CHECK_EQ(STREAM_BYTES(client.stream, PENDING), 256 * KIB);
	block = block_at(&client, moved);
	CHECK_OK(dmp_get_details(&block, &details));
	CHECK(details.session == 3 && !strcmp(details.label, "tensor"));
}
