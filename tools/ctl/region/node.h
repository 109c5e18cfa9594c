/* SPDX-License-Identifier: MIT */
#ifndef CTL_NODE_H
#define CTL_NODE_H

#include <linux/devmempool.h>

#include "cli/options.h"

#define DEFAULT_NODE	"/dev/devmempool"
#define CONTROL_NODE	DEFAULT_NODE "-control"

/* A region's device node, opened read-only, so that it owns no memory and is not a client. */
struct region_node {
	int fd;
	char *path;
	struct devmempool_info info;
};

/* --region. Without it, or DEVMEMPOOL_REGION, region_choice() is NULL. */
extern const struct option_spec region_options[];
const char *region_choice(void);

/* @region is a name, a path, or NULL for the default one. */
bool region_exists(const char *region);
/* Unless it says otherwise, a function here ends the program if it fails, and says what to do. */
void node_open(struct region_node *node, const char *region);
void node_close(struct region_node *node);
/* Opens every region, the default one first. Returns how many. */
size_t nodes_open_all(struct region_node **nodes, bool skip_forbidden);
/* Opens the chosen region, or else all that the caller may open. Returns how many. */
size_t nodes_open(struct region_node **nodes);
void nodes_close(struct region_node *nodes, size_t count);

/* Returns 0 or a positive errno. */
int module_call(int fd, unsigned long command, void *argument);
_Noreturn void die_of_open(const char *path, int error);
_Noreturn void die_of_call(const char *what, int error);

struct devmempool_figures node_figures(const struct region_node *node);

/*
 * Reads a whole table into a new array, and returns its length. @client is 0 for the region. A
 * client or stream that has gone has an empty table.
 */
#define node_list(node, table, client, stream, array) ({				\
	size_t count_;									\
											\
	*(array) = node_read(node, table, client, stream, sizeof(**(array)), &count_);	\
	count_;										\
})
void *node_read(const struct region_node *node, enum devmempool_table table, u64 client,
		u64 stream, size_t entry_size, size_t *count);

#endif
