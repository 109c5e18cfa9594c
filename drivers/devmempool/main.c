// SPDX-License-Identifier: GPL-2.0
/*
 * devmempool: an allocator of DMA buffers for userspace runtimes.
 *
 * The locks, outermost first:
 *
 *	chardevs_lock > a client's end_lock, or a region's growth > a client's scrub_lock
 *	chardevs_lock > heaps_lock > region
 *	chardevs_lock > the kernel's misc_mtx, under which a misc device is opened
 *	a region's growth > stream
 *	the growth's returning, which is only tried outside teardown > a client's scrub_lock
 *	a client's end_lock > its imports' lock > stream, or a region's device
 *	a region's device > a dma-buf's reservation > that dma-buf's attachments
 *	a client's scrub_lock, or mmap_lock, or a stream > the client's (that of its mapping) > region
 *	a file's copy > a stream, a client's end_lock, or the region's copies > region
 *	stream > stream 0 > a fixed client's L1 > region
 *
 * A lease's labels, a client's handles, sessions, labels and grantees, and a region's device,
 * tracts, waiters and recorders, have locks that are inside a stream's. Apart from stream 0, no
 * two locks of one rank are held together, and user memory is touched under none.
 */
#include <linux/module.h>

#include "compat.h"
#include "dev/dev.h"

#define CREATE_TRACE_POINTS
#include <trace/events/devmempool.h>

struct workqueue_struct *dmp_workqueue;

static int dmp_workqueue_create(void)
{
	dmp_workqueue = alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND, 0);
	return dmp_workqueue ? 0 : -ENOMEM;
}

static void dmp_workqueue_destroy(void)
{
	/*
	 * Frees the last clients, so that no timer of theirs fires into a draining queue.
	 * The first flush ends the work in which they left, and that queues their release.
	 */
	flush_workqueue(dmp_workqueue);
	flush_workqueue(dmp_workqueue);
	destroy_workqueue(dmp_workqueue);
}

static int __init dmp_init(void)
{
	int err;

	err = dmp_span_cache_create();
	if (err)
		return err;
	err = dmp_run_cache_create();
	if (err)
		goto destroy_spans;
	err = dmp_files_init();
	if (err)
		goto destroy_runs;
	err = dmp_workqueue_create();
	if (err)
		goto exit_files;
	err = dmp_heaps_init();
	if (err)
		goto destroy_workqueue;
	err = dmp_params_create_region();
	if (err)
		goto exit_heaps;
	err = dmp_of_init();
	if (err)
		goto exit_nodes;
	err = dmp_control_init();
	if (err)
		goto exit_of;
	return 0;

exit_of:
	dmp_of_exit();
exit_nodes:
	dmp_chardevs_exit();
exit_heaps:
	dmp_heaps_exit();
destroy_workqueue:
	dmp_workqueue_destroy();
exit_files:
	dmp_files_exit();
destroy_runs:
	dmp_run_cache_destroy();
destroy_spans:
	dmp_span_cache_destroy();
	return err;
}

static void __exit dmp_exit(void)
{
	dmp_control_exit();
	/* Before the device tree's devices lose their driver, and with it their DMA set-up. */
	dmp_chardevs_exit();
	dmp_of_exit();
	/* For a device that came in between. */
	dmp_chardevs_exit();
	dmp_heaps_exit();
	dmp_workqueue_destroy();
	dmp_files_exit();
	dmp_run_cache_destroy();
	dmp_span_cache_destroy();
}

module_init(dmp_init);
module_exit(dmp_exit);

MODULE_DESCRIPTION("Stream-ordered allocator of DMA buffers for userspace runtimes");
MODULE_LICENSE("GPL");
DMP_IMPORT_DMA_BUF();
