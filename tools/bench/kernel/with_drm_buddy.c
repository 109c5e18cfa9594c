// SPDX-License-Identifier: MIT
/* Contiguous blocks, in pages, which are its least unit. */
#include <linux/gpu_buddy.h>

#include "bench.h"

static struct gpu_buddy mm;

static int create(u64 region_size)
{
	return gpu_buddy_init(&mm, region_size, PAGE_SIZE);
}

static void destroy(void)
{
	gpu_buddy_fini(&mm);
}

static int alloc(void *slot, u64 bytes)
{
	INIT_LIST_HEAD(slot);
	return gpu_buddy_alloc_blocks(&mm, 0, mm.size, PAGE_ALIGN(bytes), PAGE_SIZE, slot,
				      GPU_BUDDY_CONTIGUOUS_ALLOCATION);
}

static void free(void *slot)
{
	struct list_head *blocks = slot;

	if (blocks->next)
		gpu_buddy_free_list(&mm, blocks, 0);
}

const struct allocator with_drm_buddy = {
	.name = "drm_buddy",
	.slot_size = sizeof(struct list_head),
	.create = create,
	.destroy = destroy,
	.alloc = alloc,
	.free = free,
};
