/* SPDX-License-Identifier: MIT */
#ifndef CTL_OBSERVER_H
#define CTL_OBSERVER_H

#include <linux/devmempool.h>

#include "cli/options.h"

#define DEFAULT_NODE	"/dev/devmempool"
#define CONTROL_NODE	DEFAULT_NODE "-control"

/* A region's node, opened read-only: it owns no memory, and is not among the clients. */
struct observer {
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
void observer_open(struct observer *observer, const char *region);
void observer_close(struct observer *observer);
/* The chosen region, or else all that the caller may open. */
size_t observers_open(struct observer **observers);
void observers_close(struct observer *observers, size_t count);

/* Returns 0 or a positive errno. */
int module_call(int fd, unsigned long command, void *argument);
_Noreturn void die_of_open(const char *path, int error);
_Noreturn void die_of_call(const char *what, int error);

struct devmempool_figures observer_figures(const struct observer *observer);

/*
 * Reads a whole table into a new array, and returns its length. @client is 0 for the region. A
 * client or stream that has gone has an empty table.
 */
#define observer_list(observer, table, client, stream, array) ({			\
	size_t count_;									\
											\
	*(array) = observer_read(observer, table, client, stream, sizeof(**(array)), &count_); \
	count_;										\
})
void *observer_read(const struct observer *observer, enum devmempool_table table, u64 client,
		    u64 stream, size_t entry_size, size_t *count);

#endif
