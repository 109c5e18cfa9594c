// SPDX-License-Identifier: GPL-2.0
/* Adding figures up, one lock at a time. */
#include <linux/slab.h>

#include "report/report.h"

/* How often to start again if a client left while the region was being counted. */
#define RECOUNTS	4

static void add_idle(struct devmempool_figures *stats, const struct dmp_spanset *idle, u64 largest)
{
	stats->idle_bytes += idle->count.bytes;
	stats->idle_spans += idle->count.spans;
	stats->largest_idle = max(stats->largest_idle, largest);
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

/* The census was taken with no lock, so what is lent may have changed since. */
static void add_lease(struct devmempool_figures *stats, const struct dmp_stream *stream,
		      const struct dmp_census *census)
{
	u64 lent = stream->lease.ranges.count.bytes, live = min(census->live, lent);
	u64 pending = min(census->pending.bytes, lent - live), idle = lent - live - pending;

	dmp_l2_states(stream, live + pending, stats->bytes);
	stats->bytes[DEVMEMPOOL_STATE_LIVE] -= pending;
	stats->bytes[DEVMEMPOOL_STATE_PENDING] += pending;
	stats->blocks += census->blocks;
	stats->requested += min(census->requested, live);
	stats->occupied_bytes += live + pending;
	stats->occupied_spans += census->blocks + census->pending.spans;
	stats->idle_bytes += idle;
	stats->idle_spans += census->idle_spans;
	stats->largest_idle = max(stats->largest_idle, min(census->largest_idle, idle));
	stats->peak_requested = max(stats->peak_requested, stats->requested);
	stats->peak_occupied = max(stats->peak_occupied, stats->occupied_bytes);
}

static void count_stream(const struct dmp_reader *reader, const struct dmp_census *census,
			 struct devmempool_figures *stats)
{
	struct dmp_stream *stream = reader->stream;
	const struct dmp_pool *pool = &stream->pool;
	unsigned int i;

	*stats = (struct devmempool_figures){
		.unit = pool->settings.unit,
		.held = pool->held.now,
		.requested = pool->requested.now,
		.blocks = stream->nr_blocks,
		.occupied_bytes = pool->occupied.now,
		.recycles = pool->recycles,
		.peak_held = pool->held.peak,
	};
	dmp_stream_add_history(stream, stats);
	add_idle(stats, &pool->idle,
		 reader->locked ? dmp_spanset_largest(&pool->idle) : guess_largest(&pool->layers));
	for (i = 0; i < DMP_LAYERS; i++)
		stats->occupied_spans += pool->occupied_layers[i].spans;
	add_lease(stats, stream, census);
	dmp_l2_publish(stream, stats->bytes, reader->locked ? NULL : &reader->seq);
}

/* Describes a stream to the client @self. For one that has been destroyed, the id says so. */
void dmp_stream_stats(struct dmp_stream *stream, const struct dmp_client *self,
		      struct devmempool_stream_entry *entry)
{
	struct dmp_census census = {};

	/* Fences may have completed points, and a long table must hold up nobody. */
	if (READ_ONCE(stream->lease.head)) {
		dmp_read_stream(reader, stream, self)
			continue;
		dmp_lease_census(stream, false, &census, NULL);
	}
	entry->stream = DMP_NO_STREAM;
	dmp_read_stream(reader, stream, self) {
		entry->stream = dmp_stream_id(stream);
		entry->submitted = dmp_timeline_submitted(&stream->timeline);
		entry->completed = dmp_timeline_completed(&stream->timeline);
		entry->stalled_ms = dmp_timeline_stalled_ms(&stream->timeline);
		entry->flags = (stream->pool.settings.fixed ? DEVMEMPOOL_ENTRY_FIXED : 0) |
			       (stream->timeline.unordered ? DEVMEMPOOL_ENTRY_UNORDERED : 0);
		entry->fences = stream->timeline.nr_fences;
		count_stream(&reader, &census, &entry->figures);
	}
}

static void add_part(struct devmempool_figures *sum, const struct devmempool_figures *part)
{
	sum->requested += part->requested;
	sum->blocks += part->blocks;
	dmp_history_add(sum, part);
}

/* Its streams bring its sums up to date, which are then read at once. Call with no lock held. */
void dmp_client_stats(struct dmp_client *client, const struct dmp_client *self,
		      struct devmempool_figures *stats)
{
	struct dmp_l1 *l1 = &client->l1;
	struct devmempool_stream_entry entry;
	const struct devmempool_figures *part = &entry.figures;
	struct dmp_stream *stream;
	unsigned long index;

	*stats = (struct devmempool_figures){};
	xa_for_each(&client->streams, index, stream) {
		dmp_stream_stats(stream, self, &entry);
		cond_resched();
		if (entry.stream == DMP_NO_STREAM)
			continue;
		add_part(stats, part);
		stats->idle_spans += part->idle_spans;
		stats->idle_bytes += part->idle_bytes;
		stats->occupied_spans += part->occupied_spans;
		stats->occupied_bytes += part->occupied_bytes;
		stats->largest_idle = max(stats->largest_idle, part->largest_idle);
	}
	dmp_client_add_history(client, stats);
	dmp_l1_lock(l1);
	add_idle(stats, &l1->pool.idle, dmp_spanset_largest(&l1->pool.idle));
	stats->unit = l1->pool.settings.unit;
	stats->recycles = l1->pool.recycles;
	dmp_l1_unlock(l1);
	dmp_l1_count(l1);
	dmp_region_lock(client->region);
	memcpy(stats->bytes, l1->share.bytes, sizeof(l1->share.bytes));
	stats->held = l1->share.charged.now;
	stats->peak_held = l1->share.charged.peak;
	dmp_region_unlock(client->region);
}

static noinline_for_stack void add_clients(struct dmp_region *region, const struct dmp_client *self,
					   struct devmempool_figures *stats)
{
	struct devmempool_figures part;
	struct dmp_client *client;

	*stats = (struct devmempool_figures){};
	dmp_for_each_client(client, region) {
		dmp_client_stats(client, self, &part);
		add_part(stats, &part);
	}
}

/* All the figures, with the longest clean span as the largest. Call with no lock held. */
void dmp_region_count(struct dmp_region *region, const struct dmp_client *self,
		      struct devmempool_figures *stats)
{
	const struct dmp_map *map = &region->map;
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
	dmp_region_states(region, stats->bytes);
	add_idle(stats, &map->clean, dmp_spanset_largest(&map->clean));
	stats->unit = PAGE_SIZE;
	stats->held = map->runs.count.bytes;
	stats->peak_held = region->peak_charged;
	stats->occupied_spans = map->runs.count.spans;
	stats->occupied_bytes = stats->held;
	stats->recycles = region->recycles;
	dmp_region_unlock(region);
	dmp_usage_add_peaks(&region->usage, stats);
	stats->peak_occupied = stats->peak_held;
}

/* The longest run of whole pages that could be had. Every cache stays as it is. */
static int find_largest(struct dmp_region *region, const struct dmp_client *self, u64 *largest)
{
	struct dmp_survey *survey = kmalloc(sizeof(*survey), GFP_KERNEL_ACCOUNT);
	int err;

	if (!survey)
		return -ENOMEM;
	dmp_survey_init(survey, region, self, NULL);
	dmp_glance(region);
	err = dmp_survey_take(survey, &region->accounts.root, DMP_CACHED);
	dmp_holes_add_longest(&survey->holes, false, &(struct dmp_fit){}, 0, 0);
	*largest = dmp_spanset_largest(&survey->holes.spans);
	dmp_survey_fini(survey);
	kfree(survey);
	return err;
}

/* What users are told. Returns 0, -ENOMEM or -EINTR. */
int dmp_region_stats(struct dmp_region *region, const struct dmp_client *self,
		     struct devmempool_figures *stats)
{
	dmp_region_count(region, self, stats);
	if (stats->held)
		return find_largest(region, self, &stats->largest_idle);
	return 0;
}
