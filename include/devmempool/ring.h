/* SPDX-License-Identifier: GPL-2.0 */
/* The frees that userspace leaves on a stream's shared page. */
#ifndef _DEVMEMPOOL_RING_H
#define _DEVMEMPOOL_RING_H

#include <devmempool/pending.h>

void dmp_ring_read(struct dmp_stream *stream, u32 tail);

/* Refreshes all but the ring, and returns the tail up to which the caller must read that. */
static __always_inline u32 dmp_ring_look(struct dmp_stream *stream)
{
	/* Pairs with userspace's release. First, so that we know every point that an entry names. */
	u32 tail = smp_load_acquire(&stream->timeline.page->tail);

	lockdep_assert_held(&stream->lock);
	if (dmp_timeline_refresh(&stream->timeline))
		dmp_stream_progress(stream);
	if (unlikely(!RB_EMPTY_ROOT(&stream->pending.shared)))
		dmp_pending_retire_some_shared(stream);
	return tail;
}

static inline u32 dmp_ring_next(u32 index)
{
	return index + 1 == DEVMEMPOOL_RING_ENTRIES ? 0 : index + 1;
}

/* Says that the entries before @head have been read. */
static inline void dmp_ring_advance(struct dmp_stream *stream, u32 head)
{
	stream->head = head;
	/* Pairs with userspace's acquire: it writes over an entry only after we have read it. */
	smp_store_release(&stream->timeline.page->head, head);
}

/* Whether dmp_block_put() would do no more than end the block and make its span idle. */
static inline bool dmp_block_is_idle_at_once(const struct dmp_stream *stream,
					     const struct dmp_block *block, u64 point)
{
	return !block->detail && block->references == 1 &&
	       max(block->stamp, point) <= dmp_timeline_completed(&stream->timeline);
}

#endif /* _DEVMEMPOOL_RING_H */
