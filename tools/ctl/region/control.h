/* SPDX-License-Identifier: MIT */
#ifndef CTL_CONTROL_H
#define CTL_CONTROL_H

#include "region/node.h"

/* Opens the node that makes and removes regions, or ends the program. */
void control_open(void);
/* These take valid names, and return 0 or a positive errno. See a failed request's out_error. */
int region_create(struct devmempool_region_create *request);
int region_destroy(const char *name);

#endif
