/* SPDX-License-Identifier: MIT */
#ifndef CTL_CONTROL_H
#define CTL_CONTROL_H

#include "region/observer.h"

/* Opens the node that makes and removes regions, or ends the program. */
void control_open(void);
/* These return 0 or a positive errno. A failed request has a sentence in its out_error. */
int region_create(struct devmempool_region_create *request);
int region_destroy(const char *name);

#endif
