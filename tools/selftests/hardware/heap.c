// SPDX-License-Identifier: MIT
/* A region as /dev/dma_heap/NAME. kernel-heap-test.sh runs the kernel's own test on it. */
#include <linux/dma-heap.h>
#include <sys/stat.h>

#include "rig.h"

#define HEAP_NODE	"/dev/dma_heap/frames"
#define HEAP_SIZE	(4 * MIB)

static const char *heap_region(void)
{
	return region_create(BOUND(.length = HEAP_SIZE, .heap = "frames", .name = "heaped"));
}

/* Read-only, as libcamera opens it. */
static int heap_open(void)
{
	return CHECK_SYS(open(HEAP_NODE, O_RDONLY));
}

static int new_heap_open(void)
{
	heap_region();
	return heap_open();
}

TEST(heap_buffer_outlives_the_heaps_descriptor_and_reaches_the_device)
{
	const char *node = heap_region();
	int heap = heap_open(), dmabuf = CHECK_OK(heap_alloc(heap, MIB - 1)), fd = client_open(node);
	struct devmempool_block block;

	CHECK(!strcmp(region_info(node).out_heap, "frames"));
	close(heap);
	CHECK_EQ(lseek(dmabuf, 0, SEEK_END), MIB);
	block = MUST(fd, IMPORT, .fd = dmabuf).out_block;
	CHECK_EQ(block.extents, 1);
	device_writes(fd, block.address, 2000, 1);
	FROM_DEVICE(fd, block, 0, MIB);
	check_pattern(map_range(dmabuf, 0, MIB), 2000, 1);
}

TEST(heap_reuses_closed_buffers_at_once_and_zeroed)
{
	int heap = new_heap_open();

	for (int i = 0; i < 4; i++) {
		int dmabuf = CHECK_OK(heap_alloc(heap, HEAP_SIZE));
		uint8_t *memory = map_range(dmabuf, 0, HEAP_SIZE);

		CHECK_ERR(heap_alloc(heap, PAGE), ENOMEM);
		CHECK_FILLED(memory, HEAP_SIZE, 0);
		memset(memory, 0xa5, HEAP_SIZE);
		CHECK_SYS(munmap(memory, HEAP_SIZE));
		close(dmabuf);
	}
}

TEST(heap_obeys_the_uids_limit)
{
	const char *node = heap_region();
	int admin = observer_open(node), fd = client_open_as(node, ALICE), heap;
	struct devmempool_block block;

	MUST(admin, LIMIT, .uid = ALICE, .limit = 2 * MIB);
	CHECK_SYS(chmod(HEAP_NODE, 0666));
	become_user(ALICE);
	heap = heap_open();
	ALLOC(fd, .length = MIB);
	CHECK_ERR(heap_alloc(heap, MIB + PAGE), ENOMEM);
	CHECK_OK(heap_alloc(heap, MIB));
	close(heap);
	CHECK_ERR(TRY_ALLOC(fd, &block, .length = PAGE), EDQUOT);
}

TEST(heap_follows_the_descriptor_flags)
{
	struct dma_heap_allocation_data data = { .len = PAGE, .fd_flags = O_RDONLY };
	int heap = new_heap_open();

	CHECK_SYS(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &data));
	CHECK_EQ(fcntl(data.fd, F_GETFD), 0);
	CHECK(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, data.fd, 0) == MAP_FAILED);
	CHECK_EQ(fcntl(CHECK_OK(heap_alloc(heap, PAGE)), F_GETFD), FD_CLOEXEC);
}

TEST(heap_refuses_what_the_kernels_heaps_refuse)
{
	struct dma_heap_allocation_data bad[] = {
		{ .len = 0, .fd_flags = O_RDWR },
		{ .len = UINT64_MAX, .fd_flags = O_RDWR },
		{ .len = PAGE, .fd_flags = O_RDWR, .fd = 3 },
		{ .len = PAGE, .fd_flags = O_RDWR | O_APPEND },
		{ .len = PAGE, .fd_flags = O_RDWR, .heap_flags = 1 },
	};
	int heap = new_heap_open();

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		context("request %zu", i);
		CHECK_SYS_ERR(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &bad[i]), EINVAL);
	}
	CHECK_SYS_ERR(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, NULL), EFAULT);
}

TEST(heap_comes_and_goes_with_its_region)
{
	int heap = new_heap_open();

	CHECK_ERR(try_destroy("heaped"), EBUSY);
	close(heap);
	destroy("heaped");
	CHECK_SYS_ERR(access(HEAP_NODE, F_OK), ENOENT);
}

TEST(heap_may_have_a_name_from_a_device_tree)
{
	region_create(BOUND(.length = MIB, .heap = "acme,cma+2@8000"));
	CHECK_OK(heap_alloc(CHECK_SYS(open("/dev/dma_heap/acme,cma+2@8000", O_RDONLY)), PAGE));
	check_refused(BOUND(.length = MIB, .heap = ",cma"), EINVAL, "bad heap name");
	check_refused(BOUND(.length = MIB, .name = "acme,cma"), EINVAL, "bad name");
}
