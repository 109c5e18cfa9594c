/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A client's first-level pool, and the trust boundary around it.
 *
 * The pages that a client may touch are its holdings. A page leaves them by
 * being revoked, which unmaps it, and then waits to be scrubbed. It stays
 * charged until the region has it back.
 */
#ifndef _DEVMEMPOOL_L1_H
#define _DEVMEMPOOL_L1_H

#include <linux/workqueue.h>

#include <devmempool/place.h>
#include <devmempool/region.h>

/**
 * struct dmp_l1 - the pool, and the pages behind it
 * @region: the region
 * @account: what its pages are charged to
 * @client: the client's id, for tracing
 * @site: what placement knows of the region
 * @work: queued when there are pages to scrub; the client supplies the function
 * @scrub_lock: held for each step of scrubbing; outside @lock
 * @lock: the client's lock; guards what follows
 * @mapping: where its pages are mapped, or NULL
 * @aside: DEVMEMPOOL_STATE_ASIDE or _HELD while no page may be revoked; otherwise 0
 * @holdings: the pages that it may touch
 * @fixtures: the part of those that fixed pools have
 * @revoked: pages that are to be scrubbed
 * @pinned: revoked pages that were found pinned
 * @scrubbing: pages that are being zeroed, or NULL
 * @charged: the bytes of @holdings, @revoked, @pinned and @scrubbing
 * @windows: ranges of file offsets; see window.h
 * @next_window: where the search for the next one starts
 * @faults: page faults served
 * @zeroed: bytes scrubbed
 * @pool: the idle part of @holdings; the rest is lent to streams
 */
struct dmp_l1 {
	struct dmp_region *region;
	struct dmp_account *account;
	u64 client;
	struct dmp_site site;

	struct delayed_work work ____cacheline_aligned_in_smp;
	struct mutex scrub_lock;

	struct mutex lock;
	struct address_space *mapping;
	enum devmempool_state aside;
	struct dmp_spanset holdings;
	struct dmp_spanset fixtures;
	struct dmp_spanset revoked;
	struct dmp_spanset pinned;
	struct dmp_span *scrubbing;
	struct dmp_gauge charged;
	struct dmp_spanset windows;
	u64 next_window;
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

void dmp_l1_init(struct dmp_l1 *l1, struct dmp_region *region, u64 client, work_func_t work);
void dmp_l1_fini(struct dmp_l1 *l1);
void dmp_l1_kick(struct dmp_l1 *l1);

/* These need the lock. */
void dmp_l1_unmap(struct dmp_l1 *l1, u64 offset, u64 len);
void dmp_l1_put(struct dmp_l1 *l1, struct dmp_span *span);
struct dmp_span *dmp_l1_take(struct dmp_l1 *l1, const struct dmp_shape *shape, enum dmp_reach reach);
struct dmp_span *dmp_l1_take_at(struct dmp_l1 *l1, u64 start, u64 len);
int dmp_l1_revoke_range(struct dmp_l1 *l1, u64 start, u64 end);
int dmp_l1_revoke_down_to(struct dmp_l1 *l1, u64 keep);
void dmp_l1_give_back(struct dmp_l1 *l1, struct dmp_span *span);
void dmp_l1_unlock(struct dmp_l1 *l1);

/* scrub.c */
int dmp_l1_scrub(struct dmp_l1 *l1, u64 start, u64 end);
int dmp_l1_scrub_pinned(struct dmp_l1 *l1);

static inline int dmp_l1_scrub_all(struct dmp_l1 *l1)
{
	return dmp_l1_scrub_pinned(l1) ?: dmp_l1_scrub(l1, 0, U64_MAX);
}

#endif /* _DEVMEMPOOL_L1_H */
