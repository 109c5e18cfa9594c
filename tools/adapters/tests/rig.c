// SPDX-License-Identifier: MIT
#include <sched.h>
#include <sys/mount.h>

#include "rig.h"

struct dmp_figures adapter_figures(void)
{
	struct dmp_figures figures;

	CHECK_OK(dmp_get_figures(dmp_adapter_stream(), &figures));
	return figures;
}

void check_in_pool(const void *pointer, const char *label)
{
	struct dmp_details details;
	struct dmp_block block;
	uint64_t dev, expected;

	CHECK_OK(dmp_adapter_address(pointer, &dev));
	CHECK_OK(dmp_lookup(dmp_stream_pool(dmp_adapter_stream()), pointer, &block, &expected));
	CHECK_EQ(dev, expected);
	CHECK_OK(dmp_get_details(&block, &details));
	if (strcmp(details.label, label))
		FAIL("the label is '%s', not '%s'", details.label, label);
}

void hide_module(void)
{
	CHECK_SYS(unshare(CLONE_NEWNS));
	CHECK_SYS(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	CHECK_SYS(mount("none", "/dev", "tmpfs", 0, NULL));
	CHECK_SYS(mount("none", "/sys/module", "tmpfs", 0, NULL));
}

static int real_stderr;

void stderr_collect(void)
{
	real_stderr = CHECK_SYS(dup(STDERR_FILENO));
	CHECK_SYS(dup2(CHECK_SYS(memfd_create("stderr", 0)), STDERR_FILENO));
}

int stderr_count(const char *text)
{
	char *rest = read_text("/proc/self/fd/%d", STDERR_FILENO);
	int count = 0;

	CHECK_SYS(dup2(real_stderr, STDERR_FILENO));
	for (; (rest = strstr(rest, text)); rest++)
		count++;
	return count;
}
