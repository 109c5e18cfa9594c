/* SPDX-License-Identifier: MIT */
/*
 * The library's objects, and the functions that its files share. Each file calls
 * only those above it in this list, which `make lib-order` checks:
 *
 *   error.c    each thread's last error
 *   checker.c  what ASan and valgrind are told
 *   mapping.c  CPU addresses
 *   lease.c    the memory in which blocks are placed with no system call
 *   leased.c   those blocks
 *   table.c    the other live blocks, by handle and session; and all of them by pointer
 *   stream.c   streams, with their timelines and settings
 *   block.c    the calls on a live block
 *   alloc.c    allocating and freeing
 *   import.c   dma-bufs, grants and files as blocks
 *   arena.c    arenas
 *   pointer.c  dmp_malloc() and the other calls that take only a pointer
 *   stats.c    reports
 *   client.c   opening and closing a pool, and fork
 *
 * Lock order: the list of pools > pool->lock > a lease, or an arena's gate. None is held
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
#include <sys/queue.h>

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

#define HANDLE_PAGE_BITS	12
#define ENTRIES_PER_PAGE	(1U << HANDLE_PAGE_BITS)
#define HANDLE_PAGES		(1U << (DEVMEMPOOL_HANDLE_SLOT_BITS - HANDLE_PAGE_BITS))

#define ARENA_GATE_BITS		5
#define NEVER_LEASE		UINT32_MAX
#define DESTROYED_STREAM	UINT64_MAX
#define NS_PER_SECOND		1000000000

struct arena;
struct lease;
struct table_entry;
struct session;

/* Stale entries still point at a destroyed stream, so it is kept, for reuse, until dmp_close(). */
struct dmp_stream {
	struct dmp_pool *pool;
	struct devmempool_stream_page *page;	/* NULL: use ioctls */
	__aligned_u64 id;
	__u64 *submitted;			/* in the page, or own_submitted */
	__aligned_u64 own_submitted;
	__aligned_u64 plain_stamp;		/* see plain_stamp() */
	bool unordered;
	bool ring_taken;			/* a thread is writing frees to the page */
	bool released;				/* it ends with its last block; see reap() */
	uint32_t lease_pause;			/* calls that are not to ask, or NEVER_LEASE */
	uint32_t last_pause;
	struct lease *lease;			/* NULL until it is first wanted */
	/* Other streams' blocks may still look at the page, so it outlasts the stream. */
	struct devmempool_stream_page *kept_page;
	uint64_t page_offset;

	/* The threads inside dmp_complete(): the first that ever was, and others. See there. */
	pthread_t completer OWN_CACHE_LINE;
	unsigned int completing[2];

	LIST_HEAD(, tracked) tracked OWN_CACHE_LINE;	/* this and the rest: pool->lock */
	struct dmp_stream *next, *next_spare;
	uint64_t frees_left;			/* until it is next looked at, if it is released */
};

struct dmp_pool {
	/* Read by every thread, and written at most once after opening. */
	int fd;
	bool inherited;				/* this process is a child of fork */
	bool maps_blocks;			/* each block has a mapping of its own */
	bool tracks_all;			/* for that, or for a memory checker */
	bool asks_in_full;			/* for redzones, or to hear that the host is short */
	bool leases, leases_eagerly;
	bool indexing;				/* new blocks must join the index */
	bool exports_fixed;			/* any block may need a sync for other devices */
	char *base;				/* the whole region, or NULL */
	struct devmempool_region_page *page;	/* NULL: streams get no shared page */
	struct devmempool_info info;
	uint32_t **starts;			/* see mapping.c; NULL if base is */
	char *table;				/* of the leases */
	uint32_t nr_nodes;			/* in that, up to the last piece in use */
	struct lease **owners;			/* of its pieces */
	uint32_t *clean;			/* see dmpi_mark_clean(); NULL if coherent or mapped */
	struct table_entry *handle_pages[HANDLE_PAGES];

