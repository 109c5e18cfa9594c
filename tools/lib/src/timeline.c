// SPDX-License-Identifier: MIT
/* A stream's two counters: on its shared page where it has one, and otherwise by ioctl. */
#include <time.h>

#include "page.h"

static int call_point(struct dmp_stream *stream, unsigned int command, uint64_t point,
		      uint64_t deadline, struct devmempool_point *arg)
{
	*arg = (struct devmempool_point){
		.size = sizeof(*arg), .stream = stream->id, .point = point, .deadline = deadline,
	};
	return call_until(stream->pool, command, arg, deadline);
}

/* Whether it had to be raised. */
static bool raise_counter(__u64 *counter, uint64_t point)
{
	__u64 seen = load_relaxed(counter);

	while (seen < point)
		if (__atomic_compare_exchange_n(counter, &seen, point, true, __ATOMIC_SEQ_CST,
						__ATOMIC_RELAXED))
			return true;
	return false;
}

static uint64_t page_completed(struct devmempool_stream_page *page)
{
	uint64_t ours = load_acquire(&page->completed);
	uint64_t modules = load_acquire(&page->module_completed);

	return ours > modules ? ours : modules;
}

static int check_point(struct dmp_stream *stream, uint64_t point)
{
	int err = check_stream(stream);

	if (err)
		return err;
	if (unlikely(point > load_acquire(stream->submitted)))
		return dmpi_fail_point(stream, point);
	return 0;
}

void dmpi_wake_listeners(struct dmp_stream *stream)
{
	struct devmempool_point arg;

	call_point(stream, DEVMEMPOOL_IOC_COMPLETE, 0, 0, &arg);
}

uint64_t dmp_deadline(uint64_t timeout_ns)
{
	struct timespec now;
	uint64_t deadline;

	clock_gettime(CLOCK_MONOTONIC, &now);
	deadline = (uint64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
	return __builtin_add_overflow(deadline, timeout_ns, &deadline) ? DMP_FOREVER : deadline;
}

int64_t dmp_submit(struct dmp_stream *stream)
{
	struct devmempool_point arg;
	int err = check_stream(stream);

	if (err)
		return err;
	if (likely(stream->page))
		return __atomic_add_fetch(stream->submitted, 1, __ATOMIC_SEQ_CST);

	err = call_point(stream, DEVMEMPOOL_IOC_SUBMIT, 0, 0, &arg);
	if (err)
		return dmpi_fail_call(err, "cannot submit");
	raise_counter(stream->submitted, arg.out_submitted);
	return arg.out_submitted;
}

int dmp_complete(struct dmp_stream *stream, uint64_t point)
{
	struct devmempool_point arg;
	int err = check_point(stream, point);

	if (err)
		return err;
	__atomic_add_fetch(&stream->completing, 1, __ATOMIC_ACQUIRE);
	if (unlikely(!stream->page))
		err = call_point(stream, DEVMEMPOOL_IOC_COMPLETE, point, 0, &arg);
	else if (raise_counter(&stream->page->completed, point))
		tell_listeners(stream);
	__atomic_sub_fetch(&stream->completing, 1, __ATOMIC_RELEASE);
	return err ? dmpi_fail_call(err, "cannot complete point %" PRIu64, point) : 0;
}

int dmp_wait(struct dmp_stream *stream, uint64_t point, uint64_t deadline)
{
	struct devmempool_point arg;
	int err = check_point(stream, point);

	if (err)
		return err;
	if (stream->page && point <= page_completed(stream->page))
		return 0;
	err = call_point(stream, DEVMEMPOOL_IOC_WAIT, point, deadline, &arg);
	if (err == -ETIMEDOUT)
		return dmpi_fail(ETIMEDOUT, "point %" PRIu64 " was not complete by the deadline",
				 point);
	return err ? dmpi_fail_call(err, "cannot wait for point %" PRIu64, point) : 0;
}

int dmp_watch(struct dmp_stream *stream, uint64_t point)
{
	struct devmempool_point arg;
	int err = check_point(stream, point);

	if (err)
		return err;
	err = call_point(stream, DEVMEMPOOL_IOC_WATCH, point, 0, &arg);
	return err ? dmpi_fail_call(err, "cannot watch point %" PRIu64, point) : 0;
}

int dmp_attach_fence(struct dmp_stream *stream, uint64_t point, int sync_file)
{
	struct devmempool_fence arg = { .size = sizeof(arg), .point = point, .fd = sync_file };
	int err = check_point(stream, point);

	if (err)
		return err;
	arg.stream = stream->id;
	err = call(stream->pool, DEVMEMPOOL_IOC_FENCE, &arg);
	if (err == -EBADF)
		return dmpi_fail(EBADF, "descriptor %d is not a sync_file", sync_file);
	if (err == -ERANGE)
		return dmpi_fail(ERANGE,
				 "point %" PRIu64 " is not above those of the earlier fences",
				 point);
	return err ? dmpi_fail_call(err, "cannot attach a fence to point %" PRIu64, point) : 0;
}

int dmp_get_timeline(struct dmp_stream *stream, uint64_t *submitted, uint64_t *completed)
{
	struct devmempool_point arg;
	int err = check_stream(stream);

	if (err)
		return err;
	if (stream->page) {
		/* In this order, so that completed is never seen ahead of submitted. */
		arg.out_completed = page_completed(stream->page);
		arg.out_submitted = load_acquire(stream->submitted);
	} else {
		err = call_point(stream, DEVMEMPOOL_IOC_WAIT, 0, 0, &arg);
		if (err)
			return dmpi_fail_call(err, "cannot read the timeline");
		raise_counter(stream->submitted, arg.out_submitted);
	}
	if (submitted)
		*submitted = arg.out_submitted;
	if (completed)
		*completed = arg.out_completed;
	return 0;
}
