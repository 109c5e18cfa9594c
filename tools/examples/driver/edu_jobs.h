/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The one ioctl of /dev/edu-jobs. */
#ifndef EDU_JOBS_H
#define EDU_JOBS_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define EDU_JOBS_NODE		"/dev/edu-jobs"
#define EDU_JOBS_REGION		"edu"
#define EDU_JOBS_MAX_LENGTH	4095

/* Copies the first bytes of one block to another. */
struct edu_copy {
	__s32 pool;		/* dmp_fd() */
	__u32 length;
	__aligned_u64 stream;	/* dmp_stream_id() */
	__aligned_u64 from, to;	/* handles */
	__aligned_u64 point;	/* the result, for dmp_wait() */
};

#define EDU_IOC_COPY		_IOWR('e', 0x80, struct edu_copy)

#endif
