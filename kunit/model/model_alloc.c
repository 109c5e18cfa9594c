// SPDX-License-Identifier: GPL-2.0
/* The model's steps that get memory: blocks of every kind, resizing, and fixed pools. */
#include "model.h"

#define MAX_BATCH	3
/* A step may need this many of the model's blocks, since reuse cuts freed ones in two. */
#define HEADROOM	(2 * MAX_BATCH + MODEL_EXTENTS)

static u64 random_length(struct model *model)
{
	u64 size = model->rig->region->memory.size;

	if (one_in(&model->random, 2))
		return random_size(&model->random, size / 16);
	return 1 + random_below(&model->random, size / (one_in(&model->random, 4) ? 3 : 16));
}

static u32 random_flags(struct model *model)
{
	u32 flags = one_in(&model->random, 3) ? DEVMEMPOOL_ALLOC_DEVICE_ONLY : 0;

	return flags | (model->has_cpu && one_in(&model->random, 5) ? DEVMEMPOOL_ALLOC_ZERO : 0);
}

static struct devmempool_alloc random_args(struct model *model)
{
	struct devmempool_alloc args = { .flags = random_flags(model), .count = 1 };
	u32 max_extents = 1 + random_below(&model->random, MODEL_EXTENTS);
	struct rnd_state *random = &model->random;

	args.length = random_length(model);
	if (one_in(random, 5))
		args.alignment = BIT(random_below(random, 17));
	if (one_in(random, 5))
		args.session = 1 + random_below(random, 3);
	switch (random_below(random, 12)) {
	case 0:
		args.kind = DEVMEMPOOL_KIND_WINDOWED;
		args.slots = 1 + random_below(random, 4);
		args.length = DIV_ROUND_UP_ULL(args.length, args.slots);
		break;
	case 1:
		args.kind = DEVMEMPOOL_KIND_ARENA;
		args.max_extents = max_extents;
		args.length *= !one_in(random, 4);
		return args;
	case 2:
		args.kind = DEVMEMPOOL_KIND_EXPANDABLE;
		args.max_extents = max_extents;
		args.granule = PAGE_SIZE * random_below(random, 4);
		args.reserve = args.length + random_length(model);
		args.length *= !one_in(random, 4);
		break;
	case 3 ... 4:
		args.flags |= DEVMEMPOOL_ALLOC_SCATTER;
		args.max_extents = max_extents;
		args.length += random_length(model);
		break;
	case 5:
		args.count = 2 + random_below(random, MAX_BATCH - 1);
		break;
	}
	if (model->has_cpu && one_in(random, 6))
		args.flags |= DEVMEMPOOL_ALLOC_EXPORTABLE;
	return args;
}

/* Gives some requests for one run of @len bytes a boundary, or a highest address. */
static void confine(struct model *model, struct devmempool_alloc *args, u64 len)
{
	const struct dmp_memory *memory = &model->rig->region->memory;

	if (args->max_extents || !one_in(&model->random, 5))
		return;
	if (one_in(&model->random, 2))
		args->boundary = BIT_ULL(fls64(len - 1) + random_below(&model->random, 3));
	if (!args->boundary || one_in(&model->random, 3))
		args->highest = dmp_memory_address(memory, random_below(&model->random, memory->size));
}

static bool may_reuse(struct model *model, const struct devmempool_alloc *args, u32 flags)
{
	if (args->kind == DEVMEMPOOL_KIND_ARENA || args->flags & DEVMEMPOOL_ALLOC_EXPORTABLE ||
	    flags & DEVMEMPOOL_ALLOC_ZERO)
		return false;
	return flags & DEVMEMPOOL_ALLOC_DEVICE_ONLY || !model->has_cpu;
}

static bool must_be_zero(const struct devmempool_alloc *args, u32 flags)
{
	return args->kind == DEVMEMPOOL_KIND_ARENA || flags & DEVMEMPOOL_ALLOC_ZERO;
}

