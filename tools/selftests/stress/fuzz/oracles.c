// SPDX-License-Identifier: MIT
/*
 * What must hold of any answer, wherever the module places blocks. Each oracle is a test that
 * plays SCENES random scenes (36), and more until a fiftieth of DURATION has passed.
 */
#include <sched.h>

#include "cgroup.h"
#include "scene.h"
#include "setting.h"

#define QUESTIONS	25
#define MOST_STEPS	60
#define CACHED_PAGES	16
#define BATCH		3
#define JOB_STEPS	40
#define JOB_BLOCKS	12
#define NO_LIMIT	DEVMEMPOOL_NO_LIMIT

struct oracle {
	/* Opens the scene's clients, and sets their bounds. */
	void (*cast)(struct scene *scene);
	/* Fails the test on a wrong answer. False if the module gave none to judge. */
	bool (*question)(struct scene *scene);
};

static void consult(struct oracle oracle)
{
	uint64_t seed = test_seed(), end = now() + setting("DURATION", 0) * SECOND / 50;
	const char *system = system_region(SCENE_SIZE), *device = device_region(SCENE_SIZE);
	static const char * const leases[] = { "", "always", "never" };
	unsigned int scenes = setting("SCENES", 36), judged = 0;
	static struct scene scene;

	for (unsigned int number = 0; number < scenes || now() < end; number++) {
		const char *lease = leases[number % ARRAY_SIZE(leases)];

		scene.node = number % 2 ? device : system;
		scene.observer = observer_open(scene.node);
		scene.random = random_next(&seed);
		CHECK_SYS(setenv("DEVMEMPOOL_LEASE", lease, 1));
		oracle.cast(&scene);
		for (int question = 0; question < QUESTIONS; question++) {
			context("question %d of scene %u: %u clients, %s memory, DEVMEMPOOL_LEASE=%s",
				question, number, scene.nr_actors,
				scene.node == system ? "system" : "device", lease);
			for (unsigned int steps = scene_below(&scene, MOST_STEPS); steps--;)
				actor_step(&scene, any_actor(&scene));
			judged += oracle.question(&scene);
		}
		scene_clear(&scene);
		close(scene.observer);
	}
	CHECK_GT(measured("judged", judged), 0);
}

static uint64_t any_pages(struct scene *scene, uint64_t most)
{
	return scene_below(scene, most / PAGE + 1) * PAGE;
}

static uint64_t any_limit(struct scene *scene)
{
	return scene_below(scene, 3) ? NO_LIMIT : SCENE_SIZE / 8 + any_pages(scene, SCENE_SIZE / 2);
}

static void cast_unbounded(struct scene *scene)
{
	for (unsigned int count = 1 + scene_below(scene, MAX_ACTORS); count--;)
		scene_add(scene, client_start(scene->node));
}

/* Clients of two uids. Any of them, and either uid, may be bounded. */
static void cast_bounded(struct scene *scene)
{
	for (uid_t uid = SCENE_UID; uid < SCENE_UID + 2; uid++)
		MUST(scene->observer, LIMIT, .uid = uid, .limit = any_limit(scene),
		     .guarantee = scene_below(scene, 3) ? 0 : any_pages(scene, SCENE_SIZE / 8));
	for (unsigned int count = 1 + scene_below(scene, MAX_ACTORS); count--;) {
		uid_t uid = SCENE_UID + scene_below(scene, 2);
		struct client client = client_start_as(scene->node, uid);
		uint64_t limit = any_limit(scene);

		CHECK_OK(dmp_set_setting(whole_client(&client), DMP_SETTING_LIMIT, limit));
		scene_add(scene, client);
	}
}

/* The first two lie in a cgroup that may have a guarantee too. The camera has a second client. */
enum { CAMERA, SIBLING, RADIO, OUTSIDER, CGROUPS };
static const char * const cgroups[CGROUPS] = { "slice/camera", "slice/other", "radio", "outside" };
static uint64_t guarantees[CGROUPS];

