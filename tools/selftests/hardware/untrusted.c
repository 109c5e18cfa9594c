// SPDX-License-Identifier: MIT
/* A device behind an external port, as on Thunderbolt; untrusted.sh makes the machine. */
#include "rig.h"

TEST(untrusted_device_reaches_every_segment)
{
	static struct devmempool_extent segments[1024];
	/* More than any run of this machine's memory. */
	const uint64_t size = 132 * MIB + 7 * PAGE;
	const char *node = region_create(BOUND(.length = size, .min_segment = 4 * MIB));
	int fd = client_open(node), source = importer_open();
	uint32_t count = LIST(observer_open(node), SEGMENTS, segments, OF_REGION);
	struct devmempool_block block = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE, .length = size,
					      .reserve = 2 * size, .granule = PAGE);
	uint8_t *memory = map_range(fd, block.offset, size);

	CHECK_GT(count, 1);
	CHECK(region_can(node, CAP(IOMMU)));
	count = block_extents(fd, block.handle, segments, ARRAY_SIZE(segments));
	for (uint32_t i = 0; i < count; i++) {
		device_writes(source, segments[i].address + segments[i].length - 2000, 2000, i);
		memory += segments[i].length;
		check_pattern(memory - 2000, 2000, i);
	}
}

TEST(untrusted_device_with_too_few_addresses_is_refused)
{
	check_refused(BOUND(.length = 32 * MIB, .dma_bits = 24), ENOMEM, "untrusted");
	/* None of them has stayed in use. */
	check_round_trip(region_create(BOUND(.length = 4 * MIB, .dma_bits = 24)));
}
