/* SPDX-License-Identifier: GPL-2.0 */
/* A region: its memory, the pool of what no client holds, and what its clients have in common. */
#ifndef _DEVMEMPOOL_REGION_H
#define _DEVMEMPOOL_REGION_H

#include <linux/atomic.h>
#include <linux/devmempool.h>
#include <linux/kref.h>
#include <linux/list.h>
#include <linux/mutex.h>
#include <linux/ratelimit.h>
#include <linux/spinlock.h>
#include <linux/uidgid.h>
#include <linux/wait.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "limits.h"
#include "pool/pool.h"
#include "region/memory.h"

/* Unloading drains it, so its work needs no reference to the module. */
extern struct workqueue_struct *dmp_workqueue;

/*
 * What the streams of a client or a region ask for and occupy, together. The
 * streams add their changes only when they visit L1, so that their warm path
 * writes nothing that they share.
 */

/**
 * struct dmp_shared_watermark - a figure and its peak, with no lock
 * @now: the figure
 * @peak: the most that it has been
 */
struct dmp_shared_watermark {
	atomic64_t now;
	atomic64_t peak;
};

/**
 * struct dmp_usage - the sums
 * @requested: bytes that live blocks asked for
 * @occupied: bytes in blocks
 */
struct dmp_usage {
	struct dmp_shared_watermark requested;
	struct dmp_shared_watermark occupied;
};

static inline void dmp_shared_watermark_add(struct dmp_shared_watermark *mark, s64 delta)
{
	s64 now = atomic64_add_return(delta, &mark->now), peak = atomic64_read(&mark->peak);

	while (now > peak && !atomic64_try_cmpxchg(&mark->peak, &peak, now))
		;
}

static inline void dmp_usage_add(struct dmp_usage *usage, s64 requested, s64 occupied)
{
	dmp_shared_watermark_add(&usage->requested, requested);
	dmp_shared_watermark_add(&usage->occupied, occupied);
}

static inline void dmp_usage_add_peaks(const struct dmp_usage *usage,
				       struct devmempool_figures *stats)
{
	stats->peak_requested = max_t(u64, stats->peak_requested,
				      atomic64_read(&usage->requested.peak));
	stats->peak_occupied = max_t(u64, stats->peak_occupied,
				     atomic64_read(&usage->occupied.peak));
}

/**
 * struct dmp_account - a uid that has clients, a limit or a guarantee
 * @uid: the uid
 * @users: its clients, and whoever else is using it
 * @charged: the bytes that its clients hold
 * @limit: the most that they may hold
 * @guarantee: the bytes that others must leave for it
 */
struct dmp_account {
	kuid_t uid;
	unsigned int users;
	u64 charged;
	u64 limit;
	u64 guarantee;
};

/**
 * struct dmp_accounts - a region's accounts
 * @by_uid: the accounts
 * @guaranteed: their guarantees, added up
 * @unmet: the part of that which is not charged
 */
struct dmp_accounts {
	struct xarray by_uid;
	u64 guaranteed;
	u64 unmet;
};

static inline u64 dmp_account_unmet(const struct dmp_account *account)
{
	return dmp_room(account->guarantee, account->charged);
}

/* How many of @idle bytes the guarantees leave to @account. */
static inline u64 dmp_account_share(const struct dmp_accounts *accounts,
				    const struct dmp_account *account, u64 idle)
{
	u64 own = dmp_account_unmet(account);

	return max(min(own, idle), dmp_room(idle, accounts->unmet - own));
}

struct dmp_account *dmp_account_get(struct dmp_accounts *accounts, kuid_t uid);
void dmp_account_put(struct dmp_accounts *accounts, struct dmp_account *account);
void dmp_account_charge(struct dmp_accounts *accounts, struct dmp_account *account, u64 delta);
int dmp_accounts_limit(struct dmp_accounts *accounts, kuid_t uid, u64 limit, u64 guarantee,
		       u64 region_size);
void dmp_accounts_fini(struct dmp_accounts *accounts);

struct pid;

