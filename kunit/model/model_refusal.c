// SPDX-License-Identifier: GPL-2.0
/* Working out what a stream could have, to show that no cache hides memory from it. */
#include <linux/sort.h>

#include "model.h"

/**
 * struct holes - what a stream could have
 * @at: the holes, by address
 * @count: how many
 * @bytes: their bytes
 * @largest: the length of the longest
 */
struct holes {
	struct model_range *at;
	unsigned int count;
	u64 bytes;
	u64 largest;
};

bool model_can_judge(struct model *model)
{
	struct model_stream *stream;
	struct model_client *client;

	model_for_each_client(client, model)
		model_for_each_stream(stream, client)
			if (stream->unsure_until > stream->completed)
				return false;
	return !model->bounded;
}

static void add_obstacle(struct model *model, unsigned int *count, u64 start, u64 len, u64 unit)
{
	struct kunit *test = model->test;
	u64 from = round_down(start, unit);

	CHECK(*count < ARRAY_SIZE(model->ranges) - 2);
	if (len)
		model->ranges[++*count] = (struct model_range){ from, round_up(start + len,
									       unit) - from };
}

/* A block with extents is the one kind of pending memory that the module need not reuse. */
static bool is_obstacle(const struct model_block *block, const struct model_stream *stream,
			bool reuse, bool later)
{
	if (block->stream->client->quarantine)
		return false;
	if (later)
		return block->references || block->dmabuf;
	return !(reuse && block->kind <= DEVMEMPOOL_KIND_WINDOWED &&
		 model_is_reusable(block, stream));
}

/* Lists them in the model's ranges, from index 1, and returns how many. */
static unsigned int list_obstacles(struct model *model, const struct model_stream *self, bool reuse,
				   bool later)
{
	const struct model_range *extent;
	const struct dmp_span *held;
	struct model_stream *stream;
	struct model_client *client;
	struct model_block *block;
	unsigned int count = 0;

	model_for_each_block(block, model)
		if (is_obstacle(block, self, reuse, later))
			model_for_each_extent(extent, block)
				add_obstacle(model, &count, extent->start, extent->len,
					     block->stream->client == self->client ? 1 : PAGE_SIZE);
	model_for_each_client(client, model) {
		if (client->quarantine == DEVMEMPOOL_STATE_HELD || (client->quarantine && !later))
			dmp_spanset_for_each(held, &client->real->l1.owned)
				add_obstacle(model, &count, held->start, held->len, 1);
		model_for_each_stream(stream, client)
			if (stream != self && stream != self->client->streams)
				add_obstacle(model, &count, stream->fixed_range.start,
					     stream->fixed_range.len, 1);
	}
	return count;
}

static int compare_starts(const void *a, const void *b)
{
	const struct model_range *x = a, *y = b;

	return (x->start > y->start) - (x->start < y->start);
}

/* The range that a fixed stream, or one of a fixed client, must stay in; or NULL. */
static const struct model_range *fixed_range_of(const struct model_stream *stream)
{
	if (!stream->fixed_range.len)
		stream = stream->client->streams;
	return stream->fixed_range.len ? &stream->fixed_range : NULL;
}

/* With @later, as if all work were complete. The result lasts until the next call. */
static struct holes find_holes(struct model *model, const struct model_stream *stream, bool reuse,
			       bool later)
{
	const struct devmempool_extent *segment = model->rig->region->memory.base.segments;
	const struct model_range whole = { segment->address, segment->length };
	const struct model_range *bounds = fixed_range_of(stream) ?: &whole;
	unsigned int count = list_obstacles(model, stream, reuse, later), i;
	struct holes holes = { .at = model->ranges };
	u64 at = bounds->start;

	sort(model->ranges + 1, count, sizeof(*model->ranges), compare_starts, NULL);
	model->ranges[++count] = (struct model_range){ model_end(&whole), 0 };
	/* Each obstacle gives at most one hole, so holes overwrite only what has been read. */
	for (i = 1; i <= count; i++) {
		struct model_range obstacle = model->ranges[i];
		u64 len = dmp_room(min(obstacle.start, model_end(bounds)), at);

		if (len)
			holes.at[holes.count++] = (struct model_range){ at, len };
		holes.bytes += len;
		holes.largest = max(holes.largest, len);
		at = max(at, model_end(&obstacle));
	}
	return holes;
}

/* Whether a request's boundary and highest address allow it this range. */
bool model_is_allowed(const struct devmempool_alloc *args, struct model_range range)
{
	u64 last = model_end(&range) - 1;

	return (!args->highest || last <= args->highest) &&
	       (!args->boundary || last < round_down(range.start, args->boundary) + args->boundary);
}

