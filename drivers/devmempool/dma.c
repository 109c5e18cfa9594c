// SPDX-License-Identifier: GPL-2.0
/* Mapping a region's chunks for its device, once, and unmapping them. */
#include <linux/dma-direct.h>
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/scatterlist.h>
#include <linux/sizes.h>

#include <devmempool/dma.h>
#include <devmempool/span.h>

/* Scatterlist lengths are 32-bit. */
#define MAX_ENTRY_BYTES	SZ_1G
/* The module syncs by range, when memory changes hands. */
#define MAP_ATTRS	(DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN)

/*
 * Fills in @sg if it is not NULL, and returns how many entries that takes. No
 * entry crosses the device's segment boundary, by its address or by its place in
 * the list: an IOMMU would pad it, leaving a gap and mapping the pages next door.
 */
static size_t fill_table(const struct dmp_memory *memory, const struct devmempool_extent *extents,
			 size_t count, struct device *dev, struct scatterlist *sg)
{
	u64 boundary = dma_get_seg_boundary(dev) | ~PAGE_MASK, total = 0, done, len;
	size_t limit = min_t(size_t, dma_get_max_seg_size(dev), dma_max_mapping_size(dev));
	size_t max_len = clamp_t(size_t, round_down(limit, PAGE_SIZE), PAGE_SIZE, MAX_ENTRY_BYTES);
	size_t entries = 0, i;

	for (i = 0; i < count; i++) {
		for (done = 0; done < extents[i].length; done += len, total += len, entries++) {
			u64 phys;

			len = min_t(u64, extents[i].length - done, max_len);
			phys = dmp_memory_phys(memory, extents[i].address + done, &len);
			len = min3(len - 1, ~total & boundary, ~phys & boundary) + 1;
			if (!sg)
				continue;
			if (memory->has_pages)
				sg_set_page(sg, pfn_to_page(PHYS_PFN(phys)), len, 0);
			sg->length = len;
			sg_dma_address(sg) = phys;
			sg = sg_next(sg);
		}
	}
	return entries;
}

/**
 * dmp_dma_build_table() - make a scatterlist of whole pages of a region
 * @memory: the region's memory
 * @extents: ranges of device addresses
 * @count: how many
 * @dev: the device whose limits on segments it must keep
 * @sgt: the table. Until it is mapped, its DMA addresses are the physical ones
 *
 * Return: 0 or -ENOMEM.
 */
int dmp_dma_build_table(const struct dmp_memory *memory, const struct devmempool_extent *extents,
			size_t count, struct device *dev, struct sg_table *sgt)
{
	size_t entries = fill_table(memory, extents, count, dev, NULL);

	if (entries > UINT_MAX || sg_alloc_table(sgt, entries, GFP_KERNEL_ACCOUNT))
		return -ENOMEM;
	fill_table(memory, extents, count, dev, sgt->sgl);
	return 0;
}

/* Whether the device, given @address, would see a copy instead of the memory at @phys. */
static bool bounces(const struct dmp_dma *dma, u64 address, u64 phys)
{
	if (dma->translated)
		return iommu_iova_to_phys(iommu_get_domain_for_dev(dma->dev), address) != phys;
	return address != phys_to_dma(dma->dev, phys);
}

/* Gives each chunk its device address. One that the mapping tore apart cannot be used. */
static int read_addresses(struct dmp_memory *memory)
{
	struct dmp_chunk *chunk = memory->chunks;
	struct scatterlist *sg;
	u64 done = 0;
	int i;

	for_each_sgtable_dma_sg(&memory->dma.sgt, sg, i) {
		u64 address = sg_dma_address(sg), left = sg_dma_len(sg);

		while (left) {
			u64 len = min(left, chunk->extent.length - done);

			if (!done)
				chunk->extent.address = address;
			else if (address != chunk->extent.address + done)
				return -EIO;
			address += len;
			left -= len;
			done += len;
			if (done == chunk->extent.length) {
				chunk++;
				done = 0;
			}
		}
	}
	return 0;
}

/* The DMA API warns of a mapping that it can neither make nor bounce. */
static bool within_bus_window(const struct dmp_memory *memory)
{
	struct device *dev = memory->dma.dev;
	size_t i;

	for (i = 0; i < memory->nr_chunks; i++) {
		const struct dmp_chunk *chunk = &memory->chunks[i];
		u64 first = phys_to_dma(dev, chunk->phys), span = chunk->extent.length - 1;

		if (first == DMA_MAPPING_ERROR ||
		    phys_to_dma(dev, chunk->phys + span) != first + span)
			return false;
	}
	return true;
}

