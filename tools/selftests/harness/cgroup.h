/* SPDX-License-Identifier: MIT */
/* Cgroups, named by paths such as "slice/camera". Without cgroup2, these skip the test. */
#ifndef HARNESS_CGROUP_H
#define HARNESS_CGROUP_H

#include "client.h"

/* Makes the cgroup if need be, and bounds it in one region. Its parent must exist. */
void cgroup_bound(const char *node, const char *cgroup, uint64_t limit, uint64_t guarantee);
/* A client that is charged to @cgroup. The caller ends up in the root cgroup. */
struct client client_start_in(const char *node, const char *cgroup);

#endif
