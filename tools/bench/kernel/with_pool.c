// SPDX-License-Identifier: MIT
/* One pool over the whole region, with the module's placement and all its figures. */
#include "pool/pool.h"

#include "bench.h"

static struct dmp_pool pool;
static struct dmp_hints hints;

static int create(u64 region_size)
{
	struct dmp_span *all = dmp_span_new(0, region_size);

	if (!all)
		return -ENOMEM;
	dmp_pool_init(&pool, UNIT);
	dmp_pool_grow(&pool, all);
	dmp_hints_init(&hints, 0, region_size, region_size);
	dmp_hints_update(&hints, &pool, 0, 0);
	return 0;
}

static void destroy(void)
{
	dmp_pool_fini(&pool);
}

static int alloc(void *slot, u64 bytes)
{
	struct dmp_fit fit = { .len = bytes, .align = UNIT, .batch = bytes, .hints = &hints };
	struct dmp_span *idle = dmp_place_best(&pool.idle, &fit), **span = slot;

	if (!idle)
		return -ENOSPC;
	*span = dmp_pool_take(&pool, idle, dmp_place_in(idle, &fit), bytes);
	return *span ? 0 : -ENOMEM;
}

static void free(void *slot)
{
	struct dmp_span **span = slot;

	if (*span)
		dmp_pool_free(&pool, *span);
	*span = NULL;
}

const struct allocator with_pool = {
	.name = "devmempool",
	.slot_size = sizeof(struct dmp_span *),
	.create = create,
	.destroy = destroy,
	.alloc = alloc,
	.free = free,
};
