// SPDX-License-Identifier: MIT
/* Modelled steps that make, change and free blocks. */
#include "model.h"

#define BATCH	4

static uint32_t any_flags(struct model *model)
{
	return (one_in(model, 3) ? DEVMEMPOOL_ALLOC_DEVICE_ONLY : 0) |
	       (model->client->base && one_in(model, 4) ? DEVMEMPOOL_ALLOC_ZERO : 0);
}

static unsigned int room_for_blocks(struct model *model)
{
	unsigned int room = MAX_BLOCKS;

	for_each_block(model, block)
		room--;
	return room;
}

/* Fills in the fields that all kinds have, and allocates. */
static bool allocate(struct model *model, struct devmempool_alloc arg)
{
	const uint64_t *lengths = (void *)(uintptr_t)arg.lengths;
	struct stream *stream = any_stream(model);
	struct devmempool_block blocks[BATCH];
	int result;

	arg.count = arg.count ?: 1;
	if (!stream || room_for_blocks(model) < arg.count)
		return false;
	arg.flags |= any_flags(model);
	arg.stream = stream->id;
	arg.blocks = PTR(blocks);
	arg.block_size = sizeof(*blocks);
	arg.alignment = one_in(model, 4) ? 1 << below(model, 18) : 0;
	arg.deadline = any_deadline(model);
	arg.label = one_in(model, 4) ? PTR("modelled") : 0;
	arg.session = one_in(model, 4) ? any_session(model) : 0;
	result = CALL(model->fd, ALLOC, &arg);
	if (ran_short(result))
		return false;

	for (unsigned int i = 0; i < arg.count; i++) {
		uint64_t length = lengths ? lengths[i] : arg.length;

		CHECK(blocks[i].kind == arg.kind || (blocks[i].kind == DEVMEMPOOL_KIND_SCATTERED &&
						     arg.flags & DEVMEMPOOL_ALLOC_SCATTER));
		CHECK_GE(blocks[i].length, length * (arg.slots ?: 1));
		CHECK_EQ(blocks[i].address % (arg.alignment ?: 1), 0);
		if (arg.boundary)
			CHECK_LT(blocks[i].address ^ (blocks[i].address + blocks[i].length - 1),
				 arg.boundary);
		if (arg.flags & DEVMEMPOOL_ALLOC_EXPORTABLE)
			CHECK_EQ((blocks[i].address | blocks[i].length) % PAGE, 0);
		model_add(model, stream, &blocks[i], arg.flags, arg.session);
	}
	return true;
}

static bool step_alloc_plain(struct model *model)
{
	return allocate(model, ARG(ALLOC, .length = any_length(model)));
}

static bool step_alloc_within_boundary(struct model *model)
{
	/* No unit is larger than this boundary. */
	uint64_t boundary = (uint64_t)model->client->info.out_min_unit << (7 + below(model, 5));

	return allocate(model, ARG(ALLOC, .length = 1 + below(model, boundary), .boundary = boundary));
}

static bool step_alloc_exportable(struct model *model)
{
	return model->client->base && allocate(model, ARG(ALLOC, .length = any_length(model),
							  .flags = DEVMEMPOOL_ALLOC_EXPORTABLE));
}

static bool step_alloc_batch(struct model *model)
{
	uint64_t lengths[BATCH];

	for (int i = 0; i < BATCH; i++)
		lengths[i] = any_length(model);
	return allocate(model, ARG(ALLOC, .lengths = PTR(lengths), .count = 1 + below(model, BATCH)));
}

static bool step_alloc_windowed(struct model *model)
{
	return allocate(model, ARG(ALLOC, .kind = DEVMEMPOOL_KIND_WINDOWED,
				   .length = 1 + below(model, 8 * KIB), .slots = 1 + below(model, 4)));
}

static bool step_alloc_arena(struct model *model)
{
	return allocate(model, ARG(ALLOC, .kind = DEVMEMPOOL_KIND_ARENA, .max_extents = MAX_EXTENTS,
				   .length = below(model, 4) * PAGE));
}

