/* SPDX-License-Identifier: GPL-2.0 */
/* A device node that leads to a region. */
#ifndef _DEVMEMPOOL_DOOR_H
#define _DEVMEMPOOL_DOOR_H

#include <linux/devmempool.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>

struct dmp_region;

/**
 * struct dmp_door - such a node
 * @misc: the device
 * @region: the region; it outlasts every open() of the node
 * @name: the device's name
 * @path: the node's path under /dev
 */
struct dmp_door {
	struct miscdevice misc;
	struct dmp_region *region;
	char name[sizeof("devmempool_heap-") + DEVMEMPOOL_NAME_SIZE];
	char path[sizeof("devmempool-") + DEVMEMPOOL_NAME_SIZE];
};

/* For the open() of its file operations. */
static inline struct dmp_region *dmp_door_region(const struct file *filp)
{
	return container_of(filp->private_data, struct dmp_door, misc)->region;
}

#endif /* _DEVMEMPOOL_DOOR_H */
