/* SPDX-License-Identifier: MIT */
#ifndef CTL_CONFIG_H
#define CTL_CONFIG_H

#include "region/settings.h"
#include "trace/lines.h"

#define CONFIG_PATH		"/etc/devmempool.conf"
#define CONFIG_VERSION		1
#define CONFIG_MAX_BYTES	(1 << 20)
#define CONFIG_MAX_SECTIONS	4096

struct config_region {
	struct devmempool_region_create request;
	u32 line;
};

struct config_limit {
	char subject[512];	/* a user, or the path of a cgroup */
	bool is_cgroup;
	char region[DEVMEMPOOL_NAME_SIZE];
	bool all_regions;	/* no region was named, so the max is for the others too */
	struct bounds bounds;
	u32 line;
};

struct config {
	struct config_region *regions;
	size_t region_count;
	struct config_limit *limits;
	size_t limit_count;
};

/* After a failure there is nothing to release. */
bool config_read(struct config *config, const char *path, char error[LINES_ERROR_SIZE]);
void config_release(struct config *config);

#endif
