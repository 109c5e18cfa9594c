// SPDX-License-Identifier: GPL-2.0
/* Allocating span nodes, and merging, splitting and searching a set of spans. */
#include <linux/errno.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "pool/spanset.h"

static struct kmem_cache *dmp_span_cache;

int dmp_span_cache_create(void)
{
	static_assert(sizeof(struct dmp_span) <= 64);
	dmp_span_cache = KMEM_CACHE(dmp_span, SLAB_ACCOUNT | SLAB_HWCACHE_ALIGN);
	return dmp_span_cache ? 0 : -ENOMEM;
}

void dmp_span_cache_destroy(void)
{
	kmem_cache_destroy(dmp_span_cache);
}

/**
 * dmp_span_new() - allocate a node, charged to the caller's memory cgroup
 * @start: its first address
 * @len: its length
 *
 * Return: the node, or NULL.
 */
struct dmp_span *dmp_span_new(u64 start, u64 len)
{
	struct dmp_span *span = kmem_cache_alloc(dmp_span_cache, GFP_KERNEL | __GFP_NOWARN);

	if (span) {
		span->start = start;
		span->len = len;
	}
	return span;
}

void dmp_span_delete(struct dmp_span *span)
{
	kmem_cache_free(dmp_span_cache, span);
}

/* The slow part of dmp_spares_reserve(). */
int dmp_spares_fill(struct dmp_spares *spares, unsigned int count, gfp_t gfp)
{
	while (spares->count < count) {
		struct dmp_span *span = kmem_cache_alloc(spares->cache ?: dmp_span_cache,
							 gfp | __GFP_NOWARN);

		if (!span)
			return -ENOMEM;
		dmp_spares_push(spares, span);
	}
	return 0;
}

/* Frees all but @count. */
void dmp_spares_trim(struct dmp_spares *spares, unsigned int count)
{
	while (spares->count > count)
		kmem_cache_free(spares->cache ?: dmp_span_cache, dmp_spares_pop(spares));
}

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

static noinline void dmp_layer_insert(struct dmp_layer *layer, struct dmp_span *span)
{
	rb_add(&span->by_len, &layer->spans, span_is_shorter);
}

/* Most layers have one span or none, so that case is inline and does no balancing. */
static __always_inline void dmp_layers_file(struct dmp_layers *layers, struct dmp_span *span,
					    unsigned long index)
{
	struct dmp_layer *layer = &layers->layer[index];

	dmp_count_add(&layer->count, span->len);
	if (layer->spans.rb_node) {
		dmp_layer_insert(layer, span);
		return;
	}
	dmp_tree_plant(&layer->spans, &span->by_len);
	layers->filled |= BIT_ULL(index);
}

