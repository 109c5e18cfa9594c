# SPDX-License-Identifier: MIT
"""The host's side of things: paths, the cache, locks and child processes."""

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

VM = Path(__file__).resolve().parent.parent
REPO = VM.parent.parent
BUILD = REPO / "build"
CACHE = Path(
    os.environ.get("DEVMEMPOOL_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "devmempool"
).resolve()
CPUS = len(os.sched_getaffinity(0))

# What a calling make leaves in the environment would steer the builds started here.
MAKE_VARIABLES = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEOVERRIDES", "O", "VARIANT", "KDIR",
                  "ARCH", "CROSS_COMPILE")


class Failure(Exception):
    """Ends the program with a message, and with a status that commands rarely use."""

    def __init__(self, message: str, status: int = 125) -> None:
        super().__init__(message)
        self.status = status


def enter(main: Callable[[], int]) -> None:
    """Run a program's main(), so that it cleans up however it is asked to stop."""
    for name in MAKE_VARIABLES:
        os.environ.pop(name, None)
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main())
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (Failure, OSError) as error:
        print(f"{sys.argv[0]}: {error}", file=sys.stderr)
        sys.exit(error.status if isinstance(error, Failure) else 125)


def announce(message: str) -> None:
    """Say why there will be a wait. A warm run says nothing."""
    print(message, file=sys.stderr, flush=True)


def call(*command: str | Path, cwd: Path | None = None) -> str:
    """Return a command's output; show it only if the command fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, errors="replace", check=False)
    if done.returncode:
        raise Failure(f"{shlex.join(words)} failed:\n{done.stdout[-4000:]}{done.stderr[-20000:]}")
    return done.stdout


def need(*groups: str) -> None:
    """Install these groups of tools/vm/packages."""
    if subprocess.run([VM / "need", *groups], check=False).returncode:
        raise Failure(f"could not install the packages for: {' '.join(groups)}")


def packages(group: str) -> list[str]:
    lines = (line.split() for line in (VM / "packages").read_text().splitlines())
    return sorted({name for words in lines if words[:1] == [group] for name in words[1:]})


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other runs away from path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def stamp_of(folder: Path) -> Path:
    return folder / ".made-from"


def ensure(folder: Path, key: str, make: Callable[[], None], *, incremental: bool = False) -> None:
    """Have make() fill folder, unless it has already done so, to the end, for this key."""
    stamp = stamp_of(folder)

    def current() -> bool:
        try:
            return stamp.read_text() == key
        except FileNotFoundError:
            return False

    if current():
        return
    with locked(folder):
        if current():
            return
        stamp.unlink(missing_ok=True)
        if not incremental and folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(exist_ok=True)
        make()
        stamp.write_text(key)
