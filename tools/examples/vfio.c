// SPDX-License-Identifier: MIT
/*
 * A driver on VFIO, whose IOMMU domain is its own: a block's device address
 * means nothing there, so it maps blocks by their CPU pointers. The device must
 * be bound to vfio-pci; vfio.sh does that.
 */
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "edu.h"
#include "example.h"

#define SIZE		3000
/* A block's offset in the region makes a ready I/O address. This keeps those clear of MSI's. */
#define IOVA_BASE	(4ULL << 30)

static int system_must(int result, const char *what)
{
	if (result < 0)
		err(EXIT_FAILURE, "%s", what);
	return result;
}

static int open_group(const char *device)
{
	char path[128], link[100] = "";

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/iommu_group", device);
	system_must(readlink(path, link, sizeof(link) - 1), "the device is behind no IOMMU");
	snprintf(path, sizeof(path), "/dev/vfio/%s", basename(link));
	return system_must(open(path, O_RDWR), path);
}

static uint64_t region_offset(int device, unsigned int index)
{
	struct vfio_region_info region = { .argsz = sizeof(region), .index = index };

	system_must(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &region), "region info");
	return region.offset;
}

/* Returns the container. */
static int open_device(struct edu *edu)
{
	int container = system_must(open("/dev/vfio/vfio", O_RDWR), "/dev/vfio/vfio");
	uint16_t command = PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER;
	int group, device;

	device_must(edu_find(edu));
	group = open_group(edu->name);
	system_must(ioctl(group, VFIO_GROUP_SET_CONTAINER, &container), "set container");
	system_must(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), "set IOMMU");
	device = system_must(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, edu->name), edu->name);
	system_must(pwrite(device, &command, sizeof(command),
			   region_offset(device, VFIO_PCI_CONFIG_REGION_INDEX) + PCI_COMMAND),
		    "enable bus mastering");
	edu->registers = mmap(NULL, EDU_REGISTERS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, device,
			      region_offset(device, VFIO_PCI_BAR0_REGION_INDEX));
	if (edu->registers == MAP_FAILED)
		err(EXIT_FAILURE, "map the registers");
	return container;
}

static uint64_t map_block(int container, const struct dmp_block *block)
{
	struct vfio_iommu_type1_dma_map map = {
		.argsz = sizeof(map),
		.flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
		.vaddr = (uintptr_t)block->cpu,
		.iova = IOVA_BASE + block->offset,
		.size = block->length,
	};

	system_must(ioctl(container, VFIO_IOMMU_MAP_DMA, &map), "map a block");
	return map.iova;
}

/* Before the free: while VFIO pins a page, no other client can have it. */
static void unmap_block(int container, const struct dmp_block *block)
{
	struct vfio_iommu_type1_dma_unmap unmap = {
		.argsz = sizeof(unmap), .iova = IOVA_BASE + block->offset, .size = block->length,
	};

	system_must(ioctl(container, VFIO_IOMMU_UNMAP_DMA, &unmap), "unmap a block");
}

int main(void)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct dmp_stream *stream = must_have(dmp_stream_create(pool));
	struct dmp_block source, target;
	uint64_t from, to;
	struct edu edu;
	int container = open_device(&edu);
	int64_t point;

	/* An IOMMU maps whole pages, so let no other block share them. */
	must(dmp_set_setting(stream, DMP_SETTING_UNIT, getpagesize()));
	must(dmp_alloc(stream, SIZE, 0, &source));
	must(dmp_alloc(stream, SIZE, DMP_ZERO, &target));
	from = map_block(container, &source);
	to = map_block(container, &target);
	for (int i = 0; i < SIZE; i++)
		((uint8_t *)source.cpu)[i] = 1 + i % 251;
	must(dmp_sync(&source, 0, SIZE, DMP_TO_DEVICE));
	must(dmp_sync(&target, 0, SIZE, DMP_TO_DEVICE));

	point = must(dmp_submit(stream));
	device_must(edu_copy(&edu, to, from, SIZE));
	must(dmp_complete(stream, point));

	must(dmp_sync(&target, 0, SIZE, DMP_FROM_DEVICE));
	if (memcmp(target.cpu, source.cpu, SIZE))
		errx(EXIT_FAILURE, "the target differs from the source");
	printf("edu copied %d bytes through VFIO's IOMMU domain: all match\n", SIZE);

	unmap_block(container, &source);
	unmap_block(container, &target);
	must(dmp_free(stream, &source));
	must(dmp_free(stream, &target));
	dmp_close(pool);
	edu_close(&edu);
	return 0;
}
