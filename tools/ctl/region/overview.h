/* SPDX-License-Identifier: MIT */
#ifndef CTL_OVERVIEW_H
#define CTL_OVERVIEW_H

#include <stdio.h>

#include "region/observer.h"

struct overview {
	u64 client;		/* only this one, unless 0 */
	bool layers;		/* of the regions and the clients */
	bool everything;	/* the streams' layers, and every block */
};

/* A whole report on the chosen region, or on all. Returns how many clients it has shown. */
size_t report_overview(FILE *out, const struct overview *overview);

#define EVERY_USER	UINT32_MAX

/* The table "accounts", for one uid or EVERY_USER. Returns whether it has any rows. */
bool report_accounts(const struct observer *observer, u32 uid);

#endif
