// SPDX-License-Identifier: MIT
#include <limits.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "rig.h"

struct edu *engine(void)
{
	static struct edu edu;

	if (!edu.registers) {
		CHECK_OK(edu_open(&edu));
		CHECK_OK(edu_wait(&edu));
	}
	return &edu;
}

const char *edu_name(void)
{
	static struct edu edu;

	if (!*edu.name)
		CHECK_OK(edu_find(&edu));
	return edu.name;
}

const char *edu_file(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/%s", edu_name(), name);
	return path;
}

void edu_bind_driver(const char *module, const char *driver)
{
	CHECK_EQ(shell("test -d /sys/bus/pci/drivers/%s || modprobe %s", driver, module), 0);
	CHECK_OK(write_text(edu_file("driver_override"), driver));
	CHECK_OK(write_text("/sys/bus/pci/drivers_probe", edu_name()));
	CHECK_SYS(access(edu_file("driver"), F_OK));
}

void edu_unbind_driver(void)
{
	CHECK_OK(write_text(edu_file("driver/unbind"), edu_name()));
	CHECK_OK(write_text(edu_file("driver_override"), "\n"));
}

struct devmempool_region_create bound_to_edu(struct devmempool_region_create arg)
{
	snprintf(arg.device, sizeof(arg.device), "pci/%s", edu_name());
	return arg;
}

struct devmempool_region_create setup_request(void)
{
	const char *setup = getenv("SETUP") ?: "system";

	if (!strcmp(setup, "cma"))
		return BOUND(.length = SETUP_SIZE, .backing = BACKING(CMA));
	if (!strcmp(setup, "reserved"))
		return BOUND(.length = SETUP_SIZE, .backing = BACKING(RESERVED),
			     .base = RESERVED_BASE);
	if (strcmp(setup, "system"))
		FAIL("no region of SETUP=%s can be made", setup);
	return BOUND(.length = SETUP_SIZE, .dma_bits = 64);
}

const char *setup_region(void)
{
	const char *setup = getenv("SETUP");

	if (!setup || *setup != '/')
		return region_create(setup_request());
	CHECK_SYS(chmod(setup, 0666));
	check_region_whole(setup);
	return setup;
}

struct devmempool_info region_info(const char *node)
{
	int fd = observer_open(node);
	struct devmempool_info info = MUST(fd, INFO);

	close(fd);
	return info;
}

bool region_can(const char *node, uint64_t capability)
{
	return region_info(node).out_capabilities & capability;
}

int try_destroy(const char *name)
{
	struct devmempool_region_destroy arg = ARG(REGION_DESTROY);
	int control = CHECK_SYS(open(CONTROL_NODE, O_RDWR)), result;

	snprintf(arg.name, sizeof(arg.name), "%s", name);
	result = CALL(control, REGION_DESTROY, &arg);
	close(control);
	return result;
}

void destroy(const char *name)
{
	int result;

	EVENTUALLY((result = try_destroy(name)) != -EBUSY);
	CHECK_OK(result);
}

static uint8_t pattern_byte(size_t index, unsigned int seed)
{
	return (uint32_t)(index + 1) * 2654435761U * (2 * seed + 1) >> 24;
}

void fill_pattern(void *memory, size_t length, unsigned int seed)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)memory)[i] = pattern_byte(i, seed);
}

void check_pattern(const void *memory, size_t length, unsigned int seed)
{
	const uint8_t *bytes = memory;

	for (size_t i = 0; i < length; i++)
		if (bytes[i] != pattern_byte(i, seed))
			FAIL("byte %zu of pattern %u is %#x, not %#x", i, seed, bytes[i],
			     pattern_byte(i, seed));
}

uint8_t *map_part(int fd, uint64_t offset, uint64_t length)
{
	uint64_t skip = offset % PAGE;

	return (uint8_t *)map_range(fd, offset - skip, skip + length) + skip;
}

int try_sync(int fd, uint64_t handle, uint64_t offset, uint64_t length, uint32_t direction)
{
	struct devmempool_sync_range range = { handle, offset, length, direction, 0 };

	return TRY(fd, SYNC, .ranges = PTR(&range), .count = 1, .range_size = sizeof(range));
}

static void unmap_part(uint8_t *memory, uint64_t length)
{
	uint64_t skip = PTR(memory) % PAGE;

	CHECK_SYS(munmap(memory - skip, skip + length));
}

