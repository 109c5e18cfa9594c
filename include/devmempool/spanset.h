/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A set of spans that do not overlap, ordered by address and, if it has layers,
 * by length too. Adding never needs memory. Cutting may need two nodes, which
 * it takes from those that merging left over, or from the slab.
 */
#ifndef _DEVMEMPOOL_SPANSET_H
#define _DEVMEMPOOL_SPANSET_H

#include <devmempool/layer.h>

/**
 * struct dmp_spanset - a set of spans; it has no lock of its own
 * @by_start: the spans
 * @layers: the same spans by length, or NULL if nobody searches by length
 * @tally: what is in the set
 * @spares: unused nodes
 * @nr_spares: how many
 */
struct dmp_spanset {
	struct rb_root by_start;
	struct dmp_layers *layers;
	struct dmp_tally tally;
	struct dmp_span *spares;
	unsigned int nr_spares;
};

/* The most nodes that dmp_spanset_cut() needs. */
#define DMP_CUT_NODES	2
/* Enough that a batch of 64, split from one span and merged again, never visits the slab. */
#define DMP_MAX_SPARES	(64 + DMP_CUT_NODES)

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
void dmp_spanset_clear(struct dmp_spanset *set);
int dmp_spanset_add_spares(struct dmp_spanset *set, unsigned int nodes);

struct dmp_span *dmp_spanset_add(struct dmp_spanset *set, struct dmp_span *span);
int dmp_spanset_add_range(struct dmp_spanset *set, u64 start, u64 end);
void dmp_spanset_insert(struct dmp_spanset *set, struct dmp_span *span);
void dmp_spanset_remove(struct dmp_spanset *set, struct dmp_span *span);
struct dmp_span *dmp_spanset_cut(struct dmp_spanset *set, struct dmp_span *span, u64 start,
				 u64 len);

struct dmp_span *dmp_spanset_from(const struct dmp_spanset *set, u64 address);
struct dmp_span *dmp_spanset_at(const struct dmp_spanset *set, u64 address);
struct dmp_span *dmp_spanset_fit(const struct dmp_spanset *set, u64 len, u64 align);
struct dmp_span *dmp_spanset_fit_any(const struct dmp_spanset *set, u64 len, u64 align);
u64 dmp_spanset_largest(const struct dmp_spanset *set);

static inline void dmp_spanset_push_spare(struct dmp_spanset *set, struct dmp_span *span)
{
	span->next_spare = set->spares;
	set->spares = span;
	set->nr_spares++;
}

static inline struct dmp_span *dmp_spanset_pop_spare(struct dmp_spanset *set)
{
	struct dmp_span *span = set->spares;

	set->spares = span->next_spare;
	set->nr_spares--;
	return span;
}

/* Whether dmp_spanset_add() would merge @span with another. */
static inline bool dmp_spanset_touches(const struct dmp_spanset *set, const struct dmp_span *span)
{
	const struct dmp_span *other;

	if (!set->tally.spans)
		return false;
	other = dmp_spanset_from(set, span->start - !!span->start);
	return other && other->start <= dmp_span_end(span);
}

/* Takes over a node that is no longer needed. */
static inline void dmp_spanset_keep_node(struct dmp_spanset *set, struct dmp_span *span)
{
	if (likely(set->nr_spares < DMP_MAX_SPARES))
		dmp_spanset_push_spare(set, span);
	else
		dmp_span_delete(span);
}

/* Makes sure that the next @nodes nodes can be had without failing. */
static inline int dmp_spanset_reserve(struct dmp_spanset *set, unsigned int nodes)
{
	return likely(set->nr_spares >= nodes) ? 0 : dmp_spanset_add_spares(set, nodes);
}

/* A node that is in no set, or NULL. */
static inline struct dmp_span *dmp_spanset_new_node(struct dmp_spanset *set, u64 start, u64 len)
{
	struct dmp_span *span;

	if (unlikely(!set->spares))
		return dmp_span_new(start, len);
	span = dmp_spanset_pop_spare(set);
	span->start = start;
	span->len = len;
	return span;
}

#endif /* _DEVMEMPOOL_SPANSET_H */
