// SPDX-License-Identifier: GPL-2.0
/* The commands on blocks whose arguments point to more, or carry descriptors. */
#include <linux/dma-buf.h>
#include <linux/file.h>
#include <linux/slab.h>

#include "alloc/alloc.h"
#include "client/grant.h"
#include "compat.h"
#include "dev/ioctl.h"
#include "dmabuf/dmabuf.h"

/* Handles to copy at a time, on the stack, since freeing must need no memory. */
#define FREE_STEP	16

static int check_count(u32 count)
{
	if (unlikely(!count))
		return -EINVAL;
	return unlikely(count > DMP_MAX_BATCH) ? -EMFILE : 0;
}

/* @out has room for the blocks, and then for any lengths. */
static int alloc_and_tell(struct dmp_client *client, struct devmempool_alloc *args,
			  struct devmempool_block *out)
{
	char label[DEVMEMPOOL_LABEL_SIZE];
	struct dmp_alloc_ctx ctx;
	int err = args->label ? dmp_user_get_label(label, args->label) : 0;

	if (err)
		return err;
	ctx.args = *args;
	ctx.label = args->label ? label : NULL;
	ctx.lengths = args->lengths ? (u64 *)(out + args->count) : NULL;
	if (args->lengths && copy_from_user(out + args->count, dmp_user_ptr(args->lengths),
					    args->count * sizeof(u64)))
		return -EFAULT;
	err = dmp_user_probe(args->blocks, (size_t)args->count * args->block_size) ?:
	      dmp_block_alloc(client, &ctx, out);
	args->out_largest = ctx.args.out_largest;
	args->out_bound = ctx.args.out_bound;
	if (err)
		return err;
	err = dmp_user_put_array(args->blocks, args->block_size, out, sizeof(*out), args->count);
	if (err)
		dmp_alloc_undo(client, out, args->count);
	return err;
}

int dmp_ioctl_alloc(struct dmp_call *call)
{
	struct devmempool_alloc *args = &call->args.alloc;
	struct devmempool_block one, *out = &one;
	int err = dmp_user_check_size(args->block_size, sizeof(one)) ?: check_count(args->count);

	if (!err && (args->count > 1 || args->lengths))
		out = kvmalloc_array(args->count, sizeof(one) + sizeof(u64),
				     GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!err)
		err = out ? alloc_and_tell(call->client, args, out) : -ENOMEM;
	if (out != &one)
		kvfree(out);
	if (err && err != -EINTR)
		dmp_alloc_count_failure(call->client, args->stream);
	/* The argument has results only after a shortage. */
	if (dmp_is_fail_reason(err))
		call->unsent = min_t(u32, args->size, sizeof(*args));
	return err;
}

int dmp_ioctl_free(struct dmp_call *call)
{
	struct devmempool_free *args = &call->args.free;
	const u64 *point = args->flags & DEVMEMPOOL_FREE_AT_POINT ? &args->point : NULL;
	const u64 __user *from = dmp_user_ptr(args->handles);
	int err = args->point && !point ? -EINVAL : check_count(args->count);
	u64 handles[FREE_STEP];

	args->out_freed = 0;
	while (!err && args->out_freed < args->count) {
		u32 count = min_t(u32, args->count - args->out_freed, FREE_STEP), i;

		if (copy_from_user(handles, from + args->out_freed, count * sizeof(*handles)))
			return -EFAULT;
		for (i = 0; i < count && !err; i++) {
			err = dmp_block_free(call->client, handles[i], point);
			args->out_freed += !err;
		}
		cond_resched();
	}
	return err;
}

int dmp_ioctl_query(struct dmp_call *call)
{
	struct devmempool_query *args = &call->args.query;
	struct devmempool_extent *extents = NULL;
	int err;

	if (memchr_inv(args->reserved, 0, sizeof(args->reserved)))
		return -EOPNOTSUPP;
	if (!args->extents)
		return args->capacity ? -EFAULT : dmp_block_query(call->client, args, NULL);
	err = dmp_user_check_size(args->extent_size, sizeof(*extents)) ?:
	      dmp_block_query(call->client, args, &extents) ?:
	      dmp_user_put_array(args->extents, args->extent_size, extents, sizeof(*extents),
				 args->out_block.extents);
	kvfree(extents);
	return err;
}

