// SPDX-License-Identifier: GPL-2.0
/*
 * Giving a region's grown memory back: after a while, under pressure, or when asked. Only
 * clean pages go, which no work, pin or dma-buf can reach. Our locks are held across
 * allocations, so reclaim takes none of them, and leaves everything to a worker.
 */
#include <linux/oom.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "alloc/alloc.h"
#include "compat.h"

/* Pressure closes leases and empties caches, so it is answered no more often than this. */
#define PRESSURE_DELAY	(HZ / 4)
/* The task that is out of memory may hold a lock that the worker needs. */
#define OOM_PATIENCE	(5 * HZ)

/**
 * struct dmp_shrinker - what gives one region's memory back
 * @region: the region
 * @queue: runs even when there is no memory
 * @aging: gives back chunks that have stayed clean
 * @relief: takes idle chunks from the clients, and gives those back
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
	struct delayed_work relief;
	atomic_long_t wanted;
	atomic_long_t given;
	atomic_t asked;
	int answered;
	wait_queue_head_t progress;
	struct shrinker *hook;
	struct notifier_block oom;
};

static bool is_all_in(struct dmp_region *region, const struct dmp_grown *grown,
		      const struct dmp_spanset *set)
{
	bool all;

	dmp_region_lock(region);
	all = dmp_grown_is_in(grown, set);
	dmp_region_unlock(region);
	return all;
}

/* Makes a chunk clean if @how allows that. Returns whether it is to go. */
static bool make_ready(struct dmp_region *region, struct dmp_grown *grown, enum dmp_shrink how)
{
	bool was_clean = grown->was_clean;
	size_t i;

	if (how == DMP_SHRINK_OLD) {
		grown->was_clean = is_all_in(region, grown, &region->map.clean);
		return was_clean;
	}
	if (how == DMP_SHRINK_CLEAN)
		return true;
	if (!is_all_in(region, grown, &region->map.index))
		return false;
	for (i = 0; i < grown->chunk.nr_segments; i++)
		if (dmp_region_clean(region, dmp_span_range(&grown->addresses[i])))
			return false;
	return true;
}

/**
 * dmp_region_shrink() - give grown chunks back to the host; call with no lock held
 * @region: any region
 * @how: which ones
 * @enough: stop after this many bytes
 *
 * Return: the bytes given back.
 */
u64 dmp_region_shrink(struct dmp_region *region, enum dmp_shrink how, u64 enough)
{
	struct dmp_memory *memory = &region->memory;
	u64 offset = 0, total = 0, bytes;
	struct dmp_grown *grown;

	if (!dmp_memory_grown(memory) ||
	    (how == DMP_SHRINK_IDLE && dmp_drain(region, NULL, &region->accounts.root)) ||
	    mutex_lock_killable(&memory->growth->shrinking))
		return 0;
	while (total < enough && (grown = dmp_grown_from(memory, offset))) {
		offset = dmp_span_end(&grown->offsets);
		bytes = make_ready(region, grown, how) ? dmp_region_give_back(region, grown) : 0;
		total += bytes;
		if (bytes && region->shrinker) {
			atomic_long_add(PFN_DOWN(bytes), &region->shrinker->given);
			wake_up_all(&region->shrinker->progress);
		}
	}
	mutex_unlock(&memory->growth->shrinking);
	return total;
}

/* Follows each growth. */
void dmp_shrinker_kick(struct dmp_region *region)
{
	if (region->shrinker)
		queue_delayed_work(region->shrinker->queue, &region->shrinker->aging, DMP_AGE_PERIOD);
}

static void age(struct work_struct *work)
{
	struct dmp_region *region = container_of(work, struct dmp_shrinker, aging.work)->region;

	dmp_region_shrink(region, DMP_SHRINK_OLD, U64_MAX);
	if (dmp_memory_grown(&region->memory))
		dmp_shrinker_kick(region);
}

static void relieve(struct work_struct *work)
{
	struct dmp_shrinker *shrinker = container_of(work, struct dmp_shrinker, relief.work);
	int asked = atomic_read(&shrinker->asked);
	u64 enough = (u64)atomic_long_xchg(&shrinker->wanted, 0) << PAGE_SHIFT;
	/* It needs a few nodes to free many pages, and may be what an OOM is waiting for. */
	unsigned int flags = memalloc_noreclaim_save();

	dmp_region_shrink(shrinker->region, DMP_SHRINK_IDLE,
			  asked == shrinker->answered ? enough : U64_MAX);
	memalloc_noreclaim_restore(flags);
	WRITE_ONCE(shrinker->answered, asked);
	wake_up_all(&shrinker->progress);
}

/* Which of them are idle is known only after a drain, so this counts them all. */
static unsigned long count_pages(struct shrinker *hook, struct shrink_control *control)
{
	const struct dmp_shrinker *shrinker = dmp_shrinker_data(hook);

	return PFN_DOWN(dmp_memory_grown(&shrinker->region->memory));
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

	if (!dmp_memory_grown(&shrinker->region->memory))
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

	if (!region->memory.growth)
		return 0;
	shrinker = kzalloc(sizeof(*shrinker), GFP_KERNEL);
	if (!shrinker)
		return -ENOMEM;
	shrinker->region = region;
	INIT_DELAYED_WORK(&shrinker->aging, age);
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

/* The region has no client, and will get none. An observer may still call dmp_region_shrink(). */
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
	mutex_lock(&region->memory.growth->shrinking);
	region->shrinker = NULL;
	mutex_unlock(&region->memory.growth->shrinking);
	kfree(shrinker);
}
