/* SPDX-License-Identifier: MIT */
#ifndef CTL_LIBRARY_H
#define CTL_LIBRARY_H

#include <devmempool.h>

#include "cli/message.h"

/* Ends the program, in the library's words, if a call of the library has failed. */
static inline void must_succeed(bool succeeded)
{
	if (!succeeded)
		die(EXIT_REFUSED, "%s", dmp_last_error());
}

#endif
