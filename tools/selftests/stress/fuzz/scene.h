/* SPDX-License-Identifier: MIT */
/*
 * The workers race each other, so they cannot tell whether a refusal was right. A scene can:
 * it is several clients of a small region, all moved by one thread through the library, so
 * nothing changes between two of its calls. oracles.c sets scenes up and questions the module.
 */
#ifndef FUZZ_SCENE_H
#define FUZZ_SCENE_H

#include "client.h"

#define SCENE_SIZE	(256 * PAGE)
#define MAX_ACTORS	5
#define ACTOR_STREAMS	2
#define ACTOR_BLOCKS	64
#define SCENE_UID	3000

struct holding {
	/* Its handle is 0 in an unused entry. */
	struct dmp_block block;
	unsigned int stream;
	/* If not 0, the block has been freed at this point, which is incomplete. */
	uint64_t point;
};

/* One client of a scene. */
struct actor {
	struct client client;
	struct dmp_stream *streams[ACTOR_STREAMS];
	struct holding holdings[ACTOR_BLOCKS];
};

struct scene {
	const char *node;
	int observer;
	uint64_t random;
	struct actor actors[MAX_ACTORS];
	unsigned int nr_actors;
};

static inline uint64_t scene_below(struct scene *scene, uint64_t bound)
{
	return random_below(&scene->random, bound);
}

/* Takes over a new client, and gives it a second stream, which may be unordered. */
struct actor *scene_add(struct scene *scene, struct client client);
struct actor *any_actor(struct scene *scene);
struct dmp_stream *any_stream_of(struct scene *scene, struct actor *actor);
uint64_t any_size(struct scene *scene);
/* False after success, true after a refusal for lack of memory. Any other error fails the test. */
bool refused(int result);

/* One random call: an allocation, a free, a completion, a report or a recycling. */
void actor_step(struct scene *scene, struct actor *actor);
void actor_complete_all(struct actor *actor);
/* Completes every point, and frees every block. */
void actor_empty(struct actor *actor);
/* The bytes of the pages that its live and pending blocks touch. */
uint64_t actor_pages(const struct actor *actor);

/* Gives the region every idle page, and waits until all are clean. */
void scene_reclaim(struct scene *scene);
/* Ends the clients, and waits until the region is whole. */
void scene_clear(struct scene *scene);

#endif
