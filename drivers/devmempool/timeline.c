// SPDX-License-Identifier: GPL-2.0
/* Advancing a timeline, by a call, by its shared page or by a fence. */
#include <linux/dma-fence.h>
#include <linux/jiffies.h>
#include <linux/poll.h>
#include <linux/slab.h>

#include <devmempool/limits.h>
#include <devmempool/timeline.h>
#include <devmempool/work.h>

/* A timeline that has completed nothing for this long is no longer taken to be moving. */
#define MOVING_FOR	HZ

struct fenced_point {
	struct list_head node;
	u64 point;
	struct dma_fence *fence;
	struct dma_fence_cb callback;
	struct dmp_timeline *timeline;
};

static void shared_write(__u64 *counter, u64 value)
{
	atomic64_set_release((atomic64_t *)counter, value);
}

int dmp_timeline_init(struct dmp_timeline *timeline, wait_queue_head_t *pollers,
		      work_func_t signalled)
{
	static_assert(sizeof(*timeline->page) <= PAGE_SIZE);

	atomic64_set(&timeline->id, DMP_NO_STREAM);
	INIT_LIST_HEAD(&timeline->fences);
	init_waitqueue_head(&timeline->progress);
	timeline->pollers = pollers;
	INIT_WORK(&timeline->signalled, signalled);
	timeline->page = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	return timeline->page ? 0 : -ENOMEM;
}

/* It is drained, so it has no fence. */
void dmp_timeline_fini(struct dmp_timeline *timeline)
{
	cancel_work_sync(&timeline->signalled);
	free_page((unsigned long)timeline->page);
}

/* Gives a stopped timeline to a new stream. */
void dmp_timeline_start(struct dmp_timeline *timeline, u64 id)
{
	/* Pairs with dmp_timeline_reached(): who sees these counters sees that the old id is gone. */
	smp_wmb();
	memset(timeline->page, 0, sizeof(*timeline->page));
	atomic64_set(&timeline->submitted, 0);
	atomic64_set(&timeline->completed, 0);
	timeline->last_fenced = 0;
	timeline->progress_at = 0;
	atomic64_set_release(&timeline->id, id);
}

void dmp_timeline_stop(struct dmp_timeline *timeline)
{
	timeline->watch = 0;
	atomic64_set(&timeline->id, DMP_NO_STREAM);
}

/* Tells the page whether anyone waits. Refresh afterwards, or a completion may be missed. */
void dmp_timeline_listen(struct dmp_timeline *timeline)
{
	WRITE_ONCE(timeline->page->listeners,
		   timeline->sleepers || timeline->watch > dmp_timeline_completed(timeline));
	/* Pairs with userspace's barrier between completing and reading listeners. */
	smp_mb();
}

static void raise_submitted(struct dmp_timeline *timeline, u64 point)
{
	if (point <= dmp_timeline_submitted(timeline))
		return;
	if (dmp_timeline_drained(timeline))
		timeline->busy_since = get_jiffies_64();
	atomic64_set(&timeline->submitted, point);
	shared_write(&timeline->page->module_submitted, point);
}

int dmp_timeline_submit(struct dmp_timeline *timeline)
{
	if (dmp_timeline_submitted(timeline) == U64_MAX)
		return -EOVERFLOW;
	raise_submitted(timeline, dmp_timeline_submitted(timeline) + 1);
	return 0;
}

static void drop_fences(struct dmp_timeline *timeline, u64 up_to)
{
	struct fenced_point *fenced, *next;

	list_for_each_entry_safe(fenced, next, &timeline->fences, node) {
		if (fenced->point > up_to)
			break;
		/* This also waits for a callback that is running. */
		dma_fence_remove_callback(fenced->fence, &fenced->callback);
		dma_fence_put(fenced->fence);
		list_del(&fenced->node);
		timeline->nr_fences--;
		kfree(fenced);
	}
}

