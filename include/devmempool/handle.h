/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A client's block records, and the handles that name them.
 *
 * A handle is a slot, which finds the record with no lock, and a serial number,
 * which no other block has lately had in any client. Records come in chunks
 * that last as long as the client, and each stream keeps a stock of both.
 */
#ifndef _DEVMEMPOOL_HANDLE_H
#define _DEVMEMPOOL_HANDLE_H

#include <linux/nospec.h>
#include <linux/xarray.h>

#include <devmempool/block.h>

/* A chunk fills a 4 KiB allocation; its last slots go unused. */
#define DMP_CHUNK_BLOCKS	56
#define DMP_CHUNK_SLOTS		64
#define DMP_MAX_CHUNKS		32768
#define DMP_MAX_BLOCKS		(DMP_MAX_CHUNKS * DMP_CHUNK_BLOCKS)
/* The most unused records that a stream keeps. */
#define DMP_STOCK_BLOCKS	256

/**
 * struct dmp_handles - a client's records
 * @chunks: arrays of DMP_CHUNK_BLOCKS records
 * @lock: guards what follows; inside a stream's lock
 * @nr_chunks: how many chunks
 * @unused: records that are in no stream's stock
 */
struct dmp_handles {
	struct xarray chunks;
	struct mutex lock;
	u32 nr_chunks;
	struct list_head unused;
};

/**
 * struct dmp_stock - what a stream has in hand, under its own lock
 * @unused: records
 * @nr_unused: how many
 * @serials: how many serial numbers
 * @serial: the last one used
 */
struct dmp_stock {
	struct list_head unused;
	unsigned int nr_unused;
	unsigned int serials;
	u64 serial;
};

/* The record in the slot of @handle, whatever it is being used for; or NULL. */
static inline struct dmp_block *dmp_handles_find(struct dmp_handles *handles, u64 handle)
{
	u32 slot = DEVMEMPOOL_HANDLE_SLOT(handle), index = slot % DMP_CHUNK_SLOTS;
	struct dmp_block *chunk = xa_load(&handles->chunks, slot / DMP_CHUNK_SLOTS);

	if (unlikely(!chunk || index >= DMP_CHUNK_BLOCKS))
		return NULL;
	return &chunk[array_index_nospec(index, DMP_CHUNK_BLOCKS)];
}

void dmp_handles_init(struct dmp_handles *handles);
void dmp_handles_fini(struct dmp_handles *handles);
int dmp_stock_fill(struct dmp_stock *stock, struct dmp_handles *handles);
void dmp_stock_drain(struct dmp_stock *stock, struct dmp_handles *handles, unsigned int keep);

/* An unused record with a new handle, or an ERR_PTR(). */
static inline struct dmp_block *dmp_stock_take(struct dmp_stock *stock, struct dmp_handles *handles)
{
	struct dmp_block *block;

	if (unlikely(!stock->nr_unused || !stock->serials)) {
		int err = dmp_stock_fill(stock, handles);

		if (err)
			return ERR_PTR(err);
	}
	block = list_first_entry(&stock->unused, struct dmp_block, node);
	__list_del_entry(&block->node);
	stock->nr_unused--;
	stock->serials--;
	block->handle = ++stock->serial << DEVMEMPOOL_HANDLE_SLOT_BITS |
			DEVMEMPOOL_HANDLE_SLOT(block->handle);
	return block;
}

static inline void dmp_stock_put(struct dmp_stock *stock, struct dmp_handles *handles,
				 struct dmp_block *block)
{
	list_add(&block->node, &stock->unused);
	if (unlikely(++stock->nr_unused > DMP_STOCK_BLOCKS))
		dmp_stock_drain(stock, handles, DMP_STOCK_BLOCKS - DMP_CHUNK_BLOCKS);
}

#endif /* _DEVMEMPOOL_HANDLE_H */
