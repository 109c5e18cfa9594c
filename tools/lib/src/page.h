/* SPDX-License-Identifier: MIT */
/* The library's side of a stream's shared page. */
#ifndef DMP_PAGE_H
#define DMP_PAGE_H

#include "internal.h"

#pragma GCC visibility push(hidden)

void dmpi_wake_listeners(struct dmp_stream *stream);

/*
 * Follows a sequentially consistent write to the page. A waiter raises its flag
 * and then reads the page, so one of the two sees the other.
 */
static inline FORCED void tell_listeners(struct dmp_stream *stream)
{
	if (unlikely(load_ordered(&stream->page->listeners) ||
		     load_ordered(&stream->pool->page->listeners)))
		dmpi_wake_listeners(stream);
}

/* Writes all the frees or none. A thread that finds the ring taken or full makes a call instead. */
static inline FORCED bool ring_push(struct dmp_stream *stream, const uint64_t *handles,
				    uint32_t count, uint64_t point)
{
	struct devmempool_stream_page *page = stream->page;
	uint32_t tail, head, room;

	if (unlikely(!page || __atomic_test_and_set(&stream->ring_taken, __ATOMIC_ACQUIRE)))
		return false;
	tail = load_relaxed(&page->tail);
	head = load_acquire(&page->head);
	room = (head > tail ? head : head + DEVMEMPOOL_RING_ENTRIES) - tail - 1;
	if (unlikely(room < count || tail >= DEVMEMPOOL_RING_ENTRIES)) {
		__atomic_clear(&stream->ring_taken, __ATOMIC_RELEASE);
		return false;
	}
	for (uint32_t i = 0; i < count; i++) {
		page->ring[tail].handle = handles[i];
		page->ring[tail].point = point;
		if (++tail == DEVMEMPOOL_RING_ENTRIES)
			tail = 0;
	}
	store_ordered(&page->tail, tail);
	__atomic_clear(&stream->ring_taken, __ATOMIC_RELEASE);
	tell_listeners(stream);
	return true;
}

#pragma GCC visibility pop

#endif
