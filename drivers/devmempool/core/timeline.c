// SPDX-License-Identifier: GPL-2.0
/* Advancing a stream's timeline by a call, its shared page or a fence, and waiting for it. */
#include <linux/dma-fence.h>
#include <linux/jiffies.h>
#include <linux/poll.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "core/core.h"

/* A timeline that has completed nothing for this long is no longer taken to be moving. */
#define MOVING_FOR	HZ

struct fenced_point {
	struct list_head node;
	u64 point;
	struct dma_fence *fence;
	struct dma_fence_cb callback;
	struct dmp_timeline *timeline;
};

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
	/* Pairs with dmp_timeline_reached(): whoever sees these counters sees the old id gone. */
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
static void dmp_timeline_listen(struct dmp_timeline *timeline)
{
	dmp_timeline_flag(timeline, DMP_LISTEN_POINT,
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
	dmp_shared_write(&timeline->page->module_submitted, point);
}

static int dmp_timeline_submit(struct dmp_timeline *timeline)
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
	dmp_shared_write(&timeline->page->module_completed, point);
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
static int dmp_timeline_add_fence(struct dmp_timeline *timeline, u64 point, struct dma_fence *fence)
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

/* Whether it has completed a point lately, so that its pending memory is worth waiting for. */
bool dmp_timeline_is_moving(const struct dmp_timeline *timeline)
{
	return time_before64(get_jiffies_64(), timeline->progress_at + MOVING_FOR);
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
	/* An ended client's drained stream has done all that it will, whatever its page said. */
	if (READ_ONCE(timeline->detached) && dmp_timeline_drained(timeline))
		return true;
	/* Pairs with dmp_timeline_start(). */
	smp_rmb();
	return completed >= point || dmp_timeline_id(timeline) != id;
}

static void report(const struct dmp_stream *stream, struct devmempool_point *args)
{
	args->out_submitted = dmp_timeline_submitted(&stream->timeline);
	args->out_completed = dmp_timeline_completed(&stream->timeline);
}

static int unlock_and_report(struct dmp_stream *stream, struct devmempool_point *args, int err)
{
	report(stream, args);
	dmp_stream_unlock(stream);
	return err;
}

/* The stream, locked, if the point has been submitted; or an ERR_PTR(). */
static struct dmp_stream *lock_point(struct dmp_client *client, struct devmempool_point *args,
				     bool has_deadline)
{
	struct dmp_stream *stream;

	if (args->deadline && !has_deadline)
		return ERR_PTR(-EINVAL);
	stream = dmp_client_lock_stream(client, args->stream);
	if (!stream)
		return ERR_PTR(-ENOENT);
	if (args->point > dmp_timeline_submitted(&stream->timeline))
		return ERR_PTR(unlock_and_report(stream, args, -ERANGE));
	return stream;
}

int dmp_point_submit(struct dmp_client *client, struct devmempool_point *args)
{
	struct dmp_stream *stream = args->point ? ERR_PTR(-EINVAL) : lock_point(client, args,
										false);

	if (IS_ERR(stream))
		return PTR_ERR(stream);
	return unlock_and_report(stream, args, dmp_timeline_submit(&stream->timeline));
}

int dmp_point_complete(struct dmp_client *client, struct devmempool_point *args)
{
	struct dmp_stream *stream = lock_point(client, args, false);

	if (IS_ERR(stream))
		return PTR_ERR(stream);
	dmp_stream_complete(stream, args->point);
	return unlock_and_report(stream, args, 0);
}

/* Needs no lock. A stream is destroyed only once it is drained. */
static bool is_complete(const struct dmp_timeline *timeline, const struct devmempool_point *args)
{
	return dmp_timeline_completed(timeline) >= args->point ||
	       dmp_timeline_id(timeline) != args->stream;
}

static int sleep_until_complete(struct dmp_stream *stream, const struct devmempool_point *args,
				u64 timeout_ns)
{
	struct dmp_timeline *timeline = &stream->timeline;
	int err;

	timeline->sleepers++;
	dmp_timeline_listen(timeline);
	dmp_stream_refresh(stream);
	dmp_stream_unlock(stream);
	err = wait_event_interruptible_hrtimeout(timeline->progress, is_complete(timeline, args),
						 ns_to_ktime(timeout_ns));
	dmp_stream_lock(stream);
	timeline->sleepers--;
	dmp_timeline_listen(timeline);
	return err == -ERESTARTSYS ? -EINTR : -ETIMEDOUT;
}

int dmp_point_wait(struct dmp_client *client, struct devmempool_point *args)
{
	struct dmp_stream *stream = lock_point(client, args, true);
	u64 timeout_ns = dmp_deadline_left(args->deadline, KTIME_MAX);
	int err = -ETIMEDOUT;

	if (IS_ERR(stream))
		return PTR_ERR(stream);
	if (timeout_ns && !is_complete(&stream->timeline, args))
		err = sleep_until_complete(stream, args, timeout_ns);
	if (dmp_stream_id(stream) == args->stream)
		return unlock_and_report(stream, args,
					 is_complete(&stream->timeline, args) ? 0 : err);
	dmp_stream_unlock(stream);
	args->out_submitted = args->point;
	args->out_completed = args->point;
	return 0;
}

int dmp_point_watch(struct dmp_client *client, struct devmempool_point *args)
{
	struct dmp_stream *stream = lock_point(client, args, false);

	if (IS_ERR(stream))
		return PTR_ERR(stream);
	stream->timeline.watch = args->point;
	if (args->point)
		xa_set_mark(&client->streams, stream->index, DMP_STREAM_WATCHED);
	else
		xa_clear_mark(&client->streams, stream->index, DMP_STREAM_WATCHED);
	dmp_timeline_listen(&stream->timeline);
	dmp_stream_refresh(stream);
	if (args->point && is_complete(&stream->timeline, args))
		wake_up_interruptible_all(&client->pollers);
	return unlock_and_report(stream, args, 0);
}

/* Whether any stream has completed the point that it watches. */
bool dmp_watch_is_ready(struct dmp_client *client)
{
	struct dmp_stream *stream;
	unsigned long index;
	bool ready = false;

	xa_for_each_marked(&client->streams, index, stream, DMP_STREAM_WATCHED) {
		const struct dmp_timeline *timeline = &stream->timeline;

		dmp_stream_lock(stream);
		ready = timeline->watch && timeline->watch <= dmp_timeline_completed(timeline);
		dmp_stream_unlock(stream);
		if (ready)
			break;
	}
	return ready;
}

int dmp_point_fence(struct dmp_client *client, u64 stream_id, u64 point, struct dma_fence *fence)
{
	struct dmp_stream *stream = dmp_client_lock_stream(client, stream_id);
	int err;

	if (!stream)
		return -ENOENT;
	err = dmp_timeline_add_fence(&stream->timeline, point, fence);
	dmp_stream_refresh(stream);
	dmp_stream_unlock(stream);
	return err;
}
