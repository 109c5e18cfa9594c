/* SPDX-License-Identifier: MIT */
#ifndef CTL_REPLAY_H
#define CTL_REPLAY_H

#include "cli/message.h"
#include "trace/trace.h"

#define REPLAY_TEXT_SIZE	512

/* Each trace is a client. They take turns as trace_next_turn() says. */
struct replay_plan {
	const char *region;
	const char *activity;	/* for the progress line */
	const struct trace *traces;
	size_t trace_count;
	u64 streams;		/* for each stream of a trace */
	u64 lag;		/* in events of the same trace; with 0, no point is ever taken */
	u64 passes;
	u64 max_extents;	/* of a scattered block; 0 for the module's limit */
	bool scatter;
	bool batch;
	bool wait;
	bool touch;
	bool verify;
	bool until_settled;	/* add passes, until one places its blocks as an earlier one did */
};

/* What the recorded events have cost so far. */
struct replay_costs {
	u64 events;
	u64 system_calls;
	u64 zeroed;
	u64 faults;
	double seconds;
};

struct replay_client {
	u64 events;
	u64 peak_requested;
	u64 peak_held;
	u64 l2_misses;
};

/* The first event that went wrong. */
struct replay_failure {
	const struct trace *trace;
	u32 line;
	u64 size;
	int error;		/* an errno, or 0 if verification failed */
	u64 largest;
	char text[REPLAY_TEXT_SIZE];
};

struct replay_result {
	enum exit_status status;
	struct replay_failure failure;	/* unless the status is EXIT_OK */
	struct replay_costs total;
	struct replay_costs warm;	/* of the passes after the first */
	u64 allocations;
	u64 streams;
	u64 waits;
	u64 scattered;
	u64 extents;
	u64 most_extents;
	u64 peak_requested;
	u64 preexisting;
	u64 peak_total;			/* with the preexisting blocks */
	u64 peak_held;			/* the sum of the clients' peaks */
	u64 placement;			/* a hash of the addresses of the pass so far */
	bool checked_contents;
	struct replay_client *clients;	/* one for each trace; the caller frees them */
};

struct replay_result replay(const struct replay_plan *plan);
void replay_warn(const struct replay_failure *failure);

#endif
