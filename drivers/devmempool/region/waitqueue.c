// SPDX-License-Identifier: GPL-2.0
/* Sleeping for memory, and taking turns. */
#include <linux/hrtimer.h>
#include <linux/overflow.h>
#include <linux/sched/signal.h>

#include "region/region.h"

/* The longest that anyone gives way, should a waiter get no CPU. */
#define MAX_TURN	(HZ / 2)

void dmp_waiters_init(struct dmp_waiters *waiters)
{
	spin_lock_init(&waiters->lock);
	INIT_LIST_HEAD(&waiters->queue);
	init_waitqueue_head(&waiters->turn);
}

static bool is_due(const struct dmp_waiter *waiter)
{
	return waiter->freed >= waiter->cond.shortfall;
}

void dmp_waiters_credit(struct dmp_waiters *waiters, u64 bytes)
{
	struct dmp_waiter *waiter;

	spin_lock(&waiters->lock);
	list_for_each_entry(waiter, &waiters->queue, node) {
		if (check_add_overflow(waiter->freed, bytes, &waiter->freed))
			waiter->freed = U64_MAX;
		if (!waiter->trying && is_due(waiter))
			wake_up_process(waiter->task);
	}
	spin_unlock(&waiters->lock);
}

bool dmp_waiters_include_caller(struct dmp_waiters *waiters)
{
	const struct dmp_waiter *waiter;
	bool found = false;

	if (!dmp_waiters_any(waiters))
		return false;
	spin_lock(&waiters->lock);
	list_for_each_entry(waiter, &waiters->queue, node)
		found |= waiter->task == current;
	spin_unlock(&waiters->lock);
	return found;
}

/* Puts the caller last in the queue. It must try once more before it sleeps. */
void dmp_waiter_join(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		     const struct dmp_wait_cond *cond)
{
	*waiter = (struct dmp_waiter){ .task = current, .cond = *cond, .trying = true };
	spin_lock(&waiters->lock);
	list_add_tail(&waiter->node, &waiters->queue);
	spin_unlock(&waiters->lock);
}

void dmp_waiter_leave(struct dmp_waiters *waiters, struct dmp_waiter *waiter)
{
	spin_lock(&waiters->lock);
	list_del(&waiter->node);
	spin_unlock(&waiters->lock);
	waiter->task = NULL;
	wake_up_all(&waiters->turn);
	if (waiter->cond.end)
		dmp_waiters_notify_all(waiters);
}

/**
 * dmp_waiter_sleep() - sleep until it is worth trying again
 * @waiters: the queue
 * @waiter: the caller, who has just tried
 * @cond: what it lacked
 * @timeout_ns: the longest to sleep
 *
 * Return: 0 or -EINTR.
 */
int dmp_waiter_sleep(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		     const struct dmp_wait_cond *cond, u64 timeout_ns)
{
	ktime_t timeout = ns_to_ktime(timeout_ns);
	bool due;

	spin_lock(&waiters->lock);
	waiter->cond = *cond;
	waiter->trying = false;
	due = is_due(waiter);
	wake_up_all(&waiters->turn);
	if (!due)
		set_current_state(TASK_INTERRUPTIBLE);
	spin_unlock(&waiters->lock);
	if (!due)
		schedule_hrtimeout(&timeout, HRTIMER_MODE_REL);

	spin_lock(&waiters->lock);
	waiter->freed = 0;
	waiter->trying = true;
	spin_unlock(&waiters->lock);
	return signal_pending(current) ? -EINTR : 0;
}

static bool all_ahead_have_tried(struct dmp_waiters *waiters, const struct dmp_waiter *self,
				 struct dmp_wait_cond *first)
{
	const struct dmp_waiter *waiter;
	bool tried = true;

	first->end = 0;
	spin_lock(&waiters->lock);
	list_for_each_entry(waiter, &waiters->queue, node) {
		if (waiter == self)
			break;
		if (waiter->cond.apart)
			continue;
		if (!first->end)
			*first = waiter->cond;
		if (waiter->trying || is_due(waiter))
			tried = false;
	}
	spin_unlock(&waiters->lock);
	return tried;
}

/**
 * dmp_waiter_give_way() - let those who came earlier try first; call with no lock held
 * @waiters: the queue
 * @waiter: the caller, in the queue or not
 * @first: takes the condition of the first of them that has a range; its end is 0 if none has
 */
void dmp_waiter_give_way(struct dmp_waiters *waiters, const struct dmp_waiter *waiter,
			 struct dmp_wait_cond *first)
{
	wait_event_killable_timeout(waiters->turn, all_ahead_have_tried(waiters, waiter, first),
				    MAX_TURN);
}
