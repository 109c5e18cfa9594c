/* SPDX-License-Identifier: MIT */
#ifndef CTL_SIZE_H
#define CTL_SIZE_H

#include "cli/util.h"

/* Each returns NULL, or what is wrong as the rest of a sentence that starts with the text. */
const char *parse_number(const char *text, u64 *value);	/* decimal, or 0x and hexadecimal */
const char *parse_size(const char *text, u64 *bytes);	/* the same, and K, M, G or T */

#define HUMAN_SIZE_LENGTH	16

char *format_size(char text[HUMAN_SIZE_LENGTH], u64 bytes);

/* As "1.50 MiB", in storage that lasts until the end of the enclosing block. */
#define human_size(bytes)	format_size((char [HUMAN_SIZE_LENGTH]) { 0 }, bytes)

#endif
