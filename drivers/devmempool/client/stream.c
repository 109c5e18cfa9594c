// SPDX-License-Identifier: GPL-2.0
/* A stream's whole life: its lock, its creation and its end. */
#include <linux/delay.h>
#include <linux/log2.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "client/drain.h"

/* How often a fixed stream is read before a torn result is taken. */
#define READ_TRIES	100

static void on_fence_signalled(struct work_struct *work)
{
	struct dmp_stream *stream = container_of(work, struct dmp_stream, timeline.signalled);

	dmp_stream_lock(stream);
	if (stream->timeline.detached)
		dmp_l1_kick(&stream->client->l1);
	dmp_stream_unlock(stream);
	dmp_imports_settle(stream->client);
}

static void on_reap(struct work_struct *work)
{
	struct dmp_stream *stream = container_of(work, struct dmp_stream, reap.work);

	if (llist_empty(&stream->ended_keepers))
		return;
	dmp_stream_lock_stale(stream);
	dmp_keepers_reap(stream);
	dmp_stream_leave(stream);
}

/* A stream that has yet to be started, or NULL. */
struct dmp_stream *dmp_stream_new(struct dmp_client *client)
{
	struct dmp_stream *stream = kvzalloc(sizeof(*stream), GFP_KERNEL_ACCOUNT);

	if (!stream)
		return NULL;
	if (dmp_timeline_init(&stream->timeline, on_fence_signalled)) {
		kvfree(stream);
		return NULL;
	}
	stream->client = client;
	stream->region = client->l1.region;
	INIT_LIST_HEAD(&stream->in_region);
	RB_CLEAR_NODE(&stream->in_active);
	INIT_DELAYED_WORK(&stream->reap, on_reap);
	rt_mutex_init(&stream->lock);
	seqcount_init(&stream->seq);
	INIT_LIST_HEAD(&stream->blocks);
	INIT_LIST_HEAD(&stream->pending.exported);
	dmp_spanset_init(&stream->pending.spans, &stream->pending.layers);
	dmp_lease_init(&stream->lease);
	return stream;
}

/* Makes a new or destroyed stream the stream @id. */
void dmp_stream_start(struct dmp_stream *stream, u64 id, u64 unit, bool unordered)
{
	dmp_stream_lock_stale(stream);
	stream->head = 0;
	stream->rejected = 0;
	stream->l2_misses = 0;
	stream->shift = 0;
	stream->partial = false;
	memset(stream->label, 0, sizeof(stream->label));
	dmp_pool_fini(&stream->pool);
	dmp_pool_init(&stream->pool, unit);
	dmp_timeline_start(&stream->timeline, id, unordered);
	/* That has cleared the page, and a waiter may have armed the last stream to use it. */
	dmp_stream_disarm(stream);
	dmp_stream_leave(stream);
}

/* It holds no memory and no block. */
void dmp_stream_delete(struct dmp_stream *stream)
{
	WARN_ON_ONCE(stream->pool.held.now || stream->nr_blocks);
	dmp_tally_end(&stream->client->labels, &stream->tally);
	dmp_lease_fini(&stream->lease);
	dmp_timeline_fini(&stream->timeline);
	dmp_spanset_clear(&stream->pending.spans);
	dmp_pool_fini(&stream->pool);
	kvfree(stream);
}

/* Brings its label up to date. A cached block leaves that to the stream's next reader. */
void dmp_stream_tally(struct dmp_stream *stream)
{
	lockdep_assert_held(&stream->lock);
	dmp_tally_set(&stream->client->labels, &stream->tally,
		      stream->nr_blocks - stream->labelled.spans,
		      stream->pool.requested.now - stream->labelled.bytes);
}

/* Follows the completion of a point. */
void dmp_stream_progress(struct dmp_stream *stream)
{
	lockdep_assert_held(&stream->lock);
	dmp_pending_retire(stream);
	if (unlikely(dmp_timeline_is_flagged(&stream->timeline, DMP_LISTEN_IMPORT)) &&
	    dmp_timeline_pass_imports(&stream->timeline))
		dmp_imports_stir(stream->client);
	/* What this frees on other streams is unknown until someone locks them. */
	if (READ_ONCE(stream->timeline.awaited))
		stream->unblocked = true;
}

