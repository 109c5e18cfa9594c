// SPDX-License-Identifier: MIT
/*
 * A stream's lease: memory that the module has lent, in which blocks are placed and
 * freed with no system call. The module's header has the protocol.
 *
 * Spans cover all addresses, in a list: blocks, holes, and gaps that are not lent.
 * Holes are filed in bins by length. The policy is the module's: the best fit, and
 * last of all an "open" hole, beside which the lease could grow.
 *
 * No thread waits for another here. One that cannot have the lease soon goes to the
 * module, which can allocate without it, and free a block that lies in it.
 */
#include <search.h>
#include <sys/mman.h>

#include "table.h"

/* There are 2^SUB_BITS bins to each doubling. No hole is as short as bin 0, so open ones go there. */
#define SUB_BITS	4
#define LEAST_SHIFT	6
#define BIN_WORDS	(((64 - LEAST_SHIFT - SUB_BITS + 1) << SUB_BITS) / 64 + 1)
#define OPEN_BIN	0
/* A bin is kept in order, and searched, only this far. */
#define BIN_STEPS	12

#define LONGEST		(1ULL << 56)
#define SPINS		256
#define SLOTS_PER_CHUNK	64
#define FIRST_ENTRIES	16
#define FIRST_SERIALS	8192
#define MOST_SERIALS	(1U << 20)
/* A stream that allocates no more than this is spared the cost of starting a lease. */
#define FIRST_PAUSE	16
#define LONGEST_PAUSE	(1U << 18)
/* A lease that still calls the module for every other block after this many calls is given up. */
#define TRIAL_CALLS	8192
/* With more frees pending, a device-only block is left to the module, which can reuse those. */
#define SHALLOW_QUEUE	32

#define TABLE_BYTES	(DEVMEMPOOL_LEASE_ENTRIES * sizeof(struct devmempool_lease_entry))
#define STATE_STEP	(1U << DEVMEMPOOL_LEASE_STATE_BITS)

enum span_kind { BLOCK, HOLE, GAP };

struct span {
	uint64_t start, length;
	uint64_t to_offset;			/* added to an address, gives its offset */
	struct span *below, *above;
	struct span *next, **link;		/* in its bin; or the next spare */
	uint16_t bin;
	uint8_t kind;
	bool open_start, open_end;		/* a gap has unused pages there */
};

/* Our side of one entry of the shared table, which is written but never believed. */
struct lease_slot {
	struct devmempool_lease_entry *shared;
	struct table_entry *entry;
	struct lease_slot *next;		/* vacant, or pending */
	struct span *span;
	uint64_t handle;			/* of its live block, or 0 */
	uint64_t size, stamp;
	uint32_t state;				/* as last stored in the shared entry */
	uint32_t number;
};

/* Under stream->lease_taken. It lasts until dmp_close(), since table entries point at its slots. */
struct lease {
	struct lease_slot *vacant;
	struct lease_slot *pending, **last_pending;
	struct span *spares;
	uint64_t serial, last_serial;
	uint64_t unit, large, middle, shift;
	uint64_t unused_start, unused_end;	/* the pages between the open holes */
	bool from_top;
	bool needs_sync;
	bool broken;				/* the module has taken an entry that was vacant */
	uint32_t entries;			/* 0 while there is no lease */
	uint32_t nr_vacant, nr_pending;
	uint32_t serial_run;

	/* Whether it has paid its way, and if not how long to do without. */
	uint64_t served, calls;
	uint32_t pause;

	uint32_t filled_words;
	uint64_t filled[BIN_WORDS];
	struct span *bins[BIN_WORDS * 64];
	struct span outside;			/* comes before the first span, and after the last */
	void *gaps;				/* tsearch() tree */
	struct devmempool_lease_entry *table;
	struct lease_slot *chunks[DEVMEMPOOL_LEASE_ENTRIES / SLOTS_PER_CHUNK];
};

/* Holes. */

static inline FORCED unsigned int bin_of(uint64_t length)
{
	uint64_t units = length >> LEAST_SHIFT;
	unsigned int shift = 63 - SUB_BITS - __builtin_clzll(units | 1U << SUB_BITS);

	return (shift << SUB_BITS) + (units >> shift);
}

