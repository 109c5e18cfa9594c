/* SPDX-License-Identifier: MIT */
/*
 * A stream's lease, and the placing and freeing of a plain block in it. The module's private
 * header has the protocol.
 *
 * Nodes cover all addresses, in a list: blocks, holes, and gaps that are not lent. Holes are filed
 * in bins by length. The policy is the module's: the best fit, and last of all an "open" hole,
 * beside which the lease could grow.
 */
#ifndef DMP_LEASE_H
#define DMP_LEASE_H

#include <linux/devmempool_lease.h>

#include "internal.h"

#pragma GCC visibility push(hidden)

/* There are 2^SUB_BITS bins to each doubling. A hole's tag is its bin. */
#define SUB_BITS	3
/* A bin is in no order, and is searched only this far. */
#define BIN_STEPS	4
#define LEAST_SHIFT	6
#define LONGEST		DEVMEMPOOL_REGION_PAGE_OFFSET
#define BIN_WORDS	5
/* This bin always counts as filled, and those of the open holes follow it. */
#define NO_BIN		(BIN_WORDS * 64 - 4)
#define OPEN_BELOW	(NO_BIN + 1)
#define OPEN_ABOVE	(NO_BIN + 2)
#define OPEN_BOTH	(NO_BIN + 3)
/* A hole that is in no bin. */
#define UNFILED		NO_BIN
#define GAP		(DEVMEMPOOL_LAST_HOLE_TAG + 1)
/* Like a gap, but not in the tree of those. */
#define WALL		(GAP + 1)

/* The table is shared out, and its owners are noted, in pieces of this size. */
#define PIECE		4096
#define NODE_SIZE	sizeof(struct devmempool_node)

/* A session's blocks in one lease: a list of their notes. */
struct leased_session {
	uint64_t id;
	uint32_t first;
};

/* It lies in the table, and is under head.lock. Each link is a number of bytes from here. */
struct lease {
	struct devmempool_lease_head head;
	uint32_t spares, spare_notes;
	uint32_t pending, last_pending;
	uint32_t small_side;			/* the open holes that small blocks take first */
	bool from_top;
	bool fussy;				/* a new block needs a sync, or a place in the index */
	bool ring_used;				/* the module may have frees to read; needs no lock */
	bool in_batch;				/* a hint to use any open hole; needs no lock */
	bool refused;				/* the module has last left it closed */
	bool upset;				/* the module has stepped in while it had blocks */
	uint64_t first_handle;
	uint64_t mask;				/* one less than the unit */
	uint64_t large, centre, shift;
	uint64_t and_earlier;			/* in the stamp of a plain free */
	const __u32 *watchers;
	struct devmempool_stream_page *page;
	struct dmp_stream *stream;
	struct dmp_pool *pool;
	uint64_t filled[BIN_WORDS];
	uint32_t bins[BIN_WORDS * 64];

	uint64_t unused_start, unused_end;	/* the pages between the open holes */
	uint32_t fresh, fresh_end;		/* dealt, and not yet used */
	uint32_t dealt_bytes;
	uint32_t limbo;				/* nodes that the module may still need */
	uint32_t pause, rest;			/* the last ones; see lease.c */
	uint64_t calls, placed_before;		/* since the module last closed it */
	uint32_t nr_sessions;
	void *gaps, *sessions;			/* tsearch() trees */
	struct leased_session *last_session;
};

#define NODE(link)	((struct devmempool_node *)((char *)lease + (link)))
#define NOTE(link)	((struct devmempool_note *)((char *)lease + (link)))
/* A link to where a node would lie whose next is @field, so that a bin's start needs no test. */
#define LINK_TO(field)	(offsetof(struct lease, field) - offsetof(struct devmempool_node, next))

