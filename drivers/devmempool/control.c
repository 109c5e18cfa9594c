// SPDX-License-Identifier: GPL-2.0
/* /dev/devmempool-control, through which the administrator makes and removes regions. */
#include <linux/miscdevice.h>

#include <devmempool/call.h>
#include <devmempool/node.h>

static int ioctl_create(struct dmp_call *call)
{
	struct devmempool_region_create *args = &call->args.region_create;
	struct dmp_config config = { .args = *args };
	int err;

	if (args->reserved)
		return -EOPNOTSUPP;
	memset(config.args.out_error, 0, sizeof(config.args.out_error));
	err = dmp_node_create(&config);
	memcpy(args->out_error, config.args.out_error, sizeof(args->out_error));
	if (err || !dmp_call_reply(call))
		return err;
	dmp_node_destroy(args->name);
	return -EFAULT;
}

static int ioctl_destroy(struct dmp_call *call)
{
	const struct devmempool_region_destroy *args = &call->args.region_destroy;

	if (strnlen(args->name, sizeof(args->name)) == sizeof(args->name))
		return -EINVAL;
	return dmp_node_destroy(args->name);
}

static long control_ioctl(struct file *filp, unsigned int cmd, unsigned long arg)
{
	static const struct dmp_command create =
		DMP_COMMAND(ioctl_create, region_create, out_error,
			    DEVMEMPOOL_REGION_WRITE_COMBINED | DEVMEMPOOL_REGION_NUMA_NODE,
			    DMP_REPLIES | DMP_ADMIN);
	static const struct dmp_command destroy =
		DMP_COMMAND(ioctl_destroy, region_destroy, name, 0, DMP_ADMIN);

	switch (cmd) {
	case DEVMEMPOOL_IOC_REGION_CREATE:
		return dmp_call(&create, NULL, (void __user *)arg);
	case DEVMEMPOOL_IOC_REGION_DESTROY:
		return dmp_call(&destroy, NULL, (void __user *)arg);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations control_ops = {
	.owner = THIS_MODULE,
	.open = nonseekable_open,
	.unlocked_ioctl = control_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice control = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "devmempool-control",
	.mode = 0600,
	.fops = &control_ops,
};

int dmp_control_init(void)
{
	return dmp_driver_core_errno(misc_register(&control));
}

void dmp_control_exit(void)
{
	misc_deregister(&control);
}
