// SPDX-License-Identifier: GPL-2.0
/* The dispatcher, and the table of the commands of a region's node. */
#include <linux/capability.h>
#include <linux/dma-fence.h>
#include <linux/sync_file.h>

#include "alloc/alloc.h"
#include "compat.h"
#include "dev/ioctl.h"

/* Finds a bad pointer to results before there are any; fault_in_writeable() would write zeroes. */
int dmp_user_probe(u64 pointer, size_t len)
{
	char __user *bytes = dmp_user_ptr(pointer);
	size_t i = 0;
	char byte;

	do {
		if (get_user(byte, &bytes[i]) || put_user(byte, &bytes[i]))
			return -EFAULT;
		i += PAGE_SIZE - offset_in_page(pointer + i);
	} while (i < len);
	return 0;
}

/* Writes entries of @size bytes into the caller's, which have @spacing, and zeroes any tails. */
int dmp_user_put_array(u64 pointer, size_t spacing, const void *entries, size_t size, u32 count)
{
	void __user *to = dmp_user_ptr(pointer);
	size_t len = min(size, spacing);

	if (spacing == size)
		return copy_to_user(to, entries, size * count) ? -EFAULT : 0;
	for (; count--; to += spacing, entries += size) {
		if (copy_to_user(to, entries, len) || clear_user(to + len, spacing - len))
			return -EFAULT;
		cond_resched();
	}
	return 0;
}

int dmp_user_get_label(char label[DEVMEMPOOL_LABEL_SIZE], u64 pointer)
{
	long len = strncpy_from_user(label, dmp_user_ptr(pointer), DEVMEMPOOL_LABEL_SIZE);

	if (len < 0)
		return len;
	return len < DEVMEMPOOL_LABEL_SIZE ? 0 : -EINVAL;
}

/* Copies the argument back now, for a handler that must undo its work if that fails. */
int dmp_call_reply(struct dmp_call *call)
{
	u32 len = call->unsent;

	call->unsent = 0;
	return len && copy_to_user(call->user, &call->args, len) ? -EFAULT : 0;
}

