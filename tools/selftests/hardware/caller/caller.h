/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The ioctls of /dev/caller: each is one call for drivers, on one region and one reference. */
#ifndef CALLER_H
#define CALLER_H

#include <linux/ioctl.h>
#include <linux/types.h>

struct caller_args {
	__aligned_u64 handle, offset, length, alignment;
	/* For READ and WRITE, which sync and go through devmempool_vmap(). */
	__aligned_u64 bytes;
	/* A device address, or the bytes that a reset gave back. */
	__aligned_u64 result;
	__s32 fd;
	/* For REGION_GET: ask that it be bound to edu. */
	__u32 bound;
	char name[32];
};

#define CALLER_IOC(number)	_IOWR('c', 0x80 + (number), struct caller_args)
#define CALLER_REGION_GET	CALLER_IOC(0)
#define CALLER_REGION_PUT	CALLER_IOC(1)
#define CALLER_RESET		CALLER_IOC(2)
#define CALLER_GET		CALLER_IOC(3)
#define CALLER_ALLOC		CALLER_IOC(4)
#define CALLER_PUT		CALLER_IOC(5)
#define CALLER_READ		CALLER_IOC(6)
#define CALLER_WRITE		CALLER_IOC(7)

#endif
