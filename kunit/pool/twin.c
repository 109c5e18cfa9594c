// SPDX-License-Identifier: GPL-2.0
/* Doing each operation to a pool and to its naive model, and comparing every figure. */
#include "twin.h"

static void destroy(void *data)
{
	struct twin *twin = data;
	struct twin_piece *piece;

	twin_for_each(piece, twin)
		if (piece->node)
			dmp_pool_free(&twin->pool, piece->node);
	dmp_pool_fini(&twin->pool);
}

struct twin *twin_create(struct kunit *test, u64 unit)
{
	struct twin *twin = kunit_kzalloc(test, sizeof(*twin), GFP_KERNEL);

	CHECK(twin);
	twin->test = test;
	dmp_pool_init(&twin->pool, unit);
	CHECK_EQ(kunit_add_action_or_reset(test, destroy, twin), 0);
	return twin;
}

/* Layers start at 512, 768, 1024, 1536 and so on. */
unsigned int twin_layer_of(u64 len)
{
	unsigned int index = 0;
	u64 power;

	for (power = 512; len >= power && index < DMP_LAYERS; power *= 2)
		index += 1 + (len >= power + power / 2);
	return min_t(unsigned int, index, DMP_LAYERS - 1);
}

struct twin_piece *twin_piece_at(struct twin *twin, u64 address)
{
	struct twin_piece *piece;

	twin_for_each(piece, twin)
		if (address - piece->start < piece->len)
			return piece;
	return NULL;
}

/* The shortest idle piece with room, and the lowest of its length; or NULL. */
struct twin_piece *twin_best_fit(struct twin *twin, u64 len, u64 align)
{
	struct twin_piece *piece, *best = NULL;

	twin_for_each(piece, twin)
		if (!piece->node && (-piece->start & (align - 1)) + len <= piece->len &&
		    (!best || piece->len < best->len))
			best = piece;
	return best;
}

/* The pool's own answer to that. */
struct dmp_span *twin_find(struct twin *twin, u64 len, u64 align)
{
	struct dmp_range hole;

	return dmp_place_find(&twin->pool.idle, &(struct dmp_fit){ len, align }, DMP_NO_MIDDLE, &hole);
}

static void compare_order_by_length(struct twin *twin, u64 spans)
{
	const struct dmp_layers *layers = &twin->pool.layers;
	struct dmp_span *span, *shorter = NULL;
	struct kunit *test = twin->test;

	for (span = dmp_layers_at_least(layers, 1); span; span = dmp_layers_next(layers, span)) {
		CHECK(spans--);
		CHECK(dmp_spanset_at(&twin->pool.idle, span->start) == span);
		CHECK(dmp_layers_before(layers, dmp_span_range(span)) == shorter);
		CHECK(!shorter || shorter->len < span->len ||
		      (shorter->len == span->len && shorter->start < span->start));
		shorter = span;
	}
	CHECK_EQ(spans, 0);
	CHECK(dmp_layers_largest(layers) == shorter);
}

/* Returns the tally of the idle pieces, or of the occupied ones. */
static struct dmp_count compare_layers(struct twin *twin, bool idle)
{
	struct dmp_count layers[DMP_LAYERS] = {}, total = {};
	const struct dmp_pool *pool = &twin->pool;
	struct kunit *test = twin->test;
	struct twin_piece *piece;
	unsigned int i;

	twin_for_each(piece, twin) {
		if (idle == !piece->node) {
			i = twin_layer_of(piece->len);
			layers[i].spans++;
			layers[i].bytes += piece->len;
		}
	}
	for (i = 0; i < DMP_LAYERS; i++) {
		const struct dmp_count *count = idle ? &pool->layers.layer[i].count :
						       &pool->occupied_layers[i];

		CHECK_EQ(count->spans, layers[i].spans);
		CHECK_EQ(count->bytes, layers[i].bytes);
		if (idle)
			CHECK_EQ(pool->layers.filled >> i & 1, layers[i].spans > 0);
		total.spans += layers[i].spans;
		total.bytes += layers[i].bytes;
	}
	return total;
}

static void compare(struct twin *twin)
{
	struct dmp_count idle = compare_layers(twin, true), occupied = compare_layers(twin, false);
	const struct dmp_pool *pool = &twin->pool;
	struct dmp_span *next_idle = dmp_spanset_first(&pool->idle);
	struct kunit *test = twin->test;
	struct twin_piece *piece;
	u64 largest = 0;

	twin_for_each(piece, twin) {
		const struct dmp_span *span = piece->node ?: next_idle;

		CHECK(span);
		CHECK_EQ(span->start, piece->start);
		CHECK_EQ(span->len, piece->len);
		if (!piece->node) {
			largest = max(largest, piece->len);
			next_idle = dmp_spanset_next(span);
		}
	}
	CHECK(!next_idle);
	compare_order_by_length(twin, idle.spans);

	twin->peak_held = max(twin->peak_held, idle.bytes + occupied.bytes);
	twin->peak_occupied = max(twin->peak_occupied, occupied.bytes);
	CHECK_EQ(pool->idle.count.spans, idle.spans);
	CHECK_EQ(dmp_pool_idle(pool), idle.bytes);
	CHECK_EQ(dmp_spanset_largest(&pool->idle), largest);
	CHECK_EQ(pool->held.now, idle.bytes + occupied.bytes);
	CHECK_EQ(pool->held.peak, twin->peak_held);
	CHECK_EQ(pool->occupied.now, occupied.bytes);
	CHECK_EQ(pool->occupied.peak, twin->peak_occupied);
	CHECK_EQ(pool->recycles, twin->recycles);
}

