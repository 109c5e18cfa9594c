// SPDX-License-Identifier: GPL-2.0
/* The placement policy. It only chooses: nothing here changes a pool. */
#include <linux/limits.h>
#include <linux/math.h>

#include <devmempool/place.h>

/* Parts of the region, as shifts of its size. */
#define SMALL_SPAN_SHIFT	12
#define LARGE_BLOCK_SHIFT	5
/* While clients hold no more than this part, speed matters more than packing. */
#define ROOMY_SHIFT		3

void dmp_site_init(struct dmp_site *site, u64 start, u64 end, u64 region_size)
{
	*site = (struct dmp_site){
		.start = start,
		.end = end,
		.region_size = region_size,
		.small_span = region_size >> SMALL_SPAN_SHIFT,
		.large_block = U64_MAX,
	};
}

static u64 idle_at(const struct dmp_spanset *region, u64 address)
{
	const struct dmp_span *span = dmp_spanset_at(region, address);

	return span ? span->len : 0;
}

/* All the client's streams read the site, so its cache line is written only for a change. */
static void set_hint(u64 *hint, u64 value)
{
	if (*hint != value)
		WRITE_ONCE(*hint, value);
}

/**
 * dmp_site_review() - bring a site up to date, as its client is about to grow
 * @site: the site
 * @region: the region's idle spans, under its lock
 * @held: the bytes that the client holds
 * @len: the bytes that it is about to place
 */
void dmp_site_review(struct dmp_site *site, const struct dmp_spanset *region, u64 held, u64 len)
{
	u64 size = site->region_size, taken = size - region->tally.bytes;
	bool roomy = len <= dmp_room(size >> ROOMY_SHIFT, taken);

	if (!held)
		WRITE_ONCE(site->from_top,
			   idle_at(region, site->end - 1) > idle_at(region, site->start));
	set_hint(&site->small_span, roomy ? U64_MAX : size >> SMALL_SPAN_SHIFT);
	set_hint(&site->large_block, taken <= held ? size >> LARGE_BLOCK_SHIFT : U64_MAX);
}

/* Whether a client that holds @held bytes should grow by @len rather than empty any cache. */
bool dmp_site_is_roomy(const struct dmp_site *site, u64 held, u64 len)
{
	return READ_ONCE(site->small_span) == U64_MAX &&
	       len <= dmp_room(site->region_size >> ROOMY_SHIFT, held);
}

/* Where in [start, end), which has room, the request goes. */
u64 dmp_place_within(u64 start, u64 end, const struct dmp_shape *shape)
{
	const struct dmp_site *site = shape->site;
	bool at_top = READ_ONCE(site->from_top);

	/* Twice the middle of the span, against twice the middle of the region. */
	if (shape->len >= READ_ONCE(site->large_block))
		at_top = start + end > site->start + site->end;
	return at_top ? round_down(end - shape->len, shape->align) : round_up(start, shape->align);
}

static bool place_around(const struct dmp_span *span, const struct dmp_spanset *l1,
			 const struct dmp_shape *shape, u64 *start)
{
	const struct dmp_span *below, *above;
	u64 from, to;

	if (!span)
		return false;
	below = span->start ? dmp_spanset_at(l1, span->start - 1) : NULL;
	above = dmp_spanset_at(l1, dmp_span_end(span));
	from = (below ?: span)->start;
	to = dmp_span_end(above ?: span);
	if (!dmp_range_fits(from, to, shape->len, shape->align))
		return false;
	*start = dmp_place_within(from, to, shape);
	return true;
}

/**
 * dmp_place_growth() - choose where an L1 grows
 * @region: the region's idle spans
 * @l1: the idle spans of L1, which count where they touch one of the region's
 * @shape: the request
 * @start: where it goes
 *
 * Return: false if no place was found.
 */
bool dmp_place_growth(const struct dmp_spanset *region, const struct dmp_spanset *l1,
		      const struct dmp_shape *shape, u64 *start)
{
	return place_around(dmp_place_best(region, shape), l1, shape, start) ||
	       place_around(dmp_layers_largest(region->layers), l1, shape, start);
}
