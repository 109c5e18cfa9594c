// SPDX-License-Identifier: MIT
/* Every way to get a block: ask the module, describe the result, and keep a record of it. */
#include "record.h"

/* The module writes its description straight into the caller's struct. */
#define MODULE_PART	offsetof(struct dmp_block, handle)
SAME(offsetof(struct dmp_block, offset), MODULE_PART + offsetof(struct devmempool_block, offset));
SAME(offsetof(struct dmp_block, dev), MODULE_PART + offsetof(struct devmempool_block, address));
SAME(offsetof(struct dmp_block, length), MODULE_PART + offsetof(struct devmempool_block, length));
SAME(offsetof(struct dmp_block, kind), MODULE_PART + offsetof(struct devmempool_block, kind));
SAME(offsetof(struct dmp_block, size), MODULE_PART + sizeof(struct devmempool_block));
SAME(DMP_KIND_IMPORTED, DEVMEMPOOL_KIND_IMPORTED);
SAME(DMP_ZERO, DEVMEMPOOL_ALLOC_ZERO);
SAME(DMP_DEVICE_ONLY, DEVMEMPOOL_ALLOC_DEVICE_ONLY);
SAME(DMP_SCATTER, DEVMEMPOOL_ALLOC_SCATTER);
SAME(DMP_EXPORTABLE, DEVMEMPOOL_ALLOC_EXPORTABLE);
SAME(DMP_READ_ONLY, DEVMEMPOOL_DMABUF_READ_ONLY);

#define MODULE_FLAGS	(DMP_ZERO | DMP_DEVICE_ONLY | DMP_SCATTER | DMP_EXPORTABLE)

/* A request, with what the module is not told. */
struct order {
	struct devmempool_alloc request;
	unsigned int session_frees;
	bool prefault;
};

static inline FORCED void describe(struct dmp_pool *pool, struct dmp_block *block, uint64_t size)
{
	block->pool = pool;
	block->size = size;
	memset(&block->stride, 0, sizeof(*block) - offsetof(struct dmp_block, stride));
}

/* False if a record is not enough for this block, or there is no memory for one. */
static inline FORCED bool adopt_plain(struct dmp_stream *stream, struct dmp_pool *pool,
				      struct dmp_block *block)
{
	struct record *record;

	if (unlikely(block->kind != DMP_KIND_PLAIN || pool->maps_blocks))
		return false;
	record = record_for(pool, block->handle);
	if (unlikely(!record))
		return false;
	block->cpu = likely(pool->base) ? pool->base + block->offset : NULL;
	record_publish(record, stream, block, TAG_LIVE);
	if (unlikely(load_ordered(&pool->indexing)))
		dmpi_index_new_block(pool, block->handle);
	return true;
}

static int adopt_or_discard(struct dmp_stream *stream, struct dmp_block *block, uint64_t session,
			    unsigned int session_frees, struct arena *arena)
{
	int err = dmpi_adopt_tracked(stream, block, session, session_frees, arena);

	if (err)
		dmpi_discard(stream->pool, block->handle);
	return err;
}

/* After a failure, the block is gone. */
static inline FORCED int adopt(struct dmp_stream *stream, const struct order *order,
			       struct dmp_block *block)
{
	uint64_t session = order->request.session;
	int err = 0;

	if (unlikely(session) || !adopt_plain(stream, stream->pool, block))
		err = adopt_or_discard(stream, block, session, order->session_frees, NULL);
	if (unlikely(order->prefault) && !err && block->cpu) {
		err = dmp_prefault(block, 0, block->length);
		if (err)
			dmp_free_at(NULL, block, 0);
	}
	return err;
}

static int check_options(const struct dmp_options *options)
{
	static const struct dmp_options none;

	if (options && memcmp(options->reserved, none.reserved, sizeof(none.reserved)))
		return dmpi_fail(EOPNOTSUPP, "the options' reserved fields are not 0: %s",
				 "zero the struct first, or update libdevmempool");
	return 0;
}

static int begin_order(struct order *order, struct dmp_stream *stream, uint64_t size,
		       unsigned int flags, const struct dmp_options *options,
		       struct dmp_block *block)
{
	struct devmempool_alloc *request = &order->request;
	int err = check_stream(stream) ?: check_given(block, "result") ?: check_options(options) ?:
		  check_flags(flags, MODULE_FLAGS | DMP_PREFAULT);

