// SPDX-License-Identifier: GPL-2.0
/* A stream's whole life: its cache, its lock, its creation and its end. */
#include <linux/delay.h>
#include <linux/log2.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "core/cache.h"

/* The most spans that are drained each time the stream is locked, and the most such times. */
#define DRAIN_SPANS	16
#define DRAIN_STEPS	(DMP_MAX_BLOCKS / DRAIN_SPANS)
/* How often a fixed stream is read before a torn result is taken. */
#define READ_TRIES	100
/* A stream that makes no call for this many jiffies after it is unmuted is polled. */
#define QUIET_FOR	2

static void lock_l1(struct dmp_stream *stream)
{
	lockdep_assert_held(&stream->lock);
	dmp_l1_lock_as(&stream->client->l1, stream->visited);
}

/* Brings the client's and the region's usage up to date with this stream's. */
void dmp_l2_sample(struct dmp_stream *stream)
{
	s64 requested = stream->pool.requested.now + stream->lease.requested.now -
			stream->sampled_requested;
	s64 occupied = dmp_stream_occupied(stream) - stream->sampled_occupied;

	if (!requested && !occupied)
		return;
	stream->sampled_requested += requested;
	stream->sampled_occupied += occupied;
	dmp_usage_add(&stream->client->usage, requested, occupied);
	dmp_usage_add(&stream->region->usage, requested, occupied);
}

static void put_to_l1(struct dmp_stream *stream, struct dmp_span *span)
{
	trace_dmp_recycle(stream->client->who.client, dmp_stream_id(stream), span->start,
			  span->len);
	dmp_l1_put(&stream->client->l1, span);
}

static void recycle_whole(struct dmp_stream *stream, struct dmp_span *idle)
{
	put_to_l1(stream, dmp_pool_recycle(&stream->pool, idle, idle->start, idle->len));
}

/* For a stream that is not fixed, with L1 locked too. Most misses do this, so it must be quick. */
static __always_inline void recycle_all(struct dmp_stream *stream)
{
	struct dmp_pool *pool = &stream->pool;
	struct dmp_span *span, *next;
	struct rb_root spans;

	if (!dmp_pool_idle(pool))
		return;
	pool->held.now -= pool->idle.count.bytes;
	pool->recycles += pool->idle.count.spans;
	spans = dmp_spanset_detach(&pool->idle);
	rbtree_postorder_for_each_entry_safe(span, next, &spans, by_start)
		put_to_l1(stream, span);
}

/* With L1 locked too. The longest spans go first. */
static void recycle_locked(struct dmp_stream *stream, u64 keep)
{
	struct dmp_pool *pool = &stream->pool;
	u64 surplus;

	while ((surplus = round_up(dmp_pool_surplus(pool, keep), pool->settings.unit))) {
		struct dmp_span *idle = dmp_layers_largest(&pool->layers), *part = NULL;

		if (surplus < idle->len && (!stream->visited || pool->idle.spares))
			part = dmp_pool_recycle(pool, idle, dmp_span_end(idle) - surplus, surplus);
		if (part)
			put_to_l1(stream, part);
		else
			recycle_whole(stream, idle);
		if (unlikely(need_resched()) && !stream->visited)
			cond_resched();
	}
}

/* Gives L1 all but @keep idle bytes, and returns how many that was. Never fails. */
u64 dmp_l2_recycle(struct dmp_stream *stream, u64 keep)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	u64 before = dmp_pool_idle(&stream->pool);

	lockdep_assert_held(&stream->lock);
	if (!dmp_pool_surplus(&stream->pool, keep))
		return 0;
	dmp_l2_sample(stream);
	lock_l1(stream);
	recycle_locked(stream, keep);
	dmp_l1_trim_unlock(l1);
	return before - dmp_pool_idle(&stream->pool);
}

