/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A pool beside a naive model of it: one sorted array, searched by walking, with
 * every figure counted afresh. Each operation is done to both, and then compares them.
 */
#ifndef _DMP_KUNIT_TWIN_H
#define _DMP_KUNIT_TWIN_H

#include "pool/place.h"
#include "pool/pool.h"

#include "support/check.h"

#define TWIN_PIECES	160

/**
 * struct twin_piece - a span, in the model
 * @start: its first address
 * @len: its length
 * @node: the pool's node if it is occupied; NULL if it is idle
 */
struct twin_piece {
	u64 start;
	u64 len;
	struct dmp_span *node;
};

/**
 * struct twin - a pool and its model
 * @test: the test
 * @pool: the pool
 * @pieces: all that it holds, by address
 * @count: how many pieces
 * @peak_held: the model's figure
 * @peak_occupied: the model's figure
 * @recycles: the model's figure
 */
struct twin {
	struct kunit *test;
	struct dmp_pool pool;
	struct twin_piece pieces[TWIN_PIECES];
	unsigned int count;
	u64 peak_held;
	u64 peak_occupied;
	u64 recycles;
};

#define twin_for_each(piece, twin) \
	for (piece = (twin)->pieces; piece < (twin)->pieces + (twin)->count; piece++)

struct twin *twin_create(struct kunit *test, u64 unit);
unsigned int twin_layer_of(u64 len);
struct twin_piece *twin_piece_at(struct twin *twin, u64 address);
struct twin_piece *twin_best_fit(struct twin *twin, u64 len, u64 align);
struct dmp_span *twin_find(struct twin *twin, u64 len, u64 align);

/* An occupied span is named by its first address. */
void twin_grow(struct twin *twin, u64 start, u64 len);
void twin_adopt(struct twin *twin, u64 start, u64 len);
void twin_disown(struct twin *twin, u64 start);
bool twin_take(struct twin *twin, u64 start, u64 len);
struct dmp_span *twin_free(struct twin *twin, u64 start);
bool twin_split(struct twin *twin, u64 start, u64 len);
void twin_join(struct twin *twin, u64 start);
bool twin_recycle(struct twin *twin, u64 start, u64 len);

#endif /* _DMP_KUNIT_TWIN_H */
