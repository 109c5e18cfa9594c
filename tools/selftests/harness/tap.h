/* SPDX-License-Identifier: MIT */
/* TAP for every test that is written in C. Each line is flushed, so that a fork repeats none. */
#ifndef HARNESS_TAP_H
#define HARNESS_TAP_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static unsigned int tap_count, tap_failures;

/* $LABEL goes before the name. @why_skipped is NULL or empty if the test ran. */
static inline void tap_report(bool ok, const char *name, const char *why_skipped)
{
	bool skipped = ok && why_skipped && *why_skipped;

	printf("%sok %u %s%s%s%s\n", ok ? "" : "not ", ++tap_count, getenv("LABEL") ?: "", name,
	       skipped ? " # SKIP " : "", skipped ? why_skipped : "");
	fflush(stdout);
	tap_failures += !ok;
}

static inline void tap_result(bool ok, const char *name)
{
	tap_report(ok, name, NULL);
}

static inline void tap_plan(unsigned int count)
{
	printf("1..%u\n", count);
	fflush(stdout);
}

/* For a program that gave no plan at its start. Returns its exit status. */
static inline int tap_finish(void)
{
	tap_plan(tap_count);
	return !!tap_failures;
}

#endif
