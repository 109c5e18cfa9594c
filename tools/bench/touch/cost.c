// SPDX-License-Identifier: MIT
/*
 * Usage: touch_cost [REGION]
 * Prints, as JSON, what the first touch of a block costs for each MiB; with no region, that of
 * ordinary memory. Under -icount, nanoseconds are instructions.
 */
#include <sys/resource.h>

#include "client.h"

#define SIZE	(128 * MIB)
#define STEP	4096
#define PAGES	(SIZE / STEP)

enum way { FORWARDS, BACKWARDS, RANDOM, PREFAULT, WAYS };

static const char * const names[WAYS] = { "forwards", "backwards", "random", "prefault" };
static uint32_t order[PAGES];

static void arrange(enum way way)
{
	uint64_t state = 1;

	for (uint32_t i = 0; i < PAGES; i++) {
		uint32_t other = way == RANDOM ? random_below(&state, i + 1) : i;

		order[i] = order[other];
		order[other] = way == BACKWARDS ? PAGES - 1 - i : i;
	}
}

static long faults(void)
{
	struct rusage usage;

	CHECK_SYS(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_minflt;
}

static void measure(const struct dmp_block *block, enum way way)
{
	uint8_t *memory = block->cpu;
	long before = faults();
	uint64_t start = now(), cost;

	if (way != PREFAULT)
		for (uint32_t i = 0; i < PAGES; i++)
			__atomic_store_n(memory + (size_t)order[i] * STEP, 1, __ATOMIC_RELAXED);
	else if (block->pool)
		CHECK_OK(dmp_prefault(block, 0, SIZE));
	else
		CHECK_SYS(madvise(memory, SIZE, MADV_POPULATE_WRITE));
	cost = now() - start;
	before = faults() - before;
	printf("%s\"%s\": {\"instructions\": %llu, \"faults\": %.3f}", way ? ", " : "{", names[way],
	       cost / (SIZE / MIB), (double)before / (SIZE / MIB));
}

int main(int argc, char **argv)
{
	verdict = shared_memory(sizeof(*verdict));
	for (enum way way = 0; way < WAYS; way++) {
		arrange(way);
		if (argc > 1) {
			struct client client = client_start(argv[1]);
			struct dmp_block block = TAKE(client.stream, SIZE);

			measure(&block, way);
			dmp_close(client.pool);
			/* Or zeroing in the background would be counted next time. */
			check_region_whole(argv[1]);
		} else {
			struct dmp_block block = {
				.cpu = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
					    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
			};

			CHECK_SYS(madvise(block.cpu, SIZE, MADV_NOHUGEPAGE));
			measure(&block, way);
			CHECK_SYS(munmap(block.cpu, SIZE));
		}
	}
	puts("}");
	return 0;
}