/* Takes in all that has been submitted, completed and freed without a call. */
void dmp_stream_refresh(struct dmp_stream *stream)
{
	/* Pairs with userspace's release. First, so that we know every point that an entry names. */
	u32 tail = smp_load_acquire(&stream->timeline.page->tail);

	lockdep_assert_held(&stream->lock);
	if (stream->lease.head)
		dmp_lease_sample(stream);
	if (dmp_timeline_refresh(&stream->timeline))
		dmp_stream_progress(stream);
	if (unlikely(READ_ONCE(stream->timeline.has_signalled)) && !stream->visited)
		dmp_stream_take_fences(stream);
	if (unlikely(stream->pending.overdue || !RB_EMPTY_ROOT(&stream->pending.shared)))
		dmp_pending_catch_up(stream);
	if (unlikely(!llist_empty(&stream->ended_keepers)))
		dmp_keepers_reap(stream);
	if (tail != stream->head)
		dmp_stream_read_ring(stream, tail);
}

/* Completes every point up to @point, which has been submitted. */
void dmp_stream_complete(struct dmp_stream *stream, u64 point)
{
	lockdep_assert_held(&stream->lock);
	if (!dmp_timeline_complete(&stream->timeline, point))
		return;
	/* A later fence may have signalled already, and waited only for one that this overtook. */
	if (stream->timeline.nr_fences)
		dmp_timeline_catch_up(&stream->timeline);
	dmp_stream_progress(stream);
}

/* Locks a stream, and refreshes it unless it has been destroyed. */
void dmp_stream_lock(struct dmp_stream *stream)
{
	dmp_stream_lock_stale(stream);
	if (dmp_stream_id(stream) != DMP_NO_STREAM)
		dmp_stream_refresh(stream);
}

/* Locks a stream and brings it wholly up to date, unless it has been destroyed. */
bool dmp_stream_lock_live(struct dmp_stream *stream)
{
	dmp_stream_visit(stream, false, false);
	if (dmp_stream_id(stream) != DMP_NO_STREAM)
		return true;
	dmp_stream_unlock(stream);
	return false;
}

static void begin_visit(struct dmp_stream *stream, bool visitor, bool again)
{
	bool resumes;

	dmp_stream_locked(stream);
	stream->visited = visitor;
	if (dmp_stream_id(stream) == DMP_NO_STREAM)
		return;
	resumes = stream->pending.overdue;
	if (resumes && !again)
		stream->pending.next_awaited = 0;
	dmp_stream_refresh(stream);
	if (!resumes && !stream->pending.overdue)
		dmp_pending_retire_shared(stream);
}

/**
 * dmp_stream_visit() - lock any client's stream, and bring it up to date
 * @stream: the stream, which may have been destroyed
 * @visitor: it is another client's, so that some of that may have to be left overdue
 * @again: go on from where the caller's last visit had to stop
 */
void dmp_stream_visit(struct dmp_stream *stream, bool visitor, bool again)
{
	rt_mutex_lock(&stream->lock);
	begin_visit(stream, visitor, again);
}

/* The same for another client's stream, unless that would wait. Returns whether it is locked. */
bool dmp_stream_try_visit(struct dmp_stream *stream, bool again)
{
	if (!rt_mutex_trylock(&stream->lock))
		return false;
	begin_visit(stream, true, again);
	return true;
}

/* Unlocks, and notes what the stream has, so that a glance can pass over it without its lock. */
void dmp_stream_leave(struct dmp_stream *stream)
{
	const struct dmp_pending *pending = &stream->pending;
	enum dmp_stream_state state = DMP_STREAM_QUIET;

	if (READ_ONCE(stream->armed))
		dmp_stream_notify(stream);
	if (unlikely(stream->tally.label))
		dmp_stream_tally(stream);
	if (stream->pool.idle.count.spans || pending->overdue ||
	    (stream->lease.head && !stream->lease.drained))
		state = DMP_STREAM_DIRTY;
	/* A driver frees its own blocks with no lock, so they may be freed ones at any time. */
	else if (pending->nr_spans || pending->exported_bytes ||
		 stream->client->role == DEVMEMPOOL_ENTRY_DRIVER ||
		 dmp_peek(stream->counted[DEVMEMPOOL_STATE_LIVE]) ||
		 (!stream->index && READ_ONCE(stream->client->l1.quarantine)))
		state = DMP_STREAM_PENDING;
	WRITE_ONCE(stream->state, state);
	stream->visited = false;
	dmp_stream_unlock_silently(stream);
}

