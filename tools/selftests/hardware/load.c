// SPDX-License-Identifier: MIT
/* The module's parameters, and what keeps it loaded. Each test unloads it first. */
#include "rig.h"

static void restore_module(void)
{
	module_ensure_unloaded();
	CHECK_OK(module_load("size=4M"));
}

TEST(load_refuses_bad_parameters)
{
	module_ensure_unloaded();
	check_load_refused("backing=flash", EINVAL, "unknown backing");
	check_load_refused("bind=pci/0000:00:0f.7", ENOENT, "no device");
	check_load_refused("size=1T", ENOMEM, "of the 1048576M asked for");
	check_load_refused("size=1M heap=a/b", EINVAL, "bad heap name");
	restore_module();
}

TEST(load_passes_its_parameters_on)
{
	struct devmempool_info info;

	module_ensure_unloaded();
	CHECK_OK(module_load("size=6M min_segment=6M bind=pci/%s dma_bits=40 numa_node=0 heap=own",
			     edu_name()));
	info = region_info(DEFAULT_NODE);
	CHECK_EQ(info.out_largest_segment, 6 * MIB);
	CHECK_EQ(info.out_dma_bits, 40);
	CHECK_EQ(info.out_numa_node, 0);
	CHECK_CONTAINS(info.out_device, edu_name());
	CHECK_SYS(access("/dev/dma_heap/own", F_OK));
	check_round_trip(DEFAULT_NODE);
}

TEST(load_is_held_by_an_exported_block_that_outlives_its_client)
{
	struct devmempool_block block;
	int fd, dmabuf, observer;
	uint8_t *memory;

	restore_module();
	fd = client_open(DEFAULT_NODE);
	block = ALLOC(fd, .length = 16 * PAGE, .flags = EXPORTABLE);
	memory = map_range(fd, block.offset, block.length);
	fill_pattern(memory, block.length, 1);
	dmabuf = export_block(fd, block.handle, 0);
	CHECK_SYS(munmap(memory, block.length));
	close(fd);

	observer = observer_open(DEFAULT_NODE);
	EVENTUALLY(REGION_BYTES(observer, IDLE) == 4 * MIB - block.length);
	CHECK_EQ(REGION_BYTES(observer, EXPORTED), block.length);
	close(observer);
	CHECK_ERR(module_unload(), EWOULDBLOCK);

	memory = map_range(dmabuf, 0, block.length);
	close(dmabuf);
	CHECK_ERR(module_unload(), EWOULDBLOCK);
	check_pattern(memory, block.length, 1);
	CHECK_SYS(munmap(memory, block.length));
	EVENTUALLY(!module_unload());
	restore_module();
}

static void check_recipe(const char *parameters, uint32_t backing)
{
	module_ensure_unloaded();
	CHECK_OK(module_load("%s bind=pci/%s", parameters, edu_name()));
	CHECK_EQ(region_info(DEFAULT_NODE).out_backing, backing);
	check_round_trip(DEFAULT_NODE);
	restore_module();
}

TEST(reserved_recipe)
{
	check_recipe("backing=reserved base=0x20000000 size=32M", BACKING(RESERVED));
}

TEST(cma_recipe)
{
	check_recipe("backing=cma size=48M", BACKING(CMA));
}

/* Under swiotlb=force, every mapping is a copy. */
TEST(bounce_buffers_are_refused)
{
	char parameters[64];

	module_ensure_unloaded();
	snprintf(parameters, sizeof(parameters), "size=4M bind=pci/%s", edu_name());
	check_load_refused(parameters, EINVAL, "bouncing");
	CHECK_OK(module_load("backing=none"));
	/* Small enough that the DMA API would agree to bounce it. */
	check_refused(BOUND(.length = 4 * PAGE), EINVAL, "bouncing");
}
