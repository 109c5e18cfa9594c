/* SPDX-License-Identifier: MIT */
/* What the tests of leases share. */
#ifndef LEASING_H
#define LEASING_H

#include "shim.h"

#define OURS	0x5a
#define THEIRS	0xc3

/* One that asks for a lease from its first block on. Skips the test if it can have none. */
struct client leasing_client(const char *node);
/* Leaves the stream a lease with a hole of @size. */
void warm(struct dmp_stream *stream, uint64_t size);
bool is_coherent(const struct client *client);
/* A block that the module has not been told of. Where caches are not coherent, it is synced. */
struct dmp_block take_leased(const struct client *client, uint64_t size);

/* The thread's ioctls between these two, but for the syncs of a region that is not coherent. */
void start_counting(const struct client *client);
unsigned long stop_counting(void);

/* Idle memory is looked at every few seconds, which may cost a call, so @count gets three tries. */
#define CHECK_CALLS(count, expected) ({					\
	unsigned long calls_ = (count);					\
	for (int tries_ = 1; calls_ != (expected) && tries_ < 3; tries_++)	\
		calls_ = (count);					\
	CHECK_OP(calls_, ==, expected, #count " == " #expected);	\
})

#endif
