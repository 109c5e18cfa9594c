// SPDX-License-Identifier: GPL-2.0
/*
 * Keeping the region's index true, with no cost to a client that has room.
 *
 * Idle memory lies in four places: a stream's ring, its cache, its client's L1,
 * and the clean pool. A stream tells nobody of its own. An L1 logs the ranges
 * that change, and joins the region's list of stale ones. Whoever runs short
 * drains the streams that have anything, and syncs the stale L1s. Each free is
 * drained and synced once, so the index is exact at a cost that does not grow
 * with the holes. Finding those streams takes a glance at each, since a free on
 * a shared page cannot tell the module.
 */
#include <linux/sched/signal.h>

#include "core/index.h"

/* An L1 with more spans than this syncs whenever its log fills, so that no sync is long. */
#define SMALL_L1	512
/* The most runs that are synced, and streams glanced at, each time the region is locked. */
#define SYNC_RUNS	64
#define POLL_STREAMS	1024
/* A client that changes its L1 as fast as another syncs it cannot keep that one for ever. */
#define MAX_SYNCS	(4 * DMP_MAX_BLOCKS / SYNC_RUNS)

static noinline void follow_change(struct dmp_l1 *l1, bool sync)
{
	struct dmp_region *region = l1->region;

	if (list_empty(&l1->stale)) {
		dmp_region_lock(region);
		list_add_tail(&l1->stale, &region->stale);
		region->nr_stale++;
		dmp_region_unlock(region);
	}
	while (sync && dmp_l1_sync_some(l1, 0) == -EAGAIN && !l1->visited)
		cond_resched();
}

/* Logs a change to the pages of [start, end). With an empty range, only its figures have changed. */
void dmp_l1_note_change(struct dmp_l1 *l1, u64 start, u64 end)
{
	struct dmp_range change = { round_down(start, PAGE_SIZE), round_up(end, PAGE_SIZE) };
	struct dmp_range *last = &l1->changes[DMP_L1_CHANGES - 1];
	bool sync;

	lockdep_assert_held(&l1->lock);
	if (start < end && l1->nr_changes < DMP_L1_CHANGES) {
		l1->changes[l1->nr_changes++] = change;
	} else if (start < end) {
		last->start = min(last->start, change.start);
		last->end = max(last->end, change.end);
	}
	sync = l1->pool.idle.count.spans + l1->owned.count.spans > SMALL_L1 &&
	       l1->nr_changes == DMP_L1_CHANGES;
	if (unlikely(sync || list_empty(&l1->stale)))
		follow_change(l1, sync);
}

/* Brings the region's and the account's sums up to date with this L1. Needs both locks. */
void dmp_l1_sync_states(struct dmp_l1 *l1)
{
	u64 reclaimable = (dmp_l1_gives(l1) ? l1->idle_pages : 0) + dmp_l1_scrubbing(l1);
	struct dmp_region *region = l1->region;
	u64 bytes[DMP_STATES] = {};
	unsigned int i;

	lockdep_assert_held(&region->lock);
	dmp_l1_add_states(l1, bytes);
	for (i = 0; i < DMP_STATES; i++) {
		region->bytes[i] += bytes[i] - l1->synced[i];
		l1->synced[i] = bytes[i];
	}
	dmp_payer_set_reclaimable(&l1->payer, reclaimable);
}

/* Narrows @run, which the client owns, to its first pages that are all idle or all not. */
static bool narrow_owned(const struct dmp_l1 *l1, struct dmp_range *run)
{
	const struct dmp_span *idle = dmp_spanset_from(&l1->pool.idle, run->start);
	u64 start, end;

	if (!idle || !dmp_l1_gives(l1))
		return false;
	start = max(round_up(idle->start, PAGE_SIZE), run->start);
	end = round_down(dmp_span_end(idle), PAGE_SIZE);
	if (start >= end) {
		run->end = min(run->end, round_up(dmp_span_end(idle), PAGE_SIZE));
		return false;
	}
	run->end = min(run->end, start > run->start ? start : end);
	return start == run->start;
}

static const struct dmp_span *lower(const struct dmp_span *a, const struct dmp_span *b)
{
	return !a || (b && b->start < a->start) ? b : a;
}

