# SPDX-License-Identifier: MIT
"""The time for a block of a real trace, at native speed under UML, beside VMA's virtual block."""

from collections.abc import Sequence

from .host import Figures, in_guest
from .library import average, build, calls
from .report import Panel, Report, Table, Target, number
from .traces import Trace

# Perturbing a trace raises its peak.
ROOM = 3
PASSES = ("repeated", "perturbed")
WAYS = {"plain": "devmempool", "vma": "VMA", "lagging": "In flight"}
# What each of our ways is called in a target, and the most of VMA's time that it may take.
GOALS = {"plain": ("a block", 0.6), "lagging": ("a block freed in flight", 1)}


def measure(traces: Sequence[Trace]) -> Figures:
    program, _ = build("trace_time")
    results = in_guest(["--kernel", "uml-bench", "--insmod", "backing=none"],
                       [[program, trace.path, str(ROOM * trace.peak)] for trace in traces])
    return {kind: {trace.name: result[kind] for trace, result in zip(traces, results, strict=True)}
            for kind in PASSES}


def report(figures: Figures) -> Report:
    columns = [(kind, way) for kind in PASSES for way in WAYS]
    means = {(kind, way): average(figures[kind], way) for kind, way in columns}

    def time(name: str, kind: str, way: str) -> float | None:
        return float(figures[kind][name][way]["ns"]) if means[kind, way] else None

    def share(kind: str, way: str) -> float | None:
        ours, peer = means[kind, way], means[kind, "vma"]
        return ours / peer if ours and peer else None

    def both(way: str) -> str:
        return " / ".join(number(means[kind, way]) or "skipped" for kind in PASSES)

    names = list(figures["repeated"])
    return Report(
        tables=[Table(
            "native", "Nanoseconds to allocate and free a block of a trace",
            ("Trace", *(WAYS[way] if kind == "repeated" else f"Perturbed: {WAYS[way]}"
                        for kind, way in columns)),
            [*((name, *(number(time(name, *column), 1) for column in columns)) for name in names),
             ("Geometric mean", *(number(means[column], 1) or "skipped" for column in columns)),
             ("Divided by VMA's", *(number(share(*column), 2) for column in columns)),
             ("System calls per event",
              *(number(calls(figures[kind], way), 4) if means[kind, way] else ""
                for kind, way in columns))])],
        targets=[Target(f"Time for {what}, in a {kind} trace, divided by VMA's",
                        share(kind, way), "at most", bound, 2)
                 for way, (what, bound) in GOALS.items() for kind in PASSES
                 if means[kind, "vma"]],
        panels=[Panel("Nanoseconds for a block of a perturbed trace (fewer is better)", {
            name: {WAYS[way]: time(name, "perturbed", way) for way in ("plain", "vma")}
            for name in names}, logarithmic=False)],
        headlines=[
            (f"Nanoseconds to allocate and free a block, {len(names)} traces, repeated / perturbed",
             both("plain"), f"VMA: {both('vma')}"),
            ("The same, freed while the device works on it", both("lagging"), ""),
        ])
