/* SPDX-License-Identifier: GPL-2.0 */
/* The short cut past the ladder: plain blocks from one span of the stream's own cache. */
#ifndef _DEVMEMPOOL_WARM_H
#define _DEVMEMPOOL_WARM_H

#include <devmempool/alloc.h>

bool dmp_warm_alloc(struct dmp_stream *stream, const struct dmp_request *request,
		    struct devmempool_block *out);

#endif /* _DEVMEMPOOL_WARM_H */
