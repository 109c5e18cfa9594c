// SPDX-License-Identifier: GPL-2.0
/*
 * A lease's whole life: its table, its memory, and taking both back.
 *
 * Userspace changes an entry's state only by compare-and-swap, and we take it by
 * exchange, so each change comes wholly before we take the entry or fails. Memory
 * that is in no entry's block is idle, but we use it only once every entry has been
 * taken. So a thread that stops at any instruction hides nothing, and we never wait
 * for it. tools/selftests/model/lease.pml checks this.
 *
 * Each entry has a block and two nodes ready, so taking it allocates nothing. A block
 * is cut out of the lent ranges, so nonsense yields neither foreign memory nor an overlap.
 */
#include <linux/gfp.h>

#include "client/l2.h"

#define PAGE_ENTRIES	(PAGE_SIZE / sizeof(struct devmempool_lease_entry))
#define STATE_MASK	(BIT(DEVMEMPOOL_LEASE_STATE_BITS) - 1)

void dmp_lease_init(struct dmp_lease *lease)
{
	INIT_LIST_HEAD(&lease->lent);
	dmp_spanset_init(&lease->ranges, NULL);
	xa_init_flags(&lease->table, XA_FLAGS_ACCOUNT);
}

void dmp_lease_fini(struct dmp_lease *lease)
{
	unsigned long index;
	void *page;

	WARN_ON_ONCE(lease->active);
	dmp_spanset_clear(&lease->ranges);
	xa_for_each(&lease->table, index, page)
		free_page((unsigned long)page);
	xa_destroy(&lease->table);
}

/* Starts a lease with no entry and no memory. */
void dmp_lease_start(struct dmp_stream *stream)
{
	struct devmempool_stream_page *page = stream->timeline.page;
	struct dmp_lease *lease = &stream->lease;

	lockdep_assert_held(&stream->lock);
	dmp_shared_write(&page->leased_requested, 0);
	dmp_shared_write(&page->leased_peak_requested, 0);
	dmp_shared_write(&page->leased_occupied, 0);
	dmp_shared_write(&page->leased_peak_occupied, 0);
	lease->requested.taken = 0;
	lease->occupied.taken = 0;
	lease->serials = 0;
	lease->active = true;
}

/* The page that the next entry lies in, or an ERR_PTR(). */
static struct devmempool_lease_entry *next_page(struct dmp_stream *stream)
{
	unsigned long index = stream->lease.entries / PAGE_ENTRIES;
	void *page = xa_load(&stream->lease.table, index);
	atomic_t *used = &stream->client->table_bytes;

	if (page)
		return page;
	if (index * PAGE_SIZE == DMP_TABLE_BYTES || atomic_read(used) >= DMP_MAX_LEASE_TABLES)
		return ERR_PTR(-EMFILE);
	page = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (!page || xa_insert(&stream->lease.table, index, page, GFP_KERNEL_ACCOUNT)) {
		free_page((unsigned long)page);
		return ERR_PTR(-ENOMEM);
	}
	atomic_add(PAGE_SIZE, used);
	return page;
}

static int add_entry(struct dmp_stream *stream)
{
	struct devmempool_lease_entry *page = next_page(stream);
	struct dmp_lease *lease = &stream->lease;
	struct dmp_block *block;

	if (IS_ERR(page))
		return PTR_ERR(page);
	if (dmp_spares_reserve(lease->ranges.spares, DMP_CUT_NODES * (lease->nr_lent + 1)))
		return -ENOMEM;
	block = dmp_block_new(stream);
	if (IS_ERR(block))
		return PTR_ERR(block);
	block->state = DMP_BLOCK_LENT;
	block->entry = &page[lease->entries++ % PAGE_ENTRIES];
	list_add_tail(&block->node, &lease->lent);
	lease->nr_lent++;
	WRITE_ONCE(block->entry->slot, DEVMEMPOOL_HANDLE_SLOT(block->handle));
	WRITE_ONCE(block->entry->state, DEVMEMPOOL_LEASE_VACANT);
	return 0;
}

