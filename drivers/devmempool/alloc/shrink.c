// SPDX-License-Identifier: GPL-2.0
/*
 * Giving a region's grown memory back: after a while, under pressure, or when asked. Only
 * clean pages go, which no work, pin or dma-buf can reach. Our locks are held across
 * allocations, so reclaim takes none of them, and leaves everything to a worker.
 */
#include <linux/oom.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/swap.h>

#include "alloc/alloc.h"
#include "compat.h"

/* Pressure closes leases and empties caches, so it is answered no more often than this. */
#define PRESSURE_DELAY	(HZ / 4)
/* The task that is out of memory may hold a lock that the worker needs. */
#define OOM_PATIENCE	(5 * HZ)
/* Before the OOM killer runs, how often to come back for what a client's lock was in the way of. */
#define OOM_RETRIES	10
/* The host is short once less than this part of its memory is available, as a shift. */
#define SHORT_SHIFT	3

/**
 * struct dmp_shrinker - what gives one region's memory back
 * @region: the region
 * @queue: runs even when there is no memory
 * @aging: gives back pages that have stayed clean
 * @was_clean: the pages that were clean when @aging last ran
 * @relief: takes idle pages from the clients, and gives those back
 * @wanted: the pages that reclaim has asked for since @relief last ran
 * @given: counts the pages given back
 * @asked: counts the times that the OOM killer has asked
 * @answered: what that count was when the last finished @relief began
 * @progress: woken when @given or @answered changes
 * @hook: the kernel's shrinker
 * @oom: the notifier
 */
struct dmp_shrinker {
	struct dmp_region *region;
	struct workqueue_struct *queue;
	struct delayed_work aging;
	struct dmp_spanset was_clean;
	struct delayed_work relief;
	atomic_long_t wanted;
	atomic_long_t given;
	atomic_t asked;
	int answered;
	wait_queue_head_t progress;
	struct shrinker *hook;
	struct notifier_block oom;
};

/* Gives the host all grown memory that is clean. Call with no lock held but the growth's. */
void dmp_region_shrink(struct dmp_region *region)
{
	struct dmp_harvest clean = DMP_HARVEST(&region->map.clean, 0);

	dmp_region_give_back(region, &clean, U64_MAX);
}

/* Follows each growth. */
void dmp_shrinker_kick(struct dmp_region *region)
{
	if (region->shrinker && dmp_region_grown(region))
		queue_delayed_work(region->shrinker->queue, &region->shrinker->aging, DMP_AGE_PERIOD);
}

static void age(struct work_struct *work)
{
	struct dmp_shrinker *shrinker = container_of(work, struct dmp_shrinker, aging.work);
	struct dmp_region *region = shrinker->region;
	struct dmp_harvest old = DMP_HARVEST(&shrinker->was_clean, 0);
	struct dmp_harvest clean = DMP_HARVEST(&region->map.clean,
					       dmp_memory_granule(&region->memory));
	/* Relief shares this queue, so this must not wait for reclaim. */
	unsigned int flags = memalloc_noreclaim_save();
	struct dmp_range pages;

	if (dmp_region_give_back(region, &old, U64_MAX)) {
		dmp_region_lock(region);
		region->growth.demand = 0;
		dmp_region_unlock(region);
	}
	dmp_spanset_empty(&shrinker->was_clean);
	do {
		pages = dmp_harvest_next(region, &clean, U64_MAX);
	} while (dmp_range_len(pages) &&
		 !dmp_spanset_add_range(&shrinker->was_clean, pages.start, pages.end));
	memalloc_noreclaim_restore(flags);
	dmp_shrinker_kick(region);
}

/* Gives back what is in the index, and counts it off @wanted. Returns whether a lock was in the way. */
static bool give_idle(struct dmp_shrinker *shrinker, u64 shortest, u64 *wanted)
{
	struct dmp_harvest idle = DMP_HARVEST(&shrinker->region->map.index, shortest);
	u64 bytes;

	do {
		bytes = dmp_region_give_back(shrinker->region, &idle, min(*wanted, 4 * DMP_STEP_BYTES));
		*wanted = dmp_room(*wanted, bytes);
		atomic_long_add(PFN_DOWN(bytes), &shrinker->given);
		wake_up_all(&shrinker->progress);
	} while (bytes);
	return idle.held_up;
}

/* The same for the caches too. */
static bool give_cached(struct dmp_shrinker *shrinker, u64 shortest, u64 *wanted)
{
	struct dmp_region *region = shrinker->region;
	bool held_up = give_idle(shrinker, shortest, wanted);
	struct dmp_stream *stream;

	dmp_glance(region);
	dmp_for_each_active(stream, region, &region->accounts.root) {
		u64 before = dmp_peek(region->map.index.count.bytes);

		if (!*wanted || !dmp_stream_needs_drain(stream))
			continue;
		held_up |= dmp_stream_drain(stream, true, 0) == -EBUSY;
		if (dmp_peek(region->map.index.count.bytes) >= before + DMP_STEP_BYTES)
			give_idle(shrinker, shortest, wanted);
	}
	return give_idle(shrinker, shortest, wanted) || held_up;
}

