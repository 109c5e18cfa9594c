// SPDX-License-Identifier: GPL-2.0
/* The slab cache of span nodes. */
#include <linux/slab.h>

#include <devmempool/span.h>

static struct kmem_cache *dmp_span_cache;

int dmp_span_cache_create(void)
{
	static_assert(sizeof(struct dmp_span) <= 64);
	dmp_span_cache = KMEM_CACHE(dmp_span, SLAB_ACCOUNT | SLAB_HWCACHE_ALIGN);
	return dmp_span_cache ? 0 : -ENOMEM;
}

void dmp_span_cache_destroy(void)
{
	kmem_cache_destroy(dmp_span_cache);
}

/**
 * dmp_span_new() - allocate a node, charged to the caller's memory cgroup
 * @start: its first address
 * @len: its length
 *
 * Return: the node, or NULL.
 */
struct dmp_span *dmp_span_new(u64 start, u64 len)
{
	struct dmp_span *span = kmem_cache_alloc(dmp_span_cache, GFP_KERNEL | __GFP_NOWARN);

	if (span) {
		span->start = start;
		span->len = len;
	}
	return span;
}

void dmp_span_delete(struct dmp_span *span)
{
	kmem_cache_free(dmp_span_cache, span);
}