static bool step_alloc_expandable(struct model *model)
{
	return allocate(model, ARG(ALLOC, .kind = DEVMEMPOOL_KIND_EXPANDABLE, .reserve = 192 * KIB,
				   .length = below(model, 32 * KIB), .max_extents = MAX_EXTENTS,
				   .granule = below(model, 4) * PAGE));
}

static bool step_alloc_scatter(struct model *model)
{
	return allocate(model, ARG(ALLOC, .flags = DEVMEMPOOL_ALLOC_SCATTER,
				   .length = 1 + below(model, 768 * KIB), .max_extents = MAX_EXTENTS));
}

static bool step_resize(struct model *model)
{
	struct block *block = any_block(model);
	struct devmempool_resize arg;
	int result;

	if (!block)
		return false;
	arg = ARG(RESIZE, .handle = block->is.handle, .flags = any_flags(model),
		  .deadline = any_deadline(model));
	if (block->is.kind == DEVMEMPOOL_KIND_ARENA)
		arg.length = one_in(model, 4) ? 0 : block->is.length + PAGE * (1 + below(model, 3));
	else if (block->is.kind == DEVMEMPOOL_KIND_EXPANDABLE)
		arg.length = below(model, block->reserve + 1);
	else
		arg.length = 1 + below(model, block->is.length + 16 * KIB);
	model_check_block(model, block);
	result = CALL(model->fd, RESIZE, &arg);

	if (result == -EBUSY && block->ever_exported)
		return false;
	if (block->is.kind != DEVMEMPOOL_KIND_PLAIN && block->is.kind != DEVMEMPOOL_KIND_ARENA &&
	    block->is.kind != DEVMEMPOOL_KIND_EXPANDABLE) {
		CHECK_ERR(result, EINVAL);
		return false;
	}
	CHECK(!model_is_exported(model, block->is.handle));
	if ((result == -EMFILE && block->is.extents == MAX_EXTENTS) || ran_short(result))
		return false;
	CHECK_GE(arg.out_block.length, arg.length);
	model_resize(model, block, &arg.out_block, arg.flags);
	return true;
}

static bool step_free(struct model *model)
{
	struct block *block = any_block(model);
	bool at_point = one_in(model, 3);
	uint64_t handle, point;

	if (!block)
		return false;
	handle = block->is.handle;
	point = at_point ? below(model, block->stream->submitted + 1) : block->stream->submitted;
	model_drop_reference(model, block, point);
	MUST(model->fd, FREE, .handles = PTR(&handle), .count = 1, .point = at_point ? point : 0,
	     .flags = at_point ? DEVMEMPOOL_FREE_AT_POINT : 0);
	return true;
}

static bool step_free_batch(struct model *model)
{
	uint64_t handles[BATCH];
	unsigned int count = 0;
	struct block *block;

	while (count < BATCH && (block = any_block(model))) {
		handles[count++] = block->is.handle;
		model_drop_reference(model, block, block->stream->submitted);
	}
	if (count)
		CHECK_EQ(MUST(model->fd, FREE, .handles = PTR(handles), .count = count).out_freed,
			 count);
	return count;
}

static bool step_free_on_page(struct model *model)
{
	struct block *block = any_block(model);
	struct devmempool_stream_page *page = block ? block->stream->page : NULL;
	uint32_t next;

	if (!page)
		return false;
	next = (page->tail + 1) % DEVMEMPOOL_RING_ENTRIES;
	if (next == __atomic_load_n(&page->head, __ATOMIC_ACQUIRE))
		return false;
	page->ring[page->tail] = (struct devmempool_ring_entry){ block->is.handle,
								 block->stream->submitted };
	model_drop_reference(model, block, block->stream->submitted);
	__atomic_store_n(&page->tail, next, __ATOMIC_SEQ_CST);
	return true;
}

