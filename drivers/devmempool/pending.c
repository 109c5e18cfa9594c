// SPDX-License-Identifier: GPL-2.0
/* Freeing a block, and deciding when its memory is idle. */
#include <devmempool/backlog.h>
#include <devmempool/l2.h>
#include <devmempool/pending.h>
#include <devmempool/window.h>

#define AWAITED_PER_CALL	16

#define block_of(item) dmp_keyed_entry(item, struct dmp_block, awaits)

/* Returns a record, whose memory has gone elsewhere, to the stock. */
static void delete_record(struct dmp_stream *stream, struct dmp_block *block)
{
	if (unlikely(block->detail))
		dmp_detail_free(block->detail);
	block->detail = NULL;
	block->kind = DEVMEMPOOL_KIND_PLAIN;
	dmp_block_delete(stream, block);
}

static void free_extents(struct dmp_stream *stream, const struct dmp_block *block)
{
	u32 i;

	for (i = 0; i < dmp_block_nr_spans(block); i++) {
		dmp_l2_free(stream, dmp_block_span(block, i));
		cond_resched();
	}
}

static u64 gain_from(const struct dmp_block *block)
{
	return dmp_idle_gain(dmp_block_len(block), dmp_block_nr_spans(block));
}

static void notify_waiters(struct dmp_stream *stream, const struct dmp_block *block, u64 gain)
{
	/* A waiter that undoes its own attempt must wake neither itself nor another like it. */
	if (block->state != DMP_BLOCK_BUILDING ||
	    !dmp_waiters_include_caller(&stream->region->waiters))
		dmp_waiters_notify(&stream->region->waiters, gain);
}

static void make_idle(struct dmp_stream *stream, struct dmp_block *block)
{
	u64 gain = gain_from(block);

	if (likely(block->span))
		dmp_l2_free(stream, block->span);
	else
		free_extents(stream, block);
	notify_waiters(stream, block, gain);
	delete_record(stream, block);
}

static struct dmp_use *awaited_use(const struct dmp_block *block)
{
	return &block->detail->uses[block->detail->nr_uses - 1];
}

static bool use_is_over(const struct dmp_use *use)
{
	return dmp_timeline_reached(use->timeline, use->stream, use->point);
}

static bool shared_less(struct rb_node *a, const struct rb_node *b)
{
	const struct dmp_use *x = awaited_use(rb_entry(a, struct dmp_block, awaits.node));
	const struct dmp_use *y = awaited_use(rb_entry(b, struct dmp_block, awaits.node));

	return x->stream < y->stream || (x->stream == y->stream && x->point < y->point);
}

/* Queues a block behind a dma-buf or another stream, if there is one to wait for. */
static bool wait_for_others(struct dmp_pending *pending, struct dmp_block *block, u64 stamp)
{
	struct dmp_detail *detail = block->detail;

	detail->stamp = stamp;
	if (detail->exports) {
		block->state = DMP_BLOCK_EXPORTED;
		list_add(&block->node, &pending->exported);
		pending->exported_bytes += dmp_block_len(block);
		return true;
	}
	while (detail->nr_uses && use_is_over(awaited_use(block)))
		detail->nr_uses--;
	if (!detail->nr_uses)
		return false;
	block->state = DMP_BLOCK_SHARED;
	rb_add(&block->awaits.node, &pending->shared, shared_less);
	pending->shared_bytes += dmp_block_len(block);
	return true;
}

static void wait_for_stamp(struct dmp_pending *pending, struct dmp_block *block, u64 stamp)
{
	block->state = DMP_BLOCK_PENDING;
	dmp_backlog_add(&pending->own, block, stamp);
	pending->own_bytes += dmp_block_len(block);
	if (block->span)
		dmp_spanset_insert(&pending->spans, block->span);
}

/* Sends a block that is in no queue as far as it can go now. */
static void advance(struct dmp_stream *stream, struct dmp_block *block, u64 stamp)
{
	if (unlikely(block->detail) && wait_for_others(&stream->pending, block, stamp))
		return;
	if (stamp <= dmp_timeline_completed(&stream->timeline)) {
		make_idle(stream, block);
		return;
	}
	/* A device-only request that waits on this stream can use the memory already. */
	if (unlikely(stream->busy))
		notify_waiters(stream, block, gain_from(block));
	wait_for_stamp(&stream->pending, block, stamp);
}

