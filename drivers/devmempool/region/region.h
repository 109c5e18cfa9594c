/* SPDX-License-Identifier: GPL-2.0 */
/* A region: its memory, the map of who has which page, and what its clients have in common. */
#ifndef _DEVMEMPOOL_REGION_H
#define _DEVMEMPOOL_REGION_H

#include <linux/atomic.h>
#include <linux/devmempool.h>
#include <linux/kref.h>
#include <linux/list.h>
#include <linux/rtmutex.h>
#include <linux/spinlock.h>
#include <linux/workqueue.h>

#include "limits.h"
#include "memory/memory.h"
#include "region/map.h"
#include "region/wait.h"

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

static inline void dmp_usage_reset_peaks(struct dmp_usage *usage)
{
	atomic64_set(&usage->requested.peak, 0);
	atomic64_set(&usage->occupied.peak, 0);
	dmp_usage_add(usage, 0, 0);
}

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

/* The states that present memory can be in, of the DEVMEMPOOL_STATES that the ABI has room for. */
#define DMP_STATES	(DEVMEMPOOL_STATE_HELD + 1)

/**
 * struct dmp_copies - a region's copies of files; see client/copy.h
 * @lock: guards them, and their users; outside the region's lock
 * @by_key: those that can be found
 * @idle: those that have no user, newest first
 * @trim: ends those that are not worth keeping; it has a reference to the region while queued
 */
struct dmp_copies {
	struct rt_mutex lock;
	struct rb_root by_key;
	struct list_head idle;
	struct work_struct trim;
};

struct dmp_failures;
struct dmp_shrinker;

/**
 * struct dmp_growth - what is shared by those who bring memory to a region, or take it away
 * @lock: held by the one request that is adding or moving memory; outside the streams' locks
 * @turns: counts those requests and the moves of dead clients' pages twice; odd during the former
 * @returning: read while memory is being given back, and written to end that
 * @ended: the region's memory is going as a whole
 * @demand: the most that has lately been in use or asked for; under the region's lock
 * @additions: counts the times that pages have come into the map, which wakes waiters; likewise
 * @leaving: the bytes on their way to the host, or from a dead client's addresses; likewise
 * @returns: counts the times that some have arrived, but for a grower's own; likewise
 * @returned: woken then, and when stitches have given their addresses back
 */
struct dmp_growth {
	struct rt_mutex lock;
	atomic_t turns;
	struct rw_semaphore returning;
	bool ended;
	u64 demand;
	unsigned int additions;
	u64 leaving;
	unsigned int returns;
	wait_queue_head_t returned;
};

/**
 * struct dmp_region - a region
 * @memory: its memory, given back once the region is removed and has no client
 * @waiters: those who wait for memory
 * @recorders: those who record
 * @page: the page that clients map
 * @backing: where its memory came from
 * @arena: the largest segment that it starts with, whose ends placement works from; once memory
 *	has come or moved, only the centre of that
 * @min_unit: the least unit that a pool may have
 * @name: its name
 * @heap: its name as a dma-buf heap, or empty
 * @growth: for when it grows or is paged
 * @shrinker: what gives its grown memory back, or NULL
 * @unloading: the module is going, so memory need be neither zeroed nor free of pins
 * @stopped: the driver that made it has stopped the device and left, so no client is held
 * @grace_ms: its device's longest job, or DEVMEMPOOL_NO_GRACE
 * @kref: keeps this struct, not the memory
 * @traced: its place among the regions that the tracepoints watch
 * @releasing: stitches that have been released, and have yet to give their addresses back
 * @unstitching: those of them that are still mapped, although their pieces may be idle
 * @usage: of all its streams
 * @copies: its copies of files
 * @lock: guards what follows
 * @removed: it takes no new client
 * @clients: struct dmp_client, by id; ended ones too, until their memory is back
 * @nr_clients: how many
 * @held: those that are in DEVMEMPOOL_STATE_HELD, oldest first
 * @nr_left: how many have left
 * @vacated: woken when a client leaves
 * @accounts: of the uids and cgroups
 * @peak_charged: the most that its clients have been charged at once
 * @demand: its clients' demands, added up
 * @crowded_for: the bytes that are yet to be asked for before it stops being crowded
 * @recycles: runs that clients have lost
 * @holders: struct dmp_share of those that are charged for anything, by how much
 * @streams: struct dmp_stream, newest first, until their clients are freed
 * @active: those of them that had more than live blocks when they were last glanced at
 * @bytes: bytes by enum devmempool_state, of all clients' shares
 * @past: the counts and peaks of clients that have left
 * @failures: the latest allocations that found no memory, or NULL
 * @free_failures: frees those
 * @map: the map
 */
