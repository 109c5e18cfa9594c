// SPDX-License-Identifier: MIT
/* The calls for a runtime that passes only pointers and sizes. */
#include "table.h"

/* Where a pointer lies. */
struct location {
	struct dmp_block block;
	uint64_t offset;
	bool on_stream;
	bool may_be_granted;
};

static int fetch_extents(struct tracked *tracked)
{
	struct dmp_extent *extents = NULL;
	int found = -EMSGSIZE;

	/* Another thread may be growing the block. */
	for (size_t room = tracked->block.extents; found == -EMSGSIZE; room *= 2) {
		free(extents);
		extents = malloc(room * sizeof(*extents));
		if (!extents)
			return dmpi_fail_call(-ENOMEM, "cannot list a block's extents");
		found = dmp_get_extents(&tracked->block, extents, room);
	}
	if (found < 0) {
		free(extents);
		return found;
	}
	tracked->extents = extents;
	tracked->known_extents = found;
	return 0;
}

static int device_address(struct cpu_range *range, uint64_t offset, uint64_t *dev)
{
	struct tracked *tracked = range->owner;
	uint32_t low = 0, high;
	int err;

	if (tracked->arena || tracked->block.extents == 1) {
		*dev = range->dev + offset;
		return 0;
	}
	if (!tracked->extents && tracked->block.extents) {
		err = fetch_extents(tracked);
		if (err)
			return err;
	}
	for (high = tracked->extents ? tracked->known_extents : 0; low < high;) {
		uint32_t middle = low + (high - low) / 2;
		const struct dmp_extent *extent = &tracked->extents[middle];

		if (offset < extent->offset) {
			high = middle;
		} else if (offset - extent->offset >= extent->length) {
			low = middle + 1;
		} else {
			*dev = extent->dev + offset - extent->offset;
			return 0;
		}
	}
	return dmpi_fail(ENOENT, "the pointer lies in a part of its block that has been given up");
}

/* The handle that was last noted for @offset, which may be stale or 0. */
static inline FORCED uint64_t noted_at(struct dmp_pool *pool, uint64_t offset)
{
	uint32_t *start = offset < pool->info.out_region_size ? start_at(pool, offset) : NULL;

	return likely(start) ? handle_in(pool, load_relaxed(start)) : 0;
}

/* Whether @handle names a block that is not tracked, and has @offset. */
static bool has_offset(struct dmp_pool *pool, struct dmp_stream *stream, uint64_t handle,
		       uint64_t offset, struct location *where)
{
	struct dmp_stream *own;

	if (!handle || !describe(pool, handle, &where->block, &own))
		return false;
	where->offset = offset - where->block.offset;
	where->on_stream = own == stream;
	return where->offset < where->block.length;
}

/* Takes no lock. It rounds @offset down or up to each power of two; see note_inside(). */
static bool locate_untracked(struct dmp_pool *pool, struct dmp_stream *stream, uint64_t offset,
			     struct location *where)
{
	if (has_offset(pool, stream, noted_at(pool, offset & -LEAST_START), offset, where))
		return true;
	for (uint64_t step = LEAST_START;
	     load_relaxed(&pool->indexing) && step < 2 * pool->info.out_region_size; step *= 2) {
		uint64_t below = offset & -step;

		/* Of the multiples of @step on either side, the other is one of twice that. */
		if (has_offset(pool, stream, noted_at(pool, below & step ? below : below + step), offset,
			       where))
			return true;
	}
	return has_offset(pool, stream, noted_at(pool, 0), offset, where);
}

static int locate(struct dmp_pool *pool, struct dmp_stream *stream, const void *pointer,
		  struct location *where, uint64_t *dev)
{
	uint64_t offset = (uintptr_t)pointer - (uintptr_t)pool->base;
	bool inside = pool->base && offset < pool->info.out_region_size;
	struct cpu_range *range = NULL;
	int err = 0;

	where->may_be_granted = false;
	if (!inside || !locate_untracked(pool, stream, offset, where)) {
		pthread_mutex_lock(&pool->lock);
		err = dmpi_index_find(pool, pointer, &range);
		if (range) {
			offset = (const char *)pointer - range->start;
			where->block = range->owner->block;
			where->offset = range->block_offset + offset;
			where->on_stream = range->owner->stream == stream;
			where->may_be_granted = range->owner->has_accepted;
			err = dev ? device_address(range, offset, dev) : 0;
		} else if (!err && (!inside || !has_offset(pool, stream, dmpi_note_untracked(pool, offset),
							   offset, where))) {
			err = failed(dmpi_fail(ENOENT, "%p lies in no live block of this pool", pointer));
		}
		pthread_mutex_unlock(&pool->lock);
	}
	if (!err && !range && dev)
		*dev = where->block.dev + where->offset;
	return err;
}

/* The same bytes may be those of a revoked grant, of a later one, and of their attachment. */
static int locate_one(struct dmp_pool *pool, struct dmp_stream *stream, const void *pointer,
		      struct location *where)
{
	int err = locate(pool, stream, pointer, where, NULL);

	if (!err && where->may_be_granted)
		return dmpi_fail(EINVAL, "%p lies in an attachment, so it names no one block: %s",
				 pointer, "pass the block from dmp_accept()");
	return err;
}

