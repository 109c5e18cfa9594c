/* SPDX-License-Identifier: MIT */
#ifndef CTL_READER_H
#define CTL_READER_H

/* What the parts of trace_read() share. */
#include "trace/fields.h"
#include "trace/idmap.h"
#include "trace/trace.h"

enum column {
	COLUMN_EVENT,
	COLUMN_ID,
	COLUMN_SIZE,
	COLUMN_STREAM,
	COLUMN_LOWER,
	COLUMN_UPPER,
	COLUMNS
};

enum event_word { WORD_OTHER, WORD_ALLOCATE, WORD_FREE };

/* How a file's lines are laid out. */
struct layout {
	char separator;
	size_t width;			/* how many fields a line may have */
	size_t position[COLUMNS];	/* FIELDS_MAX for a column that is not there */
	bool has_header;
	bool is_lifetimes;
};

struct reader {
	struct lines *lines;
	struct trace *trace;
	struct layout layout;
	struct fields fields;		/* of the current line */
	struct idmap streams;
	struct idmap live;		/* events: ID to block */
	struct lifetime *lifetimes;
	size_t lifetime_count;
};

/* Whatever returns false has recorded the problem with lines_fail(). */

/* layout.c. Whether @line is a header or an event, which sets the layout, and not a title. */
bool layout_detect(struct reader *reader, const char *line);
bool layout_is_header(const struct reader *reader);
enum event_word layout_event_word(const char *text);

/* reader.c */
const char *reader_text(const struct reader *reader, enum column column);
bool reader_number(struct reader *reader, enum column column, u64 *value);
bool reader_stream(struct reader *reader, u32 *stream);
bool reader_has_room(struct reader *reader, size_t events);
bool reader_allocate(struct reader *reader, u64 size, u32 stream);

/* read_events.c and read_lifetimes.c: take the current line. */
bool read_event(struct reader *reader);
bool read_lifetime(struct reader *reader);
bool lifetimes_to_events(struct reader *reader);

#endif
