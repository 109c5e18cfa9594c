// SPDX-License-Identifier: MIT
#include "model.h"

struct block *live_from(struct model *model, struct block *block)
{
	for (; block < model->blocks + MAX_BLOCKS; block++)
		if (block->is.handle)
			return block;
	return NULL;
}

struct stream *any_stream(struct model *model)
{
	for (unsigned int i = below(model, MAX_STREAMS), left = MAX_STREAMS; left--; i++)
		if (model->streams[i % MAX_STREAMS].exists)
			return &model->streams[i % MAX_STREAMS];
	return NULL;
}

struct block *any_block(struct model *model)
{
	struct block *chosen = NULL;
	unsigned int seen = 0;

	for_each_block(model, block)
		if (one_in(model, ++seen))
			chosen = block;
	return chosen;
}

struct block *unused_block(struct model *model)
{
	for (int i = 0; i < MAX_BLOCKS; i++)
		if (!model->blocks[i].is.handle)
			return &model->blocks[i];
	return NULL;
}

uint64_t any_length(struct model *model)
{
	uint64_t scale = 64ULL << below(model, one_in(model, 8) ? 15 : 11);

	return one_in(model, 3) ? scale : 1 + below(model, scale);
}

uint64_t any_session(struct model *model)
{
	return (uint64_t)model->thread << 63 | (1 + below(model, SESSIONS));
}

uint64_t any_deadline(struct model *model)
{
	return one_in(model, 4) ? now() + below(model, 10 * MS) : 0;
}

bool ran_short(int result)
{
	if (result == -EAGAIN || result == -ENOBUFS || result == -EDQUOT || result == -ENOSPC ||
	    result == -EINTR)
		return true;
	CHECK_OK(result);
	return false;
}

static bool overlap(const struct devmempool_extent *a, const struct devmempool_extent *b)
{
	return a->address < b->address + b->length && b->address < a->address + a->length;
}

static bool has_memory(const struct block *block)
{
	return block->is.kind != DEVMEMPOOL_KIND_IMPORTED;
}

/* The extents of a block's bytes from @from on. Returns their number. */
static unsigned int tail_of(const struct block *block, uint64_t from, struct devmempool_extent *out)
{
	unsigned int count = 0;

	for (unsigned int i = 0; has_memory(block) && i < block->is.extents; i++) {
		struct devmempool_extent extent = block->extents[i];

		if (from >= extent.length) {
			from -= extent.length;
			continue;
		}
		out[count++] = (struct devmempool_extent){ extent.address + from,
							   extent.length - from,
							   extent.offset + from };
		from = 0;
	}
	return count;
}

bool model_is_exported(const struct model *model, uint64_t handle)
{
	for (int i = 0; i < MAX_EXPORTS; i++)
		if (model->exports[i].handle == handle)
			return true;
	return false;
}

static bool is_in_use(const struct model *model, const struct ghost *ghost,
		      const struct stream *except)
{
	for (int i = 0; i < MAX_STREAMS; i++)
		if (&model->streams[i] != except && ghost->awaits[i] > model->streams[i].completed)
			return true;
	return ghost->handle && model_is_exported(model, ghost->handle);
}

void model_prune(struct model *model)
{
	for (unsigned int i = model->nr_ghosts; i--;)
		if (!is_in_use(model, &model->ghosts[i], NULL))
			model->ghosts[i] = model->ghosts[--model->nr_ghosts];
}

void model_check_ghost(struct model *model, const struct ghost *ghost)
{
	if (model->client->base && !ghost->overwritten)
		mark_check(model->client->base + ghost->extent.offset, ghost->extent.length,
			   model->mark, ghost->tag);
}

void model_check_block(struct model *model, const struct block *block)
{
	if (!model->client->base || !has_memory(block))
		return;
	for (unsigned int i = 0; i < block->is.extents; i++)
		mark_check(model->client->base + block->extents[i].offset, block->extents[i].length,
			   model->mark, block->tag);
	if (!block->mapping)
		return;
	mark_check(block->mapping, block->is.length, model->mark, block->tag);
	if (block->is.length < block->reserve)
		CHECK(gives_sigbus(block->mapping + block->is.length));
}

static void check_unclaimed(struct model *model, const struct block *claimant,
			    const struct devmempool_extent *extent, bool device_only)
{
	CHECK_LE(extent->offset + extent->length, model->client->info.out_region_size);
	for_each_block(model, block)
		for (unsigned int i = 0; has_memory(block) && i < block->is.extents; i++)
			if (block != claimant && overlap(extent, &block->extents[i]))
				FAIL("%#llx overlaps a live block", extent->address);

	for (struct ghost *ghost = model->ghosts; ghost < model->ghosts + model->nr_ghosts; ghost++) {
		if (!overlap(extent, &ghost->extent))
			continue;
		if (is_in_use(model, ghost, device_only ? claimant->stream : NULL))
			FAIL("%#llx was reused early, by a block of kind %u (device-only: %d)",
			     extent->address, claimant->is.kind, device_only);
		ghost->overwritten = true;
	}
}

