// SPDX-License-Identifier: MIT
/* Prints, as JSON, the nanoseconds of a job of null_job.c. Under -icount they are instructions. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../../examples/example.h"
#include "null_job.h"

#define JOBS	20000

static struct dmp_stream *stream;
static struct dmp_block block;
static int device;

static void run_job(bool dmabuf, bool point)
{
	struct null_job job = {
		.pool = dmp_fd(block.pool),
		.dmabuf = dmabuf ? must(dmp_export(&block, 0)) : -1,
		.handle = block.handle,
		.stream = point ? dmp_stream_id(stream) : 0,
	};

	if (ioctl(device, NULL_JOB_RUN, &job))
		err(EXIT_FAILURE, "NULL_JOB_RUN");
	if (!job.address)
		errx(EXIT_FAILURE, "the driver found no address");
	if (point)
		must(dmp_wait(stream, job.point, DMP_FOREVER));
	if (dmabuf)
		close(job.dmabuf);
}

/* Nothing sleeps, so the clock counts the kernel's deferred work and no idle time. */
static uint64_t cost(bool dmabuf, bool point)
{
	uint64_t start = 0;

	for (int i = -JOBS / 4; i < JOBS; i++) {
		if (!i)
			start = dmp_deadline(0);
		run_job(dmabuf, point);
	}
	return (dmp_deadline(0) - start) / JOBS;
}

int main(void)
{
	struct dmp_pool *pool = must_have(dmp_open("null"));

	device = open("/dev/null-job", O_RDWR);
	if (device < 0)
		err(EXIT_FAILURE, "/dev/null-job");
	stream = must_have(dmp_stream_create(pool));
	must(dmp_alloc(stream, 64 * KIB, DMP_EXPORTABLE, &block));
	printf("{\"buffer\": {\"handle\": %" PRIu64, cost(false, false));
	printf(", \"dmabuf\": %" PRIu64 "}", cost(true, false));
	printf(", \"job\": {\"handle\": %" PRIu64, cost(false, true));
	printf(", \"dmabuf\": %" PRIu64 "}}\n", cost(true, true));
	must(dmp_free(stream, &block));
	dmp_close(pool);
	return 0;
}
