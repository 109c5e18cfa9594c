// SPDX-License-Identifier: GPL-2.0
/* Finding a pending block by its stamp or by its span, in logarithmic time. */
#include <linux/rbtree_augmented.h>

#include <devmempool/backlog.h>

#define block_of(link) rb_entry(link, struct dmp_block, awaits.node)

/* Blocks with extents, or with no memory, come last. */
static u64 address_of(const struct dmp_block *block)
{
	return block->span ? block->span->start : U64_MAX;
}

static bool update_earliest(struct dmp_block *block, bool stop_if_same)
{
	const struct rb_node *node = &block->awaits.node;
	u64 earliest = block->awaits.key;

	if (node->rb_left)
		earliest = min(earliest, block_of(node->rb_left)->earliest);
	if (node->rb_right)
		earliest = min(earliest, block_of(node->rb_right)->earliest);
	if (stop_if_same && block->earliest == earliest)
		return true;
	block->earliest = earliest;
	return false;
}

RB_DECLARE_CALLBACKS(static, callbacks, struct dmp_block, awaits.node, earliest, update_earliest)

/* The block's span must not change until it is removed. */
void dmp_backlog_add(struct rb_root *backlog, struct dmp_block *block, u64 stamp)
{
	struct rb_node **link = &backlog->rb_node, *parent = NULL;
	u64 address = address_of(block);

	while (*link) {
		struct dmp_block *other = block_of(*link);

		parent = *link;
		other->earliest = min(other->earliest, stamp);
		link = address < address_of(other) ? &parent->rb_left : &parent->rb_right;
	}
	block->awaits.key = stamp;
	block->earliest = stamp;
	rb_link_node(&block->awaits.node, parent, link);
	rb_insert_augmented(&block->awaits.node, backlog, &callbacks);
}

void dmp_backlog_remove(struct rb_root *backlog, struct dmp_block *block)
{
	rb_erase_augmented(&block->awaits.node, backlog, &callbacks);
}

static bool has_due(const struct rb_node *node, u64 completed)
{
	return node && block_of(node)->earliest <= completed;
}

/* A block whose stamp is at most @completed, or NULL. */
struct dmp_block *dmp_backlog_due(const struct rb_root *backlog, u64 completed)
{
	struct rb_node *node = backlog->rb_node;

	if (!has_due(node, completed))
		return NULL;
	for (;;) {
		if (has_due(node->rb_left, completed))
			node = node->rb_left;
		else if (block_of(node)->awaits.key > completed)
			node = node->rb_right;
		else
			return block_of(node);
	}
}

/* The block of @span, which is the only span of one that is in @backlog. */
struct dmp_block *dmp_backlog_owner(const struct rb_root *backlog, const struct dmp_span *span)
{
	struct rb_node *node = backlog->rb_node;

	while (block_of(node)->span != span)
		node = span->start < address_of(block_of(node)) ? node->rb_left : node->rb_right;
	return block_of(node);
}
