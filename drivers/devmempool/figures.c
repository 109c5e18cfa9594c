// SPDX-License-Identifier: GPL-2.0
/* Adding figures up, one lock at a time. */
#include <devmempool/figures.h>
#include <devmempool/history.h>

/* How often to start again if a client left while the region was being counted. */
#define RECOUNTS	4

static void add_idle(struct devmempool_figures *figures, const struct dmp_pool *pool,
		     enum devmempool_state state)
{
	figures->bytes[state] += dmp_pool_idle(pool);
	figures->idle_bytes += dmp_pool_idle(pool);
	figures->idle_spans += pool->idle.tally.spans;
	figures->largest_idle = max(figures->largest_idle, dmp_spanset_largest(&pool->idle));
}

/* The stream is locked. */
void dmp_stream_figures(struct dmp_stream *stream, struct devmempool_figures *figures)
{
	const struct dmp_pending *pending = &stream->pending;
	const struct dmp_pool *pool = &stream->pool;
	bool fixed = pool->settings.fixed || READ_ONCE(stream->commons->l1.pool.settings.fixed);
	u64 waiting = pending->own_bytes + pending->shared_bytes;
	unsigned int i;

	lockdep_assert_held(&stream->lock);
	*figures = (struct devmempool_figures){
		.bytes[DEVMEMPOOL_STATE_LIVE] = pool->occupied.now - waiting - pending->exported_bytes,
		.bytes[DEVMEMPOOL_STATE_PENDING] = waiting,
		.bytes[DEVMEMPOOL_STATE_EXPORTED] = pending->exported_bytes,
		.unit = pool->settings.unit,
		.held = pool->held.now,
		.requested = pool->requested.now,
		.blocks = stream->nr_blocks,
		.occupied_bytes = pool->occupied.now,
		.allocations = pool->allocations,
		.frees = pool->frees,
		.recycles = pool->recycles,
		.failures = pool->failures,
		.peak_requested = pool->requested.peak,
		.peak_occupied = pool->occupied.peak,
		.peak_held = pool->held.peak,
		.l2_misses = stream->l2_misses,
	};
	add_idle(figures, pool, fixed ? DEVMEMPOOL_STATE_FIXED : DEVMEMPOOL_STATE_CACHED);
	for (i = 0; i < DMP_LAYERS; i++)
		figures->occupied_spans += pool->occupied_layers[i].spans;
}

static void add_part(struct devmempool_figures *sum, const struct devmempool_figures *part)
{
	unsigned int i;

	for (i = 0; i < DEVMEMPOOL_STATES; i++)
		sum->bytes[i] += part->bytes[i];
	sum->requested += part->requested;
	sum->blocks += part->blocks;
	dmp_history_add(sum, part);
}

static void add_demand(struct devmempool_figures *figures, const struct dmp_demand *demand)
{
	figures->peak_requested = max_t(u64, figures->peak_requested,
					atomic64_read(&demand->requested.peak));
	figures->peak_occupied = max_t(u64, figures->peak_occupied,
				       atomic64_read(&demand->occupied.peak));
}

/*
 * Makes the states that clients' bytes can be in add up to @held. They differ
 * only if memory moved between two pools while they were counted in turn, and
 * what moves is idle.
 */
void dmp_figures_reconcile(u64 bytes[DEVMEMPOOL_STATES], u64 held)
{
	unsigned int i;

	for (i = 0; i < DEVMEMPOOL_STATES; i++) {
		if (i == DEVMEMPOOL_STATE_IDLE || i == DEVMEMPOOL_STATE_CACHED)
			continue;
		bytes[i] = min(bytes[i], held);
		held -= bytes[i];
	}
	bytes[DEVMEMPOOL_STATE_CACHED] = held;
}

static void add_l1(struct devmempool_figures *figures, const struct dmp_l1 *l1)
{
	const struct dmp_pool *pool = &l1->pool;

	lockdep_assert_held(&l1->lock);
	add_idle(figures, pool, pool->settings.fixed ? DEVMEMPOOL_STATE_FIXED :
						       DEVMEMPOOL_STATE_CACHED);
	if (l1->aside) {
		memset(figures->bytes, 0, sizeof(figures->bytes));
		figures->bytes[l1->aside] = l1->holdings.tally.bytes;
	}
	figures->bytes[DEVMEMPOOL_STATE_SCRUBBING] = l1->revoked.tally.bytes +
						     (l1->scrubbing ? l1->scrubbing->len : 0);
	figures->bytes[DEVMEMPOOL_STATE_PINNED] = l1->pinned.tally.bytes;
	figures->unit = pool->settings.unit;
	figures->held = l1->charged.now;
	figures->peak_held = l1->charged.peak;
	figures->recycles = pool->recycles;
	figures->faults = l1->faults;
	figures->zeroed = l1->zeroed;
	dmp_figures_reconcile(figures->bytes, figures->held);
}

/* Call with no stream locked. */
void dmp_client_figures(struct dmp_client *client, struct devmempool_figures *figures)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	struct devmempool_figures part;
	struct dmp_stream *stream;

	*figures = (struct devmempool_figures){};
	dmp_for_each_stream(stream, client) {
		dmp_stream_figures(stream, &part);
		add_part(figures, &part);
		figures->idle_spans += part.idle_spans;
		figures->idle_bytes += part.idle_bytes;
		figures->occupied_spans += part.occupied_spans;
		figures->occupied_bytes += part.occupied_bytes;
		figures->largest_idle = max(figures->largest_idle, part.largest_idle);
	}
	mutex_lock(&l1->lock);
	add_l1(figures, l1);
	dmp_history_add(figures, &client->past);
	mutex_unlock(&l1->lock);
	add_demand(figures, &client->commons.demand);
}

static noinline_for_stack void add_clients(struct dmp_region *region,
					   struct devmempool_figures *figures)
{
	struct devmempool_figures part;
	struct dmp_client *client;

	*figures = (struct devmempool_figures){};
	dmp_for_each_client(client, region) {
		struct dmp_l1 *l1 = dmp_client_l1(client);

		dmp_client_figures(client, &part);
		add_part(figures, &part);
		mutex_lock(&l1->lock);
		figures->occupied_spans += l1->holdings.tally.spans + l1->revoked.tally.spans +
					   l1->pinned.tally.spans + !!l1->scrubbing;
		mutex_unlock(&l1->lock);
	}
}

/* Call with no lock held. */
void dmp_region_figures(struct dmp_region *region, struct devmempool_figures *figures)
{
	unsigned int tries = RECOUNTS;
	unsigned long nr_left;

	for (;;) {
		nr_left = READ_ONCE(region->nr_left);
		add_clients(region, figures);
		mutex_lock(&region->lock);
		if (nr_left == region->nr_left || !--tries)
			break;
		mutex_unlock(&region->lock);
	}
	dmp_history_add(figures, &region->past);
	add_idle(figures, &region->pool, DEVMEMPOOL_STATE_IDLE);
	figures->unit = PAGE_SIZE;
	figures->held = region->lent.now;
	figures->peak_held = region->lent.peak;
	figures->occupied_bytes = region->lent.now;
	figures->recycles = region->pool.recycles;
	mutex_unlock(&region->lock);
	add_demand(figures, &region->demand);
	figures->peak_occupied = figures->peak_held;
	dmp_figures_reconcile(figures->bytes, figures->held);
}
