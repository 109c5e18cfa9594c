// SPDX-License-Identifier: GPL-2.0
/* Capturing a failure, and showing each viewer the part of it that they may know. */
#include <linux/pid.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>

#include <devmempool/failure.h>
#include <devmempool/figures.h>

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
			const struct devmempool_figures *figures)
{
	struct devmempool_holder *top = failure->entry.holders;
	unsigned int i, state = 0;

	for (i = 0; i < DEVMEMPOOL_STATES; i++) {
		failure->entry.bytes[i] += figures->bytes[i];
		if (figures->bytes[i] > figures->bytes[state])
			state = i;
	}
	if (figures->held <= top[LAST].held)
		return;
	top[LAST] = (struct devmempool_holder){ .held = figures->held, .state = state };
	dmp_identity_copy(&failure->holders[LAST], &client->commons.who);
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
	dmp_identity_copy(&failure->laggards[LAST], &stream->commons->who);
	for (i = LAST; i && top[i].pending > top[i - 1].pending; i--) {
		swap(top[i], top[i - 1]);
		swap(failure->laggards[i], failure->laggards[i - 1]);
	}
}

static void take_census(struct dmp_failure *failure, struct dmp_region *region)
{
	struct devmempool_figures figures;
	struct dmp_client *client;
	struct dmp_stream *stream;

	dmp_for_each_client(client, region) {
		dmp_client_figures(client, &figures);
		note_holder(failure, client, &figures);
		if (figures.bytes[DEVMEMPOOL_STATE_PENDING])
			dmp_for_each_stream(stream, client)
				note_laggard(failure, stream);
	}
}

static void keep(struct dmp_failure *failure, struct dmp_region *region)
{
	struct devmempool_failure_entry *entry = &failure->entry;

	mutex_lock(&region->lock);
	entry->serial = ++region->nr_failures;
	entry->bytes[DEVMEMPOOL_STATE_IDLE] = dmp_pool_idle(&region->pool);
	dmp_figures_reconcile(entry->bytes, region->lent.now);
	region->free_failure = free_failure;
	swap(failure, region->failures[(u32)entry->serial % DMP_KEPT_FAILURES]);
	mutex_unlock(&region->lock);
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
 * dmp_failure_capture() - log a failure, and keep it if there is memory; call with no lock held
 * @later: the survey that explained it
 * @need: the block that could not be had
 * @shortage: why not
 * @flags: the request's enum devmempool_alloc_flags
 * @label: the request's label
 */
void dmp_failure_capture(const struct dmp_survey *later, const struct dmp_need *need,
			 const struct dmp_shortage *shortage, u32 flags, const char *label)
{
	const struct dmp_identity *who = &later->client->commons.who;
	struct dmp_region *region = later->client->region;
	struct devmempool_failure_entry *entry;
	struct dmp_failure *failure;

	pr_info_ratelimited("region %s: client %llu (" DMP_TEXT_FORMAT ", pid %d) failed to get %llu bytes for \"" DMP_TEXT_FORMAT "\": %s, largest span %llu; see devmempoolctl why\n",
			    region->name, who->client, (int)strlen(who->comm), who->comm,
			    pid_nr(who->pid), need->shape.len, (int)strlen(label), label,
			    reason_text(shortage->reason), shortage->largest);
	failure = kzalloc(sizeof(*failure), GFP_KERNEL | __GFP_NOWARN);
	if (!failure)
		return;
	entry = &failure->entry;
	entry->time = ktime_get_real_ns();
	entry->stream = dmp_stream_id(later->stream);
	entry->length = need->shape.len;
	entry->alignment = need->shape.align;
	entry->flags = flags;
	entry->reason = shortage->reason;
	entry->bound = shortage->quota.bound;
	entry->bound_limit = shortage->quota.limit;
	entry->bound_used = shortage->quota.used;
	entry->available = shortage->available;
	entry->largest = shortage->largest;
	entry->available_later = shortage->available_later;
	entry->largest_later = shortage->largest_later;
	strscpy(entry->label, label, sizeof(entry->label));
	dmp_identity_copy(&failure->who, who);
	take_census(failure, region);
	if (shortage->reason == ENOBUFS && __ratelimit(&region->scans))
		dmp_failure_find_splitters(failure, later);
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

	mutex_lock(&region->lock);
	*serial = max(*serial, dmp_room(region->nr_failures, DMP_KEPT_FAILURES));
	while (!found && *serial < region->nr_failures) {
		const struct dmp_failure *failure;

		failure = region->failures[(u32)++*serial % DMP_KEPT_FAILURES];
		found = dmp_viewer_sees(viewer, &failure->who);
		if (found)
			show(failure, viewer, entry);
	}
	mutex_unlock(&region->lock);
	return found;
}
