// SPDX-License-Identifier: GPL-2.0
/* Freeing, sharing, moving and describing live blocks. */
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include <devmempool/l2.h>
#include <devmempool/limits.h>
#include <devmempool/live.h>
#include <devmempool/pending.h>
#include <devmempool/request.h>

/* With @point NULL, at the stream's submitted point. */
int dmp_free(struct dmp_client *client, u64 handle, const u64 *point)
{
	struct dmp_block *block = dmp_block_lock(&client->commons, handle);
	struct dmp_stream *stream;
	u64 submitted;
	int err = 0;

	if (!block)
		return -ENOENT;
	stream = block->stream;
	submitted = dmp_timeline_submitted(&stream->timeline);
	if (point && *point > submitted)
		err = -ERANGE;
	else
		dmp_block_put(stream, block, point ? *point : submitted);
	dmp_stream_unlock(stream);
	return err;
}

int dmp_ref(struct dmp_client *client, u64 handle)
{
	struct dmp_block *block = dmp_block_lock(&client->commons, handle);
	int err = 0;

	if (!block)
		return -ENOENT;
	if (block->references == DMP_MAX_REFERENCES)
		err = -EMFILE;
	else
		block->references++;
	dmp_stream_unlock(block->stream);
	return err;
}

int dmp_use(struct dmp_client *client, u64 handle, u64 stream_id)
{
	struct dmp_stream *user = dmp_client_peek_stream(client, stream_id);
	struct dmp_block *block;
	int err = 0;

	if (!user || dmp_stream_id(user) != stream_id)
		return -ENOENT;
	block = dmp_block_lock(&client->commons, handle);
	if (!block)
		return -ENOENT;
	if (user != block->stream)
		err = dmp_block_add_use(block, &user->timeline, stream_id);
	dmp_stream_unlock(block->stream);
	return err;
}

static int move_to_root(struct dmp_block *block, struct dmp_stream *from, struct dmp_stream *root)
{
	int err;

	if (from->pool.settings.fixed)
		return -EBUSY;
	/* That use covers the block's stamp, which means nothing on another timeline. */
	err = dmp_block_add_use(block, &from->timeline, dmp_stream_id(from));
	if (err)
		return err;
	block->stamp = 0;
	from->nr_blocks--;
	from->pool.requested.now -= block->requested;

	mutex_lock_nested(&root->lock, SINGLE_DEPTH_NESTING);
	list_move_tail(&block->node, &root->blocks);
	dmp_block_transfer(block, from, root);
	root->nr_blocks++;
	dmp_gauge_add(&root->pool.requested, block->requested);
	dmp_l2_sample(from);
	dmp_l2_sample(root);
	dmp_stream_unlock(root);
	return 0;
}

int dmp_promote(struct dmp_client *client, u64 handle)
{
	struct dmp_block *block = dmp_block_lock(&client->commons, handle);
	struct dmp_stream *stream;
	int err = 0;

	if (!block)
		return -ENOENT;
	stream = block->stream;
	if (stream != client->root)
		err = move_to_root(block, stream, client->root);
	dmp_stream_unlock(stream);
	/* The stream has more room under its limit. */
	dmp_waiters_notify_all(&client->region->waiters);
	return err;
}

/* Returns whether the block was still in the session. */
static bool free_member(struct dmp_client *client, u64 handle, u64 session)
{
	struct dmp_block *block = dmp_block_lock(&client->commons, handle);
	struct dmp_stream *stream;
	bool is_member;

	if (!block)
		return false;
	stream = block->stream;
	is_member = block->detail && dmp_member_session(&block->detail->member) == session;
	if (is_member) {
		dmp_session_leave(&client->commons.sessions, &block->detail->member);
		dmp_block_put(stream, block, dmp_timeline_submitted(&stream->timeline));
	}
	dmp_stream_unlock(stream);
	return is_member;
}

/* Frees at most @count blocks, so that a thread that keeps adding more cannot keep us here. */
static int free_members(struct dmp_client *client, u64 session, u64 count, u64 *freed)
{
	struct devmempool_session_entry entry;
	u64 handle;

	while (count-- && dmp_session_peek(&client->commons.sessions, session, &entry, &handle) &&
	       entry.session == session) {
		*freed += free_member(client, handle, session);
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
	}
	return 0;
}

int dmp_session_free(struct dmp_client *client, struct devmempool_session_free *args)
{
	bool all = args->flags & DEVMEMPOOL_SESSION_ALL;
	unsigned int left = all ? DMP_MAX_SESSIONS : 1;
	struct devmempool_session_entry entry;
	u64 id = all ? 1 : args->session, handle;
	int err = 0;

	if (all == !!args->session)
		return -EINVAL;
	args->out_blocks = 0;
	while (!err && id && left-- &&
	       dmp_session_peek(&client->commons.sessions, id, &entry, &handle) &&
	       (all || entry.session == id)) {
		err = free_members(client, entry.session, entry.blocks, &args->out_blocks);
		id = entry.session + 1;
	}
	return err ?: (all || args->out_blocks ? 0 : -ENOENT);
}

/* The extents of a block whose stream is locked, for kvfree(); or NULL. */
struct devmempool_extent *dmp_block_copy_extents(const struct dmp_block *block)
{
	u32 count = dmp_block_nr_extents(block), i;
	struct devmempool_extent *extents;

	extents = kvmalloc_array(count, sizeof(*extents), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	for (i = 0; extents && i < count; i++)
		extents[i] = dmp_block_extent(block, &block->stream->region->memory, i);
	return extents;
}

/* If @extents is not NULL it takes the extents, for kvfree(). */
int dmp_query(struct dmp_client *client, struct devmempool_query *args,
	      struct devmempool_extent **extents)
{
	struct dmp_block *block = dmp_block_lock(&client->commons, args->handle);
	static const struct dmp_detail none;
	const struct dmp_detail *detail;
	int err = 0;

	if (!block)
		return -ENOENT;
	detail = block->detail ?: &none;
	dmp_block_describe(block, &client->region->memory, &args->out_block);
	args->out_stream = dmp_stream_id(block->stream);
	args->out_requested = detail->import ? detail->import->len : block->requested;
	args->out_reserve = dmp_detail_reach(detail);
	args->out_session = dmp_member_session(&detail->member);
	args->out_references = block->references;
	args->out_slots = detail->slots;
	memcpy(args->out_label, detail->label, sizeof(args->out_label));
	if (extents && args->capacity < args->out_block.extents) {
		err = -EMSGSIZE;
	} else if (extents) {
		*extents = dmp_block_copy_extents(block);
		err = *extents ? 0 : -ENOMEM;
	}
	dmp_stream_unlock(block->stream);
	return err;
}
