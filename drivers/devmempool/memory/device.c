// SPDX-License-Identifier: GPL-2.0
/* Finding a region's device, learning what it can reach, and noticing its end. */
#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/iommu.h>
#include <linux/iopoll.h>
#include <linux/of_device.h>
#include <linux/pci.h>
#include <linux/platform_device.h>
#include <linux/sched/signal.h>

#include "compat.h"
#include "limits.h"
#include "memory/memory.h"

#ifdef CONFIG_ARM_DMA_USE_IOMMU
#include <asm/dma-iommu.h>
#endif

/* Regions may share a device, and each may lend it a mask of its own while it maps. */
static LIST_HEAD(loans);
static DEFINE_SPINLOCK(loans_lock);
static DECLARE_WAIT_QUEUE_HEAD(loan_ended);

bool dmp_device_is_translated(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	return domain && domain->type != IOMMU_DOMAIN_IDENTITY;
}

/* Whether the DMA API gives the device all memory within its reach as it lies. */
bool dmp_device_is_direct(struct device *dev)
{
	return !dmp_device_is_translated(dev) && !get_dma_ops(dev) && !is_swiotlb_force_bounce(dev);
}

/* On 32-bit ARM the DMA API has IOMMU code of its own, whose domains look like a driver's. */
static bool has_arm_domain(struct device *dev)
{
#ifdef CONFIG_ARM_DMA_USE_IOMMU
	const struct dma_iommu_mapping *mapping = to_dma_iommu_mapping(dev);

	return mapping && mapping->domain == iommu_get_domain_for_dev(dev);
#else
	return false;
#endif
}

/* Whether an IOMMU gives the entries of a scatterlist addresses that need not follow each other. */
static bool maps_piecemeal(struct device *dev)
{
	return dmp_device_is_translated(dev) &&
	       (has_arm_domain(dev) || (dev_is_pci(dev) && to_pci_dev(dev)->untrusted));
}

/* Whether a range lies within the mask and the bus's window of a device with no IOMMU. */
bool dmp_device_reaches(struct device *dev, u64 phys, u64 len)
{
	u64 address = phys_to_dma(dev, phys);

	return address != DMA_MAPPING_ERROR &&
	       address + len - 1 <= min_not_zero(dma_get_mask(dev), dev->bus_dma_limit);
}

/* What the device finds at one of its addresses. */
u64 dmp_dma_phys(const struct dmp_dma *dma, u64 address)
{
	if (dma->translated)
		return iommu_iova_to_phys(iommu_get_domain_for_dev(dma->dev), address);
	return dma_to_phys(dma->dev, address);
}

/*
 * Whether the device sees the CPU's caches for memory that has no pages. The DMA
 * API maintains none for such memory, and off x86 an IOMMU maps it as uncached.
 */
bool dmp_device_snoops_resources(struct device *dev)
{
	return dev_is_dma_coherent(dev) && (IS_ENABLED(CONFIG_X86) ||
					    !dmp_device_is_translated(dev));
}

static struct device *find_device(const char *name)
{
	size_t skip = str_has_prefix(name, "platform/");

	if (skip)
		return bus_find_device_by_name(&platform_bus_type, NULL, name + skip);
#ifdef CONFIG_PCI
	skip = str_has_prefix(name, "pci/");
	if (skip)
		return bus_find_device_by_name(&pci_bus_type, NULL, name + skip);
#endif
	return NULL;
}

static int make_device(struct platform_device **made, unsigned int bits)
{
	const struct platform_device_info info = {
		.name = "devmempool-dma",
		.id = PLATFORM_DEVID_AUTO,
		.dma_mask = DMA_BIT_MASK(bits),
	};
	struct platform_device *pdev = platform_device_register_full(&info);

	/* The driver core says EINVAL when it had no memory for the name. */
	if (IS_ERR(pdev))
		return -ENOMEM;
	dma_set_max_seg_size(&pdev->dev, UINT_MAX);
	*made = pdev;
	return 0;
}

/* The node that says how the device reaches memory, or NULL if no device tree does. */
static struct device_node *dma_node(struct device *dev)
{
#ifdef CONFIG_PCI
	if (dev_is_pci(dev))
		return dev_of_node(pci_find_host_bridge(to_pci_dev(dev)->bus)->dev.parent);
#endif
	return dev_of_node(dev);
}

/*
 * Except on x86, a device learns its coherence, bus offset and IOMMU only when
 * a driver probes it. Does for one with no driver what the driver core would.
 */
static bool configure_dma(struct device *dev)
{
	if (IS_ENABLED(CONFIG_X86) || dev->driver || dev->dma_range_map)
		return true;
	if (dma_node(dev))
		return !of_dma_configure(dev, dma_node(dev), true);
	return !dev_is_pci(dev) && !dev_fwnode(dev);
}

