# SPDX-License-Identifier: MIT
"""Clients for the guest tests to look at, and a fresh region for them to act in."""

import errno
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness import M, report, run

REGION = "stage"
NODE = f"/dev/devmempool-{REGION}"
BASE = 1 << 40
ALICE, BOB = 4001, 4002
HOSTILE = 'a\033[2J\r<"\\&>\udcff'  # the actor makes a newline of \r

# The tree may be where other users cannot go.
programs = tempfile.TemporaryDirectory()
os.chmod(programs.name, 0o755)
for program in "devmempoolctl", "ctl_actor":
    shutil.copy(shutil.which(program), programs.name)
os.environ["PATH"] = f"{programs.name}:{os.environ['PATH']}"

CGROUPS = Path("/sys/fs/cgroup")

actors, cgroups = [], []


def cgroup(name):
    """Makes one that lasts until the end of the test, and returns its name."""
    (CGROUPS / name).mkdir()
    cgroups.append(CGROUPS / name)
    return f"/{name}"


def move(pid, group):
    (CGROUPS / group[1:] / "cgroup.procs").write_text(str(pid))


def inside(group, user=ALICE):
    """Arguments for run() and its like, to act as a container does."""
    def enter():
        move(0, group)
        os.setuid(user)
    return {"preexec_fn": enter}


def line(verb, *numbers, text=""):
    return " ".join(map(str, [verb, *(*numbers, 0, 0, 0, 0)[:4], text])) + "\n"


class Actor:
    """A client of the stage, with one stream: number 1."""

    def __init__(self, name, user=0, group=None, region=REGION, descriptors=()):
        self.process = subprocess.Popen(["ctl_actor"], stdin=subprocess.PIPE, user=user, text=True,
                                        stdout=subprocess.PIPE, errors="surrogateescape",
                                        pass_fds=descriptors)
        actors.append(self)
        self.pid = self.process.pid
        if group:
            move(self.pid, group)
        self.do("name", text=name)
        self.client = self.do("open", text=region)
        self.stream = self.do("stream")

    def ask(self, verb, *numbers, text=""):
        self.process.stdin.write(line(verb, *numbers, text=text))
        self.process.stdin.flush()
        return int(self.process.stdout.readline())

    def do(self, verb, *numbers, text=""):
        answer = self.ask(verb, *numbers, text=text)
        assert answer >= 0, (verb, numbers, errno.errorcode[-answer])
        return answer

    def take(self, size, label="", session=0):
        return self.do("alloc", 1, size, 0, session, text=label)

    def fail(self, size, code, label=""):
        answer = self.ask("alloc", 1, size, text=label)
        assert answer == -code, (answer, errno.errorcode[code])

    def end(self):
        self.process.stdin.close()
        self.process.wait()


def stage(size=64 * M, *options):
    run("create", REGION, "--size", size,
        *(options or ["--backing", "device", "--base", BASE, "--multi-tenant"]))
    os.chmod(NODE, 0o666)
    os.environ["DEVMEMPOOL_REGION"] = REGION


def status(*options, **how):
    return report("status", *options, **how)["regions"][0]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def clear():
    os.environ.pop("DEVMEMPOOL_REGION", None)
    while actors:
        actors.pop().end()
    while cgroups:
        if (group := cgroups.pop()).exists():
            group.rmdir()
    run("release", "--all")
    if os.path.exists(NODE):
        run("release", "--all", "-r", REGION)
        until(lambda: not subprocess.run(["devmempoolctl", "destroy", REGION],
                                         capture_output=True).returncode)
