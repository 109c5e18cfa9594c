// SPDX-License-Identifier: GPL-2.0
/* Reading the ring. It may hold anything, so each field is read once and then checked. */
#include <devmempool/l2.h>
#include <devmempool/pending.h>
#include <devmempool/ring.h>

static void end_run(struct dmp_stream *stream, struct dmp_span *run)
{
	u64 len = run->len;

	dmp_spanset_add(&stream->pool.idle, run);
	dmp_waiters_notify(&stream->region->waiters, dmp_idle_gain(len, 1));
}

/* A batch is mostly freed in order, so spans that touch are joined before they meet the trees. */
static struct dmp_span *extend_run(struct dmp_stream *stream, struct dmp_span *run,
				   struct dmp_span *span)
{
	dmp_pool_vacate(&stream->pool, span->len);
	if (!run)
		return span;
	if (dmp_span_end(run) != span->start) {
		if (dmp_span_end(span) != run->start) {
			end_run(stream, run);
			return span;
		}
		run->start = span->start;
	}
	run->len += span->len;
	dmp_spanset_keep_node(&stream->pool.idle, span);
	return run;
}

/* Frees the blocks of the entries before @tail. */
void dmp_ring_read(struct dmp_stream *stream, u32 tail)
{
	struct devmempool_stream_page *page = stream->timeline.page;
	bool keeps_all = dmp_l2_keeps_all(stream);
	struct dmp_span *run = NULL;
	u32 head = stream->head;

	lockdep_assert_held(&stream->lock);
	if (tail >= DEVMEMPOOL_RING_ENTRIES || stream->timeline.detached)
		return;
	while (head != tail) {
		u64 handle = READ_ONCE(page->ring[head].handle);
		u64 point = READ_ONCE(page->ring[head].point);
		struct dmp_block *block;

		head = dmp_ring_next(head);
		block = dmp_stock_find(&stream->stock, &stream->commons->handles, handle);
		if (unlikely(!dmp_block_is_live_on(block, stream, handle))) {
			WRITE_ONCE(page->rejected, ++stream->rejected);
		} else if (likely(keeps_all && dmp_block_is_idle_at_once(stream, block, point))) {
			dmp_block_end(stream, block, max(block->stamp, point));
			run = extend_run(stream, run, block->span);
			dmp_block_delete(stream, block);
		} else {
			dmp_block_put(stream, block,
				      min(point, dmp_timeline_submitted(&stream->timeline)));
		}
	}
	if (run)
		end_run(stream, run);
	dmp_ring_advance(stream, head);
}
