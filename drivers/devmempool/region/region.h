/* SPDX-License-Identifier: GPL-2.0 */
/* A region: its memory, the pool of what no client holds, and what its clients have in common. */
#ifndef _DEVMEMPOOL_REGION_H
#define _DEVMEMPOOL_REGION_H

#include <linux/atomic.h>
#include <linux/devmempool.h>
#include <linux/hash.h>
#include <linux/kref.h>
#include <linux/list.h>
#include <linux/rtmutex.h>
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

struct cgroup;

/**
 * struct dmp_account - a uid that has clients, a limit or a guarantee; or a cgroup that has either
 * @uid: the uid
 * @cgroup: or a reference to the cgroup
 * @parent: the account of the nearest cgroup above that, or NULL
 * @users: its clients, and whoever else is using it
 * @charged: the bytes that its clients hold
 * @reclaimable: the part of that which is in the index, as their last syncs left it
 * @limit: the most that they may hold
 * @guarantee: the bytes that others must leave for it
 * @shortages: for a uid, requests that have drained its clients, and are not yet served or asleep
 */
struct dmp_account {
	kuid_t uid;
	struct cgroup *cgroup;
	struct dmp_account *parent;
	unsigned int users;
	u64 charged;
	u64 reclaimable;
	u64 limit;
	u64 guarantee;
	atomic_t shortages;
};

/**
 * struct dmp_payer - a client, as the accounts know it; under the region's lock
 * @node: its place among the payers
 * @uid: the account of its uid; set once, and valid until the client leaves
 * @cgroup: the cgroup that it was opened in, or NULL
 * @group: the account of that, or of the nearest one above it; or NULL
 * @family: the outermost such account; may be read with no lock, only to be compared
 * @charged: the bytes that it holds
 * @reclaimable: its part of its accounts' reclaimable bytes
 */
struct dmp_payer {
	struct list_head node;
	struct dmp_account *uid;
	struct cgroup *cgroup;
	struct dmp_account *group;
	const struct dmp_account *family;
	u64 charged;
	u64 reclaimable;
};

#define dmp_for_each_account(account, payer)		\
	for ((account) = (payer)->uid; (account);	\
	     (account) = (account)->cgroup ? (account)->parent : (payer)->group)

#define DMP_FAMILY_BITS	5

/**
 * struct dmp_accounts - a region's accounts
 * @by_uid: those of uids
 * @by_cgroup: those of cgroups, by inode number
 * @nr_groups: how many of the latter
 * @pruned_at: when those were last looked over for removed cgroups, in jiffies
 * @payers: the payers
 * @guaranteed: the guarantees, added up
 * @unmet: the part of that which is not charged
 * @shortages: as in struct dmp_account, for families, which may come and go meanwhile
 */
struct dmp_accounts {
	struct xarray by_uid;
	struct xarray by_cgroup;
	unsigned int nr_groups;
	u64 pruned_at;
	struct list_head payers;
	u64 guaranteed;
	u64 unmet;
	atomic_t shortages[BIT(DMP_FAMILY_BITS)];
};

static inline u64 dmp_account_unmet(const struct dmp_account *account)
{
	return dmp_room(account->guarantee, account->charged);
}

static inline atomic_t *dmp_family_shortages(struct dmp_accounts *accounts,
					     const struct dmp_account *family)
{
	return &accounts->shortages[hash_ptr(family, DMP_FAMILY_BITS)];
}

/*
 * Whether @other's memory may count against an account's limit that @self, which has not left,
 * is under. Such clients are the scope of DEVMEMPOOL_BOUND_UID. Needs no lock.
 */
static inline bool dmp_payer_is_kin(const struct dmp_payer *self, const struct dmp_payer *other)
{
	const struct dmp_account *family = READ_ONCE(self->family);

	if (family && family == READ_ONCE(other->family))
		return true;
	return self->uid == other->uid && (!family || dmp_peek(self->uid->limit) != U64_MAX);
}

/* But for the first two and the last, these need the region's lock. */
void dmp_accounts_init(struct dmp_accounts *accounts);
void dmp_accounts_prepare(struct dmp_accounts *accounts, kuid_t uid);
int dmp_payer_join(struct dmp_accounts *accounts, struct dmp_payer *payer, kuid_t uid,
		   struct cgroup *cgroup);
