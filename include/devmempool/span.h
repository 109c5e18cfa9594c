/* SPDX-License-Identifier: GPL-2.0 */
/* A span: a run of addresses, and the node that carries it from pool to pool. */
#ifndef _DEVMEMPOOL_SPAN_H
#define _DEVMEMPOOL_SPAN_H

#include <linux/rbtree_augmented.h>
#include <linux/types.h>

/* Addresses stay below this, so that rounding one up to any power of two cannot wrap. */
#define DMP_ADDRESS_END	(1ULL << 63)

/**
 * struct dmp_span - a run of addresses
 * @start: its first address
 * @len: its length in bytes, never 0
 * @by_start: its place in a span set
 * @by_len: its place in a layer
 * @owner: for the user of a set that has no layers and does not merge
 * @next_spare: chains a set's spare nodes
 *
 * Nodes pass between streams, so each must have a cache line to itself.
 */
struct dmp_span {
	u64 start;
	u64 len;
	struct rb_node by_start;
	union {
		struct rb_node by_len;
		void *owner;
		struct dmp_span *next_spare;
	};
};

static inline u64 dmp_span_end(const struct dmp_span *span)
{
	return span->start + span->len;
}

/* Whether [start, end) has room for @len bytes at a multiple of @align. */
static inline bool dmp_range_fits(u64 start, u64 end, u64 len, u64 align)
{
	start = (start + align - 1) & ~(align - 1);
	return start <= end && end - start >= len;
}

static inline bool dmp_span_fits(const struct dmp_span *span, u64 len, u64 align)
{
	return dmp_range_fits(span->start, dmp_span_end(span), len, align);
}

/* Makes @node the only node of an empty tree, without the call that rb_add() would make. */
static inline void dmp_tree_plant(struct rb_root *tree, struct rb_node *node)
{
	rb_link_node(node, NULL, &tree->rb_node);
	rb_set_parent_color(node, NULL, RB_BLACK);
}

int dmp_span_cache_create(void);
void dmp_span_cache_destroy(void);
struct dmp_span *dmp_span_new(u64 start, u64 len);
void dmp_span_delete(struct dmp_span *span);

#endif /* _DEVMEMPOOL_SPAN_H */
