/* SPDX-License-Identifier: GPL-2.0 */
/* Blocks, and what they refer to: timelines, sessions, extents, imports and handles. */
#ifndef _DEVMEMPOOL_BLOCK_H
#define _DEVMEMPOOL_BLOCK_H

#include <linux/atomic.h>
#include <linux/devmempool.h>
#include <linux/dma-direction.h>
#include <linux/list.h>
#include <linux/llist.h>
#include <linux/math64.h>
#include <linux/rtmutex.h>
#include <linux/nospec.h>
#include <linux/wait.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>
#include <uapi/linux/devmempool_lease.h>

#include "pool/pool.h"
#include "region/region.h"

/*
 * A stream's two counters, its shared page and its fences.
 *
 * A timeline changes under its stream's lock, but other streams peek at it with
 * no lock. That is safe because it lasts as long as its client: when a stream
 * is destroyed its timeline only loses its id, and it is drained by then.
 */

#define DMP_NO_STREAM	U64_MAX

struct dma_fence;

/**
 * struct dmp_timeline - a timeline
 * @id: its stream's id, or DMP_NO_STREAM
 * @submitted: the submitted point
 * @completed: the completed point
 * @page: the shared page; nothing read from it is trusted
 * @fences: fences that have yet to complete their points, in order
 * @nr_fences: how many
 * @detached: the client has ended, so the page no longer counts
 * @awaited: a block of another stream has waited for it, or may
 * @unordered: points complete one at a time; @completed is the last before the first gap
 * @page_completes: the page's completed point counts: it is in order, or its stream has a lease
 * @has_signalled: a fence of an unordered timeline has signalled; set with no lock
 * @done: an unordered timeline's complete points beyond @completed, with a spare node for each fence
 * @completions: changes whenever a point completes
 * @last_fenced: the point of the latest fence
 * @import_point: the last point that a freed import waits for, or 0; raised with no lock
 * @watch: the point that poll() looks for, or 0
 * @sleepers: threads that wait for a point
 * @busy_since: when it last had work and completed none, in jiffies
 * @progress_at: when it last completed a point, in jiffies; or 0
 * @progress: woken when it completes a point
 * @signalled: queued when a fence signals; the stream supplies the function
 */
struct dmp_timeline {
	atomic64_t id;
	atomic64_t submitted;
	atomic64_t completed;
	struct devmempool_stream_page *page;
	struct list_head fences;
	unsigned int nr_fences;
	bool detached;
	bool awaited;
	bool unordered;
	bool page_completes;
	bool has_signalled;
	struct dmp_spanset done;
	unsigned int completions;
	u64 last_fenced;
	atomic64_t import_point;
	u64 watch;
	unsigned int sleepers;
	u64 busy_since;
	u64 progress_at;
	wait_queue_head_t progress;
	struct work_struct signalled;
};

static inline u64 dmp_timeline_id(const struct dmp_timeline *timeline)
{
	return atomic64_read(&timeline->id);
}

static inline u64 dmp_timeline_submitted(const struct dmp_timeline *timeline)
{
	return atomic64_read(&timeline->submitted);
}

static inline u64 dmp_timeline_completed(const struct dmp_timeline *timeline)
{
	return atomic64_read(&timeline->completed);
}

static inline bool dmp_timeline_drained(const struct dmp_timeline *timeline)
{
	return dmp_timeline_completed(timeline) == dmp_timeline_submitted(timeline);
}

/* In a stamp of an unordered timeline: it waits for that point, and not for the earlier ones. */
#define DMP_ALONE	DEVMEMPOOL_AND_EARLIER

/* Whether all that @stamp waits for is complete. Needs the stream's lock. */
static inline bool dmp_timeline_has_passed(const struct dmp_timeline *timeline, u64 stamp)
{
	if (likely(!timeline->unordered) || !(stamp & DMP_ALONE))
		return stamp <= dmp_timeline_completed(timeline);
	stamp &= ~DMP_ALONE;
	return stamp <= dmp_timeline_completed(timeline) || dmp_spanset_at(&timeline->done, stamp);
}

