// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "bench.h"

/* Other programs may keep the region busy for ever. */
#define QUIET_SECONDS	5

struct dmp_stream *stream_create(struct dmp_pool *pool)
{
	struct dmp_stream *stream = dmp_stream_create(pool);

	must_succeed(stream);
	return stream;
}

struct client client_open(const char *region, unsigned int flags)
{
	struct client client = { .pool = dmp_open_with(region, flags) };
	double deadline = monotonic_seconds() + QUIET_SECONDS;
	struct dmp_figures figures;

	must_succeed(client.pool);
	must(dmp_get_info(client.pool, &client.info));
	client.stream = stream_create(client.pool);
	do {
		sleep_seconds(0.01);
		must(dmp_get_region_figures(client.pool, &figures));
	} while (figures.bytes[DMP_STATE_SCRUBBING] && monotonic_seconds() < deadline);
	return client;
}

bool client_can_have(const struct client *client, u64 size)
{
	struct dmp_block block;

	if (size > client->info.largest_segment)
		return false;
	if (dmp_alloc(client->stream, size, 0, &block)) {
		must_succeed(dmp_last_failure()->reason);
		return false;
	}
	must(dmp_free(client->stream, &block));
	return true;
}

void touch_pages(void *start, u64 size)
{
	static size_t page;

	page = page ?: (size_t)sysconf(_SC_PAGESIZE);
	for (u64 at = 0; at < size; at += page)
		((volatile char *)start)[at] = 1;
}
