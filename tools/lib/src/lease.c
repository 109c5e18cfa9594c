// SPDX-License-Identifier: MIT
/* A lease's whole life: its part of the table, the memory that it is lent, and what is taken back. */
#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lease.h"

#define SPINS		256
#define LONGEST_PAUSE	4096
#define MOST_SESSIONS	4096
/* A 32-bit program has few addresses to spare. */
#define TABLE_BYTES	(DEVMEMPOOL_TABLE_BYTES >> (sizeof(long) == 4 ? 4 : 0))
/* In place of the link above a node that is not in the list. */
#define UNLINKED	UINT32_MAX
#define CLEAN_SHIFT	9

_Static_assert(sizeof(struct lease) <= PIECE, "a lease fits its head's page");

/* Unless it must, a thread does not wait here: the module can allocate and free without the lock. */
bool dmpi_lease_spin(struct lease *lease, bool patiently)
{
	for (unsigned int tries = 1; load_relaxed(&lease->head.lock) & 1 || !try_lock(lease); tries++) {
		if (tries >= SPINS && !patiently)
			return false;
		if (tries >= SPINS)
			usleep(50);
	}
	return true;
}

/* Sessions. The one that is to be joined next is kept even while it is empty. */

static int compare_sessions(const void *left, const void *right)
{
	const struct leased_session *a = left, *b = right;

	return a->id ? (a->id > b->id) - (a->id < b->id) : 0;
}

/* Any, for an id of 0. */
static struct leased_session *find_session(struct lease *lease, uint64_t id)
{
	struct leased_session **found = tfind(&(struct leased_session){ .id = id }, &lease->sessions,
					      compare_sessions);

	return found ? *found : NULL;
}

static void drop_if_unused(struct lease *lease, struct leased_session *session)
{
	if (!session || session->first || session == lease->last_session)
		return;
	tdelete(session, &lease->sessions, compare_sessions);
	lease->nr_sessions--;
	free(session);
}

static void set_last_session(struct lease *lease, struct leased_session *session)
{
	struct leased_session *last = lease->last_session;

	lease->last_session = session;
	drop_if_unused(lease, last);
}

bool dmpi_switch_session(struct lease *lease, uint64_t id)
{
	struct leased_session *session = find_session(lease, id);

	if (!session) {
		session = lease->nr_sessions < MOST_SESSIONS ? calloc(1, sizeof(*session)) : NULL;
		if (session)
			session->id = id;
		if (!session || !tsearch(session, &lease->sessions, compare_sessions)) {
			free(session);
			return false;
		}
		lease->nr_sessions++;
	}
	set_last_session(lease, session);
	return true;
}

/* The note goes on naming the session to the module. */
void dmpi_leave_session(struct lease *lease, uint32_t note)
{
	struct leased_session *session = (void *)(uintptr_t)NOTE(note)->own[0];
	uint32_t next = NOTE(note)->next, previous = NOTE(note)->previous;

	if (!session)
		return;
	NOTE(note)->own[0] = 0;
	*(previous ? &NOTE(previous)->next : &session->first) = next;
	if (next)
		NOTE(next)->previous = previous;
	drop_if_unused(lease, session);
}

/* The note of a block of a session, or with 0 of any; or 0. */
uint32_t dmpi_first_member(struct lease *lease, uint64_t id)
{
	struct leased_session *session = lease->last_session;

	if (!id)
		set_last_session(lease, NULL);
	if (!id || !session || session->id != id)
		session = find_session(lease, id);
	return session ? session->first : 0;
}

void dmpi_drop_note(struct lease *lease, struct devmempool_node *node)
{
	uint32_t note = node->note;

	if (!note)
		return;
	if (NOTE(note)->own[0])
		dmpi_leave_session(lease, note);
	store_relaxed(&node->note, 0);
	NOTE(note)->next = lease->spare_notes;
	lease->spare_notes = note;
}

/* Gaps. */

