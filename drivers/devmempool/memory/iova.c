// SPDX-License-Identifier: GPL-2.0
/*
 * Device addresses that stay ours while the pages behind them change.
 *
 * The DMA API chooses addresses, and has no call that only reserves some. So it maps one blank
 * piece of memory over and over, and we unmap that in the IOMMU's domain. To give the addresses
 * back, we map the blank again, since the DMA API expects to find what it left.
 */
#include <linux/dma-map-ops.h>
#include <linux/dma-mapping.h>
#include <linux/sizes.h>

#include "compat.h"
#include "memory/memory.h"

/* The most that one call unmaps, as that cannot yield. */
#define UNMAP_STEP	SZ_256M

/* The domain that the addresses are in; or NULL once the device has left it. */
static struct iommu_domain *domain_of(const struct dmp_memory *memory)
{
	const struct dmp_dma *dma = &memory->dma;

	lockdep_assert_held(&dma->lock);
	if (dma->unmapped || iommu_get_domain_for_dev(dma->dev) != dma->domain)
		return NULL;
	return dma->domain;
}

static void unmap(struct iommu_domain *domain, struct dmp_range range)
{
	for (u64 step; (step = min_t(u64, dmp_range_len(range), UNMAP_STEP)); range.start += step) {
		iommu_unmap(domain, range.start, step);
		cond_resched();
	}
}

/* Maps all of @range or none, @step bytes a call: each time from @phys, or @onward from there. */
static int map(struct iommu_domain *domain, struct dmp_range range, u64 phys, bool onward, u64 step,
	       int prot)
{
	for (u64 at = range.start; at < range.end; at += step) {
		int err = dmp_iommu_map(domain, at, phys + (onward ? at - range.start : 0),
					min(step, range.end - at), prot);

		if (err) {
			unmap(domain, (struct dmp_range){ range.start, at });
			return err == -ENOMEM ? err : -EADDRNOTAVAIL;
		}
		cond_resched();
	}
	return 0;
}

/* An entry for more than a page could not be split while the device uses part of it. */
static u64 below_huge_entry(const struct iommu_domain *domain)
{
	unsigned long huge = domain->pgsize_bitmap & ~(2 * PAGE_SIZE - 1);

	return min_t(u64, huge ? BIT(__ffs(huge) - 1) : ULONG_MAX, SZ_4M);
}

/**
 * dmp_iova_map() - put pages behind reserved addresses
 * @iova: the addresses
 * @range: whole pages of them, which have none now
 * @phys: the first of the physical pages
 *
 * Return: 0; or with nothing mapped, -ENOMEM, -ENODEV, or -EADDRNOTAVAIL if the IOMMU refuses.
 */
int dmp_iova_map(struct dmp_iova *iova, struct dmp_range range, u64 phys)
{
	struct dmp_dma *dma = &iova->memory->dma;
	struct iommu_domain *domain;
	int err = -ENODEV;

	down_read(&dma->lock);
	domain = domain_of(iova->memory);
	if (domain && !dma->gone)
		err = map(domain, range, phys, true, below_huge_entry(domain),
			  IOMMU_READ | IOMMU_WRITE | (dev_is_dma_coherent(dma->dev) ? IOMMU_CACHE : 0));
	if (!err)
		atomic64_add(dmp_range_len(range), &iova->mapped);
	up_read(&dma->lock);
	return err;
}

/* Takes the pages from behind addresses that all have one. Then the device cannot reach them. */
void dmp_iova_unmap(struct dmp_iova *iova, struct dmp_range range)
{
	struct dmp_dma *dma = &iova->memory->dma;

	down_read(&dma->lock);
	if (domain_of(iova->memory))
		unmap(dma->domain, range);
	atomic64_sub(dmp_range_len(range), &iova->mapped);
	up_read(&dma->lock);
}

/* Asks the IOMMU what is left, since some of its drivers warn of unmapping what is not mapped. */
static void unmap_rest(struct iommu_domain *domain, const struct dmp_iova *iova)
{
	u64 left = atomic64_read(&iova->mapped), start = iova->range.start;

	for (u64 at = start; left && at <= iova->range.end; at += PAGE_SIZE) {
		cond_resched();
		if (at < iova->range.end && iommu_iova_to_phys(domain, at))
			continue;
		unmap(domain, (struct dmp_range){ start, at });
		left -= at - start;
		start = at + PAGE_SIZE;
	}
}

