// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For tests: counts the pages that an IOMMU maps, and those that hold any data just then. */
#include <linux/io.h>
#include <linux/iommu.h>
#include <linux/module.h>
#include <trace/events/iommu.h>

static unsigned long mapped, dirty;
module_param(mapped, ulong, 0400);
module_param(dirty, ulong, 0400);

static void on_map(void *unused, unsigned long iova, phys_addr_t phys, size_t size)
{
	size_t done;

	for (done = 0; done < size; done += PAGE_SIZE) {
		mapped++;
		dirty += !!memchr_inv(phys_to_virt(phys + done), 0, PAGE_SIZE);
	}
}

static int __init spy_init(void)
{
	return register_trace_map(on_map, NULL);
}

static void __exit spy_exit(void)
{
	unregister_trace_map(on_map, NULL);
	tracepoint_synchronize_unregister();
}

module_init(spy_init);
module_exit(spy_exit);

MODULE_DESCRIPTION("Tells a test what a device could read in newly mapped pages");
MODULE_LICENSE("Dual MIT/GPL");
