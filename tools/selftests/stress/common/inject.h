/* SPDX-License-Identifier: MIT */
/* Making one of a thread's kernel allocations or user copies fail. Needs the debug kernel. */
#ifndef STRESS_INJECT_H
#define STRESS_INJECT_H

#include "harness.h"

/* As root. With @modules_only, only what a module's code asks for can fail. False if unsupported. */
bool inject_set_up(bool modules_only);
/* The calling thread's switch, or -1 if unsupported. */
int inject_open(void);
/* Counts from 1. */
void inject_arm(int injector, unsigned int nth);
/* Returns whether the failure came about. */
bool inject_disarm(int injector);

#endif
