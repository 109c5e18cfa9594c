// SPDX-License-Identifier: MIT
/*
 * The module sees an arena as a list of zeroed backing blocks; items exist only
 * here. An arena is under pool->lock, but between calls it waits in a gate, where
 * a thread can take an item with one atomic instruction. Gates last as long as
 * their pool, so that thread need not know first that the arena is still live.
 */
#include <unistd.h>

#include "table.h"

#define enter_gate(gate)	(!__atomic_exchange_n(&(gate)->busy, true, __ATOMIC_ACQUIRE))
#define GATE_SPINS		1000

/* A node of a segment tree over the backing blocks, which finds the first with enough room. */
struct room_node {
	uint64_t room;			/* the most that any block below has */
	struct cpu_range *range;	/* in a leaf: the backing block */
	uint64_t taken;
};

struct arena {
	struct dmp_pool *pool;
	uint64_t handle;
	uint64_t backing_size;
	struct dmp_arena_figures figures;
	struct room_node *tree;		/* the root is at 1, and the leaves start at @leaves */
	size_t leaves;
	size_t open;			/* the leaf last taken from, or 0; its ancestors may be stale */
	uint64_t passed;		/* the most room in any leaf before @open */
	bool prefault;
	bool growing;			/* a thread is asking the module for a backing block */
	bool grower_may_wait;		/* and may sleep there, since it gave a deadline */
};

static inline FORCED struct arena_gate *gate_of(struct dmp_pool *pool, uint64_t handle)
{
	/* Each stream has its own run of slots, so their low bits alone would often collide. */
	return &pool->arena_gates[(uint32_t)handle * 0x9e3779b1U >> (32 - ARENA_GATE_BITS)];
}

/* Puts @waiting, which is @arena or NULL, in place of whatever is in the arena's gate. */
static void set_gate(struct arena *arena, struct arena *waiting)
{
	struct arena_gate *gate = gate_of(arena->pool, arena->handle);

	for (unsigned int spins = 0; !enter_gate(gate); spins++)
		if (spins >= GATE_SPINS)
			usleep(50);
	gate->arena = waiting;
	store_release(&gate->busy, false);
}

static void free_arena(struct arena *arena)
{
	/* In a child of fork, a thread of the parent may have been left in the gate. */
	if (!arena->pool->inherited) {
		set_gate(arena, NULL);
		pthread_cond_broadcast(&arena->pool->arena_changed);
	}
	free(arena->tree);
	free(arena);
}

int dmp_alloc_arena(struct dmp_stream *stream, uint64_t backing_size, unsigned int flags,
		    const struct dmp_options *options, struct dmp_block *arena)
{
	uint64_t rounded = round_up(backing_size, DMP_ITEM_ALIGNMENT);
	struct alloc_ctx ctx;
	int err = dmpi_alloc_begin(&ctx, stream, 0, flags, options, arena) ?:
		  check_flags(flags, DMP_PREFAULT);

	if (err)
		return err;
	if (!backing_size)
		return dmpi_fail(EINVAL, "an arena's backing size must be at least 1");
	if (!rounded)
		return dmpi_fail_call(-EOVERFLOW, "cannot allocate an arena");
	ctx.request.kind = DEVMEMPOOL_KIND_ARENA;
	ctx.extras.arena = malloc(sizeof(struct arena));
	if (!ctx.extras.arena)
		return dmpi_fail_call(-ENOMEM, "cannot allocate an arena");
	ctx.extras.free_arena = free_arena;
	err = dmpi_alloc_send(stream->pool, &ctx);
	if (err) {
		free(ctx.extras.arena);
		return err;
	}
	*ctx.extras.arena = (struct arena){
		.pool = stream->pool, .handle = arena->handle, .backing_size = rounded,
		.prefault = ctx.prefault,
	};
	fill_block(stream->pool, arena, backing_size);
	return dmpi_publish_or_discard(stream, arena, &ctx.extras);
}

static void set_room(struct room_node *tree, size_t node, uint64_t room)
{
	for (; node; node /= 2) {
		tree[node].room = room;
		room = room > tree[node ^ 1].room ? room : tree[node ^ 1].room;
	}
}

/* Opens the first backing block with that much room. As a rule, that is open already. */
static inline FORCED struct room_node *find_room(struct arena *arena, uint64_t length)
{
	struct room_node *tree = arena->tree;
	size_t node = arena->open;

	if (likely(node && length > arena->passed && length <= tree[node].room))
		return &tree[node];
	if (node)
		set_room(tree, node, tree[node].room);
	if (!tree || tree[1].room < length)
		return NULL;
	arena->passed = 0;
	for (node = 1; node < arena->leaves; node += tree[node].room < length) {
		node *= 2;
		if (tree[node].room < length && tree[node].room > arena->passed)
			arena->passed = tree[node].room;
	}
	arena->open = node;
	return &tree[node];
}

