/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Leases. This is private between libdevmempool and the module of one release, and is not
 * installed. A library of any other is refused a lease, and allocates by ioctl.
 *
 * The module lends ranges of a stream's cache, and the library places blocks in them with no
 * system call. It keeps its blocks and holes in nodes, in a table that the module can read. A
 * client has one table, whose pages are dealt to its streams. A lease's first page is its head,
 * and a link is a number of bytes from that. Nonsense in the table harms only its own client.
 *
 * A call of the library:
 *
 * 1. takes @lock, which is its only barrier, and reads @attention. If that is set it changes
 *    nothing, but calls LEASE; unless that opens the lease again, it allocates or frees by ioctl.
 * 2. stores in such an order that at every instant the nodes that are tagged as holes, which may
 *    overlap, are just the idle memory. It reads @attention again before it reuses a node.
 * 3. takes effect with one store, of a tag, and reads @attention again. If that is set now, a
 *    free waits for the module, by any ioctl on the stream, and then reads @taken to learn whether
 *    the module had the block first. An allocation is undone by such a free.
 *
 * To take idle memory the module sets @attention, takes a barrier and reads @lock. If that is free,
 * or moves, the table is at rest, and the module marks each node that it takes. Otherwise the holder
 * is stopped or preempted, and one barrier on all CPUs makes sure that it has either taken effect or
 * will see @attention. The module then takes every hole but marks none, and does so again, with
 * marks, in the holder's next LEASE. To take one live block, it sets that node's @taken in place of
 * @attention; and @attention too only if the lock does not move.
 *
 * Once an unordered stream has a lease, the completed point of its shared page counts too.
 *
 * tools/selftests/model/lease.pml checks this under weak ordering.
 */
#ifndef _UAPI_LINUX_DEVMEMPOOL_LEASE_H
#define _UAPI_LINUX_DEVMEMPOOL_LEASE_H

#include "devmempool.h"

#define DEVMEMPOOL_IOC_LEASE		_IO(DEVMEMPOOL_IOC_TYPE, 0x1d)

/* Changes with anything in this file. */
#define DEVMEMPOOL_LEASE_VERSION	0x6c65617365000002ULL

#define DEVMEMPOOL_TABLE_OFFSET		(DEVMEMPOOL_REGION_PAGE_OFFSET + ((__u64)1 << 41))
#define DEVMEMPOOL_TABLE_BYTES		(256U << 20)

/* A leased block's handle has this bit, and as its slot this first one plus its node's index. */
#define DEVMEMPOOL_LEASED_HANDLE	((__u64)1 << 63)
#define DEVMEMPOOL_FIRST_LEASED_SLOT	(1U << (DEVMEMPOOL_HANDLE_SLOT_BITS - 1))

/*
 * A live block's tag is its handle, and a pending one's is that without DEVMEMPOOL_LEASED_HANDLE.
 * A hole's is from 1 to this. Any other means nothing to the module.
 */
#define DEVMEMPOOL_LAST_HOLE_TAG	0x7fff

/**
 * enum devmempool_taken - what the module has done with a node; the library only clears it
 * @DEVMEMPOOL_TAKEN_MEMORY: this hole, or this pending block, is no longer lent
 * @DEVMEMPOOL_TAKEN_BLOCK: this live block has become an ordinary one, with the same handle. The
 *	node must not be used again yet
 * @DEVMEMPOOL_TAKEN_ENDED: that block has been freed
 * @DEVMEMPOOL_TAKEN_SOON: the module is about to take this block, or to clear this again
 */
enum devmempool_taken {
	DEVMEMPOOL_TAKEN_MEMORY = 1,
	DEVMEMPOOL_TAKEN_BLOCK = 2,
	DEVMEMPOOL_TAKEN_ENDED = 3,
	DEVMEMPOOL_TAKEN_SOON = 4,
};

/**
 * struct devmempool_node - a block or a hole
 * @tag: what it is. Stored last, with release order
 * @start: its device address
 * @end: the address after its last byte
 * @to_offset: added to @start, gives its offset in the region
 * @below: the library's own
 * @above: likewise
 * @next: likewise
 * @previous: likewise, for a hole
 * @slack: for a block, the bytes that it has beyond those that were asked for
 * @stamp: for a pending block, its point, as for DEVMEMPOOL_FREE_AT_POINT
 * @note: for a block, a link to its note; or 0
 * @taken: enum devmempool_taken, or 0
 * @open_start: the library's own. In an offer: the page before it is unused, so it is best used last
 * @open_end: likewise, for the page after it
 * @unused: nothing
 */
struct devmempool_node {
	__aligned_u64 tag;
	__aligned_u64 start;
	__aligned_u64 end;
	__aligned_u64 to_offset;
	__u32 below;
	__u32 above;
	__u32 next;
	union {
		__u32 previous;
		__u32 slack;
	};
	__aligned_u64 stamp;
	__u32 note;
	__u8 taken;
	__u8 open_start;
	__u8 open_end;
	__u8 unused;
};

