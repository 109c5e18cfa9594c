/* SPDX-License-Identifier: MIT */
#ifndef CTL_TESTS_TAP_H
#define CTL_TESTS_TAP_H

#include <stdbool.h>
#include <stdio.h>

static unsigned int tap_count, tap_failures;

static inline void tap_result(bool ok, const char *name)
{
	printf("%sok %u %s\n", ok ? "" : "not ", ++tap_count, name);
	fflush(stdout);
	tap_failures += !ok;
}

static inline int tap_finish(void)
{
	printf("1..%u\n", tap_count);
	return !!tap_failures;
}

#endif
