// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/size.h"
#include "trace/lines.h"

/* No deflate stream expands by more. */
#define GZIP_MAX_RATIO	1032

bool lines_fail(struct lines *lines, const char *format, ...)
{
	char problem[LINES_ERROR_SIZE / 2];
	va_list arguments;

	if (lines->error[0])
		return false;
	va_start(arguments, format);
	vsnprintf(problem, sizeof(problem), format, arguments);
	va_end(arguments);
	if (lines->number)
		snprintf(lines->error, sizeof(lines->error), "%.400s: %.8s %u: %s", lines->name,
			 lines->place, lines->number, problem);
	else
		snprintf(lines->error, sizeof(lines->error), "%.400s: %s", lines->name, problem);
	return false;
}

static bool fail_too_large(struct lines *lines)
{
	return lines_fail(lines, "more than the limit of %s", human_size(lines->max_bytes));
}

/*
 * Turns the rest of the buffer from UTF-16 into ASCII, in place. Any other character becomes '?',
 * as only titles, comments and names have them.
 */
static void decode_utf16(struct lines *lines)
{
	char *in = (char *)lines->buffer + lines->at;
	size_t left = lines->end - lines->at;

	lines->end = lines->at;
	while (left > 1) {
		wchar_t wide[256];
		char *out = (char *)wide;
		size_t room = sizeof(wide);
		bool invalid = iconv(lines->utf16, &in, &left, &out, &room) == (size_t)-1 &&
			       errno != E2BIG;

		for (const wchar_t *code = wide; (char *)code < out; code++)
			lines->buffer[lines->end++] = *code < 0x80 ? *code : '?';
		if (invalid && left > 1) {
			lines->buffer[lines->end++] = '?';
			in += 2;
			left -= 2;
		}
	}
	/* gzread() fills the buffer, whose size is even, unless the file ends. */
	lines->ends_in_half_unit = left;
}

static bool refill(struct lines *lines)
{
	int count, code;

	if (lines->error[0])
		return false;
	count = gzread(lines->file, lines->buffer, sizeof(lines->buffer));
	if (count <= 0) {
		gzerror(lines->file, &code);
		if (code == Z_ERRNO)
			return lines_fail(lines, "%s", strerror(errno));
		if (code != Z_OK)
			return lines_fail(lines, "the gzip data is %s",
					  code == Z_BUF_ERROR ? "cut short" : "damaged");
		if (lines->ends_in_half_unit)
			return lines_fail(lines, "the UTF-16 text is cut short");
		return false;
	}
	lines->at = 0;
	lines->end = count;
	lines->bytes += count;
	if (lines->utf16)
		decode_utf16(lines);
	if (lines->file_size)
		progress("reading", gzoffset(lines->file), lines->file_size);
	return lines->bytes <= lines->max_bytes || fail_too_large(lines);
}

int lines_character(struct lines *lines)
{
	while (lines->at == lines->end)
		if (!refill(lines))
			return EOF;
	return lines->buffer[lines->at++];
}

/*
 * The length that a gzip file claims in its last four bytes, or 0. It may be a lie, so refill()
 * counts as well, but it lets an honest file that is too large be refused at once.
 */
static u64 claimed_length(int fd, u64 file_size)
{
	unsigned char bytes[4];
	u64 length;

	if (file_size < 18 || pread(fd, bytes, 2, 0) != 2 || memcmp(bytes, "\x1f\x8b", 2) ||
	    pread(fd, bytes, 4, file_size - 4) != 4)
		return 0;
	length = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (u64)bytes[3] << 24;
	return length / GZIP_MAX_RATIO <= file_size ? length : 0;
}

/*
 * @encoding is a form of UCS-2, which is UTF-16 without the characters that take two units. glibc
 * has it built in, whereas UTF-16 is a module that small systems leave out.
 */
static void begin_utf16(struct lines *lines, const char *encoding)
{
	lines->utf16 = iconv_open("WCHAR_T", encoding);
	if (lines->utf16 == (iconv_t)-1)
		die(EXIT_REFUSED, "%s: cannot decode UTF-16: %s", lines->name, strerror(errno));
	lines->at = 2;
	decode_utf16(lines);
}

static void read_start(struct lines *lines)
{
	if (!refill(lines))
		return;
	if (lines->end >= 3 && !memcmp(lines->buffer, "\xef\xbb\xbf", 3))
		lines->at = 3;
	else if (lines->end >= 2 && !memcmp(lines->buffer, "\xff\xfe", 2))
		begin_utf16(lines, "UCS-2LE");
	else if (lines->end >= 2 && !memcmp(lines->buffer, "\xfe\xff", 2))
		begin_utf16(lines, "UCS-2BE");
	memcpy(lines->start, lines->buffer + lines->at,
	       min_u64(lines->end - lines->at, sizeof(lines->start) - 1));
}

struct lines *lines_open(const char *path, u64 max_bytes)
{
	struct lines *lines = must_calloc(1, sizeof(*lines));
	bool is_stdin = !strcmp(path, "-");
	int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;

	lines->name = is_stdin ? "standard input" : path;
	lines->place = "line";
	lines->max_bytes = max_bytes;
	if (fd < 0) {
		lines_fail(lines, "%s", strerror(errno));
		return lines;
	}
	if (!fstat(fd, &status) && S_ISREG(status.st_mode))
		lines->file_size = status.st_size;
	if (lines->file_size > max_bytes)
		fail_too_large(lines);
	else if (claimed_length(fd, lines->file_size) > max_bytes)
		lines_fail(lines, "cut short, or more than the limit of %s once unpacked",
			   human_size(max_bytes));
	lines->file = gzdopen(fd, "r");
	if (!lines->file)
		die(EXIT_REFUSED, "out of memory");
	read_start(lines);
	return lines;
}

char *lines_next(struct lines *lines)
{
	size_t length = 0;
	int next;

	if (lines->error[0])
		return NULL;
	next = lines_character(lines);
	if (lines->after_cr && next == '\n')
		next = lines_character(lines);
	if (next == EOF)
		return NULL;
	lines->number++;
	for (; next != EOF && next != '\n' && next != '\r'; next = lines_character(lines)) {
		if (!next || length == LINES_MAX_LENGTH) {
			lines_fail(lines, next ? "longer than 65536 bytes" :
				   "a NUL byte: this is not a text file");
			return NULL;
		}
		lines->line[length++] = next;
	}
	lines->after_cr = next == '\r';
	lines->line[length] = '\0';
	return lines->error[0] ? NULL : lines->line;
}

void lines_close(struct lines *lines)
{
	if (lines->file)
		gzclose(lines->file);
	if (lines->utf16)
		iconv_close(lines->utf16);
	free(lines);
}
