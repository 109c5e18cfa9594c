// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <sys/uio.h>

#include "harness.h"

static __thread void *recovery;

static void on_fault(int number)
{
	if (recovery)
		siglongjmp(*(sigjmp_buf *)recovery, number);
	/* Not a probe's: the access is repeated, and is fatal. */
	signal(number, SIG_DFL);
}

static int probe(uint8_t *address, bool write, uint8_t value)
{
	struct sigaction action = { .sa_handler = on_fault, .sa_flags = SA_NODEFER };
	static bool installed;
	sigjmp_buf here;
	int number;

	if (!__atomic_load_n(&installed, __ATOMIC_ACQUIRE)) {
		sigaction(SIGBUS, &action, NULL);
		sigaction(SIGSEGV, &action, NULL);
		__atomic_store_n(&installed, true, __ATOMIC_RELEASE);
	}
	number = sigsetjmp(here, 0);
	if (number) {
		recovery = NULL;
		return -number;
	}
	recovery = &here;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (write)
		__atomic_store_n(address, value, __ATOMIC_RELAXED);
	number = write ? 0 : __atomic_load_n(address, __ATOMIC_RELAXED);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	recovery = NULL;
	return number;
}

int try_read(const void *address)
{
	return probe((uint8_t *)address, false, 0);
}

int try_write(void *address, uint8_t value)
{
	return probe(address, true, value);
}

bool gives_sigbus(void *address)
{
	return try_read(address) == -SIGBUS && try_write(address, 0xee) == -SIGBUS;
}

void check_filled(const char *file, int line, const void *memory, size_t length, uint8_t value)
{
	const uint8_t *bytes = memory;

	if (!length || (*bytes == value && !memcmp(bytes, bytes + 1, length - 1)))
		return;
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != value)
			fail_at(file, line, "byte %zu of %zu is %#x, not %#x", i, length, bytes[i],
				value);
	fail_at(file, line, "the bytes changed while they were compared with %#x", value);
}

uint64_t mapped_bytes(void *pages, uint64_t length)
{
	uint64_t bytes = 0;
	unsigned char state;

	for (uint64_t at = 0; at < length; at += PAGE) {
		CHECK_SYS(mincore((char *)pages + at, PAGE, &state));
		bytes += state & 1 ? PAGE : 0;
	}
	return bytes;
}

int pin_page(void *page)
{
	int ends[2];

	CHECK_SYS(pipe2(ends, O_CLOEXEC));
	CHECK_EQ(vmsplice(ends[1], &(struct iovec){ page, PAGE }, 1, 0), PAGE);
	close(ends[1]);
	return ends[0];
}

void *shared_memory(size_t length)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
			    0);

	CHECK(memory != MAP_FAILED);
	return memory;
}
