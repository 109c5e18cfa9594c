/* SPDX-License-Identifier: GPL-2.0 */
/* Clients and their streams, and the calls on them and on their blocks. */
#ifndef _DEVMEMPOOL_CLIENT_H
#define _DEVMEMPOOL_CLIENT_H

#include <linux/llist.h>
#include <linux/ratelimit.h>
#include <linux/seqlock.h>

#include "client/block.h"
#include "region/l1.h"

/* The low bits of a stream's id are its index in its client; the rest are never used again. */
#define DMP_STREAM_INDEX_BITS	16

/* The states that a stream's memory can be in come first in enum devmempool_state. */
#define DMP_POOL_STATES		(DEVMEMPOOL_STATE_FIXED + 1)

struct dmp_client;

/**
 * struct dmp_pending - a stream's freed blocks whose memory cannot be reused yet
 * @own: those that wait only for the stream itself, by address; if it is unordered, by stamp
 * @shared: those that wait for another stream, by that stream and then by point
 * @exported: those that wait for a keeper
 * @own_bytes: the bytes of @own
 * @shared_bytes: the bytes of @shared
 * @exported_bytes: the bytes of @exported
 * @nr_spans: the spans of @own and @shared
 * @overdue: a visitor has left some that are complete
 * @next_awaited: the id of the stream from which @shared is to be looked at next
 * @spans: the spans of the contiguous blocks of @own, unmerged
 * @layers: the layers of @spans
 */
struct dmp_pending {
	struct rb_root own;
	struct rb_root shared;
	struct list_head exported;
	u64 own_bytes;
	u64 shared_bytes;
	u64 exported_bytes;
	u64 nr_spans;
	bool overdue;
	u64 next_awaited;
	struct dmp_spanset spans;
	struct dmp_layers layers;
};

/**
 * struct dmp_leased_sum - what userspace adds up about the blocks of a lease
 * @now: the sum when it was last read, within bounds
 * @taken: the part of userspace's sum that is in blocks which the module has taken
 */
struct dmp_leased_sum {
	u64 now;
	u64 taken;
};

/**
 * enum dmp_lease_state - what the library may be doing in a lease
 * @DMP_LEASE_OPEN: anything
 * @DMP_LEASE_FROZEN: one call may be under way, but will look at the attention before it counts
 * @DMP_LEASE_AT_REST: nothing, until it is opened again
 */
enum dmp_lease_state {
	DMP_LEASE_OPEN,
	DMP_LEASE_FROZEN,
	DMP_LEASE_AT_REST,
};

/**
 * struct dmp_lease - the part of a stream's L2 in which the library places blocks
 * @head: its head, or NULL if there is no lease; may be read with no lock
 * @head_offset: where in the client's table that is
 * @dealt: how many of @pages it has; may be read with no lock
 * @offers: how many offers it was last made
 * @state: how far it is closed
 * @torn: memory has been taken with no mark
 * @drained: it is closed, and has only live blocks
 * @interrupted_all: closing it has taken a barrier on all CPUs
 * @shortest_taken: the shortest node that has been taken since it was last opened
 * @lost: the bytes that requests have taken since then; nonzero too while it is new
 * @adopted: how many of its live blocks have become ordinary ones
 * @changes: counts what the module has done to its blocks' labels
 * @requested: the bytes that its live blocks asked for
 * @occupied: the bytes of its live and pending blocks
 * @ranges: its memory, which the pool holds as neither idle nor occupied
 * @pages: the stream's pages of the table, in the order of their offsets
 * @labels_lock: guards what follows; inside the stream's lock
 * @labels: what its blocks add to the client's labels
 * @nr_labels: how many
 * @tallied: @changes and the library's counts, added up, when @labels was last made right
 */
struct dmp_lease {
	struct devmempool_lease_head *head;
	u32 head_offset;
	u32 dealt;
	u32 offers;
	enum dmp_lease_state state;
	bool torn;
	bool drained;
	bool interrupted_all;
	u64 shortest_taken;
	u64 lost;
	u64 adopted;
	u64 changes;
	struct dmp_leased_sum requested;
	struct dmp_leased_sum occupied;
	struct dmp_spanset ranges;
	struct xarray pages;
	struct rt_mutex labels_lock;
	struct rb_root labels;
	u32 nr_labels;
	u64 tallied;
};

