/* SPDX-License-Identifier: MIT */
#ifndef CTL_COMMAND_H
#define CTL_COMMAND_H

#include "cli/message.h"
#include "cli/options.h"

#define ANY_NUMBER	(-1)

struct command {
	const char *name;
	const char *arguments;		/* for the usage line, or NULL */
	const char *summary;
	const char *details;		/* a paragraph for --help, or NULL */
	const char *examples;		/* one to a line, without the program's name */
	/* Its own options, and tables that it shares, such as json_options and region_options. */
	const struct option_spec *options[6];
	int min_arguments;
	int max_arguments;		/* or ANY_NUMBER */
	/* Gets the arguments that are not options. Returns an enum exit_status. */
	int (*run)(int argc, char **argv);
};

extern const struct command apply_command, check_command, convert_command, create_command,
	destroy_command, fit_command, grace_command, info_command, limit_command, map_command,
	metrics_command, record_command, recycle_command, release_command, replay_command,
	status_command, top_command, whois_command, why_command;
/* tools/bench/ctl has this one. */
extern const struct command bench_command;

#endif