/* Adds @count entries, or as many as the limits allow. Returns 0 or -ENOMEM. */
int dmp_lease_add_entries(struct dmp_stream *stream, u32 count)
{
	int err = 0;

	lockdep_assert_held(&stream->lock);
	while (count-- && !err) {
		err = add_entry(stream);
		cond_resched();
	}
	return err == -EMFILE ? 0 : err;
}

/* Lends part of one of the stream's idle spans. Returns 0 or -ENOMEM. */
int dmp_lease_lend(struct dmp_stream *stream, struct dmp_span *idle, u64 start, u64 len)
{
	struct dmp_span *span = dmp_spanset_cut(&stream->pool.idle, idle, start, len);

	lockdep_assert_held(&stream->lock);
	if (!span)
		return -ENOMEM;
	dmp_spanset_add(&stream->lease.ranges, span);
	return 0;
}

/* The lent range that has all of these bytes, which userspace names; or NULL. */
static struct dmp_span *range_of(const struct dmp_lease *lease, u64 start, u64 len)
{
	struct dmp_span *range = dmp_spanset_at(&lease->ranges, start);

	return range && len && len <= dmp_span_end(range) - start ? range : NULL;
}

static void make_idle(struct dmp_stream *stream, struct dmp_span *span)
{
	stream->gained = true;
	dmp_spanset_add(&stream->pool.idle, span);
}

/* Takes back what userspace says that it does not use. Returns 0, -ENOENT or -ENOMEM. */
int dmp_lease_take_back(struct dmp_stream *stream, u64 start, u64 len)
{
	struct dmp_lease *lease = &stream->lease;
	struct dmp_span *range = range_of(lease, start, len);

	lockdep_assert_held(&stream->lock);
	if (!range || !IS_ALIGNED(start | len, stream->pool.settings.unit))
		return -ENOENT;
	if (dmp_spares_reserve(lease->ranges.spares, DMP_CUT_NODES * (lease->nr_lent + 1)))
		return -ENOMEM;
	make_idle(stream, dmp_spanset_cut(&lease->ranges, range, start, len));
	return 0;
}

static u64 within_bounds(const struct dmp_lease *lease, const struct dmp_leased_sum *sum, u64 value)
{
	return dmp_peek(min(dmp_room(value, sum->taken), lease->ranges.count.bytes));
}

static void sample(struct dmp_lease *lease, struct dmp_leased_sum *sum, struct dmp_watermark *mark,
		   const __u64 *shared, __u64 *shared_peak)
{
	u64 now = dmp_shared_read(shared), peak = dmp_shared_read(shared_peak);

	dmp_shared_write(shared_peak, now);
	mark->peak = max(mark->peak, mark->now + within_bounds(lease, sum, peak));
	sum->now = within_bounds(lease, sum, now);
}

/* Counts the leased blocks in the stream's peaks. Call before its other blocks change. */
void dmp_lease_sample(struct dmp_stream *stream)
{
	struct devmempool_stream_page *page = stream->timeline.page;
	struct dmp_lease *lease = &stream->lease;

	if (lease->ending)
		return;
	sample(lease, &lease->requested, &stream->pool.requested, &page->leased_requested,
	       &page->leased_peak_requested);
	sample(lease, &lease->occupied, &stream->pool.occupied, &page->leased_occupied,
	       &page->leased_peak_occupied);
}

/* Copies an entry that was in @state. Returns whether it has a block that could be real. */
static bool copy_entry(const struct dmp_stream *stream, const struct devmempool_lease_entry *entry,
		       u32 state, struct dmp_leased *leased)
{
	u64 unit = READ_ONCE(stream->pool.settings.unit);

	leased->live = (state & STATE_MASK) == DEVMEMPOOL_LEASE_LIVE;
	if (!leased->live && (state & STATE_MASK) != DEVMEMPOOL_LEASE_PENDING)
		return false;
	leased->handle = READ_ONCE(entry->handle);
	leased->requested = READ_ONCE(entry->length);
	leased->stamp = READ_ONCE(entry->stamp);
	leased->span.start = READ_ONCE(entry->address);
	return leased->handle >> DEVMEMPOOL_HANDLE_SLOT_BITS && leased->requested &&
	       dmp_round_up(leased->requested, unit, &leased->span.len) &&
	       IS_ALIGNED(leased->span.start, unit);
}

