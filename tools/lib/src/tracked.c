// SPDX-License-Identifier: MIT
/* Blocks that need more than a record, from when they first do until their last reference. */
#include "record.h"

static void link_tracked(struct tracked *tracked, struct dmp_stream *stream)
{
	tracked->stream = stream;
	tracked->link = &stream->tracked;
	tracked->next = stream->tracked;
	if (tracked->next)
		tracked->next->link = &tracked->next;
	stream->tracked = tracked;
}

static void unlink_tracked(struct tracked *tracked)
{
	*tracked->link = tracked->next;
	if (tracked->next)
		tracked->next->link = tracked->link;
}

static struct tracked *new_tracked(void)
{
	struct tracked *tracked = malloc(sizeof(*tracked));

	if (tracked)
		*tracked = (struct tracked){ .references = 1, .range.owner = tracked };
	return tracked;
}

static unsigned int tag_bits(const struct dmp_block *block)
{
	return TAG_LIVE | TAG_TRACKED | (block->kind == DMP_KIND_IMPORTED ? TAG_IMPORTED : 0);
}

static bool module_has_block(struct dmp_pool *pool, uint64_t handle)
{
	struct devmempool_query arg = { .size = sizeof(arg), .handle = handle };

	return call(pool, DEVMEMPOOL_IOC_QUERY, &arg) != -ENOENT;
}

static int adopt_locked(struct dmp_stream *stream, struct dmp_block *block, uint64_t session,
			struct arena *arena)
{
	struct record *record = record_for(stream->pool, block->handle);
	struct tracked *tracked = record ? new_tracked() : NULL;
	int err;

	if (!record && errno == EAGAIN)
		return dmpi_fail_memlock("cannot keep a record of a block");
	if (!tracked)
		return dmpi_fail_call(-ENOMEM, "cannot keep a record of a block");
	tracked->block = *block;
	err = dmpi_map_block(tracked);
	if (!err && session)
		err = dmpi_join_session(tracked, session);
	if (err) {
		dmpi_unmap_range(&tracked->range);
		free(tracked);
		return err;
	}
	block->cpu = tracked->block.cpu;
	tracked->arena = arena;
	link_tracked(tracked, stream);
	dmpi_index_add(stream->pool, &tracked->range);
	record->tracked = tracked;
	record_publish(record, stream, block, tag_bits(block));
	return 0;
}

/*
 * Takes over a new block, and @arena if there is one. @session_frees is the
 * pool's count from before the block was asked for: if it has changed, another
 * thread may have freed the block with its session already.
 */
int dmpi_adopt_tracked(struct dmp_stream *stream, struct dmp_block *block, uint64_t session,
		       unsigned int session_frees, struct arena *arena)
{
	struct dmp_pool *pool = stream->pool;
	bool gone;
	int err;

	block->cpu = NULL;
	pthread_mutex_lock(&pool->lock);
	gone = session && session_frees != pool->session_frees &&
	       !module_has_block(pool, block->handle);
	err = gone ? 0 : adopt_locked(stream, block, session, arena);
	pthread_mutex_unlock(&pool->lock);
	if (gone || err)
		free(arena);
	return err;
}

int dmpi_track(struct dmp_pool *pool, uint64_t handle, struct tracked **result)
{
	struct record *record = record_at(pool, handle);
	struct dmp_stream *stream;
	struct tracked *tracked;

	if (is_tracked(record, handle)) {
		*result = record->tracked;
		return 0;
	}
	stream = untracked_stream(record, handle);
	if (!stream)
		return -ENOENT;
	tracked = new_tracked();
	if (!tracked)
		return -ENOMEM;
	if (!record_swap_tag(record, make_tag(handle, TAG_LIVE),
			     make_tag(handle, TAG_LIVE | TAG_TRACKED))) {
		free(tracked);
		return -ENOENT;
	}

	tracked->block = (struct dmp_block){
		.pool = pool, .handle = handle, .offset = record->offset, .dev = record->dev,
		.length = record->length, .kind = DMP_KIND_PLAIN, .extents = 1,
		.size = record->size,
	};
	/* Cannot fail: a block that needs a mapping of its own is tracked from the start. */
	dmpi_map_block(tracked);
	link_tracked(tracked, stream);
	dmpi_index_add(pool, &tracked->range);
	record->tracked = tracked;
	*result = tracked;
	return 0;
}

int dmpi_lock_block(const struct dmp_block *block, struct tracked **tracked)
{
	int err = check_block(block);

	if (err)
		return err;
	pthread_mutex_lock(&block->pool->lock);
	err = dmpi_track(block->pool, block->handle, tracked);
	if (!err)
		return 0;
	pthread_mutex_unlock(&block->pool->lock);
	if (err == -ENOENT)
		return dmpi_fail_stale(block->handle);
	return dmpi_fail_call(err, "cannot keep a record of a block");
}

/* Takers find an arena through its record, under its stream's arena lock alone. */
static bool exclude_takers(struct tracked *tracked)
{
	if (!tracked->arena || tracked->block.pool->inherited)
		return false;
	pthread_mutex_lock(&tracked->stream->arena_lock);
	return true;
}

static void admit_takers(struct dmp_stream *stream)
{
	pthread_cond_broadcast(&stream->arena_changed);
	pthread_mutex_unlock(&stream->arena_lock);
}

void dmpi_move_tracked(struct tracked *tracked, struct dmp_stream *stream)
{
	struct dmp_stream *old = tracked->stream;
	bool excluded = exclude_takers(tracked);

	unlink_tracked(tracked);
	link_tracked(tracked, stream);
	store_release(&record_at(stream->pool, tracked->block.handle)->stream, stream);
	if (excluded)
		admit_takers(old);
}

void dmpi_end_tracked(struct tracked *tracked)
{
	struct dmp_block *block = &tracked->block;
	bool excluded = exclude_takers(tracked);

	/* After STREAM_DESTROY, the slot may be another block's already. */
	record_swap_tag(record_at(block->pool, block->handle),
			make_tag(block->handle, tag_bits(block)), 0);
	if (excluded)
		admit_takers(tracked->stream);

	unlink_tracked(tracked);
	dmpi_leave_session(tracked);
	dmpi_index_remove(block->pool, &tracked->range);
	dmpi_unmap_range(&tracked->range);
	if (tracked->arena)
		dmpi_arena_delete(tracked);
	free(tracked->extents);
	free(tracked);
}

void dmpi_drop_reference(struct tracked *tracked)
{
	if (!--tracked->references)
		dmpi_end_tracked(tracked);
}