static int check_caller(const struct dmp_command *command, const struct dmp_file *file)
{
	if (command->traits & DMP_ADMIN && !capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (file && !file->client && !(command->traits & DMP_OBSERVERS))
		return -EBADF;
	return command->traits & DMP_NEW_WORK && dmp_region_gone(file->region) ? -ENODEV : 0;
}

static int fetch(const struct dmp_command *command, struct dmp_call *call)
{
	u32 size;
	int err;

	if (get_user(size, (u32 __user *)call->user))
		return -EFAULT;
	err = dmp_user_check_size(size, command->min_size) ?:
	      copy_struct_from_user(&call->args, command->size, call->user, size);
	if (err)
		return err;
	if (call->args.head.flags & ~command->flags)
		return -EOPNOTSUPP;
	if (!(command->traits & DMP_REPLIES))
		return 0;
	/* An argument that cannot take the reply is found before anything has changed. */
	call->unsent = min_t(u32, size, command->size);
	return copy_to_user(call->user, &call->args, call->unsent) ? -EFAULT : 0;
}

long dmp_call(const struct dmp_command *command, struct dmp_file *file, void __user *user)
{
	struct dmp_call call;
	int err;

	call.file = file;
	call.client = file ? file->client : NULL;
	call.user = user;
	call.unsent = 0;
	err = check_caller(command, file) ?: fetch(command, &call);
	if (err)
		return err;
	err = command->handler(&call);
	if (call.client)
		dmp_imports_settle(call.client);
	/* A stop signal restarts a call, and a handler interrupts it, as with poll(). */
	return dmp_call_reply(&call) ?: err == -EINTR ? -ERESTARTNOHAND : err;
}

/* Defines the handler of a command whose argument holds no pointer and no descriptor. */
#define PASS_ON(name, function, member)					\
	static int ioctl_##name(struct dmp_call *call)			\
	{								\
		return function(call->client, &call->args.member);	\
	}

PASS_ON(session_free, dmp_client_free_session, session_free)
PASS_ON(stream_destroy, dmp_client_remove_stream, stream_destroy)
PASS_ON(submit, dmp_point_submit, point)
PASS_ON(complete, dmp_point_complete, point)
PASS_ON(wait, dmp_point_wait, point)
PASS_ON(watch, dmp_point_watch, point)
PASS_ON(configure, dmp_stream_configure, configure)
PASS_ON(fix, dmp_stream_fix, fix)
PASS_ON(recycle, dmp_stream_recycle, recycle)
PASS_ON(lease, dmp_stream_lend, lease)

static int ioctl_ref(struct dmp_call *call)
{
	return dmp_block_ref(call->client, call->args.handle.handle);
}

static int ioctl_use(struct dmp_call *call)
{
	return dmp_block_use(call->client, call->args.use.handle, call->args.use.stream);
}

static int ioctl_promote(struct dmp_call *call)
{
	return dmp_block_promote(call->client, call->args.handle.handle);
}

static int ioctl_resize(struct dmp_call *call)
{
	struct devmempool_resize *args = &call->args.resize;

	if (memchr_inv(args->reserved, 0, sizeof(args->reserved)))
		return -EOPNOTSUPP;
	return dmp_block_resize(call->client, args);
}

static int ioctl_stream_create(struct dmp_call *call)
{
	struct devmempool_stream_create *args = &call->args.stream_create;
	struct devmempool_stream_destroy undo = {};
	int err = dmp_client_add_stream(call->client, args);

	if (err || !dmp_call_reply(call))
		return err;
	undo.stream = args->out_stream;
	dmp_client_remove_stream(call->client, &undo);
	return -EFAULT;
}

static int ioctl_fence(struct dmp_call *call)
{
	const struct devmempool_fence *args = &call->args.fence;
	struct dma_fence *fence;
	int err;

	if (args->reserved)
		return -EOPNOTSUPP;
	if (!IS_ENABLED(CONFIG_SYNC_FILE)) {
		pr_err_once("this kernel has no CONFIG_SYNC_FILE: complete points without fences\n");
		return -EOPNOTSUPP;
	}
	fence = sync_file_get_fence(args->fd);
	if (!fence)
		return -EBADF;
	err = dmp_point_fence(call->client, args->stream, args->point, fence);
	dma_fence_put(fence);
	return err;
}

static int ioctl_hold(struct dmp_call *call)
{
	WRITE_ONCE(call->client->hold, call->args.hold.flags & DEVMEMPOOL_HOLD_ON);
	return 0;
}

#define ALL_SETTINGS	(DEVMEMPOOL_SET_UNIT | DEVMEMPOOL_SET_LIMIT | DEVMEMPOOL_SET_KEEP_IDLE | \
			 DEVMEMPOOL_SET_LAYER_SPANS | DEVMEMPOOL_SET_DIRECT_FROM | \
			 DEVMEMPOOL_SET_LABEL | DEVMEMPOOL_SET_ADDRESS | DEVMEMPOOL_SET_PEAKS)
