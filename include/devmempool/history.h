/* SPDX-License-Identifier: GPL-2.0 */
/* The figures that outlive the stream or client that they were counted in. */
#ifndef _DEVMEMPOOL_HISTORY_H
#define _DEVMEMPOOL_HISTORY_H

#include <linux/devmempool.h>
#include <linux/minmax.h>

static inline void dmp_history_add(struct devmempool_figures *sum,
				   const struct devmempool_figures *part)
{
	sum->allocations += part->allocations;
	sum->frees += part->frees;
	sum->failures += part->failures;
	sum->l2_misses += part->l2_misses;
	sum->faults += part->faults;
	sum->zeroed += part->zeroed;
	sum->leaked += part->leaked;
	sum->peak_requested = max(sum->peak_requested, part->peak_requested);
	sum->peak_occupied = max(sum->peak_occupied, part->peak_occupied);
}

#endif /* _DEVMEMPOOL_HISTORY_H */
