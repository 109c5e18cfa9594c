/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A backlog is the tree of a stream's blocks that wait for its own points. It is
 * ordered by address, since a span has no room to name its block, and each
 * record knows the earliest stamp beneath it.
 */
#ifndef _DEVMEMPOOL_BACKLOG_H
#define _DEVMEMPOOL_BACKLOG_H

#include <devmempool/block.h>

void dmp_backlog_add(struct rb_root *backlog, struct dmp_block *block, u64 stamp);
void dmp_backlog_remove(struct rb_root *backlog, struct dmp_block *block);
struct dmp_block *dmp_backlog_due(const struct rb_root *backlog, u64 completed);
struct dmp_block *dmp_backlog_owner(const struct rb_root *backlog, const struct dmp_span *span);

#endif /* _DEVMEMPOOL_BACKLOG_H */
