// SPDX-License-Identifier: GPL-2.0
/*
 * devmempool: an allocator of DMA buffers for userspace runtimes.
 *
 * The locks, outermost first:
 *
 *	nodes_lock > a client's end_lock > its scrub_lock
 *	mmap_lock > stream > stream 0 > client (that of L1) > region
 *
 * A client's handles and sessions, and a region's device, waiters and recorders,
 * have locks that are inside a stream's. Apart from stream 0, no two locks of
 * one rank are held together, and user memory is touched under none.
 */
#include <linux/module.h>

#include <devmempool/compat.h>
#include <devmempool/file.h>
#include <devmempool/node.h>
#include <devmempool/work.h>

static int __init dmp_init(void)
{
	int err;

	err = dmp_span_cache_create();
	if (err)
		return err;
	err = dmp_files_init();
	if (err)
		goto destroy_cache;
	err = dmp_workqueue_create();
	if (err)
		goto exit_files;
	err = dmp_params_create_region();
	if (err)
		goto destroy_workqueue;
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
	dmp_nodes_exit();
destroy_workqueue:
	dmp_workqueue_destroy();
exit_files:
	dmp_files_exit();
destroy_cache:
	dmp_span_cache_destroy();
	return err;
}

static void __exit dmp_exit(void)
{
	dmp_control_exit();
	/* Before the device tree's devices lose their driver, and with it their DMA set-up. */
	dmp_nodes_exit();
	dmp_of_exit();
	/* For a device that came in between. */
	dmp_nodes_exit();
	dmp_workqueue_destroy();
	dmp_files_exit();
	dmp_span_cache_destroy();
}

module_init(dmp_init);
module_exit(dmp_exit);

MODULE_DESCRIPTION("Stream-ordered allocator of DMA buffers for userspace runtimes");
MODULE_LICENSE("GPL");
DMP_IMPORT_DMA_BUF();