/* lease.c. After the first five, each needs the lock; but dmpi_mark_clean() none. */
struct lease *dmpi_lease_start(struct dmp_stream *stream);
void dmpi_lease_end(struct dmp_stream *stream);
bool dmpi_table_map(struct dmp_pool *pool);
void dmpi_table_close(struct dmp_pool *pool);
bool dmpi_lease_spin(struct lease *lease, bool patiently);
bool dmpi_lease_ask(struct lease *lease, uint64_t length, uint64_t alignment);
bool dmpi_lease_stock(struct lease *lease, bool note);
void dmpi_drop_note(struct lease *lease, struct devmempool_node *node);
bool dmpi_switch_session(struct lease *lease, uint64_t id);
void dmpi_leave_session(struct lease *lease, uint32_t note);
uint32_t dmpi_first_member(struct lease *lease, uint64_t id);
void dmpi_forget_node(struct lease *lease, uint32_t at);
bool dmpi_mark_clean(struct dmp_pool *pool, uint64_t offset, uint64_t length, bool clean);

/* leased.c. Each that returns false has changed nothing, and leaves the job to the module. */
bool dmpi_lease_alloc(struct dmp_stream *stream, uint64_t size, uint32_t slots, unsigned int flags,
		      const struct dmp_options *options, struct dmp_block *block);
bool dmpi_lease_has_room(struct dmp_stream *stream, uint64_t size);
bool dmpi_lease_free(struct lease *lease, struct dmp_stream *user, uint64_t handle, uint64_t stamp);
bool dmpi_lease_use(struct lease *lease, struct dmp_stream *user, uint64_t handle);
bool dmpi_lease_forget(struct lease *lease, uint64_t handle, bool patiently);
bool dmpi_lease_free_session(struct lease *lease, uint64_t id, uint64_t *freed);
void dmpi_lease_complete(struct lease *lease, uint64_t point);
/* These need the lock. */
void dmpi_retire_pending(struct lease *lease);
uint32_t dmpi_find_open(struct lease *lease, uint64_t length, uint64_t alignment, bool any_side);
bool dmpi_module_has(struct lease *lease, const struct devmempool_node *node);
bool dmpi_undo_place(struct lease *lease, uint32_t at);

/* Written out, so that GCC makes one instruction of it. */
static inline FORCED bool try_lock(struct lease *lease)
{
	if (__atomic_fetch_or(&lease->head.lock, 1, __ATOMIC_SEQ_CST) & 1)
		return false;
	return true;
}

static inline FORCED void unlock(struct lease *lease)
{
	store_release(&lease->head.lock, load_relaxed(&lease->head.lock) + 1);
}

/* Nonzero if it is closed, or someone must hear of every block. */
static inline FORCED uint32_t is_closed(const struct lease *lease)
{
	return load_ordered(&lease->head.attention) | load_relaxed(lease->watchers);
}

/* Follows the store with which a call takes effect. The module supplies the barrier, if need be. */
static inline FORCED bool has_counted(const struct lease *lease)
{
	bool counted;

	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	counted = !load_relaxed(&lease->head.attention);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return likely(counted);
}

/* The lease that has the node of a handle, whatever has become of that; or NULL. */
static inline FORCED struct lease *lease_of(const struct dmp_pool *pool, uint64_t handle)
{
	uint32_t index = DEVMEMPOOL_HANDLE_SLOT(handle) - DEVMEMPOOL_FIRST_LEASED_SLOT;

	return likely(index < load_acquire(&pool->nr_nodes)) ?
	       load_acquire(&pool->owners[index / (PIECE / NODE_SIZE)]) : NULL;
}

/* The same for a block that may be NULL. Without its top bit, a handle is a pending block's tag. */
static inline FORCED struct lease *lease_for(const struct dmp_block *block)
{
	return likely(block && block->pool && block->handle & DEVMEMPOOL_LEASED_HANDLE) ?
	       lease_of(block->pool, block->handle) : NULL;
}

static inline FORCED uint32_t link_of(const struct lease *lease, uint64_t handle)
{
	return DEVMEMPOOL_HANDLE_SLOT(handle - lease->first_handle) * NODE_SIZE;
}

static inline FORCED uint64_t length_of(const struct devmempool_node *node)
{
	return node->end - node->start;
}

static inline FORCED uint64_t point_of(uint64_t stamp)
{
	return stamp & ~DEVMEMPOOL_AND_EARLIER;
}

/* Holes. */

