/* SPDX-License-Identifier: MIT */
#ifndef CTL_VERIFY_H
#define CTL_VERIFY_H

#include <devmempool.h>

#include "trace/trace.h"

/* The event that allocated a block. */
struct origin {
	const struct trace *trace;
	u32 line;
};

/* Knows who has each device address. Starts out zeroed. */
struct verifier {
	void *tree;
	u64 blocks;
	char fault[512];
};

/* A block's extents, as the verifier keeps them. */
struct claim;

/*
 * Each returns NULL, or what is wrong. A stream is known by the address of its completed point.
 * @device_only_on is the stream whose pending memory the new block may have, or NULL.
 */
const char *verify_allocation(struct verifier *verifier, const struct dmp_block *block,
			      struct origin origin, const u64 *device_only_on,
			      struct claim **claims);
const char *verify_free(struct verifier *verifier, const struct dmp_block *block,
			struct claim **claims, const u64 *completed, u64 point);
void verifier_release(struct verifier *verifier);

#endif
