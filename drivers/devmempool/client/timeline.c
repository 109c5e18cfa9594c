// SPDX-License-Identifier: GPL-2.0
/* Advancing a stream's timeline by a call, its shared page or a fence, and waiting for it. */
#include <linux/dma-fence.h>
#include <linux/jiffies.h>
#include <linux/poll.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "client/l2.h"

/* A timeline that has completed nothing for this long is no longer taken to be moving. */
#define MOVING_FOR	HZ

struct fenced_point {
	struct list_head node;
	u64 point;
	struct dma_fence *fence;
	struct dma_fence_cb callback;
	struct dmp_timeline *timeline;
};

int dmp_timeline_init(struct dmp_timeline *timeline, work_func_t signalled)
{
	static_assert(sizeof(*timeline->page) <= PAGE_SIZE);

	atomic64_set(&timeline->id, DMP_NO_STREAM);
	INIT_LIST_HEAD(&timeline->fences);
	dmp_spanset_init(&timeline->done, NULL);
	init_waitqueue_head(&timeline->progress);
	INIT_WORK(&timeline->signalled, signalled);
	timeline->page = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	return timeline->page ? 0 : -ENOMEM;
}

/* It is drained, so it has no fence. */
void dmp_timeline_fini(struct dmp_timeline *timeline)
{
	cancel_work_sync(&timeline->signalled);
	dmp_spanset_clear(&timeline->done);
	free_page((unsigned long)timeline->page);
}