/* VFIO leaves the kernel's domain in place until a process opens the device. */
static bool has_own_domain(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	if (domain && dev->driver && strstr(dev->driver->name, "vfio"))
		return true;
	return dmp_device_is_translated(dev) && !(domain->type & __IOMMU_DOMAIN_DMA_API) &&
	       !has_arm_domain(dev);
}

/* The cells of a multi-function device use their parent's mask. */
static bool shares_mask(struct device *dev)
{
	return dev->bus == &platform_bus_type && dev->dma_mask != &dev->coherent_dma_mask &&
	       dev->dma_mask != &to_platform_device(dev)->platform_dma_mask;
}

/* Some drivers only hold a device for userspace, and map nothing. */
static bool driver_may_map(struct device *dev)
{
	const char *name = dev->driver ? dev->driver->name : NULL;

	return name && !strstr(name, "uio") && strcmp(name, "pci-stub") &&
	       strcmp(name, KBUILD_MODNAME);
}

/*
 * With no IOMMU, a mapping depends only on what is copied here. So memory beyond
 * the device's mask can be mapped in another's name, and that mask left alone.
 */
static int make_twin(struct dmp_dma *dma)
{
	const struct bus_dma_region *map = dma->bound->dma_range_map;
	int err = make_device(&dma->twin, dma->bits);
	struct device *twin;
	size_t count = 0;

	if (err)
		return err;
	twin = &dma->twin->dev;
	if (map) {
		while (map[count++].size)
			;
		/* The driver core frees it with the device. */
		twin->dma_range_map = kmemdup(map, array_size(count, sizeof(*map)), GFP_KERNEL);
		if (!twin->dma_range_map)
			return -ENOMEM;
	}
	twin->bus_dma_limit = dma->bound->bus_dma_limit;
	dmp_set_dma_coherent(twin, dev_is_dma_coherent(dma->bound));
	dmp_share_cma_area(twin, dma->bound);
	set_dev_node(twin, dev_to_node(dma->bound));
	dma->dev = twin;
	return 0;
}

/* The physical address below which the device reaches all memory without bouncing. */
static u64 phys_end(const struct dmp_dma *dma)
{
	u64 last = DMA_BIT_MASK(dma->bits);

	if (dma->translated)
		return DMP_ADDRESS_END;
	if (dma->dev) {
		last = min_not_zero(last, dma->dev->bus_dma_limit);
		/* Past the end of a bus's window there is no answer; mapping checks the rest. */
		last = dma_to_phys(dma->dev, last);
	}
	return min(last, DMP_ADDRESS_END - 1) + 1;
}

/* Notes all that depends on the device's domain or bus window, which only its lock keeps. */
static void note_reach(struct dmp_dma *dma)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dma->dev);

	dma->phys_end = phys_end(dma);
	dma->piecemeal = maps_piecemeal(dma->dev);
	dma->direct = dmp_device_is_direct(dma->dev);
	dma->snoops_resources = dmp_device_snoops_resources(dma->dev);
	if (!dma->translated || dma->piecemeal || !(domain->type & __IOMMU_DOMAIN_DMA_API) ||
	    !(domain->pgsize_bitmap & (2 * PAGE_SIZE - 1)))
		return;
	dma->domain = domain;
	dma->flushes_lazily = domain->type == IOMMU_DOMAIN_DMA_FQ;
	dma->highest = min_not_zero((u64)domain->geometry.aperture_end, DMA_BIT_MASK(dma->bits));
}

/* A device leaves its bus before the last event of its removal, but counts as registered for longer. */
static bool is_on_bus(const struct dmp_dma *dma)
{
	struct device *found = find_device(dma->name);

	put_device(found);
	return found == dma->bound;
}

/* The bits of the device's own mask, although another region may have lent it one just now. */
static unsigned int own_bits(const struct device *dev)
{
	const struct dmp_dma *lender;
	u64 mask;

	spin_lock(&loans_lock);
	mask = *dev->dma_mask;
	list_for_each_entry(lender, &loans, loan)
		if (lender->dev->dma_mask == dev->dma_mask)
			mask = lender->own_mask;
	spin_unlock(&loans_lock);
	return fls64(mask);
}

