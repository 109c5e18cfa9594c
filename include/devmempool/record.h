/* SPDX-License-Identifier: GPL-2.0 */
/* Recorders gather the allocations and frees of a region's clients, for a trace. */
#ifndef _DEVMEMPOOL_RECORD_H
#define _DEVMEMPOOL_RECORD_H

#include <linux/list.h>
#include <linux/spinlock.h>

#include <devmempool/identity.h>

struct dmp_recorder;

/**
 * struct dmp_recorders - a region's recorders
 * @lock: guards the list, and what each has gathered; innermost
 * @list: the recorders
 */
struct dmp_recorders {
	spinlock_t lock;
	struct list_head list;
};

static inline bool dmp_recorders_any(const struct dmp_recorders *recorders)
{
	return !list_empty(&recorders->list);
}

void dmp_recorders_init(struct dmp_recorders *recorders);
void dmp_recorders_tell(struct dmp_recorders *recorders, const struct dmp_identity *who,
			const struct devmempool_event *event);
struct dmp_recorder *dmp_recorder_start(struct dmp_recorders *recorders,
					const struct dmp_viewer *viewer, u32 pid, u32 capacity);
void dmp_recorder_stop(struct dmp_recorder *recorder);
u32 dmp_recorder_take(struct dmp_recorder *recorder, struct devmempool_event *events, u32 room);

#endif /* _DEVMEMPOOL_RECORD_H */
