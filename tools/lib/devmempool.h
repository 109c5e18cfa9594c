/* SPDX-License-Identifier: MIT */
#ifndef DEVMEMPOOL_H
#define DEVMEMPOOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * DOC: Description
 *
 * dmp_open() makes the caller a client of a region of device memory, and
 * dmp_stream_create() gives it a stream for each queue of device work.
 * dmp_alloc() gives a block, with a CPU pointer and a device address. Call
 * dmp_submit() before giving the device work, and dmp_complete() once that is
 * done. dmp_free() is then safe at any time: the memory is not reused until the
 * work submitted before the free is complete.
 */

/* A client of one region. */
struct dmp_pool;
/* One queue of device work, with its cache of memory and its timeline. */
struct dmp_stream;

/* The usual calls */

/**
 * dmp_open() - become a client of a region
 * @region: its name, or the path of its node (anything with a slash). NULL means the environment
 *	variable DEVMEMPOOL_REGION or, without that, /dev/devmempool
 *
 * The region is mapped once, whole. Where there is no room for that, as for more
 * than 1 GiB in a 32-bit process, each block is mapped by itself, which is slower.
 * A program that uses mlockall() should call that first, or see DMP_OPEN_MAP_BLOCKS.
 *
 * Return: the pool, for dmp_close(); or NULL with ENODEV (the module is not
 * loaded), ENOENT (no such region), EACCES, EBADF (not a region's node) or EPROTO.
 */
struct dmp_pool *dmp_open(const char *region);

/**
 * dmp_stream_create() - make a stream
 * @pool: the pool
 *
 * Return: the stream, which lives until dmp_stream_destroy() or dmp_close(); or NULL.
 */
struct dmp_stream *dmp_stream_create(struct dmp_pool *pool);

/**
 * struct dmp_block - describes a block; a plain value, which may be copied
 * @cpu: its first byte for the CPU. NULL for an arena, an import without DMP_MAP, or where nothing
 *	is mapped; or if another thread freed its session before the allocation returned
 * @pool: its pool
 * @handle: names it to the pool. Once it is freed, never names another block
 * @offset: its file offset in dmp_fd(); for a contiguous block, that is its offset in the region
 * @dev: its first byte for the device. With more than one extent, see dmp_get_extents()
 * @length: the bytes that back it: @size, rounded up
 * @kind: enum dmp_kind
 * @extents: how many runs of device addresses it has
 * @size: the bytes asked for; of each slot, in a windowed block
 * @stride: bytes from one slot of a windowed block to the next; else 0
 * @slots: slots of a windowed block; else 0
 * @reserved: written as 0
 */
struct dmp_block {
	void *cpu;
	struct dmp_pool *pool;
	uint64_t handle;
	uint64_t offset;
	uint64_t dev;
	uint64_t length;
	uint32_t kind;
	uint32_t extents;
	uint64_t size;
	uint64_t stride;
	uint32_t slots;
	uint32_t reserved[5];
};

/**
 * dmp_alloc() - allocate a block
 * @stream: the stream that will use it
 * @size: its bytes, at least 1
 * @flags: enum dmp_alloc_flags
 * @block: the result
 *
 * It never waits for the device. No queued work can still be using the memory,
 * unless DMP_DEVICE_ONLY allows that. A stream in steady use has a lease on some
 * memory, and in a coherent region then needs no system call for most blocks,
 * even with flags, a label, a session or an alignment.
 *
 * Return: 0, or a negative errno. For lack of memory that is -EAGAIN, -ENOBUFS,
 * -EDQUOT or -ENOSPC, and dmp_last_failure() has the largest span to be had.
 */
int dmp_alloc(struct dmp_stream *stream, uint64_t size, unsigned int flags,
	      struct dmp_block *block);

/**
 * dmp_submit() - take the next point, before giving the device the work that it stands for
 * @stream: the stream
 *
 * Makes no system call, on a stream that has a shared page: dmp_client_stream()
 * has none. Points count from 1, and point 0 is always complete.
 *
 * Return: the point, or a negative errno.
 */
int64_t dmp_submit(struct dmp_stream *stream);

/**
 * dmp_free() - drop a reference to a block, in stream order
 * @stream: the stream that used it last; NULL for the block's own
 * @block: the block, of any kind
 *
 * The last reference ends the block at once for the CPU. The device keeps it
 * until all that has been submitted so far is complete: on the block's own
 * stream, on @stream, and on those given to dmp_use(). Unless someone waits or
 * records, a block from a lease needs no system call; nor does another plain block
 * on its own stream, if that has a shared page with room in its ring.
 *
 * Return: 0, or a negative errno: -ENOENT if it is freed already or of another pool.
 */
int dmp_free(struct dmp_stream *stream, const struct dmp_block *block);

/**
 * dmp_complete() - say that the device has finished all work up to a point
 * @stream: the stream
 * @point: the point. One that is complete already changes nothing
 *
 * On a stream that has a shared page, makes a system call only if someone waits or records.
 * On an unordered stream it completes only @point, and also makes one if points complete
 * out of order, or the stream has no lease yet.
 *
 * Return: 0, or a negative errno: -ERANGE if @point has not been submitted; on an unordered
 * stream, -EALREADY if it is complete already.
 */
int dmp_complete(struct dmp_stream *stream, uint64_t point);

/**
 * dmp_close() - end a client
 * @pool: the pool, or NULL
 *
 * Unmaps everything, and ends every stream and block. Blocks that are still live
 * are counted as leaked. If a point is incomplete, the blocks are held until its
 * fence signals, the device stops or they are released; see also dmp_set_grace_ms().
 */
void dmp_close(struct dmp_pool *pool);

/* Rules for every call */

/**
 * DOC: Errors
 *
 * A call that returns an integer returns a negative errno on failure; one that
 * returns a pointer returns NULL. Both also set errno, and leave a sentence for
 * dmp_last_error(). A call that fails changes nothing. Each errno has one meaning:
 *
 * - EAGAIN: not now; frees that are pending would be enough
 * - ENOBUFS: fragmented; there are enough bytes, but no span
 * - EDQUOT: over the limit of a stream, a client, a uid or a cgroup
 * - ENOSPC: full; or the region may grow, and the host has no more to give
 * - ENOMEM: the kernel or the process has no memory for metadata or a mapping
 * - EMFILE: a limit on the number of objects has been reached
 * - EINVAL: an argument has a value that is never right here
 * - EOVERFLOW: a size overflows when rounded or multiplied
 * - ERANGE: a point or byte range lies outside its timeline, block or reservation
 * - ENOENT: no such block (stale, foreign or freed twice), session, client or region
 * - EALREADY: that point of an unordered stream is complete already
 * - EADDRNOTAVAIL: the IOMMU has no addresses left for the pieces of a block
 * - EBUSY: the object is in a use that rules this out
 * - EBADF: a descriptor is of the wrong kind
 * - ESTALE: a grant has been taken back, or a file keeps changing
 * - EIO: a file cannot be read
 * - EMSGSIZE: the caller's array is too small
 * - ETIMEDOUT: the point was not complete by the deadline
 * - EINTR: a signal came during a wait; repeat the call unchanged
 * - EACCES: the caller may not open the region's node
 * - EPERM: only the administrator, or the owner, may do this
 * - ENODEV: the module is not loaded, or the region's device has gone away
 * - EOPNOTSUPP: an unknown flag, or something this region or module cannot do
 * - EPROTO: the module and the library are of versions that cannot work together
 * - ECHILD: the pool was opened before a fork, and this is the child
 */

