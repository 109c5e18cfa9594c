// SPDX-License-Identifier: GPL-2.0
/* The accounts of uids and cgroups: who pays into which, and keeping their sums in step. */
#include <linux/slab.h>

#include "compat.h"
#include "region/region.h"

void dmp_accounts_init(struct dmp_accounts *accounts)
{
	xa_init(&accounts->by_uid);
	xa_init(&accounts->by_cgroup);
	INIT_LIST_HEAD(&accounts->payers);
}

static struct dmp_account *new_account(struct xarray *table, unsigned long index, kuid_t uid)
{
	/* Not charged: a cgroup at its limit would stall with the region locked. */
	struct dmp_account *account = kzalloc(sizeof(*account), GFP_KERNEL);

	if (!account)
		return NULL;
	account->uid = uid;
	account->limit = U64_MAX;
	if (!xa_insert(table, index, account, GFP_KERNEL))
		return account;
	kfree(account);
	return NULL;
}

/* Makes the account of @uid with the region unlocked, so that nobody waits for our reclaim. */
void dmp_accounts_prepare(struct dmp_accounts *accounts, kuid_t uid)
{
	if (!xa_load(&accounts->by_uid, __kuid_val(uid)))
		new_account(&accounts->by_uid, __kuid_val(uid), uid);
}

/* The account of @uid, made if need be; or NULL if there is no memory. */
static struct dmp_account *get_account(struct dmp_accounts *accounts, kuid_t uid)
{
	struct dmp_account *account;

	/* The uid's last client may have taken it away since the caller's own call. */
	dmp_accounts_prepare(accounts, uid);
	account = xa_load(&accounts->by_uid, __kuid_val(uid));
	if (account)
		account->users++;
	return account;
}

static bool is_set(const struct dmp_account *account)
{
	return account->limit != U64_MAX || account->guarantee;
}

static void put_account(struct dmp_accounts *accounts, struct dmp_account *account)
{
	if (--account->users || is_set(account))
		return;
	xa_erase(&accounts->by_uid, __kuid_val(account->uid));
	kfree(account);
}

static void add_charge(struct dmp_accounts *accounts, struct dmp_account *account, u64 delta)
{
	accounts->unmet -= dmp_account_unmet(account);
	account->charged += delta;
	accounts->unmet += dmp_account_unmet(account);
}

static void set_bounds(struct dmp_accounts *accounts, struct dmp_account *account, u64 limit,
		       u64 guarantee)
{
	accounts->unmet -= dmp_account_unmet(account);
	accounts->guaranteed += guarantee - account->guarantee;
	WRITE_ONCE(account->limit, limit);
	account->guarantee = guarantee;
	accounts->unmet += dmp_account_unmet(account);
}

/* The account of @cgroup, or else of the nearest one above it that has any; or NULL. */
static struct dmp_account *nearest_group(struct dmp_accounts *accounts, struct cgroup *cgroup)
{
	for (; cgroup && accounts->nr_groups; cgroup = dmp_cgroup_parent(cgroup)) {
		struct dmp_account *account = xa_load(&accounts->by_cgroup, dmp_cgroup_ino(cgroup));

		if (account && account->cgroup == cgroup)
			return account;
	}
	return NULL;
}

static void join_groups(struct dmp_accounts *accounts, struct dmp_payer *payer)
{
	struct dmp_account *account, *outermost = NULL;

	payer->group = nearest_group(accounts, payer->cgroup);
	for (account = payer->group; account; account = account->parent) {
		account->users++;
		account->reclaimable += payer->reclaimable;
		add_charge(accounts, account, payer->charged);
		outermost = account;
	}
	WRITE_ONCE(payer->family, outermost);
}

/* Works out afresh who pays into which cgroup's account, after one has come or gone. */
static void regroup(struct dmp_accounts *accounts)
{
	struct dmp_account *account;
	struct dmp_payer *payer;
	unsigned long index;

	xa_for_each(&accounts->by_cgroup, index, account) {
		account->parent = nearest_group(accounts, dmp_cgroup_parent(account->cgroup));
		account->users = 0;
		account->reclaimable = 0;
		add_charge(accounts, account, -account->charged);
	}
	list_for_each_entry(payer, &accounts->payers, node) {
		join_groups(accounts, payer);
		cond_resched();
	}
}

