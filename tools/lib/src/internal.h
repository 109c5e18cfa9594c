/* SPDX-License-Identifier: MIT */
/*
 * What the library keeps, and the functions that its files share.
 *
 * Every live block has a record, found by its handle's slot with no lock. That
 * is all that a plain block needs, so allocating and freeing one touches only
 * its record and its stream. A block with more to remember (references, a
 * session, a mapping of its own, a place in the pointer index) is also tracked,
 * under the pool's lock.
 *
 * The module may give a slot to another thread as soon as it hears of a free,
 * so a record is cleared before the module is told.
 *
 * Lock order: the list of pools > pool->lock > stream->arena_lock. None is held
 * while waiting for memory or for a point.
 */
#ifndef DMP_INTERNAL_H
#define DMP_INTERNAL_H

#include <errno.h>
#include <inttypes.h>
#include <linux/devmempool.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "../devmempool.h"

#pragma GCC visibility push(hidden)

#define likely(condition)	__builtin_expect(!!(condition), 1)
#define unlikely(condition)	__builtin_expect(!!(condition), 0)
#define FORCED			__attribute__((__always_inline__))
#define NOINLINE		__attribute__((__noinline__))
#define FAILS(n)		__attribute__((__cold__, __format__(printf, n, n + 1)))
/* Some arm64 CPUs have lines this long, and x86 fetches its own in pairs. */
#define OWN_CACHE_LINE		__attribute__((__aligned__(128)))

#define load_relaxed(at)	__atomic_load_n(at, __ATOMIC_RELAXED)
#define load_acquire(at)	__atomic_load_n(at, __ATOMIC_ACQUIRE)
#define load_ordered(at)	__atomic_load_n(at, __ATOMIC_SEQ_CST)
#define store_relaxed(at, to)	__atomic_store_n(at, to, __ATOMIC_RELAXED)
#define store_release(at, to)	__atomic_store_n(at, to, __ATOMIC_RELEASE)
#define store_ordered(at, to)	__atomic_store_n(at, to, __ATOMIC_SEQ_CST)

#define SAME(ours, modules)	_Static_assert((long long)(ours) == (long long)(modules), #ours)

#define RECORD_CHUNK_BITS	12
#define RECORDS_PER_CHUNK	(1U << RECORD_CHUNK_BITS)
#define RECORD_CHUNKS		(1U << (DEVMEMPOOL_HANDLE_SLOT_BITS - RECORD_CHUNK_BITS))

#define DESTROYED_STREAM	UINT64_MAX
#define NS_PER_SECOND		1000000000

struct arena;
struct record;
struct session;

/* Records point at streams, so a destroyed one is kept, and reused, until the pool closes. */
struct dmp_stream {
	struct dmp_pool *pool;
	struct devmempool_stream_page *page;	/* NULL: use ioctls */
	__aligned_u64 id;
	__u64 *submitted;			/* in the page, or own_submitted */
	__aligned_u64 own_submitted;
	bool ring_taken;

	/* Threads inside dmp_complete(), whose waiter may already be on its way to destroy. */
	unsigned int completing OWN_CACHE_LINE;

	pthread_mutex_t arena_lock OWN_CACHE_LINE;
	pthread_cond_t arena_changed;
	struct tracked *tracked;		/* this and the rest: pool->lock */
	struct dmp_stream *next, *next_spare;
};

struct dmp_pool {
	/* Read by every thread, and written at most once after opening. */
	int fd;
	bool inherited;
	bool maps_blocks;			/* no room for the whole region */
	bool indexing;				/* new blocks must join the index */
	char *base;
	struct devmempool_region_page *page;	/* NULL: streams get no shared page */
	struct devmempool_info info;
	struct record *records[RECORD_CHUNKS];

	pthread_mutex_t lock OWN_CACHE_LINE;
	void *index;				/* tsearch() tree of struct cpu_range */
	bool index_complete;
	void *sessions;				/* tsearch() tree of struct session */
	unsigned int session_frees;
	struct dmp_stream *streams, *spare_streams;
	struct dmp_pool *next, **link;		/* the list of pools */

