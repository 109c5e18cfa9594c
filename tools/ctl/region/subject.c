// SPDX-License-Identifier: MIT
/* Reads and changes the bounds of a user or a cgroup alike. */
#include <stdlib.h>
#include <string.h>

#include "region/subject.h"

static struct devmempool_account_entry account_of_cgroup(const struct region_node *node, u64 inode)
{
	struct devmempool_account_entry account = { .limit = DEVMEMPOOL_NO_LIMIT };
	struct devmempool_cgroup_entry *cgroups;
	size_t count = node_list(node, DEVMEMPOOL_LIST_CGROUPS, 0, 0, &cgroups);

	while (count--) {
		if (cgroups[count].cgroup != inode)
			continue;
		account.charged = cgroups[count].charged;
		account.limit = cgroups[count].limit;
		account.guarantee = cgroups[count].guarantee;
	}
	free(cgroups);
	return account;
}

static struct devmempool_account_entry account_of_user(const struct region_node *node, u32 uid)
{
	struct devmempool_account_entry *accounts, account = { .limit = DEVMEMPOOL_NO_LIMIT };
	size_t count = node_list(node, DEVMEMPOOL_LIST_ACCOUNTS, 0, 0, &accounts);

	while (count--)
		if (accounts[count].uid == uid)
			account = accounts[count];
	free(accounts);
	return account;
}

struct devmempool_account_entry subject_account(const struct region_node *node,
						const struct subject *subject)
{
	return subject->cgroup.inode ? account_of_cgroup(node, subject->cgroup.inode) :
				       account_of_user(node, subject->uid);
}

struct bounds subject_bounds(const struct region_node *node, const struct subject *subject,
			     struct bounds wanted)
{
	struct devmempool_account_entry account = subject_account(node, subject);

	if (wanted.limit == NOT_GIVEN)
		wanted.limit = account.limit;
	if (wanted.guarantee == NOT_GIVEN)
		wanted.guarantee = account.guarantee;
	return wanted;
}

const char *subject_set_bounds(const struct region_node *node, const struct subject *subject,
			       struct bounds wanted)
{
	wanted = subject_bounds(node, subject, wanted);
	if (wanted.guarantee > wanted.limit)
		return "the guarantee would be more than the max";
	return subject->cgroup.inode ? set_cgroup_bounds(node, &subject->cgroup, wanted) :
				       set_bounds(node, subject->uid, wanted);
}

struct bounds unnamed_bounds(const struct region_node *node, struct bounds wanted)
{
	if (strcmp(node->info.out_name, DEVMEMPOOL_DEFAULT_REGION))
		wanted.guarantee = NOT_GIVEN;
	return wanted;
}
