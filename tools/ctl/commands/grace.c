// SPDX-License-Identifier: MIT
/* devmempoolctl grace */
#include "cli/report.h"
#include "command.h"
#include "region/settings.h"

static int run(int argc __always_unused, char **argv)
{
	struct devmempool_region_create wanted = { 0 };
	const char *problem = option_grace_ms(argv[0], &wanted);
	const struct devmempool_info *info;
	struct region_node node;

	if (problem)
		die(EXIT_BAD_INPUT, "the longest job '%s' %s", argv[0], problem);
	node_open(&node, region_choice());
	set_grace(&node, &wanted);
	node_close(&node);

	/* The module's own statement may stand in for the region's. */
	node_open(&node, region_choice());
	info = &node.info;
	report_begin(stdout);
	report_text("region", NULL, info->out_name);
	if (info->out_grace_ms == DEVMEMPOOL_NO_GRACE) {
		report_none("grace_ms", NULL);
		report_say("Region %s holds a dead client's blocks until they are released",
			   info->out_name);
	} else {
		report_count("grace_ms", NULL, info->out_grace_ms);
		report_say("Region %s reuses a dead client's blocks after %u ms", info->out_name,
			   info->out_grace_ms);
	}
	report_end();
	node_close(&node);
	return EXIT_OK;
}

const struct command grace_command = {
	.name = "grace",
	.arguments = "MILLISECONDS|none",
	.summary = "State the longest job of a region's device",
	.details = "For the administrator. The blocks of a client that ends with work in flight\n"
		   "are reused after this time, those that are held now too. State none for a\n"
		   "device that is given buffers to fill whenever its data comes.",
	.examples = "grace 2000 --region npu\n"
		    "grace none",
	.options = { region_options, json_options },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = run,
};
