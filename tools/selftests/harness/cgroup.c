// SPDX-License-Identifier: MIT
#include <limits.h>
#include <sys/stat.h>

#include "cgroup.h"

#define ROOT	"/sys/fs/cgroup"
#define PREFIX	ROOT "/selftest-"

static int cgroup_open(const char *cgroup)
{
	char path[PATH_MAX];

	if (access(ROOT "/cgroup.procs", W_OK))
		skip("cgroup2 is not mounted");
	snprintf(path, sizeof(path), PREFIX "%s", cgroup);
	if (mkdir(path, 0755))
		CHECK_EQ(errno, EEXIST);
	return CHECK_SYS(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

void cgroup_bound(const char *node, const char *cgroup, uint64_t limit, uint64_t guarantee)
{
	int directory = cgroup_open(cgroup), observer = observer_open(node);

	MUST(observer, LIMIT, .flags = DEVMEMPOOL_LIMIT_CGROUP, .cgroup_fd = directory,
	     .limit = limit, .guarantee = guarantee);
	close(observer);
	close(directory);
}

struct client client_start_in(const char *node, const char *cgroup)
{
	char path[PATH_MAX];
	struct client client;

	close(cgroup_open(cgroup));
	snprintf(path, sizeof(path), PREFIX "%s/cgroup.procs", cgroup);
	CHECK_OK(write_text(path, "0"));
	client = client_start(node);
	CHECK_OK(write_text(ROOT "/cgroup.procs", "0"));
	return client;
}
