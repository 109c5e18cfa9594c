/* SPDX-License-Identifier: MIT */
/*
 * A supervisor keeps worker processes running, and signals and kills them. Each
 * worker is one client with a mark of its own. A modelled worker knows what each
 * call must give; a wild one sends nonsense, which must harm nobody else.
 */
#ifndef FUZZ_H
#define FUZZ_H

#include "../common/mark.h"
#include "fence.h"

#define MAX_STEP_KINDS	40
#define MAX_THREADS	2
#define FENCES		3

/* What a worker shares with the supervisor, which fills in all but @steps. */
struct worker {
	uint64_t seed;
	const char *node;
	uid_t uid;
	uint8_t mark;
	/* It ends by itself after this many steps, unless it is killed first. */
	unsigned int lifetime;
	unsigned int steps;
	/* How often each kind of step has done its work, over all workers. */
	unsigned int *successes;
};

/* A worker's client. */
struct client {
	struct worker *worker;
	int fd;
	struct devmempool_info info;
	/* NULL where the CPU cannot reach the region. */
	uint8_t *base;
	/* Made while it was root. None without sw_sync, since vgem's signal by themselves. */
	struct fence fences[MAX_THREADS][FENCES];
	unsigned int nr_fences;
};

/* Counts a step, and says whether the worker goes on. */
static inline bool worker_step(struct worker *worker)
{
	return __atomic_add_fetch(&worker->steps, 1, __ATOMIC_RELAXED) < worker->lifetime;
}

void run_modelled(struct client *client);
void run_wild(struct client *client);

/* A kind of step that has yet to succeed in any modelled worker, or NULL. */
const char *step_not_yet_seen(const unsigned int *successes, bool with_fences);

/* Descriptors travel between workers, and are looked into long after their sender has died. */
enum parcel_kind { PARCEL_DMABUF, PARCEL_CLIENT, PARCEL_PIPE };

struct parcel {
	int fd;
	enum parcel_kind kind;
	uint64_t length;
	uint8_t mark;
	uint8_t tag;
};

void post_open(void);
/* Neither waits. The sender keeps its descriptor. */
bool post_send(const struct parcel *parcel);
bool post_receive(struct parcel *parcel);
/* Checks that it shows only what its sender wrote, and closes it. */
void parcel_unpack(const struct parcel *parcel, uint64_t *random);

#endif