/**
 * enum dmp_stream_state - what a stream may have that another could want, beside its ring
 * @DMP_STREAM_QUIET: nothing: it has only live blocks, and its L1 knows that
 * @DMP_STREAM_PENDING: freed blocks that wait for something
 * @DMP_STREAM_DIRTY: anything: it has been locked since it was last looked at
 */
enum dmp_stream_state {
	DMP_STREAM_QUIET,
	DMP_STREAM_PENDING,
	DMP_STREAM_DIRTY,
};

/**
 * struct dmp_stream - a stream; the struct lasts as long as its client, and is used again
 * @client: its client's
 * @region: its client's
 * @index: its index in its client
 * @unused_node: its place among the client's destroyed streams
 * @in_region: its place among the region's streams, from when it first has memory
 * @in_active: its place among the region's active ones; both under the region's lock
 * @counted: what it has added to its L1's sums, less all that it holds; under L1's lock
 * @ended_keepers: keepers of its blocks that have yet to let go
 * @reap: sees to those, if nobody else has
 * @armed: a waiter wants to hear of its next free; set with no lock
 * @excused: it has had to use captured memory, and may go on with that until it is armed again
 * @drainers: those who are draining it in steps; meanwhile its lease stays closed
 * @lock: guards what follows
 * @seq: odd while it is locked, for those who read a fixed stream without the lock
 * @state: enum dmp_stream_state; may be read with no lock
 * @visited: another client holds @lock, so nothing may be allocated, and no walk be long
 * @gained: memory has become idle since it last told the waiters
 * @unblocked: likewise, a point has completed that another stream's block may wait for
 * @partial: were it to free every block, its cache might not be just the two ends of the middle
 * @refused: its last request was refused; may be read with no lock
 * @unkept: a block has lost its last keeper since that request began; likewise
 * @aged_allocations: its count of allocations when its client last looked for old memory
 * @busy: threads that are allocating on it, and may have dropped @lock
 * @head: the next entry of the shared page's ring
 * @rejected: entries that named no live block
 * @blocks: its live blocks
 * @nr_blocks: how many
 * @l2_misses: allocations that went beyond L2
 * @sampled_requested: what it has added to its client's and region's usage
 * @sampled_occupied: likewise
 * @fixed_range: while its pool is fixed, its memory
 * @whole: once that has been exported, a block with no handle that stands for it; or NULL
 * @shift: from the addresses of a fixed pool to those that its client has named
 * @label: the label of its blocks that have none; its last byte is always NUL
 * @tally: those blocks, but for leased ones, when it was last left
 * @labelled: its blocks that have a label of their own
 * @lease: its lease
 * @handle_cache: unused blocks and serial numbers
 * @timeline: its timeline, with its id
 * @pool: its L2; freed blocks stay occupied until they can be reused
 * @pending: those blocks
 */
struct dmp_stream {
	struct dmp_client *client;
	struct dmp_region *region;
	u32 index;
	struct list_head unused_node;
	struct list_head in_region;
	struct rb_node in_active;
	u64 counted[DMP_POOL_STATES];
	struct llist_head ended_keepers;
	struct delayed_work reap;
	bool armed;
	bool excused;
	atomic_t drainers;

	struct rt_mutex lock;
	seqcount_t seq;
	u8 state;
	bool visited;
	bool gained;
	bool unblocked;
	bool partial;
	bool refused;
	bool unkept;
	u64 aged_allocations;
	unsigned int busy;
	u32 head;
	u32 rejected;
	struct list_head blocks;
	u64 nr_blocks;
	u64 l2_misses;
	u64 sampled_requested;
	u64 sampled_occupied;
	struct dmp_range fixed_range;
	struct dmp_block *whole;
	u64 shift;
	char label[DEVMEMPOOL_LABEL_SIZE];
	struct dmp_tally tally;
	struct dmp_count labelled;
	struct dmp_lease lease;
	struct dmp_handle_cache handle_cache;
	struct dmp_timeline timeline;
	struct dmp_pool pool;
	struct dmp_pending pending;
};

