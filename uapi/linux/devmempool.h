/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
#ifndef _UAPI_LINUX_DEVMEMPOOL_H
#define _UAPI_LINUX_DEVMEMPOOL_H

#include <linux/ioctl.h>
#include <linux/types.h>

/**
 * DOC: General rules
 *
 * A region's node opened for reading and writing is a client. Opened read-only
 * it is an observer, which owns no memory and may use only INFO, STATS, LIST,
 * RECORD, LIMIT, GRACE, RELEASE and RECLAIM. Opening it write-only is EINVAL.
 *
 * Every argument starts with its own size in bytes. The module reads an earlier
 * release's shorter struct as if it ended in zeroes (any shorter is EINVAL),
 * and accepts a longer one, up to a page, whose unknown tail is zero. Reserved
 * fields and unknown flags must be zero. Fields named out_* are written by the
 * module and ignored on entry. Arrays of structs come with the size of one
 * entry, and follow the same rules. The layout is the same for 32-bit and
 * 64-bit callers. Sizes and offsets are in bytes. A later release may report
 * values and flags that the enums here do not name.
 *
 * A deadline is an absolute CLOCK_MONOTONIC time in nanoseconds: 0 or any past
 * time means "do not wait", DEVMEMPOOL_NO_LIMIT means "for ever". An
 * allocation that does not wait never sleeps on one that does, but may be
 * refused memory that a waiter is about to get.
 *
 * Each errno has one meaning, and a call that fails changes nothing:
 *
 * - EAGAIN: not now; frees that are pending would be enough
 * - ENOBUFS: fragmented; there are enough bytes, but no span
 * - EDQUOT: over the limit of a stream, a client, a uid or a cgroup
 * - ENOSPC: full; or what is idle is guaranteed to others; or the host has no more to grow by
 * - ENOMEM: the kernel has no memory for metadata, or for a new region
 * - EMFILE: a limit on the number of objects, or on the entries of a batch, has been reached;
 *   from EXPORT or LOAD, the process has no descriptor left; ENFILE, the system has none
 * - EINVAL: a field has a value that is never right here
 * - EOVERFLOW: a size overflows when rounded or multiplied
 * - ERANGE: a point or byte range lies outside its timeline, block, reservation or file
 * - ENOENT: no such handle, stream, session, attachment, grant, client, region or device
 * - EEXIST: the name or address range belongs to another region
 * - EALREADY: that point of an unordered stream is complete already
 * - EADDRNOTAVAIL: the IOMMU has no addresses left for an import, or for the pieces of a block
 * - EUSERS: from open(), the region cannot be zeroed, and has served another uid or tenant
 * - EBUSY: the object is in a use that rules this out
 * - EBADF: a descriptor is of the wrong kind, or not open for the access that is needed
 * - EIO: a file could not be read
 * - ESTALE: a file kept changing while it was read, or a grant has been taken back
 * - EMSGSIZE: the caller's array is too small
 * - ETIMEDOUT: the point was not complete by the deadline
 * - EINTR: a signal came; repeat the call unchanged
 * - EPERM: only the administrator, or the owner, may do this
 * - ENODEV: the region's device, or the region, has gone away
 * - EFAULT: a pointer is bad. Only if the argument stops being writable during
 *   the call may a command that creates nothing have taken effect all the same
 * - EOPNOTSUPP: an unknown flag, a reserved field, or something this region cannot do
 * - E2BIG: the struct's unknown tail is not zero, or it is longer than a page
 * - ENOTTY: an unknown command
 */

/* Rises by one with each release that adds to this header. Nothing is ever taken away. */
#define DEVMEMPOOL_ABI_VERSION		3

#define DEVMEMPOOL_NO_LIMIT		(~(__u64)0)
/* The longest job that may be stated, in milliseconds; and what INFO gives if none has been. */
#define DEVMEMPOOL_MAX_GRACE_MS		600000
#define DEVMEMPOOL_NO_GRACE		(~(__u32)0)
/* Text fields end in a NUL within their size. */
#define DEVMEMPOOL_LABEL_SIZE		32
#define DEVMEMPOOL_NAME_SIZE		32
#define DEVMEMPOOL_DEVICE_SIZE		64
#define DEVMEMPOOL_COMM_SIZE		16

/* This region is /dev/devmempool; any other is /dev/devmempool-NAME. */
#define DEVMEMPOOL_DEFAULT_REGION	"default"

/*
 * Stream 0 is the client itself: its settings and figures are those of L1, and
 * its blocks come straight from L1. It has a timeline like any other stream.
 */
#define DEVMEMPOOL_CLIENT_STREAM	0

/*
 * A handle is never 0. Its slot is a small number that no other live block of
 * the client has, fit to index a table; the other bits are opaque. Slots are
 * dealt to streams in runs, so neighbouring slots mostly share a stream. A
 * handle can recur only after 2^39 serial numbers have been dealt out.
 */
#define DEVMEMPOOL_HANDLE_SLOT_BITS	24
#define DEVMEMPOOL_HANDLE_SLOT(handle)	((__u32)(handle) & ((1U << DEVMEMPOOL_HANDLE_SLOT_BITS) - 1))

/**
 * DOC: Mappings
 *
 * Every mapping must be MAP_SHARED (EINVAL otherwise). File offsets from 0 to
 * the region's size are the region, whole or in parts; a page that the client
 * does not hold gives SIGBUS. An expandable or scattered block has a file
 * offset of its own beyond that, and so does a stream's shared page.
 * DEVMEMPOOL_REGION_PAGE_OFFSET maps struct devmempool_region_page, read-only
 * (EACCES otherwise). Without DEVMEMPOOL_CAP_CPU, mapping memory is EOPNOTSUPP.
 * So is mapping a page or a table where the kernel has no 64-bit atomic instructions.
 */
#define DEVMEMPOOL_REGION_PAGE_OFFSET	((__u64)1 << 42)

#define DEVMEMPOOL_IOC_TYPE		0xD7

