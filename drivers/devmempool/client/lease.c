// SPDX-License-Identifier: GPL-2.0
/*
 * A lease's whole life: its pages of the table, closing and opening it, and taking its memory and
 * its blocks. uapi/linux/devmempool_lease.h has the protocol.
 *
 * We never wait for the process. Whatever we take is cut out of the lent ranges, so nonsense in
 * the table yields neither foreign memory nor an overlap.
 */
#include <linux/delay.h>
#include <linux/random.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/smp.h>

#include "client/l2.h"

/* How long a thread that is running needs to leave the lease's lock, in microseconds. */
#define PATIENCE_US	4
/* The most spans that one step of a sweep takes; as many as then go to L1 at once. */
#define STEP_SPANS	16
/* The most pages of the table that one call deals. */
#define MOST_PAGES	(SZ_64K / PAGE_SIZE)
/* A free must not fail, and what it needs is small and bounded by the table's size. */
#define GFP_ADOPT	(GFP_KERNEL_ACCOUNT | __GFP_NOFAIL)

void dmp_lease_init(struct dmp_lease *lease)
{
	dmp_spanset_init(&lease->ranges, NULL);
	xa_init_flags(&lease->pages, XA_FLAGS_ACCOUNT);
	rt_mutex_init(&lease->labels_lock);
}

void dmp_lease_fini(struct dmp_lease *lease)
{
	WARN_ON_ONCE(lease->head || lease->nr_labels);
	xa_destroy(&lease->pages);
}

/* The stream's next page, which lies below @table_bytes; or NULL. */
static struct dmp_table_page *next_page(struct dmp_stream *stream, u32 table_bytes)
{
	struct dmp_lease *lease = &stream->lease;
	struct dmp_table_page *page = xa_load(&lease->pages, lease->dealt);
	u32 most = min(table_bytes, DEVMEMPOOL_TABLE_BYTES) >> PAGE_SHIFT;

	if (!page && most && !xa_reserve(&lease->pages, lease->dealt, GFP_KERNEL_ACCOUNT)) {
		page = dmp_handles_add_table_page(&stream->client->handles, stream, most);
		xa_store(&lease->pages, lease->dealt, page, GFP_KERNEL_ACCOUNT);
	}
	return page && page->number < most ? page : NULL;
}

static void deal(struct dmp_lease *lease, struct dmp_table_page *page)
{
	struct xarray *table = &page->stream->client->handles.table;

	/* A block that was promoted may end meanwhile, under another stream's lock. */
	xa_lock(table);
	clear_page(page->nodes);
	for (unsigned int i = 0; lease->dealt && i < DMP_PAGE_NODES; i++)
		if (READ_ONCE(page->adopted[i]))
			WRITE_ONCE(page->nodes[i].taken, DEVMEMPOOL_TAKEN_BLOCK);
	xa_unlock(table);
	WRITE_ONCE(page->nr_nodes, lease->dealt ? DMP_PAGE_NODES : 1 + DEVMEMPOOL_LEASE_OFFERS);
	/* Pairs with dmp_leased_is_last(), since walks take no lock. */
	smp_store_release(&lease->dealt, lease->dealt + 1);
}

/* Gives the stream a lease, closed and with no memory, unless it has one. Returns 0 or -ENOSPC. */
int dmp_lease_start(struct dmp_stream *stream, u32 table_bytes)
{
	struct dmp_lease *lease = &stream->lease;
	struct dmp_table_page *page;

	lockdep_assert_held(&stream->lock);
	if (lease->head)
		return 0;
	page = next_page(stream, table_bytes);
	if (!page)
		return -ENOSPC;
	WRITE_ONCE(lease->head_offset, page->number << PAGE_SHIFT);
	deal(lease, page);
	dmp_timeline_trust_page(&stream->timeline);
	lease->ranges.spares = stream->pool.idle.spares;
	lease->state = DMP_LEASE_AT_REST;
	lease->torn = false;
	lease->shortest_taken = U64_MAX;
	lease->lost = 1;
	WRITE_ONCE(lease->head, (struct devmempool_lease_head *)page->nodes);
	WRITE_ONCE(lease->head->attention, 1);
	lease->head->first_serial = get_random_u64();
	return 0;
}

