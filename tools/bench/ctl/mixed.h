/* SPDX-License-Identifier: MIT */
#ifndef BENCH_MIXED_H
#define BENCH_MIXED_H

#include <devmempool.h>

#define MIXED_BLOCKS	16

/* One step of a pipeline: blocks of 512 B to 64 KiB, freed with work in flight. False on failure. */
static inline bool mixed_step(struct dmp_stream *stream)
{
	struct dmp_block blocks[MIXED_BLOCKS];
	int64_t point;

	for (int i = 0; i < MIXED_BLOCKS; i++)
		if (dmp_alloc(stream, 512 << i * 3 % 8, 0, &blocks[i]))
			return false;
	point = dmp_submit(stream);
	for (int i = 0; i < MIXED_BLOCKS; i++)
		if (dmp_free(stream, &blocks[i * 5 % MIXED_BLOCKS]))
			return false;
	return point > 0 && !dmp_complete(stream, point);
}

#endif
