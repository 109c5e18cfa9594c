// SPDX-License-Identifier: GPL-2.0
/* backing=reserved: a physical range that was set aside at boot. */
#include <linux/io.h>
#include <linux/ioport.h>
#include <linux/security.h>

#include <devmempool/backing.h>
#include <devmempool/compat.h>
#include <devmempool/dma.h>

/* The reserved ranges that regions have. Its own tree, as iomem cannot list those within RAM. */
static struct resource claimed = { .end = (resource_size_t)-1, .flags = IORESOURCE_MEM };

static int check_unused(struct dmp_config *config, u64 base, u64 size)
{
	if (config->vouched)
		return 0;
	if (!capable(CAP_SYS_RAWIO) || security_locked_down(LOCKDOWN_DEV_MEM))
		return dmp_config_fail(config, -EPERM,
				       "naming physical memory needs CAP_SYS_RAWIO and no kernel lockdown: use a device-tree node or another backing");
	if (region_intersects(base, size, IORESOURCE_SYSTEM_RAM, IORES_DESC_NONE) !=
	    REGION_DISJOINT)
		return dmp_config_fail(config, -EBUSY,
				       "the kernel uses the range at %#llx as RAM: reserve it at boot, with memmap= or a no-map device-tree node",
				       base);
	return 0;
}

/* Whether a claim lies within what firmware or the command line kept from the kernel. */
static bool is_set_aside(const struct resource *claim)
{
	const struct resource *around = claim->parent;

	return around->desc == IORES_DESC_SOFT_RESERVED ||
	       around->desc == IORES_DESC_PERSISTENT_MEMORY_LEGACY ||
	       (around->name && !strcasecmp(around->name, "reserved"));
}

static int claim_range(struct dmp_config *config, u64 base, u64 size)
{
	struct resource *claim = request_mem_region(base, size, KBUILD_MODNAME);

	if (claim && (config->vouched || is_set_aside(claim)))
		return 0;
	/* It may hold registers that no driver has claimed, and we would zero them. */
	if (claim)
		release_mem_region(base, size);
	return dmp_config_fail(config, -EBUSY,
			       "the range at %#llx is not reserved, or a driver uses it: choose a free part of one that /proc/iomem lists as reserved",
			       base);
}

/* memmap= reserves any addresses, whether or not there is memory at them. */
static bool holds_data(u32 *word)
{
	const u32 pattern = 0x5aa5c33c;

	WRITE_ONCE(*word, pattern);
	/* Out of the write-combining buffer, which could answer in the memory's place. */
	mb();
	return READ_ONCE(*word) == pattern;
}

static int map_range(struct dmp_memory *memory, struct dmp_config *config, u64 base)
{
	int err = claim_range(config, base, memory->size);
	bool write_combined;

	if (err)
		return err;
	if (!dmp_device_snoops_resources(memory->dma.dev))
		memory->capabilities |= DEVMEMPOOL_CAP_WRITE_COMBINED;
	write_combined = dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED);
	memory->dma.needs_sync = false;
	memory->vaddr = memremap(base, memory->size, write_combined ? MEMREMAP_WC : MEMREMAP_WB);
	if (!memory->vaddr) {
		release_mem_region(base, memory->size);
		return dmp_config_fail(config, -ENOMEM,
				       "the range at %#llx cannot be mapped: check base and size",
				       base);
	}
	if (!holds_data(memory->vaddr) || !holds_data(memory->vaddr + memory->size - sizeof(u32)))
		return dmp_config_fail(config, -ENOENT,
				       "no memory answers in the range at %#llx: reserve one that the firmware lists as RAM",
				       base);
	return 0;
}

static int reserved_take(struct dmp_memory *memory, struct dmp_config *config, u64 end)
{
	u64 base = config->args.base, last = base + memory->size - 1;
	int err;

	if (last >= end || last > (resource_size_t)-1 || memory->size > SIZE_MAX)
		return dmp_config_fail(config, -EINVAL,
				       "the range at %#llx passes the DMA mask of %u bits: reserve a lower one, raise dma_bits or use an IOMMU",
				       base, memory->dma.bits);
	err = check_unused(config, base, memory->size);
	if (err)
		return err;
	if (!__request_region(&claimed, base, memory->size, KBUILD_MODNAME, 0))
		return dmp_config_fail(config, -EEXIST,
				       "the range at %#llx overlaps another region: destroy that one or choose another range",
				       base);
	err = dmp_memory_add(memory, base, memory->size);
	if (err) {
		__release_region(&claimed, base, memory->size);
		return err;
	}
	/* A node may lack no-map and still lie outside the kernel's memory, as an FPGA's does. */
	memory->has_pages = config->has_pages && page_is_ram(PHYS_PFN(base)) &&
			    page_is_ram(PHYS_PFN(last));
	return memory->has_pages ? 0 : map_range(memory, config, base);
}

static void reserved_give_back(struct dmp_memory *memory)
{
	if (memory->vaddr) {
		memunmap(memory->vaddr);
		release_mem_region(memory->chunks[0].phys, memory->size);
	}
	if (memory->nr_chunks)
		__release_region(&claimed, memory->chunks[0].phys, memory->size);
}

const struct dmp_backing dmp_backing_reserved = {
	.capabilities = DEVMEMPOOL_CAP_CPU,
	.take = reserved_take,
	.give_back = reserved_give_back,
};
