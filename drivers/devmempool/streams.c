// SPDX-License-Identifier: GPL-2.0
/* Creating, destroying and tuning a client's streams. */
#include <linux/log2.h>

#include <devmempool/figures.h>
#include <devmempool/history.h>
#include <devmempool/l2.h>
#include <devmempool/limits.h>
#include <devmempool/pending.h>
#include <devmempool/reclaim.h>
#include <devmempool/streams.h>
#include <devmempool/window.h>

static atomic64_t last_serial;

static struct dmp_stream *add_stream(struct dmp_client *client)
{
	struct dmp_stream *stream = dmp_stream_new(&client->commons);
	int err;

	if (!stream)
		return ERR_PTR(-ENOMEM);
	err = xa_alloc(&client->streams, &stream->index, stream, XA_LIMIT(1, DMP_MAX_STREAMS),
		       GFP_KERNEL_ACCOUNT);
	if (err) {
		dmp_stream_delete(stream);
		return ERR_PTR(err == -EBUSY ? -EMFILE : err);
	}
	if (stream->index < DMP_FIRST_STREAMS)
		/* Pairs with dmp_client_peek_stream(). */
		smp_store_release(&client->first_streams[stream->index], stream);
	return stream;
}

int dmp_stream_create(struct dmp_client *client, struct devmempool_stream_create *args)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	struct dmp_stream *stream;
	u64 unit;

	mutex_lock(&l1->lock);
	stream = list_first_entry_or_null(&client->unused_streams, struct dmp_stream, unused_node);
	if (stream)
		list_del(&stream->unused_node);
	mutex_unlock(&l1->lock);
	stream = stream ?: add_stream(client);
	if (IS_ERR(stream))
		return PTR_ERR(stream);

	mutex_lock(&l1->lock);
	WRITE_ONCE(client->nr_streams, client->nr_streams + 1);
	unit = l1->pool.settings.unit;
	mutex_unlock(&l1->lock);
	args->out_stream = atomic64_inc_return(&last_serial) << DMP_STREAM_INDEX_BITS | stream->index;
	args->out_page_offset = dmp_shared_page_offset(stream->index);
	dmp_stream_start(stream, args->out_stream, unit);
	return 0;
}

/* Leaves a drained stream with no block and no memory. */
static u64 empty(struct dmp_stream *stream, struct dmp_stream *root)
{
	u64 blocks;

	dmp_l2_unfix(stream);
	blocks = dmp_stream_free_blocks(stream, false);
	mutex_lock_nested(&root->lock, SINGLE_DEPTH_NESTING);
	dmp_pending_transfer(stream, root);
	dmp_l2_sample(stream);
	dmp_l2_sample(root);
	dmp_stream_unlock(root);
	dmp_l2_recycle(stream, 0);
	dmp_stock_drain(&stream->stock, &stream->commons->handles, 0);
	return blocks;
}

int dmp_stream_destroy(struct dmp_client *client, struct devmempool_stream_destroy *args)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	struct devmempool_figures figures;
	struct dmp_stream *stream;

	if (args->stream == DEVMEMPOOL_CLIENT_STREAM)
		return -EINVAL;
	stream = dmp_client_lock_settled(client, args->stream);
	if (!stream)
		return -ENOENT;
	if (stream->busy || !dmp_timeline_drained(&stream->timeline)) {
		dmp_stream_unlock(stream);
		return -EBUSY;
	}
	args->out_blocks = empty(stream, client->root);
	dmp_stream_figures(stream, &figures);
	dmp_timeline_stop(&stream->timeline);
	xa_clear_mark(&client->streams, stream->index, DMP_STREAM_WATCHED);

	mutex_lock(&l1->lock);
	dmp_history_add(&client->past, &figures);
	list_add_tail(&stream->unused_node, &client->unused_streams);
	WRITE_ONCE(client->nr_streams, client->nr_streams - 1);
	mutex_unlock(&l1->lock);
	dmp_stream_unlock(stream);
	dmp_waiters_notify_all(&client->region->waiters);
	return 0;
}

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

int dmp_configure(struct dmp_client *client, struct devmempool_configure *args)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	struct dmp_stream *stream;

	if (args->flags & DEVMEMPOOL_SET_UNIT &&
	    (args->unit & (args->unit - 1) || args->unit < client->region->min_unit ||
	     args->unit > DMP_MAX_UNIT))
		return -EINVAL;
	stream = dmp_client_lock_settled(client, args->stream);
	if (!stream)
		return -ENOENT;
	if (stream == client->root) {
		mutex_lock(&l1->lock);
		exchange_settings(&l1->pool.settings, args);
		dmp_l1_unlock(l1);
		dmp_client_review_limits(client);
		WRITE_ONCE(stream->pool.settings.unit, args->unit);
	} else {
		exchange_settings(&stream->pool.settings, args);
		dmp_l2_trim(stream);
	}
	dmp_stream_unlock(stream);
	if (args->flags)
		dmp_waiters_notify_all(&client->region->waiters);
	return 0;
}

int dmp_recycle(struct dmp_client *client, struct devmempool_recycle *args)
{
	struct dmp_stream *stream;

	args->out_bytes = 0;
	if (args->stream == DEVMEMPOOL_CLIENT_STREAM)
		return dmp_reclaim_client(client, args->keep, &args->out_bytes);
	stream = dmp_client_lock_settled(client, args->stream);
	if (!stream)
		return -ENOENT;
	args->out_bytes = dmp_l2_recycle(stream, args->keep);
	dmp_stream_unlock(stream);
	return 0;
}
