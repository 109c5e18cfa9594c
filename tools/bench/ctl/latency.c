// SPDX-License-Identifier: MIT
/* What one block costs, by its size. */
#include <math.h>
#include <sys/ioctl.h>

#include <linux/devmempool.h>

#include "bench.h"
#include "region/node.h"

#define KIB	1024ULL
#define MIB	(1024 * KIB)
#define BATCH	64
/* A heap takes ordinary memory for each buffer, and a larger one could exhaust the host's. */
#define LARGEST_FROM_HEAP	(16 * MIB)

struct work {
	const struct client *client;
	u64 size;
};

static void alloc_free(void *context, u64 rounds)
{
	const struct work *work = context;
	struct dmp_stream *stream = work->client->stream;
	struct dmp_block block;

	while (rounds--) {
		must(dmp_alloc(stream, work->size, 0, &block));
		must(dmp_free(stream, &block));
	}
}

static void alloc_submit_free_complete(void *context, u64 rounds)
{
	const struct work *work = context;
	struct dmp_stream *stream = work->client->stream;
	struct dmp_block block;

	while (rounds--) {
		int64_t point;

		must(dmp_alloc(stream, work->size, 0, &block));
		point = dmp_submit(stream);
		must(point);
		must(dmp_free(stream, &block));
		must(dmp_complete(stream, point));
	}
}

static void alloc_free_batch(void *context, u64 rounds)
{
	const struct work *work = context;
	struct dmp_stream *stream = work->client->stream;
	struct dmp_block blocks[BATCH];
	uint64_t sizes[BATCH];

	for (int i = 0; i < BATCH; i++)
		sizes[i] = work->size;
	while (rounds--) {
		must(dmp_alloc_batch(stream, sizes, BATCH, 0, NULL, blocks));
		must(dmp_free_batch(stream, blocks, BATCH, NULL));
	}
}

static void zero_touch_free(void *context, u64 rounds)
{
	const struct work *work = context;
	struct dmp_stream *stream = work->client->stream;
	struct dmp_block block;

	while (rounds--) {
		must(dmp_alloc(stream, work->size, DMP_ZERO, &block));
		touch_pages(block.cpu, work->size);
		must(dmp_free(stream, &block));
	}
}

/* Costs only the entry to the kernel and the return, as the module knows no such command. */
static void empty_ioctl(void *context, u64 rounds)
{
	int fd = dmp_fd(context);

	while (rounds--)
		ioctl(fd, _IO(DEVMEMPOOL_IOC_TYPE, 0xff), 0);
}

/* Returns NaN if the region has no room for @blocks of that size. */
static double measure(void (*cycle)(void *, u64), unsigned int flags, u64 size, u64 blocks)
{
	struct client client = client_open(region_choice(), flags);
	struct work work = { &client, size };
	double ns = NAN;

	if ((cycle != zero_touch_free || client.info.capabilities & DMP_CAP_CPU) &&
	    client_can_have(&client, size * blocks))
		ns = best_ns(cycle, &work) / blocks;
	dmp_close(client.pool);
	return ns;
}

static void report_heaps(u64 size, bool touch)
{
	bool modest = size <= LARGEST_FROM_HEAP;

	report_real("system_heap_ns", "System heap",
		    modest ? heap_ns(system_heap, size, touch) : NAN, 0, "");
	report_real("cma_heap_ns", "CMA heap", modest ? heap_ns(cma_heap, size, touch) : NAN, 0, "");
}

void bench_warm(void)
{
	static const u64 sizes[] = { 512, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 1024 * MIB };
	struct client client = client_open(region_choice(), 0);

	report_real("empty_ioctl_ns", "An empty ioctl", best_ns(empty_ioctl, client.pool), 0, " ns");
	dmp_close(client.pool);

	report_table("warm", "Allocate and free, warm (ns)");
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		report_row();
		report_bytes("size", "Size", sizes[i]);
		report_real("ns", "devmempool", measure(alloc_free, 0, sizes[i], 1), 0, "");
		report_real("with_point_ns", "With a point",
			    measure(alloc_submit_free_complete, 0, sizes[i], 1), 0, "");
		report_real("plain_ioctls_ns", "By plain ioctls",
			    measure(alloc_free, DMP_OPEN_NO_SHARED_PAGE, sizes[i], 1), 0, "");
		report_heaps(sizes[i], false);
		report_close();
	}
	report_close();
}

void bench_batch(void)
{
	static const u64 sizes[] = { 512, 4 * KIB, 64 * KIB, MIB, 16 * MIB };

	report_table("batch", "Allocate and free in batches of 64 (ns for each block)");
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		report_row();
		report_bytes("size", "Size", sizes[i]);
		report_real("ns", "devmempool", measure(alloc_free_batch, 0, sizes[i], BATCH), 0, "");
		report_close();
	}
	report_close();
}

void bench_zeroed(void)
{
	report_table("zeroed", "Allocate zeroed, write each page, free (ns)");
	for (u64 size = 4 * KIB; size <= LARGEST_FROM_HEAP; size *= 4) {
		report_row();
		report_bytes("size", "Size", size);
		report_real("ns", "devmempool", measure(zero_touch_free, 0, size, 1), 0, "");
		report_heaps(size, true);
		report_close();
	}
	report_close();
}
