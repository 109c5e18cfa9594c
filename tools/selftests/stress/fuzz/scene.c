// SPDX-License-Identifier: MIT
#include "scene.h"

#define for_each_holding(actor, each) \
	for (struct holding *each = (actor)->holdings; \
	     each < (actor)->holdings + ACTOR_BLOCKS; each++)

struct actor *scene_add(struct scene *scene, struct client client)
{
	unsigned int flags = scene_below(scene, 4) ? 0 : DMP_STREAM_UNORDERED;
	struct actor *actor = &scene->actors[scene->nr_actors];

	CHECK_LT(scene->nr_actors++, MAX_ACTORS);
	*actor = (struct actor){ client, { client.stream } };
	actor->streams[1] = dmp_stream_create_with(client.pool, flags);
	CHECK(actor->streams[1]);
	return actor;
}

struct actor *any_actor(struct scene *scene)
{
	return &scene->actors[scene_below(scene, scene->nr_actors)];
}

struct dmp_stream *any_stream_of(struct scene *scene, struct actor *actor)
{
	return actor->streams[scene_below(scene, ACTOR_STREAMS)];
}

/* From a part of a page to a quarter of the region, and often whole pages. */
uint64_t any_size(struct scene *scene)
{
	uint64_t most = PAGE << scene_below(scene, 7);

	if (scene_below(scene, 3))
		return 1 + scene_below(scene, most);
	return (1 + scene_below(scene, most / PAGE)) * PAGE;
}

bool refused(int result)
{
	if (result && !dmp_last_failure()->reason)
		FAIL("%s", dmp_last_error());
	return result;
}

static void allocate(struct scene *scene, struct actor *actor, struct holding *holding)
{
	holding->stream = scene_below(scene, ACTOR_STREAMS);
	if (refused(dmp_alloc(actor->streams[holding->stream], any_size(scene), 0, &holding->block)))
		holding->block.handle = 0;
}

static void free_now(struct actor *actor, struct holding *holding)
{
	CHECK_OK(dmp_free_at(actor->streams[holding->stream], &holding->block, 0));
	holding->block.handle = 0;
}

static void free_later(struct actor *actor, struct holding *holding)
{
	struct dmp_stream *stream = actor->streams[holding->stream];
	struct dmp_block block = holding->block;

	holding->point = next_point(stream);
	CHECK_OK(dmp_free_at(stream, &block, holding->point));
}

/* Oldest first, which suits both kinds of stream. */
static void complete_up_to(struct actor *actor, unsigned int stream, uint64_t point)
{
	for (;;) {
		struct holding *oldest = NULL;

		for_each_holding(actor, holding)
			if (holding->point && holding->point <= point && holding->stream == stream &&
			    (!oldest || holding->point < oldest->point))
				oldest = holding;
		if (!oldest)
			return;
		finish(actor->streams[stream], oldest->point);
		*oldest = (struct holding){};
	}
}

void actor_step(struct scene *scene, struct actor *actor)
{
	struct holding *holding = &actor->holdings[scene_below(scene, ACTOR_BLOCKS)];
	unsigned int lot = scene_below(scene, 100);

	if (lot < 2)
		stream_figures(whole_client(&actor->client));
	else if (lot < 3)
		CHECK_OK(dmp_recycle(any_stream_of(scene, actor), 0));
	else if (holding->point)
		complete_up_to(actor, holding->stream, holding->point);
	else if (!holding->block.handle)
		allocate(scene, actor, holding);
	else if (lot < 25)
		free_later(actor, holding);
	else
		free_now(actor, holding);
}

void actor_complete_all(struct actor *actor)
{
	for (unsigned int stream = 0; stream < ACTOR_STREAMS; stream++)
		complete_up_to(actor, stream, UINT64_MAX);
}

void actor_empty(struct actor *actor)
{
	actor_complete_all(actor);
	for_each_holding(actor, holding)
		if (holding->block.handle)
			free_now(actor, holding);
}

uint64_t actor_pages(const struct actor *actor)
{
	uint64_t bytes = 0;

	for (uint64_t page = 0; page < SCENE_SIZE; page += PAGE) {
		bool touched = false;

		for (int i = 0; i < ACTOR_BLOCKS && !touched; i++) {
			const struct dmp_block *block = &actor->holdings[i].block;

			touched = block->handle && block->offset < page + PAGE &&
				  page < block->offset + block->length;
		}
		bytes += touched ? PAGE : 0;
	}
	return bytes;
}

void scene_reclaim(struct scene *scene)
{
	for (unsigned int i = 0; i < scene->nr_actors; i++)
		CHECK_OK(dmp_recycle(whole_client(&scene->actors[i].client), 0));
	MUST(scene->observer, RECLAIM);
	EVENTUALLY(!REGION_BYTES(scene->observer, SCRUBBING));
}

void scene_clear(struct scene *scene)
{
	while (scene->nr_actors) {
		struct actor *actor = &scene->actors[--scene->nr_actors];

		actor_empty(actor);
		dmp_close(actor->client.pool);
	}
	check_region_whole(scene->node);
}
