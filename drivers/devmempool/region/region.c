// SPDX-License-Identifier: GPL-2.0
/* Making and ending a region, and locking it. */
#include <linux/dma-mapping.h>
#include <linux/slab.h>

#include "region/grow.h"

/* Out of line, so that make bench can count what happens between the two. */
noinline void dmp_region_lock(struct dmp_region *region)
{
	rt_mutex_lock(&region->lock);
}

noinline void dmp_region_unlock(struct dmp_region *region)
{
	rt_mutex_unlock(&region->lock);
}

static void add_spares(struct dmp_spares *to, struct dmp_spares *from)
{
	while (from->count)
		dmp_spares_push(to, dmp_spares_pop(from));
}

/*
 * Locks the region, with the spare nodes for one change to its map; or gives -ENOMEM. Allocating
 * can stall for as long as the caller's cgroup is at its limit, so that is done unlocked.
 */
int dmp_region_lock_stocked(struct dmp_region *region)
{
	struct dmp_map *map = &region->map;

	dmp_region_lock(region);
	while (unlikely(!dmp_map_is_stocked(map))) {
		struct dmp_spares spans = {}, runs = { .cache = map->spare_runs.cache };
		unsigned int want = (map->booked + 2) * DMP_CHANGE_NODES;
		unsigned int nr_spans = dmp_room(want, map->spare_spans.count);
		unsigned int nr_runs = dmp_room(want, map->spare_runs.count);
		int err;

		dmp_region_unlock(region);
		err = dmp_spares_reserve(&spans, nr_spans) ?: dmp_spares_reserve(&runs, nr_runs);
		dmp_region_lock(region);
		add_spares(&map->spare_spans, &spans);
		add_spares(&map->spare_runs, &runs);
		if (err && !dmp_map_is_stocked(map)) {
			dmp_region_unlock(region);
			return err;
		}
	}
	return 0;
}

/* The bytes of @range in one of the map's sets. A span at a time, since each page may be one. */
u64 dmp_region_bytes_in(struct dmp_region *region, const struct dmp_spanset *set,
			struct dmp_range range)
{
	u64 bytes = 0;

	while (range.start < range.end) {
		struct dmp_range part = { range.end, range.end };
		const struct dmp_span *span;

		dmp_region_lock(region);
		span = dmp_spanset_from(set, range.start);
		if (span && span->start < range.end)
			part = dmp_range_clip(dmp_span_range(span), range);
		dmp_region_unlock(region);
		bytes += dmp_range_len(part);
		range.start = part.end;
		cond_resched();
	}
	return bytes;
}

/* Sends waiters, and those who allocate in a lease, to the module for their ENODEV. */
static void announce_gone(struct dmp_region *region)
{
	dmp_waiters_count_watcher(&region->waiters, 1);
	dmp_waiters_wake(&region->waiters, NULL);
}

static int on_bus_event(struct notifier_block *notifier, unsigned long action, void *dev)
{
	struct dmp_region *region = container_of(notifier, struct dmp_region, memory.dma.notifier);

	if (dev == region->memory.dma.bound && dmp_dma_hear(&region->memory, action)) {
		pr_notice("region %s has lost its device %s: destroy it and create it again\n",
			  region->name, region->memory.dma.name);
		announce_gone(region);
	}
	return NOTIFY_DONE;
}

/* The first memory has the lowest offsets. */
static int fill_map(struct dmp_region *region)
{
	const struct dmp_memory *memory = &region->memory;
	struct dmp_spanset *vacant = &region->map.vacant;
	struct devmempool_extent segment;

	if (!memory->paging && dmp_memory_grows(memory) &&
	    dmp_spanset_add_range(vacant, memory->base.size, memory->size))
		return -ENOMEM;
	dmp_for_each_segment(&segment, memory) {
		u64 len = min(segment.length, dmp_room(memory->base.size, segment.offset));
		struct dmp_range pages = { segment.address, segment.address + len };

		if (dmp_region_lock_stocked(region))
			return -ENOMEM;
		if (len)
			dmp_map_add(&region->map, pages);
		if (len < segment.length)
			dmp_spanset_add_range(vacant, pages.end, segment.address + segment.length);
		dmp_region_unlock(region);
		if (len > dmp_range_len(region->arena))
			region->arena = pages;
	}
	region->map.middle = region->arena.start + dmp_range_len(region->arena) / 2;
	return 0;
}

static struct dmp_region *new_region(const struct devmempool_region_create *args)
{
	struct dmp_region *region = kvzalloc(sizeof(*region), GFP_KERNEL);

	if (!region)
		return NULL;
	region->page = (void *)get_zeroed_page(GFP_KERNEL);
	if (!region->page) {
		kvfree(region);
		return NULL;
	}
	strscpy(region->name, args->name, sizeof(region->name));
	strscpy(region->heap, args->heap, sizeof(region->heap));
	region->backing = args->backing;
	region->grace_ms = args->flags & DEVMEMPOOL_REGION_GRACE ? args->grace_ms :
								   DEVMEMPOOL_NO_GRACE;
	INIT_LIST_HEAD(&region->held);
	kref_init(&region->kref);
	rt_mutex_init(&region->lock);
	rt_mutex_init(&region->growth.lock);
	init_rwsem(&region->growth.returning);
	init_waitqueue_head(&region->growth.returned);
	dmp_accounts_init(&region->accounts);
	init_waitqueue_head(&region->vacated);
	INIT_LIST_HEAD(&region->streams);
	dmp_map_init(&region->map);
	init_waitqueue_head(&region->waiters.queue);
	init_waitqueue_head(&region->waiters.pressed);
	region->waiters.page = region->page;
	dmp_recorders_init(&region->recorders);
	dmp_trace_add_region(region);
	return region;
}

