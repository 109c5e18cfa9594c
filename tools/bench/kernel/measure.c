// SPDX-License-Identifier: MIT
/*
 * Times one allocator on one workload. The host may take the CPU away at any
 * moment, so the work is repeated, and each stretch counts with its best time.
 */
#include <linux/sched.h>
#include <linux/sort.h>
#include <linux/timekeeping.h>
#include <linux/vmalloc.h>

#include "bench.h"

#define STRETCH		1024
#define ROUNDS		12
#define TAIL_ROUNDS	3
/* A phase ends after this long: a linear search of a million blocks would take minutes. */
#define PHASE_NS	(NSEC_PER_SEC / 2)
#define LOOK_AHEAD	8

struct run {
	const struct allocator *allocator;
	const struct workload *workload;
	void *slots;
	u64 *best;	/* cycles, by stretch */
	u32 *each;	/* cycles, by operation */
	int error;
};

/* UML's clock is too slow and too coarse for one operation. */
static u64 cycles(void)
{
	u32 low, high;

	asm volatile("lfence; rdtsc; lfence" : "=a"(low), "=d"(high) : : "memory");
	return (u64)high << 32 | low;
}

static u64 clock_cost(void)
{
	u64 least = U64_MAX;

	for (int i = 0; i < 1000; i++) {
		u64 start = cycles();

		least = min(least, cycles() - start);
	}
	return least;
}

static void *slot_at(const struct run *run, u32 index)
{
	return run->slots + index * run->allocator->slot_size;
}

static __always_inline void apply(struct run *run, const struct operation *op,
				  const struct operation *end)
{
	/* A caller has its own record of a block at hand; a miss on that is not the allocator's. */
	if (end - op > LOOK_AHEAD)
		__builtin_prefetch(slot_at(run, op[LOOK_AHEAD].slot));
	if (!op->units)
		run->allocator->free(slot_at(run, op->slot));
	else if (run->allocator->alloc(slot_at(run, op->slot), (u64)op->units * UNIT))
		run->error = -ENOSPC;
}

/* Returns how many operations there was time for. */
static u32 run_stretches(struct run *run, const struct operation *ops, u32 count, u64 *best)
{
	u64 deadline = ktime_get_ns() + PHASE_NS;
	u32 done = 0;

	while (done < count && !run->error && ktime_get_ns() < deadline) {
		u32 end = min(done + STRETCH, count);
		u64 start = cycles();

		for (; done < end; done++)
			apply(run, ops + done, ops + count);
		if (best) {
			*best = min(*best, cycles() - start);
			best++;
		}
		cond_resched();
	}
	return done;
}

static int compare_u32(const void *a, const void *b)
{
	return (*(u32 *)a > *(u32 *)b) - (*(u32 *)a < *(u32 *)b);
}

static u64 run_for_tail(struct run *run, const struct operation *ops, u32 count)
{
	u64 cost = clock_cost();

	for (u32 i = 0; i < count; i++) {
		u64 start = cycles();

		apply(run, ops + i, ops + count);
		run->each[i] = min_t(u64, cycles() - start, U32_MAX);
	}
	sort(run->each, count, sizeof(*run->each), compare_u32, NULL);
	return max_t(u64, run->each[count - 1 - count / 1000], cost) - cost;
}

static void fill(struct run *run)
{
	const struct allocator *allocator = run->allocator;

	for (u32 i = 0; i < run->workload->filling && !run->error; i++) {
		const struct operation *op = &run->workload->operations[i];

		run->error = (allocator->append ?: allocator->alloc)(slot_at(run, op->slot),
								     (u64)op->units * UNIT);
		cond_resched();
	}
}

static void empty(struct run *run)
{
	for (u32 i = 0; i < run->workload->slots; i++) {
		run->allocator->free(slot_at(run, i));
		cond_resched();
	}
}

/* A workload with no filling is a trace, which starts from nothing even if it was cut short. */
static void rewind_trace(struct run *run)
{
	if (!run->workload->filling)
		empty(run);
}

static void run_all(struct run *run, struct result *result)
{
	const struct workload *workload = run->workload;
	const struct operation *timed = workload->operations + workload->filling + workload->ageing;
	u64 start_ns = ktime_get_ns(), start = cycles(), sum = 0, tail = U64_MAX, ps_per_kilocycle;
	u32 count = workload->timed, done;

	fill(run);
	run_stretches(run, workload->operations + workload->filling, workload->ageing, NULL);
	for (u64 round = 0, from = ktime_get_ns(); round < ROUNDS; round++) {
		done = run_stretches(run, timed, count, run->best);
		rewind_trace(run);
		if (!round)
			count = done;
		else if (ktime_get_ns() - from > PHASE_NS)
			break;
	}
	for (u64 round = 0, from = ktime_get_ns(); round < TAIL_ROUNDS && !run->error; round++) {
		tail = min(tail, run_for_tail(run, timed, count));
		rewind_trace(run);
		if (ktime_get_ns() - from > PHASE_NS / 2)
			break;
	}
	if (run->error)
		return;

	for (u32 i = 0; i < DIV_ROUND_UP(count, STRETCH); i++)
		sum += run->best[i];
	ps_per_kilocycle = (ktime_get_ns() - start_ns) * 1000000 / (cycles() - start);
	result->operations = count;
	result->mean_ps = sum * ps_per_kilocycle / 1000 / count;
	result->tail_ps = tail * ps_per_kilocycle / 1000;
}

int measure(const struct allocator *allocator, const struct workload *workload,
	    struct result *result)
{
	u32 stretches = DIV_ROUND_UP(workload->timed, STRETCH);
	struct run run = {
		.allocator = allocator,
		.workload = workload,
		.slots = vcalloc(workload->slots, allocator->slot_size),
		.best = vmalloc_array(stretches, sizeof(*run.best)),
		.each = vcalloc(workload->timed, sizeof(*run.each)),
		.error = -ENOMEM,
	};

	if (run.slots && run.best && run.each)
		run.error = allocator->create(workload->region_size);
	if (!run.error) {
		memset64(run.best, U64_MAX, stretches);
		run_all(&run, result);
		empty(&run);
		allocator->destroy();
	}
	vfree(run.slots);
	vfree(run.best);
	vfree(run.each);
	return run.error;
}
