/* SPDX-License-Identifier: MIT */
#ifndef CTL_JSON_H
#define CTL_JSON_H

#include "trace/lines.h"

#define JSON_TEXT_SIZE	48

/*
 * Reads JSON a value at a time, so that a profile of any size takes no memory. After an error,
 * which goes to lines_fail(), every loop ends.
 *
 * This is not a library because profiles are often not valid JSON, and yajl refuses them: PyTorch
 * leaves control characters and the backslashes of Windows paths unescaped. So any byte may be in
 * a string, a bare word such as NaN is a value, and a list or an object may end in a comma.
 */
struct json {
	struct lines *lines;
	int next;
	bool needs_comma;
};

void json_begin(struct json *json, struct lines *lines);
void json_end(struct json *json);

/* If the next value starts with @bracket, '{' or '[', goes into it. Otherwise does nothing. */
bool json_enter(struct json *json, char bracket);
/* Each is true if a value follows, which must be read or skipped. Otherwise it leaves the level. */
bool json_member(struct json *json, char key[JSON_TEXT_SIZE]);
bool json_element(struct json *json);

/* The start of a string, or of a number's or word's spelling. Empty for any other value. */
void json_scalar(struct json *json, char text[JSON_TEXT_SIZE]);
void json_skip(struct json *json);

#endif