static int locate_start(struct dmp_stream *stream, const void *pointer, struct location *where)
{
	int err = check_stream(stream) ?: locate_one(stream->pool, stream, pointer, where);

	if (err)
		return err;
	if (where->block.kind == DMP_KIND_ARENA)
		return dmpi_fail(EINVAL, "%p lies in an arena, whose items are freed all at once",
				 pointer);
	if (where->offset)
		return dmpi_fail(EINVAL, "%p is not the start of its block, but %s into it",
				 pointer, SIZE_TEXT(where->offset));
	return 0;
}

int dmp_lookup(struct dmp_pool *pool, const void *pointer, struct dmp_block *block, uint64_t *dev)
{
	struct location where;
	int err = check_pool(pool) ?: locate(pool, NULL, pointer, &where, dev);

	if (!err && block)
		*block = where.block;
	return err;
}

int dmp_sync_pointer(struct dmp_pool *pool, const void *pointer, size_t length,
		     unsigned int direction)
{
	struct location where;

	return check_pool(pool) ?: locate_one(pool, NULL, pointer, &where) ?:
	       dmp_sync(&where.block, where.offset, length, direction);
}

static inline FORCED int allocate(struct dmp_stream *stream, size_t size, unsigned int flags,
				  const struct dmp_options *options, struct dmp_block *block)
{
	int err = check_stream(stream);

	if (err)
		return err;
	if (!has_pointers(stream->pool))
		return failed(dmpi_fail(EOPNOTSUPP, "this pool's blocks have no CPU pointers: %s",
					"use dmp_alloc(), which gives a device address"));
	if (options)
		err = dmp_alloc_with(stream, size ?: 1, flags, options, block);
	else
		err = dmp_alloc(stream, size ?: 1, flags, block);
	if (likely(!err && block->kind == DMP_KIND_PLAIN && stream->pool->base))
		note_offset(stream->pool, block->offset, block->handle);
	return err;
}

void *dmp_malloc(struct dmp_stream *stream, size_t size)
{
	struct dmp_block block;

	return allocate(stream, size, 0, NULL, &block) ? NULL : block.cpu;
}

void *dmp_malloc_with(struct dmp_stream *stream, size_t size, unsigned int flags,
		      const struct dmp_options *options)
{
	struct dmp_block block;

	return allocate(stream, size, flags, options, &block) ? NULL : block.cpu;
}

void *dmp_calloc(struct dmp_stream *stream, size_t count, size_t size)
{
	size_t total;

	if (__builtin_mul_overflow(count, size, &total)) {
		dmpi_fail_call(-EOVERFLOW, "cannot allocate %zu elements of %s", count,
			       SIZE_TEXT(size));
		return NULL;
	}
	return dmp_malloc_with(stream, total, DMP_ZERO, NULL);
}

void *dmp_aligned_alloc(struct dmp_stream *stream, size_t alignment, size_t size)
{
	return dmp_malloc_with(stream, size, 0, &(struct dmp_options){ .alignment = alignment });
}

/* dmp_realloc() copies if this fails, so the thread's last error is put back. */
static bool resize_in_place(struct dmp_stream *stream, struct location *where, size_t size)
{
	struct error_state before = *dmpi_error_state();

	/* Under a checker it moves, so that it has a redzone and the old pointer is caught. */
	if (dmpi_checked && where->block.kind == DMP_KIND_PLAIN)
		return false;
	if ((where->on_stream || !dmp_use(stream, &where->block)) &&
	    !dmp_resize(&where->block, size ?: 1, 0, 0))
		return true;
	*dmpi_error_state() = before;
	return false;
}

static void *move(struct dmp_stream *stream, const struct dmp_block *old, size_t size)
{
	struct dmp_options options = { 0 };
	struct dmp_details details;
	struct dmp_block block;
	int err;

	if (dmp_get_details(old, &details))
		return NULL;
	options.session = details.session;
	options.label = *details.label ? details.label : NULL;
	if (allocate(stream, size, 0, &options, &block))
		return NULL;
	memcpy(block.cpu, old->cpu, old->size < size ? old->size : size);
	err = dmp_free(stream, old);
	if (!err)
		return block.cpu;
	dmp_free_at(NULL, &block, 0);
	errno = -err;
	return NULL;
}

void *dmp_realloc(struct dmp_stream *stream, void *pointer, size_t size)
{
	struct location where;

	if (!pointer)
		return dmp_malloc(stream, size);
	if (locate_start(stream, pointer, &where))
		return NULL;
	if (where.block.kind == DMP_KIND_WINDOWED || where.block.kind == DMP_KIND_IMPORTED) {
		dmpi_fail(EINVAL, "a windowed or imported block cannot be reallocated");
		return NULL;
	}
	return resize_in_place(stream, &where, size) ? pointer : move(stream, &where.block, size);
}

int dmp_free_pointer(struct dmp_stream *stream, void *pointer)
{
	struct location where;

	if (!pointer)
		return 0;
	if (likely(stream && stream->pool->base)) {
		struct dmp_pool *pool = stream->pool;
		uint64_t offset = (uintptr_t)pointer - (uintptr_t)pool->base, handle = noted_at(pool, offset);
		const struct devmempool_node *node = live_node(lease_of(pool, handle), handle);

		/* dmp_free() reads no more of a block than this. */
		where.block.pool = pool;
		where.block.handle = handle;
		if (likely(node && load_relaxed(&node->start) + load_relaxed(&node->to_offset) == offset))
			return dmp_free(stream, &where.block);
	}
	return locate_start(stream, pointer, &where) ?: dmp_free(stream, &where.block);
}