#define DEVMEMPOOL_IOC_INFO		_IO(DEVMEMPOOL_IOC_TYPE, 0x00)
#define DEVMEMPOOL_IOC_ALLOC		_IO(DEVMEMPOOL_IOC_TYPE, 0x01)
#define DEVMEMPOOL_IOC_FREE		_IO(DEVMEMPOOL_IOC_TYPE, 0x02)
#define DEVMEMPOOL_IOC_REF		_IO(DEVMEMPOOL_IOC_TYPE, 0x03)
#define DEVMEMPOOL_IOC_USE		_IO(DEVMEMPOOL_IOC_TYPE, 0x04)
#define DEVMEMPOOL_IOC_PROMOTE		_IO(DEVMEMPOOL_IOC_TYPE, 0x05)
#define DEVMEMPOOL_IOC_RESIZE		_IO(DEVMEMPOOL_IOC_TYPE, 0x06)
#define DEVMEMPOOL_IOC_QUERY		_IO(DEVMEMPOOL_IOC_TYPE, 0x07)
#define DEVMEMPOOL_IOC_SYNC		_IO(DEVMEMPOOL_IOC_TYPE, 0x08)
#define DEVMEMPOOL_IOC_EXPORT		_IO(DEVMEMPOOL_IOC_TYPE, 0x09)
#define DEVMEMPOOL_IOC_IMPORT		_IO(DEVMEMPOOL_IOC_TYPE, 0x0a)
#define DEVMEMPOOL_IOC_SESSION_FREE	_IO(DEVMEMPOOL_IOC_TYPE, 0x0b)
#define DEVMEMPOOL_IOC_STREAM_CREATE	_IO(DEVMEMPOOL_IOC_TYPE, 0x0c)
#define DEVMEMPOOL_IOC_STREAM_DESTROY	_IO(DEVMEMPOOL_IOC_TYPE, 0x0d)
#define DEVMEMPOOL_IOC_SUBMIT		_IO(DEVMEMPOOL_IOC_TYPE, 0x0e)
#define DEVMEMPOOL_IOC_COMPLETE		_IO(DEVMEMPOOL_IOC_TYPE, 0x0f)
#define DEVMEMPOOL_IOC_WAIT		_IO(DEVMEMPOOL_IOC_TYPE, 0x10)
#define DEVMEMPOOL_IOC_WATCH		_IO(DEVMEMPOOL_IOC_TYPE, 0x11)
#define DEVMEMPOOL_IOC_FENCE		_IO(DEVMEMPOOL_IOC_TYPE, 0x12)
#define DEVMEMPOOL_IOC_CONFIGURE	_IO(DEVMEMPOOL_IOC_TYPE, 0x13)
#define DEVMEMPOOL_IOC_FIX		_IO(DEVMEMPOOL_IOC_TYPE, 0x14)
#define DEVMEMPOOL_IOC_RECYCLE		_IO(DEVMEMPOOL_IOC_TYPE, 0x15)
#define DEVMEMPOOL_IOC_HOLD		_IO(DEVMEMPOOL_IOC_TYPE, 0x16)
#define DEVMEMPOOL_IOC_STATS		_IO(DEVMEMPOOL_IOC_TYPE, 0x17)
#define DEVMEMPOOL_IOC_LIST		_IO(DEVMEMPOOL_IOC_TYPE, 0x18)
#define DEVMEMPOOL_IOC_RECORD		_IO(DEVMEMPOOL_IOC_TYPE, 0x19)
#define DEVMEMPOOL_IOC_LIMIT		_IO(DEVMEMPOOL_IOC_TYPE, 0x1a)
#define DEVMEMPOOL_IOC_RELEASE		_IO(DEVMEMPOOL_IOC_TYPE, 0x1b)
#define DEVMEMPOOL_IOC_RECLAIM		_IO(DEVMEMPOOL_IOC_TYPE, 0x1c)
/* 0x1d is private to libdevmempool. */
#define DEVMEMPOOL_IOC_GRACE		_IO(DEVMEMPOOL_IOC_TYPE, 0x1e)
#define DEVMEMPOOL_IOC_LOAD		_IO(DEVMEMPOOL_IOC_TYPE, 0x1f)
#define DEVMEMPOOL_IOC_GRANT		_IO(DEVMEMPOOL_IOC_TYPE, 0x20)
#define DEVMEMPOOL_IOC_ACCEPT		_IO(DEVMEMPOOL_IOC_TYPE, 0x21)
/* On /dev/devmempool-control, with CAP_SYS_ADMIN. */
#define DEVMEMPOOL_IOC_REGION_CREATE	_IO(DEVMEMPOOL_IOC_TYPE, 0x80)
#define DEVMEMPOOL_IOC_REGION_DESTROY	_IO(DEVMEMPOOL_IOC_TYPE, 0x81)

/**
 * enum devmempool_backing - where a region's memory comes from
 * @DEVMEMPOOL_BACKING_SYSTEM: ordinary pages
 * @DEVMEMPOOL_BACKING_CMA: one run from a CMA area
 * @DEVMEMPOOL_BACKING_RESERVED: a range set aside at boot
 * @DEVMEMPOOL_BACKING_DEVICE: addresses only, which the CPU cannot reach
 */
enum devmempool_backing {
	DEVMEMPOOL_BACKING_SYSTEM = 0,
	DEVMEMPOOL_BACKING_CMA = 1,
	DEVMEMPOOL_BACKING_RESERVED = 2,
	DEVMEMPOOL_BACKING_DEVICE = 3,
};

/**
 * enum devmempool_capability - what a region can do
 * @DEVMEMPOOL_CAP_CPU: the CPU can map it; it is zeroed between clients; blocks can be exported
 * @DEVMEMPOOL_CAP_COHERENT: a memory barrier is enough, and SYNC has nothing to do unless the
 *	block is exported or imported
 * @DEVMEMPOOL_CAP_PINNABLE: O_DIRECT, io_uring and RDMA can pin its pages
 * @DEVMEMPOOL_CAP_WRITE_COMBINED: mappings are write-combined, not cached
 * @DEVMEMPOOL_CAP_BOUND: addresses are those of the bound device; otherwise they are physical
 * @DEVMEMPOOL_CAP_IOMMU: the bound device's addresses go through an IOMMU
 * @DEVMEMPOOL_CAP_GONE: the device has gone away. Opening a client, ALLOC, a RESIZE that grows,
 *	EXPORT, IMPORT, LOAD, ACCEPT, STREAM_CREATE, FIX and LIMIT get ENODEV
 * @DEVMEMPOOL_CAP_STITCH: the IOMMU can show the pieces of a block side by side. An expandable
 *	block with a max_extents of 1 keeps its device address, whatever its length
 * @DEVMEMPOOL_CAP_GROWS: it takes memory from the host as needed, so its segments come and go
 * @DEVMEMPOOL_CAP_MULTI_TENANT: it cannot be zeroed, and serves any uid or tenant all the same
 * @DEVMEMPOOL_CAP_PAGED: idle pages move to the device addresses that a block needs, so the
 *	region's segments have more addresses than it has memory
 */
enum devmempool_capability {
	DEVMEMPOOL_CAP_CPU = 1 << 0,
	DEVMEMPOOL_CAP_COHERENT = 1 << 1,
	DEVMEMPOOL_CAP_PINNABLE = 1 << 2,
	DEVMEMPOOL_CAP_WRITE_COMBINED = 1 << 3,
	DEVMEMPOOL_CAP_BOUND = 1 << 4,
	DEVMEMPOOL_CAP_IOMMU = 1 << 5,
	DEVMEMPOOL_CAP_GONE = 1 << 6,
	DEVMEMPOOL_CAP_STITCH = 1 << 7,
	DEVMEMPOOL_CAP_GROWS = 1 << 8,
	DEVMEMPOOL_CAP_MULTI_TENANT = 1 << 9,
	DEVMEMPOOL_CAP_PAGED = 1 << 10,
};