/* Makes a stamp of a point that userspace gives. False, with the latest, if it is not submitted. */
static inline bool dmp_timeline_stamp(const struct dmp_timeline *timeline, u64 point, u64 *stamp)
{
	u64 flag = unlikely(timeline->unordered) ? DMP_ALONE : 0;
	bool submitted = (point & ~flag) <= dmp_timeline_submitted(timeline);

	*stamp = submitted ? point ^ flag : dmp_timeline_submitted(timeline);
	return submitted;
}

/* Reads a counter of the shared page in one piece, on 32-bit CPUs too. */
static inline u64 dmp_shared_read(const __u64 *counter)
{
	return atomic64_read_acquire((const atomic64_t *)counter);
}

static inline void dmp_shared_write(__u64 *counter, u64 value)
{
	atomic64_set_release((atomic64_t *)counter, value);
}

/* Each has a byte of the page's listeners, since they change under different locks. */
enum dmp_listener {
	DMP_LISTEN_POINT,
	DMP_LISTEN_MEMORY,
	DMP_LISTEN_IMPORT,
	DMP_LISTEN_GAP,
};

static inline void dmp_timeline_flag(struct dmp_timeline *timeline, enum dmp_listener who, bool on)
{
	WRITE_ONCE(((u8 *)&timeline->page->listeners)[who], on);
}

static inline bool dmp_timeline_is_flagged(const struct dmp_timeline *timeline,
					   enum dmp_listener who)
{
	return READ_ONCE(((u8 *)&timeline->page->listeners)[who]);
}

bool dmp_timeline_catch_up(struct dmp_timeline *timeline);

/* Takes in what the page and the fences say. Returns whether a point completed. */
static inline bool dmp_timeline_refresh(struct dmp_timeline *timeline)
{
	if (dmp_shared_read(&timeline->page->completed) <= dmp_timeline_completed(timeline) &&
	    dmp_shared_read(&timeline->page->submitted) <= dmp_timeline_submitted(timeline) &&
	    !timeline->nr_fences)
		return false;
	return dmp_timeline_catch_up(timeline);
}

int dmp_timeline_init(struct dmp_timeline *timeline, work_func_t signalled);
void dmp_timeline_fini(struct dmp_timeline *timeline);
void dmp_timeline_start(struct dmp_timeline *timeline, u64 id, bool unordered);
void dmp_timeline_trust_page(struct dmp_timeline *timeline);
void dmp_timeline_stop(struct dmp_timeline *timeline);
bool dmp_timeline_complete(struct dmp_timeline *timeline, u64 point);
bool dmp_timeline_pass_imports(struct dmp_timeline *timeline);
u64 dmp_timeline_stalled_ms(const struct dmp_timeline *timeline);
bool dmp_timeline_is_moving(const struct dmp_timeline *timeline);

/* These need no lock. */
bool dmp_timeline_await_import(struct dmp_timeline *timeline, u64 stamp);
u64 dmp_timeline_peek_submitted(const struct dmp_timeline *timeline);
bool dmp_timeline_reached(const struct dmp_timeline *timeline, u64 id, u64 point);

/**
 * struct dmp_session - the blocks that carry one id
 * @by_id: its place among the sessions
 * @id: the id
 * @users: members, and blocks that are about to be
 * @members: struct dmp_member, oldest first
 * @blocks: how many; the session exists for userspace while there are any
 * @bytes: the bytes that back them
 */
struct dmp_session {
	struct rb_node by_id;
	u64 id;
	unsigned int users;
	struct list_head members;
	u64 blocks;
	u64 bytes;
};

/**
 * struct dmp_member - a block's part in a session; changes under its stream's lock too
 * @session: the session, or NULL
 * @node: its place among the members
 * @handle: the block's handle; 0 until it has joined
 * @bytes: the bytes that back it
 */
