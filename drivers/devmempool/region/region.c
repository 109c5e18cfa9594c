// SPDX-License-Identifier: GPL-2.0
/* Making and ending a region, and lending its pages. */
#include <linux/dma-mapping.h>
#include <linux/slab.h>

#include "region/region.h"

#define SCANS_PER_SECOND	50

static int on_bus_event(struct notifier_block *notifier, unsigned long action, void *dev)
{
	struct dmp_region *region = container_of(notifier, struct dmp_region, memory.dma.notifier);

	if (dev == region->memory.dma.bound && dmp_dma_hear(&region->memory, action)) {
		pr_notice("region %s has lost its device %s: destroy it and create it again\n",
			  region->name, region->memory.dma.name);
		dmp_waiters_credit(&region->waiters, U64_MAX);
	}
	return NOTIFY_DONE;
}

static int fill_pool(struct dmp_region *region)
{
	const struct dmp_memory *memory = &region->memory;
	size_t i;

	for (i = 0; i < memory->nr_segments; i++) {
		struct dmp_span *span = dmp_span_new(memory->segments[i].address,
						     memory->segments[i].length);

		if (!span)
			return -ENOMEM;
		dmp_pool_grow(&region->pool, span);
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
	kref_init(&region->kref);
	mutex_init(&region->lock);
	xa_init(&region->accounts.by_uid);
	init_waitqueue_head(&region->vacated);
	ratelimit_state_init(&region->scans, HZ, SCANS_PER_SECOND);
	ratelimit_set_flags(&region->scans, RATELIMIT_MSG_ON_RELEASE);
	dmp_waiters_init(&region->waiters);
	dmp_recorders_init(&region->recorders);
	dmp_pool_init(&region->pool, PAGE_SIZE);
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
		dmp_waiters_credit(&region->waiters, U64_MAX);
	}
	dmp_region_lock(region);
	in_use = region->nr_clients;
	WRITE_ONCE(region->removed, force || !in_use);
	dmp_region_unlock(region);
	if (!in_use)
		dmp_backing_release(&region->memory);
	return in_use && !force ? -EBUSY : 0;
}

static void free_region(struct kref *kref)
{
	struct dmp_region *region = container_of(kref, struct dmp_region, kref);
	unsigned int i;

	for (i = 0; i < DMP_KEPT_FAILURES; i++)
		if (region->failures[i])
			region->free_failure(region->failures[i]);
	dmp_accounts_fini(&region->accounts);
	WARN_ON_ONCE(region->charged.now ||
		     region->pool.idle.count.spans > region->memory.nr_segments);
	dmp_pool_fini(&region->pool);
	kvfree(region->memory.segments);
	free_page((unsigned long)region->page);
	kvfree(region);
}

void dmp_region_put(struct dmp_region *region)
{
	kref_put(&region->kref, free_region);
}

/* Counts in or out someone who must hear of every free and completion. */
void dmp_region_listen(struct dmp_region *region, int delta)
{
	dmp_region_lock(region);
	region->listeners += delta;
	WRITE_ONCE(region->page->listeners, !!region->listeners);
	dmp_region_unlock(region);
	/* Pairs with userspace's barrier between writing a stream's page and reading this one. */
	smp_mb();
}

/* Counts in a client, which the caller then links. Returns its account or an ERR_PTR(). */
struct dmp_account *dmp_region_enter(struct dmp_region *region, kuid_t uid)
{
	struct dmp_account *account;

	lockdep_assert_held(&region->lock);
	if (region->removed || dmp_region_gone(region))
		return ERR_PTR(-ENODEV);
	if (region->nr_clients == DMP_MAX_CLIENTS)
		return ERR_PTR(-EMFILE);
	account = dmp_account_get(&region->accounts, uid);
	if (!account)
		return ERR_PTR(-ENOMEM);
	WRITE_ONCE(region->nr_clients, region->nr_clients + 1);
	return account;
}

/* Removes a client that holds no memory, and keeps its last @stats. */
void dmp_region_leave(struct dmp_region *region, struct rb_node *client,
		      struct dmp_account *account, const struct devmempool_figures *stats)
{
	bool was_last;

	dmp_region_lock(region);
	dmp_history_add(&region->past, stats);
	dmp_account_put(&region->accounts, account);
	rb_erase(client, &region->clients);
	WRITE_ONCE(region->nr_clients, region->nr_clients - 1);
	WRITE_ONCE(region->nr_left, region->nr_left + 1);
	was_last = region->removed && !region->nr_clients;
	dmp_region_unlock(region);
	if (was_last)
		dmp_backing_release(&region->memory);
	wake_up_all(&region->vacated);
}

/**
 * dmp_region_get_pages() - take whole pages out of the pool, and charge them
 * @region: the region, locked
 * @account: who pays
 * @start: their first address
 * @len: their length
 *
 * Return: the span; or the ERR_PTR() of -ESTALE if they are not all idle,
 * -EDQUOT if a limit or a guarantee stands in the way, or -ENOMEM.
 */
struct dmp_span *dmp_region_get_pages(struct dmp_region *region, struct dmp_account *account,
				      u64 start, u64 len)
{
	struct dmp_span *span = dmp_spanset_at(&region->pool.idle, start);

	lockdep_assert_held(&region->lock);
	if (!span || len > dmp_span_end(span) - start)
		return ERR_PTR(-ESTALE);
	if (len > dmp_room(account->limit, account->charged) ||
	    len > dmp_account_share(&region->accounts, account, dmp_pool_idle(&region->pool)))
		return ERR_PTR(-EDQUOT);
	span = dmp_spanset_cut(&region->pool.idle, span, start, len);
	if (!span)
		return ERR_PTR(-ENOMEM);
	dmp_account_charge(&region->accounts, account, len);
	dmp_watermark_add(&region->charged, len);
	WRITE_ONCE(region->nr_loans, region->nr_loans + 1);
	return span;
}

/*
 * Takes back pages that are unmapped and zeroed. This wakes no waiter, whose
 * scan counted them already; two could pass the same pages to and fro for ever.
 */
void dmp_region_put_pages(struct dmp_region *region, struct dmp_account *account,
			  struct dmp_span *span)
{
	u64 len = span->len;

	dmp_region_lock(region);
	dmp_account_charge(&region->accounts, account, -len);
	region->charged.now -= len;
	region->pool.recycles++;
	dmp_spanset_add(&region->pool.idle, span);
	dmp_region_unlock(region);
}

int dmp_region_limit(struct dmp_region *region, kuid_t uid, u64 limit, u64 guarantee)
{
	int err;

	if (guarantee > limit)
		return -EINVAL;
	dmp_region_lock(region);
	err = dmp_accounts_limit(&region->accounts, uid, limit, guarantee, region->memory.size);
	dmp_region_unlock(region);
	dmp_waiters_notify_all(&region->waiters);
	return err;
}