/* Opens the lease, and deals the pages that are wanted, as far as they lie in a row. */
void dmp_lease_open(struct dmp_stream *stream, struct devmempool_lease *args)
{
	struct dmp_lease *lease = &stream->lease;
	struct dmp_table_page *page;

	lockdep_assert_held(&stream->lock);
	for (u32 left = min_t(u32, args->pages, MOST_PAGES);
	     left && (page = next_page(stream, args->table_bytes)); left--) {
		u32 link = (page->number << PAGE_SHIFT) - lease->head_offset;

		if (!args->out_bytes)
			args->out_nodes = link;
		if (link != args->out_nodes + args->out_bytes)
			break;
		deal(lease, page);
		args->out_bytes += PAGE_SIZE;
	}
	/* So that a few holes can be taken even while the host has no memory. */
	dmp_spares_reserve(lease->ranges.spares, STEP_SPANS);
	args->out_open = 1;
	args->out_taken = lease->shortest_taken;
	lease->shortest_taken = U64_MAX;
	lease->lost = 0;
	lease->drained = false;
	lease->state = DMP_LEASE_OPEN;
	WRITE_ONCE(lease->head->attention, 0);
}

/* The sums, which guide placement and the peaks. Reports count the nodes. */

static u64 within_bounds(const struct dmp_lease *lease, const struct dmp_leased_sum *sum, u64 value)
{
	return dmp_peek(min(dmp_room(value, sum->taken), lease->ranges.count.bytes));
}

static void sample(struct dmp_lease *lease, struct dmp_leased_sum *sum, struct dmp_watermark *mark,
		   const __u64 *shared, __u64 *shared_peak)
{
	u64 now = dmp_shared_read(shared), peak = dmp_shared_read(shared_peak);

	if (peak != now)
		dmp_shared_write(shared_peak, now);
	mark->peak = max(mark->peak, mark->now + within_bounds(lease, sum, peak));
	sum->now = within_bounds(lease, sum, now);
}

/* Counts the leased blocks in the stream's peaks. Call before its other blocks change. */
void dmp_lease_sample(struct dmp_stream *stream)
{
	struct dmp_lease *lease = &stream->lease;
	struct devmempool_lease_head *head = lease->head;

	sample(lease, &lease->requested, &stream->pool.requested, &head->requested,
	       &head->peak_requested);
	sample(lease, &lease->occupied, &stream->pool.occupied, &head->occupied, &head->peak_occupied);
}

/* The bytes that the library says are in its blocks. */
u64 dmp_lease_occupied(const struct dmp_stream *stream)
{
	const struct dmp_lease *lease = &stream->lease;
	const struct devmempool_lease_head *head = READ_ONCE(lease->head);

	return head ? within_bounds(lease, &lease->occupied, dmp_shared_read(&head->occupied)) : 0;
}

/* Adds the library's counts, and the peaks that have not been sampled, to a stream's. */
void dmp_lease_add_history(const struct dmp_stream *stream, struct devmempool_figures *sum)
{
	const struct dmp_lease *lease = &stream->lease;
	const struct devmempool_lease_head *head = READ_ONCE(lease->head);

	if (!head)
		return;
	sum->frees += dmp_shared_read(&head->frees);
	sum->allocations += dmp_room(dmp_shared_read(&head->allocations), dmp_peek(lease->adopted));
	sum->peak_requested = max(sum->peak_requested, stream->pool.requested.now +
				  within_bounds(lease, &lease->requested,
						dmp_shared_read(&head->peak_requested)));
	sum->peak_occupied = max(sum->peak_occupied, stream->pool.occupied.now +
				 within_bounds(lease, &lease->occupied,
					       dmp_shared_read(&head->peak_occupied)));
}

/* Closing. */

