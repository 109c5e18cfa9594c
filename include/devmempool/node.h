/* SPDX-License-Identifier: GPL-2.0 */
/* The named regions, with their nodes under /dev, and the three ways to ask for one. */
#ifndef _DEVMEMPOOL_NODE_H
#define _DEVMEMPOOL_NODE_H

#include <linux/errno.h>

#include <devmempool/config.h>

/* For the result of a registration whose arguments are right: EINVAL then means no memory. */
static inline int dmp_driver_core_errno(int err)
{
	return err == -EINVAL ? -ENOMEM : err;
}

int dmp_node_create(struct dmp_config *config);
int dmp_node_destroy(const char *name);
void dmp_node_destroy_for(const struct device *dev);
void dmp_nodes_exit(void);

/* control.c */
int dmp_control_init(void);
void dmp_control_exit(void);

/* of.c */
bool dmp_of_has_region(void);
int dmp_of_init(void);
void dmp_of_exit(void);

/* params.c */
int dmp_params_create_region(void);

#endif /* _DEVMEMPOOL_NODE_H */