static inline FORCED bool comes_before(const struct span *a, const struct span *b)
{
	return a->length < b->length || (a->length == b->length && a->start < b->start);
}

static inline FORCED void file_hole(struct lease *lease, struct span *hole)
{
	bool open = hole->below->open_end | hole->above->open_start;
	unsigned int bin = open ? OPEN_BIN : bin_of(hole->length), steps = BIN_STEPS;
	struct span **link = &lease->bins[bin], *next = *link;

	if (!next) {
		lease->filled[bin / 64] |= 1ULL << bin % 64;
		lease->filled_words |= 1U << bin / 64;
	}
	for (; next && comes_before(next, hole) && steps--; next = *link)
		link = &next->next;
	hole->kind = HOLE;
	hole->bin = bin;
	hole->link = link;
	hole->next = next;
	*link = hole;
	if (next)
		next->link = &hole->next;
}

static inline FORCED void unfile_hole(struct lease *lease, struct span *hole)
{
	unsigned int bin = hole->bin;

	*hole->link = hole->next;
	if (hole->next) {
		hole->next->link = hole->link;
	} else if (!lease->bins[bin]) {
		lease->filled[bin / 64] &= ~(1ULL << bin % 64);
		if (!lease->filled[bin / 64])
			lease->filled_words &= ~(1U << bin / 64);
	}
}

/* The best fit among holes that are not open, after at most @steps that are a little too short. */
static inline FORCED struct span *find_enclosed(struct lease *lease, uint64_t length,
						unsigned int steps)
{
	unsigned int bin = bin_of(length), word = bin / 64;
	uint64_t above;

	for (struct span *hole = lease->bins[bin]; hole && steps--; hole = hole->next)
		if (hole->length >= length)
			return hole;
	above = lease->filled[word] & ~1ULL << bin % 64;
	if (!above) {
		uint32_t words = lease->filled_words & ~1U << word;

		if (!words)
			return NULL;
		word = __builtin_ctz(words);
		above = lease->filled[word];
	}
	return lease->bins[word * 64 + __builtin_ctzll(above)];
}

/* Whether a block goes to the top of @hole: away from an open end, or else as the module says. */
static inline FORCED bool goes_to_top(const struct lease *lease, const struct span *hole,
				      uint64_t length)
{
	if (hole->bin == OPEN_BIN && hole->below->open_end != hole->above->open_start)
		return hole->below->open_end;
	if (length >= lease->large)
		return hole->start + hole->length / 2 > lease->middle;
	return lease->from_top;
}

/* Whether a large block goes to the top of the unused pages, with the holes that touch them. */
static NOINLINE bool large_goes_to_top(const struct lease *lease)
{
	uint64_t start = lease->unused_start, end = lease->unused_end;

	for (const struct span *hole = lease->bins[OPEN_BIN]; hole; hole = hole->next) {
		if (hole->start + hole->length == lease->unused_start)
			start = hole->start;
		if (hole->start == lease->unused_end)
			end = hole->start + hole->length;
	}
	return start + (end - start) / 2 > lease->middle;
}

/* Whether an open hole is on the side of the unused pages that a block takes. */
static inline FORCED bool is_its_side(const struct lease *lease, const struct span *hole,
				      uint64_t length)
{
	if (length < lease->large)
		return goes_to_top(lease, hole, length) == lease->from_top;
	if (hole->start == lease->unused_end)
		return large_goes_to_top(lease);
	return hole->start + hole->length != lease->unused_start || !large_goes_to_top(lease);
}

static inline FORCED struct span *find_open(struct lease *lease, uint64_t length, bool any_side)
{
	for (struct span *hole = lease->bins[OPEN_BIN]; hole; hole = hole->next)
		if (hole->length >= length && (any_side || is_its_side(lease, hole, length)))
			return hole;
	return NULL;
}

