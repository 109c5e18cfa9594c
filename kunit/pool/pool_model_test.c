// SPDX-License-Identifier: GPL-2.0
/* Random operations on a pool of terabytes, with every figure checked after each. */
#include <linux/sizes.h>

#include "support/random.h"
#include "twin.h"

#define SPACE	(64 * SZ_1T)

/**
 * struct run - one round
 * @twin: the pool and its model
 * @random: the dice
 * @base: the first of the SPACE addresses that the pool may hold
 * @unit: the pool's unit
 */
struct run {
	struct twin *twin;
	struct rnd_state random;
	u64 base;
	u64 unit;
};

static u64 random_len(struct run *run, u64 most)
{
	return run->unit * random_size(&run->random, div64_u64(most, run->unit));
}

/* Narrows a range to a part of it, which often keeps one end or both. */
static void narrow(struct run *run, u64 *start, u64 *len)
{
	u64 part = one_in(&run->random, 4) ? *len : random_len(run, *len);
	u64 slack = *len - part;

	if (one_in(&run->random, 3))
		*start += round_down(random_below(&run->random, slack + 1), run->unit);
	else if (one_in(&run->random, 2))
		*start += slack;
	*len = part;
}

static void get_from_parent(struct run *run)
{
	struct twin *twin = run->twin;
	unsigned int gap = random_below(&run->random, twin->count + 1);
	u64 start = gap ? twin->pieces[gap - 1].start + twin->pieces[gap - 1].len : run->base;
	u64 len = (gap < twin->count ? twin->pieces[gap].start : run->base + SPACE) - start;

	if (!len)
		return;
	narrow(run, &start, &len);
	if (one_in(&run->random, 4))
		twin_adopt(twin, start, len);
	else
		twin_grow(twin, start, len);
}

static void allocate(struct run *run)
{
	u64 len = random_len(run, SPACE);
	u64 align = run->unit << (one_in(&run->random, 3) ? random_below(&run->random, 28) : 0);
	struct twin_piece *best = twin_best_fit(run->twin, len, align);
	struct dmp_span *span = twin_find(run->twin, len, align);
	struct kunit *test = run->twin->test;

	/* The search may pass over a span only if it fits by the luck of its alignment. */
	if (align == run->unit)
		CHECK_EQ(span ? span->start : -1, best ? best->start : -1);
	else if (span)
		CHECK(round_up(span->start, align) + len <= dmp_span_end(span));
	else
		CHECK(!twin_best_fit(run->twin, len + align - 1, 1));
	if (span)
		CHECK(twin_take(run->twin, round_up(span->start, align), len));
}

static void change_occupied(struct run *run, struct twin_piece *piece)
{
	struct twin_piece *next = twin_piece_at(run->twin, piece->start + piece->len);
	struct kunit *test = run->twin->test;

	if (next && next->node && one_in(&run->random, 6))
		twin_join(run->twin, piece->start);
	else if (piece->len > run->unit && one_in(&run->random, 8))
		CHECK(twin_split(run->twin, piece->start, random_len(run, piece->len - run->unit)));
	else if (one_in(&run->random, 10))
		twin_disown(run->twin, piece->start);
	else
		twin_free(run->twin, piece->start);
}

static void change_idle(struct run *run, struct twin_piece *piece)
{
	u64 start = piece->start, len = piece->len;
	struct kunit *test = run->twin->test;

	narrow(run, &start, &len);
	if (one_in(&run->random, 2))
		CHECK(twin_take(run->twin, start, len));
	else
		CHECK(twin_recycle(run->twin, start, len));
}

static void step(struct run *run)
{
	struct twin *twin = run->twin;
	/* The more pieces, the likelier a step that makes fewer. */
	unsigned int index = random_below(&run->random, TWIN_PIECES - 3);
	struct twin_piece *piece = &twin->pieces[index];

	if (index >= twin->count && one_in(&run->random, 3))
		get_from_parent(run);
	else if (index >= twin->count)
		allocate(run);
	else if (twin->count < TWIN_PIECES - 3 && piece->node)
		change_occupied(run, piece);
	else if (twin->count < TWIN_PIECES - 3)
		change_idle(run, piece);
	else if (piece->node)
		twin_free(twin, piece->start);
	else
		twin_recycle(twin, piece->start, piece->len);
}

static void random_steps(struct kunit *test)
{
	const struct dmp_round *round = test->param_value;
	struct run run = {};
	unsigned int i;

	random_start(&run.random, round->seed);
	run.unit = 64 << random_below(&run.random, 11);
	run.base = one_in(&run.random, 2) ? 0 : DMP_ADDRESS_END - SPACE;
	run.twin = twin_create(test, run.unit);
	twin_grow(run.twin, run.base + SZ_16G, 4 * SZ_1T);
	for (i = 0; i < round->steps; i++)
		step(&run);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM_ATTR(random_steps, dmp_next_round, { .speed = KUNIT_SPEED_SLOW }),
	{}
};

static struct kunit_suite suite = { .name = "dmp_pool_model", .test_cases = cases };

kunit_test_suite(suite);
