// SPDX-License-Identifier: GPL-2.0
/* Filling and emptying a stream's cache. */
#include <devmempool/l2.h>
#include <devmempool/trace.h>

/* Brings the client's and the region's demand up to date with this stream's. */
void dmp_l2_sample(struct dmp_stream *stream)
{
	s64 requested = stream->pool.requested.now - stream->sampled_requested;
	s64 occupied = stream->pool.occupied.now - stream->sampled_occupied;

	if (!requested && !occupied)
		return;
	stream->sampled_requested += requested;
	stream->sampled_occupied += occupied;
	dmp_demand_add(&stream->commons->demand, requested, occupied);
	dmp_demand_add(&stream->region->demand, requested, occupied);
}

static void hand_up(struct dmp_stream *stream, struct dmp_span *span)
{
	trace_dmp_recycle(stream->commons->who.client, dmp_stream_id(stream), span->start,
			  span->len);
	dmp_l1_put(&stream->commons->l1, span);
}

static void recycle_whole(struct dmp_stream *stream, struct dmp_span *idle)
{
	hand_up(stream, dmp_pool_recycle(&stream->pool, idle, idle->start, idle->len));
}

/* With L1 locked too. The longest spans go first. */
static void recycle_locked(struct dmp_stream *stream, u64 keep)
{
	struct dmp_pool *pool = &stream->pool;
	u64 surplus;

	while ((surplus = round_up(dmp_pool_surplus(pool, keep), pool->settings.unit))) {
		struct dmp_span *idle = dmp_layers_largest(&pool->layers), *part = NULL;

		if (surplus < idle->len)
			part = dmp_pool_recycle(pool, idle, dmp_span_end(idle) - surplus, surplus);
		if (part)
			hand_up(stream, part);
		else
			recycle_whole(stream, idle);
		if (unlikely(need_resched()))
			cond_resched();
	}
}

/* Gives L1 all but @keep idle bytes, and returns how many that was. Never fails. */
u64 dmp_l2_recycle(struct dmp_stream *stream, u64 keep)
{
	struct dmp_l1 *l1 = &stream->commons->l1;
	u64 before = dmp_pool_idle(&stream->pool);

	lockdep_assert_held(&stream->lock);
	if (!dmp_pool_surplus(&stream->pool, keep))
		return 0;
	dmp_l2_sample(stream);
	mutex_lock(&l1->lock);
	recycle_locked(stream, keep);
	dmp_l1_unlock(l1);
	return before - dmp_pool_idle(&stream->pool);
}

/* Gives L1 the idle bytes that keep_idle or the limit leaves no room for. */
void dmp_l2_trim(struct dmp_stream *stream)
{
	const struct dmp_pool *pool = &stream->pool;

	lockdep_assert_held(&stream->lock);
	dmp_l2_recycle(stream, min(pool->settings.keep_idle,
				   dmp_room(pool->settings.limit, pool->occupied.now)));
}

void dmp_l2_free_slow(struct dmp_stream *stream, struct dmp_span *span)
{
	struct dmp_l1 *l1 = &stream->commons->l1;
	struct dmp_pool *pool = &stream->pool;
	u64 len = span->len;

	lockdep_assert_held(&stream->lock);
	if (len >= pool->settings.direct_from && !pool->settings.fixed) {
		dmp_pool_disown(pool, len);
		pool->recycles++;
	} else {
		span = dmp_pool_free(pool, span);
		span = dmp_pool_rejects(pool, span, len) ?
		       dmp_pool_recycle(pool, span, span->start, span->len) : NULL;
	}
	if (span) {
		dmp_l2_sample(stream);
		mutex_lock(&l1->lock);
		hand_up(stream, span);
		dmp_l1_unlock(l1);
	}
	dmp_l2_trim(stream);
}

/* Takes a span from L1, which is locked, and unlocks that. */
static struct dmp_span *take_and_unlock(struct dmp_stream *stream, const struct dmp_shape *shape,
					enum dmp_reach reach)
{
	struct dmp_l1 *l1 = &stream->commons->l1;
	struct dmp_span *span = ERR_PTR(-EDQUOT);

	lockdep_assert_held(&stream->lock);
	if (dmp_pool_may_grow(&stream->pool, shape->len))
		span = dmp_l1_take(l1, shape, reach);
	dmp_l1_unlock(l1);
	if (IS_ERR(span))
		return span;
	dmp_pool_adopt(&stream->pool, span->len);
	trace_dmp_grow(l1->client, dmp_stream_id(stream), span->start, span->len);
	return span;
}

/**
 * dmp_l2_refill() - empty the cache into L1, and take the best fit from there
 * @stream: a stream that is not fixed
 * @shape: the request
 * @reach: how far L1 goes
 *
 * Return: the span, occupied; or an ERR_PTR() as from dmp_l1_take().
 */
struct dmp_span *dmp_l2_refill(struct dmp_stream *stream, const struct dmp_shape *shape,
			       enum dmp_reach reach)
{
	mutex_lock(&stream->commons->l1.lock);
	recycle_locked(stream, 0);
	return take_and_unlock(stream, shape, reach);
}

/* Like dmp_l2_refill() with DMP_GROW, but the stream keeps its cache. */
struct dmp_span *dmp_l2_extend(struct dmp_stream *stream, const struct dmp_shape *shape)
{
	mutex_lock(&stream->commons->l1.lock);
	return take_and_unlock(stream, shape, DMP_GROW);
}

/* Makes a range idle in L2, from L1 or the region. Errors are as from dmp_l1_take(). */
int dmp_l2_borrow(struct dmp_stream *stream, u64 start, u64 len)
{
	struct dmp_l1 *l1 = &stream->commons->l1;
	struct dmp_span *span;

	lockdep_assert_held(&stream->lock);
	if (!dmp_pool_may_grow(&stream->pool, len))
		return stream->pool.settings.fixed ? -ESTALE : -EDQUOT;
	mutex_lock(&l1->lock);
	span = dmp_l1_take_at(l1, start, len);
	dmp_l1_unlock(l1);
	if (IS_ERR(span))
		return PTR_ERR(span);
	trace_dmp_grow(l1->client, dmp_stream_id(stream), start, len);
	dmp_pool_grow(&stream->pool, span);
	return 0;
}

/* Lets a fixed pool, at its end, give its memory back. */
void dmp_l2_unfix(struct dmp_stream *stream)
{
	struct dmp_l1 *l1 = &stream->commons->l1;

	lockdep_assert_held(&stream->lock);
	if (!stream->pool.settings.fixed)
		return;
	WRITE_ONCE(stream->pool.settings.fixed, false);
	mutex_lock(&l1->lock);
	dmp_spanset_remove(&l1->fixtures, stream->fixture);
	mutex_unlock(&l1->lock);
	dmp_span_delete(stream->fixture);
}