static struct span *find_any(struct lease *lease, uint64_t length)
{
	return find_enclosed(lease, length, UINT32_MAX) ?: find_open(lease, length, false) ?:
	       find_open(lease, length, true);
}

/* Spans. */

static inline FORCED void keep_span(struct lease *lease, struct span *span)
{
	span->next = lease->spares;
	lease->spares = span;
}

static NOINLINE bool add_spare(struct lease *lease)
{
	struct span *span = calloc(1, sizeof(*span));

	if (span)
		keep_span(lease, span);
	return span;
}

static inline FORCED bool has_spare(struct lease *lease)
{
	return likely(lease->spares) || add_spare(lease);
}

/* Moves @length bytes from one end of @span to a spare one, which is returned. */
static inline FORCED struct span *split(struct lease *lease, struct span *span, uint64_t length,
					bool top)
{
	struct span *part = lease->spares;

	lease->spares = part->next;
	span->length -= length;
	part->length = length;
	part->to_offset = span->to_offset;
	if (top) {
		part->start = span->start + span->length;
		part->below = span;
		part->above = span->above;
	} else {
		part->start = span->start;
		span->start += length;
		part->below = span->below;
		part->above = span;
	}
	part->below->above = part;
	part->above->below = part;
	return part;
}

/* Makes the span above @span part of it. */
static inline FORCED void join(struct lease *lease, struct span *span)
{
	struct span *above = span->above;

	span->length += above->length;
	span->above = above->above;
	span->above->below = span;
	keep_span(lease, above);
}

static inline FORCED void make_hole(struct lease *lease, struct span *span)
{
	if (span->above->kind == HOLE) {
		unfile_hole(lease, span->above);
		join(lease, span);
	}
	if (span->below->kind == HOLE) {
		span = span->below;
		unfile_hole(lease, span);
		join(lease, span);
	}
	file_hole(lease, span);
}

/* Gaps. Only they have an open end, so a span that stops being one must lose both. */

static int compare_spans(const void *left, const void *right)
{
	const struct span *a = left, *b = right;

	if (a->start < b->start)
		return b->start - a->start < a->length ? 0 : -1;
	return a->start - b->start < b->length ? 0 : 1;
}

static bool add_gap(struct lease *lease, struct span *span)
{
	span->kind = tsearch(span, &lease->gaps, compare_spans) ? GAP : BLOCK;
	return span->kind == GAP;
}

static void remove_gap(struct lease *lease, struct span *gap)
{
	tdelete(gap, &lease->gaps, compare_spans);
	gap->kind = BLOCK;
	gap->open_start = false;
	gap->open_end = false;
}

/* Forgets a span that is in no bin, and is now the module's. With no memory, it stays a block. */
static void make_gap(struct lease *lease, struct span *span)
{
	bool open_start = false, open_end = false;

	if (span->above->kind == GAP) {
		open_end = span->above->open_end;
		remove_gap(lease, span->above);
		join(lease, span);
	}
	if (span->below->kind == GAP) {
		span = span->below;
		open_start = span->open_start;
		remove_gap(lease, span);
		join(lease, span);
	}
	if (add_gap(lease, span)) {
		span->open_start = open_start;
		span->open_end = open_end;
	}
}

/* Splits one end off what was a gap, to stay one. */
static bool leave_gap(struct lease *lease, struct span *span, uint64_t length, bool top,
		      bool open_start, bool open_end)
{
	struct span *gap;

	if (!length)
		return true;
	if (!has_spare(lease))
		return false;
	gap = split(lease, span, length, top);
	gap->open_start = open_start;
	gap->open_end = open_end;
	return add_gap(lease, gap);
}

