/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A naive model of a region's clients, streams and blocks. It knows the ABI's
 * rules and nothing of caches or placement: it is told where each block went,
 * and judges whether that memory could be had, or whether a refusal was right.
 *
 * It reaches the module as a program does, through the region's node. So it
 * includes none of the module's own headers, but for what support/inside.h offers.
 */
#ifndef _DMP_KUNIT_MODEL_H
#define _DMP_KUNIT_MODEL_H

#include <linux/devmempool.h>
#include <uapi/linux/devmempool_lease.h>

#include "support/caller.h"
#include "support/foreign.h"
#include "support/inside.h"
#include "support/random.h"

#define MODEL_CLIENTS	4
#define MODEL_STREAMS	4
#define MODEL_FENCES	3
#define MODEL_BLOCKS	96
#define MODEL_EXTENTS	6
#define MODEL_BATCH	3
#define MODEL_WAITERS	2
#define MODEL_SEGMENTS	64
#define MODEL_UIDS	2
#define MODEL_CGROUPS	4
#define MODEL_JOB_STEPS	24
/* The most ranges in a set: enough for every extent of every block, with a hole beside each. */
#define MODEL_RANGES	(2 * MODEL_BLOCKS * MODEL_EXTENTS)
/* A step may need this many of the model's blocks, since reuse cuts freed ones in two. */
#define MODEL_HEADROOM	((MODEL_WAITERS + 2) * (1 + MODEL_EXTENTS))

#define MODEL_NODE		"/dev/devmempool-model"
#define MODEL_DEFAULT_UNIT	512
#define MODEL_LABEL		"model"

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
	u64 completed_out_of_order;
	u64 set_quarantine;
	u64 held;
	u64 not_now;
	u64 fragmented;
	u64 over_limit;
	u64 full;
	u64 refusal_judged;
	u64 no_metadata;
	u64 leased;
	u64 freed_in_lease;
	u64 taken_from_lease;
	u64 leased_with_note;
	u64 leased_unordered;
	u64 references_in_lease;
	u64 used_in_lease;
	u64 lease_opened;
	u64 stopped_in_lease;
	u64 undone_in_lease;
	u64 taken_in_mid_call;
	u64 waiter_served;
	u64 waiter_interrupted;
	u64 deadline_passed;
	u64 over_cgroup_limit;
	u64 kept_for_guarantee;
	u64 region_grew;
	u64 region_shrank;
	u64 retried_after_reclaim;
	u64 largest_tried;
	u64 guarantee_tried;
	u64 nested_guarantee_tried;
	u64 guarantee_tried_beside_waiter;
	u64 job_repeated;
	u64 batch_reordered;
};

/**
 * enum model_policy - which limits a round has
 * @MODEL_UNLIMITED: none, so every refusal is judged against the holes
 * @MODEL_TENANTS: uids and cgroups get limits and guarantees while the region is empty
 * @MODEL_BOUNDED: any limit or guarantee may change at any time, so no guarantee is certain
 */
enum model_policy {
	MODEL_UNLIMITED,
	MODEL_TENANTS,
	MODEL_BOUNDED,
};

struct model_range {
	u64 start;
	u64 len;
};

struct model_ranges {
	unsigned int count;
	struct model_range at[MODEL_RANGES];
};

/**
 * struct model_limit - a limit, which may have been lowered below what is held
 * @bytes: the limit
 * @excused: what was held when last looked at, or a higher limit that has applied since
 */
struct model_limit {
	u64 bytes;
	u64 excused;
};

/**
 * struct model_account - a uid or a cgroup
 * @id: the uid, or the inode number of the cgroup
 * @name: the cgroup's path; NULL for a uid
 * @directory: the cgroup's directory
 * @parent: the cgroup above, or NULL
 * @limit: its limit
 * @guarantee: its guarantee
 */
struct model_account {
	u64 id;
	const char *name;
	struct file *directory;
	struct model_account *parent;
	struct model_limit limit;
	u64 guarantee;
};

