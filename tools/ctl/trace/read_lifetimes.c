// SPDX-License-Identifier: MIT
/* CSV rows of buffers, each live from its lower time up to but not at its upper time. */
#include <stdlib.h>
#include <string.h>

#include "trace/reader.h"

struct lifetime {
	u64 lower;
	u64 upper;
	u64 size;
	u32 stream;
	u32 line;
	u32 block;
};

static bool is_named(const struct reader *reader, const char * const *words)
{
	for (; *words; words++)
		if (!strcasecmp(fields_get(&reader->fields, 0), *words) ||
		    !strcasecmp(reader_text(reader, COLUMN_ID), *words))
			return true;
	return false;
}

bool read_lifetime(struct reader *reader)
{
	static const char * const totals[] = {
		"total", "total:", "totals", "grand total", "subtotal", "gesamt", "summe", NULL
	};
	/* This is also an operator's name, so a row that does not add up is a buffer. */
	static const char * const sums[] = { "sum", NULL };
	struct lifetime row = { .line = reader->lines->number };
	bool adds_up;

	if (!reader_number(reader, COLUMN_SIZE, &row.size))
		return false;
	adds_up = row.size == reader->lifetime_bytes;
	if (is_named(reader, totals))
		return adds_up || lines_fail(reader->lines, "%s: remove it, or rename the buffer",
					     "a row of totals that does not add up");
	if (adds_up && reader->lifetime_count > 1 && is_named(reader, sums))
		return lines_fail(reader->lines, "%s: remove it, or rename the buffer",
				  "this may be a row of totals");
	reader->lifetime_bytes += row.size;
	if (!reader_has_room(reader, 2 * (reader->lifetime_count + 1)) ||
	    !reader_number(reader, COLUMN_LOWER, &row.lower) ||
	    !reader_number(reader, COLUMN_UPPER, &row.upper) || !reader_stream(reader, &row.stream))
		return false;
	if (row.upper <= row.lower)
		return lines_fail(reader->lines, "upper (%llu) is not above lower (%llu): %s",
				  row.upper, row.lower,
				  "a buffer is live from lower up to but not at upper");
	*APPEND(reader->lifetimes, reader->lifetime_count) = row;
	return true;
}

static int by_lower(const void *left, const void *right)
{
	const struct lifetime *a = left, *b = right;

	return compare_u64(a->lower, b->lower) ?: compare_u64(a->line, b->line);
}

static int by_upper(const void *left, const void *right)
{
	const struct lifetime *a = left, *b = right;

	return compare_u64(a->upper, b->upper) ?: compare_u64(a->line, b->line);
}

/* At one time, frees come before allocations, and each in the order of the file. */
bool lifetimes_to_events(struct reader *reader)
{
	size_t count = reader->lifetime_count, started = 0;
	struct lifetime *starts = reader->lifetimes;
	struct lifetime *ends = must_calloc(count, sizeof(*ends));
	bool ok = true;

	qsort(starts, count, sizeof(*starts), by_lower);
	for (size_t i = 0; i < count; i++) {
		ends[i] = starts[i];
		ends[i].block = i;
	}
	qsort(ends, count, sizeof(*ends), by_upper);
	for (const struct lifetime *end = ends; ok && end < ends + count; end++) {
		for (; ok && started < count && starts[started].lower < end->upper; started++) {
			reader->lines->number = starts[started].line;
			ok = reader_allocate(reader, starts[started].size, starts[started].stream);
		}
		if (ok)
			trace_add_free(reader->trace, end->block, end->stream, end->line);
	}
	free(ends);
	return ok;
}