static void cast_guaranteed(struct scene *scene)
{
	uint64_t outer = any_pages(scene, SCENE_SIZE / 8) * scene_below(scene, 2);

	for (int i = 0; i < OUTSIDER; i++)
		guarantees[i] = i == CAMERA || scene_below(scene, 2) ?
				any_pages(scene, SCENE_SIZE / 6) : 0;
	outer += guarantees[CAMERA] + guarantees[SIBLING];
	cgroup_bound(scene->node, "slice", NO_LIMIT, scene_below(scene, 3) ? outer : 0);
	for (int i = 0; i < CGROUPS; i++) {
		uint64_t limit = guarantees[i] + any_pages(scene, SCENE_SIZE / 8);

		if (i == OUTSIDER || scene_below(scene, 4))
			limit = NO_LIMIT;
		cgroup_bound(scene->node, cgroups[i], limit, guarantees[i]);
	}
	for (int i = 0; i <= CGROUPS; i++)
		scene_add(scene, client_start_in(scene->node, cgroups[i % CGROUPS]));
}

/* Whether the block could be had. It is not kept. */
static bool can_have(struct dmp_stream *stream, uint64_t size, unsigned int flags)
{
	struct dmp_block block;

	if (refused(dmp_alloc(stream, size, flags, &block)))
		return false;
	CHECK_OK(dmp_free_at(stream, &block, 0));
	return true;
}

/* Returns the size that has just been refused, having grown to that by small steps. */
static uint64_t ask_until_refused(struct scene *scene, struct dmp_stream *stream, unsigned int flags)
{
	uint64_t size = any_size(scene);

	while (can_have(stream, size, flags))
		size += 1 + scene_below(scene, size / 2 + PAGE);
	return size;
}

/*
 * Leaves @actor with a cache of single pages, between those of @rival, who takes all that it can.
 * Returns the number of the rival's, which go to @kept.
 */
static size_t scatter_cache(struct actor *actor, struct actor *rival, struct dmp_block *kept)
{
	struct dmp_block cached[CACHED_PAGES];
	size_t nr_cached = 0, nr_kept = 0;

	actor_empty(actor);
	while (!refused(dmp_alloc(rival->streams[0], PAGE, 0, &kept[nr_kept]))) {
		nr_kept++;
		if (nr_cached < CACHED_PAGES)
			nr_cached += !refused(dmp_alloc(actor->streams[0], PAGE, 0,
							&cached[nr_cached]));
	}
	while (nr_cached--)
		CHECK_OK(dmp_free_at(actor->streams[0], &cached[nr_cached], 0));
	return nr_kept;
}

static bool question_refusal(struct scene *scene)
{
	struct actor *actor = any_actor(scene), *rival = any_actor(scene);
	struct dmp_stream *stream = any_stream_of(scene, actor);
	unsigned int flags = scene_below(scene, 4) ? 0 : DMP_SCATTER;
	struct dmp_block kept[SCENE_SIZE / PAGE + 1];
	size_t nr_kept = 0;
	char refusal[512];
	uint64_t size;

	if (!scene_below(scene, 4))
		nr_kept = scatter_cache(actor, rival, kept);
	size = ask_until_refused(scene, stream, flags);
	/* A false refusal is likeliest just above a size that is served. */
	for (;;) {
		uint64_t smaller = size - 1 - scene_below(scene, size / 4 + 1);

		snprintf(refusal, sizeof(refusal), "%s", dmp_last_error());
		if (!smaller || !scene_below(scene, 8) || can_have(stream, smaller, flags))
			break;
		size = smaller;
	}
	scene_reclaim(scene);
	if (can_have(stream, size, flags))
		FAIL("%llu bytes with flags %#x were served only after reclaiming. Before: %s",
		     (unsigned long long)size, flags, refusal);
	while (nr_kept--)
		CHECK_OK(dmp_free_at(rival->streams[0], &kept[nr_kept], 0));
	return true;
}

