// SPDX-License-Identifier: GPL-2.0
/* Making a client, and undoing that when its last reference has gone. */
#include <linux/slab.h>

#include <devmempool/client.h>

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
	dmp_identity_init(&commons->who, dmp_client_new_id());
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
