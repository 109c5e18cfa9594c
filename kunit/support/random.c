// SPDX-License-Identifier: GPL-2.0
/* The parameters of the seeded runs, and their rounds. */
#include <linux/hash.h>
#include <linux/moduleparam.h>
#include <linux/random.h>

#include "random.h"

#define ROUND_STEPS	4000

static unsigned long long model_ops = 16 * ROUND_STEPS;
module_param(model_ops, ullong, 0);
MODULE_PARM_DESC(model_ops, "Steps that each KUnit model takes");

static unsigned long long model_seed = 1;
module_param(model_seed, ullong, 0);
MODULE_PARM_DESC(model_seed, "Seed of each KUnit model's first round; 0 for a random one");

/* A generator for KUNIT_CASE_PARAM(). */
const void *dmp_next_round(const void *previous, char *description)
{
	static struct dmp_round round;
	static u64 steps_left;

	if (previous) {
		round.seed++;
	} else {
		round.seed = model_seed ?: get_random_u32();
		steps_left = model_ops;
	}
	if (!steps_left)
		return NULL;
	round.steps = min_t(u64, steps_left, ROUND_STEPS);
	steps_left -= round.steps;
	snprintf(description, KUNIT_PARAM_DESC_SIZE, "model_seed=%llu model_ops=%u", round.seed,
		 round.steps);
	return &round;
}

/* Straight after seeding, small seeds all give much the same numbers. */
void random_start(struct rnd_state *random, u64 seed)
{
	unsigned int i;

	prandom_seed_state(random, seed * GOLDEN_RATIO_64);
	for (i = 0; i < 32; i++)
		prandom_u32_state(random);
}
