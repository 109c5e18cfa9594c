/* SPDX-License-Identifier: GPL-2.0 */
/* A client's sessions: which of its blocks carry which id. */
#ifndef _DEVMEMPOOL_SESSION_H
#define _DEVMEMPOOL_SESSION_H

#include <linux/mutex.h>

#include <devmempool/keyed.h>

/**
 * struct dmp_session - the blocks that carry one id
 * @by_id: its place among the sessions
 * @users: members, and blocks that are about to be
 * @members: struct dmp_member, oldest first
 * @blocks: how many; the session exists for userspace while there are any
 * @bytes: the bytes that back them
 */
struct dmp_session {
	struct dmp_keyed by_id;
	unsigned int users;
	struct list_head members;
	u64 blocks;
	u64 bytes;
};

/**
 * struct dmp_member - a block's part in a session; changes under its stream's lock too
 * @session: the session, or NULL
 * @node: its place among the members
 * @handle: the block's handle; 0 until it has joined
 * @bytes: the bytes that back it
 */
struct dmp_member {
	struct dmp_session *session;
	struct list_head node;
	u64 handle;
	u64 bytes;
};

/**
 * struct dmp_sessions - a client's sessions
 * @lock: guards them all; inside a stream's lock
 * @by_id: the sessions
 * @count: how many
 */
struct dmp_sessions {
	struct mutex lock;
	struct rb_root by_id;
	unsigned int count;
};

static inline u64 dmp_member_session(const struct dmp_member *member)
{
	return member->session ? member->session->by_id.key : 0;
}

int dmp_session_prepare(struct dmp_sessions *sessions, struct dmp_member *member, u64 id);
void dmp_session_update(struct dmp_sessions *sessions, struct dmp_member *member, u64 handle,
			u64 bytes);
void dmp_session_leave(struct dmp_sessions *sessions, struct dmp_member *member);
bool dmp_session_peek(struct dmp_sessions *sessions, u64 least_id,
		      struct devmempool_session_entry *entry, u64 *handle);

#endif /* _DEVMEMPOOL_SESSION_H */
