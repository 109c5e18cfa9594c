// SPDX-License-Identifier: MIT
/* The blocks of a lease: all but the usual allocation and free, which lease.h has. */
#include "lease.h"

#define LEASE_FLAGS	(DMP_ZERO | DMP_DEVICE_ONLY | DMP_SCATTER | DMP_EXPORTABLE)
/* The most holes of a bin, or pending blocks, that one call looks through. */
#define MOST_STEPS	256
/* Where the CPU reaches no block, any may reuse pending memory; but only from a queue this long. */
#define SHALLOW_QUEUE	32

static inline FORCED bool lock(struct lease *lease)
{
	return try_lock(lease) || dmpi_lease_spin(lease, false);
}

static inline FORCED bool is_open(struct lease *lease)
{
	return likely(!is_closed(lease)) || dmpi_lease_ask(lease, 0, 0);
}

/* Any call on the stream waits for whoever has it locked. */
bool dmpi_module_has(struct lease *lease, const struct devmempool_node *node)
{
	struct devmempool_point arg = { .size = sizeof(arg), .stream = lease->stream->id };
	uint8_t taken;

	do {
		call(lease->pool, DEVMEMPOOL_IOC_COMPLETE, &arg);
		taken = load_acquire(&node->taken);
	} while (taken == DEVMEMPOOL_TAKEN_SOON);
	return taken;
}

/* Returns false if the module has taken the block, which shows that it is good. */
bool dmpi_undo_place(struct lease *lease, uint32_t at)
{
	struct devmempool_lease_head *head = &lease->head;
	struct devmempool_node *node = NODE(at);
	uint64_t stamp = node->note ? NOTE(node->note)->stamp : 0;

	if (!end_block(lease, node, stamp, stamp))
		return false;
	dmpi_drop_note(lease, node);
	/* It has not been counted in, and vacate() counts it out. */
	add_to_sum(&head->frees, NULL, -1);
	add_to_sum(&head->requested, NULL, length_of(node) - node->slack);
	add_to_sum(&head->occupied, NULL, length_of(node));
	vacate(lease, at, stamp);
	return true;
}

/* Pending blocks. */

/* The other stream that uses a block, unless that has been destroyed. */
static struct dmp_stream *user_of(const struct devmempool_note *note)
{
	struct dmp_stream *user = (void *)(uintptr_t)note->own[1];

	return note->user && load_acquire(&user->id) == note->user ? user : NULL;
}

static bool waits_for_user(const struct devmempool_note *note)
{
	struct dmp_stream *user = user_of(note);

	return user && !has_passed(user->kept_page, note->user_point) && user_of(note);
}

static inline FORCED bool is_due(struct lease *lease, const struct devmempool_node *node)
{
	return has_passed(lease->page, node->stamp) &&
	       (likely(!node->note) || !waits_for_user(NOTE(node->note)));
}

static inline FORCED void retire(struct lease *lease, uint32_t at)
{
	store_release(&NODE(at)->tag, UNFILED);
	if (unlikely(NODE(at)->note))
		dmpi_drop_note(lease, NODE(at));
	add_to_sum(&lease->head.occupied, NULL, -length_of(NODE(at)));
	merge(lease, at);
}

/* Frees wait in the order they came, so one that is due may wait for one before it. */
void dmpi_retire_pending(struct lease *lease)
{
	uint32_t at;

	while ((at = lease->pending) && is_due(lease, NODE(at))) {
		lease->pending = NODE(at)->next;
		retire(lease, at);
	}
}

/* Takes out of the queue the block that follows @before, or with 0 the first. */
static uint32_t dequeue(struct lease *lease, uint32_t before)
{
	uint32_t *link = before ? &NODE(before)->next : &lease->pending, at = *link;

	*link = NODE(at)->next;
	if (lease->last_pending == at)
		lease->last_pending = before;
	return at;
}

/* Retires blocks out of turn: those that are due, or wait only for @point, unless that is 0. */
static void retire_any(struct lease *lease, uint64_t point)
{
	uint32_t before = 0, at = lease->pending;

	for (unsigned int steps = MOST_STEPS; at && steps; steps--) {
		uint32_t next = NODE(at)->next;

		if (NODE(at)->stamp == point)
			store_relaxed(&NODE(at)->stamp, 0);
		if (is_due(lease, NODE(at)))
			retire(lease, dequeue(lease, before));
		else
			before = at;
		at = next;
	}
}