/* Copies an entry that we leave to userspace. One that is pending, and complete, has no block. */
static bool peek_entry(const struct dmp_stream *stream, const struct devmempool_lease_entry *entry,
		       struct dmp_leased *leased)
{
	/* Pairs with userspace's compare-and-swap. */
	return copy_entry(stream, entry, smp_load_acquire(&entry->state), leased) &&
	       (leased->live ||
		!dmp_timeline_reached(&stream->timeline, dmp_stream_id(stream), leased->stamp));
}

/* Whether @block is lent, and its entry has a live block in the lease that @handle names. */
bool dmp_lease_find(const struct dmp_block *block, u64 handle, struct dmp_leased *leased)
{
	const struct dmp_stream *stream = block->stream;

	lockdep_assert_held(&stream->lock);
	return block->state == DMP_BLOCK_LENT && peek_entry(stream, block->entry, leased) &&
	       leased->live && leased->handle == handle &&
	       range_of(&stream->lease, leased->span.start, leased->span.len);
}

static void count_taken(struct dmp_leased_sum *sum, u64 bytes)
{
	sum->taken += bytes;
	sum->now = dmp_room(sum->now, bytes);
}

/* Makes @block what @leased describes, if that is real. Returns whether it did. */
static bool adopt(struct dmp_stream *stream, struct dmp_block *block,
		  const struct dmp_leased *leased)
{
	struct dmp_lease *lease = &stream->lease;
	struct dmp_span *range = range_of(lease, leased->span.start, leased->span.len);

	if (!range || DEVMEMPOOL_HANDLE_SLOT(leased->handle ^ block->handle))
		return false;
	block->span = dmp_spanset_cut(&lease->ranges, range, leased->span.start, leased->span.len);
	block->handle = leased->handle;
	block->requested = leased->requested;
	block->whole_pages = false;
	block->state = DMP_BLOCK_BUILDING;
	dmp_pool_occupy(&stream->pool, leased->span.len);
	count_taken(&lease->occupied, leased->span.len);
	if (leased->live) {
		count_taken(&lease->requested, leased->requested);
		dmp_block_begin(stream, block);
		return true;
	}
	/* The stamp may have been submitted since the stream was last refreshed. */
	if (dmp_timeline_refresh(&stream->timeline))
		dmp_stream_progress(stream);
	block->stamp = min(leased->stamp, dmp_timeline_submitted(&stream->timeline));
	dmp_block_discard(stream, block);
	return true;
}

static void take_entry(struct dmp_stream *stream, struct dmp_block *block)
{
	u32 state = xchg(&block->entry->state, DEVMEMPOOL_LEASE_TAKEN);
	u32 freed = state >> DEVMEMPOOL_LEASE_STATE_BITS;
	struct dmp_lease *lease = &stream->lease;
	struct dmp_leased leased;

	list_del(&block->node);
	lease->nr_lent--;
	if (copy_entry(stream, block->entry, state, &leased) && adopt(stream, block, &leased))
		freed -= leased.live && freed;
	else
		dmp_block_delete(stream, block);
	stream->pool.allocations += freed;
	stream->pool.frees += freed;
	dmp_spares_trim(lease->ranges.spares, DMP_CUT_NODES * lease->nr_lent);
}

/* The slow part of dmp_block_resolve(). */
bool dmp_lease_take_block(struct dmp_stream *stream, struct dmp_block *block, u64 handle)
{
	struct dmp_leased leased;

	if (!block || READ_ONCE(block->stream) != stream || !dmp_lease_find(block, handle, &leased))
		return false;
	take_entry(stream, block);
	return dmp_block_is_live_on(block, stream, handle);
}

