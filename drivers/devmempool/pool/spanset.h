/* SPDX-License-Identifier: GPL-2.0 */
/* Spans, which are runs of addresses, and sets of them to search by address or by length. */
#ifndef _DEVMEMPOOL_SPANSET_H
#define _DEVMEMPOOL_SPANSET_H

#include <linux/gfp.h>
#include <linux/bitops.h>
#include <linux/minmax.h>
#include <linux/rbtree_augmented.h>
#include <linux/types.h>

/* Addresses stay below this, so that rounding one up to any power of two cannot wrap. */
#define DMP_ADDRESS_END	(1ULL << 63)

/* Reads without the lock. The result may be stale or torn, so it must only guide or be reported. */
#define dmp_peek(expr)	data_race(expr)

/**
 * struct dmp_span - a run of addresses
 * @start: its first address
 * @len: its length in bytes, never 0
 * @by_start: its place in a span set
 * @by_len: its place in a layer
 * @owner: for the user of a set that has no layers, and merges only by hand
 * @next_spare: chains spare nodes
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

/**
 * struct dmp_range - a run of addresses that is in no set
 * @start: its first address
 * @end: the address after its last
 */
struct dmp_range {
	u64 start;
	u64 end;
};

static inline u64 dmp_span_end(const struct dmp_span *span)
{
	return span->start + span->len;
}

static inline struct dmp_range dmp_span_range(const struct dmp_span *span)
{
	return (struct dmp_range){ span->start, dmp_span_end(span) };
}

/* What is left of @limit once @used is taken. */
static inline u64 dmp_room(u64 limit, u64 used)
{
	return limit - min(limit, used);
}

static inline u64 dmp_range_len(struct dmp_range range)
{
	return dmp_room(range.end, range.start);
}

/* What two ranges have in common; of length 0 if that is nothing. */
static inline struct dmp_range dmp_range_clip(struct dmp_range a, struct dmp_range b)
{
	return (struct dmp_range){ max(a.start, b.start), min(a.end, b.end) };
}

/* Makes @node the only node of an empty tree, without the call that rb_add() would make. */
static inline void dmp_tree_plant(struct rb_root *tree, struct rb_node *node)
{
	rb_link_node(node, NULL, &tree->rb_node);
	rb_set_parent_color(node, NULL, RB_BLACK);
}

struct kmem_cache;

int dmp_span_cache_create(void);
void dmp_span_cache_destroy(void);
struct dmp_span *dmp_span_new(u64 start, u64 len);
void dmp_span_delete(struct dmp_span *span);

/**
 * struct dmp_spares - unused nodes, under the lock of the sets that draw on them
 * @first: the nodes
 * @count: how many
 * @extra: how many to keep beyond DMP_MAX_SPARES
 * @cache: the slab of nodes that are longer than a span, and start with one; or NULL
 */
struct dmp_spares {
	struct dmp_span *first;
	unsigned int count;
	unsigned int extra;
	struct kmem_cache *cache;
};

/* The most nodes that dmp_spanset_cut() needs. */
#define DMP_CUT_NODES	2
/* Enough that a batch of 64, split from one span and merged again, never visits the slab. */
#define DMP_MAX_SPARES	(64 + DMP_CUT_NODES)

int dmp_spares_fill(struct dmp_spares *spares, unsigned int count, gfp_t gfp);
void dmp_spares_trim(struct dmp_spares *spares, unsigned int count);

/* Makes sure that the next @count nodes can be had without failing. */
static inline int dmp_spares_reserve(struct dmp_spares *spares, unsigned int count)
{
	return likely(spares->count >= count) ? 0 : dmp_spares_fill(spares, count, GFP_KERNEL);
}

static inline void dmp_spares_push(struct dmp_spares *spares, struct dmp_span *span)
{
	span->next_spare = spares->first;
	spares->first = span;
	spares->count++;
}

static inline struct dmp_span *dmp_spares_pop(struct dmp_spares *spares)
{
	struct dmp_span *span = spares->first;

	spares->first = span->next_spare;
	spares->count--;
	return span;
}

