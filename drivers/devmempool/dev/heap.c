// SPDX-License-Identifier: GPL-2.0
/*
 * A region's node in /dev/dma_heap. Each open file is a client, so limits and reports apply as to
 * any other.
 *
 * The heap's device has the same name as the region's, so that a udev rule for the region governs
 * both ways into its memory. Two devices of one name need two classes. dma_heap_add() would not do,
 * even where it is exported: the kernel cannot remove a heap, and its open files have no state.
 */
#include <linux/device.h>
#include <linux/dma-buf.h>
#include <linux/file.h>
#include <linux/uaccess.h>
#include <uapi/linux/dma-heap.h>

#include "alloc/alloc.h"
#include "dev/dev.h"
#include "dmabuf/dmabuf.h"
#include "limits.h"

#define HEAP_CLASS	KBUILD_MODNAME "_heap"

/* Held across open(), so that a region outlasts every open() that has found it. */
static DEFINE_MUTEX(heaps_lock);
/* By minor number. */
static struct dmp_region *heaps[DMP_MAX_REGIONS];
static int major;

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
	struct dmp_client *client = ERR_PTR(-ENODEV);

	if (mutex_lock_killable(&heaps_lock))
		return -EINTR;
	if (heaps[iminor(node)])
		client = dmp_client_create(heaps[iminor(node)], NULL, DEVMEMPOOL_ENTRY_HEAP);
	mutex_unlock(&heaps_lock);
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

static const struct file_operations heap_ops = {
	.owner = THIS_MODULE,
	.open = heap_open,
	.release = heap_release,
	.unlocked_ioctl = heap_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

/* The callback's device is const from Linux 6.2 on. */
#define DEVNODE_DEVICE										\
	typeof(__builtin_choose_expr(__same_type(((struct class *)NULL)->devnode,		\
						 char *(*)(struct device *, umode_t *)),	\
				     (struct device *)NULL, (const struct device *)NULL))

static char *heap_devnode(DEVNODE_DEVICE dev, umode_t *mode)
{
	const struct dmp_region *region = dev_get_drvdata(dev);

	if (mode)
		*mode = 0600;
	return kasprintf(GFP_KERNEL, "dma_heap/%s", region->heap);
}

static struct class heap_class = {
	.name = HEAP_CLASS,
	.devnode = heap_devnode,
};

/* Puts @new in the place of @old; NULL is a free place. Returns the minor number, or -ENOENT. */
static int replace_heap(const struct dmp_region *old, struct dmp_region *new)
{
	int minor = 0;

	mutex_lock(&heaps_lock);
	while (minor < DMP_MAX_REGIONS && heaps[minor] != old)
		minor++;
	if (minor < DMP_MAX_REGIONS)
		heaps[minor] = new;
	mutex_unlock(&heaps_lock);
	return minor < DMP_MAX_REGIONS ? minor : -ENOENT;
}

/* @name is that of the region's own device. The caller serialises this and dmp_heap_remove(). */
int dmp_heap_add(struct dmp_region *region, const char *name)
{
	int minor = replace_heap(NULL, region);
	struct device *dev;

	if (minor < 0)
		return -EBUSY;
	dev = device_create(&heap_class, NULL, MKDEV(major, minor), region, "%s", name);
	if (IS_ERR(dev))
		replace_heap(region, NULL);
	return PTR_ERR_OR_ZERO(dev);
}

/* Does nothing for a region that has no heap. */
void dmp_heap_remove(struct dmp_region *region)
{
	int minor = replace_heap(region, NULL);

	if (minor >= 0)
		device_destroy(&heap_class, MKDEV(major, minor));
}

int dmp_heaps_init(void)
{
	int err;

	major = __register_chrdev(0, 0, DMP_MAX_REGIONS, HEAP_CLASS, &heap_ops);
	if (major < 0)
		return major;
	err = class_register(&heap_class);
	if (err)
		__unregister_chrdev(major, 0, DMP_MAX_REGIONS, HEAP_CLASS);
	return dmp_driver_core_errno(err);
}

void dmp_heaps_exit(void)
{
	class_unregister(&heap_class);
	__unregister_chrdev(major, 0, DMP_MAX_REGIONS, HEAP_CLASS);
}
