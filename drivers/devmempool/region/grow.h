/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Memory that comes and goes: from the host and back, and in a paged region from one address to
 * another.
 *
 * Pages leave only once they are clean, so no work, pin or dma-buf can reach them. Whoever takes a
 * range out of the map, or out of its vacant set, owns that range until putting it in either;
 * but unless the region is paged, device addresses go back to the host with their pages.
 * Those who add memory take turns, under the growth's lock. Those who return some never wait.
 *
 * All of these are called with no lock held, unless they say otherwise.
 */
#ifndef _DEVMEMPOOL_GROW_H
#define _DEVMEMPOOL_GROW_H

#include "region/l1.h"

/**
 * struct dmp_harvest - a walk over idle pages that may leave, from the highest address down
 * @set: the region's index, or some of its clean pages
 * @shortest: a shorter hole among clients' pages is passed over
 * @keep: ranges that are passed over
 * @below: where the walk goes on
 * @trades: the walker has the growth's lock, and wants other memory for these
 * @held_up: some pages could not be had without waiting
 */
struct dmp_harvest {
	const struct dmp_spanset *set;
	u64 shortest;
	struct dmp_range keep[2];
	u64 below;
	bool trades;
	bool held_up;
};

#define DMP_HARVEST(from, least) \
	((struct dmp_harvest){ .set = (from), .shortest = (least), .below = DMP_ADDRESS_END })

/* The bytes that it could give back to the host. Exact only under its lock. */
static inline u64 dmp_region_grown(const struct dmp_region *region)
{
	return dmp_room(dmp_peek(region->map.present), region->memory.base.size);
}

/* grow.c */
struct dmp_range dmp_harvest_next(struct dmp_region *region, struct dmp_harvest *harvest, u64 most);
u64 dmp_region_give_back(struct dmp_region *region, struct dmp_harvest *harvest, u64 enough);
void dmp_growth_end(struct dmp_region *region);

/* These need the growth's lock, */
u64 dmp_growth_room(struct dmp_region *region);
bool dmp_growth_await_returns(struct dmp_region *region, unsigned int since);
u64 dmp_growth_budget(struct dmp_region *region, u64 total);
u64 dmp_growth_step(const struct dmp_region *region, u64 want);
int dmp_region_grow(struct dmp_region *region, u64 total, u64 least, u64 want);

/* and these the region's. */
void dmp_growth_arrive(struct dmp_region *region, u64 len, bool news);
void dmp_region_add(struct dmp_region *region, struct dmp_range pages);

/* page.c; these need the growth's lock, */
int dmp_region_page_in(struct dmp_region *region, const struct dmp_fit *fit, u64 at);
int dmp_region_fill(struct dmp_region *region, struct dmp_range range, u64 bytes);

/* and these do not. */
bool dmp_l1_cut_off(struct dmp_l1 *l1);
bool dmp_l1_relocate(struct dmp_l1 *l1, struct dmp_range *pages);
void dmp_l1_release_addresses(struct dmp_l1 *l1);

#endif /* _DEVMEMPOOL_GROW_H */
