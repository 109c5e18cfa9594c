// SPDX-License-Identifier: MIT
/* devmempoolctl bench */
#include <string.h>

#include "bench.h"
#include "command.h"
#include "region/node.h"

static const struct {
	const char *name;
	void (*run)(void);
} parts[] = {
	{ "warm", bench_warm },
	{ "batch", bench_batch },
	{ "zeroed", bench_zeroed },
	{ "threads", bench_threads },
	{ "scale", bench_scale },
};

static unsigned int find_part(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (!strcmp(parts[i].name, name))
			return 1U << i;
	die(EXIT_BAD_INPUT, "bench has no part '%s'; see 'devmempoolctl bench --help'", name);
}

static int run(int argc, char **argv)
{
	unsigned int chosen = argc ? 0 : ~0U;
	struct region_node node;

	for (int i = 0; i < argc; i++)
		chosen |= find_part(argv[i]);
	node_open(&node, region_choice());
	report_begin(stdout);
	report_text("region", "Region", node.info.out_name);
	node_close(&node);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (chosen & 1U << i)
			parts[i].run();
	report_end();
	return EXIT_OK;
}

const struct command bench_command = {
	.name = "bench",
	.arguments = "[PART...]",
	.summary = "Time allocation on this machine, beside the dma-buf heaps",
	.details = "The parts are warm, batch, zeroed, threads and scale; the default is all of them.\n"
		   "They take the region's idle memory, so run them while nothing else needs it.\n"
		   "A figure is left out where the region is too small or a heap cannot be opened.\n"
		   "scale needs the administrator, and some 300 MiB for a million blocks.",
	.examples = "bench\n"
		    "bench --json warm zeroed",
	.options = { region_options, json_options },
	.max_arguments = ANY_NUMBER,
	.run = run,
};
