// SPDX-License-Identifier: GPL-2.0
/* Granting a pool's blocks to its importers, and each way in which a grant ends. */
#include <linux/slab.h>

#include "client/grant.h"

struct grant {
	struct dmp_keeper keeper;
	struct rb_node by_number;
	u64 number;
	u64 offset;
	u64 len;
	u64 requested;
	bool accepted;
};

#define grantee_of(node)	rb_entry_safe(node, struct dmp_grantee, by_handle)
#define grant_of(node)		rb_entry_safe(node, struct grant, by_number)

/* One sequence for all pools, so that a number which reaches the wrong importer names nothing. */
static atomic64_t last_number;

static int handle_from(const void *handle, const struct rb_node *node)
{
	return *(const u64 *)handle > grantee_of(node)->handle;
}

static bool handle_less(struct rb_node *a, const struct rb_node *b)
{
	return grantee_of(a)->handle < grantee_of(b)->handle;
}

static int number_from(const void *number, const struct rb_node *node)
{
	return *(const u64 *)number > grant_of(node)->number;
}

static bool number_less(struct rb_node *a, const struct rb_node *b)
{
	return grant_of(a)->number < grant_of(b)->number;
}

static struct dmp_grantee *grantee_from(struct dmp_client *owner, u64 handle)
{
	lockdep_assert_held(&owner->grantees_lock);
	return grantee_of(rb_find_first(&handle, &owner->grantees, handle_from));
}

static struct dmp_grantee *find_grantee(struct dmp_client *owner, u64 handle)
{
	struct dmp_grantee *grantee = grantee_from(owner, handle);

	return grantee && grantee->handle == handle ? grantee : NULL;
}

static struct grant *grant_from(const struct dmp_grantee *grantee, u64 number)
{
	lockdep_assert_held(&grantee->owner->grantees_lock);
	return grant_of(rb_find_first(&number, &grantee->grants, number_from));
}

static struct grant *find_grant(const struct dmp_grantee *grantee, u64 number)
{
	struct grant *grant = grant_from(grantee, number);

	return grant && grant->number == number ? grant : NULL;
}

/* Never locks the owner's stream, which must not wait for an importer that is short of CPU. */
static void end_grant(struct dmp_grantee *grantee, struct grant *grant)
{
	rb_erase(&grant->by_number, &grantee->grants);
	grantee->count.spans--;
	grantee->count.bytes -= grant->len;
	dmp_keeper_end_later(&grant->keeper);
}

/* Whose accepted grants end with the others. */
enum accepted_by { NOBODY, READERS, ANYONE };

/* Ends grants that a grantee has now. */
static int end_grants(struct dmp_client *owner, u64 handle, enum accepted_by whose)
{
	u64 last = atomic64_read(&last_number), number = 0;
	struct dmp_grantee *grantee;
	struct grant *grant;

	do {
		spin_lock(&owner->grantees_lock);
		/* Each time, since only the lock keeps another client's grantee. */
		grantee = find_grantee(owner, handle);
		grant = grantee ? grant_from(grantee, number + 1) : NULL;
		if (grant)
			number = grant->number;
		if (grant && number <= last &&
		    (!grant->accepted || whose >= (grantee->writes ? ANYONE : READERS)))
			end_grant(grantee, grant);
		spin_unlock(&owner->grantees_lock);
		cond_resched();
	} while (grant && number < last);
	return grantee || number ? 0 : -ENOENT;
}

/* Makes a grantee of @import, which is to be @block's, and whose dma-buf has the keeper @pool. */
int dmp_grantee_start(struct dmp_import *import, struct dmp_block *block,
		      const struct dmp_keeper *pool)
{
	struct dmp_grantee *grantee = kmalloc(sizeof(*grantee), GFP_KERNEL_ACCOUNT);
	struct dmp_client *owner = pool->client;
	bool is_new;

	if (!grantee)
		return -ENOMEM;
	*grantee = (struct dmp_grantee){
		.handle = block->handle,
		.owner = owner,
		.client = block->stream->client,
		.pool = dmp_span_range(pool->block->span),
		.dmabuf = READ_ONCE(pool->block->ext->dmabuf),
		.writes = import->direction != DMA_TO_DEVICE,
	};
	spin_lock(&owner->grantees_lock);
	/* Two clients can have the same handle once the serial numbers have wrapped. */
	is_new = !find_grantee(owner, grantee->handle);
	if (is_new)
		rb_add(&grantee->by_handle, &owner->grantees, handle_less);
	spin_unlock(&owner->grantees_lock);
	if (!is_new) {
		kfree(grantee);
		return -EMFILE;
	}
	kref_get(&owner->kref);
	import->grantee = grantee;
	return 0;
}

