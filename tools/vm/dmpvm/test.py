# SPDX-License-Identifier: MIT
"""Run the tests declared in tools/*/tests.toml, and count their results."""

import argparse
import fnmatch
import math
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock

from . import registry, run, tap
from .host import BUILD, CPUS, REPO, VM, Failure, need
from .kernels import DEFAULT, KERNELS
from .registry import HOST, TIERS, Test

LOGS = BUILD / "test-logs"
BOOT_SECONDS = 300
# When time is short, these come first.
BY_WORTH = [DEFAULT, "6.1", "debug", "7.3", "arm64", "armhf", HOST, *KERNELS]
# What guest/batch prints around each test.
SECTION = re.compile(r"^@@ begin\n(.*?)(?:^@@ end ([^\n]*)$|\Z)", re.MULTILINE | re.DOTALL)


@dataclass
class Batch:
    """Tests that share a boot."""

    kernel: str
    m32: bool
    essential: bool  # part of `make test`, so never dropped for lack of time
    tests: list[Test] = field(default_factory=list)

    @property
    def place(self) -> str:
        return self.kernel + "-m32" * self.m32


def placements(test: Test, args: argparse.Namespace) -> Iterator[tuple[str, bool]]:
    """Each kernel that test is to run on, and whether with 32-bit tools."""
    if args.kernel:
        kernels = [kernel for kernel in test.kernels if kernel in args.kernel]
    else:
        kernels = test.kernels[:1] if args.tier == "test" else test.kernels
    if not args.m32:
        yield from ((kernel, False) for kernel in kernels)
    if test.m32 and (args.m32 or (args.tier == "all" and not args.coverage)):
        x86 = [name for name in kernels if name != HOST and KERNELS[name].arch == "x86_64"]
        yield from ((kernel, True) for kernel in x86[:1])


def plan(args: argparse.Namespace) -> list[Batch]:
    tests = registry.load()
    for pattern in args.names:
        if not fnmatch.filter((test.name for test in tests), pattern):
            raise Failure(f"no test is named {pattern}; see --list --tier all", 2)
    if args.names:
        tests = [t for t in tests if any(fnmatch.fnmatch(t.name, glob) for glob in args.names)]
    else:
        tests = [t for t in tests if TIERS.index(t.tier) <= TIERS.index(args.tier)]

    batches: dict[object, Batch] = {}
    for test in tests:
        for kernel, m32 in placements(test, args):
            essential = test.tier == "test" and kernel == test.kernels[0] and not m32
            key = (kernel, m32, essential, *test.run, (test.alone or kernel == HOST) and test.name)
            batches.setdefault(key, Batch(kernel, m32, essential)).tests.append(test)
    if not batches:
        raise Failure("no test matches", 2)
    return sorted(batches.values(),
                  key=lambda batch: -1 if batch.essential else BY_WORTH.index(batch.kernel))


