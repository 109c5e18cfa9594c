// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <time.h>

#include "harness.h"

static struct verdict private_verdict;
struct verdict *verdict = &private_verdict;

static __thread char current_context[200];

#define FORMAT_INTO(buffer, format) ({				\
	va_list args_;						\
	va_start(args_, format);				\
	vsnprintf(buffer, sizeof(buffer), format, args_);	\
	va_end(args_);						\
})

/* Unbuffered, so that a fork repeats nothing and a kill loses nothing. */
void note(const char *format, ...)
{
	char text[4096], *rest = text;

	FORMAT_INTO(text, format);
	while (rest && *rest)
		dprintf(STDOUT_FILENO, "# %s\n", strsep(&rest, "\n"));
}

uint64_t measured(const char *name, uint64_t count)
{
	note("%s = %llu", name, (unsigned long long)count);
	return count;
}

void context(const char *format, ...)
{
	FORMAT_INTO(current_context, format);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char text[4000];

	FORMAT_INTO(text, format);
	note("%s:%d: %s", file, line, text);
	if (*current_context)
		note("  at: %s", current_context);
	verdict->failed = true;
	_exit(EXIT_FAILURE);
}

void skip(const char *why, ...)
{
	FORMAT_INTO(verdict->skipped, why);
	_exit(EXIT_SUCCESS);
}

static const char *outcome_name(long long error)
{
	if (error <= 0)
		return "success";
	return strerrorname_np(error) ?: "an unknown errno";
}

long long check_result(const char *file, int line, const char *text, long long result, int error)
{
	if (error ? result != -error : result < 0)
		fail_at(file, line, "%s: got %s (%lld), expected %s", text, outcome_name(-result),
			result, outcome_name(error));
	return result;
}

void check_contains(const char *file, int line, const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_at(file, line, "no \"%s\" in: %s", part, text);
}

uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

void sleep_ms(unsigned int ms)
{
	struct timespec left = { ms / 1000, ms % 1000 * MS };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

uint64_t test_seed(void)
{
	const char *given = getenv("SEED");
	uint64_t seed = given ? strtoull(given, NULL, 0) : (uint32_t)(now() * 2654435761U);

	note("SEED=%llu", (unsigned long long)seed);
	return seed;
}

/* SplitMix64: any state is a good one. */
uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15ULL;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
	value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
	return value ^ value >> 31;
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
	return random_next(state) % bound;
}