static inline FORCED uint32_t bin_of(uint64_t length)
{
	uint64_t units = length >> LEAST_SHIFT;
	unsigned int shift = (63 ^ __builtin_clzll(units | 1U << SUB_BITS)) - SUB_BITS;

	return (shift << SUB_BITS) + (units >> shift);
}

/* Only a gap has an open end. */
static inline FORCED uint32_t bin_for(struct lease *lease, uint32_t below, uint32_t above,
				      uint64_t length)
{
	uint32_t open = NODE(below)->open_end + 2 * NODE(above)->open_start;

	return open ? NO_BIN + open : bin_of(length);
}

static inline FORCED void file(struct lease *lease, uint32_t at, uint32_t bin)
{
	uint32_t next = lease->bins[bin];
	struct devmempool_node *hole = NODE(at);

	store_release(&hole->tag, bin);
	hole->next = next;
	hole->previous = LINK_TO(bins[0]) + bin * sizeof(*lease->bins);
	NODE(next)->previous = at;
	lease->bins[bin] = at;
	lease->filled[bin / 64] |= 1ULL << bin % 64;
}

static inline FORCED void unfile(struct lease *lease, const struct devmempool_node *hole, uint32_t bin)
{
	uint32_t next = hole->next, previous = hole->previous;

	*(uint32_t *)((char *)lease + previous + offsetof(struct devmempool_node, next)) = next;
	NODE(next)->previous = previous;
	lease->filled[bin / 64] ^= (uint64_t)!lease->bins[bin] << bin % 64;
}

static inline FORCED void refile(struct lease *lease, uint32_t at, uint32_t from, uint32_t to)
{
	if (from != to) {
		unfile(lease, NODE(at), from);
		file(lease, at, to);
	}
}

static inline FORCED void drop_node(struct lease *lease, uint32_t at)
{
	store_release(&NODE(at)->tag, 0);
	NODE(at)->next = lease->spares;
	lease->spares = at;
}

static inline FORCED void link_nodes(struct lease *lease, uint32_t below, uint32_t above)
{
	NODE(below)->above = above;
	NODE(above)->below = below;
}

/* Files an unfiled hole, as one with the holes beside it. Those grow before any is dropped. */
static inline FORCED void merge(struct lease *lease, uint32_t at)
{
	uint32_t below = NODE(at)->below, above = NODE(at)->above;
	uint64_t low = NODE(below)->tag, high = NODE(above)->tag;
	uint64_t start = NODE(at)->start, end = NODE(at)->end;

	if (low < GAP) {
		uint32_t last = high < GAP ? above : at;

		end = NODE(last)->end;
		store_relaxed(&NODE(below)->end, end);
		if (high < GAP) {
			unfile(lease, NODE(last), high);
			above = NODE(last)->above;
			drop_node(lease, last);
		}
		drop_node(lease, at);
		link_nodes(lease, below, above);
		refile(lease, below, low,
		       bin_for(lease, NODE(below)->below, above, end - NODE(below)->start));
	} else if (high < GAP) {
		store_relaxed(&NODE(above)->start, start);
		drop_node(lease, at);
		link_nodes(lease, below, above);
		refile(lease, above, high,
		       bin_for(lease, below, NODE(above)->above, NODE(above)->end - start));
	} else {
		file(lease, at, bin_for(lease, below, above, end - start));
	}
}

/* Moves @length bytes from one end of a node to a spare one with @tag, which is returned. */
static inline FORCED uint32_t split(struct lease *lease, uint32_t at, uint64_t length, bool top,
				    uint64_t tag)
{
	uint32_t spare = lease->spares;
	struct devmempool_node *node = NODE(at), *part = NODE(spare);
	uint64_t start = top ? node->end - length : node->start;

	lease->spares = part->next;
	part->to_offset = node->to_offset;
	store_relaxed(&part->start, start);
	store_relaxed(&part->end, start + length);
	store_release(&part->tag, tag);
	if (top) {
		link_nodes(lease, spare, node->above);
		link_nodes(lease, at, spare);
		store_release(&node->end, start);
	} else {
		link_nodes(lease, node->below, spare);
		link_nodes(lease, spare, at);
		store_release(&node->start, start + length);
	}
	return spare;
}

