/* SPDX-License-Identifier: MIT */
/* A working call of every command, down each path that needs memory or copies something. */
#ifndef STRESS_SAMPLES_H
#define STRESS_SAMPLES_H

#include "harness.h"

#define SAMPLE_PAGE	4096
/* The region that the samples expect. Each fits in it beside 1 MiB that others hold. */
#define SAMPLE_REGION	(4 * MIB)

/* All the user memory of one call. Each part has a page to itself, to be taken away. */
struct sample_memory {
	uint8_t arg[SAMPLE_PAGE];
	uint8_t input[SAMPLE_PAGE];
	uint8_t output[SAMPLE_PAGE];
	char label[SAMPLE_PAGE];
};

struct sample {
	const char *name;
	unsigned long request;
	/* Brings a new client into the state for the call, and fills zeroed @memory. */
	void (*prepare)(int fd, struct sample_memory *memory);
	const struct sample *next;
};

extern const struct sample *samples;

#define for_each_sample(sample) \
	for (const struct sample *sample = samples; sample; sample = sample->next)

/* 0 or a negative errno. */
int sample_call(const struct sample *sample, int fd, struct sample_memory *memory);

/* Closes @first and every later descriptor, and waits until the region is whole. */
void sample_clean_up(const char *node, int first);

#endif
