// SPDX-License-Identifier: MIT
/* devmempoolctl limit */
#include <stdlib.h>

#include "cli/report.h"
#include "cli/size.h"
#include "command.h"
#include "region/status.h"
#include "region/settings.h"

static struct devmempool_account_entry account_of(const struct region_node *node, u32 uid)
{
	struct devmempool_account_entry *accounts, account = { .limit = DEVMEMPOOL_NO_LIMIT };
	size_t count = node_list(node, DEVMEMPOOL_LIST_ACCOUNTS, 0, 0, &accounts);

	while (count--)
		if (accounts[count].uid == uid)
			account = accounts[count];
	free(accounts);
	return account;
}

static void change(const struct region_node *node, u32 uid)
{
	struct devmempool_account_entry account = account_of(node, uid);
	const char *problem;

	if (bounds.limit == NOT_GIVEN)
		bounds.limit = account.limit;
	if (bounds.guarantee == NOT_GIVEN)
		bounds.guarantee = account.guarantee;
	if (bounds.guarantee > bounds.limit)
		die(EXIT_BAD_INPUT, "the guarantee (%s) would be more than the max (%s)",
		    human_size(bounds.guarantee), human_size(bounds.limit));
	problem = set_bounds(node, uid, bounds);
	if (problem)
		die(EXIT_REFUSED, "%s", problem);
	if (account.charged > bounds.limit)
		warn("the user holds %s already, and none of it is taken away",
		     human_size(account.charged));
}

static int run(int argc, char **argv)
{
	bool changes = bounds.limit != NOT_GIVEN || bounds.guarantee != NOT_GIVEN;
	struct region_node node;
	u32 uid = EVERY_USER;
	const char *problem = argc ? parse_user(argv[0], &uid) : NULL;

	if (problem)
		die(EXIT_BAD_INPUT, "'%s' %s", argv[0], problem);
	if (changes && !argc)
		die(EXIT_BAD_INPUT, "--max and --guarantee need a USER");
	node_open(&node, region_choice());
	if (changes)
		change(&node, uid);
	report_begin(stdout);
	report_text("region", NULL, node.info.out_name);
	if (!report_accounts(&node, uid))
		report_say("No limit, guarantee or client that you may see%s%s in region %s.",
			   argc ? " for " : "", argc ? argv[0] : "", node.info.out_name);
	report_end();
	node_close(&node);
	return EXIT_OK;
}

const struct command limit_command = {
	.name = "limit",
	.arguments = "[USER]",
	.summary = "Show or set users' limits and guarantees",
	.details = "Setting is for the administrator, and leaves what is not given as it is. USER\n"
		   "is a name or a uid. A limit lasts as long as its region: see apply.",
	.examples = "limit\n"
		    "limit alice --max 512M --guarantee 64M\n"
		    "limit 1001 --region npu --max none",
	.options = { bounds_options, region_options, json_options },
	.max_arguments = 1,
	.run = run,
};
