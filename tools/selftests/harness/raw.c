// SPDX-License-Identifier: MIT
#include "harness.h"

int try_free(int fd, uint64_t handle)
{
	return TRY(fd, FREE, .handles = PTR(&handle), .count = 1);
}

void block_free(int fd, uint64_t handle)
{
	CHECK_OK(try_free(fd, handle));
}

uint32_t block_extents(int fd, uint64_t handle, struct devmempool_extent *extents, uint32_t room)
{
	return MUST(fd, QUERY, .handle = handle, .extents = PTR(extents), .capacity = room,
		    .extent_size = sizeof(*extents)).out_block.extents;
}

bool blocks_overlap(const struct devmempool_block *a, const struct devmempool_block *b)
{
	return a->address < b->address + b->length && b->address < a->address + a->length;
}

uint64_t stream_create(int fd)
{
	return MUST(fd, STREAM_CREATE).out_stream;
}

uint64_t submit(int fd, uint64_t stream)
{
	return MUST(fd, SUBMIT, .stream = stream).out_submitted;
}

void complete(int fd, uint64_t stream, uint64_t point)
{
	MUST(fd, COMPLETE, .stream = stream, .point = point);
}

struct devmempool_stream_page *stream_create_shared(int fd, uint64_t *stream)
{
	struct devmempool_stream_create made = MUST(fd, STREAM_CREATE);

	*stream = made.out_stream;
	return map_range(fd, made.out_page_offset, PAGE);
}

void *map_range(int fd, uint64_t offset, uint64_t length)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

	if (memory == MAP_FAILED)
		FAIL("mmap at offset %#llx: %m", (unsigned long long)offset);
	return memory;
}

uint8_t *map_region(int fd)
{
	return map_range(fd, 0, MUST(fd, INFO).out_region_size);
}

struct devmempool_figures region_figures(int fd)
{
	return MUST(fd, STATS, OF_REGION).out_figures;
}

struct devmempool_figures figures(int fd, uint64_t stream)
{
	return MUST(fd, STATS, .stream = stream).out_figures;
}

uint32_t list_table(int fd, struct devmempool_list list)
{
	uint32_t count = 0;

	do {
		CHECK_GT(list.capacity, 0);
		CHECK_OK(CALL(fd, LIST, &list));
		CHECK_LE(list.out_count, list.capacity);
		count += list.out_count;
		list.capacity -= list.out_count;
		list.entries += (uint64_t)list.out_count * list.entry_size;
	} while (list.out_more);
	return count;
}
