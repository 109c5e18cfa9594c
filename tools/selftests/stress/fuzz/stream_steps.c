// SPDX-License-Identifier: MIT
/* Modelled steps on streams, their timelines, their settings and their figures. */
#include "model.h"

/* Few, so that a worker gives up before it is killed. */
#define RECOUNTS	50

static bool step_create_stream(struct model *model)
{
	struct stream *stream = &model->streams[1 + below(model, MAX_STREAMS - 1)];
	struct devmempool_stream_create made;
	struct devmempool_stream_page seen;

	if (stream->exists)
		return false;
	made = MUST(model->fd, STREAM_CREATE);
	CHECK_NE(made.out_stream, model->stale_stream);
	*stream = (struct stream){ .exists = true, .id = made.out_stream,
				   .page = map_range(model->fd, made.out_page_offset, PAGE) };
	/* Nothing of an earlier stream shows, but another process may be waiting for memory. */
	seen = *stream->page;
	seen.listeners = 0;
	CHECK_FILLED(&seen, sizeof(seen), 0);
	if (one_in(model, 8))
		stream->fixed = !ran_short(TRY(model->fd, FIX, .stream = stream->id,
					       .length = 1 + below(model, 256 * KIB),
					       .deadline = any_deadline(model)));
	return true;
}

static bool step_destroy_stream(struct model *model)
{
	struct stream *stream = any_stream(model);
	uint64_t id, blocks = 0;

	if (!stream || !stream->id || stream == model->fenced)
		return false;
	id = stream->id;
	if (stream->completed < stream->submitted) {
		CHECK_ERR(TRY(model->fd, STREAM_DESTROY, .stream = id), EBUSY);
		return false;
	}
	for_each_block(model, block)
		blocks += block->stream == stream;
	CHECK_SYS(munmap(stream->page, PAGE));
	model_forget_stream(model, stream);
	CHECK_EQ(MUST(model->fd, STREAM_DESTROY, .stream = id).out_blocks, blocks);
	return true;
}

static bool step_submit(struct model *model)
{
	struct stream *stream = any_stream(model);

	if (!stream)
		return false;
	stream->submitted++;
	if (stream->page && one_in(model, 2))
		__atomic_store_n(&stream->page->submitted, stream->submitted, __ATOMIC_SEQ_CST);
	else
		CHECK_EQ(submit(model->fd, stream->id), stream->submitted);
	return true;
}

static bool step_complete(struct model *model)
{
	struct stream *stream = any_stream(model);

	if (!stream || stream->completed == stream->submitted)
		return false;
	stream->completed += 1 + below(model, stream->submitted - stream->completed);
	if (stream->page && one_in(model, 2))
		__atomic_store_n(&stream->page->completed, stream->completed, __ATOMIC_SEQ_CST);
	else
		complete(model->fd, stream->id, stream->completed);
	return true;
}

static bool step_wait(struct model *model)
{
	struct stream *stream = any_stream(model);
	uint64_t point;
	int result;

	if (!stream)
		return false;
	point = below(model, stream->submitted + 2);
	result = TRY(model->fd, WAIT, .stream = stream->id, .point = point,
		     .deadline = any_deadline(model));
	if (point > stream->submitted)
		CHECK_ERR(result, ERANGE);
	else if (point <= stream->completed)
		CHECK_OK(result);
	else if (result != -EINTR)
		CHECK_ERR(result, ETIMEDOUT);
	return !result;
}

static bool step_watch(struct model *model)
{
	struct pollfd poller = { .fd = model->fd, .events = POLLIN };
	struct stream *stream = any_stream(model);
	uint64_t point;
	int ready;

	if (!stream || !stream->submitted)
		return false;
	point = 1 + below(model, stream->submitted);
	MUST(model->fd, WATCH, .stream = stream->id, .point = point);
	ready = poll(&poller, 1, 0);
	if (ready >= 0 && (model->alone || point <= stream->completed))
		CHECK_EQ(ready, point <= stream->completed);
	MUST(model->fd, WATCH, .stream = stream->id);
	return true;
}

static void signal_fence(struct model *model, const struct fence *fence)
{
	struct stream *stream = model->fenced;
	int result;

	fence_signal(fence);
	do {
		result = TRY(model->fd, WAIT, .stream = stream->id, .point = stream->last_fenced,
			     .deadline = FOREVER);
	} while (result == -EINTR);
	CHECK_OK(result);
	if (stream->completed < stream->last_fenced)
		stream->completed = stream->last_fenced;
	model->fenced = NULL;
}

static bool step_fence(struct model *model)
{
	const struct fence *fence = &model->client->fences[model->thread][model->fences_used];
	struct stream *stream = any_stream(model);

	if (model->fenced) {
		signal_fence(model, fence);
		model->fences_used++;
		return true;
	}
	if (model->fences_used == model->client->nr_fences || !stream ||
	    stream->last_fenced == stream->submitted)
		return false;
	stream->last_fenced += 1 + below(model, stream->submitted - stream->last_fenced);
	MUST(model->fd, FENCE, .stream = stream->id, .point = stream->last_fenced, .fd = fence->fd);
	model->fenced = stream;
	return false;
}

