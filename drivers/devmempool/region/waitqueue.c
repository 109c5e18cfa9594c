// SPDX-License-Identifier: GPL-2.0
/*
 * The queue of those who wait for memory.
 *
 * A waiter captures a range, as compaction does, and later requests go elsewhere
 * while they can. Whoever adds pages to the index looks at the queue, and wakes
 * only a waiter that the index could now serve. Nobody ever waits for a waiter.
 * One that a signal stops has left the queue, and its capture with it.
 */
#include <linux/hrtimer.h>
#include <linux/jiffies.h>
#include <linux/sched/signal.h>

#include "region/region.h"

void dmp_waiters_init(struct dmp_waiters *waiters, struct devmempool_region_page *page)
{
	spin_lock_init(&waiters->lock);
	INIT_LIST_HEAD(&waiters->queue);
	INIT_LIST_HEAD(&waiters->limited);
	waiters->muted_until = jiffies;
	waiters->page = page;
}

static void tell_clients(struct dmp_waiters *waiters)
{
	lockdep_assert_held(&waiters->lock);
	WRITE_ONCE(waiters->page->listeners, !!waiters->watchers);
	/* Pairs with userspace's barrier between writing a stream's page and reading this one. */
	smp_mb();
}

/* Counts in or out someone who must hear of every allocation, free and completion. */
void dmp_waiters_count_watcher(struct dmp_waiters *waiters, int delta)
{
	spin_lock(&waiters->lock);
	WRITE_ONCE(waiters->watchers, waiters->watchers + delta);
	tell_clients(waiters);
	spin_unlock(&waiters->lock);
}

static void wake(struct dmp_waiter *waiter)
{
	if (waiter->sleeps && !waiter->woken) {
		waiter->woken = true;
		wake_up_process(waiter->task);
	}
}

/* For a change that may matter to anyone, such as a new limit. */
void dmp_waiters_wake_all(struct dmp_waiters *waiters)
{
	struct dmp_waiter *waiter;

	spin_lock(&waiters->lock);
	list_for_each_entry(waiter, &waiters->queue, node)
		wake(waiter);
	list_for_each_entry(waiter, &waiters->limited, node)
		wake(waiter);
	spin_unlock(&waiters->lock);
}

static unsigned int wake_if_own(struct dmp_waiter *waiter, u64 client, const struct dmp_payer *payer)
{
	unsigned int interest = dmp_bound_is_shared(waiter->bound) ? DMP_OTHERS_WAIT : 0;

	if (waiter->client != client &&
	    (waiter->bound != DEVMEMPOOL_BOUND_UID || !dmp_payer_is_kin(waiter->payer, payer)))
		return interest;
	wake(waiter);
	return interest | DMP_OWN_WAIT;
}

/* Wakes those who need no index to gain from a client's free. Returns enum dmp_interest bits. */
unsigned int dmp_waiters_wake_own(struct dmp_waiters *waiters, u64 client,
				  const struct dmp_payer *payer)
{
	unsigned int interest = 0;
	struct dmp_waiter *waiter;

	spin_lock(&waiters->lock);
	list_for_each_entry(waiter, &waiters->queue, node)
		interest |= wake_if_own(waiter, client, payer);
	list_for_each_entry(waiter, &waiters->limited, node)
		interest |= wake_if_own(waiter, client, payer);
	spin_unlock(&waiters->lock);
	return interest;
}

/* Only the oldest captures count. With @self NULL, or not in the queue, all are older. */
static void list_captures(const struct dmp_waiters *waiters, const struct dmp_waiter *self,
			  bool busy, struct dmp_avoid *ready, struct dmp_avoid *all)
{
	const struct dmp_waiter *waiter;
	unsigned int count = 0;

	lockdep_assert_held(&waiters->lock);
	if (ready)
		ready->count = 0;
	list_for_each_entry(waiter, &waiters->queue, node) {
		if (waiter == self || count == DMP_MAX_AVOIDED)
			break;
		if (!waiter->capture.end)
			continue;
		all->at[count++] = waiter->capture;
		if (ready && (waiter->ready || (busy && waiter->spread)))
			ready->at[ready->count++] = waiter->capture;
	}
	WRITE_ONCE(all->count, count);
}

/**
 * dmp_waiters_captures() - list the captures that a request is to keep out of
 * @waiters: the queue
 * @self: the request's place in it, or NULL; only earlier captures count
 * @busy: its stream has memory pending
 * @ready: takes those that it may not enter even if nothing else fits
 * @all: takes all of them
 */
void dmp_waiters_captures(struct dmp_waiters *waiters, const struct dmp_waiter *self, bool busy,
			  struct dmp_avoid *ready, struct dmp_avoid *all)
{
	spin_lock(&waiters->lock);
	list_captures(waiters, self, busy, ready, all);
	spin_unlock(&waiters->lock);
}

static void set_capture(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
			struct dmp_range range, bool ready)
{
	if (waiter->capture.start == range.start && waiter->capture.end == range.end &&
	    waiter->ready == ready)
		return;
	waiter->capture = range;
	waiter->ready = ready;
	list_captures(waiters, NULL, false, NULL, &waiters->captured);
	WRITE_ONCE(waiters->seq, waiters->seq + 1);
}

