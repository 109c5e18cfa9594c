// SPDX-License-Identifier: MIT
/* The library is linked in, and build.mk has the linker send its system calls through here. */
#include <sys/types.h>

#include "replay/system_calls.h"

/* The names that the C library's headers give the calls. */
#if defined(__USE_TIME_BITS64) && __TIMESIZE == 32
#define IOCTL	__ioctl_time64
#else
#define IOCTL	ioctl
#endif
#ifdef __GLIBC__
#define MMAP	mmap64
#else
#define MMAP	mmap
#endif

#define PASTE(prefix, name)	prefix##name
#define REAL(name)		PASTE(__real_, name)
#define COUNTED(name)		PASTE(__wrap_, name)

int REAL(IOCTL)(int fd, unsigned long command, void *argument);
void *REAL(MMAP)(void *at, size_t length, int access, int flags, int fd, off_t offset);
int REAL(munmap)(void *at, size_t length);
int REAL(madvise)(void *at, size_t length, int advice);

_Thread_local u64 system_calls;

int COUNTED(IOCTL)(int fd, unsigned long command, void *argument)
{
	system_calls++;
	return REAL(IOCTL)(fd, command, argument);
}

void *COUNTED(MMAP)(void *at, size_t length, int access, int flags, int fd, off_t offset)
{
	system_calls++;
	return REAL(MMAP)(at, length, access, flags, fd, offset);
}

int COUNTED(munmap)(void *at, size_t length)
{
	system_calls++;
	return REAL(munmap)(at, length);
}

int COUNTED(madvise)(void *at, size_t length, int advice)
{
	system_calls++;
	return REAL(madvise)(at, length, advice);
}
