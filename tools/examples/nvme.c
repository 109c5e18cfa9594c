// SPDX-License-Identifier: MIT
/*
 * A queue that completes out of order. Two processes share a region and an NVMe
 * controller. Each writes sectors, frees the buffer while the write is in flight,
 * and reads them back. Each also always has one write to namespace 2 in flight,
 * which takes seconds, and must hold no memory but its own.
 *
 * This overwrites both namespaces. `tools/vm/test example-nvme` runs it on QEMU's.
 */
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "example.h"
#include "nvme_driver.h"

#define PROCESSES	2
#define COMMANDS	10000	/* for each process, besides the slow ones */
#define DEPTH		64
#define MAX_SECTORS	16
#define SLOW		0	/* the id of the slow command */

/* One of the DEPTH commands that can be in flight. It writes and reads by turns. */
static struct slot {
	struct dmp_block block;
	int64_t point;		/* 0 while it is idle */
	uint64_t pattern;	/* of the sectors that it last wrote */
	bool reading;		/* now; or next, if it is idle */
} slots[DEPTH];

static struct dmp_stream *stream;
static struct nvme_queue *queue;
static unsigned int process, writes, checked, overtook, most_overtook;
static uint64_t live, peak_live;

static void check_unused(const struct dmp_block *block)
{
	for (const struct slot *slot = slots; slot < slots + DEPTH; slot++)
		if (slot->point && block->dev < slot->block.dev + slot->block.size &&
		    slot->block.dev < block->dev + block->size)
			errx(EXIT_FAILURE, "a new block overlaps that of a command in flight");
}

static void start(unsigned int id)
{
	struct slot *slot = &slots[id];
	uint64_t size, *words;

	size = slot->reading ? slot->block.size : NVME_SECTOR * (1U + rand() % MAX_SECTORS);
	/* This never waits, so a queue that was short of memory would end here. */
	must(dmp_alloc(stream, size, 0, &slot->block));
	check_unused(&slot->block);
	if (!slot->reading)
		slot->pattern = (uint64_t)(++writes * PROCESSES + process) << 32;
	words = slot->block.cpu;
	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = slot->reading ? 0 : slot->pattern + i;
	must(dmp_sync(&slot->block, 0, size, DMP_TO_DEVICE));

	slot->point = must(dmp_submit(stream));
	nvme_start(queue, id, slot->reading ? NVME_READ : NVME_WRITE, id == SLOW ? 2 : 1,
		   (process * DEPTH + id) * MAX_SECTORS, &slot->block);
	/* dmp_free() would wait for every command so far, the slow one too. */
	if (!slot->reading)
		must(dmp_free_at(stream, &slot->block, slot->point));
	live += size;
	peak_live = MAX(peak_live, live);
}

static void finish(unsigned int id)
{
	struct slot *slot = &slots[id];
	const uint64_t *words = slot->block.cpu;

	must(dmp_complete(stream, slot->point));
	if (slot->reading) {
		must(dmp_sync(&slot->block, 0, slot->block.size, DMP_FROM_DEVICE));
		for (size_t i = 0; i < slot->block.size / sizeof(*words); i++)
			if (words[i] != slot->pattern + i)
				errx(EXIT_FAILURE, "a read differs from its write");
		must(dmp_free_at(stream, &slot->block, slot->point));
		checked += 2;
	}
	slot->point = 0;
	slot->reading = !slot->reading && id != SLOW;
	live -= slot->block.size;
	overtook = id == SLOW ? 0 : overtook + 1;
	most_overtook = MAX(most_overtook, overtook);
}

static void work(void)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct dmp_figures figures;
	int id;

	/* Should this process die, its memory goes to nobody until main() has reset the device. */
	stream = must_have(dmp_stream_create_with(pool, DMP_STREAM_UNORDERED));
	srand(process + 1);
	for (;;) {
		for (id = 0; id < DEPTH; id++)
			if (!slots[id].point && (checked < COMMANDS || slots[id].reading))
				start(id);
		if (!live)
			break;
		nvme_ring(queue);
		while ((id = nvme_reap(queue)) < 0)
			usleep(200);
		for (; id >= 0; id = nvme_reap(queue))
			finish(id);
	}

	must(dmp_get_figures(dmp_client_stream(pool), &figures));
	printf("process %u checked %u commands, of which %u overtook one slow command: it held %"
	       PRIu64 " KiB for %" PRIu64 " KiB in flight\n", process, checked, most_overtook,
	       figures.peak_held / KIB, peak_live / KIB);
	if (figures.peak_held >= 2 * peak_live)
		errx(EXIT_FAILURE, "that is too much");
	dmp_close(pool);
}

int main(void)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct nvme_queue queues[PROCESSES];
	int status, failed = 0;

	/* A child shares the rings' memory, and opens a pool of its own for its data. */
	nvme_open(dmp_client_stream(pool), queues, PROCESSES);
	for (process = 0; process < PROCESSES; process++) {
		pid_t child = fork();

		if (!child) {
			queue = &queues[process];
			work();
			return 0;
		}
		failed |= child < 0;
	}
	while (wait(&status) > 0)
		failed |= status;
	nvme_reset();
	must(dmp_release(pool, 0));
	dmp_close(pool);
	puts(failed ? "a process failed" : "every read matched its write");
	return failed ? EXIT_FAILURE : 0;
}
