// SPDX-License-Identifier: GPL-2.0
/* Looking holes up in the index and in L1. The lock is dropped after each. */
#include <linux/math64.h>
#include <linux/sched/signal.h>

#include "region/search.h"

/* The most runs whose ends are looked at only to make the figure for the largest hole exact. */
#define FEW_RUNS	64

/* Begins afresh. @holes has its region, and its set has been initialised. */
void dmp_holes_start(struct dmp_holes *holes, struct dmp_l1 *l1, bool index)
{
	dmp_spanset_empty(&holes->spans);
	holes->l1 = l1;
	holes->index = index ? &holes->region->map.index : NULL;
	holes->err = 0;
}

/* Returns the L1 whose idle bytes count, if it is locked now. */
static struct dmp_l1 *lock(struct dmp_holes *holes)
{
	if (holes->index) {
		dmp_region_lock(holes->region);
		return holes->l1 && !holes->l1->pool.settings.fixed ? holes->l1 : NULL;
	}
	if (holes->l1)
		dmp_l1_lock(holes->l1);
	return holes->l1;
}

static void unlock(struct dmp_holes *holes)
{
	if (holes->index)
		dmp_region_unlock(holes->region);
	else if (holes->l1)
		dmp_l1_unlock(holes->l1);
}

/* The bytes of all holes in the index and in L1, copied or not. */
u64 dmp_holes_idle_bytes(struct dmp_holes *holes)
{
	const struct dmp_l1 *l1 = lock(holes);
	u64 bytes = holes->index ? holes->index->count.bytes : 0;

	if (l1)
		bytes += holes->index ? dmp_l1_fragments(l1) : dmp_pool_idle(&l1->pool);
	unlock(holes);
	return bytes;
}

/* Unlocks, and copies the hole that @range lies in. Returns that hole. */
static struct dmp_range copy(struct dmp_holes *holes, const struct dmp_l1 *l1,
			     struct dmp_range range)
{
	range = dmp_l1_hole(l1, holes->index, range);
	unlock(holes);
	if (fatal_signal_pending(current))
		holes->err = -EINTR;
	holes->err = holes->err ?: dmp_spanset_add_range(&holes->spans, range.start, range.end);
	cond_resched();
	return range;
}

/* Takes @range, which may be empty, to be idle, and copies the hole that it then lies in. */
void dmp_holes_add(struct dmp_holes *holes, struct dmp_range range)
{
	copy(holes, lock(holes), range);
}

/* The hole at @address, or NULL. */
const struct dmp_span *dmp_holes_at(struct dmp_holes *holes, u64 address)
{
	dmp_holes_add(holes, (struct dmp_range){ address, address });
	return dmp_spanset_at(&holes->spans, address);
}

/* Of the two sets, the index or L1's; or NULL if that does not count. */
static const struct dmp_spanset *set_of(const struct dmp_holes *holes, const struct dmp_l1 *l1,
					bool own)
{
	return own ? (l1 ? &l1->pool.idle : NULL) : holes->index;
}

/* Copies the best fits for a request. */
void dmp_holes_add_best(struct dmp_holes *holes, const struct dmp_fit *fit)
{
	for (int own = 0; own < 2; own++) {
		const struct dmp_l1 *l1 = lock(holes);
		const struct dmp_spanset *set = set_of(holes, l1, own);
		struct dmp_range hole;

		if (set && dmp_place_find(set, fit, DMP_NO_MIDDLE, &hole))
			copy(holes, l1, hole);
		else
			unlock(holes);
	}
}

/**
 * dmp_holes_add_longest() - copy the longest holes that have a place for a request
 * @holes: takes them, and the longest of all whether it has a place or not
 * @own: look in L1, and not in the index
 * @fit: the request
 * @count: how many are enough, or 0. If any that many holes would serve a batch, these would
 * @enough: or how many bytes of them, counting only multiples of the request's length
 */
void dmp_holes_add_longest(struct dmp_holes *holes, bool own, const struct dmp_fit *fit, u64 count,
			   u64 enough)
{
	struct dmp_range at = {}, hole;
	u64 found = 0, bytes = 0;

	do {
		const struct dmp_l1 *l1 = lock(holes);
		const struct dmp_spanset *set = set_of(holes, l1, own);
		const struct dmp_span *span = set ? dmp_layers_before(set->layers, at) : NULL;

		if (!span || (at.end && span->len < fit->len)) {
			unlock(holes);
			break;
		}
		at = dmp_span_range(span);
		hole = copy(holes, l1, at);
		if (!count || !dmp_place_narrow(&hole, fit))
			continue;
		hole.start = dmp_place_lowest(hole.start, fit);
		hole.end = min_not_zero(hole.end, fit->end);
		bytes += div64_u64(dmp_range_len(hole), fit->len) * fit->len;
		found++;
	} while (found < count && bytes < enough && !holes->err);
}

/*
 * Copies the holes that go on from parts of the client's own pages into the index, which are
 * longer than either set shows. They lie at the ends of its runs, so what this costs depends on
 * the client alone. It does nothing if those are many, and no such hole could have @len bytes.
 */
void dmp_holes_add_edges(struct dmp_holes *holes, u64 len)
{
	struct dmp_range run = {};
	struct dmp_l1 *l1;

	while (holes->index && !holes->err) {
		const struct dmp_run *next = NULL;

		l1 = lock(holes);
		if (l1 && dmp_l1_fragments(l1) &&
		    (l1->owner.count[DMP_RUN_MAPPABLE].spans <= FEW_RUNS ||
		     dmp_spanset_largest(holes->index) + 2 * PAGE_SIZE > len))
			next = dmp_owner_from(&l1->owner, DMP_RUN_MAPPABLE, run.end);
		if (!next) {
			unlock(holes);
			break;
		}
		run = dmp_span_range(&next->span);
		copy(holes, l1, (struct dmp_range){ run.start, run.start });
		dmp_holes_add(holes, (struct dmp_range){ run.end, run.end });
	}
}
