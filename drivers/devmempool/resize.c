// SPDX-License-Identifier: GPL-2.0
/*
 * Growing and shrinking in place. The difference is a block of its own for a
 * moment: one that is built and then merged in, or split off and then freed.
 */
#include <devmempool/ladder.h>
#include <devmempool/request.h>
#include <devmempool/window.h>

static int copy_uses(struct dmp_block *to, const struct dmp_block *from)
{
	const struct dmp_detail *detail = from->detail;
	int err = 0;
	u32 i;

	for (i = 0; detail && i < detail->nr_uses && !err; i++)
		err = dmp_block_add_use(to, detail->uses[i].timeline, detail->uses[i].stream);
	return err;
}

/* Moves what follows the first @len bytes to @tail, out of sight of the block's window. */
static int split_extents(struct dmp_stream *stream, struct dmp_block *block, u64 len,
			 struct dmp_block *tail)
{
	struct dmp_extents *extents = &block->detail->extents;
	const struct dmp_extent *first = dmp_extents_find(extents, len);
	const struct dmp_span *window = block->detail->window;
	u32 keep = first - extents->at, i;
	struct dmp_l1 *l1 = &stream->commons->l1;

	if (dmp_block_spread(tail, extents->count - keep) ||
	    dmp_spanset_reserve(&stream->pool.idle, 1))
		return -ENOMEM;
	mutex_lock(&l1->lock);
	if (first->skip < len) {
		dmp_extents_append(&tail->detail->extents,
				   dmp_pool_split(&stream->pool, first->span, len - first->skip));
		keep++;
	}
	for (i = keep; i < extents->count; i++)
		dmp_extents_append(&tail->detail->extents, extents->at[i].span);
	extents->count = keep;
	if (window)
		dmp_l1_unmap(l1, window->start + len, window->len - len);
	mutex_unlock(&l1->lock);
	return 0;
}

static int shrink(struct dmp_stream *stream, struct dmp_block *block, u64 len)
{
	struct dmp_block *tail = dmp_block_new(stream);
	int err;

	if (IS_ERR(tail))
		return PTR_ERR(tail);
	err = copy_uses(tail, block);
	if (!err && block->span) {
		tail->span = dmp_pool_split(&stream->pool, block->span, len);
		err = tail->span ? 0 : -ENOMEM;
	} else if (!err) {
		err = split_extents(stream, block, len, tail);
	}
	if (err && tail->detail)
		tail->detail->nr_uses = 0;
	if (!err)
		tail->stamp = dmp_timeline_submitted(&stream->timeline);
	dmp_block_give_up(stream, tail);
	return err;
}

/* The extents of @added that cannot continue the last one of @block. */
static u32 new_extents(const struct dmp_block *block, const struct dmp_block *added)
{
	u32 count = dmp_block_nr_spans(block);

	if (!count || block->kind == DEVMEMPOOL_KIND_ARENA ||
	    dmp_span_end(dmp_block_span(block, count - 1)) != dmp_block_span(added, 0)->start)
		return dmp_block_nr_spans(added);
	return dmp_block_nr_spans(added) - 1;
}

/* Moves the memory of @added to the end of @block. */
static int merge(struct dmp_stream *stream, struct dmp_block *block, struct dmp_block *added)
{
	u32 count = dmp_block_nr_spans(added), more = new_extents(block, added), i;
	u32 had = dmp_block_nr_spans(block);
	struct dmp_l1 *l1 = &stream->commons->l1;
	int err = 0;

	if (had + more > (block->span ? 1 : block->detail->max_extents))
		return -EBUSY;
	mutex_lock(&l1->lock);
	if (more)
		err = dmp_extents_reserve(&block->detail->extents, more);
	if (!err && more < count)
		dmp_pool_join(&stream->pool, dmp_block_span(block, had - 1),
			      dmp_block_span(added, 0));
	for (i = count - more; i < count && !err; i++)
		dmp_extents_append(&block->detail->extents, dmp_block_span(added, i));
	mutex_unlock(&l1->lock);
	if (err)
		return err;
	block->stamp = max(block->stamp, added->stamp);
	added->stamp = 0;
	added->span = NULL;
	if (added->detail)
		added->detail->extents.count = 0;
	return 0;
}

struct growth {
	struct dmp_need need;
	enum devmempool_kind kind;
	/* Where the block's last extent ends, or 0 if new memory need not go there. */
	u64 end;
	char label[DEVMEMPOOL_LABEL_SIZE];
};

static void plan_growth(struct growth *growth, const struct dmp_block *block, u64 more, u32 flags)
{
	const struct dmp_region *region = block->stream->region;
	const struct dmp_detail *detail = block->detail;
	u32 count = dmp_block_nr_spans(block);
	struct dmp_need *need = &growth->need;

	*growth = (struct growth){ .kind = block->kind };
	strscpy(growth->label, dmp_block_label(block), sizeof(growth->label));
	need->shape = (struct dmp_shape){ more, 1, more, &block->stream->commons->l1.site };
	if (block->kind != DEVMEMPOOL_KIND_PLAIN) {
		need->shape.align = detail->align;
		need->max_extents = detail->max_extents - count;
	}
	if (block->kind == DEVMEMPOOL_KIND_ARENA)
		return;
	need->reuse = !block->whole_pages && dmp_may_reuse(region, flags);
	if (block->kind == DEVMEMPOOL_KIND_EXPANDABLE)
		need->granule = detail->granule;
	if (count)
		growth->end = dmp_span_end(dmp_block_span(block, count - 1));
}

