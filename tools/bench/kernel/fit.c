// SPDX-License-Identifier: MIT
/* The smallest region in which an allocator serves a trace, found as devmempoolctl fit does. */
#include <linux/sched.h>
#include <linux/vmalloc.h>

#include "bench.h"

/* The search ends within this fraction of the size. */
#define RESOLUTION	5000

/* Returns the part of @size that was needed, as far as is known; 0 if it was too little. */
static s64 try_size(const struct allocator *allocator, const struct workload *workload, u64 size)
{
	void *slots = vcalloc(workload->slots, allocator->slot_size);
	int error = slots ? allocator->create(size) : -ENOMEM;

	if (error) {
		vfree(slots);
		return error;
	}
	for (u32 i = 0; i < workload->timed && !error; i++) {
		const struct operation *op = &workload->operations[i];
		void *slot = slots + op->slot * allocator->slot_size;

		if (op->units)
			error = allocator->alloc(slot, (u64)op->units * UNIT);
		else
			allocator->free(slot);
		cond_resched();
	}
	if (allocator->reach)
		size = allocator->reach();
	for (u32 i = 0; i < workload->slots; i++)
		allocator->free(slots + i * allocator->slot_size);
	allocator->destroy();
	vfree(slots);
	return error == -ENOMEM ? error : error ? 0 : size;
}

s64 fit(const struct allocator *allocator, const struct workload *workload)
{
	s64 low = 0, high;

	if (workload->filling || workload->ageing)
		return -EINVAL;
	high = try_size(allocator, workload, workload->region_size);
	if (high <= 0 || allocator->reach)
		return high ?: -ENOSPC;
	while (high - low > PAGE_ALIGN(high / RESOLUTION + 1)) {
		s64 middle = PAGE_ALIGN(low + (high - low) / 2);
		s64 needed = try_size(allocator, workload, middle);

		if (needed < 0)
			return needed;
		if (needed)
			high = middle;
		else
			low = middle;
	}
	return high;
}
