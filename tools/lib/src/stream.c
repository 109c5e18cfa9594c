// SPDX-License-Identifier: MIT
/* A stream's beginning and end. */
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

void dmpi_stream_init(struct dmp_stream *stream, struct dmp_pool *pool)
{
	pthread_condattr_t monotonic;

	memset(stream, 0, sizeof(*stream));
	stream->pool = pool;
	stream->submitted = &stream->own_submitted;
	pthread_mutex_init(&stream->arena_lock, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&stream->arena_changed, &monotonic);
	pthread_condattr_destroy(&monotonic);
}

/* A point is complete for its waiter a moment before dmp_complete() is done with the page. */
static void await_completers(struct dmp_stream *stream)
{
	while (!stream->pool->inherited && load_acquire(&stream->completing))
		usleep(50);
}

static void end_stream(struct dmp_stream *stream)
{
	while (stream->tracked)
		dmpi_end_tracked(stream->tracked);
	if (stream->page)
		munmap(stream->page, sizeof(*stream->page));
	stream->page = NULL;
	stream->submitted = &stream->own_submitted;
	stream->own_submitted = 0;
	store_relaxed(&stream->id, DESTROYED_STREAM);
}

void dmpi_stream_close(struct dmp_stream *stream)
{
	await_completers(stream);
	end_stream(stream);
	/* In a child, these may be in use by threads that were not copied. */
	if (!stream->pool->inherited) {
		pthread_cond_destroy(&stream->arena_changed);
		pthread_mutex_destroy(&stream->arena_lock);
	}
}

static int add_spare_stream(struct dmp_pool *pool)
{
	struct dmp_stream *stream = aligned_alloc(_Alignof(struct dmp_stream), sizeof(*stream));

	if (!stream)
		return -ENOMEM;
	dmpi_stream_init(stream, pool);
	stream->next = pool->streams;
	pool->streams = stream;
	pool->spare_streams = stream;
	return 0;
}

struct dmp_stream *dmp_stream_create(struct dmp_pool *pool)
{
	struct devmempool_stream_create arg = { .size = sizeof(arg) };
	struct dmp_stream *stream;
	int err;

	if (check_pool(pool))
		return NULL;
	pthread_mutex_lock(&pool->lock);
	err = pool->spare_streams ? 0 : add_spare_stream(pool);
	if (!err)
		err = call(pool, DEVMEMPOOL_IOC_STREAM_CREATE, &arg);
	if (err) {
		pthread_mutex_unlock(&pool->lock);
		dmpi_fail_call(err, "cannot create a stream");
		return NULL;
	}

	stream = pool->spare_streams;
	pool->spare_streams = stream->next_spare;
	store_relaxed(&stream->id, arg.out_stream);
	/* A stream whose page cannot be mapped is slower, but whole. */
	if (pool->page)
		stream->page = dmpi_mmap(pool, arg.out_page_offset, sizeof(*stream->page),
					 PROT_READ | PROT_WRITE);
	if (stream->page)
		stream->submitted = &stream->page->submitted;
	pthread_mutex_unlock(&pool->lock);
	return stream;
}

int dmp_stream_destroy(struct dmp_stream *stream)
{
	struct devmempool_stream_destroy arg = { .size = sizeof(arg) };
	struct dmp_pool *pool;
	int err;

	if (!stream)
		return 0;
	err = check_stream(stream);
	if (err)
		return err;
	pool = stream->pool;
	if (stream == &pool->client_stream)
		return dmpi_fail(EINVAL, "the client's own stream ends only with dmp_close()");

	/* The lock keeps the module from giving the page to a new stream while it is mapped. */
	pthread_mutex_lock(&pool->lock);
	arg.stream = stream->id;
	await_completers(stream);
	err = call(pool, DEVMEMPOOL_IOC_STREAM_DESTROY, &arg);
	if (!err) {
		await_completers(stream);
		end_stream(stream);
		stream->next_spare = pool->spare_streams;
		pool->spare_streams = stream;
	}
	pthread_mutex_unlock(&pool->lock);

	if (err == -EBUSY)
		return dmpi_fail(EBUSY,
				 "cannot destroy the stream: %s; wait for its last point first",
				 "a point is incomplete, or a thread is allocating on it");
	return err ? dmpi_fail_call(err, "cannot destroy the stream") : 0;
}

struct dmp_stream *dmp_client_stream(struct dmp_pool *pool)
{
	return check_pool(pool) ? NULL : &pool->client_stream;
}

struct dmp_pool *dmp_stream_pool(const struct dmp_stream *stream)
{
	return stream ? stream->pool : NULL;
}

uint64_t dmp_stream_id(const struct dmp_stream *stream)
{
	return stream ? stream->id : 0;
}
