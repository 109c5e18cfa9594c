/* SPDX-License-Identifier: MIT */
#ifndef CTL_SUMMARY_H
#define CTL_SUMMARY_H

#include "replay/replay.h"

/* The parts of a report that replay and fit share. */
void report_preexisting(u64 bytes, u64 peak_total);
void report_work(const struct replay_plan *plan, const struct replay_result *result);
void report_extents(const struct replay_plan *plan, const struct replay_result *result);
void report_failure(const struct replay_result *result);

#endif