/* Whether every call of the library from now on will see what we have stored. */
static bool lock_moves(const struct dmp_stream *stream)
{
	const u32 *lock = &stream->lease.head->lock;
	unsigned int left = num_online_cpus() > 1 ? PATIENCE_US : 0;
	u32 first, now;

	/* Pairs with the library's taking of the lock. */
	smp_mb();
	/* Pairs with its release: we see all of the call that has ended. */
	first = smp_load_acquire(lock);
	for (now = first; now == first && now & 1 && left; left--) {
		udelay(1);
		/* Likewise. */
		now = smp_load_acquire(lock);
	}
	return now != first || !(now & 1) || stream->timeline.detached;
}

static void take_barrier(void *unused)
{
	/* Stands for the barrier that the library leaves out, between a tag and the attention. */
	smp_mb();
}

/* Closes the lease. With @surely, a holder that does not move is made to see that too. */
static void close_lease(struct dmp_stream *stream, bool surely)
{
	struct dmp_lease *lease = &stream->lease;

	if (lease->state == DMP_LEASE_AT_REST)
		return;
	WRITE_ONCE(lease->head->attention, 1);
	if (lock_moves(stream)) {
		lease->state = DMP_LEASE_AT_REST;
	} else if (surely && lease->state != DMP_LEASE_FROZEN) {
		on_each_cpu(take_barrier, NULL, true);
		/* What the holder stored before its barrier comes before what we read. */
		smp_mb();
		lease->state = DMP_LEASE_FROZEN;
		WRITE_ONCE(lease->interrupted_all, true);
	}
}

/* Only LEASE lets a client cause another barrier on all CPUs, so that is where it is slowed down. */
void dmp_lease_throttle(struct dmp_stream *stream)
{
	if (likely(!READ_ONCE(stream->lease.interrupted_all)))
		return;
	WRITE_ONCE(stream->lease.interrupted_all, false);
	if (!__ratelimit(&stream->client->barriers))
		schedule_timeout_killable(1);
}

/* Taking. */

static struct dmp_block_ext *new_ext(gfp_t gfp)
{
	struct dmp_block_ext *ext = kzalloc(sizeof(*ext), gfp);

	if (ext)
		ext->uses = kzalloc(sizeof(*ext->uses), gfp);
	if (!ext || ext->uses)
		return ext;
	kfree(ext);
	return NULL;
}

static int stock(struct dmp_sweep *sweep, gfp_t gfp)
{
	struct dmp_handles *handles = &sweep->at.stream->client->handles;

	if (sweep->lacks_ext && !sweep->ext)
		sweep->ext = new_ext(gfp);
	if ((sweep->lacks_ext && !sweep->ext) ||
	    dmp_spares_fill(&sweep->spares, sweep->at.last_page ? STEP_SPANS : DMP_CUT_NODES, gfp))
		return -ENOMEM;
	return sweep->lacks_block ? dmp_handles_grow(handles, DMP_MAX_ADOPTED_PAGES, gfp) : 0;
}

/* Gets what the last step lacked, at the owner's cost. Returns 0, -ENOMEM or -EMFILE. */
int dmp_sweep_stock(struct dmp_sweep *sweep, gfp_t gfp)
{
	struct mem_cgroup *ours = set_active_memcg(sweep->at.stream->client->memcg);
	int err = sweep->resumes ? stock(sweep, gfp) : 0;

	set_active_memcg(ours);
	return err;
}

void dmp_sweep_fini(struct dmp_sweep *sweep)
{
	dmp_spares_trim(&sweep->spares, 0);
	if (sweep->ext)
		dmp_block_ext_free(sweep->at.stream->client, sweep->ext);
}

/* Whether there is all that taking a span needs, as a block or not. */
static bool is_stocked(struct dmp_sweep *sweep, bool as_block)
{
	struct dmp_stream *stream = sweep->at.stream;
	struct dmp_spares *spares = stream->lease.ranges.spares;

	while (spares->count < DMP_CUT_NODES && sweep->spares.count)
		dmp_spares_push(spares, dmp_spares_pop(&sweep->spares));
	sweep->lacks_block = as_block && !dmp_handle_cache_refill(&stream->handle_cache,
								  &stream->client->handles);
	sweep->lacks_ext = as_block && sweep->at.note && !sweep->ext;
	sweep->resumes = spares->count < DMP_CUT_NODES || sweep->lacks_block || sweep->lacks_ext;
	return !sweep->resumes;
}

