// SPDX-License-Identifier: GPL-2.0
/* What CONFIGURE sets and reads: a pool's settings, label and peaks, and the names of its addresses. */
#include <linux/sched/signal.h>

#include "client/l2.h"

static void exchange(u64 *setting, __u64 *field, bool set)
{
	if (set)
		WRITE_ONCE(*setting, *field);
	*field = *setting;
}

static void exchange_settings(struct dmp_settings *settings, struct devmempool_configure *args)
{
	exchange(&settings->unit, &args->unit, args->flags & DEVMEMPOOL_SET_UNIT);
	exchange(&settings->limit, &args->limit, args->flags & DEVMEMPOOL_SET_LIMIT);
	exchange(&settings->keep_idle, &args->keep_idle, args->flags & DEVMEMPOOL_SET_KEEP_IDLE);
	exchange(&settings->layer_spans, &args->layer_spans,
		 args->flags & DEVMEMPOOL_SET_LAYER_SPANS);
	exchange(&settings->direct_from, &args->direct_from,
		 args->flags & DEVMEMPOOL_SET_DIRECT_FROM);
}

/* Closes every lease too, since a lease has the old addresses. */
static bool has_live_blocks(struct dmp_client *client)
{
	struct dmp_stream *stream;
	unsigned long index;
	bool any = false;

	xa_for_each(&client->streams, index, stream) {
		if (!dmp_stream_lock_live(stream))
			continue;
		any |= dmp_lease_drain(stream, 0) || stream->nr_blocks || stream->lease.ranges.count.bytes;
		dmp_stream_unlock(stream);
	}
	return any;
}

static int set_label(struct dmp_stream *stream, const char *label)
{
	if (dmp_tally_start(&stream->client->labels, &stream->tally, label, GFP_KERNEL_ACCOUNT))
		return -ENOMEM;
	strscpy_pad(stream->label, label, sizeof(stream->label));
	stream->lease.changes++;
	dmp_stream_tally(stream);
	return 0;
}

static void describe_pool(struct dmp_stream *stream, struct devmempool_configure *args)
{
	struct dmp_range range = dmp_stream_fixed_range(stream);

	memcpy(args->label, stream->label, sizeof(args->label));
	args->address = range.end ? range.start + dmp_stream_shift(stream) : 0;
	args->out_offset = range.end ? dmp_memory_offset(&stream->region->memory, range.start) : 0;
	args->out_length = range.end - range.start;
}

static void keep_peaks(struct devmempool_figures *past, const struct devmempool_figures *peaks)
{
	past->peak_requested = max(past->peak_requested, peaks->peak_requested);
	past->peak_occupied = max(past->peak_occupied, peaks->peak_occupied);
}

/* Its client's peaks stay as they are. */
static void reset_stream_peaks(struct dmp_stream *stream)
{
	struct devmempool_figures peaks = {};
	struct dmp_pool *pool = &stream->pool;

	lockdep_assert_held(&stream->lock);
	dmp_l2_sample(stream);
	dmp_stream_add_history(stream, &peaks);
	dmp_client_lock(stream->client);
	keep_peaks(&stream->client->past, &peaks);
	dmp_client_unlock(stream->client);
	pool->held.peak = pool->held.now;
	pool->requested.peak = pool->requested.now;
	pool->occupied.peak = pool->occupied.now;
	if (stream->lease.head)
		dmp_lease_sample(stream);
}

/* Its region's stay as they are. */
static void reset_client_peaks(struct dmp_client *client)
{
	struct devmempool_figures peaks = {};
	struct dmp_stream *stream;
	unsigned long index;

	xa_for_each(&client->streams, index, stream) {
		if (!dmp_stream_lock_live(stream))
			continue;
		reset_stream_peaks(stream);
		dmp_stream_unlock(stream);
		cond_resched();
	}
	dmp_usage_add_peaks(&client->usage, &peaks);
	dmp_usage_reset_peaks(&client->usage);
	dmp_client_lock(client);
	keep_peaks(&peaks, &client->past);
	client->past.peak_requested = 0;
	client->past.peak_occupied = 0;
	dmp_client_unlock(client);
	dmp_region_lock(client->region);
	keep_peaks(&client->region->past, &peaks);
	client->l1.share.charged.peak = client->l1.share.charged.now;
	dmp_region_unlock(client->region);
}

