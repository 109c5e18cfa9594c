// SPDX-License-Identifier: MIT
/* Not getopt_long(): each abbreviation that it accepts would stand in a later option's way. */
#include <stdio.h>
#include <string.h>

#include "cli/message.h"
#include "cli/options.h"
#include "cli/size.h"

const char *option_flag(const char *text, void *target)
{
	static const char * const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

	*(bool *)target = !text;
	for (size_t i = 0; text && i < ARRAY_SIZE(words); i++) {
		if (!strcasecmp(text, words[i])) {
			*(bool *)target = i % 2;
			return NULL;
		}
	}
	return text ? "is neither yes nor no" : NULL;
}

const char *option_text(const char *text, void *target)
{
	*(const char **)target = text;
	return *text ? NULL : "is empty";
}

const char *option_number(const char *text, void *target)
{
	return parse_number(text, target);
}

const char *option_positive(const char *text, void *target)
{
	return parse_number(text, target) || !*(u64 *)target ?
	       "is not a whole number of 1 or more" : NULL;
}

const char *option_size(const char *text, void *target)
{
	return parse_size(text, target);
}

static const struct option_spec *find_argument(const struct option_spec *table, const char *word)
{
	size_t length = strcspn(word + 2, "=");

	for (; table->name; table++)
		if (word[1] != '-' ? table->letter == word[1] && !word[2] :
		    !strncmp(table->name, word + 2, length) && !table->name[length])
			return table;
	return NULL;
}

int options_parse(const struct option_spec * const *tables, const char *command, char **argv)
{
	char **next = argv;
	int count = 0;

	while (*next && strcmp(*next, "--")) {
		const struct option_spec *option = NULL;
		const char *value, *problem;
		char *word = *next++;

		if (word[0] != '-' || !word[1]) {
			argv[count++] = word;
			continue;
		}
		for (size_t i = 0; tables[i] && !option; i++)
			option = find_argument(tables[i], word);
		if (!option)
			die(EXIT_BAD_INPUT, "%s has no option %s; see 'devmempoolctl %s --help'",
			    command, word, command);
		value = strchr(word, '=');
		if (value)
			value++;
		else if (option->value && !*next)
			die(EXIT_BAD_INPUT, "--%s needs a value (%s)", option->name, option->value);
		else if (option->value)
			value = *next++;
		problem = option->parse(value, option->target);
		if (problem)
			die(EXIT_BAD_INPUT, "--%s: '%s' %s", option->name, value, problem);
	}
	if (*next)
		while (*++next)
			argv[count++] = *next;
	argv[count] = NULL;
	return count;
}

void options_print(const struct option_spec *table)
{
	for (; table->name; table++) {
		int width = table->letter ? printf("  -%c, ", table->letter) : printf("      ");

		width += printf("--%s %s", table->name, table->value ?: "");
		printf("%*s %s\n", width < 26 ? 26 - width : 0, "", table->help);
	}
}