/* The length that the ABI gives a contiguous block, with its alignment in @align. */
static u64 rounded_len(const struct devmempool_alloc *args, u64 unit, u64 *align)
{
	if (args->flags & DEVMEMPOOL_ALLOC_EXPORTABLE)
		unit = max_t(u64, unit, PAGE_SIZE);
	if (args->kind == DEVMEMPOOL_KIND_ARENA)
		unit = max_t(u64, unit, 512);
	*align = max(unit, args->alignment);
	if (args->kind == DEVMEMPOOL_KIND_WINDOWED)
		return round_up(args->length, *align) * args->slots;
	if (args->kind == DEVMEMPOOL_KIND_EXPANDABLE) {
		unit = round_up(args->granule ?: PAGE_SIZE, unit);
		*align = max_t(u64, *align, PAGE_SIZE);
	}
	return DIV64_U64_ROUND_UP(args->length, unit) * unit;
}

/* Asks the module for a block's extents, and returns how many. */
static unsigned int query(struct model *model, const struct model_block *block,
			  const struct devmempool_block *reported, struct model_range *ranges)
{
	struct devmempool_query args = { .handle = block->handle, .capacity = MODEL_EXTENTS };
	struct devmempool_extent *extents;
	struct kunit *test = model->test;
	u64 len = 0;
	unsigned int i;

	CHECK(reported->extents <= (block->args.max_extents ?: 1));
	if (!block->args.max_extents) {
		*ranges = (struct model_range){ reported->address, reported->length };
		return 1;
	}
	CHECK_EQ(dmp_block_query(block->stream->client->real, &args, &extents), 0);
	for (i = 0; i < args.out_block.extents; i++) {
		ranges[i] = (struct model_range){ extents[i].address, extents[i].length };
		len += ranges[i].len;
	}
	kvfree(extents);
	KUNIT_ASSERT_MEMEQ(test, &args.out_block, reported, sizeof(*reported));
	CHECK_EQ(len, reported->length);
	return i;
}

static void add_block(struct model *model, struct model_stream *stream,
		      const struct devmempool_alloc *args, const struct devmempool_block *out)
{
	bool reuse = may_reuse(model, args, args->flags);
	u64 align, len = rounded_len(args, stream->unit, &align);
	struct model_block *block = model_new_block(model, stream);
	struct model_range ranges[MODEL_EXTENTS];
	struct kunit *test = model->test;
	unsigned int count, i;

	block->references = 1;
	block->handle = out->handle;
	block->args = *args;
	block->kind = out->kind;
	block->requested = args->length * (args->slots ?: 1);
	stream->client->allocations++;
	if (out->kind == DEVMEMPOOL_KIND_SCATTERED) {
		CHECK(args->flags & DEVMEMPOOL_ALLOC_SCATTER);
		CHECK(!model_can_judge(model) || !model_has_span(model, stream, len, align, reuse));
		CHECK_EQ(out->length, round_up(len, PAGE_SIZE));
	} else {
		CHECK_EQ(out->kind, args->kind);
		CHECK_EQ(out->length, len);
	}
	count = query(model, block, out, ranges);
	for (i = 0; i < count; i++) {
		CHECK(IS_ALIGNED(ranges[i].start, align));
		CHECK(model_is_allowed(args, ranges[i]));
		model_hand_out(model, block, ranges[i], reuse, must_be_zero(args, args->flags));
		block->extents[block->nr_extents++] = ranges[i];
	}
	model->seen->plain += out->kind == DEVMEMPOOL_KIND_PLAIN;
	model->seen->windowed += out->kind == DEVMEMPOOL_KIND_WINDOWED;
	model->seen->arena += out->kind == DEVMEMPOOL_KIND_ARENA;
	model->seen->expandable += out->kind == DEVMEMPOOL_KIND_EXPANDABLE;
	model->seen->scattered += out->kind == DEVMEMPOOL_KIND_SCATTERED;
}

/* A call may have taken some of the stream's pending memory, and given it up again. */
static void lose_track(struct model *model, struct model_stream *stream)
{
	struct model_block *block;

	model_for_each_block(block, model)
		if (model_is_reusable(block, stream))
			stream->unsure_until = stream->submitted;
}

