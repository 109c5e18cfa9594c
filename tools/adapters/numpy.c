// SPDX-License-Identifier: MIT
/* A NumPy allocator handler. It uses no header of NumPy or Python, so one build serves them all. */
#include <stdlib.h>
#include <string.h>

#include "dmp_adapter.h"

/* Version 1 of PyDataMem_Handler, which is part of NumPy's ABI; and then our own. */
struct handler {
	char name[127];
	uint8_t version;
	void *context;
	void *(*allocate)(void *context, size_t size);
	void *(*allocate_zeroed)(void *context, size_t count, size_t size);
	void *(*reallocate)(void *context, void *pointer, size_t size);
	void (*release)(void *context, void *pointer, size_t size);
	char label[];
};

static void *allocate(void *label, size_t size)
{
	return dmp_adapter_alloc(label, size, 0);
}

static void *allocate_zeroed(void *label, size_t count, size_t size)
{
	size_t total;

	if (__builtin_mul_overflow(count, size, &total))
		return NULL;
	return dmp_adapter_alloc(label, total, DMP_ZERO);
}

static void *reallocate(void *label, void *pointer, size_t size)
{
	return dmp_adapter_realloc(label, pointer, size);
}

static void release(void *label, void *pointer, size_t size)
{
	(void)label;
	(void)size;
	dmp_adapter_free(pointer);
}

void *dmp_numpy_handler(const char *label)
{
	struct handler *handler = malloc(sizeof(*handler) + strlen(label) + 1);

	if (!handler)
		return NULL;
	*handler = (struct handler){
		.name = "devmempool",
		.version = 1,
		.context = handler->label,
		.allocate = allocate,
		.allocate_zeroed = allocate_zeroed,
		.reallocate = reallocate,
		.release = release,
	};
	strcpy(handler->label, label);
	return handler;
}