	struct dmp_stream client_stream;
};

/* The CPU addresses of a block, or of an arena's backing block. */
struct cpu_range {
	char *start;				/* NULL if it has none */
	size_t length;
	size_t in_use;				/* the bytes that a pointer may name */
	void *mapping;				/* NULL if it lies in the region's mapping */
	size_t mapped;
	uint64_t dev;
	uint64_t block_offset;
	struct tracked *owner;
	struct cpu_range *next;
	bool indexed;
};

struct tracked {
	struct dmp_block block;
	struct dmp_stream *stream;
	struct tracked *next, **link;
	struct session *session;
	struct tracked *session_next, **session_link;
	struct cpu_range range;			/* an arena's backing blocks follow this one */
	struct dmp_extent *extents;		/* fetched when a lookup needs them */
	uint32_t known_extents;
	struct arena *arena;
	uint32_t references;
	unsigned int resizes;
	bool used_by_others;
};

/* failure.c. Each sets errno and the thread's last failure, and returns the negative errno. */
FAILS(2) int dmpi_fail(int code, const char *format, ...);
/* These two take what could not be done, and add the cause and the remedy. */
FAILS(2) int dmpi_fail_call(int err, const char *format, ...);
FAILS(3) int dmpi_fail_shortage(int err, uint64_t largest, const char *format, ...);
int dmpi_fail_null(const char *what);
int dmpi_fail_inherited(void);
int dmpi_fail_stale(uint64_t handle);
int dmpi_fail_memlock(const char *what);
int dmpi_fail_point(struct dmp_stream *stream, uint64_t point);

struct failure_state {
	struct dmp_failure failure;
	char text[400];
};

struct failure_state *dmpi_failure_state(void);

struct size_text {
	char text[32];
};

struct size_text dmpi_size_text(uint64_t bytes);
#define SIZE_TEXT(bytes)	(dmpi_size_text(bytes).text)

/* node.c: a descriptor or a negative errno. */
int dmpi_open_node(const char *region, struct devmempool_info *info);

/* fork.c */
int dmpi_add_pool(struct dmp_pool *pool);
void dmpi_remove_pool(struct dmp_pool *pool);

/* stream.c */
void dmpi_stream_init(struct dmp_stream *stream, struct dmp_pool *pool);
void dmpi_stream_close(struct dmp_stream *stream);

/* mapping.c */
void *dmpi_mmap(struct dmp_pool *pool, uint64_t offset, uint64_t length, int protection);
int dmpi_check_room(struct dmp_pool *pool, uint64_t length);
int dmpi_map_range(struct dmp_pool *pool, struct cpu_range *range, uint64_t offset,
		   uint64_t length);
int dmpi_map_block(struct tracked *tracked);
bool dmpi_extend_mapping(struct tracked *tracked, uint64_t length);
void dmpi_unmap_range(struct cpu_range *range);
int dmpi_fault_in(struct dmp_pool *pool, char *start, size_t length);

/* tracked.c. The caller holds pool->lock, but for the first two. */
int dmpi_adopt_tracked(struct dmp_stream *stream, struct dmp_block *block, uint64_t session,
		       unsigned int session_frees, struct arena *arena);
/* Tracks a block and returns with pool->lock held, or fails without it. */
int dmpi_lock_block(const struct dmp_block *block, struct tracked **tracked);
/* 0, -ENOENT or -ENOMEM, with no text. */
int dmpi_track(struct dmp_pool *pool, uint64_t handle, struct tracked **tracked);
void dmpi_move_tracked(struct tracked *tracked, struct dmp_stream *stream);
void dmpi_end_tracked(struct tracked *tracked);
void dmpi_drop_reference(struct tracked *tracked);

