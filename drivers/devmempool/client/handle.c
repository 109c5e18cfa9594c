// SPDX-License-Identifier: GPL-2.0
/* A client's pages of blocks and of its table, and the unused handles that its streams cache. */
#include <linux/slab.h>

#include "client/block.h"

/* A busy stream takes longer and longer runs, so that it seldom touches the shared counter. */
#define FIRST_RUN	1024U
#define LONGEST_RUN	(1U << 20)
/* Above these is DEVMEMPOOL_LEASED_HANDLE. */
#define SERIAL_BITS	(63 - DEVMEMPOOL_HANDLE_SLOT_BITS)

/* Shared by all clients, so that one's handle means nothing to another. */
static atomic64_t next_serial;

/**
 * struct block_page - a page of blocks; its size aligns it, so a block's address leads to it
 * @blocks: the blocks
 * @number: its place among the client's
 */
struct block_page {
	struct dmp_block blocks[DMP_PAGE_BLOCKS];
	u32 number;
};

void dmp_handles_init(struct dmp_handles *handles)
{
	xa_init_flags(&handles->pages, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	xa_init_flags(&handles->table, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	rt_mutex_init(&handles->lock);
}

static void free_table_page(struct dmp_table_page *page)
{
	free_page((unsigned long)page->nodes);
	kfree(page);
}

void dmp_handles_fini(struct dmp_handles *handles)
{
	unsigned long index;
	void *page;

	xa_for_each(&handles->pages, index, page) {
		kfree(page);
		cond_resched();
	}
	xa_for_each(&handles->table, index, page) {
		free_table_page(page);
		cond_resched();
	}
	xa_destroy(&handles->pages);
	xa_destroy(&handles->table);
}

/* The block in the slot of @handle, whatever it is being used for; or NULL. */
struct dmp_block *dmp_handles_find(struct dmp_handles *handles, u64 handle)
{
	u32 slot = DEVMEMPOOL_HANDLE_SLOT(handle), index;
	const struct dmp_table_page *nodes = dmp_handles_table_page(handles, slot);
	struct block_page *page;

	if (nodes)
		slot = READ_ONCE(nodes->adopted[slot % DMP_PAGE_NODES]) - 1;
	page = xa_load(&handles->pages, slot / DMP_PAGE_SLOTS);
	index = slot % DMP_PAGE_SLOTS;
	if (unlikely(!page || index >= DMP_PAGE_BLOCKS))
		return NULL;
	return &page->blocks[array_index_nospec(index, DMP_PAGE_BLOCKS)];
}

/* The slot of the struct, whichever its handle has. */
u32 dmp_block_slot(const struct dmp_block *block)
{
	const struct block_page *page = PTR_ALIGN_DOWN((const void *)block, SZ_4K);

	return page->number * DMP_PAGE_SLOTS + (block - page->blocks);
}

/* Adds a page of unused blocks, up to @most pages. Returns 0, -EMFILE or -ENOMEM. */
int dmp_handles_grow(struct dmp_handles *handles, u32 most, gfp_t gfp)
{
	struct block_page *page = kzalloc(SZ_4K, gfp);
	int err;

	static_assert(sizeof(*page) <= SZ_4K);
	err = page ? xa_alloc(&handles->pages, &page->number, page, XA_LIMIT(0, most - 1), gfp) :
		     -ENOMEM;
	if (err) {
		kfree(page);
		return err == -EBUSY ? -EMFILE : err;
	}
	rt_mutex_lock(&handles->lock);
	for (unsigned int i = 0; i < DMP_PAGE_BLOCKS; i++) {
		page->blocks[i].handle = page->number * DMP_PAGE_SLOTS + i;
		dmp_unused_push(&handles->unused, &page->blocks[i]);
	}
	WRITE_ONCE(handles->nr_pages, max(handles->nr_pages, page->number + 1));
	rt_mutex_unlock(&handles->lock);
	return 0;
}

/* Adds a page for @stream to the table, up to @most pages. Returns NULL if it cannot. */
struct dmp_table_page *dmp_handles_add_table_page(struct dmp_handles *handles,
						  struct dmp_stream *stream, u32 most)
{
	struct dmp_table_page *page = kzalloc(sizeof(*page), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);

	if (!page)
		return NULL;
	page->stream = stream;
	page->nodes = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (page->nodes && !xa_alloc(&handles->table, &page->number, page, XA_LIMIT(0, most - 1),
				     GFP_KERNEL_ACCOUNT))
		return page;
	free_table_page(page);
	return NULL;
}

/* Says that an adopted block is live no more, so that the library may use its node again. */
void dmp_handles_end_adopted(struct dmp_handles *handles, u64 handle)
{
	struct dmp_table_page *page = dmp_handles_table_page(handles, DEVMEMPOOL_HANDLE_SLOT(handle));
	unsigned int index = handle % DMP_PAGE_NODES;

	xa_lock(&handles->table);
	WRITE_ONCE(page->adopted[index], 0);
	/* Pairs with the library's read, after which the node may be adopted again. */
	smp_store_release(&page->nodes[index].taken, DEVMEMPOOL_TAKEN_ENDED);
	xa_unlock(&handles->table);
}

/* Deals out the @run serial numbers that follow the result. */
static u64 take_serials(unsigned int run)
{
	u64 serial = atomic64_fetch_add(run, &next_serial);

	/* No handle may be 0, so a run in which they wrap goes unused. */
	if ((serial ^ (serial + run)) >> SERIAL_BITS)
		serial = atomic64_fetch_add(run, &next_serial);
	return serial & (BIT_ULL(SERIAL_BITS) - 1);
}

/* Takes a new run of serial numbers, enough for every block that the cache can hold. */
static void renew(struct dmp_handle_cache *cache)
{
	unsigned int run = clamp(2 * cache->last_run, FIRST_RUN, LONGEST_RUN);

	static_assert(FIRST_RUN >= DMP_CACHED_HANDLES);
	cache->serial = take_serials(run);
	cache->serials = run;
	cache->last_run = run;
}

/* Whether there is a block and a serial number, or they can be had with no allocation. */
bool dmp_handle_cache_refill(struct dmp_handle_cache *cache, struct dmp_handles *handles)
{
	if (!cache->serials)
		renew(cache);
	if (cache->nr_unused)
		return true;
	rt_mutex_lock(&handles->lock);
	for (; cache->nr_unused < DMP_PAGE_BLOCKS && handles->unused; cache->nr_unused++)
		dmp_unused_push(&cache->unused, dmp_unused_pop(&handles->unused));
	rt_mutex_unlock(&handles->lock);
	return cache->nr_unused;
}

/* Makes sure of them. Returns 0, -EMFILE or -ENOMEM. */
int dmp_handle_cache_fill(struct dmp_handle_cache *cache, struct dmp_handles *handles)
{
	int err = 0;

	while (!err && !dmp_handle_cache_refill(cache, handles))
		err = dmp_handles_grow(handles, DMP_MAX_HANDLE_PAGES, GFP_KERNEL_ACCOUNT);
	return err;
}

/* Gives the client all unused blocks but @keep. */
void dmp_handle_cache_drain(struct dmp_handle_cache *cache, struct dmp_handles *handles,
			    unsigned int keep)
{
	rt_mutex_lock(&handles->lock);
	for (; cache->nr_unused > keep; cache->nr_unused--)
		dmp_unused_push(&handles->unused, dmp_unused_pop(&cache->unused));
	rt_mutex_unlock(&handles->lock);
}