/**
 * DOC: Threads and fork
 *
 * Any thread may make any call at any time, on the same stream too, except that
 * nothing may use a stream during or after dmp_stream_destroy(), or a pool
 * during or after dmp_close(). A call on a block uses the block's stream too.
 * Prefaulting and dmp_realloc() touch a block's pages, so no other thread may
 * shrink or free it meanwhile, even by its session. No call is safe in a signal
 * handler, or to cancel.
 *
 * A child of fork inherits the CPU pointers of its parent's blocks, as shared
 * memory, and nothing else: every call on an inherited pool fails with ECHILD,
 * except dmp_close(), which drops the child's mappings and descriptor and leaves
 * the parent alone. The client ends only when the child, too, has closed the
 * pool, called exec or exited. A child may open pools of its own. One made by
 * vfork, _Fork or a raw clone must not call the library.
 */

/**
 * DOC: Environment
 *
 * DEVMEMPOOL_REGION names the region that dmp_open() takes by default.
 * DEVMEMPOOL_NO_SHARED_PAGE=1 makes every allocation, free, submit and complete
 * a system call. DEVMEMPOOL_LEASE=never does that for allocations alone, and
 * DEVMEMPOOL_LEASE=always asks for a lease even where none has paid its way, for
 * tests. A set-user-ID program ignores them all.
 */

/**
 * DOC: Compatibility
 *
 * The structs here never change size: they grow into their reserved fields,
 * which the library writes as 0 and the caller must set to 0. A later release
 * may report values and capabilities that the enums here do not name.
 */

/* A deadline that never comes. */
#define DMP_FOREVER		UINT64_MAX
/* The value of a setting that bounds nothing. */
#define DMP_NO_LIMIT		UINT64_MAX
/* Room for a label and its NUL. */
#define DMP_LABEL_SIZE		32
/* Arena items are aligned to this, and take up a multiple of it. */
#define DMP_ITEM_ALIGNMENT	512

/* Failures */

/**
 * enum dmp_reason - why an allocation found no memory
 * @DMP_REASON_NONE: the failure was not for lack of the region's memory
 * @DMP_REASON_NOT_NOW: EAGAIN; frees that are pending would be enough
 * @DMP_REASON_FRAGMENTED: ENOBUFS; there are enough bytes, but no span
 * @DMP_REASON_OVER_LIMIT: EDQUOT; the limit of the stream, client, uid or cgroup is in the way
 * @DMP_REASON_FULL: ENOSPC
 */
enum dmp_reason {
	DMP_REASON_NONE = 0,
	DMP_REASON_NOT_NOW = 1,
	DMP_REASON_FRAGMENTED = 2,
	DMP_REASON_OVER_LIMIT = 3,
	DMP_REASON_FULL = 4,
};

/**
 * struct dmp_failure - a call that failed
 * @text: what failed, why, and what to do about it, on one line
 * @code: the errno, positive; 0 if no call of this thread has failed
 * @reason: enum dmp_reason
 * @largest: with a reason, the largest span that could have been had, in bytes
 * @reserved: written as 0
 */
struct dmp_failure {
	const char *text;
	int32_t code;
	uint32_t reason;
	uint64_t largest;
	uint64_t reserved[5];
};

/**
 * dmp_last_failure() - describe the calling thread's last failure
 *
 * Return: never NULL. The thread's next failure overwrites it; a success does not.
 */
const struct dmp_failure *dmp_last_failure(void);

/**
 * dmp_last_error() - the text of the calling thread's last failure
 *
 * Return: the text of dmp_last_failure(); empty if nothing has failed.
 */
const char *dmp_last_error(void);

/**
 * dmp_reason_name() - name a reason
 * @reason: enum dmp_reason
 *
 * Return: "not now", "fragmented", "over the limit", "full", or else "none".
 */
const char *dmp_reason_name(unsigned int reason);

/* Pools */

/**
 * enum dmp_open_flags - flags of dmp_open_with()
 * @DMP_OPEN_NO_SHARED_PAGE: allocate, free, submit and complete by system call. The environment
 *	variable DEVMEMPOOL_NO_SHARED_PAGE=1 does the same
 * @DMP_OPEN_NO_MAP: do not map the region, so that blocks have no CPU pointers
 * @DMP_OPEN_MAP_BLOCKS: map each block by itself, and never the whole region. This is slower, but
 *	a later mlockall(MCL_CURRENT) then counts only the live blocks against RLIMIT_MEMLOCK
 * @DMP_OPEN_NO_LEASE: let the module place every block, with a system call for each
 */
enum dmp_open_flags {
	DMP_OPEN_NO_SHARED_PAGE = 1 << 0,
	DMP_OPEN_NO_MAP = 1 << 1,
	DMP_OPEN_MAP_BLOCKS = 1 << 2,
	DMP_OPEN_NO_LEASE = 1 << 3,
};

/**
 * dmp_open_with() - become a client of a region, with flags
 * @region: as for dmp_open()
 * @flags: enum dmp_open_flags
 *
 * Return: as dmp_open().
 */
struct dmp_pool *dmp_open_with(const char *region, unsigned int flags);

/**
 * dmp_fd() - the client's descriptor
 * @pool: the pool
 *
 * For poll (see dmp_watch() and dmp_pressure()) and for ioctls that report. Do not close
 * it, nor change the library's blocks or streams through it.
 *
 * Return: the descriptor, which is close-on-exec; or a negative errno.
 */
int dmp_fd(const struct dmp_pool *pool);

/**
 * dmp_pressure() - find how much memory others are waiting for
 * @pool: the pool
 *
 * Counts the requests with a deadline that this client's frees could help: those that wait for
 * the region, or at a limit that it shares. What pending frees will bring them is left out.
 * dmp_fd() reports POLLPRI while the result is not 0, which is the time to drop an idle model.
 * It does so even if this client has nothing left to free.
 *
 * Return: the bytes, or a negative errno.
 */
int64_t dmp_pressure(struct dmp_pool *pool);

/**
 * enum dmp_backing - where a region's memory comes from
 * @DMP_BACKING_SYSTEM: ordinary pages
 * @DMP_BACKING_CMA: one run from a CMA area
 * @DMP_BACKING_RESERVED: a range set aside at boot
 * @DMP_BACKING_DEVICE: addresses only, which the CPU cannot reach
 */
enum dmp_backing {
	DMP_BACKING_SYSTEM = 0,
	DMP_BACKING_CMA = 1,
	DMP_BACKING_RESERVED = 2,
	DMP_BACKING_DEVICE = 3,
};

/**
 * enum dmp_capability - what a region can do
 * @DMP_CAP_CPU: the CPU can reach it, so blocks have pointers and can be zeroed and exported
 * @DMP_CAP_COHERENT: a sync is only a memory barrier, unless the block is exported or imported
 * @DMP_CAP_PINNABLE: O_DIRECT, io_uring, RDMA and VFIO can pin its pages
 * @DMP_CAP_WRITE_COMBINED: mappings are write-combined, not cached
 * @DMP_CAP_BOUND: addresses are those of the bound device; otherwise they are physical
 * @DMP_CAP_IOMMU: the bound device's addresses go through an IOMMU
 * @DMP_CAP_GONE: the device has gone away, and new work gets ENODEV
 * @DMP_CAP_STITCH: the IOMMU can show the pieces of a block side by side. An expandable block
 *	with a max_extents of 1 keeps its device address
 * @DMP_CAP_GROWS: it takes memory from the host as needed, so its segments come and go
 * @DMP_CAP_MULTI_TENANT: it cannot be zeroed, and serves any uid or tenant all the same
 * @DMP_CAP_PAGED: idle pages move to where a block needs them, so the region does not fragment
 */