/* Finds the first run of the client's pages in @run. Returns whether it belongs in the index. */
static bool next_run(const struct dmp_l1 *l1, struct dmp_range *run)
{
	const struct dmp_span *owned = dmp_spanset_from(&l1->owned, run->start);
	const struct dmp_span *pinned = dmp_spanset_from(&l1->pinned, run->start);
	const struct dmp_span *first = lower(owned, pinned);

	first = lower(first, dmp_spanset_from(&l1->revoked, run->start));
	if (l1->scrubbing && dmp_span_end(l1->scrubbing) > run->start)
		first = lower(first, l1->scrubbing);
	if (!first || first->start >= run->end) {
		run->start = run->end;
		return false;
	}
	run->start = max(run->start, first->start);
	run->end = min(run->end, dmp_span_end(first));
	return first == owned ? narrow_owned(l1, run) : first != pinned;
}

/**
 * dmp_l1_sync_some() - bring the index up to date with some of the log
 * @l1: the L1, locked
 * @gain: as for dmp_waiters_offer()
 *
 * Return: 0 if the log is empty now, -EAGAIN if there is more, or -ENOMEM.
 */
int dmp_l1_sync_some(struct dmp_l1 *l1, u64 gain)
{
	struct dmp_region *region = l1->region;
	unsigned int left = SYNC_RUNS;
	bool grew = false;

	lockdep_assert_held(&l1->lock);
	/* Whatever it had is clean now, and went into the index then. */
	if (!l1->charged.now)
		l1->nr_changes = 0;
	if (l1->nr_changes && dmp_l1_stock(l1))
		return -ENOMEM;
	dmp_region_lock(region);
	while (l1->nr_changes && l1->spares.spares && left--) {
		struct dmp_range *change = &l1->changes[l1->nr_changes - 1], run = *change;
		bool idle = next_run(l1, &run);

		if (run.start < run.end)
			grew |= dmp_region_index(region, run.start, run.end, idle, &l1->spares);
		change->start = run.end;
		l1->nr_changes -= change->start == change->end;
	}
	dmp_l1_sync_states(l1);
	if (!l1->nr_changes && !list_empty(&l1->stale)) {
		list_del_init(&l1->stale);
		region->nr_stale--;
	}
	if (grew || gain)
		dmp_waiters_offer(&region->waiters, &region->index, gain);
	dmp_region_unlock(region);
	return l1->nr_changes ? -EAGAIN : 0;
}

/* Syncs all of the log. Call with no lock held. Returns 0, -ENOMEM or -EINTR. */
int dmp_l1_sync(struct dmp_l1 *l1, bool visitor, u64 gain)
{
	unsigned int left = MAX_SYNCS;
	int err = -EAGAIN;

	while (err == -EAGAIN && left--) {
		dmp_l1_lock_as(l1, visitor);
		err = gain || !list_empty(&l1->stale) ? dmp_l1_sync_some(l1, gain) : 0;
		dmp_l1_unlock(l1);
		if (err == -ENOMEM && visitor)
			err = dmp_l1_restock(l1) ?: -EAGAIN;
		if (err == -EAGAIN && visitor && fatal_signal_pending(current))
			err = -EINTR;
		cond_resched();
	}
	return err == -EAGAIN ? 0 : err;
}

/* Puts a stream where polls and waiters find it. It needs no lock, and stays until it is freed. */
void dmp_stream_enlist(struct dmp_stream *stream)
{
	struct dmp_region *region = stream->region;

	if (likely(!list_empty(&stream->in_region)))
		return;
	dmp_region_lock(region);
	if (list_empty(&stream->in_region))
		list_add(&stream->in_region, &region->streams);
	if (READ_ONCE(region->waiters.sleepers))
		dmp_stream_arm(stream, true);
	dmp_region_unlock(region);
}

static void remove_unsettled(struct dmp_stream *stream)
{
	lockdep_assert_held(&stream->region->lock);
	if (!RB_EMPTY_NODE(&stream->unsettled))
		rb_erase(&stream->unsettled, &stream->region->unsettled);
	RB_CLEAR_NODE(&stream->unsettled);
}

/* Its client has no reference left, so no walk rests on it. */
void dmp_stream_delist(struct dmp_stream *stream)
{
	dmp_region_lock(stream->region);
	list_del_init(&stream->in_region);
	remove_unsettled(stream);
	dmp_region_unlock(stream->region);
	dmp_stream_arm(stream, false);
}

static bool has_unread_frees(const struct dmp_stream *stream)
{
	return READ_ONCE(stream->timeline.page->tail) != dmp_peek(stream->head);
}

