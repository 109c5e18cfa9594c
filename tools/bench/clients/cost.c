// SPDX-License-Identifier: MIT
/*
 * Usage: clients_cost CLIENTS PERCENT BLOCKS
 * Fills so much of the default region, replaces BLOCKS blocks to reach a steady state, and then
 * as many again. Prints, as JSON, what one of the latter costs, and the failures of all. Under
 * -icount, nanoseconds are instructions.
 */
#include "../../selftests/churn/churn.h"

int main(int argc, char **argv)
{
	struct churn_costs warming, costs;
	unsigned int blocks;
	struct churn churn;

	verdict = shared_memory(sizeof(*verdict));
	if (argc != 4 || atoi(argv[3]) <= 0)
		FAIL("usage: %s CLIENTS PERCENT BLOCKS", *argv);
	blocks = atoi(argv[3]);
	churn = churn_start(DEFAULT_NODE, atoi(argv[1]), atoi(argv[2]));
	warming = churn_run(&churn, blocks);
	costs = churn_run(&churn, blocks);
	printf("{\"instructions\": %.0f, \"calls\": %.4f, \"failures\": %llu, \"events\": %zu}\n",
	       (double)costs.ns / blocks, (double)costs.system_calls / blocks,
	       (unsigned long long)(warming.failures + costs.failures),
	       churn.nr_clients * churn.share + 4 * (size_t)blocks);
	churn_end(&churn);
	/* Or zeroing in the background would be counted in the next run. */
	check_region_whole(DEFAULT_NODE);
	return 0;
}
