/* SPDX-License-Identifier: MIT */
#ifndef CTL_FIELDS_H
#define CTL_FIELDS_H

#include "cli/util.h"

#define FIELDS_MAX	64

struct fields {
	char *text[FIELDS_MAX];
	size_t count;		/* up to the last one that is not empty */
};

/*
 * Cuts @line up in place at @separator, where ' ' stands for any run of blanks. Drops blanks and
 * double quotes around a field, and a comment. Returns NULL, or what is wrong with the line.
 */
const char *fields_split(struct fields *fields, char *line, char separator);

/* What a spreadsheet puts in place of a value, such as #N/A, is none: its row must be seen. */
bool is_comment(const char *text);

/* A field that is missing is empty. */
static inline const char *fields_get(const struct fields *fields, size_t index)
{
	return index < fields->count ? fields->text[index] : "";
}

#endif
