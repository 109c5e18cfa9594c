// SPDX-License-Identifier: GPL-2.0
/*
 * The last steps from one client to the next: revoked pages that are free of
 * pins are zeroed, and go back to the region. A worker does this in the
 * background, and so does anyone who needs the pages sooner.
 */
#include <linux/sched/signal.h>

#include <devmempool/l1.h>
#include <devmempool/limits.h>

/*
 * Looks at the next run of @set in [*at, end), and moves *at past it. A pinned
 * run is set aside; any other becomes the one that is being scrubbed.
 */
static int pick_run(struct dmp_l1 *l1, struct dmp_spanset *set, u64 *at, u64 end)
{
	struct dmp_span *span = dmp_spanset_from(set, *at);
	bool pinned = false;
	u64 start, len;

	if (!span || span->start >= end) {
		*at = end;
		return 0;
	}
	start = max(*at, span->start);
	len = min(min(end, dmp_span_end(span)) - start, DMP_STEP_BYTES);
	if (!READ_ONCE(l1->region->unloading))
		len = dmp_memory_pin_run(&l1->region->memory, start, len, &pinned);
	*at = start + len;
	if (pinned && set == &l1->pinned)
		return 0;
	span = dmp_spanset_cut(set, span, start, len);
	if (!span)
		return -ENOMEM;
	if (pinned)
		dmp_spanset_add(&l1->pinned, span);
	else
		l1->scrubbing = span;
	return 0;
}

static int scrub_step(struct dmp_l1 *l1, struct dmp_spanset *set, u64 *at, u64 end)
{
	struct dmp_span *span;
	u64 len;
	int err;

	lockdep_assert_held(&l1->scrub_lock);
	mutex_lock(&l1->lock);
	err = pick_run(l1, set, at, end);
	span = l1->scrubbing;
	mutex_unlock(&l1->lock);
	if (!span)
		return err;

	len = span->len;
	if (!READ_ONCE(l1->region->unloading))
		err = dmp_memory_zero(&l1->region->memory, span->start, len);

	mutex_lock(&l1->lock);
	l1->scrubbing = NULL;
	if (err) {
		dmp_spanset_add(&l1->revoked, span);
		dmp_l1_kick(l1);
	} else {
		l1->zeroed += len;
		dmp_l1_give_back(l1, span);
	}
	mutex_unlock(&l1->lock);
	/* No survey counts pinned pages. */
	if (set == &l1->pinned)
		dmp_waiters_notify(&l1->region->waiters, len);
	return err;
}

static int scrub_set(struct dmp_l1 *l1, struct dmp_spanset *set, u64 start, u64 end)
{
	int err = 0;

	while (!err && start < end) {
		if (fatal_signal_pending(current) || mutex_lock_killable(&l1->scrub_lock))
			return -EINTR;
		err = scrub_step(l1, set, &start, end);
		mutex_unlock(&l1->scrub_lock);
		cond_resched();
	}
	return err;
}

/**
 * dmp_l1_scrub() - scrub the revoked pages of a range; call with no lock held
 * @l1: their owner
 * @start: the range's first address, page-aligned
 * @end: its end, page-aligned or U64_MAX
 *
 * Also waits for a step that someone else has begun.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_l1_scrub(struct dmp_l1 *l1, u64 start, u64 end)
{
	return scrub_set(l1, &l1->revoked, start, end);
}

/* Likewise for the pages whose pins have ended. Nothing tells of that, so we look. */
int dmp_l1_scrub_pinned(struct dmp_l1 *l1)
{
	if (RB_EMPTY_ROOT(&l1->pinned.by_start))
		return 0;
	return scrub_set(l1, &l1->pinned, 0, U64_MAX);
}