/* @point has been submitted. Returns whether the timeline moved. */
bool dmp_timeline_complete(struct dmp_timeline *timeline, u64 point)
{
	u64 before = dmp_timeline_completed(timeline);

	if (point <= before)
		return false;
	atomic64_set_release(&timeline->completed, point);
	shared_write(&timeline->page->module_completed, point);
	timeline->progress_at = get_jiffies_64();
	timeline->busy_since = timeline->progress_at;
	drop_fences(timeline, point);
	if (timeline->sleepers)
		wake_up_all(&timeline->progress);
	if (timeline->watch > before && timeline->watch <= point) {
		dmp_timeline_listen(timeline);
		wake_up_interruptible_poll(timeline->pollers, EPOLLIN | EPOLLRDNORM);
	}
	return true;
}

/* The slow part of dmp_timeline_refresh(). */
bool dmp_timeline_catch_up(struct dmp_timeline *timeline)
{
	const struct fenced_point *fenced;
	u64 point = 0;

	if (!timeline->detached) {
		/* In this order, an honest page never shows a point complete but not submitted. */
		point = dmp_shared_read(&timeline->page->completed);
		raise_submitted(timeline, dmp_shared_read(&timeline->page->submitted));
		if (point > dmp_timeline_submitted(timeline))
			point = 0;
	}
	list_for_each_entry(fenced, &timeline->fences, node) {
		if (fenced->point > point && !dma_fence_is_signaled(fenced->fence))
			break;
		point = max(point, fenced->point);
	}
	return dmp_timeline_complete(timeline, point);
}

static void on_signal(struct dma_fence *fence, struct dma_fence_cb *callback)
{
	struct fenced_point *fenced = container_of(callback, struct fenced_point, callback);

	queue_work(dmp_workqueue, &fenced->timeline->signalled);
}

/* Lets @fence complete @point. Refresh afterwards, as it may have signalled already. */
int dmp_timeline_add_fence(struct dmp_timeline *timeline, u64 point, struct dma_fence *fence)
{
	struct fenced_point *fenced;

	if (point > dmp_timeline_submitted(timeline) || point <= timeline->last_fenced)
		return -ERANGE;
	if (point > dmp_timeline_completed(timeline)) {
		if (timeline->nr_fences == DMP_MAX_FENCES)
			return -EMFILE;
		fenced = kzalloc(sizeof(*fenced), GFP_KERNEL_ACCOUNT);
		if (!fenced)
			return -ENOMEM;
		fenced->point = point;
		fenced->fence = dma_fence_get(fence);
		fenced->timeline = timeline;
		list_add_tail(&fenced->node, &timeline->fences);
		timeline->nr_fences++;
		dma_fence_add_callback(fence, &fenced->callback, on_signal);
	}
	timeline->last_fenced = point;
	return 0;
}

u64 dmp_timeline_stalled_ms(const struct dmp_timeline *timeline)
{
	if (dmp_timeline_drained(timeline))
		return 0;
	return jiffies64_to_msecs(get_jiffies_64() - timeline->busy_since);
}

/* Whether it has completed a point after @since, in jiffies, and lately. */
bool dmp_timeline_moved_since(const struct dmp_timeline *timeline, u64 since)
{
	return timeline->progress_at > max(since, get_jiffies_64() - MOVING_FOR);
}

u64 dmp_timeline_peek_submitted(const struct dmp_timeline *timeline)
{
	u64 point = dmp_timeline_submitted(timeline);

	if (READ_ONCE(timeline->detached))
		return point;
	return max(point, dmp_shared_read(&timeline->page->submitted));
}

/* Whether the stream @id, which had this timeline, has completed @point. */
bool dmp_timeline_reached(const struct dmp_timeline *timeline, u64 id, u64 point)
{
	u64 completed = atomic64_read_acquire(&timeline->completed);
	u64 claimed = dmp_shared_read(&timeline->page->completed);

	if (!READ_ONCE(timeline->detached) && claimed <= dmp_timeline_peek_submitted(timeline))
		completed = max(completed, claimed);
	/* An ended client's drained stream has done all that it will, whatever its page once said. */
	if (READ_ONCE(timeline->detached) && dmp_timeline_drained(timeline))
		return true;
	/* Pairs with dmp_timeline_start(). */
	smp_rmb();
	return completed >= point || dmp_timeline_id(timeline) != id;
}
