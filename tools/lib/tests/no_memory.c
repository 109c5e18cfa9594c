// SPDX-License-Identifier: MIT
/* Fails the library's first allocation or mapping, then its second, until none is left. */
#include "shim.h"

static struct dmp_stream *stream;

static uint64_t live_blocks(void)
{
	return stream_figures(stream).blocks;
}

/* A call that fails must say ENOMEM and leave no block, and must then work when repeated. */
#define SURVIVE(call) ({							\
	uint64_t before_ = live_blocks();					\
	if ((call) < 0) {							\
		CHECK_EQ(errno, ENOMEM);					\
		CHECK_EQ(dmp_last_failure()->code, ENOMEM);			\
		CHECK_EQ(live_blocks(), before_);				\
		CHECK_OK(call);							\
	}									\
})

static void use_every_kind(struct dmp_pool *pool)
{
	struct dmp_options options = { .session = 1 };
	struct dmp_block plain, batch[3], growing, arena;
	const uint64_t sizes[] = { 1, 600, 5000 };
	struct dmp_view item;
	uint64_t dev;

	SURVIVE(dmp_alloc(stream, 1, 0, &plain));
	SURVIVE(dmp_alloc_batch(stream, sizes, 3, 0, &options, batch));
	SURVIVE(dmp_alloc_expandable(stream, PAGE, MIB, 0, &options, &growing));
	SURVIVE(dmp_alloc_arena(stream, 512, 0, &options, &arena));
	SURVIVE(dmp_arena_take(&arena, 1, 0, &item));
	SURVIVE(dmp_lookup(pool, plain.cpu, NULL, NULL));
	SURVIVE(dmp_lookup(pool, batch[0].cpu, NULL, NULL));
	SURVIVE(dmp_arena_take(&arena, 1, 0, &item));
	SURVIVE(dmp_lookup(pool, item.cpu, NULL, &dev));
	CHECK_EQ(dev, item.dev);
	/* These need no memory. */
	CHECK_EQ(dmp_session_free(pool, 1), 5);
	drop(plain);
	CHECK_EQ(live_blocks(), 0);
}

TEST(every_lack_of_memory_is_survived)
{
	unsigned int nth = 0;

	do {
		struct dmp_pool *pool;

		context("failure %u", ++nth);
		fail_countdown = nth;
		pool = dmp_open(NULL);
		stream = pool ? dmp_stream_create(pool) : NULL;
		if (stream)
			use_every_kind(pool);
		else
			CHECK_EQ(errno, ENOMEM);
		dmp_close(pool);
	} while (!fail_countdown);
	fail_countdown = 0;
	CHECK_GT(nth, 20);
	CHECK_EQ(node_mappings(), 0);
}
