// SPDX-License-Identifier: MIT
#include <linux/module.h>

#include <drm/drm_mm.c>

/* The one function that it wants from the rest of DRM, and only to print its state. */
void drm_printf(struct drm_printer *printer, const char *format, ...)
{
}

MODULE_DESCRIPTION("The kernel's drm_mm, as a peer for the devmempool benchmark");
MODULE_LICENSE("Dual MIT/GPL");