enum dmp_capability {
	DMP_CAP_CPU = 1 << 0,
	DMP_CAP_COHERENT = 1 << 1,
	DMP_CAP_PINNABLE = 1 << 2,
	DMP_CAP_WRITE_COMBINED = 1 << 3,
	DMP_CAP_BOUND = 1 << 4,
	DMP_CAP_IOMMU = 1 << 5,
	DMP_CAP_GONE = 1 << 6,
	DMP_CAP_STITCH = 1 << 7,
	DMP_CAP_GROWS = 1 << 8,
	DMP_CAP_MULTI_TENANT = 1 << 9,
	DMP_CAP_PAGED = 1 << 10,
};

/* In place of a device's longest job, where nobody has stated one. */
#define DMP_NO_GRACE	UINT32_MAX

/**
 * struct dmp_info - a region, and the module's limits
 * @size: bytes in the region; if it grows, the most that it can have
 * @largest_segment: the largest contiguous block that can ever be had
 * @capabilities: enum dmp_capability bits
 * @client: this client's id, as devmempoolctl shows it and dmp_release() takes it
 * @abi_version: the version of the module's interface
 * @backing: enum dmp_backing
 * @segments: how many contiguous segments the region has
 * @page_size: the region's unit
 * @min_unit: the least value of DMP_SETTING_UNIT
 * @dma_bits: every device address fits in this many bits
 * @numa_node: the node that the memory was asked from, or -1
 * @grace_ms: the device's longest job, as the administrator has stated it; or DMP_NO_GRACE
 * @max_clients: most clients of a region
 * @max_streams: most streams of a client
 * @max_blocks: most blocks of a client, pending frees included
 * @max_extents: most extents of a block, or backing blocks of an arena
 * @max_sessions: most sessions of a client
 * @max_batch: most blocks in dmp_alloc_batch()
 * @max_fences: most unsignalled fences of a stream
 * @max_uses: most other streams that use one block
 * @max_reserve: most bytes of CPU range of a client's expandable and scattered blocks together
 * @name: the region's name
 * @heap: its name under /dev/dma_heap, or empty
 * @device: the bound device as BUS/NAME, or empty
 * @least_size: the bytes that the region started with, and never gives back
 * @present_size: the bytes that it has now
 * @reserved: written as 0
 */
struct dmp_info {
	uint64_t size;
	uint64_t largest_segment;
	uint64_t capabilities;
	uint64_t client;
	uint32_t abi_version;
	uint32_t backing;
	uint32_t segments;
	uint32_t page_size;
	uint32_t min_unit;
	uint32_t dma_bits;
	int32_t numa_node;
	uint32_t grace_ms;
	uint32_t max_clients;
	uint32_t max_streams;
	uint32_t max_blocks;
	uint32_t max_extents;
	uint32_t max_sessions;
	uint32_t max_batch;
	uint32_t max_fences;
	uint32_t max_uses;
	uint64_t max_reserve;
	char name[32];
	char heap[32];
	char device[64];
	uint64_t least_size;
	uint64_t present_size;
	uint64_t reserved[17];
};

/**
 * dmp_get_info() - describe the region
 * @pool: the pool
 * @info: the result
 *
 * Return: 0, or a negative errno.
 */
int dmp_get_info(struct dmp_pool *pool, struct dmp_info *info);

/**
 * struct dmp_extent - a run of device addresses: part of a block, or a segment
 * @dev: the device address
 * @length: its bytes
 * @offset: the bytes before it, in its block or in the region
 * @reserved: written as 0
 */
struct dmp_extent {
	uint64_t dev;
	uint64_t length;
	uint64_t offset;
	uint64_t reserved;
};

/**
 * dmp_get_segments() - list the region's contiguous segments
 * @pool: the pool
 * @segments: the results; or NULL, only to count them
 * @capacity: room in @segments
 *
 * Return: how many there are, or a negative errno: -EMSGSIZE if there is too little room.
 */
int dmp_get_segments(struct dmp_pool *pool, struct dmp_extent *segments, size_t capacity);

/**
 * dmp_set_grace_ms() - state the longest job that this client gives its device
 * @pool: the pool
 * @grace_ms: 0 to 600000 milliseconds; or DMP_NO_GRACE, to leave it to the administrator again
 *
 * If the client ends with a point incomplete, its blocks are reused after this time instead of
 * being held. State none if the device is given buffers to fill whenever its data comes.
 *
 * Return: 0, or a negative errno: -EINVAL for any other time.
 */
int dmp_set_grace_ms(struct dmp_pool *pool, int64_t grace_ms);

/**
 * dmp_hold() - have the client's blocks wait for a reset, if it ends with work in flight
 * @pool: the pool
 * @hold: true to hold them until dmp_release(), or until the bound device has gone; false for
 *	fences, a stated longest job, VFIO's unpinning and the end of bus mastering to count too
 *
 * Return: 0, or a negative errno.
 */
int dmp_hold(struct dmp_pool *pool, bool hold);

/**
 * dmp_release() - say that the device has been reset, so that ended clients' memory may be reused
 * @pool: any pool of the region
 * @client: the id of a client of the caller's uid (for the administrator, of any), or 0 for all
 *
 * Return: the bytes given back, or a negative errno: -ENOENT or -EPERM.
 */
int64_t dmp_release(struct dmp_pool *pool, uint64_t client);

/* Streams */

/**
 * enum dmp_stream_flags - flags of dmp_stream_create_with()
 * @DMP_STREAM_UNORDERED: for a queue that completes its work in any order. dmp_complete(),
 *	dmp_wait(), dmp_watch(), dmp_attach_fence() and dmp_free_at() then each mean one point
 *	alone. dmp_free() still waits for all that has been submitted. Completing out of order
 *	takes a system call, and DMP_DEVICE_ONLY reuses no pending memory
 */
enum dmp_stream_flags {
	DMP_STREAM_UNORDERED = 1 << 0,
};

/**
 * dmp_stream_create_with() - make a stream, with flags
 * @pool: the pool
 * @flags: enum dmp_stream_flags
 *
 * Return: as dmp_stream_create().
 */
struct dmp_stream *dmp_stream_create_with(struct dmp_pool *pool, unsigned int flags);

/**
 * dmp_stream_destroy() - end a drained stream
 * @stream: the stream, or NULL
 *
 * Its live blocks are freed, whatever their references. To keep them, see dmp_stream_release()
 * and dmp_promote().
 *
 * Return: 0; -EBUSY while a point is incomplete or an allocation waits on it;
 * -EINVAL for dmp_client_stream().
 */
int dmp_stream_destroy(struct dmp_stream *stream);

/**
 * dmp_stream_release() - leave a stream to end with its last block
 * @stream: the stream, or NULL
 *
 * Its blocks stay live, and any thread may use and free them. It ends once none is left and
 * its last point is complete. After this call, pass it only to dmp_complete(), for points
 * that are not yet complete. Each free of one of its blocks is then a system call.
 *
 * Return: 0, or -EINVAL for dmp_client_stream().
 */
int dmp_stream_release(struct dmp_stream *stream);

/**
 * dmp_client_stream() - the client itself, as a stream
 * @pool: the pool
 *
 * Its settings are those of the client's L1, its figures cover every stream, and
 * its blocks come straight from L1. It has a timeline, but no shared page.
 *
 * Return: the stream, which lives as long as the pool; or NULL.
 */
struct dmp_stream *dmp_client_stream(struct dmp_pool *pool);