/* Gives L1 the idle bytes that keep_idle, the limit or the bound on spans leaves no room for. */
void dmp_l2_trim(struct dmp_stream *stream)
{
	const struct dmp_pool *pool = &stream->pool;

	lockdep_assert_held(&stream->lock);
	if (pool->idle.count.spans > DMP_L2_MAX_SPANS)
		dmp_l2_recycle(stream, 0);
	else
		dmp_l2_recycle(stream, min(pool->settings.keep_idle,
					   dmp_room(pool->settings.limit, pool->occupied.now)));
}

void dmp_l2_free_slow(struct dmp_stream *stream, struct dmp_span *span)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_pool *pool = &stream->pool;
	u64 len = span->len;

	lockdep_assert_held(&stream->lock);
	if (len >= pool->settings.direct_from && !pool->settings.fixed) {
		dmp_pool_disown(pool, len);
		pool->recycles++;
	} else {
		span = dmp_pool_free(pool, span);
		span = dmp_pool_rejects(pool, span, len) ?
		       dmp_pool_recycle(pool, span, span->start, span->len) : NULL;
	}
	if (span) {
		dmp_l2_sample(stream);
		lock_l1(stream);
		put_to_l1(stream, span);
		dmp_l1_trim_unlock(l1);
	}
	dmp_l2_trim(stream);
}

/**
 * dmp_l2_refill() - take the best fit from L1
 * @stream: a stream that is not fixed
 * @fit: the request
 * @reach: how far L1 goes
 * @keep: the stream keeps its cache; otherwise that goes to L1 first
 *
 * Return: as from dmp_l1_take(); the span is occupied.
 */
struct dmp_span *dmp_l2_refill(struct dmp_stream *stream, const struct dmp_fit *fit,
			       enum dmp_reach reach, bool keep)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_span *span = NULL;

	lock_l1(stream);
	if (!keep)
		recycle_all(stream);
	/* Splitting uses nodes up in L1, and merging leaves them over in L2. */
	if (stream->pool.idle.nr_spares > 2 * DMP_CUT_NODES)
		dmp_spanset_move_spares(&l1->pool.idle, &stream->pool.idle, DMP_CUT_NODES);
	if (dmp_pool_may_grow(&stream->pool, fit->len))
		span = dmp_l1_take(l1, fit, reach);
	dmp_l1_trim_unlock(l1);
	if (IS_ERR_OR_NULL(span))
		return span;
	dmp_pool_adopt(&stream->pool, span->len);
	trace_dmp_grow(l1->client, dmp_stream_id(stream), span->start, span->len);
	return span;
}

/* Makes a range idle in L2, from L1 or the region. Errors are as from dmp_l1_take_at(). */
int dmp_l2_borrow(struct dmp_stream *stream, u64 start, u64 len, enum devmempool_bound *met)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_span *span;

	lockdep_assert_held(&stream->lock);
	if (!dmp_pool_may_grow(&stream->pool, len)) {
		*met = DEVMEMPOOL_BOUND_STREAM;
		return stream->pool.settings.fixed ? -EBUSY : -EDQUOT;
	}
	lock_l1(stream);
	span = dmp_l1_take_at(l1, start, len, met);
	dmp_l1_trim_unlock(l1);
	if (IS_ERR(span))
		return PTR_ERR(span);
	trace_dmp_grow(l1->client, dmp_stream_id(stream), start, len);
	dmp_pool_grow(&stream->pool, span);
	return 0;
}

/* Lets a fixed pool, at its end, give its memory back. */
void dmp_l2_unfix(struct dmp_stream *stream)
{
	struct dmp_l1 *l1 = &stream->client->l1;

	lockdep_assert_held(&stream->lock);
	if (!stream->pool.settings.fixed)
		return;
	WRITE_ONCE(stream->pool.settings.fixed, false);
	lock_l1(stream);
	dmp_spanset_remove(&l1->fixed_ranges, &stream->fixed_range);
	dmp_l1_unlock(l1);
	/* No waiter has armed it while it was fixed. */
	dmp_stream_rearm(stream);
}