TEST_TIMEOUT(a_failed_request_fails_again_after_everything_is_reclaimed, 0)
{
	consult((struct oracle){ cast_bounded, question_refusal });
}

TEST_TIMEOUT(a_failed_request_of_a_cgroup_fails_again_after_everything_is_reclaimed, 0)
{
	consult((struct oracle){ cast_guaranteed, question_refusal });
}

static bool question_largest(struct scene *scene)
{
	struct dmp_stream *stream = any_stream_of(scene, any_actor(scene));
	uint64_t size = ask_until_refused(scene, stream, 0), largest = dmp_last_failure()->largest;

	if (largest && !can_have(stream, largest, 0))
		FAIL("%llu bytes were refused with a largest of %llu, and then: %s",
		     (unsigned long long)size, (unsigned long long)largest, dmp_last_error());
	return largest;
}

TEST_TIMEOUT(the_largest_span_of_a_failure_can_be_had, 0)
{
	consult((struct oracle){ cast_bounded, question_largest });
}

struct outsider {
	struct dmp_stream *stream;
	uint64_t size;
	bool started;
};

static void *wait_briefly(void *argument)
{
	struct dmp_options options = { .deadline = dmp_deadline(20 * MS) };
	struct outsider *outsider = argument;
	struct dmp_block block;

	__atomic_store_n(&outsider->started, true, __ATOMIC_RELEASE);
	if (!refused(dmp_alloc_with(outsider->stream, outsider->size, 0, &options, &block)))
		CHECK_OK(dmp_free_at(outsider->stream, &block, 0));
	return NULL;
}

/* An outsider may be waiting meanwhile. Whatever it does, the answer must be the same. */
static bool question_guarantee(struct scene *scene)
{
	struct outsider outsider = { scene->actors[OUTSIDER].streams[0], any_size(scene) };
	unsigned int who = scene_below(scene, OUTSIDER);
	bool beside_waiter = !scene_below(scene, 8);
	struct actor *actor = &scene->actors[who];
	uint64_t used = 0, size;
	pthread_t thread;

	for (unsigned int i = who; i < scene->nr_actors; i += CGROUPS) {
		if (scene_below(scene, 2))
			actor_empty(&scene->actors[i]);
		/* In device memory a block may inherit a stamp that the scene does not know. */
		if (!(MUST(scene->observer, INFO).out_capabilities & DEVMEMPOOL_CAP_CPU))
			actor_complete_all(&scene->actors[i]);
		used += actor_pages(&scene->actors[i]);
	}
	/* The other cgroups get their chance to take what is not theirs. */
	for (unsigned int steps = scene_below(scene, MOST_STEPS); steps--;)
		actor_step(scene, &scene->actors[(who + 1 + steps % (CGROUPS - 1)) % CGROUPS]);
	if (used >= guarantees[who])
		return false;
	size = guarantees[who] - used;
	if (scene_below(scene, 2))
		size = 1 + scene_below(scene, size);
	if (beside_waiter) {
		CHECK_OK(-pthread_create(&thread, NULL, wait_briefly, &outsider));
		while (!__atomic_load_n(&outsider.started, __ATOMIC_ACQUIRE))
			sched_yield();
		sleep_ms(2);
	}
	if (!can_have(any_stream_of(scene, actor), size, DMP_SCATTER))
		FAIL("%s uses %llu bytes of a guarantee of %llu%s, and: %s", cgroups[who],
		     (unsigned long long)used, (unsigned long long)guarantees[who],
		     beside_waiter ? ", beside a waiter" : "", dmp_last_error());
	if (beside_waiter)
		CHECK_OK(-pthread_join(thread, NULL));
	return true;
}

TEST_TIMEOUT(whatever_lies_within_an_unmet_guarantee_is_served, 0)
{
	consult((struct oracle){ cast_guaranteed, question_guarantee });
}

/* A job for one client, and where a new client put each of its blocks. */
static struct {
	uint64_t seed;
	uint64_t offsets[JOB_STEPS];
} job;

