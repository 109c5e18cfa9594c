// SPDX-License-Identifier: GPL-2.0
/* backing=reserved: a physical range that was set aside at boot. */
#include <linux/cc_platform.h>
#include <linux/io.h>
#include <linux/ioport.h>
#include <linux/of.h>
#include <linux/of_reserved_mem.h>
#include <linux/security.h>

#include "compat.h"
#include "limits.h"
#include "memory/memory.h"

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

/* 32-bit ARM leaves no-map ranges out of /proc/iomem, so only the device tree can tell. */
static bool is_in_no_map_node(const struct resource *claim)
{
	struct device_node *parent = of_find_node_by_path("/reserved-memory"), *node;
	bool found = false;

	for_each_available_child_of_node(parent, node) {
		const struct reserved_mem *range = of_reserved_mem_lookup(node);

		found |= range && of_property_read_bool(node, "no-map") &&
			 claim->start >= range->base && claim->end - range->base < range->size;
	}
	of_node_put(parent);
	return found;
}

/* Whether a claim lies within what firmware or the command line kept from the kernel. */
static bool is_set_aside(const struct resource *claim)
{
	const struct resource *around = claim->parent;

	return around->desc == IORES_DESC_SOFT_RESERVED ||
	       around->desc == IORES_DESC_PERSISTENT_MEMORY_LEGACY ||
	       (around->name && !strcasecmp(around->name, "reserved")) || is_in_no_map_node(claim);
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
			       "the range at %#llx is not reserved, or a driver uses it: choose a free part of one that /proc/iomem lists as reserved, or of a no-map device-tree node",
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

/* Under AMD's SME, processes and devices see the range encrypted, and memremap() would not. */
static void *map_for_kernel(u64 base, size_t size, bool write_combined)
{
#ifdef CONFIG_X86
	if (cc_platform_has(CC_ATTR_HOST_MEM_ENCRYPT))
		return (__force void *)ioremap_encrypted(base, size);
#endif
	return memremap(base, size, write_combined ? MEMREMAP_WC : MEMREMAP_WB);
}

static int check_encryption(struct dmp_config *config, bool write_combined)
{
	if (cc_platform_has(CC_ATTR_GUEST_MEM_ENCRYPT))
		return dmp_config_fail(config, -EOPNOTSUPP,
				       "this guest's memory is encrypted, and no device could read the range: use an ordinary guest");
	if (write_combined && cc_platform_has(CC_ATTR_HOST_MEM_ENCRYPT))
		return dmp_config_fail(config, -EOPNOTSUPP,
				       "memory is encrypted, so a reserved range cannot be write-combined: drop write_combined, or boot with mem_encrypt=off");
	return 0;
}

static int map_range(struct dmp_memory *memory, struct dmp_config *config, u64 base)
{
	bool write_combined;
	int err;

	if (!memory->dma.snoops_resources)
		memory->capabilities |= DEVMEMPOOL_CAP_WRITE_COMBINED;
	write_combined = dmp_memory_can(memory, DEVMEMPOOL_CAP_WRITE_COMBINED);
	err = check_encryption(config, write_combined) ?: claim_range(config, base, memory->size);
	if (err)
		return err;
	memory->dma.needs_sync = false;
	memory->vaddr = map_for_kernel(base, memory->size, write_combined);
	if (!memory->vaddr) {
		release_mem_region(base, memory->size);
		return dmp_config_fail(config, -ENOMEM,
				       "the range at %#llx cannot be mapped: check base and size%s",
				       base,
				       IS_ENABLED(CONFIG_64BIT) ? "" : ", or boot with a larger vmalloc=");
	}
	if (!holds_data(memory->vaddr) || !holds_data(memory->vaddr + memory->size - sizeof(u32)))
		return dmp_config_fail(config, -ENOENT,
				       "no memory answers in the range at %#llx: reserve one that the firmware lists as RAM",
				       base);
	return 0;
}

static int reserved_take(struct dmp_chunk *chunk, struct dmp_config *config, u64 end)
{
	struct dmp_memory *memory = chunk->memory;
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
	err = dmp_chunk_add(chunk, base, memory->size);
	if (err) {
		__release_region(&claimed, base, memory->size);
		return err;
	}
	/* A node may lack no-map and still lie outside the kernel's memory, as an FPGA's does. */
	memory->has_pages = config->has_pages && page_is_ram(PHYS_PFN(base)) &&
			    page_is_ram(PHYS_PFN(last));
	return memory->has_pages ? 0 : map_range(memory, config, base);
}

static void reserved_give_back(struct dmp_chunk *chunk)
{
	const struct dmp_memory *memory = chunk->memory;

	if (memory->vaddr) {
		memunmap(memory->vaddr);
		release_mem_region(chunk->runs[0].phys, memory->size);
	}
	if (chunk->nr_runs)
		__release_region(&claimed, chunk->runs[0].phys, memory->size);
}

const struct dmp_backing dmp_backing_reserved = {
	.capabilities = DEVMEMPOOL_CAP_CPU,
	.take = reserved_take,
	.release = reserved_give_back,
};
