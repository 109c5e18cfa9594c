/* SPDX-License-Identifier: GPL-2.0 */
/* Saying why a block cannot be had. */
#ifndef _DEVMEMPOOL_SHORTAGE_H
#define _DEVMEMPOOL_SHORTAGE_H

#include <devmempool/survey.h>

/**
 * struct dmp_shortage - the reason, and the figures behind it
 * @reason: EAGAIN, ENOBUFS, EDQUOT or ENOSPC
 * @hopeless: no amount of waiting would help
 * @quota: the limit that was met, if any
 * @available: bytes that could be had now
 * @largest: the largest span that could be had now
 * @available_later: @available, were all work complete
 * @largest_later: @largest, were all work complete
 */
struct dmp_shortage {
	int reason;
	bool hopeless;
	struct dmp_quota quota;
	u64 available;
	u64 largest;
	u64 available_later;
	u64 largest_later;
};

static inline bool dmp_is_shortage(int err)
{
	return err == -EAGAIN || err == -ENOBUFS || err == -EDQUOT || err == -ENOSPC;
}

int dmp_shortage_explain(struct dmp_shortage *shortage, struct dmp_survey *survey,
			 const struct dmp_need *need, bool denied);
int dmp_shortage_wish(const struct dmp_shortage *shortage, struct dmp_survey *survey,
		      const struct dmp_need *need, u64 since, struct dmp_wish *wish);

#endif /* _DEVMEMPOOL_SHORTAGE_H */