struct dmp_member {
	struct dmp_session *session;
	struct list_head node;
	u64 handle;
	u64 bytes;
};

/**
 * struct dmp_sessions - a client's sessions
 * @lock: guards them all; inside a stream's lock
 * @by_id: the sessions
 * @count: how many
 */
struct dmp_sessions {
	struct rt_mutex lock;
	struct rb_root by_id;
	unsigned int count;
};

static inline u64 dmp_member_session(const struct dmp_member *member)
{
	return member->session ? member->session->id : 0;
}

int dmp_session_prepare(struct dmp_sessions *sessions, struct dmp_member *member, u64 id,
			gfp_t gfp);
void dmp_session_update(struct dmp_sessions *sessions, struct dmp_member *member, u64 handle,
			u64 bytes);
void dmp_session_leave(struct dmp_sessions *sessions, struct dmp_member *member);
bool dmp_session_peek(struct dmp_sessions *sessions, u64 least_id,
		      struct devmempool_session_entry *entry, u64 *handle);

struct dmp_label;

/**
 * struct dmp_labels - a client's labels
 * @lock: guards them all; innermost
 * @by_text: the labels
 * @by_bytes: the same, largest first
 */
struct dmp_labels {
	spinlock_t lock;
	struct rb_root by_text;
	struct rb_root by_bytes;
};

/**
 * struct dmp_tally - what a block or a stream adds to a label; changes under its stream's lock too
 * @label: the label, or NULL
 * @blocks: live blocks
 * @bytes: the bytes that they asked for
 */
struct dmp_tally {
	struct dmp_label *label;
	u64 blocks;
	u64 bytes;
};

int dmp_tally_start(struct dmp_labels *labels, struct dmp_tally *tally, const char *text, gfp_t gfp);
void dmp_tally_set(struct dmp_labels *labels, struct dmp_tally *tally, u64 blocks, u64 bytes);
void dmp_tally_end(struct dmp_labels *labels, struct dmp_tally *tally);
u32 dmp_labels_list(struct dmp_labels *labels, u32 skip, struct devmempool_label_entry *entries,
		    u32 room);

/**
 * struct dmp_extent - one of them
 * @span: the span
 * @skip: the bytes of the block that come before it
 */
struct dmp_extent {
	struct dmp_span *span;
	u64 skip;
};

/**
 * struct dmp_extents - all of them
 * @at: the extents
 * @count: how many
 * @room: how many @at has room for
 */
struct dmp_extents {
	struct dmp_extent *at;
	u32 count;
	u32 room;
};

static inline struct dmp_span *dmp_extents_last(const struct dmp_extents *extents)
{
	return extents->count ? extents->at[extents->count - 1].span : NULL;
}

static inline u64 dmp_extents_len(const struct dmp_extents *extents)
{
	const struct dmp_span *last = dmp_extents_last(extents);

	return last ? extents->at[extents->count - 1].skip + last->len : 0;
}

/* Needs room: see dmp_extents_reserve(). */
static inline void dmp_extents_append(struct dmp_extents *extents, struct dmp_span *span)
{
	extents->at[extents->count] = (struct dmp_extent){ span, dmp_extents_len(extents) };
	extents->count++;
}

int dmp_extents_reserve(struct dmp_extents *extents, u32 more);
const struct dmp_extent *dmp_extents_find(const struct dmp_extents *extents, u64 offset);

struct dma_buf;
struct dmp_grantee;

/**
 * struct dmp_import - an imported dma-buf
 * @dmabuf: the dma-buf; NULL once only its device addresses are kept
 * @inode: where reports find its inode number; for one of ours, that of its block's last dma-buf
 * @extents: its runs of device addresses
 * @count: how many
 * @offset: where they start in the dma-buf
 * @len: their bytes
 * @grantee: set if the dma-buf is a pool
 * @is_slice: it lies in a struct dmp_slice, and has neither references nor a mapping of its own
 * @region: the region
 * @user: its entry with the region's device
 * @attachment: its attachment to that device
 * @sgt: its mapping; NULL if it needs none of its own
 * @original: that table as our own exporter made it, since a debugging kernel gives a copy; or NULL
 * @direction: of that mapping
 * @withdrawn: the bytes that the IOMMU no longer maps, although they keep their addresses
 * @finished: its place among its client's finished imports
 */
