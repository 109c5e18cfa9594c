// SPDX-License-Identifier: GPL-2.0
/* A stand-in exporter that counts its mappings, and fences that a test signals. */
#include <linux/file.h>

#include "foreign.h"

static struct sg_table *map_buffer(struct dma_buf_attachment *attachment,
				   enum dma_data_direction direction)
{
	struct foreign_buffer *buffer = attachment->dmabuf->priv;
	struct sg_table *sgt;
	struct scatterlist *sg;
	int i;

	if (buffer->error)
		return ERR_PTR(buffer->error);
	sgt = kzalloc(sizeof(*sgt), GFP_KERNEL);
	if (!sgt || sg_alloc_table(sgt, FOREIGN_PAGES, GFP_KERNEL)) {
		kfree(sgt);
		return ERR_PTR(-ENOMEM);
	}
	for_each_sgtable_sg(sgt, sg, i) {
		sg_dma_address(sg) = FOREIGN_ADDRESS + (i + i / 2) * PAGE_SIZE;
		sg_dma_len(sg) = PAGE_SIZE;
	}
	buffer->mappings++;
	return sgt;
}

static void unmap_buffer(struct dma_buf_attachment *attachment, struct sg_table *sgt,
			 enum dma_data_direction direction)
{
	struct foreign_buffer *buffer = attachment->dmabuf->priv;

	buffer->mappings--;
	sg_free_table(sgt);
	kfree(sgt);
}

static void release_buffer(struct dma_buf *dmabuf)
{
	kfree(dmabuf->priv);
}

static const struct dma_buf_ops buffer_ops = {
	.map_dma_buf = map_buffer,
	.unmap_dma_buf = unmap_buffer,
	.release = release_buffer,
};

static void put_buffer(void *dmabuf)
{
	dma_buf_put(dmabuf);
	flush_delayed_fput();
}

struct foreign_buffer *foreign_buffer_create(struct kunit *test)
{
	struct foreign_buffer *buffer = kzalloc(sizeof(*buffer), GFP_KERNEL);
	DEFINE_DMA_BUF_EXPORT_INFO(info);

	CHECK(buffer);
	info.ops = &buffer_ops;
	info.size = FOREIGN_PAGES * PAGE_SIZE;
	info.flags = O_RDWR;
	info.priv = buffer;
	buffer->dmabuf = dma_buf_export(&info);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, buffer->dmabuf);
	CHECK_EQ(kunit_add_action_or_reset(test, put_buffer, buffer->dmabuf), 0);
	return buffer;
}

static const char *fence_name(struct dma_fence *fence)
{
	return "kunit";
}

static const struct dma_fence_ops fence_ops = {
	.get_driver_name = fence_name,
	.get_timeline_name = fence_name,
};

static void put_fence(void *fence)
{
	dma_fence_signal(fence);
	dma_fence_put(fence);
}

/* It lasts as long as the test, and signals then at the latest. */
struct dma_fence *foreign_fence_create(struct kunit *test)
{
	struct dma_fence *fence = kzalloc(sizeof(*fence), GFP_KERNEL);
	static DEFINE_SPINLOCK(lock);

	CHECK(fence);
	dma_fence_init(fence, &fence_ops, &lock, dma_fence_context_alloc(1), 1);
	CHECK_EQ(kunit_add_action_or_reset(test, put_fence, fence), 0);
	return fence;
}
