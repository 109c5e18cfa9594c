// SPDX-License-Identifier: MIT
/* Telling AddressSanitizer or valgrind, if the program runs under one, which bytes it may touch. */
#include "internal.h"

enum valgrind_request {
	IS_RUNNING = 0x1001,
	CHANGE_MUTING = 0x1801,
	MAKE_NO_ACCESS = 0x4d430000,
	MAKE_DEFINED = 0x4d430002,
};

bool dmpi_checked;

/*
 * valgrind knows a request by four rotations that cancel out, and an instruction that
 * does nothing. Its own header would do, but comes only with all of valgrind.
 */
static unsigned long ask_valgrind(enum valgrind_request request, uintptr_t first, uintptr_t second)
{
	unsigned long words[6] = { request, first, second };
#if defined(__x86_64__) && !defined(__ILP32__)
	unsigned long result = 0;

	__asm__ __volatile__("rol $3, %%rdi; rol $13, %%rdi; rol $61, %%rdi; rol $51, %%rdi;"
			     "xchg %%rbx, %%rbx" : "+d"(result) : "a"(words) : "cc", "memory");
#elif defined(__i386__)
	unsigned long result = 0;

	__asm__ __volatile__("rol $3, %%edi; rol $13, %%edi; rol $29, %%edi; rol $19, %%edi;"
			     "xchg %%ebx, %%ebx" : "+d"(result) : "a"(words) : "cc", "memory");
#elif defined(__aarch64__)
	register unsigned long result __asm__("x3") = 0;
	register unsigned long *at __asm__("x4") = words;

	__asm__ __volatile__("ror x12, x12, 3; ror x12, x12, 13; ror x12, x12, 51; ror x12, x12, 61;"
			     "orr x10, x10, x10" : "+r"(result) : "r"(at) : "memory");
#else
	unsigned long result = 0;

	(void)words;
#endif
	return result;
}

void dmpi_find_checker(void)
{
	dmpi_checked = __asan_poison_memory_region || ask_valgrind(IS_RUNNING, 0, 0);
}

/* Of @length bytes from @start, which may be NULL, the program may touch the first @usable. */
void dmpi_mark_usable(void *start, size_t usable, size_t length)
{
	if (likely(!dmpi_checked) || !start)
		return;
	if (__asan_poison_memory_region) {
		__asan_poison_memory_region((char *)start + usable, length - usable);
		__asan_unpoison_memory_region(start, usable);
	}
	ask_valgrind(MAKE_NO_ACCESS, (uintptr_t)start + usable, length - usable);
	dmpi_mark_written(start, usable);
}

/* valgrind does not know what our ioctls write. */
void dmpi_mark_written(void *start, size_t length)
{
	if (unlikely(dmpi_checked))
		ask_valgrind(MAKE_DEFINED, (uintptr_t)start, length);
}

/* For the library's own touches, which ASan does not see. */
void dmpi_mute_checker(bool mute)
{
	if (unlikely(dmpi_checked))
		ask_valgrind(CHANGE_MUTING, mute ? 1 : -1, 0);
}
