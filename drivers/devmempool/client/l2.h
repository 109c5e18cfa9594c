/* SPDX-License-Identifier: GPL-2.0 */
/* A block's way out of a stream's cache and back into it. */
#ifndef _DEVMEMPOOL_L2_H
#define _DEVMEMPOOL_L2_H

#include <trace/events/devmempool.h>

#include "client/lease.h"

/* The most idle spans that a stream keeps, so that draining it is bounded work. */
#define DMP_L2_MAX_SPANS	512
/* Another client stops freeing, and unlocks the stream, once it has done this many spans. */
#define DMP_VISIT_SPANS		64

/* l2.c; all but the first two need the stream's lock */
void dmp_l2_states(const struct dmp_stream *stream, u64 leased, u64 *bytes);
bool dmp_l2_publish(struct dmp_stream *stream, const u64 *bytes, const unsigned int *seq);
void dmp_l2_count_as_live(struct dmp_stream *stream);
void dmp_l2_sample(struct dmp_stream *stream);
bool dmp_l2_recycle_some(struct dmp_stream *stream, u64 keep);
u64 dmp_l2_recycle(struct dmp_stream *stream, u64 keep);
void dmp_l2_trim(struct dmp_stream *stream);
void dmp_l2_free_slow(struct dmp_stream *stream, struct dmp_span *span);
int dmp_l2_lock_l1(struct dmp_stream *stream);
void dmp_l2_unlock_l1(struct dmp_stream *stream);
int dmp_l2_refill(struct dmp_stream *stream, const struct dmp_fit *fit, struct dmp_claim *claim);
int dmp_l2_take(struct dmp_stream *stream, const struct dmp_fit *fit, bool steal,
		struct dmp_claim *claim);
int dmp_l2_take_back(struct dmp_stream *stream, struct dmp_range range, struct dmp_claim *claim);
int dmp_l2_borrow(struct dmp_stream *stream, struct dmp_range range, enum dmp_reach reach,
		  struct dmp_claim *claim);

/* fixed.c; these need the stream's lock */
int dmp_stream_make_fixed(struct dmp_stream *stream, struct dmp_range range);
struct dmp_block *dmp_stream_whole(struct dmp_stream *stream);
void dmp_stream_unfix(struct dmp_stream *stream);
struct dmp_range dmp_stream_fixed_range(struct dmp_stream *stream);
int dmp_stream_name_addresses(struct dmp_stream *stream, u64 address, bool client_is_busy);

static inline bool dmp_stream_is_exported(const struct dmp_stream *stream)
{
	return stream->whole && dmp_block_is_exported(stream->whole);
}

/* Whether any other stream, of its own client or not, has memory. */
static inline bool dmp_stream_has_company(const struct dmp_stream *stream)
{
	return dmp_peek(stream->client->l1.hints.in_streams) != stream->pool.held.now;
}

/* Whether the cache is to go to L1, so that a client with no block places as a new one does. */
static inline bool dmp_l2_is_stale(const struct dmp_stream *stream)
{
	if (dmp_stream_occupied(stream) || dmp_stream_has_company(stream))
		return false;
	/* Or the cache and the middle do not make one hole of the largest segment. */
	return stream->partial ||
	       stream->pool.held.now + dmp_range_len(dmp_peek(stream->client->l1.hints.middle)) <
	       dmp_range_len(stream->region->arena);
}

/* The span of the cache in which a request goes, at *start; or NULL, to ask L1. */
static inline struct dmp_span *dmp_l2_find(const struct dmp_stream *stream,
					   const struct dmp_fit *fit, u64 *start)
{
	struct dmp_range hole;
	struct dmp_span *span;

	if (likely(!stream->pool.settings.fixed))
		return dmp_l2_is_stale(stream) ? NULL : dmp_place_cached(&stream->pool.idle, fit, start);
	span = dmp_place_find(&stream->pool.idle, fit, DMP_NO_MIDDLE, &hole);
	if (span)
		*start = dmp_place_within(hole, fit);
	return span;
}

/* Whether no setting bounds the cache, as is the default. */
static inline bool dmp_settings_keep_all(const struct dmp_settings *settings)
{
	return (settings->limit & settings->keep_idle & settings->layer_spans &
		settings->direct_from) == U64_MAX;
}

static inline bool dmp_l2_keeps_all(const struct dmp_stream *stream)
{
	return dmp_settings_keep_all(&stream->pool.settings);
}

