# SPDX-License-Identifier: MIT
"""Whether a lease lasts: with very many blocks, beside a monitor, and beside a neighbour."""

from collections.abc import Sequence

from .host import REPO, Failure, Figures, call, in_guest
from .library import ICOUNT
from .report import Report, Table, Target, number
from .traces import Trace

PROGRAM = "build/bench/churn_cost"
LIVE = ("1000", "50000", "1000000")
WATCHED = ("2000", "16000")
MONITORS = ("status", "metrics")
BESIDE_NEIGHBOUR = "200"


def measure(traces: Sequence[Trace]) -> Figures:
    call(["make", "-s", PROGRAM])
    commands = {monitor: ["devmempoolctl", monitor] if monitor in MONITORS else []
                for monitor in ("none", *MONITORS)}
    jobs = [*(["live", live] for live in LIVE),
            *(["watched", live, *command] for live in WATCHED for command in commands.values()),
            ["neighbour", BESIDE_NEIGHBOUR]]
    results = iter(in_guest([*ICOUNT, "--mem", "2G"], [[REPO / PROGRAM, *job] for job in jobs]))
    figures: Figures = {
        "live": {live: next(results) for live in LIVE},
        "watched": {live: {name: next(results) for name in commands} for live in WATCHED},
        "neighbour": next(results)}
    if not all(row[name]["reports"] for row in figures["watched"].values() for name in MONITORS):
        raise Failure("the client finished before its monitor ran")
    return figures


def report(figures: Figures) -> Report:
    live, watched = figures["live"], figures["watched"]
    growth = {count: row["ns"] / live[LIVE[0]]["ns"] for count, row in live.items()}
    monitored = [(count, name, row[name], row[name]["held"] / row["none"]["held"])
                 for count, row in watched.items() for name in row]
    return Report(
        tables=[
            Table("live", "Instructions to free a random block and allocate another, with a lease",
                  ("Live blocks", "Mean", "Times the first", "System calls", "Dearest call"),
                  [(number(int(count)), number(row["ns"]), number(growth[count], 2),
                    number(row["calls"], 4), number(row["dearest"]))
                   for count, row in live.items()]),
            Table("monitor", "The same beside a monitor at 100 Hz",
                  ("Live blocks", "Monitor", "Mean", "System calls", "Peak held, times unwatched"),
                  [(number(int(count)), f"`{name}`" if name in MONITORS else name,
                    number(row["ns"]), number(row["calls"], 4), number(held, 3))
                   for count, name, row, held in monitored]),
            Table("taken", "After a neighbour has taken idle pages",
                  ("Blocks", "System calls in all"),
                  [("The next 100,000", number(figures["neighbour"]["calls"]))]),
        ],
        targets=[
            Target("Instructions with up to 1,000,000 leased blocks, divided by those with 1,000",
                   max(growth.values()), "at most", 2, 2),
            Target("Instructions for the dearest call, with up to 1,000,000 blocks",
                   max(row["dearest"] for row in live.values()), "at most", 200_000),
            Target("System calls for a block beside a monitor at 100 Hz",
                   max(row["calls"] for _, _, row, _ in monitored), "under", 0.01, 4),
            Target("Peak held beside a monitor, divided by that with none",
                   max(held for *_, held in monitored), "at most", 1.01, 3),
            Target("System calls after a neighbour has taken idle pages",
                   figures["neighbour"]["calls"], "at most", 1),
        ])
