// SPDX-License-Identifier: GPL-2.0
/*
 * Making holes in a paged region. The map has only the addresses that have pages, so blocks are
 * placed as anywhere else. When no hole will do, one is made of idle and vacant addresses: the
 * vacant ones get pages from the host, or idle pages from elsewhere.
 */
#include <linux/sched/signal.h>

#include "region/grow.h"

/* Takes up to @most bytes of the first vacant addresses in @range. The map is stocked. */
static struct dmp_range take_vacant(struct dmp_region *region, struct dmp_range range, u64 most)
{
	const struct dmp_span *vacant = dmp_spanset_from(&region->map.vacant, range.start);

	lockdep_assert_held(&region->lock);
	if (!vacant || vacant->start >= range.end || !most)
		return (struct dmp_range){};
	range = dmp_range_clip(range, dmp_span_range(vacant));
	range.end = range.start + min(dmp_range_len(range), most);
	dmp_spanset_remove_range(&region->map.vacant, range.start, range.end);
	dmp_map_book(&region->map, 1);
	return range;
}

/* Ends what take_vacant() began: @filled has clean pages, and @vacant none. Either may be empty. */
static void settle(struct dmp_region *region, struct dmp_range filled, struct dmp_range vacant)
{
	dmp_region_lock(region);
	if (dmp_range_len(filled))
		dmp_region_add(region, filled);
	if (dmp_range_len(vacant))
		dmp_spanset_add_range(&region->map.vacant, vacant.start, vacant.end);
	dmp_map_book(&region->map, -1);
	dmp_region_unlock(region);
	cond_resched();
}

static u64 vacant_in(struct dmp_region *region, struct dmp_range range)
{
	return dmp_region_bytes_in(region, &region->map.vacant, range);
}

/* Gives the first @bytes vacant addresses of @range new pages. Errors are dmp_region_grow()'s. */
int dmp_region_fill(struct dmp_region *region, struct dmp_range range, u64 bytes)
{
	const struct dmp_range none = {};
	int err = 0;

	lockdep_assert_held(&region->growth.lock);
	while (bytes && !err) {
		struct dmp_range pages;

		if (dmp_region_lock_stocked(region))
			return -ENOMEM;
		pages = take_vacant(region, range, bytes);
		dmp_region_unlock(region);
		/* A dead client's pages may have moved into a chosen place, which costs only a round. */
		if (!dmp_range_len(pages))
			return range.end == DMP_ADDRESS_END ? -EADDRNOTAVAIL : 0;
		err = dmp_paging_fill(&region->memory, pages);
		settle(region, err ? none : pages, err ? pages : none);
		bytes -= dmp_range_len(pages);
	}
	return fatal_signal_pending(current) ? -EINTR : err;
}

/* Moves the clean pages of @from to the vacant addresses of @to, as far as both go. */
static int move(struct dmp_region *region, struct dmp_range from, struct dmp_range to, u64 *lacking)
{
	int err = 0;

	while (!err && from.start < from.end) {
		struct dmp_range pages = {}, place;
		const struct dmp_span *clean;

		if (dmp_region_lock_stocked(region))
			return -ENOMEM;
		clean = dmp_spanset_from(&region->map.clean, from.start);
		if (clean)
			pages = dmp_range_clip(dmp_span_range(clean), from);
		place = take_vacant(region, to, dmp_range_len(pages));
		/* A dead client's pages have taken the rest. */
		if (dmp_range_len(pages) && !dmp_range_len(place))
			*lacking = 0;
		pages.end = pages.start + dmp_range_len(place);
		if (dmp_range_len(pages))
			dmp_map_remove(&region->map, pages);
		dmp_region_unlock(region);
		if (!dmp_range_len(pages))
			break;
		err = dmp_paging_move(&region->memory, pages, place.start);
		settle(region, err ? pages : place, err ? place : pages);
		*lacking = dmp_room(*lacking, dmp_range_len(place));
		from.start = pages.end;
	}
	return err;
}

