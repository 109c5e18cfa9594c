/* SPDX-License-Identifier: MIT */
/* Making one of a thread's kernel allocations or user copies fail. Needs the debug kernel. */
#ifndef STRESS_INJECT_H
#define STRESS_INJECT_H

#include "harness.h"

/* What can fail. */
enum inject_scope {
	INJECT_ANYTHING,
	INJECT_ALLOCATIONS,
	INJECT_COPIES,
	/* Anything that a module's code asks for. */
	INJECT_MODULES,
};

/* As root. False if unsupported. */
bool inject_set_up(enum inject_scope scope);
/* The calling thread's switch, or -1 if unsupported. */
int inject_open(void);
/* Counts from 1. */
void inject_arm(int injector, unsigned int nth);
/* Returns whether the failure came about. */
bool inject_disarm(int injector);

#endif
