/* SPDX-License-Identifier: GPL-2.0 */
/* What an administrator asks of a new region, from any of the three places that can ask. */
#ifndef _DEVMEMPOOL_CONFIG_H
#define _DEVMEMPOOL_CONFIG_H

#include <linux/compiler.h>
#include <linux/devmempool.h>

struct device;

/**
 * struct dmp_config - a request for a region
 * @args: the request; its out_error takes the cause of a failure
 * @dev: the device-tree node's device, which stands for @args.device; or NULL
 * @vouched: the device tree says that the reserved range is ours
 * @has_pages: and does not keep the kernel from mapping it
 */
struct dmp_config {
	struct devmempool_region_create args;
	struct device *dev;
	bool vouched;
	bool has_pages;
};

__printf(3, 4) int dmp_config_fail(struct dmp_config *config, int err, const char *format, ...);
void dmp_config_set_text(char *field, size_t size, const char *text);
int dmp_config_check(struct dmp_config *config);

#endif /* _DEVMEMPOOL_CONFIG_H */
