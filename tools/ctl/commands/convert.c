// SPDX-License-Identifier: MIT
/* devmempoolctl convert */
#include <stdlib.h>

#include "cli/output.h"
#include "command.h"
#include "trace/load.h"
#include "trace/write.h"

/* Recorded blocks are numbered from 0, and the preexisting ones after them. */
static void write_event(FILE *out, const struct trace *trace, const struct trace_event *event)
{
	u64 id = (u64)event->block - trace->preexisting.blocks;

	if (trace_is_preexisting(trace, event->block)) {
		fputs(TRACE_PREEXISTING " ", out);
		id += trace->block_count;
	}
	if (event->is_free)
		write_free(out, id, event->stream);
	else
		write_allocation(out, id, trace->blocks[event->block].size, event->stream);
}

static int run(int argc, char **argv)
{
	struct trace *trace = traces_load(argv, argc);
	FILE *out = output_open();
	char *source = must_format("%s (%s%s%s)", trace->name, trace->format,
				   *trace->device ? ", " : "", trace->device);

	progress_clear();
	write_header(out, source);
	for (size_t i = 0; i < trace->event_count; i++)
		write_event(out, trace, &trace->events[i]);
	output_close(out);
	free(source);
	traces_release(trace, argc);
	return EXIT_OK;
}

const struct command convert_command = {
	.name = "convert",
	.arguments = "TRACE",
	.summary = "Write any trace as a file of events; needs no module",
	.details = "replay and fit read every format themselves. A file of events is far smaller\n"
		   "than a profile or a snapshot, and has none of its names or stack frames.",
	.examples = "convert profile.json.gz -o model.trace.gz\n"
		    "convert --device cuda:1 snapshot.pickle",
	.options = { output_options, trace_options },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = run,
};