static void relieve(struct work_struct *work)
{
	struct dmp_shrinker *shrinker = container_of(work, struct dmp_shrinker, relief.work);
	u64 granule = dmp_memory_granule(&shrinker->region->memory);
	u64 wanted = round_up((u64)atomic_long_xchg(&shrinker->wanted, 0) << PAGE_SHIFT, granule);
	int asked = atomic_read(&shrinker->asked);
	/* It needs a few nodes to free many pages, and may be what an OOM is waiting for. */
	unsigned int flags = memalloc_noreclaim_save();

	if (asked == shrinker->answered) {
		give_cached(shrinker, granule, &wanted);
	} else {
		wanted = U64_MAX;
		for (int i = 0; give_cached(shrinker, 0, &wanted) && i < OOM_RETRIES; i++)
			schedule_timeout_uninterruptible(HZ / 50);
	}
	memalloc_noreclaim_restore(flags);
	WRITE_ONCE(shrinker->answered, asked);
	wake_up_all(&shrinker->progress);
}

/* Which pages are idle is known only after a drain, so this counts them all. */
static unsigned long count_pages(struct shrinker *hook, struct shrink_control *control)
{
	const struct dmp_shrinker *shrinker = dmp_shrinker_data(hook);

	/* Reclaim also runs just to turn the page cache over. drop_caches is not reclaim. */
	if (current->flags & PF_MEMALLOC && si_mem_available() > totalram_pages() >> SHORT_SHIFT)
		return 0;
	return PFN_DOWN(dmp_region_grown(shrinker->region));
}

static unsigned long scan_pages(struct shrinker *hook, struct shrink_control *control)
{
	struct dmp_shrinker *shrinker = dmp_shrinker_data(hook);

	atomic_long_add(control->nr_to_scan, &shrinker->wanted);
	queue_delayed_work(shrinker->queue, &shrinker->relief, PRESSURE_DELAY);
	return 0;
}

/* Reclaim can run out before the worker has had its turn. Nothing is killed if this frees any. */
static int on_oom(struct notifier_block *notifier, unsigned long unused, void *freed)
{
	struct dmp_shrinker *shrinker = container_of(notifier, struct dmp_shrinker, oom);
	unsigned long before = atomic_long_read(&shrinker->given);
	int asked;

	if (!dmp_region_grown(shrinker->region))
		return NOTIFY_DONE;
	asked = atomic_inc_return(&shrinker->asked);
	mod_delayed_work(shrinker->queue, &shrinker->relief, 0);
	wait_event_timeout(shrinker->progress, atomic_long_read(&shrinker->given) != before ||
			   READ_ONCE(shrinker->answered) == asked, OOM_PATIENCE);
	*(unsigned long *)freed += atomic_long_read(&shrinker->given) - before;
	return NOTIFY_OK;
}

/* Gives a new region its shrinker, if it can grow. Returns 0 or -ENOMEM. */
int dmp_shrinker_start(struct dmp_region *region)
{
	struct dmp_shrinker *shrinker;

	if (!dmp_memory_grows(&region->memory))
		return 0;
	shrinker = kzalloc(sizeof(*shrinker), GFP_KERNEL);
	if (!shrinker)
		return -ENOMEM;
	shrinker->region = region;
	INIT_DELAYED_WORK(&shrinker->aging, age);
	dmp_spanset_init(&shrinker->was_clean, NULL);
	INIT_DELAYED_WORK(&shrinker->relief, relieve);
	init_waitqueue_head(&shrinker->progress);
	shrinker->queue = alloc_ordered_workqueue(KBUILD_MODNAME "-shrink", WQ_MEM_RECLAIM);
	if (!shrinker->queue)
		goto free;
	shrinker->hook = dmp_register_shrinker(region->name, count_pages, scan_pages, shrinker);
	if (!shrinker->hook)
		goto destroy_queue;
	shrinker->oom.notifier_call = on_oom;
	register_oom_notifier(&shrinker->oom);
	region->shrinker = shrinker;
	return 0;

destroy_queue:
	destroy_workqueue(shrinker->queue);
free:
	kfree(shrinker);
	return -ENOMEM;
}

/* The region has no client, and will get none. */
void dmp_shrinker_stop(struct dmp_region *region)
{
	struct dmp_shrinker *shrinker = region->shrinker;

	if (!shrinker)
		return;
	unregister_oom_notifier(&shrinker->oom);
	dmp_unregister_shrinker(shrinker->hook);
	cancel_delayed_work_sync(&shrinker->aging);
	cancel_delayed_work_sync(&shrinker->relief);
	destroy_workqueue(shrinker->queue);
	dmp_spanset_clear(&shrinker->was_clean);
	region->shrinker = NULL;
	kfree(shrinker);
}
