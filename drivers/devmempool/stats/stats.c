// SPDX-License-Identifier: GPL-2.0
/* Adding figures up, one lock at a time. */
#include <linux/slab.h>

#include "stats/stats.h"

/* How often to start again if a client left while the region was being counted. */
#define RECOUNTS	4

static void add_idle(struct devmempool_figures *stats, const struct dmp_pool *pool,
		     enum devmempool_state state)
{
	stats->bytes[state] += dmp_pool_idle(pool);
	stats->idle_bytes += dmp_pool_idle(pool);
	stats->idle_spans += pool->idle.count.spans;
}

/* The mean of the longest layer, which is exact if that has one span, and follows no pointer. */
static u64 guess_largest(const struct dmp_layers *layers)
{
	u64 filled = dmp_peek(layers->filled);
	struct dmp_count top;

	if (!filled)
		return 0;
	top = dmp_peek(layers->layer[fls64(filled) - 1].count);
	return top.spans ? div64_u64(top.bytes, top.spans) : 0;
}

/* Call within dmp_read_stream(). */
void dmp_stream_stats(const struct dmp_reader *reader, struct devmempool_figures *stats)
{
	const struct dmp_stream *stream = reader->stream;
	const struct dmp_pending *pending = &stream->pending;
	const struct dmp_pool *pool = &stream->pool;
	bool fixed = pool->settings.fixed || READ_ONCE(stream->client->l1.pool.settings.fixed);
	u64 waiting = pending->own_bytes + pending->shared_bytes;
	unsigned int i;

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
		.largest_idle = reader->locked ? dmp_spanset_largest(&pool->idle) :
						 guess_largest(&pool->layers),
	};
	dmp_stream_add_history(stream, stats);
	add_idle(stats, pool, fixed ? DEVMEMPOOL_STATE_FIXED : DEVMEMPOOL_STATE_CACHED);
	for (i = 0; i < DMP_LAYERS; i++)
		stats->occupied_spans += pool->occupied_layers[i].spans;
	if (!reader->locked)
		dmp_lease_add_figures(stream, stats);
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
static void dmp_stats_reconcile(u64 bytes[DEVMEMPOOL_STATES], u64 held)
{
	unsigned int i;

	for (i = 0; i < DMP_STATES; i++) {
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
	if (l1->quarantine)
		memset(stats->bytes, 0, sizeof(stats->bytes));
	dmp_l1_add_states(l1, stats->bytes);
	stats->idle_bytes += dmp_pool_idle(pool);
	stats->idle_spans += pool->idle.count.spans;
	stats->largest_idle = max(stats->largest_idle, dmp_spanset_largest(&pool->idle));
	stats->unit = pool->settings.unit;
	stats->held = l1->charged.now;
	stats->peak_held = l1->charged.peak;
	stats->recycles = pool->recycles;
}

/* The states may not add up if memory moves meanwhile. Call with no stream locked. */
static void count_client(struct dmp_client *client, const struct dmp_client *self,
			 struct devmempool_figures *stats)
{
	struct dmp_l1 *l1 = &client->l1;
	struct devmempool_figures part;
	struct dmp_stream *stream;
	unsigned long index;

	*stats = (struct devmempool_figures){};
	xa_for_each(&client->streams, index, stream) {
		part = (struct devmempool_figures){};
		dmp_read_stream(reader, stream, self)
			dmp_stream_stats(&reader, &part);
		cond_resched();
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

void dmp_client_stats(struct dmp_client *client, const struct dmp_client *self,
		      struct devmempool_figures *stats)
{
	count_client(client, self, stats);
	dmp_stats_reconcile(stats->bytes, stats->held);
}

static noinline_for_stack void add_clients(struct dmp_region *region, const struct dmp_client *self,
					   struct devmempool_figures *stats)
{
	struct devmempool_figures part;
	struct dmp_client *client;

	*stats = (struct devmempool_figures){};
	dmp_for_each_client(client, region) {
		struct dmp_l1 *l1 = &client->l1;

		count_client(client, self, &part);
		add_part(stats, &part);
		dmp_l1_lock(l1);
		stats->occupied_spans += l1->owned.count.spans + l1->revoked.count.spans +
					   l1->pinned.count.spans + !!l1->scrubbing;
		dmp_l1_unlock(l1);
	}
}

/* As counted: the states add up only if no memory moved meanwhile. Call with no lock held. */
void dmp_region_count(struct dmp_region *region, const struct dmp_client *self,
		      struct devmempool_figures *stats)
{
	unsigned int tries = RECOUNTS;
	unsigned long nr_left;

	for (;;) {
		nr_left = READ_ONCE(region->nr_left);
		add_clients(region, self, stats);
		dmp_region_lock(region);
		if (nr_left == region->nr_left || !--tries)
			break;
		dmp_region_unlock(region);
	}
	dmp_history_add(stats, &region->past);
	add_idle(stats, &region->pool, DEVMEMPOOL_STATE_IDLE);
	stats->bytes[DEVMEMPOOL_STATE_ABSENT] = dmp_region_absent(region);
	stats->largest_idle = dmp_spanset_largest(&region->pool.idle);
	stats->unit = PAGE_SIZE;
	stats->held = region->charged.now;
	stats->peak_held = region->charged.peak;
	stats->occupied_bytes = region->charged.now;
	stats->recycles = region->pool.recycles;
	dmp_region_unlock(region);
	dmp_usage_add_peaks(&region->usage, stats);
	stats->peak_occupied = stats->peak_held;
}

/* The longest run of whole pages that could be had. Every cache stays as it is. */
static int find_largest(struct dmp_region *region, const struct dmp_client *self, u64 *largest)
{
	struct dmp_holes *holes = kmalloc(sizeof(*holes), GFP_KERNEL_ACCOUNT);
	int err;

	if (!holes)
		return -ENOMEM;
	dmp_holes_init(holes, region);
	dmp_poll(region);
	err = dmp_sync_stale(region, self) ?:
	      dmp_holes_find(holes, &(struct dmp_hole_query){
			.viewer = self, .pages = &region->index, .sources = DMP_CACHED });
	*largest = dmp_spanset_largest(&holes->spans);
	dmp_holes_fini(holes);
	kfree(holes);
	return err;
}

/* What users are told: the states always add up. Returns 0, -ENOMEM or -EINTR. */
int dmp_region_stats(struct dmp_region *region, const struct dmp_client *self,
		     struct devmempool_figures *stats)
{
	dmp_region_count(region, self, stats);
	dmp_stats_reconcile(stats->bytes, stats->held);
	if (stats->held)
		return find_largest(region, self, &stats->largest_idle);
	return 0;
}
