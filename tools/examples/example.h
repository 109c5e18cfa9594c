/* SPDX-License-Identifier: MIT */
/* The examples end at the first failure, so that the calls stand out and not their checks. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <devmempool.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#define KIB	1024

/* For library calls that return a negative errno, and for those that return a pointer. */
static inline int64_t must(int64_t result)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s", dmp_last_error());
	return result;
}

static inline void *must_have(void *pointer)
{
	if (!pointer)
		errx(EXIT_FAILURE, "%s", dmp_last_error());
	return pointer;
}

/* For the calls of edu.h. */
static inline void device_must(int result)
{
	if (result < 0)
		errx(EXIT_FAILURE, "edu: %s; run this through tools/vm/run", strerror(-result));
}

#endif