static void make_idle(struct dmp_stream *stream, struct dmp_span *span)
{
	stream->gained = true;
	dmp_spanset_add(&stream->pool.idle, span);
}

static struct dmp_span *cut(struct dmp_lease *lease, struct dmp_range range)
{
	return dmp_spanset_cut(&lease->ranges, dmp_spanset_at(&lease->ranges, range.start),
			       range.start, dmp_range_len(range));
}

/* A stamp for a point that may have been submitted since the stream was last refreshed. */
static u64 stamp_of(struct dmp_stream *stream, u64 point)
{
	u64 stamp = 0;

	if (dmp_timeline_refresh(&stream->timeline))
		dmp_stream_progress(stream);
	if (point)
		dmp_timeline_stamp(&stream->timeline, point, &stamp);
	return stamp;
}

/* The other stream that a note names, if it exists. */
static struct dmp_stream *user_of(const struct dmp_leased *leased, u64 *id)
{
	struct dmp_stream *user;

	*id = leased->note ? READ_ONCE(leased->note->user) : 0;
	user = *id ? dmp_client_peek_stream(leased->stream->client, *id) : NULL;
	return user && user != leased->stream && *id != DMP_NO_STREAM &&
	       dmp_stream_id(user) == *id ? user : NULL;
}

/* Makes a block, still being built, of a node whose memory is lent. The sweep is stocked. */
static struct dmp_block *make_block(struct dmp_sweep *sweep)
{
	const struct dmp_leased *leased = &sweep->at;
	struct dmp_stream *stream = leased->stream, *user;
	struct dmp_block *block = dmp_block_new(stream);
	struct dmp_use *use;
	u64 id;

	block->span = cut(&stream->lease, leased->range);
	block->handle = leased->handle;
	block->requested = leased->requested;
	block->whole_pages = false;
	dmp_pool_occupy(&stream->pool, block->span->len);
	if (!leased->note)
		return block;
	swap(block->ext, sweep->ext);
	dmp_leased_label(leased, block->ext->label);
	user = user_of(leased, &id);
	if (user) {
		use = &block->ext->uses[block->ext->nr_uses++];
		*use = (struct dmp_use){ &user->timeline, id, READ_ONCE(leased->note->user_point) };
		use->point = min(use->point, dmp_timeline_peek_submitted(&user->timeline));
		WRITE_ONCE(user->timeline.awaited, true);
		dmp_stream_enlist(user);
	}
	return block;
}

/* Takes the sweep's node if it is to be taken. Returns false to go on with it in the next step. */
static bool take_node(struct dmp_sweep *sweep, unsigned int *spans)
{
	const struct dmp_leased *leased = &sweep->at;
	struct dmp_stream *stream = leased->stream;
	struct dmp_lease *lease = &stream->lease;
	bool pending = leased->kind == DMP_LEASED_PENDING;
	u64 stamp = pending ? stamp_of(stream, leased->stamp) : 0, id;
	bool waits = pending && (!dmp_timeline_has_passed(&stream->timeline, stamp) ||
				 (user_of(leased, &id) && !dmp_leased_is_idle(leased)));
	const struct dmp_span *lent;

	if (leased->kind == DMP_LEASED_LIVE ||
	    (pending ? waits && sweep->least : dmp_range_len(leased->range) < sweep->least))
		return true;
	lease->shortest_taken = min(lease->shortest_taken, dmp_range_len(leased->range));
	/* Where an earlier sweep left no marks, part of a node's memory may have gone already. */
	while ((lent = dmp_spanset_from(&lease->ranges, leased->range.start)) &&
	       lent->start < leased->range.end && (!waits || dmp_leased_is_lent(leased))) {
		if (!is_stocked(sweep, waits) || ++*spans > STEP_SPANS)
			return false;
		if (waits)
			dmp_block_await(stream, make_block(sweep), stamp);
		else
			make_idle(stream, cut(lease, dmp_range_clip(leased->range, dmp_span_range(lent))));
		lease->torn |= lease->state != DMP_LEASE_AT_REST;
	}
	if (lease->state == DMP_LEASE_AT_REST)
		WRITE_ONCE(leased->node->taken, DEVMEMPOOL_TAKEN_MEMORY);
	return true;
}