static __always_inline void dmp_layers_unfile(struct dmp_layers *layers, struct dmp_span *span,
					      unsigned long index)
{
	struct dmp_layer *layer = &layers->layer[index];

	dmp_count_sub(&layer->count, span->len);
	if (layer->count.spans) {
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
	unsigned long from = dmp_layer_of(span->len), to = dmp_layer_of(len);
	struct dmp_count *count = &layers->layer[from].count;

	if (from == to && count->spans == 1) {
		count->bytes = len;
		span->len = len;
		return;
	}
	dmp_layers_unfile(layers, span, from);
	span->len = len;
	dmp_layers_file(layers, span, to);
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

/* The last span, by length and then by address, that comes before @range; or if that is empty, of all. */
struct dmp_span *dmp_layers_before(const struct dmp_layers *layers, struct dmp_range range)
{
	u64 len = dmp_range_len(range) ?: U64_MAX;
	unsigned int index = dmp_layer_of(len);
	struct rb_node *node = layers->layer[index].spans.rb_node;
	struct dmp_span *found = NULL;

	while (node) {
		struct dmp_span *span = span_of(node);
		bool before = span->len < len || (span->len == len && span->start < range.start);

		if (before)
			found = span;
		node = before ? node->rb_right : node->rb_left;
	}
	return found ?: last_among(layers, layers->filled & (BIT_ULL(index) - 1));
}

struct dmp_span *dmp_layers_largest(const struct dmp_layers *layers)
{
	return last_among(layers, layers->filled);
}

void dmp_spanset_init(struct dmp_spanset *set, struct dmp_layers *layers)
{
	*set = (struct dmp_spanset){ .layers = layers, .spares = &set->own_spares };
	if (layers)
		memset(layers, 0, sizeof(*layers));
}

/* Takes every span out, and keeps some of their nodes. */
void dmp_spanset_empty(struct dmp_spanset *set)
{
	struct dmp_span *span;

	while ((span = dmp_spanset_first(set))) {
		dmp_spanset_remove(set, span);
		dmp_spares_keep(set->spares, span);
		cond_resched();
	}
}

/* Empties @set, and frees all its own nodes. */
void dmp_spanset_clear(struct dmp_spanset *set)
{
	set->spares = &set->own_spares;
	dmp_spanset_empty(set);
	dmp_spares_trim(set->spares, 0);
}

static __always_inline void file_span(struct dmp_spanset *set, struct dmp_span *span)
{
	dmp_count_add(&set->count, span->len);
	if (set->layers)
		dmp_layers_file(set->layers, span, dmp_layer_of(span->len));
}

static __always_inline void unfile_span(struct dmp_spanset *set, struct dmp_span *span)
{
	dmp_count_sub(&set->count, span->len);
	if (set->layers)
		dmp_layers_unfile(set->layers, span, dmp_layer_of(span->len));
}

/* The new range passes no neighbour, so the span keeps its place by address. */
static __always_inline void reshape(struct dmp_spanset *set, struct dmp_span *span, u64 start,
				    u64 end)
{
	set->count.bytes += end - start - span->len;
	span->start = start;
	if (set->layers)
		dmp_layers_resize(set->layers, span, end - start);
	else
		span->len = end - start;
}

static __always_inline bool span_is_lower(struct rb_node *a, const struct rb_node *b)
{
	return rb_entry(a, struct dmp_span, by_start)->start <
	       rb_entry(b, struct dmp_span, by_start)->start;
}

/* Adds @span without merging it. */
void dmp_spanset_insert(struct dmp_spanset *set, struct dmp_span *span)
{
	rb_add(&span->by_start, &set->by_start, span_is_lower);
	file_span(set, span);
}

void dmp_spanset_remove(struct dmp_spanset *set, struct dmp_span *span)
{
	unfile_span(set, span);
	if (set->count.spans)
		rb_erase(&span->by_start, &set->by_start);
	else
		set->by_start = RB_ROOT;
}

/**
 * dmp_spanset_add() - add a span, merging it with those that it touches
 * @set: the set
 * @span: overlaps nothing in @set; the set takes over its node
 *
 * Return: the span of @set that now contains it.
 */
struct dmp_span *dmp_spanset_add(struct dmp_spanset *set, struct dmp_span *span)
{
	struct rb_node **link = &set->by_start.rb_node, *parent = NULL;
	struct dmp_span *below = NULL, *above = NULL, *merged;
	u64 start = span->start, end = dmp_span_end(span);

	while (*link) {
		struct dmp_span *other = rb_entry(*link, struct dmp_span, by_start);

		parent = *link;
		if (start < other->start) {
			above = other;
			link = &parent->rb_left;
		} else {
			below = other;
			link = &parent->rb_right;
		}
	}
	if (below && dmp_span_end(below) != start)
		below = NULL;
	if (above && above->start != end)
		above = NULL;

	merged = below ?: above;
	if (!merged) {
		rb_link_node(&span->by_start, parent, link);
		if (parent)
			rb_insert_color(&span->by_start, &set->by_start);
		else
			dmp_tree_plant(&set->by_start, &span->by_start);
		file_span(set, span);
		return span;
	}
	if (below)
		start = below->start;
	if (above)
		end = dmp_span_end(above);
	if (below && above) {
		dmp_spanset_remove(set, above);
		dmp_spares_keep(set->spares, above);
	}
	reshape(set, merged, start, end);
	dmp_spares_keep(set->spares, span);
	return merged;
}

/* Adds [start, end), which may be empty and may overlap what is there. */
int dmp_spanset_add_range(struct dmp_spanset *set, u64 start, u64 end)
{
	struct dmp_span *other;

	if (start >= end)
		return 0;
	if (dmp_spares_reserve(set->spares, 1))
		return -ENOMEM;
	while ((other = dmp_spanset_from(set, start)) && other->start < end) {
		start = min(start, other->start);
		end = max(end, dmp_span_end(other));
		dmp_spanset_remove(set, other);
		dmp_spares_keep(set->spares, other);
	}
	dmp_spanset_add(set, dmp_spares_get(set->spares, start, end - start));
	return 0;
}

/* The part of dmp_spanset_cut() for less than a whole span. */
struct dmp_span *dmp_spanset_split(struct dmp_spanset *set, struct dmp_span *span, u64 start,
				   u64 len)
{
	u64 end = start + len, span_end = dmp_span_end(span);
	bool keep_below = start > span->start, keep_above = end < span_end;

	if (dmp_spares_reserve(set->spares, keep_below + keep_above))
		return NULL;
	reshape(set, span, keep_below ? span->start : end, keep_below ? start : span_end);
	if (keep_below && keep_above)
		dmp_spanset_insert(set, dmp_spares_get(set->spares, end, span_end - end));
	return dmp_spares_get(set->spares, start, len);
}

/* Takes out whatever is there of [start, end). Needs a node only to split one span in two. */
int dmp_spanset_remove_range(struct dmp_spanset *set, u64 start, u64 end)
{
	struct dmp_span *span;

	while (start < end && (span = dmp_spanset_from(set, start)) && span->start < end) {
		u64 span_end = dmp_span_end(span);
		struct dmp_span *above;

		if (span->start >= start && span_end <= end) {
			dmp_spanset_remove(set, span);
			dmp_spares_keep(set->spares, span);
		} else if (span->start >= start) {
			reshape(set, span, end, span_end);
		} else if (span_end <= end) {
			reshape(set, span, span->start, start);
		} else {
			above = dmp_spares_get(set->spares, end, span_end - end);
			if (!above)
				return -ENOMEM;
			reshape(set, span, span->start, start);
			dmp_spanset_insert(set, above);
		}
	}
	return 0;
}

/* The lowest span that ends after @address, or NULL. */
struct dmp_span *dmp_spanset_from(const struct dmp_spanset *set, u64 address)
{
	struct rb_node *node = set->by_start.rb_node;
	struct dmp_span *found = NULL;

	while (node) {
		struct dmp_span *span = rb_entry(node, struct dmp_span, by_start);

		if (dmp_span_end(span) > address) {
			found = span;
			node = node->rb_left;
		} else {
			node = node->rb_right;
		}
	}
	return found;
}

/* The span that contains @address, or NULL. */
struct dmp_span *dmp_spanset_at(const struct dmp_spanset *set, u64 address)
{
	struct dmp_span *span = dmp_spanset_from(set, address);

	return span && span->start <= address ? span : NULL;
}

/* How many bytes of @range the set has. Visits each span there. */
u64 dmp_spanset_bytes_in(const struct dmp_spanset *set, struct dmp_range range)
{
	const struct dmp_span *span = dmp_spanset_from(set, range.start);
	u64 bytes = 0;

	for (; span && span->start < range.end; span = dmp_spanset_next(span))
		bytes += dmp_range_len(dmp_range_clip(dmp_span_range(span), range));
	return bytes;
}

/* Extends @range over the spans that touch its ends. Returns whether there were any. */
bool dmp_spanset_extend(const struct dmp_spanset *set, struct dmp_range *range)
{
	const struct dmp_span *below = range->start ? dmp_spanset_at(set, range->start - 1) : NULL;
	const struct dmp_span *above = dmp_spanset_at(set, range->end);

	if (below)
		range->start = below->start;
	if (above)
		range->end = dmp_span_end(above);
	return below || above;
}

/* The length of the longest span of a set with layers, or 0. */
u64 dmp_spanset_largest(const struct dmp_spanset *set)
{
	const struct dmp_span *span = dmp_layers_largest(set->layers);

	return span ? span->len : 0;
}
