/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A block's record. It belongs to one stream, whose lock guards it, from when it
 * is built until its memory can be reused. What only some blocks need is in a
 * separate detail, so that a plain block costs this record and one span.
 */
#ifndef _DEVMEMPOOL_BLOCK_H
#define _DEVMEMPOOL_BLOCK_H

#include <devmempool/extents.h>
#include <devmempool/import.h>
#include <devmempool/session.h>
#include <devmempool/timeline.h>

struct dmp_stream;

/**
 * enum dmp_block_state - where a record is in its life
 * @DMP_BLOCK_UNUSED: no block has it
 * @DMP_BLOCK_BUILDING: one thread is getting its memory; no handle finds it
 * @DMP_BLOCK_LIVE: its handle is valid
 * @DMP_BLOCK_EXPORTED: freed, and waiting for its dma-bufs
 * @DMP_BLOCK_SHARED: freed, and waiting for another stream
 * @DMP_BLOCK_PENDING: freed, and waiting for its own stream
 */
enum dmp_block_state {
	DMP_BLOCK_UNUSED,
	DMP_BLOCK_BUILDING,
	DMP_BLOCK_LIVE,
	DMP_BLOCK_EXPORTED,
	DMP_BLOCK_SHARED,
	DMP_BLOCK_PENDING,
};

/**
 * struct dmp_use - another stream that uses a block
 * @timeline: its timeline
 * @stream: its id
 * @point: what it had submitted when the block was freed
 */
struct dmp_use {
	struct dmp_timeline *timeline;
	u64 stream;
	u64 point;
};

/**
 * struct dmp_detail - the rest of a block
 * @label: its label
 * @member: its session
 * @extents: its spans, unless the record has the only one
 * @window: the file offsets that show @extents, or NULL
 * @import: the dma-buf that it is, or NULL
 * @reserve: the bytes of CPU range of an expandable or scattered block
 * @granule: an expandable block or an arena grows by multiples of this
 * @align: the alignment of what it grows by
 * @max_extents: the most extents that it may have
 * @slots: the slots of a windowed block
 * @exports: dma-bufs made from it
 * @nr_uses: entries of @uses
 * @uses: the other streams that use it; it waits for the last one first
 * @stamp: its own stamp, while it waits for those
 */
struct dmp_detail {
	char label[DEVMEMPOOL_LABEL_SIZE];
	struct dmp_member member;
	struct dmp_extents extents;
	struct dmp_span *window;
	struct dmp_import *import;
	u64 reserve;
	u64 granule;
	u64 align;
	u32 max_extents;
	u32 slots;
	u32 exports;
	u32 nr_uses;
	struct dmp_use *uses;
	u64 stamp;
};

/**
 * struct dmp_block - a record
 * @handle: its handle; the slot in it never changes
 * @stream: its stream, or NULL if it is unused; may be read with no lock
 * @span: its memory, if that is one span that is not in @detail
 * @detail: the rest, or NULL
 * @node: its place in a list, unless it is unused, shared or pending
 * @stamp: the point of its stream that its memory must wait for, so far
 * @requested: the size that was asked for
 * @awaits: while it is shared or pending, its place among such blocks; the key is its stamp
 * @earliest: while it is pending, the least stamp in its subtree
 * @next_unused: chains unused records
 * @references: its reference count
 * @state: enum dmp_block_state
 * @kind: enum devmempool_kind
 * @whole_pages: it was asked to be exportable
 */
struct dmp_block {
	u64 handle;
	struct dmp_stream *stream;
	struct dmp_span *span;
	struct dmp_detail *detail;
	union {
		struct {
			struct list_head node;
			u64 stamp;
			u64 requested;
		};
		struct {
			struct dmp_keyed awaits;
			u64 earliest;
		};
		struct dmp_block *next_unused;
	};
	u32 references;
	u8 state;
	u8 kind;
	bool whole_pages;
};

/* How many spans of the region it has; an imported block has none. */
static inline u32 dmp_block_nr_spans(const struct dmp_block *block)
{
	if (likely(block->span))
		return 1;
	return block->detail ? block->detail->extents.count : 0;
}

static inline struct dmp_span *dmp_block_span(const struct dmp_block *block, u32 index)
{
	return block->span ?: block->detail->extents.at[index].span;
}

/* The bytes of those spans. */
static inline u64 dmp_block_len(const struct dmp_block *block)
{
	if (likely(block->span))
		return block->span->len;
	return block->detail ? dmp_extents_len(&block->detail->extents) : 0;
}

static inline u32 dmp_block_nr_extents(const struct dmp_block *block)
{
	if (block->kind == DEVMEMPOOL_KIND_IMPORTED)
		return block->detail->import->count;
	return dmp_block_nr_spans(block);
}

static inline bool dmp_block_is_exported(const struct dmp_block *block)
{
	return block->detail && block->detail->exports;
}

static inline const char *dmp_block_label(const struct dmp_block *block)
{
	return block->detail ? block->detail->label : "";
}

void dmp_block_describe_extents(const struct dmp_block *block, const struct dmp_memory *memory,
				struct devmempool_block *out);

static inline void dmp_span_describe(const struct dmp_span *span, const struct dmp_memory *memory,
				     struct devmempool_block *out)
{
	u64 address = span->start;

	out->length = span->len;
	out->address = address;
	out->offset = dmp_memory_offset(memory, address);
	out->extents = 1;
}

static inline void dmp_block_describe(const struct dmp_block *block,
				      const struct dmp_memory *memory, struct devmempool_block *out)
{
	out->handle = block->handle;
	out->kind = block->kind;
	if (likely(block->span))
		dmp_span_describe(block->span, memory, out);
	else
		dmp_block_describe_extents(block, memory, out);
}

struct dmp_detail *dmp_block_detail(struct dmp_block *block);
void dmp_detail_free(struct dmp_detail *detail);
int dmp_block_spread(struct dmp_block *block, u32 more);
struct devmempool_extent dmp_block_extent(const struct dmp_block *block,
					  const struct dmp_memory *memory, u32 index);
int dmp_block_add_use(struct dmp_block *block, struct dmp_timeline *timeline, u64 stream);
int dmp_block_cleanse(const struct dmp_block *block, struct dmp_memory *memory, bool zero);

#endif /* _DEVMEMPOOL_BLOCK_H */