	pthread_mutex_t lock OWN_CACHE_LINE;
	void *index;				/* tsearch() tree of struct cpu_range */
	bool index_complete;
	void *sessions;				/* tsearch() tree of struct session */
	unsigned int session_frees;		/* calls of dmp_session_free() so far */
	struct dmp_stream *streams, *spare_streams, *new_stream, *next_to_reap;

	LIST_ENTRY(dmp_pool) in_pools;
	pthread_cond_t arena_changed;		/* an arena has grown, or been freed */
	struct arena_gate {
		bool busy;
		struct arena *arena;
	} OWN_CACHE_LINE arena_gates[1 << ARENA_GATE_BITS];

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

/* What the library keeps of a block that needs more than an entry. Under pool->lock. */
struct tracked {
	struct dmp_block block;
	struct dmp_stream *stream;
	struct session *session;
	struct cpu_range range;			/* an arena's backing blocks follow this one */
	struct dmp_extent *extents;		/* fetched when a lookup needs them */
	uint32_t known_extents;
	struct arena *arena;
	void (*free_arena)(struct arena *arena);
	uint32_t references;
	unsigned int resizes;
	bool used_by_others;
	bool exported;
	bool has_accepted;			/* granted blocks share its pointers */

	LIST_ENTRY(tracked) in_stream, in_session;
};

/* What a new block brings to the table, besides its description. */
struct block_extras {
	uint64_t session;
	unsigned int session_frees;		/* the pool's, from before the module was asked */
	struct arena *arena;
	void (*free_arena)(struct arena *arena);
	int dmabuf, protection;			/* an import is mapped if it has a protection */
};

/* An allocation in progress. The module sees only the request. */
struct alloc_ctx {
	struct devmempool_alloc request;
	struct block_extras extras;
	bool prefault;
	char label[DMP_LABEL_SIZE];
};

/* error.c. Each sets errno and the thread's last error, and returns the negative errno. */
FAILS(2) int dmpi_fail(int code, const char *format, ...);
FAILS(2) int dmpi_fail_call(int err, const char *format, ...);
FAILS(4) int dmpi_fail_shortage(const struct dmp_pool *pool, int err, uint64_t largest,
				const char *format, ...);
int dmpi_fail_alloc(struct dmp_pool *pool, const struct devmempool_alloc *request, int err);
int dmpi_fail_export(int err, const char *what);
int dmpi_fail_null(const char *what);
int dmpi_fail_inherited(void);
int dmpi_fail_stale(uint64_t handle);
int dmpi_fail_memlock(const char *what);
int dmpi_fail_point(struct dmp_stream *stream, uint64_t point);

struct error_state {
	struct dmp_failure failure;
	char text[768];
};

struct error_state *dmpi_error_state(void);

struct size_text {
	char text[32];
};

struct size_text dmpi_size_text(uint64_t bytes);
#define SIZE_TEXT(bytes)	(dmpi_size_text(bytes).text)

/* checker.c. With no checker, each but the first does nothing. */
extern bool dmpi_checked;

/* NULL in a program without AddressSanitizer. */
#define FROM_ASAN	__attribute__((__weak__, __visibility__("default")))
FROM_ASAN void __asan_poison_memory_region(const volatile void *start, size_t length);
FROM_ASAN void __asan_unpoison_memory_region(const volatile void *start, size_t length);

void dmpi_find_checker(void);
void dmpi_mark_usable(void *start, size_t usable, size_t length);
void dmpi_mark_written(void *start, size_t length);
void dmpi_mute_checker(bool mute);

/* What a block gains under a checker, so that the byte after its end is nobody's. */
#define REDZONE	16

/* mapping.c */
void *dmpi_mmap(struct dmp_pool *pool, uint64_t offset, uint64_t length, int protection);
int dmpi_check_room(struct dmp_pool *pool, uint64_t length);
int dmpi_map_range(struct dmp_pool *pool, struct cpu_range *range, uint64_t offset,
		   uint64_t length);
int dmpi_map_block(struct tracked *tracked);
int dmpi_map_import(struct tracked *tracked, int dmabuf, int protection);
bool dmpi_extend_mapping(struct tracked *tracked, uint64_t length);
void dmpi_unmap_range(struct cpu_range *range);
void dmpi_fault_in(struct dmp_pool *pool, char *start, size_t length);

/* The slots of blocks, by offsets that lie in them. A page of these covers 8 MiB of the region. */
#define START_SHIFT		9
#define START_PAGE_BITS		14
#define STARTS_PER_PAGE		(1U << START_PAGE_BITS)
#define LEAST_START		64
#define START_PLANES		((1 << START_SHIFT) / LEAST_START)

void dmpi_add_page(void **at, size_t bytes);
int dmpi_starts_init(struct dmp_pool *pool);
uint32_t *dmpi_add_start_page(struct dmp_pool *pool, uint64_t offset);
void dmpi_starts_fini(struct dmp_pool *pool);

/* Offsets that only a small unit has are in pages of their own. */
static inline FORCED uint32_t **start_page(struct dmp_pool *pool, uint64_t offset)
{
	return &pool->starts[(offset >> (START_SHIFT + START_PAGE_BITS)) * START_PLANES +
			     offset / LEAST_START % START_PLANES];
}

/* For an offset in the region's mapping; NULL if no block has been noted near it. */
static inline FORCED uint32_t *start_at(struct dmp_pool *pool, uint64_t offset)
{
	uint32_t *page = load_acquire(start_page(pool, offset));

	return likely(page) ? page + (offset >> START_SHIFT) % STARTS_PER_PAGE : NULL;
}

/* Lets a block be found by one of its offsets, if there is memory for that. */
static inline FORCED void note_offset(struct dmp_pool *pool, uint64_t offset, uint64_t handle)
{
	uint32_t *start = start_at(pool, offset) ?: dmpi_add_start_page(pool, offset);

	if (likely(start))
		store_relaxed(start, DEVMEMPOOL_HANDLE_SLOT(handle));
}

/* Notes a block at its most aligned offset, which any other rounds to at some power of two. */
static inline FORCED void note_inside(struct dmp_pool *pool, uint64_t offset, uint64_t length,
				      uint64_t handle)
{
	uint64_t last = offset + length - 1;

	note_offset(pool, offset ? last & -(1ULL << (63 ^ __builtin_clzll((offset - 1) ^ last))) : 0,
		    handle);
}

/* lease.c and leased.c have lease.h, and table.c has table.h. */

/* Counts a call off the stream's pause, if it has one. A count that is lost does no harm. */
static inline FORCED bool wants_lease(struct dmp_stream *stream)
{
	uint32_t pause = load_relaxed(&stream->lease_pause);

	if (unlikely(pause) && pause != NEVER_LEASE)
		store_relaxed(&stream->lease_pause, pause - 1);
	return !pause;
}

/* Whether someone must hear of every allocation and free. */
static inline FORCED bool is_watched(const struct dmp_pool *pool)
{
	return unlikely(load_ordered(&pool->page->listeners));
}

static inline FORCED uint64_t page_completed(struct devmempool_stream_page *page)
{
	uint64_t ours = load_acquire(&page->completed);
	uint64_t modules = load_acquire(&page->module_completed);

	return ours > modules ? ours : modules;
}

/* stream.c */
void dmpi_stream_init(struct dmp_stream *stream, struct dmp_pool *pool);
void dmpi_stream_close(struct dmp_stream *stream);
void dmpi_stream_count_frees(struct dmp_stream *stream, uint64_t frees);
void dmpi_wake_listeners(struct dmp_stream *stream);
int dmpi_check_late_point(struct dmp_stream *stream, uint64_t point);

/* For a stream with no page, which cannot see what a kernel driver has submitted. */
#define ASK_MODULE	UINT64_MAX

/* The stamp of a free that waits for all submitted work. */
static inline FORCED uint64_t plain_stamp(struct dmp_stream *stream)
{
	return load_acquire(stream->submitted) | stream->plain_stamp;
}

static inline FORCED int check_submitted(struct dmp_stream *stream, uint64_t point)
{
	return likely(point <= load_acquire(stream->submitted)) ? 0 :
	       dmpi_check_late_point(stream, point);
}

/*
 * Call this after a sequentially consistent write to the shared page. The module
 * sets a listeners word and then reads the page, so either it sees the write or
 * this sees the word, and no sleeper misses its wake-up.
 */
static inline FORCED void wake_listeners(struct dmp_stream *stream)
{
	if (unlikely(load_ordered(&stream->page->listeners) || is_watched(stream->pool)))
		dmpi_wake_listeners(stream);
}

/* block.c. The caller holds pool->lock; @tracked may be NULL. */
int dmpi_add_user(struct dmp_stream *stream, uint64_t handle, struct tracked *tracked);

/* alloc.c: the steps of an allocation, in order. */
int dmpi_alloc_begin(struct alloc_ctx *ctx, struct dmp_stream *stream, uint64_t size,
		     unsigned int flags, const struct dmp_options *options,
		     struct dmp_block *block);
int dmpi_alloc_send(struct dmp_pool *pool, struct alloc_ctx *ctx);

/* The module writes its description straight into the caller's struct. */
#define MODULE_PART	offsetof(struct dmp_block, handle)

/* Fills in the fields that the module has not written. */
static inline FORCED void fill_block(struct dmp_pool *pool, struct dmp_block *block, uint64_t size)
{
	block->pool = pool;
	block->size = size;
	memset(&block->stride, 0, sizeof(*block) - offsetof(struct dmp_block, stride));
}

/* @extras may be NULL. */
int dmpi_publish_or_discard(struct dmp_stream *stream, struct dmp_block *block,
			    const struct block_extras *extras);

static inline uint64_t address_of(const void *pointer)
{
	return (uintptr_t)pointer;
}

static inline uint64_t round_up(uint64_t value, uint64_t power_of_two)
{
	return (value + power_of_two - 1) & ~(power_of_two - 1);
}

/* Names such as model.layers.10.mlp.weight differ at their ends, so a long one keeps that. */
static inline void dmpi_copy_label(char to[DMP_LABEL_SIZE], const char *label)
{
	size_t length = strlen(label);
	const char *end = label + length;

	if (length >= DMP_LABEL_SIZE) {
		*to++ = '~';
		label += length - (DMP_LABEL_SIZE - 2);
		/* Not from the middle of a UTF-8 character. */
		while ((*label & 0xc0) == 0x80)
			label++;
	}
	memcpy(to, label, end - label + 1);
}

/* Orders memory, even write-combined, against device registers; a C11 fence may not. */
static inline void device_barrier(void)
{
#if defined(__x86_64__) || defined(__SSE2__)
	__asm__ __volatile__("mfence" : : : "memory");
#elif defined(__aarch64__) || (defined(__arm__) && __ARM_ARCH >= 7)
	__asm__ __volatile__("dsb sy" : : : "memory");
#elif defined(__riscv)
	__asm__ __volatile__("fence iorw, iorw" : : : "memory");
#else
	__sync_synchronize();
#endif
}

static inline FORCED bool has_reserved(const struct dmp_options *options)
{
	uint64_t bits = options->reserved2[0] | options->reserved2[1];

	for (size_t i = 0; i < sizeof(options->reserved) / sizeof(*options->reserved); i++)
		bits |= options->reserved[i];
	return bits;
}

static inline bool has_pointers(const struct dmp_pool *pool)
{
	return pool->base || pool->maps_blocks;
}

/* An ioctl: 0 or a negative errno, with no text. With no deadline, it is repeated on EINTR. */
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

/*
 * RESIZE without pool->lock. It gives EBUSY if another thread promotes the block
 * meanwhile. A block is promoted only once, so one retry is enough.
 */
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

/* Checks only that the block's pool can be used. check_live() also looks the block up. */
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
