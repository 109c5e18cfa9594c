/* SPDX-License-Identifier: GPL-2.0 */
/* Binding a region to the device that will do its DMA, and mapping memory for it. */
#ifndef _DEVMEMPOOL_DMA_H
#define _DEVMEMPOOL_DMA_H

#include <linux/device.h>

#include <devmempool/config.h>
#include <devmempool/memory.h>

/**
 * struct dmp_dma_user - something else that is mapped for a region's device
 * @node: in the device's imports
 * @unmap: called once, when the user leaves or the device goes away
 */
struct dmp_dma_user {
	struct list_head node;
	void (*unmap)(struct dmp_dma_user *user);
};

/* device.c */
int dmp_dma_bind(struct dmp_memory *memory, struct dmp_config *config, notifier_fn_t on_event);
void dmp_dma_unbind(struct dmp_dma *dma);
void dmp_dma_follow_driver(struct dmp_dma *dma, unsigned long action);
bool dmp_dma_event_ends(const struct dmp_dma *dma, unsigned long action);
bool dmp_device_is_translated(struct device *dev);
bool dmp_device_is_direct(struct device *dev);
bool dmp_device_maps_piecemeal(struct device *dev);
bool dmp_device_reaches(struct device *dev, u64 phys, u64 len);
u64 dmp_dma_phys(const struct dmp_dma *dma, u64 address);
bool dmp_device_snoops_resources(struct device *dev);
u64 dmp_dma_phys_end(const struct dmp_dma *dma);
int dmp_dma_borrow(struct dmp_dma *dma);
void dmp_dma_return(struct dmp_dma *dma);

/* dma.c */
int dmp_dma_map(struct dmp_memory *memory, struct dmp_config *config);
void dmp_dma_cut_off(struct dmp_memory *memory);
bool dmp_dma_hear(struct dmp_memory *memory, unsigned long action);
int dmp_dma_build_table(const struct dmp_memory *memory, const struct devmempool_extent *extents,
			size_t count, struct device *dev, unsigned int max_segment,
			struct sg_table *sgt);

#endif /* _DEVMEMPOOL_DMA_H */
