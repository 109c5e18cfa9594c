/* SPDX-License-Identifier: GPL-2.0 */
/* A record of the module's calls to the DMA API's sync functions. */
#ifndef _DMP_KUNIT_SYNC_LOG_H
#define _DMP_KUNIT_SYNC_LOG_H

#include <linux/dma-mapping.h>

/**
 * struct sync_call - one call, or one entry of a scatterlist
 * @dev: for which device
 * @address: the device address
 * @len: its bytes
 * @direction: the DMA direction
 * @for_cpu: it gave the range to the CPU, not to the device
 * @was_zero: the whole range held zeroes just then
 */
struct sync_call {
	struct device *dev;
	u64 address;
	u64 len;
	enum dma_data_direction direction;
	bool for_cpu;
	bool was_zero;
};

#define SYNC_LOG_CALLS	32

/**
 * struct sync_log - the calls since @count was last set to 0
 * @count: how many there were, even if there was no room for them
 * @calls: the calls
 */
struct sync_log {
	unsigned int count;
	struct sync_call calls[SYNC_LOG_CALLS];
};

extern struct sync_log dmp_sync_log;

#endif /* _DMP_KUNIT_SYNC_LOG_H */