/* Moves idle pages from elsewhere to the vacant addresses of @range, whole granules first. */
static int gather(struct dmp_region *region, struct dmp_range range, struct dmp_range avoid)
{
	u64 lacking = vacant_in(region, range);
	int err = 0;

	for (int pass = 0; pass < 2; pass++) {
		struct dmp_harvest idle = DMP_HARVEST(&region->map.index,
						      pass ? 0 : dmp_memory_granule(&region->memory));

		idle.keep[0] = range;
		idle.keep[1] = avoid;
		while (lacking && !err) {
			struct dmp_range pages = dmp_harvest_next(region, &idle, lacking);

			if (!dmp_range_len(pages))
				break;
			err = dmp_region_clean(region, pages) ?: move(region, pages, range, &lacking);
		}
	}
	return fatal_signal_pending(current) ? -EINTR : err;
}

/* Extends @range over all that is idle or vacant. */
static struct dmp_range room_around(struct dmp_region *region, struct dmp_range range)
{
	bool longer;

	do {
		dmp_region_lock(region);
		longer = dmp_spanset_extend(&region->map.index, &range);
		longer |= dmp_spanset_extend(&region->map.vacant, &range);
		dmp_region_unlock(region);
		cond_resched();
	} while (longer);
	return range;
}

/* The best fit among runs of idle and vacant addresses, and of that the end that has more pages. */
static struct dmp_range choose_place(struct dmp_region *region, const struct dmp_fit *fit)
{
	struct dmp_range room = {}, best = {}, low, high;

	for (;;) {
		const struct dmp_span *vacant;
		struct dmp_range part;

		dmp_region_lock(region);
		vacant = dmp_spanset_from(&region->map.vacant, room.end);
		if (vacant)
			room = dmp_span_range(vacant);
		dmp_region_unlock(region);
		if (!vacant)
			break;
		room = room_around(region, room);
		part = room;
		if (dmp_place_narrow(&part, fit) &&
		    (!best.end || dmp_range_len(part) < dmp_range_len(best)))
			best = part;
	}
	if (!best.end)
		return best;
	low.start = dmp_place_lowest(best.start, fit);
	low.end = low.start + fit->len;
	high.start = dmp_place_highest(best.end, fit);
	high.end = high.start + fit->len;
	return vacant_in(region, high) < vacant_in(region, low) ? high : low;
}

/**
 * dmp_region_page_in() - make a hole
 * @region: a paged region
 * @fit: the hole, in whole pages
 * @at: where it must start, or 0
 *
 * The host gives what idle pages cannot, and more while the region is within its budget.
 *
 * Return: as from dmp_region_grow(); -ENOSPC also if @at is not followed by room.
 */
int dmp_region_page_in(struct dmp_region *region, const struct dmp_fit *fit, u64 at)
{
	struct dmp_range place = { at, at + fit->len };
	u64 idle, lacking, spare, ahead;
	int err;

	/* Pages that a waiter has captured may not be moved. One hold, since it may take them. */
	dmp_region_lock(region);
	idle = region->map.index.count.bytes - dmp_spanset_bytes_in(&region->map.index, fit->avoid);
	dmp_region_unlock(region);
	if (idle + dmp_growth_room(region) < fit->len ||
	    (at && room_around(region, (struct dmp_range){ at, at }).end < place.end))
		return -ENOSPC;
	if (!at)
		place = choose_place(region, fit);
	if (!place.end)
		return fit->end || fit->avoid.end ? -ENOSPC : -EADDRNOTAVAIL;
	err = dmp_region_fill(region, place, min(dmp_room(fit->len, idle), vacant_in(region, place)));
	if (err)
		return err;
	spare = dmp_room(dmp_growth_budget(region, fit->len), dmp_peek(region->map.present));
	spare = min(spare, dmp_growth_room(region));
	lacking = vacant_in(region, place);
	if (spare && !dmp_region_fill(region, place, min(lacking, spare))) {
		ahead = min(dmp_growth_step(region, fit->len) - fit->len, dmp_room(spare, lacking));
		dmp_region_fill(region, (struct dmp_range){ place.end, place.end + ahead }, ahead);
	}
	err = gather(region, place, fit->avoid);
	/* Others may have taken idle pages meanwhile, or those may have proved pinned. */
	lacking = err ? 0 : vacant_in(region, place);
	if (lacking > dmp_growth_room(region))
		return -ENOSPC;
	return err ?: dmp_region_fill(region, place, lacking);
}