/* What a glance shows of most streams. Every instruction here is paid once for each of them. */
static __always_inline bool is_settled(const struct dmp_stream *stream)
{
	/* Pairs with dmp_stream_read_ring(): a ring that was read meanwhile shows in the state. */
	bool read = READ_ONCE(stream->timeline.page->tail) == smp_load_acquire(&stream->head);

	return likely(read && READ_ONCE(stream->state) == DMP_STREAM_SETTLED);
}

/* Whether locking the stream could find idle memory that L1 does not have. Needs no lock. */
bool dmp_stream_needs_drain(const struct dmp_stream *stream)
{
	const struct dmp_timeline *timeline = &stream->timeline;
	const struct dmp_pending *pending = &stream->pending;

	if (dmp_stream_is_fixed(stream) || is_settled(stream))
		return false;
	if (READ_ONCE(stream->state) == DMP_STREAM_DIRTY || dmp_peek(pending->shared_bytes) ||
	    !llist_empty(&stream->ended_keepers))
		return true;
	if (READ_ONCE(timeline->detached))
		return dmp_peek(timeline->nr_fences);
	return has_unread_frees(stream) || dmp_peek(timeline->nr_fences) ||
	       dmp_shared_read(&timeline->page->completed) > dmp_timeline_completed(timeline);
}

static bool by_address(struct rb_node *a, const struct rb_node *b)
{
	return a < b;
}

static int after_address(const void *prev, const struct rb_node *node)
{
	return prev >= (const void *)node;
}

static void add_unsettled(struct dmp_stream *stream)
{
	if (RB_EMPTY_NODE(&stream->unsettled) && !is_settled(stream))
		rb_add(&stream->unsettled, &stream->region->unsettled, by_address);
}

/**
 * dmp_next_unsettled() - step through the streams that the last poll found with more than blocks
 * @region: the region, locked; it may have been unlocked since the last step
 * @prev: the last stream, which need not exist any more; or NULL
 *
 * Return: the next one, or NULL.
 */
struct dmp_stream *dmp_next_unsettled(struct dmp_region *region, const struct dmp_stream *prev)
{
	struct rb_node *node = rb_find_first(prev ? &prev->unsettled : NULL, &region->unsettled,
					     after_address);

	lockdep_assert_held(&region->lock);
	while (node) {
		struct dmp_stream *stream = rb_entry(node, struct dmp_stream, unsettled);

		if (!is_settled(stream))
			return stream;
		node = rb_next(node);
		remove_unsettled(stream);
	}
	return NULL;
}

/*
 * Calls @glance on each stream, with the region locked; and if that says so, @visit with
 * it unlocked. A reference to a client keeps its streams in the list meanwhile.
 */
static __always_inline int walk_streams(struct dmp_region *region, const struct dmp_stream *self,
					bool (*glance)(struct dmp_stream *stream,
						       const struct dmp_stream *self),
					int (*visit)(struct dmp_stream *stream,
						     const struct dmp_stream *self))
{
	unsigned int left = POLL_STREAMS;
	struct dmp_stream *stream;
	int err = 0;

	dmp_region_lock(region);
	list_for_each_entry(stream, &region->streams, in_region) {
		bool wanted = glance(stream, self);

		if (likely(!wanted && --left))
			continue;
		left = POLL_STREAMS;
		if (!kref_get_unless_zero(&stream->client->kref))
			continue;
		dmp_region_unlock(region);
		err = wanted ? visit(stream, self) : 0;
		cond_resched();
		dmp_region_lock(region);
		if (wanted)
			add_unsettled(stream);
		dmp_client_put(stream->client);
		if (err)
			break;
	}
	dmp_region_unlock(region);
	return err;
}

static __always_inline bool glance_to_note(struct dmp_stream *stream, const struct dmp_stream *self)
{
	if (!is_settled(stream))
		add_unsettled(stream);
	return false;
}

static __always_inline bool glance_to_drain(struct dmp_stream *stream,
					    const struct dmp_stream *self)
{
	if (is_settled(stream))
		return false;
	if (!dmp_stream_is_apart(stream) && dmp_stream_needs_drain(stream))
		return true;
	add_unsettled(stream);
	return false;
}

static bool glance_at_kin(struct dmp_stream *stream, const struct dmp_stream *self)
{
	return dmp_stream_is_kin(self, stream) && !dmp_stream_is_fixed(stream) &&
	       (glance_to_drain(stream, self) || !list_empty(&stream->client->l1.stale));
}

