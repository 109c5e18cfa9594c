// SPDX-License-Identifier: MIT
/* The allocator behind drm_buddy, which is a module by itself. */
#include <buddy.c>
