/* SPDX-License-Identifier: MIT */
/*
 * What one thread knows of its own streams and blocks. It does not predict
 * where a block will lie, only where it must not.
 */
#ifndef FUZZ_MODEL_H
#define FUZZ_MODEL_H

#include "fuzz.h"

#define MAX_STREAMS	4
#define MAX_BLOCKS	48
#define MAX_EXTENTS	8
#define MAX_EXPORTS	3
#define MAX_GHOSTS	4096
#define SESSIONS	3

struct stream {
	bool exists;
	bool fixed;
	uint64_t id;
	/* NULL for stream 0. */
	struct devmempool_stream_page *page;
	uint64_t submitted;
	uint64_t completed;
	uint64_t last_fenced;
};

struct block {
	/* Its handle is 0 in an unused entry. */
	struct devmempool_block is;
	struct devmempool_extent extents[MAX_EXTENTS];
	struct stream *stream;
	bool used_by[MAX_STREAMS];
	bool ever_exported;
	unsigned int references;
	uint64_t stamp;
	uint64_t session;
	uint64_t requested;
	uint64_t reserve;
	/* Its own mapping, of @reserve bytes, if it has one. */
	uint8_t *mapping;
	uint8_t tag;
};

/* Memory that was freed, and that work or a dma-buf may still use. */
struct ghost {
	struct devmempool_extent extent;
	uint64_t handle;
	uint64_t awaits[MAX_STREAMS];
	/* A device-only block has taken some of it. */
	bool overwritten;
	uint8_t tag;
};

struct export {
	/* 0 in an unused entry. */
	uint64_t handle;
	struct parcel parcel;
};

struct model {
	struct client *client;
	int fd;
	uint8_t mark;
	uint64_t random;
	/* Only thread 0 uses stream 0. */
	unsigned int thread;
	bool alone;
	struct stream streams[MAX_STREAMS];
	struct block blocks[MAX_BLOCKS];
	struct export exports[MAX_EXPORTS];
	struct ghost ghosts[MAX_GHOSTS];
	unsigned int nr_ghosts;
	uint64_t stale_handle;
	uint64_t stale_stream;
	/* The one fence that has yet to signal, if any. */
	struct stream *fenced;
	unsigned int fences_used;
	/* A second mapping of the region, which moves about. */
	uint8_t *alias;
};

/* The first live block from @block on, or NULL. */
struct block *live_from(struct model *model, struct block *block);

#define for_each_block(model, each)						\
	for (struct block *each = live_from(model, (model)->blocks); each;	\
	     each = live_from(model, each + 1))

static inline uint64_t below(struct model *model, uint64_t bound)
{
	return random_below(&model->random, bound);
}

static inline bool one_in(struct model *model, uint64_t odds)
{
	return !below(model, odds);
}

/* Each is NULL if there is none. */
struct stream *any_stream(struct model *model);
struct block *any_block(struct model *model);
struct block *unused_block(struct model *model);

uint64_t any_length(struct model *model);
uint64_t any_session(struct model *model);
uint64_t any_deadline(struct model *model);
/* False after success, true after a failure that a request for memory may meet at any time. */
bool ran_short(int result);

/* A block has been allocated with @flags. Checks it, and fills it. */
void model_add(struct model *model, struct stream *stream, const struct devmempool_block *is,
	       uint32_t flags, uint64_t session);
void model_resize(struct model *model, struct block *block, const struct devmempool_block *is,
		  uint32_t flags);
/* Call it before the module hears of the free, since it checks the contents. */
void model_drop_reference(struct model *model, struct block *block, uint64_t stamp);
void model_forget_stream(struct model *model, struct stream *stream);
bool model_is_exported(const struct model *model, uint64_t handle);
void model_check_block(struct model *model, const struct block *block);
/* Forgets the ghosts that may be reused by now. */
void model_prune(struct model *model);
void model_check_ghost(struct model *model, const struct ghost *ghost);

/* A step returns whether it did its work; it may have had nothing to work on, or run short. */
struct step {
	const char *name;
	bool (*run)(struct model *model);
	unsigned int weight;
};

#define STEP(name, weight)	{ #name, step_##name, weight }

/* Each ends with an empty entry. */
extern const struct step block_steps[], stream_steps[], sharing_steps[];

#endif