static inline u64 dmp_stream_id(const struct dmp_stream *stream)
{
	return dmp_timeline_id(&stream->timeline);
}

static inline bool dmp_stream_is_fixed(const struct dmp_stream *stream)
{
	return READ_ONCE(stream->pool.settings.fixed);
}

/* The bytes in its blocks, leased ones too. */
static inline u64 dmp_stream_occupied(const struct dmp_stream *stream)
{
	return stream->pool.occupied.now + stream->lease.occupied.now;
}

static inline const char *dmp_block_label(const struct dmp_block *block)
{
	return block->ext && *block->ext->label ? block->ext->label : block->stream->label;
}

void dmp_stream_notify(struct dmp_stream *stream);
void dmp_stream_enlist(struct dmp_stream *stream);

static inline void dmp_stream_locked(struct dmp_stream *stream)
{
	raw_write_seqcount_begin(&stream->seq);
	if (unlikely(stream->state != DMP_STREAM_DIRTY)) {
		WRITE_ONCE(stream->state, DMP_STREAM_DIRTY);
		/* Pairs with dmp_arm(): a new waiter sees this, or we see that we are armed. */
		smp_mb();
	}
}

/* Locks a stream without reading its shared page; dmp_stream_lock() does both. */
static inline void dmp_stream_lock_stale(struct dmp_stream *stream)
{
	rt_mutex_lock(&stream->lock);
	dmp_stream_locked(stream);
}

/* Locks stream 0 inside another stream of its client, to move blocks to it. */
static inline void dmp_stream_lock_root(struct dmp_stream *root)
{
	dmp_stream_enlist(root);
	rt_mutex_lock_nested(&root->lock, SINGLE_DEPTH_NESTING);
	dmp_stream_locked(root);
}

static inline void dmp_stream_unlock_silently(struct dmp_stream *stream)
{
	raw_write_seqcount_end(&stream->seq);
	rt_mutex_unlock(&stream->lock);
}

/* Tells waiters of what has been freed meanwhile, and unlocks. */
static inline void dmp_stream_unlock(struct dmp_stream *stream)
{
	if (unlikely(READ_ONCE(stream->armed)))
		dmp_stream_notify(stream);
	dmp_stream_unlock_silently(stream);
}

/**
 * struct dmp_reader - the state of dmp_read_stream()
 * @stream: the stream
 * @visitor: it is another client's
 * @locked: it is locked; otherwise it is fixed, and may change while it is read
 * @tries: how often it has been read
 * @seq: its sequence count, when this try began
 */
struct dmp_reader {
	struct dmp_stream *stream;
	bool visitor;
	bool locked;
	unsigned int tries;
	unsigned int seq;
};

bool dmp_reader_next(struct dmp_reader *reader);

/* Whether all that has been read in this try belongs together. */
static inline bool dmp_reader_valid(const struct dmp_reader *reader)
{
	return reader->locked || !read_seqcount_retry(&reader->stream->seq, reader->seq);
}

/*
 * Runs the statement that follows on an up-to-date stream, for a report to the client
 * @self, which may be NULL; or not at all, if the stream has been destroyed. Another
 * client's fixed stream is never locked: the statement is repeated until the stream
 * has kept still for it, and must follow no pointer. Do not break out.
 */
#define dmp_read_stream(reader, from, self)						\
	for (struct dmp_reader reader = { from, (from)->client != (self) };		\
	     dmp_reader_next(&reader);)

static inline bool dmp_block_is_live_on(const struct dmp_block *block,
					const struct dmp_stream *stream, u64 handle)
{
	/* The stream comes first: our lock guards the other fields only if the block is ours. */
	return block && READ_ONCE(block->stream) == stream && block->handle == handle &&
	       block->state == DMP_BLOCK_LIVE;
}

