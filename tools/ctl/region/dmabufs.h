/* SPDX-License-Identifier: MIT */
#ifndef CTL_DMABUFS_H
#define CTL_DMABUFS_H

#include "region/node.h"

/*
 * The table "dmabuf_holders": the processes that now keep exported memory from coming back, as far
 * as the caller may see. It is empty unless @wanted.
 */
void report_dmabuf_holders(const struct region_node *node, bool wanted);

#endif
