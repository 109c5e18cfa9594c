/* SPDX-License-Identifier: MIT */
#ifndef CTL_LOAD_H
#define CTL_LOAD_H

#include "cli/options.h"
#include "trace/trace.h"

extern const struct option_spec trace_options[];

/* Reads the files that a command names, as trace_options say, or ends the program. */
struct trace *traces_load(char * const *paths, size_t count);
void traces_release(struct trace *traces, size_t count);

#endif
