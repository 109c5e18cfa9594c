// SPDX-License-Identifier: MIT
/*
 * The module sees an arena as a list of zeroed backing blocks; items exist only
 * here. Taking one needs only the arena lock of the arena's stream. Changing
 * the list of backing blocks needs pool->lock too, for the pointer index.
 */
#include "table.h"

/* A node of a segment tree over the backing blocks, which finds the first with enough room. */
struct room_node {
	uint64_t room;			/* the most that any block below has */
	struct backing *backing;	/* in a leaf */
};

struct backing {
	struct cpu_range range;		/* first, since dmpi_drop_backings() frees it */
	uint64_t taken;
};

struct arena {
	uint64_t backing_size;
	struct dmp_arena_figures figures;
	struct room_node *tree;		/* the root is at 1, and the leaves start at @leaves */
	size_t leaves;
	bool prefault;
	bool growing;			/* a thread is asking the module for a backing block */
	bool grower_may_wait;		/* and may sleep there, since it gave a deadline */
};

/* An arena whose arena lock is held. */
struct locked_arena {
	struct dmp_stream *stream;
	struct tracked *tracked;
	struct arena *arena;
};

static void free_arena(struct arena *arena)
{
	free(arena->tree);
	free(arena);
}

int dmp_alloc_arena(struct dmp_stream *stream, uint64_t backing_size, unsigned int flags,
		    const struct dmp_options *options, struct dmp_block *arena)
{
	uint64_t rounded = round_up(backing_size, DMP_ITEM_ALIGNMENT), alignment;
	struct alloc_ctx ctx;
	int err;

	err = dmpi_alloc_begin(&ctx, stream, 0, flags, options, arena) ?:
	      check_flags(flags, DMP_PREFAULT);
	if (err)
		return err;
	if (!backing_size)
		return dmpi_fail(EINVAL, "an arena's backing size must be at least 1");
	if (!rounded)
		return dmpi_fail_call(-EOVERFLOW, "cannot allocate an arena");
	ctx.request.kind = DEVMEMPOOL_KIND_ARENA;
	/* Raise a small alignment to the items', but leave a bad one for the module to refuse. */
	alignment = ctx.request.alignment;
	if (alignment < DMP_ITEM_ALIGNMENT && !(alignment & (alignment - 1)))
		ctx.request.alignment = DMP_ITEM_ALIGNMENT;

	ctx.extras.arena = calloc(1, sizeof(struct arena));
	if (!ctx.extras.arena)
		return dmpi_fail_call(-ENOMEM, "cannot allocate an arena");
	ctx.extras.arena->backing_size = rounded;
	ctx.extras.arena->prefault = ctx.prefault;
	ctx.extras.free_arena = free_arena;
	err = dmpi_alloc_send(stream->pool, &ctx);
	if (err) {
		free_arena(ctx.extras.arena);
		return err;
	}
	fill_block(stream->pool, arena, backing_size);
	return dmpi_publish_or_discard(stream, arena, &ctx.extras);
}

static void update_room(struct room_node *tree, size_t node)
{
	uint64_t left = tree[2 * node].room, right = tree[2 * node + 1].room;

	tree[node].room = left > right ? left : right;
}

static void set_room(struct arena *arena, size_t leaf, uint64_t room)
{
	arena->tree[leaf].room = room;
	while (leaf /= 2)
		update_room(arena->tree, leaf);
}

/* The leaf of the first backing block with that much room, or 0. */
static size_t first_with_room(const struct arena *arena, uint64_t length)
{
	size_t node = 1;

	if (!arena->tree || arena->tree[node].room < length)
		return 0;
	while (node < arena->leaves)
		node = 2 * node + (arena->tree[2 * node].room < length);
	return node;
}

static bool ensure_spare_leaf(struct arena *arena)
{
	size_t leaves = arena->leaves ? 2 * arena->leaves : 1;
	struct room_node *old = arena->tree, *tree;

	if (arena->figures.backing_blocks < arena->leaves)
		return true;
	tree = calloc(2 * leaves, sizeof(*tree));
	if (!tree)
		return false;
	if (old)
		memcpy(tree + leaves, old + arena->leaves, arena->leaves * sizeof(*tree));
	for (size_t node = leaves - 1; node; node--)
		update_room(tree, node);
	/* Switch trees first, or a child forked in between would free the old one twice. */
	store_release(&arena->tree, tree);
	arena->leaves = leaves;
	free(old);
	return true;
}

