// SPDX-License-Identifier: MIT
/* CPU addresses: within the region's one mapping where possible, or else a mapping of their own. */
#include <sys/mman.h>

#include "internal.h"

/* One mapping is made of at most this many. A process may have 65,530 in all. */
#define MAX_PIECES	4096

/*
 * Takes addresses and no memory; NULL, with errno set, on failure. After
 * mlockall(MCL_FUTURE) a new mapping counts against RLIMIT_MEMLOCK, but one that
 * has been unlocked may grow.
 */
static char *reserve_addresses(size_t length, size_t page_size)
{
	void *page = mmap(NULL, page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *grown;

	if (page == MAP_FAILED)
		return NULL;
	munlock(page, page_size);
	grown = mremap(page, page_size, length, MREMAP_MAYMOVE);
	if (grown != MAP_FAILED)
		return grown;
	munmap(page, page_size);
	errno = ENOMEM;
	return NULL;
}

/*
 * After mlockall(MCL_FUTURE), mmap() refuses with EAGAIN what is longer than the
 * rest of RLIMIT_MEMLOCK. It does so before it finds that the module's mappings
 * are never locked, and so use up none of that limit. Shorter pieces all pass.
 */
static void *map_in_pieces(struct dmp_pool *pool, uint64_t offset, size_t length, int protection)
{
	size_t page_size = pool->info.out_page_size, piece = length, done = 0;
	char *start = reserve_addresses(length, page_size);

	while (start && done < length) {
		if (piece > length - done)
			piece = length - done;
		if (mmap(start + done, piece, protection, MAP_SHARED | MAP_FIXED, pool->fd,
			 offset + done) != MAP_FAILED) {
			done += piece;
		} else if (errno == EAGAIN && piece > page_size &&
			   piece / 2 >= length / MAX_PIECES) {
			piece = round_up(piece / 2, page_size);
		} else {
			munmap(start, length);
			return NULL;
		}
	}
	return start;
}

/* NULL, with errno set, on failure. */
void *dmpi_mmap(struct dmp_pool *pool, uint64_t offset, uint64_t length, int protection)
{
	void *mapping;

	if (length > SIZE_MAX) {
		errno = ENOMEM;
		return NULL;
	}
	mapping = mmap(NULL, length, protection, MAP_SHARED, pool->fd, offset);
	if (mapping != MAP_FAILED)
		return mapping;
	return errno == EAGAIN ? map_in_pieces(pool, offset, length, protection) : NULL;
}

/* Puts the errno of a failed mapping into words. */
static int fail_mapping(uint64_t length)
{
	if (errno == EAGAIN)
		return dmpi_fail_memlock("cannot map a block");
	if (errno != ENOMEM)
		return dmpi_fail_call(-errno, "cannot map a block");
	return dmpi_fail(ENOMEM, "cannot map %s: this %zu-bit process has no room for it; %s",
			 SIZE_TEXT(length), 8 * sizeof(void *),
			 "use smaller or fewer blocks, or DMP_OPEN_NO_MAP");
}

/* Fails if dmpi_map_range() would find no room. The module refuses more than the region. */
int dmpi_check_room(struct dmp_pool *pool, uint64_t length)
{
	uint64_t most = length + pool->info.out_page_size;
	char *trial;

	if (!pool->maps_blocks || length > pool->info.out_region_size)
		return 0;
	trial = reserve_addresses(most < SIZE_MAX ? most : SIZE_MAX, pool->info.out_page_size);
	if (!trial)
		return fail_mapping(length);
	munmap(trial, most);
	return 0;
}

static int map_alone(struct dmp_pool *pool, struct cpu_range *range, uint64_t offset,
		     uint64_t length)
{
	uint64_t lead = offset % pool->info.out_page_size;
	uint64_t mapped = round_up(lead + length, pool->info.out_page_size);

	range->mapping = dmpi_mmap(pool, offset - lead, mapped, PROT_READ | PROT_WRITE);
	if (!range->mapping)
		return fail_mapping(length);
	range->mapped = mapped;
	range->start = (char *)range->mapping + lead;
	range->length = length;
	return 0;
}

/* Gives contiguous bytes of the region their CPU addresses, if the pool has any. */
int dmpi_map_range(struct dmp_pool *pool, struct cpu_range *range, uint64_t offset,
		   uint64_t length)
{
	if (pool->maps_blocks)
		return map_alone(pool, range, offset, length);
	if (pool->base) {
		range->start = pool->base + offset;
		range->length = length;
	}
	return 0;
}

static int map_reservation(struct dmp_pool *pool, struct tracked *tracked)
{
	struct devmempool_query arg = { .size = sizeof(arg), .handle = tracked->block.handle };
	int err = call(pool, DEVMEMPOOL_IOC_QUERY, &arg);

	if (err)
		return dmpi_fail_call(err, "cannot map a block");
	return map_alone(pool, &tracked->range, tracked->block.offset, arg.out_reserve);
}

int dmpi_map_block(struct tracked *tracked)
{
	struct cpu_range *range = &tracked->range;
	struct dmp_block *block = &tracked->block;
	struct dmp_pool *pool = block->pool;
	int err;

	if (!has_pointers(pool) || block->kind == DMP_KIND_ARENA ||
	    block->kind == DMP_KIND_IMPORTED)
		return 0;
	if (block->kind == DMP_KIND_EXPANDABLE)
		err = map_reservation(pool, tracked);
	else if (block->kind == DMP_KIND_SCATTERED)
		err = map_alone(pool, range, block->offset, block->length);
	else
		err = dmpi_map_range(pool, range, block->offset, block->length);
	range->in_use = block->length;
	range->dev = block->dev;
	block->cpu = range->start;
	dmpi_mark_usable(range->start, block->slots ? block->length : block->size, block->length);
	return err;
}

int dmpi_map_import(struct tracked *tracked, int dmabuf, int protection)
{
	struct dmp_block *block = &tracked->block;
	struct cpu_range *range = &tracked->range;
	void *mapping = MAP_FAILED;

	errno = ENOMEM;
	if (block->length <= SIZE_MAX)
		mapping = mmap(NULL, block->length, protection, MAP_SHARED, dmabuf, 0);
	if (mapping == MAP_FAILED && errno != ENOMEM && errno != EAGAIN)
		return dmpi_fail(EOPNOTSUPP, "the CPU cannot map descriptor %d (%s): %s", dmabuf,
				 strerror(errno), "import it without DMP_MAP");
	if (mapping == MAP_FAILED)
		return fail_mapping(block->length);
	range->mapping = mapping;
	range->mapped = block->length;
	range->start = mapping;
	range->length = block->length;
	range->in_use = block->length;
	range->dev = block->dev;
	block->cpu = mapping;
	return 0;
}

/* Makes a contiguous block's mapping cover @length bytes. False if it would have to move. */
bool dmpi_extend_mapping(struct tracked *tracked, uint64_t length)
{
	struct dmp_pool *pool = tracked->block.pool;
	struct cpu_range *range = &tracked->range;
	uint64_t lead = tracked->block.offset % pool->info.out_page_size;
	char *end, *added;
	size_t more;

	if (!range->mapping || length <= range->mapped - lead)
		return true;
	if (length > SIZE_MAX / 2)
		return false;
	end = (char *)range->mapping + range->mapped;
	more = round_up(lead + length, pool->info.out_page_size) - range->mapped;
	added = mmap(end, more, PROT_READ | PROT_WRITE, MAP_SHARED, pool->fd,
		     tracked->block.offset - lead + range->mapped);
	if (added == end)
		range->mapped += more;
	else if (added != MAP_FAILED)
		munmap(added, more);
	return added == end;
}

void dmpi_unmap_range(struct cpu_range *range)
{
	if (!range->mapping) {
		dmpi_mark_usable(range->start, 0, range->length);
		return;
	}
	/* ASan would keep its marks for whatever is mapped there next. */
	dmpi_mark_usable(range->start, range->in_use, range->in_use);
	munmap(range->mapping, range->mapped);
}

/*
 * Changes no byte, since the device may be writing them. A read maps a page for writing too,
 * and costs less than MADV_POPULATE_WRITE, which looks up each page that a fault has mapped.
 */
void dmpi_fault_in(struct dmp_pool *pool, char *start, size_t length)
{
	size_t page_size = pool->info.out_page_size;
	char *end = start + length;

	if (!length)
		return;
	start -= (uintptr_t)start % page_size;
	dmpi_mute_checker(true);
	for (; start < end; start += page_size)
		(void)*(volatile char *)start;
	dmpi_mute_checker(false);
}

/* Maps zeroes, so that only the part in use costs memory. */
void dmpi_add_page(void **at, size_t bytes)
{
	void *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *none = NULL;

	/* Another thread may have added the same page meanwhile. */
	if (page != MAP_FAILED &&
	    !__atomic_compare_exchange_n(at, &none, page, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		munmap(page, bytes);
}

/*
 * The way back from a CPU address: the slot that was last noted for each offset, as in a
 * page map. Nothing is erased, since the slot's block says whether it is still there.
 */
#define START_PAGE_BYTES	(STARTS_PER_PAGE * sizeof(uint32_t))

static size_t start_pages(const struct dmp_pool *pool)
{
	return ((pool->info.out_region_size >> (START_SHIFT + START_PAGE_BITS)) + 1) * START_PLANES;
}

int dmpi_starts_init(struct dmp_pool *pool)
{
	pool->starts = calloc(start_pages(pool), sizeof(*pool->starts));
	return pool->starts ? 0 : -ENOMEM;
}

uint32_t *dmpi_add_start_page(struct dmp_pool *pool, uint64_t offset)
{
	uint32_t **page = start_page(pool, offset);

	dmpi_add_page((void **)page, START_PAGE_BYTES);
	/* After mlockall(), this cache must not use up RLIMIT_MEMLOCK. */
	if (load_acquire(page))
		munlock(*page, START_PAGE_BYTES);
	return start_at(pool, offset);
}

void dmpi_starts_fini(struct dmp_pool *pool)
{
	for (size_t i = 0; pool->starts && i < start_pages(pool); i++)
		if (pool->starts[i])
			munmap(pool->starts[i], START_PAGE_BYTES);
	free(pool->starts);
}