static void close(struct dmp_grantee *grantee)
{
	spin_lock(&grantee->owner->grantees_lock);
	grantee->closed = true;
	spin_unlock(&grantee->owner->grantees_lock);
}

/* Follows the free of its import. A visitor leaves the walk to that import's end. */
void dmp_grantee_detach(struct dmp_grantee *grantee, bool visitor)
{
	close(grantee);
	if (!visitor)
		end_grants(grantee->owner, grantee->handle, NOBODY);
}

/* Follows the end of its client with work in flight. That keeps the pool, so late reads do no harm. */
void dmp_grantee_close(struct dmp_grantee *grantee)
{
	close(grantee);
	end_grants(grantee->owner, grantee->handle, READERS);
}

/* Follows the end of its import, which has no slice left. */
void dmp_grantee_end(struct dmp_grantee *grantee)
{
	struct dmp_client *owner = grantee->owner;

	close(grantee);
	end_grants(owner, grantee->handle, ANYONE);
	spin_lock(&owner->grantees_lock);
	rb_erase(&grantee->by_handle, &owner->grantees);
	spin_unlock(&owner->grantees_lock);
	dmp_client_put(owner);
	kfree(grantee);
}

static int add_grant(struct dmp_grantee *grantee, struct grant *grant, struct dmp_block *block)
{
	const struct dmp_span *span = block->span;

	if (!grantee || grantee->closed || dmp_client_has_ended(grantee->client))
		return -ENOENT;
	if (!span || span->start < grantee->pool.start || dmp_span_end(span) > grantee->pool.end)
		return -EINVAL;
	if (grantee->count.spans == DMP_MAX_GRANTS)
		return -EMFILE;
	/* Cannot fail, or allocate: the block has its extension. */
	dmp_keeper_start(&grant->keeper, block);
	if (!block->ext->attachments)
		WRITE_ONCE(block->ext->dmabuf, grantee->dmabuf);
	grant->number = atomic64_inc_return(&last_number);
	grant->offset = span->start - grantee->pool.start;
	grant->len = span->len;
	grant->requested = block->requested;
	grant->accepted = false;
	rb_add(&grant->by_number, &grantee->grants, number_less);
	grantee->count.spans++;
	grantee->count.bytes += span->len;
	return 0;
}

static int revoke(struct dmp_client *client, u64 handle)
{
	const struct dmp_grantee *grantee;
	bool writes;

	spin_lock(&client->grantees_lock);
	grantee = find_grantee(client, handle);
	writes = grantee && grantee->writes;
	spin_unlock(&client->grantees_lock);
	return writes ? -EBUSY : end_grants(client, handle, READERS);
}

/* Does DEVMEMPOOL_IOC_GRANT. */
int dmp_block_grant(struct dmp_client *client, struct devmempool_grant *args)
{
	struct dmp_block *block;
	struct grant *grant;
	int err = -ENOMEM;

	args->out_grant = 0;
	if (args->flags & DEVMEMPOOL_GRANT_REVOKE)
		return args->handle ? -EINVAL : revoke(client, args->attachment);
	block = dmp_block_lock(client, args->handle);
	if (!block)
		return -ENOENT;
	grant = kmalloc(sizeof(*grant), GFP_KERNEL_ACCOUNT);
	if (grant && dmp_block_get_ext(block)) {
		spin_lock(&client->grantees_lock);
		err = add_grant(find_grantee(client, args->attachment), grant, block);
		if (!err)
			args->out_grant = grant->number;
		spin_unlock(&client->grantees_lock);
	}
	dmp_stream_unlock(block->stream);
	if (err)
		kfree(grant);
	return err;
}

/* Takes back a grant that its owner could not be told of, unless its number has been guessed. */
void dmp_grant_undo(struct dmp_client *owner, const struct devmempool_grant *args)
{
	struct dmp_grantee *grantee;
	struct grant *grant;

	spin_lock(&owner->grantees_lock);
	grantee = find_grantee(owner, args->attachment);
	grant = grantee ? find_grant(grantee, args->out_grant) : NULL;
	if (grant && !grant->accepted)
		end_grant(grantee, grant);
	spin_unlock(&owner->grantees_lock);
}

