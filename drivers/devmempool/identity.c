// SPDX-License-Identifier: GPL-2.0
/* Taking an identity from the caller, and showing one in the caller's namespaces. */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/user_namespace.h>

#include <devmempool/identity.h>

void dmp_identity_init(struct dmp_identity *who, u64 client)
{
	who->client = client;
	who->pid = get_pid(task_tgid(current));
	who->uid = current_euid();
	strscpy_pad(who->comm, current->group_leader->comm, sizeof(who->comm));
}

/* @to is zeroed, or an identity that this replaces. */
void dmp_identity_copy(struct dmp_identity *to, const struct dmp_identity *from)
{
	dmp_identity_fini(to);
	*to = *from;
	get_pid(to->pid);
}

void dmp_identity_fini(struct dmp_identity *who)
{
	put_pid(who->pid);
}

void dmp_identity_show(const struct dmp_identity *who, struct devmempool_owner *owner)
{
	owner->client = who->client;
	owner->pid = pid_vnr(who->pid);
	owner->uid = from_kuid_munged(current_user_ns(), who->uid);
	memcpy(owner->comm, who->comm, sizeof(owner->comm));
}

struct dmp_viewer dmp_viewer_current(u64 client)
{
	return (struct dmp_viewer){
		.client = client,
		.uid = current_euid(),
		.admin = ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN),
	};
}
