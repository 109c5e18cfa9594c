// SPDX-License-Identifier: MIT
/* Reads a trace file: skips what is above the data, then hands each line to its format. */
#include <stdlib.h>
#include <string.h>

#include "cli/size.h"
#include "trace/reader.h"

#define MAX_TITLE_LINES	32

static const char expected[] =
	"expected 'a ID BYTES STREAM' or 'f ID STREAM', or the CSV header 'id,lower,upper,size'";

const char *reader_text(const struct reader *reader, enum column column)
{
	return fields_get(&reader->fields, reader->layout.position[column]);
}

bool reader_number(struct reader *reader, enum column column, u64 *value)
{
	static const char * const names[COLUMNS] = {
		[COLUMN_ID] = "ID",
		[COLUMN_SIZE] = "size",
		[COLUMN_STREAM] = "stream",
		[COLUMN_LOWER] = "lower time",
		[COLUMN_UPPER] = "upper time",
	};
	const char *text = reader_text(reader, column), *problem;
	char *point = strchr(text, '.');

	if (!*text)
		return lines_fail(reader->lines, "the %s is missing", names[column]);
	/* pandas writes 512.0 for 512. But 512.000 is half a million in much of the world. */
	if (point && point != text && (!strcmp(point, ".0") || !strcmp(point, ".00")))
		*point = '\0';
	problem = column == COLUMN_SIZE ? parse_size(text, value) : parse_number(text, value);
	if (!problem)
		return true;
	return lines_fail(reader->lines, "the %s '%.40s' %s%s", names[column], text, problem,
			  strpbrk(text, ".,' ") ? "; write it in full, with no separators" : "");
}

bool reader_stream(struct reader *reader, u32 *stream)
{
	u64 number = 0;
	u32 *index;

	if (*reader_text(reader, COLUMN_STREAM) && !reader_number(reader, COLUMN_STREAM, &number))
		return false;
	index = idmap_at(&reader->streams, number);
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

static void refuse_other_formats(struct lines *lines)
{
	static const char blanks[] = " \t\r\n";
	const char *start = lines->start + strspn(lines->start, blanks);
	const char *format = NULL;

	if (*start == '[')
		start += 1 + strspn(start + 1, blanks);
	if (*start == '{')
		format = "JSON, as from torch.profiler";
	else if (lines->start[0] == '\x80')
		format = "a pickle, such as a PyTorch memory snapshot";
	if (format)
		lines_fail(lines, "this is %s; make a trace of it with '%s %.200s -o NEW.trace'",
			   format, "devmempoolctl convert", lines->name);
	else if (!strncmp(lines->start, "PK\3\4", 4))
		lines_fail(lines, "this is a zip file or a workbook; unpack it, or save it as CSV");
}

/* Returns the header or the first event, or NULL. */
static char *skip_titles(struct reader *reader)
{
	u32 titles = 0, first_title = 0;
	char *line;

	while (titles <= MAX_TITLE_LINES && (line = lines_next(reader->lines))) {
		const char *text = line + strspn(line, " \t,;|\"");

		if (!*text || *text == '#')
			continue;
		if (layout_detect(reader, line)) {
			/* Rows of numbers under a header that was not understood. */
			if (titles && !reader->layout.has_header && strchr("0123456789", *text))
				break;
			return line;
		}
		if (!titles++)
			first_title = reader->lines->number;
	}
	if (titles) {
		reader->lines->number = first_title;
		lines_fail(reader->lines, "%s", expected);
	}
	return NULL;
}

static bool read_line(struct reader *reader, char *line)
{
	const char *problem = fields_split(&reader->fields, line, reader->layout.separator);

	if (problem)
		return lines_fail(reader->lines, "%s", problem);
	if (!reader->fields.count || reader->fields.text[0][0] == '#' || layout_is_header(reader))
		return true;
	if (reader->fields.count > reader->layout.width)
		return lines_fail(reader->lines, "%zu fields, where at most %zu are expected",
				  reader->fields.count, reader->layout.width);
	return reader->layout.is_lifetimes ? read_lifetime(reader) : read_event(reader);
}

bool trace_read(struct trace *trace, const char *path, char error[LINES_ERROR_SIZE])
{
	struct reader reader = { .lines = lines_open(path, TRACE_MAX_BYTES), .trace = trace };
	char *line;

	*trace = (struct trace){ .name = reader.lines->name };
	refuse_other_formats(reader.lines);
	line = skip_titles(&reader);
	while (line && read_line(&reader, line))
		line = lines_next(reader.lines);
	if (reader.lifetime_count && !reader.lines->error[0])
		lifetimes_to_events(&reader);
	trace->format = reader.layout.is_lifetimes ? "lifetimes" : "events";
	memcpy(error, reader.lines->error, LINES_ERROR_SIZE);
	if (error[0])
		trace_release(trace);
	free(reader.lifetimes);
	idmap_release(&reader.live);
	idmap_release(&reader.streams);
	lines_close(reader.lines);
	return !error[0];
}