/* Fails if the range is not all in a gap, as after a free that had to go past the lease. */
static bool add_range(struct lease *lease, const struct devmempool_lease_range *range)
{
	uint64_t end = (range->address + range->length) & -lease->unit;
	struct span key = { .start = round_up(range->address, lease->unit), .length = 1 };
	struct span **found, *span, was;

	if (key.start >= end)
		return true;
	found = tfind(&key, &lease->gaps, compare_spans);
	if (!found || end - (*found)->start > (*found)->length)
		return false;
	span = *found;
	was = *span;
	remove_gap(lease, span);
	if (!leave_gap(lease, span, key.start - was.start, false, was.open_start,
		       range->out_flags & DEVMEMPOOL_LEASE_OPEN_BELOW) ||
	    !leave_gap(lease, span, was.start + was.length - end, true,
		       range->out_flags & DEVMEMPOOL_LEASE_OPEN_ABOVE, was.open_end))
		return false;
	span->to_offset = range->out_offset - range->address;
	make_hole(lease, span);
	return true;
}

/* The lease's life. */

static struct lease_slot *slot_at(struct lease *lease, uint32_t index)
{
	return &lease->chunks[index / SLOTS_PER_CHUNK][index % SLOTS_PER_CHUNK];
}

static void leave_alone(void *gap)
{
	(void)gap;
}

/* Forgets all that was lent. The blocks that are live will be freed through the module. */
static void forget(struct lease *lease)
{
	struct span *outside = &lease->outside, *span;

	tdestroy(lease->gaps, leave_alone);
	lease->gaps = NULL;
	while ((span = outside->above) != outside) {
		outside->above = span->above;
		*span = (struct span){ 0 };
		keep_span(lease, span);
	}
	outside->below = outside;
	for (; lease->filled_words; lease->filled_words &= lease->filled_words - 1) {
		unsigned int word = __builtin_ctz(lease->filled_words);

		memset(&lease->bins[word * 64], 0, 64 * sizeof(*lease->bins));
		lease->filled[word] = 0;
	}
	while (lease->entries)
		slot_at(lease, --lease->entries)->handle = 0;
	lease->vacant = NULL;
	lease->pending = NULL;
	lease->last_pending = &lease->pending;
	lease->nr_vacant = 0;
	lease->nr_pending = 0;
	lease->served = 0;
	lease->calls = 0;
	lease->broken = false;
}

/* Forgets a lease that has ended, or was refused. The less it has saved, the longer we do without. */
static void give_up(struct dmp_stream *stream, struct lease *lease)
{
	uint64_t pause = 2 * lease->pause + lease->calls + FIRST_PAUSE;

	if (lease->served > 4 * lease->calls + lease->entries || stream->pool->leases_eagerly)
		pause = 0;
	lease->pause = pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE;
	store_relaxed(&stream->lease_pause, lease->pause);
	forget(lease);
}

static struct lease *new_lease(const struct dmp_pool *pool)
{
	struct lease *lease = calloc(1, sizeof(*lease));

	if (!lease)
		return NULL;
	lease->needs_sync = !(pool->info.out_capabilities & DMP_CAP_COHERENT);
	lease->serial_run = FIRST_SERIALS;
	lease->outside.above = &lease->outside;
	forget(lease);
	return lease;
}

/* Gives a new lease its one gap. */
static bool cover_addresses(struct lease *lease)
{
	lease->outside.start = 0;
	lease->outside.length = UINT64_MAX;
	return leave_gap(lease, &lease->outside, UINT64_MAX, false, false, false);
}

static inline FORCED void keep_slot(struct lease *lease, struct lease_slot *slot)
{
	slot->next = lease->vacant;
	lease->vacant = slot;
	lease->nr_vacant++;
}

static bool add_slot(struct dmp_pool *pool, struct lease *lease)
{
	struct lease_slot **chunk = &lease->chunks[lease->entries / SLOTS_PER_CHUNK], *slot;
	struct devmempool_lease_entry *shared = &lease->table[lease->entries];
	uint32_t number = DEVMEMPOOL_HANDLE_SLOT(load_relaxed(&shared->slot));
	struct table_entry *entry = entry_for(pool, number);

	if (!*chunk)
		*chunk = calloc(SLOTS_PER_CHUNK, sizeof(**chunk));
	if (!*chunk || !entry)
		return false;
	slot = slot_at(lease, lease->entries++);
	*slot = (struct lease_slot){
		.shared = shared, .entry = entry, .state = DEVMEMPOOL_LEASE_VACANT, .number = number,
	};
	keep_slot(lease, slot);
	return true;
}

