// SPDX-License-Identifier: MIT
/* The "[memory]" events of the JSON that torch.profiler exports. */
#include <stdlib.h>
#include <string.h>

#include "cli/size.h"
#include "trace/json.h"
#include "trace/reader.h"

/* What matters of an event, as it is spelt; empty where it is missing. */
struct spelling {
	char name[JSON_TEXT_SIZE];
	char time[JSON_TEXT_SIZE];
	char address[JSON_TEXT_SIZE];
	char bytes[JSON_TEXT_SIZE];
	char device_type[JSON_TEXT_SIZE];
	char device_id[JSON_TEXT_SIZE];
};

static void read_arguments(struct json *json, struct spelling *event)
{
	char key[JSON_TEXT_SIZE];

	while (json_member(json, key)) {
		if (!strcasecmp(key, "Addr"))
			json_scalar(json, event->address);
		else if (!strcasecmp(key, "Bytes"))
			json_scalar(json, event->bytes);
		else if (!strcasecmp(key, "Device Type"))
			json_scalar(json, event->device_type);
		else if (!strcasecmp(key, "Device Id"))
			json_scalar(json, event->device_id);
		else
			json_skip(json);
	}
}

static bool read_integer(struct reader *reader, const char *key, char *text, u64 *magnitude)
{
	if (!*text)
		return lines_fail(reader->lines, "a [memory] event has no \"%s\"", key);
	simplify_number(text);
	return !parse_number(text + (*text == '-'), magnitude) ||
	       lines_fail(reader->lines, "\"%s\" is '%s', and not a whole number", key, text);
}

static bool add_event(struct reader *reader, struct spelling *text)
{
	struct sighting sighting = {
		.line = reader->lines->number,
		.is_free = *text->bytes == '-',
	};
	u64 type, index;
	char *end;

	sighting.time = strtold(text->time, &end);
	if (end == text->time || *end || !__builtin_isfinite(sighting.time))
		return lines_fail(reader->lines, "a [memory] event has no number for \"ts\"");
	if (!read_integer(reader, "Addr", text->address, &sighting.address) ||
	    !read_integer(reader, "Bytes", text->bytes, &sighting.size) ||
	    !read_integer(reader, "Device Type", text->device_type, &type) ||
	    !read_integer(reader, "Device Id", text->device_id, &index))
		return false;
	if (*text->address == '-')
		sighting.address = -sighting.address;
	/* The sign is all that tells a free from an allocation. */
	return !sighting.size ||
	       capture_add(reader, sighting, type, *text->device_id == '-' ? 0 : index);
}

static void read_entry(struct reader *reader, struct json *json)
{
	u32 first_line = reader->lines->number, last_line;
	struct spelling event = { 0 };
	char key[JSON_TEXT_SIZE];

	while (json_member(json, key)) {
		if (!strcasecmp(key, "name"))
			json_scalar(json, event.name);
		else if (!strcasecmp(key, "ts"))
			json_scalar(json, event.time);
		else if (!strcasecmp(key, "args") && json_enter(json, '{'))
			read_arguments(json, &event);
		else
			json_skip(json);
	}
	if (!strcasestr(event.name, "[memory]"))
		return;
	last_line = reader->lines->number;
	reader->lines->number = first_line;
	add_event(reader, &event);
	reader->lines->number = last_line;
}

static void read_entries(struct reader *reader, struct json *json)
{
	while (json_element(json)) {
		if (json_enter(json, '{'))
			read_entry(reader, json);
		else
			json_skip(json);
	}
}

void read_profile(struct reader *reader)
{
	char key[JSON_TEXT_SIZE];
	struct json json;

	reader->trace->format = "profile";
	json_begin(&json, reader->lines);
	/* The list of events may stand alone. */
	if (json_enter(&json, '[')) {
		read_entries(reader, &json);
	} else if (json_enter(&json, '{')) {
		while (json_member(&json, key)) {
			if (!strcasecmp(key, "traceEvents") && json_enter(&json, '['))
				read_entries(reader, &json);
			else
				json_skip(&json);
		}
	}
	json_end(&json);
	capture_to_events(reader, "no [memory] events: give torch.profiler profile_memory=True");
}