static struct twin_piece remove_piece(struct twin *twin, u64 address)
{
	struct twin_piece *piece = twin_piece_at(twin, address), removed;
	struct kunit *test = twin->test;

	CHECK(piece);
	removed = *piece;
	memmove(piece, piece + 1, (twin->pieces + --twin->count - piece) * sizeof(*piece));
	return removed;
}

static void add_piece(struct twin *twin, u64 start, u64 len, struct dmp_span *node)
{
	struct kunit *test = twin->test;
	unsigned int i;

	if (!len)
		return;
	CHECK(twin->count < TWIN_PIECES);
	for (i = twin->count++; i && twin->pieces[i - 1].start > start; i--)
		twin->pieces[i] = twin->pieces[i - 1];
	twin->pieces[i] = (struct twin_piece){ start, len, node };
}

static void add_idle(struct twin *twin, u64 start, u64 len)
{
	struct twin_piece *piece = twin_piece_at(twin, start + len);

	if (piece && !piece->node)
		len += remove_piece(twin, start + len).len;
	piece = twin_piece_at(twin, start - 1);
	if (piece && !piece->node)
		piece->len += len;
	else
		add_piece(twin, start, len, NULL);
}

static void remove_idle(struct twin *twin, u64 start, u64 len)
{
	struct twin_piece whole = remove_piece(twin, start);

	add_piece(twin, whole.start, start - whole.start, NULL);
	add_piece(twin, start + len, whole.start + whole.len - start - len, NULL);
}

static struct dmp_span *new_node(struct kunit *test, u64 start, u64 len)
{
	struct dmp_span *span = dmp_span_new(start, len);

	CHECK(span);
	return span;
}

static struct dmp_span *idle_span(struct twin *twin, u64 address)
{
	struct dmp_span *span = dmp_spanset_at(&twin->pool.idle, address);
	struct kunit *test = twin->test;

	CHECK(span);
	return span;
}

void twin_grow(struct twin *twin, u64 start, u64 len)
{
	dmp_pool_grow(&twin->pool, new_node(twin->test, start, len));
	add_idle(twin, start, len);
	compare(twin);
}

void twin_adopt(struct twin *twin, u64 start, u64 len)
{
	add_piece(twin, start, len, new_node(twin->test, start, len));
	dmp_pool_adopt(&twin->pool, len);
	compare(twin);
}

void twin_disown(struct twin *twin, u64 start)
{
	struct twin_piece piece = remove_piece(twin, start);

	dmp_pool_disown(&twin->pool, piece.len);
	dmp_span_delete(piece.node);
	compare(twin);
}

/* This and the others that return a bool fail only for lack of a node. */
bool twin_take(struct twin *twin, u64 start, u64 len)
{
	struct dmp_span *span = dmp_pool_take(&twin->pool, idle_span(twin, start), start, len);

	if (span) {
		remove_idle(twin, start, len);
		add_piece(twin, start, len, span);
	}
	compare(twin);
	return span;
}

/* Returns the idle span that it has become part of. */
struct dmp_span *twin_free(struct twin *twin, u64 start)
{
	struct twin_piece piece = remove_piece(twin, start);
	struct kunit *test = twin->test;
	struct dmp_span *merged;

	fail_allocation(1);
	merged = dmp_pool_free(&twin->pool, piece.node);
	CHECK(!allocation_failed());
	add_idle(twin, start, piece.len);
	compare(twin);
	CHECK(merged == idle_span(twin, start));
	return merged;
}

bool twin_split(struct twin *twin, u64 start, u64 len)
{
	struct twin_piece *piece = twin_piece_at(twin, start);
	struct dmp_span *rest = dmp_pool_split(&twin->pool, piece->node, len);

	if (rest) {
		add_piece(twin, start + len, piece->len - len, rest);
		piece->len = len;
	}
	compare(twin);
	return rest;
}

/* Joins it with the occupied span that follows. */
void twin_join(struct twin *twin, u64 start)
{
	struct twin_piece *piece = twin_piece_at(twin, start);
	struct twin_piece next = remove_piece(twin, start + piece->len);

	dmp_pool_join(&twin->pool, piece->node, next.node);
	piece->len += next.len;
	compare(twin);
}

bool twin_recycle(struct twin *twin, u64 start, u64 len)
{
	struct dmp_span *span = dmp_pool_recycle(&twin->pool, idle_span(twin, start), start, len);
	struct kunit *test = twin->test;

	if (span) {
		CHECK_EQ(span->start, start);
		CHECK_EQ(span->len, len);
		dmp_span_delete(span);
		remove_idle(twin, start, len);
		twin->recycles++;
	}
	compare(twin);
	return span;
}