static bool take_reply(struct dmp_pool *pool, struct lease *lease, const struct devmempool_lease *arg)
{
	if (!lease->table) {
		/* The lock keeps a child of fork from getting a mapping that it does not know of. */
		pthread_mutex_lock(&pool->lock);
		lease->table = dmpi_mmap(pool, arg->out_table_offset, TABLE_BYTES,
					 PROT_READ | PROT_WRITE);
		pthread_mutex_unlock(&pool->lock);
	}
	if (!lease->table || (!lease->entries && !cover_addresses(lease)))
		return false;
	lease->unit = arg->out_unit;
	lease->large = arg->out_large;
	lease->middle = arg->out_middle;
	lease->shift = arg->out_shift;
	lease->from_top = arg->out_from_top;
	if (arg->out_lent < DEVMEMPOOL_LEASE_RANGES) {
		lease->unused_start = arg->ranges[arg->out_lent].address;
		lease->unused_end = lease->unused_start + arg->ranges[arg->out_lent].length;
	}
	if (arg->serials) {
		lease->serial = arg->out_serial;
		lease->last_serial = arg->out_serial + arg->serials;
		lease->serial_run *= lease->serial_run < MOST_SERIALS ? 2 : 1;
	}
	while (lease->entries < arg->out_entries)
		if (!add_slot(pool, lease))
			return false;
	for (uint32_t i = 0; i < arg->out_lent; i++)
		if (!add_range(lease, &arg->ranges[i]))
			return false;
	return true;
}

/* The module may have better use for an open hole, joined to the pages beside it. */
static void return_open_holes(struct lease *lease, struct devmempool_lease *arg)
{
	struct span *hole;

	while ((hole = lease->bins[OPEN_BIN]) && arg->returned < DEVMEMPOOL_LEASE_RANGES / 2) {
		arg->ranges[arg->returned].address = hole->start;
		arg->ranges[arg->returned++].length = hole->length;
		unfile_hole(lease, hole);
		make_gap(lease, hole);
	}
}

/* Asks for room for @size bytes, or with 0 for what the module has cached; and for @count slots. */
static bool ask_module(struct dmp_stream *stream, struct lease *lease, uint64_t size, size_t count)
{
	struct devmempool_lease arg;

	do {
		arg = (struct devmempool_lease){
			.size = sizeof(arg),
			.flags = lease->entries ? 0 : DEVMEMPOOL_LEASE_NEW,
			.stream = stream->id,
			.length = size,
		};
		if (lease->nr_vacant < count)
			arg.entries = lease->entries + count + FIRST_ENTRIES;
		if (lease->last_serial - lease->serial < count)
			arg.serials = lease->serial_run;
		if (size)
			return_open_holes(lease, &arg);
		lease->calls++;
		if (call(stream->pool, DEVMEMPOOL_IOC_LEASE, &arg) || !arg.out_entries ||
		    !take_reply(stream->pool, lease, &arg))
			return false;
		size = 0;
	} while (arg.out_lent == DEVMEMPOOL_LEASE_RANGES);
	return true;
}

void dmpi_lease_begin(struct dmp_stream *stream)
{
	if (stream->pool->leases && !stream->unordered)
		stream->lease_pause = stream->pool->leases_eagerly ? 0 : FIRST_PAUSE;
}

/* The stream has been destroyed, and its struct may serve another. */
void dmpi_lease_end(struct dmp_stream *stream)
{
	struct lease *lease = stream->lease;

	stream->lease_pause = NEVER_LEASE;
	if (!lease)
		return;
	forget(lease);
	lease->pause = 0;
	if (lease->table)
		munmap(lease->table, TABLE_BYTES);
	lease->table = NULL;
}

void dmpi_lease_close(struct dmp_stream *stream)
{
	struct lease *lease = stream->lease;
	struct span *span;

	if (!lease)
		return;
	/* In a child of fork, a thread of the parent may have left it halfway through a change. */
	if (stream->lease_taken) {
		if (lease->table)
			munmap(lease->table, TABLE_BYTES);
		return;
	}
	dmpi_lease_end(stream);
	while ((span = lease->spares)) {
		lease->spares = span->next;
		free(span);
	}
	for (size_t i = 0; i < sizeof(lease->chunks) / sizeof(*lease->chunks); i++)
		free(lease->chunks[i]);
	free(lease);
}