static bool read_locked(struct dmp_reader *reader)
{
	struct dmp_stream *stream = reader->stream;
	unsigned int steps = DMP_DRAIN_STEPS;

	dmp_stream_visit(stream, reader->visitor, false);
	if (stream->pending.overdue) {
		atomic_inc(&stream->drainers);
		while (stream->pending.overdue && --steps && !fatal_signal_pending(current)) {
			dmp_stream_leave(stream);
			cond_resched();
			dmp_stream_visit(stream, reader->visitor, true);
		}
		atomic_dec(&stream->drainers);
	}
	/* If it has been destroyed since a torn try, the statement runs again to see that. */
	reader->locked = dmp_stream_id(stream) != DMP_NO_STREAM || reader->tries;
	if (!reader->locked)
		dmp_stream_leave(stream);
	return reader->locked;
}

/* For dmp_read_stream(). Returns whether to run its statement, once more. */
bool dmp_reader_next(struct dmp_reader *reader)
{
	struct dmp_stream *stream = reader->stream;

	if (reader->locked) {
		dmp_stream_leave(stream);
		return false;
	}
	if (reader->tries && (dmp_reader_valid(reader) || reader->tries == READ_TRIES ||
			      fatal_signal_pending(current)))
		return false;
	if (!reader->visitor || !dmp_stream_is_fixed(stream))
		return read_locked(reader);
	if (reader->tries++)
		usleep_range(20, 100);
	reader->seq = raw_seqcount_begin(&stream->seq);
	return true;
}

/* Locks, without refreshing, the stream that has this block; NULL if the struct is unused. */
struct dmp_stream *dmp_block_lock_stream(struct dmp_block *block)
{
	struct dmp_stream *stream;
	unsigned int tries;

	/* One block moves at most twice: to stream 0, and then out of use. */
	for (tries = 0; tries < 2 && (stream = READ_ONCE(block->stream)); tries++) {
		dmp_stream_lock_stale(stream);
		if (READ_ONCE(block->stream) == stream)
			return stream;
		dmp_stream_unlock(stream);
	}
	return NULL;
}

/* The block in the slot of @handle, in any state, with its stream locked and refreshed; or NULL. */
struct dmp_block *dmp_block_lock_as_is(struct dmp_client *client, u64 handle)
{
	struct dmp_block *block = dmp_handles_find(&client->handles, handle);
	struct dmp_stream *stream = block ? dmp_block_lock_stream(block) : NULL;

	if (!stream)
		return NULL;
	dmp_stream_refresh(stream);
	if (READ_ONCE(block->stream) == stream)
		return block;
	dmp_stream_unlock(stream);
	return NULL;
}

/* The live block that @handle names, with its stream locked; or NULL. A leased one is adopted. */
struct dmp_block *dmp_block_lock(struct dmp_client *client, u64 handle)
{
	struct dmp_block *block;

	if (handle & DEVMEMPOOL_LEASED_HANDLE) {
		struct dmp_leased leased = {};

		if (dmp_lease_lock_block(client, handle, &leased)) {
			block = dmp_lease_adopt(&leased);
			if (!block)
				dmp_stream_unlock(leased.stream);
			return block;
		}
	}
	block = dmp_block_lock_as_is(client, handle);
	if (!block || dmp_block_is_live_on(block, block->stream, handle))
		return block;
	dmp_stream_unlock(block->stream);
	return NULL;
}

static atomic64_t last_serial;

static struct dmp_stream *add_stream(struct dmp_client *client)
{
	struct dmp_stream *stream = dmp_stream_new(client);
	int err;

	if (!stream)
		return ERR_PTR(-ENOMEM);
	err = xa_alloc(&client->streams, &stream->index, stream, XA_LIMIT(1, DMP_MAX_STREAMS),
		       GFP_KERNEL_ACCOUNT);
	if (err) {
		dmp_stream_delete(stream);
		return ERR_PTR(err == -EBUSY ? -EMFILE : err);
	}
	return stream;
}