/* The device is locked, so that no driver comes or goes. */
static int examine_device(struct dmp_dma *dma, struct dmp_config *config)
{
	struct device *dev = dma->bound;

	device_lock_assert(dev);
	if (!config->dev && !is_on_bus(dma))
		return dmp_config_fail(config, -ENOENT,
				       "%s has just been removed: bind to another device", dma->name);
	if (!dev->dma_mask || !*dev->dma_mask)
		return dmp_config_fail(config, -EINVAL, "%s does no DMA: bind to another device",
				       dma->name);
	if (!configure_dma(dev))
		return dmp_config_fail(config, -EINVAL,
				       "%s is not set up for DMA: give it its driver, or a uio driver, first",
				       dma->name);
	if (has_own_domain(dev))
		return dmp_config_fail(config, -EBUSY,
				       "%s has an IOMMU domain of its own, as under VFIO: drop bind, and map blocks by their CPU pointers",
				       dma->name);
	dma->examined = true;
	dma->translated = dmp_device_is_translated(dev);
	dma->bits = config->args.dma_bits ?: own_bits(dev);
	if (!config->dev && dma->bits > own_bits(dev) && dmp_device_is_direct(dev))
		return make_twin(dma);
	dma->mask_in_use = driver_may_map(dev) || shares_mask(dev);
	return 0;
}

/* Only tries: our own driver's probe and removal take the device's lock before that of the nodes. */
static bool lock_device(struct device *dev)
{
	bool locked;

	read_poll_timeout(device_trylock, locked, locked || fatal_signal_pending(current),
			  10 * USEC_PER_MSEC, 5 * USEC_PER_SEC, false, dev);
	return locked;
}

static int bind_named(struct dmp_memory *memory, struct dmp_config *config, notifier_fn_t on_event)
{
	struct dmp_dma *dma = &memory->dma;
	int err;

	dma->bound = config->dev ? get_device(config->dev) : find_device(config->args.device);
	if (!dma->bound)
		return dmp_config_fail(config, -ENOENT,
				       "no device %*pE to bind to: use pci/NAME or platform/NAME, as listed in /sys/bus/*/devices",
				       (int)strlen(config->args.device), config->args.device);
	dma->dev = dma->bound;
	snprintf(dma->name, sizeof(dma->name), "%s/%s", dma->dev->bus->name, dev_name(dma->dev));

	/* First, so that no event after the examination is missed. */
	dma->notifier.notifier_call = on_event;
	/* Before the DMA API's checker, which looks for mappings that outlast a driver. */
	dma->notifier.priority = 1;
	err = bus_register_notifier(dma->bound->bus, &dma->notifier);
	if (err) {
		dma->notifier.notifier_call = NULL;
		return err;
	}
	/* One that is being probed is locked already. */
	if (!config->dev && !lock_device(dma->bound))
		return dmp_config_fail(config, -EBUSY,
				       "%s is gaining or losing a driver: try again once it is done",
				       dma->name);
	err = examine_device(dma, config);
	if (!err)
		note_reach(dma);
	if (!config->dev)
		device_unlock(dma->bound);
	memory->capabilities |= DEVMEMPOOL_CAP_BOUND | (dma->translated ? DEVMEMPOOL_CAP_IOMMU : 0);
	return err;
}

/**
 * dmp_dma_bind() - give a new region's memory its device
 * @memory: zeroed
 * @config: the request, checked
 * @on_event: gets the events of the device's bus; see dmp_dma_hear()
 *
 * Return: 0 or a negative errno. Call dmp_dma_unbind() in both cases.
 */
int dmp_dma_bind(struct dmp_memory *memory, struct dmp_config *config, notifier_fn_t on_event)
{
	const struct devmempool_region_create *args = &config->args;
	struct dmp_dma *dma = &memory->dma;
	int err;

	spin_lock_init(&memory->tracts.lock);
	dmp_spanset_init(&memory->tracts.by_address, NULL);
	dmp_spanset_init(&memory->tracts.by_offset, NULL);
	init_rwsem(&dma->lock);
	INIT_LIST_HEAD(&dma->users);
	spin_lock_init(&dma->users_lock);
	init_completion(&dma->released);
	dma->bits = args->dma_bits ?: 64;
	dma->phys_end = phys_end(dma);
	memory->numa_node = NUMA_NO_NODE;
	if (args->backing == DEVMEMPOOL_BACKING_DEVICE)
		return 0;

	err = make_device(&dma->own, 64);
	if (err)
		return err;
	/* RISC-V presumes coherence until firmware says otherwise, and none speaks for this one. */
	if (IS_ENABLED(CONFIG_RISCV))
		dmp_set_dma_coherent(&dma->own->dev, false);
	if (config->dev || args->device[0]) {
		err = bind_named(memory, config, on_event);
	} else {
		dma->dev = &dma->own->dev;
		note_reach(dma);
	}
	if (err)
		return err;

	dma->needs_sync = !dev_is_dma_coherent(dma->dev);
	/* See dmp_memory_write_back(). */
	if (dma->needs_sync && dma->translated)
		dmp_set_dma_coherent(&dma->own->dev, false);
	if (args->backing == DEVMEMPOOL_BACKING_SYSTEM)
		memory->numa_node = args->flags & DEVMEMPOOL_REGION_NUMA_NODE ?
				    args->numa_node : dev_to_node(dma->dev);
	return 0;
}

