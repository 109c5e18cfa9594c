// SPDX-License-Identifier: MIT
/* Finding and opening a region's node, and saying what to do when that fails. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

#define DEFAULT_NODE	"/dev/devmempool"
#define CONTROL_NODE	DEFAULT_NODE "-control"
#define MODULE_FOLDER	"/sys/module/devmempool"

/* Later versions only add to the interface, so there is no newest. */
#define OLDEST_ABI_VERSION	1

static bool is_our_name(const char *path)
{
	return !strncmp(path, DEFAULT_NODE, strlen(DEFAULT_NODE));
}

static int fail_missing(const char *path)
{
	if (!is_our_name(path))
		return dmpi_fail(ENOENT, "cannot open %s: there is no such file", path);
	if (!access(CONTROL_NODE, F_OK))
		return dmpi_fail(ENOENT, "cannot open %s: there is no such region; %s", path,
				 "see devmempoolctl status, or devmempoolctl create");
	if (!access(MODULE_FOLDER, F_OK))
		return dmpi_fail(ENOENT, "cannot open %s: the module is loaded, but %s", path,
				 "its nodes are not in this /dev; pass the node to the container");
	return dmpi_fail(ENODEV, "cannot open %s: the devmempool module is not loaded; %s", path,
			 "run 'sudo modprobe devmempool'");
}

static int fail_permission(const char *path)
{
	struct stat node;

	if (!stat(path, &node) && node.st_gid && (node.st_mode & 060) == 060)
		return dmpi_fail(EACCES, "no permission to open %s: join its group (gid %u), %s",
				 path, node.st_gid, "and log in again");
	return dmpi_fail(EACCES, "no permission to open %s: run as root, or %s", path,
			 "give the node to a group that you are in, as the udev rule does");
}

static int fail_not_a_region(const char *path)
{
	return dmpi_fail(EBADF, "%s is not the node of a devmempool region", path);
}

static int fail_open(const char *path, int code)
{
	switch (code) {
	case ENOENT:
		return fail_missing(path);
	case EACCES:
	case EPERM:
		return fail_permission(path);
	case EISDIR:
		return fail_not_a_region(path);
	case ENODEV:
	case ENXIO:
		return dmpi_fail(ENODEV, "cannot open %s: %s", path,
				 "the module is not loaded, or the region or its device has gone");
	case EMFILE:
		return dmpi_fail(EMFILE, "cannot open %s: %s", path,
				 "too many open files, or too many clients of the region");
	default:
		return dmpi_fail(code, "cannot open %s: %s", path, strerror(code));
	}
}

static int fail_version(const char *path, bool older)
{
	return dmpi_fail(EPROTO, "the module behind %s is %s this library (ABI %u): update %s",
			 path, older ? "older than" : "too much newer than", DEVMEMPOOL_ABI_VERSION,
			 older ? "the module, and reload it" : "libdevmempool");
}

static int identify(int fd, const char *path, struct devmempool_info *info)
{
	struct stat node;

	*info = (struct devmempool_info){ .size = sizeof(*info) };
	if (fstat(fd, &node) || !S_ISCHR(node.st_mode))
		return fail_not_a_region(path);
	if (!ioctl(fd, DEVMEMPOOL_IOC_INFO, info))
		return info->out_abi_version < OLDEST_ABI_VERSION ? fail_version(path, true) : 0;
	if (errno == ENOTTY || !is_our_name(path))
		return fail_not_a_region(path);
	if (errno == E2BIG || errno == EINVAL)
		return fail_version(path, errno == E2BIG);
	return dmpi_fail_call(-errno, "cannot ask %s about its region", path);
}

int dmpi_open_node(const char *region, struct devmempool_info *info)
{
	char named[sizeof(DEFAULT_NODE "-") + DEVMEMPOOL_NAME_SIZE];
	const char *path = named;
	int fd, err;

	if (!region)
		region = secure_getenv("DEVMEMPOOL_REGION");
	if (!region || !*region || !strcmp(region, DEVMEMPOOL_DEFAULT_REGION))
		path = DEFAULT_NODE;
	else if (strchr(region, '/'))
		path = region;
	else if (strlen(region) < DEVMEMPOOL_NAME_SIZE)
		snprintf(named, sizeof(named), DEFAULT_NODE "-%s", region);
	else
		return dmpi_fail(ENOENT,
				 "there is no region named %.64s: a name has at most %u bytes",
				 region, DEVMEMPOOL_NAME_SIZE - 1);

	fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY);
	if (fd < 0)
		return fail_open(path, errno);
	err = identify(fd, path, info);
	if (err)
		close(fd);
	return err ? err : fd;
}
