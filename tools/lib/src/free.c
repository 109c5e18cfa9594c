// SPDX-License-Identifier: MIT
/* Dropping references: end the block for the library, then tell the module, by ring or by call. */
#include "page.h"
#include "record.h"

/* How many frees of a batch travel together. */
#define RUN_LENGTH	64

static NOINLINE int call_free(struct dmp_pool *pool, const uint64_t *handles, uint32_t count,
			      uint64_t point)
{
	struct devmempool_free arg = {
		.size = sizeof(arg), .flags = DEVMEMPOOL_FREE_AT_POINT, .point = point,
	};
	int err;

	/* A signal may come part of the way through, and the rest must not be lost. */
	do {
		arg.handles = address_of(handles);
		arg.count = count;
		arg.out_freed = 0;
		err = call_until(pool, DEVMEMPOOL_IOC_FREE, &arg, DMP_FOREVER);
		handles += arg.out_freed;
		count -= arg.out_freed;
	} while (err == -EINTR);
	return err ? dmpi_fail_call(err, "cannot free a block") : 0;
}

static inline FORCED int send_frees(struct dmp_stream *stream, const uint64_t *handles,
				    uint32_t count, uint64_t point)
{
	if (likely(ring_push(stream, handles, count, point)))
		return 0;
	return call_free(stream->pool, handles, count, point);
}

void dmpi_discard(struct dmp_pool *pool, uint64_t handle)
{
	int saved = errno;

	call_free(pool, &handle, 1, 0);
	errno = saved;
}

/*
 * Ends a block that is not tracked and is on @stream, if that is given.
 * Returns the block's stream, which must then be told; or NULL.
 */
static inline FORCED struct dmp_stream *claim(struct dmp_stream *stream,
					      const struct dmp_block *block)
{
	struct dmp_pool *pool = block->pool;
	uint64_t handle = block->handle;
	struct dmp_stream *own;
	struct record *record;

	if (unlikely(!pool || pool->inherited))
		return NULL;
	record = record_at(pool, handle);
	own = untracked_stream(record, handle);
	if (unlikely(!own || (own != stream && stream)))
		return NULL;
	return likely(record_swap_tag(record, make_tag(handle, TAG_LIVE), 0)) ? own : NULL;
}

static int free_tracked(struct tracked *tracked, uint64_t point)
{
	struct dmp_stream *stream = tracked->stream;
	uint64_t handle = tracked->block.handle;
	/* Other streams are stamped, and an import is let go, only when the module hears of it. */
	bool at_once = tracked->used_by_others || tracked->block.kind == DMP_KIND_IMPORTED;

	dmpi_drop_reference(tracked);
	if (at_once)
		return call_free(stream->pool, &handle, 1, point);
	return send_frees(stream, &handle, 1, point);
}

/* With no @point, all that has been submitted. */
static NOINLINE int free_any(struct dmp_stream *stream, const struct dmp_block *block,
			     const uint64_t *point)
{
	struct tracked *tracked = NULL;
	struct dmp_stream *own;
	struct dmp_pool *pool;
	struct record *record;
	uint64_t handle, stamp;
	int err = check_block(block);

	if (err)
		return err;
	pool = block->pool;
	handle = block->handle;
	if (stream && stream->pool != pool)
		return check_stream(stream) ?: dmpi_fail_stale(handle);

	/* Under the lock, a block that is not tracked stays so, and a free needs no memory. */
	pthread_mutex_lock(&pool->lock);
	record = record_at(pool, handle);
	if (is_tracked(record, handle))
		tracked = record->tracked;
	own = tracked ? tracked->stream : untracked_stream(record, handle);
	if (!own) {
		err = dmpi_fail_stale(handle);
		goto unlock;
	}
	stamp = load_acquire(own->submitted);
	if (point && stream && stream != own)
		err = dmpi_fail(EINVAL, "a block can be freed at a point of its own stream only");
	else if (point && *point > stamp)
		err = dmpi_fail_point(own, *point);
	else if (stream && stream != own)
		err = dmpi_add_user(stream, handle, tracked);
	if (err)
		goto unlock;

	if (point)
		stamp = *point;
	if (tracked)
		err = free_tracked(tracked, stamp);
	else if (record_swap_tag(record, make_tag(handle, TAG_LIVE), 0))
		err = call_free(pool, &handle, 1, stamp);
	else
		err = dmpi_fail_stale(handle);
unlock:
	pthread_mutex_unlock(&pool->lock);
	return err;
}

int dmp_free(struct dmp_stream *stream, const struct dmp_block *block)
{
	struct dmp_stream *own = likely(block) ? claim(stream, block) : NULL;

	if (unlikely(!own))
		return free_any(stream, block, NULL);
	return send_frees(own, &block->handle, 1, load_acquire(own->submitted));
}

int dmp_free_at(struct dmp_stream *stream, const struct dmp_block *block, uint64_t point)
{
	struct dmp_stream *own = stream;

	if (!own && block && block->pool)
		own = untracked_stream(record_at(block->pool, block->handle), block->handle);
	if (unlikely(!own || !block || point > load_acquire(own->submitted) || !claim(own, block)))
		return free_any(stream, block, &point);
	return send_frees(own, &block->handle, 1, point);
}

/* Frees at least the first block, and with it those that follow and are as simple. */
static int free_run(struct dmp_stream *stream, const struct dmp_block *blocks, size_t count,
		    size_t *freed)
{
	struct dmp_stream *own = claim(stream, blocks);
	uint64_t handles[RUN_LENGTH];
	uint32_t taken = 0;
	int err;

	if (!own) {
		err = free_any(stream, blocks, NULL);
		*freed += !err;
		return err;
	}
	if (count > RUN_LENGTH)
		count = RUN_LENGTH;
	do {
		handles[taken] = blocks[taken].handle;
	} while (++taken < count && claim(own, &blocks[taken]));
	*freed += taken;
	return send_frees(own, handles, taken, load_acquire(own->submitted));
}

int dmp_free_batch(struct dmp_stream *stream, const struct dmp_block *blocks, size_t count,
		   size_t *freed)
{
	int err = count ? check_given(blocks, "array of blocks") : 0;
	size_t done = 0;

	while (!err && done < count)
		err = free_run(stream, blocks + done, count - done, &done);
	if (freed)
		*freed = done;
	return err;
}
