// SPDX-License-Identifier: GPL-2.0
/* The queue of those who wait for memory, and whom each piece of news wakes. */
#include <linux/hrtimer.h>
#include <linux/poll.h>
#include <linux/sched/signal.h>

#include "region/region.h"

/* The most waiters that the index is searched for, each time that it gains pages. */
#define SEARCHES	8

/**
 * struct news - what has happened
 * @pokes: a stream has been disarmed, and that is all
 * @payer: whose memory has become idle; NULL for a change that may matter to anyone
 * @region: the region, locked, if that memory has reached L1; otherwise NULL
 * @gain: how much it was
 * @bytes: the bytes of the index that older waiters do not need
 * @searches: how many more searches of the index are allowed
 */
struct news {
	bool pokes;
	const struct dmp_payer *payer;
	struct dmp_region *region;
	u64 gain;
	u64 bytes;
	unsigned int searches;
};

/* Counts in or out someone who must hear of every allocation, free and completion. */
void dmp_waiters_count_watcher(struct dmp_waiters *waiters, int delta)
{
	unsigned long flags;

	spin_lock_irqsave(&waiters->queue.lock, flags);
	WRITE_ONCE(waiters->watchers, waiters->watchers + delta);
	WRITE_ONCE(waiters->page->listeners, !!waiters->watchers);
	spin_unlock_irqrestore(&waiters->queue.lock, flags);
	/* Pairs with userspace's barrier between writing a stream's page and reading this one. */
	smp_mb();
}

/* Captures idle pages for a waiter if it may. Returns whether the index has any that would do. */
static bool hand_off(struct dmp_waiter *waiter, struct news *news)
{
	struct dmp_region *region = news->region;
	struct dmp_capture *capture = &region->waiters.capture;
	struct dmp_fit fit = waiter->need.fit;
	struct dmp_range hole;
	bool its_own;

	if (capture->waiter == waiter && capture->grade == DMP_CAPTURED_READY) {
		if (dmp_spanset_covering(&region->map.index, capture->range.start, capture->range.end))
			return true;
		/* A request that had looked before the hand-off has taken part of the range. */
		capture->grade = DMP_CAPTURED_LIVE;
	}
	if (!fit.len || fit.len > news->bytes || !news->searches)
		return false;
	news->searches--;
	/* A younger waiter has the capture only until this one next runs. */
	its_own = capture->waiter == waiter || (capture->waiter && capture->waiter->turn > waiter->turn &&
						capture->grade != DMP_CAPTURED_READY);
	if (!its_own)
		fit.avoid = capture->range;
	if (!dmp_place_find(&region->map.index, &fit, DMP_NO_MIDDLE, &hole))
		return false;
	if (its_own || capture->grade == DMP_CAPTURED_LIVE) {
		hole.start = dmp_place_within(hole, &fit);
		hole.end = hole.start + fit.len;
		*capture = (struct dmp_capture){ hole, waiter, DMP_CAPTURED_READY };
	}
	return true;
}

static bool is_worth_a_try(struct dmp_waiter *waiter, struct news *news)
{
	const struct dmp_need *need = &waiter->need;
	struct dmp_region *region = news->region;
	bool is_own = !news->payer || news->payer == waiter->payer;

	if (!region)
		return is_own;
	if (need->scope != &region->accounts.root)
		return news->payer && dmp_payer_is_in(news->payer, need->scope);
	if (dmp_payer_quota(&region->accounts, waiter->payer, DMP_IN_USE).room <
	    (s64)need->min_bytes)
		return is_own;
	if (hand_off(waiter, news) || (news->bytes >= need->min_bytes &&
				       dmp_spanset_largest(&region->map.index) >= need->min_span)) {
		news->bytes = dmp_room(news->bytes, need->total);
		return true;
	}
	/* The rest may lie in the cache of a stream that has been disarmed. */
	return is_own || (waiter->poked && news->gain > need->total / 4);
}

static int hear(struct wait_queue_entry *entry, unsigned int mode, int flags, void *key)
{
	struct dmp_waiter *waiter = container_of(entry, struct dmp_waiter, entry);
	struct news *news = key;
	bool *flag = news->pokes ? &waiter->poked : &waiter->woken;
	bool knows = !news->pokes && entry->private == current && READ_ONCE(waiter->attempting);

	if ((news->pokes || is_worth_a_try(waiter, news)) && !knows && !READ_ONCE(*flag)) {
		WRITE_ONCE(*flag, true);
		default_wake_function(entry, mode, flags, NULL);
	}
	return 0;
}

static void tell(struct dmp_waiters *waiters, struct news *news)
{
	if (wq_has_sleeper(&waiters->queue))
		__wake_up(&waiters->queue, TASK_INTERRUPTIBLE, 0, news);
}

/* Wakes one client's waiters; or with @payer NULL, all. */
void dmp_waiters_wake(struct dmp_waiters *waiters, const struct dmp_payer *payer)
{
	tell(waiters, &(struct news){ .payer = payer });
}

/* Says that a stream no longer reports its frees. */
void dmp_waiters_poke(struct dmp_waiters *waiters)
{
	tell(waiters, &(struct news){ .pokes = true });
}

/* Wakes those whom @gain bytes could serve, which have just come from @payer or from the host. */
void dmp_waiters_offer(struct dmp_region *region, const struct dmp_payer *payer, u64 gain)
{
	lockdep_assert_held(&region->lock);
	tell(&region->waiters, &(struct news){
		.payer = payer,
		.region = region,
		.gain = gain,
		.bytes = region->map.index.count.bytes,
		.searches = SEARCHES,
	});
}