/* Whether a block goes to the top of a hole: away from an open end, or else as the module says. */
static inline FORCED bool goes_to_top(const struct lease *lease, const struct devmempool_node *hole, uint64_t length)
{
	if (hole->tag - OPEN_BELOW < 2)
		return hole->tag == OPEN_BELOW;
	if (length >= lease->large)
		return hole->start + length_of(hole) / 2 > lease->centre;
	return lease->from_top;
}

/* An unfiled hole of @length from one end of a hole. There is a spare node. */
static inline FORCED uint32_t carve(struct lease *lease, uint32_t at, uint64_t length, bool top)
{
	uint64_t left = length_of(NODE(at)) - length;
	uint32_t bin = NODE(at)->tag, part;

	if (!left) {
		unfile(lease, NODE(at), bin);
		return at;
	}
	part = split(lease, at, length, top, UNFILED);
	if (bin < NO_BIN)
		refile(lease, at, bin, bin_of(left));
	else if (unlikely(bin == OPEN_BOTH))
		refile(lease, at, bin, top ? OPEN_BELOW : OPEN_ABOVE);
	return part;
}

/* The shortest with room among the first few holes of a bin, and the lowest of those; or 0. */
static inline FORCED uint32_t best_in(struct lease *lease, uint32_t bin, uint64_t length)
{
	uint32_t best = 0, steps = BIN_STEPS;
	uint64_t least = LONGEST;

	for (uint32_t at = lease->bins[bin]; at && steps; at = NODE(at)->next, steps--) {
		/* This wraps for one that is too short. */
		uint64_t left = length_of(NODE(at)) - length;

		if (left < least || (left == least && NODE(at)->start < NODE(best)->start)) {
			least = left;
			best = at;
		}
	}
	return best;
}

/* The best fit, or nearly, among the holes that are not open; or 0. */
static inline FORCED uint32_t find_enclosed(struct lease *lease, uint64_t length)
{
	uint32_t bin = bin_of(length), word = bin / 64, at = best_in(lease, bin, length);
	uint64_t above;

	if (at)
		return at;
	for (above = lease->filled[word] & ~1ULL << bin % 64; !above;)
		above = lease->filled[++word];
	bin = word * 64 + __builtin_ctzll(above);
	at = lease->bins[bin];
	return at && NODE(at)->next ? best_in(lease, bin, length) : at;
}

static inline FORCED bool has_open_hole(const struct lease *lease)
{
	return lease->filled[NO_BIN / 64] >> OPEN_BELOW % 64;
}

/* Blocks. */

static inline FORCED void add_to_sum(__u64 *sum, __u64 *peak, uint64_t bytes)
{
	uint64_t now = *sum + bytes;

	store_relaxed(sum, now);
	if (peak && unlikely(now > load_relaxed(peak)))
		store_relaxed(peak, now);
}

/* Makes a live block of a node that is in no bin or queue. False if the lease has been closed. */
static inline FORCED bool place(struct lease *lease, uint32_t at, uint64_t size, uint64_t length,
				struct dmp_block *block)
{
	struct devmempool_lease_head *head = &lease->head;
	uint64_t count = head->allocations + 1, offset;
	uint64_t handle = ((count << DEVMEMPOOL_HANDLE_SLOT_BITS) + lease->first_handle +
			   at / NODE_SIZE) | DEVMEMPOOL_LEASED_HANDLE;
	struct dmp_pool *pool = lease->pool;
	struct devmempool_node *node = NODE(at);

	store_relaxed(&node->slack, length - size);
	store_release(&node->tag, handle);
	if (!has_counted(lease) && dmpi_undo_place(lease, at))
		return false;
	store_relaxed(&head->allocations, count);
	add_to_sum(&head->requested, &head->peak_requested, size);
	add_to_sum(&head->occupied, &head->peak_occupied, length);
	offset = node->start + node->to_offset;
	block->cpu = pool->base ? pool->base + offset : NULL;
	block->handle = handle;
	block->offset = offset;
	block->dev = node->start + lease->shift;
	block->length = length;
	block->kind = DMP_KIND_PLAIN;
	block->extents = 1;
	fill_block(pool, block, size);
	return true;
}