#define NOWHERE	UINT64_MAX

static void run_job(struct actor *actor, uint64_t offsets[JOB_STEPS])
{
	struct scene dice = { .random = job.seed };

	for (int step = 0; step < JOB_STEPS; step++) {
		struct holding *holding = &actor->holdings[scene_below(&dice, JOB_BLOCKS)];
		struct dmp_block *block = &holding->block;

		offsets[step] = NOWHERE;
		if (block->handle)
			drop(*block);
		*holding = (struct holding){};
		if (refused(dmp_alloc(actor->streams[0], any_size(&dice), 0, block)))
			block->handle = 0;
		else
			offsets[step] = block->offset;
	}
	actor_empty(actor);
}

static void cast_alone(struct scene *scene)
{
	struct actor *actor = scene_add(scene, client_start(scene->node));

	/* While there is room each stream keeps its cache, which others then go round. */
	CHECK_OK(dmp_stream_destroy(actor->streams[1]));
	actor->streams[1] = actor->streams[0];
	job.seed = random_next(&scene->random);
	run_job(actor, job.offsets);
}

static bool question_placement(struct scene *scene)
{
	uint64_t offsets[JOB_STEPS];

	actor_empty(scene->actors);
	/* A lease keeps the holes that it was lent. Any setting moves them to the cache, and no further. */
	CHECK_OK(dmp_set_setting(scene->actors->streams[0], DMP_SETTING_LIMIT, NO_LIMIT));
	run_job(scene->actors, offsets);
	for (int step = 0; step < JOB_STEPS; step++) {
		if (offsets[step] != job.offsets[step])
			FAIL("block %d is at %lld, and a new client's at %lld (-1: refused)",
			     step, (long long)offsets[step], (long long)job.offsets[step]);
		/* By default a refusal closes the lease, for a time that depends on earlier ones. */
		if (offsets[step] == NOWHERE && !*getenv("DEVMEMPOOL_LEASE"))
			break;
	}
	return true;
}

TEST_TIMEOUT(a_client_with_no_live_block_places_as_a_new_one_does, 0)
{
	consult((struct oracle){ cast_alone, question_placement });
}

static bool batch_fits(struct dmp_stream *stream, const uint64_t *sizes, size_t count)
{
	struct dmp_block blocks[BATCH];

	if (refused(dmp_alloc_batch(stream, sizes, count, 0, NULL, blocks)))
		return false;
	while (count--)
		CHECK_OK(dmp_free_at(stream, &blocks[count], 0));
	return true;
}

/* The batch grows until it is refused. Then each other order must be refused too. */
static bool question_batch(struct scene *scene)
{
	struct dmp_stream *stream = any_stream_of(scene, any_actor(scene));
	size_t count = 2 + scene_below(scene, BATCH - 1);
	uint64_t sizes[BATCH] = {}, order[BATCH] = {};

	for (size_t i = 0; i < count; i++)
		sizes[i] = 1 + any_size(scene) / 4;
	while (batch_fits(stream, sizes, count)) {
		uint64_t *size = &sizes[scene_below(scene, count)];

		*size += 1 + scene_below(scene, *size / 2 + PAGE);
	}
	/* With three blocks at most, every order is a rotation, forwards or backwards. */
	for (size_t way = 1; way < 2 * count; way++) {
		for (size_t i = 0; i < count; i++)
			order[way < count ? i : count - 1 - i] = sizes[(i + way) % count];
		if (batch_fits(stream, order, count))
			FAIL("a batch of %llu, %llu, %llu was refused, but %llu, %llu, %llu fit",
			     (unsigned long long)sizes[0], (unsigned long long)sizes[1],
			     (unsigned long long)sizes[2], (unsigned long long)order[0],
			     (unsigned long long)order[1], (unsigned long long)order[2]);
	}
	return true;
}

TEST_TIMEOUT(the_order_of_a_batch_does_not_decide_whether_it_fits, 0)
{
	consult((struct oracle){ cast_unbounded, question_batch });
}