/* Takes a freed block out of its queue, and returns its stamp. */
static u64 dequeue(struct dmp_pending *pending, struct dmp_block *block)
{
	u64 len = dmp_block_len(block);

	if (block->state == DMP_BLOCK_PENDING) {
		dmp_backlog_remove(&pending->own, block);
		pending->own_bytes -= len;
		if (block->span)
			dmp_spanset_remove(&pending->spans, block->span);
		return block->awaits.key;
	}
	if (block->state == DMP_BLOCK_SHARED) {
		dmp_keyed_remove(&pending->shared, &block->awaits);
		pending->shared_bytes -= len;
	} else {
		list_del(&block->node);
		pending->exported_bytes -= len;
	}
	return block->detail->stamp;
}

/* Ends what only a live block has, and notes how far the streams that use it have got. */
static void close_detail(struct dmp_stream *stream, struct dmp_detail *detail)
{
	u32 i;

	dmp_session_leave(&stream->commons->sessions, &detail->member);
	if (detail->window)
		dmp_window_close(&stream->commons->l1, detail->window);
	detail->window = NULL;
	for (i = 0; i < detail->nr_uses; i++)
		detail->uses[i].point = dmp_timeline_peek_submitted(detail->uses[i].timeline);
}

/* Tells the region's recorders, if any, about a live block. */
void dmp_block_record(struct dmp_stream *stream, const struct dmp_block *block,
		      enum devmempool_event_type type)
{
	struct devmempool_event event = {
		.client = stream->commons->who.client,
		.stream = dmp_stream_id(stream),
		.handle = block->handle,
		.length = block->requested,
		.type = type,
	};

	if (dmp_recorders_any(&stream->region->recorders) &&
	    block->kind != DEVMEMPOOL_KIND_IMPORTED)
		dmp_recorders_tell(&stream->region->recorders, &stream->commons->who, &event);
}

/* Drops a reference to a live block. @stamp has been submitted. */
void dmp_block_put(struct dmp_stream *stream, struct dmp_block *block, u64 stamp)
{
	lockdep_assert_held(&stream->lock);
	block->stamp = max(block->stamp, stamp);
	if (--block->references)
		return;
	dmp_block_end(stream, block, block->stamp);
	if (unlikely(block->detail))
		close_detail(stream, block->detail);
	advance(stream, block, block->stamp);
}

/* Ends a block that is being built, and is on no list. Its memory waits for its stamp. */
void dmp_block_discard(struct dmp_stream *stream, struct dmp_block *block)
{
	lockdep_assert_held(&stream->lock);
	if (block->detail)
		close_detail(stream, block->detail);
	advance(stream, block, block->stamp);
}

/* Likewise for one that carries memory which a live block has given up. */
void dmp_block_give_up(struct dmp_stream *stream, struct dmp_block *block)
{
	lockdep_assert_held(&stream->lock);
	block->state = DMP_BLOCK_PENDING;
	dmp_block_discard(stream, block);
}

/* Says that a dma-buf made from the block, live or freed, is gone. */
void dmp_block_unexport(struct dmp_stream *stream, struct dmp_block *block)
{
	lockdep_assert_held(&stream->lock);
	if (!--block->detail->exports && block->state == DMP_BLOCK_EXPORTED)
		advance(stream, block, dequeue(&stream->pending, block));
}

/* Frees every live block, whatever its references, and returns how many there were. */
u64 dmp_stream_free_blocks(struct dmp_stream *stream, bool spare_imports)
{
	struct dmp_block *block, *next;
	u64 count = stream->nr_blocks;

	lockdep_assert_held(&stream->lock);
	list_for_each_entry_safe(block, next, &stream->blocks, node) {
		cond_resched();
		if (spare_imports && block->kind == DEVMEMPOOL_KIND_IMPORTED)
			continue;
		block->references = 1;
		dmp_block_put(stream, block, dmp_timeline_submitted(&stream->timeline));
	}
	return count;
}

/* Makes idle what waited only for the stream's own completed points. */
void dmp_pending_retire(struct dmp_stream *stream)
{
	u64 completed = dmp_timeline_completed(&stream->timeline);
	struct dmp_block *block;

	lockdep_assert_held(&stream->lock);
	while ((block = dmp_backlog_due(&stream->pending.own, completed))) {
		dequeue(&stream->pending, block);
		make_idle(stream, block);
		if (unlikely(need_resched()))
			cond_resched();
	}
}

/* The first of the blocks that wait for the stream @id or a later one. */
static struct dmp_block *first_shared(const struct dmp_pending *pending, u64 id)
{
	struct rb_node *node = pending->shared.rb_node;
	struct dmp_block *found = NULL;

