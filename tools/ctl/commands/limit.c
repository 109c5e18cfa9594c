// SPDX-License-Identifier: MIT
/* devmempoolctl limit */
#include <stdlib.h>

#include "cli/report.h"
#include "cli/size.h"
#include "command.h"
#include "region/status.h"
#include "region/settings.h"

static const char *cgroup_path;
static struct cgroup cgroup;

static const struct option_spec options[] = {
	{ "cgroup", "PATH", option_text, &cgroup_path,
	  "a cgroup and those below it, in place of a user", 0 },
	{ 0 }
};

static struct devmempool_account_entry account_of_cgroup(const struct region_node *node)
{
	struct devmempool_account_entry account = { .limit = DEVMEMPOOL_NO_LIMIT };
	struct devmempool_cgroup_entry *cgroups;
	size_t count = node_list(node, DEVMEMPOOL_LIST_CGROUPS, 0, 0, &cgroups);

	while (count--) {
		if (cgroups[count].cgroup != cgroup.inode)
			continue;
		account.charged = cgroups[count].charged;
		account.limit = cgroups[count].limit;
		account.guarantee = cgroups[count].guarantee;
	}
	free(cgroups);
	return account;
}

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
	struct devmempool_account_entry account =
		cgroup_path ? account_of_cgroup(node) : account_of(node, uid);
	const char *problem;

	if (bounds.limit == NOT_GIVEN)
		bounds.limit = account.limit;
	if (bounds.guarantee == NOT_GIVEN)
		bounds.guarantee = account.guarantee;
	if (bounds.guarantee > bounds.limit)
		die(EXIT_BAD_INPUT, "the guarantee (%s) would be more than the max (%s)",
		    human_size(bounds.guarantee), human_size(bounds.limit));
	problem = cgroup_path ? set_cgroup_bounds(node, &cgroup, bounds) :
				set_bounds(node, uid, bounds);
	if (problem)
		die(EXIT_REFUSED, "%s", problem);
	/* A cgroup is counted only once it has a limit. */
	if (cgroup_path)
		account = account_of_cgroup(node);
	if (account.charged > bounds.limit)
		warn("the %s holds %s already, and none of it is taken away",
		     cgroup_path ? "cgroup" : "user", human_size(account.charged));
}

static int run(int argc, char **argv)
{
	bool changes = bounds.limit != NOT_GIVEN || bounds.guarantee != NOT_GIVEN;
	struct region_node node;
	u32 uid = EVERY_USER;
	const char *subject = argc ? argv[0] : cgroup_path, *problem = NULL;
	bool any;

	if (argc && cgroup_path)
		die(EXIT_BAD_INPUT, "give a USER or --cgroup, not both");
	if (subject)
		problem = argc ? parse_user(subject, &uid) : cgroup_open(subject, &cgroup);
	if (problem)
		die(EXIT_BAD_INPUT, "'%s' %s", subject, problem);
	if (changes && !subject)
		die(EXIT_BAD_INPUT, "--max and --guarantee need a USER, or --cgroup");
	node_open(&node, region_choice());
	if (changes)
		change(&node, uid);
	report_begin(stdout);
	report_text("region", NULL, node.info.out_name);
	any = !cgroup_path && report_accounts(&node, uid);
	any |= !argc && report_cgroups(&node, cgroup.inode);
	if (!any)
		report_say("No limit, guarantee or client that you may see%s%s in region %s.",
			   subject ? " for " : "", subject ?: "", node.info.out_name);
	report_end();
	node_close(&node);
	return EXIT_OK;
}

const struct command limit_command = {
	.name = "limit",
	.arguments = "[USER]",
	.summary = "Show or set the limits and guarantees of users and cgroups",
	.details = "Setting is for the administrator, and leaves what is not given as it is. USER\n"
		   "is a name or a uid. PATH is a directory under /sys/fs/cgroup, with or without\n"
		   "that prefix. A limit lasts as long as its region and its cgroup: see apply.",
	.examples = "limit\n"
		    "limit alice --max 512M --guarantee 64M\n"
		    "limit --cgroup /system.slice/camera.service --max 256M\n"
		    "limit 1001 --region npu --max none",
	.options = { options, bounds_options, region_options, json_options },
	.max_arguments = 1,
	.run = run,
};
