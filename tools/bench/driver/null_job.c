// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A driver for edu whose jobs end at once, so that only the handling of their buffer is left. */
#include <linux/devmempool.h>
#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/sizes.h>
#include <linux/uaccess.h>

#include "null_job.h"

static struct devmempool_region *region;
static struct pci_dev *edu;

static int by_handle(struct null_job *job)
{
	struct devmempool_ref *ref = devmempool_get(region, job->pool, job->handle);
	u32 count;

	if (IS_ERR(ref))
		return PTR_ERR(ref);
	job->address = devmempool_extents(ref, &count)->address;
	devmempool_put(ref);
	return 0;
}

static int map_attachment(struct dma_buf_attachment *attachment, struct null_job *job)
{
	struct dma_resv *resv = attachment->dmabuf->resv;
	struct sg_table *sgt;

	dma_resv_lock(resv, NULL);
	sgt = dma_buf_map_attachment(attachment, DMA_BIDIRECTIONAL);
	if (!IS_ERR(sgt)) {
		job->address = sg_dma_address(sgt->sgl);
		dma_buf_unmap_attachment(attachment, sgt, DMA_BIDIRECTIONAL);
	}
	dma_resv_unlock(resv);
	return PTR_ERR_OR_ZERO(sgt);
}

static int by_dmabuf(struct null_job *job)
{
	struct dma_buf *dmabuf = dma_buf_get(job->dmabuf);
	struct dma_buf_attachment *attachment;
	int err;

	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	attachment = dma_buf_attach(dmabuf, &edu->dev);
	err = PTR_ERR_OR_ZERO(attachment);
	if (!err) {
		err = map_attachment(attachment, job);
		dma_buf_detach(dmabuf, attachment);
	}
	dma_buf_put(dmabuf);
	return err;
}

static long null_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	struct devmempool_job *point = NULL;
	struct null_job job;
	int err;

	if (command != NULL_JOB_RUN)
		return -ENOTTY;
	if (copy_from_user(&job, (void __user *)arg, sizeof(job)))
		return -EFAULT;
	if (job.stream)
		point = devmempool_submit(region, job.pool, job.stream, &job.point);
	if (IS_ERR(point))
		return PTR_ERR(point);
	err = job.dmabuf < 0 ? by_handle(&job) : by_dmabuf(&job);
	if (point)
		devmempool_complete(point);
	return copy_to_user((void __user *)arg, &job, sizeof(job)) ? -EFAULT : err;
}

static const struct file_operations null_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = null_ioctl,
};

static struct miscdevice null_misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "null-job",
	.fops = &null_fops,
};

static int null_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	static const struct devmempool_region_create request = { .name = "null", .length = SZ_4M };
	int err = dma_set_mask(&pdev->dev, DMA_BIT_MASK(64));

	if (err)
		return err;
	edu = pdev;
	region = devmempool_region_create(&pdev->dev, &request);
	if (IS_ERR(region))
		return PTR_ERR(region);
	err = misc_register(&null_misc);
	if (err)
		devmempool_region_put(region);
	return err;
}

static void null_remove(struct pci_dev *pdev)
{
	misc_deregister(&null_misc);
	devmempool_region_put(region);
}

static const struct pci_device_id null_ids[] = { { PCI_DEVICE(0x1234, 0x11e8) }, {} };

static struct pci_driver null_driver = {
	.name = KBUILD_MODNAME,
	.id_table = null_ids,
	.probe = null_probe,
	.remove = null_remove,
	.driver.suppress_bind_attrs = true,
};
module_pci_driver(null_driver);

MODULE_INFO(import_ns, "DMA_BUF");
MODULE_DESCRIPTION("Takes buffers by handle or as dma-bufs, for devmempool's benchmark");
MODULE_LICENSE("Dual MIT/GPL");
