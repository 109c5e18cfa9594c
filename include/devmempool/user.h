/* SPDX-License-Identifier: GPL-2.0 */
/* The arrays and strings that arguments point to. Never use these under one of our locks. */
#ifndef _DEVMEMPOOL_USER_H
#define _DEVMEMPOOL_USER_H

#include <linux/devmempool.h>
#include <linux/mm.h>
#include <linux/uaccess.h>

/* Checks the size of an argument or of an array's entry, which was @least in the first release. */
static inline int dmp_user_check_size(u32 size, size_t least)
{
	if (unlikely(size < least))
		return -EINVAL;
	return unlikely(size > PAGE_SIZE) ? -E2BIG : 0;
}

/* A pointer from an argument; on a 32-bit kernel, one that does not fit is bad. */
static inline void __user *dmp_user_ptr(u64 pointer)
{
	return pointer > ULONG_MAX ? NULL : u64_to_user_ptr(pointer);
}

/* Finds a bad pointer to results before there are any; fault_in_writeable() would write zeroes. */
static inline int dmp_user_probe(u64 pointer, size_t len)
{
	char __user *bytes = dmp_user_ptr(pointer);
	size_t i = 0;
	char byte;

	if (unlikely(!user_access_begin(bytes, len)))
		return -EFAULT;
	do {
		unsafe_get_user(byte, &bytes[i], fault);
		unsafe_put_user(byte, &bytes[i], fault);
		i += PAGE_SIZE - offset_in_page(pointer + i);
	} while (unlikely(i < len));
	user_access_end();
	return 0;
fault:
	user_access_end();
	return -EFAULT;
}

/* For a few whole words, of which copy_from_user() would spend most on getting started. */
static __always_inline int dmp_user_get_words(void *to, const void __user *from, size_t size)
{
	const unsigned long __user *words = from;
	size_t i;

	if (unlikely(!user_read_access_begin(from, size)))
		return -EFAULT;
#pragma GCC unroll 16
	for (i = 0; i < size / sizeof(*words); i++)
		unsafe_get_user(((unsigned long *)to)[i], &words[i], fault);
	user_read_access_end();
	return 0;
fault:
	user_read_access_end();
	return -EFAULT;
}

static __always_inline int dmp_user_put_words(void __user *to, const void *from, size_t size)
{
	unsigned long __user *words = to;
	size_t i;

	if (unlikely(!user_write_access_begin(to, size)))
		return -EFAULT;
#pragma GCC unroll 16
	for (i = 0; i < size / sizeof(*words); i++)
		unsafe_put_user(((const unsigned long *)from)[i], &words[i], fault);
	user_write_access_end();
	return 0;
fault:
	user_write_access_end();
	return -EFAULT;
}

int dmp_user_put_spaced(u64 pointer, size_t spacing, const void *entries, size_t size, u32 count);

/* Writes entries of @size bytes into the caller's, which have @spacing bytes. */
static inline int dmp_user_put_array(u64 pointer, size_t spacing, const void *entries, size_t size,
				     u32 count)
{
	if (unlikely(spacing != size))
		return dmp_user_put_spaced(pointer, spacing, entries, size, count);
	return copy_to_user(dmp_user_ptr(pointer), entries, size * count) ? -EFAULT : 0;
}

int dmp_user_get_label(char label[DEVMEMPOOL_LABEL_SIZE], u64 pointer);

#endif /* _DEVMEMPOOL_USER_H */
