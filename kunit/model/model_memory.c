// SPDX-License-Identifier: GPL-2.0
/* The model's rules for when freed memory may be handed out, and to whom. */
#include "limits.h"

#include "model.h"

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

unsigned int model_spare_blocks(struct model *model)
{
	unsigned int spare = MODEL_BLOCKS;
	struct model_block *block;

	model_for_each_block(block, model)
		spare--;
	return spare;
}

u64 model_block_len(const struct model_block *block)
{
	const struct model_range *extent;
	u64 len = 0;

	model_for_each_extent(extent, block)
		len += extent->len;
	return len;
}

/* Whether another stream has yet to finish with a freed block. */
bool model_awaits_user(const struct model_block *block)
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
	return block->stream == stream && !block->references && !block->dmabuf &&
	       !model_awaits_user(block);
}

/* Drops one reference. */
void model_drop(struct model_block *block, u64 stamp)
{
	struct model_client *client = block->stream->client;
	unsigned int i;

	block->stamp = max(block->stamp, stamp);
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
		if (block->references || block->dmabuf || block->stamp > block->stream->completed)
			continue;
		if (model_awaits_user(block))
			model->seen->waited_for_user++;
		else
			block->stream = NULL;
	}
}

static bool overlap(const struct model_range *a, const struct model_range *b)
{
	return a->start < model_end(b) && b->start < model_end(a);
}

static bool contains(const struct model_range *outer, const struct model_range *inner)
{
	return outer->start <= inner->start && model_end(inner) <= model_end(outer);
}

/* Takes @range out of one extent of a freed block. */
static void cut(struct model *model, struct model_block *freed, struct model_range *extent,
		const struct model_range *range)
{
	struct model_range above = { model_end(range), dmp_room(model_end(extent),
								model_end(range)) };
	struct model_block *rest;

	extent->len = dmp_room(range->start, extent->start);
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

static void take_from_blocks(struct model *model, struct model_block *block,
			     const struct model_range *range, bool reuse)
{
	struct kunit *test = model->test;
	struct model_range *extent;
	struct model_block *other;

	model_for_each_block(other, model) {
		model_for_each_extent(extent, other) {
			if (!extent->len || !overlap(extent, range))
				continue;
			KUNIT_ASSERT_TRUE_MSG(test, reuse &&
					      model_is_reusable(other, block->stream),
					      "%#llx+%#llx was handed out too early: %#llx+%#llx has %u references and stamp %llu, with %llu complete", range->start, range->len, extent->start, extent->len,
					      other->references, other->stamp,
					      other->stream->completed);
			block->stamp = max(block->stamp, other->stamp);
			model->seen->reused_pending++;
			cut(model, other, extent, range);
		}
	}
}

/* The client may touch its pages, no other client may, and fixed pools keep to themselves. */
static void check_owner(struct model *model, const struct model_stream *owner,
			const struct model_range *range)
{
	struct kunit *test = model->test;
	struct model_stream *stream;
	struct model_client *client;

	model_for_each_client(client, model) {
		const struct dmp_span *held;

		held = dmp_spanset_from(&client->real->l1.owned, range->start);
		if (client == owner->client)
			CHECK(held &&
			      contains(&(struct model_range){ held->start, held->len }, range));
		else
			CHECK(!held || held->start >= model_end(range));
		model_for_each_stream(stream, client) {
			if (!stream->fixed_range.len)
				continue;
			if (stream == owner || stream == owner->client->streams)
				CHECK(contains(&stream->fixed_range, range));
			else
				CHECK(!overlap(&stream->fixed_range, range));
		}
	}
}

static u64 client_id(const struct model_block *block)
{
	return block->stream->client->real->who.client;
}

/* A client writes its id at the start of each line of its blocks. */
static void mark(struct model *model, const struct model_block *block,
		 const struct model_range *range, bool zeroed)
{
	u64 id = client_id(block), *word = rig_cpu(model->rig, range->start), at;
	u64 page = dmp_memory_offset(&model->rig->region->memory, range->start) >> PAGE_SHIFT;
	struct kunit *test = model->test;

	for (at = 0; at < range->len; at += DMP_MIN_UNIT, word += DMP_MIN_UNIT / sizeof(*word)) {
		if (*word)
			CHECK_EQ(*word, zeroed ? 0 : id);
		*word = id;
	}
	model->seen->changed_owner += model->last_owner[page] && model->last_owner[page] != id;
	model->last_owner[page] = id;
}

/* The export of a block that has been resized zeroes the bytes beyond its size. */
void model_mark_again(struct model *model, const struct model_block *block)
{
	const struct model_range *extent;

	model_for_each_extent(extent, block)
		if (extent->len)
			mark(model, block, extent, false);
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
	const struct devmempool_extent *segment = model->rig->region->memory.base.segments;
	struct kunit *test = model->test;

	CHECK(range.len);
	CHECK(contains(&(struct model_range){ segment->address, segment->length }, &range));
	take_from_blocks(model, block, &range, reuse);
	check_owner(model, block->stream, &range);
	if (model->has_cpu)
		mark(model, block, &range, zeroed);
}

/* A block that is live, or that work may still use, has been neither revoked nor written to. */
void model_check_memory(struct model *model, const struct model_block *block)
{
	struct dmp_l1 *l1 = &block->stream->client->real->l1;
	const struct model_range *extent;
	struct kunit *test = model->test;

	model_for_each_extent(extent, block) {
		const struct dmp_span *held = dmp_spanset_at(&l1->owned, extent->start);

		if (!extent->len)
			continue;
		CHECK(held && model_end(extent) <= dmp_span_end(held));
		if (!model->has_cpu)
			continue;
		CHECK_EQ(*(u64 *)rig_cpu(model->rig, extent->start), client_id(block));
		CHECK_EQ(*(u64 *)rig_cpu(model->rig, model_end(extent) - DMP_MIN_UNIT),
			 client_id(block));
	}
}