int dmp_client_add_stream(struct dmp_client *client, struct devmempool_stream_create *args)
{
	struct dmp_stream *stream;
	u64 unit;

	dmp_client_lock(client);
	stream = list_first_entry_or_null(&client->unused_streams, struct dmp_stream, unused_node);
	if (stream)
		list_del(&stream->unused_node);
	dmp_client_unlock(client);
	stream = stream ?: add_stream(client);
	if (IS_ERR(stream))
		return PTR_ERR(stream);

	dmp_client_lock(client);
	WRITE_ONCE(client->nr_streams, client->nr_streams + 1);
	unit = READ_ONCE(client->l1.pool.settings.unit);
	dmp_client_unlock(client);
	args->out_stream = atomic64_inc_return(&last_serial) << DMP_STREAM_INDEX_BITS | stream->index;
	args->out_page_offset = dmp_shared_page_offset(stream->index);
	dmp_stream_start(stream, args->out_stream, unit, args->flags & DEVMEMPOOL_STREAM_UNORDERED);
	return 0;
}

/* Leaves a drained stream with no block and no memory. */
static u64 empty(struct dmp_stream *stream, struct dmp_stream *root)
{
	struct dmp_span *span;
	u64 blocks;

	stream->gained = true;
	dmp_stream_unfix(stream);
	blocks = dmp_stream_free_blocks(stream);
	/* That may have read of a later point from the shared page, which nobody could complete. */
	dmp_stream_complete(stream, dmp_timeline_submitted(&stream->timeline));
	dmp_l2_recycle(stream, 0);
	dmp_stream_lock_root(root);
	dmp_pending_transfer(stream, root);
	/* What L1 had no node for waits in stream 0's cache. */
	while ((span = dmp_spanset_first(&stream->pool.idle)))
		dmp_pool_grow(&root->pool,
			      dmp_pool_recycle(&stream->pool, span, span->start, span->len));
	dmp_l2_sample(stream);
	dmp_l2_sample(root);
	dmp_stream_unlock(root);
	dmp_handle_cache_drain(&stream->handle_cache, &stream->client->handles, 0);
	return blocks;
}

/* Adds to @sum the figures that outlive the stream. */
void dmp_stream_add_history(const struct dmp_stream *stream, struct devmempool_figures *sum)
{
	const struct dmp_pool *pool = &stream->pool;

	sum->allocations += pool->allocations;
	sum->frees += pool->frees;
	sum->failures += pool->failures;
	sum->l2_misses += stream->l2_misses;
	sum->peak_requested = max(sum->peak_requested, pool->requested.peak);
	sum->peak_occupied = max(sum->peak_occupied, pool->occupied.peak);
	dmp_lease_add_history(stream, sum);
}

int dmp_client_remove_stream(struct dmp_client *client, struct devmempool_stream_destroy *args)
{
	struct dmp_stream *stream;

	if (args->stream == DEVMEMPOOL_CLIENT_STREAM)
		return -EINVAL;
	stream = dmp_client_lock_settled(client, args->stream);
	if (!stream)
		return -ENOENT;
	if (stream->busy || !dmp_timeline_drained(&stream->timeline) ||
	    dmp_stream_is_exported(stream)) {
		dmp_stream_unlock(stream);
		return -EBUSY;
	}
	args->out_blocks = empty(stream, client->root);
	dmp_tally_end(&client->labels, &stream->tally);
	dmp_timeline_stop(&stream->timeline);
	WRITE_ONCE(stream->refused, false);
	xa_clear_mark(&client->streams, stream->index, DMP_STREAM_WATCHED);

	dmp_client_lock(client);
	dmp_stream_add_history(stream, &client->past);
	list_add_tail(&stream->unused_node, &client->unused_streams);
	WRITE_ONCE(client->nr_streams, client->nr_streams - 1);
	dmp_client_unlock(client);
	dmp_stream_leave(stream);
	return 0;
}

int dmp_stream_recycle(struct dmp_client *client, struct devmempool_recycle *args)
{
	struct dmp_stream *stream;
	u64 held;
	int err;

	args->out_bytes = 0;
	if (args->stream == DEVMEMPOOL_CLIENT_STREAM)
		return dmp_client_recycle(client, false, args->keep, &args->out_bytes);
	stream = dmp_client_lock_settled(client, args->stream);
	if (!stream)
		return -ENOENT;
	held = stream->pool.held.now;
	err = stream->pool.settings.fixed ? 0 : dmp_lease_drain(stream, 0);
	dmp_l2_recycle(stream, args->keep);
	args->out_bytes = held - stream->pool.held.now;
	dmp_stream_unlock(stream);
	return err;
}
