// SPDX-License-Identifier: GPL-2.0
/* Moving records and serial numbers between a client and its streams. */
#include <linux/slab.h>

#include <devmempool/handle.h>

#define SERIAL_RUN	1024

/* Shared by all clients, so that one's handle means nothing to another. */
static atomic64_t next_serial;

void dmp_handles_init(struct dmp_handles *handles)
{
	xa_init_flags(&handles->chunks, XA_FLAGS_ACCOUNT);
	mutex_init(&handles->lock);
	INIT_LIST_HEAD(&handles->unused);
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
		list_add_tail(&chunk[i].node, &handles->unused);
	}
	WRITE_ONCE(handles->nr_chunks, handles->nr_chunks + 1);
	return 0;
}

/* Makes sure of a record and a serial number. Returns 0, -EMFILE or -ENOMEM. */
int dmp_stock_fill(struct dmp_stock *stock, struct dmp_handles *handles)
{
	int err = 0;

	if (!stock->serials) {
		/* The first of a run goes unused, so that no handle is 0 when they wrap. */
		stock->serial = atomic64_fetch_add(SERIAL_RUN, &next_serial);
		stock->serials = SERIAL_RUN - 1;
	}
	if (stock->nr_unused)
		return 0;
	mutex_lock(&handles->lock);
	if (list_empty(&handles->unused))
		err = add_chunk(handles);
	for (; stock->nr_unused < DMP_CHUNK_BLOCKS && !list_empty(&handles->unused);
	     stock->nr_unused++)
		list_move_tail(handles->unused.next, &stock->unused);
	mutex_unlock(&handles->lock);
	return err;
}

/* Gives the client all records but @keep. */
void dmp_stock_drain(struct dmp_stock *stock, struct dmp_handles *handles, unsigned int keep)
{
	mutex_lock(&handles->lock);
	for (; stock->nr_unused > keep; stock->nr_unused--)
		list_move(stock->unused.prev, &handles->unused);
	mutex_unlock(&handles->lock);
}
