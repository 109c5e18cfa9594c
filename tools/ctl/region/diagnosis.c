// SPDX-License-Identifier: MIT
/* From the figures of a failure to its cause, its culprit and what would have helped. */
#include <errno.h>
#include <stdlib.h>

#include "cli/size.h"
#include "region/diagnosis.h"
#include "region/figures.h"
#include "region/names.h"

#define advise(diagnosis, ...)	({						\
	struct diagnosis *diagnosis_ = diagnosis;				\
										\
	*APPEND(diagnosis_->remedies, diagnosis_->remedy_count) = must_format(__VA_ARGS__); \
})

/* Takes over @deed, the rest of a sentence that starts with the owner. */
static void blame(struct diagnosis *diagnosis, const struct devmempool_owner *owner, char *deed)
{
	char *who = describe_owner(owner);

	diagnosis->owner = *owner;
	diagnosis->culprit = must_format("%s: %s", who, deed);
	free(who);
	free(deed);
}

/* The first holder whose memory was mostly in @state, or else the one that held most. */
static void blame_holder(struct diagnosis *diagnosis,
			 const struct devmempool_failure_entry *failure, u32 state)
{
	const struct devmempool_holder *holder = failure->holders;

	for (int i = DEVMEMPOOL_FAILURE_CULPRITS; i--;)
		if (failure->holders[i].held && failure->holders[i].state == state)
			holder = &failure->holders[i];
	if (holder->held)
		blame(diagnosis, &holder->owner, must_format("held %s, mostly %s",
							     human_size(holder->held),
							     state_name(holder->state)));
}

static const char *pending_note(const struct devmempool_failure_entry *failure)
{
	return failure->available_later > failure->available ? " counting pending frees" : "";
}

static void explain_not_now(struct diagnosis *diagnosis,
			    const struct devmempool_failure_entry *failure)
{
	const struct devmempool_laggard *laggard = failure->laggards;

	diagnosis->cause = must_format("the largest span was %s, and would be %s once %s",
				       human_size(failure->largest),
				       human_size(failure->largest_later), "queued work completed");
	advise(diagnosis, "Waiting: give the allocation a deadline.");
	if (laggard->pending < failure->bytes[DEVMEMPOOL_STATE_ASIDE] || !laggard->pending) {
		blame_holder(diagnosis, failure, DEVMEMPOOL_STATE_ASIDE);
		return;
	}
	if (!laggard->owner.client) {
		blame(diagnosis, &laggard->owner, must_format("a stream with %s pending",
							      human_size(laggard->pending)));
		return;
	}
	blame(diagnosis, &laggard->owner,
	      must_format("stream %llu had %s pending, and was at point %llu of %llu for %.1f s",
			  laggard->stream, human_size(laggard->pending), laggard->completed,
			  laggard->submitted, laggard->stalled_ms / 1e3));
	advise(diagnosis, "Completing stream %llu's points sooner.", laggard->stream);
	if (laggard->owner.client == failure->owner.client && laggard->stream == failure->stream &&
	    !(failure->flags & DEVMEMPOOL_ALLOC_DEVICE_ONLY))
		advise(diagnosis, "DMP_DEVICE_ONLY, if the CPU need not touch the block at once.");
}

static void explain_fragmented(struct diagnosis *diagnosis,
			       const struct devmempool_failure_entry *failure,
			       const struct devmempool_info *region)
{
	const struct devmempool_splitter *splitter = failure->splitters;
	const struct devmempool_range_entry *range;

	diagnosis->cause = must_format("%s could be had%s, but the largest span was %s",
				       human_size(failure->available_later), pending_note(failure),
				       human_size(failure->largest_later));
	if (failure->flags & DEVMEMPOOL_ALLOC_SCATTER)
		advise(diagnosis, "Allowing more extents, or a smaller granule or alignment.");
	else
		advise(diagnosis, "DMP_SCATTER%s, if the device takes a list of extents.",
		       failure->available < failure->length ? " and a deadline" : "");
	if (failure->length > region->out_largest_segment) {
		diagnosis->culprit = must_format("the region, whose largest segment is %s",
						 human_size(region->out_largest_segment));
		advise(diagnosis,
		       "A region with a segment of %s: see --min-segment, --bind and %s.",
		       human_size(failure->length), "--backing in 'devmempoolctl create --help'");
		return;
	}
	if (failure->largest >= failure->length && failure->alignment)
		advise(diagnosis, "A smaller alignment than %s.", human_size(failure->alignment));
	else if (failure->largest)
		advise(diagnosis, "Asking for at most %s at a time.", human_size(failure->largest));
	splitter += !splitter[0].range.length ||
		    (splitter[1].range.length && splitter[1].joined > splitter[0].joined);
	range = &splitter->range;
	if (!range->length)
		return;
	blame(diagnosis, &splitter->owner,
	      must_format("%s %s%s%s%s at 0x%llx, without which the hole would be %s",
			  human_size(range->length), state_name(range->state),
			  *range->label ? " \"" : "", range->label, *range->label ? "\"" : "",
			  range->address, human_size(splitter->joined)));
	if (splitter->joined >= failure->length && range->state == DEVMEMPOOL_STATE_LIVE)
		advise(diagnosis, "Freeing the block at 0x%llx first.", range->address);
	advise(diagnosis, "Allocating long-lived blocks first, and small ones from an arena.");
}

