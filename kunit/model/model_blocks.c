// SPDX-License-Identifier: GPL-2.0
/* The model's steps that free, share and move a live block. */
#include <linux/fdtable.h>

#include "model.h"

/* Mostly all that has been submitted, else one of the last points. */
static struct model_stamp random_stamp(struct model *model, const struct model_stream *stream)
{
	if (!one_in(&model->random, stream->unordered ? 2 : 4))
		return model_all_submitted(stream);
	return (struct model_stamp){
		model_less(stream->submitted, random_below(&model->random, 4)), stream->unordered,
	};
}

/* Only makes the call. @point may be NULL. */
int model_send_free(struct model *model, const struct model_client *client, u64 handle,
		    const u64 *point)
{
	struct devmempool_free args = {
		.flags = point ? DEVMEMPOOL_FREE_AT_POINT : 0,
		.handles = caller_pointer(&model->caller, 0),
		.point = point ? *point : 0,
		.count = 1,
	};

	if (copy_to_user(model->caller.array, &handle, sizeof(handle)))
		return -EFAULT;
	return CALL(model, client, FREE, &args);
}

static void free_by_ioctl(struct model *model, struct model_block *block, struct model_stamp stamp)
{
	bool at_point = stamp.alone || stamp.point != block->stream->submitted;
	struct model_client *client = block->stream->client;
	struct kunit *test = model->test;
	int err;

	model_tempt_fate(model);
	err = model_send_free(model, client, block->handle, at_point ? &stamp.point : NULL);
	allocation_failed();
	CHECK_EQ(err, 0);
	model_drop(block, stamp);
	if (!block->references)
		CHECK_EQ(model_send_free(model, client, block->handle, NULL), -ENOENT);
	model_retire(model);
}

void model_free(struct model *model, struct model_block *block)
{
	free_by_ioctl(model, block, random_stamp(model, block->stream));
}

/*
 * The module reads the ring when it likes. A block that other streams use would wait for whatever
 * they submit until then, and on an unordered stream that moment decides how two stamps join.
 */
void model_free_by_page(struct model *model, struct model_block *block)
{
	struct model_stream *stream = block->stream;
	struct model_stamp stamp = random_stamp(model, stream);
	struct devmempool_stream_page *page = stream->page;
	const struct devmempool_node *node;
	u32 tail;

	if (model_free_in_lease(model, block, stamp))
		return;
	tail = page ? (page->tail + 1) % DEVMEMPOOL_RING_ENTRIES : 0;
	node = model_find_node(&stream->lease, block->handle);
	/* The ring is not for a block that is still in a lease. */
	if (!page || tail == READ_ONCE(page->head) || block->users ||
	    (stream->unordered && block->stamp.point) || (node && !READ_ONCE(node->taken))) {
		free_by_ioctl(model, block, stamp);
		return;
	}
	page->ring[page->tail] = (struct devmempool_ring_entry){
		block->handle, model_encode(stream, stamp),
	};
	/* Pairs with the module's read of the ring. */
	smp_store_release(&page->tail, tail);
	model->seen->freed_by_page++;
	model_drop(block, stamp);
	model_tell_listeners(model, stream);
}

static struct model_block *first_live_block(struct model *model, const struct model_client *client)
{
	struct model_block *block;

	model_for_each_block(block, model)
		if (block->stream->client == client && block->references)
			return block;
	return NULL;
}

/* The stream's client frees every block, and its device catches up. Its caches stay. */
void model_free_all(struct model *model, struct model_stream *stream)
{
	struct model_client *client = stream->client;
	struct model_block *block;

	/* While a free is stopped in a lease, the client may get another block. */
	while ((block = first_live_block(model, client)))
		model_free_by_page(model, block);
	model_for_each_stream(stream, client)
		model_drain(model, stream);
	model_retire(model);
}

void model_free_session(struct model *model, struct model_stream *stream)
{
	struct devmempool_session_free args = { .session = random_below(&model->random, 4) };
	struct model_client *client = stream->client;
	struct kunit *test = model->test;
	struct model_block *block;
	u64 members = 0;
	int err;

	args.flags = args.session ? 0 : DEVMEMPOOL_SESSION_ALL;
	err = CALL(model, client, SESSION_FREE, &args);
	model_for_each_block(block, model) {
		if (block->stream->client != client || !block->references || !block->args.session ||
		    (args.session && args.session != block->args.session))
			continue;
		block->args.session = 0;
		model_drop(block, model_all_submitted(block->stream));
		members++;
	}
	CHECK_EQ(err, members || !args.session ? 0 : -ENOENT);
	CHECK_EQ(args.out_blocks, members);
	model->seen->session_freed += members;
}

