// SPDX-License-Identifier: GPL-2.0
/* Clients, streams, lagging completions and reclaim together, with blocks of every kind. */
#include "model.h"

#define REPORT_EVERY	16
/* A shorter run may not come to every outcome. */
#define THOROUGH_STEPS	50000

static struct model_outcomes seen;
static u64 steps_taken;

static const struct {
	enum devmempool_backing backing;
	u64 size;
} regions[] = {
	{ DEVMEMPOOL_BACKING_SYSTEM, SZ_512K },
	{ DEVMEMPOOL_BACKING_DEVICE, 16 * SZ_1T },
	{ DEVMEMPOOL_BACKING_SYSTEM, SZ_1M },
	{ DEVMEMPOOL_BACKING_DEVICE, SZ_1M },
};

/**
 * struct step - something to do to a stream, or to a live block
 * @weight: how likely it is
 * @on_stream: does it, or NULL
 * @on_block: does it, or NULL
 */
struct step {
	unsigned int weight;
	void (*on_stream)(struct model *model, struct model_stream *stream);
	void (*on_block)(struct model *model, struct model_block *block);
};

static const struct step steps[] = {
	{ 120, model_alloc },
	{ 60, model_submit },
	{ 70, model_complete },
	{ 10, model_signal },
	{ 6, model_fence },
	{ 5, model_configure },
	{ 4, model_recycle },
	{ 4, model_destroy_stream },
	{ 3, model_free_session },
	{ 3, model_import },
	{ 1, model_close },
	{ 55, .on_block = model_free },
	{ 45, .on_block = model_free_by_page },
	{ 35, .on_block = model_resize },
	{ 15, .on_block = model_use },
	{ 15, .on_block = model_export },
	{ 6, .on_block = model_ref },
	{ 6, .on_block = model_promote },
};

static const struct step *random_step(struct model *model)
{
	const struct step *step;
	unsigned int total = 0;
	u64 pick;

	for_each_in(step, steps)
		total += step->weight;
	pick = random_below(&model->random, total);
	for (step = steps; pick >= step->weight; step++)
		pick -= step->weight;
	return step;
}

/* An ended client keeps its imports live for a while, but can make no call. */
static bool is_in_hand(const struct model_block *block)
{
	return block->references && !block->stream->client->ended;
}

static struct model_block *random_live_block(struct model *model)
{
	struct model_block *block;
	unsigned int live = 0;
	u64 pick;

	model_for_each_block(block, model)
		live += is_in_hand(block);
	pick = random_below(&model->random, live ?: 1);
	model_for_each_block(block, model)
		if (is_in_hand(block) && !pick--)
			return block;
	return NULL;
}

static void take_step(struct model *model)
{
	struct model_client *client = &model->clients[random_below(&model->random, RIG_CLIENTS)];
	struct model_stream *stream = &client->streams[random_below(&model->random, MODEL_STREAMS)];
	const struct step *step = random_step(model);
	struct model_block *block = step->on_block ? random_live_block(model) : NULL;

	if (block)
		step->on_block(model, block);
	else if (one_in(&model->random, 100))
		model_close_dmabuf(model);
	else if (!client->real)
		model_open(model, client);
	else if (client->ended && (!stream->client || one_in(&model->random, 8)))
		model_release(model, client);
	else if (client->ended)
		model_signal(model, stream);
	else if (!stream->client)
		model_create_stream(model, client, stream);
	else
		(step->on_stream ?: model_alloc)(model, stream);
}

/* An ended client leaves as soon as it has no memory aside or exported. */
static void see_off_clients(struct model *model)
{
	struct kunit *test = model->test;
	struct model_client *client;
	struct model_block *block;

	model_for_each_client(client, model) {
		bool stays = !client->ended || client->quarantine;

		if (!stays) {
			model_for_each_block(block, model)
				stays |= block->stream->client == client;
		}
		CHECK_EQ(client->real->state == DMP_CLIENT_LEFT, !stays);
		if (!stays) {
			rig_forget(model->rig, client->real);
			client->real = NULL;
		}
	}
}