struct dmp_import {
	struct dma_buf *dmabuf;
	const unsigned long *inode;
	struct devmempool_extent *extents;
	u32 count;
	u64 offset;
	u64 len;
	struct dmp_grantee *grantee;
	bool is_slice;
	struct dmp_region *region;
	struct dmp_dma_user user;
	struct dma_buf_attachment *attachment;
	struct sg_table *sgt;
	struct sg_table *original;
	enum dma_data_direction direction;
	u64 withdrawn;
	struct llist_node finished;
};

/* What to tell the caller of an exporter's result, whose errno need not mean what ours does. */
static inline int dmp_import_errno(int err)
{
	if (err == -ERESTARTSYS || err == -EINTR)
		return -EINTR;
	return err ? -EOPNOTSUPP : 0;
}

/**
 * struct dmp_attachments - the mappings that devices have of a block's dma-bufs
 * @kref: the block has a reference, and so has each dma-buf
 * @lock: guards @mappings; never taken under a stream's lock
 * @mappings: the exporter's own records, of those that need syncs
 */
struct dmp_attachments {
	struct kref kref;
	struct rt_mutex lock;
	struct list_head mappings;
};

void dmp_attachments_put(struct dmp_attachments *attachments);

/*
 * A block belongs to one stream, whose lock guards it, from when it
 * is built until its memory can be reused. What only some blocks need is in a
 * separate extension, so that a plain block costs this struct and one span.
 */

struct dmp_client;
struct dmp_stream;

/**
 * enum dmp_block_state - where a block is in its life
 * @DMP_BLOCK_UNUSED: the struct is free
 * @DMP_BLOCK_BUILDING: one thread is getting its memory; no handle finds it
 * @DMP_BLOCK_LIVE: its handle is valid
 * @DMP_BLOCK_EXPORTED: freed, and waiting for its keepers
 * @DMP_BLOCK_SHARED: freed, and waiting for another stream
 * @DMP_BLOCK_PENDING: freed, and waiting for its own stream
 */
enum dmp_block_state {
	DMP_BLOCK_UNUSED,
	DMP_BLOCK_BUILDING,
	DMP_BLOCK_LIVE,
	DMP_BLOCK_EXPORTED,
	DMP_BLOCK_SHARED,
	DMP_BLOCK_PENDING,
};

/**
 * struct dmp_use - another stream that uses a block
 * @timeline: its timeline
 * @stream: its id
 * @point: what it had submitted when the block was freed
 */
struct dmp_use {
	struct dmp_timeline *timeline;
	u64 stream;
	u64 point;
};

/**
 * struct dmp_block_ext - the rest of a block
 * @label: its label
 * @tally: its part of that label
 * @member: its session
 * @extents: its spans, unless the block itself has the only one
 * @mmap_range: the file offsets that show @extents, or NULL
 * @import: the dma-buf that it is, or NULL
 * @stitch: what shows @extents to the device as one, or NULL
 * @reserve: the bytes of CPU range of an expandable or scattered block
 * @granule: an expandable block or an arena grows by multiples of this
 * @align: the alignment of what it grows by
 * @boundary: as in struct dmp_fit, for when it grows
 * @end: likewise
 * @max_extents: the most extents that it may have
 * @slots: the slots of a windowed block
 * @dmabuf: the inode number of the last dma-buf made from it, or of the one that it imports
 * @attachments: a reference to the mappings of its dma-bufs, or NULL
 * @exports: its keepers
 * @nr_uses: entries of @uses
 * @uses: the other streams that use it; it waits for the last one first
 * @stamp: its own stamp, while it waits for those
 */
