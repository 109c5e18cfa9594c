// SPDX-License-Identifier: MIT
/* A call on a lease is stopped at each of its instructions in turn, and someone else acts there. */
#include <sys/ptrace.h>

#include "leasing.h"

#define STEPPED_PAGES	16

enum stepped_call { ALLOCATE, FREE, FREE_IN_FLIGHT, RETIRE_AND_ALLOCATE, ALLOCATE_ALIGNED };

struct stepped {
	bool returned;
	bool in_use;
	struct dmp_block kept, block;
};

static void stop(void)
{
	CHECK_SYS(raise(SIGSTOP));
}

static void check_not_theirs(const struct dmp_block *block)
{
	CHECK(!memchr(block->cpu, THEIRS, block->length));
	memset(block->cpu, OURS, block->length);
}

/* Stops before the call and after it, over and over. */
static void be_stepped(const char *node, enum stepped_call call, volatile struct stepped *shared)
{
	struct client client = leasing_client(node);
	struct dmp_options aligned = { .alignment = 2 * PAGE };
	struct dmp_block block, kept;
	uint64_t point = 0;
	int err;

	CHECK_OK(dmp_set_setting(client.stream, DMP_SETTING_UNIT, PAGE));
	CHECK_SYS(ptrace(PTRACE_TRACEME, 0, 0, 0));
	for (;;) {
		warm(client.stream, STEPPED_PAGES * PAGE);
		kept = TAKE(client.stream, PAGE);
		check_not_theirs(&kept);
		if (call != ALLOCATE && call != ALLOCATE_ALIGNED) {
			block = TAKE(client.stream, 2 * PAGE);
			check_not_theirs(&block);
			point = call == FREE ? point : next_point(client.stream);
		}
		if (call == RETIRE_AND_ALLOCATE) {
			drop(block);
			finish(client.stream, point);
		}
		shared->returned = false;
		__asm__ __volatile__("" : : : "memory");
		stop();
		if (call == FREE || call == FREE_IN_FLIGHT)
			err = dmp_free(client.stream, &block);
		else if (call == ALLOCATE_ALIGNED)
			err = dmp_alloc_with(client.stream, PAGE, 0, &aligned, &block);
		else
			err = dmp_alloc(client.stream, 2 * PAGE, 0, &block);
		shared->returned = true;
		CHECK_OK(err);
		CHECK(call != ALLOCATE_ALIGNED || block.dev % aligned.alignment == 0);
		shared->in_use = call != FREE;
		*(struct dmp_block *)&shared->kept = kept;
		*(struct dmp_block *)&shared->block = block;
		CHECK_FILLED(kept.cpu, PAGE, OURS);
		if (call != FREE)
			check_not_theirs(&block);
		stop();
		if (call != FREE && call != FREE_IN_FLIGHT)
			drop(block);
		drop(kept);
		finish(client.stream, point);
	}
}

static void resume(pid_t child, enum __ptrace_request how, int expected)
{
	int status;

	CHECK_SYS(ptrace(how, child, 0, 0));
	CHECK_SYS(waitpid(child, &status, 0));
	CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == expected);
}

static void steal_at_every_step(enum stepped_call call)
{
	const char *node = system_region(STEPPED_PAGES * PAGE);
	struct stepped *shared = shared_memory(sizeof(*shared));
	struct client thief = leasing_client(node);
	struct dmp_block loot[STEPPED_PAGES + 1];
	unsigned int steps = 0;
	bool last = false;
	pid_t child;

#ifdef __arm__
	skip("this CPU cannot single-step");
#endif
	IN_CHILD(child)
		be_stepped(node, call, shared);
	CHECK_SYS(waitpid(child, NULL, 0));
	for (; !last; steps++) {
		size_t count;

		context("stopped after %u instructions", steps);
		for (unsigned int i = 0; i < steps && !shared->returned; i++)
			resume(child, PTRACE_SINGLESTEP, SIGTRAP);
		last = shared->returned;
		count = take_all(thief.stream, PAGE, loot, ARRAY_SIZE(loot));
		CHECK_GE(count, STEPPED_PAGES - 3);
		for (size_t i = 0; i < count; i++) {
			CHECK(!memchr(loot[i].cpu, OURS, PAGE));
			memset(loot[i].cpu, THEIRS, PAGE);
		}
		/* Room for the block, if the lease has not given it one. */
		drop(loot[--count]);
		drop(loot[--count]);
		resume(child, PTRACE_CONT, SIGSTOP);
		while (count--) {
			CHECK(!overlap(&loot[count], &shared->kept));
			CHECK(!shared->in_use || !overlap(&loot[count], &shared->block));
			CHECK_FILLED(loot[count].cpu, PAGE, THEIRS);
			drop(loot[count]);
		}
		resume(child, PTRACE_CONT, SIGSTOP);
	}
	note("stopped at each of %u instructions", steps);
	CHECK_GT(steps, 50);
	/* When nothing was taken from it first, the block had to leave a hole on each side. */
	if (call == ALLOCATE_ALIGNED)
		CHECK(shared->block.offset > PAGE && shared->block.offset != shared->kept.offset - PAGE);
	child_kill(child);
}

TEST_TIMEOUT(stepped_allocation_hides_and_loses_nothing, 900)
{
	steal_at_every_step(ALLOCATE);
}

TEST_TIMEOUT(stepped_free_hides_and_loses_nothing, 900)
{
	steal_at_every_step(FREE);
}

