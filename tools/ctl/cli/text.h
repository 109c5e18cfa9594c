/* SPDX-License-Identifier: MIT */
#ifndef CTL_TEXT_H
#define CTL_TEXT_H

#include <stdio.h>

#include "cli/util.h"

enum text_syntax {
	TEXT_TERMINAL,
	TEXT_JSON,	/* the inside of a string */
	TEXT_XML,	/* character data or an attribute's value */
	TEXT_METRIC,	/* the inside of a Prometheus label value */
};

/* Lets printable UTF-8 through if the user's locale is UTF-8. */
void text_init(void);

/*
 * Writes any bytes so that they stay text. JSON keeps every character and has U+FFFD for a byte
 * that is not UTF-8; the others show whatever is not printable as \xNN. Returns the columns
 * that it takes in a terminal, and only measures if @out is NULL.
 */
size_t text_write(FILE *out, const char *text, enum text_syntax syntax);

#endif
