/* SPDX-License-Identifier: MIT */
#ifndef CTL_SUBJECT_H
#define CTL_SUBJECT_H

#include "region/settings.h"

/* Whom a limit is for: a cgroup if one is open, and else a user. */
struct subject {
	struct cgroup cgroup;
	u32 uid;
};

/* Its charge, limit and guarantee in a region. */
struct devmempool_account_entry subject_account(const struct region_node *node,
						const struct subject *subject);
/* @wanted, with each NOT_GIVEN replaced by what the subject has now. */
struct bounds subject_bounds(const struct region_node *node, const struct subject *subject,
			     struct bounds wanted);
/* Returns NULL, or why the bounds are refused. */
const char *subject_set_bounds(const struct region_node *node, const struct subject *subject,
			       struct bounds wanted);
/*
 * What bounds that name no region mean for this one. A limit holds everywhere. A guarantee takes
 * memory from others and must fit, so it is for the default region alone.
 */
struct bounds unnamed_bounds(const struct region_node *node, struct bounds wanted);

/* A region whose device has gone serves nobody, and refuses new bounds. */
static inline bool takes_bounds(const struct region_node *node)
{
	return !(node->info.out_capabilities & DEVMEMPOOL_CAP_GONE);
}

#endif
