// SPDX-License-Identifier: MIT
/* Modelled steps that let memory out of the client's sight: dma-bufs, pins, children, mappings. */
#include "model.h"

static void probe_anywhere(struct model *model, const uint8_t *base)
{
	for (int i = 0; i < 4; i++)
		mark_probe(base + below(model, model->client->info.out_region_size / CELL) * CELL,
			   model->mark);
}

static bool step_export(struct model *model)
{
	struct export *export = &model->exports[below(model, MAX_EXPORTS)];
	struct block *block = any_block(model);
	struct devmempool_export arg;
	bool exportable;
	int result;

	if (export->handle) {
		parcel_unpack(&export->parcel, &model->random);
		export->handle = 0;
		return false;
	}
	if (!block || !model->client->base)
		return false;
	exportable = block->is.length && !((block->is.address | block->is.length) % PAGE) &&
		     block->is.kind != DEVMEMPOOL_KIND_ARENA &&
		     block->is.kind != DEVMEMPOOL_KIND_IMPORTED;
	arg = ARG(EXPORT, .handle = block->is.handle, .flags = below(model, 2));
	model_check_block(model, block);
	result = CALL(model->fd, EXPORT, &arg);
	/* The export zeroes the block's padding, which it cannot while work may use that. */
	if (exportable && result == -EBUSY && block->stream->completed < block->stream->submitted)
		return false;
	CHECK_ERR(result, exportable ? 0 : EINVAL);
	if (!exportable)
		return false;
	for (unsigned int i = 0; i < block->is.extents; i++)
		mark_fill(model->client->base + block->extents[i].offset, block->extents[i].length,
			  model->mark, block->tag);
	block->ever_exported = true;
	*export = (struct export){ block->is.handle, { arg.out_fd, PARCEL_DMABUF, block->is.length,
						       model->mark, block->tag } };
	if (one_in(model, 2))
		post_send(&export->parcel);
	return true;
}

static bool step_send_client(struct model *model)
{
	return model->client->base &&
	       post_send(&(struct parcel){ model->fd, PARCEL_CLIENT,
					   model->client->info.out_region_size, model->mark, 0 });
}

static bool step_send_pinned_page(struct model *model)
{
	struct block *block = any_block(model);
	bool sent;
	int pin;

	if (!(model->client->info.out_capabilities & DEVMEMPOOL_CAP_PINNABLE) || !block ||
	    block->is.kind != DEVMEMPOOL_KIND_PLAIN)
		return false;
	pin = pin_page(model->client->base + (block->is.offset & ~(PAGE - 1)));
	sent = post_send(&(struct parcel){ pin, PARCEL_PIPE, PAGE, model->mark, 0 });
	close(pin);
	return sent;
}

static bool import(struct model *model, const struct parcel *parcel)
{
	struct stream *stream = any_stream(model);
	struct devmempool_import made;

	if (parcel->kind != PARCEL_DMABUF || !model->client->base || !stream || !unused_block(model))
		return false;
	made = MUST(model->fd, IMPORT, .fd = parcel->fd, .stream = stream->id,
		    .flags = DEVMEMPOOL_DMABUF_READ_ONLY);
	CHECK_EQ(made.out_block.length, parcel->length);
	model_add(model, stream, &made.out_block, 0, 0);
	return true;
}

static bool step_receive(struct model *model)
{
	struct parcel parcel;
	bool imported;

	if (!post_receive(&parcel))
		return false;
	imported = import(model, &parcel);
	parcel_unpack(&parcel, &model->random);
	return imported;
}

/* The child stays for a while, as its parent goes on or dies. Whoever outlives it reaps it. */
static bool step_fork(struct model *model)
{
	pid_t pid;

	while (waitpid(-1, NULL, WNOHANG) > 0)
		;
	if (!model->client->base)
		return false;
	IN_CHILD(pid) {
		if (one_in(model, 2))
			close(model->fd);
		for (int round = 0; round < 3; round++) {
			for_each_block(model, block)
				if (block->is.kind == DEVMEMPOOL_KIND_PLAIN && one_in(model, 4))
					mark_probe(model->client->base + block->is.offset,
						   model->mark);
				else if (block->mapping)
					mark_probe(block->mapping, model->mark);
			sleep_ms(below(model, 50));
		}
	}
	return true;
}

static void *move_mapping(void *memory, size_t length)
{
	void *place = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(place != MAP_FAILED);
	CHECK(mremap(memory, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
	return place;
}

static bool step_remap(struct model *model)
{
	size_t size = model->client->info.out_region_size;
	struct block *block = any_block(model);

	if (!model->client->base)
		return false;
	if (block && block->mapping)
		block->mapping = move_mapping(block->mapping, block->reserve);
	if (!model->alias)
		model->alias = map_range(model->fd, 0, size);
	model->alias = move_mapping(model->alias, size);
	if (block && block->is.kind == DEVMEMPOOL_KIND_PLAIN)
		mark_check(model->alias + block->is.offset, block->is.length, model->mark, block->tag);
	probe_anywhere(model, model->alias);
	if (one_in(model, 4)) {
		/* In two parts, to split it first. */
		size_t cut = (1 + below(model, size / PAGE - 1)) * PAGE;

		CHECK_SYS(munmap(model->alias, cut));
		CHECK_SYS(munmap(model->alias + cut, size - cut));
		model->alias = NULL;
	}
	return true;
}

static bool step_probe(struct model *model)
{
	if (model->client->base)
		probe_anywhere(model, model->client->base);
	return model->client->base;
}

const struct step sharing_steps[] = {
	STEP(export, 12),
	STEP(send_client, 1),
	STEP(send_pinned_page, 2),
	STEP(receive, 5),
	STEP(fork, 1),
	STEP(remap, 4),
	STEP(probe, 6),
	{}
};
