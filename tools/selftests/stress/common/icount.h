/* SPDX-License-Identifier: MIT */
/* Under tools/vm/run --icount, the clock counts the instructions of the guest's one CPU. */
#ifndef STRESS_ICOUNT_H
#define STRESS_ICOUNT_H

#include "harness.h"

/* Skips the test if the clock tells the time. */
static inline void need_icount(void)
{
	if (!strstr(read_text("/proc/cmdline"), "tsc_early_khz=1000000"))
		skip("it counts instructions: use tools/vm/run --icount");
}

#endif
