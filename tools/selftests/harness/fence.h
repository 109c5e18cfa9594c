/* SPDX-License-Identifier: MIT */
/* Real sync_files: from sw_sync where the kernel has that, and otherwise from vgem. */
#ifndef HARNESS_FENCE_H
#define HARNESS_FENCE_H

#include "harness.h"

struct fence {
	int fd;			/* the sync_file */
	int source;		/* closing this signals the fence, with an error */
	uint32_t vgem_id;
};

/* Unsignalled. Skips the test if the kernel has no source of fences. */
struct fence fence_create(void);
void fence_signal(const struct fence *fence);
bool fence_signalled(const struct fence *fence);

/* vgem signals a fence by itself after ten seconds, which a slow machine may see. */
#define CHECK_UNTIL_SIGNALLED(fence, condition)	CHECK((condition) || fence_signalled(fence))

/* The fences that a dma-buf carries, as a sync_file; a signalled one if it has none. */
int dmabuf_sync_file(int dmabuf);

#endif
