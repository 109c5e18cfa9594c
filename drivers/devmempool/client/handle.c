// SPDX-License-Identifier: GPL-2.0
/* Moving unused blocks and serial numbers between a client and its streams. */
#include <linux/random.h>
#include <linux/slab.h>

#include "client/block.h"

/* A busy stream takes longer and longer runs, so that it seldom touches the shared counter. */
#define FIRST_RUN	1024U
/* Above these is the bit that marks a serial number of a lease. */
#define SERIAL_BITS	(63 - DEVMEMPOOL_HANDLE_SLOT_BITS)

/* Shared by all clients, so that one's handle means nothing to another. */
static atomic64_t next_serial;

void dmp_handles_init(struct dmp_handles *handles)
{
	xa_init_flags(&handles->pages, XA_FLAGS_ACCOUNT);
	rt_mutex_init(&handles->lock);
	handles->unused = NULL;
	atomic64_set(&handles->next_leased, get_random_u64());
}

void dmp_handles_fini(struct dmp_handles *handles)
{
	struct dmp_block *page;
	unsigned long index;

	xa_for_each(&handles->pages, index, page) {
		kfree(page);
		cond_resched();
	}
	xa_destroy(&handles->pages);
}

static int add_page(struct dmp_handles *handles)
{
	struct dmp_block *page;
	unsigned int i;

	static_assert(DMP_PAGE_BLOCKS * sizeof(*page) <= SZ_4K);
	if (handles->nr_pages == DMP_MAX_HANDLE_PAGES)
		return -EMFILE;
	page = kcalloc(DMP_PAGE_BLOCKS, sizeof(*page), GFP_KERNEL_ACCOUNT);
	if (!page)
		return -ENOMEM;
	if (xa_insert(&handles->pages, handles->nr_pages, page, GFP_KERNEL_ACCOUNT)) {
		kfree(page);
		return -ENOMEM;
	}
	for (i = 0; i < DMP_PAGE_BLOCKS; i++) {
		page[i].handle = handles->nr_pages * DMP_PAGE_SLOTS + i;
		dmp_unused_push(&handles->unused, &page[i]);
	}
	if (handles->nr_pages < DMP_FIRST_PAGES)
		/* Pairs with dmp_handles_find(). */
		smp_store_release(&handles->first_pages[handles->nr_pages], page);
	WRITE_ONCE(handles->nr_pages, handles->nr_pages + 1);
	return 0;
}

/* Deals out the @run serial numbers that follow the result. */
static u64 take_serials(atomic64_t *next, unsigned int run)
{
	u64 serial = atomic64_fetch_add(run, next);

	/* No handle may be 0, so a run in which they wrap goes unused. */
	if ((serial ^ (serial + run)) >> SERIAL_BITS)
		serial = atomic64_fetch_add(run, next);
	return serial & (BIT_ULL(SERIAL_BITS) - 1);
}

/* The first of @run for a lease. A client can waste these at will, so they are its own. */
u64 dmp_handles_lend_serials(struct dmp_handles *handles, unsigned int run)
{
	return BIT_ULL(SERIAL_BITS) + take_serials(&handles->next_leased, run) + 1;
}

/* Takes a new run of serial numbers, enough for every block that the cache can hold. */
void dmp_handle_cache_renew(struct dmp_handle_cache *cache)
{
	unsigned int run = clamp(2 * cache->last_run, FIRST_RUN, DMP_MAX_SERIALS);

	static_assert(FIRST_RUN >= DMP_CACHED_HANDLES);
	cache->serial = take_serials(&next_serial, run);
	cache->serials = run;
	cache->last_run = run;
}

/* Makes sure of a block and a serial number. Returns 0, -EMFILE or -ENOMEM. */
int dmp_handle_cache_fill(struct dmp_handle_cache *cache, struct dmp_handles *handles)
{
	int err = 0;

	if (!cache->serials)
		dmp_handle_cache_renew(cache);
	if (cache->nr_unused)
		return 0;
	rt_mutex_lock(&handles->lock);
	if (!handles->unused)
		err = add_page(handles);
	for (; cache->nr_unused < DMP_PAGE_BLOCKS && handles->unused; cache->nr_unused++)
		dmp_unused_push(&cache->unused, dmp_unused_pop(&handles->unused));
	rt_mutex_unlock(&handles->lock);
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
