// SPDX-License-Identifier: MIT
/*
 * A child shares its parent's client and shared pages, but has only a copy of
 * the records, so any call of its own would corrupt the parent's view. Each
 * pool is locked across the fork, which leaves the child a copy fit to close.
 */
#include "internal.h"

static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;
static struct dmp_pool *pools;
static int handlers_error;

static void before_fork(void)
{
	pthread_mutex_lock(&pools_lock);
	for (struct dmp_pool *pool = pools; pool; pool = pool->next)
		pthread_mutex_lock(&pool->lock);
}

static void after_fork(void)
{
	for (struct dmp_pool *pool = pools; pool; pool = pool->next)
		pthread_mutex_unlock(&pool->lock);
	pthread_mutex_unlock(&pools_lock);
}

static void after_fork_in_child(void)
{
	for (struct dmp_pool *pool = pools; pool; pool = pool->next)
		pool->inherited = true;
	after_fork();
}

static void install_handlers(void)
{
	handlers_error = pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

int dmpi_add_pool(struct dmp_pool *pool)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_handlers);
	if (handlers_error)
		return -handlers_error;

	pthread_mutex_lock(&pools_lock);
	pool->link = &pools;
	pool->next = pools;
	if (pools)
		pools->link = &pool->next;
	pools = pool;
	pthread_mutex_unlock(&pools_lock);
	return 0;
}

void dmpi_remove_pool(struct dmp_pool *pool)
{
	pthread_mutex_lock(&pools_lock);
	*pool->link = pool->next;
	if (pool->next)
		pool->next->link = pool->link;
	pthread_mutex_unlock(&pools_lock);
}
