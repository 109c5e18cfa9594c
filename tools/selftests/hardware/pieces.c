// SPDX-License-Identifier: MIT
/* Transfers in memory that was not mapped with the region: blocks of pieces, and grown memory. */
#include "client.h"
#include "rig.h"

TEST(iommu_serves_one_extent_from_holes)
{
	const char *node = region_create(BOUND(.length = 66 * MIB, .dma_bits = 32));
	struct client client = client_start(node);
	int fd = client_open(node);
	struct dmp_extent extent;
	struct dmp_block block;
	uint8_t *memory;

	leave_holes(client.stream, MIB, 2);
	CHECK_ERR(TRY_TAKE(client.stream, 2 * MIB), ENOBUFS);
	block = TAKE(client.stream, 32 * MIB, DMP_SCATTER, { .max_extents = 1 });
	memory = block.cpu;
	CHECK_EQ(dmp_get_extents(&block, &extent, 1), 1);
	CHECK_EQ(extent.dev, block.dev);
	CHECK_EQ(extent.length, 32 * MIB);

	/* The first seam and the last. */
	fill_pattern(memory + MIB - 1000, 2000, 1);
	CHECK_OK(dmp_sync(&block, 0, block.length, DMP_TO_DEVICE));
	device_reads(fd, block.dev + MIB - 1000, 2000, 1);
	device_writes(fd, block.dev + 31 * MIB - 1000, 2000, 2);
	CHECK_OK(dmp_sync(&block, 31 * MIB - 1000, 2000, DMP_FROM_DEVICE));
	check_pattern(memory + 31 * MIB - 1000, 2000, 2);
}

TEST(iommu_aligns_the_whole_and_not_the_pieces)
{
	const char *node = region_create(BOUND(.length = 16 * MIB, .dma_bits = 32));
	struct client client = client_start(node);
	int fd = client_open(node);
	struct dmp_block block;

	/* The holes are of 3 MiB, and none starts at a multiple of 4. */
	leave_holes(client.stream, MIB, 4);
	for (uint64_t size = 3 * MIB; size <= 8 * MIB; size += 5 * MIB) {
		block = TAKE(client.stream, size, DMP_SCATTER,
			     { .max_extents = 1, .alignment = 4 * MIB, .boundary = 8 * MIB });
		CHECK_EQ(block.extents, 1);
		CHECK_EQ(block.dev % (4 * MIB), 0);
		fill_pattern((uint8_t *)block.cpu + size - 2000, 2000, 1);
		CHECK_OK(dmp_sync(&block, 0, size, DMP_TO_DEVICE));
		device_reads(fd, block.dev + size - 2000, 2000, 1);
		drop(block);
	}
	CHECK_ERR(TRY_TAKE(client.stream, MIB, DMP_SCATTER, { .max_extents = 1, .alignment = 4 * MIB }),
		  ENOBUFS);
}

TEST(iommu_with_no_addresses_for_pieces_changes_nothing)
{
	/* Of 32 MiB of addresses, these two regions leave less than 8. */
	struct client client = client_start(region_create(BOUND(.length = 16 * MIB, .dma_bits = 25)));
	struct dmp_figures before, after;

	region_create(BOUND(.name = "filler", .length = 8 * MIB, .dma_bits = 25));
	leave_holes(client.stream, MIB, 2);
	before = stream_figures(client.stream);
	CHECK_ERR(TRY_TAKE(client.stream, 8 * MIB, DMP_SCATTER, { .max_extents = 1 }),
		  EADDRNOTAVAIL);
	after = stream_figures(client.stream);
	CHECK_EQ(after.blocks, before.blocks);
	CHECK_EQ(after.allocations, before.allocations);
	CHECK_EQ(after.occupied_bytes, before.occupied_bytes);
	drop(TAKE(client.stream, 8 * MIB, DMP_SCATTER));

	/* The kernel takes addresses back lazily. */
	destroy("filler");
	EVENTUALLY(!TRY_TAKE(client.stream, 8 * MIB, DMP_SCATTER, { .max_extents = 1 }));
}

TEST(device_reaches_grown_memory)
{
	const char *node = region_create(BOUND(.name = "growing", .length = MIB,
					       .max_length = 64 * MIB, .dma_bits = 32));
	struct client client = client_start(node);
	struct dmp_block first = TAKE(client.stream, MIB);
	struct dmp_info info;

	fill_pattern(first.cpu, 2000, 1);
	CHECK_OK(dmp_sync(&first, 0, 2000, DMP_TO_DEVICE));
	/* The second time, in memory that has been given back and taken again. */
	for (int round = 0; round < 2; round++) {
		struct dmp_block grown = TAKE(client.stream, 4 * MIB, DMP_ZERO);
		uint64_t last = grown.length - 2000;

		CHECK_OK(dmp_get_info(client.pool, &info));
		CHECK_GE(info.present_size, 5 * MIB);
		CHECK_OK(edu_copy(engine(), grown.dev + last, first.dev, 2000));
		CHECK_OK(edu_copy(engine(), grown.dev, grown.dev + last, 2000));
		CHECK_OK(dmp_sync(&grown, 0, grown.length, DMP_FROM_DEVICE));
		check_pattern(grown.cpu, 2000, 1);
		check_pattern((uint8_t *)grown.cpu + last, 2000, 1);
		drop(grown);
		CHECK_OK(dmp_recycle(whole_client(&client), 0));
		EVENTUALLY((MUST(client.fd, RECLAIM), !dmp_get_info(client.pool, &info)) &&
			   info.present_size == MIB);
	}
	dmp_close(client.pool);
	destroy("growing");
}
