// SPDX-License-Identifier: MIT
/* devmempoolctl limit */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/report.h"
#include "cli/size.h"
#include "command.h"
#include "region/status.h"
#include "region/subject.h"

static const char *cgroup_path;
static struct subject subject = { .uid = EVERY_USER };

static const struct option_spec options[] = {
	{ "cgroup", "PATH", option_text, &cgroup_path,
	  "a cgroup and those below it, in place of a user", 0 },
	{ 0 }
};

static struct bounds bounds_for(const struct region_node *node)
{
	return region_choice() ? bounds : unnamed_bounds(node, bounds);
}

static void check_change(const struct region_node *node)
{
	struct bounds wanted = subject_bounds(node, &subject, bounds_for(node));

	if (wanted.guarantee > wanted.limit)
		die(EXIT_BAD_INPUT, "in region %s the guarantee (%s) would be more than the max (%s)",
		    node->info.out_name, human_size(wanted.guarantee), human_size(wanted.limit));
}

static void change(const struct region_node *node)
{
	const char *problem = subject_set_bounds(node, &subject, bounds_for(node));
	struct devmempool_account_entry account;

	if (problem)
		die(EXIT_REFUSED, "in region %s %s", node->info.out_name, problem);
	/* A cgroup is counted only once it has a limit. */
	account = subject_account(node, &subject);
	if (account.charged > account.limit)
		warn("in region %s the %s holds %s already, and none of it is taken away",
		     node->info.out_name, cgroup_path ? "cgroup" : "user",
		     human_size(account.charged));
}

static bool caller_is_in_cgroup(void)
{
	struct cgroup own;

	if (!cgroup_path || cgroup_open_self(&own))
		return false;
	close(own.fd);
	return subject.cgroup.inode == own.inode || (subject.cgroup.inode != ROOT_CGROUP &&
		cgroup_is_within(own.inode, subject.cgroup.inode));
}

/*
 * A change must miss no region. But a service that limits itself is behind its own device filter,
 * and needs no limit in the regions that the filter forbids.
 */
static size_t open_regions(struct region_node **nodes, bool changes)
{
	size_t count = region_choice() ? nodes_open(nodes) :
		       nodes_open_all(nodes, !changes || caller_is_in_cgroup());

	if (!count)
		die_of_open(DEFAULT_NODE, ENOENT);
	if (bounds_for(*nodes).guarantee != bounds.guarantee)
		die(EXIT_BAD_INPUT, "there is no default region to use: --guarantee needs --region");
	return count;
}

static void report_limits(const struct region_node *node, const char *name)
{
	bool any = !cgroup_path && report_accounts(node, subject.uid);

	any |= subject.uid == EVERY_USER && report_cgroups(node, subject.cgroup.inode);
	if (!any)
		report_say("No limit, guarantee or client that you may see%s%s in region %s.",
			   name ? " for " : "", name ?: "", node->info.out_name);
}

static void report_regions(const struct region_node *nodes, size_t count, const char *name)
{
	report_begin(stdout);
	/* Scripts that know of one region read the first one's at the top. */
	if (report_as_json) {
		report_text("region", NULL, nodes->info.out_name);
		report_limits(nodes, name);
	}
	report_list("regions");
	for (size_t i = 0; i < count; i++) {
		report_object(NULL);
		report_text("name", NULL, nodes[i].info.out_name);
		report_gap();
		if (count > 1)
			report_say("Region %s", nodes[i].info.out_name);
		report_limits(&nodes[i], name);
		report_close();
	}
	report_close();
	report_end();
}

static int run(int argc, char **argv)
{
	bool changes = bounds.limit != NOT_GIVEN || bounds.guarantee != NOT_GIVEN;
	const char *name = argc ? argv[0] : cgroup_path, *problem = NULL;
	struct region_node *nodes;
	size_t count;

	if (argc && cgroup_path)
		die(EXIT_BAD_INPUT, "give a USER or --cgroup, not both");
	if (argc)
		problem = parse_user(name, &subject.uid);
	else if (name && !strcmp(name, "self"))
		problem = cgroup_open_self(&subject.cgroup);
	else if (name)
		problem = cgroup_open(name, &subject.cgroup);
	if (problem)
		die(EXIT_BAD_INPUT, "'%s' %s", name, problem);
	if (changes && !name)
		die(EXIT_BAD_INPUT, "--max and --guarantee need a USER, or --cgroup");
	count = open_regions(&nodes, changes);
	for (size_t i = 0; changes && i < count; i++)
		check_change(&nodes[i]);
	for (size_t i = 0; changes && i < count; i++)
		if (region_choice() || takes_bounds(&nodes[i]))
			change(&nodes[i]);
	report_regions(nodes, count, name);
	nodes_close(nodes, count);
	return EXIT_OK;
}

const struct command limit_command = {
	.name = "limit",
	.arguments = "[USER]",
	.summary = "Show or set the limits and guarantees of users and cgroups",
	.details = "Setting is for the administrator, and leaves what is not given as it is. USER\n"
		   "is a name or a uid. PATH is a directory under /sys/fs/cgroup, with or without\n"
		   "that prefix, or self. Unless a region is named, --max is set in each region and\n"
		   "--guarantee in the default one. A limit lasts as long as its region and its\n"
		   "cgroup: see apply.",
	.examples = "limit\n"
		    "limit alice --max 512M --guarantee 64M\n"
		    "limit --cgroup /camera.slice --max 256M\n"
		    "limit 1001 --region npu --max none",
	.options = { options, bounds_options, region_options, json_options },
	.max_arguments = 1,
	.run = run,
};
