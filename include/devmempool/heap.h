/* SPDX-License-Identifier: GPL-2.0 */
/* A region as a dma-buf heap. */
#ifndef _DEVMEMPOOL_HEAP_H
#define _DEVMEMPOOL_HEAP_H

#include <linux/fs.h>

extern const struct file_operations dmp_heap_ops;

#endif /* _DEVMEMPOOL_HEAP_H */
