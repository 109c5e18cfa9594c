/* SPDX-License-Identifier: MIT */
#ifndef CTL_REPORT_H
#define CTL_REPORT_H

#include <stdio.h>

#include "cli/options.h"

/*
 * A command describes its report once, and it comes out as text or, with --json, as one object.
 * A value has a JSON key and a label for people; either may be NULL to leave it out of that form.
 * In text, a value is a line "label  value", or in a table a cell under the label.
 */
extern const struct option_spec json_options[];
extern bool report_as_json;

void report_begin(FILE *out);
void report_end(void);

/* Each of these four lasts until its report_close(). Inside a list, @key is NULL. */
void report_object(const char *key);
void report_list(const char *key);
void report_table(const char *key, const char *title);	/* a list of rows; @title may be NULL */
void report_row(void);
void report_close(void);

void report_text(const char *key, const char *label, const char *text);	/* NULL is null */
void report_count(const char *key, const char *label, u64 count);
void report_bytes(const char *key, const char *label, u64 bytes);	/* all ones is null */
void report_hex(const char *key, const char *label, u64 value);		/* a string in JSON */
void report_none(const char *key, const char *label);			/* a missing number */
void report_flag(const char *key, const char *label, bool flag);
void report_real(const char *key, const char *label, double value, int decimals, const char *unit);

/* A line for people only. */
void report_say(const char *format, ...) __printf(1, 2);
/* An empty line for people, if more follows. */
void report_gap(void);

#endif
