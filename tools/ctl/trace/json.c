// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "trace/json.h"

#define MAX_DEPTH	256

static void advance(struct json *json)
{
	int last = json->next;

	json->next = lines_character(json->lines);
	json->lines->number += json->next != EOF &&
			       (last == '\n' || (last == '\r' && json->next != '\n'));
}

static int peek(struct json *json)
{
	while (json->next == ' ' || json->next == '\n' || json->next == '\t' || json->next == '\r')
		advance(json);
	return json->lines->error[0] ? EOF : json->next;
}

static bool accept(struct json *json, char character)
{
	if (peek(json) != character)
		return false;
	advance(json);
	return true;
}

static bool fail_expecting(struct json *json, const char *what)
{
	if (json->next == EOF)
		return lines_fail(json->lines, "the JSON is cut short");
	return lines_fail(json->lines, "bad JSON: expected %s", what);
}

void json_begin(struct json *json, struct lines *lines)
{
	*json = (struct json){ .lines = lines };
	lines->number = 1;
	advance(json);
}

void json_end(struct json *json)
{
	if (peek(json) != EOF)
		fail_expecting(json, "the end of the file; give one profile at a time");
}

/* Only ASCII is ever compared, so any other escaped character may come out as another. */
static char read_escape(struct json *json)
{
	char digits[5] = "";
	long code;

	advance(json);
	if (json->next != 'u')
		return json->next;
	for (int i = 0; i < 4; i++) {
		advance(json);
		digits[i] = json->next;
	}
	code = strtol(digits, NULL, 16);
	return code > 0 && code < 0x80 ? code : '?';
}

static void read_string(struct json *json, char text[JSON_TEXT_SIZE])
{
	size_t length = 0;

	for (advance(json); json->next != '"' && json->next != EOF; advance(json)) {
		char character = json->next == '\\' ? read_escape(json) : json->next;

		if (length < JSON_TEXT_SIZE - 1)
			text[length++] = character ?: '?';
	}
	text[length] = '\0';
	if (!accept(json, '"'))
		fail_expecting(json, "a closing quote");
}

static void read_word(struct json *json, char text[JSON_TEXT_SIZE])
{
	size_t length = 0;

	for (; isalnum(json->next) || json->next == '-' || json->next == '+' || json->next == '.';
	     advance(json))
		if (length < JSON_TEXT_SIZE - 1)
			text[length++] = json->next;
	text[length] = '\0';
	if (!length)
		fail_expecting(json, "a value");
}

bool json_enter(struct json *json, char bracket)
{
	if (!accept(json, bracket))
		return false;
	json->needs_comma = false;
	return true;
}

static bool has_more(struct json *json, char closer)
{
	bool parted = !json->needs_comma || accept(json, ',');

	json->needs_comma = true;
	if (accept(json, closer))
		return false;
	if (!parted || peek(json) == EOF)
		return fail_expecting(json, closer == '}' ? "',' or '}'" : "',' or ']'");
	return true;
}

bool json_member(struct json *json, char key[JSON_TEXT_SIZE])
{
	if (!has_more(json, '}'))
		return false;
	if (peek(json) != '"')
		return fail_expecting(json, "a key in double quotes");
	read_string(json, key);
	return accept(json, ':') || fail_expecting(json, "':'");
}

bool json_element(struct json *json)
{
	return has_more(json, ']');
}

static void read_value(struct json *json, char text[JSON_TEXT_SIZE], unsigned int depth)
{
	if (depth > MAX_DEPTH) {
		lines_fail(json->lines, "JSON nested more than %d deep", MAX_DEPTH);
	} else if (json_enter(json, '{')) {
		while (json_member(json, text))
			read_value(json, text, depth + 1);
	} else if (json_enter(json, '[')) {
		while (json_element(json))
			read_value(json, text, depth + 1);
	} else {
		(peek(json) == '"' ? read_string : read_word)(json, text);
		return;
	}
	*text = '\0';
}

void json_scalar(struct json *json, char text[JSON_TEXT_SIZE])
{
	read_value(json, text, 0);
}

void json_skip(struct json *json)
{
	char text[JSON_TEXT_SIZE];

	read_value(json, text, 0);
}
