// SPDX-License-Identifier: MIT
/* First fit, its default, in pages: a finer unit would only make its bitmap longer. */
#include <linux/genalloc.h>

#include "bench.h"

/* It reports a failure as address 0. */
#define BASE	PAGE_SIZE

struct block {
	unsigned long address;
	size_t bytes;
};

static struct gen_pool *pool;
static struct genpool_data_fixed filled;
static u64 highest;

static int create(u64 region_size)
{
	int error;

	filled.offset = 0;
	highest = 0;
	pool = gen_pool_create(PAGE_SHIFT, NUMA_NO_NODE);
	if (!pool)
		return -ENOMEM;
	error = gen_pool_add(pool, BASE, region_size, NUMA_NO_NODE);
	if (error)
		gen_pool_destroy(pool);
	return error;
}

static void destroy(void)
{
	gen_pool_destroy(pool);
}

static int keep(struct block *block, unsigned long address, u64 bytes)
{
	block->address = address;
	block->bytes = bytes;
	highest = max(highest, address + bytes);
	return address ? 0 : -ENOSPC;
}

static int alloc(void *slot, u64 bytes)
{
	return keep(slot, gen_pool_alloc(pool, bytes), bytes);
}

/* Where first fit would put it, without the search. */
static int append(void *slot, u64 bytes)
{
	unsigned long address = gen_pool_alloc_algo(pool, bytes, gen_pool_fixed_alloc, &filled);

	filled.offset += PAGE_ALIGN(bytes);
	return keep(slot, address, bytes);
}

static void free(void *slot)
{
	struct block *block = slot;

	if (block->address)
		gen_pool_free(pool, block->address, block->bytes);
	block->address = 0;
}

static u64 reach(void)
{
	return PAGE_ALIGN(highest) - BASE;
}

const struct allocator with_gen_pool = {
	.name = "gen_pool",
	.slot_size = sizeof(struct block),
	.create = create,
	.destroy = destroy,
	.alloc = alloc,
	.append = append,
	.free = free,
	.reach = reach,
};
