// SPDX-License-Identifier: MIT
/* A DMA engine copies one block to another by their device addresses, and the CPU checks it. */
#include <inttypes.h>
#include <stdio.h>

#include "edu.h"
#include "example.h"

#define SIZE	8000

static void allocate(struct dmp_stream *stream, const char *label, struct dmp_block *block)
{
	struct dmp_options options = { .label = label };

	must(dmp_alloc_with(stream, SIZE, DMP_ZERO, &options, block));
	printf("%s: %d bytes, CPU pointer %p, device address %#" PRIx64 "\n", label, SIZE,
	       block->cpu, block->dev);
}

int main(void)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct dmp_stream *stream = must_have(dmp_stream_create(pool));
	struct dmp_block source, target;
	struct edu edu;
	int64_t point;

	device_must(edu_open(&edu));
	allocate(stream, "source", &source);
	allocate(stream, "target", &target);
	for (int i = 0; i < SIZE; i++)
		((uint8_t *)source.cpu)[i] = 1 + i % 251;
	must(dmp_sync(&source, 0, SIZE, DMP_TO_DEVICE));
	must(dmp_sync(&target, 0, SIZE, DMP_TO_DEVICE));

	point = must(dmp_submit(stream));
	device_must(edu_copy(&edu, target.dev, source.dev, SIZE));
	must(dmp_complete(stream, point));

	must(dmp_sync(&target, 0, SIZE, DMP_FROM_DEVICE));
	if (memcmp(target.cpu, source.cpu, SIZE))
		errx(EXIT_FAILURE, "the target differs from the source");
	printf("edu (PCI %s) copied source to target: all %d bytes match\n", edu.name, SIZE);

	must(dmp_free(stream, &source));
	must(dmp_free(stream, &target));
	dmp_close(pool);
	edu_close(&edu);
	return 0;
}
