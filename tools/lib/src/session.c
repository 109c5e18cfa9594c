// SPDX-License-Identifier: MIT
/* The library lists a session's blocks too, since it must end their records and mappings. */
#include <search.h>

#include "internal.h"

struct session {
	uint64_t id;
	struct tracked *blocks;
};

static int compare_ids(const void *left, const void *right)
{
	const struct session *a = left, *b = right;

	return (a->id > b->id) - (a->id < b->id);
}

static int match_any(const void *left, const void *right)
{
	(void)left;
	(void)right;
	return 0;
}

/* Any session, for an id of 0. */
static struct session *find_session(struct dmp_pool *pool, uint64_t id)
{
	struct session key = { .id = id };
	struct session **found = tfind(&key, &pool->sessions, id ? compare_ids : match_any);

	return found ? *found : NULL;
}

int dmpi_join_session(struct tracked *tracked, uint64_t id)
{
	struct dmp_pool *pool = tracked->block.pool;
	struct session *session = find_session(pool, id);

	if (!session) {
		session = calloc(1, sizeof(*session));
		if (session)
			session->id = id;
		if (!session || !tsearch(session, &pool->sessions, compare_ids)) {
			free(session);
			return dmpi_fail_call(-ENOMEM, "cannot keep a record of a session");
		}
	}
	tracked->session = session;
	tracked->session_link = &session->blocks;
	tracked->session_next = session->blocks;
	if (session->blocks)
		session->blocks->session_link = &tracked->session_next;
	session->blocks = tracked;
	return 0;
}

void dmpi_leave_session(struct tracked *tracked)
{
	struct session *session = tracked->session;

	if (!session)
		return;
	tracked->session = NULL;
	*tracked->session_link = tracked->session_next;
	if (tracked->session_next)
		tracked->session_next->session_link = tracked->session_link;
	if (!session->blocks) {
		tdelete(session, &tracked->block.pool->sessions, compare_ids);
		free(session);
	}
}

static void end_session(struct session *session)
{
	struct tracked *next;

	for (struct tracked *tracked = session->blocks; tracked; tracked = next) {
		next = tracked->session_next;
		dmpi_leave_session(tracked);
		dmpi_drop_reference(tracked);
	}
}

static int fail_unknown(uint64_t id)
{
	return dmpi_fail(ENOENT, "there is no session %" PRIu64 ": no live block carries that id",
			 id);
}

/* Every session, for an id of 0. */
static int64_t free_sessions(struct dmp_pool *pool, uint64_t id)
{
	struct devmempool_session_free arg = {
		.size = sizeof(arg), .flags = id ? 0 : DEVMEMPOOL_SESSION_ALL, .session = id,
	};
	struct session *session;
	int err;

	pthread_mutex_lock(&pool->lock);
	while ((session = find_session(pool, id)))
		end_session(session);
	err = call(pool, DEVMEMPOOL_IOC_SESSION_FREE, &arg);
	/* After the call: whoever reads the new count allocates too late to be freed by it. */
	store_release(&pool->session_frees, pool->session_frees + 1);
	pthread_mutex_unlock(&pool->lock);

	if (err == -ENOENT)
		return id ? fail_unknown(id) : 0;
	if (err)
		return dmpi_fail_call(err, "cannot free a session");
	return arg.out_blocks;
}

int64_t dmp_session_free(struct dmp_pool *pool, uint64_t session)
{
	return check_pool(pool) ?: session ? free_sessions(pool, session) : fail_unknown(session);
}

int64_t dmp_session_free_all(struct dmp_pool *pool)
{
	return check_pool(pool) ?: free_sessions(pool, 0);
}

int dmp_get_session_figures(struct dmp_pool *pool, uint64_t session,
			    struct dmp_session_figures *figures)
{
	struct devmempool_session_entry entry;
	struct devmempool_list arg = {
		.size = sizeof(arg),
		.cursor = session,
		.entries = address_of(&entry),
		.table = DEVMEMPOOL_LIST_SESSIONS,
		.entry_size = sizeof(entry),
		.capacity = 1,
	};
	int err = check_pool(pool) ?: check_given(figures, "result");

	if (err)
		return err;
	err = call(pool, DEVMEMPOOL_IOC_LIST, &arg);
	if (err)
		return dmpi_fail_call(err, "cannot read a session's figures");
	if (!arg.out_count || entry.session != session)
		return fail_unknown(session);
	*figures = (struct dmp_session_figures){ .blocks = entry.blocks, .bytes = entry.bytes };
	return 0;
}
