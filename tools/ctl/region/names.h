/* SPDX-License-Identifier: MIT */
#ifndef CTL_NAMES_H
#define CTL_NAMES_H

#include <linux/devmempool.h>

#include "cli/util.h"

/* Words for the ABI's numbers. One from a later module is "unknown". */
const char *backing_name(u32 backing);
const char *kind_name(u32 kind);
const char *state_name(u32 state);
const char *state_meaning(u32 state);
/* NULL for an errno that is none of the four reasons. */
const char *reason_name(int error);

#define KNOWN_BACKINGS	(DEVMEMPOOL_BACKING_DEVICE + 1)
#define KNOWN_STATES	(DEVMEMPOOL_STATE_ABSENT + 1)
/* Not the module's: the state of a range that the caller may not see. */
#define STATE_HIDDEN	DEVMEMPOOL_STATES

/* The user's name, or else the number. Lasts until the next call. */
const char *user_name(u32 uid);

#endif
