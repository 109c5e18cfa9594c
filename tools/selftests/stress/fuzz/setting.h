/* SPDX-License-Identifier: MIT */
#ifndef FUZZ_SETTING_H
#define FUZZ_SETTING_H

#include "harness.h"

/* A number from the environment. */
static inline unsigned int setting(const char *name, unsigned int otherwise)
{
	const char *text = getenv(name);
	unsigned long value;
	char *end;

	if (!text || !*text)
		return otherwise;
	value = strtoul(text, &end, 10);
	if (*end || value > INT32_MAX)
		FAIL("%s=%s is not a whole number", name, text);
	return value;
}

#endif
