/* SPDX-License-Identifier: GPL-2.0 */
/* The pages that a client owns, and the file offsets at which it maps them. */
#ifndef _DEVMEMPOOL_PAGES_H
#define _DEVMEMPOOL_PAGES_H

#include <linux/workqueue.h>

#include "core/block.h"

/*
 * A client's first-level pool, and the trust boundary around it.
 *
 * A client may touch only the pages that it owns. It loses one by revoking,
 * which unmaps it. The page then waits to be scrubbed (zeroed), and stays
 * charged until the region has it back.
 */

/* How many changes an L1 remembers one by one until it syncs the index. */
#define DMP_L1_CHANGES	32
/* The parts that a region is cut into, to tell how long pages have been idle. */
#define DMP_AGE_ZONES	1024
/* Pages that stay idle for two such periods, and the rest of a third, are revoked. */
#define DMP_AGE_PERIOD	(3 * HZ)

/**
 * struct dmp_l1 - the pool, and the pages behind it
 * @region: the region
 * @payer: what its pages are charged to
 * @client: the client's id, for tracing
 * @hints: what placement knows of the region
 * @work: queued when there are pages to scrub; the client supplies the function
 * @expiry: runs each DMP_AGE_PERIOD while its pages age; the client supplies the function
 * @stale: its place among the L1s that must sync the index; changes under both locks
 * @by_charge: its place among the region's holders; under the region's lock
 * @synced: its bytes by enum devmempool_state, at the last sync; under the region's lock
 * @is_holder: it counts among the crowd's holders; likewise
 * @scrub_lock: held for each step of scrubbing; outside @lock
 * @lock: the client's lock; guards what follows
 * @visited: another client holds @lock, so nothing may be allocated
 * @spares: the nodes for revoking and syncing, and no spans
 * @mapping: where its pages are mapped, or NULL
 * @quarantine: DEVMEMPOOL_STATE_ASIDE or _HELD while an ended client keeps its blocks; otherwise 0
 * @owned: the pages that it may touch
 * @fixed_ranges: the part of those that fixed pools have
 * @revoked: pages that are to be scrubbed
 * @pinned: revoked pages that were found pinned
 * @scrubbing: pages that are being zeroed, or NULL
 * @charged: the bytes of @owned, @revoked, @pinned and @scrubbing
 * @mmap_ranges: the file offsets of blocks that are mapped by themselves
 * @next_offset: where the search for the next one starts
 * @faults: page faults served
 * @zeroed: bytes scrubbed
 * @idle_pages: the bytes of the whole pages in @pool
 * @changes: ranges where the index may be wrong. If it is full, the last one widens
 * @nr_changes: how many
 * @freed_in: the zones that have gained idle bytes, in this period and in the last
 * @pool: the idle part of @owned; the rest is held by streams
 */
struct dmp_l1 {
	struct dmp_region *region;
	struct dmp_payer payer;
	u64 client;
	struct dmp_hints hints;

	struct delayed_work work ____cacheline_aligned_in_smp;
	struct delayed_work expiry;
	struct list_head stale;
	struct rb_node by_charge;
	u64 synced[DMP_STATES];
	bool is_holder;
	struct rt_mutex scrub_lock;

	struct rt_mutex lock;
	bool visited;
	struct dmp_spanset spares;
	struct address_space *mapping;
	enum devmempool_state quarantine;
	struct dmp_spanset owned;
	struct dmp_spanset fixed_ranges;
	struct dmp_spanset revoked;
	struct dmp_spanset pinned;
	struct dmp_span *scrubbing;
	struct dmp_watermark charged;
	struct dmp_spanset mmap_ranges;
	u64 next_offset;
	u64 faults;
	u64 zeroed;
	u64 idle_pages;
	struct dmp_range changes[DMP_L1_CHANGES];
	unsigned int nr_changes;
	unsigned long freed_in[2][BITS_TO_LONGS(DMP_AGE_ZONES)];
	struct dmp_pool pool;
};

/**
 * enum dmp_reach - how far dmp_l1_take() goes
 * @DMP_TIGHT_FIT: only a span that the streams' caches are unlikely to better
 * @DMP_FRAGMENT: only a span with no whole page, which the index does not have
 * @DMP_BEST_FIT: the best idle span
 * @DMP_GROW: that, or else the region's idle pages
 */
enum dmp_reach {
	DMP_TIGHT_FIT,
	DMP_FRAGMENT,
	DMP_BEST_FIT,
	DMP_GROW,
};

/* Locks it for its own client, or for another, who is then a visitor. */
static inline void dmp_l1_lock_as(struct dmp_l1 *l1, bool visitor)
{
	rt_mutex_lock(&l1->lock);
	l1->visited = visitor;
}

static inline void dmp_l1_lock(struct dmp_l1 *l1)
{
	dmp_l1_lock_as(l1, false);
}

/* For a fault, which changes no pool. */
static inline int dmp_l1_lock_killable(struct dmp_l1 *l1)
{
	return rt_mutex_lock_killable(&l1->lock);
}

