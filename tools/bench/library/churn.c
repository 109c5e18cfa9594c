// SPDX-License-Identifier: MIT
/*
 * Usage: churn_cost live BLOCKS
 *        churn_cost watched BLOCKS [COMMAND...]
 *        churn_cost neighbour BLOCKS
 *
 * A client keeps BLOCKS live, and replaces them at random: alone, while COMMAND is run at 100 Hz, or
 * after a neighbour has taken its idle pages. Prints what that costs, as JSON. Under -icount,
 * nanoseconds are instructions.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define REGION		"churn-cost"
#define MOST_SIZE	(64 * KIB)
#define REPLACEMENTS	100000
#define PERIOD_NS	10000000
#define BETWEEN_CLOCKS	100
/* Of a region of SHARED_MIB, the client leaves IDLE_MIB idle, and then its neighbour wants some. */
#define SHARED_MIB	64
#define IDLE_MIB	48
#define WANTED_MIB	32

static struct dmp_stream *stream;
static struct dmp_block *blocks;
static uint64_t live, seed = 1, dearest;

#define TIMED(call) ({								\
	uint64_t ns_ = now();							\
										\
	call;									\
	ns_ = now() - ns_;							\
	dearest = ns_ > dearest ? ns_ : dearest;				\
})

static void take(struct dmp_block *block)
{
	MUST(!dmp_alloc(stream, 1 + random_below(&seed, MOST_SIZE), 0, block));
}

static void fill(bool mapped, uint64_t region_size)
{
	stream = rig_open(REGION, mapped, region_size, 0);
	/* The page faults of this array are not the library's. */
	explicit_bzero(blocks, live * sizeof(*blocks));
	for (uint64_t i = 0; i < live; i++)
		TIMED(take(&blocks[i]));
}

static void replace(uint64_t count)
{
	while (count--) {
		struct dmp_block *block = &blocks[random_below(&seed, live)];

		MUST(!dmp_free(stream, block));
		take(block);
	}
}

static void alone(void)
{
	uint64_t ns, calls;

	fill(false, 4 * live * MOST_SIZE);
	for (int i = 0; i < REPLACEMENTS; i++) {
		struct dmp_block *block = &blocks[random_below(&seed, live)];

		TIMED(MUST(!dmp_free(stream, block)));
		TIMED(take(block));
	}
	calls = system_calls;
	ns = now();
	replace(REPLACEMENTS);
	ns = now() - ns;
	calls = system_calls - calls;
	for (uint64_t i = 0; i < live; i++)
		TIMED(MUST(!dmp_free(stream, &blocks[i])));
	printf("{\"ns\": %.1f, \"calls\": %.6f, \"dearest\": %" PRIu64 "}\n",
	       (double)ns / REPLACEMENTS, (double)calls / REPLACEMENTS, dearest);
}

static void run_quietly(char **command)
{
	posix_spawn_file_actions_t actions;
	int status;
	pid_t pid;

	if (posix_spawn_file_actions_init(&actions) ||
	    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) ||
	    posix_spawnp(&pid, command[0], &actions, NULL, command, environ) ||
	    waitpid(pid, &status, 0) < 0 || status)
		errx(2, "%s failed", command[0]);
	posix_spawn_file_actions_destroy(&actions);
}

/* The client waits for the command, whose time is left out, as if each had a CPU. */
static void watched(char **command)
{
	uint64_t count = 4 * REPLACEMENTS, ns = 0, reports = 0, calls, since;
	struct dmp_figures figures;

	setenv("DEVMEMPOOL_REGION", REGION, 1);
	fill(false, 4 * live * MOST_SIZE);
	calls = system_calls;
	since = now();
	for (uint64_t done = 0; done < count; done += BETWEEN_CLOCKS) {
		replace(BETWEEN_CLOCKS);
		if (*command && now() - since >= PERIOD_NS) {
			ns += now() - since;
			run_quietly(command);
			reports++;
			since = now();
		}
	}
	ns += now() - since;
	calls = system_calls - calls;
	MUST(!dmp_get_figures(dmp_client_stream(dmp_stream_pool(stream)), &figures));
	printf("{\"ns\": %.1f, \"calls\": %.6f, \"reports\": %" PRIu64 ", \"held\": %" PRIu64 "}\n",
	       (double)ns / count, (double)calls / count, reports, figures.peak_held);
}

static void take_mibs(struct dmp_stream *taker, struct dmp_block *large, int count)
{
	for (int i = 0; i < count; i++)
		MUST(!dmp_alloc(taker, MIB, 0, &large[i]));
}

static void beside_neighbour(void)
{
	struct dmp_block large[IDLE_MIB];
	struct dmp_figures figures;
	struct dmp_pool *neighbour;
	uint64_t calls;

	fill(true, SHARED_MIB * MIB);
	MUST(neighbour = dmp_open(REGION));
	replace(REPLACEMENTS);
	take_mibs(stream, large, IDLE_MIB);
	MUST(!dmp_free_batch(stream, large, IDLE_MIB, NULL));
	MUST(!dmp_get_figures(dmp_client_stream(dmp_stream_pool(stream)), &figures));
	if (figures.held <= (SHARED_MIB - WANTED_MIB) * MIB)
		errx(2, "the client has no idle pages that its neighbour needs");
	replace(REPLACEMENTS);
	take_mibs(dmp_client_stream(neighbour), large, WANTED_MIB);
	calls = system_calls;
	replace(REPLACEMENTS);
	printf("{\"calls\": %" PRIu64 "}\n", system_calls - calls);
	dmp_close(neighbour);
}

int main(int argc, char **argv)
{
	const char *job = argc > 2 ? argv[1] : "";

	live = argc > 2 ? strtoull(argv[2], NULL, 10) ?: 1 : 0;
	blocks = room_for(live, sizeof(*blocks));
	if (!strcmp(job, "live"))
		alone();
	else if (!strcmp(job, "watched"))
		watched(argv + 3);
	else if (!strcmp(job, "neighbour"))
		beside_neighbour();
	else
		errx(2, "usage: churn_cost live|watched|neighbour BLOCKS [COMMAND...]");
	rig_close(stream);
	return 0;
}
