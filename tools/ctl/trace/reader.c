// SPDX-License-Identifier: MIT
/* Tells a trace's format from its first bytes, and has what the formats' readers share. */
#include <stdlib.h>
#include <string.h>

#include "trace/reader.h"

/*
 * pandas writes 512.0 for 512, and a spreadsheet 5.12E+02. But 512.000 is half a million in much
 * of the world, and 1.04858E+06 has lost a digit: those stay as they are, to be refused.
 */
void simplify_number(char *number)
{
	char *point = strpbrk(number, ".eE"), *end;
	size_t digits;

	if (!point || point == number || strpbrk(number, "xX"))
		return;
	digits = *point == '.' ? strspn(point + 1, "0123456789") : 0;
	if (!strcmp(point, ".0") || !strcmp(point, ".00") || !strcasecmp(point, "E+00")) {
		*point = '\0';
	} else if (digits && (point[1 + digits] == 'E' || point[1 + digits] == 'e') &&
		   strtoul(point + 2 + digits, &end, 10) == digits && !*end) {
		memmove(point, point + 1, digits);
		point[digits] = '\0';
	}
}

bool reader_stream_index(struct reader *reader, u64 number, u32 *stream)
{
	u32 *index = idmap_at(&reader->streams, number);

	if (*index == IDMAP_NONE) {
		if (reader->trace->stream_count == TRACE_MAX_STREAMS)
			return lines_fail(reader->lines, "more than the limit of %u streams",
					  TRACE_MAX_STREAMS);
		*index = reader->trace->stream_count++;
	}
	*stream = *index;
	return true;
}

bool reader_has_room(struct reader *reader, size_t events)
{
	return events <= TRACE_MAX_EVENTS ||
	       lines_fail(reader->lines, "more than the limit of %u events", TRACE_MAX_EVENTS);
}

bool reader_allocate(struct reader *reader, u64 size, u32 stream)
{
	return trace_add_allocation(reader->trace, size, stream, reader->lines->number) ||
	       lines_fail(reader->lines, "the live blocks add up to 8 EiB or more");
}

static bool is_json(const char *start)
{
	static const char blanks[] = " \t\r\n";

	start += strspn(start, blanks);
	if (*start != '[')
		return *start == '{';
	/* A title may be in square brackets. */
	start += 1 + strspn(start + 1, blanks);
	return *start == '{' || *start == ']';
}

static void read_any(struct reader *reader)
{
	const char *start = reader->lines->start;

	if (is_json(start))
		read_profile(reader);
	else if (*start == '\x80')
		read_snapshot(reader);
	else if (!strncmp(start, "PK\3\4", 4) || !strncmp(start, "\xd0\xcf\x11\xe0", 4))
		lines_fail(reader->lines, "a zip file or a workbook: unpack it, or save it as CSV");
	else if (!strncmp(start, "\3757zXZ", 5) || !strncmp(start, "\x28\xb5\x2f\xfd", 4) ||
		 !strncmp(start, "BZh9", 4))
		lines_fail(reader->lines, "compressed, but not with gzip: unpack it first");
	else
		read_text(reader);
}

bool trace_read(struct trace *trace, const char *path, const char *device,
		char error[LINES_ERROR_SIZE])
{
	struct reader reader = {
		.lines = lines_open(path, TRACE_MAX_BYTES),
		.trace = trace,
		.device = device,
	};

	*trace = (struct trace){ .name = reader.lines->name };
	read_any(&reader);
	trace->place = reader.lines->place;
	memcpy(error, reader.lines->error, LINES_ERROR_SIZE);
	if (error[0])
		trace_release(trace);
	free(reader.lifetimes);
	free(reader.capture.sightings);
	idmap_release(&reader.live);
	idmap_release(&reader.streams);
	lines_close(reader.lines);
	return !error[0];
}
