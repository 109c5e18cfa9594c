/* SPDX-License-Identifier: GPL-2.0 */
/* What each uid holds of a region, may hold, and is sure of. All under the region's lock. */
#ifndef _DEVMEMPOOL_ACCOUNT_H
#define _DEVMEMPOOL_ACCOUNT_H

#include <linux/uidgid.h>

#include <devmempool/keyed.h>
#include <devmempool/pool.h>

/**
 * struct dmp_account - a uid that has clients, a limit or a guarantee
 * @by_uid: its place among the accounts
 * @users: its clients, and whoever else is using it
 * @charged: the bytes that its clients hold
 * @limit: the most that they may hold
 * @guarantee: the bytes that others must leave for it
 */
struct dmp_account {
	struct dmp_keyed by_uid;
	unsigned int users;
	u64 charged;
	u64 limit;
	u64 guarantee;
};

/**
 * struct dmp_accounts - a region's accounts
 * @by_uid: the accounts
 * @guaranteed: their guarantees, added up
 * @unmet: the part of that which is not charged
 */
struct dmp_accounts {
	struct rb_root by_uid;
	u64 guaranteed;
	u64 unmet;
};

static inline u64 dmp_account_unmet(const struct dmp_account *account)
{
	return dmp_room(account->guarantee, account->charged);
}

/* How many of @idle bytes the guarantees leave to @account. */
static inline u64 dmp_account_share(const struct dmp_accounts *accounts,
				    const struct dmp_account *account, u64 idle)
{
	u64 own = dmp_account_unmet(account);

	return max(min(own, idle), dmp_room(idle, accounts->unmet - own));
}

struct dmp_account *dmp_account_get(struct dmp_accounts *accounts, kuid_t uid);
void dmp_account_put(struct dmp_accounts *accounts, struct dmp_account *account);
void dmp_account_charge(struct dmp_accounts *accounts, struct dmp_account *account, u64 delta);
int dmp_accounts_limit(struct dmp_accounts *accounts, kuid_t uid, u64 limit, u64 guarantee,
		       u64 region_size);
void dmp_accounts_fini(struct dmp_accounts *accounts);

#endif /* _DEVMEMPOOL_ACCOUNT_H */