/* Gives a stopped timeline to a new stream. */
void dmp_timeline_start(struct dmp_timeline *timeline, u64 id, bool unordered)
{
	/* Pairs with dmp_timeline_reached(): whoever sees these counters sees the old id gone. */
	smp_wmb();
	memset(timeline->page, 0, sizeof(*timeline->page));
	atomic64_set(&timeline->submitted, 0);
	atomic64_set(&timeline->completed, 0);
	timeline->unordered = unordered;
	WRITE_ONCE(timeline->page_completes, !unordered);
	timeline->last_fenced = 0;
	atomic64_set(&timeline->import_point, 0);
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

/* Asks for a call with each completion up to @stamp. Returns whether any is to come. */
bool dmp_timeline_await_import(struct dmp_timeline *timeline, u64 stamp)
{
	u64 point = READ_ONCE(timeline->unordered) ? stamp & ~DMP_ALONE : stamp;
	s64 last = atomic64_read(&timeline->import_point);

	if (point <= dmp_timeline_completed(timeline))
		return false;
	while ((u64)last < point && !atomic64_try_cmpxchg(&timeline->import_point, &last, point))
		;
	dmp_timeline_flag(timeline, DMP_LISTEN_IMPORT, true);
	/* Pairs with userspace's barrier between completing and reading listeners. */
	smp_mb();
	return true;
}

/* Stops asking once they have come. Returns whether another stream's import may have waited. */
bool dmp_timeline_pass_imports(struct dmp_timeline *timeline)
{
	s64 last = atomic64_read(&timeline->import_point);

	if ((u64)last <= dmp_timeline_completed(timeline)) {
		dmp_timeline_flag(timeline, DMP_LISTEN_IMPORT, false);
		/* Orders the flag before the check that no later import has come meanwhile. */
		smp_mb();
		if (!atomic64_try_cmpxchg(&timeline->import_point, &last, 0))
			dmp_timeline_flag(timeline, DMP_LISTEN_IMPORT, true);
	}
	return READ_ONCE(timeline->awaited);
}

static u64 last_point(const struct dmp_timeline *timeline)
{
	return timeline->unordered ? DMP_ALONE - 1 : U64_MAX;
}

static void raise_submitted(struct dmp_timeline *timeline, u64 point)
{
	if (point <= dmp_timeline_submitted(timeline) || point > last_point(timeline))
		return;
	if (dmp_timeline_drained(timeline))
		timeline->busy_since = get_jiffies_64();
	atomic64_set(&timeline->submitted, point);
	dmp_shared_write(&timeline->page->module_submitted, point);
}

static int dmp_timeline_submit(struct dmp_timeline *timeline)
{
	if (dmp_timeline_submitted(timeline) == last_point(timeline))
		return -EOVERFLOW;
	raise_submitted(timeline, dmp_timeline_submitted(timeline) + 1);
	return 0;
}

static void drop_fence(struct dmp_timeline *timeline, struct fenced_point *fenced)
{
	/* This also waits for a callback that is running. */
	dma_fence_remove_callback(fenced->fence, &fenced->callback);
	dma_fence_put(fenced->fence);
	list_del(&fenced->node);
	timeline->nr_fences--;
	kfree(fenced);
}

/* The last fence whose point is at most @point, or NULL. */
static struct fenced_point *fence_up_to(const struct dmp_timeline *timeline, u64 point)
{
	struct fenced_point *fenced;

	list_for_each_entry_reverse(fenced, &timeline->fences, node)
		if (fenced->point <= point)
			return fenced;
	return NULL;
}

/* Follows the completion of the points after @before, up to @last. */
static void announce(struct dmp_timeline *timeline, u64 before, u64 last)
{
	struct dmp_stream *stream = container_of(timeline, struct dmp_stream, timeline);

	timeline->progress_at = get_jiffies_64();
	WRITE_ONCE(timeline->completions, timeline->completions + 1);
	if (timeline->sleepers)
		wake_up_all(&timeline->progress);
	if (timeline->watch > before && timeline->watch <= last) {
		dmp_timeline_listen(timeline);
		wake_up_interruptible_poll(&stream->client->pollers, EPOLLIN | EPOLLRDNORM);
	}
}

/* A point that completes on the page may be the last gap before others, so we must hear of it. */
static void listen_for_gap(struct dmp_timeline *timeline)
{
	dmp_timeline_flag(timeline, DMP_LISTEN_GAP, timeline->page_completes && timeline->done.count.spans);
}

/* Lets the library complete on the page those points of an unordered stream that come in order. */
void dmp_timeline_trust_page(struct dmp_timeline *timeline)
{
	WRITE_ONCE(timeline->page_completes, true);
	listen_for_gap(timeline);
}

/* Completes every point up to @point, which has been submitted. Returns whether any was not. */
bool dmp_timeline_complete(struct dmp_timeline *timeline, u64 point)
{
	u64 before = dmp_timeline_completed(timeline);
	struct fenced_point *fenced, *next;

	if (point <= before)
		return false;
	atomic64_set_release(&timeline->completed, point);
	dmp_shared_write(&timeline->page->module_completed, point);
	list_for_each_entry_safe(fenced, next, &timeline->fences, node) {
		if (fenced->point > point)
			break;
		drop_fence(timeline, fenced);
	}
	if (unlikely(timeline->unordered)) {
		dmp_spanset_remove_range(&timeline->done, 0, point + 1);
		listen_for_gap(timeline);
	}
	announce(timeline, before, point);
	timeline->busy_since = timeline->progress_at;
	return true;
}

static bool is_done(const struct dmp_timeline *timeline, u64 point)
{
	return dmp_timeline_has_passed(timeline, timeline->unordered ? point | DMP_ALONE : point);
}

/* Completes one point of an unordered stream. It has no fence, and there is a node for it. */
static void complete_alone(struct dmp_stream *stream, u64 point)
{
	struct dmp_timeline *timeline = &stream->timeline;
	const struct dmp_span *run;

	run = dmp_spanset_add(&timeline->done, dmp_spares_get(timeline->done.spares, point, 1));
	if (run->start == dmp_timeline_completed(timeline) + 1) {
		dmp_timeline_complete(timeline, dmp_span_end(run) - 1);
	} else {
		announce(timeline, point - 1, point);
		listen_for_gap(timeline);
	}
	dmp_pending_retire_alone(stream, point);
	dmp_stream_progress(stream);
}

/* Follows complete_alone(), since the gap may have closed on the page meanwhile. Drops fences. */
static void look_at_gap(struct dmp_stream *stream)
{
	/* Pairs with userspace's barrier between completing and reading listeners. */
	smp_mb();
	if (dmp_timeline_refresh(&stream->timeline))
		dmp_stream_progress(stream);
}

/* Makes sure of a node for each fence, and for one more point. */
static int reserve_run(struct dmp_timeline *timeline, u64 point)
{
	struct dmp_spanset *done = &timeline->done;

	if (done->count.spans >= DMP_MAX_DONE_RUNS && !is_done(timeline, point - 1) &&
	    !dmp_spanset_at(done, point + 1))
		return -EMFILE;
	return dmp_spares_reserve(done->spares, timeline->nr_fences + 1);
}

static int complete_unordered(struct dmp_stream *stream, u64 point)
{
	struct dmp_timeline *timeline = &stream->timeline;
	struct fenced_point *fenced = fence_up_to(timeline, point);
	int err = is_done(timeline, point) ? -EALREADY : reserve_run(timeline, point);

	if (err)
		return err;
	if (fenced && fenced->point == point)
		drop_fence(timeline, fenced);
	complete_alone(stream, point);
	look_at_gap(stream);
	return 0;
}

/* Under HOLD, no fence proves that a dead client's device has stopped. */
static bool fences_count(struct dmp_timeline *timeline)
{
	return !timeline->detached ||
	       !READ_ONCE(container_of(timeline, struct dmp_stream, timeline)->client->hold);
}

/* Completes the points of an unordered stream whose fences have signalled. Not for a visitor. */
void dmp_stream_take_fences(struct dmp_stream *stream)
{
	struct dmp_timeline *timeline = &stream->timeline;
	struct fenced_point *fenced, *next;

	lockdep_assert_held(&stream->lock);
	/* They will count once the device has gone, and do not signal twice. */
	if (!fences_count(timeline))
		return;
	/* Pairs with on_signal(): we see the fence, or it sets this again. */
	smp_store_mb(timeline->has_signalled, false);
	list_for_each_entry_safe(fenced, next, &timeline->fences, node) {
		u64 point = fenced->point;

		if (!timeline->unordered || !dma_fence_is_signaled(fenced->fence))
			continue;
		drop_fence(timeline, fenced);
		complete_alone(stream, point);
	}
	look_at_gap(stream);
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
		if (point > dmp_timeline_submitted(timeline) || !timeline->page_completes)
			point = 0;
	}
	if (unlikely(timeline->unordered)) {
		const struct dmp_span *run = dmp_spanset_at(&timeline->done, point + 1);

		return dmp_timeline_complete(timeline, run ? dmp_span_end(run) - 1 : point);
	}
	if (!fences_count(timeline))
		return false;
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

	if (fenced->timeline->unordered)
		/* Pairs with dmp_stream_take_fences(). */
		smp_store_release(&fenced->timeline->has_signalled, true);
	queue_work(dmp_workqueue, &fenced->timeline->signalled);
}

