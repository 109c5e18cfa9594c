// SPDX-License-Identifier: GPL-2.0
/* The module's parameters, and the region that they ask for. */
#include <linux/ctype.h>
#include <linux/moduleparam.h>
#include <linux/sizes.h>

#include "dev/dev.h"

#define DEFAULT_SIZE	SZ_256M

static char *backing;
module_param(backing, charp, 0444);
MODULE_PARM_DESC(backing, "system (the default), cma, reserved or device; none makes no region");

static char *size;
module_param(size, charp, 0444);
MODULE_PARM_DESC(size,
		 "bytes, or with K, M, G or T (default: 256M, or a third of the available memory if that is less)");

static char *max_size;
module_param(max_size, charp, 0444);
MODULE_PARM_DESC(max_size, "let a system or cma region grow to this size, and shrink to size again");

static char *base;
module_param(base, charp, 0444);
MODULE_PARM_DESC(base, "the physical address for reserved, or the first device address for device");

static char *min_segment;
module_param(min_segment, charp, 0444);
MODULE_PARM_DESC(min_segment, "fail unless the largest segment has this size");

static char *bind;
module_param(bind, charp, 0444);
MODULE_PARM_DESC(bind, "the device that will do the DMA, as pci/NAME or platform/NAME");

static unsigned int dma_bits;
module_param(dma_bits, uint, 0444);
MODULE_PARM_DESC(dma_bits,
		 "the address bits that the device reaches (default: what its driver says)");

static int node_id = NUMA_NO_NODE;
module_param_named(numa_node, node_id, int, 0444);
MODULE_PARM_DESC(numa_node, "take system memory from this node (default: the device's)");

static bool write_combined;
module_param(write_combined, bool, 0444);
MODULE_PARM_DESC(write_combined, "map the region write-combined, not cached");

static char *heap;
module_param(heap, charp, 0444);
MODULE_PARM_DESC(heap, "serve the region as /dev/dma_heap/NAME too");

static bool multi_tenant;
module_param(multi_tenant, bool, 0444);
MODULE_PARM_DESC(multi_tenant,
		 "let a device region serve several uids or tenants, who can then read each other's old data");

static int set_grace(const char *text, const struct kernel_param *param)
{
	unsigned int grace_ms = DEVMEMPOOL_NO_GRACE;

	if (!sysfs_streq(text, "none") &&
	    (kstrtouint(text, 10, &grace_ms) || grace_ms > DEVMEMPOOL_MAX_GRACE_MS)) {
		pr_err("grace_ms=" DMP_TEXT_FORMAT " is no longest job: give 0 to %u milliseconds, or none\n",
		       (int)strcspn(text, "\n"), text, DEVMEMPOOL_MAX_GRACE_MS);
		return -EINVAL;
	}
	WRITE_ONCE(dmp_grace_ms, grace_ms);
	dmp_chardevs_flush_ended();
	return 0;
}

static int get_grace(char *text, const struct kernel_param *param)
{
	if (dmp_grace_ms == DEVMEMPOOL_NO_GRACE)
		return scnprintf(text, PAGE_SIZE, "none\n");
	return param_get_uint(text, param);
}

static const struct kernel_param_ops grace_ops = { .set = set_grace, .get = get_grace };
module_param_cb(grace_ms, &grace_ops, &dmp_grace_ms, 0644);
MODULE_PARM_DESC(grace_ms,
		 "the devices' longest job, after which a dead client's blocks are reused (default: none, so they are held)");

/* Unlike memparse(), refuses what overflows or has anything after it, and knows no octal. */
static int parse_size(const char *text, u64 *value)
{
	static const char suffixes[] = "KMGT";
	size_t len = strlen(text);
	const char *suffix = len ? strchr(suffixes, toupper(text[len - 1])) : NULL;
	char digits[24];
	u64 number;
	int err;

	if (len >= sizeof(digits))
		return -EINVAL;
	strscpy(digits, text, len + !suffix);
	err = kstrtou64(digits, strncasecmp(digits, "0x", 2) ? 10 : 16, &number);
	if (!err && check_shl_overflow(number, suffix ? 10 * (suffix - suffixes + 1) : 0, value))
		return -ERANGE;
	return err;
}

static int read_size(const char *name, const char *text, u64 *value)
{
	int err = text ? parse_size(text, value) : 0;

	if (!err)
		return 0;
	pr_err("%s=" DMP_TEXT_FORMAT " is %s: give a whole number of bytes, or one with K, M, G or T\n",
	       name, (int)strlen(text), text, err == -ERANGE ? "too large" : "not a size");
	return err == -ERANGE ? -EOVERFLOW : -EINVAL;
}

static u64 default_size(u32 kind)
{
	u64 third = div_u64((u64)si_mem_available() << PAGE_SHIFT, 3);

	if (kind != DEVMEMPOOL_BACKING_SYSTEM)
		return DEFAULT_SIZE;
	return clamp_t(u64, round_down(third, SZ_4M), SZ_4M, DEFAULT_SIZE);
}

int dmp_params_create_region(void)
{
	static const char *const backings[] = {
		[DEVMEMPOOL_BACKING_SYSTEM] = "system",
		[DEVMEMPOOL_BACKING_CMA] = "cma",
		[DEVMEMPOOL_BACKING_RESERVED] = "reserved",
		[DEVMEMPOOL_BACKING_DEVICE] = "device",
	};
	bool described = size || max_size || base || min_segment || bind || dma_bits ||
			 write_combined || multi_tenant || heap || node_id != NUMA_NO_NODE;
	struct dmp_config config = { .args.name = DEVMEMPOOL_DEFAULT_REGION };
	struct devmempool_region_create *args = &config.args;
	int err;

	if (backing && !strcmp(backing, "none")) {
		if (described)
			pr_err("backing=none makes no region: drop the parameters that describe one\n");
		return described ? -EINVAL : 0;
	}
	if (!backing && !described && dmp_of_has_region())
		return 0;
	/* An unknown name gives a number that dmp_chardev_create() refuses. */
	args->backing = match_string(backings, ARRAY_SIZE(backings), backing ?: "system");
	err = read_size("max_size", max_size, &args->max_length);
	if (err)
		return err;
	args->length = min_not_zero(default_size(args->backing), args->max_length);
	args->dma_bits = dma_bits;
	if (write_combined)
		args->flags |= DEVMEMPOOL_REGION_WRITE_COMBINED;
	if (multi_tenant)
		args->flags |= DEVMEMPOOL_REGION_MULTI_TENANT;
	if (node_id != NUMA_NO_NODE) {
		args->flags |= DEVMEMPOOL_REGION_NUMA_NODE;
		args->numa_node = node_id;
	}
	dmp_config_set_text(args->heap, sizeof(args->heap), heap);
	dmp_config_set_text(args->device, sizeof(args->device), bind);
	return read_size("size", size, &args->length) ?: read_size("base", base, &args->base) ?:
	       read_size("min_segment", min_segment,
			 &args->min_segment) ?: dmp_chardev_create(&config);
}