/* Takes back an occupied span that no work touches. Never fails. */
static inline void dmp_l2_free(struct dmp_stream *stream, struct dmp_span *span)
{
	stream->gained = true;
	if (likely(dmp_l2_keeps_all(stream) && stream->pool.idle.count.spans < DMP_L2_MAX_SPANS))
		dmp_pool_free(&stream->pool, span);
	else
		dmp_l2_free_slow(stream, span);
}

/*
 * A block's way from its last reference to idle memory. It waits for its
 * keepers, then for the other streams that use it, then for its own. None of
 * that needs memory, and all of it needs the stream's lock.
 */

#define dmp_pending_for_each(block, root)					\
	for (block = rb_entry_safe(rb_first(root), struct dmp_block, waiting); block;	\
	     block = rb_entry_safe(rb_next(&block->waiting), struct dmp_block, waiting))

/* An empty block, on no list; or an ERR_PTR(). */
static inline struct dmp_block *dmp_block_new(struct dmp_stream *stream)
{
	struct dmp_block *block = dmp_handle_cache_take(&stream->handle_cache,
							&stream->client->handles);

	if (IS_ERR(block))
		return block;
	WRITE_ONCE(block->stream, stream);
	block->state = DMP_BLOCK_BUILDING;
	block->stamp = 0;
	return block;
}

/* Puts a plain block, whose memory has gone elsewhere, back in the handle cache. */
static inline void dmp_block_delete(struct dmp_stream *stream, struct dmp_block *block)
{
	block->span = NULL;
	block->padding_clear = false;
	block->state = DMP_BLOCK_UNUSED;
	WRITE_ONCE(block->stream, NULL);
	dmp_handle_cache_put(&stream->handle_cache, &stream->client->handles, block);
}

void dmp_block_tally(struct dmp_stream *stream, struct dmp_block *block, bool live);
void dmp_block_count(struct dmp_stream *stream, struct dmp_block *block, u64 len);
void dmp_block_event(struct dmp_stream *stream, const struct dmp_block *block,
		     enum devmempool_event_type type);

/* Makes live a block that has its memory, and is on no list. Every block begins here. */
static inline void dmp_block_begin(struct dmp_stream *stream, struct dmp_block *block)
{
	block->state = DMP_BLOCK_LIVE;
	block->references = 1;
	list_add_tail(&block->node, &stream->blocks);
	stream->nr_blocks++;
	stream->pool.allocations++;
	dmp_watermark_add(&stream->pool.requested, block->requested);
}

/**
 * dmp_block_publish() - begin a block that the module has placed, and tell of it
 * @stream: its stream
 * @block: the block, with its memory, and on no list
 * @out: takes its description
 */
static __always_inline void dmp_block_publish(struct dmp_stream *stream, struct dmp_block *block,
					      struct devmempool_block *out)
{
	dmp_block_describe(block, &stream->region->memory, out);
	if (unlikely(block->ext))
		dmp_block_count(stream, block, out->length);
	dmp_block_begin(stream, block);
	if (unlikely(dmp_recorders_any(&stream->region->recorders)))
		dmp_block_event(stream, block, DEVMEMPOOL_EVENT_ALLOC);
	if (trace_dmp_alloc_enabled())
		trace_dmp_alloc(stream->client->who.client, dmp_stream_id(stream), block->handle,
				out->address, out->length);
	out->address += dmp_block_shift(stream, block);
}

void dmp_block_put(struct dmp_stream *stream, struct dmp_block *block, u64 stamp);
void dmp_stream_read_ring(struct dmp_stream *stream, u32 tail);
void dmp_block_discard(struct dmp_stream *stream, struct dmp_block *block);
void dmp_block_tell_end(struct dmp_stream *stream, const struct dmp_block *block);
void dmp_block_await(struct dmp_stream *stream, struct dmp_block *block, u64 stamp);
void dmp_block_unexport(struct dmp_stream *stream, struct dmp_block *block);
u64 dmp_stream_free_blocks(struct dmp_stream *stream);
void dmp_block_transfer(struct dmp_block *block, struct dmp_stream *from, struct dmp_stream *to);

bool dmp_stream_may_go_on(struct dmp_stream *stream, u32 spans, u32 *steps);
void dmp_pending_retire(struct dmp_stream *stream);
void dmp_pending_retire_alone(struct dmp_stream *stream, u64 point);
void dmp_pending_catch_up(struct dmp_stream *stream);
void dmp_pending_retire_shared(struct dmp_stream *stream);
void dmp_pending_transfer(struct dmp_stream *from, struct dmp_stream *to);
int dmp_pending_split(struct dmp_stream *stream, u64 address);
u64 dmp_pending_take(struct dmp_stream *stream, struct dmp_span *span);

#endif /* _DEVMEMPOOL_L2_H */
