// SPDX-License-Identifier: MIT
/* A modelled worker: one or two threads on one client, each taking random steps. */
#include <pthread.h>

#include "model.h"

static const struct step *steps[MAX_STEP_KINDS];
static unsigned int nr_steps, total_weight;

static void __attribute__((__constructor__)) gather_steps(void)
{
	const struct step *tables[] = { block_steps, stream_steps, sharing_steps };

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		for (const struct step *step = tables[i]; step->name; step++) {
			CHECK_LT(nr_steps, MAX_STEP_KINDS);
			steps[nr_steps++] = step;
			total_weight += step->weight;
		}
}

const char *step_not_yet_seen(const unsigned int *successes, bool with_fences)
{
	for (unsigned int i = 0; i < nr_steps; i++)
		if (!successes[i] && (with_fences || strcmp(steps[i]->name, "fence")))
			return steps[i]->name;
	return NULL;
}

static void *take_steps(void *arg)
{
	struct model *model = arg;
	struct worker *worker = model->client->worker;

	for (unsigned int count = 0; worker_step(worker); count++) {
		unsigned int lot = below(model, total_weight), i = 0;

		while (lot >= steps[i]->weight)
			lot -= steps[i++]->weight;
		context("%s, step %u of thread %u of the worker with seed %#llx on %s", steps[i]->name,
			count, model->thread, (unsigned long long)worker->seed, worker->node);
		if (steps[i]->run(model))
			__atomic_add_fetch(&worker->successes[i], 1, __ATOMIC_RELAXED);
		model_prune(model);
	}
	return NULL;
}

void run_modelled(struct client *client)
{
	static struct model models[MAX_THREADS];
	uint64_t random = client->worker->seed;
	unsigned int threads = 1 + random_below(&random, MAX_THREADS);

	if (!random_below(&random, 16))
		ran_short(TRY(client->fd, FIX, .length = 1 + random_below(&random, MIB)));
	for (unsigned int thread = threads; thread--;) {
		struct model *model = &models[thread];
		pthread_t id;

		model->client = client;
		model->fd = client->fd;
		model->mark = client->worker->mark;
		model->random = random_next(&random);
		model->thread = thread;
		model->alone = threads == 1;
		model->streams[0].exists = !thread;
		if (thread)
			CHECK_EQ(pthread_create(&id, NULL, take_steps, model), 0);
	}
	take_steps(models);
}