/**
 * struct devmempool_info - DEVMEMPOOL_IOC_INFO: the version, the region and the limits
 * @size: sizeof(struct devmempool_info)
 * @flags: must be 0
 * @out_abi_version: the module's DEVMEMPOOL_ABI_VERSION
 * @out_backing: enum devmempool_backing
 * @out_capabilities: enum devmempool_capability bits
 * @out_region_size: the bytes to map from offset 0, to see all of the region. They are more than
 *	@out_capacity if it grows or is paged
 * @out_largest_segment: the largest contiguous block that can ever be had
 * @out_client: the caller's client id, or 0 for an observer
 * @out_segments: number of segments, at present
 * @out_page_size: the region's unit
 * @out_min_unit: the least unit that a pool may be given
 * @out_dma_bits: every device address fits in this many bits
 * @out_numa_node: the node that the memory was asked from, or -1
 * @out_grace_ms: the device's longest job, as stated for the region or else for the module; or
 *	DEVMEMPOOL_NO_GRACE
 * @out_max_clients: most clients of a region. Root, and those with a guarantee, can open some more
 * @out_max_streams: most streams of a client, beside stream 0
 * @out_max_blocks: most blocks of a client, arenas and pending frees included
 * @out_max_extents: most extents of a block, or backing blocks of an arena
 * @out_max_sessions: most sessions of a client
 * @out_max_batch: most entries in an array given to ALLOC, FREE or SYNC
 * @out_max_fences: most unsignalled fences of a stream
 * @out_max_uses: most other streams that use one block
 * @out_max_reserve: most bytes of CPU range of a client's expandable and scattered blocks together
 * @out_name: the region's name
 * @out_heap: its name under /dev/dma_heap, or empty
 * @out_device: the bound device as BUS/NAME, or empty
 * @out_least_size: the bytes that the region started with, and never gives back
 * @out_present_size: the bytes that it has now
 * @out_held: the bytes that are in DEVMEMPOOL_STATE_HELD
 * @out_held_client: the client that has most of those, among the 64 that have been held longest;
 *	0 if the caller may see none of them
 * @out_held_pid: its process, as in struct devmempool_owner
 * @out_held_uid: its effective uid
 * @out_held_comm: its process name
 * @out_capacity: the bytes of memory in the region; if it grows, the most that it can have
 * @out_pressure: the bytes that requests are waiting for, and that the caller's frees could give
 *	them: they wait for the region, or at a limit that the caller shares. Memory that pending
 *	frees will bring is not counted. poll() reports POLLPRI while this is not 0
 */
struct devmempool_info {
	__u32 size;
	__u32 flags;
	__u32 out_abi_version;
	__u32 out_backing;
	__aligned_u64 out_capabilities;
	__aligned_u64 out_region_size;
	__aligned_u64 out_largest_segment;
	__aligned_u64 out_client;
	__u32 out_segments;
	__u32 out_page_size;
	__u32 out_min_unit;
	__u32 out_dma_bits;
	__s32 out_numa_node;
	__u32 out_grace_ms;
	__u32 out_max_clients;
	__u32 out_max_streams;
	__u32 out_max_blocks;
	__u32 out_max_extents;
	__u32 out_max_sessions;
	__u32 out_max_batch;
	__u32 out_max_fences;
	__u32 out_max_uses;
	__aligned_u64 out_max_reserve;
	char out_name[DEVMEMPOOL_NAME_SIZE];
	char out_heap[DEVMEMPOOL_NAME_SIZE];
	char out_device[DEVMEMPOOL_DEVICE_SIZE];
	__aligned_u64 out_least_size;
	__aligned_u64 out_present_size;
	__aligned_u64 out_held;
	__aligned_u64 out_held_client;
	__u32 out_held_pid;
	__u32 out_held_uid;
	char out_held_comm[DEVMEMPOOL_COMM_SIZE];
	__aligned_u64 out_capacity;
	__aligned_u64 out_pressure;
};

/**
 * enum devmempool_kind - what a block is
 * @DEVMEMPOOL_KIND_PLAIN: contiguous for the CPU and the device
 * @DEVMEMPOOL_KIND_WINDOWED: a plain block made of equal slots
 * @DEVMEMPOOL_KIND_ARENA: a list of backing blocks, one to an extent, zeroed where the CPU can
 *	reach them; the caller bumps items out of them
 * @DEVMEMPOOL_KIND_EXPANDABLE: extents behind one CPU range; grows and shrinks in place
 * @DEVMEMPOOL_KIND_SCATTERED: extents behind one CPU range; only ever a result, of
 *	DEVMEMPOOL_ALLOC_SCATTER
 * @DEVMEMPOOL_KIND_IMPORTED: a dma-buf; only ever a result, of IMPORT or ACCEPT
 */
enum devmempool_kind {
	DEVMEMPOOL_KIND_PLAIN = 0,
	DEVMEMPOOL_KIND_WINDOWED = 1,
	DEVMEMPOOL_KIND_ARENA = 2,
	DEVMEMPOOL_KIND_EXPANDABLE = 3,
	DEVMEMPOOL_KIND_SCATTERED = 4,
	DEVMEMPOOL_KIND_IMPORTED = 5,
};

/**
 * enum devmempool_alloc_flags - flags of ALLOC and RESIZE
 * @DEVMEMPOOL_ALLOC_ZERO: zero the memory; needs DEVMEMPOOL_CAP_CPU. Without it, a block holds
 *	zeroes or this client's own earlier data
 * @DEVMEMPOOL_ALLOC_DEVICE_ONLY: the CPU will not touch the block before the stream's submitted
 *	work is complete, so it may reuse the stream's pending memory. Implied without
 *	DEVMEMPOOL_CAP_CPU. No effect with ZERO or EXPORTABLE, or on an arena
 * @DEVMEMPOOL_ALLOC_SCATTER: accept extents if no contiguous span can be had; plain blocks only.
 *	With a max_extents of 1 and DEVMEMPOOL_CAP_STITCH, the device sees the pieces as one extent
 * @DEVMEMPOOL_ALLOC_EXPORTABLE: own whole pages, as EXPORT needs; the bytes beyond the size
 *	asked for are zeroed
 *
 * Bits 16 and up will never be given a meaning here: they are left to libraries.
 */
enum devmempool_alloc_flags {
	DEVMEMPOOL_ALLOC_ZERO = 1 << 0,
	DEVMEMPOOL_ALLOC_DEVICE_ONLY = 1 << 1,
	DEVMEMPOOL_ALLOC_SCATTER = 1 << 2,
	DEVMEMPOOL_ALLOC_EXPORTABLE = 1 << 3,
};

/**
 * struct devmempool_block - a block, as the module describes it
 * @handle: names the block to this client
 * @offset: its file offset. In the region's mapping for a plain or windowed block and for an
 *	arena's newest backing block. An expandable or scattered block is mapped by itself, from
 *	this offset, up to its reservation. For a granted block, its offset in the pool's
 *	dma-buf; 0 for any other import
 * @address: the device address of its first byte (an arena: of its newest backing block)
 * @length: bytes that back it: the size asked for, rounded up
 * @kind: enum devmempool_kind
 * @extents: how many extents it has
 */
struct devmempool_block {
	__aligned_u64 handle;
	__aligned_u64 offset;
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 kind;
	__u32 extents;
};