/*
 * While anyone waits for memory, streams are armed: each free and completion is
 * a system call, and goes on to the index. That doubles what a warm block costs,
 * so a stream whose frees help nobody is muted for a while, and polled instead,
 * as NAPI does with interrupts. The while doubles each time, so a waiter is
 * delayed by no more than it has already waited, and never by more than a second.
 */

void dmp_stream_arm(struct dmp_stream *stream, bool armed)
{
	WRITE_ONCE(stream->armed, armed);
	dmp_timeline_flag(&stream->timeline, DMP_LISTEN_MEMORY, armed);
}

/* Arms a stream if anyone waits, and otherwise disarms it. */
void dmp_stream_rearm(struct dmp_stream *stream)
{
	const struct dmp_waiters *waiters = &stream->region->waiters;

	if (!READ_ONCE(waiters->sleepers)) {
		dmp_stream_arm(stream, false);
		/* Pairs with dmp_arm(): a waiter that has come meanwhile must not lose its flag. */
		smp_mb();
	}
	if (READ_ONCE(waiters->sleepers))
		dmp_stream_arm(stream, true);
}

/* Counts something done for the waiters in vain. Returns whether that has muted the stream. */
static bool strike(struct dmp_stream *stream)
{
	struct dmp_waiters *waiters = &stream->region->waiters;
	unsigned int epoch = READ_ONCE(waiters->epoch);
	unsigned long delay, until;

	if (stream->epoch != epoch) {
		stream->epoch = epoch;
		stream->strikes = 0;
		return false;
	}
	delay = min_t(unsigned long, 2UL << stream->strikes, HZ);
	if (queue_delayed_work(dmp_workqueue, &stream->unmute, delay)) {
		stream->strikes += delay < HZ;
		until = jiffies + delay + QUIET_FOR + 1;
		if (time_after(until, READ_ONCE(waiters->muted_until)) ||
		    time_before(jiffies + 2 * HZ, READ_ONCE(waiters->muted_until)))
			WRITE_ONCE(waiters->muted_until, until);
	}
	return true;
}

/* Says that a block had to be placed in captured memory. */
void dmp_stream_intruded(struct dmp_stream *stream)
{
	lockdep_assert_held(&stream->lock);
	WRITE_ONCE(stream->exempt, strike(stream));
	stream->exempt_seq = READ_ONCE(stream->region->waiters.seq);
}

static void on_unmute(struct work_struct *work)
{
	struct dmp_stream *stream = container_of(work, struct dmp_stream, unmute.work);

	WRITE_ONCE(stream->exempt, false);
	dmp_stream_rearm(stream);
	/* Pairs with userspace's barrier between writing the page and reading its listeners. */
	smp_mb();
	if (!READ_ONCE(stream->armed))
		return;
	if (!dmp_stream_is_fixed(stream)) {
		WRITE_ONCE(stream->unmuted_seq, raw_read_seqcount(&stream->seq));
		queue_delayed_work(dmp_workqueue, &stream->poll, QUIET_FOR);
	} else if (READ_ONCE(stream->timeline.awaited)) {
		/* What it has completed meanwhile may have freed other streams' blocks. */
		dmp_waiters_wake_all(&stream->region->waiters);
	}
}

/* A stream in use has reported by itself what it freed while muted, and must not wait for us. */
static void on_poll(struct work_struct *work)
{
	struct dmp_stream *stream = container_of(work, struct dmp_stream, poll.work);
	unsigned int seq = READ_ONCE(stream->unmuted_seq);

	/* Whoever had it locked when it was armed may have missed that. */
	if ((raw_read_seqcount(&stream->seq) != seq && !(seq & 1)) || dmp_stream_is_fixed(stream))
		return;
	dmp_stream_lock(stream);
	dmp_stream_unlock(stream);
}

