/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A client: an open file, its streams and its L1. After the file has gone, the
 * client stays in its region until all its memory is back.
 */
#ifndef _DEVMEMPOOL_CLIENT_H
#define _DEVMEMPOOL_CLIENT_H

#include <devmempool/stream.h>

/* Marks, among a client's streams, those that have a point to watch. */
#define DMP_STREAM_WATCHED	XA_MARK_1
#define DMP_FIRST_STREAMS	16

/**
 * struct dmp_client - a client
 * @streams: its streams by index, destroyed ones too
 * @first_streams: some of those again, to spare the warm path a search; set once
 * @root: stream 0
 * @region: its region
 * @commons: what its streams share, with the client's lock
 * @by_id: its place in the region
 * @kref: keeps this struct; the region has one reference until the client leaves
 * @sweep_from: the index of the stream whose cache is to be emptied next
 * @hold: it is to be held if it ends with work in flight
 * @unused_streams: destroyed streams; under the client's lock
 * @nr_streams: live streams beside @root; under the client's lock
 * @past: the counts and peaks of destroyed streams; under the client's lock
 * @end_lock: guards what follows; outside every stream's lock
 * @ended: its file has gone
 * @left: it has left the region
 * @pins_module: it holds a reference to the module
 * @ended_at: when it ended, in jiffies
 * @grace: its grace period, in jiffies
 * @release: frees it, after its own work has stopped
 */
struct dmp_client {
	struct xarray streams;
	struct dmp_stream *first_streams[DMP_FIRST_STREAMS];
	struct dmp_stream *root;
	struct dmp_region *region;
	struct dmp_commons commons;

	struct dmp_keyed by_id;
	struct kref kref;
	u32 sweep_from;
	bool hold;
	struct list_head unused_streams;
	u32 nr_streams;
	struct devmempool_figures past;

	struct mutex end_lock;
	bool ended;
	bool left;
	bool pins_module;
	u64 ended_at;
	u64 grace;
	struct work_struct release;
};

static inline struct dmp_l1 *dmp_client_l1(struct dmp_client *client)
{
	return &client->commons.l1;
}

static inline bool dmp_client_is_fixed(const struct dmp_client *client)
{
	return READ_ONCE(client->commons.l1.pool.settings.fixed);
}

/* The struct that the stream @id has, if it exists; or perhaps another stream's, or NULL. */
static inline struct dmp_stream *dmp_client_peek_stream(struct dmp_client *client, u64 id)
{
	unsigned long index = id & (BIT(DMP_STREAM_INDEX_BITS) - 1);
	struct dmp_stream *stream;

	/* The remainder also bounds speculation. Pairs with the release in add_stream(). */
	stream = smp_load_acquire(&client->first_streams[index % DMP_FIRST_STREAMS]);
	if (likely(stream && index < DMP_FIRST_STREAMS))
		return stream;
	return xa_load(&client->streams, index);
}

/* The stream @id, locked, for the caller to refresh; or NULL. */
static inline struct dmp_stream *dmp_client_lock_stale(struct dmp_client *client, u64 id)
{
	struct dmp_stream *stream = dmp_client_peek_stream(client, id);

	if (unlikely(!stream))
		return NULL;
	mutex_lock(&stream->lock);
	if (unlikely(dmp_stream_id(stream) != id)) {
		mutex_unlock(&stream->lock);
		return NULL;
	}
	return stream;
}

/* The stream @id, locked and refreshed; or NULL. */
static inline struct dmp_stream *dmp_client_lock_stream(struct dmp_client *client, u64 id)
{
	struct dmp_stream *stream = dmp_client_lock_stale(client, id);

	if (stream)
		dmp_stream_refresh(stream);
	return stream;
}

struct dmp_stream *dmp_client_lock_settled(struct dmp_client *client, u64 id);
void dmp_client_put(struct dmp_client *client);
struct dmp_client *dmp_client_from(struct dmp_region *region, u64 id);
struct dmp_client *dmp_client_find(struct dmp_region *region, const struct dmp_viewer *viewer,
				   u64 id);
u64 dmp_client_new_id(void);
u64 dmp_client_last_id(void);
struct dmp_client *dmp_client_step(struct dmp_region *region, struct dmp_client *prev, u64 last);
struct dmp_stream *dmp_client_step_stream(struct dmp_client *client, struct dmp_stream *prev);
void dmp_client_sweep(struct dmp_client *client);
void dmp_client_review_limits(struct dmp_client *client);

/* Visits the clients that are there now, with a reference and no lock. Put one to break out. */
#define dmp_for_each_client(client, region)					\
	for (u64 last_ = ((client) = NULL, dmp_client_last_id());		\
	     ((client) = dmp_client_step(region, client, last_));)

/* Visits the live streams, each locked and refreshed. Unlock one to break out. */
#define dmp_for_each_stream(stream, client) \
	for ((stream) = NULL; ((stream) = dmp_client_step_stream(client, stream));)

/* ending.c */
extern unsigned int dmp_grace_ms;
void dmp_client_work(struct work_struct *work);
void dmp_client_end(struct dmp_client *client);
int dmp_client_hurry(struct dmp_client *client);
bool dmp_client_release(struct dmp_client *client, u64 *bytes);

/* opening.c */
struct dmp_client *dmp_client_create(struct dmp_region *region, struct address_space *mapping);

#endif /* _DEVMEMPOOL_CLIENT_H */