/* index.c. The caller holds pool->lock, but for the first. */
void dmpi_index_new_block(struct dmp_pool *pool, uint64_t handle);
void dmpi_index_add(struct dmp_pool *pool, struct cpu_range *range);
void dmpi_index_remove(struct dmp_pool *pool, struct cpu_range *range);
int dmpi_index_find(struct dmp_pool *pool, const void *pointer, struct cpu_range **range);

/* session.c. The caller holds pool->lock. */
int dmpi_join_session(struct tracked *tracked, uint64_t id);
void dmpi_leave_session(struct tracked *tracked);

/* arena.c */
struct arena *dmpi_arena_new(uint64_t backing_size, bool prefault);
void dmpi_arena_delete(struct tracked *tracked);

/* block.c. The caller holds pool->lock; @tracked may be NULL. */
int dmpi_add_user(struct dmp_stream *stream, uint64_t handle, struct tracked *tracked);

/* free.c: for a block that the module has made and the caller will never see. */
void dmpi_discard(struct dmp_pool *pool, uint64_t handle);

/* refusal.c: puts the module's refusal of an allocation into words. */
int dmpi_fail_alloc(struct dmp_pool *pool, const struct devmempool_alloc *request, int err);

static inline uint64_t address_of(const void *pointer)
{
	return (uintptr_t)pointer;
}

static inline uint64_t round_up(uint64_t value, uint64_t power_of_two)
{
	return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline bool has_pointers(const struct dmp_pool *pool)
{
	return pool->base || pool->maps_blocks;
}

/* 0 or a negative errno, with no text. Only a call that was asked to wait reports a signal. */
static inline FORCED int call_until(const struct dmp_pool *pool, unsigned int command, void *arg,
				    uint64_t deadline)
{
	while (unlikely(ioctl(pool->fd, command, arg)))
		if (errno != EINTR || deadline)
			return -errno;
	return 0;
}

static inline FORCED int call(const struct dmp_pool *pool, unsigned int command, void *arg)
{
	return call_until(pool, command, arg, 0);
}

/* RESIZE without pool->lock. Another thread may promote the block meanwhile, but only once. */
static inline int call_resize_unlocked(const struct dmp_pool *pool, struct devmempool_resize *arg)
{
	int err = call_until(pool, DEVMEMPOOL_IOC_RESIZE, arg, arg->deadline);

	return err == -EBUSY ? call_until(pool, DEVMEMPOOL_IOC_RESIZE, arg, arg->deadline) : err;
}

/* The compiler cannot see that a failure is never 0, and would warn of paths that do not exist. */
static inline FORCED int failed(int err)
{
	if (err >= 0)
		__builtin_unreachable();
	return err;
}

static inline FORCED int check_pool(const struct dmp_pool *pool)
{
	if (unlikely(!pool))
		return failed(dmpi_fail_null("pool"));
	return unlikely(pool->inherited) ? failed(dmpi_fail_inherited()) : 0;
}

static inline FORCED int check_stream(const struct dmp_stream *stream)
{
	if (unlikely(!stream))
		return failed(dmpi_fail_null("stream"));
	return unlikely(stream->pool->inherited) ? failed(dmpi_fail_inherited()) : 0;
}

/* Not whether it is live: only that its pool can be asked. */
static inline FORCED int check_block(const struct dmp_block *block)
{
	if (unlikely(!block))
		return failed(dmpi_fail_null("block"));
	if (unlikely(!block->pool))
		return failed(dmpi_fail_stale(block->handle));
	return check_pool(block->pool);
}

static inline FORCED int check_given(const void *argument, const char *what)
{
	return unlikely(!argument) ? failed(dmpi_fail_null(what)) : 0;
}

static inline int check_flags(unsigned int flags, unsigned int known)
{
	if (flags & ~known)
		return dmpi_fail(EOPNOTSUPP, "flags %#x are unknown, or do not apply to this call",
				 flags & ~known);
	return 0;
}

#pragma GCC visibility pop

#endif
