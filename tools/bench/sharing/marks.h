/* SPDX-License-Identifier: MIT */
/* The guest speaks to the plugin by writing to a byte of a page at a fixed address. */
#ifndef BENCH_MARKS_H
#define BENCH_MARKS_H

#define MARKS_ADDRESS	0x5eed00000000ULL
/* Each thread takes this many steps between its marks. */
#define MARKED_STEPS	200

enum mark {
	MARK_START,	/* this CPU's accesses count from now */
	MARK_STOP,
	MARK_REPORT,	/* compare the two CPUs, and forget both */
	MARKS
};

#endif
