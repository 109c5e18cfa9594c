/* SPDX-License-Identifier: MIT */
#ifndef POOL_BENCH_H
#define POOL_BENCH_H

#include <linux/mm.h>
#include <linux/types.h>

#define UNIT	512

/* Allocates this many units into the slot or, with none, frees the block that is there. */
struct operation {
	u32 slot;
	u32 units;
};

/**
 * struct workload - a file that dmpbench/workload.py has written
 * @region_size: a power of two, with room to spare
 * @slots: the most blocks that are live
 * @filling: operations at the start that only allocate
 * @ageing: operations after those, which cut the region up
 * @timed: the last operations, which are measured, and can be repeated
 * @operations: all of them
 */
struct workload {
	u64 region_size;
	u32 slots;
	u32 filling;
	u32 ageing;
	u32 timed;
	struct operation operations[];
};

/**
 * struct allocator - the pool, or a peer
 * @name: its key in the results
 * @slot_size: the bytes that its caller keeps for a block; they start as zeroes
 * @create: makes the one instance
 * @destroy: ends it, once it is empty
 * @alloc: allocates a contiguous range
 * @append: the same while nothing has been freed, if there is a quicker way; or NULL
 * @free: frees the block in a slot, if it has one
 * @reach: the least region that would have done so far, if its size changes no choice; or NULL
 */
struct allocator {
	const char *name;
	size_t slot_size;
	int (*create)(u64 region_size);
	void (*destroy)(void);
	int (*alloc)(void *slot, u64 bytes);
	int (*append)(void *slot, u64 bytes);
	void (*free)(void *slot);
	u64 (*reach)(void);
};

extern const struct allocator with_pool, with_gen_pool, with_drm_mm, with_drm_buddy;

/**
 * struct result - what an allocator took
 * @operations: how many of the timed operations it did before its time was up
 * @mean_ps: picoseconds for one, on average
 * @tail_ps: the 99.9th percentile
 */
struct result {
	u32 operations;
	u64 mean_ps;
	u64 tail_ps;
};

int measure(const struct allocator *allocator, const struct workload *workload,
	    struct result *result);
/* The smallest region that serves a trace, or a negative errno. */
s64 fit(const struct allocator *allocator, const struct workload *workload);

#endif