/* Room for one more fence, for add_fence() or kfree(); or an ERR_PTR(). */
static struct fenced_point *new_fence(struct dmp_timeline *timeline, u64 point)
{
	int err = timeline->nr_fences == DMP_MAX_FENCES ? -EMFILE : 0;

	if (!err && timeline->unordered)
		err = reserve_run(timeline, point);
	if (err)
		return ERR_PTR(err);
	return kzalloc(sizeof(struct fenced_point), GFP_KERNEL_ACCOUNT) ?: ERR_PTR(-ENOMEM);
}

/* Lets @fence complete @point. Refresh afterwards, as it may have signalled already. */
static void add_fence(struct dmp_timeline *timeline, struct fenced_point *fenced, u64 point,
		      struct dma_fence *fence)
{
	struct fenced_point *before = fence_up_to(timeline, point);

	fenced->point = point;
	fenced->fence = dma_fence_get(fence);
	fenced->timeline = timeline;
	list_add(&fenced->node, before ? &before->node : &timeline->fences);
	timeline->nr_fences++;
	timeline->last_fenced = point;
	if (dma_fence_add_callback(fence, &fenced->callback, on_signal) && timeline->unordered)
		WRITE_ONCE(timeline->has_signalled, true);
}

static int attach_fence(struct dmp_timeline *timeline, u64 point, struct dma_fence *fence)
{
	struct fenced_point *fenced = fence_up_to(timeline, point);

	if (point > dmp_timeline_submitted(timeline) ||
	    (timeline->unordered ? !point || (fenced && fenced->point == point) :
				   point <= timeline->last_fenced))
		return -ERANGE;
	if (is_done(timeline, point)) {
		timeline->last_fenced = point;
		return 0;
	}
	fenced = new_fence(timeline, point);
	if (!IS_ERR(fenced))
		add_fence(timeline, fenced, point, fence);
	return PTR_ERR_OR_ZERO(fenced);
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
	/* On an unordered one, a point that is stuck holds memory while others complete. */
	return time_before64(get_jiffies_64(),
			     min(timeline->progress_at, timeline->busy_since) + MOVING_FOR);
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

	if (!READ_ONCE(timeline->detached) && READ_ONCE(timeline->page_completes) &&
	    claimed <= dmp_timeline_peek_submitted(timeline))
		completed = max(completed, claimed);
	/* An ended client's drained stream has done all that it will, whatever its page said. */
	if (READ_ONCE(timeline->detached) && dmp_timeline_drained(timeline))
		return true;
	/* Pairs with dmp_timeline_start(). */
	smp_rmb();
	return completed >= point || dmp_timeline_id(timeline) != id;
}

