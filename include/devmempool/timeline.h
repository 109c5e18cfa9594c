/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A stream's two counters, its shared page and its fences.
 *
 * A timeline changes under its stream's lock, but other streams peek at it with
 * no lock. That is safe because it lasts as long as its client: when a stream
 * is destroyed its timeline only loses its id, and it is drained by then.
 */
#ifndef _DEVMEMPOOL_TIMELINE_H
#define _DEVMEMPOOL_TIMELINE_H

#include <linux/atomic.h>
#include <linux/devmempool.h>
#include <linux/list.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#define DMP_NO_STREAM	U64_MAX

struct dma_fence;

/**
 * struct dmp_timeline - a timeline
 * @id: its stream's id, or DMP_NO_STREAM
 * @submitted: the submitted point
 * @completed: the completed point
 * @page: the shared page; nothing read from it is trusted
 * @fences: fences that have yet to complete their points, in order
 * @nr_fences: how many
 * @detached: the client has ended, so the page no longer counts
 * @awaited: a block of another stream has waited for it, or may
 * @last_fenced: the point of the latest fence
 * @watch: the point that poll() looks for, or 0
 * @sleepers: threads that wait for a point
 * @busy_since: when it last had work and completed none, in jiffies
 * @progress_at: when it last completed a point, in jiffies; or 0
 * @progress: woken when it completes a point
 * @pollers: likewise, for the watched point
 * @signalled: queued when a fence signals; the stream supplies the function
 */
struct dmp_timeline {
	atomic64_t id;
	atomic64_t submitted;
	atomic64_t completed;
	struct devmempool_stream_page *page;
	struct list_head fences;
	unsigned int nr_fences;
	bool detached;
	bool awaited;
	u64 last_fenced;
	u64 watch;
	unsigned int sleepers;
	u64 busy_since;
	u64 progress_at;
	wait_queue_head_t progress;
	wait_queue_head_t *pollers;
	struct work_struct signalled;
};

static inline u64 dmp_timeline_id(const struct dmp_timeline *timeline)
{
	return atomic64_read(&timeline->id);
}

static inline u64 dmp_timeline_submitted(const struct dmp_timeline *timeline)
{
	return atomic64_read(&timeline->submitted);
}

static inline u64 dmp_timeline_completed(const struct dmp_timeline *timeline)
{
	return atomic64_read(&timeline->completed);
}

static inline bool dmp_timeline_drained(const struct dmp_timeline *timeline)
{
	return dmp_timeline_completed(timeline) == dmp_timeline_submitted(timeline);
}

/* Reads a counter of the shared page in one piece, on 32-bit CPUs too. */
static inline u64 dmp_shared_read(const __u64 *counter)
{
	return atomic64_read_acquire((const atomic64_t *)counter);
}

bool dmp_timeline_catch_up(struct dmp_timeline *timeline);

/* Takes in what the page and the fences say. Returns whether a point completed. */
static inline bool dmp_timeline_refresh(struct dmp_timeline *timeline)
{
	if (dmp_shared_read(&timeline->page->completed) <= dmp_timeline_completed(timeline) &&
	    dmp_shared_read(&timeline->page->submitted) <= dmp_timeline_submitted(timeline) &&
	    !timeline->nr_fences)
		return false;
	return dmp_timeline_catch_up(timeline);
}

int dmp_timeline_init(struct dmp_timeline *timeline, wait_queue_head_t *pollers,
		      work_func_t signalled);
void dmp_timeline_fini(struct dmp_timeline *timeline);
void dmp_timeline_start(struct dmp_timeline *timeline, u64 id);
void dmp_timeline_stop(struct dmp_timeline *timeline);
int dmp_timeline_submit(struct dmp_timeline *timeline);
bool dmp_timeline_complete(struct dmp_timeline *timeline, u64 point);
int dmp_timeline_add_fence(struct dmp_timeline *timeline, u64 point, struct dma_fence *fence);
void dmp_timeline_listen(struct dmp_timeline *timeline);
u64 dmp_timeline_stalled_ms(const struct dmp_timeline *timeline);
bool dmp_timeline_moved_since(const struct dmp_timeline *timeline, u64 since);

/* These need no lock. */
u64 dmp_timeline_peek_submitted(const struct dmp_timeline *timeline);
bool dmp_timeline_reached(const struct dmp_timeline *timeline, u64 id, u64 point);

#endif /* _DEVMEMPOOL_TIMELINE_H */
