// SPDX-License-Identifier: MIT
/* Alone in its file, so that the linker leaves it out for a program with its own. */
#include "check.h"

int main(int argc, char **argv)
{
	return run_tests(argc, argv);
}