/* QUERY has the block as the books do, whatever was done to it in a lease. */
noinline_for_stack void model_describe(struct model *model, struct model_block *block)
{
	struct devmempool_query args = { .handle = block->handle };
	struct kunit *test = model->test;

	CHECK_EQ(CALL(model, block->stream->client, QUERY, &args), 0);
	CHECK_EQ(args.out_stream, block->stream->id);
	CHECK_EQ(args.out_session, block->args.session);
	CHECK_EQ(args.out_references, block->references);
	CHECK_EQ(args.out_slots, block->args.slots);
	CHECK_EQ(args.out_block.kind, block->kind);
	KUNIT_ASSERT_STREQ(test, args.out_label, block->args.label ? MODEL_LABEL : "");
	if (block->kind > DEVMEMPOOL_KIND_WINDOWED)
		return;
	CHECK_EQ(args.out_requested, block->requested);
	CHECK_EQ(args.out_block.address, block->extents->start);
	CHECK_EQ(args.out_block.length, block->extents->len);
}

void model_ref(struct model *model, struct model_block *block)
{
	struct devmempool_handle args = { .handle = block->handle };
	struct kunit *test = model->test;

	if (!model_ref_in_lease(model, block))
		CHECK_EQ(CALL(model, block->stream->client, REF, &args), 0);
	block->references++;
}

void model_use(struct model *model, struct model_block *block)
{
	unsigned int index = random_below(&model->random, MODEL_STREAMS);
	struct model_client *client = block->stream->client;
	struct model_stream *user = &client->streams[index];
	struct devmempool_use args = { .handle = block->handle, .stream = user->id };
	struct kunit *test = model->test;
	int err;

	if (!user->client)
		return;
	if (!model_use_in_lease(model, block, user)) {
		model_tempt_fate(model);
		err = CALL(model, client, USE, &args);
		if (model_was_starved(model, err))
			return;
		CHECK_EQ(err, 0);
	}
	if (user != block->stream)
		block->users |= BIT(index);
}

void model_promote(struct model *model, struct model_block *block)
{
	struct devmempool_handle args = { .handle = block->handle };
	struct model_stream *from = block->stream;
	unsigned int index = model_stream_index(from);
	struct kunit *test = model->test;
	int err;

	model_tempt_fate(model);
	err = CALL(model, from->client, PROMOTE, &args);
	if (model_was_starved(model, err))
		return;
	CHECK_EQ(err, index && from->fixed_range.len ? -EBUSY : 0);
	if (err || !index)
		return;
	block->users |= BIT(index);
	block->stream = from->client->streams;
	block->stamp = (struct model_stamp){};
	model->seen->promoted++;
}

void model_export(struct model *model, struct model_block *block)
{
	struct devmempool_export args = { .handle = block->handle };
	struct kunit *test = model->test;
	struct dma_buf *dmabuf;
	int err;

	if (!(block->args.flags & DEVMEMPOOL_ALLOC_EXPORTABLE) || block->dmabuf ||
	    !block->nr_extents)
		return;
	err = CALL(model, block->stream->client, EXPORT, &args);
	/* Bytes beyond the size are zeroed first, which must not happen under running work. */
	if (err == -EBUSY && block->requested < model_block_len(block) &&
	    !model_has_passed(block->stream, block->stamp))
		return;
	CHECK_EQ(err, 0);
	dmabuf = dma_buf_get(args.out_fd);
	close_fd(args.out_fd);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, dmabuf);
	block->dmabuf = dmabuf;
	model_mark_again(model, block);
	model->seen->exported++;
}

/* Closes the block's dma-buf, if it has one. */
void model_put_dmabuf(struct model_block *block)
{
	if (!block->dmabuf)
		return;
	caller_close(block->dmabuf->file);
	block->dmabuf = NULL;
	rig_settle();
}

void model_close_dmabuf(struct model *model)
{
	unsigned int first = random_below(&model->random, MODEL_BLOCKS), i;

	for (i = 0; i < MODEL_BLOCKS; i++) {
		struct model_block *block = &model->blocks[(first + i) % MODEL_BLOCKS];

		if (block->stream && block->dmabuf) {
			model_put_dmabuf(block);
			return;
		}
	}
}
