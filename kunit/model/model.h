/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A naive model of a region's clients, streams and blocks. It knows the ABI's
 * rules and nothing of caches or placement: it is told where each block went,
 * and judges whether that memory could be had, or whether a refusal was right.
 */
#ifndef _DMP_KUNIT_MODEL_H
#define _DMP_KUNIT_MODEL_H

#include "support/foreign.h"
#include "support/random.h"
#include "support/rig.h"

#define MODEL_STREAMS	4
#define MODEL_FENCES	3
#define MODEL_BLOCKS	80
#define MODEL_EXTENTS	6

/* What has to happen at least once for a run to have shown anything. */
struct model_outcomes {
	u64 plain;
	u64 windowed;
	u64 arena;
	u64 expandable;
	u64 scattered;
	u64 imported;
	u64 exported;
	u64 session_freed;
	u64 fixed_stream;
	u64 fixed_client;
	u64 promoted;
	u64 grown;
	u64 shrunk;
	u64 freed_by_page;
	u64 reused_pending;
	u64 changed_owner;
	u64 waited_for_user;
	u64 completed_by_fence;
	u64 set_quarantine;
	u64 held;
	u64 not_now;
	u64 fragmented;
	u64 over_limit;
	u64 full;
	u64 refusal_judged;
	u64 no_metadata;
};

struct model_range {
	u64 start;
	u64 len;
};

/**
 * struct model_stream - a stream
 * @client: its client, or NULL if there is no such stream
 * @real: the module's
 * @id: its id
 * @submitted: its submitted point
 * @completed: its completed point
 * @unit: its unit
 * @limit: its limit; for stream 0, the client's
 * @keep_idle: its setting
 * @held: what it held after the last step; for stream 0, what the client did
 * @fixed_range: what it took, if it is fixed; for stream 0, what the client did
 * @unsure_until: until this point completes, more may be pending than the model knows: a call
 *	that failed half-way may have given its stamps to the memory that it had taken
 * @fences: those that have yet to complete their points, in order
 * @fences.point: the point
 * @fences.fence: the fence
 * @nr_fences: how many
 */
struct model_stream {
	struct model_client *client;
	struct dmp_stream *real;
	u64 id;
	u64 submitted;
	u64 completed;
	u64 unit;
	u64 limit;
	u64 keep_idle;
	u64 held;
	struct model_range fixed_range;
	u64 unsure_until;
	struct {
		u64 point;
		struct dma_fence *fence;
	} fences[MODEL_FENCES];
	unsigned int nr_fences;
};

/**
 * struct model_client - a client
 * @real: the module's, or NULL if there is no such client
 * @streams: its streams; the first is stream 0
 * @ended: it has ended
 * @quarantine: DEVMEMPOOL_STATE_ASIDE or _HELD while its device may be running; otherwise 0
 * @quarantined_bytes: the pages of its blocks, when it ended
 * @allocations: its figure
 * @frees: its figure
 */
struct model_client {
	struct dmp_client *real;
	struct model_stream streams[MODEL_STREAMS];
	bool ended;
	enum devmempool_state quarantine;
	u64 quarantined_bytes;
	u64 allocations;
	u64 frees;
};

/**
 * struct model_block - a block, live or freed, or memory that one has given up
 * @stream: its stream, or NULL if there is no such block
 * @references: 0 once it is freed
 * @handle: its handle
 * @args: what it was allocated with
 * @kind: what it turned out to be
 * @requested: the size asked for
 * @stamp: the point of its stream that its memory waits for
 * @users: bit n is set if the client's stream n uses it
 * @user_points: what each of those had submitted when it was freed
 * @dmabuf: made from it, or NULL
 * @extents: its memory
 * @nr_extents: how many; none for an imported block
 */
struct model_block {
	struct model_stream *stream;
	unsigned int references;
	u64 handle;
	struct devmempool_alloc args;
	enum devmempool_kind kind;
	u64 requested;
	u64 stamp;
	unsigned long users;
	u64 user_points[MODEL_STREAMS];
	struct dma_buf *dmabuf;
	struct model_range extents[MODEL_EXTENTS];
	unsigned int nr_extents;
};

/**
 * struct model - one round
 * @test: the test
 * @rig: the real region
 * @random: the dice
 * @seen: counts what has happened, in this round and before
 * @has_cpu: the region has memory, which carries its owners' marks
 * @bounded: limits may be set, so refusals are not judged
 * @unread: a shared page has been written, and the module is not to be shown it yet
 * @foreign: the dma-buf to import
 * @clients: the clients
 * @newcomer: one that has nothing
 * @blocks: the blocks
 * @ranges: scratch space
 * @last_owner: by page, the id of the last client to have had it, if @has_cpu
 */
