/* SPDX-License-Identifier: GPL-2.0 */
/* A tree ordered by a 64-bit key. Unlike an xarray's, its nodes are embedded: adding cannot fail. */
#ifndef _DEVMEMPOOL_KEYED_H
#define _DEVMEMPOOL_KEYED_H

#include <linux/rbtree.h>

/**
 * struct dmp_keyed - an item of such a tree
 * @node: its place
 * @key: its key; several items may have the same
 */
struct dmp_keyed {
	struct rb_node node;
	u64 key;
};

/* The struct that embeds @item, or NULL for NULL. */
#define dmp_keyed_entry(item, type, member) rb_entry_safe(item, type, member)

static __always_inline bool dmp_keyed_less(struct rb_node *a, const struct rb_node *b)
{
	return rb_entry(a, struct dmp_keyed, node)->key < rb_entry(b, struct dmp_keyed, node)->key;
}

static inline void dmp_keyed_add(struct rb_root *root, struct dmp_keyed *item, u64 key)
{
	item->key = key;
	rb_add(&item->node, root, dmp_keyed_less);
}

static inline void dmp_keyed_remove(struct rb_root *root, struct dmp_keyed *item)
{
	rb_erase(&item->node, root);
}

static inline struct dmp_keyed *dmp_keyed_first(const struct rb_root *root)
{
	return rb_entry_safe(rb_first(root), struct dmp_keyed, node);
}

static inline struct dmp_keyed *dmp_keyed_next(const struct dmp_keyed *item)
{
	return rb_entry_safe(rb_next(&item->node), struct dmp_keyed, node);
}

/* The first item whose key is @key or more, or NULL. */
static inline struct dmp_keyed *dmp_keyed_from(const struct rb_root *root, u64 key)
{
	struct rb_node *node = root->rb_node;
	struct dmp_keyed *found = NULL;

	while (node) {
		struct dmp_keyed *item = rb_entry(node, struct dmp_keyed, node);

		if (item->key >= key)
			found = item;
		node = item->key >= key ? node->rb_left : node->rb_right;
	}
	return found;
}

static inline struct dmp_keyed *dmp_keyed_find(const struct rb_root *root, u64 key)
{
	struct dmp_keyed *item = dmp_keyed_from(root, key);

	return item && item->key == key ? item : NULL;
}

#endif /* _DEVMEMPOOL_KEYED_H */
