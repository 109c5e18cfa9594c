// SPDX-License-Identifier: MIT
/* Runs traces side by side, and measures what that costs. */
#include <stdlib.h>

#include "cli/library.h"
#include "replay/player.h"
#include "replay/system_calls.h"

#define PROGRESS_EVENTS	256
/* Clients that take pages from each other may never settle. */
#define SETTLING_PASSES	8
/* A stream gets its lease only after some blocks, so a short trace could seem settled too soon. */
#define SETTLING_EVENTS	1024

struct run {
	const struct replay_plan *plan;
	struct replay_result result;
	struct player *players;
	struct live_bytes live;
	u64 events;	/* in one pass */
	u64 passes;	/* so far */
	u64 placements[SETTLING_PASSES];
	bool settled;
};

/* Notes each client's peak, and returns the bytes zeroed and the faults of all so far. */
static struct replay_costs read_costs(struct run *run)
{
	struct replay_result *result = &run->result;
	struct replay_costs costs = { 0 };

	result->peak_held = 0;
	for (size_t i = 0; i < run->plan->trace_count; i++) {
		struct dmp_figures figures;

		must_succeed(!dmp_get_figures(dmp_client_stream(run->players[i].pool), &figures));
		costs.zeroed += figures.zeroed;
		costs.faults += figures.faults;
		result->peak_held += figures.peak_held;
		result->clients[i].peak_held = figures.peak_held;
		result->clients[i].l2_misses = figures.l2_misses;
	}
	return costs;
}

static bool play_preexisting(struct run *run, size_t *done)
{
	const struct trace *traces = run->plan->traces;

	for (size_t i = 0; i < run->plan->trace_count; i++)
		while (done[i] < traces[i].preexisting.blocks)
			if (!player_step(&run->players[i], &traces[i].events[done[i]++]))
				return false;
	return true;
}

static void play_events(struct run *run, size_t *done)
{
	const struct replay_plan *plan = run->plan;
	struct replay_costs *total = &run->result.total;
	size_t count = plan->trace_count, turn;
	double started = monotonic_seconds();
	u64 calls = system_calls, passes = max_u64(plan->passes, run->passes + 1);

	while ((turn = trace_next_turn(plan->traces, done, count)) < count) {
		const struct trace_event *event = &plan->traces[turn].events[done[turn]++];

		if (!player_step(&run->players[turn], event))
			break;
		if (!trace_is_preexisting(&plan->traces[turn], event->block) &&
		    ++total->events % PROGRESS_EVENTS == 0)
			progress(plan->activity, total->events / passes, run->events);
	}
	total->system_calls += system_calls - calls;
	total->seconds += monotonic_seconds() - started;
}

static void end_pass(struct run *run)
{
	for (u64 pass = 0; pass < min_u64(run->passes, SETTLING_PASSES); pass++)
		run->settled |= run->placements[pass] == run->result.placement;
	if (run->passes < SETTLING_PASSES)
		run->placements[run->passes] = run->result.placement;
	run->result.placement = 0;
	run->passes++;
}

static bool needs_pass(const struct run *run)
{
	if (run->result.status != EXIT_OK)
		return false;
	if (run->passes < run->plan->passes)
		return true;
	if (!run->plan->until_settled)
		return false;
	return (run->events && run->result.total.events < SETTLING_EVENTS) ||
	       (!run->settled && run->passes < SETTLING_PASSES);
}

static void run_pass(struct run *run)
{
	size_t *done = must_calloc(run->plan->trace_count, sizeof(*done));
	bool ready = play_preexisting(run, done);
	struct replay_costs before = read_costs(run), after;

	if (ready)
		play_events(run, done);
	after = read_costs(run);
	run->result.total.zeroed += after.zeroed - before.zeroed;
	run->result.total.faults += after.faults - before.faults;
	for (size_t i = 0; i < run->plan->trace_count; i++)
		player_rewind(&run->players[i]);
	end_pass(run);
	free(done);
}

static struct replay_costs costs_since(struct replay_costs now, struct replay_costs then)
{
	return (struct replay_costs){
		.events = now.events - then.events,
		.system_calls = now.system_calls - then.system_calls,
		.zeroed = now.zeroed - then.zeroed,
		.faults = now.faults - then.faults,
		.seconds = now.seconds - then.seconds,
	};
}

struct replay_result replay(const struct replay_plan *plan)
{
	struct verifier verifier = { 0 };
	struct replay_costs first;
	struct run run = {
		.plan = plan,
		.players = must_calloc(plan->trace_count, sizeof(*run.players)),
		.result.clients = must_calloc(plan->trace_count, sizeof(*run.result.clients)),
	};

	for (size_t i = 0; i < plan->trace_count; i++) {
		run.players[i] = (struct player){
			.plan = plan,
			.trace = &plan->traces[i],
			.result = &run.result,
			.client = &run.result.clients[i],
			.verifier = plan->verify ? &verifier : NULL,
			.all = &run.live,
		};
		player_open(&run.players[i]);
		run.events += trace_recorded_events(&plan->traces[i]);
		run.result.preexisting += plan->traces[i].preexisting.bytes;
		run.result.streams += run.players[i].lane_count;
	}
	run_pass(&run);
	first = run.result.total;
	while (needs_pass(&run))
		run_pass(&run);
	run.result.warm = costs_since(run.result.total, first);
	verifier_release(&verifier);
	for (size_t i = 0; i < plan->trace_count; i++)
		player_close(&run.players[i]);
	free(run.players);
	return run.result;
}

void replay_warn(const struct replay_failure *failure)
{
	const char *what = failure->error ? "not served" : "verification failed";

	if (failure->line)
		warn("%s: %s %u: %s: %s", failure->trace->name, failure->trace->place,
		     failure->line, what, failure->text);
	else
		warn("%s: a block from before the recording: %s: %s", failure->trace->name, what,
		     failure->text);
}
