// SPDX-License-Identifier: MIT
#include <grp.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "harness.h"

#define FORMATTED(format) ({				\
	va_list args_;					\
	char *text_;					\
	va_start(args_, format);			\
	CHECK_SYS(vasprintf(&text_, format, args_));	\
	va_end(args_);					\
	text_;						\
})

void child_join(pid_t pid)
{
	int status;

	CHECK_SYS(waitpid(pid, &status, 0));
	if (WIFSIGNALED(status))
		FAIL("a child was ended by SIG%s", sigabbrev_np(WTERMSIG(status)));
	if (status)
		FAIL("a child failed");
}

void child_kill(pid_t pid)
{
	int status;

	CHECK_SYS(kill(pid, SIGKILL));
	CHECK_SYS(waitpid(pid, &status, 0));
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

bool is_in_ioctl(pid_t id)
{
	char *call = read_text("/proc/%d/syscall", id);
	char *stat = read_text("/proc/%d/stat", id);
	bool blocked = atoi(call) == SYS_ioctl && !strncmp(strrchr(stat, ')'), ") S", 3);

	if (!strncmp(strrchr(stat, ')'), ") Z", 3))
		FAIL("process %d ended instead of waiting", id);
	free(call);
	free(stat);
	return blocked;
}

void wait_until_in_ioctl(pid_t id)
{
	EVENTUALLY(is_in_ioctl(id));
}

int *steps_create(void)
{
	return shared_memory(sizeof(int));
}

void step_reach(int *steps, int step)
{
	__atomic_store_n(steps, step, __ATOMIC_RELEASE);
}

void step_await(const int *steps, int step)
{
	EVENTUALLY(verdict->failed || __atomic_load_n(steps, __ATOMIC_ACQUIRE) >= step);
	if (verdict->failed)
		_exit(EXIT_FAILURE);
}

void become_user(uid_t uid)
{
	CHECK_SYS(setgroups(0, NULL));
	CHECK_SYS(setresgid(uid, uid, uid));
	CHECK_SYS(setresuid(uid, uid, uid));
	/* Otherwise /proc/self would stay root's. */
	CHECK_SYS(prctl(PR_SET_DUMPABLE, 1));
}

int shell(const char *format, ...)
{
	char *command = FORMATTED(format);
	int status;
	pid_t pid;

	IN_CHILD(pid) {
		dup2(STDERR_FILENO, STDOUT_FILENO);
		CHECK_SYS(execl("/bin/sh", "sh", "-c", command, NULL));
	}
	CHECK_SYS(waitpid(pid, &status, 0));
	free(command);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Until the end of a file, or of what a non-blocking one has for now. */
static char *read_rest(int fd)
{
	char *text, chunk[8192];
	size_t length;
	FILE *out = open_memstream(&text, &length);
	ssize_t got;

	CHECK(out);
	while ((got = read(fd, chunk, sizeof(chunk))) > 0)
		fwrite(chunk, 1, got, out);
	if (got && errno != EAGAIN)
		FAIL("read: %m");
	fclose(out);
	return text;
}

char *read_text(const char *path_format, ...)
{
	char *path = FORMATTED(path_format), *text;
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		FAIL("%s: %m", path);
	text = read_rest(fd);
	close(fd);
	free(path);
	return text;
}

int write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC), result;

	if (fd < 0)
		return -errno;
	result = write(fd, text, strlen(text)) < 0 ? -errno : 0;
	close(fd);
	return result;
}

uint64_t memory_figure(const char *key)
{
	char *text = read_text("/proc/meminfo"), *line = strstr(text, key);
	uint64_t kib;

	CHECK(line);
	kib = strtoull(strchr(line, ':') + 1, NULL, 10);
	free(text);
	return kib * KIB;
}

bool is_readable(int fd)
{
	struct pollfd request = { .fd = fd, .events = POLLIN };

	CHECK_SYS(poll(&request, 1, 0));
	return request.revents & POLLIN;
}

int kernel_log_open(void)
{
	int log = CHECK_SYS(open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC));

	CHECK_SYS(lseek(log, 0, SEEK_END));
	return log;
}

char *kernel_log_read(int log)
{
	return read_rest(log);
}
