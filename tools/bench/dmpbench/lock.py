# SPDX-License-Identifier: MIT
"""How often several clients take the region's lock, and for how long, as a QEMU plugin sees it."""

import json
from collections.abc import Sequence

from . import clients, mixes
from .host import OUTPUT, Failure, Figures, in_guest
from .report import Report, Table, number
from .traces import Trace

# The watched guest is slow, so these are smaller than in the part that counts their cost.
CLIENTS, BLOCKS = 8, 10_000


def measure(traces: Sequence[Trace]) -> Figures:
    own = [trace for trace in traces if trace.name in mixes.OWN]
    workloads = {
        **{f"{CLIENTS} clients churn at {percent}% full": clients.churn(CLIENTS, percent, BLOCKS)
           for percent in clients.PERCENTS},
        **{mix: mixes.replay_in_room(paths)
           for mix, paths in mixes.for_calls(own, mixes.folder_for_traces()).items()}}
    # Relative, because a comma or a space in the path would split the argument.
    plugin = "-plugin build/bench/lock.so,out=build/bench/lock.jsonl"
    runs = in_guest(["--kernel", "bench", "--icount", "--insmod", clients.REGION, "--qemu", plugin],
                    [["lock_watch", *command] for command in workloads.values()])
    seen = [*map(json.loads, (OUTPUT / "lock.jsonl").read_text().splitlines())]
    if len(seen) != len(runs) or not all(holds["counted"] for holds in seen):
        raise Failure("the plugin did not see the region's lock taken and released")
    return {name: {"events": run["events"], **holds}
            for name, run, holds in zip(workloads, runs, seen, strict=True)}


def report(figures: Figures) -> Report:
    return Report(tables=[Table(
        "lock", "The region's lock",
        ("Workload", "Taken per event", "Mean instructions", "Most instructions", "Uncounted"),
        [(name, number(row["takes"] / row["events"], 4), number(row["total"] / row["counted"]),
          number(row["most"]), number(row["takes"] - row["counted"]))
         for name, row in figures.items()])])
