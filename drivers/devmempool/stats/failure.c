// SPDX-License-Identifier: GPL-2.0
/* Recording a failure, and showing each viewer the part of it that they may know. */
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>

#include "stats/stats.h"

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
	struct dmp_handles *handles = &client->handles;
	u32 slots = READ_ONCE(handles->nr_pages) * DMP_PAGE_SLOTS, slot, i;
	u64 nearest = PAGE_SIZE;

	for (slot = 0; slot < slots && nearest && !fatal_signal_pending(current); slot++) {
		struct dmp_block *block = dmp_handles_find(handles, slot);
		struct dmp_stream *stream = block ? dmp_block_lock_stream(block) : NULL;

		if (!stream)
			continue;
		for (i = 0; dmp_block_is_listed(block) && i < dmp_block_nr_spans(block); i++) {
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
static u64 joined_len(const struct dmp_spanset *later, const struct dmp_span *hole, bool after,
		      const struct devmempool_range_entry *range)
{
	u64 start = range->address, end = start + range->length;
	const struct dmp_span *beyond;

	if (after) {
		beyond = dmp_spanset_at(later, end);
		return (beyond ? dmp_span_end(beyond) : end) - hole->start;
	}
	beyond = start ? dmp_spanset_at(later, start - 1) : NULL;
	return dmp_span_end(hole) - (beyond ? beyond->start : start);
}

/* The run of the client's pages that has @address, where no block tells more. */
static bool find_run(struct dmp_client *client, u64 address, struct devmempool_range_entry *entry)
{
	u64 page = round_down(address, PAGE_SIZE);

	return dmp_client_range(client, page, entry) && entry->address == page;
}

static void find_splitter(struct dmp_failure *failure, struct dmp_region *region,
			  const struct dmp_spanset *later, const struct dmp_span *hole, bool after)
{
	struct devmempool_splitter *splitter = &failure->entry.splitters[after];
	u64 address = after ? dmp_span_end(hole) : hole->start - 1;
	struct devmempool_range_entry run;
	struct dmp_client *client;

	dmp_for_each_client(client, region) {
		if (splitter->range.length || !find_run(client, address, &run))
			continue;
		if (!after)
			run.length = hole->start - run.address;
		splitter->range = run;
		find_block(client, hole, after, &splitter->range);
		splitter->joined = joined_len(later, hole, after, &splitter->range);
		dmp_identity_copy(&failure->splitters[after], &client->who);
	}
}

/* Call with no lock held. */
static void find_splitters(struct dmp_failure *failure, struct dmp_region *region,
			   const struct dmp_spanset *later)
{
	const struct dmp_span *hole = dmp_layers_largest(later->layers);

	if (!hole)
		return;
	find_splitter(failure, region, later, hole, false);
	find_splitter(failure, region, later, hole, true);
}

#define LAST	(DEVMEMPOOL_FAILURE_CULPRITS - 1)

static void free_failure(struct dmp_failure *failure)
{
	unsigned int i;

	dmp_identity_fini(&failure->who);
	for (i = 0; i <= LAST; i++) {
		dmp_identity_fini(&failure->holders[i]);
		dmp_identity_fini(&failure->laggards[i]);
	}
	for (i = 0; i < ARRAY_SIZE(failure->splitters); i++)
		dmp_identity_fini(&failure->splitters[i]);
	kfree(failure);
}

static void note_holder(struct dmp_failure *failure, struct dmp_client *client,
			const struct devmempool_figures *stats)
{
	struct devmempool_holder *top = failure->entry.holders;
	unsigned int i, state = 0;

	for (i = 0; i < DEVMEMPOOL_STATES; i++) {
		failure->entry.bytes[i] += stats->bytes[i];
		if (stats->bytes[i] > stats->bytes[state])
			state = i;
	}
	if (stats->held <= top[LAST].held)
		return;
	top[LAST] = (struct devmempool_holder){ .held = stats->held, .state = state };
	dmp_identity_copy(&failure->holders[LAST], &client->who);
	for (i = LAST; i && top[i].held > top[i - 1].held; i--) {
		swap(top[i], top[i - 1]);
		swap(failure->holders[i], failure->holders[i - 1]);
	}
}

static void note_laggard(struct dmp_failure *failure, const struct dmp_stream *stream)
{
	u64 pending = stream->pending.own_bytes + stream->pending.shared_bytes;
	struct devmempool_laggard *top = failure->entry.laggards;
	unsigned int i;

	if (pending <= top[LAST].pending)
		return;
	top[LAST] = (struct devmempool_laggard){
		.stream = dmp_stream_id(stream),
		.submitted = dmp_timeline_submitted(&stream->timeline),
		.completed = dmp_timeline_completed(&stream->timeline),
		.stalled_ms = dmp_timeline_stalled_ms(&stream->timeline),
		.pending = pending,
	};
	dmp_identity_copy(&failure->laggards[LAST], &stream->client->who);
	for (i = LAST; i && top[i].pending > top[i - 1].pending; i--) {
		swap(top[i], top[i - 1]);
		swap(failure->laggards[i], failure->laggards[i - 1]);
	}
}

static void take_census(struct dmp_failure *failure, struct dmp_region *region)
{
	struct devmempool_figures stats;
	struct dmp_client *client;
	struct dmp_stream *stream;

	dmp_for_each_client(client, region) {
		dmp_client_stats(client, &stats);
		note_holder(failure, client, &stats);
		if (stats.bytes[DEVMEMPOOL_STATE_PENDING])
			dmp_for_each_stream(stream, client)
				note_laggard(failure, stream);
	}
}

static void keep(struct dmp_failure *failure, struct dmp_region *region)
{
	struct devmempool_failure_entry *entry = &failure->entry;

	dmp_region_lock(region);
	entry->serial = ++region->nr_failures;
	entry->bytes[DEVMEMPOOL_STATE_IDLE] = dmp_pool_idle(&region->pool);
	dmp_stats_reconcile(entry->bytes, region->charged.now);
	region->free_failure = free_failure;
	swap(failure, region->failures[(u32)entry->serial % DMP_KEPT_FAILURES]);
	dmp_region_unlock(region);
	if (failure)
		free_failure(failure);
}

static const char *reason_text(int reason)
{
	switch (reason) {
	case EAGAIN:
		return "not now";
	case ENOBUFS:
		return "fragmented";
	case EDQUOT:
		return "over the limit";
	default:
		return "full";
	}
}

/**
 * dmp_failure_record() - log a failure, and keep it if there is memory; call with no lock held
 * @stream: who asked
 * @fit: the block that could not be had
 * @flags: the request's enum devmempool_alloc_flags
 * @label: the request's label
 * @why: why not
 * @later: the holes that there would be, were all work complete
 */
void dmp_failure_record(struct dmp_stream *stream, const struct dmp_fit *fit, u32 flags,
			const char *label, const struct dmp_fail_reason *why,
			const struct dmp_spanset *later)
{
	const struct dmp_identity *who = &stream->client->who;
	struct dmp_region *region = stream->region;
	struct devmempool_failure_entry *entry;
	struct dmp_failure *failure;

	pr_info_ratelimited("region %s: client %llu (" DMP_TEXT_FORMAT ", pid %d) failed to get %llu bytes for \"" DMP_TEXT_FORMAT "\": %s, largest span %llu; see devmempoolctl why\n",
			    region->name, who->client, (int)strlen(who->comm), who->comm,
			    pid_nr(who->pid), fit->len, (int)strlen(label), label,
			    reason_text(why->reason), why->largest);
	failure = kzalloc(sizeof(*failure), GFP_KERNEL | __GFP_NOWARN);
	if (!failure)
		return;
	entry = &failure->entry;
	entry->time = ktime_get_real_ns();
	entry->stream = dmp_stream_id(stream);
	entry->length = fit->len;
	entry->alignment = fit->align;
	entry->flags = flags;
	entry->reason = why->reason;
	entry->bound = why->quota.bound;
	entry->bound_limit = why->quota.limit;
	entry->bound_used = why->quota.used;
	entry->available = why->available;
	entry->largest = why->largest;
	entry->available_later = why->available_later;
	entry->largest_later = why->largest_later;
	strscpy(entry->label, label, sizeof(entry->label));
	dmp_identity_copy(&failure->who, who);
	take_census(failure, region);
	if (why->reason == ENOBUFS && __ratelimit(&region->scans))
		find_splitters(failure, region, later);
	keep(failure, region);
}

static bool show_owner(const struct dmp_viewer *viewer, const struct dmp_identity *who,
		       struct devmempool_owner *owner)
{
	if (!who->client || !dmp_viewer_sees(viewer, who))
		return false;
	dmp_identity_show(who, owner);
	return true;
}

static void show(const struct dmp_failure *failure, const struct dmp_viewer *viewer,
		 struct devmempool_failure_entry *entry)
{
	unsigned int i;

	*entry = failure->entry;
	show_owner(viewer, &failure->who, &entry->owner);
	for (i = 0; i <= LAST; i++) {
		struct devmempool_laggard *laggard = &entry->laggards[i];

		show_owner(viewer, &failure->holders[i], &entry->holders[i].owner);
		if (!show_owner(viewer, &failure->laggards[i], &laggard->owner))
			*laggard = (struct devmempool_laggard){ .stalled_ms = laggard->stalled_ms,
								.pending = laggard->pending };
	}
	for (i = 0; i < ARRAY_SIZE(failure->splitters); i++) {
		struct devmempool_range_entry *range = &entry->splitters[i].range;

		if (!show_owner(viewer, &failure->splitters[i], &entry->splitters[i].owner))
			*range = (struct devmempool_range_entry){
				.address = range->address,
				.length = range->length,
				.offset = range->offset,
				.state = range->state,
			};
	}
}

/* Shows the first failure after *serial that the viewer may see, and moves *serial to it. */
bool dmp_failure_show(struct dmp_region *region, const struct dmp_viewer *viewer, u64 *serial,
		      struct devmempool_failure_entry *entry)
{
	bool found = false;

	dmp_region_lock(region);
	*serial = max(*serial, dmp_room(region->nr_failures, DMP_KEPT_FAILURES));
	while (!found && *serial < region->nr_failures) {
		const struct dmp_failure *failure;

		failure = region->failures[(u32)++*serial % DMP_KEPT_FAILURES];
		found = dmp_viewer_sees(viewer, &failure->who);
		if (found)
			show(failure, viewer, entry);
	}
	dmp_region_unlock(region);
	return found;
}