void dmp_payer_leave(struct dmp_accounts *accounts, struct dmp_payer *payer);
const struct dmp_account *dmp_payer_tightest(const struct dmp_payer *payer);
bool dmp_payer_is_in(const struct dmp_payer *payer, const struct dmp_account *wanted);
bool dmp_payer_is_covered(const struct dmp_payer *payer);
u64 dmp_payer_must_leave(const struct dmp_accounts *accounts, const struct dmp_payer *payer);
void dmp_payer_set_reclaimable(struct dmp_payer *payer, u64 bytes);
enum devmempool_bound dmp_try_charge(struct dmp_accounts *accounts, struct dmp_payer *payer,
				     u64 client_room, u64 uncharged, u64 len);
void dmp_uncharge(struct dmp_accounts *accounts, struct dmp_payer *payer, u64 len);
int dmp_accounts_limit_uid(struct dmp_accounts *accounts, kuid_t uid, u64 limit, u64 guarantee,
			   u64 region_size);
int dmp_accounts_limit_cgroup(struct dmp_accounts *accounts, struct cgroup *cgroup, u64 limit,
			      u64 guarantee, u64 region_size);
void dmp_accounts_prune(struct dmp_accounts *accounts);
void dmp_accounts_fini(struct dmp_accounts *accounts);

struct pid;

/* Prints text from userspace so that it stays text, and on one line. Its length comes first. */
#define DMP_TEXT_FORMAT	"%*pEhp"

/**
 * struct dmp_identity - who opened a client
 * @client: the client's id
 * @pid: the process; a counted reference
 * @cgroup: its cgroup; a counted reference, or NULL
 * @uid: its effective uid
 * @comm: its name
 */
struct dmp_identity {
	u64 client;
	struct pid *pid;
	struct cgroup *cgroup;
	kuid_t uid;
	char comm[DEVMEMPOOL_COMM_SIZE];
};

/**
 * struct dmp_viewer - someone who asks about clients
 * @client: the client that asks, or 0 for an observer
 * @accounts: those of the region, which say who is a tenant
 * @cgroup: a reference to the cgroup of one that lasts; or NULL, for that of the calling task
 * @uid: the caller's effective uid
 * @admin: the caller has CAP_SYS_ADMIN
 */
struct dmp_viewer {
	u64 client;
	struct dmp_accounts *accounts;
	struct cgroup *cgroup;
	kuid_t uid;
	bool admin;
};

struct dmp_region;

bool dmp_viewer_sees(const struct dmp_viewer *viewer, const struct dmp_identity *who);
void dmp_identity_copy(struct dmp_identity *to, const struct dmp_identity *from);
void dmp_identity_fini(struct dmp_identity *who);
void dmp_identity_show(const struct dmp_identity *who, struct devmempool_owner *owner);
struct dmp_viewer dmp_viewer_current(struct dmp_region *region, u64 client);

/**
 * struct dmp_waiter - a thread that waits for memory; the queue's lock guards it
 * @node: its place in the queue
 * @list: which of the queue's two lists that is in
 * @task: the thread, or NULL if it is not in the queue
 * @client: its client's id
 * @payer: its client's
 * @bound: the limit that it waits under. With DEVMEMPOOL_BOUND_NONE or _GUARANTEES, anyone's
 *	memory could serve it; otherwise only its own client's, or that of its kin
 * @sleeps: it may sleep, and so counts among the listeners
 * @woken: it has reason to try again
 * @total: the bytes that it needs
 * @fit: one span that would serve all of it; of length 0 if none could
 * @min_bytes: it cannot succeed until the index has this many bytes
 * @min_span: and a span of this length
 * @capture: the range that others are to stay out of, or an empty one
 * @ready: others must stay out of it even if they have nowhere else to go
 * @spread: its extents lie somewhere in it, so only streams with memory pending must do that
 */
struct dmp_waiter {
	struct list_head node;
	const struct list_head *list;
	struct task_struct *task;
	u64 client;
	const struct dmp_payer *payer;
	enum devmempool_bound bound;
	bool sleeps;
	bool woken;

	struct_group(need,
		u64 total;
		struct dmp_fit fit;
		u64 min_bytes;
		u64 min_span;
	);
	struct dmp_range capture;
	bool ready;
	bool spread;
};

