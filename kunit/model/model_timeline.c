// SPDX-License-Identifier: GPL-2.0
/* The model's steps on points: submitting them, and completing them in each way that there is. */
#include <linux/fdtable.h>
#include <linux/sync_file.h>

#include "model.h"

static bool by_page(struct model *model, const struct model_stream *stream)
{
	return stream->page && one_in(&model->random, 2);
}

/* What a program owes after it has freed or completed with no system call. */
void model_tell_listeners(struct model *model, struct model_stream *stream)
{
	struct devmempool_point args = { .stream = stream->id };
	struct kunit *test = model->test;

	/* Pairs with the module's barrier between setting the word and reading the page. */
	smp_mb();
	/* The region's page says no more than that somebody waits, which the model knows. */
	if (READ_ONCE(stream->page->listeners) || model_has_waiters(model))
		CHECK_EQ(CALL(model, stream->client, COMPLETE, &args), 0);
}

static void mark_complete(struct model *model, struct model_stream *stream, u64 point)
{
	if (!stream->unordered || point <= stream->completed) {
		stream->completed = max(stream->completed, point);
		return;
	}
	model->seen->completed_out_of_order += point > stream->completed + 1;
	stream->ahead |= BIT_ULL(point - stream->completed);
	while (stream->ahead & BIT_ULL(1)) {
		stream->ahead = (stream->ahead >> 1) & ~1ULL;
		stream->completed++;
	}
}

static bool is_complete(const struct model_stream *stream, u64 point)
{
	return model_has_passed(stream, (struct model_stamp){ point, stream->unordered });
}

/* Notes that @point is complete, with what signalled fences then let follow it. */
void model_advance(struct model *model, struct model_stream *stream, u64 point)
{
	unsigned int kept = 0, i;

	mark_complete(model, stream, point);
	for (i = 0; i < stream->nr_fences; i++) {
		point = stream->fences[i].point;
		if (is_complete(stream, point))
			continue;
		if ((!kept || stream->unordered) && stream->client->quarantine != DEVMEMPOOL_STATE_HELD &&
		    dma_fence_is_signaled(stream->fences[i].fence)) {
			mark_complete(model, stream, point);
			model->seen->completed_by_fence++;
		} else {
			stream->fences[kept++] = stream->fences[i];
		}
	}
	stream->nr_fences = kept;
	model_review_quarantine(model, stream->client);
}

/* The model keeps the points of an unordered stream in one word. */
static bool can_submit(const struct model_stream *stream)
{
	return !stream->unordered || stream->submitted - stream->completed < BITS_PER_TYPE(u64) - 1;
}

void model_submit(struct model *model, struct model_stream *stream)
{
	struct devmempool_point args = { .stream = stream->id };
	struct kunit *test = model->test;

	if (!can_submit(stream))
		return;
	stream->submitted++;
	if (by_page(model, stream)) {
		WRITE_ONCE(stream->page->submitted, stream->submitted);
		return;
	}
	CHECK_EQ(CALL(model, stream->client, SUBMIT, &args), 0);
	CHECK_EQ(args.out_submitted, stream->submitted);
}

static void complete_by_ioctl(struct model *model, struct model_stream *stream, u64 point)
{
	struct devmempool_point args = { .stream = stream->id, .point = point };
	bool again = stream->unordered && point && is_complete(stream, point);
	struct kunit *test = model->test;

	CHECK_EQ(CALL(model, stream->client, COMPLETE, &args), again ? -EALREADY : 0);
	model_advance(model, stream, point);
	if (!again)
		CHECK_EQ(args.out_completed, stream->completed);
}

/* The device lags: it gets some of the way to the submitted point, or does some of the points. */
void model_complete(struct model *model, struct model_stream *stream)
{
	u64 behind = stream->submitted - stream->completed, point = stream->submitted;
	unsigned int i;

	/* With a lease, an unordered stream's next point may complete on the page too. */
	if (stream->unordered && behind && stream->lease.head && one_in(&model->random, 2)) {
		point = stream->completed + 1;
	} else if (stream->unordered) {
		for (i = 0; i < 1 + behind / 2; i++)
			complete_by_ioctl(model, stream,
					  point - random_below(&model->random, behind + 1));
		return;
	} else if (one_in(&model->random, 2)) {
		point -= random_below(&model->random, behind + 1);
	}
	/* Other clients do not read a fixed stream's page, though other streams' blocks may wait. */
	if (stream->nr_fences || stream->fixed_range.len || !by_page(model, stream)) {
		complete_by_ioctl(model, stream, point);
		return;
	}
	WRITE_ONCE(stream->page->completed, point);
	model_advance(model, stream, point);
	model_tell_listeners(model, stream);
}

void model_drain(struct model *model, struct model_stream *stream)
{
	while (stream->completed < stream->submitted)
		model_complete(model, stream);
}

/* Submits a point that a fence is to complete. */
void model_fence(struct model *model, struct model_stream *stream)
{
	struct devmempool_fence args = { .stream = stream->id };
	struct kunit *test = model->test;
	struct sync_file *sync_file;
	struct dma_fence *fence;
	bool starved;
	int err;

	if (stream->nr_fences == MODEL_FENCES || !can_submit(stream))
		return;
	model_submit(model, stream);
	fence = foreign_fence_create(test);
	sync_file = sync_file_create(fence);
	CHECK(sync_file);
	args.point = stream->submitted;
	args.fd = caller_install_fd(test, sync_file->file);
	model_tempt_fate(model);
	err = CALL(model, stream->client, FENCE, &args);
	starved = model_was_starved(model, err);
	close_fd(args.fd);
	caller_close(sync_file->file);
	if (starved)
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
	model_advance(model, stream, 0);
}
