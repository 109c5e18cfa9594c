/* SPDX-License-Identifier: MIT */
#ifndef CTL_CGROUP_H
#define CTL_CGROUP_H

#include "cli/util.h"

/* The module knows a cgroup by the inode number of its directory. This is the whole machine's. */
#define ROOT_CGROUP	1

struct cgroup {
	int fd;
	u64 inode;
};

/*
 * @path is a directory of the cgroup2 file system, or its path within that. Returns NULL, or what
 * is wrong, as parse_size() does.
 */
const char *cgroup_open(const char *path, struct cgroup *cgroup);
/* The same for the caller's own cgroup. */
const char *cgroup_open_self(struct cgroup *cgroup);
/* Its path within the file system; or "#INODE" if it has been removed, or is out of sight. */
const char *cgroup_name(u64 inode);
bool cgroup_is_within(u64 inode, u64 ancestor);

#endif
