/* SPDX-License-Identifier: MIT */
/* The table of live blocks, which any thread may read with no lock. */
#ifndef DMP_RECORD_H
#define DMP_RECORD_H

#include "internal.h"

#pragma GCC visibility push(hidden)

/*
 * A tag is the handle, with these bits in place of the slot, which the record's
 * position gives. Handles never repeat, so one compare-and-swap on the tag
 * settles who frees a block, or who starts to track it.
 */
#define TAG_LIVE	1
#define TAG_TRACKED	2
#define TAG_IMPORTED	4
#define TAG_BITS	((1ULL << DEVMEMPOOL_HANDLE_SLOT_BITS) - 1)

struct record {
	__aligned_u64 tag;
	__aligned_u64 length;
	struct dmp_stream *stream;
	struct tracked *tracked;
	/* Only while it is not tracked. Destroying a stream ends these by changing its id. */
	__aligned_u64 stream_id;
	uint64_t offset;
	uint64_t dev;
	uint64_t size;
} __attribute__((__aligned__(64)));

struct record *dmpi_add_records(struct dmp_pool *pool, uint64_t handle);
void dmpi_free_records(struct dmp_pool *pool);

static inline FORCED __u64 make_tag(uint64_t handle, unsigned int bits)
{
	return (handle & ~TAG_BITS) | bits;
}

static inline FORCED struct record *record_at(struct dmp_pool *pool, uint64_t handle)
{
	uint32_t slot = DEVMEMPOOL_HANDLE_SLOT(handle);
	struct record *chunk = load_acquire(&pool->records[slot >> RECORD_CHUNK_BITS]);

	return likely(chunk) ? chunk + slot % RECORDS_PER_CHUNK : NULL;
}

/* NULL if there is no memory. */
static inline FORCED struct record *record_for(struct dmp_pool *pool, uint64_t handle)
{
	struct record *record = record_at(pool, handle);

	return likely(record) ? record : dmpi_add_records(pool, handle);
}

static inline FORCED void record_publish(struct record *record, struct dmp_stream *stream,
					 const struct dmp_block *block, unsigned int bits)
{
	/* A destroyed stream leaves its tags, which must not be seen beside the new stream. */
	store_relaxed(&record->tag, 0);
	store_release(&record->stream, stream);
	store_release(&record->stream_id, stream->id);
	store_relaxed(&record->length, block->length);
	record->offset = block->offset;
	record->dev = block->dev;
	record->size = block->size;
	/* Ordered before the caller's look at pool->indexing; pairs with build_index(). */
	store_ordered(&record->tag, make_tag(block->handle, bits));
}

static inline FORCED bool record_swap_tag(struct record *record, __u64 from, __u64 to)
{
	return __atomic_compare_exchange_n(&record->tag, &from, to, false, __ATOMIC_ACQ_REL,
					   __ATOMIC_ACQUIRE);
}

/* The stream of a live block that is not tracked, or NULL. Confirm it with record_swap_tag(). */
static inline FORCED struct dmp_stream *untracked_stream(struct record *record, uint64_t handle)
{
	struct dmp_stream *stream;

	if (unlikely(!record || load_acquire(&record->tag) != make_tag(handle, TAG_LIVE)))
		return NULL;
	stream = load_acquire(&record->stream);
	if (unlikely(load_acquire(&record->stream_id) != load_relaxed(&stream->id)))
		return NULL;
	return stream;
}

static inline FORCED bool is_tracked(struct record *record, uint64_t handle)
{
	return record && (load_acquire(&record->tag) & ~(__u64)TAG_IMPORTED) ==
			 make_tag(handle, TAG_LIVE | TAG_TRACKED);
}

/* In this order, since a block may become tracked meanwhile, but never the reverse. */
static inline FORCED struct record *live_record(struct dmp_pool *pool, uint64_t handle)
{
	struct record *record = record_at(pool, handle);

	return untracked_stream(record, handle) || is_tracked(record, handle) ? record : NULL;
}

static inline int check_live(const struct dmp_block *block)
{
	int err = check_block(block);

	if (err)
		return err;
	return live_record(block->pool, block->handle) ? 0 : dmpi_fail_stale(block->handle);
}

#pragma GCC visibility pop

#endif