static void give_back(struct dmp_dma_user *user)
{
	struct dmp_iova *iova = container_of(user, struct dmp_iova, user);
	const struct dmp_paging *paging = iova->memory->paging;
	struct iommu_domain *domain = domain_of(iova->memory);

	if (domain) {
		unmap_rest(domain, iova);
		/* With no memory for page tables the addresses stay taken, and lead nowhere. */
		if (!map(domain, iova->range, page_to_phys(paging->blank), false,
			 PAGE_SIZE << paging->blank_order, IOMMU_READ))
			dma_unmap_sgtable(iova->memory->dma.dev, &iova->sgt, DMA_TO_DEVICE,
					  DMP_MAP_ATTRS);
	}
	sg_free_table(&iova->sgt);
}

static int repeat_blank(struct sg_table *sgt, const struct dmp_memory *memory, u64 len)
{
	struct device *dev = memory->dma.dev;
	u64 boundary = dma_get_seg_boundary(dev) | ~PAGE_MASK, entries;
	u32 most = min_t(u64, (PAGE_SIZE << memory->paging->blank_order) - 1, boundary) + 1;
	struct scatterlist *sg;
	int i;

	/* The device never gets this list, so only the DMA API's checker minds long entries. */
	if (IS_ENABLED(CONFIG_DMA_API_DEBUG))
		most = clamp_t(u32, rounddown_pow_of_two(dma_get_max_seg_size(dev)), PAGE_SIZE, most);
	entries = DIV_ROUND_UP_ULL(len, most);
	if (entries > INT_MAX ||
	    sg_alloc_table(sgt, entries, GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN))
		return -ENOMEM;
	for_each_sgtable_sg(sgt, sg, i) {
		sg_set_page(sg, memory->paging->blank, min_t(u64, len, most), 0);
		len -= sg->length;
	}
	return 0;
}

/* Whether the DMA API has given one run of @len addresses that the device can reach. */
static bool read_range(struct dmp_iova *iova, u64 len)
{
	struct dmp_range *range = &iova->range;
	struct scatterlist *sg;
	int i;

	range->start = sg_dma_address(iova->sgt.sgl);
	range->end = range->start;
	for_each_sgtable_dma_sg(&iova->sgt, sg, i)
		if (sg_dma_address(sg) == range->end)
			range->end += sg_dma_len(sg);
	return dmp_range_len(*range) == len && PAGE_ALIGNED(range->start) &&
	       range->end - 1 <= min(DMA_BIT_MASK(iova->memory->dma.bits), DMP_ADDRESS_END - 1);
}

static int take_addresses(struct dmp_iova *iova, u64 len)
{
	struct iommu_domain *domain = domain_of(iova->memory);
	struct dmp_dma *dma = &iova->memory->dma;
	int err = domain && !dma->gone ? dmp_dma_borrow(dma) : -ENODEV;

	if (err)
		return err;
	err = dma_map_sgtable(dma->dev, &iova->sgt, DMA_TO_DEVICE, DMP_MAP_ATTRS);
	dmp_dma_return(dma);
	if (err)
		return -EADDRNOTAVAIL;
	if (!read_range(iova, len)) {
		dma_unmap_sgtable(dma->dev, &iova->sgt, DMA_TO_DEVICE, DMP_MAP_ATTRS);
		return -EADDRNOTAVAIL;
	}
	unmap(domain, iova->range);
	dmp_dma_add_user(dma, &iova->user);
	return 0;
}

/**
 * dmp_iova_reserve() - take device addresses with no pages behind them
 * @iova: takes them. They are aligned to their length, rounded up to a power of two
 * @memory: paged memory
 * @len: how many; whole pages
 *
 * Return: 0, and then call dmp_iova_release(); or -EADDRNOTAVAIL, -ENOMEM, -ENODEV or -EINTR.
 */
int dmp_iova_reserve(struct dmp_iova *iova, struct dmp_memory *memory, u64 len)
{
	int err;

	*iova = (struct dmp_iova){ .memory = memory };
	dmp_dma_user_init(&iova->user, give_back);
	/* A longer one would warn in the DMA API. */
	if (len > SIZE_MAX / 2)
		return -EADDRNOTAVAIL;
	err = repeat_blank(&iova->sgt, memory, len);
	if (err)
		return err;
	down_read(&memory->dma.lock);
	err = take_addresses(iova, len);
	up_read(&memory->dma.lock);
	if (err)
		sg_free_table(&iova->sgt);
	return err;
}

/* Unmaps what is left, and gives the addresses back, unless the device's end has done that. */
void dmp_iova_release(struct dmp_iova *iova)
{
	dmp_dma_remove_user(&iova->memory->dma, &iova->user);
}
