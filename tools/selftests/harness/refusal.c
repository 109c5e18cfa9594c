// SPDX-License-Identifier: MIT
#include "refusal.h"

void snapshot_take(int fd, struct snapshot *snapshot)
{
	uint32_t streams;

	memset(snapshot, 0, sizeof(*snapshot));
	snapshot->client = figures(fd, 0);
	snapshot->client.failures = 0;
	/* The background's work. */
	snapshot->client.zeroed = 0;
	streams = LIST(fd, STREAMS, snapshot->streams);
	for (uint32_t i = 0; i < streams; i++) {
		snapshot->streams[i].figures.failures = 0;
		snapshot->streams[i].stalled_ms = 0;
	}
	LIST(fd, BLOCKS, snapshot->blocks);
}

void check_unchanged(const char *file, int line, int fd, const struct snapshot *before)
{
	const uint8_t *old = (const uint8_t *)before;
	struct snapshot after;

	snapshot_take(fd, &after);
	for (size_t at = 0; at < sizeof(after); at += sizeof(uint64_t)) {
		unsigned long long was, is;

		memcpy(&was, old + at, sizeof(was));
		memcpy(&is, (uint8_t *)&after + at, sizeof(is));
		if (was != is)
			fail_at(file, line,
				"the call changed byte %zu of struct snapshot: %llu to %llu",
				at, was, is);
	}
}
