/* SPDX-License-Identifier: MIT */
#ifndef CTL_WRITE_H
#define CTL_WRITE_H

#include <stdio.h>

#include "cli/util.h"

/* The lines of an event trace. */
void write_header(FILE *out, const char *source);
void write_allocation(FILE *out, u64 id, u64 size, u32 stream);
void write_free(FILE *out, u64 id, u32 stream);

#endif
