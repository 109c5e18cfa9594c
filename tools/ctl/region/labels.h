/* SPDX-License-Identifier: MIT */
#ifndef CTL_LABELS_H
#define CTL_LABELS_H

#include <linux/devmempool.h>

#include "cli/util.h"

/* The labels of several clients. Starts out zeroed. */
struct labels {
	struct owned_label {
		struct devmempool_owner owner;
		struct devmempool_label_entry sum;
	} *items;
	size_t count;
};

/* Skips unused entries. */
void labels_add(struct labels *labels, const struct devmempool_owner *owner,
		const struct devmempool_label_entry *entries, size_t count);
/* The table "labels", largest first; people get at most @most rows. Releases @labels. */
void report_labels(struct labels *labels, size_t most);

#endif