struct dmp_region {
	struct dmp_memory memory;
	struct dmp_waiters waiters;
	struct dmp_recorders recorders;
	struct devmempool_region_page *page;
	enum devmempool_backing backing;
	struct dmp_range arena;
	u32 min_unit;
	char name[DEVMEMPOOL_NAME_SIZE];
	char heap[DEVMEMPOOL_NAME_SIZE];
	struct dmp_growth growth;
	struct dmp_shrinker *shrinker;
	bool unloading;
	bool stopped;
	u32 grace_ms;

	struct kref kref ____cacheline_aligned_in_smp;
	struct list_head traced;
	atomic_t releasing;
	atomic_t unstitching;
	struct dmp_usage usage;
	struct dmp_copies copies;

	struct rt_mutex lock;
	bool removed;
	struct rb_root clients;
	unsigned int nr_clients;
	struct list_head held;
	unsigned long nr_left;
	wait_queue_head_t vacated;
	struct dmp_accounts accounts;
	u64 peak_charged;
	u64 demand;
	u64 crowded_for;
	u64 recycles;
	struct rb_root holders;
	struct list_head streams;
	struct rb_root active;
	u64 bytes[DMP_STATES];
	struct devmempool_figures past;
	struct dmp_failures *failures;
	void (*free_failures)(struct dmp_failures *failures);
	struct dmp_map map;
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

void dmp_region_lock(struct dmp_region *region);
int dmp_region_lock_stocked(struct dmp_region *region);
void dmp_region_unlock(struct dmp_region *region);
u64 dmp_region_bytes_in(struct dmp_region *region, const struct dmp_spanset *set,
			struct dmp_range range);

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

void dmp_trace_add_region(struct dmp_region *region);
void dmp_trace_remove_region(struct dmp_region *region);

struct dmp_region *dmp_region_create(struct dmp_config *config);
int dmp_region_remove(struct dmp_region *region, bool force);
void dmp_region_put(struct dmp_region *region);
int dmp_region_enter(struct dmp_region *region, struct dmp_payer *payer,
		     const struct dmp_identity *who);
void dmp_region_leave(struct dmp_region *region, struct rb_node *client, struct dmp_payer *payer,
		      const struct devmempool_figures *stats);

/* The bytes that it can still grow by. Exact only under its lock. */
static inline u64 dmp_region_absent(const struct dmp_region *region)
{
	return dmp_room(region->memory.capacity, dmp_peek(region->map.present));
}

/* Its bytes by enum devmempool_state, as its streams last said. It is locked. */
static inline void dmp_region_states(const struct dmp_region *region, u64 *bytes)
{
	memcpy(bytes, region->bytes, sizeof(region->bytes));
	bytes[DEVMEMPOOL_STATE_IDLE] = region->map.clean.count.bytes;
	bytes[DEVMEMPOOL_STATE_ABSENT] = dmp_region_absent(region);
}

struct dmp_window;

/**
 * struct dmp_stitch - pieces of a region that its device also sees side by side
 * @address: where
 * @len: their bytes
 * @region: the region
 * @window: the reserved addresses that it lies in
 * @release: ends it, away from our locks
 */
struct dmp_stitch {
	u64 address;
	u64 len;
	struct dmp_region *region;
	struct dmp_window *window;
	struct work_struct release;
};

struct dmp_stitch *dmp_stitch_create(struct dmp_region *region, kuid_t uid, u64 len, u64 align);
struct dmp_stitch *dmp_stitch_branch(struct dmp_stitch *stitch, u64 skip);
void dmp_stitch_join(struct dmp_stitch *stitch, struct dmp_stitch *branch);
bool dmp_stitch_may_grow(const struct dmp_stitch *stitch);
void dmp_stitch_flush(struct dmp_region *region);
int dmp_stitch_extend(struct dmp_stitch *stitch, struct dmp_range pages);

/* Call it before the pieces are idle, under any of our locks. */
static inline void dmp_stitch_release(struct dmp_stitch *stitch)
{
	atomic_inc(&stitch->region->releasing);
	atomic_add(!!stitch->len, &stitch->region->unstitching);
	queue_work(dmp_workqueue, &stitch->release);
}

int dmp_region_limit(struct dmp_region *region, kuid_t uid, struct cgroup *cgroup, u64 limit,
		     u64 guarantee);

#endif /* _DEVMEMPOOL_REGION_H */
