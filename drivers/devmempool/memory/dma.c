// SPDX-License-Identifier: GPL-2.0
/* Mapping a chunk's physical runs for the region's device, and unmapping them. */
#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/scatterlist.h>
#include <linux/sizes.h>
#include <linux/sort.h>

#include "compat.h"
#include "limits.h"
#include "memory/memory.h"

/* Scatterlist lengths are 32-bit. */
#define MAX_ENTRY_BYTES	SZ_1G

static u64 entry_limit(u64 bytes)
{
	return clamp_t(u64, round_down(bytes, PAGE_SIZE), PAGE_SIZE, MAX_ENTRY_BYTES);
}

/*
 * Fills in @sg if it is not NULL, and returns how many entries that takes. No
 * entry crosses the device's segment boundary, by its address or by its place in
 * the list: an IOMMU would pad it, leaving a gap and mapping the pages next door.
 * With @physical, the extents are physical addresses already.
 */
static size_t fill_table(const struct dmp_memory *memory, const struct devmempool_extent *extents,
			 size_t count, bool physical, struct device *dev, unsigned int max_segment,
			 struct scatterlist *sg)
{
	u64 boundary = dma_get_seg_boundary(dev) | ~PAGE_MASK, total = 0, done, len;
	u64 max_len = entry_limit(max_segment), max_bounce = entry_limit(dma_max_mapping_size(dev));
	bool direct = dmp_device_is_direct(dev);
	size_t entries = 0, i;

