// SPDX-License-Identifier: MIT
/* devmempoolctl record */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/output.h"
#include "cli/report.h"
#include "cli/size.h"
#include "command.h"
#include "region/recorder.h"
#include "trace/write.h"

#define MAX_BUFFER	(1 << 20)
#define PAUSE_SECONDS	0.01
/* How long to go on reading after the recording ends, if other clients keep the events coming. */
#define LAST_DRAINS	1024

static u64 pid, buffer = MAX_BUFFER / 4;
static bool every_client;
static volatile sig_atomic_t interrupted;

static const struct option_spec options[] = {
	{ "pid", "PID", option_positive, &pid, "a running process, until it ends or Ctrl-C", 'p' },
	{ "all", NULL, option_flag, &every_client, "every client that you may see", 'a' },
	{ "buffer", "EVENTS", option_positive, &buffer, "events kept between reads; up to 1048576",
	  0 },
	{ 0 }
};

/* The command that is being recorded. */
struct child {
	pid_t pid;
	int gate;	/* a pipe: the command starts when a byte is written to it */
	int status;
};

static void on_signal(int number)
{
	interrupted = number;
}

static void child_prepare(struct child *child, char **argv, const struct region_node *node,
			  bool trace_on_stdout)
{
	int gate[2];
	char byte;

	signal(SIGCHLD, SIG_DFL);
	fflush(NULL);
	child->pid = pipe2(gate, O_CLOEXEC) ? -1 : fork();
	if (child->pid < 0)
		die(EXIT_REFUSED, "cannot start a process: %s", strerror(errno));
	close(gate[!child->pid]);
	child->gate = gate[1];
	if (child->pid)
		return;
	if (read(gate[0], &byte, 1) != 1)
		_exit(EXIT_REFUSED);
	if (trace_on_stdout)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	if (region_choice())
		setenv("DEVMEMPOOL_REGION", node->path, 1);
	execvp(argv[0], argv);
	warn("cannot run %s: %s", argv[0], strerror(errno));
	_exit(127);
}

/* A zombie has ended too, and kill() would not say so. */
static bool is_running(u64 process)
{
	char *path = must_format("/proc/%llu/stat", process), text[128] = "", *name_end;
	FILE *file = fopen(path, "re");

	free(path);
	if (!file)
		return process <= INT32_MAX && (!kill(process, 0) || errno == EPERM);
	name_end = fread(text, 1, sizeof(text) - 1, file) ? strrchr(text, ')') : NULL;
	fclose(file);
	return name_end && strncmp(name_end, ") Z", 3);
}

static bool is_over(struct child *child)
{
	if (!child->pid)
		return interrupted || (pid && !is_running(pid));
	/* Ctrl-C reaches the command by itself, and its last frees belong in the trace. */
	if (interrupted && interrupted != SIGINT)
		kill(child->pid, interrupted);
	interrupted = 0;
	return waitpid(child->pid, &child->status, WNOHANG);
}

static void follow(struct recorder *recorder, struct child *child)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGHUP, &action, NULL);
	if (child->pid && write(child->gate, "", 1) != 1)
		die(EXIT_REFUSED, "cannot start the command: %s", strerror(errno));
	if (!child->pid)
		warn("recording; Ctrl-C ends it");
	while (!is_over(child))
		if (!recorder_drain(recorder))
			sleep_seconds(PAUSE_SECONDS);
	for (int i = 0; i < LAST_DRAINS && recorder_drain(recorder); i++)
		;
}

static int conclude(const struct recorder *recorder, const struct child *child, FILE *out)
{
	u64 events = recorder->allocations + recorder->frees;

	report_begin(out);
	report_count("events", NULL, events);
	report_count("allocations", NULL, recorder->allocations);
	report_count("live_at_start", NULL, recorder->earlier);
	report_count("peak_requested", NULL, recorder->peak_requested);
	report_count("lost", NULL, recorder->lost);
	report_say("Recorded %llu event%s; the peak is %s", events, plural(events),
		   human_size(recorder->peak_requested));
	report_end();
	if (!events && !every_client)
		warn("if a child process or another user does the allocating, use --all or sudo");
	if (recorder->lost)
		warn("%llu events were lost, so the trace is incomplete: try a larger --buffer",
		     recorder->lost);
	if (WIFSIGNALED(child->status))
		warn("the command ended with signal %d", WTERMSIG(child->status));
	else if (child->status)
		warn("the command exited with %d", WEXITSTATUS(child->status));
	return recorder->lost || child->status ? EXIT_NEGATIVE : EXIT_OK;
}

static int run(int argc, char **argv)
{
	struct region_node node;
	struct recorder recorder = { .node = &node };
	struct child child = { 0 };
	bool on_stdout;
	char *source;

	if (pid ? argc || every_client : !argc && !every_client)
		die(EXIT_BAD_INPUT,
		    "record needs '-- COMMAND', --all or both; or else --pid alone");
	if (buffer > MAX_BUFFER)
		die(EXIT_BAD_INPUT, "--buffer: %llu is more than %d", buffer, MAX_BUFFER);
	if (pid && !is_running(pid))
		die(EXIT_NEGATIVE, "there is no process %llu", pid);
	node_open(&node, region_choice());
	recorder.out = output_open();
	on_stdout = recorder.out == stdout;
	if (argc)
		child_prepare(&child, argv, &node, on_stdout);
	source = must_format("recorded in region %s%s%s", node.info.out_name,
			     argc ? " from " : "", argc ? argv[0] : "");
	write_header(recorder.out, source);
	free(source);
	recorder_start(&recorder, every_client ? 0 : pid ?: (u64)child.pid, buffer);
	follow(&recorder, &child);
	/* A command that could not be run must not cost the user an earlier recording. */
	if (!recorder.allocations && WIFEXITED(child.status) && WEXITSTATUS(child.status) == 127)
		exit(EXIT_BAD_INPUT);
	output_close(recorder.out);
	recorder_release(&recorder);
	node_close(&node);
	return conclude(&recorder, &child, on_stdout ? stderr : stdout);
}

const struct command record_command = {
	.name = "record",
	.arguments = "[-- COMMAND...]",
	.summary = "Capture a program's allocations as a trace",
	.details = "Takes the clients that the process itself opens; for its children's, add\n"
		   "--all. Exits with 1 if events were lost or the command failed. If the trace\n"
		   "goes to standard output, all else goes to standard error.",
	.examples = "record -o model.trace.gz -- ./infer model.bin\n"
		    "record --pid 4242 -o server.trace",
	.options = { options, output_options, region_options, json_options },
	.max_arguments = ANY_NUMBER,
	.run = run,
};
