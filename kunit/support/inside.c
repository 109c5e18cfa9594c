// SPDX-License-Identifier: GPL-2.0
/* All that the model of clients and streams knows of the module's insides. */
#include "region/region.h"

#include "inside.h"

/* Runs the background work, and the work that it queues: an import's, a client's, its release. */
void rig_settle(void)
{
	unsigned int i;

	for (i = 0; i < 3; i++)
		flush_workqueue(dmp_workqueue);
}