/* Follows the completion of a point of an unordered stream. */
void dmpi_lease_complete(struct lease *lease, uint64_t point)
{
	if (has_passed(lease->page, point) || !lock(lease))
		return;
	if (!is_closed(lease))
		retire_any(lease, point);
	unlock(lease);
}

/* The best fit among pending blocks, as a node in no queue that has its stamp; or 0. */
static uint32_t reuse_pending(struct lease *lease, uint64_t length, uint64_t alignment,
			      unsigned int least_depth)
{
	uint32_t best = 0, before_best = 0, before = 0, depth = 0, part;

	for (uint32_t at = lease->pending; at && depth < MOST_STEPS; depth++) {
		const struct devmempool_node *node = NODE(at);

		if (node->stamp && length_of(node) >= length && !(node->start & (alignment - 1)) &&
		    (!best || length_of(node) < length_of(NODE(best))) &&
		    (!node->note || !waits_for_user(NOTE(node->note)))) {
			best = at;
			before_best = before;
		}
		before = at;
		at = node->next;
	}
	if (!best || depth < least_depth)
		return 0;
	add_to_sum(&lease->head.occupied, NULL, -length);
	if (length_of(NODE(best)) == length) {
		dmpi_drop_note(lease, NODE(best));
		return dequeue(lease, before_best);
	}
	store_relaxed(&NODE(best)->slack, 0);
	part = split(lease, best, length, false, WALL);
	NODE(part)->stamp = NODE(best)->stamp;
	return part;
}

/* Finding a hole. */

static inline FORCED bool fits(const struct devmempool_node *hole, uint64_t length, uint64_t alignment)
{
	return length_of(hole) >= length + (-hole->start & (alignment - 1));
}

/* Whether a large block goes to the top of the unused pages, with the holes that touch them. */
static bool large_goes_to_top(struct lease *lease)
{
	uint64_t start = lease->unused_start, end = lease->unused_end;

	for (uint32_t bin = OPEN_BELOW; bin <= OPEN_BOTH; bin++)
		for (uint32_t at = lease->bins[bin]; at; at = NODE(at)->next) {
			if (NODE(at)->end == lease->unused_start)
				start = NODE(at)->start;
			if (NODE(at)->start == lease->unused_end)
				end = NODE(at)->end;
		}
	return start + (end - start) / 2 > lease->centre;
}

/* Whether an open hole is on the side of the unused pages that a block takes. */
static inline FORCED bool is_its_side(struct lease *lease, const struct devmempool_node *hole, uint64_t length)
{
	if (length < lease->large)
		return goes_to_top(lease, hole, length) == lease->from_top;
	if (hole->start != lease->unused_end && hole->end != lease->unused_start)
		return true;
	return large_goes_to_top(lease) == (hole->start == lease->unused_end);
}

uint32_t dmpi_find_open(struct lease *lease, uint64_t length, uint64_t alignment, bool any_side)
{
	uint32_t best = 0;

	for (uint32_t bin = OPEN_BELOW; bin <= OPEN_BOTH; bin++)
		for (uint32_t at = lease->bins[bin]; at; at = NODE(at)->next)
			if (fits(NODE(at), length, alignment) &&
			    (!best || length_of(NODE(at)) < length_of(NODE(best))) &&
			    (any_side || is_its_side(lease, NODE(at), length)))
				best = at;
	return best;
}

static inline FORCED uint32_t find_hole(struct lease *lease, uint64_t length, uint64_t alignment)
{
	uint32_t at = find_enclosed(lease, length);

	if (at && !fits(NODE(at), length, alignment))
		at = find_enclosed(lease, length + alignment - lease->mask - 1);
	if (at)
		return at;
	at = lease->bins[lease->small_side];
	if (length < lease->large && fits(NODE(at), length, alignment))
		return at;
	return has_open_hole(lease) ? dmpi_find_open(lease, length, alignment, false) : 0;
}