/**
 * dmp_sweep_step() - close a lease, and move some of its idle memory to the stream's cache
 * @sweep: how far that has got. Until it ends, nobody may open the lease
 *
 * Where the lock does not move, only a sweep of everything is worth a barrier on all CPUs.
 *
 * Return: true at the end; otherwise call dmp_sweep_stock(), and then this again.
 */
bool dmp_sweep_step(struct dmp_sweep *sweep)
{
	struct dmp_leased *at = &sweep->at;
	struct dmp_lease *lease = &at->stream->lease;
	unsigned int spans = 0;
	bool found;

	lockdep_assert_held(&at->stream->lock);
	if (!lease->head || lease->drained)
		return true;
	close_lease(at->stream, !sweep->least);
	sweep->exact &= lease->state == DMP_LEASE_AT_REST;
	if (sweep->least && !sweep->exact)
		return true;
	dmp_lease_sample(at->stream);
	at->last_page = at->next_page + DMP_VISIT_PAGES;
	found = sweep->resumes && !READ_ONCE(at->node->taken) && dmp_leased_read(at);
	sweep->resumes = false;
	while (!sweep->resumes && (found || dmp_leased_next(at))) {
		sweep->resumes = !take_node(sweep, &spans);
		found = false;
	}
	lease->occupied.now = min(lease->occupied.now, lease->ranges.count.bytes);
	if (sweep->resumes || !dmp_leased_is_last(at))
		return false;
	/* The call that is under way may have moved a hole to a node that we had passed. */
	if (!sweep->exact && !sweep->repeats) {
		at->next_page = 0;
		sweep->exact = true;
		sweep->repeats = true;
		return false;
	}
	if (!sweep->least && sweep->exact) {
		lease->drained = true;
		lease->torn = false;
	}
	return true;
}

/* A whole sweep, for the stream's own client. Errors are as from dmp_sweep_stock(). */
int dmp_lease_drain(struct dmp_stream *stream, u64 least)
{
	struct dmp_sweep sweep = DMP_SWEEP(stream, least);
	int err = 0;

	while (!err && !dmp_sweep_step(&sweep)) {
		if (stream->pool.idle.count.spans > DMP_L2_MAX_SPANS)
			dmp_l2_trim(stream);
		err = dmp_sweep_stock(&sweep, GFP_KERNEL_ACCOUNT);
		cond_resched();
	}
	dmp_sweep_fini(&sweep);
	return err;
}

static int take_hole(struct dmp_sweep *sweep, u32 link)
{
	struct dmp_leased *at = &sweep->at;
	unsigned int spans = 0;
	int err = 0;

	at->node = dmp_table_link(at->stream, link, &at->page);
	if (!at->node || READ_ONCE(at->node->taken) || !dmp_leased_read(at) ||
	    at->kind != DMP_LEASED_HOLE)
		return 0;
	while (!err && !take_node(sweep, &spans)) {
		err = dmp_sweep_stock(sweep, GFP_KERNEL_ACCOUNT);
		spans = 0;
		cond_resched();
	}
	return err;
}

/* Closes the lease for LEASE, whose caller has the lock, and takes what that gives back. */
int dmp_lease_park(struct dmp_stream *stream, const struct devmempool_lease *args)
{
	struct dmp_sweep sweep = DMP_SWEEP(stream, 0);
	struct dmp_lease *lease = &stream->lease;
	u64 shortest;
	int err = 0;

	lockdep_assert_held(&stream->lock);
	if (!lease->head)
		return 0;
	WRITE_ONCE(lease->head->attention, 1);
	lease->state = DMP_LEASE_AT_REST;
	if (lease->torn)
		err = dmp_lease_drain(stream, 0);
	/* The library cannot see which points fences have completed early. */
	else if (stream->timeline.done.count.spans && args->length)
		err = dmp_lease_drain(stream, U64_MAX);
	/* It knows where these are. */
	shortest = lease->shortest_taken;
	for (unsigned int i = 0; i < DEVMEMPOOL_LEASE_RETURNS; i++)
		err = err ?: take_hole(&sweep, args->returned[i]);
	for (unsigned int i = 0; i < lease->offers && !err; i++) {
		err = take_hole(&sweep, offsetof(struct devmempool_lease_head, offers[i]));
		if (!err)
			dmp_shared_write(&lease->head->offers[i].tag, 0);
	}
	lease->shortest_taken = shortest;
	lease->offers = err ? lease->offers : 0;
	dmp_sweep_fini(&sweep);
	return err;
}