struct model {
	struct kunit *test;
	struct rig *rig;
	struct rnd_state random;
	struct model_outcomes *seen;
	bool has_cpu;
	bool bounded;
	bool unread;
	struct foreign_buffer *foreign;
	struct model_client clients[RIG_CLIENTS];
	struct model_client newcomer;
	struct model_block blocks[MODEL_BLOCKS];
	struct model_range ranges[2 * MODEL_BLOCKS * MODEL_EXTENTS];
	u64 *last_owner;
};

#define for_each_in(item, array) for (item = (array); item < (array) + ARRAY_SIZE(array); item++)

/* Visits the items whose @member is set. */
#define for_each_with(item, array, member)						\
	for (item = (array); ({								\
		while (item < (array) + ARRAY_SIZE(array) && !item->member)		\
			item++;								\
		item < (array) + ARRAY_SIZE(array); }); item++)

#define model_for_each_client(client, model)	for_each_with(client, (model)->clients, real)
#define model_for_each_stream(item, owner)	for_each_with(item, (owner)->streams, client)
#define model_for_each_block(block, model)	for_each_with(block, (model)->blocks, stream)
#define model_for_each_extent(extent, block) \
	for (extent = (block)->extents; extent < (block)->extents + (block)->nr_extents; extent++)

static inline u64 model_end(const struct model_range *range)
{
	return range->start + range->len;
}

static inline unsigned int model_stream_index(const struct model_stream *stream)
{
	return stream - stream->client->streams;
}

/* Makes one call in twelve lose one of its first allocations. */
static inline void model_tempt_fate(struct model *model)
{
	fail_allocation(one_in(&model->random, 12) ? random_size(&model->random, 16) : INT_MAX);
}

/* Call after model_tempt_fate(). Whether the call failed for that reason, as it may. */
static inline bool model_was_starved(struct model *model, int err)
{
	bool starved = allocation_failed() && err == -ENOMEM;

	model->seen->no_metadata += starved;
	return starved;
}

/* model_memory.c: who may have which memory */
struct model_block *model_new_block(struct model *model, struct model_stream *stream);
unsigned int model_spare_blocks(struct model *model);
u64 model_block_len(const struct model_block *block);
bool model_awaits_user(const struct model_block *block);
bool model_is_reusable(const struct model_block *block, const struct model_stream *stream);
void model_drop(struct model_block *block, u64 stamp);
void model_retire(struct model *model);
void model_hand_out(struct model *model, struct model_block *block, struct model_range range,
		    bool reuse, bool zeroed);
void model_mark_again(struct model *model, const struct model_block *block);
void model_check_memory(struct model *model, const struct model_block *block);

/* model_refusal.c: whether a request could have been served */
bool model_can_judge(struct model *model);
bool model_is_allowed(const struct devmempool_alloc *args, struct model_range range);
bool model_has_span(struct model *model, const struct model_stream *stream, u64 len, u64 align,
		    bool reuse);
bool model_has_range(struct model *model, const struct model_stream *stream,
		     struct model_range range, bool reuse);
u64 model_largest_for_newcomer(struct model *model);
void model_judge_refusal(struct model *model, const struct model_stream *stream,
			 const struct dmp_alloc_ctx *request, u64 len, u64 align, bool reuse,
			 int err);
void model_count_refusal(struct model *model, struct model_stream *stream, int err);

/* model_figures.c */
void model_check_pools(struct model *model);
void model_check_reports(struct model *model);

/* model_alloc.c: steps that get memory */
void model_alloc(struct model *model, struct model_stream *stream);
void model_import(struct model *model, struct model_stream *stream);
void model_resize(struct model *model, struct model_block *block);
void model_fix(struct model *model, struct model_stream *stream);

/* model_blocks.c: other steps on a live block */
void model_free(struct model *model, struct model_block *block);
void model_free_by_page(struct model *model, struct model_block *block);
void model_free_session(struct model *model, struct model_stream *stream);
void model_ref(struct model *model, struct model_block *block);
void model_use(struct model *model, struct model_block *block);
void model_promote(struct model *model, struct model_block *block);
void model_export(struct model *model, struct model_block *block);
void model_close_dmabuf(struct model *model);

/* model_streams.c: steps on streams and clients */
void model_submit(struct model *model, struct model_stream *stream);
void model_complete(struct model *model, struct model_stream *stream);
void model_fence(struct model *model, struct model_stream *stream);
void model_signal(struct model *model, struct model_stream *stream);
void model_configure(struct model *model, struct model_stream *stream);
void model_recycle(struct model *model, struct model_stream *stream);
void model_create_stream(struct model *model, struct model_client *client,
			 struct model_stream *stream);
void model_destroy_stream(struct model *model, struct model_stream *stream);
void model_open(struct model *model, struct model_client *client);
void model_close(struct model *model, struct model_stream *stream);
void model_release(struct model *model, struct model_client *client);

#endif /* _DMP_KUNIT_MODEL_H */
