// SPDX-License-Identifier: MIT
/*
 * The table of a pool's live blocks. Only this file and table.h write to it.
 *
 * Every live block has an entry, which any thread finds by the slot in its
 * handle, with no lock. A plain block needs no more, so allocating and freeing
 * one touches only its entry and its stream. A block with more to remember
 * (references, a session, a mapping of its own, a place in the pointer index) is
 * "tracked": it also has a struct tracked, under pool->lock, until it is retired.
 *
 * The module may give a slot to another thread as soon as it hears of a free, so
 * a block is always retired here before the module is told.
 */
#include <search.h>
#include <sys/mman.h>

#include "table.h"

/* Entries come in handle pages, which are mapped so that only the part in use costs memory. */
#define HANDLE_PAGE_BYTES	(ENTRIES_PER_PAGE * sizeof(struct table_entry))

static void add_page(void **at, size_t bytes)
{
	void *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *none = NULL;

	/* Another thread may have added the same page meanwhile. */
	if (page != MAP_FAILED &&
	    !__atomic_compare_exchange_n(at, &none, page, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		munmap(page, bytes);
}

struct table_entry *dmpi_add_handle_page(struct dmp_pool *pool, uint64_t handle)
{
	add_page((void **)&pool->handle_pages[DEVMEMPOOL_HANDLE_SLOT(handle) >> HANDLE_PAGE_BITS],
		 HANDLE_PAGE_BYTES);
	return entry_at(pool, handle);
}

void dmpi_free_handle_pages(struct dmp_pool *pool)
{
	for (unsigned int i = 0; i < HANDLE_PAGES; i++)
		if (pool->handle_pages[i])
			munmap(pool->handle_pages[i], HANDLE_PAGE_BYTES);
}

/*
 * Where the blocks of dmp_malloc() start: the slot that was last given each offset,
 * as in a page map. Nothing is erased, since the slot's entry says whether it is so.
 */
#define START_PAGE_BYTES	(STARTS_PER_PAGE * sizeof(uint32_t))

static size_t start_pages(const struct dmp_pool *pool)
{
	return (pool->info.out_region_size >> (START_SHIFT + START_PAGE_BITS)) + 1;
}

int dmpi_starts_init(struct dmp_pool *pool)
{
	pool->starts = calloc(start_pages(pool), sizeof(*pool->starts));
	return pool->starts ? 0 : -ENOMEM;
}

uint32_t *dmpi_add_start_page(struct dmp_pool *pool, uint64_t offset)
{
	uint32_t **page = &pool->starts[offset >> (START_SHIFT + START_PAGE_BITS)];

	add_page((void **)page, START_PAGE_BYTES);
	/* After mlockall(), this cache must not use up RLIMIT_MEMLOCK. */
	if (load_acquire(page))
		munlock(*page, START_PAGE_BYTES);
	return start_at(pool, offset);
}

void dmpi_starts_fini(struct dmp_pool *pool)
{
	for (size_t i = 0; pool->starts && i < start_pages(pool); i++)
		if (pool->starts[i])
			munmap(pool->starts[i], START_PAGE_BYTES);
	free(pool->starts);
}

/* Sessions. The library lists their blocks too, since it must retire and unmap them. */

struct session {
	uint64_t id;
	struct tracked *blocks;
};

static int compare_ids(const void *left, const void *right)
{
	const struct session *a = left, *b = right;

	return (a->id > b->id) - (a->id < b->id);
}

static int match_any(const void *left, const void *right)
{
	(void)left;
	(void)right;
	return 0;
}

/* Any session, for an id of 0. */
static struct session *find_session(struct dmp_pool *pool, uint64_t id)
{
	struct session key = { .id = id };
	struct session **found = tfind(&key, &pool->sessions, id ? compare_ids : match_any);

	return found ? *found : NULL;
}

static int join_session(struct tracked *tracked, uint64_t id)
{
	struct dmp_pool *pool = tracked->block.pool;
	struct session *session = find_session(pool, id);

	if (!session) {
		session = calloc(1, sizeof(*session));
		if (session)
			session->id = id;
		if (!session || !tsearch(session, &pool->sessions, compare_ids)) {
			free(session);
			return dmpi_fail_call(-ENOMEM, "cannot keep a record of a session");
		}
	}
	tracked->session = session;
	tracked->session_link = &session->blocks;
	tracked->session_next = session->blocks;
	if (session->blocks)
		session->blocks->session_link = &tracked->session_next;
	session->blocks = tracked;
	return 0;
}

static void leave_session(struct tracked *tracked)
{
	struct session *session = tracked->session;

	if (!session)
		return;
	tracked->session = NULL;
	*tracked->session_link = tracked->session_next;
	if (tracked->session_next)
		tracked->session_next->session_link = tracked->session_link;
	if (!session->blocks) {
		tdelete(session, &tracked->block.pool->sessions, compare_ids);
		free(session);
	}
}

/* The pointer index: a tree of the blocks' CPU ranges. */

/* Ranges never overlap, so a range of one byte equals the range that it lies in. */
static int compare_ranges(const void *left, const void *right)
{
	const struct cpu_range *a = left, *b = right;
	uintptr_t a_start = (uintptr_t)a->start, b_start = (uintptr_t)b->start;

	if (a_start < b_start)
		return b_start - a_start < a->length ? 0 : -1;
	return a_start - b_start < b->length ? 0 : 1;
}

void dmpi_index_add(struct dmp_pool *pool, struct cpu_range *range)
{
	if (!pool->indexing || !range->start || range->indexed)
		return;
	range->indexed = tsearch(range, &pool->index, compare_ranges);
	pool->index_complete &= range->indexed;
}

static void index_remove(struct dmp_pool *pool, struct cpu_range *range)
{
	if (range->indexed)
		tdelete(range, &pool->index, compare_ranges);
	range->indexed = false;
}

/* Tracked blocks. */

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

static unsigned int tag_bits(const struct dmp_block *block, bool exported)
{
	return TAG_LIVE | TAG_TRACKED |
	       (exported || block->kind == DMP_KIND_IMPORTED ? TAG_DMABUF : 0);
}

static bool module_has_block(struct dmp_pool *pool, uint64_t handle)
{
	struct devmempool_query arg = { .size = sizeof(arg), .handle = handle };

	return call(pool, DEVMEMPOOL_IOC_QUERY, &arg) != -ENOENT;
}

static int publish_locked(struct dmp_stream *stream, struct dmp_block *block,
			  const struct block_extras *extras)
{
	struct table_entry *entry = entry_for(stream->pool, block->handle);
	struct tracked *tracked = entry ? new_tracked() : NULL;
	int err;

	if (!entry && errno == EAGAIN)
		return dmpi_fail_memlock("cannot keep a record of a block");
	if (!tracked)
		return dmpi_fail_call(-ENOMEM, "cannot keep a record of a block");
	tracked->block = *block;
	err = extras->protection ? dmpi_map_import(tracked, extras->dmabuf, extras->protection) :
				   dmpi_map_block(tracked);
	if (!err && extras->session)
		err = join_session(tracked, extras->session);
	if (err) {
		dmpi_unmap_range(&tracked->range);
		free(tracked);
		return err;
	}
	block->cpu = tracked->block.cpu;
	tracked->arena = extras->arena;
	tracked->free_arena = extras->free_arena;
	link_tracked(tracked, stream);
	dmpi_index_add(stream->pool, &tracked->range);
	entry->tracked = tracked;
	entry_publish(entry, stream, block, tag_bits(block, false));
	return 0;
}

/*
 * Enters a new block in the table, and takes over its arena even on failure.
 * Another thread may have freed the block's session since the module made the
 * block. It then gets no entry, just as if that free had come a moment later.
 */
int dmpi_publish_tracked(struct dmp_stream *stream, struct dmp_block *block,
			 const struct block_extras *extras)
{
	struct dmp_pool *pool = stream->pool;
	bool gone;
	int err;

	block->cpu = NULL;
	pthread_mutex_lock(&pool->lock);
	gone = extras->session && extras->session_frees != pool->session_frees &&
	       !module_has_block(pool, block->handle);
	err = gone ? 0 : publish_locked(stream, block, extras);
	pthread_mutex_unlock(&pool->lock);
	if ((gone || err) && extras->arena)
		extras->free_arena(extras->arena);
	return err;
}

/* Tracks a live block, unless it is tracked already. 0, -ENOENT or -ENOMEM, with no text. */
int dmpi_track(struct dmp_pool *pool, uint64_t handle, struct tracked **result)
{
	struct table_entry *entry = entry_at(pool, handle);
	struct dmp_stream *stream;
	struct tracked *tracked;

	if (is_tracked(entry, handle)) {
		*result = entry->tracked;
		return 0;
	}
	stream = untracked_stream(entry, handle);
	if (!stream)
		return -ENOENT;
	tracked = new_tracked();
	if (!tracked)
		return -ENOMEM;
	if (!entry_swap_tag(entry, make_tag(handle, TAG_LIVE),
			    make_tag(handle, TAG_LIVE | TAG_TRACKED))) {
		free(tracked);
		return -ENOENT;
	}

	tracked->block = (struct dmp_block){
		.pool = pool, .handle = handle, .offset = entry->offset, .dev = entry->dev,
		.length = entry->length, .kind = DMP_KIND_PLAIN, .extents = 1,
		.size = entry->size,
	};
	/* Cannot fail: a block that needs a mapping of its own is tracked from the start. */
	dmpi_map_block(tracked);
	tracked->slot = entry->slot;
	link_tracked(tracked, stream);
	dmpi_index_add(pool, &tracked->range);
	entry->tracked = tracked;
	*result = tracked;
	return 0;
}

/* Tracks a block and returns with pool->lock held, or fails without it. */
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

/*
 * dmp_arena_take() holds only the arena lock of the arena's stream, so moving or
 * retiring an arena needs that lock too. Returns whether it was taken.
 */
static bool lock_if_arena(struct tracked *tracked)
{
	if (!tracked->arena || tracked->block.pool->inherited)
		return false;
	pthread_mutex_lock(&tracked->stream->arena_lock);
	return true;
}

static void unlock_arena(struct dmp_stream *stream)
{
	pthread_cond_broadcast(&stream->arena_changed);
	pthread_mutex_unlock(&stream->arena_lock);
}

void dmpi_move_tracked(struct tracked *tracked, struct dmp_stream *stream)
{
	struct dmp_stream *old = tracked->stream;
	bool locked = lock_if_arena(tracked);

	unlink_tracked(tracked);
	link_tracked(tracked, stream);
	store_release(&entry_at(stream->pool, tracked->block.handle)->stream, stream);
	if (locked)
		unlock_arena(old);
}

void dmpi_set_length(struct tracked *tracked, uint64_t length)
{
	tracked->block.length = length;
	store_relaxed(&entry_at(tracked->block.pool, tracked->block.handle)->length, length);
}

void dmpi_set_exported(struct tracked *tracked)
{
	const struct dmp_block *block = &tracked->block;

	tracked->exported = true;
	store_release(&entry_at(block->pool, block->handle)->tag,
		      make_tag(block->handle, tag_bits(block, true)));
}

/* Unmaps and frees the ranges of an arena's backing blocks. */
void dmpi_drop_backings(struct tracked *tracked)
{
	struct cpu_range *range;

	while ((range = tracked->range.next)) {
		tracked->range.next = range->next;
		index_remove(tracked->block.pool, range);
		dmpi_unmap_range(range);
		free(range);
	}
}

void dmpi_retire_tracked(struct tracked *tracked)
{
	struct dmp_block *block = &tracked->block;
	bool locked = lock_if_arena(tracked);

	/* Compare first: if the stream was destroyed, a new block may have this slot already. */
	entry_swap_tag(entry_at(block->pool, block->handle),
		       make_tag(block->handle, tag_bits(block, tracked->exported)), 0);
	if (locked)
		unlock_arena(tracked->stream);

	unlink_tracked(tracked);
	leave_session(tracked);
	index_remove(block->pool, &tracked->range);
	dmpi_unmap_range(&tracked->range);
	dmpi_drop_backings(tracked);
	if (tracked->arena)
		tracked->free_arena(tracked->arena);
	free(tracked->extents);
	free(tracked);
}

void dmpi_drop_reference(struct tracked *tracked)
{
	if (!--tracked->references)
		dmpi_retire_tracked(tracked);
}

/*
 * Filling the pointer index. The first lookup builds it from the entries, so a
 * program that never looks up a pointer pays nothing. A range that cannot join it
 * for lack of memory leaves it incomplete, and the next miss builds it again.
 */

static void index_block(struct dmp_pool *pool, uint64_t handle)
{
	struct tracked *tracked;
	int err = dmpi_track(pool, handle, &tracked);

	if (err == -ENOMEM)
		pool->index_complete = false;
	if (err)
		return;
	for (struct cpu_range *range = &tracked->range; range; range = range->next)
		dmpi_index_add(pool, range);
}

void dmpi_index_new_block(struct dmp_pool *pool, uint64_t handle)
{
	pthread_mutex_lock(&pool->lock);
	index_block(pool, handle);
	pthread_mutex_unlock(&pool->lock);
}

static void build_index(struct dmp_pool *pool)
{
	/* Either the scan sees a block that is being allocated, or its thread sees this flag. */
	store_ordered(&pool->indexing, true);
	pool->index_complete = true;
	for (uint32_t page = 0; page < HANDLE_PAGES; page++) {
		struct table_entry *entries = load_ordered(&pool->handle_pages[page]);

		for (uint32_t i = 0; entries && i < ENTRIES_PER_PAGE; i++) {
			uint64_t tag = load_ordered(&entries[i].tag);
			uint32_t slot = page << HANDLE_PAGE_BITS | i;

			if (tag)
				index_block(pool, (tag & ~TAG_BITS) | slot);
		}
	}
}

/* Only bytes in use belong to a block, but an empty expandable one is still found by its start. */
static bool is_in_use(struct cpu_range *range, size_t offset)
{
	return offset < load_relaxed(&range->in_use) ||
	       (!offset && range->owner->block.kind == DMP_KIND_EXPANDABLE);
}

int dmpi_index_find(struct dmp_pool *pool, const void *pointer, struct cpu_range **range)
{
	struct cpu_range byte = { .start = (char *)pointer, .length = 1 };
	struct cpu_range **found = tfind(&byte, &pool->index, compare_ranges);

	if (!found && !pool->index_complete && pool->info.out_capabilities & DMP_CAP_CPU) {
		build_index(pool);
		found = tfind(&byte, &pool->index, compare_ranges);
		if (!found && !pool->index_complete)
			return failed(dmpi_fail_call(-ENOMEM, "cannot index the pool's blocks"));
	}
	if (!found || !is_in_use(*found, byte.start - (*found)->start))
		return failed(dmpi_fail(ENOENT, "%p lies in no live block of this pool", pointer));
	*range = *found;
	return 0;
}

/* The calls on a whole session. */

static void end_session(struct session *session)
{
	struct tracked *next;

	for (struct tracked *tracked = session->blocks; tracked; tracked = next) {
		next = tracked->session_next;
		leave_session(tracked);
		dmpi_drop_reference(tracked);
	}
}

static int fail_no_session(uint64_t id)
{
	return dmpi_fail(ENOENT, "there is no session %" PRIu64 ": no live block carries that id",
			 id);
}

/* Every session, for an id of 0. */
static int64_t free_sessions(struct dmp_pool *pool, uint64_t id)
{
	struct devmempool_session_free arg = {
		.size = sizeof(arg), .flags = id ? 0 : DEVMEMPOOL_SESSION_ALL, .session = id,
	};
	struct session *session;
	int err;

	pthread_mutex_lock(&pool->lock);
	while ((session = find_session(pool, id)))
		end_session(session);
	err = call(pool, DEVMEMPOOL_IOC_SESSION_FREE, &arg);
	/* Count it after the call, so that a thread that reads the new count is safe from it. */
	store_release(&pool->session_frees, pool->session_frees + 1);
	pthread_mutex_unlock(&pool->lock);

	if (err == -ENOENT)
		return id ? fail_no_session(id) : 0;
	if (err)
		return dmpi_fail_call(err, "cannot free a session");
	return arg.out_blocks;
}

int64_t dmp_session_free(struct dmp_pool *pool, uint64_t session)
{
	return check_pool(pool) ?:
	       session ? free_sessions(pool, session) : fail_no_session(session);
}

int64_t dmp_session_free_all(struct dmp_pool *pool)
{
	return check_pool(pool) ?: free_sessions(pool, 0);
}

int dmp_get_session_figures(struct dmp_pool *pool, uint64_t session,
			    struct dmp_session_figures *figures)
{
	struct devmempool_session_entry entry = { 0 };
	struct devmempool_list arg = {
		.size = sizeof(arg),
		.cursor = session,
		.entries = address_of(&entry),
		.table = DEVMEMPOOL_LIST_SESSIONS,
		.entry_size = sizeof(entry),
		.capacity = 1,
	};
	int err = check_pool(pool) ?: check_given(figures, "result");

	if (err)
		return err;
	err = call(pool, DEVMEMPOOL_IOC_LIST, &arg);
	if (err)
		return dmpi_fail_call(err, "cannot read a session's figures");
	if (!arg.out_count || entry.session != session)
		return fail_no_session(session);
	*figures = (struct dmp_session_figures){ .blocks = entry.blocks, .bytes = entry.bytes };
	return 0;
}
