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
#define DMP_CHUNK_BLOCKS	51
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
	struct dmp_block *unused;
};

/**
 * struct dmp_stock - what a stream has in hand, under its own lock
 * @unused: records
 * @nr_unused: how many
 * @serials: how many serial numbers
 * @serial: the last one used
 * @last_run: how many it took last time
 * @chunk: the chunk that it looked in last, or NULL
 * @chunk_index: which one that is
 */
struct dmp_stock {
	struct dmp_block *unused;
	unsigned int nr_unused;
	unsigned int serials;
	u64 serial;
	unsigned int last_run;
	u32 chunk_index;
	struct dmp_block *chunk;
};

static inline void dmp_unused_push(struct dmp_block **unused, struct dmp_block *block)
{
	block->next_unused = *unused;
	*unused = block;
}

static inline struct dmp_block *dmp_unused_pop(struct dmp_block **unused)
{
	struct dmp_block *block = *unused;

	*unused = block->next_unused;
	return block;
}

static inline struct dmp_block *dmp_chunk_find(struct dmp_block *chunk, u64 handle)
{
	unsigned long index = handle % DMP_CHUNK_SLOTS;

	if (unlikely(!chunk || index >= DMP_CHUNK_BLOCKS))
		return NULL;
	return &chunk[array_index_nospec(index, DMP_CHUNK_BLOCKS)];
}

static inline u32 dmp_chunk_of(u64 handle)
{
	return DEVMEMPOOL_HANDLE_SLOT(handle) / DMP_CHUNK_SLOTS;
}

/* The record in the slot of @handle, whatever it is being used for; or NULL. */
static inline struct dmp_block *dmp_handles_find(struct dmp_handles *handles, u64 handle)
{
	return dmp_chunk_find(xa_load(&handles->chunks, dmp_chunk_of(handle)), handle);
}

/* The same, and quicker while a stream's handles stay in one chunk. */
static inline struct dmp_block *dmp_stock_find(struct dmp_stock *stock, struct dmp_handles *handles,
					       u64 handle)
{
	if (unlikely(!stock->chunk || stock->chunk_index != dmp_chunk_of(handle))) {
		stock->chunk_index = dmp_chunk_of(handle);
		stock->chunk = xa_load(&handles->chunks, stock->chunk_index);
	}
	return dmp_chunk_find(stock->chunk, handle);
}

void dmp_handles_init(struct dmp_handles *handles);
void dmp_handles_fini(struct dmp_handles *handles);
void dmp_stock_renew(struct dmp_stock *stock);
int dmp_stock_fill(struct dmp_stock *stock, struct dmp_handles *handles);
void dmp_stock_drain(struct dmp_stock *stock, struct dmp_handles *handles, unsigned int keep);

/* Whether dmp_stock_pop() may be called @count times. */
static inline bool dmp_stock_has(struct dmp_stock *stock, u32 count)
{
	if (unlikely(stock->nr_unused < count))
		return false;
	if (unlikely(stock->serials < count))
		dmp_stock_renew(stock);
	return true;
}

/* Gives a record a new handle. The stock has a serial number. */
static inline void dmp_stock_rename(struct dmp_stock *stock, struct dmp_block *block)
{
	stock->serials--;
	block->handle = ++stock->serial << DEVMEMPOOL_HANDLE_SLOT_BITS |
			DEVMEMPOOL_HANDLE_SLOT(block->handle);
}

/* An unused record with a new handle. */
static inline struct dmp_block *dmp_stock_pop(struct dmp_stock *stock)
{
	struct dmp_block *block = dmp_unused_pop(&stock->unused);

	stock->nr_unused--;
	dmp_stock_rename(stock, block);
	return block;
}

/* The same, filling the stock if need be; or an ERR_PTR(). */
static inline struct dmp_block *dmp_stock_take(struct dmp_stock *stock, struct dmp_handles *handles)
{
	int err = likely(dmp_stock_has(stock, 1)) ? 0 : dmp_stock_fill(stock, handles);

	return err ? ERR_PTR(err) : dmp_stock_pop(stock);
}

static inline void dmp_stock_put(struct dmp_stock *stock, struct dmp_handles *handles,
				 struct dmp_block *block)
{
	dmp_unused_push(&stock->unused, block);
	if (unlikely(++stock->nr_unused > DMP_STOCK_BLOCKS))
		dmp_stock_drain(stock, handles, DMP_STOCK_BLOCKS - DMP_CHUNK_BLOCKS);
}

#endif /* _DEVMEMPOOL_HANDLE_H */