void device_writes(int fd, uint64_t address, size_t length, unsigned int seed)
{
	struct devmempool_block source = ALLOC(fd, .length = length);
	uint8_t *memory = map_part(fd, source.offset, length);

	fill_pattern(memory, length, seed);
	TO_DEVICE(fd, source, 0, length);
	CHECK_OK(edu_copy(engine(), address, source.address, length));
	unmap_part(memory, length);
	block_free(fd, source.handle);
}

void device_reads(int fd, uint64_t address, size_t length, unsigned int seed)
{
	struct devmempool_block copy = ALLOC(fd, .length = length, .flags = DEVMEMPOOL_ALLOC_ZERO);
	uint8_t *memory = map_part(fd, copy.offset, length);

	CHECK_OK(edu_copy(engine(), copy.address, address, length));
	FROM_DEVICE(fd, copy, 0, length);
	check_pattern(memory, length, seed);
	unmap_part(memory, length);
	block_free(fd, copy.handle);
}

void check_round_trip(const char *node)
{
	static unsigned int seed = 100;
	int fd = client_open(node);
	struct devmempool_block target = ALLOC(fd, .length = EDU_MAX_TRANSFER);
	uint8_t *memory = map_part(fd, target.offset, EDU_MAX_TRANSFER);

	device_writes(fd, target.address, EDU_MAX_TRANSFER, ++seed);
	FROM_DEVICE(fd, target, 0, EDU_MAX_TRANSFER);
	check_pattern(memory, EDU_MAX_TRANSFER, seed);
	unmap_part(memory, EDU_MAX_TRANSFER);
	block_free(fd, target.handle);
	close(fd);
}

void check_within(const char *node, unsigned int bits)
{
	static struct devmempool_extent segments[4096];
	int fd = observer_open(node);
	uint32_t count = LIST(fd, SEGMENTS, segments, OF_REGION);

	CHECK_EQ(MUST(fd, INFO).out_dma_bits, bits);
	CHECK_GT(count, 0);
	while (count--)
		CHECK_LE(segments[count].address + segments[count].length, 1ULL << bits);
	close(fd);
}

int importer_open(void)
{
	return client_open(region_create(BOUND(.length = MIB, .dma_bits = 64)));
}

int export_block(int fd, uint64_t handle, uint32_t flags)
{
	return MUST(fd, EXPORT, .handle = handle, .flags = flags).out_fd;
}

void dmabuf_sync(int dmabuf, uint64_t flags)
{
	CHECK_SYS(ioctl(dmabuf, DMA_BUF_IOCTL_SYNC, &(struct dma_buf_sync){ flags }));
}

int heap_alloc(int heap, uint64_t length)
{
	struct dma_heap_allocation_data data = { .len = length, .fd_flags = O_RDWR | O_CLOEXEC };

	return ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &data) ? -errno : (int)data.fd;
}

int module_load(const char *format, ...)
{
	int file = CHECK_SYS(open(getenv("DEVMEMPOOL_KO") ?: "", O_RDONLY)), result;
	char parameters[512];
	va_list args;

	va_start(args, format);
	vsnprintf(parameters, sizeof(parameters), format, args);
	va_end(args);
	result = negative_errno(syscall(SYS_finit_module, file, parameters, 0));
	close(file);
	return result;
}

int module_unload(void)
{
	return negative_errno(syscall(SYS_delete_module, "devmempool", O_NONBLOCK));
}

void module_ensure_unloaded(void)
{
	int result;

	EVENTUALLY((result = module_unload()) != -EWOULDBLOCK);
	if (result != -ENOENT)
		CHECK_OK(result);
}

void driver_unload(const char *name)
{
	int result = negative_errno(syscall(SYS_delete_module, name, O_NONBLOCK));

	if (result != -ENOENT)
		CHECK_OK(result);
}

void driver_load(const char *name)
{
	char path[PATH_MAX];
	int file;

	driver_unload(name);
	snprintf(path, sizeof(path), "%s/%s.ko", getenv("DEVMEMPOOL_MODULES") ?: "", name);
	file = CHECK_SYS(open(path, O_RDONLY));
	CHECK_SYS(syscall(SYS_finit_module, file, "", 0));
	close(file);
}
