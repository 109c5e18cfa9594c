/* SPDX-License-Identifier: GPL-2.0 */
/* What a test needs of the module, and no ioctl offers. */
#ifndef _DMP_KUNIT_INSIDE_H
#define _DMP_KUNIT_INSIDE_H

void rig_settle(void);

#endif /* _DMP_KUNIT_INSIDE_H */
