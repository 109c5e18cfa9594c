/* SPDX-License-Identifier: GPL-2.0 */
/* What other drivers would supply: a dma-buf to import, and fences. */
#ifndef _DMP_KUNIT_FOREIGN_H
#define _DMP_KUNIT_FOREIGN_H

#include <linux/dma-buf.h>
#include <linux/dma-fence.h>

#include "check.h"

/* The buffer has two pages that touch, then a gap, then one more. */
#define FOREIGN_ADDRESS	0x70000000ULL
#define FOREIGN_PAGES	3

/**
 * struct foreign_buffer - addresses with no memory behind them
 * @dmabuf: the dma-buf, which lasts as long as the test
 * @mappings: how many importers have it mapped
 * @error: if not 0, what mapping it gives
 */
struct foreign_buffer {
	struct dma_buf *dmabuf;
	unsigned int mappings;
	int error;
};

struct foreign_buffer *foreign_buffer_create(struct kunit *test);
struct dma_fence *foreign_fence_create(struct kunit *test);

#endif /* _DMP_KUNIT_FOREIGN_H */
