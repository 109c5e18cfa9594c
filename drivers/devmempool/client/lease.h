/* SPDX-License-Identifier: GPL-2.0 */
/* A stream's lease. uapi/linux/devmempool_lease.h has the protocol. */
#ifndef _DEVMEMPOOL_LEASE_H
#define _DEVMEMPOOL_LEASE_H

#include "client/client.h"

/* The most pages of a table that are read each time another client's stream is locked. */
#define DMP_VISIT_PAGES		(SZ_128K / PAGE_SIZE)

enum dmp_leased_kind {
	DMP_LEASED_HOLE,
	DMP_LEASED_PENDING,
	DMP_LEASED_LIVE,
};

/**
 * struct dmp_leased - a copy of a node that the module has not taken, and a place in a walk
 * @stream: its stream
 * @page: its page
 * @node: the node
 * @next_page: which of the stream's pages comes next
 * @last_page: the walk pauses before this one, unless that is 0
 * @locked: the caller has the stream's lock
 * @kind: what it is
 * @range: its memory, which may not be the lease's
 * @handle: a block's handle
 * @requested: the size that it asked for
 * @stamp: the point that a pending one waits for, as userspace gives it
 * @note: its note, which may change while it is read; or NULL
 */
struct dmp_leased {
	struct dmp_stream *stream;
	struct dmp_table_page *page;
	struct devmempool_node *node;
	u32 next_page;
	u32 last_page;
	bool locked;
	enum dmp_leased_kind kind;
	struct dmp_range range;
	u64 handle;
	u64 requested;
	u64 stamp;
	struct devmempool_note *note;
};

/**
 * struct dmp_census - what a lease's table has
 * @blocks: live blocks
 * @requested: the bytes that they asked for
 * @live: the bytes that they have
 * @pending: the blocks that still wait for a point
 * @idle_spans: holes, and blocks that wait no more
 * @largest_idle: the longest of those
 */
struct dmp_census {
	u64 blocks;
	u64 requested;
	u64 live;
	struct dmp_count pending;
	u64 idle_spans;
	u64 largest_idle;
};

/* table.c reads, and needs no lock. */
struct devmempool_node *dmp_table_link(struct dmp_stream *stream, u32 link,
				       struct dmp_table_page **page);
bool dmp_leased_read(struct dmp_leased *leased);
bool dmp_leased_find(struct dmp_client *client, u32 slot, struct dmp_leased *leased);
bool dmp_leased_next(struct dmp_leased *leased);
bool dmp_leased_is_idle(const struct dmp_leased *leased);
void dmp_leased_label(const struct dmp_leased *leased, char *label);
void dmp_lease_census(struct dmp_stream *stream, bool locked, struct dmp_census *census,
		      struct devmempool_layer_entry *layers);
void dmp_lease_tally(struct dmp_stream *stream, bool wait);
void dmp_client_tally_leases(struct dmp_client *client, u32 pages);

/* Visits the blocks and holes of a stream's lease. It may sleep between pages. */
#define dmp_for_each_leased(leased, of) \
	for (struct dmp_leased leased = { of }; dmp_leased_next(&leased);)

static inline bool dmp_leased_is_last(const struct dmp_leased *leased)
{
	/* Pairs with the dealing of a page. */
	return leased->next_page >= smp_load_acquire(&leased->stream->lease.dealt);
}

static inline u64 dmp_leased_session(const struct dmp_leased *leased)
{
	return leased->note && leased->kind == DMP_LEASED_LIVE ? READ_ONCE(leased->note->session) : 0;
}

static inline bool dmp_lease_has_notes(const struct dmp_lease *lease)
{
	const struct devmempool_lease_head *head = READ_ONCE(lease->head);

	return head && READ_ONCE(head->has_notes);
}

/* Whether all the memory that a node claims is lent. Needs the stream's lock. */
static inline bool dmp_leased_is_lent(const struct dmp_leased *leased)
{
	return dmp_spanset_covering(&leased->stream->lease.ranges, leased->range.start,
				    leased->range.end);
}

/**
 * struct dmp_sweep - the state of taking idle memory from a lease, in steps that allocate nothing
 * @at: the node that is next
 * @least: shorter holes stay. Only with 0 are blocks that still wait taken, as pending ones
 * @resumes: @at has not been seen to
 * @exact: the table has been at rest throughout
 * @repeats: this is its second pass
 * @lacks_block: the last step had no unused block
 * @lacks_ext: or no extension
 * @spares: nodes for the next step
 * @ext: an extension for it, with room for one use; or NULL
 */
struct dmp_sweep {
	struct dmp_leased at;
	u64 least;
	bool resumes;
	bool exact;
	bool repeats;
	bool lacks_block;
	bool lacks_ext;
	struct dmp_spares spares;
	struct dmp_block_ext *ext;
};

#define DMP_SWEEP(of, shortest)	{ .at = { .stream = of, .locked = true }, .least = shortest, .exact = true }

/* lease.c; these need no lock, */
void dmp_lease_init(struct dmp_lease *lease);
void dmp_lease_fini(struct dmp_lease *lease);
u64 dmp_lease_occupied(const struct dmp_stream *stream);
void dmp_lease_add_history(const struct dmp_stream *stream, struct devmempool_figures *sum);
int dmp_sweep_stock(struct dmp_sweep *sweep, gfp_t gfp);
void dmp_sweep_fini(struct dmp_sweep *sweep);
bool dmp_lease_lock_block(struct dmp_client *client, u64 handle, struct dmp_leased *leased);
void dmp_lease_throttle(struct dmp_stream *stream);

/* and these the stream's. Of them, a visitor may call only the first two. */
void dmp_lease_sample(struct dmp_stream *stream);
bool dmp_sweep_step(struct dmp_sweep *sweep);
int dmp_lease_drain(struct dmp_stream *stream, u64 least);
struct dmp_block *dmp_lease_adopt(struct dmp_leased *leased);
void dmp_lease_adopt_sessions(struct dmp_stream *stream, u64 first, u64 last);
int dmp_lease_park(struct dmp_stream *stream, const struct devmempool_lease *args);
int dmp_lease_start(struct dmp_stream *stream, u32 table_bytes);
void dmp_lease_open(struct dmp_stream *stream, struct devmempool_lease *args);
u64 dmp_lease_end(struct dmp_stream *stream);

#endif /* _DEVMEMPOOL_LEASE_H */