/* Gives the index what the stream has idle. Returns whether any of it was captured. */
static bool offer(struct dmp_stream *stream, u64 gain)
{
	const struct dmp_waiters *waiters = &stream->region->waiters;
	unsigned int fed = READ_ONCE(waiters->fed);
	struct dmp_l1 *l1 = &stream->client->l1;
	int err;

	dmp_l2_recycle(stream, 0);
	lock_l1(stream);
	do
		err = dmp_l1_sync_some(l1, gain);
	while (err == -EAGAIN && !stream->visited);
	dmp_l1_unlock(l1);
	if (err)
		dmp_l1_kick(l1);
	return READ_ONCE(waiters->fed) != fed;
}

/* The part of dmp_stream_unlock() for a stream that is armed. */
void dmp_stream_notify(struct dmp_stream *stream)
{
	struct dmp_waiters *waiters = &stream->region->waiters;
	unsigned int epoch = READ_ONCE(waiters->epoch), interest;
	struct dmp_client *client = stream->client;
	bool helped = false;
	u64 gain;

	lockdep_assert_held(&stream->lock);
	if (READ_ONCE(waiters->sleepers))
		dmp_lease_recall(stream);
	gain = stream->gain;
	if (!gain && READ_ONCE(waiters->sleepers))
		return;
	stream->gain = 0;
	interest = dmp_waiters_wake_own(waiters, client->who.client, &client->l1.payer);
	if (!dmp_stream_is_apart(stream) && interest & DMP_OTHERS_WAIT)
		helped = offer(stream, gain);
	else if (gain >= DMP_GAIN_UNKNOWN && interest & DMP_OTHERS_WAIT)
		dmp_waiters_wake_all(waiters);
	else if (!READ_ONCE(stream->timeline.awaited))
		interest &= DMP_OWN_WAIT;
	if (interest && (helped || stream->busy || stream->visited || !strike(stream)))
		return;
	dmp_stream_arm(stream, false);
	/* Pairs with dmp_arm(): a waiter that has come meanwhile must not lose its flag. */
	smp_mb();
	if (READ_ONCE(waiters->epoch) != epoch)
		dmp_stream_arm(stream, true);
}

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
	if (dmp_timeline_init(&stream->timeline, &client->pollers, on_fence_signalled)) {
		kvfree(stream);
		return NULL;
	}
	stream->client = client;
	stream->region = client->l1.region;
	INIT_LIST_HEAD(&stream->in_region);
	RB_CLEAR_NODE(&stream->unsettled);
	INIT_DELAYED_WORK(&stream->unmute, on_unmute);
	INIT_DELAYED_WORK(&stream->poll, on_poll);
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
	memset(stream->label, 0, sizeof(stream->label));
	dmp_pool_fini(&stream->pool);
	dmp_pool_init(&stream->pool, unit);
	dmp_timeline_start(&stream->timeline, id, unordered);
	/* That has cleared the page, and a waiter may have armed the last stream to use it. */
	dmp_stream_rearm(stream);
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

/* Brings its label up to date. The fast path leaves that to whoever looks at the stream next. */
void dmp_stream_tally(struct dmp_stream *stream)
{
	lockdep_assert_held(&stream->lock);
	dmp_tally_set(&stream->client->labels, &stream->tally,
		      stream->nr_blocks - stream->labelled.spans,
		      stream->pool.requested.now + stream->lease.requested.now -
		      stream->labelled.bytes);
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
		stream->gain |= DMP_GAIN_UNKNOWN;
}

/* Takes in all that has been submitted, completed and freed without a call. */
void dmp_stream_refresh(struct dmp_stream *stream)
{
	/* Pairs with userspace's release. First, so that we know every point that an entry names. */
	u32 tail = smp_load_acquire(&stream->timeline.page->tail);

	lockdep_assert_held(&stream->lock);
	if (unlikely(stream->lease.active))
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
	dmp_stream_lock(stream);
	if (dmp_stream_id(stream) == DMP_NO_STREAM) {
		dmp_stream_unlock(stream);
		return false;
	}
	dmp_lease_recall(stream);
	dmp_pending_retire_shared(stream);
	return true;
}

