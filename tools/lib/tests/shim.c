// SPDX-License-Identifier: MIT
#include <linux/seccomp.h>
#include <search.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "shim.h"

/* The linker sends calls of NAME to __wrap_NAME, and gives the original as __real_NAME. */
typeof(open) __real_open64;
typeof(ioctl) __real_ioctl;
typeof(mmap) __real_mmap64;
typeof(malloc) __real_malloc;
typeof(calloc) __real_calloc;
typeof(aligned_alloc) __real_aligned_alloc;
typeof(tsearch) __real_tsearch;
typeof(pthread_mutex_lock) __real_pthread_mutex_lock;

__thread unsigned long ioctls_made;
__thread int (*after_ioctl)(unsigned int command, void *arg, int result);
__thread unsigned int fail_countdown;
__thread int open_error;

static bool is_set(const char *name)
{
	return getenv(name) && !strcmp(getenv(name), "1");
}

bool maps_each_block(void)
{
	return is_set("LIBRARY_TEST_NO_ROOM");
}

bool uses_shared_page(void)
{
	return !is_set("DEVMEMPOOL_NO_SHARED_PAGE");
}

static bool fails_now(void)
{
	if (!fail_countdown || --fail_countdown)
		return false;
	errno = ENOMEM;
	return true;
}

int __wrap_open64(const char *path, int flags, mode_t mode)
{
	if (!open_error)
		return __real_open64(path, flags, mode);
	errno = open_error;
	return -1;
}

int __wrap_ioctl(int fd, unsigned long command, void *arg)
{
	int result = __real_ioctl(fd, command, arg);

	ioctls_made++;
	if (!after_ioctl)
		return result;
	result = after_ioctl(command, arg, negative_errno(result));
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

static bool is_whole_region(int fd, off_t offset, size_t length)
{
	struct devmempool_info info = { .size = sizeof(info) };

	return !offset && !__real_ioctl(fd, DEVMEMPOOL_IOC_INFO, &info) &&
	       length == info.out_region_size;
}

void *__wrap_mmap64(void *at, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (fails_now() || (maps_each_block() && is_whole_region(fd, offset, length))) {
		errno = ENOMEM;
		return MAP_FAILED;
	}
	return __real_mmap64(at, length, protection, flags, fd, offset);
}

void *__wrap_malloc(size_t size)
{
	return fails_now() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
	return fails_now() ? NULL : __real_calloc(count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
	return fails_now() ? NULL : __real_aligned_alloc(alignment, size);
}

void *__wrap_tsearch(const void *key, void **root, int (*compare)(const void *, const void *))
{
	return fails_now() ? NULL : __real_tsearch(key, root, compare);
}

static __thread unsigned long mutexes_locked;

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
	mutexes_locked++;
	return __real_pthread_mutex_lock(mutex);
}

unsigned long mutexes_locked_by(void (*body)(void *), void *argument)
{
	mutexes_locked = 0;
	body(argument);
	return mutexes_locked;
}

struct confined {
	void (*body)(void *argument);
	void *argument;
	bool finished;
};

/* Where the kernel has no seccomp, the count of ioctls is the only check. */
static void *run_confined(void *data)
{
	struct confined *confined = data;

	prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
	confined->body(confined->argument);
	confined->finished = !ioctls_made;
	syscall(SYS_exit, 0);
	return NULL;
}

void without_system_calls(void (*body)(void *), void *argument)
{
	struct confined confined = { body, argument, false };
	pthread_t thread;

	CHECK_OK(-pthread_create(&thread, NULL, run_confined, &confined));
	CHECK_OK(-pthread_join(thread, NULL));
	if (!confined.finished)
		FAIL("a system call was made");
}

struct numbered {
	pthread_t thread;
	void (*body)(unsigned int number);
	unsigned int number;
};

static void *run_numbered(void *data)
{
	struct numbered *numbered = data;

	numbered->body(numbered->number);
	return NULL;
}

void in_threads(unsigned int count, void (*body)(unsigned int))
{
	struct numbered threads[16];

	CHECK_LE(count, ARRAY_SIZE(threads));
	for (unsigned int i = 0; i < count; i++) {
		threads[i] = (struct numbered){ .body = body, .number = i };
		CHECK_OK(-pthread_create(&threads[i].thread, NULL, run_numbered, &threads[i]));
	}
	for (unsigned int i = 0; i < count; i++)
		CHECK_OK(-pthread_join(threads[i].thread, NULL));
}

unsigned int node_mappings(void)
{
	char *maps = read_text("/proc/self/maps");
	unsigned int count = 0;

	for (char *at = maps; (at = strstr(at, " " DEFAULT_NODE)); at++)
		count++;
	free(maps);
	return count;
}