/* The slow part of dmp_lease_recall(). Needs no memory. */
void dmp_lease_end(struct dmp_stream *stream)
{
	struct dmp_lease *lease = &stream->lease;
	struct dmp_span *range;
	u32 steps = 0;

	lockdep_assert_held(&stream->lock);
	dmp_lease_sample(stream);
	lease->ending = true;
	lease->requested.now = 0;
	lease->occupied.now = 0;
	while (lease->nr_lent) {
		if (!dmp_stream_may_go_on(stream, 1, &steps))
			return;
		take_entry(stream, list_first_entry(&lease->lent, struct dmp_block, node));
	}
	while ((range = dmp_spanset_first(&lease->ranges))) {
		if (!dmp_stream_may_go_on(stream, 1, &steps))
			return;
		dmp_spanset_remove(&lease->ranges, range);
		make_idle(stream, range);
		if (stream->pool.idle.count.spans > DMP_L2_MAX_SPANS)
			dmp_l2_trim(stream);
	}
	lease->entries = 0;
	lease->ending = false;
	lease->active = false;
}

/* Copies the entry of @lent, a valid copy of a lent block, if it has a block in the fixed pool. */
bool dmp_lease_peek(const struct dmp_stream *stream, const struct dmp_block *lent,
		    struct dmp_leased *leased)
{
	u64 start = dmp_peek(stream->fixed_range.start);
	u64 len = dmp_peek(dmp_range_len(stream->fixed_range));

	return peek_entry(stream, lent->entry, leased) && leased->span.len <= len &&
	       leased->span.start - start <= len - leased->span.len;
}

/* Adds the lease's blocks to a fixed stream's figures, which have all its memory as idle. */
void dmp_lease_add_figures(const struct dmp_stream *stream, struct devmempool_figures *stats)
{
	const struct devmempool_stream_page *shared = stream->timeline.page;
	const struct dmp_lease *lease = &stream->lease;
	u64 idle = dmp_peek(lease->ranges.count.bytes);
	u32 entries = dmp_peek(lease->entries), i;
	const struct devmempool_lease_entry *page;

	if (!entries)
		return;
	stats->peak_requested = max(stats->peak_requested, stats->requested +
				    within_bounds(lease, &lease->requested,
						  dmp_shared_read(&shared->leased_peak_requested)));
	stats->peak_occupied = max(stats->peak_occupied, stats->occupied_bytes +
				   within_bounds(lease, &lease->occupied,
						 dmp_shared_read(&shared->leased_peak_occupied)));
	for (i = 0; i < entries; i++) {
		struct dmp_leased leased;
		u32 blocks;

		page = xa_load((struct xarray *)&lease->table, i / PAGE_ENTRIES);
		if (!page)
			break;
		blocks = READ_ONCE(page[i % PAGE_ENTRIES].state) >> DEVMEMPOOL_LEASE_STATE_BITS;
		stats->allocations += blocks;
		stats->frees += blocks;
		if (!peek_entry(stream, &page[i % PAGE_ENTRIES], &leased) || leased.span.len > idle)
			continue;
		idle -= leased.span.len;
		stats->bytes[DEVMEMPOOL_STATE_FIXED] -= leased.span.len;
		stats->bytes[leased.live ? DEVMEMPOOL_STATE_LIVE : DEVMEMPOOL_STATE_PENDING] +=
			leased.span.len;
		stats->occupied_bytes += leased.span.len;
		stats->occupied_spans++;
		stats->requested += leased.live ? leased.requested : 0;
		stats->blocks += leased.live;
		stats->frees -= leased.live && blocks;
	}
	stats->idle_bytes += idle;
	stats->idle_spans += !!idle;
}

/* The bytes that userspace says are in its blocks. Needs no lock. */
u64 dmp_lease_occupied(const struct dmp_stream *stream)
{
	return within_bounds(&stream->lease, &stream->lease.occupied,
			     dmp_shared_read(&stream->timeline.page->leased_occupied));
}
