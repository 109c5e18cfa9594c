// SPDX-License-Identifier: GPL-2.0
/* The model's rules for when freed memory may be handed out, and to whom. */
#include <linux/io.h>

#include "model.h"

/* The distance between a client's marks. No unit is smaller. */
#define MARK_STRIDE	64

struct model_block *model_new_block(struct model *model, struct model_stream *stream)
{
	struct kunit *test = model->test;
	struct model_block *block;

	for_each_in(block, model->blocks) {
		if (!block->stream) {
			*block = (struct model_block){ .stream = stream };
			return block;
		}
	}
	KUNIT_FAIL_AND_ABORT(test, "the model has no room for a block");
	return NULL;
}

/* The live block that has @handle, or NULL. */
struct model_block *model_find_block(struct model *model, const struct model_client *client,
				     u64 handle)
{
	struct model_block *block;

	model_for_each_block(block, model)
		if (block->stream->client == client && block->references && block->handle == handle)
			return block;
	return NULL;
}

bool model_has_headroom(struct model *model)
{
	unsigned int spare = MODEL_BLOCKS;
	struct model_block *block;

	model_for_each_block(block, model)
		spare--;
	return spare >= MODEL_HEADROOM;
}

u64 model_block_len(const struct model_block *block)
{
	const struct model_range *extent;
	u64 len = 0;

	model_for_each_extent(extent, block)
		len += extent->len;
	return len;
}

/* Whether all that @stamp waits for is complete. */
bool model_has_passed(const struct model_stream *stream, struct model_stamp stamp)
{
	return stamp.point <= stream->completed ||
	       (stamp.alone && stream->ahead & BIT_ULL(stamp.point - stream->completed));
}

/* Whether another stream has yet to finish with a freed block. */
static bool awaits_user(const struct model_block *block)
{
	unsigned int i;

	for (i = 0; block->users >> i; i++)
		if (block->users & BIT(i) &&
		    block->user_points[i] > block->stream->client->streams[i].completed)
			return true;
	return false;
}

/* Whether @stream may reuse it for the device before its stamp is complete. */
bool model_is_reusable(const struct model_block *block, const struct model_stream *stream)
{
	return block->stream == stream && !stream->unordered && !block->references &&
	       !block->dmabuf && !awaits_user(block);
}

bool model_has_reusable(struct model *model, const struct model_stream *stream)
{
	struct model_block *block;

	model_for_each_block(block, model)
		if (model_is_reusable(block, stream))
			return true;
	return false;
}

/* Several incomplete points make a block wait for every point up to the last of them. */
struct model_stamp model_join(const struct model_stream *stream, struct model_stamp a,
			      struct model_stamp b)
{
	if (model_has_passed(stream, a))
		return b;
	if (model_has_passed(stream, b))
		return a;
	return (struct model_stamp){
		max(a.point, b.point), a.alone && b.alone && a.point == b.point,
	};
}

/* Drops one reference. */
void model_drop(struct model_block *block, struct model_stamp stamp)
{
	struct model_client *client = block->stream->client;
	unsigned int i;

	block->stamp = model_join(block->stream, block->stamp, stamp);
	if (--block->references)
		return;
	client->frees += !!block->handle;
	for (i = 0; i < MODEL_STREAMS; i++)
		block->user_points[i] = client->streams[i].submitted;
}

/* Forgets the freed blocks that nothing waits for. */
void model_retire(struct model *model)
{
	struct model_block *block;

	model_for_each_block(block, model) {
		if (block->references || block->dmabuf ||
		    !model_has_passed(block->stream, block->stamp))
			continue;
		if (awaits_user(block))
			model->seen->waited_for_user++;
		else
			block->stream = NULL;
	}
}

/* Takes @range out of one extent of a freed block. */
static void cut(struct model *model, struct model_block *freed, struct model_range *extent,
		const struct model_range *range)
{
	struct model_range above = {
		model_end(range), model_less(model_end(extent), model_end(range)),
	};
	struct model_block *rest;

	extent->len = model_less(range->start, extent->start);
	if (!extent->len) {
		*extent = above;
	} else if (above.len) {
		rest = model_new_block(model, freed->stream);
		*rest = *freed;
		rest->extents[0] = above;
		rest->nr_extents = 1;
	}
	if (!model_block_len(freed))
		freed->stream = NULL;
}

