/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Layers file spans by length. There are two layers to each doubling, a bitmap
 * says which have spans, and within one a tree orders them by length and then
 * by address. So the first span at or after a length is the exact best fit.
 */
#ifndef _DEVMEMPOOL_LAYER_H
#define _DEVMEMPOOL_LAYER_H

#include <linux/bitops.h>
#include <linux/minmax.h>

#include <devmempool/span.h>

#define DMP_LAYERS		64
/* Layer 0 has every span shorter than this power of two. */
#define DMP_LAYER_FIRST_ORDER	9

/**
 * struct dmp_tally - a count of spans
 * @spans: how many
 * @bytes: their lengths, added up
 */
struct dmp_tally {
	u64 spans;
	u64 bytes;
};

/**
 * struct dmp_layer - the spans of one range of lengths
 * @spans: their tree
 * @tally: what is in it
 */
struct dmp_layer {
	struct rb_root spans;
	struct dmp_tally tally;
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

static inline void dmp_tally_add(struct dmp_tally *tally, u64 len)
{
	tally->spans++;
	tally->bytes += len;
}

static inline void dmp_tally_sub(struct dmp_tally *tally, u64 len)
{
	tally->spans--;
	tally->bytes -= len;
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
void dmp_layer_insert(struct dmp_layer *layer, struct dmp_span *span);
struct dmp_span *dmp_layers_next(const struct dmp_layers *layers, const struct dmp_span *span);
struct dmp_span *dmp_layers_prev(const struct dmp_layers *layers, const struct dmp_span *span);
struct dmp_span *dmp_layers_largest(const struct dmp_layers *layers);

/* Most layers have one span or none, so that case is inline and does no balancing. */
static __always_inline void dmp_layers_file(struct dmp_layers *layers, struct dmp_span *span)
{
	unsigned int index = dmp_layer_of(span->len);
	struct dmp_layer *layer = &layers->layer[index];

	dmp_tally_add(&layer->tally, span->len);
	if (layer->spans.rb_node) {
		dmp_layer_insert(layer, span);
		return;
	}
	dmp_tree_plant(&layer->spans, &span->by_len);
	layers->filled |= BIT_ULL(index);
}

static __always_inline void dmp_layers_unfile(struct dmp_layers *layers, struct dmp_span *span)
{
	unsigned int index = dmp_layer_of(span->len);
	struct dmp_layer *layer = &layers->layer[index];

	dmp_tally_sub(&layer->tally, span->len);
	if (layer->tally.spans) {
		rb_erase(&span->by_len, &layer->spans);
		return;
	}
	layer->spans = RB_ROOT;
	layers->filled &= ~BIT_ULL(index);
}

/* Gives a filed span another length. */
static __always_inline void dmp_layers_resize(struct dmp_layers *layers, struct dmp_span *span,
					      u64 len)
{
	unsigned int index = dmp_layer_of(span->len);
	struct dmp_tally *tally = &layers->layer[index].tally;

	if (index == dmp_layer_of(len) && tally->spans == 1) {
		tally->bytes = len;
		span->len = len;
		return;
	}
	dmp_layers_unfile(layers, span);
	span->len = len;
	dmp_layers_file(layers, span);
}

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

#endif /* _DEVMEMPOOL_LAYER_H */
