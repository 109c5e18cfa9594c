// SPDX-License-Identifier: MIT
/* Best fit, its default. Its caller embeds the nodes, so it pays nothing to get one. */
#include <drm/drm_mm.h>

#include "bench.h"

static struct drm_mm mm;

static int create(u64 region_size)
{
	drm_mm_init(&mm, 0, region_size);
	return 0;
}

static void destroy(void)
{
	drm_mm_takedown(&mm);
}

static int alloc(void *slot, u64 bytes)
{
	return drm_mm_insert_node(&mm, slot, bytes);
}

static void free(void *slot)
{
	if (drm_mm_node_allocated(slot))
		drm_mm_remove_node(slot);
}

const struct allocator with_drm_mm = {
	.name = "drm_mm",
	.slot_size = sizeof(struct drm_mm_node),
	.create = create,
	.destroy = destroy,
	.alloc = alloc,
	.free = free,
};
