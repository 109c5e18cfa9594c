// SPDX-License-Identifier: GPL-2.0
/* Adding figures up, one lock at a time. */
#include "stats/stats.h"

/* How often to start again if a client left while the region was being counted. */
#define RECOUNTS	4

static void add_idle(struct devmempool_figures *stats, const struct dmp_pool *pool,
		     enum devmempool_state state)
{
	stats->bytes[state] += dmp_pool_idle(pool);
	stats->idle_bytes += dmp_pool_idle(pool);
	stats->idle_spans += pool->idle.count.spans;
	stats->largest_idle = max(stats->largest_idle, dmp_spanset_largest(&pool->idle));
}

/* The stream is locked. */
void dmp_stream_stats(struct dmp_stream *stream, struct devmempool_figures *stats)
{
	const struct dmp_pending *pending = &stream->pending;
	const struct dmp_pool *pool = &stream->pool;
	bool fixed = pool->settings.fixed || READ_ONCE(stream->client->l1.pool.settings.fixed);
	u64 waiting = pending->own_bytes + pending->shared_bytes;
	unsigned int i;

	lockdep_assert_held(&stream->lock);
	*stats = (struct devmempool_figures){
		.bytes[DEVMEMPOOL_STATE_LIVE] = pool->occupied.now - waiting - pending->exported_bytes,
		.bytes[DEVMEMPOOL_STATE_PENDING] = waiting,
		.bytes[DEVMEMPOOL_STATE_EXPORTED] = pending->exported_bytes,
		.unit = pool->settings.unit,
		.held = pool->held.now,
		.requested = pool->requested.now,
		.blocks = stream->nr_blocks,
		.occupied_bytes = pool->occupied.now,
		.recycles = pool->recycles,
		.peak_held = pool->held.peak,
	};
	dmp_stream_add_history(stream, stats);
	add_idle(stats, pool, fixed ? DEVMEMPOOL_STATE_FIXED : DEVMEMPOOL_STATE_CACHED);
	for (i = 0; i < DMP_LAYERS; i++)
		stats->occupied_spans += pool->occupied_layers[i].spans;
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

/*
 * Makes the states that clients' bytes can be in add up to @held. They differ
 * only if memory moved between two pools while they were counted in turn, and
 * what moves is idle.
 */
void dmp_stats_reconcile(u64 bytes[DEVMEMPOOL_STATES], u64 held)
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

static void add_l1(struct devmempool_figures *stats, const struct dmp_l1 *l1)
{
	const struct dmp_pool *pool = &l1->pool;

	lockdep_assert_held(&l1->lock);
	add_idle(stats, pool, pool->settings.fixed ? DEVMEMPOOL_STATE_FIXED :
						       DEVMEMPOOL_STATE_CACHED);
	if (l1->quarantine) {
		memset(stats->bytes, 0, sizeof(stats->bytes));
		stats->bytes[l1->quarantine] = l1->owned.count.bytes;
	}
	stats->bytes[DEVMEMPOOL_STATE_SCRUBBING] = l1->revoked.count.bytes +
						     (l1->scrubbing ? l1->scrubbing->len : 0);
	stats->bytes[DEVMEMPOOL_STATE_PINNED] = l1->pinned.count.bytes;
	stats->unit = pool->settings.unit;
	stats->held = l1->charged.now;
	stats->peak_held = l1->charged.peak;
	stats->recycles = pool->recycles;
}

/* The states may not add up if memory moves meanwhile. Call with no stream locked. */
static void count_client(struct dmp_client *client, struct devmempool_figures *stats)
{
	struct dmp_l1 *l1 = &client->l1;
	struct devmempool_figures part;
	struct dmp_stream *stream;

	*stats = (struct devmempool_figures){};
	dmp_for_each_stream(stream, client) {
		dmp_stream_stats(stream, &part);
		add_part(stats, &part);
		stats->idle_spans += part.idle_spans;
		stats->idle_bytes += part.idle_bytes;
		stats->occupied_spans += part.occupied_spans;
		stats->occupied_bytes += part.occupied_bytes;
		stats->largest_idle = max(stats->largest_idle, part.largest_idle);
	}
	dmp_l1_lock(l1);
	add_l1(stats, l1);
	dmp_client_add_history(client, stats);
	dmp_l1_unlock(l1);
}

void dmp_client_stats(struct dmp_client *client, struct devmempool_figures *stats)
{
	count_client(client, stats);
	dmp_stats_reconcile(stats->bytes, stats->held);
}

static noinline_for_stack void add_clients(struct dmp_region *region,
					   struct devmempool_figures *stats)
{
	struct devmempool_figures part;
	struct dmp_client *client;

	*stats = (struct devmempool_figures){};
	dmp_for_each_client(client, region) {
		struct dmp_l1 *l1 = &client->l1;

		count_client(client, &part);
		add_part(stats, &part);
		dmp_l1_lock(l1);
		stats->occupied_spans += l1->owned.count.spans + l1->revoked.count.spans +
					   l1->pinned.count.spans + !!l1->scrubbing;
		dmp_l1_unlock(l1);
	}
}

/* As counted: the states add up only if no memory moved meanwhile. Call with no lock held. */
void dmp_region_count(struct dmp_region *region, struct devmempool_figures *stats)
{
	unsigned int tries = RECOUNTS;
	unsigned long nr_left;

	for (;;) {
		nr_left = READ_ONCE(region->nr_left);
		add_clients(region, stats);
		dmp_region_lock(region);
		if (nr_left == region->nr_left || !--tries)
			break;
		dmp_region_unlock(region);
	}
	dmp_history_add(stats, &region->past);
	add_idle(stats, &region->pool, DEVMEMPOOL_STATE_IDLE);
	stats->unit = PAGE_SIZE;
	stats->held = region->charged.now;
	stats->peak_held = region->charged.peak;
	stats->occupied_bytes = region->charged.now;
	stats->recycles = region->pool.recycles;
	dmp_region_unlock(region);
	dmp_usage_add_peaks(&region->usage, stats);
	stats->peak_occupied = stats->peak_held;
}

/* What users are told: the states always add up. */
void dmp_region_stats(struct dmp_region *region, struct devmempool_figures *stats)
{
	dmp_region_count(region, stats);
	dmp_stats_reconcile(stats->bytes, stats->held);
}
