# SPDX-License-Identifier: MIT
"""Run workloads on the pool and the kernel's own range allocators, through kernel/ under UML."""

from collections.abc import Sequence
from pathlib import Path

from . import workload
from .host import REPO, Figures, in_guest
from .traces import Trace

OURS = "devmempool"
PEERS = ("gen_pool", "drm_mm", "drm_buddy")


def run_workloads(action: str, paths: Sequence[Path]) -> list[Figures]:
    """The action is a parameter of kernel/main.c."""
    options = ["--kernel", "uml-bench", "--mem", "2G", "--no-insmod",
               "--module", "tools/bench/kernel"]
    return in_guest(options, [[REPO / "tools/bench/pool.sh", action, *paths]])


def workload_of(trace: Trace) -> Path:
    path = trace.path.with_suffix(".workload")
    with trace.path.open() as lines:
        workload.write_trace(path, lines)
    return path
