/* SPDX-License-Identifier: GPL-2.0 */
/* Deadlines, as the ABI gives them. */
#ifndef _DEVMEMPOOL_DEADLINE_H
#define _DEVMEMPOOL_DEADLINE_H

#include <linux/ktime.h>
#include <linux/time_namespace.h>

/* Nanoseconds until @deadline on the caller's monotonic clock, at most @most; 0 once it is past. */
static inline u64 dmp_deadline_left(u64 deadline, u64 most)
{
	struct timespec64 now;
	u64 now_ns;

	if (!deadline)
		return 0;
	ktime_get_ts64(&now);
	timens_add_monotonic(&now);
	now_ns = timespec64_to_ns(&now);
	return deadline > now_ns ? min(deadline - now_ns, most) : 0;
}

#endif /* _DEVMEMPOOL_DEADLINE_H */
