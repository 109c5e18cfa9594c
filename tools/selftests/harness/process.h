/* SPDX-License-Identifier: MIT */
/* Children, users, commands and the kernel's text files. */
#ifndef HARNESS_PROCESS_H
#define HARNESS_PROCESS_H

#include <sys/types.h>

#include "check.h"

#define ALICE	1001
#define BOB	1002

/* Runs the statement that follows in a child, whose id goes to @pid: IN_CHILD(pid) { ... } */
#define IN_CHILD(pid)	for ((pid) = CHECK_SYS(fork()); !(pid); _exit(EXIT_SUCCESS))

/* Waits for a child, which must have passed. */
void child_join(pid_t pid);
/* Ends a child with SIGKILL, and waits for it. */
void child_kill(pid_t pid);
/* Whether a process or thread is blocked in an ioctl, and a wait for that. */
bool is_in_ioctl(pid_t id);
void wait_until_in_ioctl(pid_t id);

/* A counter for ordering the steps of several processes; make it before the fork. */
int *steps_create(void);
void step_reach(int *steps, int step);
void step_await(const int *steps, int step);

/* For good, and with no capability left. */
void become_user(uid_t uid);

/* The exit status of a shell command. Its output goes to stderr. */
PRINTF_LIKE(1) int shell(const char *format, ...);
/* A whole file, NUL-terminated and from malloc(). */
PRINTF_LIKE(1) char *read_text(const char *path_format, ...);
/* 0 or a negative errno. */
int write_text(const char *path, const char *text);
/* A figure of /proc/meminfo, in bytes. */
uint64_t memory_figure(const char *key);

/* Whether poll() finds input, without waiting. */
bool is_readable(int fd);

/* The kernel's log from now on, and the lines that it has gained since the last read. */
int kernel_log_open(void);
char *kernel_log_read(int log);

#endif