/* Whether the caller waits, and @range has been handed to another waiter since its attempt began. */
bool dmp_waiters_come_first(struct dmp_waiters *waiters, struct dmp_range range)
{
	const struct dmp_capture *capture = &waiters->capture;
	const struct dmp_waiter *waiter;
	bool first = false;

	if (likely(dmp_peek(capture->grade) != DMP_CAPTURED_READY))
		return false;
	spin_lock_irq(&waiters->queue.lock);
	if (capture->grade == DMP_CAPTURED_READY && dmp_range_len(dmp_range_clip(range, capture->range)))
		list_for_each_entry(waiter, &waiters->queue.head, entry.entry)
			first |= waiter->entry.private == current && waiter != capture->waiter;
	spin_unlock_irq(&waiters->queue.lock);
	return first;
}

/* The bytes that waiters lack, and that @payer's frees could give them. Call with no lock held. */
u64 dmp_waiters_pressure(struct dmp_region *region, const struct dmp_payer *payer, bool fixed)
{
	struct dmp_waiters *waiters = &region->waiters;
	const struct dmp_waiter *waiter;
	u64 bytes = 0;

	if (!READ_ONCE(waiters->sleepers))
		return 0;
	dmp_region_lock(region);
	spin_lock_irq(&waiters->queue.lock);
	list_for_each_entry(waiter, &waiters->queue.head, entry.entry) {
		/* Before Linux 6.7, a long wake-up leaves a bare entry to keep its place. */
		if (waiter->entry.func != hear)
			continue;
		/* What a fixed client frees stays its own. */
		if (fixed ? waiter->need.scope == &payer->own :
			    dmp_payer_is_in(payer, waiter->need.scope))
			bytes += waiter->need.lacking;
	}
	spin_unlock_irq(&waiters->queue.lock);
	dmp_region_unlock(region);
	return bytes;
}

static bool may_capture(const struct dmp_capture *old, const struct dmp_waiter *waiter)
{
	/* A hand-off since its last attempt began is newer than what it found. */
	if (old->grade == DMP_CAPTURED_READY)
		return old->waiter == waiter && !waiter->woken;
	return !old->waiter || old->waiter->turn >= waiter->turn;
}

/**
 * dmp_waiter_update() - say what the caller waits for, and put it in the queue if it is not
 * @waiters: the queue
 * @waiter: the caller, zeroed at first but for its payer
 * @need: what it needs
 * @capture: what it would capture, which may be nothing
 * @yields: its capture has got nowhere, so every other waiter's turn comes before its next
 */
void dmp_waiter_update(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		       const struct dmp_need *need, const struct dmp_capture *capture, bool yields)
{
	bool presses = need->lacking && (!waiter->need.lacking || need->scope != waiter->need.scope);

	spin_lock_irq(&waiters->queue.lock);
	if (!waiter->turn) {
		init_waitqueue_func_entry(&waiter->entry, hear);
		waiter->entry.private = current;
		__add_wait_queue_entry_tail(&waiters->queue, &waiter->entry);
		WRITE_ONCE(waiters->sleepers, waiters->sleepers + 1);
	}
	if (!waiter->turn || yields)
		waiter->turn = ++waiters->turns;
	waiter->need = *need;
	if (may_capture(&waiters->capture, waiter) &&
	    (capture->waiter || waiters->capture.waiter == waiter))
		waiters->capture = *capture;
	spin_unlock_irq(&waiters->queue.lock);
	if (presses)
		wake_up_interruptible_poll(&waiters->pressed, EPOLLPRI);
}

/**
 * dmp_waiter_sleep() - sleep until the caller is woken, or until a time
 * @waiter: the caller
 * @quiet_ns: that time, on the kernel's monotonic clock
 * @poked_ns: or this one, which is no later, once it has been poked
 *
 * Return: 0 if it was woken, now or during its last attempt; else -ETIMEDOUT or -EINTR.
 */
int dmp_waiter_sleep(struct dmp_waiter *waiter, u64 quiet_ns, u64 poked_ns)
{
	int err = -ETIMEDOUT;
	ktime_t until;

	do {
		set_current_state(TASK_INTERRUPTIBLE);
		until = ns_to_ktime(READ_ONCE(waiter->poked) ? poked_ns : quiet_ns);
		if (signal_pending(current))
			err = -EINTR;
		else if (READ_ONCE(waiter->woken))
			err = 0;
	} while (err == -ETIMEDOUT && ktime_before(ktime_get(), until) &&
		 schedule_hrtimeout(&until, HRTIMER_MODE_ABS));
	__set_current_state(TASK_RUNNING);
	/* The attempt that follows must see whatever a wake-up that this forgets was for. */
	smp_store_mb(waiter->woken, false);
	return err;
}

/* Those who stay are poked, so that one of them takes the capture over. */
void dmp_waiter_leave(struct dmp_waiters *waiters, struct dmp_waiter *waiter)
{
	spin_lock_irq(&waiters->queue.lock);
	__remove_wait_queue(&waiters->queue, &waiter->entry);
	WRITE_ONCE(waiters->sleepers, waiters->sleepers - 1);
	if (waiters->capture.waiter == waiter)
		waiters->capture = (struct dmp_capture){};
	waiter->turn = 0;
	spin_unlock_irq(&waiters->queue.lock);
	dmp_waiters_poke(waiters);
}
