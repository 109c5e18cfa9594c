// SPDX-License-Identifier: GPL-2.0
/* Dealing out file offsets, and saying what a client may see at one. */
#include <devmempool/window.h>

static bool find_gap(const struct dmp_spanset *windows, u64 *start, u64 len)
{
	const struct dmp_span *next = dmp_spanset_from(windows, *start);

	for (; next && next->start < *start + len; next = dmp_spanset_next(next)) {
		*start = dmp_span_end(next);
		cond_resched();
	}
	/* mmap() wants the number of the page after the last to fit in a long too. */
	return len <= DMP_WINDOWS_END - *start && PFN_DOWN(*start + len) <= ULONG_MAX;
}

static struct dmp_span *place_window(struct dmp_l1 *l1, struct dmp_extents *extents, u64 len)
{
	/* Offsets go round, so that a stale mapping keeps giving SIGBUS for as long as it can. */
	u64 start = max(l1->next_window, DMP_WINDOWS_START);
	struct dmp_span *window;

	if (!find_gap(&l1->windows, &start, len)) {
		start = DMP_WINDOWS_START;
		if (!find_gap(&l1->windows, &start, len))
			return ERR_PTR(-EMFILE);
	}
	window = dmp_spanset_new_node(&l1->windows, start, len);
	if (!window)
		return ERR_PTR(-ENOMEM);
	window->owner = extents;
	dmp_spanset_insert(&l1->windows, window);
	l1->next_window = start + len;
	return window;
}

/**
 * dmp_window_open() - give a block a range of file offsets
 * @l1: its client's L1, not locked
 * @extents: whole pages; from now on they change only under the client's lock
 * @len: the length of the range
 *
 * Return: the range, or an ERR_PTR().
 */
struct dmp_span *dmp_window_open(struct dmp_l1 *l1, struct dmp_extents *extents, u64 len)
{
	struct dmp_span *window;

	if (len > DMP_MAX_RESERVE)
		return ERR_PTR(-EMFILE);
	mutex_lock(&l1->lock);
	window = place_window(l1, extents, len);
	mutex_unlock(&l1->lock);
	return window;
}

void dmp_window_close(struct dmp_l1 *l1, struct dmp_span *window)
{
	mutex_lock(&l1->lock);
	dmp_spanset_remove(&l1->windows, window);
	dmp_l1_unmap(l1, window->start, window->len);
	dmp_spanset_keep_node(&l1->windows, window);
	mutex_unlock(&l1->lock);
}

/**
 * dmp_l1_resolve() - find what a client may see at a file offset
 * @l1: its L1, locked until the pages are mapped
 * @offset: a page-aligned offset in the region or in a window
 * @address: takes the device address
 *
 * Return: how many bytes from there it may see; 0 for none.
 */
u64 dmp_l1_resolve(struct dmp_l1 *l1, u64 offset, u64 *address)
{
	const struct dmp_extent *extent;
	const struct dmp_span *span;

	lockdep_assert_held(&l1->lock);
	if (offset < l1->region->memory.size) {
		*address = dmp_memory_address(&l1->region->memory, offset);
		span = dmp_spanset_at(&l1->holdings, *address);
		return span ? dmp_span_end(span) - *address : 0;
	}
	span = dmp_spanset_at(&l1->windows, offset);
	extent = span ? dmp_extents_find(span->owner, offset - span->start) : NULL;
	if (!extent)
		return 0;
	*address = extent->span->start + (offset - span->start - extent->skip);
	return dmp_span_end(extent->span) - *address;
}
