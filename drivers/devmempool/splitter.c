// SPDX-License-Identifier: GPL-2.0
/* Finding the blocks on either side of the largest hole. Blocks are not filed by address. */
#include <linux/sched/signal.h>

#include <devmempool/failure.h>
#include <devmempool/ranges.h>

/* How far a run is from a hole, on the given side of it; U64_MAX if it is not on that side. */
static u64 distance(const struct dmp_span *hole, bool after, u64 start, u64 end)
{
	if (after)
		return start >= dmp_span_end(hole) ? start - dmp_span_end(hole) : U64_MAX;
	return end <= hole->start ? hole->start - end : U64_MAX;
}

/* Another client's idle bytes count only in whole pages, so its block may be up to one away. */
static void find_block(struct dmp_client *client, const struct dmp_span *hole, bool after,
		       struct devmempool_range_entry *entry)
{
	struct dmp_handles *handles = &client->commons.handles;
	u32 slots = READ_ONCE(handles->nr_chunks) * DMP_CHUNK_SLOTS, slot, i;
	u64 nearest = PAGE_SIZE;

	for (slot = 0; slot < slots && nearest && !fatal_signal_pending(current); slot++) {
		struct dmp_block *block = dmp_handles_find(handles, slot);
		struct dmp_stream *stream = block ? dmp_block_lock_stream(block) : NULL;

		if (!stream)
			continue;
		for (i = 0; dmp_record_is_block(block) && i < dmp_block_nr_spans(block); i++) {
			const struct dmp_span *span = dmp_block_span(block, i);
			u64 gap = distance(hole, after, span->start, dmp_span_end(span));

			if (gap < nearest) {
				nearest = gap;
				dmp_block_range(block, i, entry);
			}
		}
		dmp_stream_unlock(stream);
		cond_resched();
	}
}

/* The length of the hole, had @range been idle. */
static u64 joined_len(const struct dmp_survey *later, const struct dmp_span *hole, bool after,
		      const struct devmempool_range_entry *range)
{
	u64 start = range->address, end = start + range->length;
	const struct dmp_span *beyond;

	if (after) {
		beyond = dmp_spanset_at(&later->spans, end);
		return (beyond ? dmp_span_end(beyond) : end) - hole->start;
	}
	beyond = start ? dmp_spanset_at(&later->spans, start - 1) : NULL;
	return dmp_span_end(hole) - (beyond ? beyond->start : start);
}

/* The run of the client's pages that has @address, where no block tells more. */
static bool find_run(struct dmp_client *client, u64 address, struct devmempool_range_entry *entry)
{
	u64 page = round_down(address, PAGE_SIZE);

	return dmp_client_range(client, page, entry) && entry->address == page;
}

static void find_splitter(struct dmp_failure *failure, const struct dmp_survey *later,
			  const struct dmp_span *hole, bool after)
{
	struct devmempool_splitter *splitter = &failure->entry.splitters[after];
	u64 address = after ? dmp_span_end(hole) : hole->start - 1;
	struct devmempool_range_entry run;
	struct dmp_client *client;

	dmp_for_each_client(client, later->client->region) {
		if (splitter->range.length || !find_run(client, address, &run))
			continue;
		if (!after)
			run.length = hole->start - run.address;
		splitter->range = run;
		find_block(client, hole, after, &splitter->range);
		splitter->joined = joined_len(later, hole, after, &splitter->range);
		dmp_identity_copy(&failure->splitters[after], &client->commons.who);
	}
}

/* Call with no lock held. */
void dmp_failure_find_splitters(struct dmp_failure *failure, const struct dmp_survey *later)
{
	const struct dmp_span *hole = dmp_layers_largest(&later->layers);

	if (!hole)
		return;
	find_splitter(failure, later, hole, false);
	find_splitter(failure, later, hole, true);
}
