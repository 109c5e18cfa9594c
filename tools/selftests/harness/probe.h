/* SPDX-License-Identifier: MIT */
/* Looking at memory that may not be there. */
#ifndef HARNESS_PROBE_H
#define HARNESS_PROBE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#define PAGE	((uint64_t)getpagesize())

/* The byte at @address, or -SIGBUS or -SIGSEGV. Any thread may use these. */
int try_read(const void *address);
/* 0, -SIGBUS or -SIGSEGV. */
int try_write(void *address, uint8_t value);
/* Whether both a read and a write raise SIGBUS. */
bool gives_sigbus(void *address);

void check_filled(const char *file, int line, const void *memory, size_t length, uint8_t value);
#define CHECK_FILLED(memory, length, value) check_filled(__FILE__, __LINE__, memory, length, value)

/* How many bytes of these whole pages are in the caller's page tables. */
uint64_t mapped_bytes(void *pages, uint64_t length);

/* Pins a page in a pipe, until the descriptor that is returned is read or closed. */
int pin_page(void *page);

/* Zeroed, and shared with later children. */
void *shared_memory(size_t length);

#endif