struct dmp_stream *dmp_stream_new(struct dmp_client *client);
void dmp_stream_start(struct dmp_stream *stream, u64 id, u64 unit, bool unordered);
void dmp_stream_delete(struct dmp_stream *stream);
void dmp_stream_add_history(const struct dmp_stream *stream, struct devmempool_figures *sum);
void dmp_stream_tally(struct dmp_stream *stream);
void dmp_stream_progress(struct dmp_stream *stream);
void dmp_stream_take_fences(struct dmp_stream *stream);
void dmp_stream_refresh(struct dmp_stream *stream);
void dmp_stream_complete(struct dmp_stream *stream, u64 point);
void dmp_stream_lock(struct dmp_stream *stream);
bool dmp_stream_lock_live(struct dmp_stream *stream);
void dmp_stream_visit(struct dmp_stream *stream, bool visitor, bool again);
bool dmp_stream_try_visit(struct dmp_stream *stream, bool again);
void dmp_stream_leave(struct dmp_stream *stream);
struct dmp_stream *dmp_block_lock_stream(struct dmp_block *block);
struct dmp_block *dmp_block_lock_as_is(struct dmp_client *client, u64 handle);
struct dmp_block *dmp_block_lock(struct dmp_client *client, u64 handle);

/*
 * A client: an open file, its streams and its L1. After the file has gone, the
 * client stays in its region until all its memory is back.
 */

/* Marks, among a client's streams, those that have a point to watch. */
#define DMP_STREAM_WATCHED	XA_MARK_1
/* And those with a freed import that may wait for another stream. */
#define DMP_STREAM_IMPORTS	XA_MARK_2

/**
 * enum dmp_client_state - where a client is in its life
 * @DMP_CLIENT_OPEN: its file is open
 * @DMP_CLIENT_ENDED: its file has gone, and some memory is still charged to it
 * @DMP_CLIENT_LEFT: it has left the region, and only references keep its struct
 */
enum dmp_client_state {
	DMP_CLIENT_OPEN,
	DMP_CLIENT_ENDED,
	DMP_CLIENT_LEFT,
};

/**
 * struct dmp_imports - a client's imports that are on their way back to their exporters
 * @finished: those whose blocks are idle
 * @stirred: a freed import may have stopped waiting, unknown to its stream
 * @unended: counts both, until they have been seen to
 * @lock: held to see to them, and to withdraw an import; outside every stream's lock
 * @work: sees to them if no call of the client does
 */
struct dmp_imports {
	struct llist_head finished;
	atomic_t stirred;
	atomic_t unended;
	struct rt_mutex lock;
	struct delayed_work work;
};

/**
 * struct dmp_client - a client
 * @streams: its streams by index, destroyed ones too
 * @root: stream 0
 * @region: its region
 * @who: who opened it
 * @over_limit: a limit has fallen below what it holds, so its caches may not serve it
 * @shift: as in struct dmp_stream, for a fixed client
 * @handles: its blocks, by handle
 * @sessions: its sessions
 * @labels: its labels
 * @pollers: those who poll its descriptor
 * @usage: of all its streams
 * @l1: its first-level pool, and its mapping with the client's lock
 * @by_id: its place in the region
 * @kref: keeps this struct; the region has one reference until the client leaves
 * @sweep_from: the index of the stream whose cache is to be emptied next
 * @memcg: pays for what others allocate to read its leases
 * @barriers: how often closing those may take a barrier on all CPUs
 * @imports: its imports
 * @has_dmabufs: it has exported or imported a dma-buf
 * @has_imports: it has imported one
 * @grantees_lock: guards @grantees; see client/grant.h
 * @grantees: the imports of its pools, by handle
 * @wholes: how many of its streams have a @whole
 * @pool_mappings: the devices' mappings of its pools' dma-bufs, by our address; or NULL
 * @hold: if it ends with work in flight, only a release or the end of the device counts
 * @grace_ms: the longest job that it has stated, or DEVMEMPOOL_NO_GRACE
 * @held_node: its place among the region's held clients
 * @superseded: it waits for memory for a file's copy, which another has made meanwhile
 * @role: what it is, as an enum devmempool_entry_flags bit; 0 for an open node
 * @unused_streams: destroyed streams; under the client's lock
 * @nr_streams: live streams beside @root; under the client's lock
 * @past: the counts and peaks of destroyed streams; under the client's lock
 * @end_lock: guards what follows; outside every stream's lock
 * @state: where it is in its life; may be read with no lock
 * @ended_at: when it ended, in jiffies; once it is cut off, its last progress if that was later
 * @release: frees it, after its own work has stopped
 */