	if (err)
		return failed(err);
	*request = (struct devmempool_alloc){
		.size = sizeof(*request),
		.flags = flags & ~DMP_PREFAULT,
		.stream = stream->id,
		.length = size,
		.blocks = address_of(&block->handle),
		.count = 1,
		.block_size = sizeof(struct devmempool_block),
	};
	if (options) {
		request->alignment = options->alignment;
		request->deadline = options->deadline;
		request->label = address_of(options->label);
		request->session = options->session;
		request->granule = options->granule;
		request->max_extents = options->max_extents;
	}
	order->session_frees = request->session ? load_acquire(&stream->pool->session_frees) : 0;
	order->prefault = flags & DMP_PREFAULT;
	return 0;
}

static int send_order(struct dmp_pool *pool, struct order *order)
{
	int err = call_until(pool, DEVMEMPOOL_IOC_ALLOC, &order->request, order->request.deadline);

	return err ? dmpi_fail_alloc(pool, &order->request, err) : 0;
}

static int allocate_one(struct dmp_stream *stream, struct order *order, struct dmp_block *block)
{
	int err = send_order(stream->pool, order);

	if (err)
		return err;
	describe(stream->pool, block, order->request.length);
	block->slots = order->request.slots;
	if (block->slots)
		block->stride = block->length / block->slots;
	return adopt(stream, order, block);
}

int dmp_alloc_with(struct dmp_stream *stream, uint64_t size, unsigned int flags,
		   const struct dmp_options *options, struct dmp_block *block)
{
	struct order order;

	return begin_order(&order, stream, size, flags, options, block) ?:
	       allocate_one(stream, &order, block);
}

/* The warm path: it fills, and the module copies, only the short form of the request. */
int dmp_alloc(struct dmp_stream *stream, uint64_t size, unsigned int flags, struct dmp_block *block)
{
	struct devmempool_alloc request;
	struct dmp_pool *pool;
	int err;

	if (unlikely(!stream || !block || flags & ~MODULE_FLAGS || stream->pool->inherited))
		return dmp_alloc_with(stream, size, flags, NULL, block);
	pool = stream->pool;
	request.size = DEVMEMPOOL_ALLOC_SIZE_MIN;
	request.flags = flags;
	request.stream = stream->id;
	request.length = size;
	request.blocks = address_of(&block->handle);
	request.count = 1;
	request.block_size = sizeof(struct devmempool_block);
	request.out_largest = 0;
	err = call(pool, DEVMEMPOOL_IOC_ALLOC, &request);
	if (unlikely(err))
		return dmpi_fail_alloc(pool, &request, err);
	describe(pool, block, size);
	return adopt_plain(stream, pool, block) ? 0 : adopt_or_discard(stream, block, 0, 0, NULL);
}

int dmp_alloc_batch(struct dmp_stream *stream, const uint64_t *sizes, size_t count,
		    unsigned int flags, const struct dmp_options *options, struct dmp_block *blocks)
{
	const char *packed = (const char *)blocks;
	struct devmempool_block made;
	struct dmp_pool *pool;
	struct order order;
	size_t i;
	int err;

	err = begin_order(&order, stream, 0, flags, options, blocks) ?:
	      check_given(sizes, "array of sizes");
	if (err)
		return err;
	pool = stream->pool;
	if (!count || count > pool->info.out_max_batch)
		return dmpi_fail(count ? EMFILE : EINVAL, "a batch has 1 to %u blocks, not %zu",
				 pool->info.out_max_batch, count);
	order.request.lengths = address_of(sizes);
	order.request.blocks = address_of(packed);
	order.request.count = count;
	err = send_order(pool, &order);
	if (err)
		return err;

	/* The module's smaller structs lie packed at the front, so spread them from the back. */
	for (i = count; !err && i--;) {
		memcpy(&made, packed + i * sizeof(made), sizeof(made));
		memcpy((char *)&blocks[i] + MODULE_PART, &made, sizeof(made));
		describe(pool, &blocks[i], sizes[i]);
		err = adopt(stream, &order, &blocks[i]);
	}
	if (likely(!err))
		return 0;

	for (size_t adopted = i + 1; adopted < count; adopted++)
		dmp_free_at(NULL, &blocks[adopted], 0);
	while (i--) {
		memcpy(&made, packed + i * sizeof(made), sizeof(made));
		dmpi_discard(pool, made.handle);
	}
	errno = -err;
	return err;
}

