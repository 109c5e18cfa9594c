// SPDX-License-Identifier: GPL-2.0
/* The ladder's last rungs: giving way, waiting, and failing. */
#include <linux/slab.h>

#include <devmempool/deadline.h>
#include <devmempool/failure.h>
#include <devmempool/ladder.h>
#include <devmempool/trace.h>

/* Some gains, such as the end of a pin, wake nobody. */
#define MAX_SLEEP_NS	NSEC_PER_SEC

struct dmp_wait {
	struct dmp_waiter waiter;
	struct dmp_wish wish;
	u64 since;
};

/*
 * A stream that always has work queued never lets its memory come free all at
 * once. So while a waiter lacks only what such streams have pending, they get no
 * more. A stream that is stuck keeps nobody waiting in this way.
 */
static bool stands_in_the_way(const struct dmp_stream *stream, const struct dmp_wish *wish)
{
	const struct dmp_pending *pending = &stream->pending;
	const struct dmp_span *span = dmp_spanset_from(&pending->spans, wish->start);

	if (!wish->end || !dmp_timeline_moved_since(&stream->timeline, 0))
		return false;
	return (span && span->start < wish->end) || pending->own_bytes > pending->spans.tally.bytes;
}

/* Lets earlier waiters try first, with the stream unlocked meanwhile. */
void dmp_ladder_give_way(struct dmp_ladder *ladder)
{
	struct dmp_stream *stream = ladder->stream;
	struct dmp_wish first;

	if (stream->pool.settings.fixed || dmp_client_is_fixed(ladder->client))
		return;
	dmp_stream_unlock(stream);
	dmp_waiter_give_way(&stream->region->waiters, ladder->wait ? &ladder->wait->waiter : NULL,
			    &first);
	mutex_lock(&stream->lock);
	ladder->held_back = stands_in_the_way(stream, &first);
}

/**
 * dmp_ladder_fall() - decide between waiting and failing; call with no lock held
 * @ladder: the climb
 * @survey: a survey of now
 * @need: the block that could not be had
 * @denied: a limit or a guarantee refused the last attempt
 *
 * Return: the reason as a negative errno, -ENOMEM or -EINTR.
 */
int dmp_ladder_fall(struct dmp_ladder *ladder, struct dmp_survey *survey,
		    const struct dmp_need *need, bool denied)
{
	u64 client = ladder->client->commons.who.client, stream = dmp_stream_id(ladder->stream);
	struct dmp_shortage shortage;
	int err;

	err = dmp_shortage_explain(&shortage, survey, need, denied);
	if (err)
		return err;
	ladder->largest = shortage.largest;
	if (shortage.hopeless || !dmp_deadline_left(ladder->deadline, 1)) {
		trace_dmp_fail(client, stream, need->shape.len, shortage.reason, shortage.largest);
		dmp_failure_capture(survey, need, &shortage, ladder->flags, ladder->label);
		return -shortage.reason;
	}
	if (!ladder->wait) {
		ladder->wait = kzalloc(sizeof(*ladder->wait), GFP_KERNEL_ACCOUNT);
		if (!ladder->wait)
			return -ENOMEM;
		trace_dmp_wait(client, stream, need->shape.len, shortage.reason, shortage.largest);
	}
	err = dmp_shortage_wish(&shortage, survey, need, ladder->wait->since, &ladder->wait->wish);
	ladder->again = !err;
	return err ?: -shortage.reason;
}

/* The slow part of dmp_ladder_retry(). The first time it only joins the queue. */
int dmp_ladder_wait(struct dmp_ladder *ladder)
{
	struct dmp_region *region = ladder->client->region;
	struct dmp_wait *wait = ladder->wait;
	int err = 0;

	ladder->again = false;
	ladder->retrying = true;
	dmp_stream_unlock(ladder->stream);
	if (wait->waiter.task) {
		err = dmp_waiter_sleep(&region->waiters, &wait->waiter, &wait->wish,
				       dmp_deadline_left(ladder->deadline, MAX_SLEEP_NS));
	} else {
		wait->since = get_jiffies_64();
		dmp_waiter_join(&region->waiters, &wait->waiter, &wait->wish);
		dmp_region_listen(region, 1);
	}
	dmp_stream_lock(ladder->stream);
	if (err || dmp_region_gone(region))
		return err ?: -ENODEV;
	dmp_ladder_give_way(ladder);
	return 0;
}

void dmp_ladder_stop_waiting(struct dmp_ladder *ladder)
{
	struct dmp_region *region = ladder->client->region;

	if (ladder->wait->waiter.task) {
		dmp_waiter_leave(&region->waiters, &ladder->wait->waiter);
		dmp_region_listen(region, -1);
	}
	kfree(ladder->wait);
}
