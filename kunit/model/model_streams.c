// SPDX-License-Identifier: GPL-2.0
/* The model's steps on timelines, and the lives of streams and clients. */
#include "limits.h"

#include "model.h"

#define UIDS	2

static bool by_page(struct model *model, const struct model_stream *stream)
{
	return model_stream_index(stream) && one_in(&model->random, 2);
}

void model_submit(struct model *model, struct model_stream *stream)
{
	struct devmempool_point args = { .stream = stream->id };
	struct kunit *test = model->test;

	stream->submitted++;
	if (by_page(model, stream)) {
		stream->real->timeline.page->submitted = stream->submitted;
		model->unread = true;
		return;
	}
	CHECK_EQ(dmp_point_submit(stream->client->real, &args), 0);
	CHECK_EQ(args.out_submitted, stream->submitted);
}

static bool is_drained(const struct model_client *client)
{
	const struct model_stream *stream;

	model_for_each_stream(stream, client)
		if (stream->completed < stream->submitted)
			return false;
	return true;
}

/* Returns how many of its blocks were live. */
static u64 free_blocks(struct model *model, struct model_stream *stream)
{
	struct model_block *block;
	u64 count = 0;

	model_for_each_block(block, model) {
		if (block->stream == stream && block->references) {
			if (stream->client->quarantine)
				continue;
			block->references = 1;
			model_drop(block, stream->submitted);
			count++;
		}
	}
	return count;
}

static void end_quarantine(struct model *model, struct model_client *client)
{
	struct model_stream *stream;

	client->quarantine = 0;
	model_for_each_stream(stream, client)
		free_blocks(model, stream);
}

/* Completes @point, and what signalled fences then let follow it. */
static void advance(struct model *model, struct model_stream *stream, u64 point)
{
	stream->completed = max(stream->completed, point);
	while (stream->nr_fences && (stream->fences[0].point <= stream->completed ||
				     dma_fence_is_signaled(stream->fences[0].fence))) {
		model->seen->completed_by_fence += stream->fences[0].point > stream->completed;
		stream->completed = max(stream->completed, stream->fences[0].point);
		memmove(stream->fences, stream->fences + 1,
			--stream->nr_fences * sizeof(*stream->fences));
	}
	if (stream->client->quarantine == DEVMEMPOOL_STATE_ASIDE && is_drained(stream->client))
		end_quarantine(model, stream->client);
}

/* The device lags: it gets some of the way to the submitted point. */
void model_complete(struct model *model, struct model_stream *stream)
{
	struct devmempool_point args = { .stream = stream->id };
	struct kunit *test = model->test;

	args.point = stream->submitted;
	if (one_in(&model->random, 2))
		args.point -= random_below(&model->random,
					   stream->submitted - stream->completed + 1);
	if (!stream->nr_fences && by_page(model, stream)) {
		stream->real->timeline.page->completed = args.point;
		model->unread = true;
	} else {
		CHECK_EQ(dmp_point_complete(stream->client->real, &args), 0);
	}
	advance(model, stream, args.point);
}

/* Submits a point that a fence is to complete. */
void model_fence(struct model *model, struct model_stream *stream)
{
	struct kunit *test = model->test;
	struct dma_fence *fence;
	int err;

	if (stream->nr_fences == MODEL_FENCES)
		return;
	model_submit(model, stream);
	fence = foreign_fence_create(test);
	model_tempt_fate(model);
	err = dmp_point_fence(stream->client->real, stream->id, stream->submitted, fence);
	if (model_was_starved(model, err))
		return;
	CHECK_EQ(err, 0);
	stream->fences[stream->nr_fences].point = stream->submitted;
	stream->fences[stream->nr_fences++].fence = fence;
}

/* In any order. The client may have ended. */
void model_signal(struct model *model, struct model_stream *stream)
{
	if (!stream->nr_fences)
		return;
	dma_fence_signal(stream->fences[random_below(&model->random, stream->nr_fences)].fence);
	rig_settle();
	advance(model, stream, 0);
}

static u64 random_bound(struct model *model, u64 most)
{
	return one_in(&model->random, 2) ? DEVMEMPOOL_NO_LIMIT : random_size(&model->random, most);
}

static void limit_uid(struct model *model)
{
	u64 size = model->rig->region->memory.size;
	u64 guarantee = random_below(&model->random, size / 2 / UIDS);
	u64 limit = guarantee + random_below(&model->random, 2 * size);
	kuid_t uid = KUIDT_INIT(random_below(&model->random, UIDS));
	struct kunit *test = model->test;

	CHECK_EQ(dmp_region_limit(model->rig->region, uid, NULL, limit, guarantee), 0);
}