/**
 * struct model_lease - the program's side of a stream's lease
 * @head: its head, or NULL until it has been open
 * @head_offset: where in the client's table that is
 * @nodes: its one page of nodes and notes, or NULL
 * @nodes_link: the link to that
 */
struct model_lease {
	struct devmempool_lease_head *head;
	u32 head_offset;
	struct devmempool_node *nodes;
	u32 nodes_link;
};

/**
 * struct model_stream - a stream
 * @client: its client, or NULL if there is no such stream
 * @id: its id
 * @page: its shared page; NULL for stream 0, and once the client has ended
 * @unordered: its points complete in any order
 * @submitted: its submitted point
 * @completed: its completed point
 * @ahead: bit n is set if the point n above @completed is complete
 * @unit: its unit
 * @limit: its limit; for stream 0, the client's
 * @keep_idle: its setting
 * @fixed_range: what it took, if it is fixed; for stream 0, what the client did
 * @unsure_until: until this point completes, more may be pending than the model knows: a call
 *	that failed half-way may have given its stamps to the memory that it had taken
 * @fences: those that have yet to complete their points, in order
 * @fences.point: the point
 * @fences.fence: the fence
 * @nr_fences: how many
 * @lease: its lease
 */
struct model_stream {
	struct model_client *client;
	u64 id;
	struct devmempool_stream_page *page;
	bool unordered;
	u64 submitted;
	u64 completed;
	u64 ahead;
	u64 unit;
	struct model_limit limit;
	u64 keep_idle;
	struct model_range fixed_range;
	u64 unsure_until;
	struct {
		u64 point;
		struct dma_fence *fence;
	} fences[MODEL_FENCES];
	unsigned int nr_fences;
	struct model_lease lease;
};

/**
 * struct model_client - a client
 * @id: its id, or 0 if there is no such client
 * @file: its open node, or NULL once it has ended
 * @uid: its uid's account
 * @cgroup: the cgroup in which it was opened, or NULL for the root
 * @hold: it has asked to be held
 * @streams: its streams; the first is stream 0
 * @quarantine: DEVMEMPOOL_STATE_ASIDE or _HELD while its device may be running; otherwise 0
 * @allocations: its figure
 * @frees: its figure
 */
struct model_client {
	u64 id;
	struct file *file;
	struct model_account *uid;
	struct model_account *cgroup;
	bool hold;
	struct model_stream streams[MODEL_STREAMS];
	enum devmempool_state quarantine;
	u64 allocations;
	u64 frees;
};

/**
 * struct model_stamp - what a free waits for on its own stream
 * @point: the point
 * @alone: not for the earlier points too; only on an unordered stream
 */
struct model_stamp {
	u64 point;
	bool alone;
};

/**
 * struct model_block - a block, live or freed, or memory that one has given up
 * @stream: its stream, or NULL if there is no such block
 * @references: 0 once it is freed
 * @handle: its handle
 * @args: what it was allocated with
 * @kind: what it turned out to be
 * @requested: the size asked for
 * @stamp: what its memory waits for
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
	struct model_stamp stamp;
	unsigned long users;
	u64 user_points[MODEL_STREAMS];
	struct dma_buf *dmabuf;
	struct model_range extents[MODEL_EXTENTS];
	unsigned int nr_extents;
};

/**
 * struct model_request - one ALLOC
 * @stream: its stream
 * @unit: the stream's unit when the call began
 * @args: the argument, without its pointers
 * @lengths: those of the blocks, if the first is not 0
 * @labelled: the blocks get a label
 * @out: the results
 */
struct model_request {
	struct model_stream *stream;
	u64 unit;
	struct devmempool_alloc args;
	u64 lengths[MODEL_BATCH];
	bool labelled;
	struct devmempool_block out[MODEL_BATCH];
};

/**
 * struct model_waiter - a thread whose request has no deadline
 * @task: the thread, or NULL if there is no such waiter
 * @mm: the address space that it borrows
 * @caller: its user memory
 * @request: its request
 * @since: the step at which it began
 * @slept: it has been seen asleep
 * @done: the call has returned
 * @err: with this
 */
