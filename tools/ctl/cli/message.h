/* SPDX-License-Identifier: MIT */
#ifndef CTL_MESSAGE_H
#define CTL_MESSAGE_H

#include "cli/util.h"

enum exit_status {
	EXIT_OK = 0,
	EXIT_NEGATIVE = 1,	/* an allocation failed, or the answer is "no" */
	EXIT_BAD_INPUT = 2,	/* the command line or a file */
	EXIT_REFUSED = 3,	/* by the module or the system */
	EXIT_UNSOUND = 4,	/* --verify found a fault */
};

/* One line on stderr, made safe for a terminal. */
void warn(const char *format, ...) __printf(1, 2);
_Noreturn void die(enum exit_status status, const char *format, ...) __printf(2, 3);

/* Shows how far a long run has got, if stderr is a terminal. Cheap enough to call often. */
void progress(const char *what, u64 done, u64 total);
void progress_clear(void);

#endif