struct dmp_block_ext {
	char label[DEVMEMPOOL_LABEL_SIZE];
	struct dmp_tally tally;
	struct dmp_member member;
	struct dmp_extents extents;
	struct dmp_span *mmap_range;
	struct dmp_import *import;
	struct dmp_stitch *stitch;
	u64 reserve;
	u64 granule;
	u64 align;
	u64 boundary;
	u64 end;
	u32 max_extents;
	u32 slots;
	unsigned long dmabuf;
	struct dmp_attachments *attachments;
	u32 exports;
	u32 nr_uses;
	struct dmp_use *uses;
	u64 stamp;
};

/**
 * struct dmp_block - a block
 * @handle: its handle, which has its own slot unless it comes from a lease
 * @stream: its stream, or NULL if it is unused; may be read with no lock
 * @span: its memory, if that is one span that is not in @ext
 * @ext: the rest, or NULL
 * @node: its place in a list, unless it is unused, shared or pending
 * @stamp: the point of its stream that its memory must wait for, so far
 * @requested: the size that was asked for
 * @waiting: while it is shared or pending, its place among such blocks
 * @due: while it is pending, its stamp
 * @earliest: while it is pending, the least stamp in its subtree
 * @next_unused: chains unused structs
 * @references: its reference count
 * @state: enum dmp_block_state
 * @kind: enum devmempool_kind
 * @whole_pages: it was asked to be exportable
 * @padding_clear: the bytes that were not asked for have been zeroed since it got its size
 */
struct dmp_block {
	u64 handle;
	struct dmp_stream *stream;
	struct dmp_span *span;
	struct dmp_block_ext *ext;
	union {
		struct {
			struct list_head node;
			u64 stamp;
			u64 requested;
		};
		struct {
			struct rb_node waiting;
			u64 due;
			u64 earliest;
		};
		struct dmp_block *next_unused;
	};
	u32 references;
	u8 state;
	u8 kind;
	bool whole_pages;
	bool padding_clear;
};

/* Rounds up to a multiple of any @step. Returns false if that overflows. */
static inline bool dmp_round_up(u64 len, u64 step, u64 *rounded)
{
	u64 rest = len & (step - 1);

	if (unlikely(step & (step - 1)))
		div64_u64_rem(len, step, &rest);
	return !check_add_overflow(len, rest ? step - rest : 0, rounded);
}

/* The bytes of a block's own CPU range, in whole granules like its length; or 0. */
static inline u64 dmp_block_ext_reserve(const struct dmp_block_ext *ext)
{
	u64 len = 0;

	if (ext->reserve)
		dmp_round_up(ext->reserve, ext->granule, &len);
	return len;
}

/* How many spans of the region it has; an imported block has none. */
static inline u32 dmp_block_nr_spans(const struct dmp_block *block)
{
	if (likely(block->span))
		return 1;
	return block->ext ? block->ext->extents.count : 0;
}

static inline struct dmp_span *dmp_block_span(const struct dmp_block *block, u32 index)
{
	return block->span ?: block->ext->extents.at[index].span;
}

/* The bytes of those spans. */
static inline u64 dmp_block_len(const struct dmp_block *block)
{
	if (likely(block->span))
		return block->span->len;
	return block->ext ? dmp_extents_len(&block->ext->extents) : 0;
}

/* Whether the device reaches it through a mapping of its own, and not the region's. */
static inline bool dmp_block_is_mapped_apart(const struct dmp_block *block)
{
	return block->ext && (block->ext->import || block->ext->stitch);
}

/* How many runs of addresses the device sees. */
static inline u32 dmp_block_nr_extents(const struct dmp_block *block)
{
	if (dmp_block_is_mapped_apart(block))
		return block->ext->import ? block->ext->import->count : !!block->ext->extents.count;
	return dmp_block_nr_spans(block);
}

/* Whether it stands for a fixed pool; see dmp_stream_whole(). */
static inline bool dmp_block_is_whole(const struct dmp_block *block)
{
	return !block->handle;
}

