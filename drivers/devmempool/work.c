// SPDX-License-Identifier: GPL-2.0
/* The module's workqueue. */
#include <devmempool/work.h>

struct workqueue_struct *dmp_workqueue;

int dmp_workqueue_create(void)
{
	dmp_workqueue = alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND, 0);
	return dmp_workqueue ? 0 : -ENOMEM;
}

void dmp_workqueue_destroy(void)
{
	/* Frees the last clients, so that no timer of theirs fires into a draining queue. */
	flush_workqueue(dmp_workqueue);
	destroy_workqueue(dmp_workqueue);
}