/* Call regroup() next, unless it has no users and no account below it. */
static void remove_group(struct dmp_accounts *accounts, struct dmp_account *account)
{
	set_bounds(accounts, account, U64_MAX, 0);
	xa_erase(&accounts->by_cgroup, dmp_cgroup_ino(account->cgroup));
	accounts->nr_groups--;
	dmp_cgroup_put(account->cgroup);
	kfree(account);
}

/* Ends the guarantees of cgroups that have been removed, and their accounts once nobody pays. */
void dmp_accounts_prune(struct dmp_accounts *accounts)
{
	struct dmp_account *account;
	unsigned long index;

	accounts->pruned_at = get_jiffies_64();
	xa_for_each(&accounts->by_cgroup, index, account) {
		if (!dmp_cgroup_is_dead(account->cgroup))
			continue;
		set_bounds(accounts, account, account->limit, 0);
		/* Those below it are dead and unused too, so no payer reaches it through them. */
		if (!account->users)
			remove_group(accounts, account);
	}
}

/* Gives a new client its accounts. @cgroup, which may be NULL, must last. Returns 0 or -ENOMEM. */
int dmp_payer_join(struct dmp_accounts *accounts, struct dmp_payer *payer, kuid_t uid,
		   struct cgroup *cgroup)
{
	payer->uid = get_account(accounts, uid);
	if (!payer->uid)
		return -ENOMEM;
	payer->cgroup = cgroup;
	list_add(&payer->node, &accounts->payers);
	join_groups(accounts, payer);
	return 0;
}

/* It is charged for nothing. */
void dmp_payer_leave(struct dmp_accounts *accounts, struct dmp_payer *payer)
{
	struct dmp_account *account;

	list_del(&payer->node);
	for (account = payer->group; account; account = account->parent)
		account->users--;
	payer->group = NULL;
	put_account(accounts, payer->uid);
}

/* The account of the payer whose limit leaves least. */
const struct dmp_account *dmp_payer_tightest(const struct dmp_payer *payer)
{
	const struct dmp_account *account, *tightest = payer->uid;

	/* Over a limit by more is tighter too. */
	dmp_for_each_account(account, payer)
		if ((s64)(min_t(u64, account->limit, S64_MAX) - account->charged) <
		    (s64)(min_t(u64, tightest->limit, S64_MAX) - tightest->charged))
			tightest = account;
	return tightest;
}

bool dmp_payer_is_in(const struct dmp_payer *payer, const struct dmp_account *wanted)
{
	const struct dmp_account *account;

	dmp_for_each_account(account, payer)
		if (account == wanted)
			return true;
	return false;
}

/* Whether all that it holds is guaranteed, by one of its accounts. */
bool dmp_payer_is_covered(const struct dmp_payer *payer)
{
	const struct dmp_account *account;

	dmp_for_each_account(account, payer)
		if (account->charged <= account->guarantee)
			return true;
	return false;
}

/* What is guaranteed to accounts that it does not pay into, and not charged. */
u64 dmp_payer_must_leave(const struct dmp_accounts *accounts, const struct dmp_payer *payer)
{
	const struct dmp_account *account;
	u64 unmet = accounts->unmet;

	dmp_for_each_account(account, payer)
		unmet -= dmp_account_unmet(account);
	return unmet;
}

/* A negative @delta wraps to the right result. */
static void charge(struct dmp_accounts *accounts, struct dmp_payer *payer, u64 delta)
{
	struct dmp_account *account;

	payer->charged += delta;
	dmp_for_each_account(account, payer)
		add_charge(accounts, account, delta);
}

/**
 * dmp_try_charge() - charge for pages that a client is about to take; every charge is made here
 * @accounts: the region's accounts
 * @payer: the client
 * @client_room: what the client's own limit leaves
 * @uncharged: the region's bytes that are charged to nobody, and those that it can grow by
 * @len: the bytes to charge
 *
 * Idle pages count too, since their owner can use them again without asking.
 *
 * Return: DEVMEMPOOL_BOUND_NONE; or the limit that is in the way, with nothing charged.
 * DEVMEMPOOL_BOUND_UID stands for that of any account.
 */
