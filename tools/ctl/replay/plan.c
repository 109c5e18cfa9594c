// SPDX-License-Identifier: MIT
#include "replay/plan.h"
#include "trace/load.h"

static struct replay_plan wishes = { .streams = 1, .passes = 1 };
static bool one_client;

const struct option_spec plan_options[] = {
	{ "streams", "N", option_positive, &wishes.streams,
	  "spread each stream's blocks over N streams", 0 },
	{ "lag", "N", option_number, &wishes.lag, "complete each free's point N events late", 0 },
	{ "wait", NULL, option_flag, &wishes.wait, "with --lag, wait for points instead of failing",
	  0 },
	{ "scatter", NULL, option_flag, &wishes.scatter, "let every block be scattered", 0 },
	{ "max-extents", "N", option_positive, &wishes.max_extents,
	  "with --scatter, the most extents of a block", 0 },
	{ "batch", NULL, option_flag, &wishes.batch, "make one call for a run of allocations", 0 },
	{ "repeat", "N", option_positive, &wishes.passes, "run each trace N times", 0 },
	{ "one-client", NULL, option_flag, &one_client, "merge several traces into one client", 0 },
	{ 0 }
};

struct replay_plan plan_load(char * const *paths, size_t count)
{
	struct replay_plan plan = wishes;
	struct trace *traces;

	if (plan.max_extents && !plan.scatter)
		die(EXIT_BAD_INPUT, "--max-extents needs --scatter");
	traces = traces_load(paths, count);
	if (one_client && count > 1) {
		struct trace *merged = must_calloc(1, sizeof(*merged));

		if (!trace_merge(merged, traces, count))
			die(EXIT_BAD_INPUT,
			    "together, the traces are past the limit of %u events, %s",
			    TRACE_MAX_EVENTS, "or of 8 EiB");
		traces_release(traces, count);
		traces = merged;
		count = 1;
	}
	plan.traces = traces;
	plan.trace_count = count;
	return plan;
}

void plan_release(struct replay_plan *plan)
{
	traces_release((struct trace *)plan->traces, plan->trace_count);
}
