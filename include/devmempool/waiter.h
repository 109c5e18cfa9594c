/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The queue of those who wait for a region's memory.
 *
 * A waiter reserves nothing, so one that can never be served keeps no memory
 * from anyone. Instead, once enough has been freed that it might succeed, those
 * who came later let it try first. A waiter that is stopped by a signal has
 * left the queue.
 */
#ifndef _DEVMEMPOOL_WAITER_H
#define _DEVMEMPOOL_WAITER_H

#include <linux/list.h>
#include <linux/spinlock.h>
#include <linux/wait.h>

/**
 * struct dmp_wish - what a waiter lacked when it last tried
 * @shortfall: it cannot succeed before this many bytes are freed
 * @apart: it waits for room in a fixed pool or under a limit, so nobody need give way
 * @start: the first address of a range that is only waiting for busy streams to complete
 * @end: the end of that range, or 0 if there is none
 */
struct dmp_wish {
	u64 shortfall;
	bool apart;
	u64 start;
	u64 end;
};

/**
 * struct dmp_waiter - a thread that waits for memory
 * @node: its place in the queue
 * @task: the thread, or NULL if it is not in the queue
 * @wish: what it lacks
 * @freed: bytes freed since it last began to try
 * @trying: it is trying now
 */
struct dmp_waiter {
	struct list_head node;
	struct task_struct *task;
	struct dmp_wish wish;
	u64 freed;
	bool trying;
};

/**
 * struct dmp_waiters - the queue
 * @lock: guards the queue and its waiters; innermost
 * @queue: the waiters, oldest first
 * @turn: woken when one of them has tried
 */
struct dmp_waiters {
	spinlock_t lock;
	struct list_head queue;
	wait_queue_head_t turn;
};

static inline bool dmp_waiters_any(const struct dmp_waiters *waiters)
{
	return !list_empty(&waiters->queue);
}

void dmp_waiters_credit(struct dmp_waiters *waiters, u64 bytes);

/*
 * Says that up to @bytes more can be had. A waiter joins the queue before it
 * takes the lock under which they were freed, so that lock orders this test.
 */
static inline void dmp_waiters_notify(struct dmp_waiters *waiters, u64 bytes)
{
	if (unlikely(dmp_waiters_any(waiters)))
		dmp_waiters_credit(waiters, bytes);
}

static inline void dmp_waiters_notify_all(struct dmp_waiters *waiters)
{
	dmp_waiters_notify(waiters, U64_MAX);
}

void dmp_waiters_init(struct dmp_waiters *waiters);
bool dmp_waiters_include_caller(struct dmp_waiters *waiters);
void dmp_waiter_join(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		     const struct dmp_wish *wish);
void dmp_waiter_leave(struct dmp_waiters *waiters, struct dmp_waiter *waiter);
int dmp_waiter_sleep(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		     const struct dmp_wish *wish, u64 timeout_ns);
void dmp_waiter_give_way(struct dmp_waiters *waiters, const struct dmp_waiter *waiter,
			 struct dmp_wish *first);

#endif /* _DEVMEMPOOL_WAITER_H */