struct dmp_client {
	struct xarray streams;
	struct dmp_stream *root;
	struct dmp_region *region;
	struct dmp_identity who;
	bool over_limit;
	u64 shift;
	struct dmp_handles handles;
	struct dmp_sessions sessions ____cacheline_aligned_in_smp;
	struct dmp_labels labels;
	wait_queue_head_t pollers;
	struct dmp_usage usage;
	struct dmp_l1 l1;

	struct rb_node by_id;
	struct kref kref;
	u32 sweep_from;
	struct mem_cgroup *memcg;
	struct ratelimit_state barriers;
	struct dmp_imports imports;
	bool has_dmabufs;
	bool has_imports;
	spinlock_t grantees_lock;
	struct rb_root grantees;
	atomic_t wholes;
	struct dmp_attachments *pool_mappings;
	bool hold;
	u32 grace_ms;
	struct list_head held_node;
	bool superseded;
	u32 role;
	struct list_head unused_streams;
	u32 nr_streams;
	struct devmempool_figures past;

	struct mutex end_lock;
	enum dmp_client_state state;
	u64 ended_at;
	struct work_struct release;
};

/* Whether each request must be checked against the limits, even one that a cache could serve. */
static inline bool dmp_stream_over_limit(const struct dmp_stream *stream)
{
	return unlikely(READ_ONCE(stream->client->over_limit)) && !stream->pool.settings.fixed;
}

static inline bool dmp_client_has_ended(const struct dmp_client *client)
{
	return READ_ONCE(client->state) != DMP_CLIENT_OPEN;
}

static inline bool dmp_client_is_fixed(const struct dmp_client *client)
{
	return dmp_l1_is_fixed(&client->l1);
}

/* From the addresses of a stream's memory to those that its client has named; or 0. */
static inline u64 dmp_stream_shift(const struct dmp_stream *stream)
{
	return dmp_peek(stream->shift + stream->client->shift);
}

static inline u64 dmp_block_shift(const struct dmp_stream *stream, const struct dmp_block *block)
{
	u64 shift = dmp_stream_shift(stream);

	return unlikely(shift) && dmp_block_nr_spans(block) ? shift : 0;
}

/* Its enum devmempool_entry_flags. */
static inline u32 dmp_client_flags(const struct dmp_client *client)
{
	return (dmp_client_is_fixed(client) ? DEVMEMPOOL_ENTRY_FIXED : 0) |
	       (READ_ONCE(client->hold) ? DEVMEMPOOL_ENTRY_HOLD : 0) |
	       (dmp_client_has_ended(client) ? DEVMEMPOOL_ENTRY_ENDED : 0) | client->role;
}

/* Whether the stream takes no memory from other clients, and gives them none. */
static inline bool dmp_stream_is_apart(const struct dmp_stream *stream)
{
	return dmp_stream_is_fixed(stream) || dmp_client_is_fixed(stream->client);
}

static inline bool dmp_stream_has_siblings(const struct dmp_stream *stream)
{
	return READ_ONCE(stream->client->nr_streams) > !!stream->index;
}

/* The captured range that a stream's requests keep out of, unless they are the waiter @self. */
static inline struct dmp_range dmp_stream_avoids(const struct dmp_stream *stream,
						 const struct dmp_waiter *self)
{
	const struct dmp_capture *capture = &stream->region->waiters.capture;
	const struct dmp_waiter *waiter = READ_ONCE(capture->waiter);

	if (likely(!waiter) || waiter == self || dmp_stream_is_apart(stream) ||
	    (READ_ONCE(stream->excused) && dmp_peek(capture->grade) != DMP_CAPTURED_READY))
		return (struct dmp_range){};
	return dmp_peek(capture->range);
}

