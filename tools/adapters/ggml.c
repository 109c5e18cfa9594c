// SPDX-License-Identifier: MIT
/*
 * A ggml buffer type: ggml's own CPU type, with its memory from the pool.
 *
 * ggml does not install the header that defines its types and buffers, and their
 * layouts change between releases. Both are structs of pointers, so this treats
 * them as arrays, relies only on the order of the few members that it replaces,
 * and checks the outcome through ggml's public calls.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ggml-backend.h>

#include "dmp_adapter.h"

/* The CPU type sets four members: these two, and then get_alignment and is_host. */
enum { GET_NAME, ALLOC_BUFFER, MEMBERS_SET = 4 };
/* A buffer's first member. It is NULL in one that wraps a caller's memory. */
enum { FREE_BUFFER };

#define MAX_MEMBERS	32

struct buffer_type {
	void *members[MAX_MEMBERS];
	char label[];
};

static const char *get_name(ggml_backend_buffer_type_t type)
{
	return ((struct buffer_type *)type)->label;
}

static void free_buffer(ggml_backend_buffer_t buffer)
{
	dmp_adapter_free(ggml_backend_buffer_get_base(buffer));
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size)
{
	void *memory = dmp_adapter_alloc(get_name(type), size, 0), **member;
	ggml_backend_buffer_t buffer;

	if (!memory)
		return NULL;
	buffer = ggml_backend_cpu_buffer_from_ptr(memory, size);
	member = (void **)buffer;
	member[FREE_BUFFER] = (void *)free_buffer;
	while (*member != ggml_backend_buffer_get_type(buffer))
		member++;
	*member = type;
	return buffer;
}

static bool is_usable(ggml_backend_buffer_type_t type)
{
	static _Alignas(DMP_ADAPTER_ALIGNMENT) char memory[DMP_ADAPTER_ALIGNMENT];
	ggml_backend_buffer_t trial = ggml_backend_cpu_buffer_from_ptr(memory, sizeof(memory));
	bool can_free = !((void **)trial)[FREE_BUFFER];

	ggml_backend_buffer_free(trial);
	return can_free && ggml_backend_buft_is_host(type) &&
	       ggml_backend_buft_name(type) == get_name(type) &&
	       ggml_backend_buft_get_alignment(type) <= DMP_ADAPTER_ALIGNMENT;
}

ggml_backend_buffer_type_t dmp_ggml_buffer_type(const char *label)
{
	struct buffer_type *type = calloc(1, sizeof(*type) + strlen(label) + 1);
	void *const *cpu = (void *const *)ggml_backend_cpu_buffer_type();

	if (!type)
		return NULL;
	strcpy(type->label, label);
	for (int i = 0, set = 0; i < MAX_MEMBERS && set < MEMBERS_SET; i++) {
		type->members[i] = cpu[i];
		set += !!cpu[i];
	}
	type->members[GET_NAME] = (void *)get_name;
	type->members[ALLOC_BUFFER] = (void *)alloc_buffer;
	if (is_usable((ggml_backend_buffer_type_t)type))
		return (ggml_backend_buffer_type_t)type;
	fputs("devmempool: the adapter does not know this version of ggml's buffers\n", stderr);
	free(type);
	return NULL;
}
