// SPDX-License-Identifier: GPL-2.0
/* Regions that the device tree describes. The node is also the device that does the DMA. */
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/of.h>
#include <linux/of_reserved_mem.h>
#include <linux/platform_device.h>

#include "compat.h"
#include "dev/dev.h"

#define COMPATIBLE	"devmempool,region"

static void read_name(struct device_node *node, const char *property, const char *fallback,
		      char name[DEVMEMPOOL_NAME_SIZE])
{
	const char *text = fallback;

	of_property_read_string(node, property, &text);
	dmp_config_set_text(name, DEVMEMPOOL_NAME_SIZE, text);
}

static int read_memory(struct device *dev, struct dmp_config *config)
{
	struct device_node *node = of_parse_phandle(dev->of_node, "memory-region", 0);
	struct reserved_mem *range = node ? of_reserved_mem_lookup(node) : NULL;
	bool reusable = of_property_read_bool(node, "reusable");
	u64 start, end;

	config->has_pages = !of_property_read_bool(node, "no-map");
	of_node_put(node);
	if (!range)
		return -ENOENT;
	/* The rest of a page that the range only touches is somebody else's. */
	start = round_up((u64)range->base, PAGE_SIZE);
	end = round_down((u64)range->base + range->size, PAGE_SIZE);
	if (start >= end)
		return -ERANGE;
	config->args.length = end - start;
	config->args.backing = reusable ? DEVMEMPOOL_BACKING_CMA : DEVMEMPOOL_BACKING_RESERVED;
	config->args.base = reusable ? 0 : start;
	return reusable ? of_reserved_mem_device_init(dev) : 0;
}

static int region_probe(struct platform_device *pdev)
{
	struct dmp_config config = { .dev = &pdev->dev, .vouched = true };
	struct device_node *node = pdev->dev.of_node;
	u32 grace_ms;
	int err;

	read_name(node, "label", DEVMEMPOOL_DEFAULT_REGION, config.args.name);
	read_name(node, "devmempool,heap-name", "", config.args.heap);
	of_property_read_u32(node, "devmempool,dma-bits", &config.args.dma_bits);
	if (of_property_read_bool(node, "devmempool,write-combined"))
		config.args.flags = DEVMEMPOOL_REGION_WRITE_COMBINED;
	if (!of_property_read_u32(node, "devmempool,grace-ms", &grace_ms)) {
		config.args.flags |= DEVMEMPOOL_REGION_GRACE;
		config.args.grace_ms = grace_ms;
	}
	dma_set_max_seg_size(&pdev->dev, UINT_MAX);
	err = read_memory(&pdev->dev, &config);
	if (err == -ERANGE) {
		pr_err("the memory-region of %pOF holds no whole page: align it to %lu bytes\n", node,
		       PAGE_SIZE);
	} else if (err) {
		pr_err("%pOF has no usable memory-region: point it at a child of /reserved-memory\n",
		       node);
	} else {
		err = dmp_chardev_create(&config);
		if (err)
			of_reserved_mem_device_release(&pdev->dev);
	}
	/* The cause is in the log, and with any other errno the driver core would add a line. */
	return err ? -ENXIO : 0;
}

static DMP_REMOVE_RESULT region_remove(struct platform_device *pdev)
{
	dmp_chardev_destroy_for(&pdev->dev, NULL);
	of_reserved_mem_device_release(&pdev->dev);
	return DMP_REMOVED;
}

static const struct of_device_id region_ids[] = {
	{ .compatible = COMPATIBLE },
	{}
};
MODULE_DEVICE_TABLE(of, region_ids);

static struct platform_driver region_driver = {
	.probe = region_probe,
	.remove = region_remove,
	.driver = {
		.name = KBUILD_MODNAME,
		.of_match_table = region_ids,
	},
};

bool dmp_of_has_region(void)
{
	struct device_node *node;

	for_each_compatible_node(node, NULL, COMPATIBLE) {
		if (of_device_is_available(node)) {
			of_node_put(node);
			return true;
		}
	}
	return false;
}

int dmp_of_init(void)
{
	return dmp_driver_core_errno(platform_driver_register(&region_driver));
}

void dmp_of_exit(void)
{
	platform_driver_unregister(&region_driver);
}