static bool fits(const struct holes *holes, u64 len, u64 align, const struct devmempool_alloc *args)
{
	struct model_range range = { .len = len };
	unsigned int i;

	for (i = 0; i < holes->count; i++) {
		range.start = round_up(holes->at[i].start, align);
		if (args->boundary && !model_is_allowed(args, range))
			range.start = round_up(range.start, args->boundary);
		if (model_end(&range) <= model_end(&holes->at[i]) && model_is_allowed(args, range))
			return true;
	}
	return false;
}

bool model_has_span(struct model *model, const struct model_stream *stream, u64 len, u64 align,
		    bool reuse)
{
	struct holes holes = find_holes(model, stream, reuse, false);

	return fits(&holes, len, align, &(struct devmempool_alloc){});
}

/* The largest block that a client with no memory yet could have. */
u64 model_largest_for_newcomer(struct model *model)
{
	struct model_client *client = &model->newcomer;

	client->streams->client = client;
	return find_holes(model, client->streams, false, false).largest;
}

bool model_has_range(struct model *model, const struct model_stream *stream,
		     struct model_range range, bool reuse)
{
	struct holes holes = find_holes(model, stream, reuse, false);
	unsigned int i;

	for (i = 0; i < holes.count; i++)
		if (holes.at[i].start <= range.start &&
		    model_end(&range) <= model_end(&holes.at[i]))
			return true;
	return false;
}

/* The bytes of the @count longest holes, less @waste of each. Empties them. */
static u64 take_longest(struct holes *holes, unsigned int count, u64 waste)
{
	u64 bytes = 0;
	unsigned int i;

	while (count-- && holes->count) {
		struct model_range *longest = holes->at;

		for (i = 1; i < holes->count; i++)
			if (holes->at[i].len > longest->len)
				longest = &holes->at[i];
		bytes += dmp_room(longest->len, waste);
		longest->len = 0;
	}
	return bytes;
}

static bool has_any_place(struct model *model, u64 len, u64 align,
			  const struct devmempool_alloc *args)
{
	const struct devmempool_extent *segment = model->rig->region->memory.base.segments;
	struct model_range whole = { segment->address, segment->length };

	return fits(&(struct holes){ .at = &whole, .count = 1 }, len, align, args);
}

/* Judges the refusal of a single block, which needed @len bytes at a multiple of @align. */
void model_judge_refusal(struct model *model, const struct model_stream *stream,
			 const struct dmp_alloc_ctx *request, u64 len, u64 align, bool reuse,
			 int err)
{
	const struct devmempool_alloc *args = &request->args;
	struct holes holes = find_holes(model, stream, reuse, false);
	struct kunit *test = model->test;

	model->seen->refusal_judged++;
	KUNIT_ASSERT_FALSE_MSG(test, fits(&holes, len, align, args),
			       "%#llx bytes aligned to %#llx were refused with %d, beside a hole of %#llx",
			       len, align, err, holes.largest);
	CHECK(args->out_largest <= holes.largest);
	/* Such a request leaves others' caches alone, and must not be told to wait. */
	if (args->highest && !has_any_place(model, len, align, args)) {
		CHECK(err != -EAGAIN);
		return;
	}
	CHECK(args->out_largest + 2 * stream->unit > holes.largest);
	if (args->flags & DEVMEMPOOL_ALLOC_SCATTER || args->kind == DEVMEMPOOL_KIND_EXPANDABLE) {
		u64 waste = 2 * max_t(u64, align, PAGE_SIZE) + args->granule;

		CHECK(take_longest(&holes, args->max_extents, waste) < len + waste);
		return;
	}
	holes = find_holes(model, stream, reuse, true);
	if (holes.bytes < len)
		CHECK_EQ(err, fixed_range_of(stream) ? -EDQUOT : -ENOSPC);
	else
		CHECK_EQ(err, fits(&holes, len, align, args) ? -EAGAIN : -ENOBUFS);
}

/* Checks that @err is one of the four reasons. */
void model_count_refusal(struct model *model, struct model_stream *stream, int err)
{
	struct kunit *test = model->test;

	if (err == -EAGAIN) {
		model->seen->not_now++;
	} else if (err == -ENOBUFS) {
		model->seen->fragmented++;
	} else if (err == -EDQUOT) {
		CHECK(model->bounded || fixed_range_of(stream));
		model->seen->over_limit++;
	} else {
		CHECK_EQ(err, -ENOSPC);
		model->seen->full++;
	}
}
