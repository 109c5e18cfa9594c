// SPDX-License-Identifier: MIT
/* devmempoolctl recycle and release, which both get memory back from clients. */
#include <errno.h>

#include "cli/report.h"
#include "cli/size.h"
#include "command.h"
#include "region/node.h"

static bool every_client;

static const struct option_spec release_options[] = {
	{ "all", NULL, option_flag, &every_client, "every ended client that is yours to release",
	  'a' },
	{ 0 }
};

static int take_back(const char *client, unsigned long command, const char *verb)
{
	struct devmempool_clients request = { .size = sizeof(request) };
	struct region_node node;
	int error;

	if (client && option_positive(client, &request.client))
		die(EXIT_BAD_INPUT, "'%s' is not a client's id: 'devmempoolctl status' lists them",
		    client);
	node_open(&node, region_choice());
	error = module_call(node.fd, command, &request);
	if (error == ENOENT)
		die(EXIT_NEGATIVE, "region %s has no client %s: 'devmempoolctl status' lists them",
		    node.info.out_name, client);
	if (error == EBUSY)
		die(EXIT_REFUSED, "client %s has not ended", client);
	if (error)
		die_of_call(error == EPERM ? "reach another user's client" : "take memory", error);
	report_begin(stdout);
	report_text("region", NULL, node.info.out_name);
	report_count("clients", NULL, request.out_clients);
	report_count("bytes", NULL, request.out_bytes);
	report_say("%s %s from %llu client%s", verb, human_size(request.out_bytes),
		   request.out_clients, plural(request.out_clients));
	report_end();
	node_close(&node);
	return EXIT_OK;
}

static int run_recycle(int argc __always_unused, char **argv)
{
	return take_back(argv[0], DEVMEMPOOL_IOC_RECLAIM, "Took back");
}

static int run_release(int argc, char **argv)
{
	if (argc == every_client)
		die(EXIT_BAD_INPUT, "release needs either a CLIENT or --all");
	return take_back(argv[0], DEVMEMPOOL_IOC_RELEASE, "Released");
}

const struct command recycle_command = {
	.name = "recycle",
	.arguments = "[CLIENT]",
	.summary = "Take back the idle memory of one client, or of all",
	.details = "A shortage does the same by itself. An ordinary user reaches only their own\n"
		   "clients.",
	.examples = "recycle\n"
		    "recycle 7 --json",
	.options = { region_options, json_options },
	.max_arguments = 1,
	.run = run_recycle,
};

const struct command release_command = {
	.name = "release",
	.arguments = "[CLIENT]",
	.summary = "Say that the device was reset, so that ended clients' memory is reused",
	.details = "Reset the device first: if it is still writing, it will write into someone\n"
		   "else's blocks. An ordinary user reaches only their own clients.",
	.examples = "release 7\n"
		    "release --all --region npu",
	.options = { release_options, region_options, json_options },
	.max_arguments = 1,
	.run = run_release,
};