static int lock_arena(const struct dmp_block *block, struct locked_arena *locked)
{
	struct table_entry *entry;

	while ((entry = live_entry(block->pool, block->handle))) {
		struct dmp_stream *stream = load_acquire(&entry->stream);

		if (block->kind != DMP_KIND_ARENA)
			return failed(dmpi_fail(EINVAL, "the block is not an arena"));
		pthread_mutex_lock(&stream->arena_lock);
		if (is_tracked(entry, block->handle) && load_acquire(&entry->stream) == stream &&
		    entry->tracked->arena) {
			locked->stream = stream;
			locked->tracked = entry->tracked;
			locked->arena = entry->tracked->arena;
			return 0;
		}
		pthread_mutex_unlock(&stream->arena_lock);
		/* If dmp_promote() has just moved the arena, try its new stream's lock. */
		if (load_acquire(&entry->stream) == stream)
			break;
	}
	return failed(dmpi_fail_stale(block->handle));
}

static void unlock_arena(struct locked_arena *locked)
{
	pthread_mutex_unlock(&locked->stream->arena_lock);
}

/* Waits for the thread that is growing the arena, and unlocks. False if @deadline came first. */
static bool await_grower(struct locked_arena *locked, uint64_t deadline)
{
	struct dmp_stream *stream = locked->stream;
	uint64_t seconds = deadline / NS_PER_SECOND;
	struct timespec until = { .tv_sec = seconds, .tv_nsec = deadline % NS_PER_SECOND };
	int result;

	if (locked->arena->grower_may_wait && seconds <= INT32_MAX)
		result = pthread_cond_timedwait(&stream->arena_changed, &stream->arena_lock,
						&until);
	else
		result = pthread_cond_wait(&stream->arena_changed, &stream->arena_lock);
	unlock_arena(locked);
	return result != ETIMEDOUT;
}

static void set_length(struct tracked *tracked, const struct devmempool_block *now)
{
	struct dmp_arena_figures *figures = &tracked->arena->figures;

	dmpi_set_length(tracked, now->length);
	tracked->block.extents = now->extents;
	figures->held = now->length;
	figures->backing_blocks = now->extents;
	if (figures->peak_held < figures->held)
		figures->peak_held = figures->held;
}

/*
 * The module cannot take back a single backing block. One that cannot be mapped
 * therefore stays in the arena, marked as full so that no item comes from it.
 */
static int add_backing(struct tracked *tracked, struct backing *backing,
		       const struct devmempool_block *now)
{
	struct dmp_pool *pool = tracked->block.pool;
	struct cpu_range *range = &backing->range;
	struct arena *arena = tracked->arena;
	size_t leaf = arena->leaves + arena->figures.backing_blocks;
	uint64_t length = now->length - arena->figures.held;
	int err = dmpi_map_range(pool, range, now->offset, length);

	dmpi_mark_usable(range->start, range->length, range->length);
	range->dev = now->address;
	range->block_offset = arena->figures.held;
	range->owner = tracked;
	range->next = tracked->range.next;
	tracked->range.next = range;
	dmpi_index_add(pool, range);
	arena->tree[leaf].backing = backing;
	set_room(arena, leaf, err ? 0 : length);
	set_length(tracked, now);
	if (arena->prefault && range->start)
		dmpi_fault_in(pool, range->start, range->length);
	return err;
}

static int fail_growth(const struct dmp_pool *pool, int err, uint64_t largest, uint64_t length)
{
	if (err == -EMFILE)
		return dmpi_fail(EMFILE, "the arena has as many backing blocks as it may: %s",
				 "release it, or give it a larger backing size");
	return dmpi_fail_shortage(pool, err, largest, "cannot get an arena room for %s",
				  SIZE_TEXT(length));
}