/**
 * struct devmempool_note - what only some blocks have, in place of two nodes of one page
 * @no_tag: 0
 * @label: its label, which may be empty
 * @session: its session, or 0
 * @stamp: a point that it waits for whichever its free names, in the form of a node's
 * @references: its references. Storing this makes a call take effect, as storing a tag does
 * @slots: the slots of a windowed block, or 0
 * @no_tag2: 0
 * @user: the id of another stream that uses it, or 0
 * @user_point: once it is pending, what that stream had submitted
 * @exportable: it was asked for with DEVMEMPOOL_ALLOC_EXPORTABLE, and its slack has been zeroed
 * @taken_references: module: the references that it found when it took the block
 * @node: the library's own
 * @next: likewise
 * @previous: likewise
 * @unused: nothing
 * @own: likewise
 */
struct devmempool_note {
	__aligned_u64 no_tag;
	char label[DEVMEMPOOL_LABEL_SIZE];
	__aligned_u64 session;
	__aligned_u64 stamp;
	__u32 references;
	__u32 slots;
	__aligned_u64 no_tag2;
	__aligned_u64 user;
	__aligned_u64 user_point;
	__u32 exportable;
	__u32 taken_references;
	__u32 node;
	__u32 next;
	__u32 previous;
	__u32 unused;
	__aligned_u64 own[2];
};

#define DEVMEMPOOL_LEASE_OFFERS		31

/**
 * struct devmempool_lease_head - the start of a lease's first page; the rest is the library's own
 * @none: what the link 0 leads to
 * @offers: the holes that LEASE has just lent. The library clears each one's tag once it has the
 *	memory in a hole of its own, and the next LEASE takes back any other
 * @lock: odd while a thread has it; counts up
 * @attention: set and cleared by the module. While it is set the lease is closed
 * @has_notes: set before the first note is used
 * @unused: nothing
 * @allocations: the blocks that have been placed
 * @frees: those of them that have been freed here
 * @requested: the bytes that the live ones asked for. A block that the module takes stays in this
 * @occupied: the bytes of live and pending ones, likewise
 * @peak_requested: the library raises this to @requested, and the module lowers it to that again
 * @peak_occupied: likewise
 * @first_serial: module: a random start for handles, so that they mean nothing elsewhere
 */
struct devmempool_lease_head {
	struct devmempool_node none;
	struct devmempool_node offers[DEVMEMPOOL_LEASE_OFFERS];
	__u32 lock;
	__u32 attention;
	__u32 has_notes;
	__u32 unused;
	__aligned_u64 allocations;
	__aligned_u64 frees;
	__aligned_u64 requested;
	__aligned_u64 occupied;
	__aligned_u64 peak_requested;
	__aligned_u64 peak_occupied;
	__aligned_u64 first_serial;
};

#define DEVMEMPOOL_LEASE_RETURNS	4
/* If it has no block and no other stream has memory, take the holes back and place as when new. */
#define DEVMEMPOOL_LEASE_AFRESH		(1U << 0)

/**
 * struct devmempool_lease - DEVMEMPOOL_IOC_LEASE: start a stream's lease, open it, or add to it
 * @size: sizeof(struct devmempool_lease)
 * @flags: DEVMEMPOOL_LEASE_AFRESH, or 0
 * @stream: the stream, not 0
 * @version: DEVMEMPOOL_LEASE_VERSION (EPROTO otherwise)
 * @length: offer a hole of this size, if there is one to be had; with 0, only what is cached
 * @alignment: of that hole's start; a power of two, or 0
 * @returned: links to holes that are given back first, or 0
 * @table_bytes: how much of the table the library has mapped
 * @pages: how many more pages of it are wanted, beside the head; fewer may be dealt
 * @out_open: 1 if the lease is open. With 0, of the rest only @out_head counts
 * @out_head: where in the table the head is, once the stream has a lease; else all ones
 * @out_nodes: a link to the pages that have been dealt. They are zeroed, but for the @taken of
 *	nodes whose blocks have outlived an earlier stream
 * @out_bytes: their bytes
 * @out_offers: how many offers there are, from the first
 * @out_from_top: 1 if blocks are best placed at the top of their holes, 0 for the bottom
 * @out_taken: since the lease was last open, nothing shorter than this has been taken
 * @out_unit: the unit
 * @out_large: a block of this size or more is best placed on the side away from @out_centre
 * @out_centre: a device address
 * @out_shift: added to an address of the lease, gives the one that the client has named for it
 * @out_unused_start: the unused pages between the open holes, which are not lent
 * @out_unused_end: their end
 *
 * The caller has the lock, if there is a lease. The call never waits for memory, and counts
 * no failure. After an error the lease is closed.
 */
struct devmempool_lease {
	__u32 size;
	__u32 flags;
	__aligned_u64 stream;
	__aligned_u64 version;
	__aligned_u64 length;
	__aligned_u64 alignment;
	__u32 returned[DEVMEMPOOL_LEASE_RETURNS];
	__u32 table_bytes;
	__u32 pages;
	__u32 out_open;
	__u32 out_head;
	__u32 out_nodes;
	__u32 out_bytes;
	__u32 out_offers;
	__u32 out_from_top;
	__aligned_u64 out_taken;
	__aligned_u64 out_unit;
	__aligned_u64 out_large;
	__aligned_u64 out_centre;
	__aligned_u64 out_shift;
	__aligned_u64 out_unused_start;
	__aligned_u64 out_unused_end;
};

#endif /* _UAPI_LINUX_DEVMEMPOOL_LEASE_H */
