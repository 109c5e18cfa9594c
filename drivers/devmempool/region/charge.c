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

/* A negative @delta wraps to the right result. */
void dmp_account_charge(struct dmp_accounts *accounts, struct dmp_account *account, u64 delta)
{
	accounts->unmet -= dmp_account_unmet(account);
	account->charged += delta;
	accounts->unmet += dmp_account_unmet(account);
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
		WARN_ON_ONCE(account->charged);
		kfree(account);
	}
	xa_destroy(&accounts->by_uid);
}