/**
 * dmp_stream_pool() - the pool that a stream belongs to
 * @stream: the stream
 *
 * Return: the pool; NULL if @stream is.
 */
struct dmp_pool *dmp_stream_pool(const struct dmp_stream *stream);

/**
 * dmp_stream_id() - a stream's id, as devmempoolctl shows it
 * @stream: the stream
 *
 * Return: the id; 0 for dmp_client_stream() or NULL.
 */
uint64_t dmp_stream_id(const struct dmp_stream *stream);

/**
 * enum dmp_setting - the settings of a stream's L2 or the client's L1
 * @DMP_SETTING_UNIT: later blocks are multiples of this power of two, and aligned to it. A new
 *	stream starts with its client's, which is 512 at first
 * @DMP_SETTING_LIMIT: the most bytes that it may hold. This and the rest start as DMP_NO_LIMIT
 * @DMP_SETTING_KEEP_IDLE: idle bytes beyond this go back to the parent
 * @DMP_SETTING_LAYER_SPANS: idle spans beyond this many in a layer go back to the parent
 * @DMP_SETTING_DIRECT_FROM: a freed block of this size or more goes straight to the parent
 */
enum dmp_setting {
	DMP_SETTING_UNIT = 0,
	DMP_SETTING_LIMIT = 1,
	DMP_SETTING_KEEP_IDLE = 2,
	DMP_SETTING_LAYER_SPANS = 3,
	DMP_SETTING_DIRECT_FROM = 4,
};

/**
 * dmp_set_setting() - change a setting
 * @stream: a stream, or dmp_client_stream()
 * @setting: enum dmp_setting
 * @value: its new value
 *
 * Return: 0, or a negative errno.
 */
int dmp_set_setting(struct dmp_stream *stream, unsigned int setting, uint64_t value);

/**
 * dmp_get_setting() - read a setting
 * @stream: a stream, or dmp_client_stream()
 * @setting: enum dmp_setting
 * @value: the result
 *
 * Return: 0, or a negative errno.
 */
int dmp_get_setting(struct dmp_stream *stream, unsigned int setting, uint64_t *value);

/**
 * dmp_set_label() - label a stream's blocks, old and new, that have no label of their own
 * @stream: a stream, or dmp_client_stream()
 * @label: the label, as in struct dmp_options; NULL for none
 *
 * Unlike a label for each block, this costs an allocation nothing.
 *
 * Return: 0, or a negative errno.
 */
int dmp_set_label(struct dmp_stream *stream, const char *label);

/**
 * dmp_fix() - take memory once, up front, and never grow, shrink or lose it
 * @stream: a stream, or dmp_client_stream() for the whole client
 * @size: the bytes to take, in one span; rounded up to pages
 * @deadline: wait until then for the memory; 0 not to wait
 *
 * The memory is zeroed and faulted in, so that no later allocation from it waits on
 * another client, zeroes or faults. That needs the region to be mapped whole.
 *
 * Return: 0; -EBUSY if it has blocks or is fixed already; or as dmp_alloc().
 */
int dmp_fix(struct dmp_stream *stream, uint64_t size, uint64_t deadline);

struct dmp_view;

/**
 * dmp_get_fixed() - find the one range that a fixed pool has, as to map it for VFIO
 * @stream: a stream, or dmp_client_stream(), that has been given to dmp_fix()
 * @range: the result. Its handle is 0, its offset is that in the region, and its CPU pointer is
 *	NULL unless the region is mapped whole
 *
 * Return: 0, or a negative errno: -EINVAL if the pool is not fixed.
 */
int dmp_get_fixed(struct dmp_stream *stream, struct dmp_view *range);

/**
 * dmp_set_address() - name the device address of a fixed pool, as mapped in the caller's own IOMMU
 * @stream: as for dmp_get_fixed()
 * @dev: the address of its first byte: a multiple of the page size and of the unit, or 0 for the
 *	region's own address again
 *
 * Its blocks then have their device addresses from there, and devmempoolctl whois
 * knows them. An alignment or a boundary must divide the distance between @dev and
 * the region's own address.
 *
 * Return: 0; -EINVAL if it is not fixed or @dev is not aligned; -EBUSY if it has live
 * blocks, or is a stream of a fixed client.
 */
int dmp_set_address(struct dmp_stream *stream, uint64_t dev);

/**
 * dmp_recycle() - give idle memory back
 * @stream: a stream, which gives to its client; or dmp_client_stream(), for the client and all
 *	its streams, which give to the region
 * @keep: idle bytes that may stay
 *
 * Return: the bytes given back, or a negative errno.
 */
int64_t dmp_recycle(struct dmp_stream *stream, uint64_t keep);

/* Timelines */

/**
 * dmp_deadline() - turn a timeout into a deadline
 * @timeout_ns: nanoseconds from now
 *
 * A deadline is an absolute CLOCK_MONOTONIC time in nanoseconds. Any past time,
 * such as 0, means "do not wait", and DMP_FOREVER means "for ever".
 *
 * Return: the deadline; DMP_FOREVER if it would overflow.
 */
uint64_t dmp_deadline(uint64_t timeout_ns);

/**
 * dmp_wait() - sleep until a point is complete
 * @stream: the stream
 * @point: the point
 * @deadline: when to give up; 0 only asks. See dmp_deadline()
 *
 * Return: 0, or a negative errno: -ETIMEDOUT, -EINTR, or -ERANGE if @point has not been submitted.
 */
int dmp_wait(struct dmp_stream *stream, uint64_t point, uint64_t deadline);

/**
 * dmp_watch() - have poll report a point
 * @stream: the stream
 * @point: the point, or 0 to stop watching
 *
 * dmp_fd() is readable from when @point is complete until the stream is given
 * another point to watch. Each stream watches one point.
 *
 * Return: 0, or a negative errno: -ERANGE if @point has not been submitted.
 */
int dmp_watch(struct dmp_stream *stream, uint64_t point);

/**
 * dmp_attach_fence() - let a sync_file complete a point
 * @stream: the stream
 * @point: a submitted point, above those of the stream's earlier fences; on an unordered stream,
 *	any that has no fence
 * @sync_file: the descriptor, which may be closed afterwards
 *
 * Return: 0, or a negative errno: -EBADF if it is no sync_file, -ERANGE for a wrong point.
 */
int dmp_attach_fence(struct dmp_stream *stream, uint64_t point, int sync_file);

/**
 * dmp_get_timeline() - read a stream's two counters
 * @stream: the stream
 * @submitted: the last point submitted; may be NULL
 * @completed: the last point before the first that is incomplete; may be NULL
 *
 * Return: 0, or a negative errno.
 */
int dmp_get_timeline(struct dmp_stream *stream, uint64_t *submitted, uint64_t *completed);

/* Blocks */

/**
 * enum dmp_kind - what a block is
 * @DMP_KIND_PLAIN: contiguous for the CPU and the device
 * @DMP_KIND_WINDOWED: equal slots; see dmp_alloc_windowed()
 * @DMP_KIND_ARENA: a source of small items; see dmp_alloc_arena()
 * @DMP_KIND_EXPANDABLE: extents behind one pointer; see dmp_alloc_expandable()
 * @DMP_KIND_SCATTERED: extents behind one pointer; see DMP_SCATTER
 * @DMP_KIND_IMPORTED: a dma-buf; see dmp_import()
 */
enum dmp_kind {
	DMP_KIND_PLAIN = 0,
	DMP_KIND_WINDOWED = 1,
	DMP_KIND_ARENA = 2,
	DMP_KIND_EXPANDABLE = 3,
	DMP_KIND_SCATTERED = 4,
	DMP_KIND_IMPORTED = 5,
};

