// SPDX-License-Identifier: MIT
/* Lines of the form "a ID BYTES STREAM" and "f ID STREAM". */
#include <string.h>

#include "trace/reader.h"

static bool read_allocation(struct reader *reader, u64 id)
{
	u32 block = idmap_find(&reader->live, id);
	u32 stream;
	u64 size;

	if (block != IDMAP_NONE)
		return lines_fail(reader->lines, "ID %.40s is still live from line %u",
				  reader_text(reader, COLUMN_ID),
				  reader->trace->blocks[block].line);
	idmap_add(&reader->live, id, reader->trace->block_count);
	if (!reader_number(reader, COLUMN_SIZE, &size))
		return false;
	if (reader->is_preexisting)
		return reader_allocate_preexisting(reader, size);
	return reader_stream(reader, &stream) && reader_allocate(reader, size, stream);
}

/* A free's line may leave the size out. Put an empty one in, so that later columns line up. */
static void insert_empty_size(struct reader *reader)
{
	size_t at = reader->layout.position[COLUMN_SIZE];
	struct fields *fields = &reader->fields;

	if (fields->count != reader->layout.width - 1 || !*fields_get(fields, at))
		return;
	memmove(&fields->text[at + 1], &fields->text[at], (fields->count - at) * sizeof(char *));
	fields->text[at] = "";
	fields->count++;
}

static bool read_free(struct reader *reader, u64 id)
{
	u32 block = idmap_remove(&reader->live, id);
	u32 stream;
	u64 size;

	if (block == IDMAP_NONE)
		return lines_fail(reader->lines, "ID %.40s is freed, but is not live: %s",
				  reader_text(reader, COLUMN_ID),
				  "it was never allocated, or is freed twice");
	if (*reader_text(reader, COLUMN_SIZE)) {
		if (!reader_number(reader, COLUMN_SIZE, &size))
			return false;
		if (size != reader->trace->blocks[block].size)
			return lines_fail(reader->lines, "%s, or else that of its block (line %u)",
					  "a free has no size", reader->trace->blocks[block].line);
	}
	stream = reader->trace->blocks[block].stream;
	if (!trace_is_preexisting(reader->trace, block) && *reader_text(reader, COLUMN_STREAM) &&
	    !reader_stream(reader, &stream))
		return false;
	trace_add_free(reader->trace, block, stream, reader->lines->number);
	return true;
}

bool read_event(struct reader *reader)
{
	const char *text = reader_text(reader, COLUMN_EVENT);
	enum event_word word = layout_event_word(text);
	u64 id;

	if (word == WORD_OTHER)
		return lines_fail(reader->lines, "'%.40s' is no event: %s", text,
				  "expected 'a ID BYTES STREAM' or 'f ID STREAM'");
	if (word == WORD_FREE)
		insert_empty_size(reader);
	if (!reader_has_room(reader, reader->trace->event_count + 1) ||
	    !reader_number(reader, COLUMN_ID, &id))
		return false;
	return word == WORD_ALLOCATE ? read_allocation(reader, id) : read_free(reader, id);
}
