// SPDX-License-Identifier: MIT
/* The board of edges.dts. */
#include "rig.h"

#define SPARE_BASE	0x63000000
#define SPARE_SIZE	(4 * MIB)

static void check_range(const char *node, uint64_t address, uint64_t length)
{
	struct devmempool_extent segments[2];

	CHECK_EQ(LIST(observer_open(node), SEGMENTS, segments, OF_REGION), 1);
	CHECK_EQ(segments[0].address, address);
	CHECK_EQ(segments[0].length, length);
}

TEST(edge_of_a_range_is_rounded_inwards)
{
	check_range(DEFAULT_NODE "-long", 0x60000000, MIB);
	check_range(DEFAULT_NODE "-shifted", 0x61000000 + PAGE, MIB - PAGE);
}

TEST(edge_range_with_no_whole_page_is_refused)
{
	int log = kernel_log_open();

	CHECK_SYS_ERR(access(DEFAULT_NODE "-tiny", F_OK), ENOENT);
	CHECK(write_text("/sys/bus/platform/drivers/devmempool/bind", "pool-tiny"));
	CHECK_CONTAINS(kernel_log_read(log), "holds no whole page: ");
}

TEST(edge_no_map_range_can_be_named)
{
	check_round_trip(region_create(BOUND(.backing = BACKING(RESERVED), .base = SPARE_BASE,
					     .length = SPARE_SIZE)));
	/* Neither RAM nor in any node. */
	check_refused(BOUND(.backing = BACKING(RESERVED), .base = 0xb000000, .length = MIB), EBUSY,
		      "not reserved");
}

/* With memory above 4 GiB. */
TEST(noncoherent_import_that_would_bounce_is_refused)
{
	int fd = client_open(region_create(BOUND(.length = MIB, .dma_bits = 32)));
	int owner = client_open(system_region(MIB));
	struct devmempool_block high = ALLOC(owner, .length = PAGE, .flags = EXPORTABLE);
	struct devmempool_block low = ALLOC(fd, .length = PAGE, .flags = EXPORTABLE);

	CHECK(!(MUST(fd, INFO).out_capabilities & CAP(COHERENT)));
	CHECK_GE(high.address, 4 * GIB);
	CHECK_ERR(TRY(fd, IMPORT, .fd = export_block(owner, high.handle, 0)), EOPNOTSUPP);
	CHECK_EQ(MUST(fd, IMPORT, .fd = export_block(fd, low.handle, 0)).out_block.address,
		 low.address);
}

TEST(noncoherent_device_stays_so_with_a_wider_mask)
{
	CHECK(!(MUST(importer_open(), INFO).out_capabilities & CAP(COHERENT)));
}
