/* SPDX-License-Identifier: MIT */
/*
 * Marks say whose data a piece of memory holds. Every CELL bytes there is a
 * stamp of two bytes: the writer's mark, never 0, and a tag of its choosing.
 */
#ifndef STRESS_MARK_H
#define STRESS_MARK_H

#include "harness.h"

/* The least unit, so that every block starts with a stamp. */
#define CELL	64

void mark_fill(void *memory, size_t length, uint8_t mark, uint8_t tag);
/* Every stamp is exactly this. Mark 0 with tag 0 stands for zeroes. */
void mark_check(const void *memory, size_t length, uint8_t mark, uint8_t tag);
/* Every stamp is this writer's, or zeroes. */
void mark_check_own(const void *memory, size_t length, uint8_t mark);
/* The same for one stamp that may be out of reach. Returns whether it could be read. */
bool mark_probe(const void *cell, uint8_t mark);

#endif
