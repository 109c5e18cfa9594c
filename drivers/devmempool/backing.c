// SPDX-License-Identifier: GPL-2.0
/* What every backing shares: from physical runs to mapped, zeroed segments. */
#include <linux/slab.h>
#include <linux/sort.h>

#include <devmempool/backing.h>
#include <devmempool/compat.h>
#include <devmempool/dma.h>

static int take_addresses(struct dmp_memory *memory, struct dmp_config *config, u64 end)
{
	if (config->args.base + memory->size > end)
		return dmp_config_fail(config, -EINVAL,
				       "the range passes the DMA mask of %u bits: lower base or size, or raise dma_bits",
				       memory->dma.bits);
	return dmp_memory_add(memory, config->args.base, memory->size);
}

static const struct dmp_backing dmp_backing_device = {
	.capabilities = DEVMEMPOOL_CAP_COHERENT,
	.take = take_addresses,
};

static const struct dmp_backing *const backings[] = {
	[DEVMEMPOOL_BACKING_SYSTEM] = &dmp_backing_system,
	[DEVMEMPOOL_BACKING_CMA] = &dmp_backing_cma,
	[DEVMEMPOOL_BACKING_RESERVED] = &dmp_backing_reserved,
	[DEVMEMPOOL_BACKING_DEVICE] = &dmp_backing_device,
};

static int compare_phys(const void *a, const void *b)
{
	const struct dmp_chunk *x = a, *y = b;

	return (x->phys > y->phys) - (x->phys < y->phys);
}

/* Sorts the chunks, joins those that touch, and gives them their offsets. */
static void arrange_chunks(struct dmp_memory *memory)
{
	struct dmp_chunk *last = memory->chunks;
	size_t i;

	sort(memory->chunks, memory->nr_chunks, sizeof(*last), compare_phys, NULL);
	for (i = 1; i < memory->nr_chunks; i++) {
		struct dmp_chunk chunk = memory->chunks[i];

		if (chunk.phys == last->phys + last->extent.length) {
			last->extent.length += chunk.extent.length;
			continue;
		}
		chunk.extent.offset = last->extent.offset + last->extent.length;
		*++last = chunk;
	}
	memory->nr_chunks = last - memory->chunks + 1;
}

static int find_segments(struct dmp_memory *memory)
{
	struct devmempool_extent *last = NULL;
	size_t i;

	memory->segments = kvcalloc(memory->nr_chunks, sizeof(*last), GFP_KERNEL);
	if (!memory->segments)
		return -ENOMEM;
	for (i = 0; i < memory->nr_chunks; i++) {
		const struct devmempool_extent *extent = &memory->chunks[i].extent;

		if (last && extent->address == last->address + last->length) {
			last->length += extent->length;
		} else {
			last = &memory->segments[memory->nr_segments++];
			*last = *extent;
		}
		memory->largest_segment = max(memory->largest_segment, last->length);
	}
	return 0;
}

/* Sets the memory type of the kernel's own mapping, where the CPU wants all to agree. */
static int set_memory_type(struct dmp_memory *memory, bool write_combined)
{
	size_t i;
	int err = 0;

	if (!memory->has_pages || !dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED))
		return 0;
	for (i = 0; i < memory->nr_chunks && !err; i++)
		err = dmp_set_memory_type(memory->chunks[i].phys, memory->chunks[i].extent.length,
					  write_combined);
	return err;
}

static int make_usable(struct dmp_memory *memory, struct dmp_config *config)
{
	size_t i;
	int err;

	if (set_memory_type(memory, true))
		return dmp_config_fail(config, -EOPNOTSUPP,
				       "this memory cannot be write-combined: drop write_combined");
	err = dmp_dma_map(memory, config) ?: find_segments(memory);
	if (err)
		return err;
	if (memory->largest_segment < config->args.min_segment)
		return dmp_config_fail(config, -ENOMEM,
				       "the largest segment to be had is %lluK: lower min_segment, load earlier after boot, or use backing cma or reserved",
				       memory->largest_segment >> 10);
	if (!dmp_memory_can(memory, DEVMEMPOOL_CAP_CPU))
		return 0;
	for (i = 0; i < memory->nr_segments && !err; i++)
		err = dmp_memory_zero(memory, memory->segments[i].address,
				      memory->segments[i].length);
	return err;
}

/**
 * dmp_backing_take() - make a region's memory
 * @memory: zeroed but for its bound device, see dmp_dma_bind()
 * @config: the request, checked
 *
 * Return: 0 or a negative errno. Call dmp_backing_give_back() in both cases.
 */
int dmp_backing_take(struct dmp_memory *memory, struct dmp_config *config)
{
	int err;

	memory->size = config->args.length;
	memory->backing = backings[config->args.backing];
	memory->capabilities |= memory->backing->capabilities;
	if (config->args.flags & DEVMEMPOOL_REGION_WRITE_COMBINED)
		memory->capabilities |= DEVMEMPOOL_CAP_WRITE_COMBINED;
	err = memory->backing->take(memory, config, dmp_dma_phys_end(&memory->dma));
	if (err)
		return err;
	arrange_chunks(memory);
	return make_usable(memory, config);
}

/* Gives back the memory and the device. The segments stay, for reports. */
void dmp_backing_give_back(struct dmp_memory *memory)
{
	dmp_dma_cut_off(memory);
	set_memory_type(memory, false);
	if (memory->backing && memory->backing->give_back)
		memory->backing->give_back(memory);
	memory->backing = NULL;
	kvfree(memory->chunks);
	memory->chunks = NULL;
	dmp_dma_unbind(&memory->dma);
}
