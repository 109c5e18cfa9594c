// SPDX-License-Identifier: MIT
/* devmempoolctl check */
#include "cli/message.h"
#include "cli/report.h"
#include "command.h"
#include "trace/trace.h"

static int run(int argc, char **argv)
{
	char error[LINES_ERROR_SIZE];
	struct trace trace;

	if (!trace_read(&trace, argv[argc - 1], error))
		die(EXIT_BAD_INPUT, "%s", error);
	report_begin(stdout);
	report_text("format", "Format", trace.format);
	report_count("events", "Events", trace.event_count);
	report_count("allocations", "Allocations", trace.block_count);
	report_count("frees", "Frees", trace.event_count - trace.block_count);
	report_count("streams", "Streams", trace.stream_count);
	report_bytes("peak_requested", "Peak requested", trace.peak_bytes);
	report_bytes("largest_block", "Largest block", trace.largest_block);
	report_bytes("left_live", "Left live", trace.live_bytes);
	report_end();
	trace_release(&trace);
	return EXIT_OK;
}

const struct command check_command = {
	.name = "check",
	.arguments = "TRACE",
	.summary = "Read a trace and give its counts and peak; needs no module",
	.examples = "check model.trace\n"
		    "check --json model.trace",
	.options = { json_options },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = run,
};
