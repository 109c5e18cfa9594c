// SPDX-License-Identifier: MIT
/*
 * The service and the container of docs/containers.md. It takes all that it can of two regions,
 * and prints how many MiB that was and what stopped it. With CRASH set, it dies with work in flight.
 */
#include <devmempool.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void fill(const char *region)
{
	struct dmp_pool *pool = dmp_open(region);
	struct dmp_stream *stream = pool ? dmp_stream_create(pool) : NULL;
	struct dmp_block block;
	int taken = 0, err;

	if (!stream) {
		printf("%s: closed\n", region);
		return;
	}
	while (!(err = dmp_alloc(stream, 1 << 20, 0, &block)))
		taken++;
	printf("%s: %d %s\n", region, taken, err == -EDQUOT ? "limited" : dmp_last_error());
	if (getenv("CRASH") && dmp_submit(stream) > 0) {
		fflush(stdout);
		raise(SIGKILL);
	}
	dmp_close(pool);
}

int main(void)
{
	fill("default");
	fill("npu");
	return 0;
}
