# SPDX-License-Identifier: MIT
"""The pool alone, at native speed under UML, beside the kernel's own range allocators."""

from collections.abc import Sequence
from statistics import geometric_mean

from . import workload
from .allocators import OURS, PEERS, run_workloads, workload_of
from .host import OUTPUT, Figures
from .report import Panel, Report, Table, Target, number
from .traces import Trace

LIVE_BLOCKS = (1_000, 100_000, 1_000_000)


def measure(traces: Sequence[Trace]) -> Figures:
    churns = [OUTPUT / f"churn-{blocks}.workload" for blocks in LIVE_BLOCKS]
    for path, blocks in zip(churns, LIVE_BLOCKS, strict=True):
        workload.write_churn(path, blocks)
    results = iter(run_workloads("time", [*map(workload_of, traces), *churns]))
    return {"traces": {trace.name: next(results) for trace in traces},
            "live_blocks": {str(blocks): next(results) for blocks in LIVE_BLOCKS}}


def cell(result: Figures, name: str, key: str) -> str:
    """A dagger says that the allocator ran out of time, and did only the first operations."""
    cut_short = result[name]["operations"] < result[OURS]["operations"]
    return number(result[name][key] / 1000) + (" †" if cut_short else "")


def report(figures: Figures) -> Report:
    traces, churns, names = figures["traces"], figures["live_blocks"], (OURS, *PEERS)
    leads = {trace: min(result[peer]["mean_ps"] for peer in PEERS) / result[OURS]["mean_ps"]
             for trace, result in traces.items()}
    lead = geometric_mean(leads.values())
    fewest, most = (churns[str(LIVE_BLOCKS[i])][OURS]["mean_ps"] for i in (0, -1))
    return Report(
        tables=[
            Table("pool-traces", "Nanoseconds per event of a trace",
                  ("Trace", *names, "Speed-up"),
                  [*((trace, *(cell(result, name, "mean_ps") for name in names),
                      number(leads[trace], 2)) for trace, result in traces.items()),
                   ("Geometric mean", *[""] * len(names), number(lead, 2))]),
            Table("pool-scale",
                  "Mean nanoseconds per operation, with the 99.9th percentile in brackets",
                  ("Live blocks", *names),
                  [(number(int(blocks)),
                    *(f"{cell(result, name, 'mean_ps')} ({number(result[name]['tail_ps'] / 1000)})"
                      for name in names)) for blocks, result in churns.items()]),
        ],
        targets=[
            Target("The pool's speed-up over the fastest other allocator", lead, "at least", 2, 2),
            Target("The pool's time with 1,000,000 live blocks, divided by that with 1,000",
                   most / fewest, "at most", 3, 2),
        ],
        panels=[Panel("Nanoseconds per event, the pool alone (fewer is better)", {
            trace: {name: result[name]["mean_ps"] / 1000 for name in names}
            for trace, result in traces.items()
        }, logarithmic=True)],
        headlines=[("The pool alone, ns per event of a trace",
                    number(geometric_mean(r[OURS]["mean_ps"] for r in traces.values()) / 1000),
                    f"the fastest: {number(lead, 1)} times as long")])