static int compare_gaps(const void *left, const void *right)
{
	const struct devmempool_node *a = left, *b = right;

	return (a->start >= b->end) - (a->end <= b->start);
}

static void add_gap(struct lease *lease, uint32_t at, bool open_start, bool open_end)
{
	struct devmempool_node *gap = NODE(at);

	store_relaxed(&gap->tag, tsearch(gap, &lease->gaps, compare_gaps) ? GAP : WALL);
	gap->open_start = open_start;
	gap->open_end = open_end;
}

/* Returns what it was. */
static struct devmempool_node remove_gap(struct lease *lease, uint32_t at)
{
	struct devmempool_node was = *NODE(at);

	tdelete(NODE(at), &lease->gaps, compare_gaps);
	NODE(at)->open_start = false;
	NODE(at)->open_end = false;
	return was;
}

/* Makes a gap, as one with those beside it, of a node that is in no bin or queue. */
static void make_gap(struct lease *lease, uint32_t at)
{
	struct devmempool_node *node = NODE(at), below = { 0 }, above = { 0 };

	store_relaxed(&node->tag, WALL);
	store_release(&node->taken, 0);
	dmpi_drop_note(lease, node);
	if (NODE(node->above)->tag == GAP) {
		above = remove_gap(lease, node->above);
		drop_node(lease, node->above);
		link_nodes(lease, at, above.above);
		store_release(&node->end, above.end);
	}
	if (NODE(node->below)->tag == GAP) {
		below = remove_gap(lease, node->below);
		drop_node(lease, node->below);
		link_nodes(lease, below.below, at);
		store_release(&node->start, below.start);
	}
	add_gap(lease, at, below.open_start, above.open_end);
}

/* Spare nodes, and those whose blocks the module has taken. */

static void add_to_limbo(struct lease *lease, uint32_t at)
{
	NODE(at)->next = lease->limbo;
	lease->limbo = at;
}

/* Frees the nodes that the module has done with. Returns whether that was worth the walk. */
static bool empty_limbo(struct lease *lease)
{
	uint32_t at = lease->limbo, next, freed = 0, kept = 0;

	for (lease->limbo = 0; at; at = next) {
		next = NODE(at)->next;
		if (load_acquire(&NODE(at)->taken) != DEVMEMPOOL_TAKEN_ENDED) {
			add_to_limbo(lease, at);
			kept++;
		} else if (NODE(at)->above != UNLINKED) {
			make_gap(lease, at);
		} else {
			drop_node(lease, at);
			dmpi_drop_note(lease, NODE(at));
			store_release(&NODE(at)->taken, 0);
			freed++;
		}
	}
	return freed > kept / 4 + 1;
}