struct model_waiter {
	struct task_struct *task;
	struct mm_struct *mm;
	struct caller caller;
	struct model_request request;
	unsigned int since;
	bool slept;
	bool done;
	int err;
};

/**
 * struct model_job - a few blocks that come and go
 * @seed: decides its steps
 * @places: where each step's block went, or its errno; 0 for a free
 * @first_places: @places at its first run, while it is repeated
 */
struct model_job {
	u64 seed;
	s64 places[MODEL_JOB_STEPS];
	s64 first_places[MODEL_JOB_STEPS];
};

/**
 * struct model - one round
 * @test: the test
 * @random: the dice
 * @step: counts the round's steps
 * @seen: counts what has happened, in this round and before
 * @policy: which limits there are
 * @mm: the address space of the test's thread
 * @caller: that thread's user memory
 * @observer: the region's node, opened read-only by the administrator
 * @info: what INFO said of the new region
 * @has_cpu: the region has memory, which carries its owners' marks
 * @grows: the region's segments come and go
 * @segments: as last listed
 * @nr_segments: how many
 * @tempted: the last call that was to lose an allocation did lose one
 * @broken: bit n is set once promise n has been reported as broken
 * @foreign: the dma-buf to import
 * @accounts: the uids, and then the cgroups
 * @clients: the clients. The first stays open, and is not fixed, until the region is emptied
 * @newcomer: one that has nothing
 * @waiters: the waiters
 * @blocks: the blocks
 * @request: that of the step in hand; not on the stack, which is short
 * @second: one that follows its refusal
 * @leasing: one that a lease is to serve, and that may stop while others are made
 * @job: what the first client does when it is new, and again when it is alone
 * @obstacles: scratch space
 * @holes: the last result of model_find_holes()
 * @census: for model_check_reports()
 * @listing: room for CALLER_ARRAY_BYTES of a table
 * @last_owner: by page, the id of the last client to have had it, if @has_cpu
 */
struct model {
	struct kunit *test;
	struct rnd_state random;
	unsigned int step;
	struct model_outcomes *seen;
	enum model_policy policy;
	struct mm_struct *mm;
	struct caller caller;
	struct file *observer;
	struct devmempool_info info;
	bool has_cpu;
	bool grows;
	struct devmempool_extent segments[MODEL_SEGMENTS];
	unsigned int nr_segments;
	bool tempted;
	unsigned long broken;
	struct foreign_buffer *foreign;
	struct model_account accounts[MODEL_UIDS + MODEL_CGROUPS];
	struct model_client clients[MODEL_CLIENTS];
	struct model_client newcomer;
	struct model_waiter waiters[MODEL_WAITERS];
	struct model_block blocks[MODEL_BLOCKS];
	struct model_request request;
	struct model_request second;
	struct model_request leasing;
	struct model_job job;
	struct model_ranges obstacles;
	struct model_ranges holes;
	struct model_census *census;
	void *listing;
	u64 *last_owner;
};

#define for_each_of(item, array, count) for (item = (array); item < (array) + (count); item++)
#define for_each_in(item, array)	for_each_of(item, array, ARRAY_SIZE(array))

/* Visits the items whose @member is set. */
#define for_each_with(item, array, member)						\
	for (item = (array); ({								\
		while (item < (array) + ARRAY_SIZE(array) && !item->member)		\
			item++;								\
		item < (array) + ARRAY_SIZE(array); }); item++)

#define model_for_each_client(client, model)	for_each_with(client, (model)->clients, id)
#define model_for_each_stream(item, owner)	for_each_with(item, (owner)->streams, client)
#define model_for_each_block(block, model)	for_each_with(block, (model)->blocks, stream)
#define model_for_each_waiter(waiter, model)	for_each_with(waiter, (model)->waiters, task)
#define model_for_each_extent(extent, block) \
	for_each_of(extent, (block)->extents, (block)->nr_extents)
