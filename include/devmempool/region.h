/* SPDX-License-Identifier: GPL-2.0 */
/* A region: its memory, the pool of what no client holds, and what its clients have in common. */
#ifndef _DEVMEMPOOL_REGION_H
#define _DEVMEMPOOL_REGION_H

#include <linux/kref.h>
#include <linux/mutex.h>
#include <linux/ratelimit.h>

#include <devmempool/account.h>
#include <devmempool/config.h>
#include <devmempool/demand.h>
#include <devmempool/memory.h>
#include <devmempool/record.h>
#include <devmempool/waiter.h>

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
 * @demand: of all its streams
 * @scans: limits the searches for the blocks that split a hole
 * @lock: guards what follows
 * @removed: it takes no new client
 * @listeners: waiters and recorders
 * @clients: struct dmp_client, by id; ended ones too, until their memory is back
 * @nr_clients: how many
 * @nr_left: how many have left
 * @vacated: woken when a client leaves
 * @accounts: of the uids
 * @lent: bytes that clients hold
 * @nr_loans: how often it has lent any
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
	struct dmp_demand demand;
	struct ratelimit_state scans;

	struct mutex lock;
	bool removed;
	unsigned int listeners;
	struct rb_root clients;
	unsigned int nr_clients;
	unsigned long nr_left;
	wait_queue_head_t vacated;
	struct dmp_accounts accounts;
	struct dmp_gauge lent;
	unsigned long nr_loans;
	struct devmempool_figures past;
	u64 nr_failures;
	struct dmp_failure *failures[DMP_KEPT_FAILURES];
	void (*free_failure)(struct dmp_failure *failure);
	struct dmp_pool pool;
};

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
struct dmp_account *dmp_region_enter(struct dmp_region *region, struct dmp_keyed *client,
				     const struct dmp_identity *who);
void dmp_region_leave(struct dmp_region *region, struct dmp_keyed *client,
		      struct dmp_account *account, const struct devmempool_figures *figures);
struct dmp_span *dmp_region_lend(struct dmp_region *region, struct dmp_account *account, u64 start,
				 u64 len);
void dmp_region_take_back(struct dmp_region *region, struct dmp_account *account,
			  struct dmp_span *span);
int dmp_region_limit(struct dmp_region *region, kuid_t uid, u64 limit, u64 guarantee);

#endif /* _DEVMEMPOOL_REGION_H */
