// SPDX-License-Identifier: GPL-2.0
/* The dispatcher. */
#include <linux/capability.h>

#include <devmempool/call.h>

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
	if (call->args.head.flags & ~(u32)command->flags)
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
	return dmp_call_reply(&call) ?: dmp_call_result(err);
}
