// SPDX-License-Identifier: GPL-2.0
/* A driver for QEMU's edu whose probe takes its time, as one that loads firmware does. */
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/pci.h>

static unsigned int seconds;
module_param(seconds, uint, 0444);
MODULE_PARM_DESC(seconds, "how long a probe takes");

static bool fail;
module_param(fail, bool, 0444);
MODULE_PARM_DESC(fail, "leave the device with no driver, as a deferred probe does");

static int slow_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	ssleep(seconds);
	return fail ? -ENODEV : dma_set_mask(&pdev->dev, DMA_BIT_MASK(40));
}

static void slow_remove(struct pci_dev *pdev)
{
	dma_set_mask(&pdev->dev, DMA_BIT_MASK(32));
}

static const struct pci_device_id slow_ids[] = { { PCI_DEVICE(0x1234, 0x11e8) }, {} };

static struct pci_driver slow_driver = {
	.name = KBUILD_MODNAME,
	.id_table = slow_ids,
	.probe = slow_probe,
	.remove = slow_remove,
};
module_pci_driver(slow_driver);

MODULE_DESCRIPTION("A slow probe, for the tests of devmempoolctl apply");
MODULE_LICENSE("GPL");
