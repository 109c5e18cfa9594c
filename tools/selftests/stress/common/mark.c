// SPDX-License-Identifier: MIT
#include "mark.h"

void mark_fill(void *memory, size_t length, uint8_t mark, uint8_t tag)
{
	uint8_t *bytes = memory;

	for (size_t at = 0; at < length; at += CELL) {
		bytes[at] = mark;
		bytes[at + 1] = tag;
	}
}

void mark_check(const void *memory, size_t length, uint8_t mark, uint8_t tag)
{
	const uint8_t *bytes = memory;

	for (size_t at = 0; at < length; at += CELL)
		if (bytes[at] != mark || bytes[at + 1] != tag)
			FAIL("byte %zu of %zu has mark %u and tag %u, not %u and %u", at, length,
			     bytes[at], bytes[at + 1], mark, tag);
}

static void check_not_foreign(int found, uint8_t mark, const void *cell)
{
	if (found && found != mark)
		FAIL("a foreign byte at %p: mark %d, where only %u belongs", cell, found, mark);
}

void mark_check_own(const void *memory, size_t length, uint8_t mark)
{
	const uint8_t *bytes = memory;

	for (size_t at = 0; at < length; at += CELL)
		check_not_foreign(__atomic_load_n(bytes + at, __ATOMIC_RELAXED), mark, bytes + at);
}

bool mark_probe(const void *cell, uint8_t mark)
{
	int found = try_read(cell);

	if (found == -SIGBUS)
		return false;
	CHECK_NE(found, -SIGSEGV);
	check_not_foreign(found, mark, cell);
	return true;
}
