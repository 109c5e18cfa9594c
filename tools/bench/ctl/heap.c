// SPDX-License-Identifier: MIT
/* The peers in userspace: the kernel's dma-buf heaps, through their ioctl. */
#include <fcntl.h>
#include <math.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <linux/dma-heap.h>

#include "bench.h"

const char * const system_heap[] = { "/dev/dma_heap/system", NULL };
/* Its name depends on the kernel, and on where the area was declared. */
const char * const cma_heap[] = {
	"/dev/dma_heap/default_cma_region", "/dev/dma_heap/reserved", "/dev/dma_heap/linux,cma", NULL
};

struct heap_work {
	int fd;
	u64 size;
	bool touch;
	bool failed;
};

static bool map_and_touch(int buffer, u64 size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, buffer, 0);

	if (start == MAP_FAILED)
		return false;
	touch_pages(start, size);
	return !munmap(start, size);
}

static void cycle(void *context, u64 rounds)
{
	struct heap_work *work = context;

	while (rounds--) {
		struct dma_heap_allocation_data data = { .len = work->size, .fd_flags = O_RDWR };

		if (ioctl(work->fd, DMA_HEAP_IOCTL_ALLOC, &data)) {
			work->failed = true;
			continue;
		}
		if (work->touch && !map_and_touch(data.fd, work->size))
			work->failed = true;
		close(data.fd);
	}
}

double heap_ns(const char * const *names, u64 size, bool touch)
{
	struct heap_work work = { .fd = -1, .size = size, .touch = touch };
	double ns;

	while (work.fd < 0 && *names)
		work.fd = open(*names++, O_RDONLY | O_CLOEXEC);
	if (work.fd < 0)
		return NAN;
	ns = best_ns(cycle, &work);
	close(work.fd);
	return work.failed ? NAN : ns;
}
