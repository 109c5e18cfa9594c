/* SPDX-License-Identifier: GPL-2.0 */
/* Using a node from a test's thread as a program would: files, ioctls, mappings and cgroups. */
#ifndef _DMP_KUNIT_CALLER_H
#define _DMP_KUNIT_CALLER_H

#include <linux/fs.h>
#include <linux/sizes.h>
#include <linux/uaccess.h>

#include "check.h"

#define CALLER_ARRAY_BYTES	SZ_32K

/**
 * struct caller - the user memory through which one thread makes its calls
 * @args: room for the argument of an ioctl
 * @array: CALLER_ARRAY_BYTES, for what the argument points to
 */
struct caller {
	void __user *args;
	void __user *array;
};

void caller_init(struct kunit *test, struct caller *caller);
int caller_ioctl(const struct caller *caller, struct file *file, unsigned int command, void *args,
		 size_t size);
struct file *caller_open(struct kunit *test, const char *path, int flags, uid_t uid);
void caller_close(struct file *file);
int caller_install_fd(struct kunit *test, struct file *file);
void *caller_pin_page(struct kunit *test, struct file *file, u64 offset);
void caller_unpin_page(void *address);

struct file *caller_make_cgroup(struct kunit *test, const char *name);
void caller_enter_cgroup(struct kunit *test, const char *name);

/* @name is the command's, without its prefix. This sets the argument's size. */
#define CALLER_IOCTL(caller, file, name, args) \
	caller_ioctl(caller, file, DEVMEMPOOL_IOC_##name, args, sizeof(*(args)))

/* A pointer into the caller's array, as an argument holds it. */
static inline u64 caller_pointer(const struct caller *caller, size_t offset)
{
	return (unsigned long)caller->array + offset;
}

#endif /* _DMP_KUNIT_CALLER_H */
