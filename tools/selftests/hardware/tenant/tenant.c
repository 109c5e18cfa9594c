// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * For tests: the other drivers that a region meets. It drives a PCI device that
 * names it in driver_override, exports a dma-buf and imports one, and tells
 * through its parameters what it saw.
 */
#include <linux/delay.h>
#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/iommu.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/platform_device.h>

/* The mask that the driver sets, and the one that its device had when the dma-buf was mapped. */
static unsigned int bits = 32, bits_seen;
module_param(bits, uint, 0600);
module_param(bits_seen, uint, 0400);

/* A device address, and whether the IOMMU had it in remove() and as managed resources went. */
static unsigned long long address;
static bool mapped_at_remove, mapped_at_release;
module_param(address, ullong, 0600);
module_param(mapped_at_remove, bool, 0400);
module_param(mapped_at_release, bool, 0400);

/* How long the next probe takes. */
static unsigned int probe_ms;
module_param(probe_ms, uint, 0600);

/* The device that it drives, or drove last. */
static struct pci_dev *driven;

static bool is_mapped(void)
{
	struct iommu_domain *domain = driven ? iommu_get_domain_for_dev(&driven->dev) : NULL;

	return domain && iommu_iova_to_phys(domain, address);
}

static int get_mapped(char *text, const struct kernel_param *param)
{
	return sprintf(text, "%c\n", is_mapped() ? 'Y' : 'N');
}

module_param_call(mapped, NULL, get_mapped, NULL, 0400);

static void on_release(void *unused)
{
	mapped_at_release = is_mapped();
}

static int tenant_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	msleep(xchg(&probe_ms, 0));
	pci_dev_put(driven);
	driven = pci_dev_get(pdev);
	return dma_set_mask(&pdev->dev, DMA_BIT_MASK(bits)) ?:
	       devm_add_action(&pdev->dev, on_release, NULL);
}

static void tenant_remove(struct pci_dev *pdev)
{
	mapped_at_remove = is_mapped();
	dma_set_mask(&pdev->dev, DMA_BIT_MASK(32));
}

static struct pci_driver driver = {
	.name = "tenant",
	.probe = tenant_probe,
	.remove = tenant_remove,
};

static struct sg_table *note_mask(struct dma_buf_attachment *attachment,
				  enum dma_data_direction direction)
{
	bits_seen = driven ? fls64(dma_get_mask(&driven->dev)) : 0;
	return ERR_PTR(-EIO);
}

static void never_mapped(struct dma_buf_attachment *attachment, struct sg_table *sgt,
			 enum dma_data_direction direction)
{
}

static void holds_nothing(struct dma_buf *dmabuf)
{
}

/* Reading it opens a dma-buf that cannot be mapped, and gives the descriptor. */
static int get_dmabuf(char *text, const struct kernel_param *param)
{
	static const struct dma_buf_ops ops = {
		.map_dma_buf = note_mask,
		.unmap_dma_buf = never_mapped,
		.release = holds_nothing,
	};
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;
	int fd;

	info.ops = &ops;
	info.size = PAGE_SIZE;
	info.flags = O_RDWR;
	info.priv = &driver;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	fd = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(dmabuf);
	return fd < 0 ? fd : sprintf(text, "%d\n", fd);
}

module_param_call(dmabuf, NULL, get_dmabuf, NULL, 0400);

/* The segment size that the importer sets, unless 0, and the entries that it was given. */
static unsigned int max_segment, entries;
module_param(max_segment, uint, 0600);
module_param(entries, uint, 0400);

static int count_entries(struct dma_buf *dmabuf, struct device *dev)
{
	struct dma_buf_attachment *attachment = dma_buf_attach(dmabuf, dev);
	struct sg_table *sgt;

	if (IS_ERR(attachment))
		return PTR_ERR(attachment);
	dma_resv_lock(dmabuf->resv, NULL);
	sgt = dma_buf_map_attachment(attachment, DMA_TO_DEVICE);
	if (!IS_ERR(sgt)) {
		entries = sgt->nents;
		dma_buf_unmap_attachment(attachment, sgt, DMA_TO_DEVICE);
	}
	dma_resv_unlock(dmabuf->resv);
	dma_buf_detach(dmabuf, attachment);
	return PTR_ERR_OR_ZERO(sgt);
}

/* Writing a descriptor maps that dma-buf for a platform device with a mask of 32 bits. */
static int set_import(const char *text, const struct kernel_param *param)
{
	const struct platform_device_info info = {
		.name = "tenant",
		.id = PLATFORM_DEVID_AUTO,
		.dma_mask = DMA_BIT_MASK(32),
	};
	struct platform_device *pdev;
	struct dma_buf *dmabuf;
	int fd, err;

	if (kstrtoint(text, 0, &fd))
		return -EINVAL;
	dmabuf = dma_buf_get(fd);
	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	pdev = platform_device_register_full(&info);
	err = PTR_ERR_OR_ZERO(pdev);
	if (!err) {
		dma_set_max_seg_size(&pdev->dev, max_segment);
		err = count_entries(dmabuf, &pdev->dev);
		platform_device_unregister(pdev);
	}
	dma_buf_put(dmabuf);
	return err;
}

module_param_call(import, set_import, NULL, NULL, 0200);

static int __init tenant_init(void)
{
	return pci_register_driver(&driver);
}

static void __exit tenant_exit(void)
{
	pci_unregister_driver(&driver);
	pci_dev_put(driven);
}

module_init(tenant_init);
module_exit(tenant_exit);

MODULE_INFO(import_ns, "DMA_BUF");
MODULE_DESCRIPTION("Plays a device's own driver, an exporter and an importer for tests");
MODULE_LICENSE("Dual MIT/GPL");
