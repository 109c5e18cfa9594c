// SPDX-License-Identifier: GPL-2.0
/*
 * Device addresses of a block's own, at which its pieces lie side by side. They serve a block that
 * must keep its address while it shrinks and grows, and one in a fixed pool, whose pages never move.
 */
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/slab.h>
#include <linux/wait_bit.h>

#include "region/region.h"

/**
 * struct dmp_window - the addresses
 * @iova: their reservation
 * @region: the region
 * @uid: who is charged for them
 * @charge: for how many, with those that their alignment may waste
 * @stitches: how many parts of them are in use: the block's, and those that it is gaining or losing
 */
struct dmp_window {
	struct dmp_iova iova;
	struct dmp_region *region;
	kuid_t uid;
	u64 charge;
	refcount_t stitches;
};

/* A user may have half of the addresses that others leave, so some remain for imports and drivers. */
static bool charge(const struct dmp_window *window)
{
	struct dmp_region *region = window->region;
	const struct dmp_memory *memory = &region->memory;
	struct dmp_account *root = &region->accounts.root, *own;
	u64 all = memory->dma.highest;
	bool fits;

	dmp_region_lock(region);
	own = xa_load(&region->accounts.by_uid, __kuid_val(window->uid));
	fits = own->windows + window->charge <=
	       dmp_room(all, memory->size + root->windows - own->windows) / 2 + 1;
	if (fits) {
		own->windows += window->charge;
		root->windows += window->charge;
	}
	dmp_region_unlock(region);
	return fits;
}

/* The user's last client may have left, and taken the account away. */
static void uncharge(const struct dmp_window *window)
{
	struct dmp_region *region = window->region;
	struct dmp_account *own;

	dmp_region_lock(region);
	own = xa_load(&region->accounts.by_uid, __kuid_val(window->uid));
	if (own)
		own->windows = dmp_room(own->windows, window->charge);
	region->accounts.root.windows -= window->charge;
	dmp_region_unlock(region);
}

static void put_window(struct dmp_window *window)
{
	if (!refcount_dec_and_test(&window->stitches))
		return;
	dmp_iova_release(&window->iova);
	uncharge(window);
	dmp_region_put(window->region);
	kfree(window);
}

static void free_stitch(struct work_struct *work)
{
	struct dmp_stitch *stitch = container_of(work, struct dmp_stitch, release);
	struct dmp_region *region = dmp_region_get(stitch->region);

	dmp_iova_unmap(&stitch->window->iova,
		       (struct dmp_range){ stitch->address, stitch->address + stitch->len });
	atomic_sub(!!stitch->len, &region->unstitching);
	put_window(stitch->window);
	if (atomic_dec_and_test(&region->releasing))
		wake_up(&region->growth.returned);
	dmp_region_put(region);
	kfree(stitch);
}

/* Waits for the stitches that have been released, unless others keep releasing more. Killable. */
void dmp_stitch_flush(struct dmp_region *region)
{
	wait_event_killable_timeout(region->growth.returned, !atomic_read(&region->releasing), 2 * HZ);
}

/* Takes over a reference to @window. */
static struct dmp_stitch *new_stitch(struct dmp_window *window, u64 address)
{
	struct dmp_stitch *stitch = kzalloc(sizeof(*stitch), GFP_KERNEL_ACCOUNT);

	if (!stitch) {
		put_window(window);
		return ERR_PTR(-ENOMEM);
	}
	stitch->address = address;
	stitch->region = window->region;
	stitch->window = window;
	INIT_WORK(&stitch->release, free_stitch);
	return stitch;
}

/**
 * dmp_stitch_create() - reserve addresses for a block; call with no lock held
 * @region: a paged region
 * @uid: the user of a client that is in the region
 * @len: the most that the block will have, in whole pages
 * @align: the alignment of its address
 *
 * Return: a stitch of no bytes; or the ERR_PTR() of -EADDRNOTAVAIL, -ENODEV, -ENOMEM or -EINTR.
 */
struct dmp_stitch *dmp_stitch_create(struct dmp_region *region, kuid_t uid, u64 len, u64 align)
{
	struct dmp_window *window;
	int err;

	if (align > region->memory.size)
		return ERR_PTR(-EADDRNOTAVAIL);
	window = kzalloc(sizeof(*window), GFP_KERNEL_ACCOUNT);
	if (!window)
		return ERR_PTR(-ENOMEM);
	len = max(len, align);
	*window = (struct dmp_window){ .region = region, .uid = uid, .charge = BIT_ULL(fls64(len - 1)) };
	if (!charge(window)) {
		kfree(window);
		return ERR_PTR(-EADDRNOTAVAIL);
	}
	err = dmp_iova_reserve(&window->iova, &region->memory, len);
	if (!err && !IS_ALIGNED(window->iova.range.start, align)) {
		dmp_iova_release(&window->iova);
		err = -EADDRNOTAVAIL;
	}
	if (err) {
		uncharge(window);
		kfree(window);
		return ERR_PTR(err);
	}
	dmp_region_get(region);
	refcount_set(&window->stitches, 1);
	return new_stitch(window, window->iova.range.start);
}

/* A stitch of no bytes, @skip bytes into a live block's. Its stream is locked. */
struct dmp_stitch *dmp_stitch_branch(struct dmp_stitch *stitch, u64 skip)
{
	refcount_inc(&stitch->window->stitches);
	return new_stitch(stitch->window, stitch->address + skip);
}

/* Ends a branch whose bytes are now its block's, or that never had any. */
void dmp_stitch_join(struct dmp_stitch *stitch, struct dmp_stitch *branch)
{
	stitch->len += branch->len;
	put_window(branch->window);
	kfree(branch);
}

/* Whether the addresses after a block's own are free: no work can use them, and they lead nowhere. */
bool dmp_stitch_may_grow(const struct dmp_stitch *stitch)
{
	return refcount_read(&stitch->window->stitches) == 1;
}

/* Adds whole pages of the region, with no lock held. Errors are as from dmp_iova_map(). */
int dmp_stitch_extend(struct dmp_stitch *stitch, struct dmp_range pages)
{
	while (pages.start < pages.end) {
		u64 len = dmp_range_len(pages), end = stitch->address + stitch->len;
		u64 phys = dmp_memory_phys(&stitch->region->memory, pages.start, &len);
		int err = dmp_iova_map(&stitch->window->iova, (struct dmp_range){ end, end + len },
				       phys);

		if (err)
			return err;
		stitch->len += len;
		pages.start += len;
	}
	return 0;
}
