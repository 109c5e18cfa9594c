// SPDX-License-Identifier: MIT
/*
 * Write the path of a workload to /sys/module/pool_bench/parameters/run, and
 * read back a line of JSON with what each allocator took.
 */
#include <linux/kernel_read_file.h>
#include <linux/module.h>
#include <linux/sysfs.h>
#include <linux/vmalloc.h>

#include <devmempool/span.h>

#include "bench.h"

static const struct allocator * const allocators[] = {
	&with_pool, &with_gen_pool, &with_drm_mm, &with_drm_buddy,
};

static struct result results[ARRAY_SIZE(allocators)];

static bool is_whole(const struct workload *workload, size_t size)
{
	u64 count;

	if (size < sizeof(*workload) || !workload->timed)
		return false;
	count = (u64)workload->filling + workload->ageing + workload->timed;
	if (size != struct_size(workload, operations, count))
		return false;
	while (count--)
		if (workload->operations[count].slot >= workload->slots)
			return false;
	return true;
}

static int run(const char *path, const struct kernel_param *param)
{
	void *workload = NULL;
	ssize_t size;
	int error;

	size = kernel_read_file_from_path(path, 0, &workload, INT_MAX, NULL, READING_UNKNOWN);
	if (size < 0)
		return size;
	error = is_whole(workload, size) ? 0 : -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(allocators) && !error; i++)
		error = measure(allocators[i], workload, &results[i]);
	vfree(workload);
	return error;
}

static int show(char *text, const struct kernel_param *param)
{
	int at = 0;

	for (size_t i = 0; i < ARRAY_SIZE(allocators); i++) {
		at += sysfs_emit_at(text, at, "%s\"%s\": ", i ? ", " : "{", allocators[i]->name);
		at += sysfs_emit_at(text, at,
				    "{\"operations\": %u, \"mean_ps\": %llu, \"tail_ps\": %llu}",
				    results[i].operations, results[i].mean_ps, results[i].tail_ps);
	}
	return at + sysfs_emit_at(text, at, "}\n");
}

static const struct kernel_param_ops run_ops = { .set = run, .get = show };
module_param_cb(run, &run_ops, NULL, 0600);

static int __init pool_bench_init(void)
{
	return dmp_span_cache_create();
}
module_init(pool_bench_init);

static void __exit pool_bench_exit(void)
{
	dmp_span_cache_destroy();
}
module_exit(pool_bench_exit);

MODULE_DESCRIPTION("Times devmempool's pool beside gen_pool, drm_mm and drm_buddy");
MODULE_LICENSE("Dual MIT/GPL");
