// SPDX-License-Identifier: GPL-2.0
/*
 * Bytes of a file as a read-only dma-buf.
 *
 * A copy is found by the file's identity and times. Those do not always show a change, and then
 * the copy is compared with the file before it is handed out.
 */
#include <linux/backing-dev.h>
#include <linux/blkdev.h>
#include <linux/highmem.h>
#include <linux/magic.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uio.h>
#include <linux/vmalloc.h>

#include "alloc/alloc.h"
#include "client/copy.h"
#include "compat.h"
#include "dmabuf/dmabuf.h"

/* Reads start at multiples of the first, which suits O_DIRECT, and are at most the second long. */
#define READ_ALIGN	SZ_64K
#define READ_BYTES	SZ_1M
/* The times of some file systems go up in steps of 2 s. */
#define SETTLED_NS	(3LL * NSEC_PER_SEC)
/* Another machine's stores change no time while their page is dirty, by default for 35 s. */
#define REMOTE_SETTLED_NS	(60LL * NSEC_PER_SEC)
/* How often to start again because the file, or its copy, has changed meanwhile. */
#define MAX_TRIES	8

static int read_errno(long err)
{
	if (err == -ERESTARTSYS || err == -EINTR)
		return -EINTR;
	if (err == -EACCES || err == -EPERM)
		return -EPERM;
	return err == -ENOMEM ? err : -EIO;
}

static bool is_on_disk(const struct inode *inode)
{
	return inode->i_sb->s_type->fs_flags & FS_REQUIRES_DEV;
}

/* Whether no other bytes can come to have a file's identity and change time. */
static bool has_true_ctime(const struct file *file, const struct inode *inode)
{
	switch (inode->i_sb->s_magic) {
	case BTRFS_SUPER_MAGIC:
		/* An overlay hides which subvolume an inode number is in. */
		return inode == file_inode(file) && inode->i_generation;
	case EXT4_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
		/* Without one it was built into an image, and the next image may have the same times. */
		return inode->i_generation;
	case NFS_SUPER_MAGIC:
		return true;
	default:
		/*
		 * Many have only a time that can be set, what FUSE returns may depend on who asks,
		 * and 9p gives the times of whichever file has the name now.
		 */
		return false;
	}
}

/* Fills in @key. *@settled takes whether any later change to the file will change that. */
static int identify(struct file *file, const struct devmempool_load *args, struct dmp_copy_key *key,
		    bool *settled)
{
	struct inode *inode = d_real_inode(file->f_path.dentry);
	const struct super_block *sb = inode->i_sb;
	/* First, so that the times of a writer who comes after the look for one are too recent. */
	s64 now = ktime_get_real_ns();
	struct kstat stat;
	int err;

	/* A store through a mapping changes the times only where it has to be written back. */
	*settled = !inode_is_open_for_write(inode) && mapping_can_writeback(inode->i_mapping);
	/* A writer that has gone has left its times. */
	smp_rmb();
	err = vfs_getattr(&file->f_path, &stat, STATX_BASIC_STATS, AT_STATX_FORCE_SYNC);
	if (err)
		return read_errno(err);
	*key = (struct dmp_copy_key){
		.bdi = sb->s_bdi->id,
		.disk = IS_ENABLED(CONFIG_BLOCK) && sb->s_bdev ? sb->s_bdev->bd_disk->diskseq : 0,
		.dev = stat.dev,
		.ino = stat.ino,
		.real_ino = inode->i_ino,
		.generation = inode->i_generation,
		.ctime = timespec64_to_ns(&stat.ctime),
		.mtime = timespec64_to_ns(&stat.mtime),
		.size = stat.size,
		.offset = args->offset,
		.len = args->length ?: dmp_room(stat.size, args->offset),
	};
	*settled &= has_true_ctime(file, inode) && timespec64_to_ns(&stat.ctime) <
		    now - (is_on_disk(inode) ? SETTLED_NS : REMOTE_SETTLED_NS);
	return key->len && key->len <= dmp_room(stat.size, key->offset) ? 0 : -ERANGE;
}

/* Reads at least @len bytes, at @position, into the start of a buffer from vmalloc(). */
static int read_piece(struct file *file, void *buffer, struct bio_vec *pages, loff_t position,
		      size_t len)
{
	size_t room = round_up(len, READ_ALIGN), done = 0;
	struct iov_iter iter;

	iov_iter_bvec(&iter, READ, pages, PFN_UP(room), room);
	while (done < len) {
		ssize_t got = vfs_iter_read(file, &iter, &position, 0);

		if (fatal_signal_pending(current))
			return -EINTR;
		if (got <= 0)
			return got ? read_errno(got) : -ENODATA;
		done += got;
	}
	invalidate_kernel_vmap_range(buffer, len);
	return 0;
}