/* Adds a backing block with room for @length. Unlocks. */
static int grow(const struct dmp_block *block, struct locked_arena *locked, uint64_t length,
		uint64_t deadline)
{
	struct devmempool_resize arg = {
		.size = sizeof(arg), .handle = block->handle, .deadline = deadline,
	};
	struct arena *arena = locked->arena;
	uint64_t multiple = (length - 1) / arena->backing_size + 1;
	struct backing *backing = calloc(1, sizeof(*backing));
	struct dmp_pool *pool = block->pool;
	int err = 0, lost;

	if (__builtin_mul_overflow(multiple, arena->backing_size, &arg.length) ||
	    __builtin_add_overflow(arg.length, arena->figures.held, &arg.length))
		err = fail_growth(pool, -EOVERFLOW, 0, length);
	else if (!backing || !ensure_spare_leaf(arena))
		err = fail_growth(pool, -ENOMEM, 0, length);
	else
		err = dmpi_check_room(pool, arg.length - arena->figures.held);
	arena->growing = !err;
	arena->grower_may_wait = deadline;
	unlock_arena(locked);
	if (err) {
		free(backing);
		return err;
	}

	err = call_resize_unlocked(pool, &arg);
	if (err)
		err = fail_growth(pool, err, arg.out_largest, length);

	pthread_mutex_lock(&pool->lock);
	lost = lock_arena(block, locked);
	if (!lost) {
		if (!err) {
			err = add_backing(locked->tracked, backing, &arg.out_block);
			backing = NULL;
		}
		locked->arena->growing = false;
		pthread_cond_broadcast(&locked->stream->arena_changed);
		unlock_arena(locked);
	}
	pthread_mutex_unlock(&pool->lock);
	free(backing);
	return lost ?: err;
}

static void take_item(struct arena *arena, size_t leaf, uint64_t length, struct dmp_view *item)
{
	struct backing *backing = arena->tree[leaf].backing;
	struct cpu_range *range = &backing->range;

	item->cpu = range->start ? range->start + backing->taken : NULL;
	item->offset = range->block_offset + backing->taken;
	item->dev = range->dev + backing->taken;
	backing->taken += length;
	store_relaxed(&range->in_use, backing->taken);
	set_room(arena, leaf, arena->tree[leaf].room - length);
	arena->figures.items++;
	arena->figures.requested += item->size;
	arena->figures.occupied += length;
}

int dmp_arena_take(const struct dmp_block *arena, uint64_t size, uint64_t deadline,
		   struct dmp_view *item)
{
	uint64_t length = round_up(size, DMP_ITEM_ALIGNMENT);
	int err = check_block(arena) ?: check_given(item, "result");
	struct locked_arena locked;

	if (err)
		return err;
	if (!size)
		return dmpi_fail(EINVAL, "an item's size must be at least 1");
	if (!length)
		return fail_growth(arena->pool, -EOVERFLOW, 0, size);

	while (!err && !(err = lock_arena(arena, &locked))) {
		size_t leaf = first_with_room(locked.arena, length);

		if (leaf) {
			*item = (struct dmp_view){
				.pool = arena->pool, .handle = arena->handle, .size = size,
			};
			take_item(locked.arena, leaf, length, item);
			unlock_arena(&locked);
			break;
		}
		if (!locked.arena->growing)
			err = grow(arena, &locked, length, deadline);
		else if (!await_grower(&locked, deadline))
			err = fail_growth(arena->pool, -EAGAIN, 0, length);
	}
	return err;
}

static int release_locked(struct tracked *tracked)
{
	struct devmempool_resize arg = { .size = sizeof(arg), .handle = tracked->block.handle };
	struct dmp_arena_figures *figures = &tracked->arena->figures;
	int err = call(tracked->block.pool, DEVMEMPOOL_IOC_RESIZE, &arg);

	if (err)
		return dmpi_fail_call(err, "cannot release an arena");
	dmpi_drop_backings(tracked);
	free(tracked->arena->tree);
	tracked->arena->tree = NULL;
	tracked->arena->leaves = 0;
	set_length(tracked, &arg.out_block);
	figures->items = 0;
	figures->requested = 0;
	figures->occupied = 0;
	figures->releases++;
	return 0;
}

int dmp_arena_release(const struct dmp_block *arena)
{
	struct locked_arena locked;
	int err = check_block(arena);

	while (!err) {
		pthread_mutex_lock(&arena->pool->lock);
		err = lock_arena(arena, &locked);
		if (!err && !locked.arena->growing) {
			err = release_locked(locked.tracked);
			unlock_arena(&locked);
			pthread_mutex_unlock(&arena->pool->lock);
			break;
		}
		pthread_mutex_unlock(&arena->pool->lock);
		if (!err && !await_grower(&locked, 0))
			err = dmpi_fail(EBUSY, "cannot release an arena: a thread waits to take");
	}
	return err;
}

int dmp_get_arena_figures(const struct dmp_block *arena, struct dmp_arena_figures *figures)
{
	struct locked_arena locked;
	int err = check_block(arena) ?: check_given(figures, "result") ?:
		  lock_arena(arena, &locked);

	if (err)
		return err;
	*figures = locked.arena->figures;
	unlock_arena(&locked);
	return 0;
}