/* Captures idle pages for a waiter, so that they are still there once it gets a CPU. */
static bool hand_off(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		     const struct dmp_spanset *index, u64 gain)
{
	struct dmp_fit fit = waiter->fit;
	struct dmp_avoid ready, all;
	struct dmp_range hole;

	list_captures(waiters, waiter, false, &ready, &all);
	fit.avoid = &all;
	if (!dmp_place_find(index, &fit, &hole)) {
		/* It may yet be refused a place in another's capture, so only a free is cause. */
		fit.avoid = &ready;
		if (!gain || !dmp_place_find(index, &fit, &hole))
			return false;
	}
	hole.start = dmp_place_within(hole.start, hole.end, &fit);
	hole.end = hole.start + fit.len;
	set_capture(waiters, waiter, hole, true);
	return true;
}

/**
 * dmp_waiters_offer() - wake, oldest first, the waiters that the index could now serve
 * @waiters: the queue
 * @index: the region's index, locked
 * @gain: the bytes that have been freed. With 0, pages have only moved: then just a waiter
 *	that is sure of its memory is woken, or two batches that fail could wake each other for ever
 */
void dmp_waiters_offer(struct dmp_waiters *waiters, const struct dmp_spanset *index, u64 gain)
{
	u64 bytes = index->count.bytes, largest;
	unsigned int searches = DMP_MAX_AVOIDED;
	struct dmp_waiter *waiter;
	bool muted;

	if (list_empty(&waiters->queue))
		return;
	largest = dmp_spanset_largest(index);
	muted = time_before_eq(jiffies, READ_ONCE(waiters->muted_until));
	spin_lock(&waiters->lock);
	list_for_each_entry(waiter, &waiters->queue, node) {
		bool served = waiter->ready && waiter->woken;

		/* Pages that a waiter moves itself, it is about to look at. */
		if (!waiter->sleeps || !dmp_bound_is_shared(waiter->bound) ||
		    (!gain && waiter->task == current))
			continue;
		if (!served && searches && waiter->fit.len &&
		    waiter->fit.len <= min(largest, bytes)) {
			searches--;
			served = hand_off(waiters, waiter, index, gain);
		}
		if (served || (gain && bytes >= waiter->min_bytes && largest >= waiter->min_span)) {
			bytes = dmp_room(bytes, waiter->total);
			wake(waiter);
		} else if (gain >= DMP_GAIN_UNKNOWN || (muted && gain > waiter->total / 4)) {
			/* The rest may lie in a cache that the index has not heard of. */
			wake(waiter);
		}
	}
	spin_unlock(&waiters->lock);
}

/* Gives the caller the bound, need and capture of @model, and puts it in the queue if it is not. */
void dmp_waiter_update(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		       const struct dmp_waiter *model)
{
	bool shared = dmp_bound_is_shared(model->bound) || model->capture.end;
	struct list_head *list = shared ? &waiters->queue : &waiters->limited;

	spin_lock(&waiters->lock);
	if (!waiter->task)
		list_add_tail(&waiter->node, list);
	else if (waiter->list != list)
		list_move_tail(&waiter->node, list);
	waiter->task = current;
	waiter->list = list;
	if (model->sleeps && (!waiter->sleeps || waiter->bound != model->bound))
		WRITE_ONCE(waiters->epoch, waiters->epoch + 1);
	if (model->sleeps && !waiter->sleeps) {
		waiter->sleeps = true;
		WRITE_ONCE(waiters->sleepers, waiters->sleepers + 1);
		tell_clients(waiters);
	}
	waiter->bound = model->bound;
	waiter->need = model->need;
	waiter->spread = model->spread;
	/* A hand-off since its last attempt began is newer than what it found. */
	if (!waiter->ready || !waiter->woken)
		set_capture(waiters, waiter, model->capture, model->ready);
	spin_unlock(&waiters->lock);
}

/* Returns 0 if it was woken, now or during its last attempt; else -ETIMEDOUT or -EINTR. */
int dmp_waiter_sleep(struct dmp_waiters *waiters, struct dmp_waiter *waiter, u64 timeout_ns)
{
	ktime_t timeout = ns_to_ktime(timeout_ns);
	bool woken;

	spin_lock(&waiters->lock);
	if (!waiter->woken) {
		set_current_state(TASK_INTERRUPTIBLE);
		spin_unlock(&waiters->lock);
		schedule_hrtimeout(&timeout, HRTIMER_MODE_REL);
		spin_lock(&waiters->lock);
	}
	woken = waiter->woken;
	waiter->woken = false;
	spin_unlock(&waiters->lock);
	if (signal_pending(current))
		return -EINTR;
	return woken ? 0 : -ETIMEDOUT;
}

void dmp_waiter_leave(struct dmp_waiters *waiters, struct dmp_waiter *waiter)
{
	spin_lock(&waiters->lock);
	list_del(&waiter->node);
	set_capture(waiters, waiter, (struct dmp_range){}, false);
	if (waiter->sleeps) {
		WRITE_ONCE(waiters->sleepers, waiters->sleepers - 1);
		tell_clients(waiters);
	}
	waiter->task = NULL;
	spin_unlock(&waiters->lock);
}
