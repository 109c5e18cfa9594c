// SPDX-License-Identifier: MIT
/* devmempoolctl fit */
#include <stdlib.h>
#include <unistd.h>

#include "cli/report.h"
#include "cli/size.h"
#include "command.h"
#include "region/scratch.h"
#include "replay/plan.h"
#include "replay/summary.h"
#include "trace/load.h"

/* Addresses cost nothing, and this many stand for "no limit". */
#define BOUNDLESS	(1ULL << 60)
/* The search ends within this fraction of the peak. */
#define RESOLUTION	5000

struct search {
	struct replay_plan plan;
	struct replay_result best;	/* of the smallest region that has served */
	u64 size;			/* of that region */
	u64 trials;
};

static u64 whole_pages(u64 bytes)
{
	u64 page = sysconf(_SC_PAGESIZE);

	return (max_u64(bytes, 1) + page - 1) / page * page;
}

static bool serves(struct search *search, u64 size)
{
	struct replay_result result;
	char activity[64];

	snprintf(activity, sizeof(activity), "trial %llu, in %s", ++search->trials,
		 size == BOUNDLESS ? "a boundless region" : human_size(size));
	search->plan.activity = activity;
	scratch_resize(size);
	result = replay(&search->plan);
	search->plan.activity = NULL;
	free(result.clients);
	result.clients = NULL;
	if (result.status == EXIT_OK || size == BOUNDLESS) {
		search->best = result;
		search->size = size;
	}
	return result.status == EXIT_OK;
}

/* Success is not monotonic in size, so the answer is a size that was seen to serve. */
static void bisect(struct search *search)
{
	u64 low = whole_pages(search->best.peak_total) - whole_pages(1);
	u64 high = whole_pages(search->best.peak_held);
	u64 step = whole_pages(low / RESOLUTION);

	for (u64 more = high / 50; high < BOUNDLESS && !serves(search, high); more *= 2)
		high = whole_pages(high + more + 1);
	while (search->size - low > step) {
		u64 middle = whole_pages(low + (search->size - low) / 2);

		if (!serves(search, middle))
			low = middle;
	}
}

static void report_search(const struct search *search)
{
	bool found = search->best.status == EXIT_OK;

	report_begin(stdout);
	report_work(&search->plan, &search->best);
	report_bytes("smallest_region", "Smallest region", found ? search->size : ~0ULL);
	report_real("tightest_fit", "Tightest fit",
		    found ? percent(search->best.peak_total, search->size) : 0, 1, "%");
	report_extents(&search->plan, &search->best);
	report_count("trials", "Trials", search->trials);
	report_failure(&search->best);
	report_end();
}

static int run(int argc, char **argv)
{
	struct search search = { .plan = plan_load(argv, argc) };

	search.plan.region = scratch_begin();
	if (serves(&search, BOUNDLESS))
		bisect(&search);
	scratch_end();
	report_search(&search);
	if (search.best.status != EXIT_OK)
		replay_warn(&search.best.failure);
	plan_release(&search.plan);
	return search.best.status;
}

const struct command fit_command = {
	.name = "fit",
	.arguments = "TRACE...",
	.summary = "Find the smallest region that serves a trace",
	.details = "Replays it in regions of one segment that have addresses but no memory, so a\n"
		   "trace may be larger than this machine. Making those regions needs the\n"
		   "administrator. Several traces run as several clients at once.",
	.examples = "fit model.trace\n"
		    "fit --scatter --json snapshot.pickle\n"
		    "fit vision.trace speech.trace",
	.options = { plan_options, trace_options, json_options },
	.min_arguments = 1,
	.max_arguments = ANY_NUMBER,
	.run = run,
};