static bool ensure_spare_leaf(struct arena *arena)
{
	size_t leaves = arena->leaves ? 2 * arena->leaves : 1;
	struct room_node *tree;

	if (arena->figures.backing_blocks < arena->leaves)
		return true;
	tree = calloc(2 * leaves, sizeof(*tree));
	if (!tree)
		return false;
	for (size_t i = 0; i < arena->leaves; i++) {
		tree[leaves + i] = arena->tree[arena->leaves + i];
		set_room(tree, leaves + i, tree[leaves + i].room);
	}
	free(arena->tree);
	arena->tree = tree;
	arena->leaves = leaves;
	arena->open = 0;
	return true;
}

/* Takes pool->lock, and the arena out of its gate. */
static int lock_arena(const struct dmp_block *block, struct tracked **tracked)
{
	int err = dmpi_lock_block(block, tracked);

	if (err)
		return err;
	if (!(*tracked)->arena) {
		pthread_mutex_unlock(&block->pool->lock);
		return failed(dmpi_fail(EINVAL, "the block is not an arena"));
	}
	set_gate((*tracked)->arena, NULL);
	return 0;
}

static void unlock_arena(struct arena *arena)
{
	set_gate(arena, arena);
	pthread_mutex_unlock(&arena->pool->lock);
}

/* Waits for the thread that is growing the arena, and unlocks. False if @deadline came first. */
static bool await_grower(struct arena *arena, uint64_t deadline)
{
	struct dmp_pool *pool = arena->pool;
	uint64_t seconds = deadline / NS_PER_SECOND;
	struct timespec until = { .tv_sec = seconds, .tv_nsec = deadline % NS_PER_SECOND };
	int result = arena->grower_may_wait && seconds <= INT32_MAX ?
		     pthread_cond_timedwait(&pool->arena_changed, &pool->lock, &until) :
		     pthread_cond_wait(&pool->arena_changed, &pool->lock);

	/* The arena may have been freed meanwhile. */
	pthread_mutex_unlock(&pool->lock);
	return result != ETIMEDOUT;
}

static void set_length(struct tracked *tracked, const struct devmempool_block *now)
{
	struct dmp_arena_figures *figures = &tracked->arena->figures;

	dmpi_set_length(tracked, now->length);
	figures->backing_blocks = tracked->block.extents = now->extents;
	figures->held = now->length;
	if (figures->peak_held < figures->held)
		figures->peak_held = figures->held;
}

/*
 * The module cannot take back a single backing block. One that cannot be mapped
 * therefore stays in the arena, marked as full so that no item comes from it.
 */
