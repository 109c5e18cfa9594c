// SPDX-License-Identifier: MIT
/* Tells from a file's first lines what it holds, and in which columns. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/size.h"
#include "trace/reader.h"

static const struct {
	const char *name;
	enum column column;
} headings[] = {
	{ "event", COLUMN_EVENT }, { "op", COLUMN_EVENT }, { "action", COLUMN_EVENT },
	{ "id", COLUMN_ID }, { "address", COLUMN_ID }, { "addr", COLUMN_ID },
	{ "size", COLUMN_SIZE }, { "bytes", COLUMN_SIZE }, { "sizebytes", COLUMN_SIZE },
	{ "stream", COLUMN_STREAM }, { "lower", COLUMN_LOWER }, { "upper", COLUMN_UPPER },
};

enum event_word layout_event_word(const char *text)
{
	if (!strcasecmp(text, "a") || !strcasecmp(text, "alloc"))
		return WORD_ALLOCATE;
	if (!strcasecmp(text, "f") || !strcasecmp(text, "free"))
		return WORD_FREE;
	return WORD_OTHER;
}

/* Only letters and digits count, so "Size (bytes)" is a size and "size_kb" is not. */
static enum column column_of(const char *heading)
{
	char letters[16];
	size_t length = 0;

	for (; *heading && length < sizeof(letters) - 1; heading++)
		if (isalnum((unsigned char)*heading))
			letters[length++] = *heading;
	letters[length] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(headings); i++)
		if (!strcasecmp(letters, headings[i].name))
			return headings[i].column;
	return COLUMNS;
}

static bool has(const struct layout *layout, enum column column)
{
	return layout->position[column] != FIELDS_MAX;
}

static bool detect_header(struct reader *reader, const struct fields *fields, struct layout *layout)
{
	const char *repeated = NULL;

	for (size_t i = 0; i < COLUMNS; i++)
		layout->position[i] = FIELDS_MAX;
	for (size_t i = 0; i < fields->count; i++) {
		enum column column = column_of(fields->text[i]);

		if (column == COLUMNS)
			continue;
		if (has(layout, column))
			repeated = fields->text[i];
		layout->position[column] = i;
	}
	layout->is_lifetimes = has(layout, COLUMN_LOWER) && has(layout, COLUMN_UPPER);
	if (!has(layout, COLUMN_SIZE) ||
	    !(layout->is_lifetimes || (has(layout, COLUMN_EVENT) && has(layout, COLUMN_ID))))
		return false;
	if (repeated)
		lines_fail(reader->lines, "the column '%s' means the same as an earlier one: %s",
			   repeated, "rename one of them");
	layout->has_header = true;
	layout->width = fields->count;
	return true;
}

static bool is_number(const char *text)
{
	u64 value;

	return !parse_size(text, &value);
}

/* A line of data with a mistake in it must get an error, and not pass for a title. */
static bool looks_like_data(const struct fields *fields)
{
	bool second = is_number(fields_get(fields, 1)), third = is_number(fields_get(fields, 2));

	if (layout_event_word(fields_get(fields, 0)) != WORD_OTHER)
		return second || third || fields->count == 1 || is_number(fields_get(fields, 3));
	return second && third && fields->count <= 4;
}

static bool detect_with(struct reader *reader, const char *line, char separator)
{
	struct layout layout = { .separator = separator };
	char *copy = must_format("%s", line);
	struct fields fields;
	bool found = false;

	if (fields_split(&fields, copy, separator) || !fields.count)
		goto out;
	found = detect_header(reader, &fields, &layout);
	if (!found && looks_like_data(&fields)) {
		layout = (struct layout){
			.separator = separator,
			.width = 4,
			.position = { 0, 1, 2, 3, FIELDS_MAX, FIELDS_MAX },
		};
		found = true;
	}
	if (found)
		reader->layout = layout;
out:
	free(copy);
	return found;
}

bool layout_detect(struct reader *reader, const char *line)
{
	for (const char *separator = ",;|\t "; *separator; separator++) {
		if (!detect_with(reader, line, *separator))
			continue;
		/* With no header there is no empty cell to keep, so tabs and spaces may mix. */
		if (*separator == '\t' && !reader->layout.has_header)
			reader->layout.separator = ' ';
		return true;
	}
	return false;
}

/* Files that were joined end to end repeat their header. */
bool layout_is_header(const struct reader *reader)
{
	if (!reader->layout.has_header)
		return false;
	for (enum column column = 0; column < COLUMNS; column++)
		if (has(&reader->layout, column) &&
		    column_of(reader_text(reader, column)) != column)
			return false;
	return true;
}