TEST_TIMEOUT(stepped_free_in_flight_hides_and_loses_nothing, 900)
{
	steal_at_every_step(FREE_IN_FLIGHT);
}

TEST_TIMEOUT(stepped_reuse_of_pending_memory_hides_and_loses_nothing, 900)
{
	steal_at_every_step(RETIRE_AND_ALLOCATE);
}

TEST_TIMEOUT(stepped_aligned_allocation_hides_and_loses_nothing, 900)
{
	steal_at_every_step(ALLOCATE_ALIGNED);
}

/* A call on a block, while another thread of the process names that block. */

enum raced_call { FREE_AND_QUERY, FREE_AND_FREE, REF_AND_QUERY, UNREF_AND_QUERY };

struct race {
	enum raced_call call;
	struct client client;
	struct dmp_block block;
	int go[2], done[2];
	volatile bool returned;
	int rival_result;
	/* How many of the rival's calls came too early to see the other's effect, and how many saw it. */
	unsigned int early, late;
};

/* QUERY makes the module adopt the block. Returns its references, or a negative errno. */
static int references_of(const struct race *race)
{
	struct devmempool_query query = ARG(QUERY, .handle = race->block.handle);

	return CALL(race->client.fd, QUERY, &query) ?: (int)query.out_references;
}

static void *be_rival(void *data)
{
	struct race *race = data;
	char byte;

	while (read(race->go[0], &byte, 1) == 1) {
		race->rival_result = race->call == FREE_AND_FREE ? dmp_free(NULL, &race->block) :
								   references_of(race);
		CHECK_EQ(write(race->done[1], &byte, 1), 1);
	}
	return NULL;
}

static void check_race(struct race *race, int result)
{
	int before = race->call == FREE_AND_FREE ? 0 : race->call == UNREF_AND_QUERY ? 2 : 1;
	int left = race->call == REF_AND_QUERY ? 2 : race->call == UNREF_AND_QUERY;
	bool early = race->rival_result == before;

	*(early ? &race->early : &race->late) += 1;
	CHECK(early || race->rival_result == (left ?: -ENOENT));
	CHECK_EQ(result, race->call == FREE_AND_FREE && early ? -ENOENT : 0);
	for (; left; left--) {
		CHECK_EQ(references_of(race), left);
		drop(race->block);
	}
	CHECK_ERR(references_of(race), ENOENT);
	CHECK_ERR(dmp_free(NULL, &race->block), ENOENT);
	CHECK_EQ(stream_figures(race->client.stream).occupied_bytes, 0);
}

static void be_raced(const char *node, struct race *race)
{
	pthread_t rival;
	int result;

	race->client = leasing_client(node);
	CHECK_OK(-pthread_create(&rival, NULL, be_rival, race));
	CHECK_SYS(ptrace(PTRACE_TRACEME, 0, 0, 0));
	for (;;) {
		/* This fails if any memory has been lost. */
		warm(race->client.stream, STEPPED_PAGES * PAGE);
		race->block = TAKE(race->client.stream, PAGE);
		CHECK(race->block.handle & DEVMEMPOOL_LEASED_HANDLE);
		if (race->call == UNREF_AND_QUERY)
			CHECK_OK(dmp_ref(&race->block));
		race->returned = false;
		stop();
		result = race->call == REF_AND_QUERY ? dmp_ref(&race->block) : dmp_free(NULL, &race->block);
		race->returned = true;
		stop();
		check_race(race, result);
	}
}

static void race_at_every_step(enum raced_call call)
{
	const char *node = device_region(STEPPED_PAGES * PAGE);
	struct race *race = shared_memory(sizeof(*race));
	unsigned int steps = 0;
	bool last = false;
	char byte = 0;
	pid_t child;

#ifdef __arm__
	skip("this CPU cannot single-step");
#endif
	dmp_close(leasing_client(node).pool);
	race->call = call;
	CHECK_SYS(pipe(race->go));
	CHECK_SYS(pipe(race->done));
	IN_CHILD(child)
		be_raced(node, race);
	CHECK_SYS(waitpid(child, NULL, 0));
	for (; !last; steps++) {
		context("stopped after %u instructions", steps);
		for (unsigned int i = 0; i < steps && !race->returned; i++)
			resume(child, PTRACE_SINGLESTEP, SIGTRAP);
		last = race->returned;
		CHECK_EQ(write(race->go[1], &byte, 1), 1);
		CHECK_EQ(read(race->done[0], &byte, 1), 1);
		resume(child, PTRACE_CONT, SIGSTOP);
		resume(child, PTRACE_CONT, SIGSTOP);
	}
	note("stopped at each of %u instructions; the rival was first at %u", steps, race->early);
	CHECK(race->early > 20 && race->late);
	child_kill(child);
}

TEST_TIMEOUT(stepped_free_beside_a_query_frees_once, 900)
{
	race_at_every_step(FREE_AND_QUERY);
}

TEST_TIMEOUT(stepped_free_beside_another_gives_one_error, 900)
{
	race_at_every_step(FREE_AND_FREE);
}

TEST_TIMEOUT(stepped_ref_beside_a_query_counts_once, 900)
{
	race_at_every_step(REF_AND_QUERY);
}

TEST_TIMEOUT(stepped_drop_of_a_reference_beside_a_query_counts_once, 900)
{
	race_at_every_step(UNREF_AND_QUERY);
}
