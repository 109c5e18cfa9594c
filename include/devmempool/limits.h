/* SPDX-License-Identifier: GPL-2.0 */
/* The stated limits. DEVMEMPOOL_IOC_INFO reports those that a client can meet. */
#ifndef _DEVMEMPOOL_LIMITS_H
#define _DEVMEMPOOL_LIMITS_H

#define DMP_MAX_REGIONS		32
#define DMP_MAX_CLIENTS		16384
#define DMP_MAX_STREAMS		8191
#define DMP_MAX_EXTENTS		65536
#define DMP_MAX_SESSIONS	65536
#define DMP_MAX_BATCH		4096
#define DMP_MAX_FENCES		4096
#define DMP_MAX_USES		16
#define DMP_MAX_RESERVE		(1ULL << 43)
#define DMP_MAX_RECORDERS	8
#define DMP_MAX_REFERENCES	0x7fffffff

#define DMP_MIN_UNIT		64
#define DMP_DEFAULT_UNIT	512
#define DMP_MAX_UNIT		(1ULL << 30)

/* The most that is zeroed or synced before looking for a fatal signal, or for other work. */
#define DMP_STEP_BYTES		(4ULL << 20)

#endif /* _DEVMEMPOOL_LIMITS_H */