#define model_for_each_segment(segment, model) \
	for_each_of(segment, (model)->segments, (model)->nr_segments)
#define model_for_each_range(range, set)	for_each_of(range, (set)->at, (set)->count)

/* @a less @b, or 0 if that would be negative. */
static inline u64 model_less(u64 a, u64 b)
{
	return a > b ? a - b : 0;
}

static inline u64 model_end(const struct model_range *range)
{
	return range->start + range->len;
}

static inline bool model_overlap(const struct model_range *a, const struct model_range *b)
{
	return a->len && b->len && a->start < model_end(b) && b->start < model_end(a);
}

static inline bool model_contains(const struct model_range *outer, const struct model_range *inner)
{
	return outer->start <= inner->start && model_end(inner) <= model_end(outer);
}

/* The multiples of @unit that @range touches. */
static inline struct model_range model_widen(struct model_range range, u64 unit)
{
	u64 start = round_down(range.start, unit);

	return (struct model_range){
		start, range.len ? round_up(model_end(&range), unit) - start : 0,
	};
}

static inline unsigned int model_stream_index(const struct model_stream *stream)
{
	return stream - stream->client->streams;
}

/* The range that a fixed stream, or one of a fixed client, must stay in; or NULL. */
static inline const struct model_range *model_fixed_range(const struct model_stream *stream)
{
	if (!stream->fixed_range.len)
		stream = stream->client->streams;
	return stream->fixed_range.len ? &stream->fixed_range : NULL;
}

static inline void model_set_limit(struct model_limit *limit, u64 bytes)
{
	limit->excused = max(limit->excused, limit->bytes);
	limit->bytes = bytes;
}

/* The stamp of a free that names no point. */
static inline struct model_stamp model_all_submitted(const struct model_stream *stream)
{
	return (struct model_stamp){ .point = stream->submitted };
}

/* A stamp as the ring and a lease have it. */
static inline u64 model_encode(const struct model_stream *stream, struct model_stamp stamp)
{
	return stamp.point | (stream->unordered && !stamp.alone ? DEVMEMPOOL_AND_EARLIER : 0);
}

static inline void model_set_tag(struct devmempool_node *node, u64 tag)
{
	/* Pairs with the module's read of a node. */
	smp_store_release(&node->tag, tag);
}

/* Makes one call in twelve lose one of its first allocations. */
static inline void model_tempt_fate(struct model *model)
{
	fail_allocation(one_in(&model->random, 12) ? random_size(&model->random, 16) : INT_MAX);
}

/* Call after model_tempt_fate(). Whether the call failed for that reason, as it may. */
static inline bool model_was_starved(struct model *model, int err)
{
	model->tempted = allocation_failed();
	model->seen->no_metadata += model->tempted && err == -ENOMEM;
	return model->tempted && err == -ENOMEM;
}

/* An ioctl of a client, and one of the administrator. */
#define CALL(model, client, name, args)	CALLER_IOCTL(&(model)->caller, (client)->file, name, args)
#define ADMIN_CALL(model, name, args)	CALLER_IOCTL(&(model)->caller, (model)->observer, name, args)

/* model_region.c: the region, and asking about it */
void model_create_region(struct model *model, struct devmempool_region_create *args);
void model_stats(struct model *model, const struct model_client *client,
		 struct devmempool_figures *figures);
unsigned int model_list(struct model *model, const struct model_client *client, u32 table,
			void *entries, size_t entry_size, unsigned int room);
void model_list_ranges(struct model *model, const struct model_client *client,
		       struct model_ranges *set);
void model_list_segments(struct model *model);
u64 model_address(struct model *model, u64 offset);
void model_reclaim(struct model *model);

/* model_ranges.c: sets of ranges */
void model_ranges_add(struct model *model, struct model_ranges *set, struct model_range range);
void model_ranges_merge(struct model_ranges *set);
u64 model_ranges_bytes(const struct model_ranges *set);
u64 model_ranges_longest(const struct model_ranges *set);
bool model_ranges_cover(const struct model_ranges *set, struct model_range range);

