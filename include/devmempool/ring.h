/* SPDX-License-Identifier: GPL-2.0 */
/* The frees that userspace leaves on a stream's shared page. */
#ifndef _DEVMEMPOOL_RING_H
#define _DEVMEMPOOL_RING_H

#include <devmempool/stream.h>

void dmp_ring_read(struct dmp_stream *stream, u32 tail);

#endif /* _DEVMEMPOOL_RING_H */