/**
 * struct dmp_waiters - the queue of those who wait for a region's memory
 * @captured: the captures of the oldest waiters; may be read with no lock, as a hint
 * @seq: changes whenever a capture does
 * @epoch: changes whenever a waiter comes, or begins to wait under another bound
 * @fed: changes whenever the index gains captured pages
 * @muted_until: until then, in jiffies, some stream does not report its frees
 * @lock: guards the queue, its waiters and the listeners; innermost
 * @queue: the waiters that the index could serve, oldest first
 * @limited: those at a limit of their own, whom nobody who adds to the index need walk past
 * @sleepers: waiters that may sleep
 * @watchers: reasons for which every allocation and free must go through the module
 * @page: the page that tells clients of the watchers
 */
struct dmp_waiters {
	struct dmp_avoid captured;
	unsigned int seq;
	unsigned int epoch;
	unsigned int fed;
	unsigned long muted_until;
	spinlock_t lock;
	struct list_head queue;
	struct list_head limited;
	unsigned int sleepers;
	unsigned int watchers;
	struct devmempool_region_page *page;
};

/* Gained bytes, where nobody knows how many: it wakes every waiter that they might serve. */
#define DMP_GAIN_UNKNOWN	BIT_ULL(62)

/**
 * enum dmp_interest - who cares about a client's frees; with neither bit, nobody does
 * @DMP_OWN_WAIT: a waiter of that client, or one under an account's limit that it shares
 * @DMP_OTHERS_WAIT: a waiter that anyone's memory could serve
 */
enum dmp_interest {
	DMP_OWN_WAIT = BIT(0),
	DMP_OTHERS_WAIT = BIT(1),
};

static inline bool dmp_bound_is_shared(enum devmempool_bound bound)
{
	return bound == DEVMEMPOOL_BOUND_NONE || bound == DEVMEMPOOL_BOUND_GUARANTEES;
}

static inline bool dmp_waiters_any(const struct dmp_waiters *waiters)
{
	return !list_empty(&waiters->queue) || !list_empty(&waiters->limited);
}

void dmp_waiters_init(struct dmp_waiters *waiters, struct devmempool_region_page *page);
void dmp_waiters_count_watcher(struct dmp_waiters *waiters, int delta);
void dmp_waiters_wake_all(struct dmp_waiters *waiters);
unsigned int dmp_waiters_wake_own(struct dmp_waiters *waiters, u64 client,
				  const struct dmp_payer *payer);
void dmp_waiters_offer(struct dmp_waiters *waiters, const struct dmp_spanset *index, u64 gain);
void dmp_waiters_captures(struct dmp_waiters *waiters, const struct dmp_waiter *self, bool busy,
			  struct dmp_avoid *ready, struct dmp_avoid *all);
void dmp_waiter_update(struct dmp_waiters *waiters, struct dmp_waiter *waiter,
		       const struct dmp_waiter *model);
int dmp_waiter_sleep(struct dmp_waiters *waiters, struct dmp_waiter *waiter, u64 timeout_ns);
void dmp_waiter_leave(struct dmp_waiters *waiters, struct dmp_waiter *waiter);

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