static inline void dmp_l1_unlock(struct dmp_l1 *l1)
{
	rt_mutex_unlock(&l1->lock);
}

/* Whether its idle pages may go to other clients. */
static inline bool dmp_l1_gives(const struct dmp_l1 *l1)
{
	return !l1->pool.settings.fixed;
}

/* Whether its idle pages cost anything: they count against a process, or could go to the host. */
static inline bool dmp_l1_ages(const struct dmp_l1 *l1)
{
	return dmp_memory_can(&l1->region->memory, DEVMEMPOOL_CAP_CPU) &&
	       (l1->mapping || l1->region->memory.growth);
}

/* The bytes that are revoked and not pinned. */
static inline u64 dmp_l1_scrubbing(const struct dmp_l1 *l1)
{
	return l1->revoked.count.bytes + (l1->scrubbing ? l1->scrubbing->len : 0);
}

/* The idle bytes that share their pages with a block, and so can serve this client alone. */
static inline u64 dmp_l1_fragments(const struct dmp_l1 *l1)
{
	return dmp_pool_idle(&l1->pool) - l1->idle_pages;
}

/* The bytes of the whole pages in [start, end). */
static inline u64 dmp_whole_pages(u64 start, u64 end)
{
	return dmp_room(round_down(end, PAGE_SIZE), round_up(start, PAGE_SIZE));
}

void dmp_l1_init(struct dmp_l1 *l1, struct dmp_region *region, u64 client, work_func_t work,
		 work_func_t expiry);
void dmp_l1_fini(struct dmp_l1 *l1);
void dmp_l1_kick(struct dmp_l1 *l1);

/* These need the lock. */
int dmp_l1_stock(struct dmp_l1 *l1);
void dmp_l1_unmap(struct dmp_l1 *l1, u64 offset, u64 len);
void dmp_l1_put(struct dmp_l1 *l1, struct dmp_span *span);
struct dmp_span *dmp_l1_take(struct dmp_l1 *l1, const struct dmp_fit *fit, enum dmp_reach reach);
struct dmp_span *dmp_l1_take_at(struct dmp_l1 *l1, u64 start, u64 len, enum devmempool_bound *met);
int dmp_l1_revoke_down_to(struct dmp_l1 *l1, u64 keep);
void dmp_l1_trim_unlock(struct dmp_l1 *l1);
void dmp_l1_add_states(const struct dmp_l1 *l1, u64 *bytes);

/* These are called with no lock held. */
struct dmp_range dmp_l1_widen(struct dmp_l1 *l1, struct dmp_range range, u64 step);
int dmp_l1_restock(struct dmp_l1 *l1);
int dmp_l1_revoke_range(struct dmp_l1 *l1, bool visitor, u64 start, u64 end, u64 *bytes);
int dmp_l1_scrub(struct dmp_l1 *l1, u64 start, u64 end);
int dmp_l1_scrub_pinned(struct dmp_l1 *l1);
u64 dmp_l1_expire(struct dmp_l1 *l1);
void dmp_l1_set_quarantine(struct dmp_l1 *l1, enum devmempool_state state);
enum devmempool_bound dmp_l1_over_limit(struct dmp_l1 *l1, bool *flag);

static inline int dmp_l1_scrub_all(struct dmp_l1 *l1)
{
	return dmp_l1_scrub_pinned(l1) ?: dmp_l1_scrub(l1, 0, U64_MAX);
}

/* index.c; the first three need the lock */
void dmp_l1_note_change(struct dmp_l1 *l1, u64 start, u64 end);
void dmp_l1_sync_states(struct dmp_l1 *l1);
int dmp_l1_sync_some(struct dmp_l1 *l1, u64 gain);
int dmp_l1_sync(struct dmp_l1 *l1, bool visitor, u64 gain);

/*
 * A client's file offsets. The region comes first, then the shared pages, the
 * lease tables and the mmap ranges, each of which shows one block's extents side
 * by side. All stay below 2^44, which a 32-bit mmap() can still name.
 */

#define DMP_MMAP_RANGES_END		(1ULL << 44)
#define DMP_MMAP_RANGES_START	(DMP_MMAP_RANGES_END - DMP_MAX_RESERVE)
#define DMP_TABLES_START	(DEVMEMPOOL_REGION_PAGE_OFFSET + (1ULL << 41))
#define DMP_TABLE_BYTES		(DEVMEMPOOL_LEASE_ENTRIES * sizeof(struct devmempool_lease_entry))

/* Index 0, which is stream 0's, gives the region's page. */
static inline u64 dmp_shared_page_offset(unsigned int stream_index)
{
	return DEVMEMPOOL_REGION_PAGE_OFFSET + ((u64)stream_index << PAGE_SHIFT);
}

struct dmp_span *dmp_mmap_range_create(struct dmp_l1 *l1, struct dmp_extents *extents, u64 len);
void dmp_mmap_range_destroy(struct dmp_l1 *l1, struct dmp_span *mmap_range);
u64 dmp_l1_resolve(struct dmp_l1 *l1, u64 offset, u64 *address);

#endif /* _DEVMEMPOOL_PAGES_H */
