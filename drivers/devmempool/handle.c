// SPDX-License-Identifier: GPL-2.0
/* Moving records and serial numbers between a client and its streams. */
#include <linux/slab.h>

#include <devmempool/handle.h>

/* A busy stream takes longer and longer runs, so that it seldom touches the shared counter. */
#define FIRST_RUN	1024U
#define LONGEST_RUN	(1U << 20)
#define SERIAL_BITS	(64 - DEVMEMPOOL_HANDLE_SLOT_BITS)

/* Shared by all clients, so that one's handle means nothing to another. */
static atomic64_t next_serial;

void dmp_handles_init(struct dmp_handles *handles)
{
	xa_init_flags(&handles->chunks, XA_FLAGS_ACCOUNT);
	mutex_init(&handles->lock);
	handles->unused = NULL;
}

void dmp_handles_fini(struct dmp_handles *handles)
{
	struct dmp_block *chunk;
	unsigned long index;

	xa_for_each(&handles->chunks, index, chunk) {
		kfree(chunk);
		cond_resched();
	}
	xa_destroy(&handles->chunks);
}

static int add_chunk(struct dmp_handles *handles)
{
	struct dmp_block *chunk;
	unsigned int i;

	static_assert(DMP_CHUNK_BLOCKS * sizeof(*chunk) <= SZ_4K);
	if (handles->nr_chunks == DMP_MAX_CHUNKS)
		return -EMFILE;
	chunk = kcalloc(DMP_CHUNK_BLOCKS, sizeof(*chunk), GFP_KERNEL_ACCOUNT);
	if (!chunk)
		return -ENOMEM;
	if (xa_insert(&handles->chunks, handles->nr_chunks, chunk, GFP_KERNEL_ACCOUNT)) {
		kfree(chunk);
		return -ENOMEM;
	}
	for (i = 0; i < DMP_CHUNK_BLOCKS; i++) {
		chunk[i].handle = handles->nr_chunks * DMP_CHUNK_SLOTS + i;
		dmp_unused_push(&handles->unused, &chunk[i]);
	}
	WRITE_ONCE(handles->nr_chunks, handles->nr_chunks + 1);
	return 0;
}

/* Takes a new run of serial numbers, which is more than the stock can have records. */
void dmp_stock_renew(struct dmp_stock *stock)
{
	unsigned int run = clamp(2 * stock->last_run, FIRST_RUN, LONGEST_RUN);

	static_assert(FIRST_RUN >= DMP_STOCK_BLOCKS);
	stock->serial = atomic64_fetch_add(run, &next_serial);
	/* No handle may be 0, so a run in which they wrap goes unused. */
	if ((stock->serial ^ (stock->serial + run)) >> SERIAL_BITS)
		stock->serial = atomic64_fetch_add(run, &next_serial);
	stock->serials = run;
	stock->last_run = run;
}

/* Makes sure of a record and a serial number. Returns 0, -EMFILE or -ENOMEM. */
int dmp_stock_fill(struct dmp_stock *stock, struct dmp_handles *handles)
{
	int err = 0;

	if (!stock->serials)
		dmp_stock_renew(stock);
	if (stock->nr_unused)
		return 0;
	mutex_lock(&handles->lock);
	if (!handles->unused)
		err = add_chunk(handles);
	for (; stock->nr_unused < DMP_CHUNK_BLOCKS && handles->unused; stock->nr_unused++)
		dmp_unused_push(&stock->unused, dmp_unused_pop(&handles->unused));
	mutex_unlock(&handles->lock);
	return err;
}

/* Gives the client all records but @keep. */
void dmp_stock_drain(struct dmp_stock *stock, struct dmp_handles *handles, unsigned int keep)
{
	mutex_lock(&handles->lock);
	for (; stock->nr_unused > keep; stock->nr_unused--)
		dmp_unused_push(&handles->unused, dmp_unused_pop(&stock->unused));
	mutex_unlock(&handles->lock);
}
