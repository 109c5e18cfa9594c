// SPDX-License-Identifier: GPL-2.0
/* What the system calls of a program would do, done in a kernel thread. */
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/mount.h>
#include <linux/namei.h>

#include "caller.h"

#define CGROUP_ROOT	"/sys/fs/cgroup/"
#define PATH_SIZE	96

/* Gives the test's thread an address space, if it has none yet. */
void caller_init(struct kunit *test, struct caller *caller)
{
	size_t size = PAGE_SIZE + CALLER_ARRAY_BYTES;
	unsigned long at = kunit_vm_mmap(test, NULL, 0, size, PROT_READ | PROT_WRITE,
					 MAP_ANONYMOUS | MAP_PRIVATE, 0);

	CHECK(at && !IS_ERR_VALUE(at));
	caller->args = (void __user *)at;
	caller->array = caller->args + PAGE_SIZE;
	/* A fault during a call would use up an allocation failure that was meant for the module. */
	CHECK_EQ(clear_user(caller->args, size), 0);
}

/* Returns 0 or the negative errno that a program with a signal handler would see. */
int caller_ioctl(const struct caller *caller, struct file *file, unsigned int command, void *args,
		 size_t size)
{
	int err;

	*(u32 *)args = size;
	if (copy_to_user(caller->args, args, size))
		return -EFAULT;
	err = file->f_op->unlocked_ioctl(file, command, (unsigned long)caller->args);
	if (copy_from_user(args, caller->args, size))
		return -EFAULT;
	return err == -ERESTARTNOHAND ? -EINTR : err;
}

/* Opens with @uid as the effective uid, and the administrator's rights all the same. */
struct file *caller_open(struct kunit *test, const char *path, int flags, uid_t uid)
{
	struct cred *cred = prepare_creds();
	const struct cred *own;
	struct file *file;

	CHECK(cred);
	cred->euid = KUIDT_INIT(uid);
	own = override_creds(cred);
	file = filp_open(path, flags, 0);
	revert_creds(own);
	put_cred(cred);
	KUNIT_ASSERT_NOT_ERR_OR_NULL_MSG(test, file, "%s", path);
	return file;
}

/* A kernel thread's last fput() is otherwise put off. */
void caller_close(struct file *file)
{
	__fput_sync(file);
}

/* The descriptor has a reference of its own, until close_fd(). */
int caller_install_fd(struct kunit *test, struct file *file)
{
	int fd = get_unused_fd_flags(O_CLOEXEC);

	CHECK(fd >= 0);
	fd_install(fd, get_file(file));
	return fd;
}

/* The kernel's address of the page that mapping @offset gives. No mapping is left behind. */
void *caller_pin_page(struct kunit *test, struct file *file, u64 offset)
{
	unsigned long at = vm_mmap(file, 0, PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, offset);
	struct page *page;
	int pinned;

	CHECK(!IS_ERR_VALUE(at));
	pinned = get_user_pages_fast(at, 1, FOLL_WRITE, &page);
	vm_munmap(at, PAGE_SIZE);
	CHECK_EQ(pinned, 1);
	return page_address(page);
}

/* @address may be NULL. */
void caller_unpin_page(void *address)
{
	if (address)
		put_page(virt_to_page(address));
}

static void remove_cgroup(void *data)
{
	struct file *directory = data;
	struct path path = directory->f_path;
	struct inode *parent = d_inode(path.dentry->d_parent);

	path_get(&path);
	caller_close(directory);
	inode_lock_nested(parent, I_MUTEX_PARENT);
	WARN_ON(vfs_rmdir(mnt_idmap(path.mnt), parent, path.dentry));
	inode_unlock(parent);
	path_put(&path);
}

/* Returns the open directory of a new cgroup, which lasts as long as the test. */
struct file *caller_make_cgroup(struct kunit *test, const char *name)
{
	struct file *directory;
	struct dentry *dentry;
	char path[PATH_SIZE];
	struct path parent;
	int err;

	snprintf(path, sizeof(path), CGROUP_ROOT "%s", name);
	dentry = kern_path_create(AT_FDCWD, path, &parent, LOOKUP_DIRECTORY);
	KUNIT_ASSERT_NOT_ERR_OR_NULL_MSG(test, dentry, "%s", path);
	err = vfs_mkdir(mnt_idmap(parent.mnt), d_inode(parent.dentry), dentry, 0755);
	done_path_create(&parent, dentry);
	CHECK_EQ(err, 0);
	directory = caller_open(test, path, O_RDONLY | O_DIRECTORY, 0);
	CHECK_EQ(kunit_add_action_or_reset(test, remove_cgroup, directory), 0);
	return directory;
}

/* Moves this thread. The root cgroup's name is empty. */
void caller_enter_cgroup(struct kunit *test, const char *name)
{
	char path[PATH_SIZE];
	struct file *procs;
	loff_t position = 0;
	ssize_t written;

	snprintf(path, sizeof(path), CGROUP_ROOT "%s/cgroup.procs", name);
	procs = caller_open(test, path, O_WRONLY, 0);
	written = kernel_write(procs, "0", 1, &position);
	caller_close(procs);
	CHECK_EQ(written, 1);
}