/**
 * struct devmempool_alloc - DEVMEMPOOL_IOC_ALLOC: allocate blocks, all of them or none
 * @size: sizeof(struct devmempool_alloc), or DEVMEMPOOL_ALLOC_SIZE_MIN or more
 * @flags: enum devmempool_alloc_flags
 * @stream: the stream to allocate on
 * @length: bytes in each block; in each slot of a windowed block; backed at first in an
 *	expandable block or an arena, the only kinds for which it may be 0
 * @blocks: pointer to @count struct devmempool_block, for the results. No failure but EFAULT
 *	changes them
 * @count: how many blocks, at least 1
 * @block_size: sizeof(struct devmempool_block)
 * @out_largest: after EAGAIN, ENOBUFS, EDQUOT or ENOSPC, the largest span that could be had.
 *	A request that is over a limit, or that can never fit, does not look into other clients'
 *	caches, so more may be had: see largest_idle in struct devmempool_figures
 * @alignment: of the device address (of each slot, of each extent): a power of two, or 0
 * @deadline: wait until then for memory, unless the request can never be served
 * @lengths: pointer to @count __u64 that stand for @length, which must then be 0; or 0
 * @label: pointer to a string shorter than DEVMEMPOOL_LABEL_SIZE, or 0
 * @session: the session that the blocks belong to, or 0 for none
 * @kind: enum devmempool_kind
 * @slots: windowed: how many, at least 1. The stride is the block's length over @slots
 * @reserve: expandable: the most that it may grow to. EMFILE past the client's out_max_reserve
 * @granule: expandable: it is backed in multiples of this multiple of the page size; 0 for a page
 * @max_extents: expandable, scattered and arena: the most extents; 0 for the module's limit
 * @reserved: must be 0
 * @boundary: plain and windowed: no extent crosses a multiple of this power of two, which is
 *	no smaller than the block; or 0
 * @highest: no byte of the block has a device address above this; or 0 for no such limit
 * @out_bound: with @out_largest, the enum devmempool_bound that was in the way
 *
 * A field that does not apply to @kind must be 0. @boundary and @highest hold through RESIZE.
 * @out_largest takes no account of them, or of @alignment.
 *
 * After a refusal, poll() reports POLLOUT from when a block of that stream loses its last grant,
 * dma-buf or driver's reference, until the stream's next request.
 */
struct devmempool_alloc {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 length;
	__aligned_u64 blocks;
	__u32 count;
	__u32 block_size;
	__aligned_u64 out_largest;
	__aligned_u64 alignment;
	__aligned_u64 deadline;
	__aligned_u64 lengths;
	__aligned_u64 label;
	__aligned_u64 session;
	__u32 kind;
	__u32 slots;
	__aligned_u64 reserve;
	__aligned_u64 granule;
	__u32 max_extents;
	__u32 reserved;
	__aligned_u64 boundary;
	__aligned_u64 highest;
	__aligned_u64 out_bound;
};

/* Up to and including out_largest: enough for plain blocks. */
#define DEVMEMPOOL_ALLOC_SIZE_MIN	48

/**
 * enum devmempool_free_flags - flags of FREE
 * @DEVMEMPOOL_FREE_AT_POINT: stamp with the given point, not the stream's submitted point
 */
enum devmempool_free_flags {
	DEVMEMPOOL_FREE_AT_POINT = 1 << 0,
};

/**
 * struct devmempool_free - DEVMEMPOOL_IOC_FREE: drop one reference to each of some blocks
 * @size: sizeof(struct devmempool_free)
 * @flags: enum devmempool_free_flags
 * @handles: pointer to @count __u64
 * @point: with DEVMEMPOOL_FREE_AT_POINT, a point that each block's stream has submitted; else 0
 * @count: how many handles, at least 1
 * @out_freed: how many were dropped: all, or those before the one that the error is about
 *
 * The last reference ends the handle. The memory is reused once the highest
 * stamp given to any of its references is complete on the block's stream, every
 * stream that uses it has completed what it had submitted by now, and every
 * dma-buf made from it is gone. Never needs memory.
 */
struct devmempool_free {
	__u32 size;
	__u32 flags;
	__aligned_u64 handles;
	__aligned_u64 point;
	__u32 count;
	__u32 out_freed;
};

/**
 * struct devmempool_handle - DEVMEMPOOL_IOC_REF and DEVMEMPOOL_IOC_PROMOTE
 * @size: sizeof(struct devmempool_handle)
 * @flags: must be 0
 * @handle: the block
 *
 * REF adds a reference. PROMOTE moves the block to stream 0, with its handle
 * and addresses; the old stream then counts as using it. A fixed stream keeps
 * its memory: EBUSY.
 */
struct devmempool_handle {
	__u32 size;
	__u32 flags;
	__aligned_u64 handle;
};

/**
 * struct devmempool_use - DEVMEMPOOL_IOC_USE: another stream uses a block
 * @size: sizeof(struct devmempool_use)
 * @flags: must be 0
 * @handle: the block
 * @stream: the stream that its free must also wait for
 */
struct devmempool_use {
	__u32 size;
	__u32 flags;
	__aligned_u64 handle;
	__aligned_u64 stream;
};

/**
 * struct devmempool_resize - DEVMEMPOOL_IOC_RESIZE: grow or shrink a block in place
 * @size: sizeof(struct devmempool_resize)
 * @flags: DEVMEMPOOL_ALLOC_ZERO and DEVMEMPOOL_ALLOC_DEVICE_ONLY, for the memory that is added
 * @handle: the block
 * @length: its new size
 * @deadline: as for ALLOC
 * @out_largest: as for ALLOC; 0 for a plain block
 * @reserved: must be 0
 * @out_block: the block as it is now; last, so that it can grow
 *
 * An expandable block takes any length up to its reservation. An arena grows by
 * one backing block, of the difference from its present length, and a length of
 * 0 releases them all. A plain block grows only into idle memory that follows
 * it, and never waits: it gets EDQUOT if a limit or a guarantee keeps that memory
 * from it, and ENOBUFS if anything else does. What is given up is ordered like a
 * free. Other kinds get EINVAL, and an exported block EBUSY. A growth also gets
 * EBUSY if another thread promotes or resizes the block meanwhile; it has then
 * changed nothing, and may be repeated.
 */
struct devmempool_resize {
	__u32 size;
	__u32 flags;
	__aligned_u64 handle;
	__aligned_u64 length;
	__aligned_u64 deadline;
	__aligned_u64 out_largest;
	__aligned_u64 reserved[2];
	struct devmempool_block out_block;
};

/**
 * struct devmempool_extent - a run of device addresses: part of a block, or a segment
 * @address: the device address
 * @length: its bytes
 * @offset: its offset in the region; 0 for part of an imported block, or for pieces shown as one
 */
struct devmempool_extent {
	__aligned_u64 address;
	__aligned_u64 length;
	__aligned_u64 offset;
};

/**
 * struct devmempool_query - DEVMEMPOOL_IOC_QUERY: describe a block and list its extents
 * @size: sizeof(struct devmempool_query)
 * @flags: must be 0
 * @handle: the block
 * @extents: pointer to @capacity struct devmempool_extent, filled in the block's order; or 0
 * @capacity: room in @extents. EMSGSIZE if too little, with the out_* fields set all the same
 * @extent_size: sizeof(struct devmempool_extent)
 * @out_stream: the block's stream
 * @out_requested: the size that was asked for
 * @out_reserve: bytes of CPU range of an expandable or scattered block, in whole granules; else 0
 * @out_session: its session, or 0
 * @out_references: its reference count
 * @out_slots: slots of a windowed block; else 0
 * @out_label: its label
 * @reserved: must be 0
 * @out_block: its addresses, length and number of extents; last, so that it can grow
 */
