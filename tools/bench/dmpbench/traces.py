# SPDX-License-Identifier: MIT
"""The project's traces and the caller's, in the plain format."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .host import OUTPUT, REPO, Failure, call

CTL = REPO / "build/bin/devmempoolctl"


@dataclass(frozen=True)
class Trace:
    name: str
    path: Path
    peak: int


def from_plain(path: Path) -> Trace:
    summary = json.loads(call([CTL, "check", "--json", path]))
    return Trace(path.stem, path, summary["peak_requested"])


def load(extra: Sequence[Path], folder: Path = OUTPUT / "traces") -> list[Trace]:
    """A folder stands for its *.trace and *.trace.gz. A trace given twice counts once."""
    folder.mkdir(parents=True, exist_ok=True)
    traces: dict[str, Trace] = {}
    for given in (REPO / "tools/bench/traces", *extra):
        sources = [*given.glob("*.trace"), *given.glob("*.trace.gz")] if given.is_dir() else [given]
        if not sources:
            raise Failure(f"{given} has no traces")
        for source in sources:
            name = re.sub(r"(\.(trace|csv|json|pickle))?(\.gz)?$", "", source.name)
            lines = call([CTL, "convert", source.resolve()]).splitlines(keepends=True)
            events = "".join(line for line in lines if not line.startswith("#"))
            path = folder / f"{name}.trace"
            if name in traces and path.read_text() != events:
                raise Failure(f"two different traces are called {name}")
            path.write_text(events)
            traces[name] = from_plain(path)
    return [traces[name] for name in sorted(traces)]
