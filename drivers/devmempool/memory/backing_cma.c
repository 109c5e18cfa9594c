// SPDX-License-Identifier: GPL-2.0
/*
 * backing=cma: runs from a CMA area, reached through the DMA API.
 *
 * A run is taken in the name of our own device and mapped for the bound one
 * like any other memory, so that it can outlive the bound device.
 */
#include <linux/dma-map-ops.h>
#include <linux/platform_device.h>

#include "compat.h"
#include "limits.h"
#include "memory/memory.h"

/*
 * dma_alloc_pages() refuses highmem. An allocation with no mapping takes it, but its
 * cookie is known to be the first page only when the device has no DMA operations.
 */
static bool takes_unmapped(struct device *own)
{
	return IS_ENABLED(CONFIG_HIGHMEM) && !get_dma_ops(own);
}

/* For a single page, the DMA API would not try the default area. */
static size_t run_size(const struct dmp_chunk *chunk)
{
	return max_t(size_t, chunk->size, 2 * PAGE_SIZE);
}

static void free_run(struct dmp_chunk *chunk, struct page *page)
{
	struct device *own = &chunk->memory->dma.own->dev;
	size_t size = run_size(chunk);

	if (takes_unmapped(own))
		dma_free_attrs(own, size, page, chunk->cookie, DMA_ATTR_NO_KERNEL_MAPPING);
	else
		dma_free_pages(own, size, page, chunk->cookie, DMA_BIDIRECTIONAL);
}

static struct page *alloc_run(struct dmp_chunk *chunk)
{
	struct device *own = &chunk->memory->dma.own->dev;
	gfp_t gfp = GFP_KERNEL | __GFP_NORETRY | __GFP_NOWARN;
	size_t size = run_size(chunk);
	struct page *page;
	dma_addr_t handle;

	if (takes_unmapped(own))
		page = dma_alloc_attrs(own, size, &handle, gfp, DMA_ATTR_NO_KERNEL_MAPPING);
	else
		page = dma_alloc_pages(own, size, &handle, DMA_BIDIRECTIONAL, gfp);
	if (!page)
		return NULL;
	chunk->cookie = handle;
	/*
	 * When the area cannot serve, the DMA API takes the host's memory from the page
	 * allocator. CMA counts every page of a run, and the page allocator only the first.
	 */
	if (page_ref_count(pfn_to_page(page_to_pfn(page) + 1)))
		return page;
	free_run(chunk, page);
	return NULL;
}

static int cma_take(struct dmp_chunk *chunk, struct dmp_config *config, u64 end)
{
	struct device *own = &chunk->memory->dma.own->dev;
	struct page *page = NULL;
	int err;

	if (!IS_ENABLED(CONFIG_DMA_CMA))
		return dmp_config_fail(config, -EOPNOTSUPP,
				       "this kernel has no CONFIG_DMA_CMA: use backing system or reserved");
	if (chunk == &chunk->memory->base) {
		dmp_share_cma_area(own, chunk->memory->dma.dev);
		own->coherent_dma_mask = min_t(u64, end - 1, DMA_BIT_MASK(64));
	}
	if (chunk->size <= SIZE_MAX)
		page = alloc_run(chunk);
	if (!page)
		return dmp_config_fail(config, -ENOMEM,
				       "CMA has no run of %lluK within the DMA mask of %u bits: lower size, or boot with a larger or lower cma=",
				       chunk->size >> 10, chunk->memory->dma.bits);
	err = dmp_chunk_add(chunk, PFN_PHYS(page_to_pfn(page)), chunk->size);
	if (err)
		free_run(chunk, page);
	return err;
}

static void cma_give_back(struct dmp_chunk *chunk)
{
	if (chunk->nr_runs)
		free_run(chunk, pfn_to_page(PHYS_PFN(chunk->runs[0].phys)));
}

const struct dmp_backing dmp_backing_cma = {
	.capabilities = DEVMEMPOOL_CAP_CPU,
	.take = cma_take,
	.release = cma_give_back,
};
