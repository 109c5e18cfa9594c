// SPDX-License-Identifier: MIT
/*
 * Write the path of a workload to /sys/module/pool_bench/parameters/time or fit,
 * and read back a line of JSON: what each allocator took, or its smallest region.
 */
#include <linux/kernel_read_file.h>
#include <linux/module.h>
#include <linux/seq_buf.h>
#include <linux/sysfs.h>
#include <linux/vmalloc.h>

#include "pool/spanset.h"

#include "bench.h"

static const struct allocator * const allocators[] = {
	&with_pool, &with_gen_pool, &with_drm_mm, &with_drm_buddy,
};

/* Adds one allocator's value to the answer. */
typedef int action(const struct allocator *allocator, const struct workload *workload);

static char answer_text[1024];
static struct seq_buf answer;

static int time_one(const struct allocator *allocator, const struct workload *workload)
{
	struct result result;
	int error = measure(allocator, workload, &result);

	return error ?: seq_buf_printf(&answer,
				       "{\"operations\": %u, \"mean_ps\": %llu, \"tail_ps\": %llu}",
				       result.operations, result.mean_ps, result.tail_ps);
}

static int fit_one(const struct allocator *allocator, const struct workload *workload)
{
	s64 size = fit(allocator, workload);

	return size < 0 ? size : seq_buf_printf(&answer, "%lld", size);
}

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
	seq_buf_init(&answer, answer_text, sizeof(answer_text));
	for (size_t i = 0; i < ARRAY_SIZE(allocators) && !error; i++) {
		seq_buf_printf(&answer, "%s\"%s\": ", i ? ", " : "", allocators[i]->name);
		error = ((action *)param->arg)(allocators[i], workload);
	}
	vfree(workload);
	return error;
}

static int show(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "{%s}\n", answer_text);
}

static const struct kernel_param_ops run_ops = { .set = run, .get = show };
module_param_cb(time, &run_ops, time_one, 0600);
module_param_cb(fit, &run_ops, fit_one, 0600);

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
