// SPDX-License-Identifier: MIT
/* Usage, in an x86-64 guest: lock_watch COMMAND... Has plugin.c watch while the command runs. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "message.h"

#define RETURN_INSTRUCTION	0xc3

static void find_functions(uint64_t addresses[FUNCTIONS])
{
	static const char * const names[FUNCTIONS] = FUNCTION_NAMES;
	FILE *symbols = fopen("/proc/kallsyms", "re");
	uint64_t address;
	char name[512];

	if (!symbols)
		err(1, "/proc/kallsyms");
	while (fscanf(symbols, "%" SCNx64 " %*c %511s%*[^\n]", &address, name) == 2)
		for (int i = 0; i < FUNCTIONS; i++)
			if (!strcmp(name, names[i]))
				addresses[i] = address;
	fclose(symbols);
	for (int i = 0; i < FUNCTIONS; i++)
		if (!addresses[i])
			errx(1, "the kernel and the module have no out-of-line %s()", names[i]);
}

static void send_byte(uint8_t byte)
{
	((void (*)(void))(uintptr_t)(MESSAGE_ADDRESS + byte))();
}

int main(int argc, char **argv)
{
	uint64_t addresses[FUNCTIONS] = {};
	void *page;
	int status;
	pid_t pid;

	if (argc < 2)
		errx(2, "usage: lock_watch COMMAND...");
	find_functions(addresses);
	page = mmap((void *)(uintptr_t)MESSAGE_ADDRESS, MESSAGE_VALUES, PROT_WRITE | PROT_EXEC,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	if (page == MAP_FAILED)
		err(1, "cannot map the page for messages");
	memset(page, RETURN_INSTRUCTION, MESSAGE_VALUES);
	for (int i = 0; i < FUNCTIONS; i++)
		for (int shift = 56; shift >= 0; shift -= 8)
			send_byte(addresses[i] >> shift);

	pid = fork();
	if (!pid) {
		execvp(argv[1], argv + 1);
		err(127, "%s", argv[1]);
	}
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		err(1, "cannot run %s", argv[1]);
	send_byte(0);
	return !!status;
}
