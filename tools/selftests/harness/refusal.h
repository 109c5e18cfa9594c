/* SPDX-License-Identifier: MIT */
/* Checking that a call is refused, and changes no figure but the count of failures. */
#ifndef HARNESS_REFUSAL_H
#define HARNESS_REFUSAL_H

#include "harness.h"

/* A client's figures, timelines and blocks. */
struct snapshot {
	struct devmempool_figures client;
	struct devmempool_stream_entry streams[6];
	struct devmempool_range_entry blocks[24];
};

void snapshot_take(int fd, struct snapshot *snapshot);
void check_unchanged(const char *file, int line, int fd, const struct snapshot *before);

#define CHECK_REFUSED(fd, call, error) ({				\
	struct snapshot before_;					\
	snapshot_take(fd, &before_);					\
	check_result(__FILE__, __LINE__, #call, call, error);		\
	check_unchanged(__FILE__, __LINE__, fd, &before_);		\
})

#endif
