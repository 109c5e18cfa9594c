// SPDX-License-Identifier: MIT
/* What the programs here share: a region of their own, and a count of system calls. */
#include <fcntl.h>
#include <linux/devmempool.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rig.h"

uint64_t system_calls;

/* These two stand in for the C library's, in the shared library too. */
int ioctl(int fd, unsigned long command, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, command);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	system_calls++;
	return syscall(SYS_ioctl, fd, command, argument);
}

void *mmap64(void *at, size_t length, int access, int flags, int fd, off_t offset)
{
	system_calls++;
	return (void *)syscall(SYS_mmap, at, length, access, flags, fd, offset);
}

void *room_for(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	if (!memory)
		err(2, "calloc");
	return memory;
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (*state >> 32) * bound >> 32;
}

static int control_fd(void)
{
	static int fd = -1;

	if (fd < 0)
		fd = open("/dev/devmempool-control", O_RDWR | O_CLOEXEC);
	if (fd < 0)
		err(2, "/dev/devmempool-control");
	return fd;
}

struct dmp_stream *rig_open(const char *name, bool mapped, uint64_t size, unsigned int flags)
{
	struct devmempool_region_create arg = { .size = sizeof(arg), .length = size };
	struct dmp_stream *stream;
	struct dmp_pool *pool;

	snprintf(arg.name, sizeof(arg.name), "%s", name);
	if (mapped)
		arg.min_segment = size;
	else
		arg.backing = DEVMEMPOOL_BACKING_DEVICE;
	if (ioctl(control_fd(), DEVMEMPOOL_IOC_REGION_CREATE, &arg))
		err(2, "cannot make a region: %s", arg.out_error);
	MUST(pool = dmp_open_with(name, flags));
	MUST(stream = dmp_stream_create(pool));
	return stream;
}

void rig_close(struct dmp_stream *stream)
{
	struct devmempool_region_destroy arg = { .size = sizeof(arg) };
	struct dmp_info info;

	MUST(!dmp_get_info(dmp_stream_pool(stream), &info));
	snprintf(arg.name, sizeof(arg.name), "%s", info.name);
	dmp_close(dmp_stream_pool(stream));
	if (ioctl(control_fd(), DEVMEMPOOL_IOC_REGION_DESTROY, &arg))
		err(2, "cannot destroy the region");
}

bool is_coherent(struct dmp_stream *stream)
{
	struct dmp_info info;

	MUST(!dmp_get_info(dmp_stream_pool(stream), &info));
	return info.capabilities & DMP_CAP_COHERENT;
}
