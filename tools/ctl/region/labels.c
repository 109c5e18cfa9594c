// SPDX-License-Identifier: MIT
/* Live blocks added up by label, which is how a leak shows. */
#include <stdlib.h>
#include <string.h>

#include "cli/report.h"
#include "region/figures.h"
#include "region/labels.h"

void labels_add(struct labels *labels, const struct devmempool_owner *owner,
		const struct devmempool_label_entry *entries, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (entries[i].bytes)
			*APPEND(labels->items, labels->count) =
				(struct owned_label){ *owner, entries[i] };
}

static int largest_first(const void *left, const void *right)
{
	const struct owned_label *a = left, *b = right;

	return compare_u64(b->sum.bytes, a->sum.bytes) ?:
	       compare_u64(a->owner.client, b->owner.client) ?: strcmp(a->sum.label, b->sum.label);
}

void report_labels(struct labels *labels, size_t most)
{
	size_t shown = report_as_json ? labels->count : min_u64(labels->count, most);

	if (labels->count)
		qsort(labels->items, labels->count, sizeof(*labels->items), largest_first);
	report_table("labels", shown < labels->count ? "Largest labels" : "Labels");
	for (size_t i = 0; i < shown; i++) {
		const struct owned_label *label = &labels->items[i];

		report_row();
		report_owner(&label->owner);
		report_count("blocks", "BLOCKS", label->sum.blocks);
		report_bytes("size", "SIZE", label->sum.bytes);
		report_text("label", "LABEL", label->sum.label);
		report_close();
	}
	report_close();
	free(labels->items);
}
