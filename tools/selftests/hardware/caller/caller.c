// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For tests: makes the calls for drivers one at a time, as one thread asks through caller.h. */
#include <linux/devmempool.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/uaccess.h>

#include "caller.h"

static struct devmempool_region *region;
static struct devmempool_ref *ref;

static int get_region(const struct caller_args *args)
{
	struct pci_dev *edu = args->bound ? pci_get_device(0x1234, 0x11e8, NULL) : NULL;
	struct devmempool_region *got = devmempool_region_get(edu ? &edu->dev : NULL, args->name);

	pci_dev_put(edu);
	if (!IS_ERR(got))
		region = got;
	return PTR_ERR_OR_ZERO(got);
}

static void put_region(void)
{
	if (region)
		devmempool_region_put(region);
	region = NULL;
}

static void put_ref(void)
{
	devmempool_put(ref);
	ref = NULL;
}

static int keep(struct devmempool_ref *got, struct caller_args *args)
{
	const struct devmempool_extent *extents;
	u32 count;

	if (IS_ERR(got))
		return PTR_ERR(got);
	put_ref();
	ref = got;
	extents = devmempool_extents(ref, &count);
	args->result = count ? extents->address : 0;
	return 0;
}

static int copy_bytes(const struct caller_args *args, bool write)
{
	void __user *bytes = u64_to_user_ptr(args->bytes);
	void *vaddr = ref ? devmempool_vmap(ref) : ERR_PTR(-ENXIO);
	int err;

	if (IS_ERR(vaddr))
		return PTR_ERR(vaddr);
	/* This also checks the range. */
	err = devmempool_sync(ref, args->offset, args->length, DEVMEMPOOL_SYNC_FROM_DEVICE);
	if (!err && (write ? copy_from_user(vaddr + args->offset, bytes, args->length) :
			     copy_to_user(bytes, vaddr + args->offset, args->length)))
		err = -EFAULT;
	if (!err && write)
		err = devmempool_sync(ref, args->offset, args->length, DEVMEMPOOL_SYNC_TO_DEVICE);
	devmempool_vunmap(ref, vaddr);
	return err;
}

static int call(unsigned int command, struct caller_args *args)
{
	switch (command) {
	case CALLER_REGION_GET:
		return region ? -EEXIST : get_region(args);
	case CALLER_REGION_PUT:
		put_region();
		return 0;
	case CALLER_RESET:
		args->result = region ? devmempool_region_reset(region) : 0;
		return 0;
	case CALLER_GET:
		return region ? keep(devmempool_get(region, args->fd, args->handle), args) : -ENXIO;
	case CALLER_ALLOC:
		return region ? keep(devmempool_alloc(region, args->length, args->alignment,
						      args->name), args) : -ENXIO;
	case CALLER_PUT:
		put_ref();
		return 0;
	case CALLER_READ:
	case CALLER_WRITE:
		return copy_bytes(args, command == CALLER_WRITE);
	default:
		return -ENOTTY;
	}
}

static long caller_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	struct caller_args args;
	int err;

	if (copy_from_user(&args, (void __user *)arg, sizeof(args)))
		return -EFAULT;
	args.name[sizeof(args.name) - 1] = '\0';
	err = call(command, &args);
	return copy_to_user((void __user *)arg, &args, sizeof(args)) ? -EFAULT : err;
}

static int caller_release(struct inode *inode, struct file *file)
{
	put_ref();
	put_region();
	return 0;
}

static const struct file_operations caller_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = caller_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.release = caller_release,
};

static struct miscdevice caller = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "caller",
	.fops = &caller_fops,
};
module_misc_device(caller);

MODULE_DESCRIPTION("Makes devmempool's calls for drivers, for tests");
MODULE_LICENSE("Dual MIT/GPL");