/* Checks and fills a block's new memory, which starts at @from. */
static void claim_tail(struct model *model, struct block *block, uint64_t from, uint32_t flags)
{
	bool zeroed = flags & DEVMEMPOOL_ALLOC_ZERO || block->is.kind == DEVMEMPOOL_KIND_ARENA;
	bool device_only = flags & DEVMEMPOOL_ALLOC_DEVICE_ONLY && !zeroed &&
			   !(flags & DEVMEMPOOL_ALLOC_EXPORTABLE);
	struct devmempool_extent extents[MAX_EXTENTS];
	unsigned int count = tail_of(block, from, extents);
	uint8_t *base = model->client->base;

	for (struct devmempool_extent *extent = extents; extent < extents + count; extent++) {
		check_unclaimed(model, block, extent, device_only || !base);
		if (!base)
			continue;
		if (zeroed)
			mark_check(base + extent->offset, extent->length, 0, 0);
		else
			mark_check_own(base + extent->offset, extent->length, model->mark);
		mark_fill(base + extent->offset, extent->length, model->mark, block->tag);
	}
}

static void bury_tail(struct model *model, const struct block *block, uint64_t from, uint64_t stamp)
{
	struct devmempool_extent extents[MAX_EXTENTS];
	unsigned int count = tail_of(block, from, extents);
	struct ghost ghost = { .handle = from ? 0 : block->is.handle, .tag = block->tag };

	for (int i = 0; i < MAX_STREAMS; i++)
		if (block->used_by[i])
			ghost.awaits[i] = model->streams[i].submitted;
	ghost.awaits[block->stream - model->streams] = stamp;
	while (count-- && model->nr_ghosts < MAX_GHOSTS) {
		ghost.extent = extents[count];
		model->ghosts[model->nr_ghosts++] = ghost;
	}
}

static void read_block(struct model *model, struct block *block, const struct devmempool_block *is)
{
	bool imported = is->kind == DEVMEMPOOL_KIND_IMPORTED;
	struct devmempool_query query = MUST(model->fd, QUERY, .handle = is->handle,
					     .extents = imported ? 0 : PTR(block->extents),
					     .capacity = imported ? 0 : MAX_EXTENTS,
					     .extent_size = sizeof(*block->extents));
	uint64_t length = 0;

	CHECK(!memcmp(&query.out_block, is, sizeof(*is)));
	block->is = *is;
	block->requested = query.out_requested;
	block->reserve = query.out_reserve;
	CHECK_LE(block->requested, is->length);
	for (unsigned int i = 0; !imported && i < is->extents; i++) {
		length += block->extents[i].length;
		for (unsigned int earlier = 0; earlier < i; earlier++)
			CHECK(!overlap(&block->extents[i], &block->extents[earlier]));
	}
	CHECK(imported || length == is->length);
}

void model_add(struct model *model, struct stream *stream, const struct devmempool_block *is,
	       uint32_t flags, uint64_t session)
{
	struct block *block = unused_block(model);

	CHECK_NE(is->handle, 0);
	CHECK_NE(is->handle, model->stale_handle);
	for_each_block(model, other)
		CHECK_NE(DEVMEMPOOL_HANDLE_SLOT(other->is.handle), DEVMEMPOOL_HANDLE_SLOT(is->handle));
	*block = (struct block){ .stream = stream, .references = 1, .session = session,
				 .tag = 1 + below(model, 255) };
	read_block(model, block, is);
	claim_tail(model, block, 0, flags);
	if (model->client->base && block->reserve)
		block->mapping = map_range(model->fd, is->offset, block->reserve);
}

void model_resize(struct model *model, struct block *block, const struct devmempool_block *is,
		  uint32_t flags)
{
	struct block was = *block;

	CHECK_EQ(is->handle, was.is.handle);
	read_block(model, block, is);
	for (unsigned int i = 0; i < was.is.extents && i < is->extents; i++)
		CHECK_EQ(block->extents[i].address, was.extents[i].address);
	bury_tail(model, &was, is->length, block->stream->submitted);
	claim_tail(model, block, was.is.length, flags);
	model_check_block(model, block);
}

void model_drop_reference(struct model *model, struct block *block, uint64_t stamp)
{
	if (stamp > block->stamp)
		block->stamp = stamp;
	if (--block->references)
		return;
	model_check_block(model, block);
	bury_tail(model, block, 0, block->stamp);
	if (block->mapping)
		CHECK_SYS(munmap(block->mapping, block->reserve));
	model->stale_handle = block->is.handle;
	block->is.handle = 0;
}

void model_forget_stream(struct model *model, struct stream *stream)
{
	for_each_block(model, block) {
		block->used_by[stream - model->streams] = false;
		if (block->stream == stream) {
			block->references = 1;
			model_drop_reference(model, block, 0);
		}
	}
	for (unsigned int i = 0; i < model->nr_ghosts; i++)
		model->ghosts[i].awaits[stream - model->streams] = 0;
	model->stale_stream = stream->id;
	*stream = (struct stream){};
}
