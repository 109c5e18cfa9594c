/* SPDX-License-Identifier: MIT */
/* What the library's tests share: a view of its calls to libc, and ways to make those fail. */
#ifndef SHIM_H
#define SHIM_H

#include "client.h"

/* Each is the calling thread's own. */
extern __thread unsigned long ioctls_made;
/* Sees each ioctl's result, as 0 or a negative errno, and gives the one to report. */
extern __thread int (*after_ioctl)(unsigned int command, void *arg, int result);
/* Counts down at each allocation or mapping; the one that takes it to 0 fails. */
extern __thread unsigned int fail_countdown;
/* Unless it is 0, every open() fails with this errno. */
extern __thread int open_error;

/* LIBRARY_TEST_NO_ROOM=1 refuses to map a region whole, as a crowded address space would. */
bool maps_each_block(void);
bool uses_shared_page(void);

/* Runs @body in a thread that may make no system call. */
void without_system_calls(void (*body)(void *), void *argument);
/* Runs @body in @count threads, and gives each its number. */
unsigned long mutexes_locked_by(void (*body)(void *), void *argument);
void in_threads(unsigned int count, void (*body)(unsigned int));
/* How many mappings of a region's node the process has. */
unsigned int node_mappings(void);

/* The call fails with that errno, in its result and in errno, and the text says why. */
#define CHECK_FAILS(call, error, words) ({			\
	errno = 0;						\
	CHECK_ERR(call, error);					\
	CHECK_EQ(errno, error);					\
	CHECK_EQ(dmp_last_failure()->code, error);		\
	CHECK_CONTAINS(dmp_last_error(), words);		\
})
#define CHECK_NULL(call, error, words)	CHECK_FAILS((call) ? 0 : -errno, error, words)

#endif
