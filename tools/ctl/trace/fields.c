// SPDX-License-Identifier: MIT
/* Splits a line of a trace, a CSV file or the configuration. */
#include <string.h>

#include "trace/fields.h"

/* The length of the blank at @text, or 0. Spreadsheets and web pages leave no-break spaces. */
static size_t blank_length(const char *text, char separator)
{
	if (*text == ' ' || (*text == '\t' && separator != '\t'))
		return 1;
	return text[0] == '\xc2' && text[1] == '\xa0' ? 2 : 0;
}

static char *skip_blanks(char *text, char separator)
{
	while (blank_length(text, separator))
		text += blank_length(text, separator);
	return text;
}

bool is_comment(const char *text)
{
	static const char * const errors[] = {
		"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"
	};

	for (size_t i = 0; *text == '#' && i < ARRAY_SIZE(errors); i++)
		if (!strncmp(text, errors[i], strlen(errors[i])))
			return false;
	return *text == '#';
}

/* Moves a quoted field's text to @from. Returns what follows the closing quote, or NULL. */
static char *unquote(char *from, char **end)
{
	char *to = from++;

	for (; *from != '"' || *++from == '"'; from++) {
		if (!*from)
			return NULL;
		*to++ = *from;
	}
	*end = to;
	return from;
}

const char *fields_split(struct fields *fields, char *line, char separator)
{
	fields->count = 0;
	for (size_t index = 0;; index++) {
		char *start = skip_blanks(line, separator), *end = start;
		bool last;

		line = *start == '"' ? unquote(start, &end) : start;
		if (!line)
			return "a double quote is not closed";
		if (line != start && !strchr("#", *line) && *line != separator &&
		    !blank_length(line, separator))
			return "text follows a closing double quote";
		/* Inside a field of a CSV file, as in "conv#2", a '#' is text. */
		while (*line && *line != separator &&
		       (!is_comment(line) || (separator != ' ' && line == end && end != start))) {
			if (blank_length(line, separator) && separator == ' ')
				break;
			if (blank_length(line, separator))
				line = skip_blanks(line, separator);
			else
				end = ++line;
		}
		last = !*line || *line == '#';
		line += last ? 0 : blank_length(line, separator) ?: 1;
		*end = '\0';
		if (index < FIELDS_MAX)
			fields->text[index] = start;
		if (*start && index >= FIELDS_MAX)
			return "more than 64 fields";
		if (*start)
			fields->count = index + 1;
		if (last)
			return NULL;
	}
}