/* model_memory.c: who may have which memory */
struct model_block *model_new_block(struct model *model, struct model_stream *stream);
struct model_block *model_find_block(struct model *model, const struct model_client *client,
				     u64 handle);
bool model_has_headroom(struct model *model);
u64 model_block_len(const struct model_block *block);
bool model_has_passed(const struct model_stream *stream, struct model_stamp stamp);
bool model_is_reusable(const struct model_block *block, const struct model_stream *stream);
bool model_has_reusable(struct model *model, const struct model_stream *stream);
struct model_stamp model_join(const struct model_stream *stream, struct model_stamp a,
			      struct model_stamp b);
void model_drop(struct model_block *block, struct model_stamp stamp);
void model_retire(struct model *model);
void model_hand_out(struct model *model, struct model_block *block, struct model_range range,
		    bool reuse, bool zeroed);
void model_mark_again(struct model *model, const struct model_block *block);
void model_check_marks(struct model *model, const struct model_block *block);
struct model_ranges *model_pages_in_use(struct model *model, const struct model_client *client);

/* model_refusal.c: whether a request could have been served */
bool model_knows_what_is_pending(struct model *model);
bool model_can_judge(struct model *model);
bool model_is_allowed(const struct devmempool_alloc *args, struct model_range range);
struct model_ranges *model_find_holes(struct model *model, const struct model_stream *stream,
				      bool reuse);
bool model_would_fit(struct model *model, const struct model_request *request);
bool model_has_span(struct model *model, const struct model_stream *stream, u64 len, u64 align,
		    bool reuse);
u64 model_largest_for_newcomer(struct model *model);
void model_judge_refusal(struct model *model, const struct model_request *request, int err);
void model_count_refusal(struct model *model, struct model_stream *stream, int err);

/* model_request.c: making an ALLOC, and entering its blocks in the books */
bool model_may_reuse(struct model *model, const struct model_stream *stream,
		     const struct devmempool_alloc *args, u32 flags);
bool model_must_be_zero(const struct devmempool_alloc *args, u32 flags);
u64 model_rounded_len(const struct devmempool_alloc *args, u64 unit, u64 *align);
struct model_request *model_plain_request(struct model_request *request, struct model_stream *stream,
					  u64 length, u32 flags);
unsigned int model_query(struct model *model, const struct model_client *client,
			 const struct devmempool_block *reported,
			 const struct devmempool_extent **extents);
unsigned int model_query_ranges(struct model *model, const struct model_block *block,
				const struct devmempool_block *reported, struct model_range *ranges);
void model_lose_track(struct model *model, struct model_stream *stream);
int model_send(const struct caller *caller, struct model_request *request);
void model_enter(struct model *model, const struct model_request *request, int err);
int model_try(struct model *model, struct model_request *request);

/* model_figures.c */
void model_init_census(struct model *model);
void model_check_streams(struct model *model);
void model_check_reports(struct model *model);

/* model_accounts.c: uids and cgroups */
void model_init_accounts(struct model *model);
void model_choose_accounts(struct model *model, struct model_client *client);
bool model_pays_into(const struct model_client *client, const struct model_account *account);
void model_deal_guarantees(struct model *model);
void model_change_account(struct model *model);
u64 model_owed(struct model *model, const struct model_client *client);

/* model_promises.c: what must hold however the module places, caches and waits */
void model_try_largest(struct model *model, struct model_stream *stream, u64 largest, bool reuse);
void model_doubt_refusal(struct model *model, const struct model_request *request, int err);
void model_claim_guarantees(struct model *model, struct model_stream *like);
void model_squeeze_tenant(struct model *model, struct model_stream *stream);
void model_run_job(struct model *model, struct model_stream *stream);
void model_repeat_job(struct model *model, struct model_stream *stream);

/* model_alloc.c: steps that get memory */
u64 model_random_length(struct model *model);
void model_alloc(struct model *model, struct model_stream *stream);
void model_alloc_tight_batch(struct model *model, struct model_stream *stream);
void model_hog(struct model *model, struct model_stream *stream);
void model_import(struct model *model, struct model_stream *stream);
void model_resize(struct model *model, struct model_block *block);
void model_fix(struct model *model, struct model_stream *stream);

