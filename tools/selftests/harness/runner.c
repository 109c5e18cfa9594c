// SPDX-License-Identifier: MIT
/* Runs each test in a child, checks what it left behind, and prints TAP. */
#include <fnmatch.h>
#include <sys/prctl.h>

#include "harness.h"
#include "tap.h"

static struct test *tests, **last_test = &tests;

void test_register(struct test *test)
{
	*last_test = test;
	last_test = &test->next;
}

static bool is_selected(const struct test *test, char **patterns)
{
	bool wanted = false, any_wanted = false;

	for (; *patterns; patterns++) {
		bool exclude = **patterns == '-';
		bool matches = !fnmatch(*patterns + exclude, test->name, 0);

		if (exclude && matches)
			return false;
		any_wanted |= !exclude;
		wanted |= matches;
	}
	return wanted || !any_wanted;
}

static void interrupt_wait(int number)
{
	(void)number;
}

/* Whether @body returned in time. Its descendants are gone afterwards. */
static bool run_isolated(void (*body)(void), unsigned int timeout_s)
{
	struct sigaction on_alarm = { .sa_handler = interrupt_wait };
	pid_t pid = CHECK_SYS(fork());
	int status = 0;
	bool in_time;

	setpgid(pid, pid);
	if (!pid) {
		signal(SIGALRM, SIG_DFL);
		body();
		fflush(NULL);
		_exit(EXIT_SUCCESS);
	}
	sigaction(SIGALRM, &on_alarm, NULL);
	alarm(timeout_s);
	in_time = waitpid(pid, &status, 0) == pid;
	if (!in_time)
		note("still running after %u s", timeout_s);
	else if (WIFSIGNALED(status))
		note("ended by SIG%s", sigabbrev_np(WTERMSIG(status)));

	kill(-pid, SIGKILL);
	alarm(PATIENCE / SECOND);
	while (waitpid(-pid, NULL, 0) > 0)
		;
	if (errno != ECHILD) {
		note("a process ignores SIGKILL");
		in_time = false;
	}
	alarm(0);
	return in_time && !status;
}

static void run_one(const struct test *test)
{
	uint64_t start = now();
	bool passed;

	memset(verdict, 0, sizeof(*verdict));
	passed = run_isolated(test->run, test->timeout_s);
	passed &= run_isolated(regions_tear_down, 4 * PATIENCE / SECOND);
	passed &= !verdict->failed;
	if (getenv("TIMES"))
		note("%llu ms", (now() - start) / MS);
	tap_report(passed, test->name, verdict->skipped);
}

int run_tests(int argc, char **argv)
{
	bool list = argc > 1 && !strcmp(argv[1], "--list");
	char **patterns = argv + 1 + list;
	int planned = 0;

	if (*patterns && !strncmp(*patterns, "--", 2)) {
		printf("Usage: %s [--list] [PATTERN | -PATTERN]...\n"
		       "Runs the tests whose names match a shell PATTERN and no -PATTERN.\n"
		       "SEED=N replays a random test; TIMES=1 prints how long each took;\n"
		       "LABEL=TEXT goes before each name.\n", *argv);
		return strcmp(*patterns, "--help") ? 2 : 0;
	}
	for (struct test *test = tests; test; test = test->next) {
		if (!is_selected(test, patterns))
			continue;
		planned++;
		if (list)
			puts(test->name);
	}
	if (!planned) {
		fprintf(stderr, "%s: no test has such a name; try --list\n", *argv);
		return 2;
	}
	if (list)
		return 0;

	/* Orphans come to us, so that a test's clients have all ended before its teardown. */
	CHECK_SYS(prctl(PR_SET_CHILD_SUBREAPER, 1));
	verdict = shared_memory(sizeof(*verdict));
	regions_set_up();
	puts("TAP version 13");
	tap_plan(planned);
	for (struct test *test = tests; test; test = test->next)
		if (is_selected(test, patterns))
			run_one(test);
	return !!tap_failures;
}