/* Blocks. */

static NOINLINE bool spin(struct dmp_stream *stream)
{
	for (unsigned int tries = SPINS; tries; tries--)
		if (!load_relaxed(&stream->lease_taken) &&
		    !__atomic_test_and_set(&stream->lease_taken, __ATOMIC_ACQUIRE))
			return true;
	return false;
}

static inline FORCED bool try_lock(struct dmp_stream *stream)
{
	return likely(!__atomic_test_and_set(&stream->lease_taken, __ATOMIC_ACQUIRE)) || spin(stream);
}

static inline FORCED void unlock(struct dmp_stream *stream)
{
	__atomic_clear(&stream->lease_taken, __ATOMIC_RELEASE);
}

/* Moves a slot's state on by @step. False if the module has taken its entry. */
static inline FORCED bool change_state(struct lease_slot *slot, uint32_t step)
{
	uint32_t old = slot->state;

	slot->state += step;
	return likely(__atomic_compare_exchange_n(&slot->shared->state, &old, slot->state, false,
						  __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
}

/* A negative @bytes wraps to the right result. */
static inline FORCED void add_to_sum(__u64 *sum, uint64_t bytes)
{
	store_relaxed(sum, load_relaxed(sum) + bytes);
}

static inline FORCED void raise_peak(__u64 *peak, uint64_t now)
{
	if (now > load_relaxed(peak))
		store_relaxed(peak, now);
}

/* Follows place(); once is enough for a batch. */
static inline FORCED void raise_peaks(struct devmempool_stream_page *page)
{
	raise_peak(&page->leased_peak_requested, load_relaxed(&page->leased_requested));
	raise_peak(&page->leased_peak_occupied, load_relaxed(&page->leased_occupied));
}

/* Follows the change of a slot to vacant. */
static inline FORCED void vacate(struct dmp_stream *stream, struct lease *lease,
				 struct lease_slot *slot)
{
	add_to_sum(&stream->page->leased_occupied, -slot->span->length);
	make_hole(lease, slot->span);
	keep_slot(lease, slot);
}

/* Frees wait in the order they came, so one at an early point may wait for one before it. */
static NOINLINE void retire_pending(struct dmp_stream *stream, struct lease *lease)
{
	uint64_t completed = page_completed(stream->page);
	struct lease_slot *slot;

	while ((slot = lease->pending) && slot->stamp <= completed) {
		lease->pending = slot->next;
		lease->nr_pending--;
		if (change_state(slot, DEVMEMPOOL_LEASE_VACANT - DEVMEMPOOL_LEASE_PENDING))
			vacate(stream, lease, slot);
		else
			lease->broken = true;
	}
	if (!slot)
		lease->last_pending = &lease->pending;
}

/* Makes a block in @hole. The lease has a vacant slot, a serial number and a spare span. */
static inline FORCED struct lease_slot *place(struct dmp_stream *stream, struct lease *lease,
					      struct span *hole, uint64_t size, uint64_t length,
					      struct dmp_block *block)
{
	struct devmempool_stream_page *page = stream->page;
	struct lease_slot *slot = lease->vacant;
	struct devmempool_lease_entry *shared = slot->shared;
	uint64_t handle = lease->serial++ << DEVMEMPOOL_HANDLE_SLOT_BITS | slot->number;
	struct span *span = hole;

	if (hole->length == length) {
		unfile_hole(lease, hole);
	} else {
		span = split(lease, hole, length, goes_to_top(lease, hole, length));
		/* A shorter hole is in order if it is still first in its bin. */
		if (hole->bin != OPEN_BIN && hole->link != &lease->bins[bin_of(hole->length)]) {
			unfile_hole(lease, hole);
			file_hole(lease, hole);
		}
	}
	span->kind = BLOCK;
	store_relaxed(&shared->handle, handle);
	store_relaxed(&shared->address, span->start);
	store_relaxed(&shared->length, size);
	if (!change_state(slot, STATE_STEP + DEVMEMPOOL_LEASE_LIVE - DEVMEMPOOL_LEASE_VACANT)) {
		lease->broken = true;
		return NULL;
	}
	lease->vacant = slot->next;
	lease->nr_vacant--;
	lease->served++;
	slot->span = span;
	slot->handle = handle;
	slot->size = size;
	add_to_sum(&page->leased_requested, size);
	add_to_sum(&page->leased_occupied, length);

	block->handle = handle;
	block->offset = span->start + span->to_offset;
	block->dev = span->start + lease->shift;
	block->length = length;
	block->kind = DMP_KIND_PLAIN;
	block->extents = 1;
	fill_block(stream->pool, block, size);
	return slot;
}

/* Frees that the module has yet to read may give the lease a better fit. */
static inline FORCED bool is_ready(struct dmp_stream *stream, struct lease *lease, size_t count)
{
	return lease->nr_vacant >= count && lease->last_serial - lease->serial >= count &&
	       !lease->broken &&
	       load_relaxed(&stream->page->tail) == load_relaxed(&stream->page->head);
}

static bool should_reuse_pending(struct dmp_stream *stream, struct lease *lease, unsigned int flags)
{
	if (flags & DMP_DEVICE_ONLY)
		return lease->nr_pending;
	return !(stream->pool->info.out_capabilities & DMP_CAP_CPU) &&
	       lease->nr_pending > SHALLOW_QUEUE;
}

/* Gets a hole for @size bytes, and @count slots, with the module's help. Returns NULL if none. */
static NOINLINE struct span *make_room(struct dmp_stream *stream, struct lease *lease, uint64_t size,
				       size_t count, unsigned int flags)
{
	struct span *hole = NULL;

	for (unsigned int tries = 2; tries && !load_relaxed(&stream->lease_pause); tries--) {
		bool alive = !lease->broken && lease->calls < TRIAL_CALLS + lease->served / 2;

		if (alive && lease->entries) {
			alive = is_ready(stream, lease, count) || ask_module(stream, lease, 0, count);
			hole = alive ? find_enclosed(lease, round_up(size, lease->unit), UINT32_MAX) ?:
				       find_open(lease, round_up(size, lease->unit), false) : NULL;
			if (alive && !hole && should_reuse_pending(stream, lease, flags))
				return NULL;
		}
		if (alive && !hole) {
			alive = ask_module(stream, lease, size, count);
			hole = alive ? find_any(lease, round_up(size, lease->unit)) : NULL;
		}
		/* A full table starts afresh, and leaves its long-lived blocks to the module. */
		if (alive && lease->nr_vacant)
			return lease->nr_vacant >= count && has_spare(lease) ? hole : NULL;
		tries -= !lease->entries && tries > 1;
		give_up(stream, lease);
	}
	return NULL;
}

/* The stream's lease, locked and with its complete frees retired; or NULL. */
static inline FORCED struct lease *lock_lease(struct dmp_stream *stream)
{
	struct lease *lease;

	if (unlikely(is_watched(stream->pool) || !try_lock(stream)))
		return NULL;
	lease = stream->lease;
	if (unlikely(!lease)) {
		lease = new_lease(stream->pool);
		stream->lease = lease;
		if (!lease)
			unlock(stream);
	} else if (lease->pending) {
		retire_pending(stream, lease);
	}
	return lease;
}

static inline FORCED struct span *find_room(struct dmp_stream *stream, struct lease *lease,
					    uint64_t size, size_t count, unsigned int flags)
{
	uint64_t length = round_up(size, lease->unit);
	struct span *hole = NULL;

	if (likely(is_ready(stream, lease, count) && lease->spares))
		hole = find_enclosed(lease, length, BIN_STEPS) ?: find_open(lease, length, false);
	return likely(hole) ? hole : make_room(stream, lease, size, count, flags);
}

/* Lines that the memory's last block left dirty must not land on what the device writes. */
static NOINLINE void write_back(struct dmp_pool *pool, const struct dmp_block *block)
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

bool dmpi_lease_alloc(struct dmp_stream *stream, uint64_t size, unsigned int flags,
		      uint64_t alignment, struct dmp_block *block)
{
	struct lease *lease = likely(size - 1 < LONGEST) ? lock_lease(stream) : NULL;
	struct lease_slot *slot = NULL;
	struct table_entry *entry;
	struct span *hole;

	if (unlikely(!lease))
		return false;
	if (likely(alignment <= lease->unit || !lease->unit)) {
		hole = find_room(stream, lease, size, 1, flags);
		if (likely(hole && alignment <= lease->unit))
			slot = place(stream, lease, hole, size, round_up(size, lease->unit), block);
	}
	if (unlikely(!slot)) {
		unlock(stream);
		return false;
	}
	entry = slot->entry;
	raise_peaks(stream->page);
	unlock(stream);
	if (unlikely(lease->needs_sync))
		write_back(stream->pool, block);
	publish_untracked(entry, stream, block, slot);
	return true;
}

/* Returns how many it has made. Once there is a hole for all, only the lease's end can stop it. */
size_t dmpi_lease_alloc_batch(struct dmp_stream *stream, const uint64_t *sizes, size_t count,
			      unsigned int flags, struct dmp_block *blocks)
{
	struct lease *lease = lock_lease(stream);
	uint64_t total = 0, bits = 0, unit;
	size_t made = 0;

	if (!lease)
		return 0;
	/* Until the module has told us the unit, this is a guess. */
	unit = lease->unit ?: stream->pool->info.out_min_unit;
	for (size_t i = 0; i < count; i++) {
		bits |= sizes[i] - 1;
		total += round_up(sizes[i], unit);
	}
	/* The module syncs a whole batch in one call, and the index has a lock of its own. */
	if (bits < LONGEST / count && !lease->needs_sync && !load_relaxed(&stream->pool->indexing) &&
	    find_room(stream, lease, total, count, flags) && lease->unit == unit) {
		uint64_t last = 0, left = 0;
		struct span *hole = NULL;

		for (; made < count; made++) {
			uint64_t length = round_up(sizes[made], unit);
			struct lease_slot *slot;

			/* What is left of the best fit is the best for a block that is no shorter. */
			if (length < last || length > left)
				hole = find_any(lease, length);
			if (unlikely(!hole || !has_spare(lease)))
				break;
			last = length;
			left = hole->length - length;
			slot = place(stream, lease, hole, sizes[made], length, &blocks[made]);
			if (unlikely(!slot))
				break;
			publish_untracked(slot->entry, stream, &blocks[made], slot);
		}
		if (made)
			raise_peaks(stream->page);
	}
	unlock(stream);
	return made;
}

/* Returns false for a block that the module has taken, or must hear of. */
bool dmpi_lease_free(struct dmp_stream *stream, struct lease_slot *slot, uint64_t handle,
		     uint64_t point)
{
	struct lease *lease = stream->lease;
	bool freed = false, complete;

	if (unlikely(!try_lock(stream)))
		return false;
	if (unlikely(slot->handle != handle))
		goto unlock;
	slot->handle = 0;
	complete = point <= page_completed(stream->page);
	store_relaxed(&slot->shared->stamp, point);
	freed = !is_watched(stream->pool) &&
		change_state(slot, (complete ? DEVMEMPOOL_LEASE_VACANT : DEVMEMPOOL_LEASE_PENDING) -
				   DEVMEMPOOL_LEASE_LIVE);
	if (unlikely(!freed)) {
		make_gap(lease, slot->span);
		goto unlock;
	}
	add_to_sum(&stream->page->leased_requested, -slot->size);
	if (complete) {
		vacate(stream, lease, slot);
	} else {
		slot->stamp = point;
		slot->next = NULL;
		*lease->last_pending = slot;
		lease->last_pending = &slot->next;
		lease->nr_pending++;
	}
unlock:
	unlock(stream);
	return freed;
}