enum devmempool_bound dmp_try_charge(struct dmp_accounts *accounts, struct dmp_payer *payer,
				     u64 client_room, u64 uncharged, u64 len)
{
	const struct dmp_account *account;
	bool guaranteed = !accounts->unmet;

	if (len > client_room)
		return DEVMEMPOOL_BOUND_CLIENT;
	dmp_for_each_account(account, payer) {
		if (len > dmp_room(account->limit, account->charged))
			return DEVMEMPOOL_BOUND_UID;
		guaranteed |= len <= dmp_account_unmet(account);
	}
	if (!guaranteed && len > dmp_room(uncharged, dmp_payer_must_leave(accounts, payer)))
		return DEVMEMPOOL_BOUND_GUARANTEES;
	charge(accounts, payer, len);
	return DEVMEMPOOL_BOUND_NONE;
}

void dmp_uncharge(struct dmp_accounts *accounts, struct dmp_payer *payer, u64 len)
{
	charge(accounts, payer, -len);
}

/* Notes how much of its charge is in the index. One that has left has none, and no account. */
void dmp_payer_set_reclaimable(struct dmp_payer *payer, u64 bytes)
{
	struct dmp_account *account;

	if (bytes == payer->reclaimable)
		return;
	dmp_for_each_account(account, payer)
		account->reclaimable += bytes - payer->reclaimable;
	payer->reclaimable = bytes;
}

static bool can_guarantee(const struct dmp_accounts *accounts, const struct dmp_account *account,
			  u64 guarantee, u64 region_size)
{
	return guarantee <= region_size - (accounts->guaranteed - (account ? account->guarantee : 0));
}

int dmp_accounts_limit_uid(struct dmp_accounts *accounts, kuid_t uid, u64 limit, u64 guarantee,
			   u64 region_size)
{
	struct dmp_account *account = get_account(accounts, uid);
	int err = -ENOSPC;

	if (!account)
		return -ENOMEM;
	if (can_guarantee(accounts, account, guarantee, region_size)) {
		set_bounds(accounts, account, limit, guarantee);
		err = 0;
	}
	put_account(accounts, account);
	return err;
}

int dmp_accounts_limit_cgroup(struct dmp_accounts *accounts, struct cgroup *cgroup, u64 limit,
			      u64 guarantee, u64 region_size)
{
	struct dmp_account *account = xa_load(&accounts->by_cgroup, dmp_cgroup_ino(cgroup));

	if (!can_guarantee(accounts, account, guarantee, region_size))
		return -ENOSPC;
	if (!account) {
		if (accounts->nr_groups == DMP_MAX_CGROUPS)
			return -EMFILE;
		account = new_account(&accounts->by_cgroup, dmp_cgroup_ino(cgroup), GLOBAL_ROOT_UID);
		if (!account)
			return -ENOMEM;
		account->cgroup = dmp_cgroup_get(cgroup);
		accounts->nr_groups++;
	}
	set_bounds(accounts, account, limit, guarantee);
	if (!is_set(account))
		remove_group(accounts, account);
	regroup(accounts);
	return 0;
}

/* Whether a cgroup with an account has @viewer in it, and not @subject. Needs no lock. */
static bool is_walled_in(struct dmp_accounts *accounts, struct cgroup *viewer,
			 struct cgroup *subject)
{
	for (; viewer && !dmp_cgroup_is_within(subject, viewer); viewer = dmp_cgroup_parent(viewer))
		if (xa_load(&accounts->by_cgroup, dmp_cgroup_ino(viewer)))
			return true;
	return false;
}

/* A tenant, which is a cgroup with an account, sees nothing outside itself. */
bool dmp_viewer_sees(const struct dmp_viewer *viewer, const struct dmp_identity *who)
{
	bool walled_in;

	if (viewer->admin || viewer->client == who->client)
		return true;
	if (!uid_eq(viewer->uid, who->uid))
		return false;
	if (xa_empty(&viewer->accounts->by_cgroup))
		return true;
	rcu_read_lock();
	walled_in = is_walled_in(viewer->accounts, viewer->cgroup ?: dmp_cgroup_of_current(),
				 who->cgroup);
	rcu_read_unlock();
	return !walled_in;
}

void dmp_accounts_fini(struct dmp_accounts *accounts)
{
	struct dmp_account *account;
	unsigned long index;

	xa_for_each(&accounts->by_cgroup, index, account) {
		WARN_ON_ONCE(account->charged || account->reclaimable);
		remove_group(accounts, account);
	}
	xa_for_each(&accounts->by_uid, index, account) {
		WARN_ON_ONCE(account->charged || account->reclaimable);
		kfree(account);
	}
	xa_destroy(&accounts->by_cgroup);
	xa_destroy(&accounts->by_uid);
}