static int add_backing(struct tracked *tracked, struct cpu_range *range,
		       const struct devmempool_block *now)
{
	struct arena *arena = tracked->arena;
	size_t leaf = arena->leaves + arena->figures.backing_blocks;
	uint64_t length = now->length - arena->figures.held;
	int err = dmpi_map_range(arena->pool, range, now->offset, length);

	dmpi_mark_usable(range->start, range->length, range->length);
	range->dev = now->address;
	range->block_offset = arena->figures.held;
	range->owner = tracked;
	range->next = tracked->range.next;
	tracked->range.next = range;
	dmpi_index_add(arena->pool, range);
	arena->tree[leaf].range = range;
	set_room(arena->tree, leaf, err ? 0 : length);
	set_length(tracked, now);
	if (arena->prefault && range->start)
		dmpi_fault_in(arena->pool, range->start, range->length);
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
static int grow(const struct dmp_block *block, struct tracked *tracked, uint64_t length,
		uint64_t deadline)
{
	struct devmempool_resize arg = {
		.size = sizeof(arg), .handle = block->handle, .deadline = deadline,
	};
	struct arena *arena = tracked->arena;
	uint64_t multiple = (length - 1) / arena->backing_size + 1;
	struct cpu_range *backing = calloc(1, sizeof(*backing));
	struct dmp_pool *pool = block->pool;
	int err, lost = 0;

	if (__builtin_mul_overflow(multiple, arena->backing_size, &arg.length) ||
	    __builtin_add_overflow(arg.length, arena->figures.held, &arg.length))
		err = fail_growth(pool, -EOVERFLOW, 0, length);
	else if (!backing || !ensure_spare_leaf(arena))
		err = fail_growth(pool, -ENOMEM, 0, length);
	else
		err = dmpi_check_room(pool, arg.length - arena->figures.held);
	if (!err) {
		arena->growing = true;
		arena->grower_may_wait = deadline;
		unlock_arena(arena);
		err = call_resize_unlocked(pool, &arg);
		if (err)
			err = fail_growth(pool, err, arg.out_largest, length);
		lost = lock_arena(block, &tracked);
	}
	if (err || lost)
		free(backing);
	if (lost)
		return lost;
	err = err ?: add_backing(tracked, backing, &arg.out_block);
	arena->growing = false;
	pthread_cond_broadcast(&pool->arena_changed);
	unlock_arena(arena);
	return err;
}

static inline FORCED bool take_item(struct arena *arena, uint64_t size, struct dmp_view *item)
{
	uint64_t length = round_up(size, DMP_ITEM_ALIGNMENT);
	struct room_node *leaf = find_room(arena, length);

	if (!leaf)
		return false;
	*item = (struct dmp_view){
		.cpu = leaf->range->start ? leaf->range->start + leaf->taken : NULL,
		.pool = arena->pool, .handle = arena->handle, .dev = leaf->range->dev + leaf->taken,
		.offset = leaf->range->block_offset + leaf->taken, .size = size,
	};
	leaf->room -= length;
	store_relaxed(&leaf->range->in_use, leaf->taken += length);
	arena->figures.items++;
	arena->figures.requested += size;
	arena->figures.occupied += length;
	return true;
}

static NOINLINE int take_locked(const struct dmp_block *arena, uint64_t size, uint64_t deadline,
				struct dmp_view *item)
{
	uint64_t length = round_up(size, DMP_ITEM_ALIGNMENT);
	struct tracked *tracked;
	int err = 0;

	if (!size)
		return dmpi_fail(EINVAL, "an item's size must be at least 1");
	if (!length)
		return fail_growth(arena->pool, -EOVERFLOW, 0, size);
	while (!err && !(err = lock_arena(arena, &tracked))) {
		if (take_item(tracked->arena, size, item)) {
			unlock_arena(tracked->arena);
			break;
		}
		if (!tracked->arena->growing)
			err = grow(arena, tracked, length, deadline);
		else if (!await_grower(tracked->arena, deadline))
			err = fail_growth(arena->pool, -EAGAIN, 0, length);
	}
	return err;
}

int dmp_arena_take(const struct dmp_block *arena, uint64_t size, uint64_t deadline,
		   struct dmp_view *item)
{
	int err = check_block(arena) ?: check_given(item, "result");
	struct arena_gate *gate;
	bool taken = false;

	if (err)
		return err;
	gate = gate_of(arena->pool, arena->handle);
	if (likely(round_up(size, DMP_ITEM_ALIGNMENT) && enter_gate(gate))) {
		taken = gate->arena && gate->arena->handle == arena->handle &&
			take_item(gate->arena, size, item);
		store_release(&gate->busy, false);
	}
	return likely(taken) ? 0 : take_locked(arena, size, deadline, item);
}

int dmp_arena_release(const struct dmp_block *block)
{
	struct devmempool_resize arg = { .size = sizeof(arg) };
	struct tracked *tracked;
	struct arena *arena;
	int err;

	while (!(err = lock_arena(block, &tracked)) && tracked->arena->growing)
		if (!await_grower(tracked->arena, 0))
			return dmpi_fail(EBUSY, "cannot release an arena: a thread waits to take");
	if (err)
		return err;
	arena = tracked->arena;
	arg.handle = block->handle;
	err = call(block->pool, DEVMEMPOOL_IOC_RESIZE, &arg);
	if (err) {
		unlock_arena(arena);
		return dmpi_fail_call(err, "cannot release an arena");
	}
	dmpi_drop_backings(tracked);
	free(arena->tree);
	arena->tree = NULL;
	arena->leaves = arena->open = 0;
	set_length(tracked, &arg.out_block);
	arena->figures.items = arena->figures.requested = arena->figures.occupied = 0;
	arena->figures.releases++;
	unlock_arena(arena);
	return 0;
}

int dmp_get_arena_figures(const struct dmp_block *arena, struct dmp_arena_figures *figures)
{
	struct tracked *tracked;
	int err = check_given(figures, "result") ?: lock_arena(arena, &tracked);

	if (err)
		return err;
	*figures = tracked->arena->figures;
	unlock_arena(tracked->arena);
	return 0;
}
