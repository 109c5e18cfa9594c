// SPDX-License-Identifier: MIT
/* devmempoolctl: finds the command, and prints help. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <linux/devmempool.h>

#include "cli/message.h"
#include "cli/text.h"
#include "command.h"

static const struct command * const commands[] = {
	&info_command,
	&status_command,
	&top_command,
	&why_command,
	&whois_command,
	&map_command,
	&metrics_command,
	&replay_command,
	&fit_command,
	&check_command,
	&record_command,
	&convert_command,
	&bench_command,
	&create_command,
	&destroy_command,
	&limit_command,
	&recycle_command,
	&release_command,
	&grace_command,
	&apply_command,
};

static bool wants_help;

static const struct option_spec help_options[] = {
	{ "help", NULL, option_flag, &wants_help, "show this help", 'h' },
	{ 0 }
};

static void print_shown(FILE *out)
{
	fputs("Usage: devmempoolctl COMMAND [OPTION...] [ARGUMENT...]\n\n"
	      "Looks into, plans and manages the regions of the devmempool module.\n\n"
	      "Commands:\n", out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-8s  %s\n", commands[i]->name, commands[i]->summary);
	fputs("\nExamples:\n"
	      "  devmempoolctl status\n"
	      "  devmempoolctl why --json\n"
	      "  devmempoolctl replay --help\n\n"
	      "A size is a whole number of bytes, or of K, M, G or T (powers of 1024).\n"
	      "Exit status: 0 done; 1 an allocation failed, or nothing was found; 2 bad\n"
	      "arguments or file; 3 the module is missing or refused; 4 --verify found a fault.\n",
	      out);
}

static void print_help(const struct command *command, const struct option_spec * const *tables)
{
	printf("Usage: devmempoolctl %s [OPTION...]%s%s\n\n%s.\n", command->name,
	       command->arguments ? " " : "", command->arguments ?: "", command->summary);
	if (command->details)
		printf("\n%s\n", command->details);
	puts("\nOptions:");
	while (*tables)
		options_print(*tables++);
	puts("\nExamples:");
	for (const char *line = command->examples; line && *line;) {
		int length = strcspn(line, "\n");

		printf("  devmempoolctl %.*s\n", length, line);
		line += length + !!line[length];
	}
}

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(commands[i]->name, name))
			return commands[i];
	die(EXIT_BAD_INPUT, "there is no command '%s'; see 'devmempoolctl --help'", name);
}

static int run(const struct command *command, char **argv)
{
	const struct option_spec *tables[ARRAY_SIZE(command->options) + 2] = { 0 };
	size_t count;
	int argc;

	for (count = 0; count < ARRAY_SIZE(command->options) && command->options[count]; count++)
		tables[count] = command->options[count];
	tables[count] = help_options;
	argc = options_parse(tables, command->name, argv);
	if (wants_help) {
		print_help(command, tables);
		return EXIT_OK;
	}
	if (argc < command->min_arguments)
		die(EXIT_BAD_INPUT, "%s needs %s; see 'devmempoolctl %s --help'", command->name,
		    command->arguments, command->name);
	if (command->max_arguments != ANY_NUMBER && argc > command->max_arguments)
		die(EXIT_BAD_INPUT, "'%s' is an argument too many; see 'devmempoolctl %s --help'",
		    argv[command->max_arguments], command->name);
	return command->run(argc, argv);
}

static bool is_either(const char *word, const char *one, const char *other)
{
	return word && (!strcmp(word, one) || !strcmp(word, other));
}

static int dispatch(char **argv)
{
	char **name;
	char *word;

	if (is_either(*argv, "--version", "version")) {
		printf("devmempoolctl %s (ABI version %d)\n", CTL_VERSION, DEVMEMPOOL_ABI_VERSION);
		return EXIT_OK;
	}
	if (is_either(*argv, "--help", "-h") || is_either(*argv, "help", "help")) {
		wants_help = true;
		argv++;
	}
	/* Options may come before the command, too. */
	for (name = argv; *name && **name == '-'; name++)
		if (is_either(*name, "--region", "-r") && name[1])
			name++;
	if (!*name) {
		print_shown(wants_help ? stdout : stderr);
		return wants_help ? EXIT_OK : EXIT_BAD_INPUT;
	}
	word = *name;
	memmove(argv + 1, argv, (name - argv) * sizeof(*argv));
	return run(find_command(word), argv + 1);
}

/* Or a node would be taken for a closed stream. Opened the wrong way, so that any use fails. */
static void reserve_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
}

int main(int argc, char **argv)
{
	int status;

	reserve_standard_streams();
	text_init();
	status = dispatch(argv + !!argc);
	if (fflush(stdout) || ferror(stdout))
		die(EXIT_REFUSED, "cannot write the output: %s", strerror(errno));
	return status;
}
