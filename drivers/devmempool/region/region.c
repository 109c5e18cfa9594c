// SPDX-License-Identifier: GPL-2.0
/* Making and ending a region, and lending its pages. */
#include <linux/dma-mapping.h>
#include <linux/slab.h>

#include "region/region.h"

/* Sends waiters, and those who allocate in a lease, to the module for their ENODEV. */
static void announce_gone(struct dmp_region *region)
{
	dmp_waiters_count_watcher(&region->waiters, 1);
	dmp_waiters_wake_all(&region->waiters);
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

static int fill_pool(struct dmp_region *region)
{
	struct devmempool_extent segment;

	dmp_for_each_segment(&segment, &region->memory) {
		struct dmp_span *span = dmp_span_new(segment.address, segment.length);

		if (!span)
			return -ENOMEM;
		dmp_pool_grow(&region->pool, span);
		if (dmp_spanset_add_range(&region->index, span->start, dmp_span_end(span)))
			return -ENOMEM;
	}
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
	dmp_accounts_init(&region->accounts);
	init_waitqueue_head(&region->vacated);
	INIT_LIST_HEAD(&region->streams);
	INIT_LIST_HEAD(&region->stale);
	dmp_spanset_init(&region->owners, NULL);
	dmp_spanset_init(&region->index, &region->index_layers);
	dmp_waiters_init(&region->waiters, region->page);
	dmp_recorders_init(&region->recorders);
	dmp_pool_init(&region->pool, PAGE_SIZE);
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
	err = err ?: fill_pool(region);
	if (!err && config->args.max_length > config->args.length)
		err = dmp_growth_init(&region->memory, config->args.max_length, config->args.flags);
	if (err) {
		dmp_backing_release(&region->memory);
		dmp_region_put(region);
		return ERR_PTR(err);
	}
	region->min_unit = DMP_MIN_UNIT;
	if (region->memory.dma.needs_sync)
		region->min_unit = max(DMP_MIN_UNIT, dma_get_cache_alignment());
	return region;
}

static void release_memory(struct dmp_region *region)
{
	dmp_dma_cut_off(&region->memory);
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
	WARN_ON_ONCE(region->charged.now ||
		     region->pool.idle.count.spans > region->memory.base.nr_segments);
	WARN_ON_ONCE(region->owners.count.spans || !list_empty(&region->streams));
	dmp_spanset_clear(&region->owners);
	dmp_spanset_clear(&region->index);
	dmp_pool_fini(&region->pool);
	kvfree(region->memory.base.segments);
	kfree(region->memory.growth);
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
		if (account->users <= DMP_RESERVED_CLIENTS &&
		    (account->guarantee || (!account->cgroup && uid_eq(account->uid, GLOBAL_ROOT_UID))))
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

/* Takes the owner's run next to @address, if there is one, out of the map and into @run. */
static void join_owned(struct dmp_spanset *owners, struct dmp_span *run, u64 address)
{
	struct dmp_span *other = dmp_spanset_at(owners, address);

	if (!other || other->owner != run->owner)
		return;
	dmp_spanset_remove(owners, other);
	run->start = min(run->start, other->start);
	run->len += other->len;
	dmp_spanset_keep_node(owners, other);
}

/**
 * dmp_region_get_pages() - give clean pages, which have been charged, an owner
 * @region: the region
 * @clean: a span of its pool that contains them
 * @start: their first address
 * @len: their length
 * @owner: the struct dmp_l1 that gets them
 * @spares: has DMP_REGION_NODES nodes, since nothing is allocated under the region's lock
 *
 * They stay in the index until their owner takes them out.
 *
 * Return: their span.
 */
struct dmp_span *dmp_region_get_pages(struct dmp_region *region, struct dmp_span *clean, u64 start,
				      u64 len, void *owner, struct dmp_spanset *spares)
{
	struct dmp_span *run;

	lockdep_assert_held(&region->lock);
	dmp_spanset_move_spares(&region->pool.idle, spares, DMP_CUT_NODES);
	dmp_spanset_move_spares(&region->owners, spares, 1);
	run = dmp_spanset_new_node(&region->owners, start, len);
	run->owner = owner;
	join_owned(&region->owners, run, start + len);
	join_owned(&region->owners, run, start - 1);
	dmp_spanset_insert(&region->owners, run);
	dmp_watermark_add(&region->charged, len);
	return dmp_spanset_cut(&region->pool.idle, clean, start, len);
}

/* Takes back pages that are unmapped, zeroed and no longer charged. */
void dmp_region_put_pages(struct dmp_region *region, struct dmp_span *span,
			  struct dmp_spanset *spares)
{
	u64 end = dmp_span_end(span);
	struct dmp_span *run = dmp_spanset_at(&region->owners, span->start);
	bool splits = run->start < span->start && end < dmp_span_end(run);

	lockdep_assert_held(&region->lock);
	dmp_spanset_move_spares(&region->owners, spares, splits);
	dmp_spanset_remove_range(&region->owners, span->start, end);
	if (splits)
		dmp_spanset_at(&region->owners, end)->owner = run->owner;
	dmp_region_index(region, span->start, end, true, spares);
	region->charged.now -= span->len;
	region->pool.recycles++;
	dmp_spanset_add(&region->pool.idle, span);
}

/* Puts whole pages in the index or takes them out. Returns whether the index has grown. */
bool dmp_region_index(struct dmp_region *region, u64 start, u64 end, bool idle,
		      struct dmp_spanset *spares)
{
	struct dmp_spanset *index = &region->index;
	const struct dmp_span *span;

	lockdep_assert_held(&region->lock);
	dmp_spanset_move_spares(index, spares, 1);
	if (!idle) {
		dmp_spanset_remove_range(index, start, end);
		return false;
	}
	span = dmp_spanset_at(index, start);
	if (span && end <= dmp_span_end(span))
		return false;
	dmp_spanset_add_range(index, start, end);
	if (dmp_avoid_overlaps(&region->waiters.captured, start, end))
		WRITE_ONCE(region->waiters.fed, region->waiters.fed + 1);
	return true;
}

/* Bounds @cgroup, or if that is NULL, @uid. */
int dmp_region_limit(struct dmp_region *region, kuid_t uid, struct cgroup *cgroup, u64 limit,
		     u64 guarantee)
{
	struct dmp_accounts *accounts = &region->accounts;
	u64 size = region->memory.size;
	int err;

	if (guarantee > limit)
		return -EINVAL;
	dmp_region_lock(region);
	dmp_accounts_prune(accounts);
	if (cgroup)
		err = dmp_accounts_limit_cgroup(accounts, cgroup, limit, guarantee, size);
	else
		err = dmp_accounts_limit_uid(accounts, uid, limit, guarantee, size);
	dmp_region_unlock(region);
	dmp_waiters_wake_all(&region->waiters);
	return err;
}
