// SPDX-License-Identifier: MIT
/* Makes and removes regions. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "region/control.h"

static int control = -1;

void control_open(void)
{
	if (control < 0)
		control = open(CONTROL_NODE, O_RDWR | O_CLOEXEC);
	if (control < 0)
		die_of_open(CONTROL_NODE, errno);
}

int region_create(struct devmempool_region_create *request)
{
	int error;

	control_open();
	request->size = sizeof(*request);
	request->out_error[0] = '\0';
	error = module_call(control, DEVMEMPOOL_IOC_REGION_CREATE, request);
	if (error && !request->out_error[0])
		die_of_call("create a region", error);
	return error;
}

int region_destroy(const char *name)
{
	struct devmempool_region_destroy request = { .size = sizeof(request) };

	control_open();
	snprintf(request.name, sizeof(request.name), "%s", name);
	return module_call(control, DEVMEMPOOL_IOC_REGION_DESTROY, &request);
}
