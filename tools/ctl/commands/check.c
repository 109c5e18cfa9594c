// SPDX-License-Identifier: MIT
/* devmempoolctl check */
#include "cli/report.h"
#include "command.h"
#include "replay/summary.h"
#include "trace/load.h"

static int run(int argc, char **argv)
{
	struct trace *trace = traces_load(argv, argc);
	u64 allocations = trace->block_count - trace->preexisting.blocks;

	report_begin(stdout);
	report_text("format", "Format", trace->format);
	report_text("device", *trace->device ? "Device" : NULL,
		    *trace->device ? trace->device : NULL);
	report_count("events", "Events", trace_recorded_events(trace));
	report_count("allocations", "Allocations", allocations);
	report_count("frees", "Frees", trace_recorded_events(trace) - allocations);
	report_count("streams", "Streams", trace->stream_count);
	report_bytes("peak_requested", "Peak requested", trace->peak_bytes);
	report_preexisting(trace->preexisting.bytes, trace->peak_total);
	report_bytes("largest_block", "Largest block", trace->largest_block);
	report_bytes("left_live", "Left live", trace->live_bytes);
	report_count("dropped_frees", NULL, trace->dropped_frees);
	report_count("added_frees", NULL, trace->added_frees);
	report_end();
	traces_release(trace, argc);
	return EXIT_OK;
}

const struct command check_command = {
	.name = "check",
	.arguments = "TRACE",
	.summary = "Read a trace and give its counts and peak; needs no module",
	.examples = "check model.trace\n"
		    "check --json --device cpu profile.json",
	.options = { trace_options, json_options },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = run,
};
