// SPDX-License-Identifier: MIT
/*
 * The module judges a request, and counts it if it fails; an errno is all that
 * it says. This finds the argument that was at fault.
 */
#include <stdio.h>

#include "internal.h"

static const char *invalid_part(struct dmp_pool *pool, const struct devmempool_alloc *request)
{
	const uint64_t *lengths = (const uint64_t *)(uintptr_t)request->lengths;
	const char *label = (const char *)(uintptr_t)request->label;
	bool expandable = request->kind == DMP_KIND_EXPANDABLE;
	bool may_be_empty = expandable || request->kind == DMP_KIND_ARENA;

	if (request->alignment & (request->alignment - 1))
		return "the alignment is not a power of two";
	if (label && strnlen(label, DMP_LABEL_SIZE) == DMP_LABEL_SIZE)
		return "the label is longer than 31 bytes";
	for (uint32_t i = 0; !may_be_empty && i < request->count; i++)
		if (!(lengths ? lengths[i] : request->length))
			return "a block's size must be at least 1";
	if (request->kind == DMP_KIND_WINDOWED && !request->slots)
		return "a windowed block needs at least one slot";
	if (expandable && !request->reserve)
		return "an expandable block needs a reservation";
	if (request->granule && !expandable)
		return "only an expandable block has a granule";
	if (request->granule % pool->info.out_page_size)
		return "the granule is not a multiple of the page size";
	if (request->flags & DMP_SCATTER && request->kind != DMP_KIND_PLAIN)
		return "DMP_SCATTER is for plain blocks only";
	if (request->max_extents && !may_be_empty && !(request->flags & DMP_SCATTER))
		return "max_extents is for expandable blocks, arenas and DMP_SCATTER only";
	if (request->max_extents > pool->info.out_max_extents)
		return "max_extents is above the module's limit";
	return NULL;
}

static const char *faulty_part(struct dmp_pool *pool, const struct devmempool_alloc *request,
			       int err)
{
	if (err == -EINVAL)
		return invalid_part(pool, request);
	if (err == -ERANGE)
		return "that is more than its reservation";
	if (err == -EOPNOTSUPP && !(pool->info.out_capabilities & DMP_CAP_CPU))
		return "the CPU cannot reach this region, so its blocks are not zeroed or exported";
	return NULL;
}

int dmpi_fail_alloc(struct dmp_pool *pool, const struct devmempool_alloc *sent, int err)
{
	struct devmempool_alloc request = { 0 };
	struct size_text what;
	const char *part;

	memcpy(&request, sent, sent->size);
	what = dmpi_size_text(request.length);
	if (request.lengths)
		snprintf(what.text, sizeof(what.text), "a batch of %u", request.count);
	else if (request.kind == DMP_KIND_ARENA)
		strcpy(what.text, "an arena");

	part = faulty_part(pool, &request, err);
	if (part)
		return dmpi_fail(-err, "cannot allocate %s: %s", what.text, part);
	if (request.kind == DMP_KIND_WINDOWED)
		return dmpi_fail_shortage(err, request.out_largest,
					  "cannot allocate %u slots of %s",
					  request.slots, what.text);
	return dmpi_fail_shortage(err, request.out_largest, "cannot allocate %s", what.text);
}
