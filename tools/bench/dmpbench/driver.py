# SPDX-License-Identifier: MIT
"""What a kernel driver's job costs with its buffer named by handle, and as a dma-buf."""

import json
from collections.abc import Sequence

from .host import Figures, call, guest_output
from .report import Report, Table, Target, number
from .traces import Trace

PROGRAM = "build/bench/driver_cost"
SCRIPT = f"insmod $DEVMEMPOOL_MODULES/null_job.ko; {PROGRAM}; rmmod null_job"
# A stock kernel, since `bench` has no IOMMU.
GUEST = ["--kernel", "6.12", "--icount", "--insmod", "backing=none",
         "--module", "tools/bench/driver"]
MACHINES: dict[str, list[str]] = {"No IOMMU": [], "IOMMU": ["--iommu"]}
PARTS = {"job": "whole job", "buffer": "buffer alone"}


def measure(traces: Sequence[Trace]) -> Figures:
    call(["make", "-s", PROGRAM])
    return {name: json.loads(guest_output([*GUEST, *options], SCRIPT))
            for name, options in MACHINES.items()}


def share(cost: Figures) -> float:
    return float(cost["handle"] / cost["dmabuf"])


def report(figures: Figures) -> Report:
    return Report(
        tables=[Table("driver", "Instructions for a driver's job on one buffer of 64 KiB",
                      ("Case", "By handle", "As a dma-buf", "Ratio"),
                      [(f"{machine}, {name}", number(costs[part]["handle"]),
                        number(costs[part]["dmabuf"]), number(share(costs[part]), 2))
                       for machine, costs in figures.items() for part, name in PARTS.items()])],
        targets=[Target("Instructions for a driver's buffer by handle, divided by a dma-buf's",
                        max(share(costs["buffer"]) for costs in figures.values()),
                        "at most", 0.2, 2)])