/* Puts bytes in a copy, or with @compares gives -ESTALE if it has others. */
static int apply_piece(struct dmp_memory *memory, u64 address, const void *bytes, size_t len,
		       bool compares)
{
	const struct devmempool_extent extent = { address, len, dmp_memory_offset(memory, address) };
	void *vaddr = dmp_memory_vmap(memory, &extent, 1);
	int err = 0;

	if (!vaddr)
		return -ENOMEM;
	if (!compares)
		memcpy(vaddr, bytes, len);
	else if (memcmp(vaddr, bytes, len))
		err = -ESTALE;
	/* Drains write-combining buffers. */
	wmb();
	dmp_memory_vunmap(memory, vaddr);
	return compares ? err : dmp_memory_sync(memory, address, len, DEVMEMPOOL_SYNC_TO_DEVICE);
}

/* By way of a buffer, since direct I/O cannot reach every backing's pages. */
static int read_file(struct dmp_copy *copy, struct file *file, bool compares)
{
	u64 start = copy->key.offset, end = start + copy->key.len, at = round_down(start, READ_ALIGN);
	size_t room = min_t(u64, round_up(end, READ_ALIGN) - at, READ_BYTES);
	struct bio_vec *pages = kcalloc(PFN_UP(room), sizeof(*pages), GFP_KERNEL_ACCOUNT);
	/* Zeroed, in case a file system says that it has read more than it has. */
	void *buffer = __vmalloc(room, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	int err = pages && buffer ? 0 : -ENOMEM;

	for (size_t i = 0; !err && i < PFN_UP(room); i++) {
		pages[i].bv_page = vmalloc_to_page(buffer + i * PAGE_SIZE);
		pages[i].bv_len = PAGE_SIZE;
	}
	for (; at < end && !err; at += room) {
		size_t skip = dmp_room(start, at), len = min_t(u64, end - at, room);

		err = read_piece(file, buffer, pages, at, len) ?:
		      apply_piece(&copy->region->memory, copy->range.start + (at + skip - start),
				  buffer + skip, len - skip, compares);
		cond_resched();
	}
	vfree(buffer);
	kfree(pages);
	return err;
}

static int allocate(struct dmp_copy_user *user, struct devmempool_load *args, const char *label,
		    u64 deadline, struct devmempool_block *block)
{
	struct dmp_alloc_ctx ctx = {
		.args.flags = DEVMEMPOOL_ALLOC_EXPORTABLE,
		.args.length = user->copy->key.len,
		.args.count = 1,
		.args.deadline = deadline,
		.label = label,
	};
	int err = dmp_block_alloc(user->spare, &ctx, block);

	args->out_largest = ctx.args.out_largest;
	return err;
}

/*
 * Gives a copy its memory. The first try has the copy locked, so that callers at once do not refuse
 * each other. A wait has not, since it may be at a limit that other callers are not under.
 * Returns with the copy locked, unless that fails with -EINTR, which *@locked tells.
 */
static int find_memory(struct dmp_copy_user *user, struct dmp_client *client, struct file *file,
		       struct devmempool_load *args, bool *locked)
{
	struct dmp_client *spare = dmp_client_create_for_file(client);
	struct dmp_copy *copy = user->copy;
	char label[DEVMEMPOOL_LABEL_SIZE];
	struct devmempool_block block;
	int err;

	if (IS_ERR(spare))
		return PTR_ERR(spare);
	user->spare = spare;
	/* All its users see the label, and must not learn by it of each other's links. */
	if (file_inode(file)->i_nlink > 1)
		snprintf(label, sizeof(label), "inode %llu", copy->key.ino);
	else
		snprintf(label, sizeof(label), "%pD", file);
	err = allocate(user, args, label, 0, &block);
	if (dmp_is_fail_reason(err) && dmp_deadline_left(args->deadline, 1)) {
		mutex_unlock(&copy->lock);
		err = allocate(user, args, label, args->deadline, &block);
		*locked = !mutex_lock_killable(&copy->lock);
		if (!*locked)
			return -EINTR;
		if (copy->client && err != -EINTR)
			return -ESTALE;
	}
	if (err)
		return err;
	strscpy(copy->label, label, sizeof(copy->label));
	dmp_copy_install(user, (struct dmp_range){ block.address, block.address + block.length });
	return 0;
}

/* 9p goes on serving the pages that it has cached, even once it has learnt of a change. */
static int drop_old_pages(struct file *file, const struct dmp_copy_key *key)
{
	struct inode *inode = d_real_inode(file->f_path.dentry);
	u64 last = key->offset + key->len - 1;

	if (inode->i_sb->s_magic != V9FS_MAGIC)
		return 0;
	/* This leaves any error for the writer to find. */
	filemap_fdatawrite_range(inode->i_mapping, key->offset, last);
	return invalidate_inode_pages2_range(inode->i_mapping, PFN_DOWN(key->offset), PFN_DOWN(last)) ?
	       -ESTALE : 0;
}

/* Makes sure that a copy has the file's bytes. @is_new says that it has none yet. */
static int fill(struct dmp_copy *copy, struct file *file, const struct devmempool_load *args,
		bool is_new, bool settled)
{
	struct dmp_copy_key after;
	bool still;
	int err;

	if (READ_ONCE(copy->trusted) && settled)
		return 0;
	err = drop_old_pages(file, &copy->key) ?: read_file(copy, file, !is_new);
	if (err && err != -ENODATA)
		return err;
	if (identify(file, args, &after, &still) ||
	    memcmp(&after, &copy->key, offsetofend(struct dmp_copy_key, len)))
		return -ESTALE;
	/* The file has fewer bytes than its size says. */
	if (err)
		return -ERANGE;
	WRITE_ONCE(copy->trusted, settled && still);
	return 0;
}

/* Has the user keep its copy, with the file's bytes in it. -ESTALE means to start again. */
static int load(struct dmp_copy_user *user, struct dmp_client *client, struct file *file,
		struct devmempool_load *args, bool settled)
{
	struct dmp_copy *copy = user->copy;
	bool locked = true, is_new;
	int err;

	if (mutex_lock_killable(&copy->lock))
		return -EINTR;
	is_new = !copy->client;
	if (is_new)
		err = find_memory(user, client, file, args, &locked);
	else
		err = dmp_copy_is_forgotten(copy) ? -ESTALE : 0;
	if (!err) {
		err = dmp_copy_keep(user);
		/* Only the first read need hold others up. */
		if (!is_new) {
			mutex_unlock(&copy->lock);
			locked = false;
		}
		err = err ?: fill(copy, file, args, is_new, settled);
		if (err == -ESTALE || (err && is_new))
			dmp_copy_forget(copy);
	}
	if (locked)
		mutex_unlock(&copy->lock);
	return err;
}

/*
 * Whoever shares a copy may come to pay for it. That must not move its bytes out from under a
 * guarantee, so those who have different ones get different keys.
 */
static bool could_pay(struct dmp_client *client, struct dmp_copy_key *key)
{
	const struct dmp_payer *payer = &client->l1.payer;
	const struct dmp_account *account;
	bool could = true;

	dmp_region_lock(client->region);
	dmp_for_each_account(account, payer) {
		if (account->kind == DEVMEMPOOL_BOUND_UID || account->kind == DEVMEMPOOL_BOUND_CGROUP)
			could &= max(key->len, account->bytes[DMP_IN_USE]) <= account->limit;
		if (account->guarantee && !account->cgroup)
			key->guaranteed_uid = __kuid_val(account->uid) + 1ULL;
		else if (account->guarantee && !key->guaranteed_cgroup)
			key->guaranteed_cgroup = dmp_cgroup_ino(account->cgroup);
	}
	dmp_region_unlock(client->region);
	return could;
}

/* Does DEVMEMPOOL_IOC_LOAD, but for the descriptors. Call with no lock held. */
struct dma_buf *dmp_file_export(struct dmp_client *client, struct file *file,
				struct devmempool_load *args)
{
	struct dmp_copy_user *user;
	struct dmp_copy_key key;
	int err = -ESTALE;
	bool settled;

	args->out_largest = 0;
	if (!dmp_memory_can(&client->region->memory, DEVMEMPOOL_CAP_CPU))
		return ERR_PTR(-EOPNOTSUPP);
	if (!(file->f_mode & FMODE_READ) || !S_ISREG(file_inode(file)->i_mode) || !file->f_op->read_iter)
		return ERR_PTR(-EBADF);
	for (int tries = 0; tries < MAX_TRIES && err == -ESTALE; tries++) {
		loff_t position = args->offset;

		err = identify(file, args, &key, &settled);
		if (err)
			break;
		/* Security modules have their say even if the file need not be read. */
		err = rw_verify_area(READ, file, &position, min_t(u64, key.len, SSIZE_MAX));
		if (err)
			return ERR_PTR(read_errno(err));
		if (!could_pay(client, &key))
			return ERR_PTR(-EDQUOT);
		user = dmp_copy_join(client, &key);
		if (!user)
			return ERR_PTR(-ENOMEM);
		args->out_length = key.len;
		err = load(user, client, file, args, settled);
		if (!err)
			return dmp_copy_export(user);
		dmp_copy_leave(user);
	}
	return ERR_PTR(err);
}