struct devmempool_query {
	__u32 size;
	__u32 flags;
	__aligned_u64 handle;
	__aligned_u64 extents;
	__u32 capacity;
	__u32 extent_size;
	__aligned_u64 out_stream;
	__aligned_u64 out_requested;
	__aligned_u64 out_reserve;
	__aligned_u64 out_session;
	__u32 out_references;
	__u32 out_slots;
	char out_label[DEVMEMPOOL_LABEL_SIZE];
	__aligned_u64 reserved[4];
	struct devmempool_block out_block;
};

/**
 * enum devmempool_direction - which way a range changes hands
 * @DEVMEMPOOL_SYNC_TO_DEVICE: the CPU is done with it; the device will read or write it
 * @DEVMEMPOOL_SYNC_FROM_DEVICE: the device has written it; the CPU will read it
 */
enum devmempool_direction {
	DEVMEMPOOL_SYNC_TO_DEVICE = 1,
	DEVMEMPOOL_SYNC_FROM_DEVICE = 2,
};

/**
 * struct devmempool_sync_range - bytes of a block to sync
 * @handle: the block; an import of another driver's dma-buf is synced whole
 * @offset: the first byte, counted through the block's extents in order
 * @length: how many; ERANGE if they pass the block's length
 * @direction: enum devmempool_direction
 * @reserved: must be 0
 */
struct devmempool_sync_range {
	__aligned_u64 handle;
	__aligned_u64 offset;
	__aligned_u64 length;
	__u32 direction;
	__u32 reserved;
};

/**
 * struct devmempool_sync - DEVMEMPOOL_IOC_SYNC: cache maintenance
 * @size: sizeof(struct devmempool_sync)
 * @flags: must be 0
 * @ranges: pointer to @count struct devmempool_sync_range, done in order until one fails
 * @count: how many, at least 1
 * @range_size: sizeof(struct devmempool_sync_range)
 *
 * A block is also synced for every device that has mapped a dma-buf of it, or of its pool.
 */
struct devmempool_sync {
	__u32 size;
	__u32 flags;
	__aligned_u64 ranges;
	__u32 count;
	__u32 range_size;
};

/**
 * enum devmempool_dmabuf_flags - flags of EXPORT and IMPORT
 * @DEVMEMPOOL_DMABUF_READ_ONLY: EXPORT: importers may only read. IMPORT: the device will only
 *	read; a read-only dma-buf needs this
 * @DEVMEMPOOL_DMABUF_FIXED_POOL: EXPORT: all of a fixed pool, and not a block
 */
enum devmempool_dmabuf_flags {
	DEVMEMPOOL_DMABUF_READ_ONLY = 1 << 0,
	DEVMEMPOOL_DMABUF_FIXED_POOL = 1 << 1,
};

/**
 * struct devmempool_export - DEVMEMPOOL_IOC_EXPORT: make a dma-buf of a block
 * @size: sizeof(struct devmempool_export)
 * @flags: enum devmempool_dmabuf_flags
 * @handle: a block of whole pages, neither an arena nor imported (EINVAL otherwise). With
 *	DEVMEMPOOL_DMABUF_FIXED_POOL, a stream that has been given to FIX (EINVAL otherwise)
 * @out_fd: the dma-buf, close-on-exec
 * @reserved: must be 0
 *
 * Importers are outside the stream's order, as the CPU is: hand them a block
 * made with DEVMEMPOOL_ALLOC_DEVICE_ONLY only once the CPU could touch it.
 *
 * The bytes beyond the size that was asked for are zeroed now, unless they have been
 * since the block got that size. EBUSY if earlier work may still be using them.
 *
 * A pool's dma-buf shows all its bytes, and keeps the pool but none of its blocks. A block's
 * offset in it is the block's address less the pool's.
 */
struct devmempool_export {
	__u32 size;
	__u32 flags;
	__aligned_u64 handle;
	__s32 out_fd;
	__u32 reserved;
};

/**
 * struct devmempool_import - DEVMEMPOOL_IOC_IMPORT: map a dma-buf for the region's device
 * @size: sizeof(struct devmempool_import)
 * @flags: enum devmempool_dmabuf_flags
 * @stream: the stream that orders its free
 * @label: as for ALLOC
 * @session: as for ALLOC
 * @fd: the dma-buf, which may be closed afterwards. The CPU maps it through this descriptor
 * @reserved: must be 0
 * @out_block: the new block; last, so that it can grow
 *
 * The call that frees it, or that completes the last point that it waits for,
 * has let go of the dma-buf by the time it returns. A dma-buf of this same
 * region is not mapped again, and has the addresses that its owner has, or had
 * before it named its own.
 */
struct devmempool_import {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 label;
	__aligned_u64 session;
	__s32 fd;
	__u32 reserved;
	struct devmempool_block out_block;
};

/**
 * enum devmempool_grant_flags - flags of GRANT
 * @DEVMEMPOOL_GRANT_REVOKE: take back all the grants of an attachment instead; EBUSY if it may write
 */
enum devmempool_grant_flags {
	DEVMEMPOOL_GRANT_REVOKE = 1 << 0,
};

/**
 * struct devmempool_grant - DEVMEMPOOL_IOC_GRANT: keep a block of an exported pool for an importer
 * @size: sizeof(struct devmempool_grant)
 * @flags: enum devmempool_grant_flags
 * @handle: a plain or windowed block in that pool (EINVAL otherwise); 0 to revoke
 * @attachment: the handle that a client of any region has got from IMPORT of the pool's dma-buf.
 *	ENOENT once that import, or its client, has ended
 * @out_grant: the number for ACCEPT, which is never 0 and never used again
 *
 * The block's memory is not reused until the grant ends: when the accepted block is freed and
 * its work is complete, or when the attachment or its client ends. If a client that may write
 * ends with work in flight, the grants that it has accepted are held with its other blocks.
 * An attachment has at most 65536 grants (EMFILE). A grant carries no fence.
 */
struct devmempool_grant {
	__u32 size;
	__u32 flags;
	__aligned_u64 handle;
	__aligned_u64 attachment;
	__aligned_u64 out_grant;
};

/**
 * struct devmempool_accept - DEVMEMPOOL_IOC_ACCEPT: make a block of a grant
 * @size: sizeof(struct devmempool_accept)
 * @flags: must be 0
 * @stream: the stream that orders its free
 * @attachment: the caller's import of the pool
 * @grant: a grant to that attachment, which has not been accepted (ENOENT otherwise)
 * @out_requested: the size that its owner asked for
 * @out_block: the new block: an import, of part of the attachment; last, so that it can grow
 *
 * SYNC of the block gets ESTALE once the grant has been taken back.
 */
struct devmempool_accept {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 attachment;
	__aligned_u64 grant;
	__aligned_u64 out_requested;
	struct devmempool_block out_block;
};

