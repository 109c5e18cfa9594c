/* SPDX-License-Identifier: MIT */
/*
 * Clients in a steady state, for the selftests and `make bench`. Each keeps a fixed number of
 * blocks of 8 to 64 KiB, replaces them at random, and writes to every page that it gets.
 */
#ifndef CHURN_H
#define CHURN_H

#include "client.h"

#define CHURN_MAX_CLIENTS	16

struct churn {
	struct client clients[CHURN_MAX_CLIENTS];
	unsigned int nr_clients;
	/* @share for each client in turn. One that was refused has a handle of 0. */
	struct dmp_block *blocks;
	size_t share;
	uint64_t random;
};

struct churn_costs {
	uint64_t ns;
	uint64_t system_calls;
	uint64_t failures;
};

/* Opens the clients, and fills @percent of the region. The sizes are the same in every run. */
struct churn churn_start(const char *node, unsigned int clients, unsigned int percent);
/* Replaces @blocks blocks, with the clients taking turns. */
struct churn_costs churn_run(struct churn *churn, unsigned int blocks);
void churn_end(struct churn *churn);

#endif