static inline bool dmp_block_is_exported(const struct dmp_block *block)
{
	return block->ext && block->ext->exports;
}

u64 dmp_block_locate(const struct dmp_block *block, u64 offset, u64 *len);
struct devmempool_extent dmp_block_extent(const struct dmp_block *block,
					  const struct dmp_memory *memory, u32 index);
struct devmempool_extent *dmp_block_copy_spans(const struct dmp_block *block,
					       const struct dmp_memory *memory);
int dmp_block_sync_step(const struct dmp_block *block, struct dmp_memory *memory,
			const struct dmp_span *span, u64 *offset, u64 end,
			enum devmempool_direction direction);
void dmp_block_describe_extents(const struct dmp_block *block, const struct dmp_memory *memory,
				struct devmempool_block *out);

static inline void dmp_span_describe(const struct dmp_span *span, const struct dmp_memory *memory,
				     struct devmempool_block *out)
{
	u64 address = span->start;

	out->length = span->len;
	out->address = address;
	out->offset = dmp_memory_offset(memory, address);
	out->extents = 1;
}

static inline void dmp_block_describe(const struct dmp_block *block,
				      const struct dmp_memory *memory, struct devmempool_block *out)
{
	out->handle = block->handle;
	out->kind = block->kind;
	if (likely(block->span))
		dmp_span_describe(block->span, memory, out);
	else
		dmp_block_describe_extents(block, memory, out);
}

struct dmp_block_ext *dmp_block_get_ext(struct dmp_block *block);
void dmp_block_ext_free(struct dmp_client *client, struct dmp_block_ext *ext);
int dmp_block_spread(struct dmp_block *block, u32 more);
int dmp_block_add_use(struct dmp_block *block, struct dmp_timeline *timeline, u64 stream);
int dmp_block_clear_padding(const struct dmp_block *block, struct dmp_memory *memory);
int dmp_block_prepare(const struct dmp_block *block, struct dmp_memory *memory, bool zero);

/*
 * A client's blocks, and the handles that name them.
 *
 * A handle is a slot, which finds the block with no lock, and a serial number,
 * which no other block has lately had in any client. Blocks come in pages that
 * last as long as the client. Each stream caches some unused ones, and a run of
 * serial numbers, so that allocating takes no lock that streams share.
 *
 * A leased block's slot is that of its node in the client's table. If the module
 * adopts the block, the node's page leads to the struct that it has got.
 */

/* A page fills a 4 KiB allocation; its last slots go unused. */
#define DMP_PAGE_BLOCKS	51
#define DMP_PAGE_SLOTS		64
#define DMP_MAX_HANDLE_PAGES		32768
#define DMP_MAX_BLOCKS		(DMP_MAX_HANDLE_PAGES * DMP_PAGE_BLOCKS)
/* Adopting a leased block may go beyond that, since it has been allocated already. */
#define DMP_MAX_ADOPTED_PAGES	(DEVMEMPOOL_FIRST_LEASED_SLOT / DMP_PAGE_SLOTS)
#define DMP_PAGE_NODES		(PAGE_SIZE / sizeof(struct devmempool_node))
/* The most unused blocks that a stream keeps. */
#define DMP_CACHED_HANDLES	256

/**
 * struct dmp_table_page - a page of a client's table
 * @nodes: the page, which userspace maps
 * @stream: the stream whose leases it serves
 * @number: its place in the table
 * @nr_nodes: how much of it is nodes; 0 unless that stream's present lease has it
 * @adopted: for each node, 1 more than the slot of the live block that it has become; or 0
 */
struct dmp_table_page {
	struct devmempool_node *nodes;
	struct dmp_stream *stream;
	u32 number;
	u32 nr_nodes;
	u32 adopted[DMP_PAGE_NODES];
};

