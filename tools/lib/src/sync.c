// SPDX-License-Identifier: MIT
/* Cache sync. Ranges are checked here, so that a coherent region refuses what any other would. */
#include "record.h"

SAME(sizeof(struct dmp_range), sizeof(struct devmempool_sync_range));
SAME(offsetof(struct dmp_range, direction), offsetof(struct devmempool_sync_range, direction));
SAME(DMP_TO_DEVICE, DEVMEMPOOL_SYNC_TO_DEVICE);
SAME(DMP_FROM_DEVICE, DEVMEMPOOL_SYNC_FROM_DEVICE);

/* Orders memory, write-combined too, against a device's registers: more than threads need. */
static inline void device_barrier(void)
{
#if defined(__x86_64__) || defined(__SSE2__)
	__asm__ __volatile__("mfence" : : : "memory");
#elif defined(__aarch64__) || (defined(__arm__) && __ARM_ARCH >= 7)
	__asm__ __volatile__("dsb sy" : : : "memory");
#elif defined(__riscv)
	__asm__ __volatile__("fence iorw, iorw" : : : "memory");
#else
	__sync_synchronize();
#endif
}

static int check_range(struct dmp_pool *pool, const struct dmp_range *range, bool *imported)
{
	struct record *record = live_record(pool, range->handle);
	uint64_t length;

	if (!record)
		return dmpi_fail_stale(range->handle);
	if (range->reserved)
		return dmpi_fail(EOPNOTSUPP, "a range's reserved field is not 0");
	if (range->direction != DMP_TO_DEVICE && range->direction != DMP_FROM_DEVICE)
		return dmpi_fail(EINVAL, "a direction is DMP_TO_DEVICE or DMP_FROM_DEVICE, not %u",
				 range->direction);
	length = load_relaxed(&record->length);
	if (range->offset > length || range->length > length - range->offset)
		return dmpi_fail(ERANGE, "cannot sync %s from offset %" PRIu64 " of a block of %s",
				 SIZE_TEXT(range->length), range->offset, SIZE_TEXT(length));
	*imported |= !!(load_relaxed(&record->tag) & TAG_IMPORTED);
	return 0;
}

static int sync_ranges(struct dmp_pool *pool, const struct dmp_range *ranges, size_t count)
{
	struct devmempool_sync arg = { .size = sizeof(arg), .range_size = sizeof(*ranges) };
	uint32_t most = pool->info.out_max_batch;
	bool needs_call = !(pool->info.out_capabilities & DMP_CAP_COHERENT);
	int err;

	for (size_t i = 0; i < count; i++) {
		err = check_range(pool, &ranges[i], &needs_call);
		if (err)
			return err;
	}
	device_barrier();
	for (; needs_call && count; ranges += arg.count, count -= arg.count) {
		arg.ranges = address_of(ranges);
		arg.count = count < most ? count : most;
		err = call(pool, DEVMEMPOOL_IOC_SYNC, &arg);
		if (err)
			return dmpi_fail_call(err, "cannot sync");
	}
	return 0;
}

int dmp_sync_ranges(struct dmp_pool *pool, const struct dmp_range *ranges, size_t count)
{
	return check_pool(pool) ?: (count ? check_given(ranges, "array of ranges") : 0) ?:
	       sync_ranges(pool, ranges, count);
}

int dmp_sync(const struct dmp_block *block, uint64_t offset, uint64_t length,
	     unsigned int direction)
{
	struct dmp_range range = { .offset = offset, .length = length, .direction = direction };
	int err = check_block(block);

	if (err)
		return err;
	range.handle = block->handle;
	return sync_ranges(block->pool, &range, 1);
}

int dmp_sync_view(const struct dmp_view *view, unsigned int direction)
{
	struct dmp_block block;

	if (!view)
		return dmpi_fail_null("view");
	block.pool = view->pool;
	block.handle = view->handle;
	return dmp_sync(&block, view->offset, view->size, direction);
}
