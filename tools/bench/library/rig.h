/* SPDX-License-Identifier: MIT */
#ifndef RIG_H
#define RIG_H

#include <devmempool.h>
#include <err.h>
#include <stdio.h>

#define KIB	1024ULL
#define MIB	(1024 * KIB)
/* Points complete this far behind, where blocks are freed in flight. */
#define LAG	8

#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))
#define MUST(ok) ({ if (__builtin_expect(!(ok), 0)) errx(2, "%s: %s", #ok, dmp_last_error()); })

/* Of ioctl() and mmap(), by the program and the library. */
extern uint64_t system_calls;

/* Under -icount, this counts instructions. */
static inline uint64_t now(void)
{
	return dmp_deadline(0);
}

void *room_for(size_t count, size_t size);
/* @bound is at most 2^32. */
uint64_t random_below(uint64_t *state, uint64_t bound);

/* Makes a region, of system memory if @mapped and else of addresses, and a client with a stream. */
struct dmp_stream *rig_open(const char *name, bool mapped, uint64_t size, unsigned int flags);
/* Ends the stream's client and its region. */
void rig_close(struct dmp_stream *stream);
bool is_coherent(struct dmp_stream *stream);

#endif
