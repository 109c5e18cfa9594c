// SPDX-License-Identifier: GPL-2.0
/* Adding a client's live blocks up by label, as they come and go, so that no report has to. */
#include <linux/slab.h>

#include "client/block.h"

/**
 * struct dmp_label - a label that is in use
 * @by_text: its place among the client's labels
 * @by_bytes: and among them by size
 * @users: the tallies that count towards it
 * @sum: its text, and those tallies added up
 */
struct dmp_label {
	struct rb_node by_text;
	struct rb_node by_bytes;
	unsigned int users;
	struct devmempool_label_entry sum;
};

static int compare_text(const void *text, const struct rb_node *node)
{
	return strcmp(text, rb_entry(node, struct dmp_label, by_text)->sum.label);
}

static int compare_labels(struct rb_node *a, const struct rb_node *b)
{
	return compare_text(rb_entry(a, struct dmp_label, by_text)->sum.label, b);
}

static bool has_more(struct rb_node *a, const struct rb_node *b)
{
	return rb_entry(a, struct dmp_label, by_bytes)->sum.bytes >
	       rb_entry(b, struct dmp_label, by_bytes)->sum.bytes;
}

/* Takes a use of the label @text. If there is none, @spare becomes it; that may be NULL. */
static struct dmp_label *use_label(struct dmp_labels *labels, const char *text,
				   struct dmp_label *spare)
{
	struct dmp_label *label;

	spin_lock(&labels->lock);
	label = rb_entry_safe(rb_find(text, &labels->by_text, compare_text), struct dmp_label,
			      by_text);
	if (!label && spare) {
		label = spare;
		strscpy(label->sum.label, text, sizeof(label->sum.label));
		rb_find_add(&label->by_text, &labels->by_text, compare_labels);
		rb_add(&label->by_bytes, &labels->by_bytes, has_more);
	}
	if (label)
		label->users++;
	spin_unlock(&labels->lock);
	return label;
}

/* Makes @tally count, from 0, towards @text; or if that is empty, nothing. Returns 0 or -ENOMEM. */
int dmp_tally_start(struct dmp_labels *labels, struct dmp_tally *tally, const char *text, gfp_t gfp)
{
	struct dmp_label *label = *text ? use_label(labels, text, NULL) : NULL, *spare;

	if (*text && !label) {
		spare = kzalloc(sizeof(*spare), gfp);
		if (!spare)
			return -ENOMEM;
		label = use_label(labels, text, spare);
		if (label != spare)
			kfree(spare);
	}
	dmp_tally_end(labels, tally);
	tally->label = label;
	return 0;
}

static void set(struct dmp_labels *labels, struct dmp_tally *tally, u64 blocks, u64 bytes)
{
	struct dmp_label *label = tally->label;

	lockdep_assert_held(&labels->lock);
	rb_erase(&label->by_bytes, &labels->by_bytes);
	label->sum.blocks += blocks - tally->blocks;
	label->sum.bytes += bytes - tally->bytes;
	tally->blocks = blocks;
	tally->bytes = bytes;
	if (label->users)
		rb_add(&label->by_bytes, &labels->by_bytes, has_more);
}

void dmp_tally_set(struct dmp_labels *labels, struct dmp_tally *tally, u64 blocks, u64 bytes)
{
	if (!tally->label || (blocks == tally->blocks && bytes == tally->bytes))
		return;
	spin_lock(&labels->lock);
	set(labels, tally, blocks, bytes);
	spin_unlock(&labels->lock);
}

void dmp_tally_end(struct dmp_labels *labels, struct dmp_tally *tally)
{
	struct dmp_label *label = tally->label;
	bool unused;

	if (!label)
		return;
	spin_lock(&labels->lock);
	unused = !--label->users;
	set(labels, tally, 0, 0);
	if (unused)
		rb_erase(&label->by_text, &labels->by_text);
	spin_unlock(&labels->lock);
	tally->label = NULL;
	if (unused)
		kfree(label);
}

/* Lists up to @room labels, largest first, after the first @skip. Returns how many. */
u32 dmp_labels_list(struct dmp_labels *labels, u32 skip, struct devmempool_label_entry *entries,
		    u32 room)
{
	const struct dmp_label *label;
	struct rb_node *node;
	u32 count = 0, rank;

	if (RB_EMPTY_ROOT(&labels->by_bytes))
		return 0;
	spin_lock(&labels->lock);
	node = rb_first(&labels->by_bytes);
	for (rank = 0; node && count < room && rank < DEVMEMPOOL_LISTED_LABELS; rank++) {
		label = rb_entry(node, struct dmp_label, by_bytes);
		if (!label->sum.bytes)
			break;
		if (rank >= skip)
			entries[count++] = label->sum;
		node = rb_next(node);
	}
	spin_unlock(&labels->lock);
	return count;
}
