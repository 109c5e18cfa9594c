// SPDX-License-Identifier: GPL-2.0
/* The calls on a stream's timeline. */
#include <linux/sched/signal.h>

#include <devmempool/deadline.h>
#include <devmempool/streams.h>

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

int dmp_submit(struct dmp_client *client, struct devmempool_point *args)
{
	struct dmp_stream *stream = args->point ? ERR_PTR(-EINVAL) : lock_point(client, args, false);

	if (IS_ERR(stream))
		return PTR_ERR(stream);
	return unlock_and_report(stream, args, dmp_timeline_submit(&stream->timeline));
}

int dmp_complete(struct dmp_client *client, struct devmempool_point *args)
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

int dmp_wait(struct dmp_client *client, struct devmempool_point *args)
{
	struct dmp_stream *stream = lock_point(client, args, true);
	u64 timeout_ns = dmp_deadline_left(args->deadline, KTIME_MAX);
	int err = -ETIMEDOUT;

	if (IS_ERR(stream))
		return PTR_ERR(stream);
	if (timeout_ns && !is_complete(&stream->timeline, args))
		err = sleep_until_complete(stream, args, timeout_ns);
	if (dmp_stream_id(stream) == args->stream)
		return unlock_and_report(stream, args, is_complete(&stream->timeline, args) ? 0 : err);
	dmp_stream_unlock(stream);
	args->out_submitted = args->point;
	args->out_completed = args->point;
	return 0;
}

int dmp_watch(struct dmp_client *client, struct devmempool_point *args)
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
		wake_up_interruptible_all(&client->commons.pollers);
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

int dmp_fence(struct dmp_client *client, u64 stream_id, u64 point, struct dma_fence *fence)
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
