// SPDX-License-Identifier: MIT
/* What can be asked of a live block, and said about it. */
#include "record.h"

static int call_handle(const struct dmp_block *block, unsigned int command)
{
	struct devmempool_handle arg = { .size = sizeof(arg), .handle = block->handle };

	return call(block->pool, command, &arg);
}

int dmp_ref(const struct dmp_block *block)
{
	struct tracked *tracked;
	int err = dmpi_lock_block(block, &tracked);

	if (err)
		return err;
	err = call_handle(block, DEVMEMPOOL_IOC_REF);
	if (!err)
		tracked->references++;
	pthread_mutex_unlock(&block->pool->lock);
	return err ? dmpi_fail_call(err, "cannot add a reference to a block") : 0;
}

int dmpi_add_user(struct dmp_stream *stream, uint64_t handle, struct tracked *tracked)
{
	struct devmempool_use arg = { .size = sizeof(arg), .handle = handle, .stream = stream->id };
	int err = call(stream->pool, DEVMEMPOOL_IOC_USE, &arg);

	if (err == -EMFILE)
		return dmpi_fail(EMFILE, "at most %u other streams can use one block",
				 stream->pool->info.out_max_uses);
	if (err)
		return dmpi_fail_call(err, "cannot mark a block as used by another stream");
	if (tracked)
		tracked->used_by_others = true;
	return 0;
}

int dmp_use(struct dmp_stream *stream, const struct dmp_block *block)
{
	struct tracked *tracked;
	int err = check_stream(stream) ?: check_block(block);

	if (err)
		return err;
	if (block->pool != stream->pool)
		return dmpi_fail_stale(block->handle);
	err = dmpi_lock_block(block, &tracked);
	if (err)
		return err;
	if (stream != tracked->stream)
		err = dmpi_add_user(stream, block->handle, tracked);
	pthread_mutex_unlock(&block->pool->lock);
	return err;
}

int dmp_promote(const struct dmp_block *block)
{
	struct tracked *tracked;
	int err = dmpi_lock_block(block, &tracked);

	if (err)
		return err;
	err = call_handle(block, DEVMEMPOOL_IOC_PROMOTE);
	if (!err)
		dmpi_move_tracked(tracked, &block->pool->client_stream);
	pthread_mutex_unlock(&block->pool->lock);
	if (err == -EBUSY)
		return dmpi_fail(EBUSY, "cannot promote a block: a fixed stream keeps its memory");
	return err ? dmpi_fail_call(err, "cannot promote a block") : 0;
}

int dmp_export(const struct dmp_block *block, unsigned int flags)
{
	struct devmempool_export arg = { .size = sizeof(arg), .flags = flags };
	int err = check_live(block) ?: check_flags(flags, DMP_READ_ONLY);

	if (err)
		return err;
	arg.handle = block->handle;
	err = call(block->pool, DEVMEMPOOL_IOC_EXPORT, &arg);
	if (err == -EINVAL)
		return dmpi_fail(EINVAL, "cannot export the block: %s, and be no arena or import",
				 "it must own whole pages (allocate it with DMP_EXPORTABLE)");
	if (err == -EOPNOTSUPP)
		return dmpi_fail(EOPNOTSUPP, "the blocks of this region cannot be exported");
	return err ? dmpi_fail_call(err, "cannot export a block") : arg.out_fd;
}

int dmp_get_extents(const struct dmp_block *block, struct dmp_extent *extents, size_t capacity)
{
	struct devmempool_query arg = { .size = sizeof(arg) };
	uint64_t offset = 0;
	int err = check_live(block);

	if (err)
		return err;
	arg.handle = block->handle;
	if (extents && capacity) {
		arg.extents = address_of(extents);
		arg.capacity = capacity < UINT32_MAX ? capacity : UINT32_MAX;
		arg.extent_size = sizeof(*extents);
	}
	err = call(block->pool, DEVMEMPOOL_IOC_QUERY, &arg);
	if (err == -EMSGSIZE || (!err && extents && arg.out_block.extents > capacity))
		return dmpi_fail(EMSGSIZE, "the block has %u extents, and there is room for %zu",
				 arg.out_block.extents, capacity);
	if (err)
		return dmpi_fail_call(err, "cannot list a block's extents");
	for (uint32_t i = 0; extents && i < arg.out_block.extents; i++) {
		extents[i].offset = offset;
		extents[i].reserved = 0;
		offset += extents[i].length;
	}
	return arg.out_block.extents;
}

int dmp_get_details(const struct dmp_block *block, struct dmp_details *details)
{
	struct devmempool_query arg = { .size = sizeof(arg) };
	int err = check_live(block) ?: check_given(details, "result");

	if (err)
		return err;
	arg.handle = block->handle;
	err = call(block->pool, DEVMEMPOOL_IOC_QUERY, &arg);
	if (err)
		return dmpi_fail_call(err, "cannot describe a block");
	*details = (struct dmp_details){
		.stream = arg.out_stream,
		.session = arg.out_session,
		.length = arg.out_block.length,
		.reserve = arg.out_reserve,
		.references = arg.out_references,
		.extents = arg.out_block.extents,
	};
	memcpy(details->label, arg.out_label, sizeof(details->label));
	return 0;
}

int dmp_slot(const struct dmp_block *block, uint64_t index, struct dmp_view *slot)
{
	int err = check_live(block) ?: check_given(slot, "result");
	uint64_t offset;

	if (err)
		return err;
	if (block->kind != DMP_KIND_WINDOWED || !block->slots)
		return dmpi_fail(EINVAL, "only a windowed block has slots");
	offset = index % block->slots * block->stride;
	*slot = (struct dmp_view){
		.cpu = block->cpu ? (char *)block->cpu + offset : NULL,
		.pool = block->pool,
		.handle = block->handle,
		.offset = offset,
		.dev = block->dev + offset,
		.size = block->size,
	};
	return 0;
}
