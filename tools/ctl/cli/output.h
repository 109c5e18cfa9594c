/* SPDX-License-Identifier: MIT */
#ifndef CTL_OUTPUT_H
#define CTL_OUTPUT_H

#include <stdio.h>

#include "cli/options.h"

/* --output. Without it, or with "-", the output is stdout. */
extern const struct option_spec output_options[];

/*
 * A name that ends in .gz is compressed. A file that is there already stays as it is until
 * output_close() has succeeded. Both end the program if they fail.
 */
FILE *output_open(void);
void output_close(FILE *out);
bool output_has_suffix(const char *suffix);

#endif