	while (node) {
		struct dmp_block *block = rb_entry(node, struct dmp_block, awaits.node);
		bool qualifies = awaited_use(block)->stream >= id;

		if (qualifies)
			found = block;
		node = qualifies ? node->rb_left : node->rb_right;
	}
	return found;
}

/*
 * Moves on what waited for the stream @id or a later one, passing over at most
 * @busy streams that are still at work. Returns the id to go on from, or 0.
 */
static u64 retire_shared_from(struct dmp_stream *stream, u64 id, unsigned int busy)
{
	struct dmp_block *block;

	lockdep_assert_held(&stream->lock);
	while ((block = first_shared(&stream->pending, id))) {
		u64 stamp;

		if (!use_is_over(awaited_use(block))) {
			if (!busy--)
				return id;
			id = awaited_use(block)->stream + 1;
			continue;
		}
		stamp = dequeue(&stream->pending, block);
		/* Here, so that a page that changes its mind cannot keep this loop going. */
		block->detail->nr_uses--;
		advance(stream, block, stamp);
		cond_resched();
	}
	return 0;
}

/* Moves on what waited for other streams. Each call looks at a few of them, in turn. */
void dmp_pending_retire_some_shared(struct dmp_stream *stream)
{
	stream->pending.next_awaited = retire_shared_from(stream, stream->pending.next_awaited,
							  AWAITED_PER_CALL);
}

/* Likewise for all of them, before a figure is given or memory is found to be short. */
void dmp_pending_retire_shared(struct dmp_stream *stream)
{
	stream->pending.next_awaited = retire_shared_from(stream, 0, UINT_MAX);
}

/* Moves a block's memory and record to another stream. Both are locked; it is on no list. */
void dmp_block_transfer(struct dmp_block *block, struct dmp_stream *from, struct dmp_stream *to)
{
	u32 i;

	lockdep_assert_held(&from->lock);
	lockdep_assert_held(&to->lock);
	for (i = 0; i < dmp_block_nr_spans(block); i++) {
		dmp_pool_disown(&from->pool, dmp_block_span(block, i)->len);
		dmp_pool_adopt(&to->pool, dmp_block_span(block, i)->len);
	}
	WRITE_ONCE(block->stream, to);
}

/* Moves all that a drained stream still has waiting to another. Its stamps are complete. */
void dmp_pending_transfer(struct dmp_stream *from, struct dmp_stream *to)
{
	struct dmp_pending *pending = &from->pending;
	struct dmp_block *block;

	while ((block = block_of(dmp_keyed_first(&pending->shared)) ?:
			list_first_entry_or_null(&pending->exported, struct dmp_block, node))) {
		dequeue(pending, block);
		dmp_block_transfer(block, from, to);
		advance(to, block, 0);
		cond_resched();
	}
}

/* Makes sure that no reusable pending span runs across @address. */
int dmp_pending_split(struct dmp_stream *stream, u64 address)
{
	struct dmp_span *span = dmp_spanset_at(&stream->pending.spans, address);
	struct dmp_block *block, *rest;
	u64 stamp;

	lockdep_assert_held(&stream->lock);
	if (!span || span->start == address)
		return 0;
	if (dmp_spanset_reserve(&stream->pool.idle, 1))
		return -ENOMEM;
	rest = dmp_block_new(stream);
	if (IS_ERR(rest))
		return PTR_ERR(rest);
	block = dmp_backlog_owner(&stream->pending.own, span);
	stamp = dequeue(&stream->pending, block);
	rest->span = dmp_pool_split(&stream->pool, span, address - span->start);
	wait_for_stamp(&stream->pending, block, stamp);
	wait_for_stamp(&stream->pending, rest, stamp);
	return 0;
}

/**
 * dmp_pending_take() - make a pending span idle before its time
 * @stream: its stream
 * @span: one of the reusable pending spans
 *
 * The caller must allocate it again, for the device only, before it unlocks.
 *
 * Return: the stamp that the new block inherits.
 */
u64 dmp_pending_take(struct dmp_stream *stream, struct dmp_span *span)
{
	struct dmp_block *block = dmp_backlog_owner(&stream->pending.own, span);
	u64 stamp = dequeue(&stream->pending, block);

	lockdep_assert_held(&stream->lock);
	delete_record(stream, block);
	dmp_pool_free(&stream->pool, span);
	return stamp;
}