/**
 * struct devmempool_load - DEVMEMPOOL_IOC_LOAD: get a read-only dma-buf with bytes of a file
 * @size: sizeof(struct devmempool_load)
 * @flags: must be 0
 * @fd: a regular file that is open for reading, with O_DIRECT or not
 * @out_fd: the dma-buf, close-on-exec, for IMPORT. It is contiguous, and zero after the bytes
 * @offset: the first byte in the file
 * @length: how many, or 0 for all that follow; ERANGE if the file has fewer, or none
 * @deadline: as for ALLOC. A read of the same bytes that is under way is waited for regardless
 * @out_length: how many bytes it has
 * @out_largest: as for ALLOC
 *
 * The region has one copy of those bytes for all who are under the same guarantees, or none. They
 * are those that the file has during this call, and never change. The copy is charged to the uid
 * and cgroups of one client whose dma-buf of it still exists. When none does it is idle, and kept
 * until its memory is needed.
 * EDQUOT also if the caller is over a limit, or could never be charged that much.
 */
struct devmempool_load {
	__u32 size;
	__u32 flags;
	__s32 fd;
	__s32 out_fd;
	__aligned_u64 offset;
	__aligned_u64 length;
	__aligned_u64 deadline;
	__aligned_u64 out_length;
	__aligned_u64 out_largest;
};

/**
 * enum devmempool_session_flags - flags of SESSION_FREE
 * @DEVMEMPOOL_SESSION_ALL: every session of the client; the id must be 0
 */
enum devmempool_session_flags {
	DEVMEMPOOL_SESSION_ALL = 1 << 0,
};

/**
 * struct devmempool_session_free - DEVMEMPOOL_IOC_SESSION_FREE: free a session's blocks
 * @size: sizeof(struct devmempool_session_free)
 * @flags: enum devmempool_session_flags
 * @session: the id. A session exists while a live block carries it
 * @out_blocks: how many blocks it had
 *
 * Each block leaves the session and loses one reference, as by FREE.
 */
struct devmempool_session_free {
	__u32 size;
	__u32 flags;
	__aligned_u64 session;
	__aligned_u64 out_blocks;
};

/**
 * enum devmempool_stream_flags - flags of STREAM_CREATE
 * @DEVMEMPOOL_STREAM_UNORDERED: its points complete one at a time, in any order
 *
 * On an unordered stream COMPLETE, WAIT, WATCH, FENCE and a stamp each mean one point alone,
 * and the completed point is the last before the first that is incomplete. Points complete by
 * COMPLETE or a fence, never on the shared page. A FREE with no point waits for all that has
 * been submitted, and so does a block whose references were dropped at several incomplete
 * points, up to the last of them. The stream reuses no pending memory.
 */
enum devmempool_stream_flags {
	DEVMEMPOOL_STREAM_UNORDERED = 1 << 0,
};

/* Added to a stamp of an unordered stream, makes it wait for every earlier point too. */
#define DEVMEMPOOL_AND_EARLIER		((__u64)1 << 63)

/**
 * struct devmempool_stream_create - DEVMEMPOOL_IOC_STREAM_CREATE
 * @size: sizeof(struct devmempool_stream_create)
 * @flags: enum devmempool_stream_flags
 * @out_stream: the new stream; no other stream of any client has had or will have this id
 * @out_page_offset: the file offset of its struct devmempool_stream_page. Stream 0 has none
 */
struct devmempool_stream_create {
	__u32 size;
	__u32 flags;
	__aligned_u64 out_stream;
	__aligned_u64 out_page_offset;
};

/**
 * struct devmempool_stream_destroy - DEVMEMPOOL_IOC_STREAM_DESTROY
 * @size: sizeof(struct devmempool_stream_destroy)
 * @flags: must be 0
 * @stream: the stream, not 0
 * @out_blocks: how many live blocks it still had
 *
 * EBUSY while a submitted point is incomplete, a thread is allocating on it, or
 * its pool has a dma-buf.
 * Live blocks are freed whatever their references (PROMOTE those that are to
 * stay); their memory still waits for other streams and for dma-bufs. Unmap the
 * shared page first: a later stream of this client may be given the same page.
 */
struct devmempool_stream_destroy {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 out_blocks;
};

/**
 * struct devmempool_point - DEVMEMPOOL_IOC_SUBMIT, _COMPLETE, _WAIT and _WATCH
 * @size: sizeof(struct devmempool_point)
 * @flags: must be 0
 * @stream: the stream
 * @point: 0 for SUBMIT. Otherwise a point; ERANGE if it has not been submitted
 * @deadline: for WAIT; otherwise 0
 * @out_submitted: the stream's submitted point; after SUBMIT, the new point
 * @out_completed: the stream's completed point
 *
 * Points count from 1, and point 0 is always complete. Each command first reads
 * the stream's shared page.
 *
 * SUBMIT takes the next point. COMPLETE says that the device has finished all
 * work up to @point; a timeline never goes back, so an earlier point succeeds
 * and changes nothing. WAIT sleeps until @point is complete. WATCH makes the
 * descriptor readable to poll() from when @point is complete until the stream
 * is given another point to watch, or 0 for none.
 *
 * On an unordered stream, COMPLETE gets EALREADY for a point other than 0 that is complete
 * already, and EMFILE if the complete points would lie in more than 65536 runs.
 */
struct devmempool_point {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 point;
	__aligned_u64 deadline;
	__aligned_u64 out_submitted;
	__aligned_u64 out_completed;
};

/**
 * struct devmempool_fence - DEVMEMPOOL_IOC_FENCE: let a sync_file complete a point
 * @size: sizeof(struct devmempool_fence)
 * @flags: must be 0
 * @stream: the stream
 * @point: submitted, and above the points of the stream's earlier fences (ERANGE otherwise).
 *	On an unordered stream, any submitted point that has no fence
 * @fd: the sync_file, which may be closed afterwards
 * @reserved: must be 0
 *
 * The point completes once this fence and those before it have signalled, with
 * or without an error, unless COMPLETE says so first.
 */
struct devmempool_fence {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 point;
	__s32 fd;
	__u32 reserved;
};

#define DEVMEMPOOL_RING_ENTRIES		240

/**
 * struct devmempool_ring_entry - a free, written to the shared page
 * @handle: the block, which must be on this stream
 * @point: its stamp, as for DEVMEMPOOL_FREE_AT_POINT. One not yet submitted counts as the
 *	submitted point
 */
struct devmempool_ring_entry {
	__aligned_u64 handle;
	__aligned_u64 point;
};