	for (i = 0; i < count; i++) {
		for (done = 0; done < extents[i].length; done += len, total += len, entries++) {
			u64 phys = extents[i].address + done;

			len = min_t(u64, extents[i].length - done, max_len);
			if (!physical)
				phys = dmp_memory_phys(memory, phys, &len);
			len = min3(len - 1, ~total & boundary, ~phys & boundary) + 1;
			if (!direct || !dmp_device_reaches(dev, phys, len))
				len = min(len, max_bounce);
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

static int build_table(const struct dmp_memory *memory, const struct devmempool_extent *extents,
		       size_t count, bool physical, struct device *dev, unsigned int max_segment,
		       struct sg_table *sgt)
{
	size_t entries = fill_table(memory, extents, count, physical, dev, max_segment, NULL);

	if (entries > UINT_MAX ||
	    sg_alloc_table(sgt, entries, GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN))
		return -ENOMEM;
	fill_table(memory, extents, count, physical, dev, max_segment, sgt->sgl);
	return 0;
}

/**
 * dmp_dma_build_table() - make a scatterlist of whole pages of a region
 * @memory: the region's memory
 * @extents: ranges of device addresses
 * @count: how many
 * @dev: the device that it will be mapped for
 * @max_segment: the most bytes in an entry
 * @sgt: the table. Until it is mapped, its DMA addresses are the physical ones
 *
 * Return: 0 or -ENOMEM.
 */
int dmp_dma_build_table(const struct dmp_memory *memory, const struct devmempool_extent *extents,
			size_t count, struct device *dev, unsigned int max_segment,
			struct sg_table *sgt)
{
	return build_table(memory, extents, count, false, dev, max_segment, sgt);
}

/* Whether the device, given @address, would see a copy instead of the memory at @phys. */
static bool bounces(const struct dmp_dma *dma, u64 address, u64 phys)
{
	if (dma->translated)
		return dmp_dma_phys(dma, address) != phys;
	return address != phys_to_dma(dma->dev, phys);
}

/* Gives each physical run its device address. One that the mapping tore apart cannot be used. */
static int read_addresses(struct dmp_chunk *chunk)
{
	struct dmp_phys_run *run = chunk->runs;
	struct scatterlist *sg;
	u64 done = 0;
	int i;

	for_each_sgtable_dma_sg(&chunk->sgt, sg, i) {
		u64 address = sg_dma_address(sg), left = sg_dma_len(sg);

		while (left) {
			u64 len = min(left, run->extent.length - done);

			if (!done)
				run->extent.address = address;
			else if (address != run->extent.address + done)
				return -EIO;
			address += len;
			left -= len;
			done += len;
			if (done == run->extent.length) {
				run++;
				done = 0;
			}
		}
	}
	return 0;
}

/* The DMA API warns of a mapping that it can neither make nor bounce. */
static bool within_bus_window(const struct dmp_chunk *chunk)
{
	struct device *dev = chunk->memory->dma.dev;
	size_t i;

	for (i = 0; i < chunk->nr_runs; i++) {
		const struct dmp_phys_run *run = &chunk->runs[i];
		u64 first = phys_to_dma(dev, run->phys), span = run->extent.length - 1;

		if (first == DMA_MAPPING_ERROR ||
		    phys_to_dma(dev, run->phys + span) != first + span)
			return false;
	}
	return true;
}

static int map_pages(struct dmp_chunk *chunk)
{
	struct dmp_dma *dma = &chunk->memory->dma;
	struct devmempool_extent *extents;
	size_t i;
	int err;

	extents = kvcalloc(chunk->nr_runs, sizeof(*extents), GFP_KERNEL | __GFP_RETRY_MAYFAIL);
	if (!extents)
		return -ENOMEM;
	for (i = 0; i < chunk->nr_runs; i++)
		extents[i] = chunk->runs[i].extent;
	err = build_table(chunk->memory, extents, chunk->nr_runs, true, dma->dev,
			  dma_get_max_seg_size(dma->dev), &chunk->sgt);
	kvfree(extents);
	if (err)
		return err;
	if (dma_map_sgtable(dma->dev, &chunk->sgt, DMA_BIDIRECTIONAL, DMP_MAP_ATTRS)) {
		sg_free_table(&chunk->sgt);
		return -EIO;
	}
	dmp_dma_add_user(dma, &chunk->user);
	return read_addresses(chunk);
}

/* Memory with no pages is one physical run. dma_map_resource() knows of no bus offset. */
static int map_resource(struct dmp_chunk *chunk)
{
	struct dmp_phys_run *run = chunk->runs;
	struct dmp_dma *dma = &chunk->memory->dma;

	if (!dma->translated) {
		run->extent.address = phys_to_dma(dma->dev, run->phys);
		return 0;
	}
	run->extent.address = dma_map_resource(dma->dev, run->phys, chunk->size,
					       DMA_BIDIRECTIONAL, DMP_MAP_ATTRS);
	if (dma_mapping_error(dma->dev, run->extent.address))
		return -EIO;
	dmp_dma_add_user(dma, &chunk->user);
	return 0;
}

static void unmap_runs(struct dmp_chunk *chunk, size_t count)
{
	while (count--)
		dma_unmap_page_attrs(chunk->memory->dma.dev, chunk->runs[count].extent.address,
				     chunk->runs[count].extent.length, DMA_BIDIRECTIONAL,
				     DMP_MAP_ATTRS);
}

static int compare_addresses(const void *a, const void *b)
{
	const struct dmp_phys_run *x = a, *y = b;

	return (x->extent.address > y->extent.address) - (x->extent.address < y->extent.address);
}

/* Sorts runs by their device addresses. */
void dmp_runs_sort(struct dmp_phys_run *runs, size_t count)
{
	sort(runs, count, sizeof(*runs), compare_addresses, NULL);
}

/*
 * Maps each physical run whole, where a scatterlist would tear it. An untrusted device's
 * limit on a mapping's size is that of a bounce buffer, which whole pages do not need.
 */
static int map_runs(struct dmp_chunk *chunk)
{
	struct dmp_phys_run *runs = chunk->runs;
	struct dmp_dma *dma = &chunk->memory->dma;
	size_t i;

	for (i = 0; i < chunk->nr_runs; i++) {
		dma_addr_t address = dma_map_page_attrs(dma->dev,
							pfn_to_page(PHYS_PFN(runs[i].phys)), 0,
							runs[i].extent.length, DMA_BIDIRECTIONAL,
							DMP_MAP_ATTRS);

		if (dma_mapping_error(dma->dev, address)) {
			unmap_runs(chunk, i);
			return -EIO;
		}
		runs[i].extent.address = address;
		cond_resched();
	}
	dmp_dma_add_user(dma, &chunk->user);
	dmp_runs_sort(runs, chunk->nr_runs);
	return 0;
}

static int map_chunk(struct dmp_chunk *chunk)
{
	if (!chunk->memory->has_pages)
		return map_resource(chunk);
	if (chunk->memory->dma.piecemeal)
		return map_runs(chunk);
	return map_pages(chunk);
}

static int check_addresses(const struct dmp_chunk *chunk)
{
	u64 last = min(DMA_BIT_MASK(chunk->memory->dma.bits), DMP_ADDRESS_END - 1), next = 0;
	size_t i;

	for (i = 0; i < chunk->nr_runs; i++) {
		const struct dmp_phys_run *run = &chunk->runs[i];
		u64 address = run->extent.address;

		if (address < next || address > last || run->extent.length - 1 > last - address ||
		    bounces(&chunk->memory->dma, address, run->phys))
			return -EIO;
		next = address + run->extent.length;
	}
	return 0;
}

static int explain_iommu(const struct dmp_chunk *chunk, struct dmp_config *config)
{
	const struct dmp_dma *dma = &chunk->memory->dma;

	if (dma->mask_in_use)
		return dmp_config_fail(config, -EADDRNOTAVAIL,
				       "the IOMMU did not fit %lluM into %u bits, going by the driver's DMA mask of %u bits: lower size, drop dma_bits, or give the device a uio driver",
				       chunk->size >> 20, dma->bits, fls64(dma->own_mask));
	if (dma->piecemeal)
		return dmp_config_fail(config, -EADDRNOTAVAIL,
				       "%s, so each run of pages is mapped by itself, and one found no room within the DMA mask of %u bits: lower size or raise dma_bits",
				       IS_ENABLED(CONFIG_ARM) ? "this is 32-bit ARM's IOMMU" :
				       "the device is untrusted", dma->bits);
	return dmp_config_fail(config, -EADDRNOTAVAIL,
			       "the IOMMU has no room for %lluM within the DMA mask of %u bits: lower size or raise dma_bits",
			       chunk->size >> 20, dma->bits);
}

/* Works out what new memory can do for its device, or says why the two do not go together. */
int dmp_dma_check(struct dmp_memory *memory, struct dmp_config *config)
{
	bool write_combined = dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED);
	struct dmp_dma *dma = &memory->dma;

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
	return 0;
}

static void unmap_chunk(struct dmp_dma_user *user)
{
	struct dmp_chunk *chunk = container_of(user, struct dmp_chunk, user);
	struct dmp_dma *dma = &chunk->memory->dma;

	/* If an IOMMU has come or gone, the DMA API would undo the wrong kind of mapping. */
	if (dmp_device_is_translated(dma->dev) == dma->translated) {
		if (chunk->sgt.sgl)
			dma_unmap_sgtable(dma->dev, &chunk->sgt, DMA_BIDIRECTIONAL, DMP_MAP_ATTRS);
		else if (chunk->memory->has_pages)
			unmap_runs(chunk, chunk->nr_runs);
		else
			dma_unmap_resource(dma->dev, chunk->runs[0].extent.address, chunk->size,
					   DMA_BIDIRECTIONAL, DMP_MAP_ATTRS);
	}
	sg_free_table(&chunk->sgt);
}

/* Turns the physical runs' physical addresses into the device's. */
int dmp_dma_map(struct dmp_chunk *chunk)
{
	struct dmp_dma *dma = &chunk->memory->dma;
	int err;

	if (!dma->dev)
		return 0;
	chunk->user.unmap = unmap_chunk;
	down_read(&dma->lock);
	err = dma->gone ? -ENODEV : dmp_dma_borrow(dma);
	if (!err) {
		if (dma->translated || within_bus_window(chunk))
			err = map_chunk(chunk);
		else
			err = -EIO;
		dmp_dma_return(dma);
		err = err ?: check_addresses(chunk);
	}
	up_read(&dma->lock);
	return err;
}

/* Says why a chunk could not be mapped; @err is -EIO or -EADDRNOTAVAIL for want of addresses. */
int dmp_dma_explain(const struct dmp_chunk *chunk, struct dmp_config *config, int err)
{
	const struct dmp_dma *dma = &chunk->memory->dma;

	if (err == -ENODEV)
		return dmp_config_fail(config, err, "%s has just gone away: bind to another device",
				       dma->name);
	if (err == -EADDRNOTAVAIL || (err == -EIO && dma->translated))
		return explain_iommu(chunk, config);
	if (err == -EIO)
		return dmp_config_fail(config, -EINVAL,
				       "the device cannot reach this memory within its DMA mask of %u bits without bouncing: lower size, raise dma_bits or use an IOMMU",
				       dma->bits);
	return err;
}

/* Notes what has just been mapped, under the same hold of the device's lock. */
void dmp_dma_add_user(struct dmp_dma *dma, struct dmp_dma_user *user)
{
	lockdep_assert_held(&dma->lock);
	spin_lock(&dma->users_lock);
	list_add(&user->node, &dma->users);
	spin_unlock(&dma->users_lock);
}

/* Unmaps it, unless it was never added or the device has gone. */
void dmp_dma_remove_user(struct dmp_dma *dma, struct dmp_dma_user *user)
{
	bool mapped;

	down_read(&dma->lock);
	spin_lock(&dma->users_lock);
	mapped = !list_empty(&user->node);
	list_del_init(&user->node);
	spin_unlock(&dma->users_lock);
	if (mapped)
		user->unmap(user);
	up_read(&dma->lock);
}

/* Unmaps everything from the device, for good. The memory stays. */
void dmp_dma_cut_off(struct dmp_memory *memory)
{
	struct dmp_dma *dma = &memory->dma;
	struct dmp_dma_user *user, *next;

	down_write(&dma->lock);
	WRITE_ONCE(dma->gone, true);
	list_for_each_entry_safe(user, next, &dma->users, node) {
		list_del_init(&user->node);
		user->unmap(user);
	}
	WRITE_ONCE(dma->unmapped, true);
	up_write(&dma->lock);
}

static void cut_off_on_release(struct device *dev, void *resource)
{
	struct dmp_dma *dma = *(struct dmp_dma **)resource;

	dmp_dma_cut_off(container_of(dma, struct dmp_memory, dma));
	complete(&dma->released);
}

/*
 * The last event of an unbinding is too late for a device with a bus offset or DMA
 * operations, which the driver core drops first, except on x86. Its managed resources
 * are released between the driver's remove() and that.
 */
static void cut_off_before_teardown(struct dmp_memory *memory)
{
	struct dmp_dma *dma = &memory->dma, **resource;

	if (IS_ENABLED(CONFIG_X86) || dma->twin || dma->on_release ||
	    (!dma->bound->dma_range_map && !get_dma_ops(dma->bound)))
		return;
	resource = devres_alloc(cut_off_on_release, sizeof(*resource), GFP_KERNEL | __GFP_NOFAIL);
	*resource = dma;
	dma->on_release = cut_off_on_release;
	devres_add(dma->bound, resource);
}

/**
 * dmp_dma_hear() - act on an event of the bound device
 * @memory: the region's memory
 * @action: a BUS_NOTIFY_* event
 *
 * A driver that is told to leave has yet to stop the device. So the region takes
 * no new work from then on, but stays mapped until the driver has left.
 *
 * Return: whether the region has ended with this event.
 */
bool dmp_dma_hear(struct dmp_memory *memory, unsigned long action)
{
	struct dmp_dma *dma = &memory->dma;
	bool was_gone;

	/* The examination waits for a driver to come or go, and then sees the outcome itself. */
	if (action != BUS_NOTIFY_DEL_DEVICE && !dma->examined)
		return false;
	dmp_dma_follow_driver(dma, action);
	if (action == BUS_NOTIFY_UNBOUND_DRIVER && dmp_memory_gone(memory))
		dmp_dma_cut_off(memory);
	if (!dmp_dma_event_ends(dma, action))
		return false;

	down_write(&dma->lock);
	was_gone = dma->gone;
	WRITE_ONCE(dma->gone, true);
	up_write(&dma->lock);
	if (action == BUS_NOTIFY_UNBIND_DRIVER)
		cut_off_before_teardown(memory);
	else if (action != BUS_NOTIFY_DEL_DEVICE || !READ_ONCE(dma->bound->driver))
		dmp_dma_cut_off(memory);
	return !was_gone;
}
