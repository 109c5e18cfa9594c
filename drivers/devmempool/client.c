// SPDX-License-Identifier: GPL-2.0
/* Making, finding and freeing clients. */
#include <linux/slab.h>

#include <devmempool/client.h>
#include <devmempool/l2.h>
#include <devmempool/work.h>

static atomic64_t last_id;

u64 dmp_client_last_id(void)
{
	return atomic64_read(&last_id);
}

static void free_client(struct work_struct *work)
{
	struct dmp_client *client = container_of(work, struct dmp_client, release);
	struct dmp_stream *stream;
	unsigned long index;

	/* A stream's work queues the client's, and the client's visits the streams. */
	xa_for_each(&client->streams, index, stream)
		cancel_work_sync(&stream->timeline.signalled);
	dmp_l1_fini(dmp_client_l1(client));
	xa_for_each(&client->streams, index, stream) {
		dmp_stream_delete(stream);
		cond_resched();
	}
	xa_destroy(&client->streams);
	dmp_handles_fini(&client->commons.handles);
	dmp_identity_fini(&client->commons.who);
	dmp_region_put(client->region);
	kvfree(client);
}

static void release_client(struct kref *kref)
{
	queue_work(dmp_workqueue, &container_of(kref, struct dmp_client, kref)->release);
}

void dmp_client_put(struct dmp_client *client)
{
	kref_put(&client->kref, release_client);
}

static int add_root(struct dmp_client *client)
{
	struct dmp_stream *root = dmp_stream_new(&client->commons);

	if (!root)
		return -ENOMEM;
	if (xa_insert(&client->streams, 0, root, GFP_KERNEL_ACCOUNT)) {
		dmp_stream_delete(root);
		return -ENOMEM;
	}
	dmp_stream_start(root, DEVMEMPOOL_CLIENT_STREAM, dmp_client_l1(client)->pool.settings.unit);
	/* Its L2 keeps nothing, so its blocks come from L1 and go back there. */
	root->pool.settings.direct_from = 1;
	root->pool.settings.keep_idle = 0;
	client->root = root;
	return 0;
}

static int enter_region(struct dmp_client *client)
{
	struct dmp_account *account;

	mutex_lock(&client->region->lock);
	account = dmp_region_enter(client->region, &client->by_id, &client->commons.who);
	dmp_client_l1(client)->account = account;
	mutex_unlock(&client->region->lock);
	return PTR_ERR_OR_ZERO(account);
}

/**
 * dmp_client_create() - make a client for the calling process
 * @region: its region
 * @mapping: where its pages will be mapped, or NULL; must last until dmp_client_end()
 *
 * Return: the client, to be ended by dmp_client_end(); or an ERR_PTR().
 */
struct dmp_client *dmp_client_create(struct dmp_region *region, struct address_space *mapping)
{
	struct dmp_client *client = kvzalloc(sizeof(*client), GFP_KERNEL_ACCOUNT);
	struct dmp_commons *commons;
	int err;

	if (!client)
		return ERR_PTR(-ENOMEM);
	commons = &client->commons;
	client->region = dmp_region_get(region);
	kref_init(&client->kref);
	xa_init_flags(&client->streams, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&client->unused_streams);
	mutex_init(&client->end_lock);
	INIT_WORK(&client->release, free_client);
	dmp_identity_init(&commons->who, atomic64_inc_return(&last_id));
	dmp_handles_init(&commons->handles);
	mutex_init(&commons->sessions.lock);
	init_waitqueue_head(&commons->pollers);
	dmp_l1_init(&commons->l1, region, commons->who.client, dmp_client_work);
	commons->l1.mapping = mapping;

	err = add_root(client) ?: enter_region(client);
	if (!err)
		return client;
	free_client(&client->release);
	return ERR_PTR(err);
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
