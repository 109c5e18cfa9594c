// SPDX-License-Identifier: GPL-2.0
/* Keeping the accounts and their sums in step. */
#include <linux/slab.h>

#include "region/region.h"

/* The account of @uid, made if need be; or NULL if there is no memory. */
struct dmp_account *dmp_account_get(struct dmp_accounts *accounts, kuid_t uid)
{
	struct dmp_account *account = xa_load(&accounts->by_uid, __kuid_val(uid));

	if (!account) {
		/* Not charged: a cgroup at its limit would stall with the region locked. */
		account = kzalloc(sizeof(*account), GFP_KERNEL);
		if (!account)
			return NULL;
		account->limit = U64_MAX;
		account->uid = uid;
		if (xa_insert(&accounts->by_uid, __kuid_val(uid), account, GFP_KERNEL)) {
			kfree(account);
			return NULL;
		}
	}
	account->users++;
	return account;
}

void dmp_account_put(struct dmp_accounts *accounts, struct dmp_account *account)
{
	if (--account->users || account->limit != U64_MAX || account->guarantee)
		return;
	xa_erase(&accounts->by_uid, __kuid_val(account->uid));
	kfree(account);
}

static void set_charge(struct dmp_accounts *accounts, struct dmp_account *account, u64 charged)
{
	accounts->unmet -= dmp_account_unmet(account);
	account->charged = charged;
	accounts->unmet += dmp_account_unmet(account);
}

/**
 * dmp_try_charge() - charge for pages that a client is about to take; every charge is made here
 * @accounts: the region's accounts
 * @account: that of the client
 * @client_room: what the client's own limit leaves
 * @clean: the region's bytes that are charged to nobody
 * @len: the bytes to charge
 *
 * Idle pages count too, since their owner can use them again without asking.
 *
 * Return: DEVMEMPOOL_BOUND_NONE; or the limit that is in the way, with nothing charged.
 */
enum devmempool_bound dmp_try_charge(struct dmp_accounts *accounts, struct dmp_account *account,
				     u64 client_room, u64 clean, u64 len)
{
	u64 own = dmp_account_unmet(account);

	if (len > client_room)
		return DEVMEMPOOL_BOUND_CLIENT;
	if (len > dmp_room(account->limit, account->charged))
		return DEVMEMPOOL_BOUND_UID;
	if (len > own && len > dmp_room(clean, accounts->unmet - own))
		return DEVMEMPOOL_BOUND_GUARANTEES;
	set_charge(accounts, account, account->charged + len);
	return DEVMEMPOOL_BOUND_NONE;
}

void dmp_uncharge(struct dmp_accounts *accounts, struct dmp_account *account, u64 len)
{
	set_charge(accounts, account, account->charged - len);
}

int dmp_accounts_limit(struct dmp_accounts *accounts, kuid_t uid, u64 limit, u64 guarantee,
		       u64 region_size)
{
	struct dmp_account *account = dmp_account_get(accounts, uid);
	u64 others;
	int err = -ENOSPC;

	if (!account)
		return -ENOMEM;
	others = accounts->guaranteed - account->guarantee;
	if (guarantee <= region_size - others) {
		accounts->unmet -= dmp_account_unmet(account);
		account->limit = limit;
		account->guarantee = guarantee;
		accounts->unmet += dmp_account_unmet(account);
		accounts->guaranteed = others + guarantee;
		err = 0;
	}
	dmp_account_put(accounts, account);
	return err;
}

void dmp_accounts_fini(struct dmp_accounts *accounts)
{
	struct dmp_account *account;
	unsigned long uid;

	xa_for_each(&accounts->by_uid, uid, account) {
		WARN_ON_ONCE(account->charged || account->reclaimable);
		kfree(account);
	}
	xa_destroy(&accounts->by_uid);
}
