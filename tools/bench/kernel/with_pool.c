// SPDX-License-Identifier: MIT
/* One pool over the whole region, with the module's placement and all its figures. */
#include "pool/place.h"
#include "pool/pool.h"

#include "bench.h"

static struct dmp_pool pool;
static struct dmp_hints hints;
static u64 middle;

static int create(u64 region_size)
{
	struct dmp_span *all = dmp_span_new(0, region_size);

	if (!all)
		return -ENOMEM;
	dmp_pool_init(&pool, UNIT);
	dmp_pool_grow(&pool, all);
	hints = (struct dmp_hints){ .centre = region_size / 2, .large = region_size >> DMP_LARGE_SHIFT };
	middle = hints.centre;
	return 0;
}

static void destroy(void)
{
	dmp_pool_fini(&pool);
}

static int alloc(void *slot, u64 bytes)
{
	struct dmp_fit fit = { .len = bytes, .align = UNIT, .hints = &hints };
	struct dmp_range hole = { middle, middle }, taken;
	struct dmp_span *idle = dmp_place_find(&pool.idle, &fit, hole, &hole), **span = slot;

	if (!idle) {
		hole = (struct dmp_range){ middle, middle };
		if (!dmp_spanset_extend(&pool.idle, &hole) || !dmp_fits(hole, &fit))
			return -ENOSPC;
		idle = dmp_spanset_at(&pool.idle, hole.start);
	}
	taken.start = dmp_place_within(hole, &fit);
	taken.end = taken.start + bytes;
	if (middle >= taken.start && middle <= taken.end)
		middle = dmp_place_middle(hole, taken);
	*span = dmp_pool_take(&pool, idle, taken.start, bytes);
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