/* Whether it has no block, and yet its holes may lie where its old blocks did. */
static inline FORCED bool is_stale(const struct lease *lease)
{
	return unlikely(lease->upset) && !lease->head.occupied;
}

/* The usual allocation. If this gives false, dmpi_lease_alloc() tries harder. */
static inline FORCED bool lease_alloc(struct lease *lease, uint64_t size, struct dmp_block *block)
{
	bool placed = false;
	uint64_t length;
	uint32_t at;

	if (unlikely(size - 1 >= LONGEST) || !try_lock(lease))
		return false;
	if (lease->pending && !is_closed(lease))
		dmpi_retire_pending(lease);
	if (unlikely(is_closed(lease) | load_relaxed(&lease->fussy) | load_relaxed(&lease->ring_used) ||
		     !lease->spares) || is_stale(lease))
		goto unlock;
	length = (size + lease->mask) & ~lease->mask;
	at = find_enclosed(lease, length);
	if (!at && has_open_hole(lease)) {
		at = lease->bins[lease->small_side];
		if (length >= lease->large || length_of(NODE(at)) < length)
			at = dmpi_find_open(lease, length, 1, false);
	}
	placed = likely(at) && place(lease, carve(lease, at, length, goes_to_top(lease, NODE(at), length)),
				     size, length, block);
unlock:
	unlock(lease);
	return placed;
}

static inline FORCED bool has_passed(const struct devmempool_stream_page *page, uint64_t stamp)
{
	return point_of(stamp) <= load_acquire(&page->completed) ||
	       point_of(stamp) <= load_acquire(&page->module_completed);
}

/* Takes away a live block's tag. False, with that put back, if the module has had the block first. */
static inline FORCED bool end_block(struct lease *lease, struct devmempool_node *node, bool waits, uint64_t stamp)
{
	uint64_t handle = node->tag;

	if (waits)
		store_relaxed(&node->stamp, stamp);
	store_release(&node->tag, waits ? handle & ~DEVMEMPOOL_LEASED_HANDLE : UNFILED);
	if (has_counted(lease) || !dmpi_module_has(lease, node))
		return true;
	store_release(&node->tag, handle);
	return false;
}

/* Follows end_block(). Only a block that waits may still have a note. */
static inline FORCED void vacate(struct lease *lease, uint32_t at, bool waits)
{
	uint64_t length = length_of(NODE(at));

	add_to_sum(&lease->head.frees, NULL, 1);
	add_to_sum(&lease->head.requested, NULL, NODE(at)->slack - length);
	if (waits) {
		NODE(at)->next = 0;
		if (lease->pending)
			NODE(lease->last_pending)->next = at;
		else
			lease->pending = at;
		lease->last_pending = at;
	} else {
		add_to_sum(&lease->head.occupied, NULL, -length);
		merge(lease, at);
	}
}

/* The usual free. If this gives false, dmpi_lease_free() tries harder. */
static inline FORCED bool lease_free(struct lease *lease, uint64_t handle, uint64_t stamp)
{
	uint32_t at = link_of(lease, handle);
	struct devmempool_node *node = NODE(at);
	bool waits, freed;

	if (!try_lock(lease))
		return false;
	waits = !has_passed(lease->page, stamp);
	freed = likely(node->tag == handle &&
		       !(is_closed(lease) | node->note | load_ordered(&node->taken))) &&
		end_block(lease, node, waits, stamp);
	if (likely(freed))
		vacate(lease, at, waits);
	unlock(lease);
	return freed;
}

/* The node of a live block that lies in @lease, which may be NULL; or NULL. Needs no lock. */
static inline FORCED struct devmempool_node *live_node(struct lease *lease, uint64_t handle)
{
	struct devmempool_node *node = lease ? NODE(link_of(lease, handle)) : NULL;

	return node && load_acquire(&node->tag) == handle && handle & DEVMEMPOOL_LEASED_HANDLE &&
	       load_relaxed(&node->taken) != DEVMEMPOOL_TAKEN_ENDED ? node : NULL;
}

#pragma GCC visibility pop

#endif