/**
 * struct dmp_view - part of a block: a slot, or an arena's item
 * @cpu: its first byte for the CPU, or NULL where nothing is mapped
 * @pool: its pool
 * @handle: its block
 * @offset: the bytes before it in the block
 * @dev: its first byte for the device
 * @size: its bytes
 * @reserved: written as 0
 */
struct dmp_view {
	void *cpu;
	struct dmp_pool *pool;
	uint64_t handle;
	uint64_t offset;
	uint64_t dev;
	uint64_t size;
	uint64_t reserved[2];
};

/**
 * enum dmp_alloc_flags - flags of an allocation
 * @DMP_ZERO: zero it. Otherwise it holds zeroes or this client's own earlier data
 * @DMP_DEVICE_ONLY: the CPU will not touch it before the stream's submitted work is complete, so
 *	it may reuse the stream's pending memory at once
 * @DMP_SCATTER: accept extents if no contiguous span can be had. With a max_extents of 1 and
 *	DMP_CAP_STITCH, the IOMMU shows the device the pieces as one extent
 * @DMP_EXPORTABLE: own whole pages, as dmp_export() needs
 * @DMP_PREFAULT: fault its pages in now, as by dmp_prefault()
 */
enum dmp_alloc_flags {
	DMP_ZERO = 1 << 0,
	DMP_DEVICE_ONLY = 1 << 1,
	DMP_SCATTER = 1 << 2,
	DMP_EXPORTABLE = 1 << 3,
	DMP_PREFAULT = 1 << 16,
};

/**
 * struct dmp_options - the rarer choices of an allocation; all zero is the default
 * @alignment: of the device address (of each slot, of each extent): a power of two
 * @deadline: wait until then for pending frees; see dmp_deadline()
 * @session: an id for dmp_session_free(), other than 0
 * @granule: an expandable block is backed in multiples of this multiple of the page size
 * @label: shown in reports, and the name of its dma-bufs. One that does not fit in DMP_LABEL_SIZE
 *	loses its start, to a "~"
 * @max_extents: the most extents of an expandable or scattered block, or backing blocks of an arena
 * @reserved: must be 0
 * @boundary: no extent of a plain, scattered or windowed block crosses a multiple of this power
 *	of two, which is no smaller than the block
 * @highest: no byte of the block has a device address above this
 * @reserved2: must be 0
 */
struct dmp_options {
	uint64_t alignment;
	uint64_t deadline;
	uint64_t session;
	uint64_t granule;
	const char *label;
	uint32_t max_extents;
	uint32_t reserved[7];
	uint64_t boundary;
	uint64_t highest;
	uint32_t reserved2[2];
};

/**
 * dmp_alloc_with() - allocate a block, with an alignment, label, session or deadline
 * @stream: the stream that will use it
 * @size: its bytes, at least 1
 * @flags: enum dmp_alloc_flags
 * @options: the options, or NULL
 * @block: the result
 *
 * Return: as dmp_alloc(); or -EINTR while waiting.
 */
int dmp_alloc_with(struct dmp_stream *stream, uint64_t size, unsigned int flags,
		   const struct dmp_options *options, struct dmp_block *block);

/**
 * dmp_alloc_batch() - allocate many blocks at once, all of them or none
 * @stream: the stream that will use them
 * @sizes: the bytes of each
 * @count: how many, from 1 to the max_batch of struct dmp_info
 * @flags: enum dmp_alloc_flags
 * @options: the options of every block, or NULL
 * @blocks: the results; undefined after a failure
 *
 * Return: as dmp_alloc_with().
 */
int dmp_alloc_batch(struct dmp_stream *stream, const uint64_t *sizes, size_t count,
		    unsigned int flags, const struct dmp_options *options,
		    struct dmp_block *blocks);

/**
 * dmp_free_at() - drop a reference to a block whose last use was at a known point
 * @stream: the block's own stream, or NULL for that
 * @block: the block
 * @point: the last point of that stream to use it; 0 if none did. On an unordered stream it waits
 *	for that point alone; but for all up to the last, if references go at several incomplete ones
 *
 * Return: as dmp_free(); -ERANGE if @point has not been submitted; -EINVAL for another stream.
 */
int dmp_free_at(struct dmp_stream *stream, const struct dmp_block *block, uint64_t point);

/**
 * dmp_free_batch() - free many blocks, in order, until one fails
 * @stream: as for dmp_free()
 * @blocks: the blocks
 * @count: how many
 * @freed: how many were freed, after a failure too; may be NULL
 *
 * Return: as dmp_free().
 */
int dmp_free_batch(struct dmp_stream *stream, const struct dmp_block *blocks, size_t count,
		   size_t *freed);

/**
 * dmp_ref() - add a reference to a block, which dmp_free() drops
 * @block: the block
 *
 * Return: 0, or a negative errno.
 */
int dmp_ref(const struct dmp_block *block);

/**
 * dmp_use() - say that another stream uses a block, so that its free waits for that stream too
 * @stream: the other stream
 * @block: the block
 *
 * Return: 0, or a negative errno: -EMFILE past the max_uses of struct dmp_info.
 */
int dmp_use(struct dmp_stream *stream, const struct dmp_block *block);

/**
 * dmp_promote() - move a block to dmp_client_stream(), so that it outlives its stream
 * @block: the block, which keeps its addresses and is not copied
 *
 * Return: 0, or a negative errno: -EBUSY if its stream is fixed.
 */
int dmp_promote(const struct dmp_block *block);

/**
 * dmp_resize() - grow or shrink a plain or expandable block in place
 * @block: the block, which is brought up to date
 * @size: its new size
 * @flags: DMP_ZERO, DMP_DEVICE_ONLY and DMP_PREFAULT, for the memory that is added
 * @deadline: an expandable block waits until then for memory; 0 not to wait
 *
 * An expandable block takes any size up to its reservation. A plain block grows
 * only into idle memory that follows it. What is given up is ordered like a free.
 *
 * Return: 0; -ERANGE past the reservation; -ENOBUFS if a plain block has no room;
 * -EBUSY if it is exported, or other threads keep resizing it; -EINVAL for other
 * kinds; or as dmp_alloc_with().
 */
int dmp_resize(struct dmp_block *block, uint64_t size, unsigned int flags, uint64_t deadline);

/**
 * dmp_prefault() - fault in pages of a block, so that the first touch does not
 * @block: a block with a CPU pointer
 * @offset: the first byte
 * @length: how many
 *
 * Return: 0, or a negative errno: -ERANGE past the block's length.
 */
int dmp_prefault(const struct dmp_block *block, uint64_t offset, uint64_t length);

/**
 * dmp_get_extents() - list a block's runs of device addresses, in order
 * @block: the block, of any kind
 * @extents: the results; or NULL, only to count them
 * @capacity: room in @extents
 *
 * Return: how many there are, or a negative errno: -EMSGSIZE if there is too little room.
 */
int dmp_get_extents(const struct dmp_block *block, struct dmp_extent *extents, size_t capacity);

/**
 * struct dmp_details - what the module knows of a block
 * @stream: the id of its stream
 * @session: its session, or 0
 * @length: the bytes that back it now
 * @reserve: the bytes of CPU range that an expandable or scattered block has; else 0
 * @references: its reference count
 * @extents: how many extents it has now
 * @label: its label
 * @reserved: written as 0
 */
struct dmp_details {
	uint64_t stream;
	uint64_t session;
	uint64_t length;
	uint64_t reserve;
	uint32_t references;
	uint32_t extents;
	char label[DMP_LABEL_SIZE];
	uint64_t reserved[7];
};