/* Whether @handle names a live block of a lease. If so, its stream is locked and refreshed. */
bool dmp_lease_lock_block(struct dmp_client *client, u64 handle, struct dmp_leased *leased)
{
	u32 slot = DEVMEMPOOL_HANDLE_SLOT(handle);
	struct dmp_table_page *page = dmp_handles_table_page(&client->handles, slot);

	if (!page || READ_ONCE(page->adopted[slot % DMP_PAGE_NODES]))
		return false;
	dmp_stream_lock(page->stream);
	if (dmp_leased_find(client, slot, leased) && leased->kind == DMP_LEASED_LIVE &&
	    leased->handle == handle && dmp_leased_is_lent(leased))
		return true;
	dmp_stream_unlock(page->stream);
	return false;
}

/* Gives a live block all else that its note says, and returns its references. */
static u32 follow_note(struct dmp_block *block, struct devmempool_note *note)
{
	struct dmp_stream *stream = block->stream;
	struct dmp_block_ext *ext = block->ext;
	u64 session = READ_ONCE(note->session), len = block->span->len;
	/* Pairs with the library's release: a free that has counted has left its stamp. */
	u32 references = smp_load_acquire(&note->references), slots = READ_ONCE(note->slots), rest;

	WRITE_ONCE(note->taken_references, references);
	block->stamp = stamp_of(stream, dmp_shared_read(&note->stamp));
	block->whole_pages = READ_ONCE(note->exportable) &&
			     IS_ALIGNED(block->span->start | len, PAGE_SIZE);
	block->padding_clear = block->whole_pages;
	if (slots && div_u64_rem(len, slots, &rest) && !rest && block->requested >= slots) {
		block->kind = DEVMEMPOOL_KIND_WINDOWED;
		ext->slots = slots;
	}
	ext->granule = max_t(u64, block->whole_pages ? PAGE_SIZE : 0, stream->pool.settings.unit);
	ext->align = ext->granule;
	ext->max_extents = 1;
	dmp_tally_start(&stream->client->labels, &ext->tally, ext->label, GFP_ADOPT);
	if (session)
		dmp_session_prepare(&stream->client->sessions, &ext->member, session, GFP_ADOPT);
	dmp_block_count(stream, block, len);
	return clamp_t(u32, references, 1, DMP_MAX_REFERENCES);
}

static bool stock_for_block(struct dmp_sweep *sweep)
{
	while (!is_stocked(sweep, true))
		if (dmp_sweep_stock(sweep, GFP_ADOPT))
			return false;
	return true;
}

static void count_taken(struct dmp_leased_sum *sum, u64 bytes)
{
	sum->taken += bytes;
	sum->now = dmp_room(sum->now, bytes);
}

/* Makes an ordinary block of a live one. Returns NULL if the library has freed it first. */
struct dmp_block *dmp_lease_adopt(struct dmp_leased *leased)
{
	u32 *adopted = &leased->page->adopted[leased->node - leased->page->nodes], references = 1;
	struct dmp_stream *stream = leased->stream;
	struct dmp_sweep sweep = { .at = *leased };
	struct dmp_lease *lease = &stream->lease;
	struct dmp_block *block = NULL;