/**
 * struct devmempool_stream_page - what a stream shares with the module
 * @submitted: userspace raises this to submit. Submit either here or by ioctl, not both at once
 * @tail: userspace: the next entry of @ring to write, below DEVMEMPOOL_RING_ENTRIES
 * @reserved0: leave as 0; the module will read it only for a stream that asks
 * @completed: userspace raises this to complete
 * @reserved1: likewise
 * @module_submitted: module: the submitted point as it knows it
 * @module_completed: module: the completed point as it knows it, from ioctls and fences too
 * @head: module: the next entry of @ring to read. The ring is full one entry short of it
 * @listeners: module: nonzero while someone waits for this stream or for its memory, or a freed
 *	import waits for one of its points
 * @rejected: module: how many entries named no live block of this stream
 * @reserved2: written as 0
 * @ring: frees that the module has yet to read
 *
 * Each counter's value is the greater of its two fields. Use atomic accesses,
 * and store @tail with release order. After raising @completed or @tail, take a
 * full barrier, then read @listeners here and in the region's page; if either
 * is nonzero, call COMPLETE with point 0. When the ring is full, call FREE.
 *
 * The module reads the page before any command on the stream or its blocks, and
 * whenever memory is short or figures are asked for; that of a fixed stream, only
 * for its own client. Other streams that use a block are waited for as far as they
 * have submitted when the entry is read, so such a block is better freed by FREE.
 * Nonsense here harms only this client.
 */
struct devmempool_stream_page {
	__aligned_u64 submitted;
	__u32 tail;
	__u32 reserved0[13];
	__aligned_u64 completed;
	__u32 reserved1[14];
	__aligned_u64 module_submitted;
	__aligned_u64 module_completed;
	__u32 head;
	__u32 listeners;
	__u32 rejected;
	__u32 reserved2[25];
	struct devmempool_ring_entry ring[DEVMEMPOOL_RING_ENTRIES];
};

/**
 * struct devmempool_region_page - what a region tells all its clients
 * @listeners: nonzero while anyone records or traces, and once the device is gone. Meanwhile
 *	allocate and free through the module, not in a lease
 * @selective: written as 0
 * @reserved: written as 0
 */
struct devmempool_region_page {
	__u32 listeners;
	__u32 selective;
	__u32 reserved[14];
};

/**
 * enum devmempool_setting - which fields CONFIGURE sets
 * @DEVMEMPOOL_SET_UNIT: unit
 * @DEVMEMPOOL_SET_LIMIT: limit
 * @DEVMEMPOOL_SET_KEEP_IDLE: keep_idle
 * @DEVMEMPOOL_SET_LAYER_SPANS: layer_spans
 * @DEVMEMPOOL_SET_DIRECT_FROM: direct_from
 * @DEVMEMPOOL_SET_LABEL: label
 * @DEVMEMPOOL_SET_ADDRESS: address
 * @DEVMEMPOOL_SET_PEAKS: no field. The stream's peaks start again from its figures now; for stream
 *	0, those of the client and all its streams. Set nothing else in that call
 */
enum devmempool_setting {
	DEVMEMPOOL_SET_UNIT = 1 << 0,
	DEVMEMPOOL_SET_LIMIT = 1 << 1,
	DEVMEMPOOL_SET_KEEP_IDLE = 1 << 2,
	DEVMEMPOOL_SET_LAYER_SPANS = 1 << 3,
	DEVMEMPOOL_SET_DIRECT_FROM = 1 << 4,
	DEVMEMPOOL_SET_LABEL = 1 << 5,
	DEVMEMPOOL_SET_ADDRESS = 1 << 6,
	DEVMEMPOOL_SET_PEAKS = 1 << 7,
};

/**
 * struct devmempool_configure - DEVMEMPOOL_IOC_CONFIGURE: set some settings, and read all
 * @size: sizeof(struct devmempool_configure)
 * @flags: enum devmempool_setting bits; 0 only reads
 * @stream: the stream, or 0 for the client's L1
 * @unit: later blocks are multiples of this, and aligned to it: a power of two from the region's
 *	least unit to 1 GiB. A new stream starts with its client's, which is 512 at first
 * @limit: the most that the pool may hold
 * @keep_idle: idle bytes beyond this go back to the parent
 * @layer_spans: idle spans beyond this many in a layer go back to the parent
 * @direct_from: a freed block of this size or more goes straight to the parent
 * @label: the label of the stream's blocks, old and new, that have none of their own
 * @address: the device address of a fixed pool's first byte, or 0 if the pool is not fixed
 * @out_offset: where a fixed pool lies in the region
 * @out_length: its bytes, or 0 if the pool is not fixed
 *
 * A client that maps a fixed pool in an IOMMU of its own, as under VFIO, can set @address to
 * what it chose there: a multiple of the page size and the unit, or 0 for the region's address
 * again. Set nothing else in that call. ALLOC, RESIZE and QUERY then give the pool's blocks
 * those addresses. EINVAL if the pool is not fixed, and EBUSY if it has live blocks or lies
 * in a fixed client. An alignment or a boundary must divide the distance between the two
 * addresses (EINVAL from ALLOC otherwise).
 *
 * The four bounds start as DEVMEMPOOL_NO_LIMIT, and mean nothing to a fixed pool.
 * L1 can give back only whole pages. A stream that has any of them gets no lease.
 */
struct devmempool_configure {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 unit;
	__aligned_u64 limit;
	__aligned_u64 keep_idle;
	__aligned_u64 layer_spans;
	__aligned_u64 direct_from;
	char label[DEVMEMPOOL_LABEL_SIZE];
	__aligned_u64 address;
	__aligned_u64 out_offset;
	__aligned_u64 out_length;
};

/**
 * struct devmempool_fix - DEVMEMPOOL_IOC_FIX: make a pool fixed
 * @size: sizeof(struct devmempool_fix)
 * @flags: must be 0
 * @stream: the stream, or 0 for the client's L1. EBUSY if it has blocks or is fixed already
 * @length: the bytes to take now, in one span; rounded up to pages
 * @deadline: as for ALLOC
 * @out_largest: as for ALLOC
 * @out_offset: where the memory lies in the region, so that the caller can fault it in
 * @out_length: its rounded length
 *
 * From then until its end, the pool neither grows nor gives memory to anyone. It starts
 * zeroed where the CPU can reach it.
 */
struct devmempool_fix {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 length;
	__aligned_u64 deadline;
	__aligned_u64 out_largest;
	__aligned_u64 out_offset;
	__aligned_u64 out_length;
};

/**
 * struct devmempool_recycle - DEVMEMPOOL_IOC_RECYCLE: give idle memory to the parent
 * @size: sizeof(struct devmempool_recycle)
 * @flags: must be 0
 * @stream: a stream, whose L2 gives to L1; or 0 for the whole client, which gives to the region
 * @keep: idle bytes that may stay
 * @out_bytes: how many were given
 */
struct devmempool_recycle {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 keep;
	__aligned_u64 out_bytes;
};

/**
 * enum devmempool_hold_flags - flags of HOLD
 * @DEVMEMPOOL_HOLD_ON: be held; without it, stop being so
 */
enum devmempool_hold_flags {
	DEVMEMPOOL_HOLD_ON = 1 << 0,
};

/**
 * struct devmempool_hold - DEVMEMPOOL_IOC_HOLD: what becomes of the client's memory at its end
 * @size: sizeof(struct devmempool_hold)
 * @flags: enum devmempool_hold_flags
 *
 * If such a client ends with a point incomplete, its blocks are held until RELEASE,
 * or until the bound device has gone. Fences, stated times, pins and bus mastering do not count.
 */
struct devmempool_hold {
	__u32 size;
	__u32 flags;
};

/**
 * enum devmempool_grace_flags - flags of GRACE
 * @DEVMEMPOOL_GRACE_REGION: speak for the region, not for the client; needs CAP_SYS_ADMIN
 * @DEVMEMPOOL_GRACE_WITHDRAW: take the statement back; the time must be 0
 */