class Session:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.total = tap.Tally()
        self.started = time.monotonic()
        self.reporting = Lock()
        self.stopping = Event()

    def seconds_left(self, batch: Batch) -> float:
        if batch.essential or not self.args.budget:
            return math.inf
        return float(self.started + 60 * self.args.budget - time.monotonic())

    def execute(self, batch: Batch, command: list[str],
                stderr: int | None = subprocess.PIPE) -> subprocess.CompletedProcess[str]:
        """Run a command, and stop it with all its children when the budget is spent."""
        if (seconds := self.seconds_left(batch)) < math.inf:
            command = ["timeout", "--kill-after=30", f"{max(seconds, 0) + 1:.0f}", *command]
        return subprocess.run(command, cwd=REPO, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=stderr, text=True, errors="replace", check=False)

    def prepare(self, batch: Batch) -> None:
        """Here, and not in the runner, so that the reason for a long wait is seen."""
        need("python", *(group for test in batch.tests for group in test.needs))
        if batch.kernel != HOST:
            command = [str(VM / "kbuild"), f"--kernel={batch.kernel}", "--print=kdir"]
            if self.execute(batch, command, None).returncode and self.seconds_left(batch) > 0:
                raise Failure(f"could not prepare kernel {batch.kernel}")

    def run_batch(self, batch: Batch) -> None:
        remaining = batch.tests
        try:
            if self.seconds_left(batch) > 0:
                self.prepare(batch)
            while remaining and self.seconds_left(batch) > 0:
                if self.stopping.is_set():
                    return
                remaining = remaining[self.run_some(batch, remaining):]
        except Failure as error:
            self.report(batch, "set-up", tap.Tally(failed=["could not start"]), str(error))
            return
        for test in remaining:
            self.report(batch, test.name, tap.Tally(skipped=["out of time (--budget)"]), "")

    def run_some(self, batch: Batch, tests: list[Test]) -> int:
        """Run tests until one takes the guest down, and return how many were tried."""
        command = [str(VM / "guest/batch"), "host" if batch.kernel == HOST else "guest"]
        for test in tests:
            command += [test.name, str(test.timeout), test.command]
        if batch.kernel == HOST:
            tools = run.build_tools(KERNELS[DEFAULT], m32=False, targets=["test-tools"])
            command = ["env", f"DEVMEMPOOL_BUILD={tools}", *command]
        else:
            timeout = BOOT_SECONDS + sum(test.timeout for test in tests)
            options = ["--m32"] * batch.m32
            if self.args.coverage:
                options.append(f"--coverage={self.args.coverage.resolve()}")
            command = [str(VM / "run"), f"--kernel={batch.kernel}", f"--timeout={timeout}",
                       *options, *tests[0].run, "--", *command]
        done = self.execute(batch, command)

        sections = SECTION.findall(done.stdout)
        cut_short = done.returncode and self.seconds_left(batch) <= 0
        if cut_short:
            sections = [(output, ending) for output, ending in sections if ending]
        for test, (output, ending) in zip(tests, sections, strict=False):
            trouble = None if ending == "ok" else ending or "never finished"
            self.report(batch, test.name, tap.count(output, trouble), output)
        if cut_short:
            return len(sections)
        if done.returncode or not sections:
            names = ", ".join(test.name for test in tests[:len(sections) or None])
            self.report(batch, f"{tests[0].name}.guest",
                        tap.Tally(failed=[f"the guest that ran {names} failed"]), done.stderr)
        return len(sections) or len(tests)

    def report(self, batch: Batch, name: str, tally: tap.Tally, output: str) -> None:
        log = LOGS / batch.place / f"{name}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(output)
        label = f"{name} [{batch.place}]"
        with self.reporting:
            self.total.add(tally, label)
            minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
            verdict = "FAIL" if tally.failed else "ok" if tally.passed else "skip"
            print(f"{minutes:2}:{seconds:02} {verdict:4} {label} ({tally})")
            if tally.failed or self.args.verbose:
                lines = output.splitlines()
                if not self.args.verbose:
                    lines = [line for line in lines if not line.startswith("ok ")][-250:]
                print(*(f"    {line}" for line in lines), f"    (all in {log})", sep="\n")
            print(end="", flush=True)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="run only these (globs), whatever their tier")
    add("--tier", choices=TIERS, default="test",
        help="test: the quick tests, each on its first kernel (the default); ci: more tests, on "
        "all their kernels; all: every test, and as 32-bit programs too")
    add("--kernel", action="append", choices=[HOST, *KERNELS], help="run only on this; repeatable")
    add("--m32", action="store_true", help="run only as 32-bit programs")
    add("--jobs", "-j", type=run.positive, default=min(CPUS, 8), metavar="N",
        help="guests at once (default %(default)s)")
    add("--budget", type=run.positive, metavar="MINUTES",
        help="after this long, stop and skip what `make test` would not run")
    add("--coverage", type=Path, metavar="DIR", help="passed to tools/vm/run")
    add("--list", action="store_true", help="show what would run, a line to a boot")
    add("--verbose", "-v", action="store_true", help="show the output of passing tests too")
    args = parser.parse_args(words)

    batches = plan(args)
    if args.list:
        for batch in batches:
            print(f"{batch.place:10}", *(test.name for test in batch.tests))
        return 0

    session = Session(args)
    pool = ThreadPoolExecutor(args.jobs)
    try:
        list(pool.map(session.run_batch, batches))
    finally:
        session.stopping.set()
        pool.shutdown(cancel_futures=True)
    for heading, names in (("skipped", session.total.skipped), ("FAILED", session.total.failed)):
        for name in names:
            print(f"{heading}: {name}")
    print(session.total)
    return 1 if session.total.failed else 0
