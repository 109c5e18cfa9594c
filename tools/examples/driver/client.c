// SPDX-License-Identifier: MIT
/* Has the driver in edu_jobs.c copy a block. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "../example.h"
#include "edu_jobs.h"

int main(void)
{
	static const char text[] = "copied by handle";
	struct dmp_pool *pool = must_have(dmp_open(EDU_JOBS_REGION));
	struct dmp_stream *stream = must_have(dmp_stream_create(pool));
	int device = open(EDU_JOBS_NODE, O_RDWR);
	struct dmp_block from, to;
	struct edu_copy copy;

	if (device < 0)
		err(EXIT_FAILURE, EDU_JOBS_NODE);
	must(dmp_alloc(stream, sizeof(text), 0, &from));
	must(dmp_alloc(stream, sizeof(text), 0, &to));
	strcpy(from.cpu, text);
	must(dmp_sync(&from, 0, sizeof(text), DMP_TO_DEVICE));
	must(dmp_sync(&to, 0, sizeof(text), DMP_TO_DEVICE));

	copy = (struct edu_copy){ .pool = dmp_fd(pool), .stream = dmp_stream_id(stream),
				  .from = from.handle, .to = to.handle, .length = sizeof(text) };
	if (ioctl(device, EDU_IOC_COPY, &copy))
		err(EXIT_FAILURE, "EDU_IOC_COPY");
	must(dmp_free(stream, &from));
	must(dmp_wait(stream, copy.point, DMP_FOREVER));

	must(dmp_sync(&to, 0, sizeof(text), DMP_FROM_DEVICE));
	puts(to.cpu);
	must(dmp_free(stream, &to));
	dmp_close(pool);
	return 0;
}
