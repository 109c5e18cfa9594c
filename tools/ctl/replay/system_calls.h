/* SPDX-License-Identifier: MIT */
#ifndef CTL_SYSTEM_CALLS_H
#define CTL_SYSTEM_CALLS_H

#include "cli/util.h"

/* How many ioctl, mmap, munmap and madvise calls this thread has made, in the library too. */
extern _Thread_local u64 system_calls;

#endif
