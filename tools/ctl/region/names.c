// SPDX-License-Identifier: MIT
#include <errno.h>
#include <pwd.h>
#include <stdio.h>

#include "region/names.h"

static const struct {
	const char *name;
	const char *meaning;
} states[KNOWN_STATES] = {
	[DEVMEMPOOL_STATE_IDLE] = { "idle", "in the region's pool, for anyone" },
	[DEVMEMPOOL_STATE_LIVE] = { "live", "in blocks" },
	[DEVMEMPOOL_STATE_PENDING] = { "pending", "freed, but queued work may still use it" },
	[DEVMEMPOOL_STATE_EXPORTED] = { "exported", "kept by a dma-buf or a kernel driver" },
	[DEVMEMPOOL_STATE_CACHED] = { "cached", "idle in a client; whole pages can be taken back" },
	[DEVMEMPOOL_STATE_FIXED] = { "fixed", "idle in a fixed pool, for its owner only" },
	[DEVMEMPOOL_STATE_SCRUBBING] = { "scrubbing", "given back, and about to be zeroed" },
	[DEVMEMPOOL_STATE_PINNED] = { "pinned", "given back, but pinned by I/O" },
	[DEVMEMPOOL_STATE_ASIDE] = { "aside", "of an ended client, until its work is surely over" },
	[DEVMEMPOOL_STATE_HELD] = { "held", "of an ended client, until it is released" },
	[DEVMEMPOOL_STATE_ABSENT] = { "absent", "the host has it; the region may grow by this" },
};

const char *backing_name(u32 backing)
{
	static const char * const names[KNOWN_BACKINGS] = { "system", "cma", "reserved", "device" };

	return backing < ARRAY_SIZE(names) ? names[backing] : "unknown";
}

const char *kind_name(u32 kind)
{
	static const char * const names[] = {
		"plain", "windowed", "arena", "expandable", "scattered", "imported"
	};

	return kind < ARRAY_SIZE(names) ? names[kind] : "unknown";
}

const char *state_name(u32 state)
{
	if (state == STATE_HIDDEN)
		return "hidden";
	return state < KNOWN_STATES ? states[state].name : "unknown";
}

const char *state_meaning(u32 state)
{
	if (state == STATE_HIDDEN)
		return "another user's or container's, or on its way back to the region";
	return state < KNOWN_STATES ? states[state].meaning : "a state of a later module";
}

const char *reason_name(int error)
{
	switch (error) {
	case EAGAIN:
		return "not now";
	case ENOBUFS:
		return "fragmented";
	case EDQUOT:
		return "over the limit";
	case ENOSPC:
		return "full";
	}
	return NULL;
}

const char *user_name(u32 uid)
{
	static char name[64];
	static u32 named;
	const struct passwd *user;

	if (*name && named == uid)
		return name;
	named = uid;
	user = getpwuid(uid);
	if (user)
		snprintf(name, sizeof(name), "%s", user->pw_name);
	else
		snprintf(name, sizeof(name), "%u", uid);
	return name;
}
