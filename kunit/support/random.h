/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Seeded runs. model_ops= steps are dealt into rounds, each a case of its own
 * that depends on its seed alone, so a failure is replayed without those before it.
 */
#ifndef _DMP_KUNIT_RANDOM_H
#define _DMP_KUNIT_RANDOM_H

#include <kunit/test.h>
#include <linux/math64.h>
#include <linux/prandom.h>

/**
 * struct dmp_round - the parameter of one round
 * @seed: what model_seed= replays it with
 * @steps: how many steps it is to take
 */
struct dmp_round {
	u64 seed;
	unsigned int steps;
};

const void *dmp_next_round(const void *previous, char *description);
void random_start(struct rnd_state *random, u64 seed);

static inline u64 random_below(struct rnd_state *random, u64 bound)
{
	u64 value = (u64)prandom_u32_state(random) << 32, rest;

	div64_u64_rem(value | prandom_u32_state(random), bound, &rest);
	return rest;
}

static inline bool one_in(struct rnd_state *random, unsigned int n)
{
	return !random_below(random, n);
}

/* From 1 to @most, with each order of magnitude as likely as any other. */
static inline u64 random_size(struct rnd_state *random, u64 most)
{
	u64 bound = BIT_ULL(random_below(random, fls64(most) + 1));

	return 1 + random_below(random, min(bound, most));
}

#endif /* _DMP_KUNIT_RANDOM_H */