/**
 * dmp_get_details() - ask the module about a block
 * @block: the block
 * @details: the result
 *
 * Return: 0, or a negative errno.
 */
int dmp_get_details(const struct dmp_block *block, struct dmp_details *details);

/* Kinds of block */

/**
 * dmp_alloc_windowed() - allocate equal slots in one block, for double or N-fold buffering
 * @stream: the stream that will use it
 * @slot_size: the bytes of each slot
 * @slots: how many, at least 1
 * @flags: enum dmp_alloc_flags
 * @options: the options, or NULL. The alignment is that of every slot
 * @block: the result
 *
 * Return: as dmp_alloc_with(); -EOVERFLOW if the slots together are too large.
 */
int dmp_alloc_windowed(struct dmp_stream *stream, uint64_t slot_size, uint32_t slots,
		       unsigned int flags, const struct dmp_options *options,
		       struct dmp_block *block);

/**
 * dmp_slot() - find a slot of a windowed block
 * @block: the block
 * @index: any number, such as a frame's; it is taken modulo the number of slots
 * @slot: the result
 *
 * Return: 0, or a negative errno: -EINVAL for another kind of block.
 */
int dmp_slot(const struct dmp_block *block, uint64_t index, struct dmp_view *slot);

/**
 * dmp_alloc_expandable() - allocate a block that dmp_resize() can grow without moving it
 * @stream: the stream that will use it
 * @size: the bytes to back now; may be 0. Touching what is not backed gives SIGBUS
 * @reserve: the most that it may grow to; costs only address space, up to the client's max_reserve
 * @flags: enum dmp_alloc_flags
 * @options: the options, or NULL
 * @block: the result
 *
 * Return: as dmp_alloc_with().
 */
int dmp_alloc_expandable(struct dmp_stream *stream, uint64_t size, uint64_t reserve,
			 unsigned int flags, const struct dmp_options *options,
			 struct dmp_block *block);

/**
 * dmp_alloc_arena() - make an empty arena, for small items that are released together
 * @stream: the stream that will use its items
 * @backing_size: the bytes that it takes at a time. A larger item gets a multiple of this
 * @flags: 0, or DMP_PREFAULT for each backing block
 * @options: the options, or NULL
 * @arena: the result: a block, which dmp_free() ends with all its items
 *
 * Return: 0, or a negative errno.
 */
int dmp_alloc_arena(struct dmp_stream *stream, uint64_t backing_size, unsigned int flags,
		    const struct dmp_options *options, struct dmp_block *arena);

/**
 * dmp_arena_take() - take an item from the first backing block that has room
 * @arena: the arena
 * @size: the item's bytes, at least 1
 * @deadline: wait until then if a new backing block is needed; 0 not to wait
 * @item: the result: aligned to DMP_ITEM_ALIGNMENT, and zeroed if the CPU can reach the region
 *
 * Makes a system call only for a new backing block. One thread gets that at a
 * time. If its deadline is not 0, another that needs room waits for it only until
 * its own deadline, and then gets -EAGAIN.
 *
 * Return: as dmp_alloc_with().
 */
int dmp_arena_take(const struct dmp_block *arena, uint64_t size, uint64_t deadline,
		   struct dmp_view *item);

/**
 * dmp_arena_release() - free every item, in stream order, and keep the arena for new ones
 * @arena: the arena
 *
 * Return: 0, or a negative errno: -EBUSY while a dmp_arena_take() with a deadline gets memory.
 */
int dmp_arena_release(const struct dmp_block *arena);

/**
 * struct dmp_arena_figures - the figures of an arena
 * @items: items taken since it was last released
 * @requested: the bytes asked for by those
 * @occupied: the bytes that they take up
 * @held: the bytes of its backing blocks
 * @backing_blocks: how many of those it has
 * @peak_held: the most that @held has been
 * @releases: how often it has been released
 * @reserved: written as 0
 */
struct dmp_arena_figures {
	uint64_t items;
	uint64_t requested;
	uint64_t occupied;
	uint64_t held;
	uint64_t backing_blocks;
	uint64_t peak_held;
	uint64_t releases;
	uint64_t reserved[9];
};

/**
 * dmp_get_arena_figures() - read an arena's figures
 * @arena: the arena
 * @figures: the result
 *
 * Return: 0, or a negative errno.
 */
int dmp_get_arena_figures(const struct dmp_block *arena, struct dmp_arena_figures *figures);

/* Sessions */

/**
 * dmp_session_free() - free every block and arena that carries a session's id
 * @pool: the pool
 * @session: the id, as given in struct dmp_options
 *
 * Each leaves the session and loses one reference, as by dmp_free().
 *
 * Return: how many there were, or a negative errno: -ENOENT if there were none.
 */
int64_t dmp_session_free(struct dmp_pool *pool, uint64_t session);

/**
 * dmp_session_free_all() - free every session
 * @pool: the pool
 *
 * Return: how many blocks and arenas they had, or a negative errno.
 */
int64_t dmp_session_free_all(struct dmp_pool *pool);

/**
 * struct dmp_session_figures - the figures of a session
 * @blocks: its live blocks and arenas
 * @bytes: the bytes that back them
 * @reserved: written as 0
 */
struct dmp_session_figures {
	uint64_t blocks;
	uint64_t bytes;
	uint64_t reserved[6];
};

/**
 * dmp_get_session_figures() - read a session's figures
 * @pool: the pool
 * @session: the id
 * @figures: the result
 *
 * Return: 0, or a negative errno: -ENOENT if no live block carries the id.
 */
int dmp_get_session_figures(struct dmp_pool *pool, uint64_t session,
			    struct dmp_session_figures *figures);

/* Cache sync */

/**
 * enum dmp_direction - which way bytes change hands
 * @DMP_TO_DEVICE: the CPU is done with them; the device will read or write them
 * @DMP_FROM_DEVICE: the device has written them; the CPU will read them
 */
enum dmp_direction {
	DMP_TO_DEVICE = 1,
	DMP_FROM_DEVICE = 2,
};

/**
 * dmp_sync() - hand bytes of a block to the device, or take them back
 * @block: the block. An import takes a system call, and that of another driver's dma-buf is
 *	synced whole
 * @offset: the first byte
 * @length: how many
 * @direction: enum dmp_direction
 *
 * An exported block is synced for every device that has mapped one of its dma-bufs.
 * For any other in a coherent region, this is a memory barrier and no system call.
 *
 * Return: 0, or a negative errno: -ERANGE past the block's length.
 */
int dmp_sync(const struct dmp_block *block, uint64_t offset, uint64_t length,
	     unsigned int direction);

/**
 * dmp_sync_view() - sync a slot or an arena's item
 * @view: the slot or item
 * @direction: enum dmp_direction
 *
 * Return: as dmp_sync().
 */
int dmp_sync_view(const struct dmp_view *view, unsigned int direction);

/**
 * struct dmp_range - bytes to sync
 * @handle: of a struct dmp_block or struct dmp_view
 * @offset: the first byte, counted from the start of the block
 * @length: how many
 * @direction: enum dmp_direction
 * @reserved: must be 0
 */
struct dmp_range {
	uint64_t handle;
	uint64_t offset;
	uint64_t length;
	uint32_t direction;
	uint32_t reserved;
};

/**
 * dmp_sync_ranges() - sync several ranges, with one system call for up to max_batch of them
 * @pool: the pool of their blocks
 * @ranges: the ranges
 * @count: how many
 *
 * Return: as dmp_sync().
 */