void model_configure(struct model *model, struct model_stream *stream)
{
	struct devmempool_configure args = { .stream = stream->id };
	u64 size = model->rig->region->memory.size;
	struct kunit *test = model->test;

	args.flags = random_below(&model->random, DEVMEMPOOL_SET_DIRECT_FROM * 2);
	args.unit = DMP_MIN_UNIT << random_below(&model->random, 8);
	args.limit = model->bounded ? random_below(&model->random, size) : DEVMEMPOOL_NO_LIMIT;
	args.keep_idle = random_bound(model, size);
	args.layer_spans = random_bound(model, 4);
	args.direct_from = random_bound(model, size);
	CHECK_EQ(dmp_stream_configure(stream->client->real, &args), 0);
	stream->unit = args.unit;
	stream->limit = args.limit;
	stream->keep_idle = args.keep_idle;
	if (model->bounded && one_in(&model->random, 3))
		limit_uid(model);
}

void model_recycle(struct model *model, struct model_stream *stream)
{
	struct devmempool_recycle args = { .stream = stream->id };
	struct kunit *test = model->test;
	int err;

	args.keep = random_size(&model->random, model->rig->region->memory.size) - 1;
	model_tempt_fate(model);
	err = dmp_stream_recycle(stream->client->real, &args);
	if (!model_was_starved(model, err))
		CHECK_EQ(err, 0);
}

static void start_stream(struct model *model, struct model_client *client,
			 struct model_stream *stream, u64 id, u64 unit)
{
	*stream = (struct model_stream){
		.client = client,
		.real = dmp_client_peek_stream(client->real, id),
		.id = id,
		.unit = unit,
		.limit = DEVMEMPOOL_NO_LIMIT,
		.keep_idle = DEVMEMPOOL_NO_LIMIT,
	};
	if (one_in(&model->random, 8))
		model_fix(model, stream);
}

void model_create_stream(struct model *model, struct model_client *client,
			 struct model_stream *stream)
{
	start_stream(model, client, stream, rig_stream(model->rig, client->real),
		     client->streams[0].unit);
}

void model_destroy_stream(struct model *model, struct model_stream *stream)
{
	struct devmempool_stream_destroy args = { .stream = stream->id };
	unsigned int index = model_stream_index(stream);
	struct model_client *client = stream->client;
	struct kunit *test = model->test;
	struct model_block *block;
	int err;

	if (!index)
		return;
	err = dmp_client_remove_stream(client->real, &args);
	CHECK_EQ(err, stream->completed < stream->submitted ? -EBUSY : 0);
	if (err)
		return;
	CHECK_EQ(args.out_blocks, free_blocks(model, stream));
	model_for_each_block(block, model) {
		if (block->stream->client == client)
			block->users &= ~BIT(index);
		if (block->stream == stream) {
			block->stream = client->streams;
			block->stamp = 0;
		}
	}
	stream->client = NULL;
}

void model_open(struct model *model, struct model_client *client)
{
	*client = (struct model_client){
		.real = rig_open(model->rig, random_below(&model->random, UIDS)),
	};
	client->real->hold = one_in(&model->random, 4);
	start_stream(model, client, client->streams, DEVMEMPOOL_CLIENT_STREAM, DMP_DEFAULT_UNIT);
}

/* Ends the stream's client: with its work done, with fences for it, or in the middle of it. */
void model_close(struct model *model, struct model_stream *stream)
{
	unsigned int manner = random_below(&model->random, 3);
	struct model_client *client = stream->client;
	struct model_block *block;

	model_for_each_stream(stream, client) {
		while (manner == 0 && stream->completed < stream->submitted)
			model_complete(model, stream);
		if (manner == 1 && stream->completed < stream->submitted)
			model_fence(model, stream);
	}
	model_retire(model);
	dmp_client_end(client->real);
	rig_settle();
	client->ended = true;
	if (!is_drained(client)) {
		client->quarantine = client->real->hold ? DEVMEMPOOL_STATE_HELD : DEVMEMPOOL_STATE_ASIDE;
		client->quarantined_bytes = client->real->l1.owned.count.bytes;
		model_for_each_block(block, model)
			if (block->stream->client == client)
				model_check_memory(model, block);
		model->seen->held += client->real->hold;
		model->seen->set_quarantine += !client->real->hold;
	}
	model_for_each_stream(stream, client) {
		free_blocks(model, stream);
		stream->fixed_range.len = 0;
		stream->keep_idle = DEVMEMPOOL_NO_LIMIT;
	}
}

/* Says that an ended client's device has been reset. */
void model_release(struct model *model, struct model_client *client)
{
	struct kunit *test = model->test;
	struct model_stream *stream;
	u64 bytes = 0;

	CHECK_EQ(dmp_client_release(client->real, &bytes), !!client->quarantine);
	rig_settle();
	if (client->quarantine)
		end_quarantine(model, client);
	model_for_each_stream(stream, client)
		advance(model, stream, stream->submitted);
}
