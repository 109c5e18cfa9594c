/* SPDX-License-Identifier: MIT */
#ifndef CTL_DIAGNOSIS_H
#define CTL_DIAGNOSIS_H

#include <linux/devmempool.h>

#include "cli/util.h"

/* What a failure's figures mean. */
struct diagnosis {
	char *cause;
	char *culprit;
	struct devmempool_owner owner;	/* the culprit's; all 0 if there is none to be named */
	char **remedies;
	size_t remedy_count;
};

struct diagnosis diagnose(const struct devmempool_failure_entry *failure,
			  const struct devmempool_info *region);
void diagnosis_release(struct diagnosis *diagnosis);

#endif
