// SPDX-License-Identifier: MIT
/* A client's beginning and end. */
#include <sys/mman.h>
#include <unistd.h>

#include "record.h"

/* A quarter of the address space: a 32-bit program needs the rest. */
#define LARGEST_WHOLE_MAPPING	(SIZE_MAX / 4 + 1)

static bool wants_shared_pages(unsigned int flags)
{
	const char *refusal = secure_getenv("DEVMEMPOOL_NO_SHARED_PAGE");

	return !(flags & DMP_OPEN_NO_SHARED_PAGE) &&
	       (!refusal || !*refusal || !strcmp(refusal, "0"));
}

static int map_region(struct dmp_pool *pool, unsigned int flags)
{
	uint64_t size = pool->info.out_region_size;

	if (!(flags & DMP_OPEN_NO_MAP) && pool->info.out_capabilities & DMP_CAP_CPU) {
		if (!(flags & DMP_OPEN_MAP_BLOCKS) && size <= LARGEST_WHOLE_MAPPING) {
			pool->base = dmpi_mmap(pool, 0, size, PROT_READ | PROT_WRITE);
			if (!pool->base && errno != ENOMEM && errno != EAGAIN)
				return -errno;
		}
		pool->maps_blocks = !pool->base;
	}
	if (wants_shared_pages(flags))
		pool->page = dmpi_mmap(pool, DEVMEMPOOL_REGION_PAGE_OFFSET, sizeof(*pool->page),
				       PROT_READ);
	return 0;
}

static void delete_pool(struct dmp_pool *pool)
{
	struct dmp_stream *stream;

	dmpi_stream_close(&pool->client_stream);
	while ((stream = pool->streams)) {
		pool->streams = stream->next;
		dmpi_stream_close(stream);
		free(stream);
	}
	dmpi_free_records(pool);
	if (pool->page)
		munmap(pool->page, sizeof(*pool->page));
	if (pool->base)
		munmap(pool->base, pool->info.out_region_size);
	close(pool->fd);
	pthread_mutex_destroy(&pool->lock);
	free(pool);
}

struct dmp_pool *dmp_open_with(const char *region, unsigned int flags)
{
	struct devmempool_info info;
	struct dmp_pool *pool;
	int fd, err;

	if (check_flags(flags, DMP_OPEN_NO_SHARED_PAGE | DMP_OPEN_NO_MAP | DMP_OPEN_MAP_BLOCKS))
		return NULL;
	if (flags & DMP_OPEN_NO_MAP && flags & DMP_OPEN_MAP_BLOCKS) {
		dmpi_fail(EINVAL, "a pool can map each block or map nothing, but not both");
		return NULL;
	}
	fd = dmpi_open_node(region, &info);
	if (fd < 0) {
		errno = -fd;
		return NULL;
	}
	pool = aligned_alloc(_Alignof(struct dmp_pool), sizeof(*pool));
	if (!pool) {
		close(fd);
		dmpi_fail_call(-ENOMEM, "cannot open the region %s", info.out_name);
		return NULL;
	}
	memset(pool, 0, sizeof(*pool));
	pool->fd = fd;
	pool->info = info;
	pthread_mutex_init(&pool->lock, NULL);
	dmpi_stream_init(&pool->client_stream, pool);

	err = map_region(pool, flags);
	if (!err)
		err = dmpi_add_pool(pool);
	if (err) {
		delete_pool(pool);
		dmpi_fail_call(err, "cannot map the region %s", info.out_name);
		return NULL;
	}
	return pool;
}

struct dmp_pool *dmp_open(const char *region)
{
	return dmp_open_with(region, 0);
}

void dmp_close(struct dmp_pool *pool)
{
	int saved = errno;

	if (!pool)
		return;
	dmpi_remove_pool(pool);
	delete_pool(pool);
	errno = saved;
}

int dmp_fd(const struct dmp_pool *pool)
{
	return check_pool(pool) ?: pool->fd;
}

int dmp_hold(struct dmp_pool *pool, bool hold)
{
	struct devmempool_hold arg = {
		.size = sizeof(arg), .flags = hold ? DEVMEMPOOL_HOLD_ON : 0,
	};
	int err = check_pool(pool);

	if (err)
		return err;
	err = call(pool, DEVMEMPOOL_IOC_HOLD, &arg);
	return err ? dmpi_fail_call(err, "cannot change whether the client is held") : 0;
}

int64_t dmp_release(struct dmp_pool *pool, uint64_t client)
{
	struct devmempool_clients arg = { .size = sizeof(arg), .client = client };
	int err = check_pool(pool);

	if (err)
		return err;
	err = call(pool, DEVMEMPOOL_IOC_RELEASE, &arg);
	if (err == -ENOENT)
		return dmpi_fail(ENOENT, "the region has no client %" PRIu64 " to release", client);
	if (err)
		return dmpi_fail_call(err, "cannot release client %" PRIu64, client);
	return arg.out_bytes;
}