struct dmp_failures;
struct dmp_shrinker;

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
 * @shrinker: what gives its grown memory back, or NULL
 * @unloading: the module is going, so memory need be neither zeroed nor free of pins
 * @stopped: the driver that made it has stopped the device and left, so no client is held
 * @grace_ms: its device's longest job, or DEVMEMPOOL_NO_GRACE
 * @kref: keeps this struct, not the memory
 * @traced: its place among the regions that the tracepoints watch
 * @shortages: requests that have drained every client, and are not yet served or asleep
 * @unstitching: stitches that are still mapped, although their pieces may be idle
 * @usage: of all its streams
 * @crowd: what placement knows of its clients; the count of holders changes under @lock
 * @lock: guards what follows
 * @removed: it takes no new client
 * @clients: struct dmp_client, by id; ended ones too, until their memory is back
 * @nr_clients: how many
 * @held: those that are in DEVMEMPOOL_STATE_HELD, oldest first
 * @nr_left: how many have left
 * @vacated: woken when a client leaves
 * @accounts: of the uids and cgroups
 * @charged: bytes that clients hold
 * @holders: struct dmp_l1 that are charged for anything, by how much
 * @streams: struct dmp_stream, newest first, until their clients are freed
 * @unsettled: those of them that had more than live blocks when they were last polled
 * @stale: struct dmp_l1 that have changed since they last synced the index, oldest first
 * @nr_stale: how many
 * @bytes: bytes by enum devmempool_state, for the states that an L1 knows, as last synced
 * @past: the counts and peaks of clients that have left
 * @failures: the latest allocations that found no memory, or NULL
 * @free_failures: frees those
 * @owners: the pages that are charged to a client; each span's owner is its struct dmp_l1
 * @index: every whole page that is idle, clean or not. It lags behind the L1s in @stale, so
 *	a page is taken only after asking its owner
 * @index_layers: the layers of @index
 * @pool: holds all the memory that is present. Its idle pages are clean: zeroed, and nobody's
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
	struct dmp_shrinker *shrinker;
	bool unloading;
	bool stopped;
	u32 grace_ms;

	struct kref kref ____cacheline_aligned_in_smp;
	struct list_head traced;
	atomic_t shortages;
	atomic_t unstitching;
	struct dmp_usage usage;
	struct dmp_crowd crowd;

	struct rt_mutex lock;
	bool removed;
	struct rb_root clients;
	unsigned int nr_clients;
	struct list_head held;
	unsigned long nr_left;
	wait_queue_head_t vacated;
	struct dmp_accounts accounts;
	struct dmp_watermark charged;
	struct rb_root holders;
	struct list_head streams;
	struct rb_root unsettled;
	struct list_head stale;
	unsigned int nr_stale;
	u64 bytes[DMP_STATES];
	struct devmempool_figures past;
	struct dmp_failures *failures;
	void (*free_failures)(struct dmp_failures *failures);
	struct dmp_spanset owners;
	struct dmp_spanset index;
	struct dmp_layers index_layers;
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
	rt_mutex_lock(&region->lock);
}

static inline void dmp_region_unlock(struct dmp_region *region)
{
	rt_mutex_unlock(&region->lock);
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
	return dmp_room(region->memory.size, dmp_peek(region->pool.held.now));
}

/* grow.c */
int dmp_growth_init(struct dmp_memory *memory, u64 size, u32 flags);
void dmp_growth_end(struct dmp_region *region);
int dmp_region_grow(struct dmp_region *region, u64 least, u64 want);
struct dmp_grown *dmp_grown_from(struct dmp_memory *memory, u64 offset);
bool dmp_grown_is_in(const struct dmp_grown *grown, const struct dmp_spanset *set);
u64 dmp_region_give_back(struct dmp_region *region, struct dmp_grown *grown);

/* The most nodes that each of these takes from @spares. All three need the lock. */
#define DMP_REGION_NODES	3

struct dmp_span *dmp_region_get_pages(struct dmp_region *region, struct dmp_span *clean, u64 start,
				      u64 len, void *owner, struct dmp_spanset *spares);
void dmp_region_put_pages(struct dmp_region *region, struct dmp_span *span,
			  struct dmp_spanset *spares);
bool dmp_region_index(struct dmp_region *region, u64 start, u64 end, bool idle,
		      struct dmp_spanset *spares);

/**
 * struct dmp_stitch - pieces of a region that its device also sees side by side
 * @address: where
 * @region: the region
 * @user: its entry with the region's device
 * @sgt: the mapping
 * @release: ends it, away from our locks
 */
struct dmp_stitch {
	u64 address;
	struct dmp_region *region;
	struct dmp_dma_user user;
	struct sg_table sgt;
	struct work_struct release;
};

struct dmp_stitch *dmp_stitch_create(struct dmp_region *region,
				     const struct devmempool_extent *pieces, u32 count,
				     const struct dmp_fit *fit);

/* Call it before the pieces are idle, under any of our locks. */
static inline void dmp_stitch_release(struct dmp_stitch *stitch)
{
	atomic_inc(&stitch->region->unstitching);
	queue_work(dmp_workqueue, &stitch->release);
}

int dmp_region_limit(struct dmp_region *region, kuid_t uid, struct cgroup *cgroup, u64 limit,
		     u64 guarantee);

#endif /* _DEVMEMPOOL_REGION_H */