static bool bounds_cache(const struct dmp_stream *stream, struct devmempool_configure args)
{
	struct dmp_settings settings = stream->pool.settings;

	exchange_settings(&settings, &args);
	return !settings.fixed && !dmp_settings_keep_all(&settings);
}

/*
 * A lease learns of new settings as it is opened again. No block of another unit may stay in it;
 * nor any while a call is under way, which could free one there and so cache more than is allowed.
 */
static int empty_lease(struct dmp_stream *stream, const struct devmempool_configure *args)
{
	bool new_unit = args->flags & DEVMEMPOOL_SET_UNIT && args->unit != stream->pool.settings.unit;
	int err;

	if (!(args->flags & ~(DEVMEMPOOL_SET_LABEL | DEVMEMPOOL_SET_PEAKS)))
		return 0;
	err = dmp_lease_drain(stream, 0);
	if (err || (!new_unit && (stream->lease.drained || !bounds_cache(stream, *args))))
		return err;
	dmp_lease_adopt_sessions(stream, 0, U64_MAX);
	/* That call may have freed one first. */
	return fatal_signal_pending(current) ? -EINTR : dmp_lease_drain(stream, 0);
}

int dmp_stream_configure(struct dmp_client *client, struct devmempool_configure *args)
{
	bool names = args->flags & DEVMEMPOOL_SET_ADDRESS, busy;
	bool resets = args->flags & DEVMEMPOOL_SET_PEAKS;
	struct dmp_l1 *l1 = &client->l1;
	struct dmp_stream *stream;
	int err;

	if (args->flags & DEVMEMPOOL_SET_UNIT &&
	    (args->unit & (args->unit - 1) || args->unit < client->region->min_unit ||
	     args->unit > DMP_MAX_UNIT))
		return -EINVAL;
	if (args->flags & DEVMEMPOOL_SET_LABEL && !memchr(args->label, 0, sizeof(args->label)))
		return -EINVAL;
	if ((names || resets) && !is_power_of_2(args->flags))
		return -EINVAL;
	if (resets && args->stream == DEVMEMPOOL_CLIENT_STREAM)
		reset_client_peaks(client);
	busy = names && args->stream == DEVMEMPOOL_CLIENT_STREAM && has_live_blocks(client);
	stream = dmp_client_lock_settled(client, args->stream);
	if (!stream)
		return -ENOENT;
	err = empty_lease(stream, args);
	if (!err && names)
		err = dmp_stream_name_addresses(stream, args->address, busy);
	else if (!err && args->flags & DEVMEMPOOL_SET_LABEL)
		err = set_label(stream, args->label);
	else if (resets && stream != client->root)
		reset_stream_peaks(stream);
	if (err) {
		dmp_stream_unlock(stream);
		return err;
	}
	describe_pool(stream, args);
	if (stream == client->root) {
		dmp_l1_lock(l1);
		exchange_settings(&l1->pool.settings, args);
		if (!l1->pool.settings.fixed)
			WRITE_ONCE(l1->payer.own.limit, l1->pool.settings.limit);
		dmp_l1_unlock(l1);
		WRITE_ONCE(stream->pool.settings.unit, args->unit);
	} else {
		exchange_settings(&stream->pool.settings, args);
		dmp_l2_trim(stream);
	}
	dmp_stream_unlock(stream);
	if (args->flags && !resets) {
		dmp_client_apply_limits(client, false);
		dmp_client_wake(client);
	}
	return 0;
}
