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

/**
 * struct dmp_l1 - the pool, and the pages behind it
 * @region: the region
 * @account: what its pages are charged to
 * @client: the client's id, for tracing
 * @hints: what placement knows of the region
 * @work: queued when there are pages to scrub; the client supplies the function
 * @scrub_lock: held for each step of scrubbing; outside @lock
 * @lock: the client's lock; guards what follows
 * @mapping: where its pages are mapped, or NULL
 * @quarantine: DEVMEMPOOL_STATE_ASIDE or _HELD while no page may be revoked; otherwise 0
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
 * @pool: the idle part of @owned; the rest is held by streams
 */
struct dmp_l1 {
	struct dmp_region *region;
	struct dmp_account *account;
	u64 client;
	struct dmp_hints hints;

	struct delayed_work work ____cacheline_aligned_in_smp;
	struct mutex scrub_lock;

	struct mutex lock;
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
	struct dmp_pool pool;
};

/**
 * enum dmp_reach - how far dmp_l1_take() goes
 * @DMP_TIGHT_FIT: only a span that the streams' caches are unlikely to better
 * @DMP_BEST_FIT: the best idle span
 * @DMP_GROW: that, or else the region's idle pages
 */
enum dmp_reach {
	DMP_TIGHT_FIT,
	DMP_BEST_FIT,
	DMP_GROW,
};

static inline void dmp_l1_lock(struct dmp_l1 *l1)
{
	mutex_lock(&l1->lock);
}

static inline int dmp_l1_lock_killable(struct dmp_l1 *l1)
{
	return mutex_lock_killable(&l1->lock);
}

static inline void dmp_l1_unlock(struct dmp_l1 *l1)
{
	mutex_unlock(&l1->lock);
}

void dmp_l1_init(struct dmp_l1 *l1, struct dmp_region *region, u64 client, work_func_t work);
void dmp_l1_fini(struct dmp_l1 *l1);
void dmp_l1_kick(struct dmp_l1 *l1);

/* These need the lock. */
void dmp_l1_unmap(struct dmp_l1 *l1, u64 offset, u64 len);
void dmp_l1_put(struct dmp_l1 *l1, struct dmp_span *span);
struct dmp_span *dmp_l1_take(struct dmp_l1 *l1, const struct dmp_fit *fit, enum dmp_reach reach);
struct dmp_span *dmp_l1_take_at(struct dmp_l1 *l1, u64 start, u64 len);
int dmp_l1_revoke_range(struct dmp_l1 *l1, u64 start, u64 end);
int dmp_l1_revoke_down_to(struct dmp_l1 *l1, u64 keep);
void dmp_l1_trim_unlock(struct dmp_l1 *l1);

/* These are called with no lock held. */
int dmp_l1_scrub(struct dmp_l1 *l1, u64 start, u64 end);
int dmp_l1_scrub_pinned(struct dmp_l1 *l1);

static inline int dmp_l1_scrub_all(struct dmp_l1 *l1)
{
	return dmp_l1_scrub_pinned(l1) ?: dmp_l1_scrub(l1, 0, U64_MAX);
}

/*
 * A client's file offsets. The region comes first, then the shared pages, then
 * the mmap ranges, each of which shows one block's extents side by side. All
 * stay below 2^44, which a 32-bit mmap() can still name.
 */

#define DMP_MMAP_RANGES_END		(1ULL << 44)
#define DMP_MMAP_RANGES_START	(DMP_MMAP_RANGES_END - DMP_MAX_RESERVE)

/* Index 0, which is stream 0's, gives the region's page. */
static inline u64 dmp_shared_page_offset(unsigned int stream_index)
{
	return DEVMEMPOOL_REGION_PAGE_OFFSET + ((u64)stream_index << PAGE_SHIFT);
}

struct dmp_span *dmp_mmap_range_create(struct dmp_l1 *l1, struct dmp_extents *extents, u64 len);
void dmp_mmap_range_destroy(struct dmp_l1 *l1, struct dmp_span *mmap_range);
u64 dmp_l1_resolve(struct dmp_l1 *l1, u64 offset, u64 *address);

#endif /* _DEVMEMPOOL_PAGES_H */
