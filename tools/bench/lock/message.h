/* SPDX-License-Identifier: MIT */
/*
 * The guest sends the plugin a byte by calling the address MESSAGE_ADDRESS plus that byte. It sends
 * the address of each of these functions, most significant byte first, then runs the workload,
 * and then sends one more byte, which asks for the report.
 */
#ifndef BENCH_MESSAGE_H
#define BENCH_MESSAGE_H

#define MESSAGE_ADDRESS	0x5eed00000000ULL
#define MESSAGE_VALUES	256

enum function { LOCK, UNLOCK, ENTER_INTERRUPT, LEAVE_INTERRUPT, SWITCH_TASK, FUNCTIONS };

#define FUNCTION_NAMES \
	{ "dmp_region_lock", "dmp_region_unlock", "irqentry_enter", "irqentry_exit", "__switch_to" }

#endif