int dmp_ioctl_sync(struct dmp_call *call)
{
	const struct devmempool_sync *args = &call->args.sync;
	const void __user *from = dmp_user_ptr(args->ranges);
	struct devmempool_sync_range range;
	int err;
	u32 i;

	err = check_count(args->count) ?: dmp_user_check_size(args->range_size, sizeof(range));
	for (i = 0; i < args->count && !err; i++, from += args->range_size)
		err = copy_struct_from_user(&range, sizeof(range), from, args->range_size) ?:
		      dmp_block_sync(call->client, &range) ?:
		      dmp_dmabuf_sync(call->client, &range);
	return err;
}

/* Replies with a new dma-buf in the descriptor @fd, which has been reserved, or with its error. */
static int reply_with_dmabuf(struct dmp_call *call, struct dma_buf *dmabuf, int fd, s32 *out_fd)
{
	int err = PTR_ERR_OR_ZERO(dmabuf);

	if (!err) {
		*out_fd = fd;
		err = dmp_call_reply(call);
		if (err)
			dma_buf_put(dmabuf);
	}
	if (err)
		put_unused_fd(fd);
	else
		fd_install(fd, dmabuf->file);
	return err;
}

int dmp_ioctl_export(struct dmp_call *call)
{
	struct devmempool_export *args = &call->args.export;
	bool read_only = args->flags & DEVMEMPOOL_DMABUF_READ_ONLY;
	int mode = read_only ? O_RDONLY : O_RDWR, fd;
	struct dma_buf *dmabuf;

	if (args->reserved)
		return -EOPNOTSUPP;
	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		return fd;
	if (args->flags & DEVMEMPOOL_DMABUF_FIXED_POOL)
		dmabuf = dmp_stream_export(call->client, args->handle, read_only, mode);
	else
		dmabuf = dmp_block_export(call->client, args->handle, read_only, mode);
	return reply_with_dmabuf(call, dmabuf, fd, &args->out_fd);
}

int dmp_ioctl_load(struct dmp_call *call)
{
	struct devmempool_load *args = &call->args.load;
	struct file *file = fget(args->fd);
	int fd, err;

	if (!file)
		return -EBADF;
	fd = get_unused_fd_flags(O_CLOEXEC);
	err = fd < 0 ? fd : reply_with_dmabuf(call, dmp_file_export(call->client, file, args), fd,
					      &args->out_fd);
	fput(file);
	return err;
}

int dmp_ioctl_grant(struct dmp_call *call)
{
	struct devmempool_grant *args = &call->args.grant;
	int err = dmp_block_grant(call->client, args);

	if (err || !dmp_call_reply(call))
		return err;
	dmp_grant_undo(call->client, args);
	return -EFAULT;
}

int dmp_ioctl_accept(struct dmp_call *call)
{
	struct devmempool_accept *args = &call->args.accept;
	int err = dmp_block_accept(call->client, args);
	struct dmp_block *block;

	if (err || !dmp_call_reply(call))
		return err;
	block = dmp_block_lock(call->client, args->out_block.handle);
	if (block) {
		/* A handle recurs in the end, and the reply may have taken that long. */
		if (block->ext && block->ext->import && block->ext->import->is_slice)
			dmp_slice_disown(dmp_import_slice(block->ext->import));
		dmp_stream_unlock(block->stream);
	}
	dmp_alloc_undo(call->client, &args->out_block, 1);
	return -EFAULT;
}

int dmp_ioctl_import(struct dmp_call *call)
{
	struct devmempool_import *args = &call->args.import;
	char label[DEVMEMPOOL_LABEL_SIZE] = "";
	struct dma_buf *dmabuf;
	int err;

	if (args->reserved)
		return -EOPNOTSUPP;
	err = args->label ? dmp_user_get_label(label, args->label) : 0;
	if (err)
		return err;
	dmabuf = dma_buf_get(args->fd);
	if (IS_ERR(dmabuf))
		return -EBADF;
	err = dmp_block_import(call->client, args, label, dmabuf);
	dma_buf_put(dmabuf);
	if (err || !dmp_call_reply(call))
		return err;
	dmp_alloc_undo(call->client, &args->out_block, 1);
	return -EFAULT;
}