int dmp_sync_ranges(struct dmp_pool *pool, const struct dmp_range *ranges, size_t count);

/* dma-bufs */

/**
 * enum dmp_dmabuf_flags - flags of dmp_export() and dmp_import()
 * @DMP_READ_ONLY: on export, importers may only read. On import, the device will only read; a
 *	read-only dma-buf needs this
 * @DMP_MAP: on import, give the block a CPU pointer; with DMP_READ_ONLY, one for reading
 */
enum dmp_dmabuf_flags {
	DMP_READ_ONLY = 1 << 0,
	DMP_MAP = 1 << 16,
};

/**
 * dmp_export() - make a dma-buf of a block
 * @block: a block of whole pages (see DMP_EXPORTABLE), neither an arena nor imported
 * @flags: enum dmp_dmabuf_flags
 *
 * The block may be freed, and the pool closed: nobody gets the memory again
 * until the last importer lets go. The bytes beyond its size are zeroed for the
 * importers: with DMP_EXPORTABLE at its allocation, and otherwise, or after a resize, now.
 *
 * Return: a close-on-exec descriptor for the caller to close, or a negative errno: -EMFILE if
 * the process has none left; -EBUSY if earlier work may still use the bytes to be zeroed.
 */
int dmp_export(const struct dmp_block *block, unsigned int flags);

/**
 * dmp_export_fixed() - make one dma-buf of all of a fixed pool
 * @stream: a stream, or dmp_client_stream(), that has been given to dmp_fix()
 * @flags: 0 or DMP_READ_ONLY
 *
 * A block's offset in the dma-buf is its device address less that from dmp_get_fixed(). Blocks
 * are allocated and freed as before, and an importer can reach all of them. The dma-buf keeps
 * the pool's memory after dmp_close(), and makes dmp_stream_destroy() fail with -EBUSY. From
 * now on each dmp_sync() of this client is a system call, and serves the importers' devices too.
 * If one of those is not coherent, sync each new block to the device, even one that it only
 * writes. A device that would need bounce buffers cannot map the pool for writing.
 *
 * Return: as dmp_export(); -EINVAL if the pool is not fixed.
 */
int dmp_export_fixed(struct dmp_stream *stream, unsigned int flags);

/**
 * dmp_import() - map any dma-buf for the region's device
 * @stream: the stream that will use it
 * @dmabuf: its descriptor, which may be closed afterwards
 * @flags: enum dmp_dmabuf_flags
 * @options: a label and a session; or NULL
 * @block: the result, with extents, for dmp_free()
 *
 * The call that frees the block, or that completes the last point that it waits
 * for, has let go of the dma-buf by the time it returns. A dma-buf of this same
 * region needs no new mapping, and has the device addresses that its owner has.
 *
 * Return: 0, or a negative errno: -EBADF if it is no dma-buf; -EADDRNOTAVAIL if the IOMMU has no
 * room for it; -EOPNOTSUPP if it cannot be mapped.
 */
int dmp_import(struct dmp_stream *stream, int dmabuf, unsigned int flags,
	       const struct dmp_options *options, struct dmp_block *block);

/**
 * dmp_grant() - keep a block of an exported pool for one of the pool's importers
 * @block: a plain or windowed block, on which the caller's own work is complete
 * @attachment: the handle of the block that the importer got from dmp_import() of the pool
 *
 * The block may be freed at once. Its memory is reused when each of its grants has ended: the
 * importer has accepted and freed it, and its work is complete; or the importer has gone. To wait
 * for that, allocate with a deadline; or after a refusal, poll dmp_fd() for POLLOUT.
 *
 * Return: a number to send to the importer, or a negative errno: -ENOENT if the importer has gone;
 * -EINVAL if the block is not in that pool.
 */
int64_t dmp_grant(const struct dmp_block *block, uint64_t attachment);

/**
 * dmp_accept() - make a block of a grant
 * @stream: the stream that will use it
 * @attachment: the caller's import of the pool
 * @grant: the number from dmp_grant()
 * @block: the result, for dmp_free(): an import whose offset is that in the pool's dma-buf. If
 *	@attachment has a CPU pointer it has one too, which lasts until @attachment is freed
 *
 * From then on dmp_lookup() of such a pointer gives @attachment, and the calls that sync or free
 * by pointer refuse it.
 *
 * Return: 0, or a negative errno: -ENOENT if the grant has been accepted or taken back, or is
 * not for this attachment.
 */
int dmp_accept(struct dmp_stream *stream, const struct dmp_block *attachment, uint64_t grant,
	       struct dmp_block *block);

/**
 * dmp_revoke() - take back all the grants of an importer that only reads
 * @pool: the owner's pool
 * @attachment: as for dmp_grant()
 *
 * The importer may go on reading the memory as it is reused. Its dmp_sync() of such a block fails
 * with -ESTALE, so one that succeeds after a read shows that the read was good.
 *
 * Return: 0, or a negative errno: -EBUSY if the importer may write; -ENOENT if it has gone.
 */
int dmp_revoke(struct dmp_pool *pool, uint64_t attachment);

/**
 * dmp_load() - get a read-only block with bytes of a file, shared by all who load them
 * @stream: the stream that will use it
 * @file: a regular file that is open for reading, which may be closed afterwards. With O_DIRECT,
 *	the page cache gets no second copy
 * @offset: the first byte in the file
 * @size: how many, or 0 for all that follow
 * @options: a deadline, a label and a session; or NULL
 * @block: the result, for dmp_free(): an import that is contiguous, and ready for the device
 *
 * The region has one copy, at one device address. It has the bytes that the file had during this
 * call, and is charged to the uid and cgroups of one of its users. After its last free it is idle,
 * and the next load reads nothing unless that memory has been needed meanwhile. But if the file's
 * change time could hide a change, as on tmpfs, FAT or squashfs, the copy is compared with it.
 * Users under different guarantees get a copy each.
 *
 * Return: 0, or a negative errno: -EBADF if @file is no such file; -ERANGE if it is too short;
 * -EIO or -EPERM if it cannot be read; -ESTALE if it keeps changing; or as dmp_alloc().
 */
int dmp_load(struct dmp_stream *stream, int file, uint64_t offset, uint64_t size,
	     const struct dmp_options *options, struct dmp_block *block);

/**
 * dmp_export_file() - get the same copy as a read-only dma-buf, for a driver that takes those
 * @pool: the pool
 * @file: as for dmp_load()
 * @offset: likewise
 * @size: likewise
 * @deadline: wait until then for memory; 0 not to wait
 *
 * Return: a close-on-exec descriptor for the caller to close, or a negative errno as dmp_load().
 */
int dmp_export_file(struct dmp_pool *pool, int file, uint64_t offset, uint64_t size,
		    uint64_t deadline);

/* Pointers */

/**
 * dmp_lookup() - find the block and the device address of a pointer
 * @pool: the pool
 * @pointer: any byte of a live block, or of an arena's item
 * @block: its block or arena; may be NULL
 * @dev: the device address of that very byte; may be NULL
 *
 * A pointer that dmp_malloc() or its like returned is found with no lock. The
 * first call of a pool to take any other pointer builds an index. From then on a
 * lookup takes logarithmic time, and for most plain blocks no lock. One of a pointer
 * into the region that lies in no live block looks at every block.
 *
 * Return: 0, or a negative errno: -ENOENT for a pointer from elsewhere.
 */
int dmp_lookup(struct dmp_pool *pool, const void *pointer, struct dmp_block *block, uint64_t *dev);

