// SPDX-License-Identifier: GPL-2.0
/* The slow ways of copying from and to userspace. */
#include <devmempool/user.h>

/* The caller's entries are the longer, so their tails are zeroed. */
int dmp_user_put_spaced(u64 pointer, size_t spacing, const void *entries, size_t size, u32 count)
{
	void __user *to = dmp_user_ptr(pointer);

	for (; count--; to += spacing, entries += size) {
		if (copy_to_user(to, entries, size) || clear_user(to + size, spacing - size))
			return -EFAULT;
		cond_resched();
	}
	return 0;
}

int dmp_user_get_label(char label[DEVMEMPOOL_LABEL_SIZE], u64 pointer)
{
	long len = strncpy_from_user(label, dmp_user_ptr(pointer), DEVMEMPOOL_LABEL_SIZE);

	if (len < 0)
		return len;
	return len < DEVMEMPOOL_LABEL_SIZE ? 0 : -EINVAL;
}
