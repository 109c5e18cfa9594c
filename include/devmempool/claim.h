/* SPDX-License-Identifier: GPL-2.0 */
/* Allocating one chosen range on a stream, from wherever its pieces are idle. */
#ifndef _DEVMEMPOOL_CLAIM_H
#define _DEVMEMPOOL_CLAIM_H

#include <devmempool/stream.h>

struct dmp_span *dmp_stream_claim(struct dmp_stream *stream, u64 start, u64 len, u64 *stamp);

#endif /* _DEVMEMPOOL_CLAIM_H */