/* With @again, goes on from where the caller's last visit had to stop. */
static void visit(struct dmp_stream *stream, bool visitor, bool again)
{
	bool resumes;

	dmp_stream_lock_stale(stream);
	stream->visited = visitor;
	if (dmp_stream_id(stream) == DMP_NO_STREAM)
		return;
	resumes = stream->pending.overdue;
	if (resumes && !again)
		stream->pending.next_awaited = 0;
	dmp_stream_refresh(stream);
	if (!resumes && !stream->pending.overdue)
		dmp_pending_retire_shared(stream);
	dmp_lease_recall(stream);
}

/* Like dmp_stream_lock_live(), for any client. A visitor may have to leave some blocks overdue. */
void dmp_stream_visit(struct dmp_stream *stream, bool visitor)
{
	visit(stream, visitor, false);
}

/* Unlocks, and notes what the stream has, so that a poll can pass over it without its lock. */
void dmp_stream_leave(struct dmp_stream *stream)
{
	const struct dmp_pending *pending = &stream->pending;
	enum dmp_stream_state state = DMP_STREAM_SETTLED;

	if (READ_ONCE(stream->armed))
		dmp_stream_notify(stream);
	if (unlikely(stream->tally.label))
		dmp_stream_tally(stream);
	if (stream->pool.idle.count.spans || pending->overdue || stream->lease.active)
		state = DMP_STREAM_DIRTY;
	else if (pending->nr_spans || pending->exported_bytes ||
		 (!stream->index && READ_ONCE(stream->client->l1.quarantine)))
		state = DMP_STREAM_PENDING;
	/* Pairs with the poll: whoever sees this sees that L1, which got the cache, is stale. */
	smp_store_release(&stream->state, state);
	stream->visited = false;
	dmp_stream_unlock_silently(stream);
}

/* Moves what is idle or complete to L1, a little at a time. Call with no lock held. */
int dmp_stream_drain(struct dmp_stream *stream, bool visitor)
{
	struct dmp_l1 *l1 = &stream->client->l1;
	struct dmp_pool *pool = &stream->pool;
	unsigned int steps, left;
	int err = 0;

	/* Or its owner could start leases as fast as we end them. */
	atomic_inc(&stream->client->shortages);
	for (steps = 0; steps < DRAIN_STEPS && !err; steps++) {
		bool done;

		visit(stream, visitor, steps);
		if (dmp_pool_surplus(pool, 0)) {
			dmp_l2_sample(stream);
			lock_l1(stream);
			for (left = DRAIN_SPANS; left && pool->idle.count.spans; left--)
				recycle_whole(stream, dmp_spanset_first(&pool->idle));
			dmp_l1_trim_unlock(l1);
		}
		done = !dmp_pool_surplus(pool, 0) && !stream->pending.overdue;
		dmp_stream_leave(stream);
		if (done)
			break;
		err = fatal_signal_pending(current) ? -EINTR : dmp_l1_sync(l1, visitor, 0);
		cond_resched();
	}
	atomic_dec(&stream->client->shortages);
	return err;
}

