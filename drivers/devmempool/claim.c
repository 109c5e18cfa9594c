// SPDX-License-Identifier: GPL-2.0
/* Gathering a range in L2. All that can fail comes before any pending memory is touched. */
#include <devmempool/claim.h>
#include <devmempool/l2.h>
#include <devmempool/pending.h>

/* Borrows what is neither idle in L2 nor among the spans of @reusable, which may be NULL. */
static int borrow_gaps(struct dmp_stream *stream, const struct dmp_spanset *reusable, u64 start,
		       u64 end)
{
	int err = 0;

	while (!err && start < end) {
		const struct dmp_span *next = dmp_spanset_from(&stream->pool.idle, start), *other;
		u64 gap_end, resume;

		other = reusable ? dmp_spanset_from(reusable, start) : NULL;
		if (!next || (other && other->start < next->start))
			next = other;
		gap_end = next ? min(next->start, end) : end;
		resume = next ? dmp_span_end(next) : end;
		if (gap_end > start)
			err = dmp_l2_borrow(stream, start, gap_end - start);
		start = resume;
	}
	return err;
}

/**
 * dmp_stream_claim() - allocate a range
 * @stream: the stream, locked
 * @start: the range's first address
 * @len: its length
 * @stamp: NULL; or, to reuse the stream's pending memory too, the new block's
 *	stamp, which is raised to that memory's
 *
 * Return: the span, occupied; or an ERR_PTR() as from dmp_l1_take(), or of -EMFILE.
 */
struct dmp_span *dmp_stream_claim(struct dmp_stream *stream, u64 start, u64 len, u64 *stamp)
{
	struct dmp_spanset *reusable = stamp ? &stream->pending.spans : NULL;
	struct dmp_pool *pool = &stream->pool;
	u64 end = start + len;
	struct dmp_span *span;
	int err;

	lockdep_assert_held(&stream->lock);
	err = borrow_gaps(stream, reusable, start, end);
	if (!err && reusable)
		err = dmp_pending_split(stream, start) ?: dmp_pending_split(stream, end);
	err = err ?: dmp_spanset_reserve(&pool->idle, DMP_CUT_NODES);
	if (err) {
		dmp_l2_trim(stream);
		return ERR_PTR(err);
	}
	while (reusable && (span = dmp_spanset_from(reusable, start)) && span->start < end) {
		u64 inherited = dmp_pending_take(stream, span);

		*stamp = max(*stamp, inherited);
	}
	return dmp_pool_take(pool, dmp_spanset_at(&pool->idle, start), start, len);
}
