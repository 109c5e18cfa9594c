// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For tests: a driver with one job at a time, ended by an interrupt that PREEMPT_RT leaves hard. */
#include <linux/devmempool.h>
#include <linux/hrtimer.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "interrupt.h"

static struct devmempool_region *region;
static struct devmempool_ref *ref;
static struct devmempool_job *job;
static struct hrtimer timer;

/* Makes each call that is allowed in any context. */
static enum hrtimer_restart end_job(struct hrtimer *unused)
{
	u32 count;

	WARN_ON_ONCE(!in_hardirq());
	devmempool_extents(ref, &count);
	WARN_ON_ONCE(count != 1);
	devmempool_put(ref);
	devmempool_complete(job);
	return HRTIMER_NORESTART;
}

static void await_interrupt(void)
{
	while (hrtimer_active(&timer))
		cpu_relax();
}

static long start_job(struct file *file, unsigned int command, unsigned long arg)
{
	struct interrupt_job __user *user = (void __user *)arg;
	struct interrupt_job args;

	if (command != INTERRUPT_START)
		return -ENOTTY;
	if (copy_from_user(&args, user, sizeof(args)))
		return -EFAULT;
	await_interrupt();
	ref = devmempool_get(region, args.fd, args.handle);
	if (IS_ERR(ref))
		return PTR_ERR(ref);
	job = devmempool_submit(region, args.fd, args.stream, &args.out_point);
	if (IS_ERR(job)) {
		devmempool_put(ref);
		return PTR_ERR(job);
	}
	hrtimer_start(&timer, args.delay_ns, HRTIMER_MODE_REL_HARD);
	if (args.wait)
		await_interrupt();
	return put_user(args.out_point, &user->out_point);
}

static int interrupt_open(struct inode *inode, struct file *file)
{
	hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	timer.function = end_job;
	region = devmempool_region_get(NULL, DEVMEMPOOL_DEFAULT_REGION);
	return PTR_ERR_OR_ZERO(region);
}

static int interrupt_release(struct inode *inode, struct file *file)
{
	await_interrupt();
	devmempool_region_put(region);
	return 0;
}

static const struct file_operations interrupt_fops = {
	.owner = THIS_MODULE,
	.open = interrupt_open,
	.unlocked_ioctl = start_job,
	.release = interrupt_release,
};

static struct miscdevice interrupt_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "interrupt",
	.fops = &interrupt_fops,
};
module_misc_device(interrupt_device);

MODULE_DESCRIPTION("Ends devmempool's jobs in a hard interrupt, for tests");
MODULE_LICENSE("Dual MIT/GPL");
