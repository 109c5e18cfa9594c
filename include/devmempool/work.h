/* SPDX-License-Identifier: GPL-2.0 */
/* The module's workqueue. Unloading drains it, so its work needs no reference to the module. */
#ifndef _DEVMEMPOOL_WORK_H
#define _DEVMEMPOOL_WORK_H

#include <linux/workqueue.h>

extern struct workqueue_struct *dmp_workqueue;

int dmp_workqueue_create(void);
void dmp_workqueue_destroy(void);

#endif /* _DEVMEMPOOL_WORK_H */
