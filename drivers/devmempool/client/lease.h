/* SPDX-License-Identifier: GPL-2.0 */
/* A stream's lease. Unless it says otherwise, each function needs the stream's lock. */
#ifndef _DEVMEMPOOL_LEASE_H
#define _DEVMEMPOOL_LEASE_H

#include "client/client.h"

/**
 * struct dmp_leased - a copy of an entry that has a block
 * @handle: its handle
 * @span: its memory, which may not be the lease's
 * @requested: the size that was asked for
 * @stamp: the point that it waits for, if it is not live
 * @live: it has not been freed
 */
struct dmp_leased {
	u64 handle;
	struct dmp_span span;
	u64 requested;
	u64 stamp;
	bool live;
};

void dmp_lease_init(struct dmp_lease *lease);
void dmp_lease_fini(struct dmp_lease *lease);
void dmp_lease_start(struct dmp_stream *stream);
int dmp_lease_add_entries(struct dmp_stream *stream, u32 count);
int dmp_lease_lend(struct dmp_stream *stream, struct dmp_span *idle, u64 start, u64 len);
int dmp_lease_take_back(struct dmp_stream *stream, u64 start, u64 len);
void dmp_lease_sample(struct dmp_stream *stream);
bool dmp_lease_find(const struct dmp_block *block, u64 handle, struct dmp_leased *leased);
bool dmp_lease_take_block(struct dmp_stream *stream, struct dmp_block *block, u64 handle);
void dmp_lease_end(struct dmp_stream *stream);

/* For reports on another client's fixed stream, which must not be locked. */
bool dmp_lease_peek(const struct dmp_stream *stream, const struct dmp_block *lent,
		    struct dmp_leased *leased);
void dmp_lease_add_figures(const struct dmp_stream *stream, struct devmempool_figures *stats);
u64 dmp_lease_occupied(const struct dmp_stream *stream);

/* Ends the lease, if there is one. A visitor may have to leave some of that overdue. */
static inline void dmp_lease_recall(struct dmp_stream *stream)
{
	if (unlikely(stream->lease.active))
		dmp_lease_end(stream);
}

/* Whether @handle names @block, which may be NULL, live on @stream. A leased one is taken. */
static inline bool dmp_block_resolve(struct dmp_block *block, struct dmp_stream *stream, u64 handle)
{
	return likely(dmp_block_is_live_on(block, stream, handle)) ||
	       dmp_lease_take_block(stream, block, handle);
}

#endif /* _DEVMEMPOOL_LEASE_H */
