// SPDX-License-Identifier: MIT
#include <glob.h>
#include <linux/dma-buf.h>

#include "fence.h"

#define SW_SYNC_NODE	"/sys/kernel/debug/sync/sw_sync"

/* sw_sync has no installed header, and DRM's would be a package for four calls. */
struct sw_sync_fence {
	uint32_t value;
	char name[32];
	int32_t fd;
};

struct dumb_buffer {
	uint32_t height, width, bits, flags, handle, pitch;
	uint64_t size;
};

struct prime_handle {
	uint32_t handle, flags;
	int32_t fd;
};

struct vgem_attach {
	uint32_t handle, write, id, pad;
};

struct vgem_signal {
	uint32_t id, flags;
};

#define SW_SYNC_CREATE		_IOWR('W', 0, struct sw_sync_fence)
#define SW_SYNC_ADVANCE		_IOW('W', 1, uint32_t)
#define DRM_HANDLE_TO_FD	_IOWR('d', 0x2d, struct prime_handle)
#define DRM_CREATE_DUMB		_IOWR('d', 0xb2, struct dumb_buffer)
#define VGEM_ATTACH		_IOWR('d', 0x41, struct vgem_attach)
#define VGEM_SIGNAL		_IOW('d', 0x42, struct vgem_signal)

static int vgem_open(void)
{
	char node[32];
	glob_t cards;

	if (access("/sys/module/vgem", F_OK) && shell("modprobe vgem"))
		skip("this kernel has neither sw_sync nor vgem");
	CHECK_EQ(glob("/sys/devices/*/vgem/drm/card*", 0, NULL, &cards), 0);
	snprintf(node, sizeof(node), "/dev/dri%s", strrchr(cards.gl_pathv[0], '/'));
	globfree(&cards);
	return CHECK_SYS(open(node, O_RDWR | O_CLOEXEC));
}

static struct fence vgem_fence(void)
{
	struct dumb_buffer buffer = { .height = 1, .width = 1024, .bits = 32 };
	struct prime_handle prime = { .flags = O_CLOEXEC };
	struct vgem_attach attach = { .write = 1 };
	struct fence fence = { .source = vgem_open() };

	CHECK_SYS(ioctl(fence.source, DRM_CREATE_DUMB, &buffer));
	prime.handle = buffer.handle;
	attach.handle = buffer.handle;
	CHECK_SYS(ioctl(fence.source, DRM_HANDLE_TO_FD, &prime));
	CHECK_SYS(ioctl(fence.source, VGEM_ATTACH, &attach));
	fence.vgem_id = attach.id;
	fence.fd = dmabuf_sync_file(prime.fd);
	close(prime.fd);
	return fence;
}

struct fence fence_create(void)
{
	struct sw_sync_fence made = { .value = 1 };
	int timeline = open(SW_SYNC_NODE, O_RDWR | O_CLOEXEC);

	if (timeline < 0)
		return vgem_fence();
	CHECK_SYS(ioctl(timeline, SW_SYNC_CREATE, &made));
	return (struct fence){ .fd = made.fd, .source = timeline };
}

void fence_signal(const struct fence *fence)
{
	struct vgem_signal signal = { .id = fence->vgem_id };

	if (!fence->vgem_id)
		CHECK_SYS(ioctl(fence->source, SW_SYNC_ADVANCE, &(uint32_t){ 1 }));
	else if (ioctl(fence->source, VGEM_SIGNAL, &signal))
		CHECK_EQ(errno, ETIMEDOUT);
}

bool fence_signalled(const struct fence *fence)
{
	return is_readable(fence->fd);
}

int dmabuf_sync_file(int dmabuf)
{
	struct dma_buf_export_sync_file request = { .flags = DMA_BUF_SYNC_RW };

	CHECK_SYS(ioctl(dmabuf, DMA_BUF_IOCTL_EXPORT_SYNC_FILE, &request));
	return request.fd;
}