/* Looks into the bins that find_hole() has seen only the first holes of. */
static uint32_t search_bins(struct lease *lease, uint64_t length, uint64_t alignment)
{
	unsigned int steps = MOST_STEPS;

	for (uint32_t bin = bin_of(length); bin <= bin_of(length + alignment - lease->mask - 1); bin++)
		for (uint32_t at = lease->bins[bin]; at && steps; at = NODE(at)->next, steps--)
			if (fits(NODE(at), length, alignment))
				return at;
	return 0;
}

static NOINLINE uint32_t find_harder(struct lease *lease, uint64_t length, uint64_t alignment)
{
	retire_any(lease, 0);
	return search_bins(lease, length, alignment) ?: find_hole(lease, length, alignment);
}

/* Gets a hole from the module, in the same unit and with spares still in stock; or 0. */
static NOINLINE uint32_t make_room(struct lease *lease, uint64_t length, uint64_t alignment, bool note)
{
	uint64_t mask = lease->mask;

	if (!dmpi_lease_ask(lease, length, alignment) || lease->mask != mask ||
	    (!dmpi_lease_stock(lease, note) &&
	     (!dmpi_lease_ask(lease, 0, 0) || lease->mask != mask || !dmpi_lease_stock(lease, note))))
		return 0;
	return find_harder(lease, length, alignment) ?: dmpi_find_open(lease, length, alignment, true);
}

/* As carve(), at any alignment. There are two spare nodes. */
static inline FORCED uint32_t carve_aligned(struct lease *lease, uint32_t at, uint64_t length,
					    uint64_t alignment)
{
	bool top = goes_to_top(lease, NODE(at), length);
	uint64_t lead = (top ? NODE(at)->end - length : -NODE(at)->start) & (alignment - 1);
	uint32_t rest = lead ? carve(lease, at, lead, top) : 0;

	at = carve(lease, at, length, top);
	if (rest)
		file(lease, rest, bin_for(lease, NODE(rest)->below, NODE(rest)->above, lead));
	return at;
}

/* Allocating. */

/* Gives a node a spare note, with nothing in it but one reference. */
static inline FORCED struct devmempool_note *add_note(struct lease *lease, uint32_t at)
{
	uint32_t link = lease->spare_notes;
	struct devmempool_note *note = NOTE(link);

	lease->spare_notes = note->next;
	/* Field by field, since a compiler may clear so long a struct with a slow instruction. */
	note->label[0] = 0;
	note->session = note->stamp = note->user = 0;
	note->slots = note->exportable = note->taken_references = note->previous = 0;
	note->references = 1;
	note->node = at;
	store_release(&NODE(at)->note, link);
	return note;
}

/* Makes a session the one that is joined next. */
static inline FORCED bool has_session(struct lease *lease, uint64_t id)
{
	return likely(lease->last_session && lease->last_session->id == id) ||
	       dmpi_switch_session(lease, id);
}

static inline FORCED void join_session(struct lease *lease, uint32_t note)
{
	struct leased_session *session = lease->last_session;

	NOTE(note)->session = session->id;
	NOTE(note)->own[0] = address_of(session);
	NOTE(note)->next = session->first;
	if (session->first)
		NOTE(session->first)->previous = note;
	session->first = note;
}

static inline FORCED bool is_stocked(struct lease *lease, bool note)
{
	return likely(lease->spares && NODE(lease->spares)->next && (!note || lease->spare_notes)) ||
	       dmpi_lease_stock(lease, note) ||
	       (dmpi_lease_ask(lease, 0, 0) && dmpi_lease_stock(lease, note));
}

/* Frees that the module has yet to read would count in the peaks, and may give a better fit. */
static NOINLINE bool has_read_ring(struct lease *lease)
{
	store_ordered(&lease->ring_used, false);
	return load_ordered(&lease->page->tail) == load_relaxed(&lease->page->head) ||
	       dmpi_lease_ask(lease, 0, 0);
}

/* Has a stale lease place a job as it did the first time. Returns whether it is still open. */
static NOINLINE bool start_afresh(struct lease *lease, bool note)
{
	/* Holes that are open on one side are just the two ends of the middle. */
	bool open = (!find_enclosed(lease, lease->mask + 1) && !lease->bins[OPEN_BOTH]) ||
		    (dmpi_lease_ask(lease, 0, 0) && is_stocked(lease, note));

	lease->upset = false;
	return open;
}

