// SPDX-License-Identifier: GPL-2.0
/* A stream's life, and bringing it up to date with its shared page whenever it is locked. */
#include <linux/slab.h>

#include <devmempool/pending.h>
#include <devmempool/ring.h>

static void on_fence_signalled(struct work_struct *work)
{
	struct dmp_stream *stream = container_of(work, struct dmp_stream, timeline.signalled);

	dmp_stream_lock(stream);
	if (stream->timeline.detached)
		dmp_l1_kick(&stream->commons->l1);
	dmp_stream_unlock(stream);
}

/* A stream that has yet to be started, or NULL. */
struct dmp_stream *dmp_stream_new(struct dmp_commons *commons)
{
	struct dmp_stream *stream = kvzalloc(sizeof(*stream), GFP_KERNEL_ACCOUNT);

	if (!stream)
		return NULL;
	if (dmp_timeline_init(&stream->timeline, &commons->pollers, on_fence_signalled)) {
		kvfree(stream);
		return NULL;
	}
	stream->commons = commons;
	stream->region = commons->l1.region;
	mutex_init(&stream->lock);
	INIT_LIST_HEAD(&stream->blocks);
	INIT_LIST_HEAD(&stream->pending.exported);
	dmp_spanset_init(&stream->pending.spans, &stream->pending.layers);
	return stream;
}

/* Makes a new or destroyed stream the stream @id. */
void dmp_stream_start(struct dmp_stream *stream, u64 id, u64 unit)
{
	mutex_lock(&stream->lock);
	stream->head = 0;
	stream->rejected = 0;
	stream->l2_misses = 0;
	dmp_pool_fini(&stream->pool);
	dmp_pool_init(&stream->pool, unit);
	dmp_timeline_start(&stream->timeline, id);
	mutex_unlock(&stream->lock);
}

/* It holds no memory and no block. */
void dmp_stream_delete(struct dmp_stream *stream)
{
	dmp_timeline_fini(&stream->timeline);
	dmp_spanset_clear(&stream->pending.spans);
	dmp_pool_fini(&stream->pool);
	kvfree(stream);
}

/* Follows the completion of a point. */
void dmp_stream_progress(struct dmp_stream *stream)
{
	lockdep_assert_held(&stream->lock);
	dmp_pending_retire(stream);
	/* What this frees on other streams is unknown until someone locks them. */
	if (READ_ONCE(stream->timeline.awaited))
		dmp_waiters_notify_all(&stream->region->waiters);
}

/* Takes in all that has been submitted, completed and freed without a call. */
void dmp_stream_refresh(struct dmp_stream *stream)
{
	u32 tail = dmp_ring_look(stream);

	if (tail != stream->head)
		dmp_ring_read(stream, tail);
}

/* @point has been submitted. */
void dmp_stream_complete(struct dmp_stream *stream, u64 point)
{
	lockdep_assert_held(&stream->lock);
	if (!dmp_timeline_complete(&stream->timeline, point))
		return;
	/* A later fence may have signalled already, and waited only for one that this overtook. */
	if (stream->timeline.nr_fences)
		dmp_timeline_catch_up(&stream->timeline);
	dmp_stream_progress(stream);
}

/* Locks a stream, and refreshes it unless it has been destroyed. */
void dmp_stream_lock(struct dmp_stream *stream)
{
	mutex_lock(&stream->lock);
	if (dmp_stream_id(stream) != DMP_NO_STREAM)
		dmp_stream_refresh(stream);
}

/* Locks a stream and brings it wholly up to date, unless it has been destroyed. */
bool dmp_stream_lock_live(struct dmp_stream *stream)
{
	dmp_stream_lock(stream);
	if (dmp_stream_id(stream) == DMP_NO_STREAM) {
		dmp_stream_unlock(stream);
		return false;
	}
	dmp_pending_retire_shared(stream);
	return true;
}

/* Locks, without refreshing, the stream that has this record; NULL if the record is unused. */
struct dmp_stream *dmp_block_lock_stream(struct dmp_block *block)
{
	struct dmp_stream *stream;
	unsigned int tries;

	/* One block moves at most twice: to stream 0, and then out of use. */
	for (tries = 0; tries < 2 && (stream = READ_ONCE(block->stream)); tries++) {
		mutex_lock(&stream->lock);
		if (READ_ONCE(block->stream) == stream)
			return stream;
		dmp_stream_unlock(stream);
	}
	return NULL;
}

/* The live block that @handle names, with its stream locked; or NULL. */
struct dmp_block *dmp_block_lock(struct dmp_commons *commons, u64 handle)
{
	struct dmp_block *block = dmp_handles_find(&commons->handles, handle);
	struct dmp_stream *stream = block ? dmp_block_lock_stream(block) : NULL;

	if (!stream)
		return NULL;
	dmp_stream_refresh(stream);
	if (dmp_block_is_live_on(block, stream, handle))
		return block;
	dmp_stream_unlock(stream);
	return NULL;
}
