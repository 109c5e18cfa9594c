// SPDX-License-Identifier: GPL-2.0
/* Filing spans by length, and finding them again. */
#include <devmempool/layer.h>

#define span_of(node) rb_entry_safe(node, struct dmp_span, by_len)

/* The shortest length that dmp_layer_of() files in layer @index. */
u64 dmp_layer_min_len(unsigned int index)
{
	if (!index)
		return 1;
	index--;
	return (2ULL + index % 2) << (DMP_LAYER_FIRST_ORDER - 1 + index / 2);
}

static __always_inline bool span_is_shorter(struct rb_node *a, const struct rb_node *b)
{
	const struct dmp_span *x = rb_entry(a, struct dmp_span, by_len);
	const struct dmp_span *y = rb_entry(b, struct dmp_span, by_len);

	return x->len < y->len || (x->len == y->len && x->start < y->start);
}

void dmp_layers_file(struct dmp_layers *layers, struct dmp_span *span)
{
	unsigned int index = dmp_layer_of(span->len);

	rb_add(&span->by_len, &layers->layer[index].spans, span_is_shorter);
	dmp_tally_add(&layers->layer[index].tally, span->len);
	layers->filled |= BIT_ULL(index);
}

void dmp_layers_unfile(struct dmp_layers *layers, struct dmp_span *span)
{
	unsigned int index = dmp_layer_of(span->len);

	dmp_tally_sub(&layers->layer[index].tally, span->len);
	if (layers->layer[index].tally.spans) {
		rb_erase(&span->by_len, &layers->layer[index].spans);
		return;
	}
	layers->layer[index].spans = RB_ROOT;
	layers->filled &= ~BIT_ULL(index);
}

static struct dmp_span *first_above(const struct dmp_layers *layers, unsigned int index)
{
	u64 above = layers->filled & (~1ULL << index);

	return above ? span_of(rb_first(&layers->layer[__ffs64(above)].spans)) : NULL;
}

static struct dmp_span *last_among(const struct dmp_layers *layers, u64 filled)
{
	return filled ? span_of(rb_last(&layers->layer[fls64(filled) - 1].spans)) : NULL;
}

/**
 * dmp_layers_at_least() - find the best fit
 * @layers: where to look
 * @len: the length wanted
 *
 * Return: the shortest span of @len or more, the lowest of its length; or NULL.
 */
struct dmp_span *dmp_layers_at_least(const struct dmp_layers *layers, u64 len)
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
	return best ?: first_above(layers, index);
}

/* The span that follows @span in order of length, or NULL. */
struct dmp_span *dmp_layers_next(const struct dmp_layers *layers, const struct dmp_span *span)
{
	struct dmp_span *next = span_of(rb_next(&span->by_len));

	return next ?: first_above(layers, dmp_layer_of(span->len));
}

/* The span that comes before @span in order of length, or NULL. */
struct dmp_span *dmp_layers_prev(const struct dmp_layers *layers, const struct dmp_span *span)
{
	struct dmp_span *prev = span_of(rb_prev(&span->by_len));

	return prev ?: last_among(layers, layers->filled & (BIT_ULL(dmp_layer_of(span->len)) - 1));
}

struct dmp_span *dmp_layers_largest(const struct dmp_layers *layers)
{
	return last_among(layers, layers->filled);
}