/**
 * struct dmp_handles - a client's blocks
 * @pages: arrays of DMP_PAGE_BLOCKS blocks
 * @table: the pages of its table
 * @lock: guards what follows; inside a stream's lock
 * @nr_pages: how many pages of blocks
 * @unused: unused blocks that no stream has cached
 */
struct dmp_handles {
	struct xarray pages;
	struct xarray table;
	struct rt_mutex lock;
	u32 nr_pages;
	struct dmp_block *unused;
};

/**
 * struct dmp_handle_cache - the unused handles of a stream, under its own lock
 * @unused: unused blocks
 * @nr_unused: how many
 * @serials: how many serial numbers
 * @serial: the last one used
 * @last_run: how many it took last time
 */
struct dmp_handle_cache {
	struct dmp_block *unused;
	unsigned int nr_unused;
	unsigned int serials;
	u64 serial;
	unsigned int last_run;
};

static inline void dmp_unused_push(struct dmp_block **unused, struct dmp_block *block)
{
	block->next_unused = *unused;
	*unused = block;
}

static inline struct dmp_block *dmp_unused_pop(struct dmp_block **unused)
{
	struct dmp_block *block = *unused;

	*unused = block->next_unused;
	return block;
}

static inline struct dmp_table_page *dmp_handles_table_page(struct dmp_handles *handles, u32 slot)
{
	if (slot < DEVMEMPOOL_FIRST_LEASED_SLOT)
		return NULL;
	return xa_load(&handles->table, (slot - DEVMEMPOOL_FIRST_LEASED_SLOT) / DMP_PAGE_NODES);
}

static inline u32 dmp_node_slot(const struct dmp_table_page *page, const struct devmempool_node *node)
{
	return DEVMEMPOOL_FIRST_LEASED_SLOT + page->number * DMP_PAGE_NODES + (node - page->nodes);
}

void dmp_handles_init(struct dmp_handles *handles);
void dmp_handles_fini(struct dmp_handles *handles);
struct dmp_block *dmp_handles_find(struct dmp_handles *handles, u64 handle);
u32 dmp_block_slot(const struct dmp_block *block);
int dmp_handles_grow(struct dmp_handles *handles, u32 most, gfp_t gfp);
struct dmp_table_page *dmp_handles_add_table_page(struct dmp_handles *handles,
						  struct dmp_stream *stream, u32 most);
void dmp_handles_end_adopted(struct dmp_handles *handles, u64 handle);
bool dmp_handle_cache_refill(struct dmp_handle_cache *cache, struct dmp_handles *handles);
int dmp_handle_cache_fill(struct dmp_handle_cache *cache, struct dmp_handles *handles);
void dmp_handle_cache_drain(struct dmp_handle_cache *cache, struct dmp_handles *handles,
			    unsigned int keep);

/* An unused block with a new handle; or an ERR_PTR(). */
static inline struct dmp_block *dmp_handle_cache_take(struct dmp_handle_cache *cache,
						      struct dmp_handles *handles)
{
	int err = cache->nr_unused && cache->serials ? 0 : dmp_handle_cache_fill(cache, handles);
	struct dmp_block *block;

	if (err)
		return ERR_PTR(err);
	block = dmp_unused_pop(&cache->unused);
	cache->nr_unused--;
	cache->serials--;
	block->handle = ++cache->serial << DEVMEMPOOL_HANDLE_SLOT_BITS |
			DEVMEMPOOL_HANDLE_SLOT(block->handle);
	return block;
}

static inline void dmp_handle_cache_put(struct dmp_handle_cache *cache, struct dmp_handles *handles,
					struct dmp_block *block)
{
	if (block->handle & DEVMEMPOOL_LEASED_HANDLE)
		block->handle = dmp_block_slot(block);
	dmp_unused_push(&cache->unused, block);
	if (unlikely(++cache->nr_unused > DMP_CACHED_HANDLES))
		dmp_handle_cache_drain(cache, handles, DMP_CACHED_HANDLES - DMP_PAGE_BLOCKS);
}

#endif /* _DEVMEMPOOL_BLOCK_H */
