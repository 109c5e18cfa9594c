/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef NULL_JOB_H
#define NULL_JOB_H

#include <linux/ioctl.h>
#include <linux/types.h>

struct null_job {
	__s32 pool;
	/* The buffer: this dma-buf, or if it is -1 the handle. */
	__s32 dmabuf;
	__aligned_u64 handle;
	/* The stream to take a point of, or 0 for none. */
	__aligned_u64 stream;
	/* The results: the point, and what the device would have been given. */
	__aligned_u64 point, address;
};

#define NULL_JOB_RUN	_IOWR('n', 0x80, struct null_job)

#endif