void model_alloc(struct model *model, struct model_stream *stream)
{
	struct dmp_alloc_ctx request = { .args = random_args(model) };
	struct devmempool_alloc *args = &request.args;
	bool reuse = may_reuse(model, args, args->flags), starved;
	struct devmempool_block out[MAX_BATCH];
	u64 len, align;
	unsigned int i;
	int err;

	if (model_spare_blocks(model) < HEADROOM)
		return;
	len = rounded_len(args, stream->unit, &align);
	confine(model, args, len);
	args->stream = stream->id;
	request.label = one_in(&model->random, 8) ? "model" : NULL;
	model_tempt_fate(model);
	err = dmp_block_alloc(stream->client->real, &request, out);
	starved = model_was_starved(model, err);
	if (reuse && (starved || (err && args->count > 1) || (model->bounded && args->max_extents)))
		lose_track(model, stream);
	for (i = 0; !err && i < args->count; i++)
		add_block(model, stream, args, &out[i]);
	if (!err || starved)
		return;
	model_count_refusal(model, stream, err);
	if (args->count == 1 && model_can_judge(model))
		model_judge_refusal(model, stream, &request, len, align, reuse, err);
}

void model_import(struct model *model, struct model_stream *stream)
{
	struct devmempool_import args = { .stream = stream->id };
	struct kunit *test = model->test;
	struct model_block *block;
	int err;

	if (model_spare_blocks(model) < HEADROOM)
		return;
	args.session = random_below(&model->random, 2);
	model_tempt_fate(model);
	err = dmp_block_import(stream->client->real, &args, NULL, model->foreign->dmabuf);
	if (model_was_starved(model, err))
		return;
	CHECK_EQ(err, model->has_cpu ? 0 : -EOPNOTSUPP);
	if (err)
		return;
	block = model_new_block(model, stream);
	block->references = 1;
	block->handle = args.out_block.handle;
	block->args.session = args.session;
	block->kind = DEVMEMPOOL_KIND_IMPORTED;
	stream->client->allocations++;
	model->seen->imported++;
}

/* The block keeps what it had, where it was. The rest is new. */
static void grow(struct model *model, struct model_block *block, const struct model_range *ranges,
		 unsigned int count, u32 flags)
{
	unsigned int had = block->nr_extents, i;
	struct kunit *test = model->test;

	CHECK(count >= had);
	for (i = 0; i < count; i++) {
		struct model_range added = ranges[i];

		if (i < had) {
			CHECK_EQ(added.start, block->extents[i].start);
			CHECK(added.len == block->extents[i].len ||
			      (added.len > block->extents[i].len && i == had - 1));
			added.start += block->extents[i].len;
			added.len -= block->extents[i].len;
		}
		CHECK(model_is_allowed(&block->args, ranges[i]));
		if (added.len)
			model_hand_out(model, block, added, may_reuse(model, &block->args, flags),
				       must_be_zero(&block->args, flags));
		block->extents[i] = ranges[i];
		block->nr_extents = max(had, i + 1);
	}
	model->seen->grown++;
}

/* The block keeps its first bytes. The rest is freed. */
static void shrink(struct model *model, struct model_block *block, const struct model_range *ranges,
		   unsigned int count)
{
	struct model_block *tail = model_new_block(model, block->stream);
	struct kunit *test = model->test;
	unsigned int i;

	CHECK(count <= block->nr_extents);
	for (i = 0; i < block->nr_extents; i++) {
		struct model_range *extent = &block->extents[i];
		u64 kept = i < count ? ranges[i].len : 0;

		if (kept)
			CHECK_EQ(ranges[i].start, extent->start);
		CHECK(kept == extent->len || (kept < extent->len && i + 1 >= count));
		if (kept < extent->len)
			tail->extents[tail->nr_extents++] =
				(struct model_range){ extent->start + kept, extent->len - kept };
		extent->len = kept;
	}
	block->nr_extents = count;
	tail->kind = block->kind;
	tail->users = block->users;
	tail->references = 1;
	model_drop(tail, block->stream->submitted);
	model->seen->shrunk++;
}

