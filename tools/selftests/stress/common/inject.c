// SPDX-License-Identifier: MIT
#include "inject.h"

#define DEBUGFS		"/sys/kernel/debug/"
/* Where x86-64 puts modules when its addresses are not randomised. */
#define MODULES_START	"0xffffffffa0000000"

static void set_knob(const char *kind, const char *knob, const char *value)
{
	char path[100];

	snprintf(path, sizeof(path), DEBUGFS "%s/%s", kind, knob);
	context("%s", path);
	CHECK_OK(write_text(path, value));
}

bool inject_set_up(bool modules_only)
{
	static const char *const kinds[] = { "failslab", "fail_page_alloc", "fail_usercopy" };

	if (access(DEBUGFS "failslab", F_OK))
		return false;
	set_knob("failslab", "ignore-gfp-wait", "N");
	set_knob("fail_page_alloc", "ignore-gfp-wait", "N");
	set_knob("fail_page_alloc", "ignore-gfp-highmem", "N");
	set_knob("fail_page_alloc", "min-order", "0");
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		set_knob(kinds[i], "verbose", "0");
		set_knob(kinds[i], "require-start", modules_only ? MODULES_START : "0");
	}
	return true;
}

int inject_open(void)
{
	return open("/proc/thread-self/fail-nth", O_RDWR | O_CLOEXEC);
}

void inject_arm(int injector, unsigned int nth)
{
	char text[16];

	CHECK_SYS(pwrite(injector, text, snprintf(text, sizeof(text), "%u", nth), 0));
}

/* The failure may strike these very calls, which shows that it had not come before. */
bool inject_disarm(int injector)
{
	char left[16] = "";
	bool came = pread(injector, left, sizeof(left), 0) > 0 && *left == '0';

	if (!came && pwrite(injector, "0", 1, 0) < 0)
		CHECK_SYS(pwrite(injector, "0", 1, 0));
	return came;
}
