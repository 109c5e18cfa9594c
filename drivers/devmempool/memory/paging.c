// SPDX-License-Identifier: GPL-2.0
/* Paged memory: reserving its device addresses, and putting pages behind them or moving those. */
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "memory/memory.h"

/* Where addresses come in several reservations, the shortest is this part of the size. */
#define SHORTEST_SHIFT	8
/* An IOMMU that flushes lazily frees the last region's addresses some 10 ms after its end. */
#define FLUSH_MS	50

/* Whether memory that has its first pages can be paged. */
bool dmp_paging_is_possible(const struct dmp_memory *memory)
{
	if (memory->flags & DEVMEMPOOL_REGION_AS_IF_PAGED)
		return true;
	if (!memory->dma.domain || !memory->has_pages)
		return false;
	/* Pages that have been shuffled can only be given back one by one. */
	return memory->capacity <= memory->base.size || memory->backing->put;
}

static int take_blank(struct dmp_memory *memory)
{
	struct dmp_paging *paging = memory->paging;
	int order = get_order(dmp_memory_granule(memory));

	for (; order >= 0 && !paging->blank; order--) {
		paging->blank = alloc_pages(GFP_KERNEL | __GFP_ZERO | __GFP_RETRY_MAYFAIL |
					    __GFP_NOWARN, order);
		paging->blank_order = order;
	}
	if (!paging->blank)
		return -ENOMEM;
	dmp_memory_write_back(memory, page_to_phys(paging->blank), PAGE_SIZE << paging->blank_order);
	return 0;
}

/* Twice the capacity; but a narrow device needs addresses for imports and for its driver too. */
static u64 addresses_wanted(const struct dmp_memory *memory)
{
	const struct dmp_dma *dma = &memory->dma;
	u64 all = DMA_BIT_MASK(dma->bits), needed;

	if (dma->mask_in_use)
		all = min(all, dma_get_mask(dma->dev));
	needed = clamp(all / 2 + 1, memory->base.size, memory->capacity);
	return min(PAGE_ALIGN(needed + min(needed, dmp_room(all, needed) / 4)),
		   DEVMEMPOOL_REGION_PAGE_OFFSET);
}

/* A reservation is aligned to its length, so a narrow device may only have room for several. */
static int reserve_addresses(struct dmp_memory *memory)
{
	struct dmp_paging *paging = memory->paging;
	u64 want = addresses_wanted(memory), len = want, total = 0;
	bool flushed = !memory->dma.flushes_lazily;

	while (total < want && paging->count < ARRAY_SIZE(paging->iovas)) {
		int err;

		len = min(len, want - total);
		err = dmp_iova_reserve(&paging->iovas[paging->count], memory, len);
		if (!err) {
			paging->count++;
			total += len;
			continue;
		}
		if (err != -EADDRNOTAVAIL)
			return err;
		if (!flushed) {
			msleep(FLUSH_MS);
			flushed = true;
			continue;
		}
		len = BIT_ULL(fls64(len - 1) - 1);
		if (len < max_t(u64, PAGE_SIZE, memory->base.size >> SHORTEST_SHIFT))
			break;
	}
	memory->size = total;
	return total < memory->base.size ? -EADDRNOTAVAIL : 0;
}

static int find_segments(struct dmp_memory *memory)
{
	const struct dmp_paging *paging = memory->paging;
	struct dmp_phys_run *runs = kcalloc(paging->count, sizeof(*runs), GFP_KERNEL);
	int err;

	if (!runs)
		return -ENOMEM;
	for (unsigned int i = 0; i < paging->count; i++) {
		runs[i].extent.address = paging->iovas[i].range.start;
		runs[i].extent.length = dmp_range_len(paging->iovas[i].range);
	}
	dmp_runs_sort(runs, paging->count);
	err = dmp_chunk_find_segments(&memory->base, runs, paging->count);
	kfree(runs);
	return err;
}

/* Reservations that touch make one segment, so a range may lie in several. */
static void unmap_range(struct dmp_memory *memory, struct dmp_range range)
{
	struct dmp_paging *paging = memory->paging;

	for (unsigned int i = 0; i < paging->count; i++) {
		struct dmp_range part = dmp_range_clip(range, paging->iovas[i].range);

		if (dmp_range_len(part))
			dmp_iova_unmap(&paging->iovas[i], part);
	}
}

/* Maps from @phys at the start of @range, and shortens that to what lies in one reservation. */
static int map_some(struct dmp_memory *memory, struct dmp_range *range, u64 phys)
{
	struct dmp_iova *iova = memory->paging->iovas;

	while (range->start < iova->range.start || range->start >= iova->range.end)
		iova++;
	range->end = min(range->end, iova->range.end);
	return dmp_iova_map(iova, *range, phys);
}

