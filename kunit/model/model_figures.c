// SPDX-License-Identifier: GPL-2.0
/* Comparing the module's figures with the model's blocks, counted afresh. */
#include "model.h"

/**
 * struct count - what the model has on some streams
 * @live: bytes
 * @pending: bytes
 * @exported: bytes
 * @requested: bytes
 * @blocks: live blocks
 */
struct count {
	u64 live;
	u64 pending;
	u64 exported;
	u64 requested;
	u64 blocks;
};

static void count_block(struct count *count, const struct model_block *block)
{
	u64 len = model_block_len(block);

	if (block->references) {
		count->live += len;
		count->requested += block->requested;
		count->blocks++;
	} else if (block->dmabuf) {
		count->exported += len;
	} else {
		count->pending += len;
	}
}

/* A pool that is over a new limit may stay so, but may not grow. */
static void check_limit(struct kunit *test, struct model_stream *stream, u64 held)
{
	CHECK(held <= max(stream->limit, stream->held));
	if (stream->fixed_range.len)
		CHECK_EQ(held, stream->fixed_range.len);
	stream->held = held;
}

/* Returns its bytes in all states. */
static u64 check_stream(struct model *model, struct model_stream *stream, const struct count *count)
{
	struct devmempool_figures figures;
	struct kunit *test = model->test;

	dmp_read_stream(reader, stream->real, stream->client->real)
		dmp_stream_stats(&reader, &figures);

	CHECK_EQ(dmp_timeline_submitted(&stream->real->timeline), stream->submitted);
	CHECK_EQ(dmp_timeline_completed(&stream->real->timeline), stream->completed);
	CHECK_EQ(figures.blocks, count->blocks);
	CHECK_EQ(figures.requested, count->requested);
	CHECK_EQ(figures.bytes[DEVMEMPOOL_STATE_LIVE], count->live);
	CHECK_EQ(figures.bytes[DEVMEMPOOL_STATE_EXPORTED], count->exported);
	if (stream->unsure_until > stream->completed)
		CHECK(figures.bytes[DEVMEMPOOL_STATE_PENDING] >= count->pending);
	else
		CHECK_EQ(figures.bytes[DEVMEMPOOL_STATE_PENDING], count->pending);
	CHECK_EQ(figures.idle_bytes + figures.occupied_bytes, figures.held);
	if (model_stream_index(stream)) {
		check_limit(test, stream, figures.held);
		CHECK(stream->fixed_range.len || stream->client->quarantine ||
		      figures.idle_bytes <= stream->keep_idle);
	}
	return count->live + count->exported + figures.bytes[DEVMEMPOOL_STATE_PENDING] +
	       figures.idle_bytes;
}

/* Returns its bytes in all states. */
static u64 check_client(struct model *model, struct model_client *client, u64 bytes)
{
	struct dmp_l1 *l1 = &client->real->l1;
	struct kunit *test = model->test;

	bytes += dmp_pool_idle(&l1->pool);
	CHECK_EQ(l1->owned.count.bytes, bytes);
	check_limit(test, client->streams, bytes);
	CHECK_EQ(l1->quarantine, client->quarantine);
	if (client->quarantine)
		CHECK(bytes <= client->quarantined_bytes);
	bytes += l1->revoked.count.bytes + l1->pinned.count.bytes +
		 (l1->scrubbing ? l1->scrubbing->len : 0);
	CHECK_EQ(l1->charged.now, bytes);
	return bytes;
}

/* A worker that waits for the region's lock has uncharged its client, and not yet the region. */
static bool a_worker_is_midway(struct model *model)
{
	struct model_client *client;

	model_for_each_client(client, model)
		if (rt_mutex_base_is_locked(&client->real->l1.lock.rtmutex))
			return true;
	return false;
}

/*
 * Each stream has the model's bytes in each state, and all pools add up to the region. This
 * reads the pools themselves, because a report makes its states add up whatever they are.
 */
void model_check_pools(struct model *model)
{
	struct count counts[RIG_CLIENTS][MODEL_STREAMS] = {};
	struct dmp_region *region = model->rig->region;
	u64 in_streams[RIG_CLIENTS] = {}, lent = 0;
	struct kunit *test = model->test;
	struct model_stream *stream;
	struct model_client *client;
	struct model_block *block;

	model_for_each_block(block, model)
		count_block(&counts[block->stream->client - model->clients]
			    [model_stream_index(block->stream)], block);
	model_for_each_client(client, model) {
		unsigned int i = client - model->clients;

		model_for_each_stream(stream, client)
			in_streams[i] += check_stream(model, stream,
						      &counts[i][model_stream_index(stream)]);
	}
	while (a_worker_is_midway(model))
		rig_settle();
	/* Nothing below can sleep, so no worker moves memory while it is counted. */
	model_for_each_client(client, model)
		lent += check_client(model, client, in_streams[client - model->clients]);
	CHECK_EQ(region->charged.now, lent);
	CHECK_EQ(dmp_pool_idle(&region->pool) + lent, region->memory.size);
}

