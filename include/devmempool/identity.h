/* SPDX-License-Identifier: GPL-2.0 */
/* Who opened a client, and who may know about it. */
#ifndef _DEVMEMPOOL_IDENTITY_H
#define _DEVMEMPOOL_IDENTITY_H

#include <linux/devmempool.h>
#include <linux/uidgid.h>

struct pid;

/* Prints text from userspace so that it stays text, and on one line. Its length comes first. */
#define DMP_TEXT_FORMAT	"%*pEhp"

/**
 * struct dmp_identity - who opened a client
 * @client: the client's id
 * @pid: the process; a counted reference
 * @uid: its effective uid
 * @comm: its name
 */
struct dmp_identity {
	u64 client;
	struct pid *pid;
	kuid_t uid;
	char comm[DEVMEMPOOL_COMM_SIZE];
};

/**
 * struct dmp_viewer - someone who asks about clients
 * @client: the client that asks, or 0 for an observer
 * @uid: the caller's effective uid
 * @admin: the caller has CAP_SYS_ADMIN
 */
struct dmp_viewer {
	u64 client;
	kuid_t uid;
	bool admin;
};

static inline bool dmp_viewer_sees(const struct dmp_viewer *viewer, const struct dmp_identity *who)
{
	return viewer->admin || viewer->client == who->client || uid_eq(viewer->uid, who->uid);
}

void dmp_identity_init(struct dmp_identity *who, u64 client);
void dmp_identity_copy(struct dmp_identity *to, const struct dmp_identity *from);
void dmp_identity_fini(struct dmp_identity *who);
void dmp_identity_show(const struct dmp_identity *who, struct devmempool_owner *owner);
struct dmp_viewer dmp_viewer_current(u64 client);

#endif /* _DEVMEMPOOL_IDENTITY_H */