/* Changes whether a grant has been accepted, and copies it. False if that would change nothing. */
static bool set_accepted(struct dmp_grantee *grantee, u64 number, bool accepted, struct grant *copy)
{
	struct grant *grant;
	bool changes;

	spin_lock(&grantee->owner->grantees_lock);
	grant = find_grant(grantee, number);
	changes = grant && grant->accepted != accepted;
	if (changes) {
		grant->accepted = accepted;
		*copy = *grant;
	}
	spin_unlock(&grantee->owner->grantees_lock);
	return changes;
}

/* Counts the extents of a part of an import, and writes them to @to unless that is NULL. */
static u32 cut_extents(const struct dmp_import *import, u64 offset, u64 len,
		       struct devmempool_extent *to)
{
	u32 count = 0;

	for (u32 i = 0; i < import->count && len; i++) {
		const struct devmempool_extent *from = &import->extents[i];
		u64 step = min(len, dmp_room(from->length, offset));

		if (step && to)
			to[count] = (struct devmempool_extent){ from->address + offset, step };
		count += !!step;
		len -= step;
		offset = dmp_room(offset, from->length);
	}
	return count;
}

/* Accepts a grant to a live block's grantee. Returns the slice, or an ERR_PTR(). */
struct dmp_slice *dmp_slice_create(struct dmp_block *attachment, u64 number, u64 *requested)
{
	const struct dmp_import *whole = attachment->ext ? attachment->ext->import : NULL;
	struct dmp_slice *slice;
	struct grant grant;
	u32 count;

	if (!whole || !whole->grantee)
		return ERR_PTR(-EINVAL);
	if (!set_accepted(whole->grantee, number, true, &grant))
		return ERR_PTR(-ENOENT);
	count = whole->count > 1 ? cut_extents(whole, grant.offset, grant.len, NULL) : 1;
	slice = kvmalloc(struct_size(slice, extents, count), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!slice) {
		set_accepted(whole->grantee, number, false, &grant);
		return ERR_PTR(-ENOMEM);
	}
	dmp_keeper_start(&slice->keeper, attachment);
	slice->grantee = whole->grantee;
	slice->number = number;
	slice->import = (struct dmp_import){
		.dmabuf = whole->dmabuf,
		.extents = slice->extents,
		.count = cut_extents(whole, grant.offset, grant.len, slice->extents),
		.offset = grant.offset,
		.len = grant.len,
		.direction = whole->direction,
		.is_slice = true,
	};
	*requested = grant.requested;
	return slice;
}

bool dmp_slice_is_revoked(const struct dmp_slice *slice)
{
	bool revoked;

	spin_lock(&slice->grantee->owner->grantees_lock);
	revoked = !find_grant(slice->grantee, slice->number);
	spin_unlock(&slice->grantee->owner->grantees_lock);
	return revoked;
}

/* Parts a slice that its client will not hear of from its grant, which can be accepted again. */
void dmp_slice_disown(struct dmp_slice *slice)
{
	struct grant unused;

	set_accepted(slice->grantee, slice->number, false, &unused);
	slice->number = 0;
}

/* Frees a slice whose block is idle, or that has got none, and ends its grant. */
void dmp_slice_end(struct dmp_slice *slice)
{
	struct dmp_grantee *grantee = slice->grantee;
	struct grant *grant;

	spin_lock(&grantee->owner->grantees_lock);
	grant = find_grant(grantee, slice->number);
	if (grant)
		end_grant(grantee, grant);
	spin_unlock(&grantee->owner->grantees_lock);
	dmp_keeper_end(&slice->keeper);
}

/* Describes the first of @owner's grantees whose handle is @least or more, if there is one. */
bool dmp_grantee_show(struct dmp_client *owner, const struct dmp_viewer *viewer, u64 least,
		      struct devmempool_attachment_entry *entry)
{
	const struct dmp_grantee *grantee;

	spin_lock(&owner->grantees_lock);
	grantee = grantee_from(owner, least);
	if (grantee) {
		*entry = (struct devmempool_attachment_entry){
			.attachment = grantee->handle,
			.bytes = grantee->count.bytes,
			.grants = grantee->count.spans,
			.flags = grantee->writes ? 0 : DEVMEMPOOL_DMABUF_READ_ONLY,
		};
		if (dmp_viewer_sees(viewer, &grantee->client->who))
			dmp_identity_show(&grantee->client->who, &entry->holder);
	}
	spin_unlock(&owner->grantees_lock);
	return grantee;
}