static void check_client_report(struct model *model, struct model_client *client)
{
	const struct dmp_account *account = client->real->l1.payer.uid;
	struct devmempool_figures figures;
	struct kunit *test = model->test;
	struct model_client *other;
	u64 charged = 0;

	dmp_client_stats(client->real, client->real, &figures);
	CHECK_EQ(figures.allocations, client->allocations);
	CHECK_EQ(figures.frees, client->frees);
	CHECK(figures.peak_held >= figures.held);
	model_for_each_client(other, model)
		if (other->real->l1.payer.uid == account)
			charged += other->real->l1.charged.now;
	CHECK_EQ(account->charged, charged);
}

static bool covers(const struct dmp_spanset *set, u64 start, u64 end)
{
	const struct dmp_span *span = dmp_spanset_at(set, start);

	return start >= end || (span && end <= dmp_span_end(span));
}

/* Once synced, the index has every idle page and no other, and the owner map is right. */
static void check_index(struct model *model)
{
	struct dmp_region *region = model->rig->region;
	u64 bytes = dmp_pool_idle(&region->pool);
	struct kunit *test = model->test;
	const struct dmp_span *span, *run;
	struct model_client *client;

	CHECK_EQ(dmp_sync_stale(region, NULL), 0);
	dmp_spanset_for_each(span, &region->pool.idle)
		CHECK(covers(&region->index, span->start, dmp_span_end(span)));
	model_for_each_client(client, model) {
		const struct dmp_l1 *l1 = &client->real->l1;

		dmp_spanset_for_each(span, &l1->owned) {
			run = dmp_spanset_at(&region->owners, span->start);
			CHECK(run && run->owner == l1 && dmp_span_end(span) <= dmp_span_end(run));
		}
		if (client->streams->fixed_range.len)
			continue;
		dmp_spanset_for_each(span, &l1->pool.idle) {
			CHECK(covers(&region->index, round_up(span->start, PAGE_SIZE),
				     round_down(dmp_span_end(span), PAGE_SIZE)));
			bytes += dmp_whole_pages(span->start, dmp_span_end(span));
		}
	}
	CHECK_EQ(region->index.count.bytes, bytes);
	CHECK_EQ(region->owners.count.bytes, region->charged.now);
}

/* What users are told, and the blocks' memory. Slower, so not for every step. */
void model_check_reports(struct model *model)
{
	u64 bytes[DEVMEMPOOL_STATES] = {}, sum = 0, imports = 0;
	struct devmempool_figures figures;
	struct kunit *test = model->test;
	struct model_client *client;
	struct model_block *block;
	struct count count = {};
	unsigned int i;

	rig_settle();
	model_for_each_block(block, model) {
		model_check_memory(model, block);
		imports += block->kind == DEVMEMPOOL_KIND_IMPORTED;
		if (!block->stream->client->quarantine)
			count_block(&count, block);
	}
	CHECK_EQ(model->foreign->mappings, imports);
	model_for_each_client(client, model) {
		check_client_report(model, client);
		bytes[client->quarantine] += client->real->l1.owned.count.bytes;
		/* It holds no page that has no block in it. */
		if (client->quarantine)
			CHECK_EQ(client->real->l1.idle_pages, 0);
	}

	/* As counted: a report would force the states to add up. */
	dmp_region_count(model->rig->region, NULL, &figures);
	for (i = 0; i < DEVMEMPOOL_STATES; i++)
		sum += figures.bytes[i];
	CHECK_EQ(sum, model->rig->region->memory.size);
	CHECK_EQ(figures.bytes[DEVMEMPOOL_STATE_LIVE], count.live);
	CHECK_EQ(figures.bytes[DEVMEMPOOL_STATE_EXPORTED], count.exported);
	CHECK(figures.bytes[DEVMEMPOOL_STATE_PENDING] >= count.pending);
	CHECK_EQ(figures.bytes[DEVMEMPOOL_STATE_ASIDE], bytes[DEVMEMPOOL_STATE_ASIDE]);
	CHECK_EQ(figures.bytes[DEVMEMPOOL_STATE_HELD], bytes[DEVMEMPOOL_STATE_HELD]);
	CHECK_EQ(figures.bytes[DEVMEMPOOL_STATE_SCRUBBING], 0);

	CHECK_EQ(dmp_region_stats(model->rig->region, NULL, &figures), 0);
	if (model_can_judge(model))
		CHECK_EQ(figures.largest_idle, model_largest_for_newcomer(model));
	check_index(model);
}
