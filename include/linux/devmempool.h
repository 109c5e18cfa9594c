/* SPDX-License-Identifier: GPL-2.0 */
/*
 * devmempool's calls for the kernel driver of a device.
 *
 * Userspace passes the driver its pool's descriptor and a block's handle. The driver takes
 * a reference for as long as the device may touch the block, so it need trust no process.
 * Each call may sleep, unless it says "in any context". That includes a hard interrupt or a
 * raw spinlock on PREEMPT_RT, but not an NMI. Hold no dma_resv lock in a call that may sleep, since
 * devmempool takes those under its own locks: take references and submit first, and then reserve.
 */
#ifndef _LINUX_DEVMEMPOOL_H
#define _LINUX_DEVMEMPOOL_H

#include <linux/types.h>
#include <uapi/linux/devmempool.h>

struct device;

/* A driver's use of a region. */
struct devmempool_region;
/* A reference to a block. */
struct devmempool_ref;
/* A point of a client's stream that the driver is to complete. */
struct devmempool_job;

/**
 * devmempool_region_create() - make a region, with its nodes, for a driver's own device
 * @dev: the device, with its DMA mask set. Call this from its probe()
 * @request: as for DEVMEMPOOL_IOC_REGION_CREATE, but that its size and device are not read
 *
 * Return: the region, for devmempool_region_put(); or an ERR_PTR(), with the cause in the log.
 */
struct devmempool_region *devmempool_region_create(struct device *dev,
						   const struct devmempool_region_create *request);

/**
 * devmempool_region_get() - use a region that the administrator or the device tree has made
 * @dev: the device that it must be bound to; or NULL if the caller knows its addresses are right
 * @name: its name
 *
 * A misc device's open() runs under a lock that making a region takes. Call neither this nor
 * devmempool_region_put() from there.
 *
 * Return: the region, which cannot be destroyed before devmempool_region_put(); or the
 * ERR_PTR() of -ENOENT, -EINVAL if it is not bound to @dev, -ENODEV or -ENOMEM.
 */
struct devmempool_region *devmempool_region_get(struct device *dev, const char *name);

/**
 * devmempool_region_put() - stop using a region
 * @region: the region
 *
 * One that the driver has made loses its nodes and is unmapped from the device, so stop the
 * device first. Its clients get ENODEV for new work, and its memory stays until they have
 * ended and every reference has been dropped. None of them is held for a reset any more.
 *
 * Do not call this from a dma-buf's release(), which a client's end may run under its locks.
 */
void devmempool_region_put(struct devmempool_region *region);

/**
 * devmempool_region_reset() - say that the device has been reset, and has no work left
 * @region: the region
 *
 * Clients that have ended, held or not, stop waiting for their points. The driver still
 * has to drop its references and complete its jobs.
 *
 * This unmaps imports, which takes their dma_resv locks. So signal your own dma-fences first,
 * and do not call it from a dma-buf's release().
 *
 * Return: the bytes that this gave back.
 */
u64 devmempool_region_reset(struct devmempool_region *region);

/**
 * devmempool_get() - take a reference to a client's block
 * @region: the region
 * @fd: the client's descriptor, in the calling process
 * @handle: the block
 *
 * Until devmempool_put() the block cannot be resized, and its memory goes to no other
 * block, whether the client frees it, completes its points or ends. Reports count a
 * block that only references keep as exported.
 *
 * Return: the reference; or the ERR_PTR() of -EBADF if @fd is no client of @region, -ENOENT
 * if @handle is stale or another client's, -EACCES if it is a read-only import, -ENODEV if the
 * device has gone, or -ENOMEM.
 */
struct devmempool_ref *devmempool_get(struct devmempool_region *region, int fd, u64 handle);

/**
 * devmempool_get_to_read() - the same for a block that the device will only read
 * @region: the region
 * @fd: the client's descriptor, in the calling process
 * @handle: the block, which may be a read-only import such as a file's bytes
 *
 * Other clients may share such a block, and only the driver keeps the device from writing it.
 *
 * Return: as devmempool_get().
 */
struct devmempool_ref *devmempool_get_to_read(struct devmempool_region *region, int fd, u64 handle);

/**
 * devmempool_alloc() - allocate a block for the driver itself, such as firmware or a ring
 * @region: the region
 * @length: its bytes
 * @alignment: of its device address: a power of two, or 0
 * @label: for reports; shorter than DEVMEMPOOL_LABEL_SIZE, or NULL
 *
 * The block is contiguous, has pages that no process can map, and is zeroed where the CPU
 * can reach it. This does not wait for memory.
 *
 * Return: its only reference, or an ERR_PTR() as from DEVMEMPOOL_IOC_ALLOC.
 */
struct devmempool_ref *devmempool_alloc(struct devmempool_region *region, u64 length, u64 alignment,
					const char *label);

/**
 * devmempool_extents() - read where a block lies for the device; in any context
 * @ref: a reference
 * @count: takes the number of extents, which is 0 for an empty block
 *
 * These are the region's own addresses, never those that a client has named.
 *
 * Return: the extents, in the block's order. They last until devmempool_put().
 */
const struct devmempool_extent *devmempool_extents(const struct devmempool_ref *ref, u32 *count);

/**
 * devmempool_vmap() - map a block for the kernel
 * @ref: a reference to a block that is not imported and is no arena
 *
 * Return: its first byte, for devmempool_vunmap(); or the ERR_PTR() of -EOPNOTSUPP or -ENOMEM.
 */
void *devmempool_vmap(const struct devmempool_ref *ref);

/**
 * devmempool_vunmap() - undo devmempool_vmap(), before the reference is dropped
 * @ref: the reference
 * @vaddr: what that returned
 */
void devmempool_vunmap(const struct devmempool_ref *ref, void *vaddr);

/**
 * devmempool_sync() - hand bytes of a block to the device, or take them back
 * @ref: a reference to a block that is not imported
 * @offset: the first byte, counted through the block's extents in order
 * @length: how many
 * @direction: which way
 *
 * Return: 0, -ERANGE past the block's end, -EOPNOTSUPP, or -EINTR after a fatal signal.
 */
int devmempool_sync(const struct devmempool_ref *ref, u64 offset, u64 length,
		    enum devmempool_direction direction);

/**
 * devmempool_put() - drop a reference; in any context
 * @ref: the reference, or NULL
 */
void devmempool_put(struct devmempool_ref *ref);

/**
 * devmempool_submit() - take the next point of a client's stream
 * @region: the region
 * @fd: the client's descriptor, in the calling process
 * @stream: the stream's id
 * @point: takes the point, for the client to wait for
 *
 * The point acts as one with a fence. The client can complete it early, which frees none
 * of the driver's references.
 *
 * Return: the job, for devmempool_complete(); or the ERR_PTR() of -EBADF, -ENOENT, -ENODEV,
 * -ENOMEM, -EOVERFLOW, or -EMFILE if the stream has too many fences.
 */
struct devmempool_job *devmempool_submit(struct devmempool_region *region, int fd, u64 stream,
					 u64 *point);

/**
 * devmempool_complete() - complete a job's point, and end the job; in any context
 * @job: the job
 *
 * Drop the job's references first, so that whoever has waited for the point finds their
 * memory idle. On a stream that is in order, the point also waits for earlier jobs.
 */
void devmempool_complete(struct devmempool_job *job);

#endif /* _LINUX_DEVMEMPOOL_H */