static int drain_stream(struct dmp_stream *stream, const struct dmp_stream *self)
{
	return dmp_stream_drain(stream, !self || stream->client != self->client);
}

static int drain_and_sync(struct dmp_stream *stream, const struct dmp_stream *self)
{
	return drain_stream(stream, self) ?:
	       dmp_l1_sync(&stream->client->l1, stream->client != self->client, 0);
}

/* Brings the index up to date with every L1, and leaves the streams their caches. */
int dmp_sync_stale(struct dmp_region *region, const struct dmp_client *self)
{
	unsigned int left;
	int err = 0;

	dmp_region_lock(region);
	for (left = region->nr_stale; left && !err && region->nr_stale; left--) {
		/* It leaves the list only once it is synced, or another drain could miss it. */
		struct dmp_client *client = list_first_entry(&region->stale, struct dmp_client,
							     l1.stale);

		/* A client leaves the region only when it is not stale. */
		kref_get(&client->kref);
		dmp_region_unlock(region);
		err = dmp_l1_sync(&client->l1, client != self, 0);
		dmp_region_lock(region);
		if (list_is_first(&client->l1.stale, &region->stale))
			list_move_tail(&client->l1.stale, &region->stale);
		dmp_client_put(client);
	}
	dmp_region_unlock(region);
	return err;
}

static int drain_everyone(struct dmp_region *region, const struct dmp_stream *self)
{
	return walk_streams(region, self, glance_to_drain, drain_stream) ?:
	       dmp_sync_stale(region, self ? self->client : NULL);
}

/**
 * dmp_drain() - bring to the index all that is idle or complete within a scope
 * @self: the stream that asks
 * @scope: the scope
 *
 * Nothing is revoked, so a client that loses its caches gets their pages back at no cost.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_drain(struct dmp_stream *self, enum devmempool_bound scope)
{
	struct dmp_region *region = self->region;

	switch (scope) {
	case DEVMEMPOOL_BOUND_STREAM:
		return dmp_stream_drain(self, false);
	case DEVMEMPOOL_BOUND_CLIENT:
		return dmp_client_drain(self->client, false);
	case DEVMEMPOOL_BOUND_UID:
		return walk_streams(region, self, glance_at_kin, drain_and_sync);
	default:
		return drain_everyone(region, self);
	}
}

/* Likewise for everyone, where no stream asks. */
int dmp_drain_all(struct dmp_region *region)
{
	return drain_everyone(region, NULL);
}

/* Finds the unsettled streams, as a drain of everyone would, but locks and changes none. */
void dmp_poll(struct dmp_region *region)
{
	walk_streams(region, NULL, glance_to_note, drain_stream);
}

/* A fixed stream matters to others only if their blocks wait for its points. */
static bool arm_any(struct dmp_stream *stream, const struct dmp_stream *self)
{
	if (!dmp_stream_is_apart(stream) || READ_ONCE(stream->timeline.awaited))
		dmp_stream_arm(stream, true);
	return false;
}

static bool arm_kin(struct dmp_stream *stream, const struct dmp_stream *self)
{
	return dmp_stream_is_kin(self, stream) && arm_any(stream, self);
}

/* Has the streams of a scope report their frees to the caller, who has joined the waiters. */
void dmp_arm(struct dmp_stream *self, enum devmempool_bound scope)
{
	struct dmp_stream *stream;
	unsigned long index;

	if (dmp_bound_is_shared(scope)) {
		walk_streams(self->region, self, arm_any, drain_stream);
	} else if (scope == DEVMEMPOOL_BOUND_UID) {
		walk_streams(self->region, self, arm_kin, drain_stream);
	} else {
		xa_for_each(&self->client->streams, index, stream)
			if (stream == self || READ_ONCE(stream->timeline.awaited) ||
			    (scope == DEVMEMPOOL_BOUND_CLIENT && !dmp_stream_is_fixed(stream)))
				dmp_stream_arm(stream, true);
	}
	/* Pairs with the barriers in userspace and in dmp_stream_locked(). A drain follows. */
	smp_mb();
}

static bool disarm(struct dmp_stream *stream, const struct dmp_stream *self)
{
	if (READ_ONCE(stream->armed))
		dmp_stream_rearm(stream);
	return false;
}

/* Undoes dmp_arm(), if the caller was the last waiter. */
void dmp_disarm(struct dmp_region *region)
{
	if (!READ_ONCE(region->waiters.sleepers))
		walk_streams(region, NULL, disarm, drain_stream);
}