static int map_pages(struct dmp_memory *memory)
{
	struct dmp_dma *dma = &memory->dma;
	struct devmempool_extent *extents;
	size_t i;
	int err;

	/* Until now a chunk's device address is its physical one. */
	extents = kvcalloc(memory->nr_chunks, sizeof(*extents), GFP_KERNEL);
	if (!extents)
		return -ENOMEM;
	for (i = 0; i < memory->nr_chunks; i++)
		extents[i] = memory->chunks[i].extent;
	err = dmp_dma_build_table(memory, extents, memory->nr_chunks, dma->dev, &dma->sgt);
	kvfree(extents);
	if (err)
		return err;
	if (dma_map_sgtable(dma->dev, &dma->sgt, DMA_BIDIRECTIONAL, MAP_ATTRS)) {
		sg_free_table(&dma->sgt);
		return -EIO;
	}
	dma->mapped = true;
	return read_addresses(memory);
}

/* Memory with no pages is one chunk. dma_map_resource() knows of no bus offset. */
static int map_resource(struct dmp_memory *memory)
{
	struct dmp_chunk *chunk = memory->chunks;
	struct dmp_dma *dma = &memory->dma;

	if (!dma->translated) {
		chunk->extent.address = phys_to_dma(dma->dev, chunk->phys);
		return 0;
	}
	chunk->extent.address = dma_map_resource(dma->dev, chunk->phys, memory->size,
						 DMA_BIDIRECTIONAL, MAP_ATTRS);
	if (dma_mapping_error(dma->dev, chunk->extent.address))
		return -EIO;
	dma->mapped = true;
	return 0;
}

static int check_addresses(const struct dmp_memory *memory)
{
	u64 last = min(DMA_BIT_MASK(memory->dma.bits), DMP_ADDRESS_END - 1), next = 0;
	size_t i;

	for (i = 0; i < memory->nr_chunks; i++) {
		const struct dmp_chunk *chunk = &memory->chunks[i];
		u64 address = chunk->extent.address;

		if (address < next || address > last || chunk->extent.length - 1 > last - address ||
		    bounces(&memory->dma, address, chunk->phys))
			return -EIO;
		next = address + chunk->extent.length;
	}
	return 0;
}

/* Turns the chunks' physical addresses into the device's. */
int dmp_dma_map(struct dmp_memory *memory, struct dmp_config *config)
{
	bool write_combined = dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED);
	struct dmp_dma *dma = &memory->dma;
	int err;

	if (!dma->dev)
		return 0;
	/* Off x86 the device would snoop lines that the kernel's cached alias left behind. */
	if (write_combined && memory->has_pages && !dma->needs_sync && !IS_ENABLED(CONFIG_X86))
		return dmp_config_fail(config, -EOPNOTSUPP,
				       "a coherent device needs cached mappings here: drop write_combined");
	/* Those who pin a page may read it through that alias. */
	if (write_combined && !IS_ENABLED(CONFIG_X86))
		memory->capabilities &= ~DEVMEMPOOL_CAP_PINNABLE;
	if (write_combined || !dma->needs_sync)
		memory->capabilities |= DEVMEMPOOL_CAP_COHERENT;

	down_write(&dma->lock);
	err = dma->gone ? -ENODEV : dmp_dma_borrow(dma);
	if (!err) {
		if (dma->translated || within_bus_window(memory))
			err = memory->has_pages ? map_pages(memory) : map_resource(memory);
		else
			err = -EIO;
		dmp_dma_return(dma);
		err = err ?: check_addresses(memory);
	}
	up_write(&dma->lock);
	if (err == -ENODEV)
		return dmp_config_fail(config, err, "%s has just gone away: bind to another device",
				       dma->name);
	if (err == -EIO && dma->translated)
		return dmp_config_fail(config, -ENOMEM,
				       "the IOMMU has no room for %lluM within the DMA mask of %u bits: lower size or raise dma_bits",
				       memory->size >> 20, dma->bits);
	if (err == -EIO)
		return dmp_config_fail(config, -EINVAL,
				       "the device cannot reach this memory within its DMA mask of %u bits without bouncing: lower size, raise dma_bits or use an IOMMU",
				       dma->bits);
	return err;
}

static void unmap_region(struct dmp_memory *memory)
{
	struct dmp_dma *dma = &memory->dma;

	/* If an IOMMU has come or gone, the DMA API would undo the wrong kind of mapping. */
	if (dmp_device_is_translated(dma->dev) == dma->translated) {
		if (memory->has_pages)
			dma_unmap_sgtable(dma->dev, &dma->sgt, DMA_BIDIRECTIONAL, MAP_ATTRS);
		else
			dma_unmap_resource(dma->dev, memory->chunks[0].extent.address, memory->size,
					   DMA_BIDIRECTIONAL, MAP_ATTRS);
	}
	sg_free_table(&dma->sgt);
	dma->mapped = false;
}

/* Unmaps everything from the device, for good. The memory stays. */
void dmp_dma_cut_off(struct dmp_memory *memory)
{
	struct dmp_dma *dma = &memory->dma;
	struct dmp_dma_user *user, *next;

	down_write(&dma->lock);
	WRITE_ONCE(dma->gone, true);
	list_for_each_entry_safe(user, next, &dma->imports, node) {
		list_del_init(&user->node);
		user->unmap(user);
	}
	if (dma->mapped)
		unmap_region(memory);
	up_write(&dma->lock);
}