/* model_table.c: the nodes of a lease */
bool model_lease_is_closed(const struct model_lease *lease);
struct devmempool_node *model_find_node(const struct model_lease *lease, u64 handle);
struct devmempool_note *model_note_of(const struct model_lease *lease,
				      const struct devmempool_node *node);
struct devmempool_note *model_add_note(struct model_lease *lease, struct devmempool_node *block);
u64 model_new_handle(struct model_lease *lease, const struct devmempool_node *node);
void model_merge_holes(struct model *model, struct model_stream *stream, bool may_stop);
void model_vacate(struct devmempool_node *node);
void model_retire_nodes(struct model *model, struct model_stream *stream);
struct devmempool_node *model_cut_hole(struct model *model, struct model_stream *stream, u64 len,
				       u64 align);
bool model_ask(struct model *model, struct model_stream *stream, u64 length, u64 align);
void model_forget_lease(struct model_stream *stream);

/* model_lease.c: steps of a program that places blocks by itself */
void model_may_stop(struct model *model, struct model_stream *stream, struct model_block *block);
bool model_free_in_lease(struct model *model, struct model_block *block, struct model_stamp stamp);
bool model_ref_in_lease(struct model *model, struct model_block *block);
bool model_use_in_lease(struct model *model, struct model_block *block, struct model_stream *user);
void model_die_in_lease(struct model *model, struct model_stream *stream);
void model_use_lease(struct model *model, struct model_stream *stream);

/* model_waiters.c: requests that wait, each in a thread */
void model_start_waiter(struct model *model, struct model_stream *stream);
bool model_has_waiters(struct model *model);
void model_tend_waiters(struct model *model);
void model_interrupt_waiters(struct model *model, const struct model_stream *stream);
void model_abandon_waiters(struct model *model);

/* model_blocks.c: other steps on a live block */
int model_send_free(struct model *model, const struct model_client *client, u64 handle,
		    const u64 *point);
void model_free(struct model *model, struct model_block *block);
void model_free_by_page(struct model *model, struct model_block *block);
void model_free_all(struct model *model, struct model_stream *stream);
void model_free_session(struct model *model, struct model_stream *stream);
void model_describe(struct model *model, struct model_block *block);
void model_ref(struct model *model, struct model_block *block);
void model_use(struct model *model, struct model_block *block);
void model_promote(struct model *model, struct model_block *block);
void model_export(struct model *model, struct model_block *block);
void model_put_dmabuf(struct model_block *block);
void model_close_dmabuf(struct model *model);

/* model_timeline.c: steps on a stream's points */
void model_tell_listeners(struct model *model, struct model_stream *stream);
void model_advance(struct model *model, struct model_stream *stream, u64 point);
void model_submit(struct model *model, struct model_stream *stream);
void model_complete(struct model *model, struct model_stream *stream);
void model_drain(struct model *model, struct model_stream *stream);
void model_fence(struct model *model, struct model_stream *stream);
void model_signal(struct model *model, struct model_stream *stream);

/* model_streams.c: steps on streams and clients */
void model_configure(struct model *model, struct model_stream *stream);
void model_reset_settings(struct model *model, struct model_stream *stream);
void model_recycle(struct model *model, struct model_stream *stream);
void model_add_stream(struct model *model, struct model_client *client,
		      struct model_stream *stream, u32 flags);
void model_create_stream(struct model *model, struct model_client *client,
			 struct model_stream *stream);
void model_destroy_stream(struct model *model, struct model_stream *stream);
void model_open(struct model *model, struct model_client *client);
void model_close_file(struct model_client *client);
void model_close(struct model *model, struct model_client *client);
void model_review_quarantine(struct model *model, struct model_client *client);
void model_release(struct model *model, struct model_client *client);

#endif /* _DMP_KUNIT_MODEL_H */
