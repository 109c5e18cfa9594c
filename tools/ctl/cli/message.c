// SPDX-License-Identifier: MIT
/* Everything that goes to stderr. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/text.h"

#define PROGRESS_SECONDS	0.25

static bool progress_shown;

static __printf(1, 0) void write_line(const char *format, va_list arguments)
{
	char line[2048];

	vsnprintf(line, sizeof(line), format, arguments);
	progress_clear();
	fflush(stdout);
	fputs("devmempoolctl: ", stderr);
	text_write(stderr, line, TEXT_TERMINAL);
	fputc('\n', stderr);
}

void warn(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	write_line(format, arguments);
	va_end(arguments);
}

void die(enum exit_status status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	write_line(format, arguments);
	va_end(arguments);
	exit(status);
}

void progress(const char *what, u64 done, u64 total)
{
	static bool started, on_terminal;
	static double last;

	if (!started) {
		started = true;
		on_terminal = isatty(STDERR_FILENO);
		last = monotonic_seconds();
	}
	if (!on_terminal || monotonic_seconds() - last < PROGRESS_SECONDS)
		return;
	last = monotonic_seconds();
	progress_shown = true;
	fprintf(stderr, "\r%s: %.0f%%\033[K", what, percent(done, total));
}

void progress_clear(void)
{
	if (progress_shown)
		fputs("\r\033[K", stderr);
	progress_shown = false;
}