static int unlock_and_report(struct dmp_stream *stream, struct devmempool_point *args, int err)
{
	args->out_submitted = dmp_timeline_submitted(&stream->timeline);
	args->out_completed = dmp_timeline_completed(&stream->timeline);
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
	if (stream->timeline.unordered && args->point)
		return unlock_and_report(stream, args, complete_unordered(stream, args->point));
	dmp_stream_complete(stream, args->point);
	return unlock_and_report(stream, args, 0);
}

/* A stream is destroyed only once it is drained. */
static bool is_complete(const struct dmp_timeline *timeline, const struct devmempool_point *args)
{
	return dmp_timeline_id(timeline) != args->stream || is_done(timeline, args->point);
}

/* Whether to look again, with the lock. */
static bool has_news(const struct dmp_timeline *timeline, const struct devmempool_point *args,
		     bool unordered, unsigned int completions)
{
	if (unordered)
		return READ_ONCE(timeline->completions) != completions;
	return dmp_timeline_completed(timeline) >= args->point ||
	       dmp_timeline_id(timeline) != args->stream;
}

/* Returns 0 if the point may be complete now, -ETIMEDOUT or -EINTR. */
static int sleep_for_point(struct dmp_stream *stream, const struct devmempool_point *args)
{
	u64 timeout_ns = dmp_deadline_left(args->deadline, KTIME_MAX);
	struct dmp_timeline *timeline = &stream->timeline;
	unsigned int completions = timeline->completions;
	bool unordered = timeline->unordered;
	int err;

	if (!timeout_ns)
		return -ETIMEDOUT;
	timeline->sleepers++;
	dmp_timeline_listen(timeline);
	dmp_stream_refresh(stream);
	dmp_stream_unlock(stream);
	err = wait_event_interruptible_hrtimeout(timeline->progress,
						 has_news(timeline, args, unordered, completions),
						 ns_to_ktime(timeout_ns));
	dmp_stream_lock(stream);
	timeline->sleepers--;
	dmp_timeline_listen(timeline);
	if (err == -ERESTARTSYS || signal_pending(current))
		return -EINTR;
	return err ? -ETIMEDOUT : 0;
}

int dmp_point_wait(struct dmp_client *client, struct devmempool_point *args)
{
	struct dmp_stream *stream = lock_point(client, args, true);
	int err = 0;

	if (IS_ERR(stream))
		return PTR_ERR(stream);
	while (!err && !is_complete(&stream->timeline, args))
		err = sleep_for_point(stream, args);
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
		ready = timeline->watch && is_done(timeline, timeline->watch);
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
	err = attach_fence(&stream->timeline, point, fence);
	dmp_stream_refresh(stream);
	dmp_stream_unlock(stream);
	return err;
}

/* Takes the next point where the client's own threads do, so that both may submit at once. */
static int submit_on_page(struct dmp_timeline *timeline)
{
	__u64 *counter = &timeline->page->submitted;
	u64 last = dmp_timeline_submitted(timeline), point;

	if (last == last_point(timeline))
		return -EOVERFLOW;
	point = atomic64_inc_return((atomic64_t *)counter);
	/* The page is behind if the client submits by ioctl, and may hold anything. */
	if (point <= last || point > last_point(timeline)) {
		point = last + 1;
		dmp_shared_write(counter, point);
	}
	raise_submitted(timeline, point);
	return 0;
}

/* Takes the next point, and lets @fence, which has not signalled, complete it. */
int dmp_point_submit_fenced(struct dmp_client *client, u64 stream_id, struct dma_fence *fence,
			    u64 *point)
{
	struct dmp_stream *stream = dmp_client_lock_stream(client, stream_id);
	struct dmp_timeline *timeline;
	struct fenced_point *fenced;
	int err;

	if (!stream)
		return -ENOENT;
	timeline = &stream->timeline;
	fenced = new_fence(timeline, dmp_timeline_submitted(timeline) + 1);
	err = PTR_ERR_OR_ZERO(fenced) ?: submit_on_page(timeline);
	if (!err) {
		*point = dmp_timeline_submitted(timeline);
		add_fence(timeline, fenced, *point, fence);
	} else if (!IS_ERR(fenced)) {
		kfree(fenced);
	}
	dmp_stream_unlock(stream);
	return err;
}