/* Makes spares of the next piece of the table, if there is one. */
static bool use_piece(struct lease *lease, bool as_notes)
{
	struct dmp_pool *pool = lease->pool;
	uint32_t first = lease->fresh, at = first + PIECE, seen = 0;
	uint32_t count = NODE(at) - (struct devmempool_node *)pool->table;

	if (first == lease->fresh_end)
		return false;
	lease->fresh = at;
	store_release(&pool->owners[((char *)NODE(first) - pool->table) / PIECE], lease);
	while (seen < count && !__atomic_compare_exchange_n(&pool->nr_nodes, &seen, count, true,
							    __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		;
	while (at > first) {
		at -= NODE_SIZE;
		if (load_relaxed(&NODE(at)->taken)) {
			NODE(at)->above = UNLINKED;
			add_to_limbo(lease, at);
		} else if (as_notes && at % sizeof(struct devmempool_note) &&
			   !load_relaxed(&NODE(at)[-1].taken)) {
			at -= NODE_SIZE;
			NOTE(at)->next = lease->spare_notes;
			lease->spare_notes = at;
		} else {
			drop_node(lease, at);
		}
	}
	return true;
}

/* Makes sure of two spare nodes, and a @note if that is wanted, as far as it can with no call. */
bool dmpi_lease_stock(struct lease *lease, bool note)
{
	while (!lease->spares || !NODE(lease->spares)->next)
		if (!use_piece(lease, false) && !empty_limbo(lease))
			return false;
	if (note)
		store_relaxed(&lease->head.has_notes, 1);
	while (note && !lease->spare_notes)
		if (!use_piece(lease, true))
			return false;
	return true;
}

/* Puts a gap in the place of a block that the module has, whose node must be kept. */
static bool unlink_node(struct lease *lease, uint32_t at)
{
	struct devmempool_node *node = NODE(at);
	uint32_t gap;

	if ((!lease->spares && !use_piece(lease, false)) || !lease->spares)
		return false;
	gap = lease->spares;
	lease->spares = NODE(gap)->next;
	store_relaxed(&NODE(gap)->start, node->start);
	store_relaxed(&NODE(gap)->end, node->end);
	link_nodes(lease, node->below, gap);
	link_nodes(lease, gap, node->above);
	node->above = UNLINKED;
	make_gap(lease, gap);
	return true;
}

/* Lets go of a live block that the module has taken. */
void dmpi_forget_node(struct lease *lease, uint32_t at)
{
	store_release(&NODE(at)->tag, WALL);
	dmpi_drop_note(lease, NODE(at));
	/* It is in limbo already. */
	if (NODE(at)->above == UNLINKED)
		return;
	if (load_acquire(&NODE(at)->taken) == DEVMEMPOOL_TAKEN_ENDED) {
		make_gap(lease, at);
		return;
	}
	unlink_node(lease, at);
	add_to_limbo(lease, at);
}

/* Makes gaps of all that is no longer lent, for when blocks have been freed behind our back. */
static void find_gaps(struct lease *lease)
{
	empty_limbo(lease);
	for (uint32_t at = NODE(0)->above, next; at; at = next) {
		uint8_t taken = load_acquire(&NODE(at)->taken);

		/* A gap may join this node, and so is passed over. */
		next = NODE(at)->above;
		if (NODE(next)->tag == GAP)
			next = NODE(next)->above;
		if (NODE(at)->tag & DEVMEMPOOL_LEASED_HANDLE && taken == DEVMEMPOOL_TAKEN_ENDED)
			dmpi_forget_node(lease, at);
		else if (NODE(at)->tag == WALL && taken)
			unlink_node(lease, at);
		else if (taken == DEVMEMPOOL_TAKEN_BLOCK && unlink_node(lease, at))
			add_to_limbo(lease, at);
		else if (NODE(at)->tag == WALL)
			make_gap(lease, at);
	}
}

/* Memory that comes and goes. */

/*
 * Notes whether the CPU's cache is known to have no dirty line of some memory, and returns whether
 * it was. Only the thread that has the memory changes its bits.
 */
bool dmpi_mark_clean(struct dmp_pool *pool, uint64_t offset, uint64_t length, bool clean)
{
	uint64_t bit = offset >> CLEAN_SHIFT, end = ((offset + length - 1) >> CLEAN_SHIFT) + 1;
	bool was = true;

	clean &= !((offset | length) % (1 << CLEAN_SHIFT));
	for (; bit < end; bit = round_up(bit + 1, 32)) {
		uint32_t *word = &pool->clean[bit / 32], mask = ~0U << bit % 32, set;

		if (end < round_up(bit + 1, 32))
			mask &= (1U << end % 32) - 1;
		set = load_relaxed(word) & mask;
		was &= set == mask;
		if (clean && set != mask)
			__atomic_fetch_or(word, mask, __ATOMIC_RELAXED);
		else if (!clean && set)
			__atomic_fetch_and(word, ~mask, __ATOMIC_RELAXED);
	}
	return was;
}

/* Makes a hole of an offer, unless that is not all in a gap. There are two spare nodes. */
static bool accept(struct lease *lease, struct devmempool_node *offer)
{
	struct devmempool_node **found = tfind(offer, &lease->gaps, compare_gaps), was;
	uint32_t at;

	if (!found || (*found)->start > offer->start || (*found)->end < offer->end)
		return false;
	at = (char *)*found - (char *)lease;
	was = remove_gap(lease, at);
	if (was.start < offer->start)
		add_gap(lease, split(lease, at, offer->start - was.start, false, WALL),
			was.open_start, offer->open_start);
	if (was.end > offer->end)
		add_gap(lease, split(lease, at, was.end - offer->end, true, WALL),
			offer->open_end, was.open_end);
	NODE(at)->to_offset = offer->to_offset;
	store_release(&NODE(at)->tag, UNFILED);
	merge(lease, at);
	store_release(&offer->tag, 0);
	if (lease->pool->clean)
		dmpi_mark_clean(lease->pool, offer->start + offer->to_offset, length_of(offer), false);
	return true;
}

/* Beside other streams, a lease's holes always lie apart, and starting afresh would not help. */
static void note_upset(struct lease *lease)
{
	lease->upset |= lease->head.occupied && lease->large != UINT64_MAX;
}

/* Makes gaps of what the module has marked, of which nothing is shorter than @shortest. */
static void forget_taken(struct lease *lease, uint64_t shortest)
{
	uint32_t *link = &lease->pending, at, next;

	for (uint32_t bin = shortest < LONGEST ? bin_of(shortest) : NO_BIN; bin <= OPEN_BOTH; bin++)
		for (at = lease->bins[bin]; at; at = next) {
			next = NODE(at)->next;
			if (load_relaxed(&NODE(at)->taken) != DEVMEMPOOL_TAKEN_MEMORY)
				continue;
			if (bin < NO_BIN)
				note_upset(lease);
			unfile(lease, NODE(at), bin);
			make_gap(lease, at);
		}
	while (shortest != UINT64_MAX && (at = *link)) {
		if (load_relaxed(&NODE(at)->taken) != DEVMEMPOOL_TAKEN_MEMORY) {
			lease->last_pending = at;
			link = &NODE(at)->next;
			continue;
		}
		*link = NODE(at)->next;
		add_to_sum(&lease->head.occupied, NULL, -length_of(NODE(at)));
		/* The module has sampled the peak, and now counts this block itself. */
		store_relaxed(&lease->head.peak_occupied, lease->head.occupied);
		make_gap(lease, at);
	}
}

static void file_again(struct lease *lease, uint32_t at)
{
	const struct devmempool_node *hole = NODE(at);

	if (hole->tag < GAP)
		refile(lease, at, hole->tag, bin_for(lease, hole->below, hole->above, length_of(hole)));
}

/* A lone client's unused pages are in one gap, whose open holes the module may have taken. */
static void find_open_ends(struct lease *lease)
{
	struct devmempool_node unused = { .start = lease->unused_start, .end = lease->unused_end };
	struct devmempool_node **found = tfind(&unused, &lease->gaps, compare_gaps);

	if (!found || unused.start >= unused.end || lease->large == UINT64_MAX)
		return;
	(*found)->open_start = (*found)->start == unused.start;
	(*found)->open_end = (*found)->end == unused.end;
	file_again(lease, (*found)->below);
	file_again(lease, (*found)->above);
}

static void take_reply(struct lease *lease, const struct devmempool_lease *arg)
{
	bool searched = false;

	lease->mask = arg->out_unit - 1;
	lease->large = arg->out_large;
	lease->centre = arg->out_centre;
	lease->shift = arg->out_shift;
	lease->from_top = arg->out_from_top;
	lease->small_side = lease->from_top ? OPEN_BELOW : OPEN_ABOVE;
	lease->unused_start = arg->out_unused_start;
	lease->unused_end = arg->out_unused_end;
	if (arg->out_bytes) {
		lease->fresh = arg->out_nodes;
		lease->fresh_end = arg->out_nodes + arg->out_bytes;
		lease->dealt_bytes += arg->out_bytes;
	}
	forget_taken(lease, arg->out_taken);
	if (!NODE(0)->above && dmpi_lease_stock(lease, false)) {
		uint32_t all = lease->spares;

		lease->spares = NODE(all)->next;
		NODE(all)->start = 0;
		NODE(all)->end = UINT64_MAX;
		link_nodes(lease, 0, all);
		link_nodes(lease, all, 0);
		make_gap(lease, all);
	}
	for (struct devmempool_node *offer = lease->head.offers; offer < lease->head.offers + arg->out_offers;) {
		if (is_closed(lease) || !dmpi_lease_stock(lease, false))
			break;
		if (accept(lease, offer) || searched) {
			offer++;
			continue;
		}
		find_gaps(lease);
		searched = true;
	}
	find_open_ends(lease);
}

static struct devmempool_lease request(const struct dmp_stream *stream)
{
	return (struct devmempool_lease){
		.size = sizeof(struct devmempool_lease),
		.stream = stream->id,
		.version = DEVMEMPOOL_LEASE_VERSION,
		.table_bytes = TABLE_BYTES,
		.out_head = UINT32_MAX,
	};
}

/* The more often in a row asking is in vain, the longer we do without. */
static void pause_after(struct dmp_stream *stream, uint32_t *pause, bool served)
{
	if (served || stream->pool->leases_eagerly)
		*pause = 0;
	else if (*pause < LONGEST_PAUSE)
		*pause += *pause + 1;
	store_relaxed(&stream->lease_pause, *pause);
}

/*
 * Each time the module closes a lease it reads the whole table. One that is closed again before it
 * has saved that, and its own calls, stays closed for a while, and longer each time.
 */
static bool must_rest(struct lease *lease)
{
	uint64_t cost = lease->dealt_bytes / PIECE / 8 + lease->calls, rest = 2 * lease->rest + cost;
	bool paid = lease->head.allocations - lease->placed_before > cost;

	lease->placed_before = lease->head.allocations;
	lease->calls = 0;
	lease->rest = paid ? 0 : rest < LONGEST_PAUSE + 32 * cost ? rest : lease->rest;
	/* A few times in a row may be chance. */
	if (lease->rest <= 15 * cost || lease->pool->leases_eagerly)
		return false;
	store_relaxed(&lease->stream->lease_pause, lease->rest);
	lease->refused = true;
	return true;
}

/* Opens the lease, with spare nodes, and asks for a hole unless @length is 0. */
bool dmpi_lease_ask(struct lease *lease, uint64_t length, uint64_t alignment)
{
	struct devmempool_lease arg = request(lease->stream);
	uint32_t returned = 0;

	if (load_relaxed(lease->watchers) || !wants_lease(lease->stream))
		return false;
	if (load_relaxed(&lease->head.attention) && !lease->refused && must_rest(lease))
		return false;
	if (load_relaxed(&lease->head.attention))
		note_upset(lease);
	lease->calls++;
	arg.flags = is_stale(lease) ? DEVMEMPOOL_LEASE_AFRESH : 0;
	arg.length = length;
	arg.alignment = alignment;
	if (lease->fresh == lease->fresh_end)
		arg.pages = 1 + lease->dealt_bytes / 4 / lease->pool->info.out_page_size;
	/* The module may have better use for an open hole, joined to the pages beside it. */
	for (uint32_t bin = OPEN_BELOW; length && bin <= OPEN_BOTH; bin++)
		for (uint32_t at = lease->bins[bin]; at && returned < DEVMEMPOOL_LEASE_RETURNS;
		     at = NODE(at)->next)
			arg.returned[returned++] = at;
	lease->refused = call(lease->pool, DEVMEMPOOL_IOC_LEASE, &arg) || !arg.out_open;
	if (!lease->refused)
		take_reply(lease, &arg);
	pause_after(lease->stream, &lease->pause, !lease->refused && (!arg.pages || arg.out_bytes));
	return !lease->refused && !is_closed(lease);
}

/* The lease's life. */

/* The caller holds pool->lock. */
bool dmpi_table_map(struct dmp_pool *pool)
{
	size_t words = (pool->info.out_region_size >> CLEAN_SHIFT) / 32 + 1;

	if (!pool->owners)
		pool->owners = calloc(TABLE_BYTES / PIECE, sizeof(*pool->owners));
	/* Without this every block is synced. With it from the start, no bit can be stale. */
	if (!pool->table && !pool->clean && !pool->base &&
	    !(pool->info.out_capabilities & DMP_CAP_COHERENT))
		pool->clean = calloc(words, sizeof(*pool->clean));
	if (pool->owners && !pool->table)
		pool->table = dmpi_mmap(pool, DEVMEMPOOL_TABLE_OFFSET, TABLE_BYTES,
					PROT_READ | PROT_WRITE);
	return pool->table;
}

static void begin(struct dmp_stream *stream, const struct devmempool_lease *arg)
{
	struct dmp_pool *pool = stream->pool;
	struct lease *lease = (struct lease *)(pool->table + arg->out_head);

	NODE(0)->tag = WALL;
	lease->first_handle = (lease->head.first_serial << DEVMEMPOOL_HANDLE_SLOT_BITS) +
			      DEVMEMPOOL_FIRST_LEASED_SLOT + arg->out_head / NODE_SIZE;
	lease->filled[NO_BIN / 64] = 1ULL << NO_BIN % 64;
	lease->fussy = !(pool->info.out_capabilities & DMP_CAP_COHERENT) || pool->indexing;
	lease->and_earlier = stream->plain_stamp;
	lease->watchers = &pool->page->listeners;
	lease->page = stream->page;
	lease->stream = stream;
	lease->pool = pool;
	try_lock(lease);
	if (arg->out_open)
		take_reply(lease, arg);
	unlock(lease);
	store_release(&stream->lease, lease);
}

/* The stream's lease, if it can have one now. */
struct lease *dmpi_lease_start(struct dmp_stream *stream)
{
	struct devmempool_lease arg = request(stream);
	struct dmp_pool *pool = stream->pool;

	/* The lock also keeps a child of fork from getting a mapping that it does not know of. */
	if (!wants_lease(stream) || is_watched(pool) || pthread_mutex_trylock(&pool->lock))
		return NULL;
	arg.pages = 1;
	if (!stream->lease && dmpi_table_map(pool)) {
		call(pool, DEVMEMPOOL_IOC_LEASE, &arg);
		if (arg.out_head != UINT32_MAX)
			begin(stream, &arg);
	}
	pause_after(stream, &stream->last_pause, stream->lease);
	pthread_mutex_unlock(&pool->lock);
	return load_acquire(&stream->lease);
}

static void leave_alone(void *gap)
{
	(void)gap;
}

/* The stream has been destroyed, and its part of the table may serve another. */
void dmpi_lease_end(struct dmp_stream *stream)
{
	struct lease *lease = stream->lease;

	stream->lease_pause = NEVER_LEASE;
	stream->last_pause = 0;
	stream->lease = NULL;
	if (!lease)
		return;
	for (size_t first = ((char *)lease - lease->pool->table) / PIECE, i = 0;
	     i < lease->fresh / PIECE; i++)
		if (lease->pool->owners[first + i] == lease)
			store_relaxed(&lease->pool->owners[first + i], NULL);
	tdestroy(lease->gaps, leave_alone);
	tdestroy(lease->sessions, free);
}

void dmpi_table_close(struct dmp_pool *pool)
{
	if (pool->table)
		munmap(pool->table, TABLE_BYTES);
	free(pool->owners);
	free(pool->clean);
}
