/* SPDX-License-Identifier: MIT */
#ifndef CTL_STATUS_H
#define CTL_STATUS_H

#include <stdio.h>

#include "region/node.h"

struct status_options {
	u64 client;		/* only this one, unless 0 */
	bool layers;		/* show the layers of the regions and the clients */
	bool dmabufs;		/* look for the processes that have exported memory */
	bool everything;	/* show the streams' layers and every block too */
};

/* Reports on the chosen region, or else on all. Returns how many clients it has shown. */
size_t report_status(FILE *out, const struct status_options *shown);

#define EVERY_USER	UINT32_MAX

/* The table "accounts", for one uid or EVERY_USER. Returns whether it has any rows. */
bool report_accounts(const struct region_node *node, u32 uid);
/* The table "cgroups", in the same way: for one inode number, or 0 for all. */
bool report_cgroups(const struct region_node *node, u64 cgroup);

#endif
