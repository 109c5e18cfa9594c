/* SPDX-License-Identifier: MIT */
#ifndef CTL_FIGURES_H
#define CTL_FIGURES_H

#include <linux/devmempool.h>

#include "cli/util.h"

/* One field of struct devmempool_figures. The table serves JSON and Prometheus. */
struct figure {
	const char *key;	/* NULL ends the table */
	size_t offset;
	const char *metric;	/* a counter's ends in "_total" */
	const char *help;
};

extern const struct figure figure_table[];

static inline u64 figure_value(const struct figure *figure,
			       const struct devmempool_figures *figures)
{
	return *(const __u64 *)((const char *)figures + figure->offset);
}

/* In JSON, a member "figures" with every one. Text picks its own. */
void report_figures(const struct devmempool_figures *figures);
/* Bytes by state: the member "bytes" in JSON, and a table for people if it has a title. */
void report_states(const __u64 bytes[DEVMEMPOOL_STATES], const char *title);

/* The members, or columns, that say who a client is. Only JSON has its cgroup. */
void report_owner(const struct devmempool_owner *owner);
/* The same, for use in a sentence. The caller frees it. */
char *describe_owner(const struct devmempool_owner *owner);
/* That column, which goes last since it is wide. */
void report_owner_cgroup(const struct devmempool_owner *owner);
/* "64 MiB", or for a region that grows "16 MiB (of at most 64 MiB)". The caller frees it. */
char *describe_size(const struct devmempool_info *region);
/* The members, or columns, of a run of addresses and its block. */
void report_range(const struct devmempool_range_entry *range);

#endif