/* The stream's lease: locked, open, stocked, and with its complete frees retired. Or NULL. */
static inline FORCED struct lease *enter(struct dmp_stream *stream, bool note)
{
	struct lease *lease = load_acquire(&stream->lease) ?: dmpi_lease_start(stream);

	if (unlikely(!lease || !lock(lease)))
		return NULL;
	if (likely(is_open(lease) && (!load_relaxed(&lease->ring_used) || has_read_ring(lease)) &&
		   is_stocked(lease, note))) {
		if (likely(!lease->pending && !is_stale(lease)))
			return lease;
		dmpi_retire_pending(lease);
		if (!is_closed(lease) && (!is_stale(lease) || start_afresh(lease, note)))
			return lease;
	}
	unlock(lease);
	return NULL;
}

bool dmpi_lease_has_room(struct dmp_stream *stream, uint64_t size)
{
	struct lease *lease = size - 1 < LONGEST ? enter(stream, false) : NULL;
	uint64_t unit;
	bool found;

	if (!lease)
		return false;
	unit = lease->mask + 1;
	size = round_up(size, unit);
	found = find_hole(lease, size, unit) || make_room(lease, size, unit, false);
	unlock(lease);
	return found;
}

/* Lines that the CPU has left dirty must not land on what the device writes. */
static void write_back(struct dmp_pool *pool, const struct dmp_block *block)
{
	struct devmempool_sync_range range = {
		.handle = block->handle,
		.length = block->length,
		.direction = DEVMEMPOOL_SYNC_TO_DEVICE,
	};
	struct devmempool_sync arg = {
		.size = sizeof(arg),
		.ranges = address_of(&range),
		.count = 1,
		.range_size = sizeof(range),
	};

	/* For a live block, only a fatal signal makes it fail. */
	call(pool, DEVMEMPOOL_IOC_SYNC, &arg);
}

/* Does to a new block what the module would have done. A dma-buf shows the bytes beyond its size. */
static inline FORCED void prepare(struct dmp_pool *pool, const struct dmp_block *block,
				  unsigned int flags)
{
	uint64_t from = flags & DMP_ZERO ? 0 : flags & DMP_EXPORTABLE ? block->size : block->length;

	if (from < block->length) {
		memset((char *)block->cpu + from, 0, block->length - from);
		if (pool->info.out_capabilities & DMP_CAP_WRITE_COMBINED)
			device_barrier();
	}
	/* Even a device-only block may be written once its work is complete, if it has a pointer. */
	if (unlikely(!(pool->info.out_capabilities & DMP_CAP_COHERENT)) &&
	    (!pool->clean || !dmpi_mark_clean(pool, block->offset, block->length, true)))
		write_back(pool, block);
	if (load_relaxed(&pool->indexing))
		note_inside(pool, block->offset, block->length, block->handle);
}

/* Whether a lease can serve it just as the module would. That also gives every error. */
static inline FORCED bool suits_lease(const struct dmp_pool *pool, uint64_t size, uint32_t slots,
				      unsigned int flags, const struct dmp_options *options)
{
	if (flags & ~LEASE_FLAGS || size - 1 >= LONGEST || (slots && flags & (DMP_SCATTER | DMP_EXPORTABLE)))
		return false;
	/* The module zeroes memory without mapping it, and before another thread can end its session. */
	if (flags & (DMP_ZERO | DMP_EXPORTABLE) &&
	    (!pool->base || options->session || (flags & DMP_ZERO && flags & DMP_DEVICE_ONLY)))
		return false;
	return !(options->granule | options->max_extents | options->boundary | options->highest |
		 (options->alignment & (options->alignment - 1)) | options->alignment / LONGEST) &&
	       !has_reserved(options);
}

static bool may_reuse(const struct dmp_stream *stream, unsigned int flags)
{
	return !stream->unordered && !(flags & (DMP_ZERO | DMP_EXPORTABLE)) &&
	       (flags & DMP_DEVICE_ONLY || !(stream->pool->info.out_capabilities & DMP_CAP_CPU));
}

