/* SPDX-License-Identifier: GPL-2.0 */
/* A region's latest failures, each with the state of the region just then. */
#ifndef _DEVMEMPOOL_FAILURE_H
#define _DEVMEMPOOL_FAILURE_H

#include <devmempool/shortage.h>

/**
 * struct dmp_failure - one of them
 * @entry: all but the owners, which depend on who asks
 * @who: who asked for memory
 * @holders: the owners of the entry's holders
 * @laggards: of its laggards
 * @splitters: of its splitters
 */
struct dmp_failure {
	struct devmempool_failure_entry entry;
	struct dmp_identity who;
	struct dmp_identity holders[DEVMEMPOOL_FAILURE_CULPRITS];
	struct dmp_identity laggards[DEVMEMPOOL_FAILURE_CULPRITS];
	struct dmp_identity splitters[2];
};

void dmp_failure_capture(const struct dmp_survey *later, const struct dmp_need *need,
			 const struct dmp_shortage *shortage, u32 flags, const char *label);
bool dmp_failure_show(struct dmp_region *region, const struct dmp_viewer *viewer, u64 *serial,
		      struct devmempool_failure_entry *entry);

/* splitter.c */
void dmp_failure_find_splitters(struct dmp_failure *failure, const struct dmp_survey *later);

#endif /* _DEVMEMPOOL_FAILURE_H */