static void explain_limit(struct diagnosis *diagnosis,
			  const struct devmempool_failure_entry *failure,
			  const struct devmempool_info *region)
{
	const char *limit = human_size(failure->bound_limit);
	const char *used = human_size(failure->bound_used);
	const char *pool = failure->bound == DEVMEMPOOL_BOUND_STREAM ? "stream" : "client";
	u64 enough = failure->bound_used + failure->length;

	if (failure->bound == DEVMEMPOOL_BOUND_GUARANTEES) {
		diagnosis->cause = must_format("what was idle is guaranteed to other users");
		diagnosis->culprit = must_format("the guarantees of other users");
		advise(diagnosis,
		       "Smaller guarantees: 'sudo devmempoolctl limit -r %s' lists them.",
		       region->out_name);
	} else if (failure->bound == DEVMEMPOOL_BOUND_UID) {
		const struct devmempool_holder *holder = NULL;

		diagnosis->cause = must_format("user %s may hold %s, and held %s",
					       user_name(failure->owner.uid), limit, used);
		for (int i = DEVMEMPOOL_FAILURE_CULPRITS; i--;)
			if (failure->holders[i].owner.client &&
			    failure->holders[i].owner.uid == failure->owner.uid)
				holder = &failure->holders[i];
		blame(diagnosis, holder ? &holder->owner : &failure->owner,
		      holder ? must_format("held %s of the limit", human_size(holder->held)) :
			       must_format("met the user's limit"));
		advise(diagnosis,
		       "A higher limit: 'sudo devmempoolctl limit -r %s %s --max %lluM'.",
		       region->out_name, user_name(failure->owner.uid), ((enough - 1) >> 20) + 1);
	} else {
		diagnosis->cause =
			must_format("the %s may hold %s, and held %s", pool, limit, used);
		blame(diagnosis, &failure->owner, must_format("its own limit on the %s", pool));
		advise(diagnosis, "%s for the %s, in DMP_SETTING_LIMIT or dmp_fix().",
		       human_size(enough), pool);
	}
}

static void explain_full(struct diagnosis *diagnosis,
			 const struct devmempool_failure_entry *failure,
			 const struct devmempool_info *region)
{
	u64 available = failure->available_later;
	/* The length is that of one block, and the rest of its batch is not known. */
	u64 lacking = failure->length > available ? failure->length - available : failure->length;

	diagnosis->cause = must_format("only %s of the region's %s could be had%s",
				       human_size(available), human_size(region->out_region_size),
				       pending_note(failure));
	if (failure->length > region->out_region_size) {
		blame(diagnosis, &failure->owner,
		      must_format("asked for more than the whole region"));
	} else {
		blame_holder(diagnosis, failure, DEVMEMPOOL_STATES);
		advise(diagnosis, "Freeing at least %s.", human_size(lacking));
	}
	advise(diagnosis, "A region of at least %s; 'devmempoolctl fit' sizes one from a trace.",
	       human_size(region->out_region_size + lacking));
}

/* Memory that looks free to its former owner, and is not. */
static void advise_on_states(struct diagnosis *diagnosis, const __u64 *bytes)
{
	static const char * const remedies[KNOWN_STATES] = {
		[DEVMEMPOOL_STATE_HELD] = "Resetting the device, then 'devmempoolctl release'",
		[DEVMEMPOOL_STATE_ASIDE] = "Completing every point before a client ends",
		[DEVMEMPOOL_STATE_EXPORTED] = "Closing the dma-bufs of freed blocks",
		[DEVMEMPOOL_STATE_PINNED] = "Unregistering freed blocks from io_uring or RDMA",
		[DEVMEMPOOL_STATE_FIXED] = "Smaller fixed pools",
	};

	for (u32 state = 0; state < KNOWN_STATES; state++)
		if (remedies[state] && bytes[state])
			advise(diagnosis, "%s: up to %s.", remedies[state],
			       human_size(bytes[state]));
}

struct diagnosis diagnose(const struct devmempool_failure_entry *failure,
			  const struct devmempool_info *region)
{
	/* Memory that others are guaranteed makes a region full, but the remedy is a limit's. */
	bool bounded = failure->reason == EDQUOT || failure->bound == DEVMEMPOOL_BOUND_GUARANTEES;
	struct diagnosis diagnosis = { 0 };

	if (failure->reason == EAGAIN)
		explain_not_now(&diagnosis, failure);
	else if (failure->reason == ENOBUFS)
		explain_fragmented(&diagnosis, failure, region);
	else if (bounded)
		explain_limit(&diagnosis, failure, region);
	else
		explain_full(&diagnosis, failure, region);
	if (!bounded)
		advise_on_states(&diagnosis, failure->bytes);
	return diagnosis;
}

void diagnosis_release(struct diagnosis *diagnosis)
{
	while (diagnosis->remedy_count)
		free(diagnosis->remedies[--diagnosis->remedy_count]);
	free(diagnosis->remedies);
	free(diagnosis->cause);
	free(diagnosis->culprit);
}
