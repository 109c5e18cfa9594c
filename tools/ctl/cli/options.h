/* SPDX-License-Identifier: MIT */
#ifndef CTL_OPTIONS_H
#define CTL_OPTIONS_H

#include "cli/util.h"

/* Stores a value in @target. Returns NULL, or what is wrong with it, as parse_size() does. */
typedef const char *(option_parser)(const char *text, void *target);

/* One row drives the command line, --help (and so completion) and the configuration file. */
struct option_spec {
	const char *name;	/* NULL ends a table */
	const char *value;	/* what help calls the value; NULL for a flag */
	option_parser *parse;
	void *target;
	const char *help;
	char letter;
};

option_parser option_flag;	/* bool; takes NULL for yes, or a word for yes or no */
option_parser option_text;	/* const char * */
option_parser option_number;	/* u64 */
option_parser option_positive;	/* u64, not 0 */
option_parser option_size;	/* u64 */

/*
 * Applies the options in @argv, from a list of tables that ends in NULL, and moves the other
 * arguments to its front. Returns how many those are.
 */
int options_parse(const struct option_spec * const *tables, const char *command, char **argv);
void options_print(const struct option_spec *table);

#endif