/* Takes the pages from behind a range; with @put, they go back to the backing. Splits nothing. */
void dmp_paging_empty(struct dmp_memory *memory, struct dmp_range range, bool put)
{
	unmap_range(memory, range);
	dmp_tracts_drop(memory, range, put);
}

/* Puts a chunk's pages behind all of a vacant range or none, from @skip bytes into the chunk. */
static int lay(struct dmp_memory *memory, const struct dmp_chunk *chunk, u64 skip,
	       struct dmp_range range)
{
	const struct dmp_phys_run *run = chunk->runs;
	u64 at = range.start;
	int err = 0;

	while (at < range.end && !err) {
		struct dmp_tract *tract = dmp_tract_new();
		struct dmp_range part;

		for (; skip >= run->extent.length; run++)
			skip -= run->extent.length;
		part = (struct dmp_range){ at, min(range.end, at + run->extent.length - skip) };
		err = tract ? map_some(memory, &part, run->phys + skip) : -ENOMEM;
		if (err) {
			kfree(tract);
			dmp_paging_empty(memory, (struct dmp_range){ range.start, at }, false);
			break;
		}
		tract->addresses.start = at;
		tract->addresses.len = dmp_range_len(part);
		tract->phys = run->phys + skip;
		dmp_tract_publish(memory, tract, 0);
		skip += dmp_range_len(part);
		at = part.end;
	}
	return err;
}

/**
 * dmp_paging_start() - reserve a new region's addresses, and lay its pages at the lowest offsets
 * @memory: has taken its first chunk, and not mapped it
 * @config: the request
 *
 * Return: 0 or a negative errno. Call dmp_paging_end() in both cases.
 */
int dmp_paging_start(struct dmp_memory *memory, struct dmp_config *config)
{
	struct dmp_chunk *base = &memory->base;
	int err;

	memory->paging = kzalloc(sizeof(*memory->paging), GFP_KERNEL);
	if (!memory->paging)
		return -ENOMEM;
	memory->capabilities |= DEVMEMPOOL_CAP_PAGED;
	/* Addresses with no memory behind them have nothing to map or to move. */
	if (!memory->has_pages) {
		memory->size = min(2 * base->size, DMP_ADDRESS_END - base->runs->phys);
		base->runs->extent.length = memory->size;
		return dmp_chunk_find_segments(base, base->runs, 1);
	}
	memory->capabilities |= DEVMEMPOOL_CAP_STITCH;
	err = take_blank(memory) ?: reserve_addresses(memory) ?: find_segments(memory);
	for (size_t i = 0; !err && i < base->nr_segments; i++) {
		const struct devmempool_extent *segment = &base->segments[i];
		u64 len = min(segment->length, dmp_room(base->size, segment->offset));

		err = lay(memory, base, segment->offset,
			  (struct dmp_range){ segment->address, segment->address + len });
	}
	if (err)
		return dmp_dma_explain(base, config, err);
	memory->divisible = memory->backing->put;
	if (memory->divisible)
		base->nr_runs = 0;
	return 0;
}

/* The device has been cut off. */
void dmp_paging_end(struct dmp_memory *memory)
{
	struct dmp_paging *paging = memory->paging;

	if (paging && paging->blank) {
		__free_pages(paging->blank, paging->blank_order);
		paging->blank = NULL;
	}
}

/* Puts new pages from the host behind vacant addresses. Errors are as from dmp_iova_map(). */
int dmp_paging_fill(struct dmp_memory *memory, struct dmp_range range)
{
	struct dmp_chunk chunk = {};
	int err = dmp_chunk_take_more(memory, &chunk, dmp_range_len(range), 0);

	err = err ?: lay(memory, &chunk, 0, range);
	if (!err)
		chunk.nr_runs = 0;
	dmp_chunk_release(memory, &chunk);
	return err;
}

/**
 * dmp_paging_move() - move pages to other addresses
 * @memory: paged memory
 * @from: their addresses, which nobody else may use meanwhile
 * @to: the first of as many vacant addresses
 *
 * Return: 0; or with nothing changed, as from dmp_iova_map().
 */
int dmp_paging_move(struct dmp_memory *memory, struct dmp_range from, u64 to)
{
	u64 len = dmp_range_len(from), done = 0;
	int err;

	if (!memory->has_pages)
		return 0;
	err = dmp_tracts_isolate(memory, from);
	while (!err && done < len) {
		u64 step = len - done, phys = dmp_memory_phys(memory, from.start + done, &step);
		struct dmp_range part = { to + done, to + done + step };

		err = map_some(memory, &part, phys);
		done += err ? 0 : dmp_range_len(part);
	}
	unmap_range(memory, err ? (struct dmp_range){ to, to + done } : from);
	if (!err)
		dmp_tracts_shift(memory, from, to);
	return err;
}
