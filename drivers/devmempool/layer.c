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

void dmp_layer_insert(struct dmp_layer *layer, struct dmp_span *span)
{
	rb_add(&span->by_len, &layer->spans, span_is_shorter);
}

static struct dmp_span *last_among(const struct dmp_layers *layers, u64 filled)
{
	return filled ? span_of(rb_last(&layers->layer[fls64(filled) - 1].spans)) : NULL;
}

/* The span that follows @span in order of length, or NULL. */
struct dmp_span *dmp_layers_next(const struct dmp_layers *layers, const struct dmp_span *span)
{
	struct dmp_span *next = span_of(rb_next(&span->by_len));

	return next ?: dmp_layers_above(layers, dmp_layer_of(span->len));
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