static inline void dmp_client_lock(struct dmp_client *client)
{
	rt_mutex_lock(&client->l1.mapping.lock);
}

static inline void dmp_client_unlock(struct dmp_client *client)
{
	rt_mutex_unlock(&client->l1.mapping.lock);
}

/* The struct that the stream @id has, if it exists; or perhaps another stream's, or NULL. */
static inline struct dmp_stream *dmp_client_peek_stream(struct dmp_client *client, u64 id)
{
	return xa_load(&client->streams, id & (BIT(DMP_STREAM_INDEX_BITS) - 1));
}

/* The stream @id, locked and refreshed; or NULL. */
static inline struct dmp_stream *dmp_client_lock_stream(struct dmp_client *client, u64 id)
{
	struct dmp_stream *stream = dmp_client_peek_stream(client, id);

	if (unlikely(!stream))
		return NULL;
	dmp_stream_lock_stale(stream);
	if (unlikely(dmp_stream_id(stream) != id)) {
		dmp_stream_unlock(stream);
		return NULL;
	}
	dmp_stream_refresh(stream);
	return stream;
}

static inline u64 dmp_client_pressure(struct dmp_client *client)
{
	return dmp_waiters_pressure(client->region, &client->l1.payer, dmp_l1_is_fixed(&client->l1));
}

struct dmp_stream *dmp_client_lock_settled(struct dmp_client *client, u64 id);
void dmp_identity_copy(struct dmp_identity *to, const struct dmp_identity *from);
void dmp_identity_fini(struct dmp_identity *who);
void dmp_identity_show(const struct dmp_identity *who, struct devmempool_owner *owner);
struct dmp_viewer dmp_viewer_current(struct dmp_region *region, u64 client);
void dmp_client_put(struct dmp_client *client);
struct dmp_client *dmp_client_from(struct dmp_region *region, u64 id);
struct dmp_client *dmp_client_find(struct dmp_region *region, const struct dmp_viewer *viewer,
				   u64 id);
u64 dmp_client_last_id(void);
struct dmp_client *dmp_client_step(struct dmp_region *region, struct dmp_client *prev, u64 last);
struct dmp_client *dmp_client_owning(struct dmp_region *region, struct dmp_range *range);
int dmp_client_recycle(struct dmp_client *client, bool visitor, u64 keep, u64 *bytes);
void dmp_client_add_history(struct dmp_client *client, struct devmempool_figures *sum);

bool dmp_client_review_limits(struct dmp_client *client);
void dmp_client_apply_limits(struct dmp_client *client, bool visitor);

/* For a change of its own limits. */
static inline void dmp_client_wake(struct dmp_client *client)
{
	dmp_waiters_wake(&client->region->waiters, &client->l1.payer);
}

/* Visits the clients that are there now, with a reference and no lock. Put one to break out. */
#define dmp_for_each_client(client, region)					\
	for (u64 last_ = ((client) = NULL, dmp_client_last_id());		\
	     ((client) = dmp_client_step(region, client, last_));)

/* mmap_range.c */
struct dmp_span *dmp_mmap_range_create(struct dmp_mapping *mapping, struct dmp_extents *extents,
				       u64 len);
void dmp_mmap_range_destroy(struct dmp_mapping *mapping, struct dmp_span *mmap_range);
bool dmp_l1_resolve(struct dmp_l1 *l1, u64 offset, u64 *address, u64 *len);

/* imports.c */
void dmp_imports_init(struct dmp_imports *imports);
void dmp_import_await(struct dmp_stream *stream, const struct dmp_block *block, u64 stamp);
void dmp_imports_stir(struct dmp_client *client);
void dmp_import_finish(struct dmp_client *client, struct dmp_import *import);
void dmp_imports_end_finished(struct dmp_client *client);
void dmp_import_destroy(struct dmp_import *import);
void dmp_dmabuf_put_now(struct dma_buf *dmabuf);