/* With @slots the block is windowed, and @size is that of one. */
bool dmpi_lease_alloc(struct dmp_stream *stream, uint64_t size, uint32_t slots, unsigned int flags,
		      const struct dmp_options *options, struct dmp_block *block)
{
	bool noted = slots || options->label || options->session || flags & DMP_EXPORTABLE;
	uint64_t step, alignment, length, total = size * (slots ?: 1), stamp = 0;
	struct dmp_pool *pool = stream->pool;
	struct devmempool_note *note;
	struct lease *lease;
	uint32_t at;

	lease = suits_lease(pool, size, slots, flags, options) ? enter(stream, noted) : NULL;
	if (!lease)
		return false;
	step = (lease->mask | (flags & DMP_EXPORTABLE ? pool->info.out_page_size - 1 : 0)) + 1;
	alignment = options->alignment > step ? options->alignment : step;
	length = round_up(size, slots ? alignment : step);
	if (slots && (__builtin_mul_overflow(length, slots, &length) || length >= LONGEST ||
		      length - total > UINT32_MAX))
		goto decline;
	if (unlikely(lease->shift & (alignment - 1)) ||
	    (options->session && !has_session(lease, options->session)))
		goto decline;
	at = find_hole(lease, length, alignment);
	if (unlikely(!at) && lease->pending && may_reuse(stream, flags) &&
	    (lease->spare_notes || dmpi_lease_stock(lease, true))) {
		at = reuse_pending(lease, length, alignment, flags & DMP_DEVICE_ONLY ? 0 : SHALLOW_QUEUE);
		stamp = at ? NODE(at)->stamp : 0;
	}
	if (unlikely(!at) && load_relaxed(&lease->in_batch))
		at = dmpi_find_open(lease, length, alignment, true);
	at = at ?: find_harder(lease, length, alignment) ?: make_room(lease, length, alignment, noted);
	if (unlikely(!at))
		goto decline;
	if (likely(!stamp)) {
		if (unlikely(is_closed(lease)))
			goto decline;
		at = carve_aligned(lease, at, length, alignment);
	}
	if (noted || stamp) {
		note = add_note(lease, at);
		note->stamp = stamp;
		note->slots = slots;
		note->exportable = !!(flags & DMP_EXPORTABLE);
		if (options->label)
			dmpi_copy_label(note->label, options->label);
		if (options->session)
			join_session(lease, NODE(at)->note);
	}
	if (unlikely(!place(lease, at, total, length, block)))
		goto decline;
	unlock(lease);
	if (slots) {
		block->kind = DMP_KIND_WINDOWED;
		block->size = size;
		block->slots = slots;
		block->stride = round_up(size, alignment);
	}
	prepare(pool, block, flags);
	return true;
decline:
	unlock(lease);
	return false;
}

/* The calls on a live block. */

/* Locks and opens the lease, if the block is still there. */
static inline FORCED struct devmempool_node *enter_block(struct lease *lease, uint64_t handle)
{
	struct devmempool_node *node = NODE(link_of(lease, handle));

	if (load_relaxed(&node->taken) || !lock(lease))
		return NULL;
	if (likely(node->tag == handle &&
		   (likely(!is_closed(lease)) || (dmpi_lease_ask(lease, 0, 0) && node->tag == handle)) &&
		   !load_ordered(&node->taken)))
		return node;
	unlock(lease);
	return NULL;
}

static inline FORCED struct devmempool_note *get_note(struct lease *lease, struct devmempool_node *node)
{
	if (node->note)
		return NOTE(node->note);
	/* While the module is being asked, it may take the block. */
	return is_stocked(lease, true) && !load_ordered(&node->taken) ?
	       add_note(lease, (char *)node - (char *)lease) : NULL;
}

static inline FORCED bool set_references(struct lease *lease, struct devmempool_node *node, uint32_t references)
{
	struct devmempool_note *note = NOTE(node->note);

	store_release(&note->references, references);
	return has_counted(lease) || !dmpi_module_has(lease, node) ||
	       load_relaxed(&note->taken_references) == references;
}

