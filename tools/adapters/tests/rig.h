/* SPDX-License-Identifier: MIT */
/* What the adapters' tests in C share. */
#ifndef ADAPTER_RIG_H
#define ADAPTER_RIG_H

#include "dmp_adapter.h"
#include "harness.h"

/* Those of the adapters' stream. */
struct dmp_figures adapter_figures(void);
/* Checks that a byte is in a block with this label, and has the address that the library gives. */
void check_in_pool(const void *pointer, const char *label);

/* Gives this process a /dev and a /sys with no sign of the module, which stays loaded. */
void hide_module(void);
/* Collects stderr; and then counts a text in what was collected, and restores stderr. */
void stderr_collect(void);
int stderr_count(const char *text);

#endif
