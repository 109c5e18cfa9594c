// SPDX-License-Identifier: GPL-2.0
/* Joining and leaving sessions. */
#include <linux/devmempool.h>
#include <linux/slab.h>

#include "client/block.h"

#define session_of(node) rb_entry_safe(node, struct dmp_session, by_id)

static bool session_less(struct rb_node *a, const struct rb_node *b)
{
	return session_of(a)->id < session_of(b)->id;
}

/* Matches every session from the id up, so that rb_find_first() gives the lowest. */
static int session_from(const void *id, const struct rb_node *node)
{
	return *(const u64 *)id > session_of(node)->id;
}

static struct dmp_session *find_or_make(struct dmp_sessions *sessions, u64 id, gfp_t gfp)
{
	struct dmp_session *session = session_of(rb_find_first(&id, &sessions->by_id,
							       session_from));

	if (session && session->id == id)
		return session;
	if (sessions->count >= DMP_MAX_SESSIONS && !(gfp & __GFP_NOFAIL))
		return ERR_PTR(-EMFILE);
	session = kzalloc(sizeof(*session), gfp);
	if (!session)
		return ERR_PTR(-ENOMEM);
	INIT_LIST_HEAD(&session->members);
	session->id = id;
	rb_add(&session->by_id, &sessions->by_id, session_less);
	sessions->count++;
	return session;
}

/* Does the part of joining that can fail, but for __GFP_NOFAIL. dmp_session_leave() undoes it. */
int dmp_session_prepare(struct dmp_sessions *sessions, struct dmp_member *member, u64 id,
			gfp_t gfp)
{
	struct dmp_session *session;

	rt_mutex_lock(&sessions->lock);
	session = find_or_make(sessions, id, gfp);
	if (!IS_ERR(session)) {
		session->users++;
		member->session = session;
	}
	rt_mutex_unlock(&sessions->lock);
	return PTR_ERR_OR_ZERO(session);
}

/* Joins the prepared session, if any, or tells it of a new size. */
void dmp_session_update(struct dmp_sessions *sessions, struct dmp_member *member, u64 handle,
			u64 bytes)
{
	struct dmp_session *session = member->session;

	if (!session)
		return;
	rt_mutex_lock(&sessions->lock);
	if (!member->handle) {
		list_add_tail(&member->node, &session->members);
		session->blocks++;
	}
	session->bytes += bytes - member->bytes;
	member->handle = handle;
	member->bytes = bytes;
	rt_mutex_unlock(&sessions->lock);
}

void dmp_session_leave(struct dmp_sessions *sessions, struct dmp_member *member)
{
	struct dmp_session *session = member->session;

	if (!session)
		return;
	rt_mutex_lock(&sessions->lock);
	if (member->handle) {
		list_del(&member->node);
		session->blocks--;
		session->bytes -= member->bytes;
	}
	if (!--session->users) {
		rb_erase(&session->by_id, &sessions->by_id);
		sessions->count--;
		kfree(session);
	}
	rt_mutex_unlock(&sessions->lock);
	*member = (struct dmp_member){};
}

/**
 * dmp_session_peek() - describe the first session that has blocks, from an id up
 * @sessions: the sessions
 * @least_id: where to start
 * @entry: takes its id and figures
 * @handle: takes the handle of its oldest block
 *
 * Return: false if there is none.
 */
bool dmp_session_peek(struct dmp_sessions *sessions, u64 least_id,
		      struct devmempool_session_entry *entry, u64 *handle)
{
	struct dmp_session *session;

	rt_mutex_lock(&sessions->lock);
	session = session_of(rb_find_first(&least_id, &sessions->by_id, session_from));
	while (session && !session->blocks)
		session = session_of(rb_next(&session->by_id));
	if (session) {
		entry->session = session->id;
		entry->blocks = session->blocks;
		entry->bytes = session->bytes;
		*handle = list_first_entry(&session->members, struct dmp_member, node)->handle;
	}
	rt_mutex_unlock(&sessions->lock);
	return session;
}
