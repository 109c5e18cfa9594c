/* SPDX-License-Identifier: MIT */
#ifndef CTL_SETTINGS_H
#define CTL_SETTINGS_H

#include "region/cgroup.h"
#include "region/node.h"

/* What the administrator may choose, on the command line and in the configuration alike. */

#define NOT_GIVEN	(DEVMEMPOOL_NO_LIMIT - 1)

/* The options that describe a region, and the request that they fill in. */
extern const struct option_spec creation_options[];
extern struct devmempool_region_create creation;
option_parser option_region_name;	/* char [DEVMEMPOOL_NAME_SIZE] */
/* A number or "none", into a struct devmempool_region_create. */
option_parser option_grace_ms;

/* Gives a region that exists the longest job of @wanted, or withdraws its own if that has none. */
void set_grace(const struct region_node *node, const struct devmempool_region_create *wanted);

struct bounds {
	u64 limit;
	u64 guarantee;
};

/* The options that set a limit and a guarantee, which start as NOT_GIVEN. */
extern const struct option_spec bounds_options[];
extern struct bounds bounds;

/* A name or a number. Returns NULL, or what is wrong, as parse_size() does. */
const char *parse_user(const char *text, u32 *uid);
/* Returns NULL, or why the module refuses them. */
const char *set_bounds(const struct region_node *node, u32 uid, struct bounds wanted);
const char *set_cgroup_bounds(const struct region_node *node, const struct cgroup *cgroup,
			      struct bounds wanted);

#endif
