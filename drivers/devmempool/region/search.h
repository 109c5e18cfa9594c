/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Copying the few holes that matter to a request, so that it can plan with no lock held.
 *
 * The index has only whole pages. For one client, a hole goes on into the idle parts of its own
 * pages, and for a look ahead, into memory that is pending.
 */
#ifndef _DEVMEMPOOL_SEARCH_H
#define _DEVMEMPOOL_SEARCH_H

#include "region/l1.h"

/**
 * struct dmp_holes - a copy of some holes, each at its full length
 * @region: the region
 * @l1: the L1 whose idle bytes count, or NULL
 * @index: the region's index if its pages count, or NULL
 * @err: 0, -ENOMEM, or -EINTR after a fatal signal. Once it is set, nothing more is copied
 * @spans: the holes
 * @layers: the layers of @spans
 */
struct dmp_holes {
	struct dmp_region *region;
	struct dmp_l1 *l1;
	const struct dmp_spanset *index;
	int err;
	struct dmp_spanset spans;
	struct dmp_layers layers;
};

/* All of these are called with no lock held. */
void dmp_holes_start(struct dmp_holes *holes, struct dmp_l1 *l1, bool index);
u64 dmp_holes_idle_bytes(struct dmp_holes *holes);
void dmp_holes_add(struct dmp_holes *holes, struct dmp_range range);
const struct dmp_span *dmp_holes_at(struct dmp_holes *holes, u64 address);
void dmp_holes_add_best(struct dmp_holes *holes, const struct dmp_fit *fit);
void dmp_holes_add_longest(struct dmp_holes *holes, bool own, const struct dmp_fit *fit, u64 count,
			   u64 enough);
void dmp_holes_add_edges(struct dmp_holes *holes, u64 len);

#endif /* _DEVMEMPOOL_SEARCH_H */