static int is_resource_of(struct device *dev, void *resource, void *dma)
{
	return *(struct dmp_dma **)resource == dma;
}

void dmp_dma_unbind(struct dmp_dma *dma)
{
	if (dma->notifier.notifier_call)
		bus_unregister_notifier(dma->bound->bus, &dma->notifier);
	/* If the resource is not there, the driver core has taken it to release it. */
	if (dma->on_release && devres_destroy(dma->bound, dma->on_release, is_resource_of, dma))
		wait_for_completion(&dma->released);
	platform_device_unregister(dma->twin);
	put_device(dma->bound);
	platform_device_unregister(dma->own);
}

/* Keeps a probe waiting until the device has its own mask back, and notes who uses that next. */
void dmp_dma_follow_driver(struct dmp_dma *dma, unsigned long action)
{
	bool in_use;

	if (action == BUS_NOTIFY_BIND_DRIVER)
		in_use = true;
	else if (action == BUS_NOTIFY_BOUND_DRIVER)
		in_use = driver_may_map(dma->bound);
	else if (action == BUS_NOTIFY_DRIVER_NOT_BOUND)
		in_use = false;
	else
		return;
	down_write(&dma->lock);
	dma->mask_in_use = !dma->twin && (in_use || shares_mask(dma->bound));
	up_write(&dma->lock);
}

/*
 * Whether a bus event makes the region's addresses meaningless. Losing a driver
 * does, as the driver core then tears down the device's DMA set-up; so does a
 * failed probe, except on x86, and gaining a driver that brings an IOMMU with it.
 */
bool dmp_dma_event_ends(const struct dmp_dma *dma, unsigned long action)
{
	struct device *dev = dma->bound;

	switch (action) {
	case BUS_NOTIFY_DEL_DEVICE:
	/* That one may have come just before we listened. */
	case BUS_NOTIFY_REMOVED_DEVICE:
	case BUS_NOTIFY_UNBIND_DRIVER:
		return true;
	case BUS_NOTIFY_DRIVER_NOT_BOUND:
		return !IS_ENABLED(CONFIG_X86);
	case BUS_NOTIFY_BOUND_DRIVER:
		return dmp_device_is_translated(dev) != dma->translated || has_own_domain(dev);
	default:
		return false;
	}
}

static void begin_loan(struct dmp_dma *dma)
{
	u64 ours = DMA_BIT_MASK(dma->bits);

	lockdep_assert_held(&loans_lock);
	list_add(&dma->loan, &loans);
	dma->own_mask = *dma->dev->dma_mask;
	dma->lent_mask = dma->own_mask;
	if (!dma->mask_in_use) {
		dma->lent_mask = dma->translated ? ours : max(dma->own_mask, ours);
		*dma->dev->dma_mask = dma->lent_mask;
	}
}

static bool try_to_borrow(struct dmp_dma *dma)
{
	const struct dmp_dma *other;
	bool taken = false;

	spin_lock(&loans_lock);
	list_for_each_entry(other, &loans, loan)
		taken |= other != dma && other->dev->dma_mask == dma->dev->dma_mask;
	if (!taken && !dma->borrowers++)
		begin_loan(dma);
	spin_unlock(&loans_lock);
	return !taken;
}

/**
 * dmp_dma_borrow() - give the device the region's mask, while we map for it
 * @dma: the device, locked
 *
 * uio drivers leave the mask at 32 bits. A mask that a driver may be mapping with
 * stays as it is, and with no IOMMU none is narrowed, which would only make mappings
 * bounce. So the caller checks the addresses that it gets.
 *
 * An exporter may wait for fences during a loan, so the calls of one region share it.
 * Only another region that needs the same mask waits; several devices can have one.
 *
 * Return: 0, and then call dmp_dma_return(); or -EINTR after a fatal signal.
 */
int dmp_dma_borrow(struct dmp_dma *dma)
{
	return wait_event_killable(loan_ended, try_to_borrow(dma)) ? -EINTR : 0;
}

void dmp_dma_return(struct dmp_dma *dma)
{
	spin_lock(&loans_lock);
	if (!--dma->borrowers) {
		if (dma->lent_mask != dma->own_mask)
			*dma->dev->dma_mask = dma->own_mask;
		list_del(&dma->loan);
	}
	spin_unlock(&loans_lock);
	wake_up_all(&loan_ended);
}
