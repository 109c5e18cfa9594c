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

#include <devmempool/dma.h>
#include <devmempool/span.h>

/* Regions may share a device, and each lends it a mask of its own while it maps. */
static LIST_HEAD(loans);
static DEFINE_SPINLOCK(loans_lock);
static DECLARE_WAIT_QUEUE_HEAD(loan_ended);

bool dmp_device_is_translated(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	return domain && domain->type != IOMMU_DOMAIN_IDENTITY;
}

/*
 * Whether the device sees the CPU's caches for memory that has no pages. The DMA
 * API maintains none for such memory, and off x86 an IOMMU maps it as uncached.
 */
bool dmp_device_snoops_resources(struct device *dev)
{
	return dev_is_dma_coherent(dev) && (IS_ENABLED(CONFIG_X86) || !dmp_device_is_translated(dev));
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

static int make_own_device(struct dmp_dma *dma)
{
	const struct platform_device_info info = {
		.name = "devmempool-dma",
		.id = PLATFORM_DEVID_AUTO,
		.dma_mask = DMA_BIT_MASK(64),
	};
	struct platform_device *own = platform_device_register_full(&info);

	/* The driver core says EINVAL when it had no memory for the name. */
	if (IS_ERR(own))
		return -ENOMEM;
	dma->own = own;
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

	return (dmp_device_is_translated(dev) && !(domain->type & __IOMMU_DOMAIN_DMA_API)) ||
	       (domain && dev->driver && strstr(dev->driver->name, "vfio"));
}

/* The device is locked, so that no driver comes or goes. */
static int examine_device(struct dmp_dma *dma, struct dmp_config *config)
{
	struct device *dev = dma->dev;

	device_lock_assert(dev);
	if (!device_is_registered(dev))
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
	dma->translated = dmp_device_is_translated(dev);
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

	dma->dev = config->dev ? get_device(config->dev) : find_device(config->args.device);
	if (!dma->dev)
		return dmp_config_fail(config, -ENOENT,
				       "no device %*pE to bind to: use pci/NAME or platform/NAME, as listed in /sys/bus/*/devices",
				       (int)strlen(config->args.device), config->args.device);
	snprintf(dma->name, sizeof(dma->name), "%s/%s", dma->dev->bus->name, dev_name(dma->dev));

	/* First, so that no event after the examination is missed. */
	dma->notifier.notifier_call = on_event;
	err = bus_register_notifier(dma->dev->bus, &dma->notifier);
	if (err) {
		dma->notifier.notifier_call = NULL;
		return err;
	}
	/* A device-tree node is locked already, by its probe. */
	if (!config->dev && !lock_device(dma->dev))
		return dmp_config_fail(config, -EBUSY,
				       "%s is gaining or losing a driver: try again once it is done",
				       dma->name);
	err = examine_device(dma, config);
	if (!config->dev)
		device_unlock(dma->dev);
	memory->capabilities |= DEVMEMPOOL_CAP_BOUND | (dma->translated ? DEVMEMPOOL_CAP_IOMMU : 0);
	return err;
}

/**
 * dmp_dma_bind() - give a new region's memory its device
 * @memory: zeroed
 * @config: the request, checked
 * @on_event: gets the events of the device's bus; see dmp_dma_event_ends()
 *
 * Return: 0 or a negative errno. Call dmp_dma_unbind() in both cases.
 */
int dmp_dma_bind(struct dmp_memory *memory, struct dmp_config *config, notifier_fn_t on_event)
{
	const struct devmempool_region_create *args = &config->args;
	struct dmp_dma *dma = &memory->dma;
	int err;

	init_rwsem(&dma->lock);
	INIT_LIST_HEAD(&dma->imports);
	spin_lock_init(&dma->imports_lock);
	dma->bits = args->dma_bits ?: 64;
	memory->numa_node = NUMA_NO_NODE;
	if (args->backing == DEVMEMPOOL_BACKING_DEVICE)
		return 0;

	err = make_own_device(dma);
	if (err)
		return err;
	if (config->dev || args->device[0])
		err = bind_named(memory, config, on_event);
	else
		dma->dev = get_device(&dma->own->dev);
	if (err)
		return err;

	dma->bits = args->dma_bits ?: fls64(*dma->dev->dma_mask);
	dma->needs_sync = !dev_is_dma_coherent(dma->dev);
	if (args->backing == DEVMEMPOOL_BACKING_SYSTEM)
		memory->numa_node = args->flags & DEVMEMPOOL_REGION_NUMA_NODE ?
				    args->numa_node : dev_to_node(dma->dev);
	return 0;
}

void dmp_dma_unbind(struct dmp_dma *dma)
{
	if (dma->notifier.notifier_call)
		bus_unregister_notifier(dma->dev->bus, &dma->notifier);
	put_device(dma->dev);
	platform_device_unregister(dma->own);
}

/*
 * Whether a bus event makes the region's addresses meaningless. Losing a driver
 * does, as the driver core then tears down the device's DMA set-up; so does a
 * failed probe, except on x86, and gaining a driver that brings an IOMMU with it.
 */
bool dmp_dma_event_ends(const struct dmp_dma *dma, unsigned long action, struct device *dev)
{
	if (dev != dma->dev)
		return false;
	switch (action) {
	case BUS_NOTIFY_DEL_DEVICE:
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

/* The physical address below which the device reaches all memory without bouncing. */
u64 dmp_dma_phys_end(const struct dmp_dma *dma)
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

static bool try_to_borrow(struct dmp_dma *dma)
{
	const struct dmp_dma *other;
	bool taken = false;

	spin_lock(&loans_lock);
	list_for_each_entry(other, &loans, loan)
		taken |= other->dev->dma_mask == dma->dev->dma_mask;
	if (!taken)
		list_add(&dma->loan, &loans);
	spin_unlock(&loans_lock);
	return !taken;
}

/**
 * dmp_dma_borrow() - give the device the region's mask, while we map for it
 * @dma: the device
 *
 * uio drivers leave the mask at 32 bits. The device's own driver may be mapping
 * too, so with no IOMMU the mask is never narrowed, which would make that bounce
 * or fail; the caller checks the addresses that it gets.
 *
 * An exporter may wait for fences during a loan, so only those who need the same
 * mask wait for it. Several devices can share one.
 *
 * Return: 0, and then call dmp_dma_return(); or -EINTR after a fatal signal.
 */
int dmp_dma_borrow(struct dmp_dma *dma)
{
	u64 ours = DMA_BIT_MASK(dma->bits);

	if (wait_event_killable(loan_ended, try_to_borrow(dma)))
		return -EINTR;
	dma->own_mask = *dma->dev->dma_mask;
	dma->lent_mask = dma->translated ? ours : max(dma->own_mask, ours);
	*dma->dev->dma_mask = dma->lent_mask;
	return 0;
}

void dmp_dma_return(struct dmp_dma *dma)
{
	/* Unless a driver has set another meanwhile. */
	if (*dma->dev->dma_mask == dma->lent_mask)
		*dma->dev->dma_mask = dma->own_mask;
	spin_lock(&loans_lock);
	list_del(&dma->loan);
	spin_unlock(&loans_lock);
	wake_up_all(&loan_ended);
}
