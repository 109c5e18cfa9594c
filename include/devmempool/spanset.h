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
int dmp_spanset_reserve(struct dmp_spanset *set, unsigned int nodes);
struct dmp_span *dmp_spanset_new_node(struct dmp_spanset *set, u64 start, u64 len);
void dmp_spanset_keep_node(struct dmp_spanset *set, struct dmp_span *span);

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

#endif /* _DEVMEMPOOL_SPANSET_H */
