// SPDX-License-Identifier: MIT
/* Usage: checked [MISTAKE]. Uses every kind of block rightly, and then makes that mistake. */
#include <devmempool.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#define MUST(ok) ({ if (!(ok)) errx(2, "%s: %s", #ok, dmp_last_error()); })

static void use_rightly(struct dmp_pool *pool, struct dmp_stream *stream)
{
	const uint64_t sizes[] = { 1, 512, 5000 };
	struct dmp_block blocks[3], block;
	struct dmp_extent extent;
	struct dmp_view view;
	char *pointer;

	for (int round = 0; round < 20; round++) {
		MUST(!dmp_alloc_batch(stream, sizes, 3, DMP_PREFAULT, NULL, blocks));
		for (int i = 0; i < 3; i++)
			memset(blocks[i].cpu, 1, blocks[i].size);
		MUST(dmp_get_extents(blocks, &extent, 1) == 1 && extent.dev == blocks[0].dev);
		MUST(!dmp_free_batch(stream, blocks, 3, NULL));
	}
	MUST((pointer = dmp_calloc(stream, 100, 1)) && !pointer[99]);
	MUST((pointer = dmp_realloc(stream, pointer, 9000)) && !pointer[99]);
	memset(pointer, 1, 9000);
	MUST(!dmp_lookup(pool, pointer + 8999, NULL, NULL) && !dmp_free_pointer(stream, pointer));

	MUST(!dmp_alloc_expandable(stream, 100, 1 << 20, 0, NULL, &block));
	MUST(!dmp_resize(&block, 20000, 0, 0));
	memset(block.cpu, 1, 20000);
	MUST(!dmp_resize(&block, 10, 0, 0) && !dmp_free(stream, &block));
	MUST(!dmp_alloc_windowed(stream, 100, 3, 0, NULL, &block) && !dmp_slot(&block, 2, &view));
	memset(view.cpu, 1, 100);
	MUST(!dmp_free(stream, &block));
	MUST(!dmp_alloc_arena(stream, 4096, 0, NULL, &block) && !dmp_arena_take(&block, 600, 0, &view));
	memset(view.cpu, 1, 600);
	MUST(!dmp_free(stream, &block));
}

int main(int argc, char **argv)
{
	const char *mistake = argc > 1 ? argv[1] : "";
	struct dmp_pool *pool = dmp_open(NULL);
	struct dmp_stream *stream = pool ? dmp_stream_create(pool) : NULL;
	volatile char *odd, *whole;
	struct dmp_block block;

	MUST(stream);
	use_rightly(pool, stream);
	/* One that fills its units, with a live block after it; and one that does not. */
	MUST(!dmp_alloc(stream, 4096, 0, &block) && (odd = dmp_malloc(stream, 100)));
	whole = block.cpu;
	whole[!strcmp(mistake, "past-whole-units") ? 4096 : 4095] = 1;
	odd[!strcmp(mistake, "past-an-odd-size") ? 100 : 99] = 1;
	MUST(!dmp_free(stream, &block));
	if (!strcmp(mistake, "after-free"))
		whole[0] = 1;
	dmp_close(pool);
	return 0;
}
