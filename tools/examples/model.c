// SPDX-License-Identifier: MIT
/*
 * The memory of a small decoder: weights that last as long as a session, an
 * arena of descriptors, a double-buffered input and a cache that grows by one
 * entry a token. edu can only copy, so an entry is an input and a row of weights.
 */
#include <inttypes.h>
#include <stdio.h>

#include "edu.h"
#include "example.h"

#define SESSION		1
#define TOKENS		5
#define VECTOR		KIB
#define ENTRY		(2 * VECTOR)
#define MAX_TOKENS	4096

struct descriptor {
	uint64_t from, to, length;
};

struct model {
	struct dmp_pool *pool;
	struct dmp_stream *stream;
	struct dmp_block weights, descriptors, input, cache;
	struct edu edu;
};

static struct dmp_options in_session(const char *label)
{
	return (struct dmp_options){ .session = SESSION, .label = label };
}

static void load(struct model *model)
{
	struct dmp_stream *stream = model->stream;
	struct dmp_options options;

	options = in_session("weights");
	must(dmp_alloc_with(stream, TOKENS * VECTOR, 0, &options, &model->weights));
	for (int row = 0; row < TOKENS; row++)
		memset((char *)model->weights.cpu + row * VECTOR, 'A' + row, VECTOR);
	must(dmp_sync(&model->weights, 0, TOKENS * VECTOR, DMP_TO_DEVICE));

	options = in_session("descriptors");
	must(dmp_alloc_arena(stream, 16 * KIB, 0, &options, &model->descriptors));
	options = in_session("input");
	must(dmp_alloc_windowed(stream, VECTOR, 2, 0, &options, &model->input));
	options = in_session("cache");
	must(dmp_alloc_expandable(stream, 0, MAX_TOKENS * ENTRY, 0, &options, &model->cache));
}

static const struct descriptor *describe_copy(struct model *model, uint64_t from, const char *to)
{
	struct descriptor *descriptor;
	struct dmp_view item;

	must(dmp_arena_take(&model->descriptors, sizeof(*descriptor), 0, &item));
	descriptor = item.cpu;
	descriptor->from = from;
	descriptor->length = VECTOR;
	/* The cache is contiguous only for the CPU, but no vector crosses a page. */
	must(dmp_lookup(model->pool, to, NULL, &descriptor->to));
	must(dmp_sync_view(&item, DMP_TO_DEVICE));
	return descriptor;
}

static void decode(struct model *model, int token)
{
	char *entry = (char *)model->cache.cpu + token * ENTRY;
	const struct descriptor *work[2];
	struct dmp_view slot;
	int64_t point;

	must(dmp_slot(&model->input, token, &slot));
	memset(slot.cpu, 'a' + token, VECTOR);
	must(dmp_sync_view(&slot, DMP_TO_DEVICE));
	must(dmp_resize(&model->cache, (token + 1) * ENTRY, 0, 0));
	must(dmp_sync(&model->cache, token * ENTRY, ENTRY, DMP_TO_DEVICE));
	work[0] = describe_copy(model, slot.dev, entry);
	work[1] = describe_copy(model, model->weights.dev + token * VECTOR, entry + VECTOR);

	point = must(dmp_submit(model->stream));
	for (int i = 0; i < 2; i++)
		device_must(edu_copy(&model->edu, work[i]->to, work[i]->from, work[i]->length));
	must(dmp_complete(model->stream, point));
}

static void check_cache(const struct dmp_block *cache)
{
	must(dmp_sync(cache, 0, cache->size, DMP_FROM_DEVICE));
	for (int i = 0; i < TOKENS * ENTRY; i++)
		if (((char *)cache->cpu)[i] != (i % ENTRY < VECTOR ? 'a' : 'A') + i / ENTRY)
			errx(EXIT_FAILURE, "the cache is wrong at byte %d", i);
}

int main(void)
{
	struct dmp_session_figures session;
	struct dmp_arena_figures arena;
	struct model model;

	device_must(edu_open(&model.edu));
	model.pool = must_have(dmp_open(NULL));
	model.stream = must_have(dmp_stream_create(model.pool));
	load(&model);
	for (int token = 0; token < TOKENS; token++)
		decode(&model, token);
	check_cache(&model.cache);

	must(dmp_get_arena_figures(&model.descriptors, &arena));
	must(dmp_get_session_figures(model.pool, SESSION, &session));
	printf("decoded %d tokens with %" PRIu64 " descriptors in %" PRIu64 " bytes\n", TOKENS,
	       arena.items, session.bytes);
	printf("ending the session freed %" PRId64 " blocks\n",
	       must(dmp_session_free(model.pool, SESSION)));
	dmp_close(model.pool);
	edu_close(&model.edu);
	return 0;
}