/**
 * dmp_sync_pointer() - sync bytes by their pointer
 * @pool: the pool
 * @pointer: the first byte, as for dmp_lookup()
 * @length: how many
 * @direction: enum dmp_direction
 *
 * Return: as dmp_sync() and dmp_lookup().
 */
int dmp_sync_pointer(struct dmp_pool *pool, const void *pointer, size_t length,
		     unsigned int direction);

/**
 * dmp_malloc() - allocate a plain block, and return only its pointer
 * @stream: the stream that will use it
 * @size: its bytes; 0 gives the smallest block
 *
 * Return: the pointer; or NULL, as for dmp_alloc(), or with EOPNOTSUPP where nothing is mapped.
 */
void *dmp_malloc(struct dmp_stream *stream, size_t size);

/**
 * dmp_malloc_with() - allocate a block with flags or options, and return only its pointer
 * @stream: the stream that will use it
 * @size: its bytes; 0 gives the smallest block
 * @flags: enum dmp_alloc_flags
 * @options: a label, a deadline and so on; or NULL
 *
 * Return: as dmp_malloc(), and as dmp_alloc_with().
 */
void *dmp_malloc_with(struct dmp_stream *stream, size_t size, unsigned int flags,
		      const struct dmp_options *options);

/**
 * dmp_calloc() - allocate a zeroed array, and return only its pointer
 * @stream: the stream that will use it
 * @count: how many elements
 * @size: the bytes of each
 *
 * Return: as dmp_malloc(); EOVERFLOW if the product overflows.
 */
void *dmp_calloc(struct dmp_stream *stream, size_t count, size_t size);

/**
 * dmp_aligned_alloc() - allocate an aligned block, and return only its pointer
 * @stream: the stream that will use it
 * @alignment: a power of two: of the device address and, up to the page size, of the pointer
 * @size: its bytes; 0 gives the smallest block
 *
 * Return: as dmp_malloc().
 */
void *dmp_aligned_alloc(struct dmp_stream *stream, size_t alignment, size_t size);

/**
 * dmp_realloc() - change the size of a block, in place if there is room
 * @stream: the stream that will use it
 * @pointer: the first byte of a plain, scattered or expandable block; or NULL, as dmp_malloc()
 * @size: its new size; 0 gives the smallest block
 *
 * Otherwise the CPU copies it to a new plain block, with the same label and
 * session and the default alignment, and the old one is freed in stream order.
 * So the device must have finished writing it, and the copy needs a sync.
 * The copy belongs to @stream; a block that is resized in place stays on its own.
 *
 * Return: the pointer; or NULL, as for dmp_malloc() and dmp_free_pointer(), with the block intact.
 */
void *dmp_realloc(struct dmp_stream *stream, void *pointer, size_t size);

/**
 * dmp_free_pointer() - free a block by its pointer
 * @stream: any stream of its pool; as for dmp_free(), but not NULL
 * @pointer: the block's first byte, or NULL to do nothing
 *
 * Return: 0; -ENOENT for a pointer from elsewhere; -EINVAL for one inside a block or an arena.
 */
int dmp_free_pointer(struct dmp_stream *stream, void *pointer);

/* Figures */

/**
 * enum dmp_state - what a byte of the region is doing; each is in exactly one state
 * @DMP_STATE_IDLE: in the region's pool, zeroed, for anyone
 * @DMP_STATE_LIVE: in a live block
 * @DMP_STATE_PENDING: freed, with a stamp that is not complete
 * @DMP_STATE_EXPORTED: freed, but still in a dma-buf, or in use by a kernel driver
 * @DMP_STATE_CACHED: idle in a client or a stream
 * @DMP_STATE_FIXED: idle in a fixed pool
 * @DMP_STATE_SCRUBBING: revoked, and about to be zeroed
 * @DMP_STATE_PINNED: revoked, but pinned
 * @DMP_STATE_ASIDE: of an ended client, until its fences signal or a stated time passes
 * @DMP_STATE_HELD: of an ended client, until dmp_release() or until its device stops
 * @DMP_STATE_ABSENT: the host has it; the region can grow by this much
 */
enum dmp_state {
	DMP_STATE_IDLE = 0,
	DMP_STATE_LIVE = 1,
	DMP_STATE_PENDING = 2,
	DMP_STATE_EXPORTED = 3,
	DMP_STATE_CACHED = 4,
	DMP_STATE_FIXED = 5,
	DMP_STATE_SCRUBBING = 6,
	DMP_STATE_PINNED = 7,
	DMP_STATE_ASIDE = 8,
	DMP_STATE_HELD = 9,
	DMP_STATE_ABSENT = 10,
};

/**
 * struct dmp_figures - the figures of a stream, a client with its streams, or the region
 * @bytes: bytes by enum dmp_state; they add up to @held (the region: to its size)
 * @unit: the pool's unit
 * @held: bytes got from the parent and not given back (the region: bytes that clients hold)
 * @requested: bytes asked for by live blocks
 * @blocks: live blocks
 * @idle_spans: idle spans
 * @idle_bytes: their bytes
 * @occupied_spans: spans in blocks, live or not yet reusable
 * @occupied_bytes: their bytes
 * @largest_idle: the largest idle span of any one pool; for the region, the largest run of
 *	whole pages that could be had, whoever has them cached
 * @allocations: blocks allocated, ever
 * @frees: blocks freed, ever
 * @recycles: spans given back to the parent (the region: spans that came back)
 * @failures: allocations that the module refused
 * @peak_requested: the most that @requested has been; sampled, where it covers several streams
 * @peak_occupied: likewise for @occupied_bytes
 * @peak_held: the most that @held has been. Efficiency is @peak_requested over this
 * @l2_misses: allocations that the stream's own cache could not serve
 * @faults: page faults served (not for a stream)
 * @zeroed: bytes zeroed on their way back to the region (not for a stream)
 * @leaked: blocks still live when their client ended (not for a stream)
 * @reserved: written as 0
 */
struct dmp_figures {
	uint64_t bytes[16];
	uint64_t unit;
	uint64_t held;
	uint64_t requested;
	uint64_t blocks;
	uint64_t idle_spans;
	uint64_t idle_bytes;
	uint64_t occupied_spans;
	uint64_t occupied_bytes;
	uint64_t largest_idle;
	uint64_t allocations;
	uint64_t frees;
	uint64_t recycles;
	uint64_t failures;
	uint64_t peak_requested;
	uint64_t peak_occupied;
	uint64_t peak_held;
	uint64_t l2_misses;
	uint64_t faults;
	uint64_t zeroed;
	uint64_t leaked;
	uint64_t reserved[28];
};

/**
 * dmp_get_figures() - read the figures of a stream or the client
 * @stream: a stream, or dmp_client_stream() for the client with all its streams
 * @figures: the result
 *
 * Return: 0, or a negative errno.
 */
int dmp_get_figures(struct dmp_stream *stream, struct dmp_figures *figures);

/**
 * dmp_reset_peaks() - start the peaks again from the figures as they are now
 * @stream: a stream, or dmp_client_stream() for the client and all its streams
 *
 * The region's peaks stay, and so do the client's if only one stream is named.
 *
 * Return: 0, or a negative errno.
 */
int dmp_reset_peaks(struct dmp_stream *stream);

/**
 * dmp_get_region_figures() - read the figures of the whole region
 * @pool: any pool of the region
 * @figures: the result
 *
 * Return: 0, or a negative errno.
 */
int dmp_get_region_figures(struct dmp_pool *pool, struct dmp_figures *figures);

#ifdef __cplusplus
}
#endif

#endif /* DEVMEMPOOL_H */