	lockdep_assert_held(&stream->lock);
	WRITE_ONCE(leased->node->taken, DEVMEMPOOL_TAKEN_SOON);
	if (lease->state == DMP_LEASE_OPEN && !lock_moves(stream))
		close_lease(stream, true);
	if (dmp_leased_read(&sweep.at) && sweep.at.kind == DMP_LEASED_LIVE &&
	    sweep.at.handle == leased->handle && dmp_leased_is_lent(&sweep.at) &&
	    !READ_ONCE(*adopted) && stock_for_block(&sweep)) {
		block = make_block(&sweep);
		count_taken(&lease->occupied, block->span->len);
		count_taken(&lease->requested, block->requested);
		lease->adopted++;
		lease->changes++;
		if (sweep.at.note)
			references = follow_note(block, sweep.at.note);
		dmp_block_begin(stream, block);
		block->references = references;
		WRITE_ONCE(*adopted, dmp_block_slot(block) + 1);
	}
	/* Pairs with the library's read: it sees the references that we found. */
	smp_store_release(&leased->node->taken, block ? DEVMEMPOOL_TAKEN_BLOCK : 0);
	dmp_sweep_fini(&sweep);
	return block;
}

/* Adopts the live blocks whose sessions are from @first to @last; one that has none has 0. */
void dmp_lease_adopt_sessions(struct dmp_stream *stream, u64 first, u64 last)
{
	dmp_for_each_leased(leased, stream) {
		/* Adopting cannot fail, so only the OOM killer ends this for a cgroup that is full. */
		if (fatal_signal_pending(current))
			break;
		if (leased.kind == DMP_LEASED_LIVE && dmp_leased_session(&leased) - first <= last - first)
			dmp_lease_adopt(&leased);
	}
}

/* Whether a block must outlast its lease, for the sake of work on another stream. */
static bool is_still_used(const struct dmp_leased *leased)
{
	struct dmp_stream *user;
	u64 id;

	user = leased->stream->timeline.detached ? NULL : user_of(leased, &id);
	return user && dmp_leased_is_lent(leased) &&
	       !dmp_timeline_reached(&user->timeline, id, dmp_timeline_peek_submitted(&user->timeline));
}

/* Adopts such blocks, and tells of the end of the other live ones. Returns how many those are. */
static u64 end_blocks(struct dmp_stream *stream)
{
	u64 blocks = 0;

	dmp_for_each_leased(leased, stream) {
		struct dmp_sweep sweep = { .at = leased };
		bool used = is_still_used(&leased);

		if (leased.kind == DMP_LEASED_PENDING && used && stock_for_block(&sweep))
			dmp_block_await(stream, make_block(&sweep), 0);
		dmp_sweep_fini(&sweep);
		if (leased.kind != DMP_LEASED_LIVE || (used && dmp_lease_adopt(&leased)))
			continue;
		dmp_block_tell_end(stream, &(struct dmp_block){ .handle = leased.handle,
								.requested = leased.requested });
		blocks++;
	}
	return blocks;
}

/* Ends the lease of a stream whose points are all complete. Returns the blocks that this frees. */
u64 dmp_lease_end(struct dmp_stream *stream)
{
	struct dmp_lease *lease = &stream->lease;
	struct devmempool_figures counts = {};
	struct dmp_span *range;
	u64 blocks;

	lockdep_assert_held(&stream->lock);
	if (!lease->head)
		return 0;
	WRITE_ONCE(lease->head->attention, 1);
	lease->state = DMP_LEASE_AT_REST;
	dmp_lease_sample(stream);
	blocks = end_blocks(stream);
	dmp_lease_add_history(stream, &counts);
	stream->pool.allocations += counts.allocations;
	stream->pool.frees += counts.frees + blocks;
	WRITE_ONCE(lease->head, NULL);
	while (lease->dealt) {
		struct dmp_table_page *page = xa_load(&lease->pages, lease->dealt - 1);

		WRITE_ONCE(page->nr_nodes, 0);
		WRITE_ONCE(lease->dealt, lease->dealt - 1);
	}
	lease->requested = (struct dmp_leased_sum){};
	lease->occupied = (struct dmp_leased_sum){};
	lease->adopted = 0;
	lease->offers = 0;
	while ((range = dmp_spanset_first(&lease->ranges))) {
		dmp_spanset_remove(&lease->ranges, range);
		make_idle(stream, range);
		cond_resched();
	}
	dmp_lease_tally(stream, true);
	return blocks;
}