static u64 random_new_length(struct model *model, const struct model_block *block)
{
	u64 len = model_block_len(block);

	if (block->kind == DEVMEMPOOL_KIND_ARENA)
		return one_in(&model->random, 4) ? 0 : len + random_length(model);
	if (block->kind == DEVMEMPOOL_KIND_EXPANDABLE)
		return random_below(&model->random, block->args.reserve + 1);
	return 1 + random_below(&model->random, 2 * len + 1);
}

static void judge_failed_growth(struct model *model, struct model_block *block,
				const struct devmempool_resize *args, int err)
{
	struct model_range next = { model_end(block->extents) }, whole = block->extents[0];
	struct devmempool_alloc grown = block->args;
	struct kunit *test = model->test;
	u64 align;

	if (block->kind == DEVMEMPOOL_KIND_ARENA && block->nr_extents == block->args.max_extents) {
		CHECK_EQ(err, -EMFILE);
		return;
	}
	model_count_refusal(model, block->stream, err);
	if (block->kind != DEVMEMPOOL_KIND_PLAIN || !model_can_judge(model))
		return;
	grown.length = args->length;
	next.len = rounded_len(&grown, block->stream->unit, &align) - block->extents[0].len;
	whole.len += next.len;
	CHECK(!model_is_allowed(&grown, whole) ||
	      !model_has_range(model, block->stream, next, may_reuse(model, &grown, args->flags)));
}

void model_resize(struct model *model, struct model_block *block)
{
	struct devmempool_resize args = { .handle = block->handle };
	struct model_stream *stream = block->stream;
	struct model_range ranges[MODEL_EXTENTS];
	struct kunit *test = model->test;
	unsigned int count;
	bool starved;
	int err;

	if (model_spare_blocks(model) < HEADROOM)
		return;
	args.flags = random_flags(model);
	args.length = random_new_length(model, block);
	model_tempt_fate(model);
	err = dmp_block_resize(stream->client->real, &args);
	starved = model_was_starved(model, err);
	if (starved || (model->bounded && block->kind == DEVMEMPOOL_KIND_EXPANDABLE))
		lose_track(model, stream);
	if (starved)
		return;
	if (block->kind == DEVMEMPOOL_KIND_WINDOWED || block->kind >= DEVMEMPOOL_KIND_SCATTERED) {
		CHECK_EQ(err, -EINVAL);
	} else if (block->dmabuf) {
		CHECK_EQ(err, -EBUSY);
	} else if (err) {
		judge_failed_growth(model, block, &args, err);
	} else {
		CHECK(args.out_block.length >= args.length);
		block->requested = args.length;
		count = query(model, block, &args.out_block, ranges);
		if (args.out_block.length < model_block_len(block))
			shrink(model, block, ranges, count);
		else
			grow(model, block, ranges, count, args.flags);
	}
}

/* The stream, or for stream 0 the client, is new. */
void model_fix(struct model *model, struct model_stream *stream)
{
	struct devmempool_fix args = { .stream = stream->id };
	struct model_block taken = { .stream = stream };
	struct kunit *test = model->test;
	struct model_range range;
	int err;

	args.length = random_length(model) + random_length(model);
	model_tempt_fate(model);
	err = dmp_stream_fix(stream->client->real, &args);
	if (model_was_starved(model, err))
		return;
	range.len = round_up(args.length, PAGE_SIZE);
	if (err) {
		model_count_refusal(model, stream, err);
		CHECK(!model_can_judge(model) ||
		      !model_has_span(model, stream, range.len, max_t(u64, stream->unit, PAGE_SIZE),
				      false));
		return;
	}
	CHECK_EQ(args.out_length, range.len);
	range.start = dmp_memory_address(&model->rig->region->memory, args.out_offset);
	model_hand_out(model, &taken, range, false, false);
	stream->fixed_range = range;
	if (model_stream_index(stream))
		model->seen->fixed_stream++;
	else
		model->seen->fixed_client++;
}