/* Takes over a node that is no longer needed. */
static inline void dmp_spares_keep(struct dmp_spares *spares, struct dmp_span *span)
{
	dmp_spares_push(spares, span);
	if (unlikely(spares->count > DMP_MAX_SPARES + spares->extra))
		dmp_spares_trim(spares, spares->count - 1);
}

/* A node that is in no set; or NULL, unless one has been reserved. */
static inline struct dmp_span *dmp_spares_get(struct dmp_spares *spares, u64 start, u64 len)
{
	struct dmp_span *span;

	if (dmp_spares_reserve(spares, 1))
		return NULL;
	span = dmp_spares_pop(spares);
	span->start = start;
	span->len = len;
	return span;
}

/*
 * Layers file spans by length. There are two layers to each doubling, a bitmap
 * says which have spans, and within one a tree orders them by length and then
 * by address. So the first span at or after a length is the exact best fit.
 */

#define DMP_LAYERS		64
/* Layer 0 has every span shorter than this power of two. */
#define DMP_LAYER_FIRST_ORDER	9

/**
 * struct dmp_count - a count of spans
 * @spans: how many
 * @bytes: their lengths, added up
 */
struct dmp_count {
	u64 spans;
	u64 bytes;
};

/**
 * struct dmp_layer - the spans of one range of lengths
 * @spans: their tree
 * @count: what is in it
 */
struct dmp_layer {
	struct rb_root spans;
	struct dmp_count count;
};

/**
 * struct dmp_layers - spans filed by length
 * @filled: bit n is set if layer n has a span
 * @layer: the layers
 */
struct dmp_layers {
	u64 filled;
	struct dmp_layer layer[DMP_LAYERS];
};

static inline void dmp_count_add(struct dmp_count *count, u64 len)
{
	count->spans++;
	count->bytes += len;
}

static inline void dmp_count_sub(struct dmp_count *count, u64 len)
{
	count->spans--;
	count->bytes -= len;
}

/* As fls64() - 1, in one instruction where a long has the room. */
static inline unsigned int dmp_top_bit(u64 nonzero)
{
	return BITS_PER_LONG == 64 ? __fls(nonzero) : fls64(nonzero) - 1;
}

static inline unsigned int dmp_layer_of(u64 len)
{
	unsigned int shift;

	if (unlikely(len < BIT_ULL(DMP_LAYER_FIRST_ORDER)))
		return 0;
	/* Leaves the two leading bits, which make 2 or 3. */
	shift = dmp_top_bit(len) - 1;
	return min_t(unsigned int, 2 * (shift - DMP_LAYER_FIRST_ORDER) + 1 + (len >> shift),
		     DMP_LAYERS - 1);
}

u64 dmp_layer_min_len(unsigned int index);
struct dmp_span *dmp_layers_next(const struct dmp_layers *layers, const struct dmp_span *span);
struct dmp_span *dmp_layers_before(const struct dmp_layers *layers, struct dmp_range range);
struct dmp_span *dmp_layers_largest(const struct dmp_layers *layers);

/* The shortest span of the layers after @index, or NULL. */
static inline struct dmp_span *dmp_layers_above(const struct dmp_layers *layers, unsigned int index)
{
	u64 above = layers->filled & (~1ULL << index);
	struct rb_node *node;

	if (!above)
		return NULL;
	node = layers->layer[__ffs64(above)].spans.rb_node;
	while (node->rb_left)
		node = node->rb_left;
	return rb_entry(node, struct dmp_span, by_len);
}

/**
 * dmp_layers_at_least() - find the best fit
 * @layers: where to look
 * @len: the length wanted
 *
 * Return: the shortest span of @len or more, the lowest of its length; or NULL.
 */