#define REPORTS		(DMP_REPLIES | DMP_OBSERVERS)
#define COMMAND(name, ...) \
	[_IOC_NR(DEVMEMPOOL_IOC_##name)] = DMP_COMMAND(__VA_ARGS__)

static const struct dmp_command commands[] = {
	COMMAND(INFO, dmp_ioctl_info, info, out_device, 0, REPORTS),
	/* It checks its own flags, so that a refusal for those is counted too. */
	COMMAND(ALLOC, dmp_ioctl_alloc, alloc, out_largest, U32_MAX, 0),
	COMMAND(FREE, dmp_ioctl_free, free, out_freed, DEVMEMPOOL_FREE_AT_POINT, DMP_REPLIES),
	COMMAND(REF, ioctl_ref, handle, handle, 0, 0),
	COMMAND(USE, ioctl_use, use, stream, 0, 0),
	COMMAND(PROMOTE, ioctl_promote, handle, handle, 0, 0),
	COMMAND(RESIZE, ioctl_resize, resize, out_block.extents,
		DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_DEVICE_ONLY, DMP_REPLIES),
	COMMAND(QUERY, dmp_ioctl_query, query, out_block.extents, 0, DMP_REPLIES),
	COMMAND(SYNC, dmp_ioctl_sync, sync, range_size, 0, 0),
	COMMAND(EXPORT, dmp_ioctl_export, export, reserved,
		DEVMEMPOOL_DMABUF_READ_ONLY | DEVMEMPOOL_DMABUF_FIXED_POOL, DMP_REPLIES | DMP_NEW_WORK),
	COMMAND(IMPORT, dmp_ioctl_import, import, out_block.extents, DEVMEMPOOL_DMABUF_READ_ONLY,
		DMP_REPLIES | DMP_NEW_WORK),
	COMMAND(SESSION_FREE, ioctl_session_free, session_free, out_blocks, DEVMEMPOOL_SESSION_ALL,
		DMP_REPLIES),
	COMMAND(STREAM_CREATE, ioctl_stream_create, stream_create, out_page_offset,
		DEVMEMPOOL_STREAM_UNORDERED, DMP_REPLIES | DMP_NEW_WORK),
	COMMAND(STREAM_DESTROY, ioctl_stream_destroy, stream_destroy, out_blocks, 0, DMP_REPLIES),
	COMMAND(SUBMIT, ioctl_submit, point, out_completed, 0, DMP_REPLIES),
	COMMAND(COMPLETE, ioctl_complete, point, out_completed, 0, DMP_REPLIES),
	COMMAND(WAIT, ioctl_wait, point, out_completed, 0, DMP_REPLIES),
	COMMAND(WATCH, ioctl_watch, point, out_completed, 0, DMP_REPLIES),
	COMMAND(FENCE, ioctl_fence, fence, reserved, 0, 0),
	COMMAND(CONFIGURE, ioctl_configure, configure, direct_from, ALL_SETTINGS, DMP_REPLIES),
	COMMAND(FIX, ioctl_fix, fix, out_length, 0, DMP_REPLIES | DMP_NEW_WORK),
	COMMAND(RECYCLE, ioctl_recycle, recycle, out_bytes, 0, DMP_REPLIES),
	COMMAND(HOLD, ioctl_hold, hold, flags, DEVMEMPOOL_HOLD_ON, 0),
	COMMAND(STATS, dmp_ioctl_stats, stats, out_figures, DEVMEMPOOL_SCOPE_REGION, REPORTS),
	COMMAND(LIST, dmp_ioctl_list, list, reserved, DEVMEMPOOL_SCOPE_REGION, REPORTS),
	COMMAND(RECORD, dmp_ioctl_record, record, capacity, 0, DMP_OBSERVERS),
	COMMAND(LIMIT, dmp_ioctl_limit, limit, guarantee, DEVMEMPOOL_LIMIT_CGROUP,
		DMP_OBSERVERS | DMP_ADMIN | DMP_NEW_WORK),
	COMMAND(RELEASE, dmp_ioctl_release, clients, out_bytes, 0, REPORTS),
	COMMAND(RECLAIM, dmp_ioctl_reclaim, clients, out_bytes, 0, REPORTS),
	COMMAND(LEASE, ioctl_lease, lease, out_unused_end, DEVMEMPOOL_LEASE_AFRESH,
		DMP_REPLIES | DMP_NEW_WORK),
	COMMAND(GRACE, dmp_ioctl_grace, grace, grace_ms,
		DEVMEMPOOL_GRACE_REGION | DEVMEMPOOL_GRACE_WITHDRAW, DMP_OBSERVERS),
	COMMAND(LOAD, dmp_ioctl_load, load, out_largest, 0, DMP_REPLIES | DMP_NEW_WORK),
	COMMAND(GRANT, dmp_ioctl_grant, grant, out_grant, DEVMEMPOOL_GRANT_REVOKE, DMP_REPLIES),
	COMMAND(ACCEPT, dmp_ioctl_accept, accept, out_block.extents, 0, DMP_REPLIES | DMP_NEW_WORK),
};

long dmp_ioctl(struct file *filp, unsigned int cmd, unsigned long arg)
{
	unsigned int index = cmd - _IO(DEVMEMPOOL_IOC_TYPE, 0);

	if (index >= ARRAY_SIZE(commands))
		return -ENOTTY;
	index = array_index_nospec(index, ARRAY_SIZE(commands));
	return dmp_call(&commands[index], filp->private_data, (void __user *)arg);
}
