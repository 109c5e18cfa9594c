/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the streams of a client or a region ask for and occupy, together. The
 * streams add their changes only when they visit L1, so that their warm path
 * writes nothing that they share.
 */
#ifndef _DEVMEMPOOL_DEMAND_H
#define _DEVMEMPOOL_DEMAND_H

#include <linux/atomic.h>

/**
 * struct dmp_shared_gauge - a figure and its peak, with no lock
 * @now: the figure
 * @peak: the most that it has been
 */
struct dmp_shared_gauge {
	atomic64_t now;
	atomic64_t peak;
};

/**
 * struct dmp_demand - the sums
 * @requested: bytes that live blocks asked for
 * @occupied: bytes in blocks
 */
struct dmp_demand {
	struct dmp_shared_gauge requested;
	struct dmp_shared_gauge occupied;
};

static inline void dmp_shared_gauge_add(struct dmp_shared_gauge *gauge, s64 delta)
{
	s64 now = atomic64_add_return(delta, &gauge->now), peak = atomic64_read(&gauge->peak);

	while (now > peak && !atomic64_try_cmpxchg(&gauge->peak, &peak, now))
		;
}

static inline void dmp_demand_add(struct dmp_demand *demand, s64 requested, s64 occupied)
{
	dmp_shared_gauge_add(&demand->requested, requested);
	dmp_shared_gauge_add(&demand->occupied, occupied);
}

#endif /* _DEVMEMPOOL_DEMAND_H */