int dmp_alloc_windowed(struct dmp_stream *stream, uint64_t slot_size, uint32_t slots,
		       unsigned int flags, const struct dmp_options *options,
		       struct dmp_block *block)
{
	struct order order;
	int err = begin_order(&order, stream, slot_size, flags, options, block);

	if (err)
		return err;
	order.request.kind = DEVMEMPOOL_KIND_WINDOWED;
	order.request.slots = slots;
	return allocate_one(stream, &order, block);
}

int dmp_alloc_expandable(struct dmp_stream *stream, uint64_t size, uint64_t reserve,
			 unsigned int flags, const struct dmp_options *options,
			 struct dmp_block *block)
{
	struct order order;
	int err = begin_order(&order, stream, size, flags, options, block);

	if (err)
		return err;
	order.request.kind = DEVMEMPOOL_KIND_EXPANDABLE;
	order.request.reserve = reserve;
	return allocate_one(stream, &order, block);
}

int dmp_alloc_arena(struct dmp_stream *stream, uint64_t backing_size, unsigned int flags,
		    const struct dmp_options *options, struct dmp_block *arena)
{
	uint64_t rounded = round_up(backing_size, DMP_ITEM_ALIGNMENT), alignment;
	struct arena *state;
	struct order order;
	int err;

	err = begin_order(&order, stream, 0, flags, options, arena) ?:
	      check_flags(flags, DMP_PREFAULT);
	if (err)
		return err;
	if (!backing_size)
		return dmpi_fail(EINVAL, "an arena's backing size must be at least 1");
	if (!rounded)
		return dmpi_fail_call(-EOVERFLOW, "cannot allocate an arena");
	order.request.kind = DEVMEMPOOL_KIND_ARENA;
	/* One that is no power of two stays, for the module to refuse. */
	alignment = order.request.alignment;
	if (alignment < DMP_ITEM_ALIGNMENT && !(alignment & (alignment - 1)))
		order.request.alignment = DMP_ITEM_ALIGNMENT;

	state = dmpi_arena_new(rounded, order.prefault);
	if (!state)
		return dmpi_fail_call(-ENOMEM, "cannot allocate an arena");
	err = send_order(stream->pool, &order);
	if (err) {
		free(state);
		return err;
	}
	describe(stream->pool, arena, backing_size);
	return adopt_or_discard(stream, arena, order.request.session, order.session_frees, state);
}

int dmp_import(struct dmp_stream *stream, int dmabuf, unsigned int flags,
	       const struct dmp_options *options, struct dmp_block *block)
{
	struct devmempool_import arg = { .size = sizeof(arg), .flags = flags, .fd = dmabuf };
	struct order order;
	int err;

	err = begin_order(&order, stream, 0, 0, options, block) ?:
	      check_flags(flags, DMP_READ_ONLY);
	if (err)
		return err;
	if (order.request.alignment || order.request.deadline || order.request.granule ||
	    order.request.max_extents)
		return dmpi_fail(EINVAL, "an import's options take only a label and a session");
	arg.stream = stream->id;
	arg.label = order.request.label;
	arg.session = order.request.session;
	err = call(stream->pool, DEVMEMPOOL_IOC_IMPORT, &arg);
	if (err == -EBADF)
		return dmpi_fail(EBADF, "descriptor %d is not a dma-buf%s", dmabuf,
				 flags ? "" : ", or is read-only and needs DMP_READ_ONLY");
	if (err)
		return dmpi_fail_call(err, "cannot import descriptor %d", dmabuf);
	memcpy((char *)block + MODULE_PART, &arg.out_block, sizeof(arg.out_block));
	describe(stream->pool, block, block->length);
	return adopt_or_discard(stream, block, arg.session, order.session_frees, NULL);
}
