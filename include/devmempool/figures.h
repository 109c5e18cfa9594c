/* SPDX-License-Identifier: GPL-2.0 */
/* Reading the figures of a stream, a client or a region. */
#ifndef _DEVMEMPOOL_FIGURES_H
#define _DEVMEMPOOL_FIGURES_H

#include <devmempool/client.h>

void dmp_stream_figures(struct dmp_stream *stream, struct devmempool_figures *figures);
void dmp_client_figures(struct dmp_client *client, struct devmempool_figures *figures);
void dmp_region_figures(struct dmp_region *region, struct devmempool_figures *figures);
void dmp_figures_reconcile(u64 bytes[DEVMEMPOOL_STATES], u64 held);

#endif /* _DEVMEMPOOL_FIGURES_H */
