// SPDX-License-Identifier: GPL-2.0
/* Keeping the accounts and their sums in step. */
#include <linux/slab.h>

#include <devmempool/account.h>

/* The account of @uid, made if need be; or NULL if there is no memory. */
struct dmp_account *dmp_account_get(struct dmp_accounts *accounts, kuid_t uid)
{
	struct dmp_keyed *item = dmp_keyed_find(&accounts->by_uid, __kuid_val(uid));
	struct dmp_account *account = dmp_keyed_entry(item, struct dmp_account, by_uid);

	if (!account) {
		/* Not charged: a cgroup at its limit would stall with the region locked. */
		account = kzalloc(sizeof(*account), GFP_KERNEL);
		if (!account)
			return NULL;
		account->limit = U64_MAX;
		dmp_keyed_add(&accounts->by_uid, &account->by_uid, __kuid_val(uid));
	}
	account->users++;
	return account;
}

void dmp_account_put(struct dmp_accounts *accounts, struct dmp_account *account)
{
	if (--account->users || account->limit != U64_MAX || account->guarantee)
		return;
	dmp_keyed_remove(&accounts->by_uid, &account->by_uid);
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
	struct dmp_account *account, *next;

	rbtree_postorder_for_each_entry_safe(account, next, &accounts->by_uid, by_uid.node)
		kfree(account);
}
