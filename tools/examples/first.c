// SPDX-License-Identifier: MIT
/* A block's whole life: the CPU fills it, a device reads it, and it is freed meanwhile. */
#include "edu.h"
#include "example.h"

int main(void)
{
	const size_t size = 2048;
	struct dmp_stream *stream;
	struct dmp_block block;
	struct dmp_pool *pool;
	struct edu device;
	int64_t point;

	device_must(edu_open(&device));

	pool = must_have(dmp_open(NULL));		/* /dev/devmempool */
	stream = must_have(dmp_stream_create(pool));
	must(dmp_alloc(stream, size, 0, &block));	/* block.cpu, block.dev */
	memset(block.cpu, 42, size);
	must(dmp_sync(&block, 0, size, DMP_TO_DEVICE));	/* no system call where coherent */
	point = must(dmp_submit(stream));
	device_must(edu_start(&device, EDU_FROM_MEMORY, block.dev, size));
	must(dmp_free(stream, &block));			/* safe: the device keeps it until... */
	device_must(edu_wait(&device));
	must(dmp_complete(stream, point));		/* ...its point is complete */
	dmp_close(pool);

	edu_close(&device);
	return 0;
}
