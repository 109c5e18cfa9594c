// SPDX-License-Identifier: MIT
/*
 * A runtime whose allocator hook passes only pointers and sizes. Its driver
 * finds the device address of any pointer, interior ones too, when it needs one.
 */
#include <stdio.h>

#include "edu.h"
#include "example.h"

struct allocator {
	void *context;
	void *(*allocate)(void *context, size_t size);
	void *(*reallocate)(void *context, void *pointer, size_t size);
	void (*release)(void *context, void *pointer);
	void (*copy)(void *context, void *to, const void *from, size_t size);
};

static struct edu edu;

static void *hook_allocate(void *stream, size_t size)
{
	return must_have(dmp_malloc(stream, size));
}

static void *hook_reallocate(void *stream, void *pointer, size_t size)
{
	return must_have(dmp_realloc(stream, pointer, size));
}

static void hook_release(void *stream, void *pointer)
{
	must(dmp_free_pointer(stream, pointer));
}

static void hook_copy(void *stream, void *to, const void *from, size_t size)
{
	struct dmp_pool *pool = dmp_stream_pool(stream);
	uint64_t to_dev, from_dev;
	int64_t point;

	must(dmp_lookup(pool, to, NULL, &to_dev));
	must(dmp_lookup(pool, from, NULL, &from_dev));
	must(dmp_sync_pointer(pool, from, size, DMP_TO_DEVICE));
	must(dmp_sync_pointer(pool, to, size, DMP_TO_DEVICE));
	point = must(dmp_submit(stream));
	device_must(edu_copy(&edu, to_dev, from_dev, size));
	must(dmp_complete(stream, point));
	must(dmp_sync_pointer(pool, to, size, DMP_FROM_DEVICE));
}

/* Knows nothing of devmempool: appends the tail of one tensor to another. */
static void run_runtime(const struct allocator *hook)
{
	char *first = hook->allocate(hook->context, KIB);
	char *second = hook->allocate(hook->context, 2 * KIB);

	memset(first, 'x', KIB);
	memset(second, '-', KIB);
	memset(second + KIB, 'y', KIB);
	first = hook->reallocate(hook->context, first, 2 * KIB);
	hook->copy(hook->context, first + KIB, second + KIB, KIB);
	for (int i = 0; i < 2 * KIB; i++)
		if (first[i] != (i < KIB ? 'x' : 'y'))
			errx(EXIT_FAILURE, "the tensor is wrong at byte %d", i);
	hook->release(hook->context, first);
	hook->release(hook->context, second);
}

int main(void)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct allocator hook = {
		.context = must_have(dmp_stream_create(pool)),
		.allocate = hook_allocate,
		.reallocate = hook_reallocate,
		.release = hook_release,
		.copy = hook_copy,
	};

	device_must(edu_open(&edu));
	run_runtime(&hook);
	puts("the runtime joined two tensors by DMA, with only pointers and sizes");
	dmp_close(pool);
	edu_close(&edu);
	return 0;
}