static struct dmp_block *take_growth(struct dmp_ladder *ladder, const struct growth *growth)
{
	const struct dmp_need *need = &growth->need;
	struct dmp_block *added = ERR_PTR(-ESTALE);

	if (growth->end)
		added = dmp_ladder_take_at(ladder, need, growth->end, !need->max_extents);
	if (growth->kind == DEVMEMPOOL_KIND_PLAIN)
		return added == ERR_PTR(-ESTALE) ? ERR_PTR(-ENOBUFS) : added;
	if (added == ERR_PTR(-ESTALE) || added == ERR_PTR(-EDQUOT))
		added = dmp_ladder_take(ladder, need);
	return added;
}

/* The stream was unlocked meanwhile, so anything may have happened to the block. */
static int check_unchanged(const struct dmp_stream *stream, const struct dmp_block *block,
			   u64 handle, u64 len)
{
	const struct dmp_stream *now = READ_ONCE(block->stream);

	if (now != stream)
		return now ? -EBUSY : -ENOENT;
	if (block->handle != handle || block->state != DMP_BLOCK_LIVE)
		return -ENOENT;
	return dmp_block_len(block) != len || dmp_block_is_exported(block) ? -EBUSY : 0;
}

static int grow(struct dmp_ladder *ladder, struct dmp_block *block, const struct growth *growth)
{
	u64 handle = block->handle, len = dmp_block_len(block);
	struct dmp_stream *stream = ladder->stream;
	struct dmp_block *added;
	LIST_HEAD(built);
	int err;

	dmp_ladder_begin(ladder);
	do {
		added = take_growth(ladder, growth);
		err = PTR_ERR_OR_ZERO(added);
	} while (dmp_ladder_retry(ladder, &err));
	if (dmp_is_shortage(err) && growth->kind != DEVMEMPOOL_KIND_PLAIN)
		stream->pool.failures++;
	if (err)
		return err;
	list_add(&added->node, &built);
	if (dmp_ladder_must_cleanse(ladder))
		err = dmp_ladder_cleanse(ladder, &built);
	err = err ?: check_unchanged(stream, block, handle, len) ?: merge(stream, block, added);
	dmp_block_discard(stream, added);
	return err;
}

/* The bytes that are to back the block. */
static int new_len(const struct dmp_block *block, u64 length, u64 *len)
{
	const struct dmp_detail *detail = block->detail;
	u64 now = dmp_block_len(block), step;

	switch (block->kind) {
	case DEVMEMPOOL_KIND_PLAIN:
		if (!length)
			return -EINVAL;
		step = max_t(u64, block->stream->pool.settings.unit,
			     block->whole_pages ? PAGE_SIZE : 0);
		break;
	case DEVMEMPOOL_KIND_ARENA:
		if (length && length < now)
			return -EINVAL;
		if (length > now && detail->extents.count == detail->max_extents)
			return -EMFILE;
		step = detail->granule;
		break;
	case DEVMEMPOOL_KIND_EXPANDABLE:
		if (length > detail->reserve)
			return -ERANGE;
		step = detail->granule;
		break;
	default:
		return -EINVAL;
	}
	if (dmp_block_is_exported(block))
		return -EBUSY;
	return dmp_round_up(length, step, len) ? 0 : -EOVERFLOW;
}

static void publish(struct dmp_stream *stream, struct dmp_block *block,
		    struct devmempool_resize *args)
{
	dmp_gauge_add(&stream->pool.requested, args->length - block->requested);
	block->requested = args->length;
	dmp_block_describe(block, &stream->region->memory, &args->out_block);
	if (block->detail)
		dmp_session_update(&stream->commons->sessions, &block->detail->member,
				   block->handle, args->out_block.length);
	dmp_block_record(stream, block, DEVMEMPOOL_EVENT_RESIZE);
}

static int resize_up(struct dmp_client *client, struct dmp_block *block, u64 len,
		     struct devmempool_resize *args)
{
	struct growth growth;
	struct dmp_ladder ladder = {
		.client = client,
		.stream = block->stream,
		.deadline = args->deadline,
		.label = growth.label,
		.flags = dmp_ladder_flags(client->region, block->kind, args->flags),
	};
	int err;

	plan_growth(&growth, block, len - dmp_block_len(block), args->flags);
	err = grow(&ladder, block, &growth);
	if (!err)
		publish(ladder.stream, block, args);
	args->out_largest = ladder.largest;
	dmp_ladder_end(&ladder);
	return err;
}

/* Does DEVMEMPOOL_IOC_RESIZE. Call with no lock held. */
int dmp_resize(struct dmp_client *client, struct devmempool_resize *args)
{
	struct dmp_stream *stream;
	struct dmp_block *block;
	u64 len;
	int err;

	if (args->flags & DEVMEMPOOL_ALLOC_ZERO &&
	    !dmp_memory_can(&client->region->memory, DEVMEMPOOL_CAP_CPU))
		return -EOPNOTSUPP;
	block = dmp_block_lock(&client->commons, args->handle);
	if (!block)
		return -ENOENT;
	stream = block->stream;
	err = new_len(block, args->length, &len);
	if (!err && len > dmp_block_len(block)) {
		if (!dmp_region_gone(client->region))
			return resize_up(client, block, len, args);
		err = -ENODEV;
	}
	if (!err && len < dmp_block_len(block))
		err = shrink(stream, block, len);
	if (!err)
		publish(stream, block, args);
	dmp_stream_unlock(stream);
	return err;
}