static bool step_free_session(struct model *model)
{
	bool all = model->alone && one_in(model, 4);
	uint64_t session = all ? 0 : any_session(model), count = 0;
	struct devmempool_session_free arg = ARG(SESSION_FREE, .session = session,
						 .flags = all ? DEVMEMPOOL_SESSION_ALL : 0);

	for_each_block(model, block) {
		if (!block->session || (!all && block->session != session))
			continue;
		block->session = 0;
		model_drop_reference(model, block, block->stream->submitted);
		count++;
	}
	CHECK_ERR(CALL(model->fd, SESSION_FREE, &arg), count || all ? 0 : ENOENT);
	CHECK_EQ(arg.out_blocks, count);
	return count;
}

static bool step_ref(struct model *model)
{
	struct block *block = any_block(model);

	if (!block)
		return false;
	MUST(model->fd, REF, .handle = block->is.handle);
	block->references++;
	return true;
}

static bool step_use(struct model *model)
{
	struct block *block = any_block(model);
	struct stream *stream = any_stream(model);

	if (!block || stream == block->stream)
		return false;
	MUST(model->fd, USE, .handle = block->is.handle, .stream = stream->id);
	block->used_by[stream - model->streams] = true;
	return true;
}

static bool step_promote(struct model *model)
{
	struct block *block = any_block(model);
	int result;

	if (model->thread || !block || !block->stream->id)
		return false;
	result = TRY(model->fd, PROMOTE, .handle = block->is.handle);
	CHECK_ERR(result, block->stream->fixed ? EBUSY : 0);
	if (result)
		return false;
	block->used_by[block->stream - model->streams] = true;
	/* Its own stream now waits by the stamp alone. */
	block->used_by[0] = false;
	block->stream = model->streams;
	block->stamp = 0;
	return true;
}

static bool step_check_block(struct model *model)
{
	struct block *block = any_block(model);
	struct devmempool_sync_range range;
	struct devmempool_query query;

	if (!block)
		return false;
	query = MUST(model->fd, QUERY, .handle = block->is.handle);
	CHECK(!memcmp(&query.out_block, &block->is, sizeof(block->is)));
	CHECK_EQ(query.out_stream, block->stream->id);
	CHECK_EQ(query.out_references, block->references);
	CHECK_EQ(query.out_session, block->session);
	CHECK_EQ(query.out_requested, block->requested);
	model_check_block(model, block);

	range = (struct devmempool_sync_range){ .handle = block->is.handle,
						.length = block->is.length,
						.direction = 1 + below(model, 2) };
	MUST(model->fd, SYNC, .ranges = PTR(&range), .count = 1, .range_size = sizeof(range));
	return true;
}

static bool step_check_pending(struct model *model)
{
	if (model->nr_ghosts)
		model_check_ghost(model, &model->ghosts[below(model, model->nr_ghosts)]);
	return model->nr_ghosts;
}

static bool step_use_stale_names(struct model *model)
{
	if (!model->stale_handle || !model->stale_stream)
		return false;
	CHECK_ERR(try_free(model->fd, model->stale_handle), ENOENT);
	CHECK_ERR(TRY(model->fd, REF, .handle = model->stale_handle), ENOENT);
	CHECK_ERR(TRY(model->fd, SUBMIT, .stream = model->stale_stream), ENOENT);
	return true;
}

const struct step block_steps[] = {
	STEP(alloc_plain, 40),
	STEP(alloc_within_boundary, 4),
	STEP(alloc_exportable, 6),
	STEP(alloc_batch, 6),
	STEP(alloc_windowed, 3),
	STEP(alloc_arena, 4),
	STEP(alloc_expandable, 8),
	STEP(alloc_scatter, 4),
	STEP(resize, 24),
	STEP(free, 24),
	STEP(free_batch, 4),
	STEP(free_on_page, 24),
	STEP(free_session, 3),
	STEP(ref, 4),
	STEP(use, 10),
	STEP(promote, 6),
	STEP(check_block, 8),
	STEP(check_pending, 10),
	STEP(use_stale_names, 3),
	{}
};
