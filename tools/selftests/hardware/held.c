// SPDX-License-Identifier: MIT
/* The device of a client that has died: when it can still write, and when it cannot. */
#include <linux/pci_regs.h>

#include "fence.h"
#include "rig.h"

static void set_bus_master(bool on)
{
	int config = CHECK_SYS(open(edu_file("config"), O_RDWR));
	uint16_t command;

	CHECK_EQ(pread(config, &command, sizeof(command), PCI_COMMAND), sizeof(command));
	command = (command & ~PCI_COMMAND_MASTER) | (on ? PCI_COMMAND_MASTER : 0);
	CHECK_EQ(pwrite(config, &command, sizeof(command), PCI_COMMAND), sizeof(command));
	close(config);
}

/* The clients that have yet to leave. */
static uint32_t clients_of(const char *node)
{
	struct devmempool_client_entry clients[4];
	int fd = observer_open(node);
	uint32_t count = LIST(fd, CLIENTS, clients, OF_REGION);

	close(fd);
	return count;
}

/* A region of 1 MiB, all of which a dead client has posted to edu. */
static const char *region_of_the_dead(uint32_t hold)
{
	const char *node = region_create(BOUND(.length = MIB));
	int fd = client_open(node);

	set_bus_master(true);
	MUST(fd, HOLD, .flags = hold);
	ALLOC(fd, .length = MIB);
	submit(fd, 0);
	close(fd);
	/* Long enough for several looks at the device. */
	sleep_ms(100);
	CHECK_EQ(clients_of(node), 1);
	/* A paged region holds only the addresses, unless it was asked to hold the memory. */
	CHECK_EQ(REGION_BYTES(observer_open(node), HELD),
		 region_can(node, CAP(PAGED)) && !hold ? 0 : MIB);
	return node;
}

TEST(device_that_stops_mastering_the_bus_ends_the_hold)
{
	const char *node = region_of_the_dead(0), *held = region_of_the_dead(DEVMEMPOOL_HOLD_ON);

	set_bus_master(false);
	EVENTUALLY(!clients_of(node));
	check_region_whole(node);
	sleep_ms(1000);
	CHECK_EQ(REGION_BYTES(observer_open(held), HELD), MIB);
}

TEST(device_removal_ends_the_hold)
{
	const char *node = region_of_the_dead(0), *held = region_of_the_dead(DEVMEMPOOL_HOLD_ON);

	CHECK_OK(write_text(edu_file("remove"), "1"));
	CHECK_OK(write_text("/sys/bus/pci/rescan", "1"));
	EVENTUALLY(!clients_of(node));
	check_region_whole(node);
	check_region_whole(held);
}

TEST(device_removal_makes_a_fence_count_that_signalled_during_the_hold)
{
	struct fence fence = fence_create();
	const char *node = region_create(BOUND(.length = MIB));
	int fd = client_open(node);
	uint64_t stream = MUST(fd, STREAM_CREATE, .flags = DEVMEMPOOL_STREAM_UNORDERED).out_stream;

	MUST(fd, HOLD, .flags = DEVMEMPOOL_HOLD_ON);
	ALLOC(fd, .stream = stream, .length = MIB);
	MUST(fd, FENCE, .stream = stream, .point = submit(fd, stream), .fd = fence.fd);
	close(fd);
	fence_signal(&fence);
	sleep_ms(100);
	CHECK_EQ(clients_of(node), 1);
	CHECK_OK(write_text(edu_file("remove"), "1"));
	CHECK_OK(write_text("/sys/bus/pci/rescan", "1"));
	EVENTUALLY(!clients_of(node));
}

static int import_new_frame(int importer, int owner, struct devmempool_block *frame,
			    struct devmempool_block *import)
{
	struct devmempool_import arg = ARG(IMPORT);
	int err;

	*frame = ALLOC(owner, .length = MIB, .flags = EXPORTABLE | DEVMEMPOOL_ALLOC_ZERO);
	arg.fd = export_block(owner, frame->handle, 0);
	err = CALL(importer, IMPORT, &arg);
	close(arg.fd);
	*import = arg.out_block;
	return err;
}

TEST(iommu_unmaps_a_dead_clients_import_and_keeps_its_addresses)
{
	const char *node = region_create(BOUND(.length = MIB, .dma_bits = 64));
	int dead = client_open(node), next = client_open(node);
	int owner = client_open(system_region(MIB));
	struct devmempool_block frame, posted, import;

	CHECK_OK(import_new_frame(dead, owner, &frame, &posted));
	device_writes(dead, posted.address, 2000, 1);
	block_free(owner, frame.handle);
	submit(dead, 0);
	close(dead);
	/* An IOMMU that flushes lazily frees addresses a little later. */
	sleep_ms(100);

	CHECK_OK(import_new_frame(next, owner, &frame, &import));
	CHECK(!blocks_overlap(&import, &posted));
	CHECK_OK(edu_transfer(engine(), EDU_TO_MEMORY, posted.address, 4));
	CHECK_FILLED(map_region(owner), MIB, 0);
	device_writes(next, import.address, 2000, 2);
	check_pattern(map_region(owner), 2000, 2);
}

TEST(iommu_that_has_no_room_for_an_import_says_so)
{
	int fd = client_open(region_create(BOUND(.length = MIB, .dma_bits = 24)));
	int owner = client_open(system_region(MIB)), err = 0;
	int dmabuf = export_block(owner, ALLOC(owner, .length = MIB, .flags = EXPORTABLE).handle, 0);

	/* The DMA API's debugging cannot count so many mappings for writing. */
	for (int i = 0; i < 16 && !err; i++)
		err = TRY(fd, IMPORT, .fd = dmabuf, .flags = READ_ONLY);
	CHECK_ERR(err, EADDRNOTAVAIL);
}

TEST(foreign_import_of_a_dead_client_is_out_of_the_iommu)
{
	int fd = importer_open(), heap = CHECK_SYS(open("/dev/dma_heap/system", O_RDONLY));
	int dmabuf = CHECK_OK(heap_alloc(heap, PAGE));
	uint64_t address = MUST(fd, IMPORT, .fd = dmabuf).out_block.address;
	bool translated = MUST(fd, INFO).out_capabilities & CAP(IOMMU);
	uint8_t *memory = map_range(dmabuf, 0, PAGE);

	device_writes(fd, address, 4, 1);
	memset(memory, 0, PAGE);
	submit(fd, 0);
	close(fd);
	CHECK_OK(edu_transfer(engine(), EDU_TO_MEMORY, address, 4));
	if (translated)
		CHECK_FILLED(memory, PAGE, 0);
	else
		check_pattern(memory, 4, 1);
}

TEST(foreign_buffer_that_an_iommu_has_no_room_for_says_so)
{
	int heap = CHECK_SYS(open("/dev/dma_heap/system", O_RDONLY)), fd;

	if (access(edu_file("iommu_group"), F_OK))
		skip("there is no IOMMU");
	fd = client_open(region_create(BOUND(.length = MIB, .dma_bits = 24)));
	CHECK_ERR(TRY(fd, IMPORT, .fd = CHECK_OK(heap_alloc(heap, 16 * MIB))), EADDRNOTAVAIL);
}
