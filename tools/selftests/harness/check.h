/* SPDX-License-Identifier: MIT */
/*
 * Defining tests and checking results.
 *
 * Each test runs in a process group of its own, which is killed when the test
 * returns, so a test need not close or free anything. A check that fails in any
 * thread or descendant fails the test.
 */
#ifndef HARNESS_CHECK_H
#define HARNESS_CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifndef ARRAY_SIZE
#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))
#endif
#define PRINTF_LIKE(n)		__attribute__((__format__(printf, n, n + 1)))
#define NORETURN		__attribute__((__noreturn__))

#define KIB			(1ULL << 10)
#define MIB			(1ULL << 20)
#define GIB			(1ULL << 30)
#define MS			1000000ULL
#define SECOND			(1000 * MS)
/* How long to wait for what must happen. Only a failing test waits it out. */
#define PATIENCE		(60 * SECOND)

struct test {
	const char *name;
	void (*run)(void);
	unsigned int timeout_s;
	struct test *next;
};

void test_register(struct test *test);

#define TEST_TIMEOUT(id, seconds)						\
	static void test_##id(void);						\
	static void __attribute__((__constructor__)) register_##id(void)	\
	{									\
		static struct test test = { #id, test_##id, seconds, NULL };	\
		test_register(&test);						\
	}									\
	static void test_##id(void)

#define TEST(id)		TEST_TIMEOUT(id, 240)

NORETURN PRINTF_LIKE(3) void fail_at(const char *file, int line, const char *format, ...);
#define FAIL(...)		fail_at(__FILE__, __LINE__, __VA_ARGS__)
NORETURN PRINTF_LIKE(1) void skip(const char *why, ...);
PRINTF_LIKE(1) void note(const char *format, ...);
/* Prints a count for `make bench` to read, and returns it. */
uint64_t measured(const char *name, uint64_t count);
/* Says which case a loop is at. Printed only if a check fails. */
PRINTF_LIKE(1) void context(const char *format, ...);

long long check_result(const char *file, int line, const char *text, long long result, int error);

#define CHECK(condition)	((condition) ? (void)0 : FAIL("not true: %s", #condition))

/* Both sides are compared as unsigned 64-bit numbers. */
#define CHECK_OP(left, op, right, text) ({					\
	unsigned long long left_ = (left), right_ = (right);			\
	if (!(left_ op right_))							\
		FAIL("not true: %s, with %lld (%#llx) and %lld (%#llx)", text,	\
		     left_, left_, right_, right_);				\
})
#define CHECK_EQ(a, b)		CHECK_OP(a, ==, b, #a " == " #b)
#define CHECK_NE(a, b)		CHECK_OP(a, !=, b, #a " != " #b)
#define CHECK_LT(a, b)		CHECK_OP(a, <, b, #a " < " #b)
#define CHECK_LE(a, b)		CHECK_OP(a, <=, b, #a " <= " #b)
#define CHECK_GT(a, b)		CHECK_OP(a, >, b, #a " > " #b)
#define CHECK_GE(a, b)		CHECK_OP(a, >=, b, #a " >= " #b)

void check_contains(const char *file, int line, const char *text, const char *part);
#define CHECK_CONTAINS(text, part) check_contains(__FILE__, __LINE__, text, part)

static inline long long negative_errno(long long result)
{
	return result == -1 ? -errno : result;
}

/* For calls that return a negative errno. CHECK_OK gives the result. */
#define CHECK_OK(call)		check_result(__FILE__, __LINE__, #call, call, 0)
#define CHECK_ERR(call, error)	check_result(__FILE__, __LINE__, #call, call, error)
/* The same for calls that return -1 and set errno. */
#define CHECK_SYS(call)		check_result(__FILE__, __LINE__, #call, negative_errno(call), 0)
#define CHECK_SYS_ERR(call, error) \
	check_result(__FILE__, __LINE__, #call, negative_errno(call), error)

/* CLOCK_MONOTONIC in nanoseconds, as deadlines are given. */
uint64_t now(void);
void sleep_ms(unsigned int ms);

#define EVENTUALLY(condition) ({					\
	uint64_t give_up_ = now() + PATIENCE;				\
	while (!(condition)) {						\
		if (now() > give_up_)					\
			FAIL("never became true: %s", #condition);	\
		sleep_ms(5);						\
	}								\
})

/* $SEED, or a new one. It is printed, so that a failure can be replayed. */
uint64_t test_seed(void);
uint64_t random_next(uint64_t *state);
uint64_t random_below(uint64_t *state, uint64_t bound);

/* Runs the tests that the arguments select. A program with no main() of its own gets this. */
int run_tests(int argc, char **argv);

/* What a test's processes leave for the runner, in memory that they share. */
struct verdict {
	bool failed;
	char skipped[200];
};

extern struct verdict *verdict;

#endif
