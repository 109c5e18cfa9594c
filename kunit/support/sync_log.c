// SPDX-License-Identifier: GPL-2.0
/*
 * The linker binds the module's calls to these definitions instead of the
 * kernel's, which have nothing to do under UML. There, device addresses are physical.
 */
#include <linux/io.h>

#include "sync_log.h"

struct sync_log dmp_sync_log;

static void record(struct device *dev, u64 address, u64 len, enum dma_data_direction direction,
		   bool for_cpu)
{
	unsigned int index = dmp_sync_log.count++;

	if (index < SYNC_LOG_CALLS)
		dmp_sync_log.calls[index] = (struct sync_call){
			dev, address, len, direction, for_cpu,
			.was_zero = !memchr_inv(phys_to_virt(address), 0, len),
		};
}

static void record_list(struct device *dev, struct scatterlist *list, int count,
			enum dma_data_direction direction, bool for_cpu)
{
	struct scatterlist *sg;
	int i;

	for_each_sg(list, sg, count, i)
		record(dev, sg_dma_address(sg), sg_dma_len(sg), direction, for_cpu);
}

void __dma_sync_single_for_cpu(struct device *dev, dma_addr_t addr, size_t size,
			       enum dma_data_direction dir)
{
	record(dev, addr, size, dir, true);
}

void __dma_sync_single_for_device(struct device *dev, dma_addr_t addr, size_t size,
				  enum dma_data_direction dir)
{
	record(dev, addr, size, dir, false);
}

void __dma_sync_sg_for_cpu(struct device *dev, struct scatterlist *sg, int nelems,
			   enum dma_data_direction dir)
{
	record_list(dev, sg, nelems, dir, true);
}

void __dma_sync_sg_for_device(struct device *dev, struct scatterlist *sg, int nelems,
			      enum dma_data_direction dir)
{
	record_list(dev, sg, nelems, dir, false);
}