/* Gives exporters back the imports that no work can touch any more. Call with no stream locked. */
static inline void dmp_imports_settle(struct dmp_client *client)
{
	if (unlikely(atomic_read(&client->imports.unended)))
		dmp_imports_end_finished(client);
}

/* hold.c */
extern unsigned int dmp_grace_ms;
bool dmp_hold_is_left_to_pins(const struct dmp_stream *stream);
enum devmempool_state dmp_hold_review(struct dmp_client *client, unsigned long *wait);
void dmp_hold_set_state(struct dmp_client *client, enum devmempool_state state);
void dmp_hold_describe(struct dmp_region *region, const struct dmp_viewer *viewer,
		       struct devmempool_info *info);

void dmp_client_end(struct dmp_client *client);
int dmp_client_flush(struct dmp_client *client);
void dmp_region_flush_ended(struct dmp_region *region);
bool dmp_client_release(struct dmp_client *client, u64 *bytes);

struct dmp_client *dmp_client_create(struct dmp_region *region, struct address_space *mapping,
				     u32 role);
struct dmp_client *dmp_client_create_for_file(const struct dmp_client *payer);

/*
 * What a client can do with a stream, by its id. Each function does the ioctl
 * of its name, and is called with no lock held.
 */

int dmp_client_add_stream(struct dmp_client *client, struct devmempool_stream_create *args);
int dmp_client_remove_stream(struct dmp_client *client, struct devmempool_stream_destroy *args);
int dmp_stream_configure(struct dmp_client *client, struct devmempool_configure *args);
int dmp_stream_recycle(struct dmp_client *client, struct devmempool_recycle *args);

int dmp_point_submit(struct dmp_client *client, struct devmempool_point *args);
int dmp_point_complete(struct dmp_client *client, struct devmempool_point *args);
int dmp_point_wait(struct dmp_client *client, struct devmempool_point *args);
int dmp_point_watch(struct dmp_client *client, struct devmempool_point *args);
int dmp_point_fence(struct dmp_client *client, u64 stream_id, u64 point, struct dma_fence *fence);
int dmp_point_submit_fenced(struct dmp_client *client, u64 stream_id, struct dma_fence *fence,
			    u64 *point);
bool dmp_watch_is_ready(struct dmp_client *client);

/*
 * What a client can do with a live block, by its handle. Each function does the
 * ioctl of its name, and is called with no lock held.
 */

int dmp_block_free(struct dmp_client *client, u64 handle, const u64 *point);
int dmp_block_ref(struct dmp_client *client, u64 handle);
int dmp_block_use(struct dmp_client *client, u64 handle, u64 stream_id);
int dmp_block_promote(struct dmp_client *client, u64 handle);
int dmp_client_free_session(struct dmp_client *client, struct devmempool_session_free *args);
int dmp_block_query(struct dmp_client *client, struct devmempool_query *args,
		    struct devmempool_extent **extents);
int dmp_block_set_names(struct dmp_stream *stream, struct dmp_block *block, const char *label,
			u64 session);

int dmp_block_sync(struct dmp_client *client, const struct devmempool_sync_range *range);
bool dmp_block_find(struct dmp_client *client, u64 handle, u64 offset, u64 *address, u64 *len);

/**
 * struct dmp_keeper - what keeps a block's memory from outside its client
 * @node: its place among its stream's ended keepers
 * @client: a reference to the client
 * @block: the block
 * @frees: its end frees the block too, if no other keeper is left
 *
 * It starts an allocation, which its end gives to kvfree().
 */
struct dmp_keeper {
	struct llist_node node;
	struct dmp_client *client;
	struct dmp_block *block;
	bool frees;
};

int dmp_keeper_start(struct dmp_keeper *keeper, struct dmp_block *block);
void dmp_keeper_end(struct dmp_keeper *keeper);
void dmp_keeper_end_later(struct dmp_keeper *keeper);
void dmp_keepers_reap(struct dmp_stream *stream);
void dmp_stream_offer_room(struct dmp_stream *stream);
bool dmp_client_may_have_room(struct dmp_client *client);

#endif /* _DEVMEMPOOL_CLIENT_H */