enum devmempool_grace_flags {
	DEVMEMPOOL_GRACE_REGION = 1 << 0,
	DEVMEMPOOL_GRACE_WITHDRAW = 1 << 1,
};

/**
 * struct devmempool_grace - DEVMEMPOOL_IOC_GRACE: state the device's longest job
 * @size: sizeof(struct devmempool_grace)
 * @flags: enum devmempool_grace_flags
 * @grace_ms: no work goes on for longer than this; EINVAL above DEVMEMPOOL_MAX_GRACE_MS
 *
 * A client that ends with a point incomplete keeps its live and pending blocks. If the point
 * has no fence, they are held until RELEASE, until the bound device has gone or its bus mastering
 * is off, or until this time has passed. A client's statement goes before its region's, and the
 * region's before the module's. Those two also apply to clients that have ended already.
 */
struct devmempool_grace {
	__u32 size;
	__u32 flags;
	__aligned_u64 grace_ms;
};

/**
 * struct devmempool_clients - DEVMEMPOOL_IOC_RELEASE and DEVMEMPOOL_IOC_RECLAIM
 * @size: sizeof(struct devmempool_clients)
 * @flags: must be 0
 * @client: a client of the caller's uid (with CAP_SYS_ADMIN, of any), or 0 for all such
 * @out_clients: how many clients were affected
 * @out_bytes: how many bytes they gave back
 *
 * RELEASE says that the device has been reset: ended clients, held or not, stop
 * waiting for their points. RECLAIM takes back idle memory, as a shortage would;
 * a region that has grown then gives the host what no client holds.
 *
 * Here and in reports, a caller in a cgroup that has a limit or a guarantee, without
 * CAP_SYS_ADMIN, knows only those clients of its uid that were opened within that cgroup.
 */
struct devmempool_clients {
	__u32 size;
	__u32 flags;
	__aligned_u64 client;
	__aligned_u64 out_clients;
	__aligned_u64 out_bytes;
};

/**
 * enum devmempool_limit_flags - flags of LIMIT
 * @DEVMEMPOOL_LIMIT_CGROUP: bound the clients that were opened in a cgroup or below it, until
 *	that is removed. A client is subject to its uid and to every such cgroup above it
 */
enum devmempool_limit_flags {
	DEVMEMPOOL_LIMIT_CGROUP = 1 << 0,
};

/**
 * struct devmempool_limit - DEVMEMPOOL_IOC_LIMIT: bound a uid or a cgroup; needs CAP_SYS_ADMIN
 * @size: sizeof(struct devmempool_limit)
 * @flags: enum devmempool_limit_flags
 * @uid: the effective uid that opened the clients; 0 for a cgroup
 * @reserved: must be 0
 * @limit: the most that its clients may hold together, or DEVMEMPOOL_NO_LIMIT
 * @guarantee: bytes, not always contiguous, that others must leave for it; at most @limit.
 *	ENOSPC if all guarantees would add up to more than the region
 * @cgroup_fd: a directory of the cgroup2 file system (EBADF otherwise); 0 for a uid
 * @reserved2: must be 0
 *
 * No block is taken from a uid that already holds more. It is served again, even
 * from its own caches, only once it is back under the limit.
 */
struct devmempool_limit {
	__u32 size;
	__u32 flags;
	__u32 uid;
	__u32 reserved;
	__aligned_u64 limit;
	__aligned_u64 guarantee;
	__s32 cgroup_fd;
	__u32 reserved2;
};

#include "devmempool_report.h"

/**
 * enum devmempool_region_flags - flags of REGION_CREATE
 * @DEVMEMPOOL_REGION_WRITE_COMBINED: map it write-combined
 * @DEVMEMPOOL_REGION_NUMA_NODE: take system memory from the given node, not the device's
 * @DEVMEMPOOL_REGION_GRACE: the request states the device's longest job
 * @DEVMEMPOOL_REGION_MULTI_TENANT: device: serve any uid or tenant, although each can read
 *	what the last one left. Otherwise the region serves only those of its first client
 * @DEVMEMPOOL_REGION_AS_IF_PAGED: device: place blocks as a paged region does, in twice as many
 *	addresses as its length. This is for sizing such a region, with no memory
 */
enum devmempool_region_flags {
	DEVMEMPOOL_REGION_WRITE_COMBINED = 1 << 0,
	DEVMEMPOOL_REGION_NUMA_NODE = 1 << 1,
	DEVMEMPOOL_REGION_GRACE = 1 << 2,
	DEVMEMPOOL_REGION_MULTI_TENANT = 1 << 3,
	DEVMEMPOOL_REGION_AS_IF_PAGED = 1 << 4,
};

#define DEVMEMPOOL_ERROR_SIZE		192

/**
 * struct devmempool_region_create - DEVMEMPOOL_IOC_REGION_CREATE
 * @size: sizeof(struct devmempool_region_create)
 * @flags: enum devmempool_region_flags
 * @length: the region's size, rounded up to pages
 * @base: reserved: the physical address. device: the first device address. Otherwise 0
 * @min_segment: system: fail unless the largest segment has this many bytes; or 0
 * @backing: enum devmempool_backing
 * @dma_bits: the device reaches this many bits, 20 to 64; 0 for what its driver says
 * @numa_node: with DEVMEMPOOL_REGION_NUMA_NODE; otherwise 0
 * @reserved: must be 0
 * @name: letters, digits, '_', '-' and '.', starting with a letter or digit; not "control"
 * @heap: to serve the region as /dev/dma_heap/NAME too, a name that may also have ',', '+'
 *	and '@'; or empty
 * @device: the device to bind to, as pci/NAME or platform/NAME; or empty
 * @out_error: after a failure, the cause and the remedy, as in the kernel's log
 * @max_length: system and cma: the region may grow to this size, and shrink to @length again; or 0
 * @grace_ms: with DEVMEMPOOL_REGION_GRACE, as in struct devmempool_grace; otherwise 0
 */
struct devmempool_region_create {
	__u32 size;
	__u32 flags;
	__aligned_u64 length;
	__aligned_u64 base;
	__aligned_u64 min_segment;
	__u32 backing;
	__u32 dma_bits;
	__u32 numa_node;
	__u32 reserved;
	char name[DEVMEMPOOL_NAME_SIZE];
	char heap[DEVMEMPOOL_NAME_SIZE];
	char device[DEVMEMPOOL_DEVICE_SIZE];
	char out_error[DEVMEMPOOL_ERROR_SIZE];
	__aligned_u64 max_length;
	__aligned_u64 grace_ms;
};

/**
 * struct devmempool_region_destroy - DEVMEMPOOL_IOC_REGION_DESTROY
 * @size: sizeof(struct devmempool_region_destroy)
 * @flags: must be 0
 * @name: the region. EBUSY while it has a client, or memory of one that has ended
 */
struct devmempool_region_destroy {
	__u32 size;
	__u32 flags;
	char name[DEVMEMPOOL_NAME_SIZE];
};

#endif /* _UAPI_LINUX_DEVMEMPOOL_H */
