# SPDX-License-Identifier: MIT
"""Boot a guest, relay its command's input and output, and judge how it ended.

The two sides talk through files in a shared folder; guest/supervise lists them.
"""

import contextlib
import os
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

from . import console, initramfs
from .host import VM, Failure
from .machine import Machine

TIMED_OUT = 124


class Guest:
    def __init__(self, machine: Machine, scratch: Path) -> None:
        self.machine = machine
        self.scratch = scratch
        self.share = scratch / "share"
        self.console = scratch / "console"
        (self.share / "modules").mkdir(parents=True)
        for name in ("stdin", "stdout", "stderr"):
            (self.share / name).touch()

    def run(self, settings: dict[str, str], userland: Path, timeout: float) -> int:
        """Return the command's status. settings become the guest scripts' variables."""
        shares = {"root": Path("/"), "cwd": Path.cwd(), "vm": self.share}
        settings = settings | {f"share_{tag}": str(path) for tag, path in shares.items()}
        files = {path.name: path.read_bytes() for path in (
            VM / "guest/init", VM / "guest/supervise", userland / "bin/busybox",
            *self.machine.kernel.folder.glob("boot-modules/*.ko"))}
        files["settings"] = os.fsencode(
            "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items()))
        initramfs.write(self.scratch / "initramfs", files)
        command = self.machine.command(self.scratch / "initramfs", shares, self.scratch)

        threading.Thread(target=self._feed_stdin, daemon=True).start()
        with self.console.open("wb") as log, subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command], stdin=subprocess.PIPE, stdout=log,
                stderr=log, bufsize=0, start_new_session=True) as process:
            try:
                finished = self._relay_output(process, timeout)
                if not finished:
                    show_stuck_tasks(process)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if not finished:
            raise Failure(f"the guest did not finish in {timeout:g} s (--timeout). Its log:\n"
                          f"{console.complaint(self.log()) or console.tail(self.log())}", TIMED_OUT)
        return self._judge()

    def log(self) -> str:
        return self.console.read_text(errors="replace") if self.console.exists() else ""

    def _read(self, name: str) -> str:
        path = self.share / name
        return path.read_text(errors="replace").strip() if path.exists() else ""

    def _feed_stdin(self) -> None:
        """Pass on a file or a pipe. Waiting for one would disturb a count of instructions."""
        with contextlib.suppress(OSError):
            mode = os.fstat(0).st_mode
            if stat.S_ISREG(mode) or (stat.S_ISFIFO(mode) and not self.machine.icount):
                with open(0, "rb", 0, closefd=False) as source, \
                        (self.share / "stdin").open("wb", 0) as copy:
                    shutil.copyfileobj(source, copy)
        with contextlib.suppress(OSError):
            (self.share / "stdin-ended").touch()

    def _relay_output(self, process: subprocess.Popen[bytes], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        with (self.share / "stdout").open("rb") as out, (self.share / "stderr").open("rb") as err:
            while True:
                finished = process.poll() is not None
                for source, sink in ((out, sys.stdout.buffer), (err, sys.stderr.buffer)):
                    shutil.copyfileobj(source, sink)
                    sink.flush()
                if finished or (time.monotonic() > deadline and process.poll() is None):
                    return finished
                time.sleep(0.05)

    def _judge(self) -> int:
        log = self.log()
        if complaint := console.complaint(log):
            raise Failure(f"the kernel complained:\n{complaint}")
        if problem := self._read("problem"):
            raise Failure(f"{problem}\nThe kernel's log ends:\n{self._read('dmesg')}")
        if leaks := self._read("leaks"):
            if text_start := self._read("text-start"):
                leaks = console.name_addresses("\n".join(leaks.splitlines()[:200]),
                                               self.share / "modules/devmempool.ko",
                                               int(text_start, 16))
            raise Failure(f"kmemleak found leaks:\n{leaks}")
        if not (status := self._read("status")):
            raise Failure(f"the guest stopped early. Its log:\n{console.tail(log)}")
        return int(status)


def show_stuck_tasks(process: subprocess.Popen[bytes]) -> None:
    """Press SysRq on QEMU's console: log everything, show blocked tasks, show busy CPUs."""
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        for key in (b"8", b"w", b"l"):
            process.stdin.write(b"\x01b" + key)
            time.sleep(1)