/* Prints text from userspace so that it stays text, and on one line. Its length comes first. */
#define DMP_TEXT_FORMAT	"%*pEhp"

/**
 * struct dmp_identity - who opened a client
 * @client: the client's id
 * @pid: the process; a counted reference
 * @uid: its effective uid
 * @comm: its name
 */
struct dmp_identity {
	u64 client;
	struct pid *pid;
	kuid_t uid;
	char comm[DEVMEMPOOL_COMM_SIZE];
};

/**
 * struct dmp_viewer - someone who asks about clients
 * @client: the client that asks, or 0 for an observer
 * @uid: the caller's effective uid
 * @admin: the caller has CAP_SYS_ADMIN
 */
struct dmp_viewer {
	u64 client;
	kuid_t uid;
	bool admin;
};

static inline bool dmp_viewer_sees(const struct dmp_viewer *viewer, const struct dmp_identity *who)
{
	return viewer->admin || viewer->client == who->client || uid_eq(viewer->uid, who->uid);
}

void dmp_identity_copy(struct dmp_identity *to, const struct dmp_identity *from);
void dmp_identity_fini(struct dmp_identity *who);
void dmp_identity_show(const struct dmp_identity *who, struct devmempool_owner *owner);
struct dmp_viewer dmp_viewer_current(u64 client);

/*
 * The queue of those who wait for a region's memory.
 *
 * A waiter reserves nothing, so one that can never be served keeps no memory
 * from anyone. Instead, once enough has been freed that it might succeed, those
 * who came later let it try first. A waiter that is stopped by a signal has
 * left the queue.
 */

/**
 * struct dmp_wait_cond - what a waiter lacked when it last tried
 * @shortfall: it cannot succeed before this many bytes are freed
 * @apart: it waits for room in a fixed pool or under a limit, so nobody need give way
 * @start: the first address of a range that is only waiting for busy streams to complete
 * @end: the end of that range, or 0 if there is none
 */
struct dmp_wait_cond {
	u64 shortfall;
	bool apart;
	u64 start;
	u64 end;
};

/**
 * struct dmp_waiter - a thread that waits for memory
 * @node: its place in the queue
 * @task: the thread, or NULL if it is not in the queue
 * @cond: what it lacks
 * @freed: bytes freed since it last began to try
 * @trying: it is trying now
 */
struct dmp_waiter {
	struct list_head node;
	struct task_struct *task;
	struct dmp_wait_cond cond;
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
		     const struct dmp_wait_cond *cond);
void dmp_waiter_leave(struct dmp_waiters *waiters, struct dmp_waiter *waiter);
int dmp_waiter_sleep(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		     const struct dmp_wait_cond *cond, u64 timeout_ns);
void dmp_waiter_give_way(struct dmp_waiters *waiters, const struct dmp_waiter *waiter,
			 struct dmp_wait_cond *first);

struct dmp_recorder;

/**
 * struct dmp_recorders - a region's recorders
 * @lock: guards the list, and what each has gathered; innermost
 * @list: the recorders
 */
struct dmp_recorders {
	spinlock_t lock;
	struct list_head list;
};

static inline bool dmp_recorders_any(const struct dmp_recorders *recorders)
{
	return !list_empty(&recorders->list);
}

void dmp_recorders_init(struct dmp_recorders *recorders);
void dmp_recorders_tell(struct dmp_recorders *recorders, const struct dmp_identity *who,
			const struct devmempool_event *event);
struct dmp_recorder *dmp_recorder_start(struct dmp_recorders *recorders,
					const struct dmp_viewer *viewer, u32 pid, u32 capacity);
void dmp_recorder_stop(struct dmp_recorder *recorder);
u32 dmp_recorder_take(struct dmp_recorder *recorder, struct devmempool_event *events, u32 room);

#define DMP_KEPT_FAILURES	32

struct dmp_failure;