static inline struct dmp_span *dmp_layers_at_least(const struct dmp_layers *layers, u64 len)
{
	unsigned int index = dmp_layer_of(len);
	struct rb_node *node = layers->layer[index].spans.rb_node;
	struct dmp_span *best = NULL;

	while (node) {
		struct dmp_span *span = rb_entry(node, struct dmp_span, by_len);

		if (span->len >= len) {
			best = span;
			node = node->rb_left;
		} else {
			node = node->rb_right;
		}
	}
	return best ?: dmp_layers_above(layers, index);
}

/*
 * A set of spans that do not overlap, ordered by address and, if it has layers,
 * by length too. Adding never needs memory. Cutting may need two nodes, which
 * it takes from those that merging left over, or from the slab.
 */

/**
 * struct dmp_spanset - a set of spans; it has no lock of its own
 * @by_start: the spans
 * @layers: the same spans by length, or NULL if nobody searches by length
 * @count: what is in the set
 * @spares: where its nodes come from and go to; sets under one lock may share them
 * @own_spares: what @spares points to at first
 */
struct dmp_spanset {
	struct rb_root by_start;
	struct dmp_layers *layers;
	struct dmp_count count;
	struct dmp_spares *spares;
	struct dmp_spares own_spares;
};

static inline struct dmp_span *dmp_spanset_first(const struct dmp_spanset *set)
{
	return rb_entry_safe(rb_first(&set->by_start), struct dmp_span, by_start);
}

static inline struct dmp_span *dmp_spanset_next(const struct dmp_span *span)
{
	return rb_entry_safe(rb_next(&span->by_start), struct dmp_span, by_start);
}

#define dmp_spanset_for_each(span, set) \
	for (span = dmp_spanset_first(set); span; span = dmp_spanset_next(span))

void dmp_spanset_init(struct dmp_spanset *set, struct dmp_layers *layers);
void dmp_spanset_empty(struct dmp_spanset *set);
void dmp_spanset_clear(struct dmp_spanset *set);

struct dmp_span *dmp_spanset_add(struct dmp_spanset *set, struct dmp_span *span);
int dmp_spanset_add_range(struct dmp_spanset *set, u64 start, u64 end);
int dmp_spanset_remove_range(struct dmp_spanset *set, u64 start, u64 end);
void dmp_spanset_insert(struct dmp_spanset *set, struct dmp_span *span);
void dmp_spanset_remove(struct dmp_spanset *set, struct dmp_span *span);
struct dmp_span *dmp_spanset_split(struct dmp_spanset *set, struct dmp_span *span, u64 start,
				   u64 len);

struct dmp_span *dmp_spanset_from(const struct dmp_spanset *set, u64 address);
struct dmp_span *dmp_spanset_at(const struct dmp_spanset *set, u64 address);
u64 dmp_spanset_bytes_in(const struct dmp_spanset *set, struct dmp_range range);
bool dmp_spanset_extend(const struct dmp_spanset *set, struct dmp_range *range);
u64 dmp_spanset_largest(const struct dmp_spanset *set);

/**
 * dmp_spanset_cut() - take a range out of a span
 * @set: the set
 * @span: a span of @set that contains the range
 * @start: the range's first address
 * @len: its length
 *
 * Return: the range, in no set; or NULL, with nothing changed, if there is no
 * memory. Cutting a whole span needs none, and returns @span itself.
 */
static inline struct dmp_span *dmp_spanset_cut(struct dmp_spanset *set, struct dmp_span *span,
					       u64 start, u64 len)
{
	if (len != span->len)
		return dmp_spanset_split(set, span, start, len);
	dmp_spanset_remove(set, span);
	return span;
}

static inline bool dmp_spanset_overlaps(const struct dmp_spanset *set, u64 start, u64 end)
{
	const struct dmp_span *span = dmp_spanset_from(set, start);

	return span && span->start < end;
}

/* The span that has all of [start, end), or NULL. */
static inline struct dmp_span *dmp_spanset_covering(const struct dmp_spanset *set, u64 start,
						    u64 end)
{
	struct dmp_span *span = dmp_spanset_at(set, start);

	return span && end <= dmp_span_end(span) ? span : NULL;
}

#endif /* _DEVMEMPOOL_SPANSET_H */
