/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Finding idle memory through the region's index. All of it is called with no lock held.
 *
 * A scope is the limit whose memory is meant: that of one stream, of its client or of
 * its kin. DEVMEMPOOL_BOUND_NONE and DEVMEMPOOL_BOUND_GUARANTEES mean everyone's.
 */
#ifndef _DEVMEMPOOL_INDEX_H
#define _DEVMEMPOOL_INDEX_H

#include "core/core.h"

/* index.c */
bool dmp_stream_needs_drain(const struct dmp_stream *stream);
void dmp_stream_delist(struct dmp_stream *stream);
int dmp_drain(struct dmp_stream *self, enum devmempool_bound scope);
int dmp_drain_all(struct dmp_region *region);
int dmp_sync_stale(struct dmp_region *region, const struct dmp_client *self);
void dmp_poll(struct dmp_region *region);
void dmp_arm(struct dmp_stream *self, enum devmempool_bound scope);
void dmp_disarm(struct dmp_region *region);
struct dmp_stream *dmp_next_unsettled(struct dmp_region *region, const struct dmp_stream *prev);

/**
 * enum dmp_sources - what counts as a hole, beside the idle spans of the index and of L1
 * @DMP_REUSABLE: what the asker's stream has pending, and could reuse for the device
 * @DMP_CACHED: what streams have cached, if they have not been drained
 * @DMP_MOVING: what streams that make progress have pending
 * @DMP_PENDING: all that is pending, or in quarantine for a grace period
 */
enum dmp_sources {
	DMP_REUSABLE = BIT(0),
	DMP_CACHED = BIT(1),
	DMP_MOVING = BIT(2),
	DMP_PENDING = BIT(3),
};

/**
 * struct dmp_hole_query - what to look for, and where
 * @stream: who asks, or NULL for a report
 * @viewer: the client that asks, or NULL
 * @pages: the region's index, its clean pages, or NULL for the asker's own memory alone
 * @scope: whose streams to look into
 * @sources: enum dmp_sources
 * @fit: the span that is wanted, and the ranges to leave out; of length 0 for just the largest
 * @granule: extents that are multiples of this would serve too; or 0
 * @max_extents: the most extents that would
 * @stitched: the device will not see their addresses, so they may lie on any pages
 */
struct dmp_hole_query {
	struct dmp_stream *stream;
	const struct dmp_client *viewer;
	const struct dmp_spanset *pages;
	enum devmempool_bound scope;
	unsigned int sources;
	struct dmp_fit fit;
	u64 granule;
	u32 max_extents;
	bool stitched;
};

/**
 * struct dmp_found - the bytes that were found in streams, by the limits that they count against
 * @stream: in the asker's stream
 * @client: in its client
 * @kin: in its kin
 */
struct dmp_found {
	u64 stream;
	u64 client;
	u64 kin;
};

/**
 * struct dmp_holes - the few holes that answer a query, each at its full length
 * @region: the region
 * @query: the query
 * @l1: the asker's L1, if its spans count; or NULL
 * @err: 0, -ENOMEM or -EINTR
 * @incomplete: some stream had too many spans to copy
 * @bytes: the bytes of all holes, listed or not
 * @found: the part of that which lies in streams
 * @own: spans of the asker's client, on their way to @spans
 * @foreign: those of others, of which only whole pages count
 * @spans: the holes
 * @layers: the layers of @spans
 */
struct dmp_holes {
	struct dmp_region *region;
	struct dmp_hole_query query;
	struct dmp_l1 *l1;
	int err;
	bool incomplete;
	u64 bytes;
	struct dmp_found found;
	struct dmp_spanset own;
	struct dmp_spanset foreign;
	struct dmp_spanset spans;
	struct dmp_layers layers;
};

/* holes.c */
void dmp_holes_init(struct dmp_holes *holes, struct dmp_region *region);
void dmp_holes_fini(struct dmp_holes *holes);
int dmp_holes_find(struct dmp_holes *holes, const struct dmp_hole_query *query);
const struct dmp_span *dmp_holes_at(struct dmp_holes *holes, u64 address);
int dmp_holes_plan(struct dmp_holes *holes, struct dmp_spanset *plan);

#endif /* _DEVMEMPOOL_INDEX_H */
