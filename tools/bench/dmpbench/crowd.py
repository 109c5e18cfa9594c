# SPDX-License-Identifier: MIT
"""Eight workloads that share a region, made from two of the project's traces."""

import gzip
from itertools import islice
from pathlib import Path

from .host import REPO

# Their peaks are alike, and vary from batch to batch.
SOURCES = ("cpu-minilm-infer-varbatch", "cpu-frcnn-infer-varres")
WORKLOADS = 8
EVENTS = 9000
# How many events after the one before it each workload starts.
DELAY = 662
# Two events that take next to no memory. Traces are interleaved evenly, so this passes time.
REST = ["a 1000000000 1 0\n", "f 1000000000 0\n"]


def shrink(line: str, divisor: int) -> str:
    words = line.split()
    if words[0] == "a":
        words[2] = str(-(-int(words[2]) // divisor))
    return " ".join(words) + "\n"


def write(folder: Path, divisor: int = 1) -> list[Path]:
    """They start in turn, so that copies of one trace do not peak together."""
    events = []
    for name in SOURCES:
        with gzip.open(REPO / f"tools/bench/traces/{name}.trace.gz", "rt") as lines:
            first = islice((line for line in lines if not line.startswith("#")), EVENTS)
            events.append([shrink(line, divisor) for line in first])
    rest = REST * (DELAY // len(REST))
    paths = [folder / f"crowd-{divisor}-{index}.trace" for index in range(WORKLOADS)]
    for index, path in enumerate(paths):
        path.write_text("".join(rest * index + events[index % len(events)]
                                + rest * (WORKLOADS - 1 - index)))
    return paths
