/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The ladder that an allocation climbs, each rung dearer than the last:
 *
 * 1. the stream's own cache, or its own pending memory if the device alone will use it;
 * 2. L1, once the stream's cache and then its siblings' have been emptied into it,
 *    which is left out while most of the region is unused;
 * 3. the region's idle pages;
 * 4. a survey of all idle memory, and taking back just what serves;
 * 5. waiting, if the caller allows it;
 * 6. a failure, with its reason.
 *
 * A caller locks the stream, then:
 *
 *	dmp_ladder_begin(&ladder);
 *	do
 *		err = take every block, or discard them all;
 *	while (dmp_ladder_retry(&ladder, &err));
 *	dmp_ladder_end(&ladder);
 *
 * The stream's lock is dropped for rungs 2, 4 and 5, but the stream stays.
 */
#ifndef _DEVMEMPOOL_LADDER_H
#define _DEVMEMPOOL_LADDER_H

#include <devmempool/l2.h>
#include <devmempool/pending.h>
#include <devmempool/shortage.h>

/**
 * struct dmp_ladder - one call's climb; the caller sets the first five fields and zeroes the rest
 * @client: who asks
 * @stream: on which stream
 * @deadline: until when it may wait
 * @label: for the report of a failure
 * @flags: likewise, enum devmempool_alloc_flags
 * @missed: it has gone beyond the first rung
 * @held_back: an earlier waiter needs the stream's pending memory
 * @again: it is to wait and try again
 * @retrying: it has waited, and has yet to climb again
 * @largest: after a shortage, the largest span that could be had
 * @wait: its place in the region's queue, once it has had to wait
 */
struct dmp_ladder {
	struct dmp_client *client;
	struct dmp_stream *stream;
	u64 deadline;
	const char *label;
	u32 flags;
	bool missed;
	bool held_back;
	bool again;
	bool retrying;
	u64 largest;
	struct dmp_wait *wait;
};

void dmp_ladder_give_way(struct dmp_ladder *ladder);
int dmp_ladder_wait(struct dmp_ladder *ladder);
void dmp_ladder_stop_waiting(struct dmp_ladder *ladder);
struct dmp_block *dmp_ladder_climb(struct dmp_ladder *ladder, const struct dmp_need *need);
struct dmp_block *dmp_ladder_take_at(struct dmp_ladder *ladder, const struct dmp_need *need,
				     u64 start, bool reclaim);
int dmp_ladder_fall(struct dmp_ladder *ladder, struct dmp_survey *survey,
		    const struct dmp_need *need, bool denied);
int dmp_ladder_cleanse(struct dmp_ladder *ladder, struct list_head *blocks);

/* The caller's flags, and those that the kind of block implies: an arena is always zeroed. */
static inline u32 dmp_ladder_flags(const struct dmp_region *region, u32 kind, u32 flags)
{
	if (unlikely(kind == DEVMEMPOOL_KIND_ARENA) &&
	    dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_CPU))
		flags |= DEVMEMPOOL_ALLOC_ZERO;
	return flags;
}

static inline void dmp_ladder_begin(struct dmp_ladder *ladder)
{
	lockdep_assert_held(&ladder->stream->lock);
	ladder->stream->busy++;
	if (unlikely(dmp_waiters_any(&ladder->client->region->waiters)))
		dmp_ladder_give_way(ladder);
}

/* Whether an allocation with these flags may have its stream's pending memory. */
static inline bool dmp_may_reuse(const struct dmp_region *region, u32 flags)
{
	if (flags & (DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_EXPORTABLE))
		return false;
	return flags & DEVMEMPOOL_ALLOC_DEVICE_ONLY ||
	       !dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_CPU);
}

/* A block that is being built, with the memory that @need asks for; or an ERR_PTR(). */
static inline struct dmp_block *dmp_ladder_take(struct dmp_ladder *ladder,
						const struct dmp_need *need)
{
	struct dmp_stream *stream = ladder->stream;
	struct dmp_span *idle = dmp_place_cached(&stream->pool.idle, &need->shape);
	struct dmp_block *block;

	if (unlikely(!idle || ladder->held_back || !need->max_extents ||
		     dmp_stream_over_limit(stream)))
		return dmp_ladder_climb(ladder, need);
	block = dmp_block_new(stream);
	if (IS_ERR(block))
		return block;
	block->span = dmp_pool_take(&stream->pool, idle, dmp_place_in(idle, &need->shape),
				    need->shape.len);
	if (likely(block->span))
		return block;
	dmp_block_discard(stream, block);
	return ERR_PTR(-ENOMEM);
}

/* Whether the blocks need dmp_ladder_cleanse(). */
static inline bool dmp_ladder_must_cleanse(const struct dmp_ladder *ladder)
{
	return ladder->flags & DEVMEMPOOL_ALLOC_ZERO ||
	       !dmp_memory_can(&ladder->client->region->memory, DEVMEMPOOL_CAP_COHERENT);
}

/* After an attempt that ended with *@err: waits and returns true, or leaves the final result. */
static inline bool dmp_ladder_retry(struct dmp_ladder *ladder, int *err)
{
	if (likely(!ladder->again))
		return false;
	*err = dmp_ladder_wait(ladder);
	return !*err;
}

/* Unlocks the stream. */
static inline void dmp_ladder_end(struct dmp_ladder *ladder)
{
	struct dmp_stream *stream = ladder->stream;

	stream->busy--;
	if (unlikely(ladder->missed)) {
		stream->l2_misses++;
		dmp_l2_sample(stream);
	}
	dmp_stream_unlock(stream);
	if (unlikely(ladder->wait))
		dmp_ladder_stop_waiting(ladder);
}

#endif /* _DEVMEMPOOL_LADDER_H */