static bool read_locked(struct dmp_reader *reader)
{
	struct dmp_stream *stream = reader->stream;
	unsigned int steps = DRAIN_STEPS;

	visit(stream, reader->visitor, false);
	if (stream->pending.overdue) {
		/* As in dmp_stream_drain(). */
		atomic_inc(&stream->client->shortages);
		while (stream->pending.overdue && --steps && !fatal_signal_pending(current)) {
			dmp_stream_leave(stream);
			cond_resched();
			visit(stream, reader->visitor, true);
		}
		atomic_dec(&stream->client->shortages);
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

/* The live block that @handle names, with its stream locked; or NULL. */
struct dmp_block *dmp_block_lock(struct dmp_client *client, u64 handle)
{
	struct dmp_block *block = dmp_block_lock_as_is(client, handle);
	struct dmp_stream *stream = block ? block->stream : NULL;

	if (!block || dmp_block_resolve(block, stream, handle))
		return block;
	dmp_stream_unlock(stream);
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
	if (stream->index < DMP_FIRST_STREAMS)
		/* Pairs with dmp_client_peek_stream(). */
		smp_store_release(&client->first_streams[stream->index], stream);
	return stream;
}

int dmp_client_add_stream(struct dmp_client *client, struct devmempool_stream_create *args)
{
	struct dmp_l1 *l1 = &client->l1;
	struct dmp_stream *stream;
	u64 unit;

	dmp_l1_lock(l1);
	stream = list_first_entry_or_null(&client->unused_streams, struct dmp_stream, unused_node);
	if (stream)
		list_del(&stream->unused_node);
	dmp_l1_unlock(l1);
	stream = stream ?: add_stream(client);
	if (IS_ERR(stream))
		return PTR_ERR(stream);

	dmp_l1_lock(l1);
	WRITE_ONCE(client->nr_streams, client->nr_streams + 1);
	unit = l1->pool.settings.unit;
	dmp_l1_unlock(l1);
	args->out_stream = atomic64_inc_return(&last_serial) << DMP_STREAM_INDEX_BITS | stream->index;
	args->out_page_offset = dmp_shared_page_offset(stream->index);
	dmp_stream_start(stream, args->out_stream, unit, args->flags & DEVMEMPOOL_STREAM_UNORDERED);
	return 0;
}

/* Leaves a drained stream with no block and no memory. */
static u64 empty(struct dmp_stream *stream, struct dmp_stream *root)
{
	u64 blocks;

	stream->gain += dmp_pool_idle(&stream->pool);
	dmp_l2_unfix(stream);
	blocks = dmp_stream_free_blocks(stream);
	dmp_stream_lock_root(root);
	dmp_pending_transfer(stream, root);
	dmp_l2_sample(stream);
	dmp_l2_sample(root);
	dmp_stream_unlock(root);
	dmp_l2_recycle(stream, 0);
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
}

int dmp_client_remove_stream(struct dmp_client *client, struct devmempool_stream_destroy *args)
{
	struct dmp_l1 *l1 = &client->l1;
	struct dmp_stream *stream;

	if (args->stream == DEVMEMPOOL_CLIENT_STREAM)
		return -EINVAL;
	stream = dmp_client_lock_settled(client, args->stream);
	if (!stream)
		return -ENOENT;
	if (stream->busy || !dmp_timeline_drained(&stream->timeline)) {
		dmp_stream_unlock(stream);
		return -EBUSY;
	}
	args->out_blocks = empty(stream, client->root);
	dmp_tally_end(&client->labels, &stream->tally);
	dmp_timeline_stop(&stream->timeline);
	xa_clear_mark(&client->streams, stream->index, DMP_STREAM_WATCHED);

	dmp_l1_lock(l1);
	dmp_stream_add_history(stream, &client->past);
	list_add_tail(&stream->unused_node, &client->unused_streams);
	WRITE_ONCE(client->nr_streams, client->nr_streams - 1);
	dmp_l1_unlock(l1);
	dmp_stream_leave(stream);
	return 0;
}

int dmp_stream_recycle(struct dmp_client *client, struct devmempool_recycle *args)
{
	struct dmp_stream *stream;

	args->out_bytes = 0;
	if (args->stream == DEVMEMPOOL_CLIENT_STREAM)
		return dmp_client_recycle(client, false, args->keep, &args->out_bytes);
	stream = dmp_client_lock_settled(client, args->stream);
	if (!stream)
		return -ENOENT;
	args->out_bytes = dmp_l2_recycle(stream, args->keep);
	dmp_stream_unlock(stream);
	return 0;
}
