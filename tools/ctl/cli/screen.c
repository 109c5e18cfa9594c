// SPDX-License-Identifier: MIT
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/screen.h"

struct screen_size screen_size(void)
{
	struct winsize window;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) || !window.ws_row || !window.ws_col)
		return (struct screen_size){ 24, 80 };
	return (struct screen_size){ window.ws_row, window.ws_col };
}

bool screen_is_smart(void)
{
	return isatty(STDOUT_FILENO) && strcmp(getenv("TERM") ?: "dumb", "dumb");
}

static int bytes_that_fit(const char *line, int columns)
{
	const char *end = line;
	wchar_t character;
	int length;

	while ((length = mbtowc(&character, end, MB_CUR_MAX)) > 0 &&
	       wcwidth(character) <= columns) {
		columns -= wcwidth(character);
		end += length;
	}
	return end - line;
}

void screen_show(char *text)
{
	struct screen_size size = screen_size();

	fputs("\033[H", stdout);
	for (unsigned int row = 1; row < size.rows && text && *text; row++) {
		const char *line = strsep(&text, "\n");

		printf("\033[2K%.*s\n", bytes_that_fit(line, size.columns), line);
	}
	fputs("\033[J", stdout);
}

int screen_wait(double seconds)
{
	struct pollfd keyboard = { .fd = STDIN_FILENO, .events = POLLIN };
	struct termios usual, eager;
	sigset_t ending, before;
	double end = monotonic_seconds() + seconds;
	unsigned char key = 0;

	if (!screen_is_smart() || tcgetpgrp(STDIN_FILENO) != getpgrp() ||
	    tcgetattr(STDIN_FILENO, &usual)) {
		sleep_seconds(seconds);
		return 0;
	}
	/* The terminal's mode is changed only here, and put back before any signal has its way. */
	sigfillset(&ending);
	eager = usual;
	eager.c_lflag &= ~(ICANON | ECHO);
	eager.c_cc[VMIN] = 1;
	eager.c_cc[VTIME] = 0;
	for (; !key && seconds > 0; seconds = end - monotonic_seconds()) {
		sigprocmask(SIG_BLOCK, &ending, &before);
		tcsetattr(STDIN_FILENO, TCSANOW, &eager);
		if (poll(&keyboard, 1, seconds < 0.1 ? seconds * 1e3 + 1 : 100) > 0 &&
		    read(STDIN_FILENO, &key, 1) != 1)
			key = 'q';
		tcsetattr(STDIN_FILENO, TCSANOW, &usual);
		sigprocmask(SIG_SETMASK, &before, NULL);
	}
	return key;
}