/**
 * struct dmp_region - a region
 * @memory: its memory, given back once the region is removed and has no client
 * @waiters: those who wait for memory
 * @recorders: those who record
 * @page: the page that clients map
 * @backing: where its memory came from
 * @min_unit: the least unit that a pool may have
 * @name: its name
 * @heap: its name as a dma-buf heap, or empty
 * @unloading: the module is going, so memory need be neither zeroed nor free of pins
 * @kref: keeps this struct, not the memory
 * @usage: of all its streams
 * @scans: limits the searches for the blocks that split a hole
 * @lock: guards what follows
 * @removed: it takes no new client
 * @listeners: waiters and recorders
 * @clients: struct dmp_client, by id; ended ones too, until their memory is back
 * @nr_clients: how many
 * @nr_left: how many have left
 * @vacated: woken when a client leaves
 * @accounts: of the uids
 * @charged: bytes that clients hold
 * @nr_loans: how often clients have taken any
 * @past: the counts and peaks of clients that have left
 * @nr_failures: allocations that have found no memory
 * @failures: the latest of them, by their number
 * @free_failure: frees one of those
 * @pool: what is idle, and always zeroed
 */
struct dmp_region {
	struct dmp_memory memory;
	struct dmp_waiters waiters;
	struct dmp_recorders recorders;
	struct devmempool_region_page *page;
	enum devmempool_backing backing;
	u32 min_unit;
	char name[DEVMEMPOOL_NAME_SIZE];
	char heap[DEVMEMPOOL_NAME_SIZE];
	bool unloading;

	struct kref kref ____cacheline_aligned_in_smp;
	struct dmp_usage usage;
	struct ratelimit_state scans;

	struct mutex lock;
	bool removed;
	unsigned int listeners;
	struct rb_root clients;
	unsigned int nr_clients;
	unsigned long nr_left;
	wait_queue_head_t vacated;
	struct dmp_accounts accounts;
	struct dmp_watermark charged;
	unsigned long nr_loans;
	struct devmempool_figures past;
	u64 nr_failures;
	struct dmp_failure *failures[DMP_KEPT_FAILURES];
	void (*free_failure)(struct dmp_failure *failure);
	struct dmp_pool pool;
};

/* Adds up the figures that outlive the stream or client that they were counted in. */
static inline void dmp_history_add(struct devmempool_figures *sum,
				   const struct devmempool_figures *part)
{
	sum->allocations += part->allocations;
	sum->frees += part->frees;
	sum->failures += part->failures;
	sum->l2_misses += part->l2_misses;
	sum->faults += part->faults;
	sum->zeroed += part->zeroed;
	sum->leaked += part->leaked;
	sum->peak_requested = max(sum->peak_requested, part->peak_requested);
	sum->peak_occupied = max(sum->peak_occupied, part->peak_occupied);
}

static inline void dmp_region_lock(struct dmp_region *region)
{
	mutex_lock(&region->lock);
}

static inline void dmp_region_unlock(struct dmp_region *region)
{
	mutex_unlock(&region->lock);
}

/* Whether new work gets ENODEV. */
static inline bool dmp_region_gone(const struct dmp_region *region)
{
	return dmp_memory_gone(&region->memory);
}

static inline struct dmp_region *dmp_region_get(struct dmp_region *region)
{
	kref_get(&region->kref);
	return region;
}

struct dmp_region *dmp_region_create(struct dmp_config *config);
int dmp_region_remove(struct dmp_region *region, bool force);
void dmp_region_put(struct dmp_region *region);
void dmp_region_listen(struct dmp_region *region, int delta);
struct dmp_account *dmp_region_enter(struct dmp_region *region, kuid_t uid);
void dmp_region_leave(struct dmp_region *region, struct rb_node *client,
		      struct dmp_account *account, const struct devmempool_figures *stats);
struct dmp_span *dmp_region_get_pages(struct dmp_region *region, struct dmp_account *account,
				      u64 start, u64 len);
void dmp_region_put_pages(struct dmp_region *region, struct dmp_account *account,
			  struct dmp_span *span);
int dmp_region_limit(struct dmp_region *region, kuid_t uid, u64 limit, u64 guarantee);

#endif /* _DEVMEMPOOL_REGION_H */
