// SPDX-License-Identifier: GPL-2.0
/* The model's steps that free, share and move a live block. */
#include "model.h"

/* Mostly the submitted point, else an earlier one. */
static u64 random_stamp(struct model *model, const struct model_stream *stream)
{
	if (!one_in(&model->random, 4))
		return stream->submitted;
	return dmp_room(stream->submitted, random_below(&model->random, 4));
}

void model_free(struct model *model, struct model_block *block)
{
	struct dmp_client *client = block->stream->client->real;
	u64 stamp = random_stamp(model, block->stream);
	struct kunit *test = model->test;
	int err;

	model_tempt_fate(model);
	err = dmp_block_free(client, block->handle,
			     stamp == block->stream->submitted ? NULL : &stamp);
	allocation_failed();
	CHECK_EQ(err, 0);
	model_drop(block, stamp);
	if (!block->references)
		CHECK_EQ(dmp_block_free(client, block->handle, NULL), -ENOENT);
}

/* A block that other streams use would wait for whatever they submit before the entry is read. */
void model_free_by_page(struct model *model, struct model_block *block)
{
	struct devmempool_stream_page *page = block->stream->real->timeline.page;
	u64 stamp = random_stamp(model, block->stream);

	if (!model_stream_index(block->stream) || block->users) {
		model_free(model, block);
		return;
	}
	page->ring[page->tail] = (struct devmempool_ring_entry){ block->handle, stamp };
	page->tail = (page->tail + 1) % DEVMEMPOOL_RING_ENTRIES;
	model_drop(block, stamp);
	model->unread = true;
	model->seen->freed_by_page++;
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
	err = dmp_client_free_session(client->real, &args);
	model_for_each_block(block, model) {
		if (block->stream->client != client || !block->references || !block->args.session ||
		    (args.session && args.session != block->args.session))
			continue;
		block->args.session = 0;
		model_drop(block, block->stream->submitted);
		members++;
	}
	CHECK_EQ(err, members || !args.session ? 0 : -ENOENT);
	CHECK_EQ(args.out_blocks, members);
	model->seen->session_freed += members;
}

void model_ref(struct model *model, struct model_block *block)
{
	struct kunit *test = model->test;

	CHECK_EQ(dmp_block_ref(block->stream->client->real, block->handle), 0);
	block->references++;
}

void model_use(struct model *model, struct model_block *block)
{
	unsigned int index = random_below(&model->random, MODEL_STREAMS);
	struct model_client *client = block->stream->client;
	struct model_stream *user = &client->streams[index];
	struct kunit *test = model->test;
	int err;

	if (!user->client)
		return;
	model_tempt_fate(model);
	err = dmp_block_use(client->real, block->handle, user->id);
	if (model_was_starved(model, err))
		return;
	CHECK_EQ(err, 0);
	if (user != block->stream)
		block->users |= BIT(index);
}

void model_promote(struct model *model, struct model_block *block)
{
	struct model_stream *from = block->stream;
	unsigned int index = model_stream_index(from);
	struct kunit *test = model->test;
	int err;

	model_tempt_fate(model);
	err = dmp_block_promote(from->client->real, block->handle);
	if (model_was_starved(model, err))
		return;
	CHECK_EQ(err, index && from->fixed_range.len ? -EBUSY : 0);
	if (err || !index)
		return;
	block->users |= BIT(index);
	block->stream = from->client->streams;
	block->stamp = 0;
	model->seen->promoted++;
}

void model_export(struct model *model, struct model_block *block)
{
	if (!(block->args.flags & DEVMEMPOOL_ALLOC_EXPORTABLE) || block->dmabuf ||
	    !block->nr_extents)
		return;
	block->dmabuf = rig_export(model->rig, block->stream->client->real, block->handle);
	model->seen->exported++;
	model_mark_again(model, block);
}

void model_close_dmabuf(struct model *model)
{
	unsigned int first = random_below(&model->random, MODEL_BLOCKS), i;

	for (i = 0; i < MODEL_BLOCKS; i++) {
		struct model_block *block = &model->blocks[(first + i) % MODEL_BLOCKS];

		if (block->stream && block->dmabuf) {
			rig_put_dmabuf(model->rig, block->dmabuf);
			block->dmabuf = NULL;
			return;
		}
	}
}
