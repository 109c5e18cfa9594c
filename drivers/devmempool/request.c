// SPDX-License-Identifier: GPL-2.0
/* Checking a request, field by field, and applying the rules of its kind. */
#include <linux/log2.h>

#include <devmempool/ladder.h>
#include <devmempool/limits.h>
#include <devmempool/request.h>

#define ARENA_ALIGN	512

static int lay_out_windowed(const struct devmempool_alloc *args, struct dmp_layout *layout)
{
	if (!args->slots)
		return -EINVAL;
	layout->slots = args->slots;
	layout->step = layout->need.shape.align;
	return 0;
}

static int lay_out_arena(const struct devmempool_alloc *args, struct dmp_layout *layout)
{
	if (args->flags & DEVMEMPOOL_ALLOC_EXPORTABLE)
		return -EINVAL;
	layout->step = max_t(u64, layout->step, ARENA_ALIGN);
	layout->need.shape.align = max_t(u64, layout->need.shape.align, ARENA_ALIGN);
	layout->need.reuse = false;
	return 0;
}

static int lay_out_expandable(const struct devmempool_alloc *args, struct dmp_layout *layout)
{
	u64 reserve;

	if (!args->reserve || !IS_ALIGNED(args->granule, PAGE_SIZE))
		return -EINVAL;
	if (!dmp_round_up(args->granule ?: PAGE_SIZE, layout->step, &layout->step) ||
	    !dmp_round_up(args->reserve, layout->step, &reserve))
		return -EOVERFLOW;
	layout->need.granule = layout->step;
	layout->need.shape.align = max_t(u64, layout->need.shape.align, PAGE_SIZE);
	return 0;
}

/* All that a request for plain, contiguous blocks does not have. */
static int lay_out_special(const struct devmempool_alloc *args, const struct dmp_region *region,
			   struct dmp_layout *layout)
{
	bool scatter = args->flags & DEVMEMPOOL_ALLOC_SCATTER;
	bool expandable = args->kind == DEVMEMPOOL_KIND_EXPANDABLE;
	bool has_extents = scatter || expandable || args->kind == DEVMEMPOOL_KIND_ARENA;

	if (args->flags & ~DMP_ALLOC_FLAGS || args->reserved)
		return -EOPNOTSUPP;
	if (args->flags & (DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_EXPORTABLE) &&
	    !dmp_memory_can(&region->memory, DEVMEMPOOL_CAP_CPU))
		return -EOPNOTSUPP;
	if ((args->alignment & (args->alignment - 1)) ||
	    (scatter && args->kind != DEVMEMPOOL_KIND_PLAIN) ||
	    (args->slots && args->kind != DEVMEMPOOL_KIND_WINDOWED) ||
	    ((args->reserve || args->granule) && !expandable) ||
	    args->max_extents > (has_extents ? DMP_MAX_EXTENTS : 0))
		return -EINVAL;

	if (args->flags & DEVMEMPOOL_ALLOC_EXPORTABLE)
		layout->step = max_t(u64, layout->step, PAGE_SIZE);
	layout->need.shape.align = max(layout->step, args->alignment);
	if (has_extents)
		layout->need.max_extents = args->max_extents ?: DMP_MAX_EXTENTS;
	if (scatter)
		layout->need.granule = max_t(u64, layout->step, PAGE_SIZE);
	switch (args->kind) {
	case DEVMEMPOOL_KIND_PLAIN:
		return 0;
	case DEVMEMPOOL_KIND_WINDOWED:
		return lay_out_windowed(args, layout);
	case DEVMEMPOOL_KIND_ARENA:
		return lay_out_arena(args, layout);
	case DEVMEMPOOL_KIND_EXPANDABLE:
		return lay_out_expandable(args, layout);
	default:
		return -EINVAL;
	}
}

static int check_length(const struct devmempool_alloc *args, const struct dmp_layout *layout,
			u64 length, u64 *len)
{
	if (unlikely(!length) && args->kind != DEVMEMPOOL_KIND_ARENA &&
	    args->kind != DEVMEMPOOL_KIND_EXPANDABLE)
		return -EINVAL;
	if (!dmp_layout_len(layout, length, len))
		return -EOVERFLOW;
	return unlikely(args->reserve) && length > args->reserve ? -ERANGE : 0;
}

static int add_up_lengths(const struct dmp_request *request, struct dmp_layout *layout)
{
	const struct devmempool_alloc *args = &request->args;
	u64 len;
	u32 i;
	int err;

	if (!request->lengths) {
		err = check_length(args, layout, args->length, &len);
		if (!err && check_mul_overflow(len, (u64)args->count, &layout->total))
			layout->total = U64_MAX;
		return err;
	}
	if (args->length)
		return -EINVAL;
	for (i = 0; i < args->count; i++) {
		err = check_length(args, layout, request->lengths[i], &len);
		if (err)
			return err;
		if (check_add_overflow(layout->total, len, &layout->total))
			layout->total = U64_MAX;
	}
	return 0;
}

/* Checks all of a request but its count. The stream is locked. */
int dmp_request_lay_out(const struct dmp_request *request, const struct dmp_stream *stream,
			struct dmp_layout *layout)
{
	const struct devmempool_alloc *args = &request->args;
	int err;

	layout->step = stream->pool.settings.unit;
	layout->slots = 1;
	layout->total = 0;
	layout->need.shape.align = layout->step;
	layout->need.shape.site = &stream->commons->l1.site;
	layout->need.granule = 0;
	layout->need.max_extents = 1;
	layout->need.reuse = dmp_may_reuse(stream->region, args->flags);
	if (unlikely((args->flags & ~DEVMEMPOOL_ALLOC_DEVICE_ONLY) | args->alignment | args->kind |
		     args->slots | args->reserve | args->granule | args->max_extents |
		     args->reserved)) {
		err = lay_out_special(args, stream->region, layout);
		if (err)
			return err;
	}
	return add_up_lengths(request, layout);
}
