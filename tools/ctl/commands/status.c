// SPDX-License-Identifier: MIT
/* devmempoolctl status */
#include "cli/report.h"
#include "command.h"
#include "region/status.h"

static struct status_options shown = { .layers = true, .dmabufs = true };

static const struct option_spec options[] = {
	{ "client", "ID", option_positive, &shown.client, "only this client", 0 },
	{ "all", NULL, option_flag, &shown.everything,
	  "every label and block, and the streams' layers too",
	  'a' },
	{ 0 }
};

static int run(int argc __always_unused, char **argv __always_unused)
{
	if (report_status(stdout, &shown) || !shown.client)
		return EXIT_OK;
	warn("there is no client %llu, or it is another user's", shown.client);
	return EXIT_NEGATIVE;
}

const struct command status_command = {
	.name = "status",
	.summary = "Show regions, clients, labels, streams, sessions and layers",
	.details = "An ordinary user sees the totals and their own clients; the administrator\n"
		   "sees all.",
	.examples = "status\n"
		    "status --client 7 --all\n"
		    "status --region npu --json",
	.options = { options, region_options, json_options },
	.run = run,
};
