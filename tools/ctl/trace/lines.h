/* SPDX-License-Identifier: MIT */
#ifndef CTL_LINES_H
#define CTL_LINES_H

#include <iconv.h>
#include <zlib.h>

#include "cli/util.h"

#define LINES_MAX_LENGTH	65536
#define LINES_ERROR_SIZE	1024

/* A text file, line by line: plain or gzip, UTF-8 or UTF-16, with any kind of line end. */
struct lines {
	const char *name;
	const char *place;		/* what @number counts */
	u32 number;			/* of the line last read */
	char error[LINES_ERROR_SIZE];	/* the first problem, with its place; or empty */
	char start[512];		/* the first characters, to tell formats apart */

	gzFile file;
	u64 max_bytes;
	u64 bytes;
	u64 file_size;
	iconv_t utf16;			/* NULL unless the file starts with UTF-16's BOM */
	bool ends_in_half_unit;
	bool after_cr;
	size_t at, end;
	unsigned char buffer[32768];
	char line[LINES_MAX_LENGTH + 1];
};

/* "-" is standard input. A file that cannot be opened has an error and no lines. */
struct lines *lines_open(const char *path, u64 max_bytes);
/* The next line without its end, which the caller may change. NULL at the end or after an error. */
char *lines_next(struct lines *lines);
/* For formats without lines: the next byte, or EOF. UTF-16 comes as ASCII. */
int lines_character(struct lines *lines);
/* Records a problem with the line last read, and returns false. */
bool lines_fail(struct lines *lines, const char *format, ...) __printf(2, 3);
void lines_close(struct lines *lines);

#endif
