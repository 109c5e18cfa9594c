/* SPDX-License-Identifier: MIT */
#ifndef CTL_PLAN_H
#define CTL_PLAN_H

#include "cli/options.h"
#include "replay/replay.h"

/* The options that shape the work. */
extern const struct option_spec plan_options[];

/* Reads the traces, and makes of them and the options a plan that has yet no region. */
struct replay_plan plan_load(char * const *paths, size_t count);
void plan_release(struct replay_plan *plan);

#endif