/**
 * dmp_region_create() - make a region, with no node
 * @config: the request, checked by dmp_config_check()
 *
 * Return: the region, to be ended by dmp_region_remove() and dmp_region_put(); or an ERR_PTR().
 */
struct dmp_region *dmp_region_create(struct dmp_config *config)
{
	struct dmp_region *region = new_region(&config->args);
	int err;

	if (!region)
		return ERR_PTR(-ENOMEM);
	err = dmp_dma_bind(&region->memory, config, on_bus_event);
	err = err ?: dmp_backing_take(&region->memory, config);
	err = err ?: fill_map(region);
	if (err) {
		dmp_backing_release(&region->memory);
		dmp_region_put(region);
		return ERR_PTR(err);
	}
	region->accounts.root.limit = region->memory.capacity;
	region->min_unit = DMP_MIN_UNIT;
	if (region->memory.dma.needs_sync)
		region->min_unit = max(DMP_MIN_UNIT, dma_get_cache_alignment());
	return region;
}

static void release_memory(struct dmp_region *region)
{
	dmp_growth_end(region);
	dmp_backing_release(&region->memory);
}

/**
 * dmp_region_remove() - take no more clients, and give the memory back once there is none
 * @region: the region
 * @force: if it has clients, cut them off from the device instead of failing
 *
 * Return: 0 or -EBUSY.
 */
int dmp_region_remove(struct dmp_region *region, bool force)
{
	bool in_use;

	if (force) {
		dmp_dma_cut_off(&region->memory);
		announce_gone(region);
	}
	dmp_region_lock(region);
	in_use = region->nr_clients;
	WRITE_ONCE(region->removed, force || !in_use);
	dmp_region_unlock(region);
	if (!in_use)
		release_memory(region);
	return in_use && !force ? -EBUSY : 0;
}

static void free_region(struct kref *kref)
{
	struct dmp_region *region = container_of(kref, struct dmp_region, kref);

	dmp_trace_remove_region(region);
	if (region->failures)
		region->free_failures(region->failures);
	dmp_accounts_fini(&region->accounts);
	WARN_ON_ONCE(!list_empty(&region->streams));
	dmp_map_fini(&region->map);
	kvfree(region->memory.base.segments);
	kfree(region->memory.paging);
	free_page((unsigned long)region->page);
	kvfree(region);
}

void dmp_region_put(struct dmp_region *region)
{
	kref_put(&region->kref, free_region);
}

/* So that a uid which leaks descriptors locks out neither root nor anyone with a guarantee. */
static bool has_reserve(const struct dmp_payer *payer)
{
	const struct dmp_account *account;

	dmp_for_each_account(account, payer)
		if (account->clients <= DMP_RESERVED_CLIENTS &&
		    (account->guarantee ||
		     (account == payer->uid && uid_eq(account->uid, GLOBAL_ROOT_UID))))
			return true;
	return false;
}

/* Counts in a client, which the caller then links. Returns 0, -ENODEV, -ENOMEM or -EMFILE. */
int dmp_region_enter(struct dmp_region *region, struct dmp_payer *payer,
		     const struct dmp_identity *who)
{
	lockdep_assert_held(&region->lock);
	if (region->removed || dmp_region_gone(region))
		return -ENODEV;
	if (dmp_payer_join(&region->accounts, payer, who->uid, who->cgroup))
		return -ENOMEM;
	if (region->nr_clients >= DMP_MAX_CLIENTS && !has_reserve(payer)) {
		dmp_payer_leave(&region->accounts, payer);
		return -EMFILE;
	}
	WRITE_ONCE(region->nr_clients, region->nr_clients + 1);
	return 0;
}

/* Removes a client that holds no memory, and keeps its last @stats. */
void dmp_region_leave(struct dmp_region *region, struct rb_node *client, struct dmp_payer *payer,
		      const struct devmempool_figures *stats)
{
	bool was_last;

	dmp_region_lock(region);
	dmp_history_add(&region->past, stats);
	region->demand -= container_of(payer, struct dmp_l1, payer)->share.demand;
	dmp_payer_leave(&region->accounts, payer);
	rb_erase(client, &region->clients);
	WRITE_ONCE(region->nr_clients, region->nr_clients - 1);
	WRITE_ONCE(region->nr_left, region->nr_left + 1);
	was_last = region->removed && !region->nr_clients;
	dmp_region_unlock(region);
	if (was_last)
		release_memory(region);
	wake_up_all(&region->vacated);
}

/* Bounds @cgroup, or if that is NULL, @uid. */
int dmp_region_limit(struct dmp_region *region, kuid_t uid, struct cgroup *cgroup, u64 limit,
		     u64 guarantee)
{
	int err;

	if (guarantee > limit)
		return -EINVAL;
	dmp_region_lock(region);
	err = dmp_accounts_limit(&region->accounts, uid, cgroup, limit, guarantee);
	dmp_region_unlock(region);
	dmp_waiters_wake(&region->waiters, NULL);
	return err;
}