static uint64_t bound_or_none(struct model *model, uint64_t most)
{
	return one_in(model, 2) ? DEVMEMPOOL_NO_LIMIT : below(model, most);
}

static bool step_configure(struct model *model)
{
	struct stream *stream = any_stream(model);
	struct devmempool_configure arg;

	if (!stream)
		return false;
	arg = ARG(CONFIGURE, .stream = stream->id, .flags = 1 << below(model, 5));
	if (arg.flags == DEVMEMPOOL_SET_UNIT)
		arg.unit = (uint64_t)model->client->info.out_min_unit << below(model, 8);
	else if (arg.flags == DEVMEMPOOL_SET_LIMIT)
		arg.limit = bound_or_none(model, 2 * MIB);
	else if (arg.flags == DEVMEMPOOL_SET_KEEP_IDLE)
		arg.keep_idle = bound_or_none(model, 32 * KIB);
	else if (arg.flags == DEVMEMPOOL_SET_LAYER_SPANS)
		arg.layer_spans = bound_or_none(model, 3);
	else
		arg.direct_from = bound_or_none(model, 32 * KIB);
	CHECK_OK(CALL(model->fd, CONFIGURE, &arg));
	return true;
}

static bool step_recycle(struct model *model)
{
	struct stream *stream = any_stream(model);

	if (one_in(model, 4))
		MUST(model->fd, RECLAIM);
	else
		MUST(model->fd, RECYCLE, .stream = stream ? stream->id : 0,
		     .keep = below(model, 2) * any_length(model));
	return true;
}

static bool step_hold(struct model *model)
{
	MUST(model->fd, HOLD, .flags = one_in(model, 3) ? DEVMEMPOOL_HOLD_ON : 0);
	return true;
}

static void check_stream(struct model *model, const struct stream *stream,
			 const struct devmempool_stream_entry *entry)
{
	uint64_t blocks = 0, bytes = 0, requested = 0;

	for_each_block(model, block) {
		if (block->stream != stream)
			continue;
		blocks++;
		if (block->is.kind == DEVMEMPOOL_KIND_IMPORTED)
			continue;
		bytes += block->is.length;
		requested += block->requested;
	}
	CHECK_EQ(entry->submitted, stream->submitted);
	CHECK_EQ(entry->completed, stream->completed);
	CHECK_EQ(entry->figures.blocks, blocks);
	CHECK_EQ(entry->figures.requested, requested);
	CHECK_EQ(entry->figures.bytes[DEVMEMPOOL_STATE_LIVE], bytes);
	if (stream->page)
		CHECK_EQ(stream->page->rejected, 0);
}

/*
 * A sum alone would pass if the module took one state as the remainder, so the states are also
 * held against the pools' own counts.
 */
static bool states_add_up(struct devmempool_figures client)
{
	const __u64 *bytes = client.bytes;
	uint64_t idle = bytes[DEVMEMPOOL_STATE_CACHED] + bytes[DEVMEMPOOL_STATE_FIXED];
	uint64_t occupied = bytes[DEVMEMPOOL_STATE_LIVE] + bytes[DEVMEMPOOL_STATE_PENDING] +
			    bytes[DEVMEMPOOL_STATE_EXPORTED];
	uint64_t sum = 0;

	for (int state = 0; state < DEVMEMPOOL_STATES; state++) {
		if (bytes[state] > client.held)
			return false;
		sum += bytes[state];
	}
	return sum == client.held && idle == client.idle_bytes && occupied == client.occupied_bytes;
}

static bool step_check_figures(struct model *model)
{
	struct devmempool_stream_entry entries[4 * MAX_THREADS * MAX_STREAMS];
	unsigned int count = LIST(model->fd, STREAMS, entries);
	uint64_t live = 0;

	for (struct stream *stream = model->streams; stream < model->streams + MAX_STREAMS; stream++) {
		unsigned int i = 0;

		if (!stream->exists)
			continue;
		while (i < count && entries[i].stream != stream->id)
			i++;
		CHECK_LT(i, count);
		check_stream(model, stream, &entries[i]);
		live += entries[i].figures.bytes[DEVMEMPOOL_STATE_LIVE];
	}
	if (model->alone)
		CHECK_EQ(figures(model->fd, 0).bytes[DEVMEMPOOL_STATE_LIVE], live);
	/* A neighbour or the other thread may move memory during one count, but a loss stays. */
	for (int count = 1; !states_add_up(figures(model->fd, 0)); count++) {
		if (count == RECOUNTS)
			FAIL("the client's states do not add up");
		sleep_ms(2);
	}
	return true;
}

const struct step stream_steps[] = {
	STEP(create_stream, 14),
	STEP(destroy_stream, 4),
	STEP(submit, 24),
	STEP(complete, 22),
	STEP(wait, 4),
	STEP(watch, 3),
	STEP(fence, 6),
	STEP(configure, 6),
	STEP(recycle, 6),
	STEP(hold, 1),
	STEP(check_figures, 6),
	{}
};
