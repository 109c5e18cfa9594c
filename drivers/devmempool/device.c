// SPDX-License-Identifier: GPL-2.0
/* Finding a region's device, learning what it can reach, and noticing its end. */
#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/iommu.h>
#include <linux/pci.h>
#include <linux/platform_device.h>

#include <devmempool/dma.h>
#include <devmempool/span.h>

/* Regions may share a device, and each lends it limits of its own while it maps. */
static DEFINE_MUTEX(loan_lock);

bool dmp_device_is_translated(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	return domain && domain->type != IOMMU_DOMAIN_IDENTITY;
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

	if (IS_ERR(own))
		return PTR_ERR(own);
	dma->own = own;
	return 0;
}

static int bind_named(struct dmp_memory *memory, struct dmp_config *config, notifier_fn_t on_event)
{
	struct dmp_dma *dma = &memory->dma;
	struct iommu_domain *domain;
	int err;

	dma->dev = config->dev ? get_device(config->dev) : find_device(config->args.device);
	if (!dma->dev)
		return dmp_config_fail(config, -ENOENT,
				       "no device %*pE to bind to: use pci/NAME or platform/NAME, as listed in /sys/bus/*/devices",
				       (int)strlen(config->args.device), config->args.device);
	snprintf(dma->name, sizeof(dma->name), "%s/%s", dma->dev->bus->name, dev_name(dma->dev));
	if (!dma->dev->dma_mask || !*dma->dev->dma_mask || !dma->dev->dma_parms)
		return dmp_config_fail(config, -EINVAL, "%s does no DMA: bind to another device",
				       dma->name);
	domain = iommu_get_domain_for_dev(dma->dev);
	dma->translated = dmp_device_is_translated(dma->dev);
	if (dma->translated && !(domain->type & __IOMMU_DOMAIN_DMA_API))
		return dmp_config_fail(config, -EBUSY,
				       "%s has an IOMMU domain of its own, as under VFIO: drop bind, and map blocks by their CPU pointers",
				       dma->name);
	memory->capabilities |= DEVMEMPOOL_CAP_BOUND | (dma->translated ? DEVMEMPOOL_CAP_IOMMU : 0);

	dma->notifier.notifier_call = on_event;
	err = bus_register_notifier(dma->dev->bus, &dma->notifier);
	if (err)
		dma->notifier.notifier_call = NULL;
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
 * does, as the driver core then tears down the device's DMA set-up; so does
 * gaining one that brings an IOMMU with it.
 */
bool dmp_dma_event_ends(const struct dmp_dma *dma, unsigned long action, struct device *dev)
{
	struct iommu_domain *domain;

	if (dev != dma->dev)
		return false;
	if (action == BUS_NOTIFY_DEL_DEVICE || action == BUS_NOTIFY_UNBIND_DRIVER)
		return true;
	if (action != BUS_NOTIFY_BOUND_DRIVER)
		return false;
	domain = iommu_get_domain_for_dev(dev);
	return dmp_device_is_translated(dev) != dma->translated ||
	       (dma->translated && !(domain->type & __IOMMU_DOMAIN_DMA_API));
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

/**
 * dmp_dma_borrow() - give the device the region's mask, and no limit on segments
 * @dma: the device
 * @loan: keeps its own limits until dmp_dma_return()
 *
 * The device belongs to another driver, and uio drivers leave its limits at
 * their defaults. Ours stand only while we map.
 */
void dmp_dma_borrow(struct dmp_dma *dma, struct dmp_dma_loan *loan)
{
	mutex_lock(&loan_lock);
	loan->mask = *dma->dev->dma_mask;
	loan->parms = *dma->dev->dma_parms;
	*dma->dev->dma_mask = DMA_BIT_MASK(dma->bits);
	dma->dev->dma_parms->max_segment_size = UINT_MAX;
	dma->dev->dma_parms->segment_boundary_mask = ULONG_MAX;
}

void dmp_dma_return(struct dmp_dma *dma, const struct dmp_dma_loan *loan)
{
	*dma->dev->dma_mask = loan->mask;
	*dma->dev->dma_parms = loan->parms;
	mutex_unlock(&loan_lock);
}
