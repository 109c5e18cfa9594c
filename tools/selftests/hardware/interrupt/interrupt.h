/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The ioctl of /dev/interrupt: starts a job on a block of the default region. */
#ifndef INTERRUPT_H
#define INTERRUPT_H

#include <linux/ioctl.h>
#include <linux/types.h>

struct interrupt_job {
	__aligned_u64 stream, handle;
	/* From now until the interrupt that ends the job. */
	__aligned_u64 delay_ns;
	__aligned_u64 out_point;
	__s32 fd;
	/* Return only after the interrupt. */
	__u32 wait;
};

#define INTERRUPT_START	_IOWR('i', 0x80, struct interrupt_job)

#endif
