// SPDX-License-Identifier: MIT
/*
 * Preloaded into UML, which has room for 2,696 bytes of a process's FPU state. A CPU with AMX has
 * more, and the host's kernel refuses to set part of it. No guest process uses the rest, so
 * padding it with zeroes loses nothing.
 */
#include <dlfcn.h>
#include <elf.h>
#include <linux/ptrace.h>
#include <string.h>
#include <sys/types.h>
#include <sys/uio.h>

static long (*libc_ptrace)(int request, pid_t pid, void *address, void *data);

__attribute__((constructor)) static void find_libc_ptrace(void)
{
	libc_ptrace = dlsym(RTLD_NEXT, "ptrace");
}

long ptrace(int request, pid_t pid, void *address, void *data)
{
	/* The host reads only as much as its CPU has. */
	static char state[65536];
	struct iovec padded = { state, sizeof(state) };
	const struct iovec *given = data;

	if (request != PTRACE_SETREGSET || (long)address != NT_X86_XSTATE)
		return libc_ptrace(request, pid, address, data);
	memcpy(state, given->iov_base, given->iov_len);
	return libc_ptrace(request, pid, address, &padded);
}
