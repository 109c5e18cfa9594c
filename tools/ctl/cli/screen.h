/* SPDX-License-Identifier: MIT */
#ifndef CTL_SCREEN_H
#define CTL_SCREEN_H

#include "cli/util.h"

struct screen_size {
	unsigned int rows;
	unsigned int columns;
};

/* Of stdout, or else the classic size. */
struct screen_size screen_size(void);
/* Whether stdout is a terminal that takes escape sequences. */
bool screen_is_smart(void);
/* Replaces what the terminal shows with as much of @text as fits. Changes @text. */
void screen_show(char *text);
/* Sleeps until the time is up or a key is pressed. Returns the key, or 0. */
int screen_wait(double seconds);

#endif