/* A note has room for one. Telling the module of it a second time does no harm. */
static inline FORCED bool add_user(struct lease *lease, struct devmempool_node *node, struct dmp_stream *user)
{
	struct devmempool_note *note = user->page ? get_note(lease, node) : NULL;

	if (!note || (note->user != user->id && user_of(note)))
		return false;
	note->own[1] = address_of(user);
	store_relaxed(&note->user, user->id);
	return has_counted(lease) || !dmpi_module_has(lease, node);
}

/* With no @user, adds a reference instead. */
bool dmpi_lease_use(struct lease *lease, struct dmp_stream *user, uint64_t handle)
{
	struct devmempool_node *node = enter_block(lease, handle);
	struct devmempool_note *note;
	bool done;

	if (!node)
		return false;
	if (user) {
		done = user == lease->stream || add_user(lease, node, user);
	} else {
		note = get_note(lease, node);
		done = note && note->references < INT32_MAX &&
		       set_references(lease, node, note->references + 1);
	}
	unlock(lease);
	return done;
}

/* One stamp that waits for all that two do. */
static inline FORCED uint64_t join_stamps(const struct lease *lease, uint64_t a, uint64_t b)
{
	if (likely(!a) || a == b || has_passed(lease->page, a))
		return b;
	if (has_passed(lease->page, b))
		return a;
	return (point_of(a) > point_of(b) ? a : b) | lease->and_earlier;
}

static inline FORCED bool put(struct lease *lease, struct devmempool_node *node, uint64_t stamp)
{
	struct devmempool_note *note = node->note ? NOTE(node->note) : NULL;
	struct dmp_stream *user = note ? user_of(note) : NULL;
	bool waits;

	if (note)
		stamp = join_stamps(lease, note->stamp, stamp);
	if (note && note->references > 1) {
		store_relaxed(&note->stamp, stamp);
		return set_references(lease, node, note->references - 1);
	}
	if (user)
		store_relaxed(&note->user_point, load_acquire(&user->kept_page->submitted));
	waits = !has_passed(lease->page, stamp) || (user && waits_for_user(note));
	if (!end_block(lease, node, waits, stamp))
		return false;
	if (!waits)
		dmpi_drop_note(lease, node);
	else if (note)
		dmpi_leave_session(lease, node->note);
	vacate(lease, (char *)node - (char *)lease, waits);
	return true;
}

/* Drops a reference. @user is the stream that it is freed on, if that is not its own; or NULL. */
bool dmpi_lease_free(struct lease *lease, struct dmp_stream *user, uint64_t handle, uint64_t stamp)
{
	struct devmempool_node *node = enter_block(lease, handle);
	bool done;

	if (!node)
		return false;
	if (user && !node->note && user->page && has_passed(user->page, load_acquire(user->submitted)))
		user = NULL;
	done = (!user || add_user(lease, node, user)) && put(lease, node, stamp);
	unlock(lease);
	return done;
}

/* Lets go of a block that the module has taken. False if another thread was first. */
bool dmpi_lease_forget(struct lease *lease, uint64_t handle, bool patiently)
{
	uint32_t at = link_of(lease, handle);
	bool ours;

	if (!try_lock(lease) && !dmpi_lease_spin(lease, patiently))
		return false;
	ours = NODE(at)->tag == handle;
	if (ours)
		dmpi_forget_node(lease, at);
	unlock(lease);
	return ours;
}

/* Frees a session's blocks, or with 0 every session's. False if some are left to the module. */
bool dmpi_lease_free_session(struct lease *lease, uint64_t id, uint64_t *freed)
{
	uint64_t stamp = plain_stamp(lease->stream);
	bool all = true;
	uint32_t note;

	if (!load_relaxed(&lease->head.has_notes))
		return true;
	dmpi_lease_spin(lease, true);
	if (dmpi_first_member(lease, id))
		is_open(lease);
	while ((note = dmpi_first_member(lease, id))) {
		struct devmempool_node *node = NODE(NOTE(note)->node);

		if (!is_closed(lease) && !load_ordered(&node->taken) && NOTE(note)->references == 1 &&
		    put(lease, node, stamp)) {
			++*freed;
		} else {
			dmpi_leave_session(lease, note);
			all = false;
		}
	}
	unlock(lease);
	return all;
}
