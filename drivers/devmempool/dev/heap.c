// SPDX-License-Identifier: GPL-2.0
/* The heaps' one ioctl. Each open file is a client, so limits and reports apply as to any other. */
#include <linux/dma-buf.h>
#include <linux/file.h>
#include <linux/uaccess.h>
#include <uapi/linux/dma-heap.h>

#include "alloc/alloc.h"
#include "dev/dev.h"
#include "dmabuf/dmabuf.h"

/* The block is freed at once, so its memory lasts exactly as long as the dma-buf. */
static struct dma_buf *allocate(struct dmp_client *client, u64 len, int file_flags)
{
	struct dmp_alloc_ctx ctx = {
		.args.flags = DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_EXPORTABLE,
		.args.length = len,
		.args.count = 1,
		.label = "dma-heap",
	};
	struct devmempool_block block;
	struct dma_buf *dmabuf;
	int err;

	err = dmp_block_alloc(client, &ctx, &block);
	if (err) {
		dmp_alloc_count_failure(client, DEVMEMPOOL_CLIENT_STREAM);
		/* These are the errnos that programs written for heaps expect. */
		return ERR_PTR(dmp_is_fail_reason(err) ? -ENOMEM : err == -EOVERFLOW ? -EINVAL : err);
	}
	dmabuf = dmp_block_export(client, block.handle, false, file_flags);
	dmp_block_free(client, block.handle, NULL);
	return dmabuf;
}

/* As on the kernel's own heaps, the struct may be of any size, and a longer tail is ignored. */
static long heap_ioctl(struct file *filp, unsigned int cmd, unsigned long arg)
{
	struct dma_heap_allocation_data data = {};
	size_t size = min_t(size_t, _IOC_SIZE(cmd), sizeof(data));
	void __user *user = (void __user *)arg;
	struct dma_buf *dmabuf;
	int fd;

	if ((cmd ^ DMA_HEAP_IOCTL_ALLOC) & ~IOCSIZE_MASK)
		return -ENOTTY;
	if (copy_from_user(&data, user, size))
		return -EFAULT;
	if (data.fd || data.fd_flags & ~DMA_HEAP_VALID_FD_FLAGS || data.heap_flags)
		return -EINVAL;
	fd = get_unused_fd_flags(data.fd_flags);
	if (fd < 0)
		return fd;
	dmabuf = allocate(filp->private_data, data.len, data.fd_flags & O_ACCMODE);
	if (IS_ERR(dmabuf)) {
		put_unused_fd(fd);
		return PTR_ERR(dmabuf);
	}
	data.fd = fd;
	if (copy_to_user(user, &data, size)) {
		dma_buf_put(dmabuf);
		put_unused_fd(fd);
		return -EFAULT;
	}
	fd_install(fd, dmabuf->file);
	return 0;
}

static int heap_open(struct inode *node, struct file *filp)
{
	struct dmp_client *client;

	client = dmp_client_create(dmp_miscdev_region(filp), NULL, DEVMEMPOOL_ENTRY_HEAP);
	if (IS_ERR(client))
		return PTR_ERR(client);
	filp->private_data = client;
	return nonseekable_open(node, filp);
}

static int heap_release(struct inode *node, struct file *filp)
{
	dmp_client_end(filp->private_data);
	return 0;
}

const struct file_operations dmp_heap_ops = {
	.owner = THIS_MODULE,
	.open = heap_open,
	.release = heap_release,
	.unlocked_ioctl = heap_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};
