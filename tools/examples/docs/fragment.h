/* SPDX-License-Identifier: MIT */
/* What an example with no main() may take for granted. It fails if any library call does. */
#include <assert.h>
#include <devmempool.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <linux/devmempool.h>

#include "edu.h"

#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"

static struct dmp_pool *pool;
static struct dmp_stream *stream;
static struct dmp_block block;
static size_t size = 4096;
static struct edu edu;

static int fragment(void);

int main(void)
{
	int status;

	pool = dmp_open(NULL);
	stream = pool ? dmp_stream_create(pool) : NULL;
	status = !stream || edu_open(&edu) || fragment() || dmp_last_failure()->code;
	if (status)
		fprintf(stderr, "the example failed; the last error was '%s'\n", dmp_last_error());
	return status;
}
