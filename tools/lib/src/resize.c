// SPDX-License-Identifier: MIT
/* Growing and shrinking a block in place. Both kinds are called, and return, under pool->lock. */
#include "record.h"

static void update(struct tracked *tracked, const struct devmempool_block *now, uint64_t size)
{
	struct dmp_block *block = &tracked->block;

	block->dev = now->address;
	block->length = now->length;
	block->extents = now->extents;
	block->size = size;
	tracked->range.dev = now->address;
	tracked->range.in_use = now->length;
	if (block->kind == DMP_KIND_PLAIN)
		tracked->range.length = now->length;
	free(tracked->extents);
	tracked->extents = NULL;
	tracked->resizes++;
	store_relaxed(&record_at(block->pool, block->handle)->length, now->length);
}

/* A block with a mapping of its own needs that to cover its new length before it may grow. */
static bool pointer_can_reach(struct tracked *tracked, uint64_t size)
{
	uint64_t unit;

	if (!tracked->range.mapping)
		return true;
	return !dmp_get_setting(tracked->stream, DMP_SETTING_UNIT, &unit) &&
	       dmpi_extend_mapping(tracked, round_up(size, unit));
}

/* Keeps the lock, so that no block enters the index where this one still seems to lie. */
static int resize_plain(struct tracked *tracked, struct devmempool_resize *arg)
{
	int err;

	if (!pointer_can_reach(tracked, arg->length))
		return -ENOBUFS;
	err = call(tracked->block.pool, DEVMEMPOOL_IOC_RESIZE, arg);
	if (!err)
		update(tracked, &arg->out_block, arg->length);
	return err;
}

/* Drops the lock meanwhile, since this may wait; its CPU range does not change. */
static int resize_expandable(struct tracked **tracked, struct devmempool_resize *arg)
{
	struct devmempool_query query = { .size = sizeof(query), .handle = arg->handle };
	struct dmp_pool *pool = (*tracked)->block.pool;
	unsigned int resizes = (*tracked)->resizes;
	int err;

	pthread_mutex_unlock(&pool->lock);
	err = call_resize_unlocked(pool, arg);
	pthread_mutex_lock(&pool->lock);
	if (!err)
		err = dmpi_track(pool, arg->handle, tracked);
	if (err)
		return err;
	/* Only the module knows which of two resizes came last. */
	if ((*tracked)->resizes != resizes && !call(pool, DEVMEMPOOL_IOC_QUERY, &query))
		update(*tracked, &query.out_block, query.out_requested);
	else
		update(*tracked, &arg->out_block, arg->length);
	return 0;
}

static int fail_resize(int err, unsigned int kind, const struct devmempool_resize *arg)
{
	const char *why = NULL;

	if (err == -ERANGE)
		why = "that is more than its reservation";
	else if (err == -EBUSY)
		why = "it is exported, or another thread is resizing it";
	else if (err == -EINVAL && kind == DMP_KIND_PLAIN && !arg->length)
		why = "a plain block's size must be at least 1";
	else if (err == -EINVAL && kind != DMP_KIND_PLAIN && kind != DMP_KIND_EXPANDABLE)
		why = "only plain and expandable blocks can be resized";
	else if (err == -ENOBUFS && kind == DMP_KIND_PLAIN)
		why = "what follows it is not idle; dmp_realloc() can move it";
	if (why)
		return dmpi_fail(-err, "cannot resize a block to %s: %s", SIZE_TEXT(arg->length),
				 why);
	return dmpi_fail_shortage(err, arg->out_largest, "cannot resize a block to %s",
				  SIZE_TEXT(arg->length));
}

int dmp_resize(struct dmp_block *block, uint64_t size, unsigned int flags, uint64_t deadline)
{
	struct devmempool_resize arg = {
		.size = sizeof(arg), .flags = flags & ~DMP_PREFAULT, .length = size,
	};
	struct tracked *tracked;
	struct dmp_pool *pool;
	uint64_t old_length;
	unsigned int kind;
	int err;

	err = check_flags(flags, DMP_ZERO | DMP_DEVICE_ONLY | DMP_PREFAULT) ?:
	      dmpi_lock_block(block, &tracked);
	if (err)
		return err;
	pool = block->pool;
	kind = tracked->block.kind;
	old_length = tracked->block.length;
	arg.handle = block->handle;
	if (kind == DMP_KIND_EXPANDABLE) {
		arg.deadline = deadline;
		err = resize_expandable(&tracked, &arg);
	} else {
		err = kind == DMP_KIND_PLAIN ? resize_plain(tracked, &arg) : -EINVAL;
	}
	if (!err)
		*block = tracked->block;
	pthread_mutex_unlock(&pool->lock);
	if (err)
		return fail_resize(err, kind, &arg);

	/* The block has grown, so a page that cannot be had now is left to its first touch. */
	if (flags & DMP_PREFAULT && block->cpu && block->length > old_length)
		dmpi_fault_in(pool, (char *)block->cpu + old_length, block->length - old_length);
	return 0;
}
