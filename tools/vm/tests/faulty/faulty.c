// SPDX-License-Identifier: MIT
/* Commits the fault that its parameter names, to show that the runner notices. */

#include <linux/module.h>
#include <linux/slab.h>

static char *fault = "";
module_param(fault, charp, 0);
MODULE_PARM_DESC(fault, "warn, stay, leak or overflow");

static void *object;

static int __init faulty_init(void)
{
	WARN_ON(!strcmp(fault, "warn"));
	if (!strcmp(fault, "stay"))
		__module_get(THIS_MODULE);
	/* Several, since a stale pointer on some stack can hide one. */
	for (int i = 0; i < 16 && !strcmp(fault, "leak"); i++)
		WRITE_ONCE(object, kmalloc(200, GFP_KERNEL));
	if (!strcmp(fault, "overflow")) {
		WRITE_ONCE(object, kmalloc(200, GFP_KERNEL));
		pr_info("%d\n", ((char *)READ_ONCE(object))[200]);
		kfree(object);
	}
	return 0;
}
module_init(faulty_init);

static void __exit faulty_exit(void)
{
}
module_exit(faulty_exit);

MODULE_DESCRIPTION("Faults for testing the guest runner");
MODULE_LICENSE("Dual MIT/GPL");
