// SPDX-License-Identifier: MIT
/* Lines up columns for a terminal. */
#include <stdlib.h>

#include "cli/table.h"
#include "cli/text.h"

void table_add(struct table *table, const char *heading, const char *text, bool numeric)
{
	*APPEND(table->cells, table->count) = (struct table_cell){
		.heading = heading,
		.text = must_format("%s", text),
		.numeric = numeric,
	};
}

static size_t width_of(const char *text)
{
	return text_write(NULL, text, TEXT_TERMINAL);
}

static void print_row(FILE *out, const struct table_cell *row, const size_t *widths,
		      size_t columns, bool headings)
{
	int owed = 0;

	for (size_t i = 0; i < columns; i++) {
		const char *text = headings ? row[i].heading : row[i].text;
		int padding = widths[i] - width_of(text);

		owed += row[i].numeric ? padding : 0;
		if (*text) {
			fprintf(out, "%*s", owed, "");
			text_write(out, text, TEXT_TERMINAL);
			owed = 0;
		}
		owed += 2 + (row[i].numeric ? 0 : padding);
	}
	fputc('\n', out);
}

void table_flush(struct table *table, FILE *out)
{
	size_t columns = table->rows ? table->count / table->rows : 0;
	size_t *widths = must_calloc(columns, sizeof(*widths));

	for (size_t i = 0; i < columns * table->rows; i++) {
		const struct table_cell *cell = &table->cells[i];

		widths[i % columns] = max_u64(widths[i % columns],
					      max_u64(width_of(cell->text),
						      width_of(cell->heading)));
	}
	if (columns)
		print_row(out, table->cells, widths, columns, true);
	for (size_t row = 0; columns && row < table->rows; row++)
		print_row(out, table->cells + row * columns, widths, columns, false);
	for (size_t i = 0; i < table->count; i++)
		free(table->cells[i].text);
	free(table->cells);
	free(widths);
	*table = (struct table){ 0 };
}
