# SPDX-License-Identifier: MIT
"""Running programs, on the host and in guests."""

import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parents[3]
OUTPUT = REPO / "build/bench"
GUEST_SECONDS = 3600
# With these, make would build other tools than the native ones in build/, which the guests run.
BUILD_VARIABLES = ("O", "VARIANT", "CROSS_COMPILE")

Figures = dict[str, Any]
Command = Sequence[str | Path]


class Failure(Exception):
    """Something could not be measured."""


def call(command: Command) -> str:
    """Return the command's output. Its messages go to ours."""
    words = [str(word) for word in command]
    inherited = {name: value for name, value in os.environ.items()
                 if not name.startswith(("MAKE", "MFLAGS")) and name not in BUILD_VARIABLES}
    done = subprocess.run(words, cwd=REPO, env=inherited, text=True,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise Failure(f"status {done.returncode} from {shlex.join(words)[:200]}")
    return done.stdout


def guest_output(options: Command, script: str) -> str:
    return call([REPO / "tools/vm/run", "--make", "", "--timeout", str(GUEST_SECONDS), *options,
                 "--", "sh", "-ec", script])


def in_guest(options: Command, commands: Sequence[Command]) -> list[Figures]:
    """Run the commands in one boot, and return the lines of JSON that they print."""
    script = "\n".join(shlex.join(map(str, command)) for command in commands)
    return [json.loads(line) for line in guest_output(options, script).splitlines()]


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    return (f"{facts['model name']}, family {facts['cpu family']} model {facts['model']}, "
            f"{float(facts['cpu MHz']) / 1000:.1f} GHz")