/* No two clients share a page. */
static void take_from_blocks(struct model *model, struct model_block *block,
			     const struct model_range *range, bool reuse)
{
	struct model_range pages = model_widen(*range, PAGE_SIZE), *extent;
	struct kunit *test = model->test;
	struct model_block *other;

	model_for_each_block(other, model) {
		bool own = other->stream->client == block->stream->client;

		model_for_each_extent(extent, other) {
			if (!model_overlap(extent, own ? range : &pages))
				continue;
			KUNIT_ASSERT_TRUE_MSG(test, reuse &&
					      model_is_reusable(other, block->stream),
					      "%#llx+%#llx was handed out too early: %#llx+%#llx has %u references and stamp %llu, with %llu complete",
					      range->start, range->len, extent->start, extent->len,
					      other->references, other->stamp.point,
					      other->stream->completed);
			block->stamp = model_join(block->stream, block->stamp, other->stamp);
			model->seen->reused_pending++;
			cut(model, other, extent, range);
		}
	}
}

/* Fixed pools keep to themselves. */
static void check_apart(struct model *model, const struct model_stream *owner,
			const struct model_range *range)
{
	struct kunit *test = model->test;
	struct model_stream *stream;
	struct model_client *client;

	model_for_each_client(client, model) {
		model_for_each_stream(stream, client) {
			if (!stream->fixed_range.len)
				continue;
			if (stream == owner || stream == owner->client->streams)
				CHECK(model_contains(&stream->fixed_range, range));
			else
				CHECK(!model_overlap(&stream->fixed_range, range));
		}
	}
}

/* The offset of @range, all of which must lie in one segment. */
static u64 offset_of(struct model *model, const struct model_range *range)
{
	const struct devmempool_extent *segment;

	model_list_segments(model);
	model_for_each_segment(segment, model)
		if (model_contains(&(struct model_range){ segment->address, segment->length }, range))
			return segment->offset + range->start - segment->address;
	KUNIT_FAIL_AND_ABORT(model->test, "%#llx+%#llx is in no segment", range->start, range->len);
	return 0;
}

/* A client writes its id at the start of each line of its blocks. */
static void mark(struct model *model, const struct model_block *block,
		 const struct model_range *range, bool zeroed)
{
	u64 id = block->stream->client->id, *word = phys_to_virt(range->start), at;
	bool padded = block->args.flags & DEVMEMPOOL_ALLOC_EXPORTABLE && !zeroed;
	struct kunit *test = model->test;

	for (at = 0; at < range->len; at += MARK_STRIDE, word += MARK_STRIDE / sizeof(*word)) {
		/* The zeroes beyond an exportable block's size may begin in the middle of a mark. */
		if (*word && !(padded && *word == (id & GENMASK_ULL(__fls(*word) | 7, 0))))
			CHECK_EQ(*word, zeroed ? 0 : id);
		*word = id;
	}
}

/**
 * model_hand_out() - judge memory that the module has given to a block
 * @model: the model
 * @block: the block, whose extents the caller sets afterwards
 * @range: the memory
 * @reuse: it may be the stream's own pending memory
 * @zeroed: it must be zero
 */
void model_hand_out(struct model *model, struct model_block *block, struct model_range range,
		    bool reuse, bool zeroed)
{
	u64 id = block->stream->client->id, page = offset_of(model, &range) >> PAGE_SHIFT;
	struct kunit *test = model->test;

	CHECK(range.len);
	take_from_blocks(model, block, &range, reuse);
	check_apart(model, block->stream, &range);
	if (!model->has_cpu)
		return;
	mark(model, block, &range, zeroed);
	model->seen->changed_owner += model->last_owner[page] && model->last_owner[page] != id;
	model->last_owner[page] = id;
}

/* For after a call that may have zeroed some of the block. */
void model_mark_again(struct model *model, const struct model_block *block)
{
	const struct model_range *extent;

	model_for_each_extent(extent, block)
		mark(model, block, extent, false);
}

/* A block that is live, or that work may still use, has not been written to. */
void model_check_marks(struct model *model, const struct model_block *block)
{
	u64 id = block->stream->client->id;
	const struct model_range *extent;
	struct kunit *test = model->test;

	model_for_each_extent(extent, block) {
		if (!extent->len || !model->has_cpu)
			continue;
		CHECK_EQ(*(u64 *)phys_to_virt(extent->start), id);
		CHECK_EQ(*(u64 *)phys_to_virt(model_end(extent) - MARK_STRIDE), id);
	}
}

/* The pages that cannot be taken from @client, merged. The result is in scratch space. */
struct model_ranges *model_pages_in_use(struct model *model, const struct model_client *client)
{
	struct model_ranges *pages = &model->obstacles;
	const struct model_stream *stream;
	const struct model_range *range;
	struct model_block *block;

	pages->count = 0;
	model_for_each_block(block, model)
		if (block->stream->client == client)
			model_for_each_extent(range, block)
				model_ranges_add(model, pages, model_widen(*range, PAGE_SIZE));
	model_for_each_stream(stream, client)
		model_ranges_add(model, pages, stream->fixed_range);
	model_ranges_merge(pages);
	return pages;
}
