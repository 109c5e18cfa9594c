// SPDX-License-Identifier: GPL-2.0
/* Finding clients, and visiting them and their streams. */
#include <devmempool/client.h>
#include <devmempool/l2.h>
#include <devmempool/pending.h>
#include <devmempool/work.h>

static atomic64_t last_id;

u64 dmp_client_new_id(void)
{
	return atomic64_inc_return(&last_id);
}

u64 dmp_client_last_id(void)
{
	return atomic64_read(&last_id);
}

static void release_client(struct kref *kref)
{
	queue_work(dmp_workqueue, &container_of(kref, struct dmp_client, kref)->release);
}

void dmp_client_put(struct dmp_client *client)
{
	kref_put(&client->kref, release_client);
}

/* A reference to the first client whose id is @id or more; or NULL. */
struct dmp_client *dmp_client_from(struct dmp_region *region, u64 id)
{
	struct dmp_client *client;

	mutex_lock(&region->lock);
	client = dmp_keyed_entry(dmp_keyed_from(&region->clients, id), struct dmp_client, by_id);
	if (client)
		kref_get(&client->kref);
	mutex_unlock(&region->lock);
	return client;
}

/* A reference to the client @id, or with 0 to the viewer's own; or an ERR_PTR(). */
struct dmp_client *dmp_client_find(struct dmp_region *region, const struct dmp_viewer *viewer,
				   u64 id)
{
	struct dmp_client *client;
	int err;

	id = id ?: viewer->client;
	client = dmp_client_from(region, id);
	if (!client)
		return ERR_PTR(-ENOENT);
	if (client->commons.who.client != id)
		err = -ENOENT;
	else if (!dmp_viewer_sees(viewer, &client->commons.who))
		err = -EPERM;
	else
		return client;
	dmp_client_put(client);
	return ERR_PTR(err);
}

/* For dmp_for_each_client(). */
struct dmp_client *dmp_client_step(struct dmp_region *region, struct dmp_client *prev, u64 last)
{
	struct dmp_client *client = dmp_client_from(region, prev ? prev->commons.who.client + 1 : 0);

	if (prev)
		dmp_client_put(prev);
	cond_resched();
	if (!client || client->commons.who.client <= last)
		return client;
	dmp_client_put(client);
	return NULL;
}

/* The stream @id, locked and wholly up to date, however many others it waits for; or NULL. */
struct dmp_stream *dmp_client_lock_settled(struct dmp_client *client, u64 id)
{
	struct dmp_stream *stream = dmp_client_lock_stream(client, id);

	if (stream)
		dmp_pending_retire_shared(stream);
	return stream;
}

/* For dmp_for_each_stream(). */
struct dmp_stream *dmp_client_step_stream(struct dmp_client *client, struct dmp_stream *prev)
{
	unsigned long index, start = 0;
	struct dmp_stream *stream;

	if (prev) {
		start = prev->index + 1;
		dmp_stream_unlock(prev);
	}
	xa_for_each_start(&client->streams, index, stream, start)
		if (dmp_stream_lock_live(stream))
			return stream;
	return NULL;
}

/* Moves what is idle or complete in every stream to L1. Call with no lock held. */
void dmp_client_sweep(struct dmp_client *client)
{
	struct dmp_stream *stream;

	dmp_for_each_stream(stream, client)
		dmp_l2_recycle(stream, 0);
}

/* Notes whether the client holds more than its limit, its uid's or others' guarantees allow. */
void dmp_client_review_limits(struct dmp_client *client)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	struct dmp_region *region = client->region;
	const struct dmp_account *account = l1->account;
	bool over = false;

	mutex_lock(&l1->lock);
	mutex_lock(&region->lock);
	/* One that holds nothing has no cache to check, and may have given up its account. */
	if (l1->charged.now && !l1->pool.settings.fixed)
		over = l1->charged.now > l1->pool.settings.limit ||
		       account->charged > account->limit ||
		       (account->charged > account->guarantee &&
			region->accounts.unmet > dmp_pool_idle(&region->pool));
	WRITE_ONCE(client->commons.over_limit, over);
	mutex_unlock(&region->lock);
	mutex_unlock(&l1->lock);
}