/* After everything is freed and complete, one block can take the whole region. */
static void wind_down(struct model *model)
{
	struct rig *rig = model->rig;
	struct model_client *client;
	struct model_block *block;

	model_for_each_block(block, model)
		if (block->dmabuf)
			rig_put_dmabuf(rig, xchg(&block->dmabuf, NULL));
	model_for_each_client(client, model) {
		if (!client->ended)
			model_close(model, client->streams);
		model_release(model, client);
	}
	model_retire(model);
	see_off_clients(model);
	rig->client = rig_open(rig, 0);
	if (!model->bounded)
		ALLOC(rig, .length = rig->region->memory.size);
}

static void random_steps(struct kunit *test)
{
	struct model *model = kunit_kzalloc(test, sizeof(*model), GFP_KERNEL);
	const struct dmp_round *round = test->param_value;
	unsigned int i = round->seed & (ARRAY_SIZE(regions) - 1);

	CHECK(model);
	random_start(&model->random, round->seed);
	model->test = test;
	model->seen = &seen;
	model->foreign = foreign_buffer_create(test);
	model->rig = rig_create_empty(test, regions[i].backing, regions[i].size);
	model->bounded = one_in(&model->random, 4);
	model->has_cpu = regions[i].backing == DEVMEMPOOL_BACKING_SYSTEM;
	if (model->has_cpu) {
		model->last_owner = kunit_kcalloc(test, regions[i].size >> PAGE_SHIFT, sizeof(u64),
						  GFP_KERNEL);
		CHECK(model->last_owner);
	}

	for (i = 1; i <= round->steps; i++) {
		model->unread = false;
		take_step(model);
		model_retire(model);
		steps_taken++;
		/* Writing to a page has changed nothing yet, and a check would have it read. */
		if (model->unread)
			continue;
		see_off_clients(model);
		model_check_pools(model);
		if (i % REPORT_EVERY == 0)
			model_check_reports(model);
	}
	wind_down(model);
}

static void expect_seen(struct kunit *test, u64 count, const char *name)
{
	kunit_info(test, "%12llu %s\n", count, name);
	KUNIT_EXPECT_GT_MSG(test, count, 0, "%s", name);
}

#define EXPECT_SEEN(name) expect_seen(test, seen.name, #name)

static void came_to_every_outcome(struct kunit *test)
{
	if (steps_taken < THOROUGH_STEPS)
		kunit_skip(test, "only %llu steps were taken", steps_taken);
	kunit_info(test, "%12llu steps\n", steps_taken);
	EXPECT_SEEN(plain);
	EXPECT_SEEN(windowed);
	EXPECT_SEEN(arena);
	EXPECT_SEEN(expandable);
	EXPECT_SEEN(scattered);
	EXPECT_SEEN(imported);
	EXPECT_SEEN(exported);
	EXPECT_SEEN(session_freed);
	EXPECT_SEEN(fixed_stream);
	EXPECT_SEEN(fixed_client);
	EXPECT_SEEN(promoted);
	EXPECT_SEEN(grown);
	EXPECT_SEEN(shrunk);
	EXPECT_SEEN(freed_by_page);
	EXPECT_SEEN(reused_pending);
	EXPECT_SEEN(changed_owner);
	EXPECT_SEEN(waited_for_user);
	EXPECT_SEEN(completed_by_fence);
	EXPECT_SEEN(set_quarantine);
	EXPECT_SEEN(held);
	EXPECT_SEEN(not_now);
	EXPECT_SEEN(fragmented);
	EXPECT_SEEN(over_limit);
	EXPECT_SEEN(full);
	EXPECT_SEEN(refusal_judged);
	EXPECT_SEEN(no_metadata);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM_ATTR(random_steps, dmp_next_round, { .speed = KUNIT_SPEED_SLOW }),
	KUNIT_CASE(came_to_every_outcome),
	{}
};

static struct kunit_suite suite = { .name = "dmp_model", .test_cases = cases };

kunit_test_suite(suite);