/*
 * An ended client's work may come at any time, but only to the addresses that it was given. So
 * once the client is cut off, each page that becomes idle is set aside as pinned, and scrubbing
 * moves it to a vacant address. Its old address leads nowhere, and is withheld.
 */

/* The vacant addresses that the region does not need in order to reach its capacity. */
static u64 spare_addresses(const struct dmp_region *region)
{
	return dmp_room(region->map.vacant.count.bytes, dmp_region_absent(region));
}

/* Addresses that are withheld are charged to nobody, so all of them must fit each of its limits. */
static bool may_withhold(const struct dmp_l1 *l1, u64 bytes)
{
	const struct dmp_region *region = l1->region;
	u64 withheld = dmp_room(region->memory.size,
				region->map.present + region->map.vacant.count.bytes);
	const struct dmp_account *account;

	dmp_for_each_account(account, &l1->payer)
		if (account != &l1->payer.own && account != &region->accounts.root &&
		    withheld + bytes > account->limit)
			return false;
	return bytes <= spare_addresses(region);
}

/* Returns whether an ended client of a paged region may now lose its blocks, work in flight or not. */
bool dmp_l1_cut_off(struct dmp_l1 *l1)
{
	struct dmp_region *region = l1->region;

	if (!region->memory.has_pages || dmp_region_gone(region) || READ_ONCE(l1->maps_apart))
		return false;
	dmp_region_lock(region);
	l1->cut_off = may_withhold(l1, dmp_l1_mappable(l1));
	dmp_region_unlock(region);
	return l1->cut_off;
}

/**
 * dmp_l1_relocate() - move pages of a client that has been cut off, and revoke them
 * @l1: the client, whose scrub lock is held
 * @pages: pages that have been set aside, and have no pin; shortened to those that were moved
 *
 * Return: whether any were.
 */
bool dmp_l1_relocate(struct dmp_l1 *l1, struct dmp_range *pages)
{
	struct dmp_region *region = l1->region;
	struct dmp_map *map = &region->map;
	struct dmp_range place;

	/* The caller has booked nodes, and may not allocate any under that lock. */
	dmp_region_lock(region);
	place = take_vacant(region, (struct dmp_range){ 0, DMP_ADDRESS_END },
			    min(dmp_range_len(*pages), spare_addresses(region)));
	region->growth.leaving += dmp_range_len(place);
	dmp_region_unlock(region);
	if (!dmp_range_len(place))
		return false;
	pages->end = pages->start + dmp_range_len(place);
	if (dmp_paging_move(&region->memory, *pages, place.start)) {
		settle(region, (struct dmp_range){}, place);
		dmp_region_lock(region);
		dmp_growth_arrive(region, dmp_range_len(place), true);
		dmp_region_unlock(region);
		return false;
	}
	dmp_region_lock(region);
	dmp_map_set(map, *pages, NULL, 0, NULL);
	dmp_map_remove(map, *pages);
	dmp_spanset_add_range(l1->cut_off ? &l1->withheld : &map->vacant, pages->start, pages->end);
	dmp_region_add(region, place);
	dmp_map_set(map, place, &l1->owner, DMP_RUN_REVOKED, NULL);
	dmp_map_book(map, -1);
	atomic_add(2, &region->growth.turns);
	dmp_growth_arrive(region, dmp_range_len(place), true);
	dmp_l1_recount(l1);
	dmp_region_unlock(region);
	return true;
}

/* The client's device has stopped. Needs no memory. */
void dmp_l1_release_addresses(struct dmp_l1 *l1)
{
	struct dmp_region *region = l1->region;
	struct dmp_span *span;

	if (!l1->cut_off)
		return;
	do {
		dmp_region_lock(region);
		l1->cut_off = false;
		span = dmp_spanset_first(&l1->withheld);
		if (span) {
			dmp_spanset_remove(&l1->withheld, span);
			dmp_spanset_add(&region->map.vacant, span);
		}
		dmp_region_unlock(region);
		cond_resched();
	} while (span);
	dmp_waiters_wake(&region->waiters, NULL);
}
