/* SPDX-License-Identifier: MIT */
#ifndef CTL_PLAYER_H
#define CTL_PLAYER_H

#include <devmempool.h>

#include "replay/replay.h"
#include "replay/verify.h"

#define BATCH_BLOCKS	64

/* Live bytes, of every player together. */
struct live_bytes {
	u64 requested;
	u64 total;	/* with the preexisting blocks */
};

/* One trace, played as one client. */
struct player {
	const struct replay_plan *plan;
	const struct trace *trace;
	struct replay_result *result;
	struct replay_client *client;
	struct verifier *verifier;	/* or NULL */
	struct live_bytes *all;

	struct dmp_pool *pool;
	struct dmp_info info;
	struct dmp_options options;
	struct lane *lanes;
	size_t lane_count;
	u64 requested;
	u64 steps;			/* events played: the clock that --lag counts by */

	/* A seat holds a live block, and is used again once that is freed. */
	struct seat *seats;
	size_t seat_count;
	u32 vacant;
	u32 *seat_of;			/* by block of the trace */

	/* The blocks of the coming events, unless their batch failed and they are taken singly. */
	struct dmp_block batch[BATCH_BLOCKS];
	size_t batch_next;
	size_t batch_count;
	bool batch_served;

	/* A ring of the points that are incomplete, oldest first. */
	struct late_point *late;
	size_t late_size;
	size_t late_head;
	size_t late_count;
};

/* The caller sets the first group of fields. Whatever returns false has filled in the failure. */
void player_open(struct player *player);
bool player_step(struct player *player, const struct trace_event *event);
/* Frees what is live and completes what is late, so that another pass can start. */
bool player_rewind(struct player *player);
void player_close(struct player *player);

#endif
